//! Every failure as JSON, under the status that fits it.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use berth_proto::{Cause, Refusal};
use berth_slurm::values::ValueError;
use serde::Serialize;
use tonic::{Code, Status};
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    #[serde(skip)]
    pub status: StatusCode,
    /// A word for programs, such as `invalid_partition`.
    pub error: String,
    /// The cause, for a person.
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, error: &str, message: impl Display) -> Self {
        Self { status, error: error.into(), message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", "there is no such route: see /api/v1/openapi.json")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        let (code, error) = match status.code() {
            Code::InvalidArgument => return Self::invalid(status.message()),
            Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "denied"),
            Code::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Code::OutOfRange => (StatusCode::GONE, "position_too_old"),
            Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "over_capacity"),
            Code::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        Self::new(code, error, status.message())
    }
}

impl From<&Refusal> for Problem {
    fn from(refusal: &Refusal) -> Self {
        let word = refusal.cause().as_str_name().trim_start_matches("CAUSE_").to_ascii_lowercase();
        let (status, error) = match refusal.cause() {
            Cause::InvalidRequest => (StatusCode::BAD_REQUEST, &*word),
            Cause::Denied | Cause::GroupDenied | Cause::ReservationDenied => (StatusCode::FORBIDDEN, &*word),
            Cause::InvalidJob => (StatusCode::NOT_FOUND, "not_found"),
            Cause::AlreadyEnded | Cause::NotPending | Cause::KeyReused => (StatusCode::CONFLICT, &*word),
            Cause::OverCapacity => (StatusCode::TOO_MANY_REQUESTS, &*word),
            Cause::OutcomeUnknown => (StatusCode::SERVICE_UNAVAILABLE, &*word),
            _ => (StatusCode::UNPROCESSABLE_ENTITY, &*word),
        };
        Self::new(status, error, berth_slurm::refusal::describe(refusal))
    }
}

impl From<ValueError> for Problem {
    fn from(error: ValueError) -> Self {
        Self::invalid(error)
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl From<JsonRejection> for Problem {
    fn from(rejection: JsonRejection) -> Self {
        match rejection.status() {
            StatusCode::UNPROCESSABLE_ENTITY => Self::invalid(rejection.body_text()),
            status => Self { status, ..Self::invalid(rejection.body_text()) },
        }
    }
}
