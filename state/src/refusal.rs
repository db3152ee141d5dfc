//! The two refusals that many actions share.

use berth_proto::{Cause, Refusal};

pub(crate) fn invalid(detail: impl Into<String>) -> Refusal {
    Refusal::new(Cause::InvalidRequest, detail)
}

/// For a decision of the leader that the state has overtaken.
pub(crate) fn stale(detail: &str) -> Refusal {
    Refusal::new(Cause::Stale, detail)
}
