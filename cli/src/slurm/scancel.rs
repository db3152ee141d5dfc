//! `scancel`: cancels jobs by id or by filter, in one command to the cluster.

use std::ffi::OsString;
use std::io::{self, Write};
use std::mem::take;
use std::process::ExitCode;

use berth_proto::{Cause, JobFilter, JobRef, Reach, SignalJobs, StepRef, StopSteps, change};
use berth_slurm::getopt::Opt;
use berth_slurm::text::printable;
use berth_slurm::values::{
    ValueError, format_job_ref, parse_job_refs, parse_job_states, parse_signal, parse_step_ref, split_list,
};
use berth_slurm::{hostlist, input, refusal};

use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Refused, Version};
use super::syntax::{Given, Line, Syntax, Word};
use super::{Error, check_clusters, find, read_line, send_change, uid_of};

const COMMAND: &str = "scancel";

const HELP: &str = "\
Usage: scancel [OPTION...] [JOB[_TASKS][.STEP]...]
Cancels the jobs or steps that are named, and that match every filter given.

  -A, --account=NAME       jobs of this account
  -q, --qos=NAME           jobs of this QOS
  -n, --name=NAME          jobs with this name
  -p, --partition=NAMES    jobs in these partitions
  -t, --state=STATES       jobs in these states, such as PENDING
  -u, --user=USERS         jobs of these users
      --me                 your own jobs
  -w, --nodelist=NODES     jobs that run on any of these nodes
  -R, --reservation=NAME   jobs in this reservation
  -s, --signal=SIGNAL      send this to the jobs' steps, and cancel nothing
  -b, --batch              send it to the script alone
  -f, --full               send it to the steps, the script and all its children
      --wckey=KEY          jobs with this key
  -i, --interactive        ask about each job first
  -v, --verbose            also report jobs that have ended or do not exist
  -Q, --quiet              undo --verbose
      --help, --usage      print this help
  -V, --version            print the version";

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Account,
    Qos,
    Name,
    Partition,
    State,
    User,
    Me,
    Nodes,
    Reservation,
    Wckey,
    Interactive,
    Signal,
    Batch,
    Full,
    Verbose,
    Quiet,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::value("account", Own(Flag::Account)).short('A'),
    Opt::value("name", Own(Flag::Name)).short('n').also(&["jobname"]),
    Opt::value("partition", Own(Flag::Partition)).short('p'),
    Opt::value("state", Own(Flag::State)).short('t'),
    Opt::value("user", Own(Flag::User)).short('u'),
    Opt::flag("me", Own(Flag::Me)),
    Opt::value("nodelist", Own(Flag::Nodes)).short('w'),
    Opt::flag("verbose", Own(Flag::Verbose)).short('v'),
    Opt::flag("quiet", Own(Flag::Quiet)).short('Q'),
    Opt::flag("help", Help).also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("batch", Own(Flag::Batch)).short('b'),
    Opt::flag("ctld", Harmless),
    Opt::flag("full", Own(Flag::Full)).short('f'),
    Opt::flag("hurry", Harmless).short('H'),
    Opt::flag("interactive", Own(Flag::Interactive)).short('i'),
    Opt::value("qos", Own(Flag::Qos)).short('q'),
    Opt::value("reservation", Own(Flag::Reservation)).short('R'),
    Opt::value("sibling", Refused("berth has no federation")),
    Opt::value("signal", Own(Flag::Signal)).short('s'),
    Opt::value("wckey", Own(Flag::Wckey)),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: COMMAND, help: HELP, options: OPTIONS, variables: &VARIABLES };

/// Variables, each with the option that it sets.
const VARIABLES: [(&str, &str); 12] = [
    ("SCANCEL_BATCH", "batch"),
    ("SCANCEL_FULL", "full"),
    ("SCANCEL_ACCOUNT", "account"),
    ("SCANCEL_INTERACTIVE", "interactive"),
    ("SCANCEL_NAME", "name"),
    ("SCANCEL_PARTITION", "partition"),
    ("SCANCEL_QOS", "qos"),
    ("SCANCEL_STATE", "state"),
    ("SCANCEL_USER", "user"),
    ("SCANCEL_VERBOSE", "verbose"),
    ("SCANCEL_WCKEY", "wckey"),
    ("SLURM_CLUSTERS", "clusters"),
];

