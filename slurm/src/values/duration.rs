//! Durations in seconds, where [`UNLIMITED`] never runs out.

use berth_proto::UNLIMITED;

use super::{ValueError, number};

const DAY: u64 = 86_400;

/// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M`, `D-H:M:S` or `UNLIMITED`, to the second.
pub fn parse_duration(text: &str) -> Result<u32, ValueError> {
    if ["-1", "unlimited", "infinite"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(UNLIMITED);
    }
    let invalid = |advice| ValueError::new(text, "a time", advice);
    let seconds = seconds(text).ok_or_else(|| invalid("use minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S"))?;
    // Leaves room to round up to a minute without reaching UNLIMITED.
    let seconds = u32::try_from(seconds).ok().filter(|&seconds| seconds < UNLIMITED - 60);
    seconds.ok_or_else(|| invalid("the longest is 49710 days, then UNLIMITED"))
}

fn seconds(text: &str) -> Option<u64> {
    let field = |text| number::<u32>(text).map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(field(days)?), clock),
        None => (None, text),
    };
    let fields: Vec<u64> = clock.splitn(3, ':').map(field).collect::<Option<_>>()?;
    let units: &[u64] = if days.is_some() || fields.len() == 3 { &[3600, 60, 1] } else { &[60, 1] };
    Some(days.unwrap_or(0) * DAY + fields.iter().zip(units).map(|(count, unit)| count * unit).sum::<u64>())
}

/// A duration as a job's time limit: rounded up to a minute, and zero for no limit.
pub fn parse_time_limit(text: &str) -> Result<u32, ValueError> {
    Ok(match parse_duration(text)? {
        0 | UNLIMITED => UNLIMITED,
        seconds => seconds.next_multiple_of(60),
    })
}

/// As `squeue` and `sinfo` print it: `0:05`, `1:02:03`, `2-00:00:00`, `UNLIMITED`.
pub fn format_duration(seconds: u32) -> String {
    format_limit(seconds, false)
}

/// As `scontrol` and `sacct` print it: `00:00:05`, `2-00:00:00`, `UNLIMITED`.
pub fn format_duration_padded(seconds: u32) -> String {
    format_limit(seconds, true)
}

fn format_limit(seconds: u32, padded: bool) -> String {
    let mut text = String::new();
    match seconds {
        UNLIMITED => text.push_str("UNLIMITED"),
        _ => write_duration(&mut text, seconds.into(), padded),
    }
    text
}

/// Appends a finite duration in either form, without allocating.
pub fn write_duration(out: &mut String, seconds: u64, padded: bool) {
    let mut push = |number: u64, two_digits: bool, end: &str| {
        if two_digits && number < 10 {
            out.push('0');
        }
        out.push_str(itoa::Buffer::new().format(number));
        out.push_str(end);
    };
    if seconds >= DAY {
        push(seconds / DAY, false, "-");
    }
    let has_hours = padded || seconds >= 3600;
    if has_hours {
        push(seconds / 3600 % 24, padded || seconds >= DAY, ":");
    }
    push(seconds / 60 % 60, has_hours, ":");
    push(seconds % 60, true, "");
}

/// Zero, as for a time limit, means no bound.
pub fn parse_time_min(text: &str) -> Result<u32, ValueError> {
    parse_time_limit(text).map(|seconds| if seconds == UNLIMITED { 0 } else { seconds })
}

/// `00:04:10` or `2-00:00:00`, for a time that has passed and so is never unlimited.
pub fn format_elapsed(seconds: u64) -> String {
    let mut text = String::new();
    write_duration(&mut text, seconds, true);
    text
}
