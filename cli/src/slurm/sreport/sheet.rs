//! A report's title and table, as text or JSON.

use std::collections::BTreeMap;
use std::process::ExitCode;

use berth_slurm::fields::Value;
use berth_slurm::format::{Column, FormatError, Json, Layout, sized_layout};
use berth_slurm::policy::find_named;
use berth_slurm::text::suggest;

use super::Request;
use super::usage::Usage;
use crate::slurm::Error;
use crate::slurm::listing::{Document, Listing, flush};

/// Each field's name, header and width, and what it shows in a report that has no such figure.
const FIELDS: [(&str, &str, usize, &str); 15] = [
    ("Account", "Account", 15, ""),
    ("Allocated", "Allocated", 8, "N/A"),
    ("Cluster", "Cluster", 9, ""),
    ("Down", "Down", 8, "N/A"),
    ("Energy", "Energy", 8, "0"),
    ("Idle", "Idle", 8, "N/A"),
    ("Login", "Login", 9, ""),
    ("OverCommitted", "Over Comm", 9, "N/A"),
    ("Planned", "Planned", 8, "N/A"),
    ("PlannedDown", "PLND Down", 8, "N/A"),
    ("Proper", "Proper Name", 15, ""),
    ("Reported", "Reported", 8, "N/A"),
    ("TresCount", "TRES Count", 10, ""),
    ("TresName", "TRES Name", 14, ""),
    ("Used", "Used", 8, ""),
];

#[derive(Clone, Copy)]
pub struct TimeFormat {
    /// In seconds, and by name. `None` shows only the percentage.
    unit: Option<(u64, &'static str)>,
    with_share: bool,
}

const fn time_format(seconds: u64, name: &'static str, with_share: bool) -> TimeFormat {
    TimeFormat { unit: Some((seconds, name)), with_share }
}

pub const TIME_FORMATS: [(&str, TimeFormat); 7] = [
    ("Minutes", time_format(60, "Minutes", false)),
    ("Seconds", time_format(1, "Seconds", false)),
    ("Hours", time_format(3600, "Hours", false)),
    ("Percent", TimeFormat { unit: None, with_share: true }),
    ("SecPer", time_format(1, "Seconds", true)),
    ("MinPer", time_format(60, "Minutes", true)),
    ("HourPer", time_format(3600, "Hours", true)),
];

impl Default for TimeFormat {
    fn default() -> Self {
        TIME_FORMATS[0].1
    }
}

impl TimeFormat {
    pub fn name(self) -> String {
        let names = self
            .unit
            .map(|(_, name)| name)
            .into_iter()
            .chain(self.with_share.then_some("Percentage of Total"));
        names.collect::<Vec<_>>().join("/")
    }

