//! The queue and the history, a page at a time.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;
use berth_proto::{self as pb, JobState, answer::Figures, query_request::Table};
use berth_state::UNFINISHED;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::http::Problem;
use crate::http::api::filter::{Filter, parameters};
use crate::http::dashboard::rows::Row;
use crate::http::dashboard::visit::{Tab, Visit, mismatch};

const PAGE_ROWS: u32 = 50;
const COLUMNS: &[&str] = &[
    "id",
    "name",
    "user",
    "partition",
    "state",
    "reason",
    "node_list",
    "cpus",
    "elapsed",
    "time_limit",
    "submit",
    "expected_start",
    "end",
];
const VIEWS: [(&str, &str); 4] =
    [("Unfinished", ""), ("Running", "running"), ("Waiting", "waiting"), ("Finished", "finished")];
/// The API's filters, and their labels.
const FILTERS: [(&str, &str); 8] = [
    ("job", "Job"),
    ("name", "Name"),
    ("user", "User"),
    ("account", "Account"),
    ("partition", "Partition"),
    ("qos", "QOS"),
    ("node", "Node"),
    ("state", "State"),
];

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    #[serde(default)]
    show: String,
    #[serde(default)]
    cursor: String,
}

#[derive(Default, Template)]
#[template(path = "jobs.html")]
pub struct Jobs {
    pub rows: Vec<Row>,
    is_history: bool,
    /// The cursor of the next page.
    pub next: String,
}

#[derive(Template)]
#[template(path = "queue.html")]
struct Queue {
    tabs: Vec<Tab>,
    show: String,
    /// Each filter's name, label and value.
    filters: Vec<(&'static str, &'static str, String)>,
    /// Why the filters were refused. They stay on the page, to be corrected.
    refusal: String,
    jobs: Jobs,
    first: Option<String>,
    next: Option<String>,
}

impl Jobs {
    /// `more` are columns besides those of the table.
    pub async fn read(
        visit: &Visit,
        filter: pb::JobFilter,
        table: pb::PageTable,
        more: &[&'static str],
    ) -> Result<Self, Problem> {
        let (is_history, table) = (table.history, Table::Page(pb::PageTable { limit: PAGE_ROWS, ..table }));
        let (rows, answer) = visit.rows(table, Some(filter), &[COLUMNS, more].concat()).await?;
        let Some(Figures::Page(page)) = answer.figures else { return Err(mismatch()) };
        Ok(Self { rows, is_history, next: page.next })
    }
}

pub fn unfinished() -> Vec<i32> {
    UNFINISHED.map(i32::from).into()
}

pub async fn view(visit: Visit) -> Result<Response, Problem> {
    visit.show("Queue", read(&visit).await).await
}

async fn read(visit: &Visit) -> Result<Queue, Problem> {
    let (filter, paging): (Filter, Paging) = parameters(&visit.uri)?;
    let (jobs, refusal) = match jobs(visit, filter, &paging).await {
        Err(problem) if problem.status == StatusCode::BAD_REQUEST => (Jobs::default(), problem.message),
        jobs => (jobs?, String::new()),
    };
    let given: Vec<(String, String)> = visit.parameters()?;
    let value = |name: &str| given.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone());
    Ok(Queue {
        tabs: visit.tabs("show", &paging.show, VIEWS),
        filters: FILTERS.map(|(name, label)| (name, label, value(name).unwrap_or_default())).into(),
        first: (!paging.cursor.is_empty()).then(|| visit.path_with(&[("cursor", "")])),
        next: (!jobs.next.is_empty()).then(|| visit.path_with(&[("cursor", jobs.next.as_str())])),
        show: paging.show,
        refusal,
        jobs,
    })
}

async fn jobs(visit: &Visit, filter: Filter, paging: &Paging) -> Result<Jobs, Problem> {
    let mut filter = filter.resolve(&visit.dashboard.services).await?;
    let states = match paging.show.as_str() {
        "" => unfinished(),
        "running" => vec![JobState::Running.into()],
        "waiting" => vec![JobState::Pending.into()],
        "finished" => Vec::new(),
        _ => return Err(Problem::invalid("`show` is running, waiting or finished")),
    };
    let history = states.is_empty();
    if filter.states.is_empty() {
        filter.states = states;
    } else if !history {
        filter.states.retain(|state| states.contains(state));
        if filter.states.is_empty() {
            return Err(Problem::invalid("no job of this list can be in that state"));
        }
    }
    Jobs::read(
        visit,
        filter,
        pb::PageTable { history, cursor: paging.cursor.clone(), ..Default::default() },
        &[],
    )
    .await
}
