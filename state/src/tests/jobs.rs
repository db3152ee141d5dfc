//! Admission, retries, rights, arrays and node failures.

use berth_proto::{self as pb, Cause, JobState, change::Kind, command::Action, node_event};

use crate::fixture::{ALICE, BOB, Bench, ROOT, ask, caller, job_ref, site};
use crate::{JobId, Reason};

#[test]
fn a_retry_gets_the_first_reply_until_it_is_too_old_to_tell() {
    let mut bench = Bench::new(site(1, 1));
    let command = bench.command(caller(ALICE), Action::Enqueue(ask().array(0, 999, 0).enqueue()));
    assert_eq!(bench.apply(command.clone()).job, 1);
    bench.pass_s(100);
    assert_eq!(bench.apply(command.clone()).job, 1);
    assert_eq!(bench.apply(pb::Command { caller: Some(caller(BOB)), ..command.clone() }).job, 2);
    bench.pass_s(1000);
    assert_eq!(bench.apply(command).refusals[0].cause(), Cause::OutcomeUnknown);
    assert_eq!(bench.state.jobs().len(), 2);
}

#[test]
fn a_job_that_could_never_run_is_refused_with_what_the_nodes_have() {
    let mut bench = Bench::new(site(2, 4));
    for impossible in
        [ask().cpus(5), ask().nodes(3), ask().memory_mb(4001), ask().needs(|n| n.tasks = u32::MAX)]
    {
        let refusal = bench.try_submit(ALICE, impossible).unwrap_err();
        assert_eq!(refusal.cause(), Cause::NoSuchResources);
        assert!(refusal.detail.contains("4 CPUs and 4000 MB"), "{}", refusal.detail);
    }
    assert_eq!(bench.state.contents().total_bytes(), 0);
    assert_eq!(bench.submit(ALICE, ask()), JobId(1));
}

#[test]
fn a_report_from_an_old_attempt_changes_nothing() {
    let mut bench = Bench::new(site(1, 1));
    let id = bench.submit(ALICE, ask());
    bench.start(id).unwrap();
    let old = pb::Finish { node: 0, attempt: Some(bench.job(id).attempt_id()), exit: None };
    bench.node_event(0, node_event::Kind::Present("rebooted".into()));
    bench.start(id).unwrap();
    let before = bench.state.clone();
    assert_eq!(bench.decide(Action::Finish(old)).refusals[0].cause(), Cause::Stale);
    assert_eq!(bench.state, before);
    assert_eq!((bench.job(id).state, bench.job(id).attempt), (JobState::Running, 1));
}

#[test]
fn a_job_that_loses_another_node_keeps_its_resources_until_its_script_has_stopped() {
    let mut bench = Bench::new(site(2, 1));
    let id = bench.submit(ALICE, ask().nodes(2).spec(|spec| spec.requeue = Some(false)));
    bench.start(id).unwrap();
    bench.node_event(1, node_event::Kind::TimedOut(true));
    assert_eq!(
        (bench.job(id).state, bench.state.offers(crate::PartitionId(0), 1).count()),
        (JobState::Completing, 0)
    );
    bench.finish(id, 0);
    assert_eq!(
        (bench.job(id).state, bench.state.offers(crate::PartitionId(0), 1).count()),
        (JobState::NodeFail, 1)
    );
}

#[test]
fn a_huge_array_is_one_record_and_keeps_to_its_throttle() {
    let mut bench = Bench::new(site(1, 8));
    let id = bench.submit(ALICE, ask().array(0, 3_999_999, 2));
    let first = bench.start(id).unwrap();
    bench.start(id).unwrap();
    assert_eq!(bench.start(id), None);
    assert_eq!(bench.state.plain_reason(bench.job(id)), Some(Reason::JobArrayTaskLimit));
    assert_eq!(bench.cancel(ALICE, job_ref(id, &[(2, 1_999_999)])), []);
    bench.finish(first, 0);
    let next = bench.start(id).unwrap();
    assert_eq!(bench.job(next).to_string(), "1_2000000");
    assert_eq!(bench.state.jobs().len(), 5);
}

