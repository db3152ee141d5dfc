//! The outcomes of jobs that have left live state, or are about to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use berth_proto as pb;
use berth_state::{Job, JobId, TaskSet};
use berth_storage::{History, HistoryQuery, Published};
use prost::Message;
use tonic::Status;

/// Keeps a command far below what can be replicated.
const MAX_BYTES: usize = 4 << 20;

/// How a job, or all of an array, ended.
#[derive(Default)]
pub struct Outcome {
    succeeded: TaskSet,
    failed: TaskSet,
    is_array: bool,
    pub wait_status: u32,
}

impl Outcome {
    fn add(&mut self, job: &Job, as_task: bool) {
        let tasks = if as_task { job.task_set() } else { TaskSet::single(0) };
        let outcomes =
            if job.state == pb::JobState::Completed { &mut self.succeeded } else { &mut self.failed };
        outcomes.add(&tasks);
        self.is_array = as_task;
        self.wait_status = self.wait_status.max(job.wait_status());
    }

    fn into_past_job(self, id: u64) -> pb::PastJob {
        let (succeeded, failed) = (self.succeeded.runs().collect(), self.failed.runs().collect());
        pb::PastJob { id, succeeded, failed, is_array: self.is_array }
    }
}

/// Reads the last attempts of these jobs and arrays from the history. Blocks.
pub fn outcomes(history: &History, at: &Published, ids: Vec<u64>) -> Result<BTreeMap<u64, Outcome>, Status> {
    let damaged =
        |error: &dyn std::error::Error| Status::internal(format!("cannot read the history: {error}"));
    let mut last = BTreeMap::<u64, pb::Job>::new();
    let query = HistoryQuery { jobs: ids.clone(), ..HistoryQuery::default() };
    // Retention may have deleted a task of an array that was submitted before its floor.
    let (floor, mut whole_arrays) = (at.state.history_floor(), BTreeSet::new());
    let keep_last = |row: pb::Job| {
        if floor.is_none_or(|floor| row.attempt == 0 && row.submit_ms >= floor.0) {
            whole_arrays.insert(row.array_id);
        }
        if last.get(&row.id).is_none_or(|other| other.attempt < row.attempt) {
            last.insert(row.id, pb::Job { spec: Some(pb::JobSpec::default()), ..row });
        }
        ControlFlow::Continue(())
    };
    history.scan(at, &query, keep_last).map_err(|error| damaged(&error))?;

    let mut outcomes = BTreeMap::<u64, Outcome>::new();
    for row in last.into_values() {
        let job = Job::try_from(row).map_err(|error| damaged(&error))?;
        if job.array.is_some() && whole_arrays.contains(&job.origin().0) {
            outcomes.entry(job.origin().0).or_default().add(&job, true);
        }
        if job.array.is_none() || job.id != job.origin() {
            outcomes.entry(job.id.0).or_default().add(&job, false);
        }
    }
    outcomes.retain(|id, _| ids.binary_search(id).is_ok());
    Ok(outcomes)
}

/// What a submission must carry about the jobs that it depends on, by ascending id.
pub async fn for_dependencies(
    history: &History,
    at: std::sync::Arc<Published>,
    dependencies: &pb::Dependencies,
) -> Result<Vec<pb::PastJob>, Status> {
    let named = dependencies.items.iter().filter(|item| item.kind() != pb::DependencyKind::Singleton);
    let mut ids: Vec<u64> = named.map(|item| item.job).collect();
    ids.sort_unstable();
    ids.dedup();
    // A job that has ended may be forgotten before the submission is applied.
    let mut past: Vec<_> = ids.iter().filter_map(|&id| at.state.as_past_job(JobId(id))).collect();
    ids.retain(|&id| !at.state.knows(JobId(id)) && JobId(id) <= at.state.last_job_id());
    if !ids.is_empty() {
        let history = history.clone();
        let found = crate::service::blocking(move || outcomes(&history, &at, ids)).await?;
        past.extend(found.into_iter().map(|(id, outcome)| outcome.into_past_job(id)));
        past.sort_unstable_by_key(|job| job.id);
    }
    // Unless a dependency looks at single tasks, all that matters is whether any failed.
    let by_task = dependencies
        .items
        .iter()
        .filter(|item| item.task.is_some() || item.kind() == pb::DependencyKind::AfterCorr);
    let by_task: BTreeSet<u64> = by_task.map(|item| item.job).collect();
    for job in past.iter_mut().filter(|job| !by_task.contains(&job.id)) {
        job.succeeded.clear();
        job.failed.truncate(1);
    }
    if past.iter().map(Message::encoded_len).sum::<usize>() > MAX_BYTES {
        return Err(Status::invalid_argument(
            "the arrays that the job depends on have too many scattered tasks",
        ));
    }
    Ok(past)
}
