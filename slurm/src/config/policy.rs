//! The settings for enforcement, priority and preemption, in both formats.

use berth_proto::{
    Enrolment, Multifactor, PartitionDef, PartitionPolicy, PreemptMode, PreemptType, SitePolicy,
};

use super::ConfigError;
use super::native::time;
use super::section::Section;
use crate::policy::{PARTITION_KEYS, PREEMPT_MODES, PartitionKey, USAGE_RESETS, parse_weights, parse_word};
use crate::values::{ValueError, parse_bool, parse_duration, split_list};

const PERIOD_S: u32 = 300;
const WEEK_S: u32 = 7 * 86_400;

pub(super) const ENROLMENTS: &[(&str, Enrolment)] =
    &[("never", Enrolment::Never), ("where_defined", Enrolment::WhereDefined), ("always", Enrolment::Always)];
pub(super) const PREEMPT_TYPES: &[(&str, PreemptType)] =
    &[("none", PreemptType::None), ("partition", PreemptType::Partition), ("qos", PreemptType::Qos)];

/// Nothing needs setting up, and whatever an operator does set holds.
pub(super) fn default_policy() -> SitePolicy {
    SitePolicy {
        enrolment: Enrolment::WhereDefined.into(),
        enforce_limits: true,
        enforce_qos: true,
        deny_on_limit: true,
        period_s: PERIOD_S,
        half_life_s: WEEK_S,
        ..SitePolicy::default()
    }
}

/// A partition of this tier and priority that is open to all.
pub(super) fn open_partition(priority: u32) -> PartitionDef {
    let policy = PartitionPolicy { job_factor: priority, ..PartitionPolicy::default() };
    PartitionDef { priority_tier: priority, policy: Some(policy), ..PartitionDef::default() }
}

pub(super) fn partition(
    section: &mut Section,
    priority: u32,
    name: fn(&PartitionKey) -> &'static str,
) -> Result<PartitionDef, ConfigError> {
    let mut def = open_partition(priority);
    for key in PARTITION_KEYS {
        let changed = section.take(name(key), |text| {
            let mut changed = def.clone();
            (key.set)(&mut changed, text).map(|()| changed)
        });
        def = changed?.unwrap_or(def);
    }
    Ok(def)
}

type TimeParser = fn(&str) -> Result<u32, ValueError>;

