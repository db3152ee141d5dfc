//! The production scheduler run forward on a state of its own, for estimates, suggestions and traces.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use berth_proto::{self as pb, command::Action};
use berth_state::{Event, Job, JobId, Phase, State, Time};

use crate::pass::{Interrupted, Ledger, Seen, schedule};

/// With more lines than this, ranking them anew every few minutes would be nearly all the work of a forecast.
const MOST_LINES_RANKED: usize = 2000;

/// `run_s` says how long a job that has started runs, or `None` for ever.
pub struct Replay<F> {
    state: State,
    now: Time,
    run_s: F,
    /// When each attempt ends.
    ends: BinaryHeap<Reverse<(Time, JobId, u32)>>,
    seen: Seen,
    /// The jobs that have started since the caller last took them.
    pub started: Vec<Arc<Job>>,
    /// The replay stops deciding once it has made this many more decisions.
    pub decisions_left: u64,
}

impl Replay<fn(&Job) -> Option<u32>> {
    /// Every job runs to its time limit.
    pub fn to_limits(mut state: State, now: Time) -> Self {
        if state.queues().line_count() > MOST_LINES_RANKED {
            state.freeze_priorities();
        }
        Replay::new(state, now, |job| Some(job.spec.time_limit_s).filter(|&limit| limit != pb::UNLIMITED))
    }
}

impl<F: FnMut(&Job) -> Option<u32>> Replay<F> {
    pub fn new(state: State, now: Time, run_s: F) -> Self {
        let active: Vec<_> = state.in_phase(Phase::Active).cloned().collect();
        let now = now.max(state.time());
        let mut replay = Self {
            state,
            now,
            run_s,
            ends: BinaryHeap::new(),
            seen: Seen::default(),
            started: Vec::new(),
            decisions_left: u64::MAX,
        };
        active.iter().for_each(|job| replay.expect_end(job));
        replay
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    fn expect_end(&mut self, job: &Job) {
        let end = if job.verdict.is_some() {
            Some(self.now)
        } else {
            (self.run_s)(job).zip(job.start).map(|(run, start)| start.plus_s(run))
        };
        self.ends.extend(end.map(|end| Reverse((end, job.id, job.attempt))));
    }

    /// Applies a command now. The next call of `schedule` or `advance` acts on it.
    pub fn apply(&mut self, command: pb::Command) -> pb::Reply {
        let applied = self.state.apply(&pb::Command { time_ms: self.now.0, ..command });
        for event in applied.events {
            if let Event::Started(job) | Event::Stopping(job) = &event {
                self.expect_end(job);
            }
            if let Event::Started(job) = event {
                self.started.push(job);
            }
        }
        applied.reply
    }

    fn act(&mut self, action: Action) -> pb::Reply {
        self.apply(pb::Command { action: Some(action), ..Default::default() })
    }

    pub fn schedule(&mut self) -> Result<(), Interrupted> {
        let mut seen = std::mem::take(&mut self.seen);
        schedule(self, self.now, &mut seen).map(|()| self.seen = seen)
    }

    /// Runs until no job waits, or until `end`. False if that takes more decisions than are left, or more
    /// `work`, of which an event costs about as much as the cluster has nodes, reserved or not, running jobs and
    /// shapes.
    pub fn run_until(&mut self, end: Time, work: usize) -> bool {
        let size = self.state.site().node_count()
            + self.state.in_phase(Phase::Active).count()
            + self.state.reservations().map(|reservation| reservation.shares.len()).sum::<usize>()
            + self.state.queues().iter().len();
        for _ in 0..work / size.max(1) {
            if self.schedule().is_err() {
                break;
            }
            let has_more = self.state.in_phase(Phase::Pending).next().is_some();
            let Some(next) = self.next_event().filter(|&next| has_more && next < end) else { return true };
            self.advance(next);
        }
        false
    }

    /// When something next happens by itself.
    pub fn next_event(&self) -> Option<Time> {
        let end = self.ends.peek().map(|Reverse((end, ..))| *end);
        [end, self.state.next_wake(), self.seen.wake()].into_iter().flatten().min().map(|at| at.max(self.now))
    }

    /// Moves to a time no later than the next event, and ends the jobs that are due.
    pub fn advance(&mut self, to: Time) {
        self.now = self.now.max(to);
        while self.state.next_wake().is_some_and(|wake| wake <= self.now) {
            self.act(Action::Tick(pb::Tick {}));
        }
        while let Some(&Reverse((_, id, attempt))) =
            self.ends.peek().filter(|Reverse((end, ..))| *end <= self.now)
        {
            self.ends.pop();
            let job = self.state.job(id).filter(|job| job.phase() == Phase::Active && job.attempt == attempt);
            let Some(job) = job.cloned() else { continue };
            let exit =
                pb::Exit { run_ms: self.now.ms_since(job.start.unwrap_or(self.now)), ..Default::default() };
            let steps =
                job.running_steps().flat_map(|step| job.nodes().map(|node| (node, Some(step.number))));
            for (node, step) in steps.chain(job.batch_host().map(|node| (node, None))) {
                let attempt = pb::AttemptId { step, ..job.attempt_id() };
                if self.state.attempt_on(node, attempt).is_some() {
                    self.act(Action::Finish(pb::Finish {
                        node: node.0,
                        attempt: Some(attempt),
                        exit: Some(exit.clone()),
                    }));
                }
            }
        }
    }
}

impl<F: FnMut(&Job) -> Option<u32>> Ledger for Replay<F> {
    fn state(&self) -> &State {
        &self.state
    }

    fn decide(&mut self, action: Action) -> Result<(), Interrupted> {
        self.decisions_left = self.decisions_left.checked_sub(1).ok_or(Interrupted)?;
        let reply = self.act(action);
        debug_assert_eq!(reply.refusals, [], "the state refused the scheduler's decision");
        if reply.refusals.is_empty() { Ok(()) } else { Err(Interrupted) }
    }
}
