//! The history's rows and questions, and what it needs from a database.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use berth_proto::{self as pb, history_row::Kind};
use berth_state::Time;
use bytes::Bytes;
use prost::Message;

use super::{Sums, UsageQuery};
use crate::{Error, Result};

/// Selects finished attempts. One must match a value of every list that is not empty.
#[derive(Clone, Debug, Default)]
pub struct HistoryQuery {
    /// For the audit trail, only the times may be set, and rows come in the order of the log.
    pub kind: RowKind,
    /// Ids of jobs or of whole arrays.
    pub jobs: Vec<u64>,
    /// For some of those arrays, the first and last task that matter. Rows of several tasks always do.
    pub tasks: BTreeMap<u64, (u32, u32)>,
    pub uids: Vec<u32>,
    /// These two only spare work: attempts of other partitions and accounts may be visited too.
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
    /// Keeps attempts that ended at or after this time.
    pub since: Option<Time>,
    /// Keeps attempts that were submitted at or before this time.
    pub until: Option<Time>,
    /// Keeps attempts that ended at or before this time. Unless jobs are named, the latest then come first.
    pub ended_by: Option<Time>,
}

impl HistoryQuery {
    /// Selects at least the attempts of these jobs and tasks.
    pub fn of_jobs(jobs: &[pb::JobRef]) -> Self {
        let mut tasks = BTreeMap::new();
        for named in jobs {
            let (first, last) = (
                named.tasks.first().map_or(0, |run| run.first),
                named.tasks.last().map_or(u32::MAX, |run| run.last),
            );
            let span: &mut (u32, u32) = tasks.entry(named.id).or_insert((first, last));
            *span = (span.0.min(first), span.1.max(last));
        }
        Self { jobs: tasks.keys().copied().collect(), tasks, ..Self::default() }
    }

    pub(super) fn tasks_of(&self, array: u64) -> (u32, u32) {
        self.tasks.get(&array).copied().unwrap_or((0, u32::MAX))
    }

    /// The same query, with its lists sorted and free of repeats.
    pub(super) fn sorted(&self) -> Self {
        let mut query = self.clone();
        query.jobs.sort_unstable();
        query.jobs.dedup();
        query.uids.sort_unstable();
        query.uids.dedup();
        query
    }

    /// The lists must be sorted.
    pub(super) fn names(&self, id: u64) -> bool {
        id != 0 && self.jobs.binary_search(&id).is_ok()
    }

    /// The lists must be sorted.
    pub fn matches(&self, row: &Row) -> bool {
        self.kind == row.kind
            && (self.jobs.is_empty() || self.names(row.job) || self.names(row.array))
            && (self.uids.is_empty() || self.uids.binary_search(&row.uid).is_ok())
            && self.since.is_none_or(|since| row.end_ms >= since.0)
            && self.until.is_none_or(|until| row.submit_ms <= until.0)
            && self.ended_by.is_none_or(|last| row.end_ms <= last.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RowKind {
    /// A finished attempt, whose body is a `pb::Job`.
    #[default]
    Attempt,
    /// A `pb::AuditRecord`. It has no job, and both its times are the record's.
    Audit,
}

/// Every replica derives the same rows from the log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub kind: RowKind,
    pub log_index: u64,
    /// The row's place among those of its entry.
    pub sequence: u32,
    pub job: u64,
    /// Zero unless the job is part of an array.
    pub array: u64,
    /// Unset for a row of several tasks.
    pub task: Option<u32>,
    pub uid: u32,
    pub submit_ms: i64,
    pub end_ms: i64,
    pub body: Bytes,
}

impl Row {
    pub fn new(log_index: u64, sequence: u32, job: &pb::Job) -> Self {
        Self::with_body(log_index, sequence, job, job.encode_to_vec().into())
    }

    pub fn audit(log_index: u64, sequence: u32, record: &pb::AuditRecord) -> Self {
        let (kind, body, time_ms) = (RowKind::Audit, record.encode_to_vec().into(), record.time_ms);
        Self { kind, log_index, sequence, submit_ms: time_ms, end_ms: time_ms, body, ..Self::default() }
    }

    /// Orders all rows.
    pub fn place(&self) -> (u64, u32) {
        (self.log_index, self.sequence)
    }

    fn with_body(log_index: u64, sequence: u32, job: &pb::Job, body: Bytes) -> Self {
        Self {
            kind: RowKind::Attempt,
            log_index,
            sequence,
            job: job.id,
            array: job.array_id,
            task: job.task,
            uid: job.owner.as_ref().map_or(0, |owner| owner.uid),
            submit_ms: job.submit_ms,
            end_ms: job.end_ms.unwrap_or(job.submit_ms),
            body,
        }
    }
}

pub(super) fn decode<M: Message + Default>(body: &[u8]) -> Result<M> {
    M::decode(body).map_err(|error| Error::damaged("a row of the history", error))
}

impl From<Row> for pb::HistoryRow {
    fn from(row: Row) -> Self {
        let kind = Some(match row.kind {
            RowKind::Attempt => Kind::Job(row.body),
            RowKind::Audit => Kind::Audit(row.body),
        });
        Self { log_index: row.log_index, sequence: row.sequence, kind }
    }
}

impl TryFrom<pb::HistoryRow> for Row {
    type Error = Error;

    fn try_from(row: pb::HistoryRow) -> Result<Self> {
        match row.kind {
            Some(Kind::Job(body)) => Ok(Self::with_body(row.log_index, row.sequence, &decode(&body)?, body)),
            Some(Kind::Audit(body)) => {
                Ok(Self { body: body.clone(), ..Self::audit(row.log_index, row.sequence, &decode(&body)?) })
            }
            None => Err(Error::damaged("a row of the history", "this release does not know its kind")),
        }
    }
}

/// Durable storage for the history. Its position is a log index up to which it has every row.
pub trait Archive: Send + Sync {
    fn position(&self) -> Result<u64>;

    /// Adds those of `rows` that it lacks and raises the position, atomically and durably.
    fn write(&self, rows: &[Row], position: u64) -> Result<()>;

    /// Visits, once each, the rows up to log index `through` that match `query`, whose lists are sorted.
    fn scan(
        &self,
        query: &HistoryQuery,
        through: u64,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>>;

    /// The next rows after (log index, sequence) and up to log index `through`, in that order, until
    /// they pass `bytes`.
    fn page(&self, after: (u64, u32), through: u64, bytes: usize) -> Result<Vec<Row>>;

    /// Deletes a few of the attempts that ended before `floor`, and tells whether there may be more.
    fn delete_some(&self, floor: Time) -> Result<bool>;

    /// The usage of the attempts up to log index `through` that did not end before `floor`, unless a scan is
    /// the better way to find it.
    fn usage(&self, _query: &UsageQuery, _floor: Option<Time>, _through: u64) -> Result<Option<Sums>> {
        Ok(None)
    }

    /// Derives a little of what it has yet to derive from its rows, and tells whether there may be more.
    fn catch_up(&self) -> Result<bool> {
        Ok(false)
    }
}
