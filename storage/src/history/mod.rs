//! Finished attempts and the audit trail. Rows wait in memory, where readers already see them, until a thread writes a batch.
//!
//! Rows that a crash loses are derived again from the log, which is kept until they are durable.

mod archive;
mod buckets;
mod labels;
mod latest;
mod rollup;
mod sqlite;
mod usage;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use archive::{Archive, HistoryQuery, Row, RowKind};
use berth_proto as pb;
use berth_state::Time;
use prost::Message;
pub(crate) use sqlite::Sqlite;
pub use sqlite::open_archive;
use usage::Attempt;
pub use usage::{Item, Series, Subject, Sums, UsageQuery, Used};

use crate::{Error, Published, Result, lock};

/// How long rows wait for others to share their sync.
const LINGER: Duration = Duration::from_secs(1);
const BATCH_ROWS: usize = 2048;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct History {
    shared: Arc<Shared>,
    /// The writer owns the archive, which therefore closes when the writer ends.
    archive: Weak<dyn Archive>,
    writer: Arc<Writer>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// In log order. A row leaves only once the archive has all the rows of its entry.
    rows: VecDeque<Row>,
    /// The archive durably has every row up to this log index.
    position: u64,
    /// A position that someone is waiting for.
    wanted: u64,
    /// Attempts that ended before this are still to be deleted.
    expired: Option<Time>,
    closing: bool,
    stopped: Option<String>,
}

impl Queue {
    fn running(&self) -> Result<()> {
        self.stopped.clone().map_or(Ok(()), |cause| Err(Error::Halted(cause)))
    }
}

