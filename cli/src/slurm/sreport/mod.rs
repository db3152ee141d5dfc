//! `sreport`: what jobs have been allocated, added up by cluster, account, user or size.

mod reports;
mod sheet;
mod usage;

use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::{AccountingTable, JobFilter};
use berth_slurm::format::{Clock, Command};
use berth_slurm::getopt::Opt;
use berth_slurm::hostlist;
use berth_slurm::policy::find_named;
use berth_slurm::text::{quoted, suggest};
use berth_slurm::values::{Direction, parse_date, parse_job_refs, parse_number, split_list};

use super::listing::{Listing, NO_FEDERATION, list};
use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Refused, Version};
use super::syntax::{Line, Syntax, Word};
use super::{Error, gid_of, print, print_version, uid_of};
use reports::Report;
use sheet::{TIME_FORMATS, TimeFormat};
use usage::Usage;

const HELP: &str = "\
Usage: sreport [OPTION...] REPORT [Start=TIME] [End=TIME] [Format=FIELDS] [CONDITION...]
Adds up what jobs were allocated, in whole hours. By default, yesterday's.

  cluster Utilization
  cluster AccountUtilizationByUser [Tree]
  cluster UserUtilizationByAccount
  user TopUsage [TopCount=N] [Group]
  job SizesByAccount [Grouping=N,...|individual] [PrintJobCount] [FlatView] [AcctAsParent]

Conditions: Accounts=, Users=, GID=, Partitions=, Nodes=, Jobs=, Clusters=

  -t, --time=UNIT          Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer
  -T, --tres=NAMES         resources such as mem and gres/gpu, or ALL; by default cpu
  -P, --parsable2          separate the fields with '|'
  -p, --parsable           and end each line with one
  -n, --noheader           no header
      --json               print JSON, with amounts in seconds
  -M, --cluster=NAME       this cluster's name, or all
  -h, --help               print this help
  -V, --version            print the version";

const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Time,
    Tres,
    Parsable { ends_line: bool },
    NoHeader,
    Json,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::value("time", Own(Flag::Time)).short('t'),
    Opt::value("tres", Own(Flag::Tres)).short('T'),
    Opt::flag("parsable", Own(Flag::Parsable { ends_line: true })).short('p'),
    Opt::flag("parsable2", Own(Flag::Parsable { ends_line: false })).short('P'),
    Opt::flag("noheader", Own(Flag::NoHeader)).short('n'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::value("cluster", Clusters).short('M').also(&["clusters"]),
    Opt::flag("help", Help).short('h').also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::flag("all_clusters", Harmless).short('a'),
    Opt::flag("local", Harmless),
    Opt::flag("quiet", Harmless).short('Q'),
    Opt::flag("verbose", Harmless).short('v'),
    Opt::flag("federation", Refused(NO_FEDERATION)),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: "sreport", help: HELP, options: OPTIONS, variables: VARIABLES };

const VARIABLES: &[(&str, &str)] =
    &[("SREPORT_CLUSTER", "cluster"), ("SREPORT_FEDERATION", "federation"), ("SREPORT_TRES", "tres")];

const REPORTS: [(&str, &[(&str, Report)]); 3] = [
    (
        "cluster",
        &[
            ("AccountUtilizationByUser", reports::accounts),
            ("UserUtilizationByAccount", reports::users),
            ("Utilization", reports::utilization),
        ],
    ),
    ("job", &[("SizesByAccount", reports::sizes)]),
    ("user", &[("TopUsage", reports::top)]),
];

const SETTINGS: &str = "Accounts Clusters End Format GID Grouping Jobs Nodes Partitions Start TopCount Users";
const SWITCHES: &str = "AcctAsParent All_Clusters FlatView Group PrintJobCount Tree";

