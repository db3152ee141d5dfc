//! `sinfo`: partitions, and their nodes in groups.

use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{Names, NodeCondition, NodeConditions, NodeGroupsTable, Rows, SortKey};
use berth_slurm::fields::Value;
use berth_slurm::format::{Command, Layout, SINFO};
use berth_slurm::getopt::Opt;
use berth_slurm::hostlist;
use berth_slurm::text::suggest;
use berth_slurm::values::{parse_number, split_list};

use super::listing::{
    Format, Listing, NO_FEDERATION, NO_YAML, filled, flush, flush_if_full, list, unrecognized, variable,
};
use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Refused, Version};
use super::syntax::{Given, Line, Syntax, Word};
use super::{Error, print};

const HELP: &str = "\
Usage: sinfo [OPTION...]
Lists partitions and nodes. Nodes that agree in the fields shown share a line.

  -p, --partition=NAMES    these partitions
  -n, --nodes=NODES        these nodes
  -t, --states=STATES      nodes in any of these states, or with '&' in all of them
  -r, --responding         nodes that respond
  -d, --dead               nodes that do not

  -N, --Node               a line for each node
  -s, --summarize          a line for each partition
  -R, --list-reasons       nodes that are down or drained, and why
  -T, --reservation        advance reservations, in place of nodes
  -l, --long               more fields
  -e, --exact              keep nodes of unlike size apart
  -o, --format=FORMAT      text, with fields written %[.][WIDTH]LETTER
  -O, --Format=FIELDS      a list of NAME[:[.][WIDTH][SUFFIX]]
  -S, --sort=LETTERS       the order, with '-' for descending; by default #P,-t
  -h, --noheader           no header
      --json               print JSON
  -i, --iterate=SECONDS    list again and again
  -M, --clusters=NAMES     this cluster's name, or all
      --help, --usage      print this help
  -V, --version            print the version";

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Partition,
    Nodes,
    States,
    Only(NodeCondition),
    PerNode,
    Summarize,
    Reasons,
    Reservations,
    Long,
    Exact,
    Letters,
    Names,
    Sort,
    NoHeader,
    Json,
    Iterate,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::value("partition", Own(Flag::Partition)).short('p'),
    Opt::value("nodes", Own(Flag::Nodes)).short('n'),
    Opt::value("states", Own(Flag::States)).short('t'),
    Opt::flag("responding", Own(Flag::Only(NodeCondition::Responding))).short('r'),
    Opt::flag("dead", Own(Flag::Only(NodeCondition::NotResponding))).short('d'),
    Opt::flag("Node", Own(Flag::PerNode)).short('N'),
    Opt::flag("summarize", Own(Flag::Summarize)).short('s'),
    Opt::flag("list-reasons", Own(Flag::Reasons)).short('R'),
    Opt::flag("long", Own(Flag::Long)).short('l'),
    Opt::flag("exact", Own(Flag::Exact)).short('e'),
    Opt::value("format", Own(Flag::Letters)).short('o'),
    Opt::value("Format", Own(Flag::Names)).short('O'),
    Opt::value("sort", Own(Flag::Sort)).short('S'),
    Opt::flag("noheader", Own(Flag::NoHeader)).short('h'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::value("iterate", Own(Flag::Iterate)).short('i'),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("help", Help).also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::flag("all", Harmless).short('a'),
    Opt::flag("hide", Harmless),
    Opt::flag("local", Harmless),
    Opt::flag("noconvert", Harmless),
    Opt::flag("federation", Refused(NO_FEDERATION)),
    Opt::flag("yaml", Refused(NO_YAML)),
    Opt::flag("reservation", Own(Flag::Reservations)).short('T'),
    Opt::flag("verbose", Harmless).short('v'),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: "sinfo", help: HELP, options: OPTIONS, variables: VARIABLES };

/// Variables, each with the option that it sets.
const VARIABLES: &[(&str, &str)] = &[
    ("SINFO_FEDERATION", "federation"),
    ("SINFO_PARTITION", "partition"),
    ("SINFO_SORT", "sort"),
    ("SLURM_CLUSTERS", "clusters"),
];

