//! How old a follower's state may be. Contact with the leader is not enough: it may be catching up.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use berth_storage::lock;

#[derive(Default)]
pub struct Freshness(Mutex<Moments>);

#[derive(Default)]
struct Moments {
    /// The published state holds all that had been committed by then.
    reached: Option<Instant>,
    /// What had been committed by a later moment.
    next: Option<(u64, Instant)>,
}

impl Moments {
    fn settle(&mut self, published: u64) {
        if let Some((_, at)) = self.next.take_if(|(committed, _)| *committed <= published) {
            self.reached = Some(at);
        }
    }
}

impl Freshness {
    /// The leader has just said how far the log is committed.
    pub fn heard(&self, committed: u64, published: u64) {
        let mut moments = lock(&self.0);
        moments.settle(published);
        moments.next.get_or_insert((committed, Instant::now()));
    }

    /// None if the state has not caught up since this replica started.
    pub fn age(&self, published: u64) -> Option<Duration> {
        let mut moments = lock(&self.0);
        moments.settle(published);
        moments.reached.map(|at| at.elapsed())
    }
}
