//! Protocol buffer types for the wire and the disk.
//!
//! Field numbers are a stored format: never renumber or reuse one. Times are milliseconds since the
//! epoch on the cluster's clock, and a zero count means "not asked for" unless a field says otherwise.

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod generated {
    tonic::include_proto!("berth");
}

mod shared;
mod version;

mod members;

pub use generated::*;
pub use members::{controller_id, controller_name, host_of};
pub use shared::{Recent, Shared};
pub use version::{FIRST_VERSION, NEWEST_VERSION, Need, Versioned};

/// The largest gRPC message that any berth process accepts.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The schema, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.pb"));

/// A clock that is further than this from the cluster's is reported.
pub const MAX_SKEW_MS: u64 = 5000;

/// A time limit, in seconds, that never runs out.
pub const UNLIMITED: u32 = u32::MAX;

/// The number of the step without tasks that runs a job's prolog and epilog, and keeps its private
/// directories, on the nodes that do not run its script.
pub const EXTERN_STEP: u32 = u32::MAX;

impl std::ops::AddAssign for JobCounts {
    fn add_assign(&mut self, more: Self) {
        self.submitted += more.submitted;
        self.started += more.started;
        self.completed += more.completed;
        self.cancelled += more.cancelled;
        self.failed += more.failed;
        self.backfilled += more.backfilled;
    }
}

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

impl Resources {
    pub fn extras(&self) -> &Extras {
        static NONE: std::sync::LazyLock<Extras> = std::sync::LazyLock::new(Extras::default);
        self.extras.as_deref().unwrap_or_else(|| &NONE)
    }

    /// Leaves no box behind if nothing is in it.
    pub fn edit_extras(&mut self, edit: impl FnOnce(&mut Extras)) {
        edit(self.extras.get_or_insert_default());
        self.extras.take_if(|extras| **extras == Extras::default());
    }
}

impl Binding {
    /// The mask of a node's task with this index, or zero if there are none.
    pub fn mask_of(&self, local: usize) -> u64 {
        local.checked_rem(self.masks.len()).map_or(0, |at| self.masks[at])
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
        let (mine, theirs) = (self.usage.unwrap_or_default(), other.usage.unwrap_or_default());
        let (usage, oom_kills) = (Some(mine.joined(theirs)), self.oom_kills.saturating_add(other.oom_kills));
        let worse = if other.shell_status() > self.shell_status() { other.clone() } else { self };
        Self { lost, timed_out, run_ms, usage, oom_kills, ..worse }
    }
}

impl Usage {
    /// Of two nodes, as one.
    pub fn joined(self, other: Self) -> Self {
        Self {
            user_ms: self.user_ms.saturating_add(other.user_ms),
            system_ms: self.system_ms.saturating_add(other.system_ms),
            peak_kb: self.peak_kb.saturating_add(other.peak_kb),
            largest_kb: self.largest_kb.max(other.largest_kb),
        }
    }
}

impl Warning {
    /// How long into a job with this time limit it is due. One that would come before the start comes a
    /// moment after it, when the script has had time to set its trap.
    pub fn due_s(&self, limit_s: u32) -> u32 {
        if limit_s > self.before_s { limit_s - self.before_s } else { (limit_s / 2).min(10) }
    }
}

impl Mail {
    pub fn wants(&self, kind: MailType) -> bool {
        self.types.contains(&kind.into())
    }
}
