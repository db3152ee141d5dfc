//! The history shows exactly the rows up to an index, written or not.

use std::ops::ControlFlow;

use berth_proto as pb;
use berth_state::Time;
use berth_storage::{History, HistoryQuery, Published, Row};
use fastrand::Rng;
use tempfile::TempDir;

use crate::open;

/// Of any order of magnitude, up to centuries.
fn duration(rng: &mut Rng) -> i64 {
    let bits = rng.u32(0..44);
    rng.i64(0..1 << bits)
}

/// Finished attempts with their log indexes, up to ten an entry. `attempt` numbers them.
fn attempts(rng: &mut Rng, entries: u64, padding: usize) -> Vec<(u64, pb::Job)> {
    let mut all = Vec::new();
    for index in 1..=entries {
        for _ in 0..rng.usize(1..=10) {
            let (id, submit_ms) = (rng.u64(1..60), duration(rng));
            let job = pb::Job {
                id,
                array_id: if id < 30 { id / 10 * 10 } else { 0 },
                attempt: all.len() as u32,
                owner: Some(pb::User { uid: rng.u32(0..5), name: "x".repeat(padding), ..Default::default() }),
                submit_ms,
                end_ms: Some(submit_ms + duration(rng)),
                ..Default::default()
            };
            all.push((index, job));
        }
    }
    all
}

fn record(history: &History, attempts: &[(u64, pb::Job)], entries: std::ops::RangeInclusive<u64>) {
    let chosen = attempts.iter().filter(|(index, _)| entries.contains(index));
    history.record(chosen.map(|(index, job)| Row::new(*index, job.attempt, job)).collect()).unwrap();
}

fn scan(history: &History, index: u64, query: &HistoryQuery) -> Vec<pb::Job> {
    let mut jobs = Vec::new();
    let collect = |job| {
        jobs.push(job);
        ControlFlow::Continue(())
    };
    history.scan(&Published { index, ..Default::default() }, query, collect).unwrap();
    jobs
}

fn assert_answers(history: &History, attempts: &[(u64, pb::Job)], index: u64, query: &HistoryQuery) {
    let wanted = |job: &pb::Job| {
        (query.jobs.is_empty() || query.jobs.contains(&job.id) || query.jobs.contains(&job.array_id))
            && (query.uids.is_empty() || query.uids.contains(&job.owner.as_ref().unwrap().uid))
            && query.since.is_none_or(|since| job.end_ms.unwrap() >= since.0)
            && query.until.is_none_or(|until| job.submit_ms <= until.0)
    };
    let expected = attempts.iter().filter(|(at, job)| *at <= index && wanted(job)).map(|(_, job)| job);
    let mut found = scan(history, index, query);
    if !query.jobs.is_empty() {
        found.sort_by_key(|job| job.id);
        assert!(found.is_sorted_by_key(|job| (job.id, job.attempt)), "a job's attempts are out of order");
    }
    found.sort_by_key(|job| job.attempt);
    assert!(found.iter().eq(expected), "{query:?} at {index}");
}

#[test]
fn random_queries_match_a_plain_filter() {
    let (dir, mut rng) = (TempDir::new().unwrap(), Rng::with_seed(1));
    let (storage, attempts) = (open(dir.path()).unwrap(), attempts(&mut rng, 100, 0));
    record(&storage.history, &attempts, 1..=70);
    storage.history.flush(70).unwrap();
    record(&storage.history, &attempts, 71..=100);
    for _ in 0..400 {
        let job = &attempts[rng.usize(..attempts.len())].1;
        let query = HistoryQuery {
            jobs: (0..rng.usize(..2) * rng.usize(..8)).map(|_| rng.u64(1..60)).collect(),
            uids: (0..rng.usize(..3)).map(|_| rng.u32(0..6)).collect(),
            since: rng.bool().then(|| Time(job.end_ms.unwrap() + rng.i64(-1..=1))),
            until: rng.bool().then(|| Time(job.submit_ms + rng.i64(-1..=1))),
            ..Default::default()
        };
        let index = rng.u64(0..=100);
        assert_answers(&storage.history, &attempts, index, &query);

        let (query, last) =
            (HistoryQuery { jobs: Vec::new(), ..query }, attempts[rng.usize(..attempts.len())].1.end_ms);
        let ends = |query: &HistoryQuery| {
            Vec::from_iter(scan(&storage.history, index, query).iter().map(|job| job.end_ms))
        };
        let mut expected = ends(&query);
        expected.retain(|&end| end <= last);
        expected.sort_by(|a, b| b.cmp(a));
        assert_eq!(ends(&HistoryQuery { ended_by: last.map(Time), ..query }), expected);
    }
}

#[test]
fn a_replayed_log_adds_no_row_twice() {
    let dir = TempDir::new().unwrap();
    let attempts = attempts(&mut Rng::with_seed(2), 500, 0);
    for last in [400, 500] {
        let storage = open(dir.path()).unwrap();
        record(&storage.history, &attempts, 1..=last);
        assert_answers(&storage.history, &attempts, last, &HistoryQuery::default());
        storage.history.flush(last).unwrap();
        assert_answers(&storage.history, &attempts, last, &HistoryQuery::default());
        storage.close();
    }
}

#[test]
fn an_interrupted_copy_resumes_where_it_was() {
    let dirs = [(); 2].map(|()| TempDir::new().unwrap());
    let [source, target] = dirs.each_ref().map(|dir| open(dir.path()).unwrap().history);
    let attempts = attempts(&mut Rng::with_seed(3), 80, 10_000);
    record(&source, &attempts, 1..=80);
    source.flush(80).unwrap();
    record(&target, &attempts, 1..=5);
    let mut tries = 0;
    while target.position() < 75 {
        for page in source.export(target.position(), 75).take(2) {
            target.import(page.unwrap()).unwrap();
        }
        assert_answers(&target, &attempts, target.position(), &HistoryQuery::default());
        tries += 1;
    }
    assert!(tries > 1);
    assert_eq!(
        scan(&target, 80, &HistoryQuery::default()).len(),
        attempts.partition_point(|row| row.0 <= 75)
    );
}

#[test]
fn a_scan_stops_when_asked() {
    let dir = TempDir::new().unwrap();
    let (storage, attempts) = (open(dir.path()).unwrap(), attempts(&mut Rng::with_seed(4), 20, 0));
    record(&storage.history, &attempts, 1..=10);
    storage.history.flush(10).unwrap();
    record(&storage.history, &attempts, 11..=20);
    let mut visits = 0;
    let first_only = |_| {
        visits += 1;
        ControlFlow::Break(())
    };
    let at = Published { index: 20, ..Default::default() };
    storage.history.scan(&at, &HistoryQuery::default(), first_only).unwrap();
    assert_eq!(visits, 1);
}

#[test]
fn an_entry_with_many_batches_of_rows_is_whole_while_it_is_written() {
    let dir = TempDir::new().unwrap();
    let history = open(dir.path()).unwrap().history;
    let job = |attempt| pb::Job { id: u64::from(attempt % 1000) + 1, attempt, ..Default::default() };
    let attempts: Vec<_> = (0..10_000).map(|attempt| (1, job(attempt))).collect();
    record(&history, &attempts, 1..=1);
    let query = HistoryQuery { jobs: vec![1], ..Default::default() };
    let mut written = false;
    while !written {
        written = history.position() == 1;
        assert_eq!(scan(&history, 1, &query).len(), 10);
    }
}
