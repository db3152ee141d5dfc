//! The history's archive, in SQLite.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use berth_state::Time;
use rusqlite::{Connection, OpenFlags, Params, params};

use super::rollup::{self, Place};
use super::{Archive, HistoryQuery, Row, RowKind, Sums, UsageQuery, buckets, labels, latest};
use crate::space::LOG_WRITE_BYTES;
use crate::{Error, Result, Space, lock};

/// A file is raised to this by its first audit record, which a reader of version 1 would fail to pass on to
/// its peers. Until then such a reader can still open it, so that an upgrade can be undone.
const VERSION: u32 = 2;
const DELETED_AT_ONCE: usize = 2048;
const CAUGHT_UP_AT_ONCE: usize = 8192;
const IDLE_READERS: usize = 4;

// An attempt overlaps a window if it ended after the start and was submitted before the end, which no
// one index answers. So attempts are grouped by `span`: those of span s lasted under 4^s ms, and can
// overlap only if they ended less than that after the window.
const SCHEMA: &str = "
    CREATE TABLE attempts (
        log_index INTEGER NOT NULL, sequence INTEGER NOT NULL, job INTEGER NOT NULL, array INTEGER NOT NULL,
        uid INTEGER NOT NULL, submit_ms INTEGER NOT NULL, end_ms INTEGER NOT NULL, span INTEGER NOT NULL,
        checksum INTEGER NOT NULL, body BLOB NOT NULL, task INTEGER
    ) STRICT;
    CREATE UNIQUE INDEX by_log ON attempts (log_index, sequence);
    CREATE INDEX by_job ON attempts (job);
    CREATE INDEX by_array ON attempts (array, task) WHERE array != 0;
    CREATE INDEX by_time ON attempts (span, end_ms);
    CREATE INDEX by_user ON attempts (uid, span, end_ms);
    CREATE TABLE progress (position INTEGER NOT NULL) STRICT;
    INSERT INTO progress VALUES (0);";
/// What version 2 adds.
const AUDIT_SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS audit (
        log_index INTEGER NOT NULL, sequence INTEGER NOT NULL, time_ms INTEGER NOT NULL,
        checksum INTEGER NOT NULL, body BLOB NOT NULL
    ) STRICT;
    CREATE UNIQUE INDEX IF NOT EXISTS audit_by_log ON audit (log_index, sequence);
    CREATE INDEX IF NOT EXISTS audit_by_time ON audit (time_ms, log_index, sequence);";
const INSERT_AUDIT: &str = "INSERT OR IGNORE INTO audit VALUES (?, ?, ?, ?, ?)";
const INSERT: &str = "INSERT OR IGNORE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// `INDEXED BY` turns a query that its index cannot serve into an error, rather than a slow scan.
macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT log_index, sequence, job, array, uid, submit_ms, end_ms, checksum, body, task, FALSE ",
            "FROM attempts INDEXED BY ",
            $rest
        )
    };
}
macro_rules! select_audit {
    ($rest:literal) => {
        concat!(
            "SELECT log_index, sequence, 0, 0, 0, time_ms, time_ms, checksum, body, NULL, TRUE ",
            "FROM audit INDEXED BY ",
            $rest
        )
    };
}
const BY_JOB: &str = select!("by_job WHERE job = ?");
const BY_TASK: &str = select!("by_array WHERE array = ? AND array != 0 AND task BETWEEN ? AND ?");
const BY_GROUP: &str = select!("by_array WHERE array = ? AND array != 0 AND task IS NULL");
const BY_TIME: &str = select!("by_time WHERE span = ? AND end_ms BETWEEN ? AND ? AND submit_ms <= ?");
const BY_USER: &str =
    select!("by_user WHERE span = ? AND end_ms BETWEEN ? AND ? AND submit_ms <= ? AND uid = ?");
