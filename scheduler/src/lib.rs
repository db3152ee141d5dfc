//! Scheduling decisions, as pure functions of state and time.
//!
//! ```text
//! search    where and when one shape fits, given what runs and what is promised
//! pass      which jobs start, get a firm reservation, or preempt
//! replay    the same pass, run forward on a copy of the state
//! estimate  a start time for every other job
//! explain   why a job waits, what is free and what is planned, for a person
//! ```
//!
//! Nothing here does I/O or reads a clock, so any replica gives the same answers.

mod estimate;
mod explain;
mod outlook;
mod pass;
mod replay;
mod reserve;
mod search;
mod trace;

pub use estimate::Estimates;
pub use explain::{Explainer, words};
pub use outlook::Outlook;
pub use pass::{Interrupted, Ledger, Seen, schedule};
pub use replay::Replay;
pub use reserve::place_reservation;
pub use trace::{Summary, TraceError, TraceJob, replay_trace};
