//! The map of nodes.

use askama::Template;
use axum::response::Response;
use berth_proto::{self as pb, answer::Figures, question::Kind};
use serde::Deserialize;

use crate::http::Problem;
use crate::http::dashboard::drawings::map::{CLOSE_UP, Map};
use crate::http::dashboard::visit::{Tab, Visit, mismatch};
use crate::service::blocking;

const MAX_OUTAGES: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scope {
    partition: String,
    /// Where in the map a close-up begins.
    from: Option<usize>,
}

#[derive(Template)]
#[template(path = "nodes.html")]
struct Nodes {
    tabs: Vec<Tab>,
    /// The way back from a close-up.
    whole: Option<String>,
    map: Map,
    /// What `berth free` says of the partition, if one is chosen.
    free: String,
    outages: Vec<pb::MapNode>,
    more_outages: usize,
}

pub async fn view(visit: Visit) -> Result<Response, Problem> {
    visit.show("Nodes", read(&visit).await).await
}

pub async fn areas(visit: &Visit, partition: &str) -> Result<Vec<pb::MapArea>, Problem> {
    match visit.ask(Kind::Map(pb::FreeQuestion { partition: partition.into() })).await?.figures {
        Some(Figures::Map(map)) => Ok(map.areas),
        _ => Err(mismatch()),
    }
}

async fn read(visit: &Visit) -> Result<Nodes, Problem> {
    let Scope { partition, from } = visit.parameters()?;
    let mut areas = areas(visit, &partition).await?;
    if let Some(from) = from {
        let (wanted, mut places) = (from..from.saturating_add(CLOSE_UP), 0_usize..);
        for area in &mut areas {
            area.nodes.retain(|_| places.next().is_some_and(|place| wanted.contains(&place)));
        }
        areas.retain(|area| !area.nodes.is_empty());
    }
    let (outages, more_outages) = outages(&areas);
    let free = match partition.as_str() {
        "" => Vec::new(),
        name => visit.ask(Kind::Free(pb::FreeQuestion { partition: name.into() })).await?.lines,
    };
    let whole = visit.path_with(&[("from", "")]);
    let close_up = format!("{whole}{}from=", if partition.is_empty() { '?' } else { '&' });
    Ok(Nodes {
        tabs: visit.partition_tabs(&partition).await?,
        whole: from.map(|_| whole),
        map: blocking(move || Ok(Map::new(&areas, CLOSE_UP, |from| format!("{close_up}{from}")))).await?,
        free: free.join("\n"),
        outages,
        more_outages,
    })
}

/// The first few, and how many more there are.
fn outages(areas: &[pb::MapArea]) -> (Vec<pb::MapNode>, usize) {
    let mut out = areas.iter().flat_map(|area| &area.nodes).filter(|node| !node.outage.is_empty());
    (out.by_ref().take(MAX_OUTAGES).cloned().collect(), out.count())
}
