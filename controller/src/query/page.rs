//! Pages of the queue and of the history. A page costs about what its rows cost, however many follow.

use std::collections::BTreeMap;

use berth_proto as pb;
use berth_slurm::fields::{Context, JobRow, Jobs};
use berth_slurm::text::quoted;
use berth_state::{Job, JobId, Matcher, Time};
use berth_storage::{HistoryQuery, Position};
use tonic::Status;

use super::{Output, Plan, Source, Stop};

pub const MAX_PAGE_ROWS: u32 = 1000;
/// A page of the history ends early once this many attempts have been read for it.
const MAX_READ: usize = 100_000;
const FIRST_WINDOW_MS: i64 = 1000;

/// Orders the history: an attempt's end, its job and its number.
type Place = (i64, u64, u32);

pub fn write(
    context: &Context,
    source: Source,
    filter: &pb::JobFilter,
    table: &pb::PageTable,
    plan: &Plan<Jobs>,
    out: &mut Output,
) -> Result<(), Stop> {
    if !(1..=MAX_PAGE_ROWS).contains(&table.limit) {
        return Err(Status::invalid_argument(format!("a page has 1 to {MAX_PAGE_ROWS} rows")).into());
    }
    let (limit, matcher) = (table.limit as usize, Matcher::new(context.state, filter));
    let foreign =
        || Status::invalid_argument(format!("{} is not a cursor of this list", quoted(&table.cursor)));
    let cursor = Some(&table.cursor).filter(|cursor| !cursor.is_empty());
    // One more than the page takes, to tell whether it is the last.
    let (finished, jobs, next);
    if table.history {
        let before = cursor.map(|text| parse_place(text).ok_or_else(foreign)).transpose()?;
        let searched_to;
        (finished, searched_to) = latest_before(before, source, filter, table, limit + 1)?;
        jobs = Vec::from_iter(finished.values().rev());
        let last = jobs.get(limit).map(|_| place(jobs[limit - 1])).or(searched_to);
        next = last.map(|(end_ms, id, attempt)| format!("{end_ms}.{id}.{attempt}"));
    } else {
        let after = cursor.map_or(Ok(0), |text| text.parse().map_err(|_| foreign()))?;
        let uids = source.sight.only_owner().filter(|_| filter.uids.is_empty()).map(|uid| vec![uid]);
        let own = pb::JobFilter { uids: uids.unwrap_or_else(|| filter.uids.clone()), ..filter.clone() };
        jobs = context.state.select_after(JobId(after), limit + 1, &own, |job| source.sight.job(job));
        next = jobs.get(limit).map(|_| jobs[limit - 1].id.to_string());
    }
    let position = Position::after_entry(source.at.index).to_string();
    let page = pb::Page { next: next.unwrap_or_default(), position };
    out.answer(pb::Answer { lines: Vec::new(), figures: Some(pb::answer::Figures::Page(page)) });
    (jobs.into_iter().take(limit))
        .try_for_each(|job| out.row(&plan.columns, &JobRow::new(context, job, matcher.tasks(job).as_ref())))
}

fn place(job: &Job) -> Place {
    (job.end.unwrap_or(job.submit).0, job.id.0, job.attempt)
}

fn parse_place(text: &str) -> Option<Place> {
    let (end_ms, rest) = text.split_once('.')?;
    let (id, attempt) = rest.split_once('.')?;
    Some((end_ms.parse().ok()?, id.parse().ok()?, attempt.parse().ok()?))
}

/// The history is indexed by time but comes in no order, so this reads ever longer windows of it, back
/// from the cursor, until it has enough. If it stops short of that, it also says where.
fn latest_before(
    before: Option<Place>,
    source: Source,
    filter: &pb::JobFilter,
    table: &pb::PageTable,
    count: usize,
) -> Result<(BTreeMap<Place, Job>, Option<Place>), Status> {
    let (matcher, earliest) = (Matcher::new(&source.at.state, filter), table.since_ms.unwrap_or(0).max(0));
    let bounds = [table.until_ms, before.map(|(end_ms, ..)| end_ms)].into_iter().flatten();
    let mut until = bounds.fold(source.at.state.time().0, i64::min);
    // Named jobs are found by id, whatever the window.
    let mut window_ms = if filter.jobs.is_empty() { FIRST_WINDOW_MS } else { i64::MAX };
    let uids = match source.sight.only_owner() {
        Some(uid) => vec![uid],
        None => filter.uids.clone(),
    };
    let (mut query, mut found) =
        (HistoryQuery { uids, ..HistoryQuery::of_jobs(&filter.jobs) }, BTreeMap::new());
    let mut read = 0;
    while found.len() < count && until >= earliest {
        if read >= MAX_READ {
            return Ok((found, Some((until + 1, 0, 0))));
        }
        let since = until.saturating_sub(window_ms).max(earliest);
        (query.since, query.until) = (Some(Time(since)), Some(Time(until)));
        source.scan(&query, |job| {
            let own = place(&job);
            read += 1;
            if own.0 <= until && before.is_none_or(|before| own < before) && matcher.matches(&job) {
                found.insert(own, job);
            }
            if found.len() > count {
                found.pop_first();
            }
            Ok(())
        })?;
        (until, window_ms) = (since - 1, window_ms.saturating_mul(4));
    }
    Ok((found, None))
}
