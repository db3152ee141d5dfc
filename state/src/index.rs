//! Indexes over the jobs: by what queries ask for, and by what jobs wait for.

use berth_proto::{DependencyKind, DependencyState};
use imbl::OrdSet;

use crate::{ArrayPart, Job, JobId, NodeId, PartitionId, Phase, Site, Tasks};

/// Names and accounts are hashed, so whoever uses those keys checks the jobs found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Partition(PartitionId),
    User(u32),
    Name(u32),
    Account(u32),
    Node(NodeId),
}

/// FNV-1a. A collision costs a comparison, never a wrong answer.
fn hash(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

impl Key {
    pub fn name(name: &str) -> Self {
        Self::Name(hash(name))
    }

    pub fn account(account: &str) -> Self {
        Self::Account(hash(account))
    }
}

/// Under a name, jobs are ordered by owner first, which is how singletons look for each other.
type Entry = (Key, Phase, u32, JobId);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Index(OrdSet<Entry>);

impl Index {
    fn entries(site: &Site, job: &Job) -> Vec<Entry> {
        let partitions = job.partitions().iter().filter_map(|name| site.partition_named(name));
        let account = (!job.spec.account.is_empty()).then(|| Key::account(&job.spec.account));
        partitions
            .map(|partition| Key::Partition(partition.id))
            .chain([Key::User(job.owner.uid), Key::name(&job.spec.name)])
            .chain(account)
            .chain(job.nodes().map(Key::Node))
            .map(|key| {
                (key, job.phase(), if matches!(key, Key::Name(_)) { job.owner.uid } else { 0 }, job.id)
            })
            .collect()
    }

    pub fn update(&mut self, site: &Site, old: Option<&Job>, new: Option<&Job>) {
        let entries = |job: Option<&Job>| job.map_or_else(Vec::new, |job| Self::entries(site, job));
        replace(&mut self.0, entries(old), entries(new));
    }

    pub fn find(&self, key: Key, phase: Phase) -> impl DoubleEndedIterator<Item = JobId> {
        self.0.range((key, phase, 0, JobId(0))..=(key, phase, u32::MAX, JobId(u64::MAX))).map(|entry| entry.3)
    }

    /// By ascending id, the jobs that may share this one's owner and name.
    pub fn namesakes(&self, job: &Job, phase: Phase) -> impl Iterator<Item = JobId> + use<'_> {
        let (key, uid) = (Key::name(&job.spec.name), job.owner.uid);
        self.0.range((key, phase, uid, JobId(0))..=(key, phase, uid, JobId(u64::MAX))).map(|entry| entry.3)
    }
}

/// Swaps one job's entries in a set, leaving alone those that stay.
pub(crate) fn replace<T: Ord + Clone>(set: &mut OrdSet<T>, mut old: Vec<T>, mut new: Vec<T>) {
    old.sort_unstable();
    new.sort_unstable();
    for gone in old.iter().filter(|entry| new.binary_search(entry).is_err()) {
        set.remove(gone);
    }
    set.extend(new.into_iter().filter(|entry| old.binary_search(entry).is_err()));
}

/// Which news of a job or array a waiting job needs to hear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Watch {
    Whole,
    EveryTask,
    Task(u32),
}

/// The job watched, what of it, and the job that waits.
pub(crate) type Watcher = (JobId, Watch, JobId);

pub(crate) fn watchers(job: &Job) -> Vec<Watcher> {
    let mut watchers = Vec::new();
    let Some(dependencies) = job.dependencies.as_ref().filter(|_| job.phase() == Phase::Pending) else {
        return watchers;
    };
    for item in dependencies.items.iter().filter(|item| item.state() == DependencyState::Unfulfilled) {
        let mut watch = |what| watchers.push((JobId(item.job), what, job.id));
        match (item.kind(), item.task, &job.array) {
            (DependencyKind::Singleton, ..) => {}
            (_, Some(task), _) => watch(Watch::Task(task)),
            (DependencyKind::AfterCorr, None, Some(ArrayPart { tasks, .. })) => {
                watch(Watch::Whole);
                watch(if let Tasks::One(task) = tasks { Watch::Task(*task) } else { Watch::EveryTask });
            }
            _ => watch(Watch::Whole),
        }
    }
    watchers
}