const BY_PLACE: &str =
    select!("by_log WHERE (log_index, sequence) > (?, ?) AND (log_index, sequence) <= (?, ?)");
const BY_LABEL: &str = "
    SELECT a.log_index, a.sequence, job, array, uid, submit_ms, a.end_ms, checksum, body, task, FALSE
    FROM labels l CROSS JOIN attempts a INDEXED BY by_log USING (log_index, sequence)
    WHERE l.span = ? AND l.end_ms BETWEEN ? AND ? AND submit_ms <= ? AND label = ?";
const AUDIT: &str =
    select_audit!("audit_by_time WHERE time_ms BETWEEN ? AND ? ORDER BY time_ms, log_index, sequence");
/// SQLite merges the two as it reads them, and sorts nothing.
const BY_LOG: &str = concat!(
    select!("by_log WHERE (log_index, sequence) > (?1, ?2) AND log_index <= ?3 UNION ALL "),
    select_audit!("audit_by_log WHERE (log_index, sequence) > (?1, ?2) AND log_index <= ?3 ORDER BY 1, 2")
);

/// The span of attempts that lasted for longer than 4^19 ms, which is eight years.
pub(super) const LAST_SPAN: u32 = 20;

fn span(row: &Row) -> u32 {
    let lasted = row.end_ms.saturating_sub(row.submit_ms).max(0);
    (i64::BITS - lasted.leading_zeros()).div_ceil(2).min(LAST_SPAN)
}

pub(crate) struct Sqlite {
    path: PathBuf,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
    space: Space,
}

/// The archive of a data directory that no controller is using, with the memory to load it in bulk.
pub fn open_archive(dir: &Path) -> Result<Arc<dyn Archive>> {
    let archive = Sqlite::open(dir, Space::new(dir))?;
    lock(&archive.writer).execute_batch("PRAGMA cache_size = -500000")?;
    Ok(Arc::new(archive))
}

impl Sqlite {
    pub(crate) fn open(dir: &Path, space: Space) -> Result<Self> {
        let path = &dir.join("history.db");
        let damaged = |error| Error::damaged(path.display(), error);
        let writer = Connection::open(path).map_err(damaged)?;
        let found = writer.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(damaged)?;
        if found > VERSION {
            return Err(Error::Version { what: path.display().to_string(), found, ours: VERSION });
        }
        writer.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608",
        )?;
        if found == 0 {
            writer.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = 1; COMMIT"))?;
        }
        writer.execute_batch(&format!("BEGIN; {AUDIT_SCHEMA} COMMIT"))?;
        rollup::create(&writer)?;
        Ok(Self { path: path.to_owned(), readers: Mutex::default(), writer: Mutex::new(writer), space })
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = lock(&self.readers).pop();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let reader = idle.map_or_else(|| Connection::open_with_flags(&self.path, flags), Ok)?;
        let result = work(&reader);
        let mut readers = lock(&self.readers);
        if readers.len() < IDLE_READERS {
            readers.push(reader);
        }
        result
    }
}

/// Why a scan ended early: an error, or the visitor's wish.
pub(super) type Flow = ControlFlow<Result<()>>;

pub(super) fn each(
    db: &Connection,
    sql: &str,
    values: impl Params,
    mut visit: impl FnMut(Row) -> ControlFlow<()>,
) -> Flow {
    let run = || {
        let mut statement = db.prepare_cached(sql)?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            if visit(read_row(row)?).is_break() {
                return Ok(Break(Ok(())));
            }
        }
        Ok(Continue(()))
    };
    run().unwrap_or_else(|error| Break(Err(error)))
}

