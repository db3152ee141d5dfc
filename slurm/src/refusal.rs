//! Slurm's words for each way in which the cluster refuses a request. Tools match on them.

use berth_proto::{Cause, Refusal};

/// What Slurm prints for this cause.
pub fn text(cause: Cause) -> &'static str {
    match cause {
        Cause::InvalidRequest | Cause::KeyReused => "Invalid argument",
        Cause::Denied => "Access/permission denied",
        // Slurm has no words for this, and it must not be any that make a tool submit again.
        Cause::OutcomeUnknown => "Outcome unknown",
        Cause::InvalidJob => "Invalid job id specified",
        Cause::AlreadyEnded => "Job has already finished",
        Cause::NotPending => "Job is no longer pending execution",
        Cause::NotStarted => "Job is pending execution",
        Cause::NotSuspended => "Job is not suspended",
        Cause::NotRequeueable => "Requested operation is presently disabled",
        Cause::InvalidPartition => "Invalid partition name specified",
        Cause::PartitionClosed => "Required partition not available (inactive or drain)",
        Cause::InvalidNode => "Invalid node name specified",
        Cause::InvalidNodeState => "Invalid node state specified",
        Cause::NoSuchResources => "Requested node configuration is not available",
        Cause::TimeLimit => "Requested time limit is invalid (missing or exceeds some limit)",
        Cause::InvalidArray => "Invalid job array specification",
        Cause::InvalidDependency => "Job dependency problem",
        Cause::InvalidAccount => "Invalid account or account/partition combination specified",
        Cause::InvalidQos => "Invalid qos specification",
        Cause::GroupDenied => "User's group not permitted to use this partition",
        Cause::NodeCount => "Node count specification invalid",
        Cause::OverLimit => {
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
        }
        Cause::InvalidFeature => "Invalid feature specification",
        Cause::InvalidGres => "Invalid generic resource (gres) specification",
        Cause::InvalidLicense => "Invalid license specification",
        Cause::InvalidReservation => "Requested reservation is invalid",
        Cause::ReservationDenied => "Access denied to requested reservation",
        Cause::ReservationBusy => "Requested reservation is in use",
        Cause::NodesBusy => "Requested nodes are busy",
        Cause::StepCpus => "More processors requested than permitted",
        Cause::StepMemory => "Memory required by task is not available",
        Cause::SiteRule => "Unspecified error",
        Cause::OverCapacity | Cause::Stale => "Resource temporarily unavailable",
    }
}

/// Slurm's words, then berth's detail in brackets.
pub fn describe(refusal: &Refusal) -> String {
    let time = refusal
        .time_ms
        .map(|ms| format!(" {}", crate::values::format_date(ms, &jiff::tz::TimeZone::system())));
    with_detail(text(refusal.cause()), &format!("{}{}", refusal.detail, time.unwrap_or_default()))
}

/// `words`, then `detail` in brackets if there is any.
pub fn with_detail(words: &str, detail: &str) -> String {
    if detail.is_empty() { words.to_owned() } else { format!("{words} ({detail})") }
}
