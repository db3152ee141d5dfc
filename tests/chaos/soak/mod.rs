//! Many jobs and many leaders, with the usual checkers, and a watch on what the daemons use.
//!
//! A restart would hide a leak, so the agents and one controller are never killed. That controller leads
//! now and then, and is asked to hand over.

mod usage;

use self::usage::Usage;
use crate::harness::{controller, eventually};
use crate::hosts::{Hosts, Powers, Site};
use crate::traffic::{Load, Traffic};
use crate::{setting, trial};

const FLAT_OUT: Load = Load { submitters: 3, editors: 1, pace_ms: 0, array_tasks: 16 };
const SURVIVOR: u64 = 3;
/// The survivor leads before one kill in this many.
const SURVIVOR_TURN: u64 = 10;
/// Finished jobs and replies stay in memory for 300 s, which would be most of the run. So the
/// controllers' clocks all step on together at each kill, and that time passes in the first third.
const CLOCK_STEP_S: i64 = 5;
/// With fewer, caches are still filling, or too few snapshots are taken, for growth to mean a leak.
const ENOUGH_KILLS: u64 = 250;
const ENOUGH_JOBS: u64 = 50_000;

#[test]
#[ignore = "it takes minutes"]
fn soak() {
    let (kills, jobs) = (setting("CHAOS_KILLS", 500_u64), setting("CHAOS_JOBS", 100_000_u64));
    let hosts = Hosts::start(&Site { snapshot_entries: None, ..Site::new(Powers::NONE) });
    let (began, mut usage) = (hosts.began, Usage::default());
    trial::run(hosts, setting("CHAOS_SEED", 1), FLAT_OUT, |hosts, traffic| {
        let mut led_by_survivor = 0;
        for kill in 1..=kills {
            let goal = jobs * kill / kills;
            if kill % SURVIVOR_TURN == 0 {
                eventually("the survivor leads", || hosts.hand_over_to(SURVIVOR));
                await_jobs(traffic, goal.saturating_sub(jobs / kills / 2));
                led_by_survivor += 1;
            }
            let victim = await_victim(hosts, traffic, goal);
            sample(hosts, &mut usage);
            hosts.kill(&victim);
            hosts
                .controllers()
                .iter()
                .for_each(|name| hosts.shim(name).shift_clock(CLOCK_STEP_S * kill as i64));
            hosts.revive();
            if kill % 50 == 0 || kill == kills {
                let jobs = traffic.jobs();
                hosts.note(format!(
                    "{kill} leaders killed, {jobs} jobs; the survivor was given {led_by_survivor} terms"
                ));
            }
        }
    });
    let is_flat = usage.report();
    println!("The soak took {} s.", began.elapsed().as_secs());
    if kills < ENOUGH_KILLS || jobs < ENOUGH_JOBS {
        println!("Growth is judged only from {ENOUGH_KILLS} kills and {ENOUGH_JOBS} jobs.");
    } else {
        assert!(is_flat, "something grows");
    }
}

/// Waits for one more job at least, and for as long as they keep coming.
fn await_jobs(traffic: &Traffic, goal: u64) {
    loop {
        let before = traffic.jobs();
        eventually("another job is accepted", || traffic.jobs() > before);
        if traffic.jobs() >= goal {
            return;
        }
    }
}

/// Returns a leader that has taken jobs, and is not the survivor.
fn await_victim(hosts: &Hosts, traffic: &Traffic, goal: u64) -> String {
    loop {
        eventually("a mortal leads", || {
            hosts.cluster.leader() != SURVIVOR || [1, 2].iter().any(|&id| hosts.hand_over_to(id))
        });
        await_jobs(traffic, goal);
        match hosts.cluster.leader() {
            SURVIVOR => {}
            leader => return controller(leader),
        }
    }
}

fn sample(hosts: &Hosts, usage: &mut Usage) {
    for name in [vec![controller(SURVIVOR)], hosts.nodes(), hosts.logins()].concat() {
        usage.sample_process(&name, hosts.cluster.pid(&name));
    }
    for name in hosts.controllers() {
        usage.sample_log(&name, &hosts.state_dir(&name).join("log"));
    }
}
