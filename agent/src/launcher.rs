//! The seam between an agent's bookkeeping and whatever runs its jobs.

use berth_proto as pb;

/// One run of one job's script, or this node's part of one of that run's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    pub job: u64,
    pub number: u32,
    pub step: Option<u32>,
}

impl From<pb::AttemptId> for Attempt {
    fn from(id: pb::AttemptId) -> Self {
        Self { job: id.job, number: id.attempt, step: id.step }
    }
}

impl From<Attempt> for pb::AttemptId {
    fn from(attempt: Attempt) -> Self {
        Self { job: attempt.job, attempt: attempt.number, step: attempt.step }
    }
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Start(Box<pb::Launch>),
    Stop(pb::Stop),
    /// Seconds from the attempt's start.
    SetTimeLimit(u32),
    Control(pb::Control),
    /// The attempt's result is committed, and need not be kept.
    Forget,
}

/// What a node has to say beside the results of its attempts.
#[derive(Debug)]
pub enum Notice {
    /// What is wrong with it now. Empty is nothing.
    Fault(String),
    Measurement(pb::Measurement),
}

pub trait Launcher: Send {
    /// Only a node that gave its inventory is set up.
    fn set_up(&mut self, _setup: pb::Setup) {}

    /// Never blocks. An action on an attempt that has just ended does nothing.
    fn act(&mut self, attempt: Attempt, action: Action);

    /// The next attempt to end. Each one that was started comes once, even if it could not run.
    /// Dropping the future loses nothing.
    fn ended(&mut self) -> impl Future<Output = (Attempt, pb::Exit)> + Send;
}

/// The result of an attempt whose script could not be run.
pub fn failure(cause: impl ToString) -> pb::Exit {
    pb::Exit { code: 1, failure: cause.to_string(), ..Default::default() }
}

/// The same, where the node is to blame: it is drained, and the job runs elsewhere.
pub fn node_fault(cause: impl ToString) -> pb::Exit {
    pb::Exit { fault: cause.to_string(), never_ran: true, ..failure(cause) }
}

/// When an attempt that started at `start` runs out of time.
pub fn time_limit_at(start: std::time::Instant, limit_s: u32) -> Option<std::time::Instant> {
    let limited = limit_s != 0 && limit_s != pb::UNLIMITED;
    start.checked_add(std::time::Duration::from_secs(limit_s.into())).filter(|_| limited)
}
