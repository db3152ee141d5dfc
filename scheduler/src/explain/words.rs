//! Numbers, times and lists, as a person would say them.

use berth_proto::UNLIMITED;
use berth_slurm::values::format_duration;
use berth_state::Time;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// A longer list ends with how many more there are.
const MAX_LISTED: usize = 4;
const TICK_MINUTES: [u64; 12] = [5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 7 * 1440, 28 * 1440];
pub const HOUR_S: u32 = 3600;
pub const DAY_S: u32 = 24 * HOUR_S;

/// "1 CPU", "2 CPUs".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The word that goes with that number.
pub fn agree<'a>(number: impl Into<u64>, one: &'a str, many: &'a str) -> &'a str {
    if number.into() == 1 { one } else { many }
}

/// "a", "a and b", "a, b, c and 7 more".
pub fn list(items: &[String]) -> String {
    match items.split_at_checked(MAX_LISTED - 1) {
        Some((shown, rest)) if rest.len() > 1 => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => all_of(items),
    }
}

/// "a, b and c", however many there are.
pub fn all_of(items: &[String]) -> String {
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// Rounded down, so that what is said to be free is.
pub fn memory(mb: u64) -> String {
    let (unit, size) = match mb {
        ..1024 => return format!("{mb} MB"),
        1024..0x10_0000 => ("GB", 1 << 10),
        _ => ("TB", 1 << 20),
    };
    match (mb / size, mb % size * 10 / size) {
        (whole @ ..100, tenths @ 1..) => format!("{whole}.{tenths} {unit}"),
        (whole, _) => format!("{whole} {unit}"),
    }
}

/// "41 min", "3 h 5 min", "2 days 4 h".
pub fn span(ms: u64) -> String {
    let (seconds, minutes) = (ms / 1000, ms / 60_000);
    let (hours, days) = (minutes / 60, minutes / (24 * 60));
    let and = |rest, unit| if rest == 0 { String::new() } else { format!(" {rest} {unit}") };
    match (minutes, hours, days) {
        (0, ..) => format!("{seconds} s"),
        (_, 0, _) => format!("{minutes} min"),
        (.., 0) => format!("{hours} h{}", and(minutes % 60, "min")),
        (.., ..10) => format!("{}{}", count(days, "day"), and(hours % 24, "h")),
        _ => count(days, "day"),
    }
}

/// A time limit as `--time` takes it, with no doubt as to which figure is the hours.
pub fn time_limit(seconds: u32) -> String {
    match seconds {
        UNLIMITED | HOUR_S.. => format_duration(seconds),
        _ => format!("0:{:02}:{:02}", seconds / 60, seconds % 60),
    }
}

pub struct Clock {
    pub now: Time,
    pub zone: TimeZone,
}

impl Clock {
    pub fn format(&self, time: Time, format: &str) -> String {
        let timestamp = Timestamp::from_millisecond(time.0).unwrap_or(Timestamp::MAX);
        self.zone.to_datetime(timestamp).strftime(format).to_string()
    }

    pub fn offset_ms(&self) -> i64 {
        Timestamp::from_millisecond(self.now.0)
            .map_or(0, |now| i64::from(self.zone.to_offset(now).seconds()) * 1000)
    }

    /// The round times between two others, at least `apart_ms` apart, with their labels.
    pub fn ticks(&self, from: Time, until: Time, apart_ms: u64) -> Vec<(Time, String)> {
        let mut usual = TICK_MINUTES.into_iter().map(|minutes| minutes * 60_000);
        let tick = usual.find(|&tick| tick >= apart_ms).unwrap_or(apart_ms);
        let past = (from.0 + self.offset_ms()).rem_euclid(tick.cast_signed()).unsigned_abs();
        let label = |time| {
            let is_day = tick >= u64::from(DAY_S) * 1000 || self.format(time, "%H:%M") == "00:00";
            self.format(time, if is_day { "%-d %b" } else { "%H:%M" })
        };
        let times = (1..).map(|n| from.plus_ms(n * tick - past)).take_while(|&time| time < until);
        times.map(|time| (time, label(time))).collect()
    }

    /// "14:32" today, and with its day otherwise.
    pub fn at(&self, time: Time) -> String {
        let is_same = |format| self.format(time, format) == self.format(self.now, format);
        let format = match (is_same("%F"), is_same("%Y")) {
            (true, _) => "%H:%M",
            (_, true) => "%a %-d %b %H:%M",
            _ => "%-d %b %Y %H:%M",
        };
        self.format(time, format)
    }

    /// "14:32 (in 41 min)", or "14:32 (5 min ago)".
    pub fn when(&self, time: Time) -> String {
        if time < self.now {
            return format!("{} ({} ago)", self.at(time), span(self.now.ms_since(time)));
        }
        self.ahead(time, time)
    }

    /// The same for a time by which something will have happened, rounded up so that it is true.
    pub fn by(&self, time: Time) -> String {
        self.ahead(time.max(self.now).plus_ms(59_999), time)
    }

    fn ahead(&self, shown: Time, time: Time) -> String {
        match time.ms_since(self.now) {
            ..1000 => format!("{} (now)", self.at(shown)),
            ms => format!("{} (in {})", self.at(shown), span(ms)),
        }
    }
}
