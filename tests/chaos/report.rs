//! Says what a run did and found, and keeps the evidence of one that failed.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use crate::checkers;
use crate::hosts::Hosts;
use crate::record::{Outcome, Record};

const VIOLATIONS_SHOWN: usize = 5;

pub fn conclude(hosts: &Hosts, record: &Record) {
    let seen = &record.seen;
    println!("submissions: {}", tally(seen.submissions.iter().map(|each| &each.outcome)));
    for (kind, is_write) in [("writes", true), ("reads", false)] {
        let accesses = seen.accesses.iter().filter(|each| each.is_write == is_write);
        println!("{kind}: {}", tally(accesses.map(|each| &each.outcome)));
    }
    println!("look-ups: {}", tally(seen.lookups.iter().map(|each| &each.outcome)));
    let launches = record.ledger.iter().filter(|mark| !mark.is_end).count();
    println!("attempts: {launches} launched, {} in the history", record.history.len());

    let mut findings = checkers::check(record);
    for (promise, violations) in &findings {
        match violations.len() {
            0 => println!("kept    {promise}"),
            count => println!("BROKEN  {promise}, {count} times"),
        }
        violations.iter().take(VIOLATIONS_SHOWN).for_each(|violation| println!("          {violation}"));
    }
    findings.retain(|(_, violations)| !violations.is_empty());
    if !findings.is_empty() {
        let dir = evidence_dir(hosts);
        save(&dir.join("violations"), &findings);
        save(&dir.join("submissions"), &seen.submissions);
        save(&dir.join("accesses"), &seen.accesses);
        save(&dir.join("ledger"), &record.ledger);
        save(&dir.join("history"), &record.history);
        panic!("broken: {:?}", findings.iter().map(|(promise, _)| promise).collect::<Vec<_>>());
    }
}

fn tally<'a, T: 'a>(outcomes: impl Iterator<Item = &'a Outcome<T>>) -> String {
    let [mut done, mut unreachable, mut unknown, mut wrong] = [0; 4];
    for outcome in outcomes {
        match outcome {
            Outcome::Done(_) => done += 1,
            Outcome::Unreachable => unreachable += 1,
            Outcome::Unknown => unknown += 1,
            Outcome::Wrong(_) => wrong += 1,
        }
    }
    format!("{done} done, {unreachable} found no controller, {unknown} of unknown outcome, {wrong} wrong")
}

/// In the build directory, under the name of the cluster's own.
fn evidence_dir(hosts: &Hosts) -> PathBuf {
    let name = hosts.cluster.dir().parent().and_then(Path::file_name).unwrap();
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&dir).ok();
    dir
}

fn save(path: &Path, items: &[impl Debug]) {
    fs::write(path, items.iter().map(|item| format!("{item:?}\n")).collect::<String>()).unwrap();
}

/// For a run that has failed, in whatever way.
pub fn keep_logs(hosts: &Hosts) {
    let dir = evidence_dir(hosts);
    for log in fs::read_dir(hosts.cluster.dir().join("log")).into_iter().flatten().flatten() {
        fs::copy(log.path(), dir.join(log.file_name())).ok();
    }
    println!("The evidence is in {}", dir.display());
}
