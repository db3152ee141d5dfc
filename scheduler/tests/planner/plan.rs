//! Firm reservations, backfill, preemption, advance reservations and estimates.

use berth_proto::{self as pb, Cause, DependencyKind, JobState, SetbackCause, node_event};
use berth_scheduler::Estimates;
use berth_state::fixture::{ALICE, BOB, ask, site};
use berth_state::{JobId, Time};

use crate::live::{Lasting, Live};

fn setback(live: &Live, id: JobId) -> Option<(SetbackCause, JobId)> {
    live.job(id).setback.as_ref().map(|setback| (setback.cause(), JobId(setback.job)))
}

#[test]
fn backfill_reaches_any_depth_and_an_early_end_pulls_the_plan_forward() {
    let mut live = Live::new(site(2, 2));
    let (short, long) = (live.add(ask().minutes(30)), live.add(ask().cpus(2).minutes(100_000)));
    let wide = live.add(ask().nodes(2).cpus(2));
    assert_eq!(live.firm_in(wide), Some(100_000));
    let too_long: Vec<_> = (1..2000).map(|extra| live.submit(BOB, ask().minutes(100_000 + extra))).collect();
    let fits = live.add(ask().minutes(100_000));
    assert!(live.runs(fits) && !too_long.iter().any(|&id| live.runs(id)));
    live.end(fits);
    live.end(long);
    assert_eq!(live.firm_in(wide), Some(30));
    live.end(short);
    assert!(live.runs(wide));
}

#[test]
fn a_reservation_holds_only_what_its_job_asked_for_licences_included() {
    let mut site = site(1, 4);
    site.licenses.push(pb::License { name: "cad".into(), count: 2 });
    let mut live = Live::new(site);
    let using = |count| ask().needs(|needs| needs.licenses.push(pb::License { name: "cad".into(), count }));
    live.add(using(1).minutes(10));
    let blocked = live.add(using(2).cpus(2));
    let ids = [using(1).minutes(11), ask().minutes(999), using(1).minutes(10), ask().cpus(2)]
        .map(|job| live.add(job));
    assert_eq!((live.firm_in(blocked), ids.map(|id| live.runs(id))), (Some(10), [false, true, true, false]));
}

#[test]
fn behind_jobs_with_no_limit_a_reservation_takes_nodes_as_they_come_free() {
    let mut live = Live::new(site(3, 1));
    let endless = [(); 3].map(|()| live.add(ask().minutes(u32::MAX)));
    let (wide, small) = (live.add(ask().nodes(2)), live.add(ask().minutes(1)));
    assert_eq!(live.job(wide).firm.as_ref().unwrap().start_ms, None);
    live.end(endless[2]);
    assert!(!live.runs(small));
    live.end(endless[1]);
    assert_eq!(live.layout(wide), [(1, 1, 1), (2, 1, 1)]);
}

#[test]
fn a_firm_start_moves_later_only_with_a_cause() {
    let mut live = Live::new(site(2, 1));
    let (first, _) = (live.add(ask().minutes(10)), live.add(ask().minutes(20)));
    let polite = live.add(ask().spec(|spec| spec.nice = 5));
    let waiting = live.add(ask());
    assert_eq!(
        (live.firm_in(waiting), setback(&live, polite)),
        (Some(10), Some((SetbackCause::Yielded, waiting)))
    );
    live.wait_s(11 * 60);
    assert_eq!(setback(&live, waiting), Some((SetbackCause::NodeStuck, first)));
    live.node_event(0, node_event::Kind::Silent(true));
    live.schedule();
    assert_eq!(
        (live.firm_in(waiting), setback(&live, waiting).unwrap().0),
        (Some(9), SetbackCause::NodeLost)
    );
    assert_eq!(live.reserve((15, 60), |wanted| wanted.nodes = vec!["n1".into()]), None);
    assert_eq!(
        (live.firm_in(waiting), setback(&live, waiting).unwrap().0),
        (Some(60), SetbackCause::Administrator)
    );
}

#[test]
fn a_minimum_time_fills_a_gap_and_a_missed_deadline_ends_the_job() {
    let mut live = Live::new(site(1, 2));
    live.add(ask().minutes(45));
    live.add(ask().cpus(2));
    let flexible = live.add(ask().minutes(600).spec(|spec| spec.time_min_s = 600));
    assert_eq!((live.runs(flexible), live.job(flexible).spec.time_limit_s), (true, 45 * 60));
    let deadline_ms = live.now.plus_s(3600).0;
    let hurried = live.add(ask().minutes(30).spec(|spec| spec.deadline_ms = deadline_ms));
    live.wait_s(1800);
    assert_eq!(live.job(hurried).state, JobState::Pending);
    live.wait_s(1);
    assert_eq!(live.job(hurried).state, JobState::Deadline);
}

