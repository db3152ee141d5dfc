//! Indexes over the jobs: by what queries ask for, and by what jobs wait for.

use std::collections::BTreeSet;

use berth_proto::{Dependency, DependencyKind, DependencyState};
use imbl::OrdSet;

use crate::{Job, JobId, NodeId, PartitionId, Phase, Site, Tasks};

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

/// A key, a phase and an owner in one word, since every job has four entries or more. Under a name, jobs
/// are ordered by owner first, which is how singletons look for each other.
type Entry = (u64, JobId);

/// The bits of a uid that an entry has room for.
const OWNER: u32 = (1 << 27) - 1;

fn place(key: Key, phase: Phase, owner: u32) -> u64 {
    let (kind, value) = match key {
        Key::Partition(partition) => (0, partition.0),
        Key::User(uid) => (1, uid),
        Key::Name(hash) => (2, hash),
        Key::Account(hash) => (3, hash),
        Key::Node(node) => (4, node.0),
    };
    kind << 61 | u64::from(value) << 29 | (phase as u64) << 27 | u64::from(owner & OWNER)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Index(OrdSet<Entry>);

impl Index {
    pub fn of<'a>(site: &Site, jobs: impl Iterator<Item = &'a Job>) -> Self {
        let mut entries = Vec::from_iter(jobs.flat_map(|job| Self::entries(site, job)));
        entries.sort_unstable();
        Self(entries.into_iter().collect())
    }

    fn entries(site: &Site, job: &Job) -> Vec<Entry> {
        let partitions = job.partitions().iter().filter_map(|name| site.partition_named(name));
        let account = (!job.spec.account.is_empty()).then(|| Key::account(&job.spec.account));
        partitions
            .map(|partition| Key::Partition(partition.id))
            .chain([Key::User(job.owner.uid), Key::name(&job.spec.name)])
            .chain(account)
            .chain(job.nodes().map(Key::Node))
            .map(|key| {
                (place(key, job.phase(), if matches!(key, Key::Name(_)) { job.owner.uid } else { 0 }), job.id)
            })
            .collect()
    }

    pub fn update(&mut self, site: &Site, old: Option<&Job>, new: Option<&Job>) {
        let entries = |job: Option<&Job>| job.map_or_else(Vec::new, |job| Self::entries(site, job));
        replace(&mut self.0, entries(old), entries(new));
    }

    pub fn find(&self, key: Key, phase: Phase) -> impl DoubleEndedIterator<Item = JobId> {
        self.find_from(key, phase, JobId(0))
    }

    /// By ascending id, unless the key is a name.
    pub fn find_from(&self, key: Key, phase: Phase, first: JobId) -> impl DoubleEndedIterator<Item = JobId> {
        let last = (place(key, phase, OWNER), JobId(u64::MAX));
        self.0.range((place(key, phase, 0), first)..=last).map(|entry| entry.1)
    }

    /// By ascending id, the jobs that may share this one's owner and name.
    pub fn namesakes(&self, job: &Job, phase: Phase) -> impl Iterator<Item = JobId> + use<'_> {
        let own = place(Key::name(&job.spec.name), phase, job.owner.uid);
        self.0.range((own, JobId(0))..).take_while(move |entry| entry.0 == own).map(|entry| entry.1)
    }
}

/// Swaps one job's entries in a set, leaving alone those that stay.
fn replace<T: Ord + Clone>(set: &mut OrdSet<T>, mut old: Vec<T>, mut new: Vec<T>) {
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

fn items(job: Option<&Job>) -> &[Dependency] {
    let pending = job.filter(|job| job.phase() == Phase::Pending);
    pending.and_then(|job| job.dependencies.as_ref()).map_or(&[], |all| &all.items)
}

/// A job's own task, `None` for several, or nothing outside an array.
fn own_task(job: &Job) -> Option<Option<u32>> {
    job.array.as_ref().map(|part| if let Tasks::One(task) = part.tasks { Some(task) } else { None })
}

fn watchers(job: Option<&Job>, is_wanted: impl Fn(u64) -> bool) -> Vec<Watcher> {
    let mut watchers = Vec::new();
    let Some(own) = job else { return watchers };
    for item in
        items(job).iter().filter(|item| item.state() == DependencyState::Unfulfilled && is_wanted(item.job))
    {
        let mut watch = |what| watchers.push((JobId(item.job), what, own.id));
        match (item.kind(), item.task, own_task(own)) {
            (DependencyKind::Singleton, ..) => {}
            (_, Some(task), _) => watch(Watch::Task(task)),
            (DependencyKind::AfterCorr, None, Some(task)) => {
                watch(Watch::Whole);
                watch(task.map_or(Watch::EveryTask, Watch::Task));
            }
            _ => watch(Watch::Whole),
        }
    }
    watchers
}

pub(crate) fn update_watchers(all: &mut OrdSet<Watcher>, old: Option<&Job>, new: Option<&Job>) {
    // Of thousands of dependencies usually one has changed, and only those on the same job need sorting out.
    let is_alike = items(old).len() == items(new).len() && old.map(own_task) == new.map(own_task);
    let changed = items(old).iter().zip(items(new)).filter(|(old, new)| old != new);
    let targets: BTreeSet<u64> = changed.flat_map(|(old, new)| [old.job, new.job]).collect();
    let is_wanted = |target| !is_alike || targets.contains(&target);
    replace(all, watchers(old, is_wanted), watchers(new, is_wanted));
}
