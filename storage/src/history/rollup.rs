//! Keeps the buckets and the labels in step with the attempts, and adds up usage from them.
//!
//! They hold exactly the attempts up to a mark, which moves in the transaction that changes them. So no
//! attempt counts twice, whoever wrote it, and readers take those after the mark from their rows.

use std::ops::ControlFlow::{self, Break, Continue};

use berth_proto as pb;
use berth_state::Time;
use prost::Message;
use rusqlite::{Connection, params};

use super::archive::decode;
use super::buckets::{self, Batch, HOUR_MS};
use super::sqlite::{Flow, between, by_label, candidates};
use super::usage::{Attempt, Sums, UsageQuery};
use super::{HistoryQuery, Row, labels};
use crate::Result;

/// A log index and a sequence.
pub type Place = (u64, u32);

/// Attempts wait until there are this many, since most of them change the same pages.
pub const DUE_ROWS: usize = 1024;
/// With more attempts than this after the mark, a query does better without the roll-up.
const MOST_ROWS_BEHIND: usize = 64 * DUE_ROWS;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS rolled_up (log_index INTEGER NOT NULL, sequence INTEGER NOT NULL) STRICT;
    INSERT INTO rolled_up SELECT 0, 4294967295 WHERE NOT EXISTS (SELECT * FROM rolled_up);";
/// An entry that is only partly written must wait: a peer may yet supply rows before those.
macro_rules! waiting {
    ($columns:literal, $rest:literal) => {
        concat!(
            "SELECT ",
            $columns,
            " FROM attempts INDEXED BY by_log WHERE (log_index, sequence) > (?, ?) ",
            "AND log_index <= (SELECT position FROM progress) ORDER BY log_index, sequence ",
            $rest
        )
    };
}
const NEXT: &str = waiting!("log_index, sequence, span, end_ms, checksum, body", "LIMIT ?");
const HAS_WAITING: &str = waiting!("1", "LIMIT 1 OFFSET ?");
const DELETE: &str = "DELETE FROM attempts WHERE rowid IN
    (SELECT rowid FROM attempts INDEXED BY by_time WHERE span = ? AND end_ms < ? LIMIT ?)
    RETURNING log_index, sequence, span, end_ms, checksum, body";

pub fn create(db: &Connection) -> Result<()> {
    Ok(db.execute_batch(&format!("BEGIN; {SCHEMA} {} {} COMMIT", buckets::SCHEMA, labels::SCHEMA))?)
}

fn mark(db: &Connection) -> Result<Place> {
    let mut read = db.prepare_cached("SELECT log_index, sequence FROM rolled_up")?;
    Ok(read.query_row([], |row| Ok((i64::cast_unsigned(row.get(0)?), row.get(1)?)))?)
}

fn has_waiting(db: &Connection, mark: Place, rows: usize) -> Result<bool> {
    Ok(db.prepare_cached(HAS_WAITING)?.exists(params![mark.0.cast_signed(), mark.1, rows as i64 - 1])?)
}

pub fn is_due(db: &Connection) -> Result<bool> {
    has_waiting(db, mark(db)?, DUE_ROWS)
}

/// The mark, unless it is too far behind to be of use.
pub fn recent_mark(db: &Connection) -> Result<Option<Place>> {
    let mark = mark(db)?;
    Ok((!has_waiting(db, mark, MOST_ROWS_BEHIND)?).then_some(mark))
}

