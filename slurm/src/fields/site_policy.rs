//! The policy of the site and of a partition, as `scontrol show` and `sinfo` word it.

use berth_proto::{self as pb, Enrolment, PreemptType};

use super::Group;
use super::Value::{self, Absent};
use crate::policy::{PREEMPT_MODES, word_for};

impl<'a> Group<'a> {
    pub(super) fn site_policy(&self) -> &'a pb::SitePolicy {
        &self.state.site().policy
    }

    pub(super) fn policy(&self, get: fn(&'a pb::PartitionPolicy) -> Value<'a>) -> Value<'a> {
        self.partition.and_then(|partition| partition.def.policy.as_ref()).map_or(Absent, get)
    }

    pub(super) fn weight(&self, get: fn(&'a pb::Multifactor) -> Value<'a>) -> Value<'a> {
        self.site_policy().multifactor.as_ref().map_or(Absent, get)
    }

    /// The partition's, or else the site's.
    pub(super) fn preempt_mode(&self) -> Value<'a> {
        let own = self.partition.and_then(|partition| partition.def.policy.as_ref());
        let own = own.filter(|policy| policy.preempt_mode.is_some()).map(pb::PartitionPolicy::preempt_mode);
        Value::text(word_for(own.unwrap_or(self.site_policy().preempt_mode()), PREEMPT_MODES))
    }

    pub(super) fn preempt_type(&self) -> Value<'a> {
        Value::text(match self.site_policy().preempt_type() {
            PreemptType::None => "preempt/none",
            PreemptType::Partition => "preempt/partition_prio",
            PreemptType::Qos => "preempt/qos",
        })
    }

    pub(super) fn enforcement(&self) -> Value<'a> {
        let policy = self.site_policy();
        let words = [
            ("associations", policy.enrolment() == Enrolment::Always),
            ("limits", policy.enforce_limits),
            ("qos", policy.enforce_qos),
            ("safe", policy.safe),
        ];
        Value::filled(words.iter().filter(|word| word.1).map(|word| word.0).collect::<Vec<_>>().join(","))
    }
}

/// `AllowQos=a,b` or `DenyQos=c`, whichever decides.
pub(super) fn access<'a>(noun: &str, allowed: &[String], denied: &[String]) -> Value<'a> {
    Value::text(match (allowed, denied) {
        ([], []) => format!("Allow{noun}=ALL"),
        ([], _) => format!("Deny{noun}={}", denied.join(",")),
        _ => format!("Allow{noun}={}", allowed.join(",")),
    })
}

pub(super) fn groups(policy: &pb::PartitionPolicy) -> Value<'_> {
    Value::filled(policy.allow_groups.iter().map(|group| group.name.as_str()).collect::<Vec<_>>().join(","))
}

pub(super) fn job_size(policy: &pb::PartitionPolicy) -> Value<'_> {
    let least = policy.min_nodes.max(1);
    Value::text(match policy.max_nodes {
        Some(most) if most == least => least.to_string(),
        Some(most) => format!("{least}-{most}"),
        None => format!("{least}-infinite"),
    })
}
