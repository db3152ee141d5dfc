//! A job as a row of a listing, and the values that take more than a look-up.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use berth_proto::{self as pb, Hold, JobState, UNLIMITED, memory};
use berth_state::{self as state, Job, NodeId, Phase, Reason, State, TaskSet, Time};

use super::{Tres, Value};
use crate::paths::Streams;
use crate::values::{format_tasks, state_name};

/// What only the scheduler knows.
pub trait Ranking {
    fn reason(&self, job: &Job) -> Cow<'static, str>;
    fn estimated_start(&self, job: &Job) -> Option<Time>;
    fn priority(&self, job: &Job) -> u32;
}

/// What all the rows of one answer share.
pub struct Context<'a> {
    pub state: &'a State,
    pub now: Time,
    ranking: &'a dyn Ranking,
    task_list_bytes: usize,
    /// The CPUs of each partition's largest node.
    most_cpus: OnceCell<Vec<u32>>,
}

impl<'a> Context<'a> {
    /// Lists of array indexes are cut to `task_list_bytes`, unless that is zero.
    pub fn new(state: &'a State, now: Time, ranking: &'a dyn Ranking, task_list_bytes: u32) -> Self {
        let task_list_bytes = if task_list_bytes == 0 { usize::MAX } else { task_list_bytes as usize };
        Self { state, now, ranking, task_list_bytes, most_cpus: OnceCell::new() }
    }

    fn most_cpus(&self, partition: &str) -> Option<u32> {
        let site = self.state.site();
        let most = |partition: &state::Partition| {
            partition.nodes.iter().map(|&id| site.capacity(id).cpus).max().unwrap_or(1)
        };
        let all = self.most_cpus.get_or_init(|| site.partitions().iter().map(most).collect());
        all.get(site.partition_named(partition)?.id.0 as usize).copied()
    }
}

/// The array indexes that a row stands for.
#[derive(Clone, Copy)]
pub enum Tasks<'a> {
    None,
    One(u32),
    Many(&'a TaskSet),
}

#[derive(Clone, Copy)]
pub struct JobRow<'a> {
    pub context: &'a Context<'a>,
    pub job: &'a Job,
    pub tasks: Tasks<'a>,
    pub partitions: &'a [String],
    /// In the row of a numbered step.
    pub step: Option<&'a pb::Step>,
}

impl<'a> JobRow<'a> {
    /// The row for a record, or for `only` those of its tasks.
    pub fn new(context: &'a Context<'a>, job: &'a Job, only: Option<&'a TaskSet>) -> Self {
        let tasks = match (only, job.array.as_ref().map(|part| &part.tasks)) {
            (Some(only), _) => only.first().filter(|_| only.len() == 1).map_or(Tasks::Many(only), Tasks::One),
            (None, Some(state::Tasks::Many(tasks))) => Tasks::Many(tasks),
            (None, Some(&state::Tasks::One(task))) => Tasks::One(task),
            (None, None) => Tasks::None,
        };
        Self { context, job, tasks, partitions: job.partitions(), step: None }
    }