impl History {
    pub fn start(archive: Arc<dyn Archive>) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        lock(&shared.queue).position = archive.position()?;
        let (weak, theirs) = (Arc::downgrade(&archive), shared.clone());
        let thread = thread::Builder::new().name("history".to_owned()).spawn(move || theirs.run(&*archive));
        let thread = Mutex::new(Some(thread.map_err(|error| Error::Halted(error.to_string()))?));
        Ok(Self { writer: Arc::new(Writer { shared: shared.clone(), thread }), shared, archive: weak })
    }

    pub fn rows_waiting(&self) -> usize {
        let queue = lock(&self.shared.queue);
        queue.rows.iter().filter(|row| row.log_index > queue.position).count()
    }

    /// Visits each matching attempt that had ended at `at` and is still kept, exactly once. The attempts of
    /// one job come oldest first if the query names jobs; there is no other order but that of `ended_by`. Blocks.
    pub fn scan(
        &self,
        at: &Published,
        query: &HistoryQuery,
        visit: impl FnMut(pb::Job) -> ControlFlow<()>,
    ) -> Result<()> {
        let since = query.since.max(at.state.history_floor());
        self.visit(at, HistoryQuery { kind: RowKind::Attempt, since, ..query.sorted() }, visit)
    }

    /// Visits the audit records of a span of time, as of `at`, oldest first. Blocks.
    pub fn scan_audit(
        &self,
        at: &Published,
        span: RangeInclusive<Time>,
        visit: impl FnMut(pb::AuditRecord) -> ControlFlow<()>,
    ) -> Result<()> {
        let (since, until) = (Some(*span.start()), Some(*span.end()));
        self.visit(at, HistoryQuery { kind: RowKind::Audit, since, until, ..Default::default() }, visit)
    }

    /// Adds up the attempts that a scan would visit, or returns `None` if only a scan can. Blocks.
    pub fn usage(&self, at: &Published, query: &UsageQuery) -> Result<Option<Sums>> {
        let floor = at.state.history_floor();
        let (archived, unwritten) = self.unwritten(at, &HistoryQuery { since: floor, ..Default::default() });
        let Some(mut sums) = self.archive()?.usage(query, floor, archived)? else { return Ok(None) };
        for row in unwritten {
            if let Some(attempt) = Attempt::of(&archive::decode(&row.body)?) {
                let part = attempt.within(query.since, query.until);
                sums.count(attempt, &query.series, part);
            }
        }
        Ok(Some(sums))
    }

    /// The log index up to which to read the archive, and the matching rows from there to `at`.
    fn unwritten(&self, at: &Published, query: &HistoryQuery) -> (u64, Vec<Row>) {
        let queue = lock(&self.shared.queue);
        let archived = queue.position.min(at.index);
        let unwritten = queue.rows.iter().filter(|row| archived < row.log_index && row.log_index <= at.index);
        (archived, unwritten.filter(|row| query.matches(row)).cloned().collect())
    }

    fn visit<M: Message + Default>(
        &self,
        at: &Published,
        query: HistoryQuery,
        mut visit: impl FnMut(M) -> ControlFlow<()>,
    ) -> Result<()> {
        let (archived, mut unwritten) = self.unwritten(at, &query);
        let is_latest_first = query.ended_by.is_some() && query.jobs.is_empty();
        if is_latest_first {
            unwritten.sort_by_key(|row| Reverse(row.end_ms));
        }
        let mut unwritten = unwritten.into_iter().peekable();
        let mut outcome = Ok(());
        let mut visit_row = |row: Row| match archive::decode(&row.body) {
            Ok(message) => visit(message),
            Err(error) => {
                outcome = Err(error);
                ControlFlow::Break(())
            }
        };
        let mut merge = |row: Row| {
            while let Some(later) = unwritten.next_if(|own| is_latest_first && own.end_ms > row.end_ms) {
                visit_row(later)?;
            }
            visit_row(row)
        };
        if self.archive()?.scan(&query, archived, &mut merge)?.is_continue() {
            let _ = unwritten.try_for_each(visit_row);
        }
        outcome
    }

    /// The log index up to which every row is durable here.
    pub fn position(&self) -> u64 {
        lock(&self.shared.queue).position
    }

    /// Pages of the durable rows after position `after` and up to `through`, for a peer to import. Blocks.
    pub fn export(&self, after: u64, through: u64) -> impl Iterator<Item = Result<pb::HistoryRows>> {
        let mut cursor = (after < through).then_some((after, u32::MAX));
        std::iter::from_fn(move || {
            let after = cursor.take()?;
            let rows = self.archive().and_then(|archive| archive.page(after, through, PAGE_BYTES));
            Some(rows.map(|rows| {
                cursor = rows.last().map(Row::place);
                // The last row's entry may have more rows on the next page.
                let position = cursor.map_or(through, |(index, _)| index.saturating_sub(1));
                pb::HistoryRows { rows: rows.into_iter().map(Into::into).collect(), position }
            }))
        })
    }

    /// Stores the next page of a peer's export, which began no later than this position. Blocks.
    pub fn import(&self, page: pb::HistoryRows) -> Result<()> {
        let rows = page.rows.into_iter().map(Row::try_from).collect::<Result<Vec<_>>>()?;
        self.archive()?.write(&rows, page.position)?;
        self.shared.advance(page.position);
        Ok(())
    }

    /// Adds all the rows of the next entries, without waiting for the disk.
    pub fn record(&self, mut rows: Vec<Row>) -> Result<()> {
        let mut queue = lock(&self.shared.queue);
        let before = queue.rows.len();
        rows.retain(|row| row.log_index > queue.position);
        // Taken over if that can be, since one command may end a million jobs.
        if before == 0 {
            queue.rows = rows.into()
        } else {
            queue.rows.extend(rows)
        }
        if (before == 0 && !queue.rows.is_empty()) || queue.rows.len() >= BATCH_ROWS {
            self.shared.changed.notify_all();
        }
        queue.running()
    }

    /// Blocks until the recorded rows up to `position`, which is the index of one, are durable.
    pub fn flush(&self, position: u64) -> Result<()> {
        let mut queue = lock(&self.shared.queue);
        queue.wanted = queue.wanted.max(position);
        self.shared.changed.notify_all();
        let queue = self.shared.wait(queue, |queue| queue.position >= position || queue.stopped.is_some());
        queue.running()
    }

    /// The same for all the rows up to a log index, whether or not that entry had any.
    pub(crate) fn flush_through(&self, index: u64) -> Result<()> {
        let last = lock(&self.shared.queue).rows.iter().map(|row| row.log_index).rfind(|&each| each <= index);
        self.flush(last.unwrap_or(0))
    }

    /// Deletes, in the background, the attempts that ended before the floor of a durable snapshot. No state
    /// that this replica can come back to shows them.
    pub fn expire(&self, floor: Option<Time>) {
        let mut queue = lock(&self.shared.queue);
        queue.expired = queue.expired.max(floor);
        self.shared.changed.notify_all();
    }

    pub(crate) fn close(&self) {
        self.writer.stop();
    }

    fn archive(&self) -> Result<Arc<dyn Archive>> {
        self.archive.upgrade().ok_or_else(|| Error::Halted("the history is closed".to_owned()))
    }
}

