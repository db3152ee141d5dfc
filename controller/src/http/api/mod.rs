//! `/api/v1`. Nothing of a request but its token is looked at until that has been found valid.

mod capped;
pub(super) mod changes;
mod document;
mod events;
pub(super) mod filter;
mod jobs;
pub(super) mod rows;
mod site;
mod submission;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use tonic::Status;

use super::Problem;
use crate::service::Services;

/// A script and an environment of the largest size, and room for their escapes.
const MAX_BODY_BYTES: usize = 3 * berth_state::MAX_CONTENT_BYTES;

pub fn router(services: &Services) -> Router<Services> {
    let wrong_method = async || {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "invalid_request", "the route has no such method")
    };
    Router::new()
        .route("/jobs", get(jobs::list).post(changes::submit))
        .route("/jobs/{job}", get(jobs::show).delete(changes::cancel))
        .route("/jobs/{job}/why", get(jobs::explain))
        .route("/jobs/{job}/hold", post(changes::hold))
        .route("/jobs/{job}/release", post(changes::release))
        .route("/history", get(jobs::history))
        .route("/nodes", get(site::nodes))
        .route("/nodes/{name}", get(site::node))
        .route("/partitions", get(site::partitions))
        .route("/events", get(events::stream))
        .route("/openapi.json", get(document::document))
        .fallback(async || Problem::no_route())
        .method_not_allowed_fallback(wrong_method)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(services.clone(), authenticate))
}

/// Only this header is read, which a browser never adds by itself. So no other site's page can act here.
pub fn secret(headers: &HeaderMap) -> Result<&str, Status> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    given.map(|(_, secret)| secret.trim()).ok_or_else(|| {
        Status::unauthenticated("send `Authorization: Bearer TOKEN`, with a token from `berth token create`")
    })
}

pub async fn authenticate(
    State(services): State<Services>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let bearer = services.authenticate(secret(request.headers())?).await?;
    request.extensions_mut().insert(bearer);
    Ok(next.run(request).await)
}
