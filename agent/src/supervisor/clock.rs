//! A job's running time, which stands still while it is suspended, and the two things that it triggers.

use std::time::{Duration, Instant};

use berth_proto as pb;

use crate::launcher::time_limit_at;

pub struct Clock {
    /// The start, put off by all the time spent suspended.
    origin: Instant,
    paused_since: Option<Instant>,
    pub limit_s: u32,
}

impl Clock {
    pub fn start(limit_s: u32) -> Self {
        Self { origin: Instant::now(), paused_since: None, limit_s }
    }

    pub fn pause(&mut self, paused: bool) {
        if paused {
            self.paused_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = self.paused_since.take() {
            self.origin += since.elapsed();
        }
    }

    pub fn limit_at(&self) -> Option<Instant> {
        time_limit_at(self.origin, self.limit_s).filter(|_| self.paused_since.is_none())
    }

    pub fn warning_at(&self, warning: &pb::Warning) -> Option<Instant> {
        self.limit_at().map(|_| self.origin + Duration::from_secs(warning.due_s(self.limit_s).into()))
    }
}
