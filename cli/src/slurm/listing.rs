//! What the listing commands share: common options, one query, and its rows on stdout.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use berth_client::Local;
use berth_proto::{QueryRequest, Rows, query_request};
use berth_slurm::fields::wire::{Decoder, Malformed};
use berth_slurm::fields::{Table, Value};
use berth_slurm::format::{Clock, Command, Dialect, FormatError, Layout, Style, Units};
use berth_slurm::getopt::Given;
use berth_slurm::text::printable;
use berth_slurm::values::{parse_number, split_list};
use tonic::Code;

use super::{Error, warn};

const DEFAULT_TASK_LIST_BYTES: u32 = 64;
/// Output is written once this much has gathered: what a pipe holds.
const WRITE_BYTES: usize = 64 << 10;

pub const NO_FEDERATION: &str = "berth has no federation";
pub const TEXT_ONLY: &str = "use --format to choose fields and separators";
pub const NO_TRACE: &str = "listings keep no trace of their work";

impl From<FormatError> for Error {
    fn from(error: FormatError) -> Self {
        Self::new(error)
    }
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        Self::new(error)
    }
}

/// An environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

/// The items of an option's list. An empty list would select everything, so it is refused.
pub fn list<T>(given: &Given<T>) -> Result<Vec<String>, Error> {
    filled(given, split_list(&given.text()).map(str::to_owned).collect())
}

pub fn filled<T>(given: &Given<T>, items: Vec<String>) -> Result<Vec<String>, Error> {
    if items.is_empty() { Err(Error::new(format!("--{} needs a value", given.opt.long))) } else { Ok(items) }
}

pub fn unrecognized(word: &OsString) -> Error {
    Error::new(format!("Unrecognized option: {}", word.display()))
}

/// The format of `squeue` or `sinfo`, as the caller gave it.
#[derive(Default)]
pub struct Format {
    pub letters: Option<String>,
    pub names: Option<String>,
}

impl Format {
    /// `None` if the caller gave no format.
    pub fn layout<T: Table>(&self, dialect: &Dialect<T>) -> Result<Option<Layout>, Error> {
        match (&self.letters, &self.names) {
            (Some(_), Some(_)) => Err(Error::new("-O (--Format) is incompatible with -o (--format)")),
            (Some(letters), None) => Ok(Some(dialect.letters(letters)?)),
            (None, Some(names)) => Ok(Some(dialect.names(names)?)),
            (None, None) => Ok(None),
        }
    }
}

pub struct Listing {
    pub query: QueryRequest,
    pub style: Style,
    pub no_header: bool,
    /// Begin with the date, as under `--long`.
    pub dated: bool,
    pub iterate_s: Option<u32>,
    /// How Slurm's text for an outage begins.
    lead: &'static str,
}

impl Listing {
    pub fn new(command: Command, lead: &'static str) -> Result<Self, Error> {
        let clock = Clock::new(&variable("SLURM_TIME_FORMAT").unwrap_or_default())?;
        let task_list_bytes = variable("SLURM_BITSTR_LEN").map(|text| parse_number(&text, 0..=u32::MAX));
        let task_list_bytes =
            task_list_bytes.transpose().map_err(|error| Error::new(format!("SLURM_BITSTR_LEN: {error}")))?;
        Ok(Self {
            query: QueryRequest {
                task_list_bytes: task_list_bytes.unwrap_or(DEFAULT_TASK_LIST_BYTES),
                ..QueryRequest::default()
            },
            style: Style { command, units: Units::default(), unconverted: false, clock },
            no_header: false,
            dated: false,
            iterate_s: None,
            lead,
        })
    }

    /// Runs `once`, and under `--iterate` again until the command is stopped.
    pub fn repeat(&mut self, mut once: impl FnMut(&Self) -> Result<(), Error>) -> Result<ExitCode, Error> {
        loop {
            once(self)?;
            let Some(seconds) = self.iterate_s else { return Ok(ExitCode::SUCCESS) };
            io::stdout().write_all(b"\n")?;
            sleep(Duration::from_secs(seconds.into()));
            self.style.clock.advance();
        }
    }

