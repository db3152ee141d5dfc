//! One attempt in its supervisor's care, from its start until its last process has ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_proto as pb;
use nix::sys::signal::{Signal, killpg};

use super::note;
use super::starter::{Start, Starter};
use crate::launcher::{failure, time_limit_at};
use crate::processes;

/// KILL is repeated, since a process may fork between being found and being killed. The pause grows
/// for a process that will not die.
const MIN_KILL_PAUSE: Duration = Duration::from_millis(10);
const MAX_KILL_PAUSE: Duration = Duration::from_secs(2);

pub enum Reason {
    Ordered(Option<pb::Verdict>),
    TimeLimit,
    /// The supervisor itself was told to end.
    Shutdown,
}

pub struct Job {
    start: Arc<Start>,
    began: Instant,
    time_limit: Option<Instant>,
    stopped_for: Option<Reason>,
    abandoned: bool,
    kill_at: Option<Instant>,
    kill_pause: Duration,
    /// How the script ended.
    exit: Option<pb::Exit>,
}

impl Job {
    pub fn start(assignment: pb::Assignment, starter: &Starter) -> Self {
        let began = Instant::now();
        Self {
            began,
            time_limit: time_limit_at(began, assignment.time_limit_s),
            start: starter.start(assignment),
            stopped_for: None,
            abandoned: false,
            kill_at: None,
            kill_pause: MIN_KILL_PAUSE,
            exit: None,
        }
    }

    pub fn set_time_limit(&mut self, limit_s: u32) {
        self.time_limit = time_limit_at(self.began, limit_s);
    }

    /// When [`Self::advance`] must be called, if no child ends before.
    pub fn deadline(&self) -> Option<Instant> {
        self.kill_at.or(self.time_limit)
    }

    pub fn was_abandoned(&self) -> bool {
        self.abandoned
    }

    /// Sends TERM to every process, and sets the time for KILL.
    pub fn stop(&mut self, reason: Reason) {
        self.reap();
        if self.stopped_for.is_some() || self.exit.is_some() {
            return;
        }
        match self.start.script_or_abandon() {
            Some(script) => {
                note::write(&self.start, &reason);
                for signal in [Signal::SIGCONT, Signal::SIGTERM] {
                    // Signalling the group reaches even a child that is being forked.
                    let group = killpg(script, signal).is_ok().then_some(script);
                    let all = processes::descendants();
                    processes::signal(all.iter().filter(|process| Some(process.group) != group), signal);
                }
                self.kill_at =
                    Some(Instant::now() + Duration::from_secs(self.start.assignment.kill_wait_s.into()));
            }
            None => {
                self.abandoned = true;
                self.end(pb::Exit { signal: Signal::SIGTERM as u32, ..Default::default() });
            }
        }
        self.stopped_for = Some(reason);
    }

    /// Does what is due. Returns the result once no process is left.
    pub fn advance(&mut self) -> Option<pb::Exit> {
        if self.time_limit.is_some_and(|limit| limit <= Instant::now()) {
            self.stop(Reason::TimeLimit);
        }
        let children_remain = self.reap();
        if !children_remain && let Some(exit) = self.exit.take() {
            let timed_out = matches!(self.stopped_for, Some(Reason::TimeLimit));
            return Some(pb::Exit {
                timed_out,
                lost: matches!(self.stopped_for, Some(Reason::Shutdown)),
                ..exit
            });
        }
        if self.kill_at.is_some_and(|time| time <= Instant::now()) {
            let all = processes::descendants();
            // By group as well: a process that keeps forking and exiting outruns any search.
            for process in &all {
                if process.group != nix::unistd::getpgrp() {
                    killpg(process.group, Signal::SIGKILL).ok();
                }
            }
            processes::signal(&all, Signal::SIGKILL);
            self.kill_at = Some(Instant::now() + self.kill_pause);
            self.kill_pause = (self.kill_pause * 2).min(MAX_KILL_PAUSE);
        }
        None
    }

    /// Collects the children that have ended, and returns whether any is left. Orphans become children
    /// of the supervisor, so with no child there is no descendant.
    fn reap(&mut self) -> bool {
        let children_remain = loop {
            let mut status = 0;
            // SAFETY: the call only writes `status`. (nix cannot report a death by a real-time signal.)
            match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) } {
                ..0 => break false,
                0 => break true,
                pid if self.start.is_script(pid) => self.end(self.start.failure().unwrap_or(exit_of(status))),
                _ => {}
            }
        };
        if let Some(cause) = self.start.setback() {
            self.end(failure(cause));
        }
        children_remain
    }

    /// Unless the job is being stopped, whatever the script leaves behind is killed at once.
    fn end(&mut self, exit: pb::Exit) {
        self.exit.get_or_insert(pb::Exit { run_ms: self.began.elapsed().as_millis() as u64, ..exit });
        self.kill_at.get_or_insert_with(Instant::now);
    }
}

fn exit_of(status: i32) -> pb::Exit {
    if libc::WIFSIGNALED(status) {
        pb::Exit { signal: libc::WTERMSIG(status) as u32, ..Default::default() }
    } else {
        pb::Exit { code: libc::WEXITSTATUS(status) as u32, ..Default::default() }
    }
}