/// Runs `sql` for each label of a row of `NEXT` or `DELETE`, and returns what of it belongs in the buckets.
fn label(db: &Connection, sql: &str, row: &rusqlite::Row) -> Result<Option<Attempt>> {
    let (body, checksum): (Vec<u8>, u32) = (row.get(5)?, row.get(4)?);
    let job = pb::Job::decode(&body[..]).ok().filter(|_| crc32fast::hash(&body) == checksum);
    let attempt = job.as_ref().and_then(Attempt::of);
    let mut all = job.map_or_else(|| labels::OF_DAMAGED.to_vec(), |job| labels::of_job(&job).to_vec());
    all.extend(attempt.iter().filter(|attempt| !attempt.is_regular()).map(|_| labels::IRREGULAR));
    let (index, sequence, span, end_ms): (i64, i64, i64, i64) =
        (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
    let mut statement = db.prepare_cached(sql)?;
    for label in all {
        statement.execute([label, span, end_ms, index, sequence])?;
    }
    Ok(attempt.filter(Attempt::is_regular))
}

/// Moves the mark over up to `most` attempts. `db` must be in a transaction.
pub fn advance(db: &Connection, most: usize) -> Result<()> {
    let (index, sequence) = mark(db)?;
    let (mut place, mut batch) = ((index.cast_signed(), sequence), Batch::default());
    let mut next = db.prepare_cached(NEXT)?;
    let mut rows = next.query(params![place.0, place.1, most as i64])?;
    while let Some(row) = rows.next()? {
        place = (row.get(0)?, row.get(1)?);
        if let Some(attempt) = label(db, labels::INSERT, row)? {
            batch.add(db, &attempt)?;
        }
    }
    db.execute("UPDATE rolled_up SET log_index = ?, sequence = ?", place)?;
    batch.write(db)
}

/// Deletes up to `most` attempts of a span that ended before `floor`, with their labels, and counts them.
pub fn delete(db: &Connection, span: u32, floor: Time, most: usize) -> Result<usize> {
    let (mut delete, mut count) = (db.prepare_cached(DELETE)?, 0);
    let mut rows = delete.query(params![span, floor.0, most as i64])?;
    while let Some(row) = rows.next()? {
        label(db, labels::DELETE, row)?;
        count += 1;
    }
    Ok(count)
}

/// Gives `visit` each row that `scan` finds, and its attempt, if it was allocated anything.
fn attempts(
    scan: impl FnOnce(&mut dyn FnMut(Row) -> ControlFlow<()>) -> Flow,
    mut visit: impl FnMut(&Row, Attempt),
) -> Result<()> {
    let mut outcome = Ok(());
    let flow = scan(&mut |row: Row| {
        let attempt = decode::<pb::Job>(&row.body).map(|job| Attempt::of(&job));
        outcome = attempt.map(|attempt| attempt.into_iter().for_each(|attempt| visit(&row, attempt)));
        if outcome.is_ok() { Continue(()) } else { Break(()) }
    });
    flow.break_value().unwrap_or(Ok(())).and(outcome)
}

/// See [`super::Archive::usage`]. `db` must be in a transaction.
pub fn usage(db: &Connection, query: &UsageQuery, floor: Option<Time>, through: u64) -> Result<Option<Sums>> {
    let earliest = floor.map_or(query.since, |floor| floor.max(query.since));
    let hours =
        (earliest.0.saturating_add(HOUR_MS - 1).div_euclid(HOUR_MS), query.until.0.div_euclid(HOUR_MS));
    let Some(mark) = recent_mark(db)?.filter(|_| hours.0 < hours.1) else { return Ok(None) };
    let (from, to, mut sums) = (Time(hours.0 * HOUR_MS), Time(hours.1 * HOUR_MS), Sums::default());
    query.series.iter().try_for_each(|&series| buckets::read(db, series, hours, &mut sums))?;

    // Each attempt of which the buckets say other than the truth is now corrected, once.
    let last = (through, u32::MAX);
    let mut correct = |row: &Row, attempt: Attempt| {
        let is_shown = row.place() <= last && attempt.end >= earliest;
        let is_counted = row.place() <= mark && attempt.is_regular();
        let truth = if is_shown { attempt.within(query.since, query.until) } else { (0, 0) };
        let counted = if is_counted { attempt.within(from, to) } else { (0, 0) };
        sums.count(attempt, &query.series, (truth.0 - counted.0, truth.1 - counted.1));
    };
    let (shared, period) = (mark.min(last), |since, until| HistoryQuery {
        since: Some(since),
        until: Some(until),
        ..HistoryQuery::default()
    });
    attempts(|visit| between(db, shared, mark.max(last), visit), &mut correct)?;
    let mut correct_if = |wanted: bool, row: &Row, attempt| {
        if wanted && row.place() <= shared {
            correct(row, attempt);
        }
    };
    attempts(
        |visit| by_label(db, &period(earliest, query.until), labels::IRREGULAR, visit),
        |row, attempt| correct_if(true, row, attempt),
    )?;
    let is_early = query.since < from;
    if is_early {
        attempts(
            |visit| candidates(db, &period(earliest, from), visit),
            |row, attempt| correct_if(attempt.is_regular(), row, attempt),
        )?;
    }
    if query.until > to {
        let is_done = |row: &Row| is_early && row.submit_ms <= from.0;
        attempts(
            |visit| candidates(db, &period(to, query.until), visit),
            |row, attempt| correct_if(attempt.is_regular() && !is_done(row), row, attempt),
        )?;
    }
    Ok(Some(sums))
}
