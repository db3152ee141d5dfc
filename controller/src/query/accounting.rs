//! Unfinished attempts from live state and finished ones from the history, for `sacct`.
//!
//! The two are read at the same entry of the log, so each attempt is in exactly one of them.

use std::cmp::Reverse;

use berth_proto::{self as pb, JobState};
use berth_slurm::fields::wire::{Encoder, Mark};
use berth_slurm::fields::{Context, JOB_FIELDS, JobRow, Jobs, Value};
use berth_state::{Job, JobId, Matcher, Time, warmed};
use berth_storage::HistoryQuery;
use tonic::Status;

use super::queue::is_named;
use super::{Output, Plan, Source, Stop};

/// The history has no order, so an answer is held, encoded, until it can be sorted.
const MAX_ANSWER_BYTES: usize = 512 << 20;

/// The encoded rows of one attempt.
struct Entry {
    task: (JobId, u32),
    attempt: u32,
    from: Mark,
    to: Mark,
}

pub fn write(
    context: &Context,
    source: Source,
    filter: &pb::JobFilter,
    table: &pb::AccountingTable,
    plan: &Plan<Jobs>,
    out: &mut Output,
) -> Result<(), Stop> {
    let of_steps = table.steps.iter().filter_map(|step| step.job.clone());
    let jobs: Vec<_> = filter.jobs.iter().cloned().chain(of_steps).collect();
    let window = Window::new(table, context.now, !jobs.is_empty());
    let any_state = pb::JobFilter { jobs, states: Vec::new(), ..filter.clone() };
    let wanted = Matcher::new(context.state, &any_state);
    let whole_jobs = pb::JobFilter { jobs: filter.jobs.clone(), ..pb::JobFilter::default() };
    let whole = Matcher::new(context.state, &whole_jobs);

    let tests = table.tests.iter().map(|test| {
        let field = JOB_FIELDS.iter().find(|field| field.name == test.field);
        field
            .map(|field| (field.get, test))
            .ok_or_else(|| Status::invalid_argument("a filter names no field"))
    });
    let tests: Vec<_> = tests.collect::<Result<_, _>>()?;

    let (mut encoder, mut entries) = (Encoder::default(), Vec::new());
    let mut add = |job: &Job| {
        if !window.holds(job) || !(table.gids.is_empty() || table.gids.contains(&job.owner.gid)) {
            return Ok(());
        }
        let own_row = table.steps.is_empty() || (!filter.jobs.is_empty() && whole.matches(job));
        let (only, from) = (wanted.tasks(job), encoder.mark());
        let row = JobRow::new(context, job, only.as_ref());
        if !tests.iter().all(|(get, test)| passes(get(&row), test)) {
            return Ok(());
        }
        if own_row {
            plan.columns.iter().for_each(|field| encoder.push(&(field.get)(&row)));
        }
        let steps = (!table.without_steps).then(|| row.steps()).into_iter().flatten();
        for step in steps.filter(|step| own_row || is_named(step, &table.steps)) {
            let values = plan.columns.iter().map(|field| field.step.map_or(Value::Absent, |get| get(&step)));
            values.for_each(|value| encoder.push(&value));
        }
        let task = (job.origin(), job.array.as_ref().map_or(0, |part| part.tasks.first()));
        entries.push(Entry { task, attempt: job.attempt, from, to: encoder.mark() });
        check_size(encoder.bytes() + entries.len() * size_of::<Entry>())
    };
    let unfinished = berth_state::UNFINISHED.map(i32::from).into();
    let live = source.select(&pb::JobFilter { states: unfinished, ..any_state.clone() });
    warmed(&live, |job| job.warm()).try_for_each(|job| add(job))?;
    let query = window.query(&any_state);
    source.scan(&query, |job| if wanted.matches(&job) { add(&job) } else { Ok(()) })?;

    if table.duplicates {
        entries.sort_unstable_by_key(|entry| (entry.task, entry.attempt));
    } else {
        entries.sort_unstable_by_key(|entry| (entry.task, Reverse(entry.attempt)));
        entries.dedup_by_key(|entry| entry.task);
    }
    entries.iter().try_for_each(|entry| out.copy(&encoder, entry.from, entry.to))
}

fn passes(value: Value, test: &pb::FieldTest) -> bool {
    let is_between = |number| (test.least..=test.most).contains(&number);
    match value {
        Value::Number(number) if !test.words.is_empty() => test.words.contains(&number.to_string()),
        Value::Number(number) => is_between(number.unsigned_abs()),
        Value::Limit(seconds) => is_between(seconds.into()),
        Value::Text(text) => (text.split(|c| " ,&|()[]*".contains(c)))
            .any(|word| test.words.iter().any(|wanted| wanted.eq_ignore_ascii_case(word))),
        _ => false,
    }
}

/// From `--starttime` to `--endtime`.
pub fn span(table: &pb::AccountingTable, now: Time) -> (Time, Time) {
    (table.since_ms.map_or(now, Time), table.until_ms.map_or(now, Time))
}

fn check_size(bytes: usize) -> Result<(), Status> {
    if bytes <= MAX_ANSWER_BYTES {
        return Ok(());
    }
    let limit = MAX_ANSWER_BYTES >> 20;
    Err(Status::invalid_argument(format!(
        "the answer is over {limit} MiB: ask for less time or fewer fields"
    )))
}

/// Which attempts `--starttime`, `--endtime` and `--state` select.
pub struct Window<'a> {
    table: &'a pb::AccountingTable,
    pub since: Time,
    pub until: Time,
    /// A job that is asked for by id is shown even if it has never been eligible.
    by_id: bool,
}

impl<'a> Window<'a> {
    pub fn new(table: &'a pb::AccountingTable, now: Time, by_id: bool) -> Self {
        let (since, until) = span(table, now);
        Self { table, since, until, by_id }
    }

    /// Selects at least the finished attempts that are in the window and match the filter.
    pub fn query(&self, filter: &pb::JobFilter) -> HistoryQuery {
        HistoryQuery {
            uids: filter.uids.clone(),
            partitions: filter.partitions.clone(),
            accounts: filter.accounts.clone(),
            since: Some(self.since),
            until: Some(self.until),
            ..HistoryQuery::of_jobs(&filter.jobs)
        }
    }

    pub fn holds(&self, job: &Job) -> bool {
        if !self.table.by_state {
            return self.meets(if self.by_id { Some(job.submit) } else { job.eligible }, job.end);
        }
        self.table.states().any(|state| match state {
            JobState::Pending => self.meets(job.eligible, job.start.or(job.end)),
            JobState::Running => self.meets(job.start, job.end),
            JobState::Suspended => state == job.state && self.meets(job.start, job.end),
            _ => state == job.state && self.meets(job.end, job.end),
        })
    }

    /// Whether the window meets a span of time that may not have begun, or not have ended.
    fn meets(&self, from: Option<Time>, to: Option<Time>) -> bool {
        from.is_some_and(|from| from <= self.until) && to.is_none_or(|to| to >= self.since)
    }
}
