//! Whether the limits let a job run.

use std::sync::Arc;

use berth_proto::{self as pb, Enrolment, LimitKind, QosFlag};

use super::amounts::{MILLION, Resource};
use super::claim::Claim;
use super::rule::Rule;
use super::{Block, Claimant, Policy, ROOT_ACCOUNT};
use crate::job::least_time_s;
use crate::{Job, Partition, PartitionId, Reason, Site, Spec, Tres};

/// A unit for a minute, as the ledger counts usage.
pub(super) const MINUTE: i128 = MILLION * 60_000;

pub(super) fn narrow(amount: i128) -> u64 {
    u64::try_from(amount.max(0)).unwrap_or(u64::MAX)
}

/// Slurm's limits count whole minutes.
fn minutes(seconds: u32) -> u64 {
    seconds.div_ceil(60).into()
}

fn allows(allowed: &[String], denied: &[String], name: &String) -> bool {
    if allowed.is_empty() { !denied.contains(name) } else { allowed.contains(name) }
}

impl Claim<'_> {
    fn amount(&self, site: &Site, resource: &Resource, tres: &Tres) -> u64 {
        match resource {
            Resource::Job => 1,
            Resource::Cpu => tres.cpus,
            Resource::Memory => tres.memory_mb,
            Resource::Node => tres.nodes,
            Resource::Billing => narrow(self.billing_millionths(site, tres) / MILLION),
            Resource::Named(name) => tres.get(name),
        }
    }

    /// What one job counts for under a limit.
    fn wanted(&self, site: &Site, rule: &Rule, tres: &Tres, time_limit_s: u32) -> u64 {
        use LimitKind::*;
        let amount = self.amount(site, &rule.resource, tres);
        match rule.kind {
            GrpTresMins | GrpWall if !site.policy.safe => 0,
            GrpTresMins | GrpWall | GrpTresRunMins => {
                narrow(self.weighted(amount.saturating_mul(minutes(time_limit_s)).into()))
            }
            MaxTresMins | MaxWall => amount.saturating_mul(minutes(time_limit_s)),
            MaxTresPerNode => amount.div_ceil(tres.nodes.max(1)),
            _ => amount,
        }
    }

    /// What other jobs count for under a limit.
    fn used(&self, site: &Site, rule: &Rule) -> u64 {
        let Some(meter) = self.policy.ledger.meter(self.holder(rule)) else { return 0 };
        let (resource, now) = (&rule.resource, self.policy.now);
        narrow(match rule.kind {
            LimitKind::GrpTresRunMins => meter.promised(resource, now) / MINUTE,
            _ if !rule.is_budget() => return narrow(meter.held.get(resource)) / 1_000_000,
            _ if site.policy.safe => {
                meter.used(resource, now).saturating_add(meter.promised(resource, now)) / MINUTE
            }
            _ => meter.used(resource, now) / MINUTE,
        })
    }

    pub(super) fn block(&self, rule: &Arc<Rule>, used: u64, wanted: u64) -> Block {
        Block::by_rule(rule, self.holder(rule), used, wanted)
    }

    /// The first limit that the job breaks all by itself.
    pub(super) fn lone_block(&self, site: &Site, tres: &Tres, time_limit_s: u32) -> Option<Block> {
        self.limits(site).filter(|rule| !rule.is_on_submissions()).find_map(|rule| {
            let wanted = self.wanted(site, rule, tres, time_limit_s);
            let breaks =
                if rule.kind == LimitKind::MinTres { wanted < rule.value } else { wanted > rule.value };
            breaks.then(|| self.block(rule, 0, wanted))
        })
    }

    /// Whether the job's account and QOS exist, and are the user's to use.
    pub(super) fn identity_block(&self, site: &Site, owner: &pb::User, spec: &Spec) -> Option<Block> {
        let (rules, user, account, qos) = (&self.policy.rules, &owner.name, &spec.account, &spec.qos);
        let needs_association = || match site.policy.enrolment() {
            Enrolment::Never => false,
            // Root is in the registry from the start, so that says nothing of what an operator wants.
            Enrolment::WhereDefined if user == ROOT_ACCOUNT => rules.accounts.contains_key(account),
            Enrolment::WhereDefined => rules.users.contains_key(user) || rules.accounts.contains_key(account),
            Enrolment::Always => true,
        };
        if self.own.is_none() && needs_association() {
            let text = match rules.users.get(user).map(|user| &user.seats) {
                Some(seats) if seats.contains_key(account) => {
                    format!("user {user} may use account {account} only in other partitions")
                }
                Some(seats) if !seats.is_empty() => {
                    let own: Vec<_> = seats.keys().map(String::as_str).collect();
                    format!("user {user} is not in account {account}, but in {}", own.join(", "))
                }
                _ => format!("user {user} is in no account"),
            };
            return Some(Block::by_access(Reason::InvalidAccount, text));
        }
        let text = if !site.policy.enforce_qos {
            return None;
        } else if self.qos.is_none() {
            format!("there is no QOS {qos}")
        } else if !self.association.qos.contains(qos) {
            let own: Vec<_> = self.association.qos.iter().map(String::as_str).collect();
            format!("user {user} may not use QOS {qos}, only: {}", own.join(", "))
        } else {
            return None;
        };
        Some(Block::by_access(Reason::InvalidQOS, text))
    }

    /// Whether the partition is open to the job's account and QOS.
    pub(super) fn entry_block(&self, partition: &Partition, spec: &Spec) -> Option<Block> {
        let (def, name) = (&self.partition.def, &partition.def.name);
        if !allows(&def.allow_accounts, &def.deny_accounts, &spec.account) {
            let text = format!("partition {name} is closed to account {:?}", spec.account);
            return Some(Block::by_access(Reason::AccountNotAllowed, text));
        }
        (!allows(&def.allow_qos, &def.deny_qos, &spec.qos)).then(|| {
            Block::by_access(Reason::QOSNotAllowed, format!("partition {name} is closed to QOS {}", spec.qos))
        })
    }

    /// Whether the job is within the partition's own limits.
    pub(super) fn size_block(&self, partition: &Partition, spec: &Spec, tres: &Tres) -> Option<Block> {
        let (def, name, max_time_s) = (&self.partition.def, &partition.def.name, partition.def.max_time_s);
        let nodes = |limit, allowed| {
            Block::by_partition(Reason::PartitionNodeLimit, name, limit, tres.nodes, allowed)
        };
        let most = def.max_nodes.filter(|&most| tres.nodes > most.into());
        if let Some(most) = most.filter(|_| !self.has(QosFlag::PartitionMaxNodes)) {
            Some(nodes("MaxNodes", most))
        } else if tres.nodes < def.min_nodes.into() && !self.has(QosFlag::PartitionMinNodes) {
            Some(nodes("MinNodes", def.min_nodes))
        } else if least_time_s(spec) > max_time_s && !self.has(QosFlag::PartitionTimeLimit) {
            let wanted = minutes(least_time_s(spec));
            Some(Block::by_partition(Reason::PartitionTimeLimit, name, "MaxTime", wanted, max_time_s / 60))
        } else {
            None
        }
    }
}

