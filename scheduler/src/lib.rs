//! Scheduling decisions, as pure functions of state and time.
