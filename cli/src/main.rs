//! The one binary: berth's own commands, and Slurm's by the name it is called under.
//!
//! Slurm's commands and job supervisors start thousands of times a second, so they are dispatched
//! before any argument parser, runtime or logger is built.

mod allocator;
mod audit;
mod cluster;
mod dashboard;
mod explain;
mod simulate;
mod slurm;
mod token;
mod watch;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use nix::sys::signal::{SigHandler, Signal, signal};

/// Takes the arguments after the command's name.
type Main = fn(Vec<OsString>) -> ExitCode;

/// Each is also a link in a cluster's `bin` directory.
const SLURM_COMMANDS: &[(&str, Main)] = &[
    ("sacct", slurm::sacct::main),
    ("sacctmgr", slurm::sacctmgr::main),
    ("salloc", slurm::salloc::main),
    ("sbatch", slurm::sbatch::main),
    ("scancel", slurm::scancel::main),
    ("scontrol", slurm::scontrol::main),
    ("sdiag", slurm::sdiag::main),
    ("seff", slurm::seff::main),
    ("sinfo", slurm::sinfo::main),
    ("sprio", slurm::sprio::main),
    ("squeue", slurm::squeue::main),
    ("sreport", slurm::sreport::main),
    ("srun", slurm::srun::main),
    ("sshare", slurm::sshare::main),
    ("sstat", slurm::sstat::main),
];

fn main() -> ExitCode {
    abort_on_panic();
    let mut args = env::args_os();
    let program = args.next().unwrap_or_default();
    let by_name = Path::new(&program).file_name().and_then(slurm_command);
    let word = if by_name.is_none() { args.next().unwrap_or_default() } else { OsString::new() };
    match by_name.or_else(|| slurm_command(&word)) {
        Some(main) => {
            end_quietly_on_closed_pipe();
            main(args.collect())
        }
        None if word == "shepherd" => berth_agent::shepherd(args.next()),
        None if word == "supervise" => berth_agent::supervise(),
        None if word == "task-hook" => berth_agent::task_hook(args.collect()),
        None => cluster::main(),
    }
}

fn slurm_command(name: &OsStr) -> Option<Main> {
    SLURM_COMMANDS.iter().find(|&&(known, _)| known == name).map(|&(_, main)| main)
}

/// Rust ignores SIGPIPE, which would make an error of `squeue | head`.
fn end_quietly_on_closed_pipe() {
    // SAFETY: the default action runs no code in this process.
    unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }.ok();
}

/// A daemon that has broken an invariant must stop, not limp on with one task missing. A hook does that in
/// tests too, and spares benchmarks the second build that `panic = "abort"` would cost them.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
