//! The frame of every run: start the traffic, make trouble, heal, let the jobs end, and check the record.

use std::collections::BTreeMap;
use std::{fs, thread};

use fastrand::Rng;
use serde_json::Value;

use crate::harness::eventually;
use crate::hosts::{Hosts, NODE_SIZE};
use crate::record::{Attempt, Mark, Record, Resources, Row};
use crate::report;
use crate::traffic::{Job, KEEP_RUNNING, LEDGER, Load, Traffic};

const REGISTERS: usize = 2;

/// Keeps every node busy, and leaves CPUs free often enough for a new job to start at once.
pub const STEADY: Load = Load { submitters: 2, editors: 2, pace_ms: 150, array_tasks: 3 };

/// Lets the clients end even if the trouble panics.
struct StopAtEnd<'a>(&'a Traffic);

impl Drop for StopAtEnd<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Panics unless every promise was kept.
pub fn run(mut hosts: Hosts, seed: u64, load: Load, trouble: impl FnOnce(&mut Hosts, &Traffic)) {
    let (traffic, mut rng) = (Traffic::new(&hosts), Rng::with_seed(seed));
    let registers = prepare(&hosts, &traffic);
    thread::scope(|scope| {
        let (_stop, registers) = (StopAtEnd(&traffic), &registers);
        for client in traffic.clients() {
            for place in 0..load.submitters {
                let rng = rng.fork();
                scope.spawn(move || client.hasty_if(place == 1).keep_submitting(rng, load));
            }
            for place in 0..load.editors {
                let rng = rng.fork();
                scope.spawn(move || client.hasty_if(place == 1).keep_editing(rng, registers));
            }
        }
        trouble(&mut hosts, &traffic);
        hosts.heal();
    });
    drain(&hosts, &registers);
    let digests = digests(&hosts);
    let history = history(&hosts);
    let ledger = hosts.cluster.read(LEDGER).lines().map(mark).collect();
    let (crashed, rebooted) = hosts.casualties();
    let record = Record {
        seen: traffic.into_seen(),
        ledger,
        history,
        digests,
        capacity: NODE_SIZE,
        rebooted,
        crashed,
    };
    report::conclude(&hosts, &record);
}

/// Starts a job on each node that outlasts the trouble, and returns the held jobs that are the registers.
fn prepare(hosts: &Hosts, traffic: &Traffic) -> Vec<u64> {
    let client = traffic.clients().next().unwrap();
    let submit = |options: &[&str], body: &str| {
        client.submit(&Job { options, body, tasks: 1 }).1.expect("a job was refused before any fault")
    };
    hosts.cluster.write(KEEP_RUNNING, "");
    for node in hosts.nodes() {
        submit(&["-w", &node], &format!("while [ -e {KEEP_RUNNING} ]; do sleep 0.5; done"));
    }
    eventually("each node runs a job", || hosts.cluster.read(LEDGER).lines().count() == hosts.nodes().len());
    (0..REGISTERS).map(|_| submit(&["--hold", "--comment=0"], ":")).collect()
}

/// Waits for the queue to empty, for as long as it keeps getting shorter.
fn drain(hosts: &Hosts, registers: &[u64]) {
    fs::remove_file(hosts.cluster.work_dir().join(KEEP_RUNNING)).unwrap();
    for job in registers {
        hosts.cluster.run("scontrol", &["release", &job.to_string()]);
    }
    let mut left = usize::MAX;
    while left > 0 {
        eventually(&format!("fewer than {left} jobs are left"), || {
            let before = left;
            left = left.min(hosts.cluster.run("squeue", &["-hr", "-o", "%i"]).lines().count());
            left < before
        });
    }
}

fn digests(hosts: &Hosts) -> BTreeMap<u64, Result<String, String>> {
    let mut digests = BTreeMap::new();
    // A controller that is still catching up is asked again. One that differs is not.
    for _ in 0..6 {
        let output = hosts.cluster.command("berth").args(["cluster", "verify", "--json"]).output().unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let digest = |own: &Value| match own["failure"].as_str() {
            Some(failure) => Err(failure.to_owned()),
            None => Ok(format!("state {}, history {} at {}", own["state"], own["history"], answer["index"])),
        };
        let controllers = answer["controllers"].as_array().unwrap().iter();
        digests = controllers.map(|own| (own["id"].as_u64().unwrap(), digest(own))).collect();
        if digests.values().all(Result::is_ok) {
            break;
        }
    }
    digests
}

fn history(hosts: &Hosts) -> Vec<Row> {
    let fields = "JobID,JobName,NodeList,State,ExitCode";
    let listing = hosts.cluster.run("sacct", &["-nXPD", "-Snow-1weeks", "-o", fields]);
    let mut attempts = BTreeMap::new();
    let row = |line: &str| {
        let [id, name, node, state, exit] = line.split('|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (job, task) = id.split_once('_').unwrap_or((id, "0"));
        let (job, task) = (job.parse().unwrap(), task.parse().unwrap());
        // The attempts of a job are listed oldest first.
        let number = *attempts.entry((job, task)).and_modify(|number| *number += 1).or_insert(0);
        let attempt = Attempt { job, task, number };
        Row { name: name.into(), attempt, node: node.into(), state: state.into(), exit: exit.into() }
    };
    listing.lines().map(row).collect()
}

fn mark(line: &str) -> Mark {
    let words: Vec<_> = line.split(' ').collect();
    let [edge, name, job, task, number, node, cpus, memory, pid] = words[..] else {
        panic!("a job wrote {line}")
    };
    Mark {
        is_end: edge == "end",
        name: name.into(),
        attempt: Attempt {
            job: job.parse().unwrap(),
            task: task.parse().unwrap(),
            number: number.parse().unwrap(),
        },
        node: node.into(),
        holds: Resources { cpus: cpus.parse().unwrap(), memory_mb: memory.parse().unwrap() },
        pid: pid.parse().unwrap(),
    }
}
