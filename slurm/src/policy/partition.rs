//! The policy of a partition, as `slurm.conf`, berth's TOML and `scontrol update` set it.

use berth_proto::{self as pb, PartitionField as Field};
use nix::unistd::Group;

use super::values::{PREEMPT_MODES, parse_weights, parse_word};
use crate::values::{ValueError, parse_bool, parse_number, split_list};

pub struct PartitionKey {
    pub slurm: &'static str,
    pub toml: &'static str,
    pub field: Field,
    pub set: fn(&mut pb::PartitionDef, &str) -> Result<(), ValueError>,
}

macro_rules! key {
    ($slurm:literal, $toml:literal, $field:ident, $member:ident = $parse:expr) => {
        PartitionKey {
            slurm: $slurm,
            toml: $toml,
            field: Field::$field,
            set: |def, text| $parse(text).map(|value| def.policy.get_or_insert_default().$member = value),
        }
    };
}

pub static PARTITION_KEYS: &[PartitionKey] = &[
    PartitionKey {
        slurm: "PriorityTier",
        toml: "tier",
        field: Field::Tier,
        set: |def, text| priority(text).map(|tier| def.priority_tier = tier),
    },
    key!("PriorityJobFactor", "priority", JobFactor, job_factor = priority),
    key!("MinNodes", "min_nodes", MinNodes, min_nodes = count),
    key!("MaxNodes", "max_nodes", MaxNodes, max_nodes = max_nodes),
    key!("AllowAccounts", "allow_accounts", AllowAccounts, allow_accounts = allowed),
    key!("DenyAccounts", "deny_accounts", DenyAccounts, deny_accounts = names),
    key!("AllowQos", "allow_qos", AllowQos, allow_qos = allowed),
    key!("DenyQos", "deny_qos", DenyQos, deny_qos = names),
    key!("AllowGroups", "allow_groups", AllowGroups, allow_groups = groups),
    key!("RootOnly", "root_only", RootOnly, root_only = parse_bool),
    key!("QOS", "qos", Qos, qos = qos),
    key!("TRESBillingWeights", "billing", Billing, billing = parse_weights),
    key!("PreemptMode", "preempt_mode", PreemptMode, preempt_mode = preempt_mode),
    key!("GraceTime", "grace_seconds", GraceTime, grace_s = count),
];

fn priority(text: &str) -> Result<u32, ValueError> {
    parse_number(text, 0..=65_533)
}

fn count(text: &str) -> Result<u32, ValueError> {
    parse_number(text, 0..=u32::MAX)
}

fn max_nodes(text: &str) -> Result<Option<u32>, ValueError> {
    let is_unlimited = ["unlimited", "infinite"].iter().any(|word| text.eq_ignore_ascii_case(word));
    (!is_unlimited).then(|| count(text)).transpose()
}

fn names(text: &str) -> Result<Vec<String>, ValueError> {
    Ok(split_list(text).map(str::to_ascii_lowercase).collect())
}

fn allowed(text: &str) -> Result<Vec<String>, ValueError> {
    names(if text.eq_ignore_ascii_case("all") { "" } else { text })
}

fn qos(text: &str) -> Result<String, ValueError> {
    Ok(if text.eq_ignore_ascii_case("n/a") { String::new() } else { text.to_ascii_lowercase() })
}

fn preempt_mode(text: &str) -> Result<Option<i32>, ValueError> {
    parse_word(text, PREEMPT_MODES).map(|mode| Some(mode.into()))
}

/// Names are looked up here, so that no submission waits for the directory.
fn groups(text: &str) -> Result<Vec<pb::Group>, ValueError> {
    let group = |name| match Group::from_name(name) {
        Ok(Some(group)) => Ok(pb::Group { name: group.name, gid: group.gid.as_raw() }),
        Ok(None) => Err(ValueError::new(name, "a group", "this host knows none of that name")),
        Err(error) => Err(ValueError::new(name, "a known group", error.to_string())),
    };
    split_list(text).filter(|_| !text.eq_ignore_ascii_case("all")).map(group).collect()
}
