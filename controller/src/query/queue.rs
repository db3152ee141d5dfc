//! The jobs in live state, for `squeue` and `scontrol show job`.

use std::collections::BTreeMap;

use berth_proto as pb;
use berth_slurm::fields::{Context, JobRow, Jobs, Tasks};
use berth_state::{Job, JobId, Matcher, State, TaskSet, warmed};
use berth_storage::HistoryQuery;
use tonic::Status;

use super::{Output, Plan, Source, Stop, order};

pub fn write(
    context: &Context,
    source: Source,
    filter: &pb::JobFilter,
    table: &pb::QueueTable,
    plan: &Plan<Jobs>,
    out: &mut Output,
) -> Result<(), Stop> {
    let state = context.state;
    let matcher = Matcher::new(state, filter);
    let live = source.select(filter);
    let mut is_known = filter.jobs.iter().any(|named| source.knows(JobId(named.id)));
    // Attempts come oldest first, so the last one stays.
    let mut past = BTreeMap::new();
    if table.with_history && may_have_past(state, filter, live.len()) {
        source.scan(&HistoryQuery::of_jobs(&filter.jobs), |job| {
            is_known = true;
            if state.job(job.id).is_none() && matcher.matches(&job) {
                past.insert(job.id, job);
            }
            Ok(())
        })?;
    }
    if table.must_exist && !is_known {
        return Err(Status::not_found("").into());
    }

    let jobs = || live.iter().map(|&job| &**job).chain(past.values());
    let mut narrowed: BTreeMap<JobId, TaskSet> = BTreeMap::new();
    if filter.jobs.iter().any(|named| !named.tasks.is_empty()) {
        narrowed.extend(jobs().filter_map(|job| Some((job.id, matcher.tasks(job)?))));
    }
    let mut rows = Vec::with_capacity(live.len());
    for job in jobs() {
        let row = JobRow::new(context, job, narrowed.get(&job.id));
        if table.row_per_partition {
            rows.extend(own_partitions(job, filter).map(|partitions| JobRow { partitions, ..row }));
        } else {
            rows.push(row);
        }
    }

    for &row in warmed(&order::sort(&rows, &plan.order), |row| row.job.warm()) {
        match row.tasks {
            _ if table.row_per_step => (row.running_steps())
                .filter(|step| table.steps.is_empty() || is_named(step, &table.steps))
                .try_for_each(|step| out.step_row(&plan.columns, &step))?,
            Tasks::Many(tasks) if table.row_per_task => (tasks.iter())
                .try_for_each(|task| out.row(&plan.columns, &JobRow { tasks: Tasks::One(task), ..*row }))?,
            _ => out.row(&plan.columns, row)?,
        }
    }
    Ok(())
}

/// Whether the row of a step is one of `named`.
pub fn is_named(row: &JobRow, named: &[pb::StepRef]) -> bool {
    let is_job = |job: &pb::JobRef| match TaskSet::from_runs(&job.tasks).filter(|_| !job.tasks.is_empty()) {
        None => job.id == row.job.id.0 || job.id == row.job.origin().0,
        Some(mut tasks) => job.id == row.job.origin().0 && !tasks.take(&row.job.task_set()).is_empty(),
    };
    let suffix = row.step_suffix();
    named.iter().any(|named| named.step == suffix && named.job.as_ref().is_some_and(is_job))
}

/// False if live state has all that the filter names: one job, or one task.
pub fn may_have_past(state: &State, filter: &pb::JobFilter, found: usize) -> bool {
    match &filter.jobs[..] {
        [] => false,
        [named] if found > 0 => match named.tasks[..] {
            [run] => run.first != run.last,
            _ => state.array(JobId(named.id)).is_some(),
        },
        _ => true,
    }
}

fn own_partitions<'a>(job: &'a Job, filter: &pb::JobFilter) -> impl Iterator<Item = &'a [String]> {
    let is_wanted = |name: &&String| filter.partitions.is_empty() || filter.partitions.contains(name);
    job.partitions().iter().filter(is_wanted).map(std::slice::from_ref)
}
