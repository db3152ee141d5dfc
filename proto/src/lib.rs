//! Protocol buffer types for the wire and the disk.
//!
//! Field numbers are a stored format: never renumber or reuse one. Times are milliseconds since the
//! epoch on the cluster's clock, and a zero count means "not asked for" unless a field says otherwise.

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod generated {
    tonic::include_proto!("berth");
}

pub use generated::*;

/// The largest gRPC message that any berth process accepts.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// A time limit, in seconds, that never runs out.
pub const UNLIMITED: u32 = u32::MAX;

impl Refusal {
    /// `detail` is one line for a person, with the numbers that matter.
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause: cause.into(), detail: detail.into(), ..Self::default() }
    }

    /// Names the job or node that this refusal concerns, where a request names several.
    pub fn about(self, subject: impl ToString) -> Self {
        Self { subject: subject.to_string(), ..self }
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self { refusals: vec![refusal], ..Self::default() }
    }
}

impl Exit {
    /// What a shell would report.
    pub fn shell_status(&self) -> u32 {
        if self.signal != 0 { self.signal.saturating_add(128) } else { self.code.max(self.lost.into()) }
    }

    /// The end of two parts of a step, as one.
    pub fn joined(self, other: &Self) -> Self {
        let (lost, timed_out) = (self.lost || other.lost, self.timed_out || other.timed_out);
        let run_ms = self.run_ms.max(other.run_ms);
        let worse = if other.shell_status() > self.shell_status() { other.clone() } else { self };
        Self { lost, timed_out, run_ms, ..worse }
    }
}
