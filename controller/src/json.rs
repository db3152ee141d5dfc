//! The JSON that the API and berth's own commands have in common.

use std::collections::BTreeMap;

use berth_proto as pb;
use berth_slurm::values::state_name;
use berth_state::Time;
use serde::Serialize;
use utoipa::ToSchema;

fn filled(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// Why a job waits, or how it ended.
#[derive(Serialize, ToSchema)]
pub struct Explanation {
    state: String,
    /// Slurm's word.
    reason: String,
    waits_for: Option<String>,
    /// Sentences for a person.
    summary: String,
    /// Seconds since the epoch.
    expected_start: Option<i64>,
    /// Whether that start is a promise, rather than an estimate.
    firm: bool,
    blocked_by: Vec<u64>,
    partition: Option<String>,
    /// How many nodes of the partition were passed over for each cause.
    nodes: BTreeMap<String, u64>,
    limit: Option<Limit>,
    suggestions: Vec<Suggestion>,
}

/// The limit that keeps a job from starting.
#[derive(Serialize, ToSchema)]
struct Limit {
    name: String,
    whose: String,
    used: u64,
    wanted: u64,
    allowed: u64,
}

/// A change that would start the job now, as an option of `sbatch` and for `scontrol update`.
#[derive(Serialize, ToSchema)]
struct Suggestion {
    option: Option<String>,
    update: Option<String>,
}

impl Explanation {
    pub fn new(job: &pb::JobFigures, summary: String) -> Self {
        let suggestion =
            |each: &pb::Suggestion| Suggestion { option: filled(&each.option), update: filled(&each.update) };
        let limit = |pb::LimitFigures { name, whose, used, wanted, allowed }| Limit {
            name,
            whose,
            used,
            wanted,
            allowed,
        };
        Self {
            state: state_name(job.state()).into(),
            reason: job.reason.clone(),
            waits_for: filled(&job.waits_for),
            summary,
            expected_start: job.expected_start_ms.map(|ms| Time(ms).seconds()),
            firm: job.firm,
            blocked_by: job.blocked_by.clone(),
            partition: filled(&job.partition),
            nodes: job.nodes.iter().map(|count| (count.cause.clone(), count.count)).collect(),
            limit: job.limit.clone().map(limit),
            suggestions: job.suggestions.iter().map(suggestion).collect(),
        }
    }
}

/// A job as it was just after it was submitted, or its state or hold changed.
#[derive(Serialize, ToSchema)]
pub struct JobEvent {
    /// Where a stream can go on from, on any controller.
    position: String,
    /// Seconds since the epoch.
    time: i64,
    /// `17`, or `17_3` or `17_[4-9]` for tasks of an array.
    id: String,
    name: String,
    user: String,
    account: Option<String>,
    partition: String,
    state: String,
    held: bool,
    restarts: u32,
    node_list: Option<String>,
    exit_code: ExitCode,
}

#[derive(Serialize, ToSchema)]
struct ExitCode {
    code: u32,
    signal: u32,
}

impl From<pb::JobChange> for JobEvent {
    fn from(change: pb::JobChange) -> Self {
        Self {
            state: state_name(change.state()).into(),
            position: change.position,
            time: Time(change.time_ms).seconds(),
            id: change.id,
            name: change.name,
            user: change.user,
            account: filled(&change.account),
            partition: change.partition,
            held: change.held,
            restarts: change.restarts,
            node_list: filled(&change.node_list),
            exit_code: ExitCode { code: change.exit_code, signal: change.signal },
        }
    }
}