impl Policy {
    /// What keeps a job with these resources from ever starting in a partition, whatever else runs.
    pub fn job_block(&self, site: &Site, job: &Job, partition: PartitionId, tres: &Tres) -> Option<Block> {
        let (claim, partition) = (self.claim(self.claimant(job), partition)?, site.partition(partition)?);
        claim
            .identity_block(site, &job.owner, &job.spec)
            .or_else(|| claim.entry_block(partition, &job.spec))
            .or_else(|| claim.size_block(partition, &job.spec, tres))
            .or_else(|| claim.lone_block(site, tres, job.spec.time_limit_s))
    }

    /// What keeps one more job from starting beside those that run. What `own` holds is left out.
    pub fn start_block(
        &self,
        site: &Site,
        claimant: Claimant,
        partition: PartitionId,
        tres: &Tres,
        own: Option<&Job>,
    ) -> Option<Block> {
        let claim = self.claim(claimant, partition)?;
        claim.limits(site).filter(|rule| !rule.is_per_job() && !rule.is_on_submissions()).find_map(|rule| {
            let wanted = claim.wanted(site, rule, tres, claimant.time_limit_s);
            let mut used = claim.used(site, rule);
            if rule.is_budget() && wanted == 0 {
                let is_spent = used >= rule.value && claim.amount(site, &rule.resource, tres) != 0;
                return is_spent.then(|| claim.block(rule, used, 0));
            }
            let is_over = |used: u64| wanted != 0 && used.saturating_add(wanted) > rule.value;
            let held = || own.and_then(|job| Some((job, self.held_under(site, job, claim.holder(rule))?)));
            if let Some((job, held)) = is_over(used).then(held).flatten() {
                let held = held.get(&rule.resource);
                let is_timed = rule.is_budget() || rule.kind == LimitKind::GrpTresRunMins;
                let pledged =
                    || claim.weighted(held).saturating_mul(i128::from(job.least_time_s()) * 1000) / MINUTE;
                used = used.saturating_sub(narrow(if is_timed { pledged() } else { held / MILLION }));
            }
            is_over(used).then(|| claim.block(rule, used, wanted))
        })
    }

    /// How many such jobs the limits let run at once, if they set a bound.
    pub fn concurrency(
        &self,
        site: &Site,
        claimant: Claimant,
        partition: PartitionId,
        tres: &Tres,
    ) -> Option<u64> {
        let claim = self.claim(claimant, partition)?;
        let limits = claim.limits(site).filter(|rule| !rule.is_per_job() && !rule.is_on_submissions());
        let bound =
            |rule: &Arc<Rule>| rule.value.checked_div(claim.wanted(site, rule, tres, claimant.time_limit_s));
        limits.filter_map(bound).min()
    }

    /// Whether a running job draws on a GrpTRESMins or GrpWall that is used up.
    pub(crate) fn has_overspent(&self, site: &Site, job: &Job) -> bool {
        let Some((partition, tres)) = job.holds(site) else { return false };
        let Some(claim) = self.claim(self.claimant(job), partition) else { return false };
        claim.limits(site).filter(|rule| rule.is_budget()).any(|rule| {
            claim.used(site, rule) >= rule.value && claim.amount(site, &rule.resource, &tres) != 0
        })
    }

    /// Whether a job is stopped once it has overspent.
    pub(crate) fn stops_jobs(&self, site: &Site) -> bool {
        self.rules.has_budgets && !site.policy.safe
    }
}
