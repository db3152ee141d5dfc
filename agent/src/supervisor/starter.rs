//! The thread that starts scripts, and what it shares with the supervisor's main thread.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::{env, mem, thread};

use berth_proto as pb;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};

use super::login;
use super::script::{self, Step};
use crate::contain::Door;
use crate::launcher::{failure, node_fault};
use crate::spool;

// In place of the script's process id.
const NOT_YET: i32 = 0;
const ABANDONED: i32 = -1;

const SCRIPT_MODE: u32 = 0o500;

/// The start of one attempt.
pub struct Start {
    /// Without its script and environment, which only the starter needs.
    pub assignment: pb::Assignment,
    pub user: pb::User,
    pub door: Arc<Door>,
    /// Set when this starts no script, but the task epilog of the script that had this process id.
    pub after: Option<Pid>,
    pid: AtomicI32,
    /// Why the script's process gave up.
    failed: OnceLock<(Step, Errno)>,
    /// Why there is no such process.
    setback: OnceLock<pb::Exit>,
}

impl Start {
    /// The first act of the script's process. It may go on only if the start has not been abandoned.
    pub fn announce(&self, pid: Pid) -> bool {
        self.pid.compare_exchange(NOT_YET, pid.as_raw(), SeqCst, SeqCst).is_ok()
    }

    /// The script's process, or else `None` and a promise that the script will never run.
    pub fn script_or_abandon(&self) -> Option<Pid> {
        self.pid
            .compare_exchange(NOT_YET, ABANDONED, SeqCst, SeqCst)
            .err()
            .filter(|&pid| pid > 0)
            .map(Pid::from_raw)
    }

    pub fn script(&self) -> Option<Pid> {
        Some(self.pid.load(SeqCst)).filter(|&pid| pid > 0).map(Pid::from_raw)
    }

    /// Safe in the script's process: with one writer, and readers that never wait, there is no lock to hold.
    pub fn fail(&self, step: Step, cause: Errno) {
        self.failed.set((step, cause)).ok();
    }

    pub fn failure(&self) -> Option<pb::Exit> {
        self.failed.get().map(|&(step, cause)| step.failure(&self.assignment, &self.user, cause))
    }

    pub fn setback(&self) -> Option<&pb::Exit> {
        self.setback.get()
    }
}

struct Work {
    start: Arc<Start>,
    script: Vec<u8>,
    environment: Vec<u8>,
}

pub struct Starter(mpsc::SyncSender<Work>);

impl Starter {
    pub fn new() -> io::Result<Self> {
        let path = env::current_dir()?.join(spool::SCRIPT);
        let (sender, receiver) = mpsc::sync_channel::<Work>(1);
        let mut file = ScriptFile { path, owner: None };
        thread::Builder::new().spawn(move || {
            for work in receiver {
                let start = work.start.clone();
                if let Err(exit) = launch(work, &mut file) {
                    start.setback.set(*exit).ok();
                    // Wakes the main thread, as the end of the script would have.
                    kill(Pid::this(), Signal::SIGCHLD).ok();
                }
            }
        })?;
        Ok(Self(sender))
    }

    pub fn start(&self, mut assignment: pb::Assignment, door: Arc<Door>, after: Option<Pid>) -> Arc<Start> {
        let (script, environment) =
            (mem::take(&mut assignment.script), mem::take(&mut assignment.environment));
        // With no user named, nobody can be become.
        let user = assignment.user.take().unwrap_or(pb::User { uid: u32::MAX, ..Default::default() });
        let pid = AtomicI32::new(NOT_YET);
        let start = Arc::new(Start {
            assignment,
            user,
            door,
            after,
            pid,
            failed: OnceLock::new(),
            setback: OnceLock::new(),
        });
        if self.0.send(Work { start: start.clone(), script, environment }).is_err() {
            start.setback.set(node_fault("the supervisor can start no more jobs")).ok();
        }
        start
    }
}

fn launch(work: Work, file: &mut ScriptFile) -> Result<(), Box<pb::Exit>> {
    let Work { start, script, mut environment } = work;
    if start.after.is_none() {
        file.hold(&script, start.user.uid)
            .map_err(|error| node_fault(format_args!("cannot write {}: {error}", file.path.display())))?;
    }
    drop(script);
    if start.assignment.login_environment {
        login::complete(&mut environment, &start);
    }
    script::spawn(&start, &file.path, &environment).map_err(|error| {
        // What the kernel refuses is the node's fault. The rest is a NUL in the job's own words.
        let cause = format!("cannot start the script: {error}");
        if error.raw_os_error().is_some() { node_fault(cause) } else { failure(cause) }
    })?;
    match start.pid.load(SeqCst) {
        NOT_YET => Err(failure("the script's process was killed at birth").into()),
        _ => Ok(()),
    }
}

/// The slot's copy of the script, which only the job's user can read.
struct ScriptFile {
    path: PathBuf,
    owner: Option<u32>,
}

impl ScriptFile {
    /// The tasks of an array share one file. Any other script gets a new one, since the last owner may
    /// have kept a link to theirs.
    fn hold(&mut self, script: &[u8], uid: u32) -> io::Result<()> {
        if self.owner == Some(uid) && is_intact(&self.path, script) {
            return Ok(());
        }
        self.owner = None;
        fs::remove_file(&self.path).ok();
        let mut file = OpenOptions::new().write(true).create_new(true).mode(SCRIPT_MODE).open(&self.path)?;
        file.write_all(script)?;
        file.set_permissions(Permissions::from_mode(SCRIPT_MODE))?;
        if geteuid().is_root() {
            fchown(&file, Some(uid), None)?;
        }
        self.owner = Some(uid);
        Ok(())
    }
}

/// The last job owned the file, and may have changed it.
fn is_intact(path: &Path, script: &[u8]) -> bool {
    let looks_so =
        |found: fs::Metadata| found.mode() & 0o7777 == SCRIPT_MODE && found.len() == script.len() as u64;
    fs::metadata(path).is_ok_and(looks_so) && fs::read(path).is_ok_and(|found| found == script)
}
