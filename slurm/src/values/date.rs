//! Points in time, as milliseconds since the epoch, written in the user's time zone.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::{ValueError, number};

/// Which day a time of day with no date falls on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The next such time, as for `--begin`.
    Future,
    /// Today's, as for `sacct --starttime`.
    Past,
}

/// Reads `2031-01-20T12:34[:56]`, `01/20[/31]`, `012031`, `16:00`, `4pm`, `noon`, `tomorrow`,
/// `now+2hours` and the like. A date and a time may be joined by `T`, `-` or a space.
pub fn parse_date(text: &str, now: &ZonedDateTime, direction: Direction) -> Result<i64, ValueError> {
    let lower = text.trim().to_ascii_lowercase();
    let ms = match lower.strip_prefix("now") {
        Some(offset) => offset_s(offset).map(|seconds| now.timestamp().as_millisecond() + seconds * 1000),
        None => on_calendar(&lower, now, direction).map(|zoned| zoned.timestamp().as_millisecond()),
    };
    ms.filter(|&ms| Timestamp::from_millisecond(ms).is_ok()).ok_or_else(|| {
        ValueError::new(text, "a date", "use YYYY-MM-DD[THH:MM[:SS]], HH:MM, now+2hours, noon or tomorrow")
    })
}

fn offset_s(text: &str) -> Option<i64> {
    let (sign, rest) = match text.trim_start().split_at_checked(1) {
        Some(("+", rest)) => (1, rest),
        Some(("-", rest)) => (-1, rest),
        _ => return text.is_empty().then_some(0),
    };
    let count = rest.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let units = [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    let (_, unit) = units.into_iter().find(|(name, _)| name.starts_with(&rest[count.len()..]))?;
    Some(sign * i64::from(number::<u32>(count.trim())?) * unit)
}

fn on_calendar(text: &str, now: &ZonedDateTime, direction: Direction) -> Option<ZonedDateTime> {
    let today = now.date();
    let at = |date: Date, time| date.to_datetime(time).to_zoned_datetime(now.time_zone().clone()).ok();
    if let Some(time) = time_of_day(text) {
        let passed = direction == Direction::Future && time < now.time();
        return at(if passed { today.tomorrow().ok()? } else { today }, time);
    }
    if let Some(date) = day(text, today, direction) {
        return at(date, Time::midnight());
    }
    text.match_indices(['t', '-', ' ']).take(8).find_map(|(i, _)| {
        let (left, right) = (text[..i].trim(), text[i + 1..].trim());
        let join = |date, time| at(day(date, today, direction)?, time_of_day(time)?);
        join(left, right).or_else(|| join(right, left))
    })
}

fn time_of_day(text: &str) -> Option<Time> {
    let named = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named.into_iter().find(|&(name, _)| name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let half_day =
        text.strip_suffix("am").map(|clock| (clock, 0)).or(text.strip_suffix("pm").map(|c| (c, 12)));
    let clock = half_day.map_or(text, |(clock, _)| clock.trim_end());
    let fields: Vec<i8> = clock.splitn(3, ':').map(number).collect::<Option<_>>()?;
    let field = |i: usize| fields.get(i).copied().unwrap_or(0);
    let hour = match half_day {
        Some((_, start)) if (1..=12).contains(&field(0)) => field(0) % 12 + start,
        None if fields.len() > 1 => field(0),
        _ => return None,
    };
    Time::new(hour, field(1), field(2), 0).ok()
}

fn day(text: &str, today: Date, direction: Direction) -> Option<Date> {
    let fields: Vec<&str> = text.splitn(3, ['-', '/', '.']).collect();
    let (year, month, day) = match fields[..] {
        ["today"] => return Some(today),
        ["tomorrow"] => return today.tomorrow().ok(),
        [year, month, day] if year.len() == 4 => (Some(year), month, day),
        _ if text.contains('-') => return None,
        [month, day, year] => (Some(year), month, day),
        [month, day] => (None, month, day),
        [digits] if digits.len() == 4 => (None, digits.get(..2)?, digits.get(2..)?),
        [digits] if digits.len() == 6 => (Some(digits.get(4..)?), digits.get(..2)?, digits.get(2..4)?),
        _ => return None,
    };
    let (month, day) = (number(month)?, number(day)?);
    let year = match year {
        Some(year) if year.len() == 2 => 2000 + number::<i16>(year)?,
        Some(year) => number(year).filter(|&year| year >= 1970)?,
        None if direction == Direction::Future && (month, day) < (today.month(), today.day()) => {
            today.year() + 1
        }
        None => today.year(),
    };
    Date::new(year, month, day).ok()
}

/// `2031-01-20T12:34:56`.
pub fn format_date(ms: i64, zone: &TimeZone) -> String {
    match Timestamp::from_second(ms.div_euclid(1000)) {
        Ok(timestamp) => zone.to_datetime(timestamp).to_string(),
        Err(_) => "Unknown".to_owned(),
    }
}

/// A job's earliest start, by this host's clock and time zone.
pub fn parse_begin(text: &str) -> Result<i64, ValueError> {
    parse_date(text, &ZonedDateTime::now(), Direction::Future)
}
