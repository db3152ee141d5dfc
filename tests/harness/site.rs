//! A site made as an administrator would make one, with `init`, `add` and `join`. Each host is a directory.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Mutex;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cluster::Cluster;
use super::command::{BERTH, Run, eventually};

/// Commands go through the host named `login`. Daemons end with the thread that started them.
pub struct Site {
    /// By host and daemon.
    running: Mutex<BTreeMap<(String, String), Child>>,
    network: String,
    /// For every daemon and every command here.
    pub environment: Vec<(&'static str, PathBuf)>,
    cluster: Cluster,
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Site {
    /// Two nodes that any machine can be. Those of a site are checked against their hardware.
    pub const NODES: &str = "NodeName=n[1-2] CPUs=1\nPartitionName=main Nodes=ALL Default=YES\n";

    /// With no host yet.
    pub fn empty() -> Self {
        let cluster = Cluster::unstarted("site");
        for dir in ["bin", "log"] {
            fs::create_dir_all(cluster.dir().join(dir)).unwrap();
        }
        for name in ["berth", "sacct", "sbatch", "sinfo", "squeue", "srun"] {
            symlink(BERTH, cluster.dir().join("bin").join(name)).unwrap();
        }
        let network = format!("127.{}.{}", fastrand::u8(1..255), fastrand::u8(..));
        Self { running: Mutex::default(), network, environment: Vec::new(), cluster }
    }

    /// Starts the host `ctl1`, with the nodes of this `slurm.conf` text.
    pub fn init(&self, config: &str, options: &[&str]) {
        let mut init = self.on("ctl1");
        init.args(["init", "--address", &self.address(1), "--dir"]).arg(self.host("ctl1"));
        init.arg("--config").arg(self.write("slurm.conf", config)).args(options).succeeds();
        self.start("ctl1", "controller");
        self.start("ctl1", "agent");
    }

    /// The address of the host `ctlN`.
    pub fn address(&self, n: u64) -> String {
        format!("{}.{n}", self.network)
    }

    pub fn host(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// `program`, on a host that has an agent.
    pub fn command_on(&self, host: &str, program: &str) -> Command {
        let mut command = self.command(program);
        command.env("BERTH_SOCKET", self.host(host).join("agent.sock")).envs(self.environment.clone());
        command
    }

    /// `berth cluster`, there.
    pub fn on(&self, host: &str) -> Command {
        let mut command = self.command_on(host, "berth");
        command.arg("cluster");
        command
    }

    /// The one token that `berth cluster add` prints on `host`.
    #[track_caller]
    pub fn token(&self, host: &str, options: &[&str]) -> String {
        self.on(host).arg("add").args(options).succeeds().trim_end().into()
    }

    pub fn join(&self, host: &str, token: &str) -> Command {
        let mut command = self.on(host);
        command.args(["join", token, "--dir"]).arg(self.host(host));
        command
    }

    /// Has `host` join, and starts its `daemon`.
    #[track_caller]
    pub fn admit(&self, host: &str, token: &str, daemon: &str) {
        self.join(host, token).succeeds();
        self.start(host, daemon);
    }

    pub fn daemon(&self, host: &str, daemon: &str) -> Command {
        let mut command = self.command_on(host, "berth");
        command.args([daemon, "--config"]).arg(self.host(host).join(format!("{daemon}.toml")));
        // SAFETY: the hook makes one system call.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        command
    }

    /// Commands wait for an agent once this has returned.
    pub fn start(&self, host: &str, daemon: &str) {
        let log = self.dir().join(format!("log/{host}-{daemon}.log"));
        let log = OpenOptions::new().append(true).create(true).open(log).unwrap();
        let child = self.daemon(host, daemon).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        self.running.lock().unwrap().insert((host.into(), daemon.into()), child);
        if daemon == "agent" {
            eventually(&format!("{host} has an agent"), || self.host(host).join("agent.sock").exists());
        }
    }

    /// Signals a daemon, if there is a signal, and waits for its end. Returns whether that was in good order.
    pub fn end(&self, host: &str, daemon: &str, signal: Option<Signal>) -> bool {
        let mut child = self.running.lock().unwrap().remove(&(host.into(), daemon.into())).unwrap();
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        eventually(&format!("the {daemon} of {host} has ended"), || child.try_wait().unwrap().is_some());
        child.wait().unwrap().success()
    }
}

impl Cluster {
    /// Waits until the controllers are these, each `ID` for a voter in service or else `ID:ROLE`.
    #[track_caller]
    pub fn await_members(&self, wanted: &str) {
        eventually(&format!("the controllers are {wanted}"), || {
            let status = self.status();
            let members =
                status["controllers"].as_array().unwrap().iter().map(|own| match own["role"].as_str() {
                    Some("leader" | "follower") => own["id"].to_string(),
                    role => format!("{}:{}", own["id"], role.unwrap()),
                });
            members.collect::<Vec<_>>().join(" ") == wanted && status["leader"].is_u64()
        });
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for ((host, _), mut child) in std::mem::take(self.running.get_mut().unwrap()) {
            child.kill().and_then(|()| child.wait()).ok();
            let spool = self.host(&host).join("agent/spool");
            if spool.exists() {
                berth_agent::stop_jobs(&spool).ok();
            }
        }
    }
}
