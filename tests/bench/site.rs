//! A running scheduler of either kind, reached only through its commands.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::Pid;
use tempfile::TempDir;

use crate::harness::{Cluster, Run, isolated, repository};
use crate::process::memory_mb;

pub const BENCH_SITE: &str = include_str!("../sites/bench.conf");
/// Below the ports that the kernel hands out, and apart from the default of `slurm-site`.
const SLURM_PORT: &str = "18000";

enum Kind {
    Berth(Cluster),
    Slurm(TempDir),
}

pub struct Site {
    pub name: &'static str,
    kind: Kind,
}

fn slurm_site(action: &str, dir: &Path) -> Command {
    let mut command = isolated(repository("tests/slurm-site"));
    command.arg(action).arg(dir.join("slurm"));
    command
}

impl Site {
    /// Three controllers, with default settings.
    pub fn berth() -> Self {
        Self { name: "berth", kind: Kind::Berth(Cluster::start(BENCH_SITE)) }
    }

    /// One controller, with accounting.
    pub fn slurm() -> Self {
        let dir = TempDir::new().unwrap();
        let mut up = slurm_site("up", dir.path());
        fs::create_dir(dir.path().join("work")).unwrap();
        let site = Self { name: "Slurm", kind: Kind::Slurm(dir) };
        let status = up.arg(repository("tests/sites/bench.conf")).arg(SLURM_PORT).status().unwrap();
        assert!(status.success(), "Slurm did not start");
        site
    }

    pub fn work_dir(&self) -> PathBuf {
        match &self.kind {
            Kind::Berth(cluster) => cluster.work_dir(),
            Kind::Slurm(dir) => dir.path().join("work"),
        }
    }

    /// With the same small environment for both, since a submission carries it.
    pub fn command(&self, program: &str) -> Command {
        let (bin, name, value) = match &self.kind {
            Kind::Berth(cluster) => (cluster.dir().join("bin"), "BERTH_SOCKET", cluster.socket()),
            Kind::Slurm(dir) => ("/usr/bin".into(), "SLURM_CONF", dir.path().join("slurm/slurm.conf")),
        };
        let mut command = isolated(bin.join(program));
        command.env_clear().env(name, value).env("PATH", "/usr/bin:/bin").current_dir(self.work_dir());
        command.envs((0..40).map(|i| (format!("MODULE_{i}"), "/opt/software/some-package/1.2.3/bin")));
        command
    }

    pub fn count_jobs(&self, filter: &[&str]) -> usize {
        self.command("squeue").args(["-h", "-o", "%i"]).args(filter).succeeds().lines().count()
    }

    /// The most that any one controller has had resident.
    pub fn peak_memory_mb(&self) -> f64 {
        let files: Vec<PathBuf> = match &self.kind {
            Kind::Berth(cluster) => {
                (1..=3).map(|id| cluster.dir().join(format!("pid/controller-{id}"))).collect()
            }
            Kind::Slurm(dir) => vec![dir.path().join("slurm/pid/ctld")],
        };
        let peak = |file: &PathBuf| {
            memory_mb(Pid::from_raw(fs::read_to_string(file).unwrap().trim().parse().unwrap()), "VmHWM")
        };
        files.iter().map(peak).fold(0.0, f64::max)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Kind::Slurm(dir) = &self.kind {
            slurm_site("down", dir.path()).status().ok();
        }
    }
}
