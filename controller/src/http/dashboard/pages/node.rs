//! One node: why its idle CPUs are idle, and what it runs.

use askama::Template;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::response::Response;
use berth_proto::{self as pb, answer::Figures, query_request::Table, question::Kind};

use super::queue::{Jobs, unfinished};
use crate::http::Problem;
use crate::http::dashboard::drawings::load::Load;
use crate::http::dashboard::visit::{Visit, mismatch};

const FACTS: &[(&str, &str)] = &[
    ("State", "state"),
    ("Reason", "reason"),
    ("Partitions", "partitions"),
    ("Resources", "tres"),
    ("Allocated", "allocated_tres"),
    ("Generic resources", "gres"),
    ("Features", "features"),
];

#[derive(Template)]
#[template(path = "node.html")]
struct Node {
    name: String,
    why: String,
    load: Load,
    facts: Vec<(&'static str, String)>,
    jobs: Jobs,
}

pub async fn view(visit: Visit, name: Result<Path<String>, PathRejection>) -> Result<Response, Problem> {
    visit.show("Nodes", async { read(&visit, name?.0).await }.await).await
}

async fn read(visit: &Visit, name: String) -> Result<Node, Problem> {
    let why = visit.ask(Kind::Node(name.clone())).await?;
    let Some(Figures::Node(cpus)) = &why.figures else { return Err(mismatch()) };
    let columns = Vec::from_iter(FACTS.iter().map(|&(_, column)| column));
    let (rows, _) = visit.rows(Table::Nodes(pb::Names { names: vec![name.clone()] }), None, &columns).await?;
    let filter = pb::JobFilter { nodes: vec![name.clone()], states: unfinished(), ..Default::default() };
    Ok(Node {
        name,
        why: why.lines.join("\n"),
        load: Load::of([cpus]),
        facts: rows.first().map(|row| row.facts(FACTS)).unwrap_or_default(),
        jobs: Jobs::read(visit, filter, pb::PageTable::default(), &[]).await?,
    })
}