#[derive(Default)]
struct Request {
    filter: JobFilter,
    table: AccountingTable,
    /// Each stands for those beneath it too.
    accounts: Vec<String>,
    /// Empty is CPUs, with no column to say so.
    tres: Vec<String>,
    time: TimeFormat,
    format: Option<String>,
    parsable: Option<bool>,
    /// Where each range of sizes but the first begins. Empty is a range for each size.
    grouping: Option<Vec<u64>>,
    /// The report tells sizes of job apart, and not users.
    by_size: bool,
    top_count: Option<usize>,
    switches: Vec<&'static str>,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let mut listing = Listing::new(Command::Sacct, "Problem talking to the database: ")?;
    let (mut request, mut words) = (Request::default(), Vec::new());
    listing.query.clusters = line.clusters;
    for word in line.words {
        match word {
            Word::Operand(word) => words.push(word.to_string_lossy().into_owned()),
            Word::Option(flag, given) => match flag {
                Flag::Time => request.time = named("time format", &given.text(), TIME_FORMATS.into_iter())?,
                Flag::Tres => {
                    request.tres = list(&given)?.iter().map(|name| name.to_ascii_lowercase()).collect()
                }
                Flag::Parsable { ends_line } => request.parsable = Some(ends_line),
                Flag::NoHeader => listing.no_header = true,
                Flag::Json => listing.json = true,
            },
        }
    }
    let [kind, name, conditions @ ..] = &words[..] else {
        return match words.first().map(String::as_str) {
            Some("help") => print(HELP),
            Some("version") => print_version(),
            _ => Err(Error::new("name a report, as in: sreport cluster Utilization")),
        };
    };
    let (kind, reports) = named("keyword", kind, REPORTS.into_iter().map(|each| (each.0, each)))?;
    let report = named("report", name, reports.iter().copied())?;
    request.by_size = kind == "job";
    conditions.iter().try_for_each(|word| request.set(word, &mut listing))?;
    request.settle(&listing.style.clock)?;
    let usage = Usage::fetch(&mut listing, &request)?;
    report(&request, &usage).print(&listing, &request, &usage)
}

fn named<T: Copy>(
    what: &str,
    word: &str,
    all: impl Iterator<Item = (&'static str, T)> + Clone,
) -> Result<T, Error> {
    find_named(word, all.clone()).ok_or_else(|| {
        let names: Vec<_> = all.map(|(name, _)| name).collect();
        let suggestion = suggest(word, names.iter().copied());
        Error::new(format!(
            "the {what} {} is not supported{suggestion}: use {}",
            quoted(word),
            names.join(", ")
        ))
    })
}

impl Request {
    fn has(&self, switch: &str) -> bool {
        self.switches.contains(&switch)
    }

    fn set(&mut self, word: &str, listing: &mut Listing) -> Result<(), Error> {
        let pairs = |names: &'static str| names.split(' ').map(|name| (name, name));
        let Some((key, value)) = word.split_once('=') else {
            self.switches.push(named("option", word, pairs(SWITCHES))?);
            return Ok(());
        };
        let names = || split_list(value).map(str::to_owned);
        let time = || parse_date(value, listing.style.clock.now(), Direction::Past);
        match named("condition", key, pairs(SETTINGS))? {
            key if names().next().is_none() => return Err(Error::new(format!("{key}= needs a value"))),
            "Accounts" => self.accounts.extend(names().map(|name| name.to_ascii_lowercase())),
            "Clusters" => listing.query.clusters.extend(names()),
            "End" => self.table.until_ms = Some(time()?),
            "Start" => self.table.since_ms = Some(time()?),
            "Format" => self.format = Some(value.into()),
            "GID" => self.table.gids = split_list(value).map(gid_of).collect::<Result<_, _>>()?,
            "Grouping" if value.eq_ignore_ascii_case("individual") => self.grouping = Some(Vec::new()),
            "Grouping" => {
                let bounds = split_list(value).map(|bound| parse_number(bound, 1..=u64::MAX));
                self.grouping = Some(bounds.collect::<Result<_, _>>()?);
            }
            "Jobs" => self.filter.jobs.extend(parse_job_refs(value)?),
            "Nodes" => self.filter.nodes.extend(hostlist::expand(value)?),
            "Partitions" => self.filter.partitions.extend(names()),
            "TopCount" => self.top_count = Some(parse_number(value, 1..=usize::MAX)?),
            _ => self.filter.uids.extend(split_list(value).map(uid_of).collect::<Result<Vec<_>, _>>()?),
        }
        Ok(())
    }

    /// Widens the period to whole hours, of which the last has at least begun.
    fn settle(&mut self, clock: &Clock) -> Result<(), Error> {
        let now = clock.now();
        let today = parse_date("today", now, Direction::Past)?;
        let yesterday = now.yesterday().and_then(|time| time.start_of_day()).map_err(Error::new)?;
        let since = self.table.since_ms.unwrap_or(yesterday.timestamp().as_millisecond());
        let until = self.table.until_ms.unwrap_or(today).min(now.timestamp().as_millisecond());
        let floor = |ms: i64| ms - (ms - today).rem_euclid(HOUR_MS);
        if self.table.until_ms.is_some() && floor(since) > until {
            return Err(Error::new("the report would start after its end"));
        }
        let until = floor(until + HOUR_MS - 1).max(floor(since) + HOUR_MS);
        (self.table.since_ms, self.table.until_ms) = (Some(floor(since)), Some(until));
        Ok(())
    }
}