/// Slurm's names for states, each with the conditions of which a node must meet one.
const STATES: &[(&str, &[NodeCondition])] = &[
    ("idle", &[NodeCondition::Idle]),
    ("alloc,allocated", &[NodeCondition::Allocated]),
    ("mix,mixed", &[NodeCondition::Mixed]),
    ("comp,completing", &[NodeCondition::Completing]),
    ("down", &[NodeCondition::Down]),
    ("drain", &[NodeCondition::Draining, NodeCondition::Drained]),
    ("draining,drng", &[NodeCondition::Draining]),
    ("drained", &[NodeCondition::Drained]),
    ("no_respond", &[NodeCondition::NotResponding]),
    ("all", &[NodeCondition::Responding, NodeCondition::NotResponding]),
    ("reserved,resv", &[NodeCondition::Reserved]),
    ("maint", &[NodeCondition::Maintenance]),
    ("planned,plnd", &[NodeCondition::Planned]),
    ("cloud,fail,future,futr,npc,perfctrs,unk,unknown", &[]),
    ("power_down,powering_down,powered_down,powering_up,reboot,reboot_issued,reboot_requested", &[]),
];

#[derive(Default)]
struct Request {
    table: NodeGroupsTable,
    states: Option<String>,
    format: Format,
    sort: Option<String>,
    summarize: bool,
    reasons: bool,
    reservations: bool,
    long: bool,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let mut listing = Listing::new(Command::Sinfo, "slurm_load_partitions: ")?;
    let mut request = Request::default();
    listing.query.clusters = line.clusters;
    for word in line.words {
        match word {
            Word::Option(flag, given) => request.set(flag, &given, &mut listing)?,
            Word::Operand(word) => return Err(unrecognized(&word)),
        }
    }
    if request.reservations {
        // Slurm pads their durations as scontrol does.
        listing.style.command = Command::Scontrol;
        listing.query.columns =
            ["name", "state", "start", "end", "duration", "node_list"].map(String::from).into();
        listing.query.table = Some(Table::Reservations(Names::default()));
        return listing.repeat(|it| if it.json { it.print_json().map(drop) } else { print_reservations(it) });
    }
    let (mut layout, is_fitted) = request.layout()?;
    if listing.json {
        // No marks or abbreviations, which are for the eye.
        request.table.exact = true;
        for column in &mut layout.columns {
            column.field = match column.field {
                "marked_partition" => "partition",
                "state_code" => "state",
                field => field,
            };
        }
    }
    listing.dated = request.long;
    listing.query.columns = layout.fields("unused");
    listing.query.order = request.order()?;
    listing.query.table = Some(Table::NodeGroups(request.into_table(&layout)?));
    listing.repeat(|listing| print_table(listing, layout.clone(), is_fitted))
}

impl Request {
    fn set(&mut self, flag: Flag, given: &Given<Flag>, listing: &mut Listing) -> Result<(), Error> {
        let text = given.text();
        match flag {
            Flag::Partition => self.table.partitions = list(given)?,
            Flag::Nodes => self.table.nodes = filled(given, hostlist::expand(&text)?)?,
            Flag::States => self.states = Some(text.into_owned()),
            Flag::Only(condition) => {
                self.table.conditions.push(NodeConditions { any: vec![condition.into()] })
            }
            Flag::PerNode => self.table.row_per_node = true,
            Flag::Summarize => self.summarize = true,
            Flag::Reasons => self.reasons = true,
            Flag::Reservations => self.reservations = true,
            Flag::Long => self.long = true,
            Flag::Exact => self.table.exact = true,
            Flag::Letters => self.format.letters = Some(text.into_owned()),
            Flag::Names => self.format.names = Some(text.into_owned()),
            Flag::Sort => self.sort = Some(text.into_owned()),
            Flag::NoHeader => listing.no_header = true,
            Flag::Json => listing.json = true,
            Flag::Iterate => listing.iterate_s = Some(parse_number(&text, 1..=u32::MAX)?),
        }
        Ok(())
    }

    /// Also says whether the format is one of Slurm's own, whose columns of names fit their contents.
    fn layout(&self) -> Result<(Layout, bool), Error> {
        if let Some(layout) = self.format.layout(&SINFO)? {
            return Ok((layout, false));
        }
        let format = match (self.summarize, self.table.row_per_node, self.reasons, self.long) {
            (true, ..) => "%9P %.5a %.10l %.16F %N",
            (_, true, _, false) => "%8N  %.6D %.9P %6t",
            (_, true, _, true) => "%8N  %.6D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
            (.., true, false) => "%20E %9u %19H %N",
            (.., true, true) => "%20E %12U %19H %6t %N",
            _ => match variable("SINFO_FORMAT") {
                Some(format) => return Ok((SINFO.letters(&format)?, false)),
                None if self.long => "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
                None => "%9P %.5a %.10l %.6D %.6t %N",
            },
        };
        Ok((SINFO.letters(format)?, true))
    }

