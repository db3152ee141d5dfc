//! Carrying on from a state that has missed the cluster's last writes.

use berth_proto::{self as pb, Hold, JobState, change::Kind, node_event};

use crate::fixture::{ALICE, Bench, ROOT, ask, job_ref, site};
use crate::{JobId, Revival, SKIPPED_JOB_IDS};

/// Recovers, and releases all that the recovery lists, which it returns.
fn recover_and_release(bench: &mut Bench) -> Vec<pb::JobRef> {
    let jobs = bench.state.revive(Revival::Recovered(pb::Seat::default()), None).unwrap().held;
    bench.pass_s(1);
    assert_eq!(bench.change(ROOT, Kind::Release(pb::JobRefs { jobs: jobs.clone() })), []);
    jobs
}

#[test]
fn a_job_that_may_have_ended_is_held_when_its_node_fails_even_if_it_was_released() {
    let failures: [fn(&mut Bench, JobId); 3] = [
        |bench, _| bench.node_event(0, node_event::Kind::TimedOut(true)),
        |bench, _| bench.node_event(0, node_event::Kind::Present("second".into())),
        |bench, id| {
            let exit = Some(pb::Exit { lost: true, ..Default::default() });
            let attempt = Some(bench.job(id).attempt_id());
            bench.decide(pb::command::Action::Finish(pb::Finish { node: 0, attempt, exit }));
        },
    ];
    for fail in failures {
        let mut bench = Bench::new(site(1, 2));
        let id = bench.submit(ALICE, ask());
        bench.start(id).unwrap();
        recover_and_release(&mut bench);
        fail(&mut bench, id);
        assert_eq!((bench.job(id).state, bench.job(id).hold), (JobState::Pending, Hold::Admin));

        // Its next attempt is an ordinary one.
        bench.node_event(0, node_event::Kind::Present("third".into()));
        bench.change(ROOT, Kind::Release(pb::JobRefs { jobs: vec![job_ref(id, &[])] }));
        bench.start(id).unwrap();
        fail(&mut bench, id);
        assert_eq!((bench.job(id).state, bench.job(id).hold), (JobState::Pending, Hold::None));
    }
}

#[test]
fn releasing_what_is_listed_leaves_the_tasks_that_were_held_before() {
    // The last has more tasks than a request may name one by one.
    for (last, step) in [(10, 1), (10, 2), (1_000_000, 2)] {
        let mut bench = Bench::new(site(1, 2));
        let mut array = ask();
        array.0.tasks = vec![pb::Run { first: 0, last, step }];
        let id = bench.submit(ALICE, array);
        let hold = pb::HoldJobs { jobs: vec![job_ref(id, &[(4, 4)])], as_user: false };
        assert_eq!(bench.change(ALICE, Kind::Hold(hold)), []);
        assert_eq!(recover_and_release(&mut bench), [job_ref(id, &[(0, 3), (5, last)])]);
        let held = bench.state.jobs().filter(|job| job.hold != Hold::None).map(|job| job.task_set());
        assert_eq!(held.collect::<Vec<_>>(), [crate::TaskSet::single(4)]);
    }
}

#[test]
fn job_ids_go_on_from_the_one_asked_for_but_never_skip_less() {
    let least = SKIPPED_JOB_IDS + 2;
    for (asked, first) in [(None, least), (Some(5), least), (Some(3 * least), 3 * least)] {
        let mut bench = Bench::new(site(1, 2));
        bench.submit(ALICE, ask());
        bench.state.revive(Revival::Restored { creator_uid: ROOT }, asked.map(JobId)).unwrap();
        assert_eq!(bench.submit(ALICE, ask()), JobId(first));
    }
}
