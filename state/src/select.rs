//! Finding the jobs that a filter names, at the cost of the narrowest index that applies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_proto as pb;

use crate::index::Key;
use crate::{ArrayPart, Job, JobId, NodeId, Phase, State, TaskSet, Tasks, warmed};

/// The most pieces that one request may cut arrays into, and that one record's tasks may be in.
pub(crate) const MAX_PIECES: u64 = 100_000;
/// Each range of an array's tasks costs as much as it has records.
const MAX_RANGES_PER_ARRAY: u32 = 100;

/// Refuses references that would cost far more to follow than to write down. It comes before a [`Matcher`].
pub fn check_references(jobs: &[pb::JobRef]) -> Result<(), pb::Refusal> {
    let (mut pieces, mut ranges) = (0, BTreeMap::<u64, u32>::new());
    for named in jobs {
        let tasks = TaskSet::from_runs(&named.tasks).unwrap_or_default();
        let count = ranges.entry(named.id).or_default();
        *count += u32::from(tasks.len() > 1);
        pieces += tasks.pieces();
        if pieces > MAX_PIECES || *count > MAX_RANGES_PER_ARRAY {
            let detail = format!(
                "a request may name {MAX_PIECES} scattered tasks, and {MAX_RANGES_PER_ARRAY} ranges of one array, at most"
            );
            return Err(pb::Refusal::new(pb::Cause::InvalidRequest, detail));
        }
    }
    Ok(())
}

/// A filter, ready to test records from live state or from the history.
pub struct Matcher<'a> {
    filter: &'a pb::JobFilter,
    /// `None` is the whole job or array.
    jobs: BTreeMap<JobId, Option<TaskSet>>,
    nodes: BTreeSet<NodeId>,
}

impl<'a> Matcher<'a> {
    pub fn new(state: &State, filter: &'a pb::JobFilter) -> Self {
        let mut jobs = BTreeMap::new();
        for named in &filter.jobs {
            let wanted = jobs.entry(JobId(named.id)).or_insert_with(|| Some(TaskSet::default()));
            match wanted {
                Some(tasks) if !named.tasks.is_empty() => {
                    tasks.add(&TaskSet::from_runs(&named.tasks).unwrap_or_default());
                }
                _ => *wanted = None,
            }
        }
        Self {
            filter,
            jobs,
            nodes: filter.nodes.iter().filter_map(|name| state.site.past_node_id(name)).collect(),
        }
    }

    /// Whether the filter matches the job, or any of the tasks that the record stands for.
    pub fn matches(&self, job: &Job) -> bool {
        fn allows<T: PartialEq>(values: &[T], value: &T) -> bool {
            values.is_empty() || values.contains(value)
        }
        let filter = self.filter;
        allows(&filter.states, &job.state.into())
            && (filter.uids.is_empty() || filter.uids.contains(&job.owner.uid))
            && allows(&filter.names, &job.spec.name)
            && allows(&filter.accounts, &job.spec.account)
            && allows(&filter.wckeys, &job.spec.wckey)
            && allows(&filter.qos, &job.spec.qos)
            && allows(&filter.reservations, &job.spec.reservation)
            && (filter.licenses.is_empty()
                || job.resources().licenses.iter().any(|license| filter.licenses.contains(&license.name)))
            && (filter.partitions.is_empty()
                || job.partitions().iter().any(|p| filter.partitions.contains(p)))
            && (filter.nodes.is_empty() || job.nodes().any(|node| self.nodes.contains(&node)))
            && (self.jobs.is_empty() || self.names_whole(job) || self.tasks(job).is_some())
    }

    /// The record's tasks that the filter names, if it names tasks rather than the whole record.
    pub fn tasks(&self, job: &Job) -> Option<TaskSet> {
        let ArrayPart { id, tasks } = job.array.as_ref().filter(|_| !self.names_whole(job))?;
        let wanted = self.jobs.get(id)?.as_ref()?;
        match tasks {
            Tasks::One(task) => wanted.contains(*task).then(|| tasks.to_set()),
            Tasks::Many(tasks) => Some(tasks.intersection(wanted)).filter(|common| !common.is_empty()),
        }
    }

    fn names_whole(&self, job: &Job) -> bool {
        [job.id, job.origin()].iter().any(|id| matches!(self.jobs.get(id), Some(None)))
    }
}

impl Phase {
    pub(crate) fn named_by(filter: &pb::JobFilter) -> Vec<Self> {
        let is_named =
            |phase: &Self| filter.states.is_empty() || filter.states().any(|s| Self::of(s) == *phase);
        Self::ALL.into_iter().filter(is_named).collect()
    }
}

impl State {
    /// The records that match, by ascending id.
    pub fn select(&self, filter: &pb::JobFilter) -> Vec<&Arc<Job>> {
        let matcher = Matcher::new(self, filter);
        let candidates: Vec<_> = match self.candidates(&matcher) {
            Some(mut ids) => {
                ids.sort_unstable();
                ids.dedup();
                ids.into_iter().filter_map(|id| self.job(id)).collect()
            }
            None => self.jobs().collect(),
        };
        warmed(candidates, |job| job.warm()).filter(|job| matcher.matches(job)).collect()
    }

    /// Every job has a partition, so these keys are also the index by phase alone.
    pub(crate) fn partition_keys(&self, filter: &pb::JobFilter) -> Vec<Key> {
        let all = self.site.partitions().iter();
        let named = all.filter(|p| filter.partitions.is_empty() || filter.partitions.contains(&p.def.name));
        named.map(|partition| Key::Partition(partition.id)).collect()
    }

    /// `None` if so many jobs may match that walking them all beats looking each one up.
    fn candidates(&self, matcher: &Matcher) -> Option<Vec<JobId>> {
        if !matcher.jobs.is_empty() {
            return Some(
                matcher.jobs.iter().flat_map(|(&id, tasks)| self.records_of(id, tasks.as_ref())).collect(),
            );
        }
        let filter = matcher.filter;
        let (phases, mut ways) = (Phase::named_by(filter), vec![self.partition_keys(filter)]);
        ways.extend(
            (!filter.nodes.is_empty()).then(|| matcher.nodes.iter().copied().map(Key::Node).collect()),
        );
        let others: [Vec<Key>; 3] = [
            filter.uids.iter().copied().map(Key::User).collect(),
            filter.names.iter().map(|name| Key::name(name)).collect(),
            filter
                .accounts
                .iter()
                .filter(|_| !filter.accounts.contains(&String::new()))
                .map(|a| Key::account(a))
                .collect(),
        ];
        ways.extend(others.into_iter().filter(|keys| !keys.is_empty()));

        // Walk the indexes in step: the first to run out is the narrowest.
        let find = |key| phases.iter().flat_map(move |&phase| self.index.find(key, phase));
        let mut walks: Vec<_> =
            ways.into_iter().map(|keys| (keys.into_iter().flat_map(find), Vec::new())).collect();
        for _ in 0..=self.jobs.len() / 4 {
            for (walk, found) in &mut walks {
                match walk.next() {
                    Some(id) => found.push(id),
                    None => return Some(std::mem::take(found)),
                }
            }
        }
        None
    }

    /// The ids of the records that may hold a job, an array, or some of an array's tasks.
    pub(crate) fn records_of(&self, id: JobId, tasks: Option<&TaskSet>) -> Vec<JobId> {
        match (self.array(id), tasks) {
            (Some(array), Some(tasks)) => array.records_near(tasks),
            (Some(array), None) => array.records().collect(),
            (None, _) => vec![id],
        }
    }
}