impl Shared {
    fn wait<'a>(
        &self,
        queue: MutexGuard<'a, Queue>,
        until: impl Fn(&Queue) -> bool,
    ) -> MutexGuard<'a, Queue> {
        self.changed.wait_while(queue, |queue| !until(queue)).unwrap_or_else(PoisonError::into_inner)
    }

    fn advance(&self, position: u64) {
        let mut queue = lock(&self.queue);
        queue.position = queue.position.max(position);
        let archived = queue.rows.partition_point(|row| row.log_index <= position);
        queue.rows.drain(..archived);
        self.changed.notify_all();
    }

    fn run(&self, archive: &dyn Archive) {
        let failure = self.serve(archive).inspect_err(|error| tracing::error!("{error}")).err();
        let cause = failure.map_or_else(|| "the history is closed".to_owned(), |error| error.to_string());
        lock(&self.queue).stopped = Some(cause);
        self.changed.notify_all();
    }

    /// Takes turns between writing, deleting and catching up, so that none can hold up the others.
    fn serve(&self, archive: &dyn Archive) -> Result<()> {
        let mut written = None;
        while let Some((rows, position)) = self.next_batch(written, archive.catch_up()?) {
            if let Some(last) = rows.last() {
                archive.write(&rows, position)?;
                written = Some(last.place());
                self.advance(position);
            }
            let expired = lock(&self.queue).expired.take();
            if let Some(floor) = expired
                && archive.delete_some(floor)?
            {
                lock(&self.queue).expired.get_or_insert(floor);
            }
        }
        Ok(())
    }

    /// The next rows after the place `written`, and the position that writing them reaches. No rows if
    /// there is only other work to do, and `None` once closing has left no more.
    fn next_batch(&self, written: Option<(u64, u32)>, is_behind: bool) -> Option<(Vec<Row>, u64)> {
        loop {
            let is_pressed = |queue: &Queue| is_behind || queue.closing || queue.expired.is_some();
            let queue = self.wait(lock(&self.queue), |queue| is_pressed(queue) || !queue.rows.is_empty());
            let patient = |queue: &mut Queue| {
                !is_pressed(queue) && queue.wanted <= queue.position && queue.rows.len() < BATCH_ROWS
            };
            let waited = self.changed.wait_timeout_while(queue, LINGER, patient);
            let (queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let start = queue.rows.partition_point(|row| Some(row.place()) <= written);
            let mut unwritten = queue.rows.range(start..);
            let rows: Vec<Row> = unwritten.by_ref().take(BATCH_ROWS).cloned().collect();
            // An import may have taken the rows that woke this thread.
            if let Some(last) = rows.last().map(|row| row.log_index) {
                let split = unwritten.next().is_some_and(|next| next.log_index == last);
                return Some((rows, last - u64::from(split)));
            } else if queue.closing {
                return None;
            } else if is_pressed(&queue) {
                return Some((rows, queue.position));
            }
        }
    }
}

/// Ends the thread, after its last batch, with the last handle.
struct Writer {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Writer {
    fn stop(&self) {
        lock(&self.shared.queue).closing = true;
        self.shared.changed.notify_all();
        if let Some(thread) = lock(&self.thread).take() {
            thread.join().ok();
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}
