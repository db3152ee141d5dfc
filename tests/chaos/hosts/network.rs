//! A network namespace for each host, and a router between them that can drop any one's packets to another.
//!
//! The namespaces have no names and no link to the machine's own, so they go with their last process.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::thread;

use nix::sched::{CloneFlags, setns, unshare};

use crate::harness::Run;

pub struct Namespace(File);

impl Namespace {
    /// None without the right to make one.
    fn new() -> Option<Self> {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).ok()?;
            // A check of the reverse path would make every cut go both ways.
            for (setting, value) in
                [("ip_forward", "1"), ("conf/all/rp_filter", "0"), ("conf/default/rp_filter", "0")]
            {
                fs::write(format!("/proc/sys/net/ipv4/{setting}"), value).ok()?;
            }
            File::open("/proc/thread-self/ns/net").ok()
        };
        thread::spawn(make).join().unwrap().map(Self)
    }

    /// Makes `command` start in here.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let namespace = self.0.try_clone().unwrap();
        // SAFETY: setns is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNET)?)) }
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        self.enter(&mut shell).args(["-ec", script]);
        shell
    }
}

pub struct Network {
    router: Namespace,
    cuts: Vec<String>,
}

impl Network {
    /// None unless this is root, with `ip` and a kernel that has what it takes.
    pub fn new() -> Option<Self> {
        let router = Namespace::new()?;
        let trial =
            "ip link add near type veth peer name far; ip link del near; ip rule add from 10.0.0.1 blackhole";
        router.shell(trial).output().ok()?.status.success().then_some(Self { router, cuts: Vec::new() })
    }

    /// Plugs in a new host.
    pub fn attach(&self, number: u16) -> (Namespace, Ipv4Addr) {
        let host = Namespace::new().unwrap();
        let [high, low] = number.to_be_bytes();
        let [gateway, address] = [1, 2].map(|last| Ipv4Addr::new(10, 1 + high, low, last));
        let path = format!("/proc/{}/fd/{}", process::id(), host.0.as_raw_fd());
        let outside = format!(
            "ip link add host{number} type veth peer name eth0 netns {path}
             ip address add {gateway}/24 dev host{number}; ip link set host{number} up"
        );
        self.router.shell(&outside).succeeds();
        let inside = format!(
            "ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up
             ip route add default via {gateway}"
        );
        host.shell(&inside).succeeds();
        (host, address)
    }

    /// Drops, without a word to either, the packets from the first of each pair to the second.
    pub fn cut(&mut self, ways: impl Iterator<Item = (Ipv4Addr, Ipv4Addr)>) {
        let rules: Vec<_> = ways.map(|(from, to)| format!("from {from} to {to} blackhole")).collect();
        self.change("add", &rules);
        self.cuts.extend(rules);
    }

    pub fn heal(&mut self) {
        let rules = std::mem::take(&mut self.cuts);
        self.change("del", &rules);
    }

    fn change(&self, verb: &str, rules: &[String]) {
        let batch: String = rules.iter().map(|rule| format!("rule {verb} {rule}\n")).collect();
        self.router.shell(&format!("echo '{batch}' | ip -batch -")).succeeds();
    }
}
