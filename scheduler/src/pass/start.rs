//! Turning a job that fits into the command that starts it.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_proto::{self as pb, command::Action};
use berth_state::{Class, Fit, Job, Line, Reason, Shape, State, Time, Tres};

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
    // On too few nodes it has no room, and on too many it is over a limit.
    let counts: Vec<u32> = (fit.shape.min_nodes..u32::try_from(shares.len()).unwrap_or(u32::MAX)).collect();
    let on = |&nodes: &u32| match place(&fit.on_at_most(state.site(), nodes)) {
        Some((_, shares)) if !is_within_limits(state, job, &fit.shape, &shares) => Err(Miss::Limit),
        placed => placed.ok_or(Miss::Room),
    };
    let within = counts.partition_point(|nodes| !matches!(on(nodes), Err(Miss::Limit)));
    counts[..within].last().map_or(Err(Miss::Limit), on)
}

/// The longest time limit, up to `most`, that the job's limits allow. Only its least has been checked.
fn longest_allowed(state: &State, job: &Job, fit: &Fit, most: u32) -> u32 {
    let allows =
        |seconds| state.block(&job.with_time_limit(seconds), fit.shape.partition, &fit.least_tres).is_none();
    if most == job.spec.time_limit_s && allows(most) {
        return most;
    }
    (berth_state::largest(0, most / 60, |minutes| allows(minutes * 60)) * 60).max(job.least_time_s())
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
        let shapes = if matches!(state.plain_reason(job), None | Some(Reason::Reservation)) {
            job.shapes(site)
        } else {
            Vec::new()
        };
        let mut fits: Vec<_> = shapes.into_iter().map(|shape| state.queues().fit(site, shape)).collect();
        fits.sort_by_key(|fit| Reverse(self.class(job, fit)));
        fits
    }

    /// True if the job has started.
    pub(super) fn start_in_any(&mut self, job: &Job, fits: &[Arc<Fit>]) -> Result<bool, Interrupted> {
        let mut classes = fits.iter().map(|fit| (fit, self.class(job, fit)));
        let found = classes.find_map(|(fit, class)| Some((self.start_now(job, fit, class).ok()?, class)));
        let Some((start, class)) = found else { return Ok(false) };
        self.is_unsettled |= self.promises.first().is_some_and(|lowest| lowest.yields_to(class));
        self.decide(Action::Start(start))?;
        self.review_promises();
        Ok(true)
    }

    /// As `start_now`, but on the nodes of that partition that the job prefers, if they have room.
    pub(super) fn start_as_preferred(&self, job: &Job, fit: &Fit, class: Class) -> Result<pb::Start, Miss> {
        let ways =
            if job.resources().extras().prefer.is_empty() { Vec::new() } else { self.ways_to_run(job) };
        let better = ways.iter().filter(|way| way.shape.partition == fit.shape.partition);
        let mut better = better.take_while(|way| way.shape != fit.shape);
        better
            .find_map(|way| self.start_now(job, way, class).ok())
            .map_or_else(|| self.start_now(job, fit, class), Ok)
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
                seconds = longest_allowed(state, job, fit, most.min(seconds));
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
