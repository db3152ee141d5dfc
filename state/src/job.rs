//! One record: a job, one task of an array, or several tasks that have not started.

use std::fmt;
use std::hint::black_box;
use std::sync::Arc;

use berth_proto::{self as pb, DependencyState, Hold, JobState};

use crate::{Digest, JobId, LicenseId, NodeId, Shape, Site, Spec, TaskSet, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub owner: Arc<pb::User>,
    /// Shared by the tasks of an array.
    pub spec: Arc<Spec>,
    pub state: JobState,
    pub hold: Hold,
    /// Dropped once they are met.
    pub dependencies: Option<Arc<pb::Dependencies>>,
    pub array: Option<ArrayPart>,
    /// How many times the job has been requeued.
    pub attempt: u32,
    pub submit: Time,
    /// Since when no hold, dependency or begin time has kept the job from starting.
    pub eligible: Option<Time>,
    pub start: Option<Time>,
    pub end: Option<Time>,
    /// When the cluster learnt of the end, which after an outage is long after it.
    pub recorded: Option<Time>,
    /// What a pending job has been promised, and why that last got worse.
    pub firm: Option<Arc<pb::Firm>>,
    pub setback: Option<Box<pb::Setback>>,
    /// The notice that the attempt has been given to make room.
    pub eviction: Option<Box<pb::Eviction>>,
    pub course: Option<Box<pb::Course>>,
    /// By ascending node. The first runs the script.
    pub shares: Box<[pb::Share]>,
    pub verdict: Option<pb::Verdict>,
    pub exit: Option<Box<pb::Exit>>,
    pub content: JobContent,
    pub steps: Option<Arc<crate::Steps>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ArrayPart {
    pub id: JobId,
    pub tasks: Tasks,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Tasks {
    One(u32),
    Many(TaskSet),
}

/// Where a job's script and environment are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JobContent {
    pub script: Digest,
    pub environment: Digest,
    pub environment_changes: Digest,
}

/// The three kinds of state that the indexes tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Pending,
    /// Holding resources.
    Active,
    Ended,
}

impl Phase {
    pub const ALL: [Self; 3] = [Self::Pending, Self::Active, Self::Ended];

    pub fn of(state: JobState) -> Self {
        match state {
            JobState::Pending => Self::Pending,
            JobState::Running | JobState::Suspended | JobState::Completing => Self::Active,
            JobState::Completed
            | JobState::Failed
            | JobState::Cancelled
            | JobState::Timeout
            | JobState::NodeFail
            | JobState::Preempted
            | JobState::Deadline
            | JobState::OutOfMemory
            | JobState::Requeued => Self::Ended,
        }
    }
}

/// The states in which a job has not ended.
pub const UNFINISHED: [JobState; 4] =
    [JobState::Pending, JobState::Running, JobState::Suspended, JobState::Completing];

impl Tasks {
    pub fn to_set(&self) -> TaskSet {
        match self {
            Self::One(task) => TaskSet::single(*task),
            Self::Many(tasks) => tasks.clone(),
        }
    }

    pub fn first(&self) -> u32 {
        match self {
            Self::One(task) => *task,
            Self::Many(tasks) => tasks.first().unwrap_or(0),
        }
    }
}

impl JobContent {
    pub(crate) fn digests(self) -> [Digest; 3] {
        [self.script, self.environment, self.environment_changes]
    }
}

/// The same items, each some time after `warm` has seen it. A long listing would otherwise wait for memory at
/// every job: in a short loop over many, those waits overlap.
pub fn warmed<T: Copy>(items: impl IntoIterator<Item = T>, warm: impl Fn(T)) -> impl Iterator<Item = T> {
    let mut items = items.into_iter().fuse();
    let next_chunk = move || {
        let mut chunk = Vec::with_capacity(64);
        chunk.extend(items.by_ref().take(64));
        chunk.iter().copied().for_each(&warm);
        Some(chunk).filter(|chunk| !chunk.is_empty())
    };
    std::iter::from_fn(next_chunk).flatten()
}

pub(crate) fn least_time_s(spec: &Spec) -> u32 {
    if spec.time_min_s == 0 { spec.time_limit_s } else { spec.time_min_s.min(spec.time_limit_s) }
}

/// The first moment at which a job that has not started can no longer meet its deadline.
pub(crate) fn too_late(spec: &Spec) -> Option<Time> {
    // A job with no time limit gets the time that is left, if that is at least a minute.
    let least_s = Some(least_time_s(spec)).filter(|&seconds| seconds != pb::UNLIMITED).unwrap_or(60);
    let last_start = spec.deadline_ms.saturating_sub(i64::from(least_s) * 1000);
    (spec.deadline_ms != 0).then_some(Time(last_start).plus_ms(1))
}

impl Job {
    pub fn phase(&self) -> Phase {
        Phase::of(self.state)
    }

