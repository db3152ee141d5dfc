//! Times in the caller's zone, as `SLURM_TIME_FORMAT` asks.

use std::cell::OnceCell;
use std::fmt::Write;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::values::ValueError;

/// Loads the time zone when the first time is printed: most listings have none.
#[derive(Debug, Default)]
pub struct Clock {
    format: Format,
    now: OnceCell<ZonedDateTime>,
}

#[derive(Debug, Default)]
enum Format {
    #[default]
    Standard,
    Relative,
    Custom(String),
}

impl Clock {
    /// `format` is `standard`, `relative`, or a format for `strftime`.
    pub fn new(format: &str) -> Result<Self, ValueError> {
        let format = match format {
            "" | "standard" => Format::Standard,
            "relative" => Format::Relative,
            _ if format.contains('%')
                && strftime(format, &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC)).is_some() =>
            {
                Format::Custom(format.to_owned())
            }
            _ => {
                let advice = "set SLURM_TIME_FORMAT to standard, relative or a strftime format";
                return Err(ValueError::new(format, "a time format", advice));
            }
        };
        Ok(Self { format, now: OnceCell::new() })
    }

    pub fn now(&self) -> &ZonedDateTime {
        self.now.get_or_init(ZonedDateTime::now)
    }

    /// Makes [`Self::now`] read the time again.
    pub fn advance(&mut self) {
        self.now.take();
    }

    /// The line above a long listing: `Sat Jan 02 07:11:21 2027`.
    pub fn date_line(&self) -> String {
        format!("{}\n", self.now().strftime("%a %b %d %H:%M:%S %Y"))
    }

    pub fn write(&self, out: &mut String, seconds: i64) {
        let Ok(timestamp) = Timestamp::from_second(seconds) else { return out.push_str("Unknown") };
        let zone = self.now().time_zone();
        let format = match &self.format {
            Format::Standard => {
                // Writing to a String cannot fail.
                let _ = write!(out, "{}", zone.to_datetime(timestamp));
                return;
            }
            Format::Relative => self.relative(timestamp),
            Format::Custom(format) => format,
        };
        out.extend(strftime(format, &timestamp.to_zoned_datetime(zone.clone())));
    }

    fn relative(&self, timestamp: Timestamp) -> &'static str {
        let date = self.now().time_zone().to_datetime(timestamp).date();
        match date.duration_since(self.now().date()).as_hours() / 24 {
            -1 => "Ystday %H:%M",
            0 => "%H:%M:%S",
            1 => "Tomorr %H:%M",
            2..=6 => "%a %H:%M",
            -365..=365 => "%-d %b %H:%M",
            _ => "%-d %b %Y",
        }
    }
}

fn strftime(format: &str, time: &ZonedDateTime) -> Option<String> {
    jiff::fmt::strtime::format(format, time).ok()
}
