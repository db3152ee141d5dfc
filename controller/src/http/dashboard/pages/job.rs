//! One job: why it waits or how it ended, what it asked for, and its attempts and their steps.

use askama::Template;
use axum::response::Response;
use berth_proto::{self as pb, answer::Figures, query_request::Table, question::Kind};
use berth_slurm::values::format_job_ref;

use super::queue::{Jobs, unfinished};
use crate::http::Problem;
use crate::http::api::filter::Named;
use crate::http::dashboard::rows::Row;
use crate::http::dashboard::visit::{Visit, mismatch};

const FACTS: &[(&str, &str)] = &[
    ("User", "user"),
    ("Account", "account"),
    ("QOS", "qos"),
    ("Partition", "partition"),
    ("Resources", "tres"),
    ("Time limit", "time_limit"),
    ("Priority", "priority"),
    ("Dependency", "dependency"),
    ("Reservation", "reservation"),
    ("Submitted", "submit"),
    ("Command", "command"),
    ("Directory", "work_dir"),
    ("Output", "stdout"),
    ("Comment", "comment"),
];
const ATTEMPT_COLUMNS: &[&str] = &[
    "id",
    "name",
    "accounted_state",
    "start",
    "end",
    "elapsed",
    "node_list",
    "cpus",
    "max_rss",
    "accounted_exit_code",
];
const MAX_BLOCKERS: usize = 12;
const MAX_ATTEMPT_ROWS: usize = 200;

#[derive(Template)]
#[template(path = "job.html")]
struct Job {
    id: String,
    /// One of its records, which has not ended unless all have.
    own: Row,
    why: String,
    blockers: Vec<u64>,
    facts: Vec<(&'static str, String)>,
    /// Each is a route and its button.
    actions: Vec<(&'static str, &'static str)>,
    /// For several tasks of an array, in place of attempts.
    tasks: Option<Jobs>,
    attempts: Vec<Row>,
    left_out: usize,
}

pub async fn view(visit: Visit, job: Result<Named, Problem>) -> Result<Response, Problem> {
    visit.show("Queue", async { read(&visit, job?.0).await }.await).await
}

async fn read(visit: &Visit, job: pb::JobRef) -> Result<Job, Problem> {
    let why = visit.ask(Kind::Job(job.clone())).await?;
    let Some(Figures::Job(figures)) = why.figures else { return Err(mismatch()) };
    let filter = pb::JobFilter { jobs: vec![job.clone()], ..Default::default() };
    let (records, is_live) = records(visit, &filter).await?;
    let own = records.rows.first().cloned().unwrap_or_default();
    let is_one_task = matches!(job.tasks[..], [run] if run.first == run.last);
    let is_array = own.text("array_id") == job.id.to_string() && !is_one_task;

    let mut attempts = Vec::new();
    if !is_array {
        let table = pb::AccountingTable { since_ms: Some(0), duplicates: true, ..Default::default() };
        (attempts, _) = visit.rows(Table::Accounting(table), Some(filter), ATTEMPT_COLUMNS).await?;
        attempts.retain(|row| !row.is_pending());
    }
    let left_out = attempts.len().saturating_sub(MAX_ATTEMPT_ROWS);
    attempts.drain(..left_out);

    let is_held = |row: &Row| row.text("reason").to_lowercase().contains("held");
    let pending = || records.rows.iter().filter(|row| row.is_pending());
    let offers = [
        (("hold", "Hold"), pending().any(|row| !is_held(row))),
        (("release", "Release"), pending().any(is_held)),
        (("cancel", "Cancel"), is_live),
    ];
    let actions = offers.into_iter().filter(|&(_, applies)| applies && !visit.bearer.token.read_only);
    Ok(Job {
        id: format_job_ref(&job),
        why: why.lines.join("\n"),
        blockers: figures.blocked_by.into_iter().take(MAX_BLOCKERS).collect(),
        facts: own.facts(FACTS),
        actions: actions.map(|(action, _)| action).collect(),
        tasks: is_array.then_some(records),
        own,
        attempts,
        left_out,
    })
}

/// Those that have not ended, if there are any, and else the latest to end.
async fn records(visit: &Visit, filter: &pb::JobFilter) -> Result<(Jobs, bool), Problem> {
    let columns = Vec::from_iter(FACTS.iter().map(|&(_, column)| column).chain(["array_id"]));
    let live = pb::JobFilter { states: unfinished(), ..filter.clone() };
    let live = Jobs::read(visit, live, pb::PageTable::default(), &columns).await?;
    if !live.rows.is_empty() {
        return Ok((live, true));
    }
    let history = pb::PageTable { history: true, ..Default::default() };
    Ok((Jobs::read(visit, filter.clone(), history, &columns).await?, false))
}