/// SQLite's integers are signed, so ids pass through `i64` bit for bit.
fn read_row(row: &rusqlite::Row) -> Result<Row> {
    let id = |column| row.get(column).map(i64::cast_unsigned);
    let body: Vec<u8> = row.get(8)?;
    let kind = if row.get(10)? { RowKind::Audit } else { RowKind::Attempt };
    if crc32fast::hash(&body) != row.get::<_, u32>(7)? {
        let what = match kind {
            RowKind::Attempt => format!("the history of job {}", id(2)?),
            RowKind::Audit => format!("the audit record of entry {}", id(0)?),
        };
        return Err(Error::damaged(what, "its checksum does not match"));
    }
    Ok(Row {
        kind,
        log_index: id(0)?,
        sequence: row.get(1)?,
        job: id(2)?,
        array: id(3)?,
        task: row.get(9)?,
        uid: row.get(4)?,
        submit_ms: row.get(5)?,
        end_ms: row.get(6)?,
        body: body.into(),
    })
}

/// Visits a little more than what matches.
pub(super) fn candidates(
    db: &Connection,
    query: &HistoryQuery,
    mut visit: impl FnMut(Row) -> ControlFlow<()>,
) -> Flow {
    let since = query.since.map_or(i64::MIN, |since| since.0);
    if query.kind == RowKind::Audit {
        return each(db, AUDIT, [since, query.until.map_or(i64::MAX, |until| until.0)], visit);
    }
    for &job in &query.jobs {
        let (id, (first, last)) = ([job.cast_signed()], query.tasks_of(job));
        each(db, BY_GROUP, id, &mut visit)?;
        each(db, BY_TASK, params![id[0], first, last], &mut visit)?;
        each(db, BY_JOB, id, |row| if query.names(row.array) { Continue(()) } else { visit(row) })?;
    }
    if !query.jobs.is_empty() {
        return Continue(());
    }
    if let Some(last) = query.ended_by {
        return latest::first(db, &query.uids, since, last.0, visit)
            .unwrap_or_else(|error| Break(Err(error)));
    }
    if let Some(labels) = labels::of_query(query)
        && let Some(mark) = rollup::recent_mark(db).map_or_else(|error| Break(Err(error)), Continue)?
    {
        labels.into_iter().try_for_each(|label| by_label(db, query, label, &mut visit))?;
        return between(db, mark, (i64::MAX.cast_unsigned(), 0), visit);
    }
    for range @ [span, since, latest, until] in ranges(query) {
        if query.uids.is_empty() {
            each(db, BY_TIME, range, &mut visit)?;
        }
        for &uid in &query.uids {
            each(db, BY_USER, [span, since, latest, until, uid.into()], &mut visit)?;
        }
    }
    Continue(())
}

/// Each span, the earliest and latest end of its attempts that can match, and their latest submission.
fn ranges(query: &HistoryQuery) -> impl Iterator<Item = [i64; 4]> {
    let since = query.since.map_or(i64::MIN, |since| since.0);
    let until = query.until.map_or(i64::MAX, |until| until.0);
    (0..=LAST_SPAN).map(move |span| {
        let latest = if span < LAST_SPAN { until.saturating_add(1 << (2 * span)) } else { i64::MAX };
        [span.into(), since, latest, until]
    })
}

/// Visits the attempts with a label that are within the query's times.
pub(super) fn by_label(
    db: &Connection,
    query: &HistoryQuery,
    label: i64,
    mut visit: impl FnMut(Row) -> ControlFlow<()>,
) -> Flow {
    ranges(query).try_for_each(|[span, since, latest, until]| {
        each(db, BY_LABEL, [span, since, latest, until, label], &mut visit)
    })
}

pub(super) fn between(
    db: &Connection,
    after: Place,
    through: Place,
    visit: impl FnMut(Row) -> ControlFlow<()>,
) -> Flow {
    each(db, BY_PLACE, (after.0.cast_signed(), after.1, through.0.cast_signed(), through.1), visit)
}

impl Archive for Sqlite {
    fn position(&self) -> Result<u64> {
        let position = lock(&self.writer).query_row("SELECT position FROM progress", [], |row| row.get(0));
        Ok(i64::cast_unsigned(position?))
    }

