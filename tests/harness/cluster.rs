//! One cluster in a temporary directory, and the commands that use it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::{env, thread};

use serde_json::Value;

use super::command::{BERTH, Run, berth, eventually, isolated};

/// Six nodes in three partitions.
pub const SMALL_SITE: &str = include_str!("../sites/small.conf");

/// Cleans up once its input closes, which it does however the test's process ends.
const JANITOR: &str = r#"read -r _; "$0" down --dir "$2" 2>/dev/null; rm -rf "$1""#;

pub struct Cluster {
    base: PathBuf,
    dir: PathBuf,
    janitor: Child,
    /// Daemons that were restarted from here, to be reaped.
    pub(super) children: Mutex<Vec<Child>>,
}

/// A path from the top of the source tree.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The daemon's name for a controller's id.
pub fn controller(id: u64) -> String {
    format!("controller-{id}")
}

impl Cluster {
    /// Three controllers, and the nodes of this `slurm.conf` text.
    pub fn start(site: &str) -> Self {
        Self::start_with(site, &[])
    }

    /// With more options for `berth up`, such as `--emulate`.
    pub fn start_with(site: &str, options: &[&str]) -> Self {
        let cluster = Self::unstarted("cluster");
        let config = cluster.write("slurm.conf", site);
        cluster.up_command().arg("--config").arg(config).args(options).succeeds();
        cluster
    }

    /// One controller, and the nodes of this TOML text.
    pub fn start_toml(site: &str) -> Self {
        let cluster = Self::unstarted("cluster");
        cluster.up_toml(site);
        cluster
    }

    pub fn up_toml(&self, site: &str) {
        self.up_command()
            .args(["--controllers", "1", "--config"])
            .arg(self.write("site.toml", site))
            .succeeds();
    }

    /// Only the temporary directory. The cluster's own is to be `name` in it.
    pub fn unstarted(name: &str) -> Self {
        let base = tempfile::Builder::new().prefix("berth-test.").tempdir().unwrap().keep();
        let base = base.canonicalize().unwrap();
        let dir = base.join(name);
        let mut janitor = isolated("sh");
        janitor.args(["-c", JANITOR, BERTH]).args([&base, &dir]).stdin(Stdio::piped()).process_group(0);
        let cluster = Self { base, dir, janitor: janitor.spawn().unwrap(), children: Mutex::default() };
        fs::create_dir(cluster.work_dir()).unwrap();
        fs::set_permissions(&cluster.base, Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(cluster.work_dir(), Permissions::from_mode(0o1777)).unwrap();
        cluster
    }

    /// What `berth up --dir` is given.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where commands, and so jobs, run. Any user may write there.
    pub fn work_dir(&self) -> PathBuf {
        self.base.join("work")
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("login/agent.sock")
    }

    pub fn up_command(&self) -> Command {
        let mut command = berth();
        command.args(["up", "--detach", "--dir"]).arg(&self.dir);
        command
    }

    /// Starts whatever is not running, and waits until jobs can run.
    pub fn up(&self) {
        self.up_command().succeeds();
    }

    pub fn down(&self) {
        berth().args(["down", "--dir"]).arg(&self.dir).succeeds();
    }

    /// `program` as a shell that has sourced `DIR/env` would run it, in the work directory.
    pub fn command(&self, program: &str) -> Command {
        let (bin, inherited) = (self.dir.join("bin"), env::var_os("PATH").unwrap_or_default());
        let own = bin.join(program);
        let mut command = if own.exists() { isolated(own) } else { isolated(program) };
        let path = env::join_paths([bin].into_iter().chain(env::split_paths(&inherited))).unwrap();
        command.env("PATH", path).env("BERTH_SOCKET", self.socket()).current_dir(self.work_dir());
        command
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        self.command(program).args(arguments).succeeds()
    }

    /// The output of a shell script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run("sh", &["-ec", script])
    }

    /// Runs `sbatch`, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, arguments: &[&str]) -> u64 {
        self.command("sbatch").arg("--parsable").args(arguments).succeeds().trim().parse().unwrap()
    }

    /// Some of `sacct`'s fields for a job's last attempt, joined by `|`.
    #[track_caller]
    pub fn record(&self, job: u64, fields: &str) -> String {
        self.run("sacct", &["-nXP", "-j", &job.to_string(), "-o", fields]).trim_end().into()
    }

    #[track_caller]
    pub fn await_state(&self, job: u64, state: &str) {
        eventually(&format!("job {job} is {state}"), || self.record(job, "State").starts_with(state));
    }

    #[track_caller]
    pub fn await_empty_queue(&self) {
        eventually("the queue is empty", || self.run("squeue", &["-h", "-o", "%i"]).is_empty());
    }

    /// `berth cluster status --json`.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run("berth", &["cluster", "status", "--json"])).unwrap()
    }

    /// Waits for there to be a leader.
    #[track_caller]
    pub fn leader(&self) -> u64 {
        let mut leader = None;
        eventually("there is a leader", || {
            leader = self.status()["leader"].as_u64();
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Writes a file in the work directory, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work_dir().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    /// A file in the work directory, or nothing if it is not there yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.work_dir().join(name)).unwrap_or_default()).into()
    }

    fn show_logs(&self) {
        for log in fs::read_dir(self.dir.join("log")).into_iter().flatten().flatten() {
            let text = fs::read_to_string(log.path()).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            eprintln!(
                "--- {}\n{}",
                log.file_name().display(),
                lines[lines.len().saturating_sub(15)..].join("\n")
            );
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_logs();
        }
        // Waiting closes its input first.
        self.janitor.wait().ok();
        for child in self.children.get_mut().into_iter().flatten() {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}
