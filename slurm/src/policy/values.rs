//! Lists of trackable resources, weights, and words that stand for one of a few choices.

use berth_proto::{self as pb, AdminLevel, PreemptMode, QosFlag, UsageReset};

use crate::text::suggest;
use crate::values::{ValueError, format_memory, number, parse_memory, split_list};

/// In the order that Slurm lists them.
const PLAIN_TRES: [&str; 4] = ["cpu", "mem", "node", "billing"];
const SCALES: [char; 6] = ['K', 'M', 'G', 'T', 'P', 'E'];

pub const PREEMPT_MODES: &[(&str, PreemptMode)] =
    &[("OFF", PreemptMode::Off), ("CANCEL", PreemptMode::Cancel), ("REQUEUE", PreemptMode::Requeue)];

pub const ADMIN_LEVELS: &[(&str, AdminLevel)] = &[
    ("None", AdminLevel::None),
    ("Operator", AdminLevel::Operator),
    ("Administrator", AdminLevel::Administrator),
    ("Admin", AdminLevel::Administrator),
];

pub const QOS_FLAGS: &[(&str, QosFlag)] = &[
    ("DenyOnLimit", QosFlag::DenyOnLimit),
    ("NoDecay", QosFlag::NoDecay),
    ("OverPartQOS", QosFlag::OverPartQos),
    ("PartitionMaxNodes", QosFlag::PartitionMaxNodes),
    ("PartitionMinNodes", QosFlag::PartitionMinNodes),
    ("PartitionTimeLimit", QosFlag::PartitionTimeLimit),
];

pub const USAGE_RESETS: &[(&str, UsageReset)] = &[
    ("NONE", UsageReset::None),
    ("DAILY", UsageReset::Daily),
    ("WEEKLY", UsageReset::Weekly),
    ("MONTHLY", UsageReset::Monthly),
    ("QUARTERLY", UsageReset::Quarterly),
    ("YEARLY", UsageReset::Yearly),
];

pub fn parse_word<T: Copy>(text: &str, words: &[(&str, T)]) -> Result<T, ValueError> {
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let words: Vec<_> = words.iter().map(|&(word, _)| word).collect();
        ValueError::new(
            text,
            "supported",
            format!("use one of {}{}", words.join(", "), suggest(text, words.iter().copied())),
        )
    })
}

pub fn word_for<T: PartialEq>(meaning: T, words: &[(&'static str, T)]) -> &'static str {
    words.iter().find(|(_, own)| *own == meaning).map_or("", |&(word, _)| word)
}

/// The items of `cpu=4,gres/gpu=1`.
pub(super) fn tres_items(text: &str) -> Result<Vec<(String, &str)>, ValueError> {
    let item = |item| {
        let (name, value) = str::split_once(item, '=').unwrap_or((item, ""));
        let name = name.to_ascii_lowercase();
        let is_named = ["gres/", "license/"]
            .iter()
            .any(|kind| name.strip_prefix(kind).is_some_and(|rest| !rest.is_empty()));
        let advice = "write NAME=AMOUNT, where NAME is cpu, mem, node, billing, gres/NAME or license/NAME";
        let is_valid = (is_named || PLAIN_TRES.contains(&name.as_str())) && !value.is_empty();
        is_valid.then_some((name, value)).ok_or_else(|| ValueError::new(item, "a trackable resource", advice))
    };
    split_list(text).map(item).collect()
}

/// An amount of one resource, or of jobs. `None` for -1, which removes a limit.
pub(super) fn parse_amount(tres: &str, text: &str) -> Result<Option<u64>, ValueError> {
    match (tres, text) {
        (_, "-1") => Ok(None),
        ("mem", _) => parse_memory(text).map(Some),
        _ => number(text)
            .map(Some)
            .ok_or_else(|| ValueError::new(text, "a limit", "use a whole number, or -1 for none")),
    }
}

/// Memory is given a unit if `is_size`.
pub fn format_tres<'a>(amounts: impl Iterator<Item = (&'a str, u64)>, is_size: bool) -> String {
    let mut amounts: Vec<_> = amounts.collect();
    amounts.sort_by_key(|&(name, _)| {
        (PLAIN_TRES.iter().position(|&plain| plain == name).unwrap_or(usize::MAX), name)
    });
    let item = |(name, amount): (&str, u64)| match name {
        "mem" if is_size => format!("mem={}", format_memory(amount)),
        _ => format!("{name}={amount}"),
    };
    amounts.into_iter().map(item).collect::<Vec<_>>().join(",")
}

/// A decimal number, to six places.
pub(super) fn parse_millionths(text: &str) -> Result<i64, ValueError> {
    let exact = || {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let fraction = fraction.trim_end_matches('0');
        let is_valid = unsigned.contains(|c: char| c.is_ascii_digit()) && fraction.len() <= 6;
        let size =
            number::<i64>(&format!("{whole}{fraction:0<6}")).filter(|&size| is_valid && size < 1 << 52)?;
        Some(if unsigned == text { size } else { -size })
    };
    exact().ok_or_else(|| {
        ValueError::new(text, "a weight", "use a number below 4 billion, with up to six decimal places")
    })
}

/// `CPU=1.0,Mem=0.25G,GRES/gpu=2`.
pub fn parse_weights(text: &str) -> Result<Vec<pb::TresWeight>, ValueError> {
    let weight = |(tres, value): (String, &str)| {
        let unit =
            SCALES.iter().zip(1..).find(|(unit, _)| value.ends_with([**unit, unit.to_ascii_lowercase()]));
        let millionths = parse_millionths(if unit.is_some() { &value[..value.len() - 1] } else { value })?;
        // Memory is counted in MB, so a weight for each KB is a larger one.
        let (millionths, scale) = match (tres.as_str(), unit) {
            ("billing", _) => {
                return Err(ValueError::new(&tres, "weighed", "it is what the weights add up to"));
            }
            ("mem", Some((_, 1))) => (millionths * 1024, 0),
            ("mem", Some((_, power))) => (millionths, power - 2),
            (_, unit) => (millionths, unit.map_or(0, |(_, power)| power)),
        };
        Ok(pb::TresWeight { tres, millionths, scale })
    };
    tres_items(text)?.into_iter().map(weight).collect()
}

pub fn format_weights(weights: &[pb::TresWeight]) -> String {
    let item = |weight: &pb::TresWeight| {
        let skipped = if weight.tres == "mem" { 2 } else { 0 };
        let unit = (weight.scale as usize).checked_sub(1).and_then(|power| SCALES.get(power + skipped));
        format!("{}={}{}", weight.tres, weight.millionths as f64 / 1e6, String::from_iter(unit))
    };
    weights.iter().map(item).collect::<Vec<_>>().join(",")
}
