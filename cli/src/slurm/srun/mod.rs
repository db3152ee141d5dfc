//! `srun`: runs tasks as a step, in the job that it is called in or in one of its own.
//!
//! A step costs one commit before its tasks start, and a job of its own one more. Nothing waits for the
//! commits that end them.

pub mod allocation;
mod attend;
mod hooks;
mod hub;
mod outcome;
mod session;
pub mod signals;
mod stdio;

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::ExitCode;

use berth_proto::{self as pb, Cause, directive, write_request};
use berth_slurm::options::{Options, srun_variables, table};
use berth_slurm::values::parse_job_ref;
use berth_slurm::{input, multi_prog, refusal};
use berth_state::MAX_CONTENT_BYTES;

use self::allocation::Allocation;
use self::attend::Attendant;
use self::session::{Session, call};
use self::signals::{Signals, status_of};
use super::submission::{self, Sourced, Usage};
use super::{Error, print};

const COMMAND: &str = "srun";
pub(super) const USAGE: Usage = Usage {
    synopsis: "srun [OPTION...] COMMAND [ARGUMENT...]",
    about: "Runs COMMAND as the tasks of a step: in the job that srun is called in, or else in a new one.",
};
const ALLOCATION_FAILED: &str = "Unable to allocate resources: ";

pub fn main(args: Vec<OsString>) -> ExitCode {
    submission::finish(COMMAND, run(args))
}

/// The exit code for `--immediate`.
fn busy_code() -> u8 {
    env::var("SLURM_EXIT_IMMEDIATE").ok().and_then(|code| code.parse().ok()).unwrap_or(1)
}

/// Runs a command's work, with the signals that it acts on.
pub fn in_runtime(work: impl AsyncFnOnce(&mut Signals) -> Result<u32, Error>) -> Result<ExitCode, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::new)?;
    let status = runtime.block_on(async { work(&mut Signals::take().map_err(Error::new)?).await })?;
    Ok(ExitCode::from(u8::try_from(status).unwrap_or(u8::MAX)))
}

fn run(args: Vec<OsString>) -> Result<ExitCode, Error> {
    let (flags, command) = submission::split_command_line(table::srun(), args)?;
    let environment: Vec<_> = env::vars_os().collect();
    let around = ["SLURM_JOB_ID", "SLURM_JOBID"]
        .into_iter()
        .find_map(|name| env::var(name).ok().filter(|id| !id.is_empty()));
    let names_job = |(given, _): &Sourced| given.opt.long == "jobid";
    let mut given = srun_variables(&environment, &flags, around.is_some() || flags.iter().any(names_job));
    given.extend(flags);
    let mut options = submission::resolve(&given)?;
    if let Some(information) = options.information {
        return submission::inform(information, table::srun(), &USAGE);
    }
    if options.step.list_mpi {
        return print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix");
    }
    submission::settle(COMMAND, &mut options, &given)?;
    if options.test_only {
        let mut request = options.request(COMMAND, submission::process(&options)?);
        request.spec.get_or_insert_default().client = Some(Default::default());
        return super::test_only::run(COMMAND, pb::Submit { request: Some(request), ..Default::default() });
    }
    let first = command.first().ok_or_else(|| Error::note("fatal: No command given to execute."))?;
    let default_name = Path::new(first).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let job =
        options.step.job.clone().map(Ok).or_else(|| around.as_deref().map(parse_job_ref)).transpose()?;
    let process = submission::process(&options)?;
    let program = pb::Program {
        commands: commands(&options, &command)?,
        environment: submission::environment(&options, &environment)?,
        process: Some(process.clone()),
        terminal: options.step.pty.then(stdio::window),
        ..pb::Program::default()
    };
    let spec = Some(options.step_spec(job.is_none(), program).map_err(Error::new)?);
    let start = pb::StartStep { job, name: options.name_or(&default_name).into(), spec };
    let arguments = command.iter().skip(1).cloned().map(OsString::into_vec).collect();
    let process = pb::Process { command: first.clone().into_vec(), arguments, ..process };
    in_runtime(async |signals| match start.job {
        Some(_) => run_with_hooks(&options, &command, start, None, signals).await,
        None => run_alone(&options, &command, options.request(&default_name, process), start, signals).await,
    })
}

