//! The changes of jobs, as server-sent events.

use std::convert::Infallible;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::sse::{Event, Sse};
use berth_proto::{self as pb, answer::Figures, query_request::Table};
use futures_util::stream::{self, Stream, StreamExt};
use serde::{Deserialize, Serialize};
use tonic::Status;
use utoipa::IntoParams;

use super::filter::{Filter, parameters};
use super::{Problem, rows};
use crate::json::JobEvent;
use crate::service::{Bearer, Services};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Start {
    /// The position of an event or of a page, from any controller. Without one, the stream begins now.
    after: Option<String>,
}

struct Watch {
    services: Services,
    bearer: Bearer,
    filter: pb::JobFilter,
    position: String,
}

fn event(name: &str, data: impl Serialize) -> Event {
    Event::default().event(name).data(serde_json::json!(data).to_string())
}

impl Watch {
    /// Ends with a mark of how far the stream has come, so that one with no news is still resumable.
    async fn next(&mut self) -> Result<Vec<Event>, Status> {
        let table = Some(Table::Changes(pb::ChangesTable { after: self.position.clone() }));
        let query = pb::QueryRequest { filter: Some(self.filter.clone()), table, ..Default::default() };
        let answer = rows::answer(&mut self.services.read_for(&self.bearer, query).await?);
        let Some(Figures::Changes(pb::Changes { changes, position })) = answer.figures else {
            return Err(Status::internal("the answer has no changes"));
        };
        let mark = event("position", serde_json::json!({ "position": position })).id(&position);
        self.position = position;
        let of_job = |change: pb::JobChange| event("job", JobEvent::from(change.clone())).id(change.position);
        Ok(changes.into_iter().map(of_job).chain([mark]).collect())
    }
}

/// Follow the changes of jobs
///
/// Server-sent events: `job` has a `JobEvent`, `position` comes at least every few seconds, and `error` has a
/// `Problem` and ends the stream. Each id is a position. One that is too old is answered with 410.
#[utoipa::path(get, path = "/api/v1/events", operation_id = "follow_events",
    params(Filter, Start, ("Last-Event-ID" = Option<String>, Header, description = "Takes the place of `after`")),
    responses((status = 200, description = "A stream without end", content_type = "text/event-stream", body = String)))]
pub async fn stream(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, Problem> {
    let (filter, Start { after }) = parameters::<Filter, _>(&uri)?;
    let resumed = headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    let position = resumed.or(after).unwrap_or_default();
    let filter = filter.resolve(&services).await?;
    let mut watch = Watch { services, bearer, filter, position };
    // Before the head of the response, so that a refusal has its own status.
    let first = watch.next().await?;
    let rest = stream::unfold(Some(watch), |watch| async move {
        let mut watch = watch?;
        Some(match watch.next().await {
            Ok(events) => (events, Some(watch)),
            Err(status) => (vec![event("error", Problem::from(status))], None),
        })
    });
    Ok(Sse::new(stream::iter([first]).chain(rest).flat_map(stream::iter).map(Ok)))
}
