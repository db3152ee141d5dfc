//! The site's programs: those that run with the agent's rights, and those that run as a job's user.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, thread};

use berth_slurm::env;
use berth_slurm::text::printable;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::processes::Mark;

/// This very program, even after an upgrade has replaced its file.
pub const PROGRAM: &str = "/proc/self/exe";
const MAX_PROLOG_OUTPUT_BYTES: u64 = 4 << 20;
/// How much of a failed hook's last line goes into the reason for a drain.
const MAX_QUOTED_BYTES: u64 = 200;

#[derive(Debug)]
pub enum Failure {
    CannotRun(io::Error),
    Status(ExitStatus),
    TimedOut(Duration),
}

impl Failure {
    pub fn check(status: io::Result<ExitStatus>) -> Result<(), Self> {
        match status.map_err(Self::CannotRun)? {
            status if status.success() => Ok(()),
            status => Err(Self::Status(status)),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CannotRun(error) => write!(f, "cannot be run: {error}"),
            Self::TimedOut(limit) => write!(f, "was killed after {} s", limit.as_secs()),
            Self::Status(status) => match status.code() {
                Some(code) => write!(f, "exited with {code}"),
                None => write!(f, "died of signal {}", status.signal().unwrap_or(0)),
            },
        }
    }
}

/// What a hook prints. A file, since a pipe would be held open by any daemon that the hook starts.
pub struct Output(File);

impl Output {
    fn new() -> io::Result<Self> {
        Ok(Self(memfd_create(c"hook", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into()))
    }

    /// `: ` and the last line, if there is one.
    pub fn last_words(&mut self) -> String {
        let (length, mut tail) = (self.0.metadata().map_or(0, |file| file.len()), Vec::new());
        self.0.seek(io::SeekFrom::Start(length.saturating_sub(MAX_QUOTED_BYTES))).ok();
        (&self.0).take(MAX_QUOTED_BYTES).read_to_end(&mut tail).ok();
        let tail = String::from_utf8_lossy(&tail);
        tail.trim().lines().last().map(|line| format!(": {}", printable(line))).unwrap_or_default()
    }
}

impl Drop for Output {
    /// Or a daemon that the hook has left could fill the node's memory with it.
    fn drop(&mut self) {
        self.0.set_len(0).ok();
        fcntl(&self.0, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW)).ok();
    }
}

/// A prolog, epilog or health check, in a process group of its own and with only these variables.
pub fn node_hook(program: &str, environment: &[u8]) -> io::Result<(Command, Output)> {
    let (mut command, output) = (Command::new(program), Output::new()?);
    let variables = env::entries(environment).filter_map(env::split);
    command.env_clear().envs(variables).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(output.0.try_clone()?).stderr(output.0.try_clone()?);
    let detach = || {
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        Ok(Mark::shed()?)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(detach) };
    Ok((command, output))
}

pub fn kill(hook: u32) {
    killpg(Pid::from_raw(hook as i32), Signal::SIGKILL).ok();
}

/// Runs a command that has a process group of its own, and kills the group at the limit.
pub fn run_within(command: &mut Command, limit: Duration) -> Result<(), Failure> {
    let mut child = command.spawn().map_err(Failure::CannotRun)?;
    let (hook, (done, finished)) = (child.id(), mpsc::channel());
    thread::Builder::new().spawn(move || done.send(child.wait())).map_err(Failure::CannotRun)?;
    Failure::check(finished.recv_timeout(limit).map_err(|_| {
        kill(hook);
        Failure::TimedOut(limit)
    })?)
}

/// The first arguments with which [`PROGRAM`] runs a task epilog. For a task prolog, the task's own
/// program and all its arguments follow: the process then goes on to be the task.
pub fn task_hook_arguments(hook: &[u8], limit_s: u32) -> io::Result<Vec<CString>> {
    let limit = limit_s.to_string();
    [b"berth", b"task-hook".as_slice(), hook, limit.as_bytes()]
        .into_iter()
        .map(|word| Ok(CString::new(word)?))
        .collect()
}

/// The whole of `berth task-hook`, which runs as the job's user, in its cell.
pub fn task_hook(arguments: Vec<OsString>) -> ExitCode {
    let limit = arguments.get(1).and_then(|limit| limit.to_str()?.parse().ok()).map(Duration::from_secs);
    let ([hook, _, task @ ..], Some(limit)) = (arguments.as_slice(), limit) else {
        eprintln!("berth task-hook is only for supervisors to run");
        return ExitCode::FAILURE;
    };
    let mut command = Command::new(hook);
    let context = if task.is_empty() { "epilog_task" } else { "prolog_task" };
    command.env("SLURM_SCRIPT_CONTEXT", context).stdin(Stdio::null()).process_group(0);
    let (kind, result) = match task {
        [program, name, rest @ ..] => {
            let mut task = Command::new(program);
            let result = run_task_prolog(command, limit, task.arg0(name).args(rest));
            if result.is_ok() {
                let error = task.exec();
                eprintln!("slurmstepd: error: execve(): {}: {error}", program.display());
                return ExitCode::from(error.raw_os_error().unwrap_or(1) as u8);
            }
            ("TaskProlog", result)
        }
        _ => ("TaskEpilog", run_within(command.stdout(Stdio::null()), limit)),
    };
    let Err(failure) = result else { return ExitCode::SUCCESS };
    eprintln!("slurmstepd: error: {kind} failed: {} {failure}", hook.display());
    ExitCode::FAILURE
}

fn run_task_prolog(mut hook: Command, limit: Duration, task: &mut Command) -> Result<(), Failure> {
    let printed = Output::new().map_err(Failure::CannotRun)?;
    let mut output = &printed.0;
    run_within(hook.stdout(output.try_clone().map_err(Failure::CannotRun)?), limit)?;
    output.rewind().map_err(Failure::CannotRun)?;
    for line in BufReader::new(output.take(MAX_PROLOG_OUTPUT_BYTES)).split(b'\n').map_while(Result::ok) {
        if let Some(text) = line.strip_prefix(b"print ") {
            io::stdout().write_all(&[text, b"\n"].concat()).ok();
        } else if let Some((name, value)) =
            line.strip_prefix(b"export ").and_then(|rest| env::split(rest.trim_ascii_start()))
        {
            task.env(name, value);
        } else if let Some(name) = line.strip_prefix(b"unset ") {
            task.env_remove(OsStr::from_bytes(name.trim_ascii()));
        }
    }
    Ok(())
}
