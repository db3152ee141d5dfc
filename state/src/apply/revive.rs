//! Makes a state that may have missed the cluster's last writes safe to carry on from.

use std::collections::VecDeque;

use berth_proto::{self as pb, Hold, record::Kind};

use super::{Event, Step};
use crate::{CorruptRecord, Job, JobId, NodeId, Phase, State, Time};

/// The next job's id is this far past the last that the state knows, beyond any that it has missed.
pub const SKIPPED_JOB_IDS: u64 = 10_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Revival {
    /// A new cluster, made by this user: its nodes run nothing.
    Restored { creator_uid: u32 },
    /// The same cluster, whose nodes may still run their jobs, with only this controller.
    Recovered(pb::Seat),
}

#[derive(Debug, Default)]
pub struct Revived {
    /// The unfinished records that had no hold before.
    pub held: Vec<JobId>,
    pub events: Vec<Event>,
}

impl State {
    /// Holds every unfinished job, since any may have run in the time that was lost. A running job takes
    /// its hold only if it is requeued.
    pub fn revive(&mut self, revival: Revival) -> Result<Revived, CorruptRecord> {
        self.raise_version(pb::NEWEST_VERSION);
        self.last_job_id += SKIPPED_JOB_IDS;
        // Any may have been revoked in the time that was lost.
        self.tokens = Default::default();
        let unfinished: Vec<_> = self.jobs().filter(|job| job.phase() != Phase::Ended).cloned().collect();
        let mut step = Step { state: self, events: Vec::new(), news: VecDeque::new(), watch: None };
        for job in &unfinished {
            step.put(Job { hold: Hold::Admin, ..Job::clone(job) });
        }
        if let Revival::Restored { .. } = revival {
            let nodes: Vec<NodeId> = step.state.nodes().map(|(id, _)| id).collect();
            nodes.into_iter().for_each(|node| step.fail_jobs_on(node, true));
            step.spread_news();
        }
        let events = step.events;
        self.tally.take_changed();
        match revival {
            Revival::Recovered(seat) => {
                self.recovered = Some(self.time);
                self.roster.keep_only(seat);
            }
            Revival::Restored { creator_uid } => {
                self.creator_uid = creator_uid;
                *self = self.rebuilt(in_new_cluster)?;
            }
        }
        let is_left = |id: &JobId| self.job(*id).is_some_and(|job| job.phase() != Phase::Ended);
        let were_free = unfinished.iter().filter(|job| job.hold == Hold::None).map(|job| job.id);
        Ok(Revived { held: were_free.filter(is_left).collect(), events })
    }

    /// Whether a part of a job that started then may have run and been forgotten by its node since.
    pub fn predates_recovery(&self, start: Time) -> bool {
        self.recovered.is_some_and(|recovered| start <= recovered)
    }
}

/// What a new cluster takes over. Every kind is named, so that a new one cannot pass unconsidered: nothing
/// that grants access to the old cluster may.
fn in_new_cluster(record: Kind) -> Option<Kind> {
    match record {
        Kind::Node(node) => {
            Some(Kind::Node(pb::NodeRecord { incarnation: String::new(), responding: false, ..node }))
        }
        Kind::Request(_) | Kind::Token(_) | Kind::Key(_) | Kind::Roster(_) => None,
        Kind::Counters(_)
        | Kind::Site(_)
        | Kind::Policy(_)
        | Kind::Content(_)
        | Kind::Reservation(_)
        | Kind::Array(_)
        | Kind::Job(_) => Some(record),
    }
}
