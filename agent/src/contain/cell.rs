//! The processes of one batch script or step, as their supervisor handles them.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, mem};

use berth_proto as pb;
use nix::sched::CpuSet;
use nix::unistd::{Pid, getpgrp};

use super::cgroup::{Cgroup, Tracker};
use super::{Door, scratch};
use crate::processes::{self, Process};

/// KILL is repeated, since a process may fork between being found and being killed. The pause grows
/// for a process that will not die.
const MIN_KILL_PAUSE: Duration = Duration::from_millis(10);
const MAX_KILL_PAUSE: Duration = Duration::from_secs(2);
/// Memory is sampled at intervals of a quarter of the job's age, within these bounds.
const MIN_SAMPLE_PAUSE: Duration = Duration::from_millis(500);
const MAX_SAMPLE_PAUSE: Duration = Duration::from_secs(30);

/// Dropping it removes its cgroups.
pub struct Cell {
    cgroup: Cgroup,
    made: Instant,
    /// Of the processes that have been reaped, but for the peaks, which are of all.
    user: Duration,
    system: Duration,
    peak_kb: u64,
    largest_kb: u64,
    /// The supervisor's, from the first sample on.
    own_peak_kb: u64,
    sample_at: Instant,
    frozen: bool,
    /// When KILL is first sent, and when next.
    kill_at: Option<(Instant, Instant)>,
    kill_pause: Duration,
}

impl Cell {
    /// What a cell with these bounds leaves if its supervisor dies. The directories are the whole job's.
    pub fn traces(bounds: &pb::Confinement) -> pb::Traces {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        pb::Traces {
            cgroups: Cgroup::plan(bounds).directories().map(text).collect(),
            directories: scratch::homes(bounds).iter().map(|(home, _)| text(home)).collect(),
        }
    }

    /// A failure is the node's, never the job's.
    pub fn new(bounds: &pb::Confinement) -> io::Result<(Self, Door)> {
        let now = Instant::now();
        let cell = Self {
            cgroup: Cgroup::plan(bounds),
            made: now,
            user: Duration::ZERO,
            system: Duration::ZERO,
            peak_kb: 0,
            largest_kb: 0,
            own_peak_kb: 0,
            sample_at: now + MIN_SAMPLE_PAUSE,
            frozen: false,
            kill_at: None,
            kill_pause: MIN_KILL_PAUSE,
        };
        let mut cpus = CpuSet::new();
        let is_bound =
            !bounds.cpus.is_empty() && bounds.cpus.iter().all(|&cpu| cpus.set(cpu as usize).is_ok());
        let door = Door {
            cgroups: cell.cgroup.make(bounds)?,
            affinity: (is_bound && !cell.cgroup.has_cpuset()).then_some(cpus),
            binds: scratch::make(bounds)?,
            limits: bounds.limits.clone(),
        };
        Ok((cell, door))
    }

    /// Removes a job's private directories, once none of its processes is left on the node.
    pub fn remove_directories(traces: &pb::Traces) -> io::Result<()> {
        traces.directories.iter().map(|home| scratch::remove(home.as_ref())).fold(Ok(()), Result::and)
    }

    fn processes(&self) -> Vec<Process> {
        match self.cgroup.tracker() {
            Some(tracker) => tracker.members().into_iter().filter_map(Process::read).collect(),
            None => processes::descendants(),
        }
    }

    /// Sends a signal to every process, once.
    pub fn signal(&self, signal: i32) {
        send(&self.processes(), signal);
    }

    pub fn freeze(&mut self, frozen: bool) {
        if mem::replace(&mut self.frozen, frozen) != frozen
            && self.cgroup.tracker().is_none_or(|tracker| tracker.freeze(frozen).is_err())
        {
            self.signal(if frozen { libc::SIGSTOP } else { libc::SIGCONT });
        }
    }

    /// Sends TERM to every process, and KILL to those that are left after `grace`.
    pub fn terminate(&mut self, grace: Duration) {
        self.freeze(false);
        let all = self.processes();
        send(&all, libc::SIGCONT);
        send(&all, libc::SIGTERM);
        self.kill_after(grace);
    }

    /// Has [`Self::tend`] kill every process from then on, unless a time for that is set already.
    pub fn kill_after(&mut self, grace: Duration) {
        let time = Instant::now() + grace;
        self.kill_at.get_or_insert((time, time));
    }

    /// Calls off the killing, so that an emptied cell can take another process.
    pub fn reopen(&mut self) {
        (self.kill_at, self.kill_pause) = (None, MIN_KILL_PAUSE);
    }

    /// When [`Self::tend`] is next due.
    pub fn deadline(&self) -> Instant {
        self.kill_at.map_or(self.sample_at, |(_, next)| next.min(self.sample_at))
    }