    /// What `squeue` and `sinfo` print above their rows.
    pub fn write_head(&self, out: &mut String, cluster: &str, layout: &Layout) {
        if self.no_header {
            return;
        }
        if self.dated || self.iterate_s.is_some() {
            out.push_str(&self.style.clock.date_line());
        }
        if !self.query.clusters.is_empty() {
            out.extend(["CLUSTER: ", &printable(cluster), "\n"]);
        }
        layout.write_header(out);
    }

    /// Prints rows as they arrive. `head` gets the cluster's name, and runs only once the cluster has
    /// answered, so that an outage never looks like an empty table.
    pub fn print(
        &self,
        head: impl FnOnce(&mut String, &str),
        mut row: impl FnMut(&mut String, &[Value]),
    ) -> Result<(), Error> {
        let (mut head, mut out) = (Some(head), String::new());
        self.fetch(|rows| {
            if let Some(head) = head.take() {
                head(&mut out, &rows.cluster);
            }
            self.each_row(&rows, |values| {
                row(&mut out, values);
                flush_if_full(&mut out)
            })
        })?;
        flush(&mut out)
    }

    /// Prints a table as `sacctmgr` and `sshare` do. `parsable` says whether each line ends in a `|`.
    pub fn print_table(
        mut self,
        table: query_request::Table,
        mut layout: Layout,
        parsable: Option<bool>,
    ) -> Result<ExitCode, Error> {
        if layout.columns.is_empty() {
            return Err(Error::new("the format names no field"));
        }
        if let Some(ends_line) = parsable {
            layout.delimit("|", ends_line);
        }
        (self.query.columns, self.query.table) = (layout.fields(""), Some(table));
        let head = |out: &mut String, _: &str| {
            if !self.no_header {
                layout.write_header(out);
                if parsable.is_none() {
                    layout.write_rule(out);
                }
            }
        };
        self.print(head, |out, row| layout.write_row(out, &self.style, row))?;
        Ok(ExitCode::SUCCESS)
    }

    pub fn fetch(&self, mut on_rows: impl FnMut(Rows) -> Result<(), Error>) -> Result<(), Error> {
        let mut result = Ok(());
        let asked = Local::connect().and_then(|cluster| {
            cluster.query(self.query.clone(), |rows| {
                rows.warnings.iter().for_each(|warning| warn(self.style.command.name(), warning));
                result = on_rows(rows);
                if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })
        });
        asked.map_err(|error| self.explain(error)).and(result)
    }

    pub fn each_row(
        &self,
        rows: &Rows,
        mut visit: impl FnMut(&[Value]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut decoder, mut values) = (Decoder::new(rows), vec![Value::Absent; self.query.columns.len()]);
        while decoder.next_row(&mut values)? {
            visit(&values)?;
        }
        Ok(())
    }

    fn explain(&self, error: berth_client::Error) -> Error {
        match &error {
            berth_client::Error::Refused(status) if status.code() == Code::InvalidArgument => {
                Error::new(error)
            }
            // The answer names the node or partition.
            berth_client::Error::Refused(status)
                if status.code() == Code::NotFound && self.query.filter.is_none() =>
            {
                Error::bare(error).on_stdout()
            }
            _ if self.style.command == Command::Sacct => Error::cluster(self.lead, error),
            _ => Error::cluster(self.lead, error).without_command(),
        }
    }
}

pub fn flush_if_full(out: &mut String) -> Result<(), Error> {
    if out.len() >= WRITE_BYTES { flush(out) } else { Ok(()) }
}

pub fn flush(out: &mut String) -> Result<(), Error> {
    io::stdout().write_all(out.as_bytes())?;
    out.clear();
    Ok(())
}
