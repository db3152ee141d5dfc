//! The hosts of a cluster, each with a daemon, a clock and a disk, and all that can be done to them.
//!
//! Every daemon is in one process group, which is killed when the suite's process ends, however it does.
//! Jobs then end by themselves, and namespaces and mounts go with their last process.

mod network;
mod site;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use self::network::{Namespace, Network};
pub use self::site::{NODE_SIZE, Site};
use crate::harness::{Cluster, Image, Shim, eventually, isolated};
use crate::report;

const SPOOL: &str = "agent/spool";

/// What takes root.
#[derive(Clone, Copy)]
pub struct Powers {
    /// A network namespace for each host.
    pub network: bool,
    /// A disk image for each controller.
    pub disks: bool,
}

impl Powers {
    pub const NONE: Self = Self { network: false, disks: false };
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Controller,
    Node,
    Login,
}

struct Host {
    role: Role,
    address: Ipv4Addr,
    namespace: Option<Namespace>,
    shim: Shim,
    disk: Option<Image>,
    /// The suite has ended its daemon, or given it cause to end.
    may_be_dead: bool,
    is_paused: bool,
}

pub struct Hosts {
    /// By the names of their daemons.
    all: BTreeMap<String, Host>,
    network: Option<Network>,
    has_disks: bool,
    site: Site,
    /// Hosts so far, those that have left included.
    made: u16,
    last_controller: u64,
    crashed: Vec<String>,
    rebooted: BTreeSet<String>,
    /// Leads the daemons' process group, and kills it once its input closes.
    reaper: Child,
    pub began: Instant,
    pub cluster: Arc<Cluster>,
}

impl Hosts {
    /// Returns once every controller is in service. It does without the powers that it cannot get.
    pub fn start(site: &Site) -> Self {
        // First, so that its janitor is outside the mounts, and can remove the directories beneath them.
        let cluster = Arc::new(Cluster::unstarted("cluster"));
        let mut reaper = isolated("sh");
        reaper.args(["-c", "trap '' HUP; read -r _; kill -9 0"]).stdin(Stdio::piped()).process_group(0);
        let mut hosts = Self {
            all: BTreeMap::new(),
            network: site.powers.network.then(Network::new).flatten(),
            has_disks: site.powers.disks && Image::isolate_mounts(),
            site: *site,
            made: 0,
            last_controller: 1,
            crashed: Vec::new(),
            rebooted: BTreeSet::new(),
            reaper: reaper.spawn().unwrap(),
            began: Instant::now(),
            cluster,
        };
        hosts.found();
        hosts
    }

    pub fn powers(&self) -> Powers {
        Powers { network: self.network.is_some(), disks: self.has_disks }
    }

    fn in_role(&self, role: Role) -> Vec<String> {
        self.all.iter().filter(|(_, host)| host.role == role).map(|(name, _)| name.clone()).collect()
    }

    /// Oldest first.
    pub fn controllers(&self) -> Vec<String> {
        let mut names = self.in_role(Role::Controller);
        names.sort_by_key(String::len);
        names
    }

    pub fn nodes(&self) -> Vec<String> {
        self.in_role(Role::Node)
    }

    pub fn logins(&self) -> Vec<String> {
        self.in_role(Role::Login)
    }

    pub fn shim(&self, name: &str) -> &Shim {
        &self.all[name].shim
    }

    fn home(&self, name: &str) -> PathBuf {
        self.cluster.dir().join(name)
    }

    pub fn state_dir(&self, name: &str) -> PathBuf {
        self.home(name).join("controller/state")
    }

    /// What makes a command use this host's agent and clock.
    pub fn environment_on(&self, name: &str) -> Vec<(&'static str, PathBuf)> {
        let socket = ("BERTH_SOCKET", self.home(name).join("agent.sock"));
        self.shim(name).environment().into_iter().chain([socket]).collect()
    }

    /// Whatever is started in this group ends with the suite.
    pub fn process_group(&self) -> i32 {
        self.reaper.id() as i32
    }

    /// The daemons that ended by themselves, and the nodes whose power was cut.
    pub fn casualties(&self) -> (Vec<String>, BTreeSet<String>) {
        (self.crashed.clone(), self.rebooted.clone())
    }

    pub fn note(&self, event: String) {
        println!("{:7.1} s  {event}", self.began.elapsed().as_secs_f64());
    }

    /// Makes a host with nothing on it.
    fn add_host(&mut self, name: &str, role: Role) {
        self.made += 1;
        // A loopback address of its own, one in 16 million, as `berth up` takes.
        let loopback = || Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
        let (namespace, address) = self.network.as_ref().map(|network| network.attach(self.made)).unzip();
        let (address, shim) = (address.unwrap_or_else(loopback), Shim::new(&self.cluster, name));
        let host = Host { role, address, namespace, shim, disk: None, may_be_dead: false, is_paused: false };
        self.all.insert(name.into(), host);
    }