#[derive(Default)]
struct Request {
    filter: JobFilter,
    steps: Vec<StepRef>,
    /// The jobs named as `JOB.batch`.
    scripts: Vec<JobRef>,
    /// The states asked for are ones that no job can be in.
    matches_nothing: bool,
    signal: Option<u32>,
    reach: Reach,
    interactive: bool,
    verbose: bool,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    check_clusters(&line.clusters)?;
    let mut request = Request::default();
    for word in line.words {
        match word {
            Word::Option(flag, given) => request.apply(flag, &given)?,
            Word::Operand(word) => request.add_jobs(&word.to_string_lossy())?,
        }
    }
    if request.matches_nothing {
        return Ok(ExitCode::SUCCESS);
    }
    if request.signal.is_some() && !request.scripts.is_empty() {
        if !request.filter.jobs.is_empty() {
            return Err(Error::new("signal batch steps and whole jobs in separate commands"));
        }
        request.reach = request.reach.max(Reach::Script);
    }
    request.filter.jobs.append(&mut request.scripts);
    let has_filter = JobFilter { jobs: Vec::new(), ..request.filter.clone() } != JobFilter::default();
    if has_filter && !request.steps.is_empty() {
        return Err(Error::new("a step is named by its id alone, without filters"));
    }
    if request.filter == JobFilter::default() && request.steps.is_empty() {
        return Err(Error::new("No job identification provided"));
    }
    if request.interactive {
        request.keep_confirmed()?;
    }
    request.send()
}

/// Asks until the answer is yes or no. The end of the input is a no.
fn confirms(question: &str) -> Result<bool, Error> {
    loop {
        write!(io::stdout(), "{} [y/n]? ", printable(question)).and_then(|()| io::stdout().flush())?;
        match read_line()?.as_deref() {
            Some([b'y' | b'Y', ..]) => return Ok(true),
            Some([b'n' | b'N', ..]) | None => return Ok(false),
            Some(_) => {}
        }
    }
}

impl Request {
    fn apply(&mut self, flag: Flag, given: &Given<Flag>) -> Result<(), Error> {
        let (filter, text) = (&mut self.filter, given.text());
        // An unset shell variable must not widen a cancellation to every job.
        let empty = || Error::new(format!("--{} names nothing", given.opt.long));
        let some = |items: Vec<String>| if items.is_empty() { Err(empty()) } else { Ok(items) };
        let one = || some(Some(text.to_string()).filter(|text| !text.is_empty()).into_iter().collect());
        let list = || some(split_list(&text).map(String::from).collect());
        match flag {
            Flag::Account => filter.accounts = one()?,
            Flag::Qos => filter.qos = one()?,
            Flag::Reservation => filter.reservations = one()?,
            Flag::Wckey => filter.wckeys = one()?,
            Flag::Name => filter.names = one()?,
            Flag::Partition => filter.partitions = list()?,
            Flag::Nodes => filter.nodes = some(input::hosts(&text)?)?,
            Flag::User => filter.uids = list()?.iter().map(|name| uid_of(name)).collect::<Result<_, _>>()?,
            Flag::Me => filter.uids = vec![nix::unistd::getuid().as_raw()],
            Flag::State => {
                let invalid = |error| Error::bare(format!("Invalid job state specified: {text} ({error})"));
                filter.states =
                    parse_job_states(&text).map_err(invalid)?.into_iter().map(Into::into).collect();
                self.matches_nothing = filter.states.is_empty();
            }
            Flag::Signal => {
                let unknown = |error| Error::bare(format!("Unknown job signal: {text} ({error})"));
                self.signal = Some(parse_signal(&text).map_err(unknown)?);
            }
            Flag::Batch => self.reach = self.reach.max(Reach::Script),
            Flag::Full => self.reach = Reach::All,
            Flag::Interactive => self.interactive = true,
            Flag::Verbose => self.verbose = true,
            Flag::Quiet => self.verbose = false,
        }
        Ok(())
    }

