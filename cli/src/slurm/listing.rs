//! What the listing commands share: common options, one query, and its rows on stdout.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use berth_client::Local;
use berth_proto::{Entity, ManagedTable, QueryRequest, Rows, query_request};
use berth_slurm::fields::wire::{Decoder, Malformed};
use berth_slurm::fields::{Table, Value};
use berth_slurm::format::{Clock, Command, Dialect, FormatError, Json, Layout, Style, Units, write_json};
use berth_slurm::getopt::Given;
use berth_slurm::text::{closest, printable, quoted};
use berth_slurm::values::{parse_number, split_list};
use tonic::Code;

use super::{Error, warn};

const DEFAULT_TASK_LIST_BYTES: u32 = 64;
/// Output is written once this much has gathered: what a pipe holds.
const WRITE_BYTES: usize = 64 << 10;

pub const NO_FEDERATION: &str = "berth has no federation";
pub const NO_YAML: &str = "use --json, whose output is YAML too";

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

/// As in Slurm, an unknown account has nothing in it. This costs a query, so it is only for a terminal.
pub fn warn_of_mistyped_accounts(command: &str, names: &[String]) {
    if names.is_empty() || !io::stderr().is_terminal() {
        return;
    }
    let table =
        query_request::Table::Managed(ManagedTable { entity: Entity::Account.into(), ..Default::default() });
    let mut known = Vec::new();
    let add = |row: &[Value]| {
        if let [Value::Indented(_, name)] = row {
            known.push(name.to_string());
        }
    };
    // The listing itself will report an outage.
    Listing::new(Command::Sacct, "")
        .and_then(|mut listing| listing.visit(table, &["Account,Acct"], add))
        .ok();
    for name in names.iter().filter(|name| !known.contains(name)) {
        if let Some(meant) = closest(name, known.iter().map(String::as_str)) {
            warn(command, format_args!("there is no account {} (did you mean {meant}?)", quoted(name)));
        }
    }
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
    pub json: bool,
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
            json: false,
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

    /// What `sacct` and its like print there: the header, and dashes unless the table is `parsable`.
    pub fn write_ruled_head(&self, out: &mut String, layout: &Layout, parsable: Option<bool>) {
        if !self.no_header {
            layout.write_header(out);
        }
        if !self.no_header && parsable.is_none() {
            layout.write_rule(out);
        }
    }

    /// Prints the rows as one JSON document, and returns how many there were.
    pub fn print_json(&self) -> Result<usize, Error> {
        use query_request::Table::*;
        let noun = match &self.query.table {
            Some(Queue(queue)) if queue.row_per_step => "steps",
            Some(Queue(_) | Accounting(_) | Priorities(_)) => "jobs",
            Some(NodeGroups(_)) => "node_groups",
            Some(Nodes(_)) => "nodes",
            Some(Partitions(_)) => "partitions",
            Some(Reservations(_)) => "reservations",
            Some(Licenses(_)) => "licenses",
            Some(Shares(_)) => "shares",
            _ => "records",
        };
        let (mut document, mut out) = (None, String::new());
        self.fetch(|rows| {
            let document = document.get_or_insert_with(|| {
                Document::begin(&mut out, &rows.cluster, noun, Json::new(&self.query.columns))
            });
            self.each_row(&rows, |values| {
                document.row(&mut out, &self.style, values);
                flush_if_full(&mut out)
            })
        })?;
        let count = document.map_or(0, |document| document.end(&mut out));
        flush(&mut out).map(|()| count)
    }

    /// Hands over the rows of a table, and returns the cluster's name.
    pub fn visit(
        &mut self,
        table: query_request::Table,
        columns: &[&str],
        mut visit: impl FnMut(&[Value]),
    ) -> Result<String, Error> {
        (self.query.table, self.query.columns) =
            (Some(table), columns.iter().map(|&name| name.into()).collect());
        let mut cluster = String::new();
        self.fetch(|rows| {
            cluster.push_str(&rows.cluster);
            self.each_row(&rows, |row| {
                visit(row);
                Ok(())
            })
        })?;
        Ok(cluster)
    }

    /// Prints rows as they arrive, or under `--json` as that. `head` gets the cluster's name, and runs only once the cluster has
    /// answered, so that an outage never looks like an empty table.
    pub fn print(
        &self,
        head: impl FnOnce(&mut String, &str),
        mut row: impl FnMut(&mut String, &[Value]),
    ) -> Result<(), Error> {
        if self.json {
            return self.print_json().map(drop);
        }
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
        let head = |out: &mut String, _: &str| self.write_ruled_head(out, &layout, parsable);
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
                if status.code() == Code::NotFound && self.query.filter.is_none() && !self.json =>
            {
                Error::bare(error).on_stdout()
            }
            _ if self.style.command == Command::Sacct => Error::cluster(self.lead, error),
            _ => Error::cluster(self.lead, error).without_command(),
        }
    }
}

/// `{"cluster":NAME,NOUN:[ROW,...]}`, with each row on a line of its own.
pub struct Document {
    json: Json,
    count: usize,
}

impl Document {
    pub fn begin(out: &mut String, cluster: &str, noun: &str, json: Json) -> Self {
        out.push_str("{\"cluster\":");
        write_json(out, &cluster.into());
        out.extend([",\"", noun, "\":["]);
        Self { json, count: 0 }
    }

    pub fn row(&mut self, out: &mut String, style: &Style, row: &[Value]) {
        out.push_str(if self.count == 0 { "\n" } else { ",\n" });
        self.json.write_row(out, style, row);
        self.count += 1;
    }

    /// Returns how many rows it has.
    pub fn end(self, out: &mut String) -> usize {
        out.push_str("\n]}\n");
        self.count
    }
}

pub fn print_json(value: &serde_json::Value) -> Result<ExitCode, Error> {
    let mut out = String::new();
    write_json(&mut out, value);
    super::print(out)
}

pub fn flush_if_full(out: &mut String) -> Result<(), Error> {
    if out.len() >= WRITE_BYTES { flush(out) } else { Ok(()) }
}

pub fn flush(out: &mut String) -> Result<(), Error> {
    io::stdout().write_all(out.as_bytes())?;
    out.clear();
    Ok(())
}
