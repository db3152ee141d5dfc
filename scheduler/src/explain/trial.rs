//! Requests tried with the real admission and the real pass, on a copy of the state.

use std::sync::Arc;

use berth_proto::{self as pb, answer::Figures, command::Action};
use berth_state::{Job, JobId, State, Time};

use super::census::{View, overlooked};
use super::{Explainer, answer, cpus_of, nodes_of};
use crate::search::promises;
use crate::{Estimates, Replay};

/// A trial that sets off more decisions than this, as a large array may, is judged by those.
const MAX_DECISIONS: u64 = 2000;

pub struct Sandbox {
    replay: Replay<fn(&Job) -> Option<u32>>,
    caller: pb::Caller,
    requests: u64,
}

impl Sandbox {
    pub fn new(state: &State, now: Time, caller: pb::Caller) -> Self {
        let mut replay = Replay::to_limits(state.clone(), now);
        replay.decisions_left = MAX_DECISIONS;
        Self { replay, caller, requests: 0 }
    }

    /// Applies a request, and lets the scheduler act on it.
    pub fn request(&mut self, action: Action) -> pb::Reply {
        self.requests += 1;
        let id =
            pb::RequestId { high: u64::MAX, low: self.requests, issued_ms: self.replay.now().0, key: None };
        let (caller, request) = (Some(self.caller.clone()), Some(id));
        let reply = self.replay.apply(pb::Command { time_ms: 0, caller, request, action: Some(action) });
        if reply.refusals.is_empty() {
            self.replay.schedule().ok();
        }
        reply
    }

    /// The job, or the first task of the array, if it has started here.
    pub fn started(&self, origin: JobId) -> Option<&Arc<Job>> {
        self.replay.started.iter().find(|job| job.origin() == origin)
    }
}

impl Explainer<'_> {
    /// When and where a submission would start. As in Slurm, a hold is left out of account.
    pub fn trial(&self, trial: &pb::Trial) -> pb::Answer {
        let mut enqueue = trial.enqueue.clone().unwrap_or_default();
        enqueue.request.iter_mut().for_each(|request| request.hold = false);
        let mut sandbox = Sandbox::new(self.state, self.now, trial.caller.clone().unwrap_or_default());
        let reply = sandbox.request(Action::Enqueue(enqueue));
        let (id, state) = (JobId(reply.job), sandbox.replay.state());
        let job = sandbox
            .started(id)
            .or_else(|| state.firm_jobs().find(|job| job.origin() == id))
            .or(state.job(id));
        let after = Explainer::new(state, self.now, self.clock.zone.clone(), self.estimate);
        let (start, partition, shares) = job.and_then(|job| after.prospect(job)).unwrap_or_default();
        let figures = pb::TrialFigures {
            reply: Some(reply),
            start_ms: start.map(|start| start.max(self.now).0),
            cpus: cpus_of(&shares),
            nodes: self.node_list(nodes_of(&shares)),
            partition,
        };
        answer(Vec::new(), Figures::Trial(figures))
    }

    /// The start, the partition and the shares that a job has, is promised, or is likeliest to get.
    fn prospect(&self, job: &Job) -> Option<(Option<Time>, String, Vec<pb::Share>)> {
        if let Some(firm) = &job.firm {
            return Some((firm.start_ms.map(Time), firm.partition.clone(), firm.shares.clone()));
        } else if job.start.is_some() {
            return Some((job.start, job.partitions().first()?.clone(), job.shares.to_vec()));
        }
        let fit = self.fits_of(job).into_iter().next()?;
        let ignored = overlooked(self.state, &promises(self.state), job, &fit);
        let view = View::new(self.state, self.now, job, &fit, &ignored);
        let slot = view.and_then(|view| view.search.earliest(job.least_time_s(), Time::NEVER));
        let shares = slot.map(|slot| slot.shares).or_else(|| fit.place_on_idle(self.state.site()))?;
        Some((Estimates::new(self.state, self.now).start_of(job), self.partition_name(&fit).into(), shares))
    }
}
