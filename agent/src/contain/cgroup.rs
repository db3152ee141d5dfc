//! The cgroups of one batch script or step, in either version.
//!
//! In the unified hierarchy, and for memory in version 1, a step's cgroup lies in its job's, whose limit
//! all the job's steps share. The other controllers need no such sum, and save a directory.

use std::fmt::Display;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use berth_proto as pb;
use nix::unistd::Pid;

use super::devices;

#[derive(Default)]
pub struct Cgroup {
    is_unified: bool,
    /// The one that lists, freezes and kills.
    tracker: Option<PathBuf>,
    memory: Option<PathBuf>,
    cpuset: Option<PathBuf>,
    devices: Option<PathBuf>,
}

fn at<T>(path: &Path, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

fn open(dir: &Path, file: &str) -> io::Result<File> {
    let path = dir.join(file);
    at(&path, OpenOptions::new().write(true).open(&path))
}

pub fn set(dir: &Path, file: &str, value: impl Display) -> io::Result<()> {
    at(&dir.join(file), open(dir, file)?.write_all(value.to_string().as_bytes()))
}

/// For files that only a kernel which accounts for swap has.
fn set_if_present(dir: &Path, file: &str, value: u64) -> io::Result<()> {
    set(dir, file, value)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// The sum of some entries in a file of `name number` lines.
fn sum(dir: &Path, file: &str, names: &[&str]) -> Option<u64> {
    let text = fs::read_to_string(dir.join(file)).ok()?;
    let entries =
        text.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| names.contains(name));
    Some(entries.filter_map(|(_, number)| number.parse::<u64>().ok()).sum())
}

/// Makes a step's cgroup in its job's, which another step may be making or removing at this moment.
fn make_nested(step: &Path) -> io::Result<&Path> {
    const TRIES: usize = 8;
    let job = step.parent().unwrap_or(step);
    let make = || {
        fs::create_dir(job).or_else(|error| if job.is_dir() { Ok(()) } else { Err(error) })?;
        fs::create_dir(step)
    };
    at(step, (1..TRIES).fold(make(), |made, _| made.or_else(|_| make()))).map(|()| job)
}

impl Cgroup {
    /// Names the directories, and makes none.
    pub fn plan(bounds: &pb::Confinement) -> Self {
        let Some(roots) = &bounds.cgroups else { return Self::default() };
        let beneath = |root: &str, joint| {
            (!root.is_empty()).then(|| Path::new(root).join(format!("{}{joint}{}", bounds.job, bounds.step)))
        };
        let is_unified = !roots.unified.is_empty();
        let unified = beneath(&roots.unified, '/');
        Self {
            is_unified,
            tracker: unified.clone().or(beneath(&roots.freezer, '.')),
            memory: unified.clone().or(beneath(&roots.memory, '/')).filter(|_| bounds.job_memory.is_some()),
            cpuset: (unified.clone().filter(|_| roots.unified_cpuset))
                .or(beneath(&roots.cpuset, '.'))
                .filter(|_| !bounds.cpus.is_empty()),
            devices: unified.or(beneath(&roots.devices, '.')).filter(|_| !bounds.denied_devices.is_empty()),
        }
    }

    /// Those that a process joins, the tracker first.
    fn leaves(&self) -> impl Iterator<Item = &PathBuf> {
        let all = [&self.tracker, &self.memory, &self.cpuset, &self.devices];
        all.into_iter().take(if self.is_unified { 1 } else { all.len() }).flatten()
    }

    /// Every directory, in the order of removal.
    pub fn directories(&self) -> impl Iterator<Item = &Path> {
        let nested = if self.is_unified { &self.tracker } else { &self.memory };
        self.leaves().map(PathBuf::as_path).chain(nested.as_deref().and_then(Path::parent))
    }

    pub fn has_cpuset(&self) -> bool {
        self.cpuset.is_some()
    }

    /// Returns the files to which a process writes "0" in order to join.
    pub fn make(&self, bounds: &pb::Confinement) -> io::Result<Vec<File>> {
        if self.is_unified { self.make_unified(bounds) } else { self.make_separate(bounds) }?;
        // Moving one thread, which is all that a new process has, spares version 1 a global lock.
        self.leaves().map(|dir| open(dir, if self.is_unified { "cgroup.procs" } else { "tasks" })).collect()
    }

    fn make_unified(&self, bounds: &pb::Confinement) -> io::Result<()> {
        let Some(step) = &self.tracker else { return Ok(()) };
        let job = make_nested(step)?;
        if self.memory.is_some() {
            set(job, "cgroup.subtree_control", "+memory")?;
            for (dir, limit) in [(job, bounds.job_memory), (step, bounds.step_memory)] {
                let Some(pb::MemoryLimit { bytes, swap_bytes }) = limit else { continue };
                set(dir, "memory.max", bytes)?;
                swap_bytes.map(|swap| set_if_present(dir, "memory.swap.max", swap)).transpose()?;
            }
        }
        if self.cpuset.is_some() {
            set(job, "cgroup.subtree_control", "+cpuset")?;
            set(step, "cpuset.cpus", cpu_list(&bounds.cpus))?;
        }
        if self.devices.is_some() {
            at(step, devices::filter(step, &bounds.denied_devices))?;
        }
        Ok(())
    }

    fn make_separate(&self, bounds: &pb::Confinement) -> io::Result<()> {
        for dir in [&self.tracker, &self.cpuset, &self.devices].into_iter().flatten() {
            at(dir, fs::create_dir(dir))?;
        }
        if let Some(step) = &self.memory {
            for (dir, limit) in [(make_nested(step)?, bounds.job_memory), (step, bounds.step_memory)] {
                let Some(pb::MemoryLimit { bytes, swap_bytes }) = limit else { continue };
                set(dir, "memory.limit_in_bytes", bytes)?;
                let both = swap_bytes.map(|swap| bytes.saturating_add(swap));
                both.map(|both| set_if_present(dir, "memory.memsw.limit_in_bytes", both)).transpose()?;
            }
        }
        if let Some((dir, roots)) = self.cpuset.as_ref().zip(bounds.cgroups.as_ref()) {
            set(dir, "cpuset.mems", &roots.mems)?;
            set(dir, "cpuset.cpus", cpu_list(&bounds.cpus))?;
        }
        if let Some(dir) = &self.devices {
            for pb::Device { is_block, major, minor } in &bounds.denied_devices {
                set(
                    dir,
                    "devices.deny",
                    format!("{} {major}:{minor} rwm", if *is_block { 'b' } else { 'c' }),
                )?;
            }
        }
        Ok(())
    }

    pub fn tracker(&self) -> Option<Tracker<'_>> {
        self.tracker.as_deref().map(Tracker)
    }

    /// Resident memory, with what processes share counted once, and without the cache of files.
    pub fn resident_bytes(&self) -> Option<u64> {
        let names =
            if self.is_unified { ["anon", "file_mapped"] } else { ["total_rss", "total_mapped_file"] };
        sum(self.memory.as_ref()?, "memory.stat", &names)
    }

    pub fn oom_kills(&self) -> u64 {
        let file = if self.is_unified { "memory.events" } else { "memory.oom_control" };
        self.memory.as_ref().and_then(|dir| sum(dir, file, &["oom_kill"])).unwrap_or(0)
    }
}

fn cpu_list(cpus: &[u32]) -> String {
    cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

/// A cgroup of version 2, or of version 1's freezer.
pub struct Tracker<'a>(pub &'a Path);

impl Tracker<'_> {
    pub fn members(&self) -> Vec<Pid> {
        let list = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        // A process of another pid namespace is listed as 0, which to `kill` means our own group.
        list.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 0).map(Pid::from_raw).collect()
    }

    pub fn freeze(&self, frozen: bool) -> io::Result<()> {
        set(self.0, "cgroup.freeze", u8::from(frozen))
            .or_else(|_| set(self.0, "freezer.state", if frozen { "FROZEN" } else { "THAWED" }))
    }

    /// No process escapes by forking. Leaves the cgroup thawed, since version 1 lets nothing frozen die.
    pub fn kill(&self) {
        if set(self.0, "cgroup.kill", 1).is_err() {
            self.freeze(true).ok();
            for pid in self.members() {
                nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGKILL).ok();
            }
        }
        self.freeze(false).ok();
    }
}
