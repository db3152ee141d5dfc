//! The line in a job's error file that says why it was stopped, in Slurm's words: people and tools
//! search for them.

use std::ffi::CString;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use berth_proto as pb;
use berth_slurm::values::format_date;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::child;
use super::job::Reason;
use super::starter::Start;
use crate::shepherd::warn_of_stop;

/// How long a slow file system may put off the signals that the note announces.
const PATIENCE: Duration = Duration::from_secs(1);

/// A shepherd passes the note on to its client itself.
pub fn stopped(start: &Arc<Start>, reason: &Reason) {
    let (job, state) = (&start.assignment, ending(reason));
    match start.script().filter(|_| job.shepherd) {
        Some(shepherd) => warn_of_stop(shepherd, state),
        None => write(start, &cancellation(job.attempt.unwrap_or_default(), &job.node, state)),
    }
}

/// For a job, or a step, that is to end in this state.
pub fn cancellation(id: pb::AttemptId, node: &str, state: pb::JobState) -> String {
    let what = id.step.map_or_else(|| format!("JOB {}", id.job), |step| format!("STEP {}.{step}", id.job));
    let now = format_date(Timestamp::now().as_millisecond(), &TimeZone::system());
    let cause = match state {
        pb::JobState::Timeout => " DUE TO TIME LIMIT",
        pb::JobState::NodeFail => " DUE TO NODE FAILURE",
        pb::JobState::Preempted => " DUE TO PREEMPTION",
        pb::JobState::Requeued => " DUE TO JOB REQUEUE",
        _ => "",
    };
    format!("*** {what} ON {node} CANCELLED AT {now}{cause} ***")
}

pub fn out_of_memory(start: &Arc<Start>, kills: u32) {
    let id = start.assignment.attempt.unwrap_or_default().job;
    let advice = "Some of your processes may have been killed by the cgroup out-of-memory handler.";
    write(start, &format!("Detected {kills} oom-kill event(s) in StepId={id}.batch. {advice}"));
}

/// From `scontrol notify`.
pub fn message(start: &Arc<Start>, text: &str) {
    write(start, &berth_slurm::text::printable(text));
}

/// The file is opened by a process of the job's user, like every path that the user chose.
fn write(start: &Arc<Start>, text: &str) {
    let Ok(path) = CString::new(start.assignment.stderr.as_slice()) else { return };
    let line = format!("slurmstepd-{}: error: {text}\n", start.assignment.node);
    let (start, (done, finished)) = (start.clone(), mpsc::sync_channel(1));
    let writer = move || {
        let body = || {
            let flags = libc::O_WRONLY | libc::O_APPEND | libc::O_NONBLOCK;
            if let Ok(fd) = child::become_user(&start.user).and_then(|()| child::open(&path, flags)) {
                child::say(fd, &[line.as_bytes()]);
            }
            0
        };
        // SAFETY: the body only makes system calls.
        done.send(unsafe { child::vfork(body) }).ok();
    };
    if thread::Builder::new().spawn(writer).is_ok() {
        finished.recv_timeout(PATIENCE).ok();
    }
}

fn ending(reason: &Reason) -> pb::JobState {
    match reason {
        Reason::TimeLimit => pb::JobState::Timeout,
        Reason::Shutdown | Reason::Ordered(None) => pb::JobState::NodeFail,
        Reason::Ordered(Some(verdict)) => verdict.state(),
    }
}
