//! `sacct`: jobs and their steps, finished or not.

use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{AccountingTable, FieldTest, JobFilter};
use berth_slurm::format::{Clock, Command, Layout, Units, sacct_layout, sacct_names};
use berth_slurm::getopt::Opt;
use berth_slurm::hostlist;
use berth_slurm::text::quoted;
use berth_slurm::values::{
    Direction, parse_date, parse_duration, parse_job_ref, parse_job_states, parse_node_range, parse_number,
    parse_step_ref,
};
use nix::unistd::getuid;

use super::listing::{Listing, NO_FEDERATION, NO_YAML, filled, list, variable, warn_of_mistyped_accounts};
use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Refused, Version};
use super::syntax::{Given, Line, Syntax, Word};
use super::{Error, gid_of, print, uid_of};

const HELP: &str = "\
Usage: sacct [OPTION...]
Lists the jobs that match every filter given, each with its steps.
By default, your own jobs since midnight.

  -j, --jobs=IDS           these jobs, arrays, tasks or steps, from any time
  -S, --starttime=TIME     jobs that had not ended before then
  -E, --endtime=TIME       jobs that were eligible by then
  -s, --state=STATES       jobs that were in one of these states between the two
  -u, --user=USERS         jobs of these users
  -a, --allusers           jobs of every user
  -g, --group=GROUPS       jobs of these groups
  -A, --accounts=NAMES     jobs of these accounts
  -q, --qos=NAMES          jobs of these QOS
  -r, --partition=NAMES    jobs in these partitions
  -N, --nodelist=NODES     jobs on any of these nodes
      --name=NAMES         jobs with these names
  -i, --nnodes=MIN[-MAX]   jobs on that many nodes
  -I, --ncpus=MIN[-MAX]    jobs with that many CPUs
  -k, --timelimit-min=TIME jobs with this time limit, or with one from this up to
  -K, --timelimit-max=TIME
  -C, --constraints=NAMES  jobs that asked for all of these features
  -R, --reason=REASONS     jobs that wait for one of these reasons
  -W, --wckeys=KEYS        jobs with these keys
  -x, --associations=IDS   jobs of these associations
  -T, --truncate           cut starts and ends to the time between -S and -E
  -D, --duplicates         every run of a job that was requeued
  -X, --allocations        no steps

  -o, --format=FIELDS      a list of NAME[%[-]WIDTH]
  -e, --helpformat         list the fields
  -B, --batch-script       print the scripts of the jobs that -j names
  -b, --brief              JobID, State and ExitCode
  -l, --long               what the steps have used, and much else
  -P, --parsable2          separate the fields with '|'
  -p, --parsable           and end each line with one
      --delimiter=TEXT     in place of '|'
  -n, --noheader           no header
      --json               print JSON
      --units=K|M|G|T|P    the unit for memory
      --noconvert          memory in megabytes
  -M, --clusters=NAMES     this cluster's name, or all
  -h, --help, --usage      print this help
  -V, --version            print the version";

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,\
    MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,\
    AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,\
    ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,\
    MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,\
    TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";
const JSON_FORMAT: &str = "JobID,JobIDRaw,JobName,User,UID,Group,Account,Partition,QOS,Comment,State,ExitCode,Submit,\
    Eligible,Start,End,Elapsed,Timelimit,AllocCPUS,NNodes,NodeList,ReqTRES,AllocTRES,TotalCPU,MaxRSS,WorkDir";
