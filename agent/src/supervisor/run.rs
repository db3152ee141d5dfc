//! A batch script in its cell, from its start until its last process has ended.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_proto as pb;
use nix::unistd::Pid;

use super::clock::Clock;
use super::job::Reason;
use super::note;
use super::starter::{Start, Starter};
use crate::contain::Cell;

/// How often to look whether the script has a process yet, while a signal waits for it.
const RETRY: Duration = Duration::from_millis(20);
/// How long what a script or a task leaves behind may take to end by itself, as the `tee` of
/// `exec > >(tee log)` does once it has written all.
pub const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Run {
    pub cell: Cell,
    start: Arc<Start>,
    /// The task epilog, until it is started.
    epilog: Option<pb::Assignment>,
    began: Instant,
    clock: Clock,
    /// The script's warning, until it has had one.
    warning: Option<pb::Warning>,
    /// The serial of the last signal delivered.
    delivered: u32,
    retry_at: Option<Instant>,
    stopped_for: Option<Reason>,
    abandoned: bool,
    /// How the script ended.
    exit: Option<pb::Exit>,
    /// The process that `start` stands for has ended.
    is_over: bool,
    /// Counted once the script and all that it left are gone.
    oom_kills: Option<u32>,
}

impl Run {
    pub fn start(mut assignment: pb::Assignment, starter: &Starter) -> io::Result<Self> {
        let (cell, door) = Cell::new(&assignment.confinement.take().unwrap_or_default())?;
        let has_epilog = assignment.hooks.as_ref().is_some_and(|hooks| !hooks.task_epilog.is_empty());
        Ok(Self {
            cell,
            epilog: has_epilog.then(|| pb::Assignment {
                script: Vec::new(),
                append: true,
                ..assignment.clone()
            }),
            began: Instant::now(),
            clock: Clock::start(assignment.time_limit_s),
            warning: assignment.warning.filter(|warning| warning.to_script),
            start: starter.start(assignment, door.into(), None),
            delivered: 0,
            retry_at: None,
            stopped_for: None,
            abandoned: false,
            exit: None,
            is_over: false,
            oom_kills: None,
        })
    }

    pub fn set_time_limit(&mut self, limit_s: u32) {
        self.clock.limit_s = limit_s;
    }

    fn is_live(&self) -> bool {
        self.stopped_for.is_none() && self.exit.is_none()
    }

    fn warning_at(&self) -> Option<Instant> {
        self.clock.warning_at(self.warning.as_ref()?)
    }

    pub fn deadline(&self) -> Instant {
        let own = [self.clock.limit_at(), self.retry_at.or(self.warning_at())];
        own.into_iter().flatten().filter(|_| self.is_live()).fold(self.cell.deadline(), Instant::min)
    }

    pub fn was_abandoned(&self) -> bool {
        self.abandoned
    }

    /// Sends TERM to every process, and sets the time for KILL.
    pub fn stop(&mut self, reason: Reason) {
        self.reap();
        if !self.is_live() {
            return;
        }
        if self.start.script_or_abandon().is_some() {
            note::stopped(&self.start, &reason);
            self.cell.terminate(Duration::from_secs(self.start.assignment.kill_wait_s.into()));
        } else {
            (self.abandoned, self.epilog) = (true, None);
            self.end(pb::Exit { signal: libc::SIGTERM as u32, ..Default::default() });
        }
        self.stopped_for = Some(reason);
    }

    /// Does what is due. Returns the result once no process is left.
    pub fn advance(&mut self, control: &pb::Control, starter: &Starter) -> Option<pb::Exit> {
        if self.clock.limit_at().is_some_and(|limit| limit <= Instant::now()) {
            self.stop(Reason::TimeLimit);
        }
        if self.is_empty() {
            match self.epilog.take().zip(self.start.script()) {
                Some((assignment, script)) => self.start_epilog(assignment, script, starter),
                None => return Some(self.result()),
            }
        }
        if self.is_live() {
            self.obey(control);
        }
        self.cell.tend();
        None
    }

