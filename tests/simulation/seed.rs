//! One seed: a storm of faults under load, then a calm in which everything must finish, then the checks.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use berth_proto::{self as pb, JobState};
use berth_state::{JobId, Phase};
use berth_storage::{HistoryQuery, lock};

use crate::faults::Nemesis;
use crate::kernel::{self, QUICK_SYNC_US, elapsed, sleep};
use crate::trace::{self, note};
use crate::world::World;

const CALM: Duration = Duration::from_secs(120);
const LOOK: Duration = Duration::from_millis(100);

/// Takes over the process, and ends it: with a failure as soon as any thread panics.
pub fn run(seed: u64, dir: PathBuf) -> ! {
    std::panic::set_hook(Box::new(|panic| {
        println!("{} {panic}", trace::whereabouts());
        std::process::exit(1);
    }));
    trace::tell();
    kernel::boot(seed);
    let world = World::new(seed, dir);
    world.start_all();
    let longest_wait = if seed.is_multiple_of(8) { failover(world) } else { storm(world) };
    world.is_closing.store(true, Relaxed);
    world.rush.notify_waiters();
    note("the faults are over", "");
    let deadline = elapsed() + CALM;
    while let Some(what) = unfinished(world) {
        assert!(elapsed() < deadline, "{CALM:?} after the last fault, {what}");
        sleep(LOOK);
    }
    check_replicas(world);
    check_histories(world);
    check_outcomes(world);
    let waited = lock(&world.memory).longest_wait;
    assert!(waited <= longest_wait, "a command took {waited:?}, and {longest_wait:?} is promised");
    trace::sum_up();
    std::process::exit(0)
}

/// A fault does the most harm while writes are on their way.
fn rush(world: &World) {
    world.rush.notify_waiters();
    sleep(Duration::from_micros(fastrand::u64(..3 * QUICK_SYNC_US)));
}

/// One fault, to the leader. Returns how long a command may take.
fn failover(world: &'static World) -> Duration {
    let mut nemesis = Nemesis::new(world);
    sleep(Duration::from_millis(fastrand::u64(500..1500)));
    rush(world);
    let promised = nemesis.depose();
    sleep(nemesis.next_cure().unwrap() - elapsed());
    nemesis.relent();
    promised
}

/// Many faults, to anyone. Returns how long a command may take.
fn storm(world: &'static World) -> Duration {
    let mut nemesis = Nemesis::new(world);
    let longest_gap = world.storm / fastrand::choice([2, 4, 8]).unwrap();
    let gap = || Some(elapsed() + longest_gap.mul_f64(fastrand::f64())).filter(|&at| at < world.storm);
    if world.is_long {
        sleep(Duration::from_secs(2));
        nemesis.lose_node();
    }
    let mut strike = gap();
    while let Some(next) = nemesis.next_cure().into_iter().chain(strike).min() {
        sleep(next.saturating_sub(elapsed()));
        check_replicas(world);
        nemesis.relent();
        if strike == Some(next) {
            rush(world);
            nemesis.strike();
            strike = gap();
        }
    }
    sleep(world.storm.saturating_sub(elapsed()));
    Duration::MAX
}

/// What has yet to happen before the cluster is at rest.
fn unfinished(world: &World) -> Option<String> {
    let (oracle, replicas) = (lock(&world.oracle), world.replicas());
    let is_current = |replica: &berth_raft::Replica| replica.published().index == oracle.index();
    if world.users_left.load(Relaxed) > 0 {
        Some("a user or the administrator still waits".into())
    } else if let Some(job) = oracle.state().jobs().find(|job| job.phase() != Phase::Ended) {
        Some(format!("job {} is still {:?}", job.id, job.state))
    } else if let Some((id, _)) = oracle.state().nodes().find(|(_, node)| !node.takes_jobs()) {
        Some(format!("{id:?} takes no jobs"))
    } else if world.nodes.iter().any(|node| !lock(node).spool.is_empty()) {
        Some("a node still holds an attempt".into())
    } else if !oracle
        .voters
        .iter()
        .all(|&voter| replicas.iter().any(|open| open.0 == voter && is_current(open.1)))
    {
        Some("a replica is behind".into())
    } else {
        (!oracle.state().is_configured()).then(|| "the cluster has no site".into())
    }
}

fn check_replicas(world: &World) {
    let oracle = lock(&world.oracle);
    world.replicas().iter().for_each(|(_, replica)| oracle.check_replica(&replica.published()));
    oracle.check_snapshot();
}

fn check_histories(world: &World) {
    let voters = lock(&world.oracle).voters.clone();
    for (place, replica) in world.replicas().into_iter().filter(|(place, _)| voters.contains(place)) {
        let mut rows = Vec::new();
        let keep = |job| {
            rows.push(job);
            ControlFlow::Continue(())
        };
        replica.history().scan(&replica.published(), &HistoryQuery::default(), keep).unwrap();
        assert!(rows == lock(&world.oracle).history, "the history of {} differs", world.hosts[place].name);
    }
}

fn check_outcomes(world: &World) {
    let oracle = lock(&world.oracle);
    for &id in &lock(&world.memory).unsent {
        assert_eq!(oracle.reply(id), None, "a write that was never sent has been applied");
    }
    for (name, &id) in &oracle.jobs {
        let is_it = |job: &pb::Job| job.id == id || job.array_id == id;
        assert!(oracle.history.iter().any(is_it), "submission {name}, job {}, is lost", JobId(id));
    }
    for job in &oracle.history {
        let node = |share: &pb::Share| lock(&world.nodes[share.node as usize]);
        let attempt = pb::AttemptId { job: job.id, attempt: job.attempt, step: None }.into();
        // An attempt that was stopped before it reached its node has an empty result.
        if let Some(exit) =
            job.exit.as_ref().filter(|exit| job.state() == JobState::Completed || exit.run_ms > 0)
        {
            assert_eq!(node(&job.shares[0]).results.get(&attempt), Some(exit), "the result of {attempt:?}");
        }
        if job.state() == JobState::NodeFail && !world.is_long {
            assert!(
                job.shares.iter().any(|share| node(share).boots > 0),
                "{attempt:?} failed on sound nodes"
            );
        }
    }
}
