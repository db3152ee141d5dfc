//! What the tasks of an array have in common. It outlives the records of tasks that ended long ago.

use berth_proto as pb;
use imbl::{OrdMap, OrdSet};

use crate::{Job, JobId, Phase, TaskSet, Tasks};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Array {
    /// As submitted.
    pub tasks: TaskSet,
    /// The most tasks that may run at once. Zero is no limit.
    pub throttle: u32,
    pub succeeded: TaskSet,
    pub failed: TaskSet,
    pub worst_status: u32,
    /// Some task has started.
    pub(crate) has_begun: bool,

    // Derived from the records.
    singles: OrdMap<u32, JobId>,
    groups: OrdSet<JobId>,
    eligible: OrdSet<(u32, JobId)>,
    pending_records: u32,
    running: u32,
}

impl Array {
    pub(crate) fn new(tasks: TaskSet, throttle: u32) -> Self {
        Self { tasks, throttle, ..Self::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.pending_records == 0 && self.running == 0
    }

    pub(crate) fn has_started(&self) -> bool {
        self.pending_records == 0
    }

    pub fn is_throttled(&self) -> bool {
        self.throttle != 0 && self.running >= self.throttle
    }

    /// The ids of the records of single tasks, which all that have started are.
    pub fn singles(&self) -> impl Iterator<Item = JobId> {
        self.singles.values().copied()
    }

    /// The ids of all its records.
    pub fn records(&self) -> impl Iterator<Item = JobId> {
        self.singles.values().chain(&self.groups).copied()
    }

    /// The ids of the records that may hold some of `tasks`.
    pub(crate) fn records_near(&self, tasks: &TaskSet) -> Vec<JobId> {
        let singles = tasks.runs().flat_map(|run| self.singles.range(run.first..=run.last));
        singles.map(|(_, id)| id).chain(&self.groups).copied().collect()
    }

    pub fn summary(&self) -> pb::ArraySummary {
        let mut runs = self.tasks.runs();
        let step = match (runs.next(), runs.next()) {
            (Some(only), None) => only.step,
            _ => 1,
        };
        pb::ArraySummary {
            min: self.tasks.first().unwrap_or(0),
            max: self.tasks.last().unwrap_or(0),
            step,
            count: u32::try_from(self.tasks.len()).unwrap_or(u32::MAX),
        }
    }

    /// The one record that an array with a throttle offers to the scheduler, if it may start any.
    pub(crate) fn throttle_head(&self) -> Option<JobId> {
        self.eligible.get_min().filter(|_| self.throttle != 0 && !self.is_throttled()).map(|&(_, id)| id)
    }

    pub(crate) fn eligible_records(&self) -> impl Iterator<Item = JobId> {
        self.eligible.iter().map(|&(_, id)| id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.singles.is_empty() && self.groups.is_empty()
    }

    pub(crate) fn enter(&mut self, job: &Job, tasks: &Tasks) {
        match tasks {
            Tasks::One(task) => self.singles.insert(*task, job.id),
            Tasks::Many(_) => self.groups.insert(job.id),
        };
        if job.is_eligible() {
            self.eligible.insert((tasks.first(), job.id));
        }
        self.pending_records += u32::from(job.phase() == Phase::Pending);
        self.running += u32::from(job.phase() == Phase::Active);
    }

    pub(crate) fn leave(&mut self, job: &Job, tasks: &Tasks) {
        match tasks {
            Tasks::One(task) => self.singles.remove(task),
            Tasks::Many(_) => self.groups.remove(&job.id),
        };
        if job.is_eligible() {
            self.eligible.remove(&(tasks.first(), job.id));
        }
        self.pending_records -= u32::from(job.phase() == Phase::Pending);
        self.running -= u32::from(job.phase() == Phase::Active);
    }
}
