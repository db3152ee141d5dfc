//! Keeps jobs to what they were given.
//!
//! ```text
//! agent:      Warden ── pb::Confinement ──> supervisor: Cell ── Door ──> each new process
//! ```
//!
//! The agent's [`Warden`] knows the hardware, the site's settings and what the kernel allows, and writes
//! down the bounds of one batch script or step. A supervisor makes a [`Cell`] of them, and through it
//! signals, freezes, measures and ends those processes.
//!
//! - Cgroups are made only beneath the agent's own, and none outlasts its job.
//! - A supervisor stays outside its cell, and is the subreaper of all that is in it. So it has no child
//!   only when no process is left, with or without cgroups.

mod cell;
mod cgroup;
mod devices;
mod door;
mod hardware;
mod hierarchy;
mod scratch;
mod warden;

pub use cell::{Cell, clear, kill};
pub use door::Door;
pub use warden::{SharedHost, Warden, bits};

/// How many processes within these bounds the kernel has killed for want of memory. Any user may ask.
pub fn oom_kills(bounds: &berth_proto::Confinement) -> u64 {
    cgroup::Cgroup::plan(bounds).oom_kills()
}
