//! What a failed call means: whether to try again, and whether it may have taken effect.

use std::error::Error;
use std::iter;
use std::time::Duration;

use tonic::{Code, ConnectError, Status};

/// Marks a failure of a request that reached no log. Without the mark, it may have.
const UNSENT: &str = "berth-unsent";
const REMOVED: &str = "berth-removed";

/// A replica's refusal of a request that only the leader can serve. It promises that the request had
/// no effect: once a write has been proposed, fail it with a plain `Status::unavailable`.
pub fn not_leader(leader: Option<u64>) -> Status {
    unsent(match leader {
        Some(leader) => format!("controller {leader} is the leader"),
        None => "the controllers have no leader".into(),
    })
}

/// A controller's refusal of a certificate that will never count again.
pub fn removed(host: &str) -> Status {
    let mut status = Status::permission_denied(format!(
        "{host} has been removed from the cluster, or its token revoked: it must join again"
    ));
    status.metadata_mut().insert(REMOVED, 1.into());
    status
}

pub fn is_removal(status: &Status) -> bool {
    status.metadata().contains_key(REMOVED)
}

/// A failure that is worth another try, of a request that had no effect.
pub fn unsent(cause: String) -> Status {
    let mut status = Status::unavailable(cause);
    status.metadata_mut().insert(UNSENT, 1.into());
    status
}

pub(crate) fn late(limit: Duration) -> Status {
    Status::unavailable(format!("no answer in {} s", limit.as_secs_f64().round()))
}

/// Whether another try, or another controller, may do better. A status with a source was made here from
/// a broken connection, whatever its code.
pub(crate) fn is_transient(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled) || status.source().is_some()
}

/// Whether a write that failed so can have reached a log.
pub fn may_have_applied(status: &Status) -> bool {
    !status.metadata().contains_key(UNSENT) && !causes(status).any(|cause| cause.is::<ConnectError>())
}

/// One line for a person, without the layers of the transport.
pub(crate) fn describe(status: &Status) -> String {
    status.source().map_or_else(|| status.message().to_owned(), root_cause)
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// How long to wait before looking again. It stays a small part of the outage so far, so it adds little
/// to a short one, and a long one draws little traffic.
pub(crate) fn pause(outage: Duration, least: Duration) -> Duration {
    (outage / 32).clamp(least, Duration::from_millis(500))
}
