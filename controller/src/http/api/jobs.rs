//! Reading jobs: pages of the queue and of the history, one job, and why it waits.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::Uri;
use axum::{Extension, Json};
use berth_proto::{self as pb, answer::Figures, query_request::Table};
use berth_slurm::values::format_job_ref;
use serde::{Deserialize, Serialize};
use tokio_stream::StreamExt;
use tonic::{Code, Status};
use utoipa::{IntoParams, ToSchema};

use super::Problem;
use super::filter::{Filter, Named, parameters};
use super::rows::{self, Job};
use crate::json::Explanation;
use crate::service::{Bearer, Services, blocking};

const USUAL_PAGE_ROWS: u32 = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most jobs on the page.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// The fields to give in place of the usual ones, separated by commas.
    fields: Option<String>,
}

/// As `Paging`, with the times between which the attempts ended.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HistoryPaging {
    /// Ended at or after this, in seconds since the epoch.
    since: Option<i64>,
    /// Ended at or before this.
    until: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
    cursor: Option<String>,
    fields: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Fields {
    /// The fields to give in place of the usual ones, separated by commas.
    pub fields: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct JobPage {
    jobs: Vec<Job>,
    /// The cursor of the next page, or null on the last.
    next: Option<String>,
    /// The events after this position are the changes that the page does not show.
    position: String,
}

/// List the queue
///
/// By ascending id. A finished job stays here for `MinJobAge`, and the waiting tasks of an array share a row.
#[utoipa::path(get, path = "/api/v1/jobs", operation_id = "list_jobs", params(Filter, Paging),
    responses((status = 200, description = "A page", body = JobPage)))]
pub async fn list(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    uri: Uri,
) -> Result<Json<JobPage>, Problem> {
    let (filter, paging) = parameters(&uri)?;
    page(&services, &bearer, filter, paging, pb::PageTable::default()).await
}

/// List finished attempts
///
/// The latest to end comes first. A job that was requeued has a row for each attempt.
#[utoipa::path(get, path = "/api/v1/history", operation_id = "list_history", params(Filter, HistoryPaging),
    responses((status = 200, description = "A page", body = JobPage)))]
pub async fn history(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    uri: Uri,
) -> Result<Json<JobPage>, Problem> {
    let (filter, HistoryPaging { since, until, limit, cursor, fields }) = parameters(&uri)?;
    let table = pb::PageTable {
        history: true,
        since_ms: since.map(|seconds| seconds.saturating_mul(1000)),
        until_ms: until.map(|seconds| seconds.saturating_mul(1000).saturating_add(999)),
        ..Default::default()
    };
    page(&services, &bearer, filter, Paging { limit, cursor, fields }, table).await
}

async fn page(
    services: &Services,
    bearer: &Bearer,
    filter: Filter,
    paging: Paging,
    table: pb::PageTable,
) -> Result<Json<JobPage>, Problem> {
    let (cursor, limit) = (paging.cursor.unwrap_or_default(), paging.limit.unwrap_or(USUAL_PAGE_ROWS));
    let mut query = rows::query(
        Table::Page(pb::PageTable { cursor, limit, ..table }),
        Job::MEMBERS,
        paging.fields.as_deref(),
    )?;
    query.filter = Some(filter.resolve(services).await?);
    let mut chunks = services.read_for(bearer, query.clone()).await?;
    let Some(Figures::Page(pb::Page { next, position })) = rows::answer(&mut chunks).figures else {
        return Err(Status::internal("the answer is no page").into());
    };
    let jobs = blocking(move || rows::objects(&query.columns, &chunks)).await?.into_iter().map(Job).collect();
    Ok(Json(JobPage { jobs, next: Some(next).filter(|next| !next.is_empty()), position }))
}

/// Show a job
///
/// From the queue or the history. Of an array it shows one row, which has not ended unless all have.
#[utoipa::path(get, path = "/api/v1/jobs/{job}", operation_id = "show_job", params(Named, Fields),
    responses((status = 200, description = "The job", body = Job)))]
pub async fn show(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    Named(job): Named,
    fields: Result<Query<Fields>, QueryRejection>,
) -> Result<Json<Job>, Problem> {
    let missing = Status::not_found(format!("there is no job {}", format_job_ref(&job)));
    let table = pb::QueueTable { must_exist: true, with_history: true, ..Default::default() };
    let mut query = rows::query(Table::Queue(table), Job::MEMBERS, fields?.fields.as_deref())?;
    query.filter = Some(pb::JobFilter { jobs: vec![job], ..Default::default() });
    query.order = vec![pb::SortKey { field: "end".into(), descending: false }];
    let first = match services.stream_for(&bearer, query.clone()).await?.next().await.transpose() {
        Err(status) if status.code() == Code::NotFound => None,
        first => first?,
    };
    Ok(Json(Job(rows::objects(&query.columns, first.as_slice())?.into_iter().next().ok_or(missing)?)))
}

/// Say why a job waits, or how it ended
///
/// The same as `berth why --json`, with the sentences' times in UTC.
#[utoipa::path(get, path = "/api/v1/jobs/{job}/why", operation_id = "explain_job", params(Named),
    responses((status = 200, description = "The explanation", body = Explanation)))]
pub async fn explain(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    Named(job): Named,
) -> Result<Json<Explanation>, Problem> {
    let question = pb::Question { kind: Some(pb::question::Kind::Job(job)), ..Default::default() };
    let query = pb::QueryRequest { table: Some(Table::Question(question.into())), ..Default::default() };
    match rows::answer(&mut services.read_for(&bearer, query).await?) {
        pb::Answer { lines, figures: Some(Figures::Job(figures)) } => {
            Ok(Json(Explanation::new(&figures, lines.join("\n"))))
        }
        _ => Err(Status::internal("the answer is not about a job").into()),
    }
}