    fn order(&self) -> Result<Vec<SortKey>, Error> {
        let default = if self.table.row_per_node { "N,-#P" } else { "#P,-t" };
        let key = |item: &str| match item.strip_suffix("#P") {
            Some(sign @ ("" | "+" | "-")) => {
                Ok(SortKey { field: "partition_position".to_owned(), descending: sign == "-" })
            }
            _ => SINFO.order(item),
        };
        Ok(split_list(self.sort.as_deref().unwrap_or(default)).map(key).collect::<Result<_, _>>()?)
    }

    fn into_table(mut self, layout: &Layout) -> Result<NodeGroupsTable, Error> {
        if let Some(states) = self.states.as_deref().or(self.reasons.then_some("down,drain")) {
            self.table.conditions.extend(states.split('&').map(conditions).collect::<Result<Vec<_>, _>>()?);
        }
        let names_partitions = layout.columns.iter().any(|column| column.header == "PARTITION");
        self.table.empty_partitions = names_partitions && !self.table.row_per_node && !self.reasons;
        Ok(self.table)
    }
}

fn conditions(states: &str) -> Result<NodeConditions, Error> {
    let mut any = Vec::new();
    for word in states.split(',') {
        let is_named =
            |(names, _): &&(&str, _)| split_list(names).any(|name| name.eq_ignore_ascii_case(word));
        let (_, conditions) = STATES.iter().find(is_named).ok_or_else(|| {
            let suggestion = suggest(word, STATES.iter().flat_map(|(names, _)| split_list(names)));
            Error::new(format!("Bad state string: \"{word}\"{suggestion}"))
        })?;
        any.extend(conditions.iter().copied().map(i32::from));
    }
    Ok(NodeConditions { any })
}

/// The whole answer is read first, since widths may depend on it.
fn print_table(listing: &Listing, mut layout: Layout, is_fitted: bool) -> Result<(), Error> {
    if listing.json {
        return listing.print_json().map(drop);
    }
    let mut chunks: Vec<Rows> = Vec::new();
    listing.fetch(|rows| {
        if is_fitted {
            listing.each_row(&rows, |row| {
                widen(&mut layout, row);
                Ok(())
            })?;
        }
        chunks.push(rows);
        Ok(())
    })?;
    let mut out = String::new();
    listing.write_head(&mut out, chunks.first().map_or("", |rows| &rows.cluster), &layout);
    for rows in &chunks {
        listing.each_row(rows, |row| {
            layout.write_row(&mut out, &listing.style, row);
            flush_if_full(&mut out)
        })?;
    }
    flush(&mut out)
}

fn widen(layout: &mut Layout, row: &[Value]) {
    for (column, value) in layout.columns.iter_mut().zip(row) {
        if let ("marked_partition" | "node_list", 1.., Value::Text(name)) =
            (column.field, column.width, value)
        {
            column.width = column.width.max(name.len());
        }
    }
}

fn print_reservations(listing: &Listing) -> Result<(), Error> {
    let mut lines: Vec<[String; 6]> = Vec::new();
    listing.fetch(|rows| {
        listing.each_row(&rows, |row| {
            let mut line = <[String; 6]>::default();
            line.iter_mut().zip(row).for_each(|(cell, value)| listing.style.write(cell, value, "Unknown"));
            lines.push(line);
            Ok(())
        })
    })?;
    if lines.is_empty() {
        return print("No reservations in the system").map(drop);
    }
    let header = ["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"].map(String::from);
    let width = lines.iter().chain([&header]).map(|line| line[0].len()).max().unwrap_or(0);
    let shown = Some(&header).filter(|_| !listing.no_header).into_iter().chain(&lines);
    let text = shown.map(|[name, state, start, end, duration, nodes]| {
        format!("{name:width$}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {nodes}\n")
    });
    flush(&mut text.collect())
}
