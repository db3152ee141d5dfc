//! Submitting, cancelling, holding and releasing jobs.

use std::time::Duration;

use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use berth_proto::{self as pb, change, write_request::Kind};
use berth_slurm::refusal::with_detail;
use prost::Message;
use serde::Serialize;
use tokio::sync::Semaphore;
use utoipa::{IntoParams, ToSchema};

use super::Problem;
use super::filter::Named;
use super::submission::Submission;
use crate::service::{Bearer, Services, blocking};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_KEY_BYTES: usize = 255;
/// Bodies above this size, or of no stated size, take turns, which bounds the memory that they hold.
const LARGE_BYTES: u64 = 256 << 10;
static LARGE_TURNS: Semaphore = Semaphore::const_new(32);

#[derive(IntoParams)]
#[into_params(names("Idempotency-Key"), parameter_in = Header)]
pub struct Key(
    /// Makes the request safe to send again: for a day, one that succeeded gets its first answer.
    #[param(value_type = Option<String>, min_length = 1, max_length = 255)]
    Option<[u64; 2]>,
);

fn words(bytes: &[u8]) -> [u64; 2] {
    let digest = u128::from_le_bytes(berth_state::Digest::of(bytes).0);
    [(digest >> 64) as u64, digest as u64]
}

impl Key {
    fn of(headers: &HeaderMap) -> Result<Self, Problem> {
        match headers.get("idempotency-key").map(|key| key.as_bytes()) {
            Some(key) if !(1..=MAX_KEY_BYTES).contains(&key.len()) => {
                Err(Problem::invalid(format!("an idempotency key has 1 to {MAX_KEY_BYTES} bytes")))
            }
            key => Ok(Self(key.map(words))),
        }
    }

    fn for_request(&self, request: impl FnOnce() -> Vec<u8>) -> Option<pb::IdempotencyKey> {
        self.0.map(|[high, low]| pb::IdempotencyKey { high, low, request: words(&request())[0] })
    }
}

#[derive(Serialize, ToSchema)]
pub struct Submitted {
    /// The id of the job, or of the array.
    #[schema(example = "17")]
    id: String,
    /// What `sbatch` would have printed on standard error.
    notes: Vec<String>,
}

pub fn accepted(reply: pb::Reply) -> Result<pb::Reply, Problem> {
    match reply.refusals.first().map(Problem::from) {
        Some(problem) => {
            Err(Problem { message: with_detail(&problem.message, &reply.notes.join(" ")), ..problem })
        }
        None => Ok(reply),
    }
}

/// Submit a batch job
#[utoipa::path(post, path = "/api/v1/jobs", operation_id = "submit_job", params(Key), request_body = Submission,
    responses((status = 201, description = "The job is queued", body = Submitted)))]
pub async fn submit(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    request: Request,
) -> Result<impl IntoResponse, Problem> {
    bearer.check_may_write()?;
    let key = Key::of(request.headers())?;
    let length =
        request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let is_small = length.is_some_and(|bytes: u64| bytes <= LARGE_BYTES);
    let _turn = if is_small { None } else { LARGE_TURNS.acquire().await.ok() };
    let slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "invalid_request", "the body came too slowly");
    let body = tokio::time::timeout(BODY_TIMEOUT, Json::<Submission>::from_request(request, &()));
    let Json(submission) = body.await.map_err(slow)??;
    // Of what was sent, since an option such as `--begin=now+60` reads differently each time.
    let key = key.for_request(|| serde_json::to_vec(&submission).unwrap_or_default());
    let (uid, cluster) =
        (bearer.speaker.user.uid, services.replica().published().state.site().name().to_owned());
    let (submit, mut notes) = blocking(move || submission.resolve(uid, &cluster)).await?;
    let reply = accepted(services.write_for(&bearer, Kind::Submit(submit), key).await?)?;
    notes.extend(reply.notes);
    let location = [(header::LOCATION, format!("/api/v1/jobs/{}", reply.job))];
    Ok((StatusCode::CREATED, location, Json(Submitted { id: reply.job.to_string(), notes })))
}

async fn change(
    services: &Services,
    bearer: &Bearer,
    headers: &HeaderMap,
    kind: change::Kind,
) -> Result<StatusCode, Problem> {
    bearer.check_may_write()?;
    let change = pb::Change { kind: Some(kind) };
    let key = Key::of(headers)?.for_request(|| change.encode_to_vec());
    accepted(services.write_for(bearer, Kind::Change(change), key).await?).map(|_| StatusCode::NO_CONTENT)
}

/// Cancel a job
#[utoipa::path(delete, path = "/api/v1/jobs/{job}", operation_id = "cancel_job", params(Named, Key),
    responses((status = 204, description = "It has ended, or has been told to")))]
pub async fn cancel(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    Named(job): Named,
    headers: HeaderMap,
) -> Result<StatusCode, Problem> {
    let filter = pb::JobFilter { jobs: vec![job], ..Default::default() };
    change(&services, &bearer, &headers, change::Kind::Cancel(filter)).await
}

/// Hold a job
///
/// As with `scontrol hold`, an operator's hold can be released only by an operator.
#[utoipa::path(post, path = "/api/v1/jobs/{job}/hold", operation_id = "hold_job", params(Named, Key),
    responses((status = 204, description = "It is held")))]
pub async fn hold(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    Named(job): Named,
    headers: HeaderMap,
) -> Result<StatusCode, Problem> {
    change(&services, &bearer, &headers, change::Kind::Hold(pb::HoldJobs { jobs: vec![job], as_user: false }))
        .await
}

/// Release a job
#[utoipa::path(post, path = "/api/v1/jobs/{job}/release", operation_id = "release_job", params(Named, Key),
    responses((status = 204, description = "It is not held")))]
pub async fn release(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    Named(job): Named,
    headers: HeaderMap,
) -> Result<StatusCode, Problem> {
    change(&services, &bearer, &headers, change::Kind::Release(pb::JobRefs { jobs: vec![job] })).await
}
