//! Who has each node in the coming hours.

use askama::Template;
use axum::response::Response;
use berth_proto::{self as pb, answer::Figures, question::Kind};
use berth_scheduler::words::{Clock, count};
use berth_state::Time;
use serde::Deserialize;

use crate::http::Problem;
use crate::http::dashboard::drawings::timeline::Timeline;
use crate::http::dashboard::rows::job_path;
use crate::http::dashboard::visit::{Tab, Visit, mismatch};

/// About as many steps of time.
const WIDTH: u32 = 240;
const SPANS: [(&str, &str); 5] =
    [("Fit", ""), ("1 hour", "1"), ("6 hours", "6"), ("1 day", "24"), ("7 days", "168")];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scope {
    partition: String,
    hours: Option<u32>,
}

#[derive(Template)]
#[template(path = "plan.html")]
struct Plan {
    partitions: Vec<Tab>,
    spans: Vec<Tab>,
    timeline: Timeline,
    estimated_until: Option<String>,
    starts: Starts,
}

/// The jobs that are next to start.
#[derive(Template)]
#[template(path = "starts.html")]
pub struct Starts {
    starts: Vec<Start>,
}

struct Start {
    job: String,
    path: String,
    time: String,
    is_firm: bool,
    gets: String,
}

impl Starts {
    pub fn new(chart: &pb::Chart, clock: &Clock) -> Self {
        let worded = |start: &pb::PlannedStart| Start {
            job: start.job.clone(),
            path: job_path(&start.job),
            time: clock.when(Time(start.start_ms).max(clock.now)),
            is_firm: start.firm,
            gets: format!("{} on {}", count(start.cpus, "CPU"), start.nodes),
        };
        Self { starts: chart.starts.iter().map(worded).collect() }
    }
}

pub async fn view(visit: Visit) -> Result<Response, Problem> {
    visit.show("Plan", read(&visit).await).await
}

pub async fn chart(visit: &Visit, question: pb::ChartQuestion) -> Result<pb::Chart, Problem> {
    match visit.ask(Kind::Chart(question)).await?.figures {
        Some(Figures::Chart(chart)) => Ok(chart),
        _ => Err(mismatch()),
    }
}

async fn read(visit: &Visit) -> Result<Plan, Problem> {
    let Scope { partition, hours } = visit.parameters()?;
    let question =
        pb::ChartQuestion { partition: partition.clone(), hours: hours.unwrap_or(0), width: WIDTH };
    let (chart, clock) = (chart(visit, question).await?, visit.clock());
    Ok(Plan {
        partitions: visit.partition_tabs(&partition).await?,
        spans: visit.tabs("hours", &hours.map(|hours| hours.to_string()).unwrap_or_default(), SPANS),
        timeline: Timeline::new(&chart, &clock),
        estimated_until: chart.estimated_until_ms.map(|until| clock.at(Time(until))),
        starts: Starts::new(&chart, &clock),
    })
}
