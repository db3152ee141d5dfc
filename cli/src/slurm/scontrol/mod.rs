//! `scontrol`: its options and keywords, `ping`, and the host list commands.

mod change;
mod job;
mod one_job;
mod partition;
mod reservation;
mod show;

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use berth_client::Local;
use berth_proto::Role;
use berth_slurm::getopt::Opt;
use berth_slurm::script::split_words;
use berth_slurm::text::{printable, suggest};
use berth_slurm::{hostlist, input};

use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Refused, Version};
use super::syntax::{Line, Syntax, Word};
use super::{Error, check_clusters, finish, print, print_version, read_line};

const COMMAND: &str = "scontrol";
const ONLY_RECORDS: &str = "only the records of scontrol show come as JSON";

const HELP: &str = "\
Usage: scontrol [OPTION...] [COMMAND]
Shows and changes jobs, nodes, partitions and reservations.
Without a command, reads one from each line of input.

  hold JOBS | uhold JOBS        keep jobs from starting; the owner may release a uhold
  release JOBS                  let held jobs start
  requeue JOBS                  stop jobs and run them again
  requeuehold JOBS              the same, once they are released
  top JOBS                      put jobs ahead of their owner's others
  suspend JOBS | resume JOBS    freeze running jobs, or let them go on
  notify JOB MESSAGE            add a line to a running batch job's error file
  wait_job JOB                  succeed if the job runs, and so its nodes are ready
  write batch_script JOB [FILE] save a job's script; - is standard output
  update JobId=JOBS KEY=VALUE...
                                Account, ArrayTaskThrottle, Comment, JobName, Nice,
                                Partition, QOS, Requeue, StartTime, TimeLimit[+-], TimeMin,
                                Deadline, Dependency, ReservationName, NumNodes, NumTasks,
                                TasksPerNode, CPUsPerTask, MinMemoryNode, MinMemoryCPU,
                                Features, Gres, Licenses, ReqNodeList, ExcNodeList,
                                MinCPUsNode, OverSubscribe, WCKey, MailType, MailUser,
                                WorkDir, StdIn, StdOut, StdErr, Priority
  update NodeName=NODES State=DRAIN|DOWN|RESUME|UNDRAIN [Reason=TEXT]
  update PartitionName=NAME KEY=VALUE...
                                State, Default, DefaultTime, MaxTime, MinNodes, MaxNodes,
                                PriorityTier, PriorityJobFactor, AllowAccounts, DenyAccounts,
                                AllowQos, DenyQos, AllowGroups, RootOnly, QOS,
                                TRESBillingWeights, PreemptMode, GraceTime
  create|update ReservationName=NAME KEY=VALUE...
                                StartTime, Duration[+-] or EndTime, Users[+-], Accounts[+-],
                                Nodes, NodeCnt, CoreCnt, PartitionName, Flags[+-]
  delete ReservationName=NAME
  show job|step|node|partition|reservation|licenses [NAME]
  show config
  show hostnames [LIST]         one name a line; by default the nodes of this job
  show hostlist NAMES           fold names into a list; hostlistsorted sorts them first
  ping                          say which controllers answer

  -o, --oneliner                show each record on one line
  -d, --details                 add the CPUs and GPUs of a job on each node
      --json                    show records as JSON
  -h, --help                    print this help
  -V, --version                 print the version";

#[derive(Clone, Copy)]
pub(super) enum Flag {
    OneLine,
    Details,
    Json,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::flag("oneliner", Own(Flag::OneLine)).short('o'),
    Opt::flag("help", Help).short('h').also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("all", Harmless).short('a'),
    Opt::flag("future", Harmless).short('F'),
    Opt::flag("hide", Harmless),
    Opt::flag("local", Harmless),
    Opt::flag("quiet", Harmless).short('Q'),
    Opt::flag("verbose", Harmless).short('v'),
    Opt::flag("details", Own(Flag::Details)).short('d'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::flag("federation", Refused("berth has no federation")),
    Opt::flag("sibling", Refused("berth has no federation")),
    Opt::value("uid", Refused("a command acts as the user who runs it")).short('u'),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: COMMAND, help: HELP, options: OPTIONS, variables: &[] };

/// All of Slurm's, so that an abbreviation means what it does there.
const KEYWORDS: &str = "abort all cancel_reboot cluster completing create delete details errnumstr exit \
    fsdampeningfactor help hide hold holdu listpids notify oneliner pidinfo ping quiet quit reboot reconfigure \
    release requeue requeuehold resume schedloglevel setdebug setdebugflags show shutdown suspend takeover token \
    top uhold update verbose version wait_job write";

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let (mut words, mut view) = (Vec::new(), show::View { clusters: line.clusters, ..Default::default() });
    for word in line.words {
        match word {
            Word::Operand(word) => words.push(word.to_string_lossy().into_owned()),
            Word::Option(flag, _) => match flag {
                Flag::OneLine => view.one_line = true,
                Flag::Details => view.details = true,
                Flag::Json => view.json = true,
            },
        }
    }
    match words.split_first() {
        Some((word, args)) => execute(word, args, &view),
        None => read_commands(&view),
    }
}

