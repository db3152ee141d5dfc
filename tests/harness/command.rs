//! Running commands, and waiting for what they should bring about.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::fcntl::{OFlag, open};
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");

/// Only a failing test waits this long, so it is generous to a loaded machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// Variables that would change what the commands do or print.
const AMBIENT: [&str; 12] = [
    "SREPORT_",
    "BERTH_",
    "SLURM_",
    "SLURMD_",
    "SBATCH_",
    "SRUN_",
    "SALLOC_",
    "SQUEUE_",
    "SINFO_",
    "SACCT_",
    "SCANCEL_",
    "SCONTROL_",
];

/// `program`, out of reach of any cluster that the caller's shell is set up for.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if AMBIENT.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) && name != "BERTH_LOG" {
            command.env_remove(name);
        }
    }
    command.env("LC_ALL", "C").env("BERTH_SOCKET", "/dev/null/no-cluster").stdin(Stdio::null());
    command
}

/// The binary, with no cluster.
pub fn berth() -> Command {
    isolated(BERTH)
}

pub trait Run {
    /// Runs a command that must succeed and print no error. Returns its output.
    fn succeeds(&mut self) -> String;
    /// Runs a command that must fail with one line of error and no output. Returns that line.
    fn fails(&mut self) -> String;
}

impl Run for Command {
    #[track_caller]
    fn succeeds(&mut self) -> String {
        let output = self.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{}: {output:?}", title(self));
        String::from_utf8_lossy(&output.stdout).into()
    }

    #[track_caller]
    fn fails(&mut self) -> String {
        let output = self.output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        let refused = matches!(output.status.code(), Some(1 | 2));
        assert!(
            refused && output.stdout.is_empty() && error.lines().count() == 1,
            "{}: {output:?}",
            title(self)
        );
        error.trim_end().into()
    }
}

fn title(command: &Command) -> String {
    format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>())
}

/// Waits until `holds` does.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Says that a test cannot run here. Unlike `eprintln!`, this shows even when the test passes.
pub fn skip(what: &str, why: &str) {
    io::stderr().write_all(format!("skipped {what}: {why}\n").as_bytes()).unwrap();
}

/// What a person would read, and the terminal to give a command.
pub fn terminal() -> (PtyMaster, OwnedFd) {
    // openpty would leak its descriptors into the processes of other tests.
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let screen = posix_openpt(flags).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let terminal = open(ptsname_r(&screen).unwrap().as_str(), flags, Mode::empty()).unwrap();
    (screen, terminal)
}
