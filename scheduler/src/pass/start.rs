//! Turning a job that fits into the command that starts it.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_proto::{self as pb, command::Action};
use berth_state::{Class, Fit, Job, Line, Shape, State, Time, Tres};

use super::{Interrupted, Ledger, Pass};
use crate::search::{Search, overlooked_by};

pub enum Miss {
    Room,
    /// The job is within its limits as asked for, but not as it would be placed.
    Limit,
}

pub fn is_within_limits(state: &State, job: &Job, shape: &Shape, shares: &[pb::Share]) -> bool {
    state.block(job, shape.partition, &Tres::of_shares(state.site(), shares, job)).is_none()
}

/// Places a job by `place`, on fewer nodes than it would like if its limits demand that.
pub fn within_limits<T>(
    state: &State,
    job: &Job,
    fit: &Fit,
    place: impl Fn(&Fit) -> Option<(T, Vec<pb::Share>)>,
) -> Result<(T, Vec<pb::Share>), Miss> {
    let (found, shares) = place(fit).ok_or(Miss::Room)?;
    if is_within_limits(state, job, &fit.shape, &shares) {
        return Ok((found, shares));
    }
    let nodes = u32::try_from(shares.len()).unwrap_or(u32::MAX).min(fit.shape.wanted_nodes);
    let counts: Vec<u32> = (fit.shape.min_nodes..nodes).collect();
    let on = |&nodes: &u32| {
        place(&fit.wanting(nodes)).filter(|(_, shares)| is_within_limits(state, job, &fit.shape, shares))
    };
    counts[..counts.partition_point(|nodes| on(nodes).is_some())].last().and_then(on).ok_or(Miss::Limit)
}

fn seconds_until(end: Time, now: Time) -> u32 {
    u32::try_from(end.ms_since(now) / 1000).unwrap_or(pb::UNLIMITED)
}

impl<L: Ledger> Pass<'_, L> {
    fn class(&self, job: &Job, fit: &Fit) -> Class {
        let state = self.state();
        Line::of(state.policy(), job).class(state.site(), state.policy(), fit.shape.partition)
    }

    /// The job's shapes, highest tier first. None, if something other than resources holds it back.
    pub(super) fn ways_to_run(&self, job: &Job) -> Vec<Arc<Fit>> {
        let (state, site) = (self.state(), self.state().site());
        let shapes = if state.plain_reason(job).is_none() { job.shapes(site) } else { Vec::new() };
        let mut fits: Vec<_> = shapes.into_iter().map(|shape| state.queues().fit(site, shape)).collect();
        fits.sort_by_key(|fit| Reverse(self.class(job, fit)));
        fits
    }

    /// True if the job has started.
    pub(super) fn start_in_any(&mut self, job: &Job, fits: &[Arc<Fit>]) -> Result<bool, Interrupted> {
        let mut classes = fits.iter().map(|fit| (fit, self.class(job, fit)));
        let found = classes.find_map(|(fit, class)| Some((self.start_now(job, fit, class).ok()?, class)));
        let Some((start, class)) = found else { return Ok(false) };
        self.is_unsettled |= self.promises.first().is_some_and(|lowest| lowest.class < class);
        self.decide(Action::Start(start))?;
        self.review_promises();
        Ok(true)
    }

    pub(super) fn start_now(&self, job: &Job, fit: &Fit, class: Class) -> Result<pb::Start, Miss> {
        let (state, now) = (self.state(), self.now);
        let partition =
            state.site().partition(fit.shape.partition).filter(|p| p.starts_jobs()).ok_or(Miss::Room)?;
        let ignored = overlooked_by(&self.promises, class, Some(job.id));
        let (time_limit_s, shares) = within_limits(state, job, fit, |fit| {
            let search = Search::new(state, now, fit, Some(job.owner.uid), &ignored)?;
            let mut seconds = job.spec.time_limit_s;
            let to_deadline = job.deadline().map_or(pb::UNLIMITED, |deadline| seconds_until(deadline, now));
            if job.least_time_s() < seconds {
                let most = search.longest_run_s(&self.promises)?.min(to_deadline);
                seconds = if most < seconds { (most - most % 60).max(job.least_time_s()) } else { seconds };
            }
            if seconds == pb::UNLIMITED {
                seconds = to_deadline.max(1);
            }
            let shares = search.place_now(search.until(now, seconds))?;
            let to_end =
                search.viewer.inside.map_or(pb::UNLIMITED, |inside| seconds_until(Time(inside.end_ms), now));
            Some((seconds.min(to_end.max(1)), shares))
        })?;
        let time_limit_s = if time_limit_s < job.spec.time_limit_s { time_limit_s } else { 0 };
        Ok(pb::Start { job: job.id.0, partition: partition.def.name.clone(), shares, time_limit_s })
    }
}