const ONE_HISTORY: &str = "there is one history, and no completion log";

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Jobs,
    Since,
    Until,
    States,
    User,
    AllUsers,
    Group,
    Account,
    Qos,
    Partition,
    Nodes,
    Name,
    Size(&'static str),
    LeastLimit,
    MostLimit,
    Constraints,
    Reasons,
    Associations,
    Wckeys,
    Script,
    Truncate,
    Duplicates,
    Allocations,
    Format,
    Brief,
    Long,
    Parsable { ends_line: bool },
    Delimiter,
    NoHeader,
    Json,
    Units,
    NoConvert,
    HelpFormat,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::value("jobs", Own(Flag::Jobs)).short('j'),
    Opt::value("starttime", Own(Flag::Since)).short('S'),
    Opt::value("endtime", Own(Flag::Until)).short('E'),
    Opt::value("state", Own(Flag::States)).short('s'),
    Opt::value("user", Own(Flag::User)).short('u').also(&["uid"]),
    Opt::flag("allusers", Own(Flag::AllUsers)).short('a'),
    Opt::value("group", Own(Flag::Group)).short('g').also(&["gid"]),
    Opt::value("accounts", Own(Flag::Account)).short('A'),
    Opt::value("partition", Own(Flag::Partition)).short('r'),
    Opt::value("nodelist", Own(Flag::Nodes)).short('N'),
    Opt::value("name", Own(Flag::Name)),
    Opt::flag("duplicates", Own(Flag::Duplicates)).short('D'),
    Opt::flag("allocations", Own(Flag::Allocations)).short('X'),
    Opt::value("format", Own(Flag::Format)).short('o').also(&["fields"]),
    Opt::flag("brief", Own(Flag::Brief)).short('b'),
    Opt::flag("parsable", Own(Flag::Parsable { ends_line: true })).short('p'),
    Opt::flag("parsable2", Own(Flag::Parsable { ends_line: false })).short('P'),
    Opt::value("delimiter", Own(Flag::Delimiter)),
    Opt::flag("noheader", Own(Flag::NoHeader)).short('n'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::value("units", Own(Flag::Units)),
    Opt::flag("noconvert", Own(Flag::NoConvert)),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("helpformat", Own(Flag::HelpFormat)).short('e'),
    Opt::flag("help", Help).short('h').also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::flag("allclusters", Harmless).short('L'),
    Opt::flag("local", Harmless),
    Opt::value("associations", Own(Flag::Associations)).short('x'),
    Opt::flag("batch-script", Own(Flag::Script)).short('B'),
    Opt::flag("completion", Refused(ONE_HISTORY)).short('c'),
    Opt::value("constraints", Own(Flag::Constraints)).short('C'),
    Opt::flag("env-vars", Refused("a job's environment is not kept for reading")),
    Opt::flag("federation", Refused(NO_FEDERATION)),
    Opt::value("file", Refused(ONE_HISTORY)).short('f'),
    Opt::value("flags", Refused("one pass starts all jobs, so they have no such flags")).short('F'),
    Opt::flag("long", Own(Flag::Long)).short('l'),
    Opt::value("ncpus", Own(Flag::Size("cpus"))).short('I'),
    Opt::value("nnodes", Own(Flag::Size("accounted_nodes"))).short('i'),
    Opt::value("qos", Own(Flag::Qos)).short('q'),
    Opt::value("reason", Own(Flag::Reasons)).short('R'),
    Opt::value("timelimit-max", Own(Flag::MostLimit)).short('K'),
    Opt::value("timelimit-min", Own(Flag::LeastLimit)).short('k'),
    Opt::flag("truncate", Own(Flag::Truncate)).short('T'),
    Opt::flag("use-local-uid", Harmless),
    Opt::flag("verbose", Harmless).short('v'),
    Opt::value("wckeys", Own(Flag::Wckeys)).short('W'),
    Opt::optional("whole-hetjob", Refused("berth has no heterogeneous jobs")),
    Opt::flag("yaml", Refused(NO_YAML)),
];

pub(super) static SYNTAX: Syntax<Flag> = Syntax {
    command: "sacct",
    help: HELP,
    options: OPTIONS,
    variables: &[("SACCT_FEDERATION", "federation")],
};

/// Options that take lists add to what came before.
#[derive(Default)]
struct Request {
    filter: JobFilter,
    table: AccountingTable,
    since: Option<String>,
    until: Option<String>,
    all_users: bool,
    least_limit_s: Option<u32>,
    most_limit_s: Option<u32>,
    associations: Vec<String>,
    fields: Vec<String>,
    brief: bool,
    scripts: bool,
    /// For delimited output: whether the delimiter also ends each line.
    parsable: Option<bool>,
    delimiter: Option<String>,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let mut listing = Listing::new(Command::Sacct, "Problem talking to the database: ")?;
    let mut request = Request::default();
    listing.query.clusters = line.clusters;
    for word in line.words {
        match word {
            Word::Option(flag, given) => match flag {
                Flag::HelpFormat => return print(field_list()),
                _ => request.set(flag, &given, &mut listing)?,
            },
            Word::Operand(word) => return Err(Error::new(format!("Unknown arguments: {}", word.display()))),
        }
    }
    if listing.json {
        listing.query.task_list_bytes = 0;
        request.fields.extend((request.fields.is_empty() && !request.brief).then(|| JSON_FORMAT.into()));
    }
    let layout = request.layout()?;
    request.settle(&listing.style.clock)?;
    if request.scripts {
        return super::scripts::print(listing, request.filter, request.table);
    }
    listing.query.columns = layout.fields("raw_id");
    warn_of_mistyped_accounts("sacct", &request.filter.accounts);
    listing.query.filter = Some(request.filter);
    listing.query.table = Some(Table::Accounting(request.table));
    let head = |out: &mut String, _: &str| listing.write_ruled_head(out, &layout, request.parsable);
    listing.print(head, |out, row| layout.write_row(out, &listing.style, row))?;
    Ok(ExitCode::SUCCESS)
}

impl Request {
    fn set(&mut self, flag: Flag, given: &Given<Flag>, listing: &mut Listing) -> Result<(), Error> {
        let text = given.text();
        let ids = |id_of: fn(&str) -> Result<u32, Error>| {
            list(given)?.iter().map(|name| id_of(name)).collect::<Result<Vec<_>, _>>()
        };
        match flag {
            Flag::Jobs => filled(given, hostlist::split(&text).map(str::to_owned).collect())?
                .iter()
                .try_for_each(|job| self.add_job(job))?,
            Flag::Since => self.since = Some(text.into_owned()),
            Flag::Until => self.until = Some(text.into_owned()),
            Flag::States => {
                self.table.by_state = true;
                self.table.states.extend(parse_job_states(&text)?.into_iter().map(i32::from));
            }
            Flag::User => self.filter.uids.extend(ids(user)?),
            Flag::AllUsers => self.all_users = true,
            Flag::Group => self.table.gids.extend(ids(gid_of)?),
            Flag::Account => self.filter.accounts.extend(list(given)?),
            Flag::Qos => self.filter.qos.extend(list(given)?),
            Flag::Partition => self.filter.partitions.extend(list(given)?),
            Flag::Nodes => self.filter.nodes.extend(filled(given, hostlist::expand(&text)?)?),
            Flag::Name => self.filter.names.extend(list(given)?),
            Flag::Size(field) => self.table.tests.push(between(field, parse_node_range(&text)?)),
            Flag::LeastLimit => self.least_limit_s = Some(parse_duration(&text)?),
            Flag::MostLimit => self.most_limit_s = Some(parse_duration(&text)?),
            Flag::Constraints => {
                self.table.tests.extend(list(given)?.into_iter().map(|name| one_of("features", vec![name])))
            }
            Flag::Reasons => self.table.tests.push(one_of("waiting_reason", list(given)?)),
            Flag::Associations => {
                let ids = ids(|id| Ok(parse_number(id, 0..=u32::MAX)?))?;
                self.associations.extend(ids.iter().map(u32::to_string));
            }
            Flag::Wckeys => self.filter.wckeys.extend(list(given)?),
            Flag::Script => self.scripts = true,
            Flag::Truncate => self.table.truncate = true,
            Flag::Duplicates => self.table.duplicates = true,
            Flag::Allocations => self.table.without_steps = true,
            Flag::Format => self.fields.extend(list(given)?),
            Flag::Long => self.fields.push(LONG_FORMAT.into()),
            Flag::Brief => self.brief = true,
            Flag::Parsable { ends_line } => self.parsable = Some(ends_line),
            Flag::Delimiter => self.delimiter = Some(text.into_owned()),
            Flag::NoHeader => listing.no_header = true,
            Flag::Json => listing.json = true,
            Flag::Units => {
                let invalid =
                    || Error::new(format!("Invalid unit type {}: use K, M, G, T or P", quoted(&text)));
                (listing.style.units, listing.style.unconverted) =
                    (Units::named(&text).ok_or_else(invalid)?, false);
            }
            Flag::NoConvert if listing.style.units == Units::default() => {
                (listing.style.units, listing.style.unconverted) = (Units::MEGABYTES, true);
            }
            Flag::NoConvert | Flag::HelpFormat => {}
        }
        Ok(())
    }

    fn add_job(&mut self, text: &str) -> Result<(), Error> {
        let invalid = || Error::note(format!("fatal: Bad job/step specified: {text}"));
        match parse_step_ref(text) {
            Some(step) => self.table.steps.push(step.map_err(|_| invalid())?),
            None => self.filter.jobs.push(parse_job_ref(text).map_err(|_| invalid())?),
        }
        Ok(())
    }

    fn layout(&self) -> Result<Layout, Error> {
        let mut format = self.fields.join(",");
        if self.brief {
            format.push_str(",JobID,State,ExitCode");
        } else if format.is_empty() {
            format = variable("SACCT_FORMAT").unwrap_or_else(|| DEFAULT_FORMAT.to_owned());
        }
        let mut layout = sacct_layout(&format)?;
        if let Some(ends_line) = self.parsable {
            layout.delimit(self.delimiter.as_deref().unwrap_or("|"), ends_line);
        }
        Ok(layout)
    }

    /// Fills in whose jobs and which times, where the options leave it open.
    fn settle(&mut self, clock: &Clock) -> Result<(), Error> {
        // Limits are kept in whole minutes.
        let rounded = |seconds: u32| seconds.div_ceil(60).saturating_mul(60);
        let limits =
            self.least_limit_s.map(|least| (rounded(least), rounded(self.most_limit_s.unwrap_or(least))));
        self.table.tests.extend(limits.map(|limits| between("time_limit", limits)));
        if !self.associations.is_empty() {
            self.table.tests.push(one_of("association_id", std::mem::take(&mut self.associations)));
        }
        let by_id = !self.filter.jobs.is_empty() || !self.table.steps.is_empty();
        if self.all_users {
            self.filter.uids.clear();
        } else if self.filter.uids.is_empty() && !by_id && !getuid().is_root() {
            self.filter.uids.push(getuid().as_raw());
        }
        // The cluster's own clock says when now is.
        let time = |text: &str| {
            let parsed =
                (!text.eq_ignore_ascii_case("now")).then(|| parse_date(text, clock.now(), Direction::Past));
            parsed.transpose().map_err(|error| Error::bare(format!("Invalid time specification: {error}")))
        };
        self.table.since_ms = match self.since.as_deref() {
            Some(text) => time(text)?,
            None if by_id => Some(0),
            None if self.table.by_state => None,
            None => time("today")?,
        };
        let until = self.until.as_deref().or(self.since.as_deref().filter(|_| self.table.by_state));
        // To the end of that second, since that is all that a listing shows of a time.
        self.table.until_ms = until.map(time).transpose()?.flatten().map(|ms| ms - ms.rem_euclid(1000) + 999);
        let or_now = |ms: Option<i64>| ms.unwrap_or_else(|| clock.now().timestamp().as_millisecond());
        if self.since.is_some() && or_now(self.table.since_ms) > or_now(self.table.until_ms) {
            let [since, until] = [&self.since, &self.until].map(|text| text.as_deref().unwrap_or("now"));
            return Err(Error::new(format!("Start time ({since}) requested is after end time ({until}).")));
        }
        Ok(())
    }
}

fn between(field: &str, (least, most): (u32, u32)) -> FieldTest {
    FieldTest { field: field.into(), least: least.into(), most: most.into(), words: Vec::new() }
}

fn one_of(field: &str, words: Vec<String>) -> FieldTest {
    FieldTest { field: field.into(), words, ..FieldTest::default() }
}

fn user(name: &str) -> Result<u32, Error> {
    uid_of(name).map_err(|_| Error::new(format!("Invalid user id: {name}")))
}

fn field_list() -> String {
    let names: Vec<String> = sacct_names().iter().map(|name| format!("{name:19}")).collect();
    names.chunks(4).map(|line| line.join(" ")).collect::<Vec<_>>().join("\n")
}