    fn add_jobs(&mut self, word: &str) -> Result<(), Error> {
        let invalid = |error: ValueError| Error::new(format!("Invalid job id {word} ({error})"));
        if !word.contains('.') {
            self.filter.jobs.extend(parse_job_refs(word).map_err(invalid)?);
            return Ok(());
        }
        for item in hostlist::split(word) {
            match parse_step_ref(item).transpose().map_err(invalid)? {
                // A job ends with its script.
                Some(StepRef { job, step }) if step == "batch" => self.scripts.extend(job),
                Some(step) => self.steps.push(step),
                None => self.filter.jobs.extend(parse_job_refs(item).map_err(invalid)?),
            }
        }
        Ok(())
    }

    /// Narrows the request to the jobs and steps that the user agrees to, one by one.
    fn keep_confirmed(&mut self) -> Result<(), Error> {
        let deed = self.signal.map_or("Cancel".into(), |signal| format!("Send signal {signal} to"));
        let filter = take(&mut self.filter);
        let mut found = if filter == JobFilter::default() { Vec::new() } else { find::jobs(filter.clone())? };
        found.sort_by_key(|job| job.id.id);
        let mut jobs = Vec::new();
        for find::Found { id, name, partition, .. } in found {
            if confirms(&format!("{deed} job_id={} name={name} partition={partition}", format_job_ref(&id)))?
            {
                jobs.push(id);
            }
        }
        if !jobs.is_empty() {
            self.filter = JobFilter { jobs, ..filter };
        }
        for step in take(&mut self.steps) {
            let job = step.job.as_ref().map(format_job_ref).unwrap_or_default();
            if confirms(&format!("{deed} step_id={job}.{}", step.step))? {
                self.steps.push(step);
            }
        }
        Ok(())
    }

    fn send(self) -> Result<ExitCode, Error> {
        for job in self.filter.jobs.iter().filter(|_| self.verbose) {
            let deed = self.signal.map_or("Terminating".into(), |signal| format!("Signal {signal} to"));
            Error::note(format!("{deed} job {}", format_job_ref(job))).report(COMMAND);
        }
        let steps = (!self.steps.is_empty())
            .then_some(StopSteps { steps: self.steps, signal: self.signal.unwrap_or(0) });
        let jobs = (self.filter != JobFilter::default()).then_some(self.filter);
        // As in Slurm, a plain KILL cancels the job.
        let signal =
            self.signal.filter(|&signal| signal != nix::libc::SIGKILL as u32 || self.reach != Reach::Steps);
        let jobs = jobs.map(|filter| match signal {
            Some(number) => {
                change::Kind::Signal(SignalJobs { filter: Some(filter), number, reach: self.reach.into() })
            }
            None => change::Kind::Cancel(filter),
        });
        let mut refusals = Vec::new();
        for change in steps.map(change::Kind::StopSteps).into_iter().chain(jobs) {
            refusals.extend(send_change(change).map_err(|error| Error::cluster("Kill job error: ", error))?);
        }
        let mut code = ExitCode::SUCCESS;
        for refusal in refusals {
            let words = match refusal.cause() {
                Cause::AlreadyEnded => "Job/step already completing or completed".to_owned(),
                _ => refusal::describe(&refusal),
            };
            let on_job = if refusal.subject.is_empty() { "" } else { " on job id " };
            let error = Error::new(format!("Kill job error{on_job}{}: {words}", refusal.subject));
            // A job that is already gone is what the caller wanted.
            if !matches!(refusal.cause(), Cause::AlreadyEnded | Cause::InvalidJob) {
                code = error.report(COMMAND);
            } else if self.verbose {
                error.report(COMMAND);
            }
        }
        Ok(code)
    }
}
