//! Founds the cluster on its hosts and changes its members, with the commands that an administrator uses.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};

use super::{Hosts, Powers, Role};
use crate::harness::{BERTH, Run, controller, eventually};
use crate::record::Resources;
use crate::setting;

pub const NODE_SIZE: Resources = Resources { cpus: 6, memory_mb: 6000 };
const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// The first is the one that the harness's own commands use.
const LOGINS: [&str; 2] = ["login", "login2"];
const COMMANDS: [&str; 5] = ["berth", "sacct", "sbatch", "scontrol", "squeue"];

#[derive(Clone, Copy)]
pub struct Site {
    pub powers: Powers,
    pub snapshot_entries: Option<u64>,
}

impl Site {
    /// Takes snapshots so often that faults fall within them, and that a controller which was away needs one.
    pub fn new(powers: Powers) -> Self {
        Self { powers, snapshot_entries: Some(100) }
    }
}

/// Nothing confines the jobs, since the nodes share one machine, and a requeued job does not wait.
fn configuration() -> String {
    let Resources { cpus, memory_mb } = NODE_SIZE;
    format!(
        "confine_cpus = false\nconfine_memory = false\nconfine_devices = false\nmax_requeues = 0\n\
         [[nodes]]\nnames = {NODES:?}\ncpus = {cpus}\nmemory = '{memory_mb}M'\ndetect = false\n"
    )
}

impl Hosts {
    pub(super) fn found(&mut self) {
        let dir = self.cluster.dir().to_owned();
        ["bin", "log", "pid"].iter().for_each(|name| fs::create_dir_all(dir.join(name)).unwrap());
        let binary = setting("CHAOS_BERTH", PathBuf::from(BERTH));
        assert!(binary.is_absolute() && binary.is_file(), "CHAOS_BERTH must be a binary's absolute path");
        COMMANDS.iter().for_each(|name| symlink(&binary, dir.join("bin").join(name)).unwrap());

        let first = controller(1);
        self.add_host(&first, Role::Controller);
        let mut init = self.administer(&first, &["init", "--address", &self.all[&first].address.to_string()]);
        init.arg("--config").arg(self.cluster.write("site.toml", configuration()));
        self.install(&first, init);
        // The agent that comes with the first controller is needed only until there is a login host.
        let mut agent = self.cluster.command("berth");
        agent.args(["agent", "--config"]).arg(self.home(&first).join("agent.toml")).stderr(Stdio::null());
        let mut agent = self.on(&first, &mut agent).spawn().unwrap();
        self.await_agent(&first);
        LOGINS.iter().for_each(|name| self.admit(&first, name, Role::Login));
        agent.kill().and_then(|()| agent.wait()).unwrap();
        NODES.iter().for_each(|name| self.admit(LOGINS[0], name, Role::Node));
        (0..2).for_each(|_| self.add_controller());
    }

    /// `berth cluster`, on a host.
    fn administer(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = self.cluster.command("berth");
        self.on(name, &mut command).arg("cluster").args(arguments).envs(self.environment_on(name));
        command
    }

    fn await_agent(&self, name: &str) {
        eventually(&format!("{name} has an agent"), || self.home(name).join("agent.sock").exists());
    }

    /// Makes a host, which joins with a token that was made on `office`.
    fn admit(&mut self, office: &str, name: &str, role: Role) {
        self.add_host(name, role);
        let (option, host) = match role {
            Role::Controller => ("--controller", self.all[name].address.to_string()),
            Role::Node => ("--compute", name.into()),
            Role::Login => ("--login", name.into()),
        };
        let token = self.administer(office, &["add", option, &host]).succeeds();
        self.install(name, self.administer(name, &["join", token.trim()]));
        if role != Role::Controller {
            self.await_agent(name);
        }
    }

    /// Runs `init` or `join`, puts what that wrote where the harness looks for it, and starts the daemon.
    fn install(&mut self, name: &str, mut command: Command) {
        command.arg("--dir").arg(self.home(name)).succeeds();
        let (file, setting) = match self.all[name].role {
            Role::Controller => {
                self.mount_disk(name);
                (
                    "controller.toml",
                    self.site.snapshot_entries.map(|entries| format!("snapshot_entries = {entries}")),
                )
            }
            // Such a node is taken at its word, whatever the machine has.
            Role::Node => ("agent.toml", Some("shared_host = { first_cpu = 0, commands = '../bin' }".into())),
            Role::Login => ("agent.toml", None),
        };
        fs::rename(self.home(name).join(file), self.cluster.settings_path(name)).unwrap();
        for line in setting.into_iter().chain([format!("pid_file = '../pid/{name}'")]) {
            self.cluster.add_setting(name, &line);
        }
        self.boot(name);
    }

    /// Returns once it votes.
    fn add_controller(&mut self) {
        self.last_controller += 1;
        self.admit(LOGINS[0], &controller(self.last_controller), Role::Controller);
        self.await_health();
    }

    /// Adds a controller on a new host, and removes this one.
    pub fn replace(&mut self, name: &str) {
        self.add_controller();
        let id: u64 = name.trim_start_matches("controller-").parse().unwrap();
        // A removal is refused while the others seem not to answer, as they may on a busy machine.
        eventually(&format!("{name} is removed"), || {
            self.cluster.command("berth").args(["cluster", "remove", &id.to_string()]).output().unwrap();
            self.cluster.status()["controllers"].as_array().unwrap().iter().all(|own| own["id"] != id)
        });
        // It stops by itself if it has heard of its removal.
        if let Some(pid) = self.cluster.pid_on_file(name) {
            kill(pid, Signal::SIGKILL).unwrap();
        }
        self.all.remove(name);
    }

    /// Tells whether that controller then leads.
    pub fn hand_over_to(&self, id: u64) -> bool {
        self.administer(LOGINS[0], &["transfer-leader", &id.to_string()]).output().unwrap().status.success()
    }
}