fn weights(
    section: &mut Section,
    keys: [&'static str; 9],
    time: TimeParser,
) -> Result<Multifactor, ConfigError> {
    let [age, association, fair_share, job_size, partition, qos, tres, max_age, favor_small] = keys;
    let mut weight = |key| section.number(key, 0..=u32::MAX).map(Option::unwrap_or_default);
    Ok(Multifactor {
        age: weight(age)?,
        association: weight(association)?,
        fair_share: weight(fair_share)?,
        job_size: weight(job_size)?,
        partition: weight(partition)?,
        qos: weight(qos)?,
        tres: section.take(tres, parse_weights)?.unwrap_or_default(),
        max_age_s: section.take(max_age, time)?.unwrap_or(WEEK_S),
        favor_small: section.take(favor_small, parse_bool)?.unwrap_or(false),
    })
}

fn period(section: &mut Section, key: &'static str, time: TimeParser) -> Result<u32, ConfigError> {
    let period = section.take(key, |text| match time(text)? {
        0 => Err(ValueError::new(text, "a period", "use a time above zero")),
        seconds => Ok(seconds),
    });
    Ok(period?.unwrap_or(PERIOD_S))
}

fn word<T: Copy>(
    section: &mut Section,
    key: &'static str,
    words: &[(&str, T)],
) -> Result<Option<T>, ConfigError> {
    section.take(key, |text| parse_word(text, words))
}

/// Those of `words` that a list holds.
fn flags(
    section: &mut Section,
    key: &'static str,
    words: &[&'static str],
) -> Result<Vec<&'static str>, ConfigError> {
    let words: Vec<_> = words.iter().map(|&word| (word, word)).collect();
    Ok(section
        .take(key, |list| split_list(list).map(|text| parse_word(text, &words)).collect())?
        .unwrap_or_default())
}

pub(super) fn from_toml(section: &mut Section) -> Result<SitePolicy, ConfigError> {
    const WEIGHTS: [&str; 9] = [
        "priority_weight_age",
        "priority_weight_association",
        "priority_weight_fair_share",
        "priority_weight_job_size",
        "priority_weight_partition",
        "priority_weight_qos",
        "priority_weight_tres",
        "priority_max_age",
        "priority_favor_small",
    ];
    let default = default_policy();
    let weights = weights(section, WEIGHTS, time)?;
    let weightless = Multifactor {
        max_age_s: weights.max_age_s,
        favor_small: weights.favor_small,
        ..Multifactor::default()
    };
    let preempt_type = word(section, "preempt_by", PREEMPT_TYPES)?.unwrap_or_default();
    let usual_mode = if preempt_type == PreemptType::None { PreemptMode::Off } else { PreemptMode::Requeue };
    let mut switch = |key, default| section.take(key, parse_bool).map(|value| value.unwrap_or(default));
    let is_multifactor = switch("multifactor", weights != weightless)?;
    let policy = SitePolicy {
        enforce_limits: switch("enforce_limits", default.enforce_limits)?,
        enforce_qos: switch("enforce_qos", default.enforce_qos)?,
        deny_on_limit: switch("deny_on_limit", default.deny_on_limit)?,
        safe: switch("start_only_within_budget", default.safe)?,
        bill_largest: switch("bill_largest_resource", default.bill_largest)?,
        enrolment: word(section, "require_account", ENROLMENTS)?.map_or(default.enrolment, Into::into),
        multifactor: is_multifactor.then_some(weights),
        period_s: period(section, "priority_period", time)?,
        half_life_s: section.take("usage_half_life", time)?.unwrap_or(default.half_life_s),
        usage_reset: word(section, "usage_reset", USAGE_RESETS)?.unwrap_or_default().into(),
        preempt_type: preempt_type.into(),
        preempt_mode: word(section, "preempt_mode", PREEMPT_MODES)?.unwrap_or(usual_mode).into(),
    };
    if preempt_type == PreemptType::None && policy.preempt_mode() != PreemptMode::Off {
        return Err(section.place.error("preempt_mode needs preempt_by"));
    }
    Ok(policy)
}

pub(super) fn from_slurm_conf(section: &mut Section) -> Result<SitePolicy, ConfigError> {
    const WEIGHTS: [&str; 9] = [
        "PriorityWeightAge",
        "PriorityWeightAssoc",
        "PriorityWeightFairshare",
        "PriorityWeightJobSize",
        "PriorityWeightPartition",
        "PriorityWeightQOS",
        "PriorityWeightTRES",
        "PriorityMaxAge",
        "PriorityFavorSmall",
    ];
    let enforced =
        flags(section, "AccountingStorageEnforce", &["0", "none", "associations", "limits", "qos", "safe"])?;
    let enforces = |words: &[&str]| words.iter().any(|word| enforced.contains(word));
    let is_multifactor =
        word(section, "PriorityType", &[("priority/basic", false), ("priority/multifactor", true)])?;
    let priority_flags = flags(section, "PriorityFlags", &["MAX_TRES", "FAIR_TREE", "CALCULATE_RUNNING"])?;
    let types = [
        ("preempt/none", PreemptType::None),
        ("preempt/partition_prio", PreemptType::Partition),
        ("preempt/qos", PreemptType::Qos),
    ];
    let needs_association = enforces(&["associations", "limits", "qos", "safe"]);
    let policy = SitePolicy {
        enrolment: if needs_association { Enrolment::Always } else { Enrolment::Never }.into(),
        enforce_limits: enforces(&["limits", "safe"]),
        enforce_qos: enforces(&["qos"]),
        safe: enforces(&["safe"]),
        deny_on_limit: false,
        multifactor: Some(weights(section, WEIGHTS, parse_duration)?)
            .filter(|_| is_multifactor == Some(true)),
        period_s: period(section, "PriorityCalcPeriod", parse_duration)?,
        half_life_s: section.take("PriorityDecayHalfLife", parse_duration)?.unwrap_or(WEEK_S),
        usage_reset: word(section, "PriorityUsageResetPeriod", USAGE_RESETS)?.unwrap_or_default().into(),
        bill_largest: priority_flags.contains(&"MAX_TRES"),
        preempt_type: word(section, "PreemptType", &types)?.unwrap_or_default().into(),
        preempt_mode: word(section, "PreemptMode", PREEMPT_MODES)?.unwrap_or_default().into(),
    };
    if (policy.preempt_type() == PreemptType::None) != (policy.preempt_mode() == PreemptMode::Off) {
        return Err(section.place.error("PreemptType and PreemptMode must both be set, or neither"));
    }
    Ok(policy)
}
