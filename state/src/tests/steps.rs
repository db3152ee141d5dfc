//! Steps: who may start one, where its tasks go, and when its job's resources are free.

use berth_proto::{self as pb, Cause, JobState, command::Action, node_event};
use fastrand::Rng;

use crate::fixture::{ALICE, BOB, Bench, ROOT, ask, caller, job_ref, site};
use crate::{JobId, NodeId, Phase, State};

fn step_of(job: JobId, tasks: u32, nodes: u32, exact: bool) -> Action {
    let resources = pb::Resources { tasks, min_nodes: nodes, max_nodes: nodes, ..Default::default() };
    let (client, program) = (Some(Default::default()), Some(Default::default()));
    let spec = pb::StepSpec { resources: Some(resources), exact, client, program, ..Default::default() };
    Action::StartStep(pb::StartStep { job: Some(job_ref(job, &[])), spec: Some(spec), ..Default::default() })
}

fn finish_part(bench: &mut Bench, job: JobId, step: u32, node: u32) {
    let attempt = Some(pb::AttemptId { step: Some(step), ..bench.job(job).attempt_id() });
    assert_eq!(bench.decide(Action::Finish(pb::Finish { node, attempt, exit: None })).refusals, []);
}

/// Starts a step or finishes a part of one, for the seeded sequences.
pub(super) fn any_step_command(rng: &mut Rng, bench: &mut Bench) {
    let active: Vec<_> = bench.state.in_phase(Phase::Active).cloned().collect();
    let Some(job) = rng.choice(active) else { return };
    let parts = job.running_steps().flat_map(|step| step.running_on.iter().map(|&node| (step.number, node)));
    match rng.choice(parts.collect::<Vec<_>>()).filter(|_| rng.u8(..4) > 0) {
        Some((step, node)) => finish_part(bench, job.id, step, node),
        None => drop(bench.request(job.owner.uid, step_of(job.id, rng.u32(..4), rng.u32(..3), rng.bool()))),
    }
}

/// Steps run only within an active job, and on CPUs of its own that no other step has.
pub(super) fn check_steps(state: &State) {
    for job in state.jobs() {
        assert!(job.phase() == Phase::Active || job.all_steps().all(|step| step.end_ms.is_some()));
        for whole in &job.shares {
            let mut left = whole.cpu_mask[0];
            for part in
                job.running_steps().flat_map(|step| &step.shares).filter(|part| part.node == whole.node)
            {
                assert_eq!((part.cpu_mask[0] & left).count_ones(), part.cpus);
                assert!((1..=part.cpus).contains(&part.tasks));
                left &= !part.cpu_mask[0];
            }
        }
    }
}

/// Alice's job, with two CPUs on each of the first two of three nodes.
fn running() -> (Bench, JobId) {
    let mut bench = Bench::new(site(3, 2));
    let job = bench.submit(ALICE, ask().nodes(2).cpus(2));
    bench.start(job).unwrap();
    (bench, job)
}

#[test]
fn steps_queue_for_their_jobs_cpus_and_never_get_more() {
    let (mut bench, job) = running();
    let waits: Vec<_> = (0..5).map(|_| bench.request(ALICE, step_of(job, 1, 0, true)).waits).collect();
    assert_eq!(waits, [false, false, false, false, true]);
    finish_part(&mut bench, job, 2, 1);
    assert_eq!(bench.job(job).step(4).unwrap().running_on, [1]);
    assert_eq!(bench.request(ALICE, step_of(job, 5, 0, true)).refusals[0].cause(), Cause::StepCpus);
    assert_eq!(bench.request(ALICE, step_of(job, 3, 3, true)).refusals[0].cause(), Cause::NoSuchResources);
}

#[test]
fn a_job_holds_every_node_until_its_last_step_has_gone() {
    let (mut bench, job) = running();
    bench.request(ALICE, step_of(job, 0, 0, false));
    bench.finish(job, 0);
    finish_part(&mut bench, job, 0, 0);
    assert_eq!((bench.job(job).state, bench.state.free_on(NodeId(0)).cpus), (JobState::Completing, 0));
    bench.node_event(1, node_event::Kind::TimedOut(true));
    assert_eq!((bench.job(job).state, bench.state.free_on(NodeId(0)).cpus), (JobState::Completed, 2));
}

#[test]
fn only_the_owner_starts_a_step_and_only_from_a_login_host_or_the_jobs_own_nodes() {
    let (mut bench, job) = running();
    let elsewhere = bench.submit(ALICE, ask());
    bench.start(elsewhere).unwrap();
    let denied = |bench: &mut Bench, uid, via_node| {
        let command = bench.command(pb::Caller { via_node, ..caller(uid) }, step_of(job, 1, 0, true));
        bench.apply(command).refusals.first().is_some_and(|refusal| refusal.cause() == Cause::Denied)
    };
    for (uid, via_node) in [(BOB, None), (ROOT, None), (ROOT, Some(0)), (ALICE, Some(2))] {
        assert!(denied(&mut bench, uid, via_node), "{uid} through {via_node:?}");
    }
    assert!(!denied(&mut bench, ALICE, Some(1)));
}
