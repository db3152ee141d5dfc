//! Seeded sequences of commands, with the state checked against plain recomputation along the way.

use std::collections::BTreeSet;

use berth_proto::{self as pb, DependencyKind, JobState, change::Kind, node_event};
use fastrand::Rng;

use super::random_policy::{any_policy_change, with_policy};
use super::reconfigure::any_site;
use super::steps::{any_step_command, check_steps};
use crate::fixture::{ALICE, Ask, BOB, Bench, ROOT, ask, job_ref, site};
use crate::{Event, JobId, Matcher, Restore, State};

fn any_job(rng: &mut Rng, state: &State) -> JobId {
    let last = state.last_job_id().0;
    JobId(rng.u64(last.saturating_sub(15)..=last))
}

fn any_ref(rng: &mut Rng, state: &State) -> pb::JobRef {
    let first = rng.u32(0..6);
    let tasks = [(first, first + rng.u32(0..3))];
    job_ref(any_job(rng, state), &tasks[..rng.usize(0..2)])
}

fn any_ask(rng: &mut Rng, state: &State) -> Ask {
    let mut job = ask().cpus(rng.u32(1..3)).nodes(rng.u32(1..3)).spec(|spec| {
        spec.name = format!("name{}", rng.u8(0..3));
        spec.account = ["", "a"][rng.usize(0..2)].into();
        spec.qos = ["", "q"][rng.usize(0..2)].into();
        spec.begin_ms = state.time().plus_s(100 * u32::from(rng.u8(..6) == 0)).0;
        spec.kill_on_invalid_dependency = rng.bool();
        spec.warning = rng.bool().then_some(pb::Warning { signal: 10, before_s: 60, to_script: false });
        spec.mail =
            rng.bool().then(|| pb::Mail { types: (0..rng.i32(9..11)).collect(), to: String::new() }.into());
    });
    if rng.bool() {
        job = job.array(rng.u32(0..2), rng.u32(2..8), rng.u32(0..3));
    }
    for _ in 0..rng.u8(0..4).saturating_sub(1) {
        job = job.after(DependencyKind::try_from(rng.i32(0..6)).unwrap(), any_job(rng, state));
    }
    job
}

fn any_change(rng: &mut Rng, state: &State) -> Kind {
    let jobs = vec![any_ref(rng, state)];
    match rng.u8(0..10) {
        7 => Kind::Suspend(pb::JobRefs { jobs }),
        8 => Kind::Resume(pb::JobRefs { jobs }),
        9 => Kind::Signal(pb::SignalJobs {
            filter: Some(pb::JobFilter { jobs, ..Default::default() }),
            number: 10,
            reach: 0,
        }),
        0 => Kind::Cancel(pb::JobFilter { jobs, ..Default::default() }),
        1 => Kind::Hold(pb::HoldJobs { jobs, as_user: rng.bool() }),
        2 => Kind::Release(pb::JobRefs { jobs }),
        3 => Kind::Requeue(pb::JobRefs { jobs }),
        4 => Kind::UpdateJobs(pb::UpdateJobs { jobs, throttle: Some(rng.u32(0..3)), ..Default::default() }),
        5 => Kind::UpdateJobs(pb::UpdateJobs {
            jobs,
            name: Some("name0".into()),
            nice: Some(5),
            ..Default::default()
        }),
        _ => Kind::UpdateNodes(pb::UpdateNodes {
            nodes: vec![format!("n{}", rng.u8(0..3))],
            action: rng.i32(0..8).min(3),
            reason: "test".into(),
        }),
    }
}