    fn is_empty(&mut self) -> bool {
        if self.reap() || !self.is_over {
            return false;
        }
        if self.oom_kills.is_none() && *self.oom_kills.insert(self.cell.oom_kills()) > 0 {
            note::out_of_memory(&self.start, self.oom_kills.unwrap_or(0));
            // The process that writes the note is one more to wait for.
            return !self.reap();
        }
        true
    }

    fn obey(&mut self, control: &pb::Control) {
        let is_due = self.warning_at().is_some_and(|time| time <= Instant::now());
        let Some(script) = self.start.script() else {
            let waits = is_due || control.suspended || !control.signals.is_empty();
            self.retry_at = waits.then(|| Instant::now() + RETRY);
            return;
        };
        self.retry_at = None;
        self.clock.pause(control.suspended);
        self.cell.freeze(control.suspended);
        // SAFETY: the call touches no memory, and the script has not been reaped.
        let tell_script = |number: u32| unsafe { libc::kill(script.as_raw(), number as i32) };
        if let Some(warning) = self.warning.take_if(|_| is_due) {
            tell_script(warning.signal);
        }
        let is_step = self.start.assignment.attempt.is_some_and(|attempt| attempt.step.is_some());
        for signal in &control.signals {
            if signal.serial <= self.delivered {
                continue;
            }
            self.delivered = signal.serial;
            match signal.reach() {
                // An allocation has no script, and its shepherd must outlive any signal.
                _ if self.start.assignment.shepherd && !is_step => {}
                pb::Reach::Steps if is_step => self.cell.signal(signal.number as i32),
                pb::Reach::Script if is_step => {}
                pb::Reach::Script if !signal.message.is_empty() => {
                    note::message(&self.start, &signal.message)
                }
                pb::Reach::Script if !signal.is_warning || self.warning.take().is_some() => {
                    tell_script(signal.number);
                }
                pb::Reach::All => self.cell.signal(signal.number as i32),
                pb::Reach::Script | pb::Reach::Steps => {}
            }
        }
    }

    /// The epilog has its own time limit, and the cell's is for the file system that holds it up.
    fn start_epilog(&mut self, assignment: pb::Assignment, script: Pid, starter: &Starter) {
        let limit_s = assignment.hooks.as_ref().map_or(0, |hooks| hooks.time_limit_s);
        self.cell.reopen();
        self.cell.kill_after(Duration::from_secs(u64::from(limit_s) + 1));
        self.start = starter.start(assignment, self.start.door.clone(), Some(script));
        self.is_over = false;
    }

    fn result(&mut self) -> pb::Exit {
        pb::Exit {
            timed_out: matches!(self.stopped_for, Some(Reason::TimeLimit)),
            lost: matches!(self.stopped_for, Some(Reason::Shutdown)),
            usage: Some(self.cell.usage()),
            oom_kills: self.oom_kills.unwrap_or(0),
            ..self.exit.take().unwrap_or_default()
        }
    }

    /// Returns whether any process is left.
    fn reap(&mut self) -> bool {
        let (start, mut ended) = (&self.start, None);
        let children_remain = self.cell.reap(|pid, status| {
            if start.script() == Some(pid) {
                ended = Some(start.failure().unwrap_or(exit_of(status)));
            }
        });
        // A shepherd has waited for its tasks' children already.
        if ended.is_some() && self.exit.is_none() && !start.assignment.shepherd {
            self.cell.kill_after(LAST_WORDS);
        }
        if let Some(exit) = ended.or(start.setback().cloned()).filter(|_| !self.is_over) {
            self.end(exit);
        }
        children_remain
    }

    /// Whatever is left behind is killed at once, unless it has been given time.
    fn end(&mut self, exit: pb::Exit) {
        if self.exit.is_some() {
            self.cell.reopen();
        }
        self.exit.get_or_insert(pb::Exit { run_ms: self.began.elapsed().as_millis() as u64, ..exit });
        self.cell.kill_after(Duration::ZERO);
        self.is_over = true;
    }
}

pub fn exit_of(status: i32) -> pb::Exit {
    if libc::WIFSIGNALED(status) {
        pb::Exit { signal: libc::WTERMSIG(status) as u32, ..Default::default() }
    } else {
        pb::Exit { code: libc::WEXITSTATUS(status) as u32, ..Default::default() }
    }
}
