//! The latest changes of jobs. Every replica derives the same ones from the log, in the same order, so a
//! position means the same on all of them.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use berth_state::{Job, Time};

use crate::lock;

/// An entry is kept until this many changes have come after it, or it is this much older than the newest.
const KEPT_CHANGES: usize = 50_000;
const KEPT_S: u32 = 3600;

/// Just after a change: `17.2` is after the third of log entry 17, and `17` after them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub index: u64,
    sequence: usize,
}

impl Position {
    pub fn after_entry(index: u64) -> Self {
        Self { index, sequence: usize::MAX }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.sequence {
            usize::MAX => write!(f, "{}", self.index),
            sequence => write!(f, "{}.{sequence}", self.index),
        }
    }
}

impl FromStr for Position {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('.') {
            Some((index, sequence)) => Ok(Self { index: index.parse()?, sequence: sequence.parse()? }),
            None => text.parse().map(Self::after_entry),
        }
    }
}

/// The jobs that one log entry changed, each as it was just after.
pub struct Changed {
    index: u64,
    pub time: Time,
    jobs: Vec<Arc<Job>>,
}

impl Changed {
    pub fn after(&self, position: Position) -> impl ExactSizeIterator<Item = (Position, &Job)> {
        let seen = if position.index == self.index { position.sequence.saturating_add(1) } else { 0 };
        let jobs = self.jobs.iter().enumerate().skip(seen);
        jobs.map(|(sequence, job)| (Position { index: self.index, sequence }, &**job))
    }
}

#[derive(Default)]
pub struct Feed(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    entries: VecDeque<Arc<Changed>>,
    changes: usize,
    /// Every change after this entry is here.
    floor: u64,
}

impl Feed {
    /// For a state that comes from a snapshot, and so without the changes that led to it.
    pub(crate) fn restart(&self, index: u64) {
        *lock(&self.0) = Recent { floor: index, ..Recent::default() };
    }

    pub(crate) fn record(&self, index: u64, time: Time, jobs: Vec<Arc<Job>>) {
        if jobs.is_empty() {
            return;
        }
        let recent = &mut *lock(&self.0);
        recent.changes += jobs.len();
        recent.entries.push_back(Arc::new(Changed { index, time, jobs }));
        while let Some(oldest) = recent.entries.front()
            && (recent.changes - oldest.jobs.len() >= KEPT_CHANGES || oldest.time.plus_s(KEPT_S) < time)
        {
            (recent.changes, recent.floor) = (recent.changes - oldest.jobs.len(), oldest.index);
            recent.entries.pop_front();
        }
    }

    /// The entries from `position` up to log index `through`, or `None` if some are no longer kept.
    pub fn since(&self, position: Position, through: u64) -> Option<Vec<Arc<Changed>>> {
        let recent = lock(&self.0);
        let first = recent.entries.partition_point(|entry| entry.index < position.index);
        let entries = recent.entries.range(first..).take_while(|entry| entry.index <= through);
        (position >= Position::after_entry(recent.floor)).then(|| entries.cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use berth_state::fixture::{ALICE, Bench, ask, site};

    use super::*;

    #[test]
    fn a_reader_gets_all_that_follows_its_position_or_is_told_that_it_cannot() {
        let (mut bench, feed) = (Bench::new(site(1, 1)), Feed::default());
        let id = bench.submit(ALICE, ask());
        let jobs = |count| vec![bench.state.job(id).unwrap().clone(); count];
        let read = |after: &str, through| {
            let position = after.parse().unwrap();
            let entries = feed.since(position, through)?;
            let changes = entries.iter().flat_map(|entry| entry.after(position));
            Some(changes.map(|(position, _)| position.to_string()).collect::<Vec<_>>().join(" "))
        };
        feed.restart(4);
        feed.record(5, Time(0), jobs(2));
        feed.record(7, Time(0), jobs(1));
        assert_eq!(read("4", 7).unwrap(), "5.0 5.1 7.0");
        assert_eq!(read("5.0", 6).unwrap(), "5.1");
        assert_eq!(read("5", 7).unwrap(), "7.0");
        assert_eq!([read("3", 7), read("4.0", 7)], [None, None]);

        feed.record(8, Time(0), jobs(KEPT_CHANGES - 1));
        assert_eq!([read("5.0", 7), read("5", 7)], [None, Some("7.0".into())]);
        feed.record(9, Time(1).plus_s(KEPT_S), jobs(1));
        assert_eq!([read("7", 9), read("8", 9)], [None, Some("9.0".into())]);
    }
}
