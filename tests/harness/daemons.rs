//! Killing, pausing and restarting a cluster's daemons one by one.

use std::fs::{self, OpenOptions};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cluster::{Cluster, controller};
use super::command::eventually;

impl Cluster {
    pub fn pid(&self, daemon: &str) -> Pid {
        self.pid_on_file(daemon).unwrap_or_else(|| panic!("{daemon} has no pid file"))
    }

    pub fn pid_on_file(&self, daemon: &str) -> Option<Pid> {
        let text = fs::read_to_string(self.dir().join("pid").join(daemon)).ok()?;
        Some(Pid::from_raw(text.trim().parse().ok()?))
    }

    /// `kill -9`. Returns once the process is dead.
    pub fn kill(&self, daemon: &str) {
        self.end(daemon, Signal::SIGKILL);
    }

    /// `kill -9`, for a caller that is timing what follows.
    pub fn kill_without_waiting(&self, daemon: &str) {
        kill(self.pid(daemon), Signal::SIGKILL).unwrap();
    }

    /// A planned stop.
    pub fn terminate(&self, daemon: &str) {
        self.end(daemon, Signal::SIGTERM);
    }

    fn end(&self, daemon: &str, signal: Signal) {
        let pid = self.pid(daemon);
        kill(pid, signal).unwrap();
        eventually(&format!("{daemon} is dead"), || !Self::is_alive(pid));
    }

    /// Returns once the process has stopped.
    pub fn pause(&self, daemon: &str) {
        let pid = self.pid(daemon);
        kill(pid, Signal::SIGSTOP).unwrap();
        eventually(&format!("{daemon} is paused"), || thread_states(pid).all(|state| state == 'T'));
    }

    pub fn resume(&self, daemon: &str) {
        kill(self.pid(daemon), Signal::SIGCONT).unwrap();
    }

    /// Starts one dead daemon. Unlike [`up`](Self::up), it does not wait for it to be in service.
    pub fn restart(&self, daemon: &str) {
        self.restart_with(daemon, |command| command);
    }

    /// The same, once `adjust` has changed how it is started.
    pub fn restart_with(&self, daemon: &str, adjust: impl FnOnce(&mut Command) -> &mut Command) {
        let log = OpenOptions::new().append(true).create(true).open(self.log_path(daemon)).unwrap();
        let mut command = self.command("berth");
        command.arg(if daemon.starts_with("controller-") { "controller" } else { "agent" });
        command.arg("--config").arg(self.settings_path(daemon)).process_group(0);
        let child = adjust(&mut command).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        self.adopt(child);
        eventually(&format!("{daemon} has started"), || self.pid_on_file(daemon) == Some(pid));
    }

    /// Ends a process with the cluster.
    pub fn adopt(&self, child: std::process::Child) {
        self.children.lock().unwrap().push(child);
    }

    /// Restarts the other controllers until this one leads.
    pub fn make_leader(&self, id: u64) {
        eventually(&format!("controller {id} leads"), || {
            let leader = self.leader();
            if leader != id {
                self.kill(&controller(leader));
                self.leader();
                self.restart(&controller(leader));
            }
            self.submit(&["--wrap", "true"]);
            self.leader() == id
        });
    }

    /// Adds a line to a daemon's settings, for its next start.
    pub fn add_setting(&self, daemon: &str, line: &str) {
        let path = self.settings_path(daemon);
        fs::write(&path, format!("{line}\n{}", fs::read_to_string(&path).unwrap())).unwrap();
    }

    pub fn settings_path(&self, daemon: &str) -> PathBuf {
        self.dir().join(daemon).join("daemon.toml")
    }

    pub fn log(&self, daemon: &str) -> String {
        fs::read_to_string(self.log_path(daemon)).unwrap()
    }

    fn log_path(&self, daemon: &str) -> PathBuf {
        self.dir().join("log").join(format!("{daemon}.log"))
    }

    /// A zombie is dead: in a container, nothing may ever reap it.
    pub fn is_alive(pid: Pid) -> bool {
        thread_states(pid).any(|state| !matches!(state, 'Z' | 'X'))
    }
}

fn thread_states(pid: Pid) -> impl Iterator<Item = char> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| {
        let stat = fs::read_to_string(thread.path().join("stat")).ok()?;
        stat.rsplit_once(") ")?.1.chars().next()
    })
}
