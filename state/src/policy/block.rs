//! What the policy has against a job.

use std::fmt;
use std::sync::Arc;

use berth_proto::{self as pb, LimitKind};

use super::amounts::Resource;
use super::ledger::Holder;
use super::rule::Rule;
use crate::Reason;

/// Amounts are in jobs, CPUs, MB and so on, or in minutes of those. It displays as a clause for a person.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub reason: Reason,
    /// By other jobs.
    pub used: u64,
    pub wanted: u64,
    pub allowed: u64,
    source: Source,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    Rule(Arc<Rule>, Holder),
    /// A partition, and the name of its limit.
    Partition(String, &'static str),
    /// The job has no right to something, as the text says.
    Access(String),
}

impl Block {
    pub(super) fn by_rule(rule: &Arc<Rule>, holder: Holder, used: u64, wanted: u64) -> Self {
        let source = Source::Rule(rule.clone(), holder);
        Self { reason: Reason::Limit(rule.word()), used, wanted, allowed: rule.value, source }
    }

    pub(super) fn by_partition(
        reason: Reason,
        name: &str,
        limit: &'static str,
        wanted: u64,
        allowed: u32,
    ) -> Self {
        Self {
            reason,
            used: 0,
            wanted,
            allowed: allowed.into(),
            source: Source::Partition(name.into(), limit),
        }
    }

    pub(super) fn by_access(reason: Reason, text: String) -> Self {
        Self { reason, used: 0, wanted: 0, allowed: 0, source: Source::Access(text) }
    }

    /// Where the limit is set, as in "user alice in account physics". Empty if no limit is the cause.
    pub fn whose(&self) -> String {
        match &self.source {
            Source::Rule(rule, _) => rule.whose.clone(),
            Source::Partition(name, _) => format!("partition {name}"),
            Source::Access(_) => String::new(),
        }
    }

    /// As in "MaxJobs" or "GrpTRES cpu". Empty if no limit is the cause.
    pub fn limit(&self) -> String {
        match &self.source {
            Source::Rule(rule, _) => rule.name(),
            Source::Partition(_, limit) => (*limit).into(),
            Source::Access(_) => String::new(),
        }
    }

    /// Whether the end of other jobs could lift it.
    pub fn is_passing(&self) -> bool {
        self.holder().is_some() && self.wanted <= self.allowed
    }

    pub(super) fn holder(&self) -> Option<Holder> {
        match &self.source {
            Source::Rule(rule, holder) if !rule.is_per_job() && !rule.is_budget() => Some(*holder),
            _ => None,
        }
    }

    fn unit(&self) -> &'static str {
        use LimitKind::*;
        match &self.source {
            Source::Rule(rule, _) => match (rule.kind, &rule.resource) {
                (GrpTresMins | GrpTresRunMins | GrpWall | MaxTresMins | MaxWall, _) => " minutes",
                (_, Resource::Memory) => " MB",
                _ => "",
            },
            Source::Partition(..) if self.reason == Reason::PartitionTimeLimit => " minutes",
            _ => "",
        }
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Source::Access(text) = &self.source {
            return f.write_str(text);
        }
        let (Self { used, wanted, allowed, .. }, unit) = (self, self.unit());
        write!(f, "{} of {} is {allowed}{unit}", self.limit(), self.whose())?;
        if *used != 0 {
            write!(f, ", with {used} used")?;
        }
        match wanted {
            0 => Ok(()),
            _ if unit == " minutes" && *wanted >= u64::from(pb::UNLIMITED / 60) => {
                f.write_str(", and the job has no time limit")
            }
            _ => write!(f, ", and the job needs {wanted}"),
        }
    }
}