    fn write(&self, rows: &[Row], position: u64) -> Result<()> {
        self.space.wait_for(2 * rows.iter().map(|row| row.body.len() as u64).sum::<u64>())?;
        let mut writer = lock(&self.writer);
        let transaction = writer.transaction()?;
        let mut insert = transaction.prepare_cached(INSERT)?;
        for row in rows.iter().filter(|row| row.kind == RowKind::Attempt) {
            insert.execute(params![
                row.log_index.cast_signed(),
                row.sequence,
                row.job.cast_signed(),
                row.array.cast_signed(),
                row.uid,
                row.submit_ms,
                row.end_ms,
                span(row),
                crc32fast::hash(&row.body),
                &row.body[..],
                row.task,
            ])?;
        }
        drop(insert);
        for row in rows.iter().filter(|row| row.kind == RowKind::Audit) {
            let (index, checksum) = (row.log_index.cast_signed(), crc32fast::hash(&row.body));
            let values = params![index, row.sequence, row.end_ms, checksum, &row.body[..]];
            transaction.prepare_cached(INSERT_AUDIT)?.execute(values)?;
        }
        if rows.iter().any(|row| row.kind == RowKind::Audit) {
            transaction.pragma_update(None, "user_version", VERSION)?;
        }
        transaction.execute("UPDATE progress SET position = max(position, ?)", [position.cast_signed()])?;
        if rollup::is_due(&transaction)? {
            rollup::advance(&transaction, rows.len() + rollup::DUE_ROWS)?;
        }
        Ok(transaction.commit()?)
    }

    fn catch_up(&self) -> Result<bool> {
        if !rollup::is_due(&lock(&self.writer))? {
            return Ok(false);
        }
        self.space.wait_for(LOG_WRITE_BYTES)?;
        let mut writer = lock(&self.writer);
        let transaction = writer.transaction()?;
        rollup::advance(&transaction, CAUGHT_UP_AT_ONCE)?;
        transaction.commit()?;
        Ok(true)
    }

    fn usage(&self, query: &UsageQuery, floor: Option<Time>, through: u64) -> Result<Option<Sums>> {
        self.read(|db| {
            let db = db.unchecked_transaction()?;
            rollup::usage(&db, query, floor, through)
        })
    }

    fn scan(
        &self,
        query: &HistoryQuery,
        through: u64,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let wanted = |row: &Row| row.log_index <= through && query.matches(row);
        self.read(|db| {
            // One transaction spares each of the statements its own.
            let db = db.unchecked_transaction()?;
            match candidates(&db, query, |row| if wanted(&row) { visit(row) } else { Continue(()) }) {
                Continue(()) => Ok(Continue(())),
                Break(result) => result.map(Break),
            }
        })
    }

    fn page(&self, after: (u64, u32), through: u64, bytes: usize) -> Result<Vec<Row>> {
        let (mut rows, mut taken) = (Vec::new(), 0);
        let values = params![after.0.cast_signed(), after.1, through.cast_signed()];
        self.read(|db| {
            let flow = each(db, BY_LOG, values, |row| {
                taken += row.body.len();
                rows.push(row);
                if taken < bytes { Continue(()) } else { Break(()) }
            });
            flow.break_value().unwrap_or(Ok(()))
        })?;
        Ok(rows)
    }

    fn delete_some(&self, floor: Time) -> Result<bool> {
        self.space.wait_for(LOG_WRITE_BYTES)?;
        let mut writer = lock(&self.writer);
        let (transaction, mut left) = (writer.transaction()?, DELETED_AT_ONCE);
        for span in 0..=LAST_SPAN {
            left -= rollup::delete(&transaction, span, floor, left)?;
        }
        let has_more = buckets::delete_some(&transaction, floor, DELETED_AT_ONCE)? || left == 0;
        transaction.commit()?;
        Ok(has_more)
    }
}
