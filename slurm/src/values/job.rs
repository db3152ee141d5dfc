//! Job ids and job states.

use berth_proto::{JobRef, JobState};

use super::{ValueError, format_tasks, number, parse_array, split_list};
use crate::text::suggest;

/// Reads `17`, `17_3`, `17_[1-5,9]` or `17_*`. A throttle, as `squeue` prints it, means nothing here.
pub fn parse_job_ref(text: &str) -> Result<JobRef, ValueError> {
    let invalid = || ValueError::new(text, "a job id", "use 17, or 17_3 or 17_[1-5] for array tasks");
    let (id, tasks) = text.split_once('_').unwrap_or((text, "*"));
    let id = number(id).filter(|&id| id > 0).ok_or_else(invalid)?;
    let tasks = match tasks {
        "*" => Vec::new(),
        list => parse_array(list).map_err(|_| invalid())?.0,
    };
    Ok(JobRef { id, tasks })
}

/// Reads a list of job ids, separated by commas or spaces. It is never empty.
pub fn parse_job_refs(text: &str) -> Result<Vec<JobRef>, ValueError> {
    let items = crate::hostlist::split(text).map(parse_job_ref).collect::<Result<Vec<_>, _>>()?;
    if items.is_empty() { Err(ValueError::new(text, "a job id", "it is empty")) } else { Ok(items) }
}

/// The text that [`parse_job_ref`] reads.
pub fn format_job_ref(job: &JobRef) -> String {
    match job.tasks.as_slice() {
        [] => job.id.to_string(),
        [run] if run.first == run.last => format!("{}_{}", job.id, run.first),
        runs => format!("{}_[{}]", job.id, format_tasks(runs)),
    }
}

/// Slurm's states and flags. No job here is ever in one that has no [`JobState`].
const STATES: &[(&str, &str, Option<JobState>)] = &[
    ("PENDING", "PD", Some(JobState::Pending)),
    ("RUNNING", "R", Some(JobState::Running)),
    ("COMPLETING", "CG", Some(JobState::Completing)),
    ("COMPLETED", "CD", Some(JobState::Completed)),
    ("FAILED", "F", Some(JobState::Failed)),
    ("CANCELLED", "CA", Some(JobState::Cancelled)),
    ("TIMEOUT", "TO", Some(JobState::Timeout)),
    ("NODE_FAIL", "NF", Some(JobState::NodeFail)),
    ("REQUEUED", "RQ", Some(JobState::Requeued)),
    ("BOOT_FAIL", "BF", None),
    ("CONFIGURING", "CF", None),
    ("DEADLINE", "DL", Some(JobState::Deadline)),
    ("OUT_OF_MEMORY", "OOM", Some(JobState::OutOfMemory)),
    ("PREEMPTED", "PR", Some(JobState::Preempted)),
    ("REQUEUE_FED", "RF", None),
    ("REQUEUE_HOLD", "RH", None),
    ("RESIZING", "RS", None),
    ("RESV_DEL_HOLD", "RD", None),
    ("REVOKED", "RV", None),
    ("SIGNALING", "SI", None),
    ("SPECIAL_EXIT", "SE", None),
    ("STAGE_OUT", "SO", None),
    ("STOPPED", "ST", None),
    ("SUSPENDED", "S", Some(JobState::Suspended)),
];

fn spellings(state: JobState) -> (&'static str, &'static str) {
    STATES.iter().find(|row| row.2 == Some(state)).map_or(("UNKNOWN", "?"), |row| (row.0, row.1))
}

/// `PENDING`.
pub fn state_name(state: JobState) -> &'static str {
    spellings(state).0
}

/// `PD`.
pub fn state_code(state: JobState) -> &'static str {
    spellings(state).1
}

/// Reads a list of names or codes in any letter case, or `all`.
///
/// The result is empty when the list names only states that no job here can be in, such as
/// `SUSPENDED`. That selects no job, whereas an empty list in a `JobFilter` selects them all.
pub fn parse_job_states(text: &str) -> Result<Vec<JobState>, ValueError> {
    let invalid = |word: &str| {
        let suggestion = suggest(word, STATES.iter().map(|row| row.0));
        ValueError::new(
            word,
            "a job state",
            format!("use a name such as PENDING or a code such as PD{suggestion}"),
        )
    };
    if split_list(text).next().is_none() {
        return Err(invalid(text));
    }
    let mut states = Vec::new();
    for word in split_list(text) {
        let named =
            |row: &&(&str, &str, _)| ["all", row.0, row.1].iter().any(|s| s.eq_ignore_ascii_case(word));
        let mut rows = STATES.iter().filter(named).peekable();
        rows.peek().ok_or_else(|| invalid(word))?;
        states.extend(rows.filter_map(|row| row.2));
    }
    states.sort_unstable();
    states.dedup();
    Ok(states)
}

/// Reads `JOB.STEP`, where the step is a number or one of Slurm's names. `None` if `text` has no dot.
pub fn parse_step_ref(text: &str) -> Option<Result<berth_proto::StepRef, ValueError>> {
    let (job, step) = text.split_once('.')?;
    let step = match step {
        "batch" | "extern" | "interactive" => Ok(step.to_owned()),
        _ => super::parse_number(step, 0..=u32::MAX).map(|number| number.to_string()),
    };
    Some(step.and_then(|step| Ok(berth_proto::StepRef { job: Some(parse_job_ref(job)?), step })))
}
