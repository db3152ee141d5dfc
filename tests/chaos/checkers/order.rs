//! Linearizability: commands act as if one at a time, each at some moment while it ran.

use std::collections::{BTreeMap, BTreeSet};

use porcupine_rs::{Model, Operation, check_operations};

use crate::record::{Access, Outcome, Record, Submission};

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = u64;
    type Op = Access;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(&state: &u64, access: &Access) -> (bool, u64) {
        (access.is_write || access.value == state, access.value)
    }
}

pub fn linearizable(record: &Record) -> Vec<String> {
    let unseen = record.seen.lookups.iter().filter_map(|lookup| match &lookup.outcome {
        Outcome::Done(names) if *names != [lookup.name.as_str()] => Some(format!(
            "{} was acknowledged as job {}, and then sacct listed {names:?}",
            lookup.name, lookup.job
        )),
        _ => None,
    });
    registers(&record.seen.accesses)
        .into_iter()
        .chain(ids_in_order(&record.seen.submissions))
        .chain(unseen)
        .collect()
}

fn registers(accesses: &[Access]) -> Vec<String> {
    let reads = accesses.iter().filter(|access| !access.is_write && access.outcome == Outcome::Done(()));
    let read: BTreeSet<u64> = reads.map(|access| access.value).collect();
    let mut histories = BTreeMap::<u64, Vec<Operation<Register>>>::new();
    for access in accesses {
        let return_time = match access.outcome {
            Outcome::Done(()) => access.span.returned,
            // One that nobody read can go last, so the search is spared it.
            Outcome::Unknown if access.is_write && read.contains(&access.value) => i64::MAX,
            _ => continue,
        };
        let (call_time, op) = (access.span.called, access.clone());
        let operation = Operation { client_id: None, call_time, return_time, op, metadata: None };
        histories.entry(access.register).or_default().push(operation);
    }
    histories.retain(|_, history| !check_operations(history));
    let blame = |(job, history): (&u64, &Vec<Operation<Register>>)| {
        format!("no order explains the {} reads and writes of job {job}'s comment", history.len())
    };
    histories.iter().map(blame).collect()
}

/// Ids come from a counter, so a submission that began after another had ended has a higher one.
fn ids_in_order(submissions: &[Submission]) -> Vec<String> {
    let acknowledged = submissions.iter().filter_map(|each| match each.outcome {
        Outcome::Done(id) => Some((id, each)),
        _ => None,
    });
    let mut by_id: Vec<_> = acknowledged.collect();
    by_id.sort_by_key(|&(id, _)| id);
    let (mut found, mut latest) = (Vec::new(), None::<&Submission>);
    for (id, each) in by_id {
        if let Some(later) = latest.filter(|latest| latest.span.called > each.span.returned) {
            found.push(format!("{} got id {id}, and {} afterwards got no higher", each.name, later.name));
        }
        latest = latest.into_iter().chain([each]).max_by_key(|each| each.span.called);
    }
    found
}
