//! Finds a job's processes in `/proc`: as descendants of their supervisor, or by its mark if it is dead.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{fmt, fs, ptr, thread};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const RESCAN: Duration = Duration::from_millis(10);

/// A number that a supervisor and all its descendants carry, through `setsid`, `exec` and a cleared
/// environment. It is their soft limit on file locks, which Linux inherits but has not enforced since 2.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark(u64);

impl Mark {
    /// Far above any limit set in earnest, and below "unlimited".
    pub fn from_random(bits: u64) -> Self {
        Self(bits >> 2 | 1 << 62)
    }

    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().filter(|bits| bits >> 62 == 1).map(Self)
    }

    pub fn put_on(self, child: Pid) -> nix::Result<()> {
        let (_, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
        set_limit(child, Resource::RLIMIT_LOCKS, (self.0, hard))
    }

    fn of(pid: Pid) -> Option<Self> {
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        let line = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
        line.split_whitespace().next()?.parse().ok().map(Self)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

pub fn set_limit(pid: Pid, resource: Resource, (soft, hard): (u64, u64)) -> nix::Result<()> {
    let limit = libc::rlimit { rlim_cur: soft, rlim_max: hard };
    // SAFETY: the call only reads `limit`.
    Errno::result(unsafe { libc::prlimit(pid.as_raw(), resource as _, &limit, ptr::null_mut()) }).map(drop)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    pub pid: Pid,
    parent: Pid,
    pub group: Pid,
}

impl Process {
    /// `None` for a process that has ended.
    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        // The name comes before these fields, and may hold any byte.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let mut fields = fields.split_whitespace();
        let state = fields.next()?;
        let mut number = |skip| fields.nth(skip)?.parse().ok();
        let (parent, group, threads) = (number(0)?, number(0)?, number(14)?);
        // A process whose first thread has ended looks like a zombie while its others run.
        (state != "Z" || threads > 1).then_some(Self {
            pid,
            parent: Pid::from_raw(parent),
            group: Pid::from_raw(group),
        })
    }
}

fn all() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        Process::parse(pid, &fs::read(entry.path().join("stat")).ok()?)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

/// `family` and all its descendants, parents first.
fn with_descendants(mut family: Vec<Process>, all: &[Process]) -> Vec<Process> {
    let known: HashSet<Pid> = family.iter().map(|process| process.pid).collect();
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in all.iter().filter(|process| !known.contains(&process.pid)) {
        children.entry(process.parent).or_default().push(*process);
    }
    let mut next = 0;
    while let Some(process) = family.get(next) {
        family.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    family
}

/// The descendants of this process, parents first.
pub fn descendants() -> Vec<Process> {
    let (all, this) = (all(), Pid::this());
    with_descendants(all.iter().copied().filter(|process| process.parent == this).collect(), &all)
}

/// The marked processes whose parents are not: supervisors, and the orphans of dead ones.
fn eldest_marked(marks: &[Mark], all: &[Process]) -> Vec<Process> {
    let is_marked = |process: &&Process| Mark::of(process.pid).is_some_and(|mark| marks.contains(&mark));
    let marked: HashMap<Pid, Process> =
        all.iter().filter(is_marked).map(|process| (process.pid, *process)).collect();
    marked.values().copied().filter(|process| !marked.contains_key(&process.parent)).collect()
}

pub fn signal<'a>(processes: impl IntoIterator<Item = &'a Process>, signal: Signal) {
    for process in processes {
        // It may have ended since it was found.
        kill(process.pid, signal).ok();
    }
}

/// Sends TERM to the supervisors with these marks, and gives them `patience` to end their jobs.
pub fn ask_to_end(marks: &[Mark], patience: Duration) {
    let began = Instant::now();
    signal(&eldest_marked(marks, &all()), Signal::SIGTERM);
    while began.elapsed() < patience && !eldest_marked(marks, &all()).is_empty() {
        thread::sleep(RESCAN);
    }
}

/// Kills the processes with these marks, and their descendants. Returns whether all ended in time.
pub fn kill_marked(marks: &[Mark], patience: Duration) -> bool {
    let began = Instant::now();
    loop {
        let all = all();
        let family = with_descendants(eldest_marked(marks, &all), &all);
        if family.is_empty() || began.elapsed() > patience {
            return family.is_empty();
        }
        signal(&family, Signal::SIGKILL);
        thread::sleep(RESCAN);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name_or_a_dead_first_thread() {
        let pid = Pid::from_raw(9);
        let stat = |state: &str, threads: u32| {
            let fields = format!(") {state} 7 8 8 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 1\n");
            [b"9 (a\xff) Z 1 1", fields.as_bytes()].concat()
        };
        let found = Some(Process { pid, parent: Pid::from_raw(7), group: Pid::from_raw(8) });
        assert_eq!(Process::parse(pid, &stat("S", 1)), found);
        assert_eq!(Process::parse(pid, &stat("Z", 2)), found);
        assert_eq!(Process::parse(pid, &stat("Z", 1)), None);
    }
}