fn commands(options: &Options, command: &[OsString]) -> Result<Vec<pb::CommandLine>, Error> {
    let words = || command.iter().cloned().map(OsString::into_vec);
    let Some(file) = command.first().map(Path::new).filter(|_| options.step.multi_prog) else {
        return Ok(vec![pb::CommandLine { ranks: Vec::new(), arguments: words().collect() }]);
    };
    let text = input::read_text(file, MAX_CONTENT_BYTES);
    let mut lines = multi_prog::parse(
        &text.map_err(|error| Error::new(format!("Unable to open {} ({error})", file.display())))?,
    )?;
    lines.iter_mut().for_each(|line| line.arguments.extend(words().skip(1)));
    Ok(lines)
}

async fn run_alone(
    options: &Options,
    command: &[OsString],
    request: pb::JobRequest,
    start: pb::StartStep,
    signals: &mut Signals,
) -> Result<u32, Error> {
    let mut allocation = tokio::select! {
        allocation = Allocation::request(COMMAND, ALLOCATION_FAILED, request, options.quiet) => allocation?,
        signal = signals.ending() => return Ok(status_of(signal).into()),
    };
    let start = pb::StartStep { job: Some(pb::JobRef { id: allocation.job, tasks: Vec::new() }), ..start };
    let result = run_with_hooks(options, command, start, Some(&mut allocation), signals).await;
    let exit = match *result.as_ref().unwrap_or(&1) {
        status @ 129.. => pb::Exit { signal: status - 128, ..Default::default() },
        code => pb::Exit { code, ..Default::default() },
    };
    allocation.leave(directive::Kind::Release(exit), signals).await;
    result
}

/// A prolog that fails keeps the step from starting. An epilog that fails is only reported.
async fn run_with_hooks(
    options: &Options,
    command: &[OsString],
    start: pb::StartStep,
    mut own: Option<&mut Allocation>,
    signals: &mut Signals,
) -> Result<u32, Error> {
    let (prolog, epilog) = (&options.step.prolog, &options.step.epilog);
    let variables = match own.take_if(|_| !prolog.is_empty() || !epilog.is_empty()) {
        Some(own) => own.granted(options, signals).await?,
        None => format!("SLURM_JOB_ID={}\0", start.job.as_ref().map_or(0, |job| job.id)).into(),
    };
    hooks::run("prolog", prolog, command, &variables).await?;
    let status = run_step(options, start, own, signals).await;
    if let Err(error) = hooks::run("epilog", epilog, command, &variables).await {
        error.report(COMMAND);
    }
    status
}

/// Most jobs of `srun`'s own start as they are submitted, so it asks for the step without waiting to hear.
async fn run_step(
    options: &Options,
    mut start: pb::StartStep,
    mut own: Option<&mut Allocation>,
    signals: &mut Signals,
) -> Result<u32, Error> {
    let lead = format!("Unable to create step for job {}: ", start.job.as_ref().map_or(0, |job| job.id));
    loop {
        let ask = async {
            let session = Session::open(&lead).await?;
            start.spec.get_or_insert_default().client = Some(session.rendezvous.clone());
            let write = write_request::Kind::StartStep(start.clone());
            let reply =
                call(|cluster| cluster.write(write)).await.map_err(|error| Error::cluster(&lead, error))?;
            Ok::<_, Error>((session, reply))
        };
        let (session, reply) = tokio::select! {
            answer = ask => answer?,
            signal = signals.ending() => return Ok(status_of(signal).into()),
        };
        match (reply.refusals.first(), own.take()) {
            (None, _) => {
                let process = start.spec.and_then(|spec| spec.program?.process).unwrap_or_default();
                return Attendant::new(options, session, &reply, stdio::files(&process, &reply))?
                    .run(signals)
                    .await;
            }
            (Some(refusal), Some(own)) if refusal.cause() == Cause::NotStarted => {
                drop(own.granted(options, signals).await?)
            }
            (Some(refusal), _) => return Err(Error::new(format!("{lead}{}", refusal::describe(refusal)))),
        }
    }
}
