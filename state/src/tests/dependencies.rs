use berth_proto::{self as pb, Cause, DependencyKind as Kind, JobState, command::Action};

use crate::fixture::{ALICE, BOB, Bench, ask, job_ref, site};
use crate::{JobId, Reason};

fn reason(bench: &Bench, id: JobId) -> Option<Reason> {
    bench.state.plain_reason(bench.job(id))
}

/// The tasks of an array that could start.
fn ready_tasks(bench: &Bench, id: JobId) -> Vec<u32> {
    let ready = bench.state.jobs().filter(|job| job.origin() == id && job.is_eligible());
    let mut tasks: Vec<u32> = ready.flat_map(|job| job.task_set().iter().collect::<Vec<_>>()).collect();
    tasks.sort_unstable();
    tasks
}

#[test]
fn each_kind_follows_the_other_jobs_outcome() {
    let never = Some(Reason::DependencyNeverSatisfied);
    for (code, expected) in [(0, [None, None, None, never]), (1, [None, None, never, None])] {
        let mut bench = Bench::new(site(1, 1));
        let parent = bench.submit(ALICE, ask());
        let kinds = [Kind::After, Kind::AfterAny, Kind::AfterOk, Kind::AfterNotOk];
        let early = kinds.map(|kind| bench.submit(ALICE, ask().after(kind, parent)));
        bench.start(parent).unwrap();
        assert_eq!(early.map(|id| reason(&bench, id).is_none()), [true, false, false, false]);
        bench.finish(parent, code);
        let late = kinds.map(|kind| bench.submit(ALICE, ask().after(kind, parent)));
        let past_jobs = Vec::from_iter(bench.state.as_past_job(parent));
        bench.pass_s(400);
        assert_eq!(
            bench.try_submit(ALICE, ask().after(Kind::AfterOk, parent)).unwrap_err().cause(),
            Cause::InvalidDependency
        );
        let forgotten = kinds.map(|kind| {
            let enqueue = pb::Enqueue { past_jobs: past_jobs.clone(), ..ask().after(kind, parent).enqueue() };
            JobId(bench.request(ALICE, Action::Enqueue(enqueue)).job)
        });
        for ids in [early, late, forgotten] {
            assert_eq!(ids.map(|id| reason(&bench, id)), expected);
        }
    }
}

#[test]
fn aftercorr_pairs_tasks_by_index() {
    let mut bench = Bench::new(site(1, 1));
    let first = bench.submit(ALICE, ask().array(0, 9, 0));
    bench.run(first, 0);
    bench.run(first, 1);
    let second = bench.submit(ALICE, ask().array(0, 9, 0).after(Kind::AfterCorr, first));
    assert_eq!(ready_tasks(&bench, second), [0]);
    bench.run(first, 0);
    bench.cancel(ALICE, job_ref(first, &[(3, 7)]));
    assert_eq!(ready_tasks(&bench, second), [0, 2]);
    bench.run(first, 1);
    bench.run(first, 0);
    assert_eq!(ready_tasks(&bench, second), [0, 2, 9]);
}

#[test]
fn singletons_of_one_user_and_name_take_turns() {
    let mut bench = Bench::new(site(1, 4));
    let singleton = || ask().after(Kind::Singleton, JobId(0));
    let ids = [ALICE, ALICE, ALICE, BOB].map(|uid| bench.submit(uid, singleton()));
    assert_eq!(ids.map(|id| reason(&bench, id).is_none()), [true, false, false, true]);
    bench.start(ids[0]).unwrap();
    bench.cancel(ALICE, job_ref(ids[1], &[]));
    assert_eq!(reason(&bench, ids[2]), Some(Reason::Dependency));
    bench.finish(ids[0], 1);
    assert_eq!(reason(&bench, ids[2]), None);
}

#[test]
fn a_failure_runs_down_a_long_chain_without_recursion() {
    let mut bench = Bench::new(site(1, 1));
    let first = bench.submit(ALICE, ask());
    let link = |last| ask().after(Kind::AfterOk, last).spec(|spec| spec.kill_on_invalid_dependency = true);
    let last = (0..10_000).fold(first, |last, _| bench.submit(ALICE, link(last)));
    bench.run(first, 1);
    assert_eq!(bench.job(last).state, JobState::Cancelled);
}

#[test]
fn a_delay_holds_back_only_its_own_alternative() {
    let mut bench = Bench::new(site(1, 2));
    let [slow, quick] = [(); 2].map(|()| bench.submit(ALICE, ask()));
    let ids = [true, false].map(|any| {
        let mut job = ask().after(Kind::After, slow).after(Kind::AfterOk, quick);
        let all = job.0.dependencies.as_mut().unwrap();
        (all.any, all.items[0].delay_s) = (any, 3600);
        bench.submit(ALICE, job)
    });
    bench.run(slow, 0);
    bench.run(quick, 0);
    bench.pass_s(3599);
    assert_eq!(ids.map(|id| reason(&bench, id)), [None, Some(Reason::Dependency)]);
    bench.pass_s(1);
    assert_eq!(reason(&bench, ids[1]), None);
}