    pub(super) fn full_id(&self) -> Value<'a> {
        match self.tasks {
            Tasks::None => Value::number(self.job.id.0),
            Tasks::One(index) => Value::Task { array: self.job.origin().0, index },
            Tasks::Many(tasks) => Value::text(format!("{}_[{}]", self.job.origin(), self.task_list(tasks))),
        }
    }

    pub(super) fn step_id(&self) -> Value<'a> {
        Value::text(format!("{}.{}", self.job, self.step_suffix()))
    }

    pub(super) fn first_task(&self) -> u32 {
        self.job.array.as_ref().map_or(0, |part| part.tasks.first())
    }

    pub(super) fn task_ids(&self) -> Value<'a> {
        match self.tasks {
            Tasks::None => Value::Absent,
            Tasks::One(index) => Value::number(index),
            Tasks::Many(tasks) => Value::text(self.task_list(tasks)),
        }
    }

    pub(super) fn throttle(&self) -> Option<u32> {
        let array = self.context.state.array(self.job.array.as_ref()?.id)?;
        Some(array.throttle).filter(|&throttle| throttle > 0)
    }

    /// Reads no more runs than fit in the text.
    fn task_list(&self, tasks: &TaskSet) -> String {
        let limit = self.context.task_list_bytes;
        // Slurm writes a step only for more than five indexes that span more than ten.
        let stepped = tasks.len() > 5 && tasks.last() > tasks.first().map(|first| first.saturating_add(10));
        let pieces = tasks.runs().flat_map(|run| {
            let whole = run.step == 1 || stepped;
            let firsts = (run.first..=if whole { run.first } else { run.last }).step_by(run.step as usize);
            firsts.map(move |first| if whole { run } else { pb::Run { first, last: first, step: 1 } })
        });
        let mut list = format_tasks(&pieces.take(limit).collect::<Vec<_>>());
        if list.len() > limit {
            list.truncate(limit.saturating_sub(3));
            list.push_str("...");
        }
        list.extend(self.throttle().map(|throttle| format!("%{throttle}")));
        list
    }

    pub(super) fn reason(&self) -> Cow<'static, str> {
        // As in Slurm, a job that was cancelled while held still says so.
        let reason = match (self.job.start, self.job.hold) {
            (None, Hold::User) => Reason::JobHeldUser,
            (None, Hold::Admin) => Reason::JobHeldAdmin,
            _ => return self.context.ranking.reason(self.job),
        };
        reason.as_str().into()
    }

    pub(super) fn priority(&self) -> u32 {
        self.context.ranking.priority(self.job)
    }

    pub(super) fn node_name(&self, id: NodeId) -> &'a str {
        self.context.state.site().node_name(id)
    }

    pub(super) fn batch_host(&self) -> Value<'a> {
        self.job.batch_host().map_or(Value::Absent, |id| Value::text(self.node_name(id)))
    }

    pub(super) fn node_list(&self) -> Value<'a> {
        Value::hosts(self.job.shares.iter().map(|share| self.node_name(NodeId(share.node))))
    }

    pub(super) fn nodes_or_reason(&self) -> Value<'a> {
        match self.job.state {
            JobState::Pending | JobState::Failed | JobState::Timeout => Value::Aside(self.reason()),
            _ => self.node_list(),
        }
    }

    pub(super) fn asked_nodes(&self) -> u64 {
        let asked = self.job.resources();
        let for_tasks =
            if asked.tasks_per_node == 0 { 1 } else { asked.tasks.div_ceil(asked.tasks_per_node) };
        u64::from(asked.min_nodes.max(for_tasks).max(1)).max(asked.required_nodes.len() as u64)
    }

    pub(super) fn asked_tasks(&self) -> u64 {
        match self.job.resources() {
            pb::Resources { tasks: 0, tasks_per_node, .. } => {
                self.asked_nodes().saturating_mul((*tasks_per_node).max(1).into())
            }
            asked => asked.tasks.into(),
        }
    }

    pub(super) fn cpus_per_task(&self) -> u64 {
        self.job.resources().cpus_per_task.max(1).into()
    }

    pub(super) fn asked_cpus(&self) -> u64 {
        self.asked_tasks().saturating_mul(self.cpus_per_task())
    }

    pub(super) fn memory(&self) -> Option<memory::Kind> {
        self.job.resources().memory?.kind
    }

    pub(super) fn asked(&self) -> Tres {
        let (cpus, nodes) = (self.asked_cpus(), self.asked_nodes());
        let site = self.context.state.site();
        let memory_mb = match self.memory() {
            Some(memory::Kind::PerNodeMb(mb @ 1..)) => mb.saturating_mul(nodes),
            Some(memory::Kind::PerCpuMb(mb @ 1..)) => mb.saturating_mul(cpus),
            Some(_) if self.job.shares.is_empty() => {
                let first =
                    self.partitions.first().and_then(|name| site.partition_named(name)?.nodes.first());
                first.map_or(0, |&id| site.capacity(id).memory_mb.saturating_mul(nodes))
            }
            _ => held(&self.job.shares).memory_mb,
        };
        self.billed(Tres { cpus, memory_mb, nodes, billing: cpus })
    }

    /// With the billing that the partition's weights give.
    fn billed(&self, tres: Tres) -> Tres {
        let (state, Tres { cpus, memory_mb, nodes, .. }) = (self.context.state, tres);
        let partition = self.partitions.first().and_then(|name| state.site().partition_named(name));
        let named = state::Tres::of_shares(state.site(), &self.job.shares, self.job).named;
        let held = state::Tres { cpus, memory_mb, nodes, named };
        Tres {
            billing: partition.map_or(cpus, |each| state.policy().billing(state.site(), each.id, &held)),
            ..tres
        }
    }

    pub(super) fn allocated(&self) -> Option<Tres> {
        Some(held(&self.job.shares)).filter(|tres| tres.nodes > 0).map(|tres| self.billed(tres))
    }

    /// What a step has.
    pub(super) fn in_batch(&self) -> Tres {
        Tres { billing: 0, ..held(self.step_shares()) }
    }

    pub(super) fn cpus(&self) -> u64 {
        self.allocated().map_or_else(|| self.asked_cpus(), |tres| tres.cpus)
    }

    /// For a job that has not started, at least as many as its CPUs need.
    pub(super) fn node_count(&self) -> u64 {
        if !self.job.shares.is_empty() {
            return self.job.shares.len() as u64;
        }
        let (nodes, cpus) = (self.asked_nodes(), self.asked_cpus());
        let partition = self.partitions.first().filter(|_| cpus > nodes);
        let most = partition.and_then(|name| self.context.most_cpus(name));
        most.map_or(nodes, |most| nodes.max(cpus.div_ceil(most.max(1).into())))
    }

    pub(super) fn max_nodes(&self) -> u64 {
        let asked = if self.job.shares.is_empty() { self.job.resources().max_nodes } else { 0 };
        self.node_count().max(asked.into())
    }

    pub(super) fn node_range(&self) -> Value<'a> {
        if self.job.shares.is_empty() && self.job.resources().min_nodes > 0 {
            return Value::text(format!("{}-{}", self.node_count(), self.max_nodes()));
        }
        Value::number(self.node_count())
    }

    pub(super) fn task_count(&self) -> u64 {
        match self.job.shares.iter().map(|share| u64::from(share.tasks)).sum() {
            0 => self.asked_tasks(),
            placed => placed,
        }
    }

    /// A job that ends before it starts counts as starting then.
    pub(super) fn start(&self) -> Option<Time> {
        self.step_start().or(self.job.end)
    }

    /// The begin time of a job that waits for nothing else.
    fn begin(&self) -> Option<Time> {
        let waits = self.context.state.plain_reason(self.job) == Some(Reason::BeginTime);
        waits.then_some(Time(self.job.spec.begin_ms))
    }

    pub(super) fn eligible(&self) -> Option<Time> {
        self.job.eligible.or_else(|| self.begin())
    }

    pub(super) fn expected_start(&self) -> Option<Time> {
        let planned = || match &self.job.firm {
            Some(firm) => firm.start_ms.map(Time),
            None if self.job.hold != Hold::None => None,
            None => self.context.ranking.estimated_start(self.job).map(|start| start.max(self.context.now)),
        };
        self.start().or_else(|| planned().max(self.begin()))
    }

    pub(super) fn limit(&self) -> Option<u32> {
        Some(self.job.spec.time_limit_s).filter(|&limit| limit != UNLIMITED)
    }

    pub(super) fn expected_end(&self) -> Option<Time> {
        self.job.end.or_else(|| Some(self.expected_start()?.plus_s(self.limit()?)))
    }

    /// In whole seconds of the clock, so that it agrees with the times that are printed.
    pub(super) fn seconds_between(&self, from: Option<Time>, to: Option<Time>) -> u64 {
        let to = to.unwrap_or(self.context.now);
        from.map_or(0, |from| (to.seconds() - from.seconds()).max(0).unsigned_abs())
    }

    pub(super) fn elapsed(&self) -> u64 {
        self.seconds_between(self.step_start(), self.end())
    }

    /// How long the job was eligible before it started.
    pub(super) fn waited(&self) -> u64 {
        self.seconds_between(self.job.eligible, self.start())
    }

    pub(super) fn time_left(&self) -> Value<'a> {
        let left = |limit: u32| Value::Elapsed(u64::from(limit).saturating_sub(self.elapsed()));
        self.limit().map_or(Value::Limit(UNLIMITED), left)
    }

    pub(super) fn exit(&self) -> (u32, u32) {
        self.outcome().map_or((0, 0), |exit| (exit.code, exit.signal))
    }

    pub(super) fn exit_code(&self) -> Value<'a> {
        let (code, signal) = self.exit();
        Value::Exit { code, signal }
    }

    pub(super) fn accounted_state(&self) -> Value<'a> {
        match (self.job.state, self.job.verdict.and_then(|verdict| verdict.by_uid)) {
            (JobState::Cancelled, Some(uid)) => Value::text(format!("CANCELLED by {uid}")),
            (JobState::Completing, _) => Value::text(state_name(JobState::Running)),
            (state, _) => Value::text(state_name(state)),
        }
    }

    pub(super) fn batch_state(&self) -> Value<'a> {
        Value::text(state_name(match self.job.exit.as_deref() {
            _ if self.job.phase() == Phase::Active => JobState::Running,
            None | Some(pb::Exit { signal: 1.., .. } | pb::Exit { lost: true, .. }) => JobState::Cancelled,
            Some(exit) if exit.code == 0 && exit.failure.is_empty() => JobState::Completed,
            Some(_) => JobState::Failed,
        }))
    }

    pub(super) fn process(&self, get: fn(&'a pb::Process) -> Value<'a>) -> Value<'a> {
        self.job.spec.process.as_ref().map_or(Value::Absent, get)
    }

    pub(super) fn command(&self) -> Value<'a> {
        self.process(|process| {
            if process.command.is_empty() || process.arguments.is_empty() {
                return Value::path(&process.command);
            }
            let line = [&process.command[..], &process.arguments.join(&b' ')].join(&b' ');
            Value::text(String::from_utf8_lossy(&line).into_owned())
        })
    }

    pub(super) fn stream(&self, pick: fn(Streams) -> PathBuf) -> Value<'a> {
        let mut job = pb::Job::from(self.job);
        if let Tasks::One(task) = self.tasks {
            job.task = Some(task);
        }
        let path = pick(Streams::of(&job, self.job.batch_host().map(|id| self.node_name(id))));
        Value::text(String::from_utf8_lossy(path.as_os_str().as_bytes()).into_owned())
    }
}

fn held(shares: &[pb::Share]) -> Tres {
    let cpus = shares.iter().map(|share| u64::from(share.cpus)).sum();
    let memory_mb = shares.iter().fold(0, |sum: u64, share| sum.saturating_add(share.memory_mb));
    Tres { cpus, memory_mb, nodes: shares.len() as u64, billing: cpus }
}
