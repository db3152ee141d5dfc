//! Audit records among the history's rows, and the deletion of old attempts.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use berth_proto as pb;
use berth_state::Time;
use berth_storage::{History, HistoryQuery, Published, Row};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::open;

fn attempt(index: u64) -> Row {
    Row::new(index, 0, &pb::Job { id: index, end_ms: Some(index as i64), ..Default::default() })
}

/// Each entry has an attempt, and every tenth an audit record too. The time is the index.
fn fill(history: &History, entries: std::ops::RangeInclusive<u64>) {
    let record =
        |index| Row::audit(index, 1, &pb::AuditRecord { time_ms: index as i64, ..Default::default() });
    let rows =
        |index: u64| [attempt(index)].into_iter().chain(index.is_multiple_of(10).then(|| record(index)));
    history.record(entries.flat_map(rows).collect()).unwrap();
}

/// How many attempts there are, and the times of the audit records.
fn contents(history: &History) -> (usize, Vec<i64>) {
    let (at, mut attempts, mut times) = (Published { index: 1 << 40, ..Default::default() }, 0, Vec::new());
    let count = |_| {
        attempts += 1;
        ControlFlow::Continue(())
    };
    history.scan(&at, &HistoryQuery::default(), count).unwrap();
    let note = |record: pb::AuditRecord| {
        times.push(record.time_ms);
        ControlFlow::Continue(())
    };
    history.scan_audit(&at, Time::ALWAYS..=Time::NEVER, note).unwrap();
    (attempts, times)
}

#[test]
fn expired_attempts_are_deleted_and_the_rest_is_copied_and_reopened_whole() {
    let dirs = [(); 2].map(|()| TempDir::new().unwrap());
    let [source, target] = dirs.each_ref().map(|dir| open(dir.path()).unwrap());
    let times = Vec::from_iter((10..=6000).step_by(10));
    fill(&source.history, 1..=5900);
    source.history.flush(5900).unwrap();
    fill(&source.history, 5901..=6000);
    assert_eq!(contents(&source.history), (6000, times.clone()));

    source.history.expire(Some(Time(5001)));
    let began = Instant::now();
    while contents(&source.history).0 != 1000 {
        assert!(
            began.elapsed() < Duration::from_secs(90),
            "{} attempts are left",
            contents(&source.history).0
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    source.history.flush(6000).unwrap();
    source.history.export(0, 6000).for_each(|page| target.history.import(page.unwrap()).unwrap());
    for (storage, dir) in [source, target].into_iter().zip(&dirs) {
        storage.close();
        drop(storage);
        let history = open(dir.path()).unwrap().history;
        assert_eq!((history.position(), contents(&history)), (6000, (1000, times.clone())));
    }
}

#[test]
fn a_history_of_version_1_opens_whole_and_stays_so_until_its_first_audit_record() {
    let dir = TempDir::new().unwrap();
    let file = || Connection::open(dir.path().join("history.db")).unwrap();
    let version = || file().pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap();
    let add = |entries: std::ops::RangeInclusive<u64>| {
        let storage = open(dir.path()).unwrap();
        fill(&storage.history, entries);
        let found = contents(&storage.history);
        storage.close();
        (found, version())
    };
    add(1..=5);
    file().execute_batch("DROP TABLE audit").unwrap();
    assert_eq!(add(6..=9), ((9, vec![]), 1));
    assert_eq!(add(10..=11), ((11, vec![10]), 2));
    assert_eq!(add(12..=12), ((12, vec![10]), 2));
}
