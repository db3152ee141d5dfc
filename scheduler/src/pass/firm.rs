//! Firm reservations: making them, moving them earlier, and saying why when one has to move later.

use berth_proto::{self as pb, SetbackCause, command::Action};
use berth_state::{Class, Fit, Job, JobId, Line, NodeId, Shape, Time};

use super::offer::{Contender, Offer};
use super::start::{Miss, within_limits};
use super::{Interrupted, Ledger, Pass, Scope};
use crate::search::{Promise, Search, Slot, overlooked_by};

fn start_of(firm: &pb::Firm) -> Time {
    firm.start_ms.map_or(Time::NEVER, Time)
}

impl<L: Ledger> Pass<'_, L> {
    /// The firm reservations that a shape's jobs compete with, the one that would yield first in front.
    pub(super) fn lane(&self, shape: &Shape) -> &[Promise] {
        let is_own = |(lane, _): &(&super::Lane, _)| lane.0 == shape.partition && lane.1 == shape.reservation;
        self.lanes.iter().find(is_own).map_or(&[], |(_, held)| held)
    }

    pub(super) fn earliest(&self, job: &Job, fit: &Fit, class: Class, latest: Time) -> Result<Slot, Miss> {
        let ignored = overlooked_by(&self.promises, class, Some(job.id));
        let (start, shares) = within_limits(self.state(), job, fit, |fit| {
            let search = Search::new(self.state(), self.now, fit, Some(job.owner.uid), &ignored)?;
            search.earliest(job.least_time_s(), latest).map(|slot| (slot.start, slot.shares))
        })?;
        Ok(Slot { start, shares })
    }

    fn plan(
        &mut self,
        job: &Job,
        slot: Option<(&Fit, Slot)>,
        setback: Option<pb::Setback>,
        has_preempted: bool,
    ) -> Result<(), Interrupted> {
        let (old, single_out) = (job.firm.as_deref(), has_preempted);
        let firm = slot.and_then(|(fit, slot)| {
            Some(pb::Firm {
                partition: self.state().site().partition(fit.shape.partition)?.def.name.clone(),
                start_ms: (slot.start != Time::NEVER).then_some(slot.start.0),
                shares: slot.shares,
                since_ms: old
                    .filter(|old| old.start_ms.is_none() || slot.start != Time::NEVER)
                    .map_or(self.now.0, |old| old.since_ms),
                has_preempted: has_preempted || old.is_some_and(|old| old.has_preempted),
            })
        });
        self.decide(Action::Plan(pb::Plan { job: job.id.0, firm, setback, single_out }))?;
        self.review_promises();
        Ok(())
    }

    fn displace(&mut self, loser: &Job, winner: &Job) -> Result<(), Interrupted> {
        self.plan(loser, None, Some(self.setback(SetbackCause::Yielded, Some(winner.id.0), None)), false)
    }

    /// Drops the reservation that keeps an offered job over a limit, if the job can then start or be
    /// given one. False if it could not.
    pub(super) fn lift_limit(
        &mut self,
        offer: &Offer,
        job: &Job,
        fit: &Fit,
        loser: JobId,
    ) -> Result<bool, Interrupted> {
        let ignored = overlooked_by(&self.promises, offer.head.class, None);
        let latest = if offer.may_reserve { Time::NEVER } else { self.now };
        let search = Search::new(self.state(), self.now, fit, Some(job.owner.uid), &ignored);
        let has_slot = search.is_some_and(|search| search.earliest(job.least_time_s(), latest).is_some());
        let Some(loser) = self.state().job(loser).filter(|_| has_slot).cloned() else { return Ok(false) };
        self.is_unsettled = true;
        self.displace(&loser, job).map(|()| true)
    }

    /// Does what can be done for a job that was offered and cannot start now. False if nothing can.
    pub(super) fn wait(
        &mut self,
        contender: &mut Contender,
        offer: &Offer,
        job: &Job,
    ) -> Result<bool, Interrupted> {
        let (fit, class) = (contender.queue.fit.clone(), offer.head.class);
        if !offer.may_reserve && !offer.may_preempt {
            // The longest run has shrunk since it was worked out.
            contender.missed(offer.head.line, self.decisions);
            return Ok(false);
        }
        // A job with a reservation leaves all its queues, so its other shapes get their turn now.
        let others: Vec<_> =
            self.ways_to_run(job).into_iter().filter(|other| other.shape != fit.shape).collect();
        if self.start_in_any(job, &others)? {
            return Ok(true);
        }
        let has_preempted = offer.may_preempt && self.preempt(job, &fit, class)?;
        if !has_preempted && !offer.may_reserve {
            contender.has_no_victims.insert(offer.head.line);
            return Ok(false);
        }
        let slot = match self.earliest(job, &fit, class, Time::NEVER) {
            Ok(slot) => slot,
            Err(Miss::Limit) => {
                contender.dismiss(offer.head.line);
                return Ok(false);
            }
            Err(Miss::Room) => {
                contender.is_unplannable = true;
                return Ok(false);
            }
        };
        let held = self.lane(&fit.shape);
        let is_full = held.len() >= self.state().site().settings.firm_reservations as usize;
        let weakest = held.first().filter(|weakest| is_full && weakest.yields_to(class));
        if let Some(loser) = weakest.and_then(|weakest| self.state().job(weakest.job)).cloned() {
            self.displace(&loser, job)?;
        }
        self.plan(job, Some((&fit, slot)), None, has_preempted).map(|()| true)
    }

    pub(super) fn tend_promises(&mut self, tier: u32) -> Result<(), Interrupted> {
        let own: Vec<Promise> =
            self.promises.iter().rev().filter(|promise| promise.class.tier() == tier).copied().collect();
        for (turn, promise) in own.into_iter().enumerate() {
            let Some(job) = self.state().job(promise.job).filter(|job| job.firm.is_some()).cloned() else {
                continue;
            };
            // What this one gives up, one that has had its turn could use.
            self.is_unsettled |= self.tend(&job, promise.class)? && turn > 0;
        }
        Ok(())
    }

    /// True if the reservation changed.
    fn tend(&mut self, job: &Job, class: Class) -> Result<bool, Interrupted> {
        let Some(firm) = job.firm.as_deref() else { return Ok(false) };
        let mut fits = self.ways_to_run(job);
        if self.start_in_any(job, &fits)? {
            return Ok(true);
        }
        let (site, line) = (self.state().site(), Line::of(self.state().policy(), job));
        fits.retain(|fit| {
            site.partition(fit.shape.partition)
                .is_some_and(|p| p.starts_jobs() && p.def.name == firm.partition)
        });
        let preempting = fits.first().filter(|fit| self.could_preempt(line.claimant, fit.shape.partition));
        let has_preempted = preempting.map_or(Ok(false), |fit| self.preempt(job, fit, class))?;
        if !fits.is_empty() && !fits.iter().any(|fit| self.may_move(job, firm, fit, class)) {
            return Ok(false);
        }
        let (promised, is_kept) =
            (start_of(firm), fits.first().is_some_and(|fit| self.is_kept(job, firm, fit, class)));
        let latest = if is_kept && promised != Time::NEVER { Time(promised.0 - 1) } else { Time::NEVER };
        let slots =
            fits.iter().filter_map(|fit| Some((&**fit, self.earliest(job, fit, class, latest).ok()?)));
        let slot = slots.min_by_key(|(_, slot)| slot.start);
        let start = slot.as_ref().map(|(_, slot)| slot.start);
        let is_better = slot.as_ref().is_some_and(|(fit, slot)| {
            slot.start < promised
                || self.ready_nodes(job, fit, class, &slot.shares)
                    > self.ready_nodes(job, fit, class, &firm.shares)
        });
        if is_kept && !is_better {
            return Ok(false);
        }
        let setback = start.is_none_or(|start| start > promised).then(|| self.diagnose(job, firm, class));
        self.plan(job, slot, setback, has_preempted).map(|()| true)
    }

    /// False if all that has happened is releases that cannot bring the job's start forward.
    fn may_move(&self, job: &Job, firm: &pb::Firm, fit: &Fit, class: Class) -> bool {
        let (Scope::Releases(releases), Some(start)) = (&self.scope, firm.start_ms.map(Time)) else {
            return true;
        };
        let (state, ignored) = (self.state(), overlooked_by(&self.promises, class, Some(job.id)));
        let search = Search::new(state, self.now, fit, Some(job.owner.uid), &ignored);
        let Some(search) = search.filter(|_| self.decisions == 0) else { return true };
        // With nothing else promised, room only grows with time. If there was too little just before the
        // start, a job that would have left by then anyway changes nothing.
        let only_grows = ignored.len() == self.promises.len() && state.reservations().next().is_none();
        let mut telling = releases.iter().filter(|release| !only_grows || release.due >= start);
        telling.any(|release| search.has_room_before(release.node, job.least_time_s(), start))
    }

    /// Whether the reservation can still be honoured as it stands.
    fn is_kept(&self, job: &Job, firm: &pb::Firm, fit: &Fit, class: Class) -> bool {
        let (start, ignored) = (start_of(firm), overlooked_by(&self.promises, class, Some(job.id)));
        let search = Search::new(self.state(), self.now, fit, Some(job.owner.uid), &ignored)
            .filter(|_| start > self.now);
        let is_free = search.is_some_and(|search| {
            search.is_free(&firm.shares, start, search.until(start, job.least_time_s()))
        });
        is_free && super::start::is_within_limits(self.state(), job, &fit.shape, &firm.shares)
    }

    /// How many of the shares are free already. A reservation with no time takes nodes as they come free.
    fn ready_nodes(&self, job: &Job, fit: &Fit, class: Class, shares: &[pb::Share]) -> usize {
        let ignored = overlooked_by(&self.promises, class, Some(job.id));
        let Some(search) = Search::new(self.state(), self.now, fit, Some(job.owner.uid), &ignored) else {
            return 0;
        };
        shares.iter().filter(|&share| search.is_free(std::slice::from_ref(share), self.now, self.now)).count()
    }

    fn setback(&self, cause: SetbackCause, job: Option<u64>, node: Option<u32>) -> pb::Setback {
        pb::Setback { cause: cause.into(), job: job.unwrap_or(0), node, time_ms: self.now.0 }
    }

    /// Why a reservation cannot be honoured.
    fn diagnose(&self, job: &Job, firm: &pb::Firm, class: Class) -> pb::Setback {
        let (state, start) = (self.state(), start_of(firm));
        let (site, until) = (state.site(), state.site().freed_at(start, job.least_time_s()));
        let nodes = || {
            firm.shares.iter().filter_map(|share| Some((Some(share.node), state.node(NodeId(share.node))?)))
        };
        if let Some((node, _)) = nodes()
            .find(|(_, node)| !node.responding || node.down.as_ref().is_some_and(|note| note.user.is_empty()))
        {
            return self.setback(SetbackCause::NodeLost, None, node);
        }
        let licenses = job.licenses(site).filter_map(|(id, _)| Some((None, state.license_claims(id)?)));
        let mut found = None;
        for (node, claims) in nodes().map(|(id, node)| (id, &*node.claims)).chain(licenses) {
            if let Some(stuck) = claims.running.first().filter(|claim| claim.until <= self.now) {
                return self.setback(SetbackCause::NodeStuck, stuck.job().map(|id| id.0), node);
            }
            let overlapping = claims
                .running
                .iter()
                .chain(&claims.promised)
                .filter(|claim| claim.from < until && start < claim.until);
            for other in overlapping.filter_map(|claim| state.job(claim.job()?)) {
                let partition =
                    other.firm.as_ref().map(|firm| &firm.partition).or(other.partitions().first());
                let other_class = partition.and_then(|name| site.partition_named(name));
                let other_class = other_class.map(|partition| {
                    Line::of(state.policy(), other).class(site, state.policy(), partition.id)
                });
                // Of those that could have pushed in, the one that came last.
                let came = other.start.or(other.firm.as_ref().map(|firm| Time(firm.since_ms)));
                found = found.max((other_class > Some(class)).then_some((came, other.id.0, node)));
            }
        }
        match found {
            Some((_, other, node)) => self.setback(SetbackCause::Yielded, Some(other), node),
            None => self.setback(SetbackCause::Administrator, None, None),
        }
    }
}
