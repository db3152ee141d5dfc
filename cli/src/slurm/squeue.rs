//! `squeue`: the jobs in live state.

use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{JobFilter, JobState, QueueTable, SortKey};
use berth_slurm::format::{Command, Layout, SQUEUE, Units};
use berth_slurm::getopt::Opt;
use berth_slurm::hostlist;
use berth_slurm::values::{parse_job_refs, parse_job_states, parse_number, parse_step_ref, split_list};
use nix::unistd::{gethostname, getuid};

use super::listing::{
    Format, Listing, NO_FEDERATION, NO_YAML, filled, list, unrecognized, variable, warn_of_mistyped_accounts,
};
use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Refused, Version};
use super::syntax::{Given, Line, Syntax, Word};
use super::{Error, uid_of};

const HELP: &str = "\
Usage: squeue [OPTION...]
Lists the jobs that match every filter given.

  -A, --account=NAMES      jobs of these accounts
  -q, --qos=NAMES          jobs of these QOS
  -j, --jobs=IDS           these jobs, arrays or tasks
  -n, --name=NAMES         jobs with these names
  -p, --partition=NAMES    jobs in these partitions
  -s, --steps[=IDS]        their running steps, or only these, as in 17.0
  -t, --states=STATES      jobs in these states, or all; by default PD,R,CG
  -u, --user=USERS         jobs of these users
      --me                 your own jobs
  -w, --nodelist=NODES     jobs on any of these nodes
  -L, --licenses=NAMES     jobs that ask for any of these licences
  -R, --reservation=NAMES  jobs in these reservations

  -o, --format=FORMAT      text, with fields written %[.][WIDTH]LETTER
  -O, --Format=FIELDS      a list of NAME[:[.][WIDTH][SUFFIX]]
  -l, --long               add the time limit
      --start              pending jobs, by start time
  -S, --sort=LETTERS       the order, with '-' for descending; by default P,t,-p
  -r, --array              a line for each task of an array
  -P, --priority           a line for each partition that a job asks for
  -h, --noheader           no header
      --json               print JSON
      --noconvert          memory in megabytes
  -i, --iterate=SECONDS    list again and again
  -M, --clusters=NAMES     this cluster's name, or all
      --help, --usage      print this help
  -V, --version            print the version";

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const STEP_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const JSON_FIELDS: &str = "id raw_id array_id tasks name user uid group gid account partition qos comment state \
    reason dependency priority nice restarts submit eligible expected_start expected_end time_limit elapsed cpus \
    node_count task_count memory tres node_list batch_host features licenses reservation command work_dir stdout stderr";
const JSON_STEP_FIELDS: &str = "id name user partition start elapsed cpus step_tasks node_list";

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Account,
    Qos,
    Jobs,
    Steps,
    Name,
    Partition,
    States,
    User,
    Me,
    Nodes,
    Licenses,
    Reservation,
    Letters,
    Names,
    Long,
    Start,
    Sort,
    Array,
    Priority,
    NoHeader,
    Json,
    NoConvert,
    Iterate,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::value("account", Own(Flag::Account)).short('A').also(&["accounts"]),
    Opt::optional("jobs", Own(Flag::Jobs)).short('j'),
    Opt::value("name", Own(Flag::Name)).short('n'),
    Opt::value("partition", Own(Flag::Partition)).short('p').also(&["partitions"]),
    Opt::value("states", Own(Flag::States)).short('t'),
    Opt::value("user", Own(Flag::User)).short('u').also(&["users"]),
    Opt::flag("me", Own(Flag::Me)),
    Opt::value("nodelist", Own(Flag::Nodes)).short('w').also(&["nodes"]),
    Opt::value("format", Own(Flag::Letters)).short('o'),
    Opt::value("Format", Own(Flag::Names)).short('O'),
    Opt::flag("long", Own(Flag::Long)).short('l'),
    Opt::flag("start", Own(Flag::Start)),
    Opt::value("sort", Own(Flag::Sort)).short('S'),
    Opt::flag("array", Own(Flag::Array)).short('r'),
    Opt::flag("priority", Own(Flag::Priority)).short('P'),
    Opt::flag("noheader", Own(Flag::NoHeader)).short('h'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::flag("noconvert", Own(Flag::NoConvert)),
    Opt::value("iterate", Own(Flag::Iterate)).short('i'),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("help", Help).also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::flag("all", Harmless).short('a'),
    Opt::flag("hide", Harmless),
    Opt::flag("local", Harmless),
    Opt::flag("array-unique", Own(Flag::Array)),
    Opt::flag("only-job-state", Harmless),
    Opt::flag("federation", Refused(NO_FEDERATION)),
    Opt::flag("sibling", Refused(NO_FEDERATION)),
    Opt::flag("yaml", Refused(NO_YAML)),
    Opt::value("licenses", Own(Flag::Licenses)).short('L'),
    Opt::value("qos", Own(Flag::Qos)).short('q'),
    Opt::value("reservation", Own(Flag::Reservation)).short('R'),
    Opt::optional("steps", Own(Flag::Steps)).short('s'),
    Opt::flag("verbose", Harmless).short('v'),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: "squeue", help: HELP, options: OPTIONS, variables: VARIABLES };

