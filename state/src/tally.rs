//! How many jobs are in each state, and which have changed: what monitors and watchers read.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_proto::JobState;

use crate::{Job, State};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    /// Counts array tasks one by one, and leaves out the states that no job is in.
    counts: BTreeMap<JobState, u64>,
    /// Of the command being applied.
    changed: Vec<Arc<Job>>,
}

impl Tally {
    pub fn update(&mut self, old: Option<&Job>, new: Option<&Arc<Job>>) {
        if let Some(job) = new {
            *self.counts.entry(job.state).or_default() += job.count();
            if old.is_none_or(|old| (old.state, old.hold, old.attempt) != (job.state, job.hold, job.attempt))
            {
                self.changed.push(job.clone());
            }
        }
        if let Some(job) = old {
            let count = self.counts.entry(job.state).or_default();
            *count -= job.count();
            if *count == 0 {
                self.counts.remove(&job.state);
            }
        }
    }

    pub fn take_changed(&mut self) -> Vec<Arc<Job>> {
        std::mem::take(&mut self.changed)
    }
}

impl State {
    /// How many jobs of live state are in `state`. An array counts as its tasks.
    pub fn count_in(&self, state: JobState) -> u64 {
        self.tally.counts.get(&state).copied().unwrap_or(0)
    }
}
