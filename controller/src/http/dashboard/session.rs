//! Signing in and out. A browser keeps only a session, which cannot submit: never the token that opened it.

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use berth_proto::{self as pb, token_change::Kind};
use berth_state::TokenDigest;
use tonic::Status;

use crate::http::Problem;
use crate::http::api::{self, changes::accepted};
use crate::service::{Bearer, Services};

async fn change(services: &Services, bearer: &Bearer, kind: Kind) -> Result<(), Problem> {
    let change = pb::Change { kind: Some(pb::change::Kind::Token(pb::TokenChange { kind: Some(kind) })) };
    accepted(services.write_for(bearer, pb::write_request::Kind::Change(change), None).await?).map(drop)
}

/// Answers with the session's secret.
pub async fn sign_in(State(services): State<Services>, headers: HeaderMap) -> Result<String, Problem> {
    let bearer = services.authenticate_to_sign_in(api::secret(&headers)?).await?;
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| Status::internal(error.to_string()))?;
    let (secret, digest) = TokenDigest::mint(random);
    let new = pb::NewSession { from: bearer.token.id, digest: digest.0.into() };
    match change(&services, &bearer, Kind::OpenSession(new)).await {
        // A write that is sent again after a change of leader finds its link used up, by its own first try.
        Err(problem) if services.authenticate(&secret).await.is_err() => Err(problem),
        _ => Ok(secret),
    }
}

pub async fn sign_out(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
) -> Result<StatusCode, Problem> {
    change(&services, &bearer, Kind::Revoke(bearer.token.id)).await.map(|()| StatusCode::NO_CONTENT)
}
