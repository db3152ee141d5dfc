//! `/metrics`: this replica's own view, with no barrier, so that it still answers in an outage. Anybody may
//! read it, so it names no job, user or node, and it walks no job.

use std::fmt;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use berth_proto::{self as pb, JobState};
use berth_raft::Replica;
use berth_slurm::values::state_name;
use berth_state::{Node, UNFINISHED};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tonic::Status;

use super::Problem;
use crate::meter::Meter;
use crate::service::Services;

/// Prometheus's own text format, which every scraper and `promtool` read.
const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Figures that were just read. In this format a counter is written as a gauge is, under its whole name.
#[derive(Debug)]
struct Reading {
    name: String,
    help: String,
    label: Option<&'static str>,
    values: Vec<(String, f64)>,
}

impl Collector for Reading {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let kind = if self.name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
        let mut encoder = encoder.encode_descriptor(&self.name, &self.help, None, kind)?;
        self.values.iter().try_for_each(|(key, value)| match self.label {
            Some(label) => encoder.encode_family(&[(label, key.as_str())])?.encode_gauge(value),
            None => encoder.encode_gauge(value),
        })
    }
}

struct Sheet(Registry);

impl Sheet {
    fn add(&mut self, name: &str, help: &str, label: Option<&'static str>, values: Vec<(String, f64)>) {
        self.0.register_collector(Box::new(Reading { name: name.into(), help: help.into(), label, values }));
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.add(name, help, None, vec![(String::new(), value)]);
    }

    fn by<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let values = values.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value as f64));
        self.add(name, help, Some(label), values.collect());
    }
}

/// Scrapes go one at a time, so that strangers cannot take the blocking threads that applying the log needs.
#[derive(Clone, Default)]
pub struct Turn(Arc<tokio::sync::Mutex<()>>);

pub async fn scrape(
    State(services): State<Services>,
    Extension(turn): Extension<Turn>,
) -> Result<impl IntoResponse, Problem> {
    let turn = turn.0.lock_owned().await;
    let write = move || {
        // Held by the work, which goes on when a client hangs up.
        let _turn = turn;
        let (mut sheet, at) = (Sheet(Registry::with_prefix("berth")), services.replica().published());
        sheet.by("build_info", "Always 1", "version", [(env!("CARGO_PKG_VERSION"), 1)]);
        queue(&mut sheet, &at.state);
        nodes(&mut sheet, &at.state);
        replica(&mut sheet, services.replica());
        work(&mut sheet, services.meter());
        if let Some(pb::Validity { left_s, lifetime_s }) = services.identity().validity() {
            sheet.one("certificate_left_seconds", "Until its own certificate expires", left_s as f64);
            sheet.one("certificate_lifetime_seconds", "How long a new one lasts", lifetime_s as f64);
        }
        let mut text = String::new();
        encode_registry(&mut text, &sheet.0).map_err(|error| Status::internal(error.to_string()))?;
        Ok(text)
    };
    Ok(([(CONTENT_TYPE, FORMAT)], crate::service::blocking(write).await?))
}

fn queue(sheet: &mut Sheet, state: &berth_state::State) {
    let count = |own: JobState| (state_name(own), state.count_in(own));
    sheet.by("jobs", "Unfinished jobs, with an array counted as its tasks", "state", UNFINISHED.map(count));
    sheet.one(
        "jobs_limit",
        "The most unfinished jobs that the site allows",
        state.site().settings.max_jobs as f64,
    );
}

fn nodes(sheet: &mut Sheet, state: &berth_state::State) {
    const STATES: [&str; 5] = ["down", "drain", "not_responding", "busy", "idle"];
    let place = |node: &Node| {
        let holds = [node.down.is_some(), node.drain.is_some(), !node.responding, node.used.cpus > 0];
        holds.into_iter().take_while(|holds| !holds).count()
    };
    let (mut counts, mut cpus, mut memory) = ([0; STATES.len()], [0; 3], [0; 3]);
    for (id, node) in state.nodes() {
        counts[place(node)] += 1;
        let (all, rest) = (state.site().capacity(id), if node.takes_jobs() { 1 } else { 2 });
        cpus[0] += u64::from(node.used.cpus);
        cpus[rest] += u64::from(all.cpus.saturating_sub(node.used.cpus));
        memory[0] = node.used.memory_mb.saturating_add(memory[0]);
        memory[rest] = all.memory_mb.saturating_sub(node.used.memory_mb).saturating_add(memory[rest]);
    }
    const USES: [&str; 3] = ["allocated", "idle", "unavailable"];
    sheet.by(
        "nodes",
        "Nodes, each under the first state that applies",
        "state",
        STATES.into_iter().zip(counts),
    );
    sheet.by("cpus", "The CPUs of all nodes", "state", USES.into_iter().zip(cpus));
    let bytes = memory.map(|mb: u64| mb.saturating_mul(1 << 20));
    sheet.by("memory_bytes", "The memory of all nodes", "state", USES.into_iter().zip(bytes));
}

fn replica(sheet: &mut Sheet, replica: &Replica) {
    let (own, storage) = (replica.status(), replica.storage());
    sheet.one(
        "raft_is_leader",
        "Whether this controller leads",
        u8::from(own.role() == pb::Role::Leader).into(),
    );
    sheet.one("raft_has_leader", "Whether it knows of a leader", u8::from(replica.leader().is_some()).into());
    sheet.one("raft_term", "Grows with each election", own.term as f64);
    sheet.one("raft_last_index", "The last entry of its log", storage.log.last_index().unwrap_or(0) as f64);
    sheet.one("raft_applied_index", "The last entry that it has applied", own.applied as f64);
    sheet.one("raft_staleness_seconds", "How old its state may be", replica.staleness().as_secs_f64());
    let skew_ms = jiff::Timestamp::now().as_millisecond().saturating_sub(replica.now().0);
    sheet.one("clock_offset_seconds", "How far its clock is ahead of the cluster's", skew_ms as f64 / 1000.0);
    sheet.one("snapshot_bytes", "The size of its latest snapshot", storage.snapshots.bytes() as f64);
    sheet.one(
        "history_rows_waiting",
        "Finished attempts not yet on its disk",
        storage.history.rows_waiting() as f64,
    );
    if let Ok(bytes) = storage.space.free_bytes() {
        sheet.one("disk_free_bytes", "The space left beside its state", bytes as f64);
    }
}

fn work(sheet: &mut Sheet, meter: &Meter) {
    let counted = meter.read();
    let pb::JobCounts { submitted, started, completed, cancelled, failed, backfilled } =
        counted.jobs.unwrap_or_default();
    let events = [
        ("submitted", submitted),
        ("started", started),
        ("backfilled", backfilled),
        ("completed", completed),
        ("cancelled", cancelled),
        ("failed", failed),
    ];
    sheet.by("job_events_total", "What happened to jobs while this controller led", "event", events);
    sheet.one("scheduler_orders_waiting", "Orders that wait for their commit", counted.orders_waiting as f64);
    sheet.one("rpc_in_progress", "Commands and queries being served", counted.calls_in_progress as f64);
    let (timings, registry) = (crate::timings::Timings::clone(&meter.timings), &mut sheet.0);
    registry.register("scheduler_cycle_seconds", "Turns of the leader's loop", timings.cycles);
    registry.register("log_sync_seconds", "Syncs of the Raft log", timings.syncs);
    registry.register("rpc_seconds", "Commands and queries, by Slurm's name for each", timings.calls);
    registry.register(
        "http_request_seconds",
        "HTTP requests, until the head of the response",
        timings.requests,
    );
}
