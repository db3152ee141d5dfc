//! `sprio`: the factors of pending jobs' priorities.

use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{JobFilter, PrioritiesTable, SettingsTable};
use berth_slurm::fields::Value;
use berth_slurm::format::{Command, Layout, SPRIO};
use berth_slurm::getopt::Opt;
use berth_slurm::values::{parse_job_refs, split_list};

use super::listing::{Listing, NO_FEDERATION, flush, list, unrecognized};
use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Refused, Version};
use super::syntax::{Line, Syntax, Word};
use super::{Error, print, uid_of};

const HELP: &str = "\
Usage: sprio [OPTION...]
Lists the priorities of pending jobs, and their factors.

  -j, --jobs=IDS           these jobs
  -u, --user=NAMES         jobs of these users
  -p, --partition=NAMES    jobs in these partitions
  -l, --long               more columns
  -n, --norm               factors from 0 to 1, before they are weighted
  -w, --weights            only the weight of each factor
  -o, --format=FORMAT      %[.][WIDTH]LETTER for each field
  -S, --sort=LETTERS       each after + or -
  -h, --noheader           print no header
      --json               print JSON
  -M, --clusters=NAME      this cluster's name, or all
      --help               print this help
  -V, --version            print the version";

const LEAD: &str = "Couldn't get priority factors from controller: ";
const NOT_MULTIFACTOR: &str = "You are not running a supported priority plugin (priority/basic). \
                               Only 'priority/multifactor' is supported.";

/// Each factor's letter, and the setting that holds its weight.
const FACTORS: [(&str, &str); 7] = [
    ("A", "weight_age"),
    ("B", "weight_association"),
    ("F", "weight_fair_share"),
    ("J", "weight_job_size"),
    ("P", "weight_partition"),
    ("Q", "weight_qos"),
    ("T", "weight_tres"),
];

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Jobs,
    Users,
    Partitions,
    Long,
    Norm,
    Weights,
    Format,
    Sort,
    NoHeader,
    Json,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::optional("jobs", Own(Flag::Jobs)).short('j'),
    Opt::value("user", Own(Flag::Users)).short('u').also(&["users"]),
    Opt::value("partition", Own(Flag::Partitions)).short('p'),
    Opt::flag("long", Own(Flag::Long)).short('l'),
    Opt::flag("norm", Own(Flag::Norm)).short('n'),
    Opt::flag("weights", Own(Flag::Weights)).short('w'),
    Opt::value("format", Own(Flag::Format)).short('o'),
    Opt::value("sort", Own(Flag::Sort)).short('S'),
    Opt::flag("noheader", Own(Flag::NoHeader)).short('h'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("help", Help).also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::flag("local", Harmless),
    Opt::flag("federation", Refused(NO_FEDERATION)),
    Opt::flag("sibling", Refused(NO_FEDERATION)),
    Opt::flag("verbose", Harmless).short('v'),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: "sprio", help: HELP, options: OPTIONS, variables: VARIABLES };

const VARIABLES: &[(&str, &str)] = &[
    ("SPRIO_FEDERATION", "federation"),
    ("SPRIO_FORMAT", "format"),
    ("SPRIO_SIBLING", "sibling"),
    ("SLURM_CLUSTERS", "clusters"),
];

