//! The promises, each as a function from a record to the ways in which that breaks it. None looks at speed.

mod jobs;
mod order;
mod tests;

use std::collections::BTreeSet;

use crate::record::{Outcome, Record};

type Checker = fn(&Record) -> Vec<String>;

const CHECKERS: [(&str, Checker); 9] = [
    ("linearizable", order::linearizable),
    ("no acknowledged job lost", jobs::none_lost),
    ("one job a submission", jobs::one_each),
    ("no attempt started twice", jobs::started_once),
    ("no launch that the history lacks", jobs::launches_on_record),
    ("no job disturbed", jobs::undisturbed),
    ("no node oversubscribed", jobs::within_capacity),
    ("identical replicas", identical_replicas),
    ("no crash or wrong error", nothing_unexpected),
];

/// Each promise, with its violations.
pub fn check(record: &Record) -> Vec<(&'static str, Vec<String>)> {
    CHECKERS.iter().map(|&(promise, checker)| (promise, checker(record))).collect()
}

fn identical_replicas(record: &Record) -> Vec<String> {
    let distinct: BTreeSet<_> = record.digests.values().collect();
    let agree = distinct.len() == 1 && distinct.iter().all(|digest| digest.is_ok());
    if agree { Vec::new() } else { vec![format!("the digests are {:?}", record.digests)] }
}

fn nothing_unexpected(record: &Record) -> Vec<String> {
    fn wrong<T>(outcome: &Outcome<T>) -> Option<String> {
        if let Outcome::Wrong(said) = outcome { Some(format!("a command said: {said}")) } else { None }
    }
    let crashes = record.crashed.iter().map(|daemon| format!("{daemon} ended by itself"));
    crashes
        .chain(record.seen.submissions.iter().filter_map(|each| wrong(&each.outcome)))
        .chain(record.seen.accesses.iter().filter_map(|each| wrong(&each.outcome)))
        .chain(record.seen.lookups.iter().filter_map(|each| wrong(&each.outcome)))
        .collect()
}
