//! What became of the jobs: three accounts of it, by the clients, the scripts and the history, must agree.

use std::collections::{BTreeMap, BTreeSet};

use crate::record::{Attempt, Mark, Outcome, Record, Resources, Row};

/// The (job, task) pairs that the history has under each name.
fn made(record: &Record) -> BTreeMap<&str, BTreeSet<(u64, u32)>> {
    let mut made = BTreeMap::<_, BTreeSet<_>>::new();
    for row in &record.history {
        made.entry(row.name.as_str()).or_default().insert((row.attempt.job, row.attempt.task));
    }
    made
}

fn launches(record: &Record) -> impl Iterator<Item = &Mark> {
    record.ledger.iter().filter(|mark| !mark.is_end)
}

pub fn none_lost(record: &Record) -> Vec<String> {
    let made = made(record);
    let lost = record.seen.submissions.iter().filter_map(|each| {
        let Outcome::Done(id) = each.outcome else { return None };
        let has = |task| made.get(each.name.as_str()).is_some_and(|made| made.contains(&(id, task)));
        let is_whole = (0..each.tasks).all(has);
        (!is_whole).then(|| format!("{} was acknowledged as job {id}, which the history lacks", each.name))
    });
    lost.collect()
}

pub fn one_each(record: &Record) -> Vec<String> {
    let asked: BTreeMap<_, _> =
        record.seen.submissions.iter().map(|each| (each.name.as_str(), each)).collect();
    let fault = |(name, made): (&str, BTreeSet<(u64, u32)>)| {
        let jobs: BTreeSet<_> = made.iter().map(|&(job, _)| job).collect();
        let fault = match asked.get(name) {
            None => "was never submitted",
            Some(asked) if asked.outcome == Outcome::Unreachable => "was said not to have been submitted",
            Some(_) if jobs.len() > 1 => "was submitted once",
            Some(asked) if made.len() != asked.tasks as usize => "has another number of tasks",
            Some(_) => return None,
        };
        Some(format!("{name} {fault}, but the history has it as {made:?}"))
    };
    made(record).into_iter().filter_map(fault).collect()
}

pub fn started_once(record: &Record) -> Vec<String> {
    let mut started = BTreeSet::new();
    let again = launches(record).filter(|mark| !started.insert(mark.attempt));
    again.map(|mark| format!("{:?} started again, as {} on {}", mark.attempt, mark.name, mark.node)).collect()
}

pub fn launches_on_record(record: &Record) -> Vec<String> {
    let known: BTreeSet<_> = record.history.iter().map(|row| (row.attempt, &row.name, &row.node)).collect();
    let stray = launches(record).filter(|mark| !known.contains(&(mark.attempt, &mark.name, &mark.node)));
    stray.map(|mark| format!("{} ran on {} as {:?}", mark.name, mark.node, mark.attempt)).collect()
}

/// Every job's last attempt ran to its end, and has its own exit code on record. Any before it went down
/// with a node.
pub fn undisturbed(record: &Record) -> Vec<String> {
    let codes: BTreeMap<_, _> =
        record.seen.submissions.iter().map(|each| (&each.name, each.exit_code)).collect();
    let ended: BTreeSet<_> =
        record.ledger.iter().filter(|mark| mark.is_end).map(|mark| mark.attempt).collect();
    let all: BTreeSet<_> = record.history.iter().map(|row| row.attempt).collect();
    let is_right = |row: &Row| {
        if all.contains(&Attempt { number: row.attempt.number + 1, ..row.attempt }) {
            return record.rebooted.contains(&row.node)
                && ["NODE_FAIL", "REQUEUED"].contains(&row.state.as_str());
        }
        let has_result = |&code: &u8| {
            row.state == if code == 0 { "COMPLETED" } else { "FAILED" } && row.exit == format!("{code}:0")
        };
        ended.contains(&row.attempt) && codes.get(&row.name).is_none_or(has_result)
    };
    let describe =
        |row: &Row| format!("{row:?}; its script reached the end: {}", ended.contains(&row.attempt));
    record.history.iter().filter(|row| !is_right(row)).map(describe).collect()
}

/// A script that never reached its end counts only at its first moment, since it may have been killed then.
pub fn within_capacity(record: &Record) -> Vec<String> {
    let run = |mark: &Mark| (mark.attempt, mark.pid);
    let ended: BTreeSet<_> = record.ledger.iter().filter(|mark| mark.is_end).map(run).collect();
    let (mut nodes, mut found) = (BTreeMap::<&str, BTreeMap<_, Resources>>::new(), Vec::new());
    for mark in &record.ledger {
        let running = nodes.entry(mark.node.as_str()).or_default();
        running.insert(run(mark), mark.holds);
        let cpus: u64 = running.values().map(|holds| holds.cpus).sum();
        let memory_mb: u64 = running.values().map(|holds| holds.memory_mb).sum();
        if !mark.is_end && (cpus > record.capacity.cpus || memory_mb > record.capacity.memory_mb) {
            found.push(format!("{} took {} to {cpus} CPUs and {memory_mb} MB", mark.name, mark.node));
        }
        if mark.is_end || !ended.contains(&run(mark)) {
            running.remove(&run(mark));
        }
    }
    found
}
