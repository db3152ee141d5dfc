//! One request for a page: who is looking, the queries made for them, and the frame around the answer.

use askama::Template;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use berth_proto::{self as pb, query_request::Table};
use berth_scheduler::words::Clock;
use jiff::tz::{Offset, TimeZone};
use serde::de::DeserializeOwned;
use tonic::Status;

use super::Dashboard;
use super::peers::answers;
use super::rows::Row;
use crate::http::{Problem, api};
use crate::service::{Bearer, blocking};

const SECTIONS: [(&str, &str); 7] = [
    ("Overview", "/"),
    ("Queue", "/queue"),
    ("Nodes", "/nodes"),
    ("Plan", "/plan"),
    ("Usage", "/usage"),
    ("Fair share", "/shares"),
    ("Controllers", "/controllers"),
];
const TASK_LIST_BYTES: u32 = 24;

pub struct Visit {
    pub dashboard: Dashboard,
    pub bearer: Bearer,
    pub uri: Uri,
    zone: TimeZone,
}

/// One of several views of a page.
pub struct Tab {
    pub label: String,
    pub path: String,
    pub is_current: bool,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame {
    cluster: String,
    section: &'static str,
    sections: Vec<Tab>,
    user: String,
    read_only: bool,
    controller: u64,
    urls: String,
    answering: String,
    time: String,
    body: String,
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct Refusal {
    section: &'static str,
    message: String,
}

pub fn render(template: &impl Template) -> Result<String, Status> {
    template.render().map_err(|error| Status::internal(error.to_string()))
}

/// `Berth-Zone: NAME SECONDS`, as in a question.
fn zone_of(parts: &Parts) -> Option<TimeZone> {
    let (name, offset_s) = parts.headers.get("berth-zone")?.to_str().ok()?.split_once(' ')?;
    TimeZone::get(name)
        .ok()
        .or_else(|| Some(TimeZone::fixed(Offset::from_seconds(offset_s.parse().ok()?).ok()?)))
}

impl FromRequestParts<Dashboard> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, dashboard: &Dashboard) -> Result<Self, Problem> {
        let bearer = dashboard.services.authenticate(api::secret(&parts.headers)?).await?;
        Ok(Self::new(dashboard.clone(), bearer, parts))
    }
}

impl Visit {
    pub fn new(dashboard: Dashboard, bearer: Bearer, parts: &Parts) -> Self {
        Self { dashboard, bearer, uri: parts.uri.clone(), zone: zone_of(parts).unwrap_or(TimeZone::UTC) }
    }

    pub fn clock(&self) -> Clock {
        Clock { now: self.dashboard.services.replica().now(), zone: self.zone.clone() }
    }

    pub fn parameters<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        Ok(Query::try_from_uri(&self.uri)?.0)
    }

    /// This page's address with some parameters changed. An empty value drops its parameter.
    pub fn path_with(&self, changes: &[(&str, &str)]) -> String {
        let given: Vec<(String, String)> = self.parameters().unwrap_or_default();
        let kept = given.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let all = kept
            .filter(|(key, _)| changes.iter().all(|change| change.0 != *key))
            .chain(changes.iter().copied());
        let encoded = |text: &str| askama::filters::urlencode_strict(text).map(|text| text.0.to_string());
        let pairs = all.filter(|(_, value)| !value.is_empty());
        let pairs =
            pairs.filter_map(|(key, value)| Some(format!("{}={}", encoded(key).ok()?, encoded(value).ok()?)));
        let path =
            format!("{}?{}", self.uri.path().trim_start_matches("/view"), Vec::from_iter(pairs).join("&"));
        path.trim_end_matches('?').into()
    }

    /// A tab for each label and value of one parameter. Each starts from the top of its list.
    pub fn tabs<'a>(
        &self,
        key: &str,
        current: &str,
        all: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Vec<Tab> {
        let tab = |(label, value): (&str, &str)| Tab {
            label: label.into(),
            path: self.path_with(&[(key, value), ("cursor", ""), ("from", "")]),
            is_current: value == current,
        };
        all.into_iter().map(tab).collect()
    }

    pub async fn partition_tabs(&self, current: &str) -> Result<Vec<Tab>, Problem> {
        let (rows, _) = self.rows(Table::Partitions(pb::Names::default()), None, &["partition"]).await?;
        let named = rows.iter().map(|row| (row.text("partition"), row.text("partition")));
        Ok(self.tabs("partition", current, [("All", "")].into_iter().chain(named)))
    }

    pub async fn rows(
        &self,
        table: Table,
        filter: Option<pb::JobFilter>,
        columns: &[&'static str],
    ) -> Result<(Vec<Row>, pb::Answer), Problem> {
        let query = pb::QueryRequest {
            table: Some(table),
            filter,
            columns: columns.iter().map(|&name| name.into()).collect(),
            task_list_bytes: TASK_LIST_BYTES,
            ..Default::default()
        };
        let mut chunks = self.dashboard.services.read_for(&self.bearer, query).await?;
        let (answer, columns, clock) = (api::rows::answer(&mut chunks), columns.to_vec(), self.clock());
        Ok((blocking(move || Row::decode(&columns, &chunks, &clock)).await?, answer))
    }

    pub async fn ask(&self, kind: pb::question::Kind) -> Result<pb::Answer, Problem> {
        let question = pb::Question {
            zone: self.zone.iana_name().unwrap_or_default().into(),
            utc_offset_s: (self.clock().offset_ms() / 1000) as i32,
            kind: Some(kind),
        };
        Ok(self.rows(Table::Question(question.into()), None, &[]).await?.1)
    }

    /// A refusal is a page too. Only what the script must act on is left as an error.
    pub async fn show(
        &self,
        section: &'static str,
        page: Result<impl Template + Send + 'static, Problem>,
    ) -> Result<Response, Problem> {
        let (status, body) = match page {
            Ok(page) => (StatusCode::OK, blocking(move || render(&page)).await?),
            Err(problem)
                if problem.status == StatusCode::UNAUTHORIZED || problem.status.is_server_error() =>
            {
                return Err(problem);
            }
            Err(Problem { status, message, .. }) => (status, render(&Refusal { section, message })?),
        };
        let (replica, token, clock) = (self.dashboard.services.replica(), &self.bearer.token, self.clock());
        let tab = |(label, path): (&str, &str)| Tab {
            label: label.into(),
            path: path.into(),
            is_current: label == section,
        };
        let frame = Frame {
            cluster: replica.published().state.site().name().into(),
            section,
            sections: SECTIONS.map(tab).into(),
            user: token.owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default(),
            read_only: token.read_only,
            controller: replica.status().id,
            urls: self.dashboard.peers.urls().join(" "),
            answering: self.dashboard.peers.urls_where(answers).join(" "),
            time: clock.format(clock.now, "%H:%M:%S"),
            body,
        };
        Ok((status, Html(render(&frame)?)).into_response())
    }
}

/// For an answer whose figures are not of the kind that was asked for.
pub fn mismatch() -> Problem {
    Status::internal("the answer is to another question").into()
}