#[test]
fn users_change_only_their_own_jobs() {
    let mut bench = Bench::new(site(1, 1));
    let id = bench.submit(ALICE, ask());
    let jobs = vec![job_ref(id, &[])];
    let longer = Kind::UpdateJobs(pb::UpdateJobs {
        jobs: jobs.clone(),
        time_limit_s: Some(7200),
        ..Default::default()
    });
    let hold = Kind::Hold(pb::HoldJobs { jobs: jobs.clone(), as_user: false });
    assert_eq!(bench.cancel(BOB, job_ref(id, &[])), [Cause::Denied]);
    assert_eq!(bench.change(BOB, hold.clone()), [Cause::Denied]);
    assert_eq!(
        bench.change(BOB, Kind::Cancel(pb::JobFilter { names: vec!["job".into()], ..Default::default() })),
        []
    );
    assert_eq!(bench.change(ALICE, longer.clone()), [Cause::Denied]);
    assert_eq!((bench.change(ROOT, longer), bench.change(ROOT, hold)), (vec![], vec![]));
    assert_eq!(bench.change(ALICE, Kind::Release(pb::JobRefs { jobs })), [Cause::Denied]);
    assert_eq!(bench.state.plain_reason(bench.job(id)), Some(Reason::JobHeldAdmin));
}

#[test]
fn a_compute_node_speaks_only_for_itself_and_for_users_with_a_job_on_it() {
    let mut bench = Bench::new(site(2, 2));
    let id = bench.submit(ALICE, ask());
    bench.start(id).unwrap();
    let mut is_allowed = |mut caller: pb::Caller, action| {
        caller.via_node = Some(0);
        let command = bench.command(caller, action);
        bench.apply(command).refusals.is_empty()
    };
    let change = |kind| Action::Change(pb::Change { kind: Some(kind) });
    let drain = |node: &str| {
        change(Kind::UpdateNodes(pb::UpdateNodes {
            nodes: vec![node.into()],
            action: 0,
            reason: "test".into(),
        }))
    };
    let submit = || Action::Enqueue(ask().enqueue());
    let mut forged = caller(ALICE);
    forged.user.as_mut().unwrap().gid = 0;
    assert!(is_allowed(caller(ALICE), submit()));
    assert!(is_allowed(caller(ROOT), drain("n0")));
    assert!(!is_allowed(forged, submit()));
    assert!(!is_allowed(caller(BOB), submit()));
    assert!(!is_allowed(caller(ROOT), submit()));
    assert!(!is_allowed(caller(ROOT), drain("n1")));
    assert!(!is_allowed(caller(ALICE), drain("n0")));
    assert!(!is_allowed(
        caller(ROOT),
        change(Kind::Cancel(pb::JobFilter { jobs: vec![job_ref(id, &[])], ..Default::default() }))
    ));
}

#[test]
fn content_is_stored_once_and_goes_with_its_last_job() {
    let mut bench = Bench::new(site(1, 1));
    let ids = [bench.submit(ALICE, ask()), bench.submit(ALICE, ask())];
    for (id, left) in ids.into_iter().zip([10, 0]) {
        assert_eq!(bench.state.contents().total_bytes(), 10);
        bench.run(id, 0);
        bench.pass_s(299);
        assert!(bench.state.knows(id));
        bench.pass_s(2);
        assert_eq!((bench.state.knows(id), bench.state.contents().total_bytes()), (false, left));
    }
}

#[test]
fn requests_that_would_cost_far_more_than_their_size_are_refused() {
    let mut bench = Bench::new(site(1, 1));
    let id = bench.submit(ALICE, ask().array(0, 3_999_999, 0));
    let evens = pb::JobRef { id: id.0, tasks: vec![pb::Run { first: 0, last: 3_999_998, step: 2 }] };
    assert_eq!(bench.cancel(ALICE, evens), [Cause::InvalidRequest]);
    let jobs = vec![job_ref(id, &[(0, 99)]); 101];
    assert_eq!(
        bench.change(ALICE, Kind::Hold(pb::HoldJobs { jobs, as_user: true })),
        [Cause::InvalidRequest]
    );
    let comment = Some("x".repeat(10_000));
    let update = pb::UpdateJobs { jobs: vec![job_ref(id, &[])], comment, ..Default::default() };
    assert_eq!(bench.change(ALICE, Kind::UpdateJobs(update)), [Cause::InvalidRequest]);
    assert_eq!(bench.state.jobs().len(), 1);
}

#[test]
fn a_result_that_comes_late_stays_in_the_queue_as_long_as_any_other() {
    let mut bench = Bench::new(site(1, 1));
    let id = bench.submit(ALICE, ask());
    bench.start(id).unwrap();
    bench.pass_s(3000);
    bench.decide(Action::Finish(pb::Finish {
        node: 0,
        attempt: Some(bench.job(id).attempt_id()),
        exit: None,
    }));
    bench.pass_s(299);
    assert_eq!(bench.job(id).end, bench.job(id).start);
}
