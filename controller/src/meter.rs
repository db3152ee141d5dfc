//! The counts and timings behind `sdiag`. They are this process's own, and start afresh with it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use berth_proto::{self as pb, change, query_request::Table, write_request};
use berth_state::Time;

use crate::timings::Timings;

#[derive(Clone)]
pub struct Meter {
    counts: Arc<Mutex<Counts>>,
    pub timings: Arc<Timings>,
}

struct Counts {
    totals: pb::Statistics,
    /// How many, and their microseconds.
    calls: HashMap<(&'static str, u32), (u64, u64)>,
}

/// A call in progress. It is counted when this is dropped, however the call ends.
pub struct Call {
    meter: Meter,
    kind_and_uid: (&'static str, u32),
    began: Instant,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.meter.timings.call(self.kind_and_uid.0, self.began.elapsed());
        let mut counts = self.meter.lock();
        counts.totals.calls_in_progress -= 1;
        let (count, total_us) = counts.calls.entry(self.kind_and_uid).or_default();
        (*count, *total_us) = (*count + 1, total_us.saturating_add(microseconds(self.began.elapsed())));
    }
}

fn microseconds(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl Meter {
    pub fn new(now: Time) -> Self {
        let totals = pb::Statistics { since_ms: now.0, ..Default::default() };
        Self {
            counts: Arc::new(Mutex::new(Counts { totals, calls: HashMap::new() })),
            timings: Arc::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, kind: &'static str, uid: u32) -> Call {
        self.lock().totals.calls_in_progress += 1;
        Call { meter: self.clone(), kind_and_uid: (kind, uid), began: Instant::now() }
    }

    pub fn cycle(&self, now: Time, took: Duration, depth: usize) {
        self.timings.cycles.observe(took.as_secs_f64());
        let mut counts = self.lock();
        let cycles = counts.totals.cycles.get_or_insert_default();
        (cycles.last_ms, cycles.last_us) = (now.0, microseconds(took));
        cycles.count += 1;
        cycles.total_us += cycles.last_us;
        cycles.longest_us = cycles.longest_us.max(cycles.last_us);
        cycles.total_depth += depth as u64;
    }

    pub fn proposed(&self, orders: usize) {
        self.lock().totals.orders_waiting += orders as u64;
    }

    /// For a batch that has been committed, or with no `jobs` given up.
    pub fn settled(&self, orders: usize, jobs: pb::JobCounts) {
        let totals = &mut self.lock().totals;
        totals.orders_waiting -= orders as u64;
        totals.ever_backfilled += jobs.backfilled;
        *totals.jobs.get_or_insert_default() += jobs;
    }

    pub fn reset(&self, now: Time) {
        let mut counts = self.lock();
        counts.calls.clear();
        (counts.totals.since_ms, counts.totals.jobs, counts.totals.cycles) = (now.0, None, None);
    }

    pub fn read(&self) -> pb::Statistics {
        let counts = self.lock();
        let calls = counts.calls.iter().map(|(&(kind, uid), &(count, total_us))| pb::Calls {
            kind: kind.into(),
            uid,
            count,
            total_us,
        });
        pb::Statistics { calls: calls.collect(), ..counts.totals.clone() }
    }
}

/// Slurm's name for the call that does the same.
pub fn kind_of_write(write: &pb::WriteRequest) -> &'static str {
    use change::Kind::*;
    match &write.kind {
        Some(write_request::Kind::Submit(submit)) if submit.script.is_empty() => {
            "REQUEST_RESOURCE_ALLOCATION"
        }
        Some(write_request::Kind::Submit(_)) => "REQUEST_SUBMIT_BATCH_JOB",
        Some(write_request::Kind::StartStep(_)) => "REQUEST_JOB_STEP_CREATE",
        Some(write_request::Kind::Change(pb::Change { kind: Some(kind) })) => match kind {
            Cancel(_) | Signal(_) => "REQUEST_KILL_JOB",
            Hold(_) | Release(_) | UpdateJobs(_) => "REQUEST_UPDATE_JOB",
            Requeue(_) => "REQUEST_JOB_REQUEUE",
            Token(_) => "REQUEST_AUTH_TOKEN",
            Suspend(_) | Resume(_) => "REQUEST_SUSPEND",
            StopSteps(_) => "REQUEST_CANCEL_JOB_STEP",
            Notify(_) => "REQUEST_JOB_NOTIFY",
            Measure(_) => "REQUEST_JOB_STEP_STAT",
            UpdateNodes(_) => "REQUEST_UPDATE_NODE",
            UpdatePartition(_) => "REQUEST_UPDATE_PARTITION",
            Reserve(_) | DeleteReservation(_) => "REQUEST_UPDATE_RESERVATION",
            Reconfigure(_) => "REQUEST_RECONFIGURE",
            Roster(_) => "REQUEST_UPDATE_MEMBERS",
            _ => "ACCOUNTING_UPDATE_MSG",
        },
        _ => "REQUEST_UNKNOWN",
    }
}

/// The same, or a name of the same pattern where Slurm has no such call.
pub fn kind_of_query(query: &pb::QueryRequest) -> &'static str {
    match &query.table {
        Some(Table::Queue(queue)) if queue.row_per_step => "REQUEST_JOB_STEP_INFO",
        Some(Table::Queue(queue)) if queue.must_exist => "REQUEST_JOB_INFO_SINGLE",
        Some(Table::Queue(_)) => "REQUEST_JOB_INFO",
        Some(Table::Accounting(_)) => "REQUEST_JOB_HISTORY",
        Some(Table::Page(page)) if page.history => "REQUEST_JOB_HISTORY",
        Some(Table::Page(_)) => "REQUEST_JOB_INFO",
        Some(Table::Changes(_)) => "REQUEST_JOB_CHANGES",
        Some(Table::Tokens(_)) => "REQUEST_TOKEN_INFO",
        Some(Table::NodeGroups(_) | Table::Nodes(_)) => "REQUEST_NODE_INFO",
        Some(Table::Partitions(_)) => "REQUEST_PARTITION_INFO",
        Some(Table::Settings(_)) => "REQUEST_BUILD_INFO",
        Some(Table::Reservations(_)) => "REQUEST_RESERVATION_INFO",
        Some(Table::Licenses(_)) => "REQUEST_LICENSE_INFO",
        Some(Table::Managed(_)) => "REQUEST_ASSOC_MGR_INFO",
        Some(Table::Shares(_)) => "REQUEST_SHARE_INFO",
        Some(Table::Priorities(_)) => "REQUEST_PRIORITY_FACTORS",
        Some(Table::Digest(_)) => "REQUEST_DIGEST",
        Some(Table::Question(_)) => "REQUEST_EXPLANATION",
        Some(Table::Configuration(_)) => "REQUEST_CONFIG",
        Some(Table::Backup(_)) => "REQUEST_BACKUP",
        Some(Table::Audit(_)) => "REQUEST_AUDIT_TRAIL",
        Some(Table::Script(_)) => "REQUEST_BATCH_SCRIPT",
        Some(Table::Roster(_)) => "REQUEST_MEMBER_INFO",
        Some(Table::Statistics(_)) => "REQUEST_STATS_INFO",
        _ => "REQUEST_UNKNOWN",
    }
}