    fn show(self, seconds: u64, of: u64) -> String {
        match self.unit.map(|(unit, _)| seconds.saturating_add(unit / 2) / unit) {
            Some(amount) if self.with_share => format!("{amount}({:.2}%)", percent(seconds, of)),
            Some(amount) => amount.to_string(),
            None => format!("{:.2}%", percent(seconds, of)),
        }
    }
}

fn percent(part: u64, of: u64) -> f64 {
    100.0 * part as f64 / of.max(1) as f64
}

pub enum Cell {
    Plain(Value<'static>),
    Time { seconds: u64, of: u64 },
    Share { part: u64, of: u64 },
}

impl Cell {
    /// With no `time` format, for JSON.
    fn value(&self, time: Option<TimeFormat>) -> Value<'static> {
        match (self, time) {
            (Self::Plain(value), _) => value.clone(),
            (&Self::Time { seconds, of }, Some(time)) => Value::Text(time.show(seconds, of).into()),
            (&Self::Time { seconds, .. }, None) => Value::Elapsed(seconds),
            (&Self::Share { part, of }, Some(_)) => Value::Text(format!("{:.2}%", percent(part, of)).into()),
            (&Self::Share { part, of }, None) => Value::decimal(percent(part, of), 2),
        }
    }
}

pub type Row = BTreeMap<&'static str, Cell>;

pub struct Sheet {
    pub title: String,
    pub says_length: bool,
    /// In place of the usual line about them.
    pub units: Option<String>,
    pub format: String,
    /// After those of the format, each with its width.
    pub more_columns: Vec<(&'static str, usize)>,
    pub rows: Vec<Row>,
}

fn column((field, header, width, absent): (&'static str, &'static str, usize, &'static str)) -> Column {
    Column { field, header, absent, width, right: true, suffix: " ".into() }
}

impl Sheet {
    pub fn new(title: &str, format: String, rows: Vec<Row>) -> Self {
        Self { title: title.into(), says_length: true, units: None, format, more_columns: Vec::new(), rows }
    }

    pub(super) fn print(
        &self,
        listing: &Listing,
        request: &Request,
        usage: &Usage,
    ) -> Result<ExitCode, Error> {
        let mut layout = self.layout(request)?;
        let time = (!listing.json).then_some(request.time);
        let value = |row: &Row, field| match field {
            "Cluster" => Value::Text(usage.cluster.as_str().into()),
            _ => row.get(field).map_or(Value::Absent, |cell| cell.value(time)),
        };
        let values = |row| layout.columns.iter().map(|column| value(row, column.field)).collect::<Vec<_>>();
        let (rows, mut out) = (Vec::from_iter(self.rows.iter().map(values)), String::new());
        if listing.json {
            let mut document =
                Document::begin(&mut out, &usage.cluster, "usage", Json::new(&layout.fields("")));
            rows.iter().for_each(|row| document.row(&mut out, &listing.style, row));
            document.end(&mut out);
            return flush(&mut out).map(|()| ExitCode::SUCCESS);
        }
        // An amount is never cut short.
        for (row, values) in self.rows.iter().zip(&rows) {
            for (column, value) in layout.columns.iter_mut().zip(values) {
                if let (Some(Cell::Time { .. }), Value::Text(text)) = (row.get(column.field), value) {
                    column.width = column.width.max(text.len());
                }
            }
        }
        request.parsable.inspect(|&ends_line| layout.delimit("|", ends_line));
        if !listing.no_header {
            self.write_title(&mut out, listing, request);
        }
        listing.write_ruled_head(&mut out, &layout, request.parsable);
        rows.iter().for_each(|row| layout.write_row(&mut out, &listing.style, row));
        flush(&mut out).map(|()| ExitCode::SUCCESS)
    }

    fn layout(&self, request: &Request) -> Result<Layout, FormatError> {
        let mut layout = sized_layout(request.format.as_ref().unwrap_or(&self.format), |word| {
            let name = if word.eq_ignore_ascii_case("accounts") { "Account" } else { word };
            find_named(name, FIELDS.into_iter().map(|field| (field.0, field))).map(column).ok_or_else(|| {
                FormatError::Field {
                    word: word.into(),
                    suggestion: suggest(word, FIELDS.map(|field| field.0)),
                }
            })
        })?;
        layout
            .columns
            .extend(self.more_columns.iter().map(|&(header, width)| column((header, header, width, ""))));
        Ok(layout)
    }

    fn write_title(&self, out: &mut String, listing: &Listing, request: &Request) {
        let (rule, clock) = ("-".repeat(80), &listing.style.clock);
        let (since, until) = (request.table.since_ms() / 1000, request.table.until_ms() / 1000);
        out.extend([&rule, "\n", &self.title, " "]);
        clock.write(out, since);
        out.push_str(" - ");
        clock.write(out, until - 1);
        out.extend(self.says_length.then(|| format!(" ({} secs)", until - since)));
        let of = request.time.unit.map_or("", |_| if request.tres.is_empty() { "CPU " } else { "TRES " });
        let usual = format!("Usage reported in {of}{}", request.time.name());
        out.extend(["\n", self.units.as_ref().unwrap_or(&usual), "\n", &rule, "\n"]);
    }
}
