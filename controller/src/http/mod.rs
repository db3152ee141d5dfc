//! HTTP: the API, the dashboard, and what monitors read.
//!
//! A handler learns who is calling from `Services::authenticate`, and then reads and writes only through
//! `Services::read_for` and `Services::write_for`, so it is under the same rules as a command.

mod api;
mod dashboard;
mod error;
mod health;
mod metrics;
mod server;
mod tls;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};

use self::dashboard::Dashboard;
use self::error::Problem;
pub use self::server::{HttpError, HttpServer};
pub use self::tls::KeyFiles;
use crate::service::Services;

/// Until the head of the response. It is above all that a handler waits for on purpose.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

pub async fn serve(server: Option<HttpServer>, services: Services) -> Infallible {
    let Some(server) = server else { return std::future::pending().await };
    let syncs = services.meter().timings.syncs.clone();
    services.replica().storage().log.observe_syncs(move |took| syncs.observe(took.as_secs_f64()));
    tracing::info!(url = server.url(), "serving HTTP");
    let dashboard = Dashboard::new(services.clone(), server.url());
    tokio::select! {
        never = server.run(router(services, &dashboard)) => never,
        never = dashboard.keep_watch() => never,
    }
}

fn router(services: Services, dashboard: &Dashboard) -> Router {
    Router::new()
        .route("/metrics", get(metrics::scrape))
        .route_layer(Extension(metrics::Turn::default()))
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .nest("/api/v1", api::router(&services))
        .merge(dashboard.router())
        .fallback(async || Problem::no_route())
        .layer(middleware::from_fn_with_state(services.clone(), frame))
        .with_state(services)
}

/// What every request gets: a time limit, a place in the metrics, and headers that keep its answer private.
async fn frame(State(services): State<Services>, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let late = |_| {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "the request took too long")
            .into_response()
    };
    let mut response = tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.unwrap_or_else(late);
    services.meter().timings.request(route, response.status().as_u16(), began.elapsed());
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
