//! Use and waiting over time.

use askama::Template;
use axum::response::Response;
use berth_scheduler::words::span;
use serde::Deserialize;

use crate::http::Problem;
use crate::http::dashboard::drawings::graph::{Graph, Subject, Unit};
use crate::http::dashboard::samples::SPANS_S;
use crate::http::dashboard::visit::{Tab, Visit};

const SPANS: [(&str, &str); SPANS_S.len()] = [("Hour", ""), ("Day", "day"), ("Week", "week")];

fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub const CPUS: Subject = Subject {
    title: "CPUs",
    unit: Unit::Percent,
    measures: &[
        ("used", "allocated", |sums| ratio(sums.allocated * 100, sums.cpus)),
        ("drained", "drained", |sums| ratio(sums.unavailable * 100, sums.cpus).filter(|&part| part > 0.0)),
    ],
};

pub const JOBS: Subject = Subject {
    title: "Jobs",
    unit: Unit::Count,
    measures: &[
        ("stranded", "waiting", |sums| ratio(sums.waiting, sums.samples)),
        ("used", "running", |sums| ratio(sums.running, sums.samples)),
    ],
};

const WAITS: Subject = Subject {
    title: "Wait of the jobs that started",
    unit: Unit::Seconds,
    measures: &[("stranded", "mean", |sums| ratio(sums.waited_ms, sums.started * 1000))],
};

const STARTS: Subject = Subject {
    title: "Starts",
    unit: Unit::Count,
    measures: &[("planned", "in each step", |sums| Some(sums.started as f64))],
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scope {
    span: String,
}

#[derive(Template)]
#[template(path = "usage.html")]
struct Usage {
    tabs: Vec<Tab>,
    graphs: [Graph; 4],
    since: Option<String>,
    step: String,
}

pub async fn view(visit: Visit) -> Result<Response, Problem> {
    visit.show("Usage", read(&visit)).await
}

fn read(visit: &Visit) -> Result<Usage, Problem> {
    let scope: Scope = visit.parameters()?;
    let ring = SPANS.iter().position(|&(_, word)| word == scope.span);
    let ring = ring.ok_or_else(|| Problem::invalid("`span` is day or week"))?;
    let (series, clock) = (visit.dashboard.samples.series(ring), visit.clock());
    Ok(Usage {
        tabs: visit.tabs("span", &scope.span, SPANS),
        graphs: [CPUS, JOBS, WAITS, STARTS].map(|subject| Graph::new(&subject, &series, &clock)),
        since: series.slots.first().map(|&(start, _)| clock.at(start)),
        step: span(series.slot_ms.unsigned_abs()),
    })
}
