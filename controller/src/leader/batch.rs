//! Commands on their way to the log, with all that must wait for their commit.

use berth_proto::{self as pb, JobState};
use berth_state::{Applied, Event};
use prost::Message;

/// Keeps a log entry quick to replicate and to apply. One large command may exceed it.
const FULL_BYTES: usize = 1 << 20;
const FULL_COMMANDS: usize = 1024;

/// `R` carries a reply to its caller, and `S` carries orders to a node.
pub struct Batch<R, S> {
    pub commands: Vec<pb::Command>,
    /// What the leader's own copy of the state made of each command.
    pub expected: Vec<Applied>,
    pub replies: Vec<(R, pb::Reply)>,
    pub orders: Vec<(S, Vec<pb::Order>)>,
    pub mail: Vec<super::mail::Letter>,
    pub jobs: pb::JobCounts,
    bytes: usize,
}

impl<R, S> Default for Batch<R, S> {
    fn default() -> Self {
        Self {
            commands: Vec::new(),
            expected: Vec::new(),
            replies: Vec::new(),
            orders: Vec::new(),
            mail: Vec::new(),
            jobs: pb::JobCounts::default(),
            bytes: 0,
        }
    }
}

impl<R, S> Batch<R, S> {
    pub fn push(&mut self, command: pb::Command, expected: Applied) {
        let is_new_job = matches!(command.action, Some(pb::command::Action::Enqueue(_)));
        self.jobs.submitted += u64::from(is_new_job && expected.reply.refusals.is_empty());
        self.bytes += command.encoded_len();
        self.commands.push(command);
        self.expected.push(expected);
    }

    pub fn count(&mut self, event: &Event) {
        match event {
            Event::Started(_) => self.jobs.started += 1,
            Event::Recorded(job) => match job.state {
                JobState::Completed => self.jobs.completed += 1,
                JobState::Cancelled => self.jobs.cancelled += 1,
                JobState::Requeued => {}
                _ => self.jobs.failed += 1,
            },
            _ => {}
        }
    }

    pub fn order_count(&self) -> usize {
        self.orders.iter().map(|(_, orders)| orders.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty() && self.replies.is_empty() && self.orders.is_empty()
    }

    /// Whether it has as many inputs as it should take.
    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || self.commands.len() >= FULL_COMMANDS
    }

    /// Starts get room of their own, so that a flood of submissions cannot crowd them out.
    pub fn has_room_for_starts(&self) -> bool {
        self.commands.len() < 2 * FULL_COMMANDS
    }
}