    /// Samples and kills, if either is due.
    pub fn tend(&mut self) {
        let now = Instant::now();
        if self.sample_at <= now {
            self.measure();
            self.sample_at = now + ((now - self.made) / 4).clamp(MIN_SAMPLE_PAUSE, MAX_SAMPLE_PAUSE);
        }
        let Some((first, next)) = self.kill_at.filter(|&(_, next)| next <= now) else { return };
        let tracker = self.cgroup.tracker().inspect(Tracker::kill);
        // What outlives that has left the cgroup, or will not die.
        if tracker.is_none() || next > first {
            send(&processes::descendants(), libc::SIGKILL);
        }
        self.kill_at = Some((first, Instant::now() + self.kill_pause));
        self.kill_pause = (self.kill_pause * 2).min(MAX_KILL_PAUSE);
    }

    /// Names a process that has outlived KILL by more than `patience`.
    pub fn survivor(&self, patience: Duration) -> Option<String> {
        self.kill_at.filter(|(first, _)| first.elapsed() > patience)?;
        let pid = processes::descendants().first()?.pid;
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        Some(format!("{pid} ({})", name.trim_ascii().escape_ascii()))
    }

    /// Collects the children that have ended, each with its wait status. Returns whether any is left.
    pub fn reap(&mut self, mut ended: impl FnMut(Pid, i32)) -> bool {
        let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        loop {
            // SAFETY: zeroes are a valid `rusage`.
            let (mut status, mut used) = (0, unsafe { mem::zeroed::<libc::rusage>() });
            // SAFETY: the call writes only these two. (nix cannot report a death by a real-time signal.)
            match unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut used) } {
                ..0 => return false,
                0 => return true,
                pid => ended(Pid::from_raw(pid), status),
            }
            self.user += time(used.ru_utime);
            self.system += time(used.ru_stime);
            // A child is born with its supervisor's peak, so up to that figure a sample knows better.
            if used.ru_maxrss as u64 > self.own_peak_kb {
                self.largest_kb = self.largest_kb.max(used.ru_maxrss as u64);
            }
        }
    }

    /// What has been used so far, with a look at the processes that still run.
    pub fn measure(&mut self) -> pb::Usage {
        if self.own_peak_kb == 0 {
            self.own_peak_kb = processes::figure_kb("/proc/self/status".as_ref(), "VmHWM:").unwrap_or(0);
        }
        let all = self.processes();
        let total = |part: fn(&pb::Usage) -> u64| all.iter().map(|process| part(&process.used)).sum::<u64>();
        let resident_kb =
            self.cgroup.resident_bytes().map_or(total(|used| used.peak_kb), |bytes| bytes >> 10);
        self.peak_kb = self.peak_kb.max(resident_kb);
        self.largest_kb = all.iter().map(|process| process.used.peak_kb).fold(self.largest_kb, u64::max);
        let reaped = self.usage();
        pb::Usage {
            user_ms: reaped.user_ms + total(|used| used.user_ms),
            system_ms: reaped.system_ms + total(|used| used.system_ms),
            ..reaped
        }
    }

    /// What has been used, once every process is reaped.
    pub fn usage(&self) -> pb::Usage {
        let [user_ms, system_ms] = [self.user, self.system].map(|time| time.as_millis() as u64);
        pb::Usage {
            user_ms,
            system_ms,
            peak_kb: self.peak_kb.max(self.largest_kb),
            largest_kb: self.largest_kb,
        }
    }

    /// How many processes the kernel has killed for want of memory.
    pub fn oom_kills(&self) -> u32 {
        self.cgroup.oom_kills().try_into().unwrap_or(u32::MAX)
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        // The job's own stays while another step is in it.
        self.cgroup.directories().for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

/// By process group, which reaches even a child that is being forked. No group has members outside the
/// cell but the supervisor's, which a new process has yet to leave.
fn send(all: &[Process], signal: i32) {
    let own = getpgrp();
    let target = |process: &Process| match process.group.as_raw() {
        group if group <= 1 || process.group == own => process.pid.as_raw(),
        group => -group,
    };
    for target in all.iter().map(target).collect::<BTreeSet<_>>() {
        // SAFETY: the call touches no memory. (nix cannot send a real-time signal.)
        unsafe { libc::kill(target, signal) };
    }
}

/// Kills what is in the cell of a dead supervisor.
pub fn kill(traces: &pb::Traces) {
    traces.cgroups.first().inspect(|dir| Tracker(dir.as_ref()).kill());
}

/// Removes what a dead supervisor has left, unless processes are still in its cell.
pub fn clear(traces: &pb::Traces) -> bool {
    if traces.cgroups.first().is_some_and(|dir| !Tracker(dir.as_ref()).members().is_empty()) {
        return false;
    }
    traces.cgroups.iter().for_each(|dir| drop(fs::remove_dir(dir)));
    if let Err(error) = Cell::remove_directories(traces) {
        tracing::warn!("{error}");
    }
    true
}
