//! The cluster at a glance, for a wall.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;
use berth_scheduler::words::agree;

use super::controllers::Controllers;
use super::plan::{self, Starts};
use super::{nodes, usage};
use crate::http::Problem;
use crate::http::dashboard::drawings::graph::Graph;
use crate::http::dashboard::drawings::map::Map;
use crate::http::dashboard::drawings::percent;
use crate::http::dashboard::rows::grouped;
use crate::http::dashboard::samples::Sums;
use crate::http::dashboard::visit::Visit;
use crate::service::blocking;

const MAX_CARDS: usize = 24;
const MAX_STARTS: usize = 5;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    figures: [Figure; 5],
    graphs: [Graph; 2],
    /// Unless the site keeps its nodes private.
    site: Option<(Map, Starts)>,
}

struct Figure {
    label: &'static str,
    value: String,
    note: String,
    path: &'static str,
    is_troubled: bool,
}

pub async fn view(visit: Visit) -> Result<Response, Problem> {
    visit.show("Overview", read(&visit).await).await
}

async fn read(visit: &Visit) -> Result<Overview, Problem> {
    let site = match site(visit).await {
        Err(problem) if problem.status == StatusCode::FORBIDDEN => None,
        site => Some(site?),
    };
    let controllers = Controllers::ask(visit).await;
    let (series, clock) = (visit.dashboard.samples.series(0), visit.clock());
    let graphs = [usage::CPUS, usage::JOBS].map(|subject| Graph::new(&subject, &series, &clock));
    Ok(Overview { figures: figures(visit, &controllers), graphs, site })
}

async fn site(visit: &Visit) -> Result<(Map, Starts), Problem> {
    let areas = nodes::areas(visit, "").await?;
    let map = blocking(move || Ok(Map::new(&areas, MAX_CARDS, |from| format!("/nodes?from={from}")))).await?;
    let mut chart = plan::chart(visit, Default::default()).await?;
    chart.starts.truncate(MAX_STARTS);
    Ok((map, Starts::new(&chart, &visit.clock())))
}

/// Only totals that `/metrics` gives to anybody.
fn figures(visit: &Visit, controllers: &Controllers) -> [Figure; 5] {
    let at = visit.dashboard.services.replica().published();
    let (sums, nodes) = (Sums::of(&at.state), at.state.nodes().count() as u64);
    let out = at.state.nodes().filter(|(_, node)| !node.takes_jobs()).count() as u64;
    let figure = |label, value, note, path| Figure { label, value, note, path, is_troubled: false };
    let allocated = format!("{:.0}%", percent(sums.allocated as f64, sums.cpus as f64).floor());
    let jobs = |count: u64| String::from(agree(count, "job", "jobs"));
    let outages =
        if out == 0 { "none out of service".into() } else { format!("{} out of service", grouped(out)) };
    let answering = format!("{} of {}", controllers.answering(), controllers.count());
    [
        figure(
            "CPUs allocated",
            allocated,
            format!("{} of {}", grouped(sums.allocated), grouped(sums.cpus)),
            "/usage",
        ),
        figure("Running", grouped(sums.running), jobs(sums.running), "/queue?show=running"),
        figure("Waiting", grouped(sums.waiting), jobs(sums.waiting), "/queue?show=waiting"),
        Figure {
            is_troubled: out > 0,
            ..figure("Nodes in service", grouped(nodes - out), outages, "/nodes")
        },
        Figure {
            is_troubled: controllers.is_troubled(),
            ..figure("Controllers", answering, controllers.leadership(), "/controllers")
        },
    ]
}