/// Runs a command from each line of standard input, and fails in the end if any did.
fn read_commands(view: &show::View) -> Result<ExitCode, Error> {
    let mut code = ExitCode::SUCCESS;
    loop {
        if io::stdin().is_terminal() {
            io::stdout().write_all(b"scontrol: ").and_then(|()| io::stdout().flush())?;
        }
        let Some(line) = read_line()? else { return Ok(code) };
        let words = split_words(&line).ok_or_else(|| Error::new("a quotation mark is not closed"))?;
        let words: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let Some((word, args)) = words.split_first() else { continue };
        if matches!(unabbreviate(word, KEYWORDS.split(' ')), Some("exit" | "quit")) {
            return Ok(code);
        }
        let outcome = finish(COMMAND, execute(word, args, view));
        if outcome != ExitCode::SUCCESS {
            code = outcome;
        }
    }
}

fn execute(word: &str, args: &[String], view: &show::View) -> Result<ExitCode, Error> {
    let keyword = unabbreviate(word, KEYWORDS.split(' '));
    if keyword != Some("show") {
        check_clusters(&view.clusters)?;
    }
    match keyword {
        Some(keyword) if view.json && keyword != "show" => Err(Error::unsupported("json", ONLY_RECORDS)),
        Some("hold") => change::hold(args, false),
        Some("uhold" | "holdu") => change::hold(args, true),
        Some("release") => change::release(args),
        Some("requeue") => change::requeue(args),
        Some("requeuehold") => change::requeue_held(args),
        Some("top") => change::top(args),
        Some("suspend") => change::suspend(args),
        Some("resume") => change::resume(args),
        Some("update") => change::update(args),
        Some("notify") => one_job::notify(args),
        Some("wait_job") => one_job::wait(args),
        Some("write") => one_job::write(args),
        Some("create") => reservation::create(args),
        Some("delete") => reservation::delete(args),
        Some("show") => show(args, view),
        Some(keyword @ ("ping" | "help" | "version")) if !args.is_empty() => Err(too_many(keyword)),
        Some("ping") => ping(),
        Some("help") => print(HELP),
        Some("version") => print_version(),
        Some("reconfigure") => Err(Error::new("reconfigure is not supported: use berth config apply FILE")),
        Some(keyword) => Err(Error::new(format!("{keyword} is not supported: see scontrol --help"))),
        None => Err(Error::bare(format!("invalid keyword: {word}{}", suggest(word, KEYWORDS.split(' '))))),
    }
}

/// The name that `word` begins, in any letter case. Of several, the one that begins all the others.
fn unabbreviate<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let begins = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    let candidates: Vec<&str> = names.into_iter().filter(|name| !word.is_empty() && begins(name)).collect();
    candidates.iter().copied().find(|name| candidates.iter().all(|other| other.starts_with(name)))
}

fn too_few(keyword: &str) -> Error {
    Error::bare(format!("too few arguments for keyword:{keyword}"))
}

fn too_many(keyword: &str) -> Error {
    Error::bare(format!("too many arguments for keyword:{keyword}"))
}

fn show(args: &[String], view: &show::View) -> Result<ExitCode, Error> {
    let entity =
        args.first().and_then(|word| unabbreviate(word, ["hostlist", "hostlistsorted", "hostnames"]));
    let Some(entity) = entity else { return show::run(args, view) };
    if view.json {
        return Err(Error::unsupported("json", ONLY_RECORDS));
    }
    let list = match args {
        [_, list] => list.clone(),
        [_] if entity == "hostnames" => ["SLURM_JOB_NODELIST", "SLURM_NODELIST"]
            .iter()
            .find_map(|name| env::var(name).ok())
            .unwrap_or_default(),
        [_] => String::new(),
        _ => return Err(too_many("show")),
    };
    let mut names = input::hosts(&list).map_err(|error| Error::bare(format!("Invalid hostlist: {error}")))?;
    if names.is_empty() {
        return Err(Error::new("host list is empty"));
    }
    if entity == "hostlistsorted" {
        hostlist::sort(&mut names);
    }
    let names = names.iter().map(|name| printable(name));
    print(if entity == "hostnames" {
        names.collect::<Vec<_>>().join("\n")
    } else {
        hostlist::compress(names)
    })
}

/// The leader is the primary. It fails if there is none, since the cluster then takes no requests.
fn ping() -> Result<ExitCode, Error> {
    let status = Local::connect().and_then(|cluster| cluster.status());
    let mut status = status.map_err(|error| Error::cluster("", error))?;
    status.controllers.sort_by_key(|controller| (Some(controller.id) != status.leader, controller.id));
    for (rank, controller) in status.controllers.iter().enumerate() {
        let title = if rank == 0 { "primary".to_owned() } else { format!("backup{rank}") };
        let up = status.leader.is_some() && controller.role() != Role::Unreachable;
        print(format_args!(
            "Slurmctld({title}) at {} is {}",
            controller.address,
            if up { "UP" } else { "DOWN" }
        ))?;
    }
    status
        .leader
        .map(|_| ExitCode::SUCCESS)
        .ok_or_else(|| Error::new("no controller leads: see berth cluster status"))
}