/// Variables, each with the option that it sets.
const VARIABLES: &[(&str, &str)] = &[
    ("SLURM_CLUSTERS", "clusters"),
    ("SQUEUE_ACCOUNT", "account"),
    ("SQUEUE_ARRAY", "array"),
    ("SQUEUE_ARRAY_UNIQUE", "array-unique"),
    ("SQUEUE_FEDERATION", "federation"),
    ("SQUEUE_LICENSES", "licenses"),
    ("SQUEUE_NAMES", "name"),
    ("SQUEUE_PARTITION", "partition"),
    ("SQUEUE_PRIORITY", "priority"),
    ("SQUEUE_QOS", "qos"),
    ("SQUEUE_SIBLING", "sibling"),
    ("SQUEUE_SORT", "sort"),
    ("SQUEUE_STATES", "states"),
    ("SQUEUE_USERS", "user"),
];

#[derive(Default)]
struct Request {
    filter: JobFilter,
    table: QueueTable,
    states: Option<Vec<JobState>>,
    format: Format,
    sort: Option<String>,
    start: bool,
    /// `-j` came with no value, which is then the next operand.
    awaits_jobs: bool,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let mut listing = Listing::new(Command::Squeue, "slurm_load_jobs error: ")?;
    let mut request = Request::default();
    listing.query.clusters = line.clusters;
    for word in line.words {
        match word {
            Word::Option(flag, given) => request.set(flag, &given, &mut listing)?,
            Word::Operand(word) if std::mem::take(&mut request.awaits_jobs) => {
                request.add_jobs(&word.to_string_lossy())?
            }
            Word::Operand(word) if request.table.row_per_step => {
                request.add_steps(&word.to_string_lossy())?
            }
            Word::Operand(word) => return Err(unrecognized(&word)),
        }
    }
    let layout =
        if request.table.row_per_step { request.step_layout()? } else { request.layout(listing.dated)? };
    listing.query.columns = layout.fields("raw_id");
    if listing.json {
        listing.query.task_list_bytes = 0;
        if request.format.letters.is_none() && request.format.names.is_none() {
            let fields = if request.table.row_per_step { JSON_STEP_FIELDS } else { JSON_FIELDS };
            listing.query.columns = fields.split(' ').map(str::to_owned).collect();
        }
    }
    listing.query.order = request.order()?;
    listing.query.filter = Some(JobFilter { states: request.states(), ..request.filter.clone() });
    let must_exist = request.filter.jobs.len() == 1;
    listing.query.table = Some(Table::Queue(QueueTable { must_exist, ..request.table.clone() }));
    warn_of_mistyped_accounts("squeue", &request.filter.accounts);
    listing.repeat(|listing| {
        listing.print(
            |out, cluster| listing.write_head(out, cluster, &layout),
            |out, row| layout.write_row(out, &listing.style, row),
        )
    })
}

