//! `/healthz` and `/readyz`, for supervisors and load balancers.

use axum::extract::State;
use tonic::Status;

use super::Problem;
use crate::service::Services;

/// Needs no quorum, since a restart would not bring one back.
pub async fn alive() -> &'static str {
    "ok\n"
}

/// Whether a query sent here would be answered.
pub async fn ready(State(services): State<Services>) -> Result<&'static str, Problem> {
    let at = services.replica().barrier().await.map_err(Status::from)?;
    crate::query::check(&Default::default(), &at.state)?;
    Ok("ok\n")
}