fn step(rng: &mut Rng, bench: &mut Bench) {
    let uid = [ROOT, ALICE, BOB][rng.usize(0..3)];
    let pick = |rng: &mut Rng, ids: Vec<JobId>| rng.choice(ids);
    match rng.u8(0..26) {
        25 => drop(bench.change(uid, any_site(rng, &bench.state))),
        22.. => any_step_command(rng, bench),
        0..3 => drop(bench.try_submit(uid, any_ask(rng, &bench.state))),
        3..7 => drop(bench.change(uid, any_change(rng, &bench.state))),
        7..13 => {
            let heads =
                bench.state.jobs().filter(|job| bench.state.is_in_line(job)).map(|job| job.id).collect();
            pick(rng, heads).map(|id| bench.start(id));
        }
        13..18 => {
            let active =
                bench.state.jobs().filter(|job| job.script_node().is_some()).map(|job| job.id).collect();
            pick(rng, active).into_iter().for_each(|id| bench.finish(id, rng.u32(0..2)));
        }
        20..22 => drop(bench.change(if rng.bool() { ROOT } else { uid }, any_policy_change(rng))),
        18 => bench.pass_s(rng.u32(0..200)),
        _ if rng.u8(..4) == 0 => {
            let (node, found) =
                (rng.u32(0..3), pb::Inventory { memory_mb: rng.u64(1..100_000), ..Default::default() });
            if bench.state.jobs_on(crate::NodeId(node)).next().is_none() {
                let nodes = vec![pb::Registration { node, inventory: Some(found) }];
                bench.decide(pb::command::Action::Register(pb::Register { nodes }));
            }
        }
        _ if rng.u8(..4) == 0 => bench.node_event(rng.u32(0..3), node_event::Kind::TimedOut(true)),
        _ => bench.node_event(rng.u32(0..3), node_event::Kind::Present(rng.u8(0..2).to_string())),
    }
}

fn check(rng: &mut Rng, state: &State) {
    let mut restore = Restore::default();
    state.records().for_each(|record| restore.add(record).unwrap());
    assert!(restore.finish().unwrap() == *state, "the indexes differ from those rebuilt from the records");

    for (id, node) in state.nodes() {
        let total = state.site().capacity(id);
        assert!(node.used.cpus <= total.cpus && node.used.memory_mb <= total.memory_mb);
    }
    check_steps(state);
    let mut tasks = BTreeSet::new();
    for job in state.jobs() {
        assert!(
            job.task_set().iter().all(|task| tasks.insert((job.origin(), task))),
            "a task has two records"
        );
    }
    let mut some = |count| rng.usize(0..4).saturating_sub(2) * count;
    let mut filter = pb::JobFilter {
        uids: vec![ALICE; some(1)],
        partitions: vec!["main".into(); some(1)],
        names: vec!["name1".into(); some(2)],
        accounts: vec!["a".into(); some(1)],
        states: vec![JobState::Running.into(); some(1)],
        nodes: vec!["n1".into(); some(1)],
        ..Default::default()
    };
    filter.jobs = (0..some(3)).map(|_| any_ref(rng, state)).collect();
    let matcher = Matcher::new(state, &filter);
    assert!(
        state.select(&filter).into_iter().eq(state.jobs().filter(|job| matcher.matches(job))),
        "{filter:?}"
    );
}

#[test]
fn derived_state_stays_true_and_each_attempt_starts_and_ends_once() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut bench = Bench::new(with_policy(&mut rng, site(3, 4)));
        for round in 0..400 {
            step(&mut rng, &mut bench);
            if round % 10 == 0 {
                check(&mut rng, &bench.state);
            }
        }
        let (mut started, mut recorded) = (BTreeSet::new(), BTreeSet::new());
        for event in &bench.events {
            match event {
                Event::Started(job) => assert!(started.insert((job.id, job.attempt)), "seed {seed}"),
                Event::Recorded(job) => assert!(recorded.insert((job.id, job.attempt)), "seed {seed}"),
                Event::Stopping(_)
                | Event::TimeLimitChanged(_)
                | Event::Step(..)
                | Event::Controlled(_)
                | Event::Mail(..) => {}
            }
        }
        assert!(started.len() > 5, "seed {seed} hardly ran anything");
    }
}
