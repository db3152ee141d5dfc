//! The leader's loop.
//!
//! ```text
//! writes, hellos, reports ──> Leader ──> batch of commands ──> Raft ──> replies and orders
//!                               └─ applies each command at once to its own copy of the state
//! ```
//!
//! The loop is the only proposer, so its copy is the state at the end of the log. It schedules against
//! that copy while earlier batches commit, and a job's submission and its start share one sync.
//! [`machine::Leader`] is synchronous: inputs and time in, batches out. `driver` gives it a thread, a
//! clock and the log.

mod batch;
mod driver;
mod liveness;
mod machine;
mod mail;
mod orders;
mod pace;
mod submission;
#[cfg(test)]
mod tests;
mod versions;

pub use driver::{Desk, Tenure};
pub use liveness::heartbeat_ms;
pub use machine::{Input, Link, Write};
pub use submission::Submission;
