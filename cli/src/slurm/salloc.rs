//! `salloc`: runs a command on this host, with a job's resources for the steps that it starts.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use berth_proto::{self as pb, directive};
use berth_slurm::env::{Environment, entries, name_of};
use berth_slurm::options::{self, Options, table};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;

use super::srun::allocation::Allocation;
use super::srun::signals::{Signals, status_of};
use super::submission::{self, Usage};
use super::{Error, srun};

const COMMAND: &str = "salloc";
pub(super) const USAGE: Usage = Usage {
    synopsis: "salloc [OPTION...] [COMMAND [ARGUMENT...]]",
    about: "Runs COMMAND, or your shell, on this host. The job lasts as long, and srun starts steps in it.",
};

pub fn main(args: Vec<OsString>) -> ExitCode {
    submission::finish(COMMAND, run(args))
}

fn run(args: Vec<OsString>) -> Result<ExitCode, Error> {
    let (flags, command) = submission::split_command_line(table::salloc(), args)?;
    let mut given =
        options::from_environment(table::salloc(), "SALLOC_", &env::vars_os().collect::<Vec<_>>());
    given.extend(flags);
    let mut options = submission::resolve(&given)?;
    if let Some(information) = options.information {
        return submission::inform(information, table::salloc(), &USAGE);
    }
    submission::settle(COMMAND, &mut options, &given)?;
    if options.step.no_shell && !command.is_empty() {
        return Err(Error::new("--no-shell takes no command"));
    }
    let name = if options.step.no_shell { "no-shell" } else { "interactive" };
    let request = options.request(name, submission::process(&options)?);
    srun::in_runtime(async |signals| {
        let mut allocation = tokio::select! {
            allocation = Allocation::request(COMMAND, "Job submit/allocate failed: ", request, options.quiet) => allocation?,
            signal = signals.ending() => return Ok(status_of(signal).into()),
        };
        let (variables, job) = (allocation.granted(&options, signals).await?, allocation.job);
        allocation.note(format_args!("Granted job allocation {job}"));
        if options.step.no_shell {
            allocation.leave(directive::Kind::Detach(true), signals).await;
            return Ok(0);
        }
        let result = attend(&options, &command, &variables, &mut allocation, signals).await;
        allocation.note(format_args!("Relinquishing job allocation {job}"));
        let exit = result.as_ref().map_or_else(|_| pb::Exit { code: 1, ..Default::default() }, Clone::clone);
        allocation.leave(directive::Kind::Release(exit), signals).await;
        Ok(result?.shell_status())
    })
}

async fn attend(
    options: &Options,
    words: &[OsString],
    variables: &[u8],
    allocation: &mut Allocation,
    signals: &mut Signals,
) -> Result<pb::Exit, Error> {
    let shell = env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
    let (program, arguments) = words.split_first().unwrap_or((&shell, &[]));
    let mut command = Command::new(program);
    command.args(arguments).current_dir(std::path::Path::new(".").join(&options.chdir));
    // What described a job around this one must not be taken for this one's.
    Environment::not_inherited().for_each(|name| _ = command.env_remove(name));
    for entry in entries(variables) {
        let name = name_of(entry);
        command
            .env(OsStr::from_bytes(name), OsStr::from_bytes(entry.get(name.len() + 1..).unwrap_or_default()));
    }
    let mut child = command
        .spawn()
        .map_err(|error| Error::new(format!("Unable to exec command {}: {error}", program.display())))?;
    let pid = child.id().map(|pid| Pid::from_raw(pid as i32));
    let tell = |signal: Option<Signal>| pid.map(|pid| kill(pid, signal));
    // An interactive shell ignores TERM.
    let by_default = if words.is_empty() { Signal::SIGHUP } else { Signal::SIGTERM };
    let mut is_revoked = false;
    let status = loop {
        tokio::select! {
            status = child.wait() => break status.map_err(Error::new)?,
            // The terminal sends the others to the command too.
            signal = signals.next() => if !matches!(signal, Signal::SIGINT | Signal::SIGQUIT | Signal::SIGWINCH) {
                tell(Some(signal));
            },
            () = allocation.revoked(), if !is_revoked => {
                is_revoked = true;
                allocation.note(format_args!("Job allocation {} has been revoked.", allocation.job));
                tell(options.step.kill_signal.map_or(Some(by_default), |number| Signal::try_from(number as i32).ok()));
            }
        }
    };
    Ok(pb::Exit {
        code: status.code().unwrap_or(0) as u32,
        signal: status.signal().unwrap_or(0) as u32,
        ..Default::default()
    })
}