#[test]
fn an_advance_reservation_keeps_its_cores_for_its_users() {
    let mut live = Live::new(site(2, 4));
    let busy = live.add(ask().nodes(2).cpus(3).minutes(90));
    let refusal = live.reserve((60, 120), |wanted| wanted.core_count = 6).unwrap();
    assert_eq!((refusal.cause(), refusal.time_ms), (Cause::NodesBusy, Some(live.now.plus_s(90 * 60 + 3).0)));
    live.end(busy);
    assert_eq!(live.reserve((60, 120), |wanted| wanted.core_count = 6), None);

    let inside = |cpus| ask().cpus(cpus).minutes(600).spec(|spec| spec.reservation = "course".into());
    assert_eq!(live.try_submit(BOB, inside(1)).unwrap_err().cause(), Cause::ReservationDenied);
    let ids =
        [inside(4), inside(2), inside(1), ask().cpus(2).minutes(600), ask().minutes(600), ask().minutes(59)]
            .map(|job| live.add(job));
    assert_eq!(ids.map(|id| live.runs(id)), [false, false, false, true, false, true]);
    live.end(ids[5]);
    assert_eq!((live.firm_in(ids[0]), setback(&live, ids[0])), (Some(60), None));
    live.wait_s(3600);
    assert_eq!(
        ids[..5].iter().map(|&id| live.runs(id)).collect::<Vec<_>>(),
        [true, true, false, true, false]
    );
    assert_eq!(live.job(ids[0]).spec.time_limit_s, 3600);
}

/// Partition `urgent` preempts `main`, after a minute's grace.
fn preempting_site(nodes: u32, cpus: u32) -> pb::Site {
    let mut site = site(nodes, cpus);
    let urgent = pb::PartitionDef {
        name: "urgent".into(),
        is_default: false,
        priority_tier: 2,
        ..site.partitions[0].clone()
    };
    site.partitions[0].policy = Some(pb::PartitionPolicy { grace_s: 60, ..Default::default() });
    site.partitions.push(urgent);
    let policy = site.policy.get_or_insert_default();
    (policy.preempt_type, policy.preempt_mode) =
        (pb::PreemptType::Partition.into(), pb::PreemptMode::Requeue.into());
    site
}

fn evicted(live: &Live) -> Vec<u64> {
    live.state.jobs().filter(|job| job.eviction.is_some()).map(|job| job.id.0).collect()
}

#[test]
fn preemption_takes_the_fewest_and_cheapest_and_the_urgent_job_gets_their_place() {
    for (cpus, victims) in [(1, vec![5]), (2, vec![2]), (4, vec![1]), (3, vec![1])] {
        let mut live = Live::new(preempting_site(2, 4));
        for cpus in [4, 2, 1] {
            live.add(ask().cpus(cpus));
            live.wait_s(60);
        }
        let waiting = live.add(ask().cpus(2));
        live.add(ask().minutes(30));
        let urgent = live.add(ask().cpus(cpus).spec(|spec| spec.partitions = vec!["urgent".into()]));
        live.wait_s(59);
        assert_eq!(evicted(&live), victims, "for {cpus} CPUs");
        assert!(live.runs(JobId(victims[0])));
        live.wait_s(1);
        live.end(JobId(victims[0]));
        assert!(live.runs(urgent) && !live.runs(waiting), "for {cpus} CPUs");
        assert_eq!((live.job(JobId(victims[0])).attempt, evicted(&live)), (1, vec![]));
    }
}

#[test]
fn the_tasks_of_an_urgent_array_preempt_side_by_side_and_nobody_goes_for_nothing() {
    let mut live = Live::new(preempting_site(1, 8));
    live.add(ask().minutes(1));
    live.add(ask().array(0, 6, 0));
    live.add(ask().array(0, 2, 0).spec(|spec| spec.partitions = vec!["urgent".into()]));
    live.wait_s(1);
    assert_eq!(evicted(&live).len(), 2);
    assert!(!evicted(&live).contains(&1));
}

#[test]
fn every_job_that_can_have_an_estimate_has_one_however_deep_in_the_queue() {
    let mut live = Live::new(site(4, 4));
    let ids: Vec<_> = (0..3000).map(|_| live.submit(ALICE, ask().cpus(4).minutes(60))).collect();
    let after = live.submit(ALICE, ask().after(DependencyKind::AfterOk, ids[2999]));
    let mut held = ask();
    held.0.hold = true;
    let held = live.add(held);
    let estimates = Estimates::new(&live.state, live.now);
    let hours = |id| estimates.start_of(live.job(id)).map(|start: Time| start.ms_since(live.now) / 3_600_000);
    for (place, &id) in (0..).zip(&ids).skip(4) {
        assert_eq!(hours(id), Some(place / 4));
    }
    assert_eq!((hours(after), hours(held)), (Some(750), None));
}
