//! Parsers and printers for the values that options, listings and configuration share.

mod date;
mod dependency;
mod duration;
mod job;
mod notice;
mod resources;
mod size;
mod tasks;

use std::str::FromStr;

pub use date::{Direction, format_date, parse_begin, parse_date};
pub use dependency::{format_dependencies, format_dependency_option, parse_dependencies};
pub use duration::{
    format_duration, format_duration_padded, format_elapsed, parse_duration, parse_time_limit,
    parse_time_min, write_duration,
};
pub use job::{
    format_job_ref, parse_job_ref, parse_job_refs, parse_job_states, parse_step_ref, state_code, state_name,
};
pub use notice::{parse_mail_types, parse_signal, parse_warning};
pub use resources::{
    format_indexes, format_licenses, gres_name, parse_count, parse_gpus, parse_gres, parse_gres_requests,
    parse_licenses, parse_name, parse_node_range,
};
pub use size::{format_memory, parse_memory};
pub use tasks::{MAX_TASK_ID, format_tasks, parse_array, parse_tasks};

/// A value that cannot be read: `'abc' is not a time: use minutes, ...`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value} is not {kind}: {advice}")]
pub struct ValueError {
    value: String,
    kind: &'static str,
    advice: String,
}

pub fn parse_umask(text: &str) -> Result<u32, ValueError> {
    let mask = u32::from_str_radix(text, 8).ok().filter(|&mask| mask <= 0o777);
    mask.ok_or_else(|| ValueError::new(text, "a umask", "use an octal number up to 777"))
}

impl ValueError {
    pub fn new(value: &str, kind: &'static str, advice: impl Into<String>) -> Self {
        Self { value: crate::text::quoted(value), kind, advice: advice.into() }
    }
}

/// Decimal digits and nothing else: no sign and no space.
pub(crate) fn number<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// A whole number within `range`.
pub fn parse_number<T>(text: &str, range: std::ops::RangeInclusive<T>) -> Result<T, ValueError>
where
    T: FromStr + PartialOrd + std::fmt::Display,
{
    let advice = || format!("use a whole number from {} to {}", range.start(), range.end());
    let value = text.parse().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| ValueError::new(text, "a valid number", advice()))
}

/// `yes` or `no`, in any of Slurm's spellings.
pub fn parse_bool(text: &str) -> Result<bool, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "y" | "true" | "1" => Ok(true),
        "no" | "n" | "false" | "0" => Ok(false),
        _ => Err(ValueError::new(text, "a switch", "use yes or no")),
    }
}

/// The items of a comma-separated list, without empty ones.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub const MAX_NICE: i32 = 2_147_483_645;

/// A nice value. Naming it without a number means 100.
pub fn parse_nice(text: Option<&str>) -> Result<i32, ValueError> {
    text.map_or(Ok(100), |text| parse_number(text, -MAX_NICE..=MAX_NICE))
}
