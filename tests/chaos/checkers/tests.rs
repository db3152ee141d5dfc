//! Each checker is shown a record that breaks its promise, and some that only look as if they did.

use super::check;
use crate::record::{Access, Attempt, Lookup, Mark, Outcome, Record, Resources, Row, Span, Submission};

fn span(called: i64, returned: i64) -> Span {
    Span { called, returned }
}

/// Adds an attempt that runs alone, takes the whole node and completes.
fn run(record: &mut Record, name: &str, job: u64, number: u32) {
    let (name, node, attempt) = (name.to_owned(), "n1".to_owned(), Attempt { job, task: 0, number });
    let holds = record.capacity;
    let mark = |is_end| Mark { is_end, name: name.clone(), attempt, node: node.clone(), holds, pid: 7 };
    record.ledger.extend([mark(false), mark(true)]);
    record.history.push(Row { name, attempt, node, state: "COMPLETED".into(), exit: "0:0".into() });
}

/// The promises that break once `spoil` has changed a faultless record of the jobs a and b.
fn broken(spoil: impl FnOnce(&mut Record)) -> Vec<&'static str> {
    let mut record = Record { capacity: Resources { cpus: 2, memory_mb: 100 }, ..Record::default() };
    for (name, id) in [("a", 1), ("b", 2)] {
        let (span, outcome) = (span(10 * id as i64, 10 * id as i64 + 5), Outcome::Done(id));
        record.seen.submissions.push(Submission { name: name.into(), tasks: 1, exit_code: 0, span, outcome });
        run(&mut record, name, id, 0);
        record.digests.insert(id, Ok("same".into()));
    }
    spoil(&mut record);
    let failed = check(&record).into_iter().filter(|(_, violations)| !violations.is_empty());
    failed.map(|(promise, _)| promise).collect()
}

fn forget_b(record: &mut Record) {
    record.history.pop();
    record.ledger.truncate(2);
}

/// Whether a write of 1 from time 10 to 20 explains these reads: (called, returned, value).
fn explains(write: Outcome<()>, reads: &[(i64, i64, u64)]) -> bool {
    let access = |is_write, value, span, outcome| Access { register: 9, is_write, value, span, outcome };
    let reads =
        reads.iter().map(|&(from, to, value)| access(false, value, span(from, to), Outcome::Done(())));
    let accesses = reads.chain([access(true, 1, span(10, 20), write)]).collect();
    broken(|record| record.seen.accesses = accesses).is_empty()
}

#[test]
fn a_faultless_record_passes_also_with_unknown_outcomes() {
    assert!(broken(|_| {}).is_empty());
    let doubt = |record: &mut Record| record.seen.submissions[1].outcome = Outcome::Unknown;
    assert!(broken(doubt).is_empty());
    let absent = broken(|record| {
        doubt(record);
        forget_b(record);
    });
    assert!(absent.is_empty());
}

#[test]
fn reads_must_fit_one_order_of_the_writes() {
    assert!(explains(Outcome::Done(()), &[(0, 5, 0), (11, 12, 0), (13, 14, 1), (30, 31, 1)]));
    assert!(!explains(Outcome::Done(()), &[(30, 31, 0)]), "stale");
    assert!(!explains(Outcome::Done(()), &[(11, 12, 1), (13, 14, 0)]), "undone");
    assert!(!explains(Outcome::Done(()), &[(0, 5, 1)]), "from the future");
    assert!(explains(Outcome::Unknown, &[(30, 31, 0), (40, 41, 1)]));
    assert!(explains(Outcome::Unknown, &[(30, 31, 0)]));
    assert!(!explains(Outcome::Unknown, &[(30, 31, 1), (40, 41, 0)]));
    assert!(!explains(Outcome::Unreachable, &[(30, 31, 1)]));
}

#[test]
fn ids_and_listings_must_follow_what_was_acknowledged() {
    assert_eq!(broken(|record| record.seen.submissions[1].span = span(1, 2)), ["linearizable"]);
    assert!(broken(|record| record.seen.submissions[1].span = span(1, 12)).is_empty());
    for (listed, is_right) in [(0, false), (1, true), (2, false)] {
        let lookup = Lookup { job: 1, name: "a".into(), outcome: Outcome::Done(vec!["a".into(); listed]) };
        assert_eq!(broken(|record| record.seen.lookups.push(lookup)).is_empty(), is_right);
    }
}

#[test]
fn a_job_may_be_neither_lost_nor_made_twice() {
    assert_eq!(broken(forget_b), ["no acknowledged job lost"]);
    assert_eq!(broken(|record| run(record, "b", 3, 0)), ["one job a submission"]);
    assert_eq!(broken(|record| run(record, "c", 3, 0)), ["one job a submission"]);
    let denied = broken(|record| record.seen.submissions[1].outcome = Outcome::Unreachable);
    assert_eq!(denied, ["one job a submission"]);
    let half_an_array = broken(|record| record.seen.submissions[1].tasks = 2);
    assert_eq!(half_an_array, ["no acknowledged job lost", "one job a submission"]);
}

#[test]
fn every_launch_must_be_on_record_and_the_only_one() {
    assert_eq!(broken(|record| record.ledger.extend_from_within(2..)), ["no attempt started twice"]);
    let uncommitted = broken(|record| {
        run(record, "b", 3, 0);
        record.history.pop();
    });
    assert_eq!(uncommitted, ["no launch that the history lacks"]);
    assert_eq!(broken(|record| record.history[0].node = "n2".into()), ["no launch that the history lacks"]);
}

#[test]
fn only_a_power_cut_on_its_node_may_disturb_a_job() {
    assert_eq!(broken(|record| record.history[0].exit = "1:0".into()), ["no job disturbed"]);
    assert_eq!(broken(|record| record.ledger.truncate(3)), ["no job disturbed"]);
    let requeue = |record: &mut Record| {
        record.ledger.pop();
        record.history[1].state = "NODE_FAIL".into();
        run(record, "b", 2, 1);
    };
    assert_eq!(broken(requeue), ["no job disturbed"]);
    let excused = broken(|record| {
        requeue(record);
        record.rebooted.insert("n1".into());
    });
    assert!(excused.is_empty());
}

#[test]
fn scripts_that_overlap_must_fit_their_node() {
    for (cpus, memory_mb, fits) in [(4, 200, true), (3, 200, false), (4, 199, false)] {
        let found = broken(|record| {
            record.ledger.swap(1, 2);
            record.capacity = Resources { cpus, memory_mb };
        });
        assert_eq!(found, if fits { vec![] } else { vec!["no node oversubscribed"] });
    }
}

#[test]
fn replicas_must_all_answer_alike_and_nothing_may_crash() {
    for digest in [Ok("other".into()), Err("no answer".into())] {
        assert_eq!(broken(|record| record.digests.extend([(3, digest)])), ["identical replicas"]);
    }
    assert_eq!(broken(|record| record.digests.clear()), ["identical replicas"]);
    assert_eq!(broken(|record| record.crashed.push("login".into())), ["no crash or wrong error"]);
    let refused = broken(|record| record.seen.submissions[0].outcome = Outcome::Wrong("no".into()));
    assert_eq!(refused, ["no crash or wrong error"]);
}
