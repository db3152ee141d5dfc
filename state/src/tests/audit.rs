//! What leaves a record in the audit trail, and how far back the history goes.

use berth_proto::{self as pb, change::Kind, command::Action};

use crate::fixture::{ALICE, BOB, Bench, ROOT, ask, caller, job_ref, site};
use crate::{JobId, Restore, State};

fn command(bench: &mut Bench, uid: u32, kind: Kind) -> pb::Command {
    let command = bench.command(caller(uid), Action::Change(pb::Change { kind: Some(kind) }));
    pb::Command { time_ms: bench.now.0, ..command }
}

fn records(bench: &mut Bench, uid: u32, kind: Kind) -> Vec<pb::AuditRecord> {
    let command = command(bench, uid, kind);
    let records = bench.state.apply(&command).audit;
    assert_eq!(bench.state.apply(&command).audit, [], "a retry was recorded");
    records
}

fn cancel(jobs: &[JobId]) -> Kind {
    Kind::Cancel(pb::JobFilter {
        jobs: jobs.iter().map(|&id| job_ref(id, &[])).collect(),
        ..Default::default()
    })
}

#[test]
fn only_acts_on_the_jobs_of_others_are_recorded() {
    let mut bench = Bench::new(site(1, 4));
    let [own, foreign] = [ALICE, BOB].map(|uid| bench.submit(uid, ask()));
    assert_eq!(records(&mut bench, ALICE, cancel(&[own, JobId(99)])), []);

    let [denied] = &records(&mut bench, ALICE, cancel(&[foreign]))[..] else { panic!() };
    assert_eq!((denied.uid, &denied.jobs[..], &denied.owners[..]), (ALICE, &[foreign.0][..], &[BOB][..]));
    assert_eq!((denied.refusals[0].cause(), denied.changed_jobs), (pb::Cause::Denied, false));

    let [partly] = &records(&mut bench, ROOT, cancel(&[foreign, JobId(99)]))[..] else { panic!() };
    assert_eq!((partly.action.as_str(), partly.refusal_count, partly.changed_jobs), ("cancel", 1, true));
}

#[test]
fn a_filter_records_every_job_that_it_reached() {
    let mut bench = Bench::new(site(1, 4));
    let jobs: Vec<_> = (0..10_001).map(|_| bench.submit(BOB, ask()).0).collect();
    let all = Kind::Cancel(pb::JobFilter { uids: vec![BOB], ..Default::default() });
    let records = records(&mut bench, ROOT, all);
    assert_eq!(records.len(), 2);
    assert!(records.into_iter().flat_map(|record| record.jobs).eq(jobs));
}

#[test]
fn a_refused_request_leaves_little_behind() {
    let mut bench = Bench::new(site(1, 4));
    let [record] = &records(&mut bench, ALICE, Kind::DeleteReservation("x".repeat(1 << 20)))[..] else {
        panic!()
    };
    assert_eq!(record.action, "delete_reservation");
    assert!(prost::Message::encoded_len(record) < 1000);
}

#[test]
fn a_refused_request_names_few_of_its_jobs() {
    let mut bench = Bench::new(site(1, 1));
    let jobs: Vec<_> = (0..150).map(|_| bench.submit(BOB, ask())).collect();
    let found = records(&mut bench, ALICE, cancel(&jobs));
    assert_eq!((found.len(), found[0].jobs.len(), found[0].refusal_count), (1, 100, 150));
}

#[test]
fn a_cluster_of_version_1_keeps_no_trail() {
    let (mut bench, mut old) = (Bench::new(site(1, 4)), State::default());
    let configure = pb::Configure { site: Some(site(1, 4)), creator_uid: ROOT };
    old.apply(&pb::Command { action: Some(Action::Configure(configure)), ..Default::default() });
    let command = command(&mut bench, ROOT, Kind::DeleteReservation("none".into()));
    assert_eq!((old.apply(&command).audit.len(), bench.state.apply(&command).audit.len()), (0, 1));
}

#[test]
fn the_floor_of_the_history_is_unset_by_default_and_survives_a_snapshot() {
    let mut site = site(1, 4);
    assert_eq!(Bench::new(site.clone()).state.history_floor(), None);
    site.settings.as_mut().unwrap().history_retention_s = 60;
    let mut bench = Bench::new(site);
    let began = bench.now;
    bench.pass_s(60);
    let mut restore = Restore::default();
    bench.state.records().for_each(|record| restore.add(record).unwrap());
    assert_eq!(restore.finish().unwrap().history_floor(), Some(began));
}

#[test]
fn a_new_configuration_is_recorded_as_what_changed_and_without_its_filter() {
    let (mut bench, mut wanted) = (Bench::new(site(3, 4)), site(3, 4));
    wanted.nodes[1].weight = 7;
    wanted.rules.get_or_insert_default().submit_filter = "password = 'swordfish'".into();
    let [record] = &records(&mut bench, ROOT, Kind::Reconfigure(wanted.clone().into()))[..] else { panic!() };
    let change: pb::Change = prost::Message::decode(&record.change[..]).unwrap();
    let Some(Kind::Reconfigure(kept)) = change.kind else { panic!() };
    assert_eq!((&kept.nodes[..], kept.settings), (&wanted.nodes[1..2], None));
    assert!(kept.rules.unwrap().submit_filter.starts_with("blake3:"));
}

#[test]
fn a_longer_retention_brings_nothing_back() {
    let keeping = |seconds| {
        let mut site = site(1, 4);
        site.settings.as_mut().unwrap().history_retention_s = seconds;
        site
    };
    let mut bench = Bench::new(keeping(60));
    let floor = bench.state.history_floor();
    for seconds in [3600, 0] {
        assert_eq!(bench.change(ROOT, Kind::Reconfigure(keeping(seconds).into())), []);
        bench.pass_s(10);
        assert_eq!(bench.state.history_floor(), floor);
    }
}
