//! A job's place in line.

use std::cmp::Reverse;

use crate::{Claimant, Fit, Job, JobId, PartitionId, Policy, Site, Time};

/// Where short jobs are preferred, a job counts as submitted later by this many times its time limit,
const DELAY_PER_LIMIT: u64 = 16;
/// but by at most this long,
const LENGTH_DELAY_MS: u64 = 36 * 3600 * 1000;
/// and by this long again times the part of its partition that it needs. So no job is ranked behind one
/// that was submitted more than 60 hours after it.
const WIDTH_DELAY_MS: u64 = 24 * 3600 * 1000;

/// Where Slurm's basic priority starts counting down.
pub const TOP_PRIORITY: i64 = 0xffff_0000;

/// A firm reservation yields only to a job of a higher class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    tier: u32,
    qos: u32,
    nice: Reverse<i32>,
}

/// Within a shape, the jobs that the same limits apply to and that differ in priority only by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub claimant: Claimant,
    pub nice: i32,
    /// What an operator has set in place of all factors.
    fixed: Option<u32>,
}

impl Line {
    pub fn of(policy: &Policy, job: &Job) -> Self {
        let fixed = job.fixed_priority();
        Self { claimant: policy.claimant(job), nice: if fixed.is_some() { 0 } else { job.spec.nice }, fixed }
    }

    pub fn class(self, site: &Site, policy: &Policy, partition: PartitionId) -> Class {
        let tier = site.partition(partition).map_or(0, |partition| partition.def.priority_tier);
        Class { tier, qos: policy.qos_rank(self.claimant), nice: Reverse(self.nice) }
    }

    /// The priority of its jobs, age aside.
    pub fn base_priority(self, site: &Site, policy: &Policy, fit: &Fit) -> i64 {
        if let Some(priority) = self.fixed.filter(|_| site.policy.multifactor.is_some()) {
            return priority.into();
        }
        policy.base_priority(site, self.claimant, fit.shape.partition, &fit.least_tres) - i64::from(self.nice)
    }
}

impl Class {
    pub(super) const LOWEST: Self = Self { tier: 0, qos: 0, nice: Reverse(i32::MAX) };

    pub fn tier(self) -> u32 {
        self.tier
    }
}

/// A job among those of equal priority: lower goes first. Nothing here changes while the job waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    /// Where age adds to priority, this is when the job became eligible.
    pub(super) order: Time,
    pub origin: JobId,
    pub task: u32,
    pub job: JobId,
    /// The shortest time limit that the job would start with.
    pub least_time_s: u32,
}

impl Ticket {
    pub(super) const FIRST: Self =
        Self { order: Time::ALWAYS, origin: JobId(0), task: 0, job: JobId(0), least_time_s: 0 };
    pub(super) const LAST: Self = Self {
        order: Time::NEVER,
        origin: JobId(u64::MAX),
        task: u32::MAX,
        job: JobId(u64::MAX),
        least_time_s: u32::MAX,
    };

    pub fn of(site: &Site, policy: &Policy, fit: &Fit, job: &Job) -> Self {
        let order = if let Some(priority) = job.fixed_priority() {
            // Without factors a priority is only a place in line. With them, it gains nothing by age.
            let place = Time((TOP_PRIORITY - i64::from(priority)) * 1000);
            if site.policy.multifactor.is_some() { Time::NEVER } else { place }
        } else if policy.ages(site) {
            job.eligible.unwrap_or(job.submit)
        } else if site.settings.prefer_short {
            let all_cpus = site.partition(fit.shape.partition).map_or(1, |partition| partition.cpus.max(1));
            let for_length = (u64::from(job.least_time_s()) * 1000 * DELAY_PER_LIMIT).min(LENGTH_DELAY_MS);
            let for_width = WIDTH_DELAY_MS.saturating_mul(fit.least_tres.cpus.min(all_cpus)) / all_cpus;
            job.submit.plus_ms(for_length + for_width)
        } else {
            Time(job.origin().0.cast_signed().saturating_mul(1000))
        };
        let task = job.array.as_ref().map_or(0, |part| part.tasks.first());
        Self { order, origin: job.origin(), task, job: job.id, least_time_s: job.least_time_s() }
    }

    /// Where short jobs are preferred, when the job counts as submitted.
    pub fn seconds(self) -> i64 {
        self.order.seconds()
    }

    pub fn age_priority(self, site: &Site, policy: &Policy) -> i64 {
        if policy.ages(site) { policy.age_priority(site, self.order) } else { 0 }
    }
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub tier: Reverse<u32>,
    pub priority: Reverse<i64>,
    /// The job's time limit while backfill takes the shortest first, and otherwise zero.
    pub length: u32,
    pub ticket: Ticket,
}

impl Rank {
    pub(super) const LAST: Self =
        Self { tier: Reverse(0), priority: Reverse(i64::MIN), length: u32::MAX, ticket: Ticket::LAST };
    pub(super) const FIRST: Self =
        Self { tier: Reverse(u32::MAX), priority: Reverse(i64::MAX), length: 0, ticket: Ticket::FIRST };
}
