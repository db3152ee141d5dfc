//! Finds a job's processes in `/proc`: as descendants of their supervisor, or by its mark if it is dead.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{fmt, fs, ptr, thread};

use berth_proto as pb;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, SysconfVar, sysconf};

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

    /// Takes any mark off this process. Only makes system calls.
    pub fn shed() -> nix::Result<()> {
        let (_, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
        set_limit(Pid::this(), Resource::RLIMIT_LOCKS, (hard, hard))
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

/// From a file of `/proc` with lines such as `MemTotal: 8 kB`.
pub fn figure_kb(file: &std::path::Path, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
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
    /// With the time of the children that it has waited for, and its resident memory now as the peak.
    pub used: pb::Usage,
}

impl Process {
    /// `None` for a process that has ended.
    pub fn read(pid: Pid) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        // The name comes before these fields, and may hold any byte.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let mut fields = fields.split_whitespace();
        let state = fields.next()?;
        let mut number = |skip| fields.nth(skip)?.parse::<u64>().ok();
        let (parent, group) = (number(0)? as i32, number(0)? as i32);
        let [user, system, children_user, children_system] = [number(8)?, number(0)?, number(0)?, number(0)?];
        let (threads, pages) = (number(2)?, number(3)?);
        let constant = |name| sysconf(name).ok().flatten().unwrap_or(1).max(1) as u64;
        let ms = |ticks: u64| ticks * 1000 / constant(SysconfVar::CLK_TCK);
        let used = pb::Usage {
            user_ms: ms(user + children_user),
            system_ms: ms(system + children_system),
            peak_kb: (pages * constant(SysconfVar::PAGE_SIZE)) >> 10,
            largest_kb: 0,
        };
        // A process whose first thread has ended looks like a zombie while its others run.
        (state != "Z" || threads > 1).then_some(Self {
            pid,
            parent: Pid::from_raw(parent),
            group: Pid::from_raw(group),
            used,
        })
    }
}

fn all() -> Vec<Process> {
    let read = |entry: fs::DirEntry| Process::read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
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
            let fields = format!(") {state} 7 8 8 0 -1 0 0 0 0 0 100 20 300 40 20 0 {threads} 0 1 9 0\n");
            [b"9 (a\xff) Z 1 1", fields.as_bytes()].concat()
        };
        let used = pb::Usage { user_ms: 4000, system_ms: 600, ..Default::default() };
        let found = Some(Process { pid, parent: Pid::from_raw(7), group: Pid::from_raw(8), used });
        assert_eq!(Process::parse(pid, &stat("S", 1)), found);
        assert_eq!(Process::parse(pid, &stat("Z", 2)), found);
        assert_eq!(Process::parse(pid, &stat("Z", 1)), None);
    }
}