impl Request {
    fn set(&mut self, flag: Flag, given: &Given<Flag>, listing: &mut Listing) -> Result<(), Error> {
        let text = given.text();
        match flag {
            Flag::Account => self.filter.accounts = list(given)?,
            Flag::Qos => self.filter.qos = list(given)?,
            Flag::Jobs if given.value.is_none() => self.awaits_jobs = true,
            Flag::Jobs => self.add_jobs(&text)?,
            Flag::Steps => self.add_steps(&text)?,
            Flag::Licenses => self.filter.licenses = list(given)?,
            Flag::Reservation => self.filter.reservations = list(given)?,
            Flag::Name => self.filter.names = list(given)?,
            Flag::Partition => self.filter.partitions = list(given)?,
            Flag::States => {
                let invalid = |error| Error::new(format!("Invalid job state specified: {error}"));
                self.states = Some(parse_job_states(&text).map_err(invalid)?);
            }
            Flag::User => {
                self.filter.uids = list(given)?.iter().map(|name| user(name)).collect::<Result<_, _>>()?
            }
            Flag::Me => self.filter.uids = vec![getuid().as_raw()],
            Flag::Nodes => {
                self.filter.nodes =
                    filled(given, hostlist::expand(&text)?.into_iter().map(node_name).collect())?
            }
            Flag::Letters => self.format.letters = Some(text.into_owned()),
            Flag::Names => self.format.names = Some(text.into_owned()),
            Flag::Long => listing.dated = true,
            Flag::Start => self.start = true,
            Flag::Sort => self.sort = Some(text.into_owned()),
            Flag::Array => self.table.row_per_task = true,
            Flag::Priority => self.table.row_per_partition = true,
            Flag::NoHeader => listing.no_header = true,
            Flag::Json => listing.json = true,
            Flag::NoConvert => listing.style.units = Units::MEGABYTES,
            Flag::Iterate => listing.iterate_s = Some(parse_number(&text, 1..=u32::MAX)?),
        }
        Ok(())
    }

    fn add_jobs(&mut self, text: &str) -> Result<(), Error> {
        let invalid = |error| Error::new(format!("Invalid job id: {error}"));
        self.filter.jobs.extend(parse_job_refs(text).map_err(invalid)?);
        Ok(())
    }

    fn add_steps(&mut self, text: &str) -> Result<(), Error> {
        self.table.row_per_step = true;
        for word in split_list(text) {
            let step = parse_step_ref(word).and_then(Result::ok);
            let step = step.ok_or_else(|| Error::new(format!("Invalid job step id: {word}")))?;
            self.filter.jobs.extend(step.job.clone());
            self.table.steps.push(step);
        }
        Ok(())
    }

    /// Two letters mean something else for a step.
    fn step_layout(&self) -> Result<Layout, Error> {
        let mut layout = self.format.layout(&SQUEUE)?.map_or_else(|| SQUEUE.letters(STEP_FORMAT), Ok)?;
        for column in &mut layout.columns {
            match column.field {
                "id" => column.header = "STEPID",
                "task_count" => column.field = "step_tasks",
                "raw_id" if self.format.letters.is_some() => {
                    (column.field, column.header) = ("step_tasks", "TASKS")
                }
                _ => {}
            }
        }
        Ok(layout)
    }

    fn layout(&self, long: bool) -> Result<Layout, Error> {
        let fallback = match (self.start, long, variable("SQUEUE_FORMAT"), variable("SQUEUE_FORMAT2")) {
            (true, ..) => Format { letters: Some(START_FORMAT.into()), names: None },
            (_, true, ..) => Format { letters: Some(LONG_FORMAT.into()), names: None },
            (.., letters, names) => Format { names: names.filter(|_| letters.is_none()), letters },
        };
        let given = self.format.letters.is_some() || self.format.names.is_some();
        match if given { &self.format } else { &fallback }.layout(&SQUEUE)? {
            Some(layout) => Ok(layout),
            None => Ok(SQUEUE.letters(DEFAULT_FORMAT)?),
        }
    }

    fn states(&self) -> Vec<i32> {
        let states: &[JobState] = match self.states.as_deref() {
            // An empty list would select every job, whereas this state is only ever in the history.
            Some([]) => &[JobState::Requeued],
            Some(states) => states,
            None if self.start => &[JobState::Pending],
            None => &berth_state::UNFINISHED,
        };
        states.iter().copied().map(i32::from).collect()
    }

    /// As in Slurm, ties go to the newest job, but to the oldest among those that start together.
    fn order(&self) -> Result<Vec<SortKey>, Error> {
        let sort = self.sort.as_deref().unwrap_or(if self.start { "S" } else { "P,t,-p" });
        let ties = if sort.ends_with('S') { ["F", "K"] } else { ["-F", "K"] };
        Ok(split_list(sort).chain(ties).map(|item| SQUEUE.order(item)).collect::<Result<_, _>>()?)
    }
}

fn user(name: &str) -> Result<u32, Error> {
    uid_of(name).map_err(|_| Error::new(format!("Invalid user: {name}")))
}

fn node_name(name: String) -> String {
    let host = (name == "localhost").then(gethostname).and_then(Result::ok);
    host.and_then(|host| Some(host.to_str()?.split('.').next()?.to_owned())).unwrap_or(name)
}
