//! What each association and QOS holds now, and has used.
//!
//! Usage grows while jobs run without any work being done: it is a straight line in time, whose slope
//! changes when a job starts or ends.

use std::sync::Arc;

use imbl::OrdMap;

use super::Policy;
use super::amounts::{Amounts, Resource};
use crate::{Job, PartitionId, Phase, Site, Time, Tres};

/// Associations and QOS go by id, and an account by its association's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Association(u32),
    /// A user who has no association.
    Guest(u32),
    Qos(u32),
    QosUser(u32, u32),
    QosAccount(u32, u32),
}

/// Amounts are in millionths, and times in milliseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Meter {
    pub held: Amounts,
    /// Usage at time `t` is `base + rate * t`.
    base: Amounts,
    rate: Amounts,
    /// Each running job's rate times the end of its time limit.
    deadlines: Amounts,
    /// What the jobs with a firm reservation would use in their least time.
    pledged: Amounts,
}

impl Meter {
    pub fn usage(&self, now: Time) -> Amounts {
        let mut usage = self.base.clone();
        usage.add(&self.rate, now.0.into());
        usage
    }

    pub fn used(&self, resource: &Resource, now: Time) -> i128 {
        self.base.get(resource).wrapping_add(self.rate.get(resource).wrapping_mul(now.0.into())).max(0)
    }

    /// What the jobs that run or have a firm reservation would still use if each ran to its time limit.
    pub fn promised(&self, resource: &Resource, now: Time) -> i128 {
        let running =
            self.deadlines.get(resource).wrapping_sub(self.rate.get(resource).wrapping_mul(now.0.into()));
        running.max(0).saturating_add(self.pledged.get(resource))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ledger {
    /// None is all zero.
    meters: OrdMap<Holder, Arc<Meter>>,
    /// Unfinished jobs, counted only while some limit is on them.
    submitted: OrdMap<Holder, u64>,
}

impl Ledger {
    pub fn meter(&self, holder: Holder) -> Option<&Meter> {
        self.meters.get(&holder).map(Arc::as_ref)
    }

    pub fn meters(&self) -> impl Iterator<Item = (Holder, &Meter)> {
        self.meters.iter().map(|(&holder, meter)| (holder, meter.as_ref()))
    }

    pub fn submitted(&self, holder: Holder) -> u64 {
        self.submitted.get(&holder).copied().unwrap_or(0)
    }

    fn change(&mut self, holder: Holder, change: impl FnOnce(&mut Meter)) {
        let meter = Arc::make_mut(self.meters.entry(holder).or_default());
        change(meter);
        if meter.held.is_zero() && meter.base.is_zero() && meter.rate.is_zero() {
            self.meters.remove(&holder);
        }
    }

    pub fn add_usage(&mut self, holder: Holder, usage: &Amounts, times: i128) {
        self.change(holder, |meter| meter.base.add(usage, times));
    }

    /// Forgets the jobs, and keeps what they have used up to `now`.
    pub fn keep_only_usage(&mut self, now: Time) {
        let old = std::mem::take(self);
        old.meters().for_each(|(holder, meter)| self.add_usage(holder, &meter.usage(now), 1));
    }

    /// Replaces each holder's usage as of `now`.
    pub fn map_usage(&mut self, now: Time, change: impl Fn(Holder, Amounts) -> Amounts) {
        let changed = self.meters().filter_map(|(holder, meter)| {
            let mut base = change(holder, meter.usage(now));
            base.add(&meter.rate, -i128::from(now.0));
            let meter = Meter { base, ..meter.clone() };
            (meter != Meter::default()).then(|| (holder, Arc::new(meter)))
        });
        self.meters = changed.collect();
    }
}

type Holding = Option<(PartitionId, Tres)>;

impl Policy {
    /// Follows a change to one record.
    pub(crate) fn update(&mut self, site: &Site, old: Option<&Job>, new: Option<&Job>) {
        if self.rules.has_submit_limits {
            old.into_iter().for_each(|job| self.count_submitted(site, job, -1));
            new.into_iter().for_each(|job| self.count_submitted(site, job, 1));
        }
        if let Some(job) = old {
            // A node may report an end long after it came.
            self.count_held(site, job, job.holds(site), -1, new.and_then(|job| job.end).unwrap_or(self.now));
        }
        if let Some(job) = new {
            self.count_held(site, job, job.holds(site), 1, self.now);
        }
    }

    /// A job that may run in several partitions counts as submitted to the first.
    pub(super) fn submitted_under(&self, site: &Site, job: &Job) -> Vec<Holder> {
        let name = job.partitions().first().filter(|_| job.phase() != Phase::Ended);
        let claim = name.and_then(|name| self.claim(self.claimant(job), site.partition_named(name)?.id));
        claim.map_or_else(Vec::new, |claim| claim.holders())
    }

    fn count_submitted(&mut self, site: &Site, job: &Job, sign: i64) {
        for holder in self.submitted_under(site, job) {
            match self.ledger.submitted(holder).wrapping_add(job.count().wrapping_mul(sign.cast_unsigned())) {
                0 => self.ledger.submitted.remove(&holder),
                count => self.ledger.submitted.insert(holder, count),
            };
        }
    }

    fn count_held(&mut self, site: &Site, job: &Job, holding: Holding, sign: i128, at: Time) {
        let Some((partition, tres)) = holding else { return };
        let Some(claim) = self.claim(self.claimant(job), partition) else { return };
        let held = claim.held(site, &tres);
        let rate = Amounts::of(&tres, claim.billing_millionths(site, &tres)).map(|each| claim.weighted(each));
        let deadline = job.clock_start().map(|start| start.plus_s(job.spec.time_limit_s));
        let deadline = deadline.filter(|_| job.state != berth_proto::JobState::Suspended);
        for holder in claim.holders() {
            self.ledger.change(holder, |meter| {
                meter.held.add(&held, sign);
                let has_usage = !matches!(holder, Holder::QosUser(..) | Holder::QosAccount(..));
                if let Some(deadline) = deadline.filter(|_| has_usage) {
                    meter.rate.add(&rate, sign);
                    meter.base.add(&rate, -sign * i128::from(at.0));
                    meter.deadlines.add(&rate, sign * i128::from(deadline.0));
                } else if has_usage {
                    meter.pledged.add(&rate, sign * i128::from(job.least_time_s()) * 1000);
                }
            });
        }
    }

    /// What a job holds, if that counts toward `holder`.
    pub(super) fn held_under(&self, site: &Site, job: &Job, holder: Holder) -> Option<Amounts> {
        let (partition, tres) = job.holds(site)?;
        let claim = self.claim(self.claimant(job), partition)?;
        claim.holders().contains(&holder).then(|| claim.held(site, &tres))
    }
}
