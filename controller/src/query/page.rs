//! Pages of the queue and of the history. A page costs about what its rows cost, however many follow.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use berth_proto as pb;
use berth_slurm::fields::wire::Encoder;
use berth_slurm::fields::{Context, JobRow, Jobs};
use berth_slurm::text::quoted;
use berth_state::{Job, JobId, Matcher, Time};
use berth_storage::{HistoryQuery, Position};
use prost::Message;
use tonic::Status;

use super::{Output, Plan, Source, Stop, unreadable};

pub const MAX_PAGE_ROWS: u32 = 1000;
/// A page of the history ends early once this many attempts have been read for it.
const MAX_READ: usize = 100_000;
/// A page ends with the row that takes it to this size.
const PAGE_BYTES: usize = 2 << 20;
/// Of the attempts that a page of the history holds whole, whichever fields it shows.
const MAX_KEPT_BYTES: usize = 8 << 20;
/// Each is a set of runs for the history to merge. More are found among everybody's attempts.
const MAX_INDEXED_USERS: usize = 100;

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
    let finished;
    // Whether more jobs follow these, and else where a search that has not ended goes on.
    let (jobs, has_more, searched_to): (Vec<&Job>, _, _) = if table.history {
        let before = cursor.map(|text| parse_place(text).ok_or_else(foreign)).transpose()?;
        finished = latest_before(before, source, filter, table)?;
        let (found, searched_to) = &finished;
        (found.kept.values().rev().map(|(job, _)| job).collect(), found.dropped.is_some(), *searched_to)
    } else {
        let after = cursor.map_or(Ok(0), |text| text.parse().map_err(|_| foreign()))?;
        let uids = source.sight.only_owner().filter(|_| filter.uids.is_empty()).map(|uid| vec![uid]);
        let own = pb::JobFilter { uids: uids.unwrap_or_else(|| filter.uids.clone()), ..filter.clone() };
        let jobs: Vec<&Job> =
            context.state.select_after(JobId(after), limit + 1, &own, |job| source.sight.job(job));
        let has_more = jobs.len() > limit;
        (jobs, has_more, None)
    };
    // The cursor leaves ahead of the rows, so they are measured first.
    let (mut rows, mut spans) = (Encoder::default(), Vec::new());
    for &job in jobs.iter().take(limit) {
        let (from, tasks) = (rows.mark(), matcher.tasks(job));
        let row = JobRow::new(context, job, tasks.as_ref());
        plan.columns.iter().for_each(|field| rows.push(&(field.get)(&row)));
        spans.push((from, rows.mark()));
        if rows.bytes() >= PAGE_BYTES {
            break;
        }
    }
    let next = match jobs[..spans.len()].last().filter(|_| has_more || spans.len() < jobs.len()) {
        Some(last) if table.history => format_place(place(last)),
        Some(last) => last.id.to_string(),
        None => searched_to.map(format_place).unwrap_or_default(),
    };
    let page = pb::Page { next, position: Position::after_entry(source.at.index).to_string() };
    out.answer(pb::Answer { lines: Vec::new(), figures: Some(pb::answer::Figures::Page(page)) });
    spans.into_iter().try_for_each(|(from, to)| out.copy(&rows, from, to))
}

fn format_place((end_ms, id, attempt): Place) -> String {
    format!("{end_ms}.{id}.{attempt}")
}

fn place(job: &Job) -> Place {
    (job.end.unwrap_or(job.submit).0, job.id.0, job.attempt)
}

fn parse_place(text: &str) -> Option<Place> {
    let (end_ms, rest) = text.split_once('.')?;
    let (id, attempt) = rest.split_once('.')?;
    Some((end_ms.parse().ok()?, id.parse().ok()?, attempt.parse().ok()?))
}

/// The latest attempts of those offered, as many as a page can take.
struct Latest {
    limit: usize,
    /// Each with its size.
    kept: BTreeMap<Place, (Job, usize)>,
    bytes: usize,
    /// The latest that there was no room for.
    dropped: Option<Place>,
}

impl Latest {
    fn new(limit: usize) -> Self {
        Self { limit, kept: BTreeMap::new(), bytes: 0, dropped: None }
    }

    fn offer(&mut self, job: Job, bytes: usize) {
        if Some(place(&job)) <= self.dropped {
            return;
        }
        self.bytes += bytes;
        self.kept.insert(place(&job), (job, bytes));
        while self.kept.len() > self.limit || (self.bytes > MAX_KEPT_BYTES && self.kept.len() > 1) {
            let Some((earliest, (_, bytes))) = self.kept.pop_first() else { break };
            (self.bytes, self.dropped) = (self.bytes - bytes, Some(earliest));
        }
    }
}

/// The attempts before a cursor. If the search stops short of both a full page and the end, it also says where.
fn latest_before(
    before: Option<Place>,
    source: Source,
    filter: &pb::JobFilter,
    table: &pb::PageTable,
) -> Result<(Latest, Option<Place>), Status> {
    let matcher = Matcher::new(&source.at.state, filter);
    // No job has the id 0, so such a cursor has left its millisecond behind.
    let bounds = [table.until_ms, before.map(|(end_ms, id, _)| end_ms.saturating_sub((id == 0).into()))];
    let ends =
        table.since_ms.unwrap_or(0)..=bounds.into_iter().flatten().fold(source.at.state.time().0, i64::min);
    let is_wanted = |job: &Job| {
        let is_due = ends.contains(&place(job).0) && before.is_none_or(|before| place(job) < before);
        is_due && source.sight.job(job) && matcher.matches(job)
    };
    // Named jobs are found by id, unless they have too many attempts for that.
    if !filter.jobs.is_empty()
        && let (found, None) = search(source, &HistoryQuery::of_jobs(&filter.jobs), table, &is_wanted)?
    {
        return Ok((found, None));
    }
    let uids = match source.sight.only_owner() {
        Some(uid) => vec![uid],
        None if filter.uids.len() <= MAX_INDEXED_USERS => filter.uids.clone(),
        None => Vec::new(),
    };
    let (since, ended_by) = (Some(Time(*ends.start())), Some(Time(*ends.end())));
    search(source, &HistoryQuery { uids, since, ended_by, ..Default::default() }, table, &is_wanted)
}

/// Counts every attempt that it reads, wanted or not, and says where it was if it stopped early.
fn search(
    source: Source,
    query: &HistoryQuery,
    table: &pb::PageTable,
    is_wanted: &dyn Fn(&Job) -> bool,
) -> Result<(Latest, Option<Place>), Status> {
    let (mut found, mut read, mut last_ms) = (Latest::new(table.limit as usize), 0, i64::MAX);
    let mut outcome = Ok(None);
    let scanned = source.history.scan(source.at, query, |row| {
        let (end_ms, bytes) = (row.end_ms.unwrap_or(row.submit_ms), row.encoded_len());
        let is_done = match query.ended_by {
            // The attempts of one millisecond come in no order, so a cursor needs them all.
            Some(_) => end_ms < last_ms && (read >= MAX_READ || found.dropped.is_some()),
            None => read >= MAX_READ,
        };
        if is_done {
            outcome = Ok(Some((last_ms, 0, 0)));
            return ControlFlow::Break(());
        }
        (read, last_ms) = (read + 1, end_ms);
        match Job::try_from(row) {
            Ok(job) if is_wanted(&job) => found.offer(job, bytes),
            Ok(_) => {}
            Err(error) => {
                outcome = Err(unreadable(&error));
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    });
    scanned.map_err(|error| unreadable(&error))?;
    Ok((found, outcome?))
}