    /// Reads a byte of each allocation that a listing looks at. See [`warmed`].
    #[inline]
    pub fn warm(&self) {
        black_box((self.id, self.state, self.start, self.eligible, self.shares.len(), self.firm.is_some()));
        black_box((self.spec.name.bytes().next(), self.spec.time_limit_s, self.spec.nice));
    }

    pub fn attempt_id(&self) -> pb::AttemptId {
        pb::AttemptId { job: self.id.0, attempt: self.attempt, step: None }
    }

    /// The partitions that the job may start in, or the one that it did start in.
    pub fn partitions(&self) -> &[String] {
        let all = &self.spec.partitions[..];
        if self.start.is_some() { all.get(..1).unwrap_or(all) } else { all }
    }

    pub fn resources(&self) -> &pb::Resources {
        static NONE: std::sync::LazyLock<pb::Resources> = std::sync::LazyLock::new(Default::default);
        self.spec.resources.as_deref().unwrap_or_else(|| &NONE)
    }

    /// Every way in which the job could run: in each of its partitions, with each alternative of its features.
    pub fn shapes(&self, site: &Site) -> Vec<Shape> {
        let partitions = self.partitions().iter().filter_map(|name| site.partition_named(name));
        partitions
            .flat_map(|partition| Shape::all(site, partition, &self.spec, self.owner.uid).unwrap_or_default())
            .collect()
    }

    /// Admission leaves each licence named once.
    pub fn licenses(&self, site: &Site) -> impl Iterator<Item = (LicenseId, u32)> {
        self.resources()
            .licenses
            .iter()
            .filter_map(|license| Some((site.license_id(&license.name)?, license.count)))
    }

    /// The shortest time limit that the job would start with.
    pub fn least_time_s(&self) -> u32 {
        least_time_s(&self.spec)
    }

    /// The job as limits see it once it has been given this time limit.
    pub fn with_time_limit(&self, time_limit_s: u32) -> Self {
        let mut spec = Spec::clone(&self.spec);
        (spec.time_limit_s, spec.time_min_s) = (time_limit_s, 0);
        Self { spec: spec.into(), ..self.clone() }
    }

    /// The priority that an operator has set.
    pub fn fixed_priority(&self) -> Option<u32> {
        Some(self.spec.resources.as_ref()?.extras.as_ref()?.priority).filter(|&priority| priority != 0)
    }

    /// Whether the node has failed under the job, which went on without it.
    pub fn has_lost(&self, node: NodeId) -> bool {
        self.course.as_ref().is_some_and(|course| course.lost_nodes.contains(&node.0))
    }

    pub fn deadline(&self) -> Option<Time> {
        (self.spec.deadline_ms != 0).then_some(Time(self.spec.deadline_ms))
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.shares.iter().map(|share| NodeId(share.node))
    }

    pub fn batch_host(&self) -> Option<NodeId> {
        self.nodes().next()
    }

    /// The id that `sbatch` printed.
    pub fn origin(&self) -> JobId {
        self.array.as_ref().map_or(self.id, |part| part.id)
    }

    /// How many jobs the record stands for.
    pub fn count(&self) -> u64 {
        match &self.array {
            Some(ArrayPart { tasks: Tasks::Many(tasks), .. }) => tasks.len(),
            _ => 1,
        }
    }

    /// The record's array indexes. A job that is no array counts as task 0.
    pub fn task_set(&self) -> TaskSet {
        self.array.as_ref().map_or_else(|| TaskSet::single(0), |part| part.tasks.to_set())
    }

    pub fn dependency_state(&self) -> DependencyState {
        let Some(dependencies) = &self.dependencies else { return DependencyState::Met };
        let (decisive, otherwise) = if dependencies.any {
            (DependencyState::Met, DependencyState::Failed)
        } else {
            (DependencyState::Failed, DependencyState::Met)
        };
        let states = || dependencies.items.iter().map(pb::Dependency::state);
        if states().any(|state| state == decisive) {
            decisive
        } else if states().all(|state| state == otherwise) {
            otherwise
        } else {
            DependencyState::Unfulfilled
        }
    }

    /// Pending with no hold or dependency: only time, a throttle or resources are in its way.
    pub(crate) fn is_unbound(&self) -> bool {
        self.state == JobState::Pending && self.hold == Hold::None && self.dependencies.is_none()
    }

    /// Pending and past its begin time too.
    pub fn is_eligible(&self) -> bool {
        self.state == JobState::Pending && self.eligible.is_some()
    }

    /// What `sbatch --wait` exits with, for a job that has ended.
    pub fn wait_status(&self) -> u32 {
        let code = self.exit.as_ref().map_or(0, |exit| exit.code);
        if self.state == JobState::Completed { 0 } else { code.max(1) }
    }
}

/// The job as a user would name it.
impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.array {
            Some(ArrayPart { id, tasks: Tasks::One(task) }) => write!(f, "{id}_{task}"),
            _ => self.origin().fmt(f),
        }
    }
}