#[derive(Default)]
struct Request {
    filter: JobFilter,
    format: Option<String>,
    long: bool,
    norm: bool,
    only_weights: bool,
    takes_jobs: bool,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let (mut listing, mut request, mut sort) =
        (Listing::new(Command::Sprio, LEAD)?, Request::default(), String::new());
    listing.query.clusters = line.clusters;
    for word in line.words {
        let (flag, given) = match word {
            Word::Option(flag, given) => (flag, given),
            Word::Operand(word) if request.takes_jobs => {
                request.filter.jobs.extend(parse_job_refs(&word.to_string_lossy())?);
                continue;
            }
            Word::Operand(word) => return Err(unrecognized(&word)),
        };
        match flag {
            Flag::Jobs if given.value.is_none() => request.takes_jobs = true,
            Flag::Jobs => request.filter.jobs.extend(parse_job_refs(&given.text())?),
            Flag::Users => {
                request.filter.uids =
                    list(&given)?.iter().map(|name| uid_of(name)).collect::<Result<_, _>>()?
            }
            Flag::Partitions => request.filter.partitions = list(&given)?,
            Flag::Long => request.long = true,
            Flag::Norm => request.norm = true,
            Flag::Weights => request.only_weights = true,
            Flag::Format => request.format = Some(given.text().into()),
            Flag::Sort => sort = given.text().into(),
            Flag::NoHeader => listing.no_header = true,
            Flag::Json => listing.json = true,
        }
    }
    let order = split_list(&sort).map(|item| SPRIO.order(item)).collect::<Result<_, _>>()?;
    let weights = weights(&mut listing)?;
    let layout = SPRIO.letters(&request.format.clone().unwrap_or_else(|| request.usual_format(&weights)))?;
    if request.only_weights && listing.json {
        return listing.print_json().map(|_| ExitCode::SUCCESS);
    }
    if request.only_weights {
        return print_weights(&listing, &layout, &weights);
    }
    let names_jobs = !request.filter.jobs.is_empty() || !request.filter.uids.is_empty();
    let query = &mut listing.query;
    (query.columns, query.order) = (layout.fields("job"), order);
    (query.filter, query.table) = (Some(request.filter), Some(Table::Priorities(PrioritiesTable {})));
    if listing.json {
        return listing.print_json().map(|_| ExitCode::SUCCESS);
    }
    // The header waits for the first row, since a search that finds nothing has none.
    let (mut head, mut found) = (String::new(), false);
    listing.write_head(&mut head, "", &layout);
    listing.print(
        |_, _| (),
        |out, row| {
            out.push_str(&std::mem::take(&mut head));
            layout.write_row(out, &listing.style, row);
            found = true;
        },
    )?;
    if names_jobs && !found {
        return print("Unable to find jobs matching user/id(s) specified");
    }
    flush(&mut head).map(|()| ExitCode::SUCCESS)
}

/// In the order of `FACTORS`.
fn weights(listing: &mut Listing) -> Result<Vec<String>, Error> {
    let (mut weights, plain) =
        (vec![String::new(); FACTORS.len()], Listing::new(Command::Sprio, LEAD)?.style);
    listing.visit(Table::Settings(SettingsTable {}), &FACTORS.map(|(_, setting)| setting), |row| {
        weights.iter_mut().zip(row).for_each(|(text, value)| plain.write(text, value, ""));
    })?;
    listing.query.clusters.clear();
    if weights.iter().all(String::is_empty) { Err(Error::bare(NOT_MULTIFACTOR)) } else { Ok(weights) }
}

impl Request {
    /// Factors with no weight are left out, except under `--long`.
    fn usual_format(&self, weights: &[String]) -> String {
        let mut format = String::from("%.15i %9r");
        if self.long || !self.filter.uids.is_empty() {
            format.push_str(" %.8u");
        }
        format.push_str(if self.norm { " %10y" } else { " %.10Y %.10S" });
        for ((letter, _), _) in FACTORS
            .iter()
            .zip(weights)
            .filter(|(_, weight)| self.long || !["", "0"].contains(&weight.as_str()))
        {
            let width = if *letter == "T" { 20 } else { 10 };
            if *letter == "T" && self.long && !self.norm {
                format.push_str(" %.11N");
            }
            format += &if self.norm {
                format!(" %{width}{}", letter.to_ascii_lowercase())
            } else {
                format!(" %.{width}{letter}")
            };
        }
        format
    }
}

fn print_weights(listing: &Listing, layout: &Layout, weights: &[String]) -> Result<ExitCode, Error> {
    let cell = |field: &str| {
        let setting = field.rsplit_once('_').map(|(factor, _)| format!("weight_{factor}"));
        match FACTORS.iter().zip(weights).find(|((_, own), _)| setting.as_deref() == Some(own)) {
            Some((_, weight)) => weight.as_str(),
            None if field == "job" => "Weights",
            None if field == "site" => "1",
            None => "",
        }
    };
    let row: Vec<_> = layout.columns.iter().map(|column| Value::Text(cell(column.field).into())).collect();
    let mut out = String::new();
    listing.write_head(&mut out, "", layout);
    layout.write_row(&mut out, &listing.style, &row);
    flush(&mut out).map(|()| ExitCode::SUCCESS)
}
