//! A job as a row of a listing, and the values that take more than a look-up.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use berth_proto::{self as pb, Hold, JobState, UNLIMITED};
use berth_state::{self as state, Job, NodeId, Phase, Reason, State, TaskSet, Time};

use super::Value;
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
    /// Starts and ends are cut to this, as under `sacct --truncate`.
    pub span: Option<(Time, Time)>,
    ranking: &'a dyn Ranking,
    task_list_bytes: usize,
    /// The CPUs of each partition's largest node.
    most_cpus: OnceCell<Vec<u32>>,
}

impl<'a> Context<'a> {
    /// Lists of array indexes are cut to `task_list_bytes`, unless that is zero.
    pub fn new(state: &'a State, now: Time, ranking: &'a dyn Ranking, task_list_bytes: u32) -> Self {
        let task_list_bytes = if task_list_bytes == 0 { usize::MAX } else { task_list_bytes as usize };
        Self { state, now, span: None, ranking, task_list_bytes, most_cpus: OnceCell::new() }
    }

    pub(super) fn most_cpus(&self, partition: state::PartitionId) -> u32 {
        let site = self.state.site();
        let most = |partition: &state::Partition| {
            partition.nodes.iter().map(|&id| site.capacity(id).cpus).max().unwrap_or(1)
        };
        let all = self.most_cpus.get_or_init(|| site.partitions().iter().map(most).collect());
        all.get(partition.0 as usize).map_or(1, |&most| most.max(1))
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
            (None, Hold::User) if self.job.state != JobState::Pending => Reason::JobHeldUser,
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
        self.job.end.or_else(|| {
            Some(
                self.expected_start()?.plus_s(self.limit()?).plus_ms(self.job.suspended_ms(self.context.now)),
            )
        })
    }

    /// In whole seconds of the clock, so that it agrees with the times that are printed.
    pub(super) fn seconds_between(&self, from: Option<Time>, to: Option<Time>) -> u64 {
        let to = to.unwrap_or(self.context.now);
        from.map_or(0, |from| (to.seconds() - from.seconds()).max(0).unsigned_abs())
    }

    pub(super) fn elapsed(&self) -> u64 {
        // Which of the suspensions fell within a numbered step is not on record.
        let suspended = if self.step.is_none() { self.suspended_s() } else { 0 };
        self.seconds_between(self.step_start(), self.end()).saturating_sub(suspended)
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
        // Slurm's code for running out of memory.
        const OOM: u32 = 125;
        let is_oom = |exit: &pb::Exit| {
            exit.oom_kills > 0 && (self.step.is_some() || self.job.state == JobState::OutOfMemory)
        };
        self.outcome().map_or((0, 0), |exit| if is_oom(exit) { (0, OOM) } else { (exit.code, exit.signal) })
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
            _ if matches!(self.job.state, JobState::Suspended | JobState::OutOfMemory) => self.job.state,
            _ if self.job.phase() == Phase::Active => JobState::Running,
            None | Some(pb::Exit { signal: 1.., .. } | pb::Exit { lost: true, .. }) => JobState::Cancelled,
            Some(exit) if exit.code == 0 && exit.failure.is_empty() => JobState::Completed,
            Some(_) => JobState::Failed,
        }))
    }

    pub(super) fn process(&self, get: fn(&'a pb::Process) -> Value<'a>) -> Value<'a> {
        self.job.spec.process.as_deref().map_or(Value::Absent, get)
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