    /// Moves a controller's state onto an image, if images can be had.
    fn mount_disk(&mut self, name: &str) {
        if self.has_disks {
            let disk = Image::over(self.state_dir(name), self.home(name).join("disk.img"));
            assert!(disk.is_some() || self.made == 1, "a later disk image cannot be mounted");
            self.has_disks = disk.is_some();
            self.host_mut(name).disk = disk;
        }
    }

    /// Makes `command` start on this host.
    fn on<'a>(&self, name: &str, command: &'a mut Command) -> &'a mut Command {
        if let Some(namespace) = &self.all[name].namespace {
            namespace.enter(command);
        }
        command.envs(self.shim(name).environment()).process_group(self.process_group())
    }

    fn boot(&self, name: &str) {
        self.cluster.restart_with(name, |command| self.on(name, command));
    }

    fn host_mut(&mut self, name: &str) -> &mut Host {
        self.all.get_mut(name).unwrap()
    }

    fn is_alive(&self, name: &str) -> bool {
        self.cluster.pid_on_file(name).is_some_and(Cluster::is_alive)
    }

    /// Notes a daemon that should be alive and is not. Tells whether it is alive.
    fn expect_end(&mut self, name: &str) -> bool {
        let is_alive = self.is_alive(name);
        if !std::mem::replace(&mut self.host_mut(name).may_be_dead, true) && !is_alive {
            self.crashed.push(name.into());
        }
        is_alive
    }

    pub fn kill(&mut self, name: &str) {
        if self.expect_end(name) {
            self.cluster.kill(name);
        }
    }

    pub fn stop(&mut self, name: &str) {
        if self.expect_end(name) {
            self.cluster.terminate(name);
        }
    }

    pub fn pause(&mut self, name: &str) {
        if self.is_alive(name) {
            self.cluster.pause(name);
            self.host_mut(name).is_paused = true;
        }
    }

    /// A controller loses what it has not synced, and a node its jobs and its spool.
    pub fn cut_power(&mut self, names: &[String]) {
        // Paused first, so that none outlives another by the time that a kill takes.
        names.iter().for_each(|name| self.pause(name));
        for name in names {
            self.kill(name);
            self.host_mut(name).is_paused = false;
            if self.all[name].role == Role::Node {
                let spool = self.home(name).join(SPOOL);
                berth_agent::stop_jobs(&spool).unwrap();
                fs::remove_dir_all(spool).unwrap();
                self.rebooted.insert(name.clone());
            }
            self.all[name].disk.iter().for_each(Image::cut_power);
        }
    }

    /// A controller stops if its last free space goes in the middle of a write.
    pub fn fill_disk(&mut self, name: &str) {
        self.expect_end(name);
        self.all[name].disk.as_ref().unwrap().fill();
    }

    /// Loses what the first hosts send to the second.
    pub fn cut(&mut self, from: &[String], to: &[String]) {
        let address = |name: &String| self.all[name].address;
        let ways = from.iter().flat_map(|from| to.iter().map(move |to| (address(from), address(to))));
        self.network.as_mut().unwrap().cut(ways);
    }

    pub fn separate(&mut self, one: &[String], other: &[String]) {
        self.cut(one, other);
        self.cut(other, one);
    }

    /// Starts every daemon that is dead.
    pub fn revive(&mut self) {
        for name in self.all.keys().cloned().collect::<Vec<_>>() {
            if !self.expect_end(&name) {
                self.boot(&name);
            }
            self.host_mut(&name).may_be_dead = false;
        }
    }

    /// Undoes every fault, and waits for the cluster to be whole.
    pub fn heal(&mut self) {
        self.network.iter_mut().for_each(Network::heal);
        for (name, host) in &mut self.all {
            host.disk.iter().for_each(Image::free);
            host.shim.shift_clock(0);
            host.shim.delay_syncs(Duration::ZERO);
            if std::mem::take(&mut host.is_paused) {
                self.cluster.resume(name);
            }
        }
        self.await_health();
    }

    fn await_health(&mut self) {
        eventually("every controller is in service", || {
            self.revive();
            let status = self.cluster.status();
            let serves = |own: &&serde_json::Value| own["role"] == "leader" || own["role"] == "follower";
            let serving = status["controllers"].as_array().unwrap().iter().filter(serves).count();
            !status["leader"].is_null() && serving == self.controllers().len()
        });
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.reaper.wait().ok();
        for node in self.nodes() {
            berth_agent::stop_jobs(&self.home(&node).join(SPOOL)).ok();
        }
        if thread::panicking() {
            report::keep_logs(self);
        }
    }
}
