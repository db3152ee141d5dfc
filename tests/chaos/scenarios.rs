//! Particular faults, under the same traffic and checkers, with more asked of the cluster while they last.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::{controller, eventually, skip};
use crate::hosts::{Hosts, Powers, Site};
use crate::nemesis::inflict;
use crate::nemesis::plan::Fault::{CutFromAgents, CutFromControllers, Isolate, Pause};
use crate::nemesis::plan::Target::Leader;
use crate::traffic::{Job, LEDGER, Load, Traffic};
use crate::trial;

const LIGHT: Load = Load { submitters: 1, editors: 1, pace_ms: 400, array_tasks: 3 };
const NETWORK: Powers = Powers { network: true, disks: false };
const TRIVIAL: Job = Job { options: &[], body: ":", tasks: 1 };

/// Returns once a job from each login host has run on each node.
fn await_work(hosts: &Hosts, traffic: &Traffic) {
    let mut ends = Vec::new();
    for client in traffic.clients() {
        for node in hosts.nodes() {
            let (name, id) = client.submit(&Job { options: &["-w", &node], ..TRIVIAL });
            assert!(id.is_some(), "{name} was not accepted");
            ends.push(format!("end {name} "));
        }
    }
    eventually("every node has worked", || ends.iter().all(|end| hosts.cluster.read(LEDGER).contains(end)));
}

/// The checkers show the rest: the long jobs ran on, and no order of the deposed leader was obeyed.
#[test]
fn work_goes_on_while_the_leader_is_cut_from_its_agents_or_its_peers_or_is_paused() {
    let hosts = Hosts::start(&Site::new(NETWORK));
    let faults = if hosts.powers().network {
        vec![CutFromAgents(Leader), CutFromControllers(Leader), Pause(Leader)]
    } else {
        skip("a leader that is cut off", "network namespaces need root and `ip`");
        vec![Pause(Leader)]
    };
    trial::run(hosts, 1, LIGHT, |hosts, traffic| {
        for fault in faults {
            let old = inflict(hosts, &[fault]);
            await_work(hosts, traffic);
            if fault != CutFromAgents(Leader) {
                eventually("another leads", || controller(hosts.cluster.leader()) != old);
            }
            hosts.heal();
            await_work(hosts, traffic);
        }
    });
}

#[test]
fn disks_that_take_200_ms_a_sync_elect_a_leader_and_keep_it_under_load() {
    const SYNC: Duration = Duration::from_millis(200);
    const TENURE: Duration = Duration::from_secs(4);
    let hosts = Hosts::start(&Site::new(Powers::NONE));
    trial::run(hosts, 1, LIGHT, |hosts, traffic| {
        for name in hosts.controllers() {
            hosts.kill(&name);
            hosts.shim(&name).delay_syncs(SYNC);
        }
        hosts.revive();
        let terms = || {
            let status = hosts.cluster.status();
            status["controllers"].as_array().unwrap().iter().filter_map(|own| own["term"].as_u64()).max()
        };
        // A stalled machine may cost one leader its office, but not every one.
        eventually("a leader stays in office", || {
            let (leader, term, since) = (hosts.cluster.leader(), terms(), Instant::now());
            while since.elapsed() < TENURE {
                let began = Instant::now();
                assert!(traffic.clients().next().unwrap().submit(&TRIVIAL).1.is_some());
                assert!(began.elapsed() >= SYNC, "a job was acknowledged without a sync");
            }
            (hosts.cluster.leader(), terms()) == (leader, term)
        });
    });
}

#[test]
#[ignore = "it measures, so it needs a quiet machine"]
fn silent_leader() {
    const TIMES: usize = 20;
    const PROMISE: Duration = Duration::from_millis(1500);
    let hosts = Hosts::start(&Site::new(NETWORK));
    assert!(hosts.powers().network, "cutting a leader off needs root and `ip`");
    trial::run(hosts, 1, Load { submitters: 0, editors: 0, ..LIGHT }, |hosts, traffic| {
        let (mut rng, mut worst) = (fastrand::Rng::with_seed(1), Duration::ZERO);
        for fault in [Pause(Leader), Isolate(Leader)] {
            let measure = |_| {
                await_work(hosts, traffic);
                // Connections recover from the last cut, and the next lands anywhere between two heartbeats.
                sleep(Duration::from_millis(rng.u64(2000..2200)));
                inflict(hosts, &[fault]);
                let began = Instant::now();
                assert!(traffic.clients().next().unwrap().submit(&TRIVIAL).1.is_some());
                let cost = began.elapsed();
                hosts.note(format!("that cost {} ms", cost.as_millis()));
                hosts.heal();
                cost
            };
            let mut costs: Vec<_> = (0..TIMES).map(measure).collect();
            costs.sort();
            let [least, median, most] = [0, TIMES / 2, TIMES - 1].map(|place| costs[place].as_millis());
            println!(
                "{fault:?} until a job is accepted, {TIMES} times: least {least} ms, median {median} ms, most {most} ms"
            );
            worst = worst.max(costs[TIMES - 1]);
        }
        assert!(worst <= PROMISE, "a silent leader cost {worst:?}");
    });
}
