//! Attempts with the latest to end first, at a cost that follows how many are taken.

use std::collections::BinaryHeap;
use std::ops::ControlFlow::{self, Continue};

use rusqlite::{Connection, Rows, params_from_iter};

use super::Row;
use super::sqlite::{Flow, LAST_SPAN, each};
use crate::Result;

const OF_ALL: &str = "
    SELECT end_ms, rowid FROM attempts INDEXED BY by_time
    WHERE span = ? AND end_ms BETWEEN ? AND ? ORDER BY end_ms DESC";
const OF_USER: &str = "
    SELECT end_ms, rowid FROM attempts INDEXED BY by_user
    WHERE span = ? AND end_ms BETWEEN ? AND ? AND uid = ? ORDER BY end_ms DESC";
const ROW: &str = "
    SELECT log_index, sequence, job, array, uid, submit_ms, end_ms, checksum, body, task, FALSE
    FROM attempts WHERE rowid = ?";

/// The end and the rowid of a run's next attempt, and the run's number.
fn head(run: &mut Rows<'_>, number: usize) -> Result<Option<(i64, i64, usize)>> {
    let Some(row) = run.next()? else { return Ok(None) };
    Ok(Some((row.get(0)?, row.get(1)?, number)))
}

/// An index is in order of time only within one span and user, so this merges those runs.
pub(super) fn first(
    db: &Connection,
    uids: &[u32],
    since_ms: i64,
    last_ms: i64,
    mut visit: impl FnMut(Row) -> ControlFlow<()>,
) -> Result<Flow> {
    let (sql, users): (_, Vec<Option<i64>>) = match uids {
        [] => (OF_ALL, vec![None]),
        _ => (OF_USER, uids.iter().map(|&uid| Some(uid.into())).collect()),
    };
    let keys = Vec::from_iter((0..=LAST_SPAN).flat_map(|span| users.iter().map(move |&uid| (span, uid))));
    let mut statements = keys.iter().map(|_| db.prepare(sql)).collect::<rusqlite::Result<Vec<_>>>()?;
    let (mut runs, mut heads) = (Vec::new(), BinaryHeap::new());
    for (statement, (span, uid)) in statements.iter_mut().zip(keys) {
        let values = [i64::from(span), since_ms, last_ms].into_iter().chain(uid);
        let mut run = statement.query(params_from_iter(values))?;
        heads.extend(head(&mut run, runs.len())?);
        runs.push(run);
    }
    while let Some((_, rowid, number)) = heads.pop() {
        let flow = each(db, ROW, [rowid], &mut visit);
        if flow.is_break() {
            return Ok(flow);
        }
        heads.extend(head(&mut runs[number], number)?);
    }
    Ok(Continue(()))
}
