//! Scheduling decisions, as pure functions of state and time.
//!
//! Nothing here does I/O or reads a clock, so any replica gives the same answers.

mod outlook;
mod pass;

pub use outlook::Outlook;
pub use pass::{Ledger, schedule};
