//! Each user's rate of requests. One who is over it waits, and is never refused.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Services;
use crate::meter::Call;

/// For a site that sets none. Far above what one user's commands can send.
const DEFAULT_RATE: u32 = 50_000;
/// A user who has been quiet may make this long's worth of requests at once.
const BURST: Duration = Duration::from_secs(1);
/// Below the time after which a command gives up on an answer, however many of its kind are waiting.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// For each user, when their requests so far would have ended had they come at exactly the rate.
#[derive(Default)]
pub struct Pace(Mutex<HashMap<u32, Instant>>);

impl Pace {
    /// Counts a request, and returns how long it must wait.
    fn charge(&self, uid: u32, rate: u32, now: Instant) -> Duration {
        let cost = Duration::from_secs(1) / if rate == 0 { DEFAULT_RATE } else { rate };
        let mut users = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let paid_until = users.entry(uid).or_insert(now);
        *paid_until = (now.max(*paid_until) + cost).min(now + BURST + LONGEST_WAIT);
        paid_until.saturating_duration_since(now + BURST)
    }
}

impl Services {
    /// Comes first in every call for a user, by whatever protocol it came: counts it, and waits its turn.
    pub(crate) async fn admit(&self, kind: &'static str, uid: u32) -> Call {
        let call = self.meter.begin(kind, uid);
        self.wait_turn(uid).await;
        call
    }

    /// The same, for a call that lasts too long for its time to be worth counting.
    pub(crate) async fn wait_turn(&self, uid: u32) {
        let rate = self.replica.published().state.site().settings.user_request_rate;
        let wait = self.pace.charge(uid, rate, Instant::now());
        if !wait.is_zero() {
            sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_gets_a_burst_and_then_the_rate_and_slows_nobody_else() {
        let (pace, now) = (Pace::default(), Instant::now());
        let waits: Vec<_> = (0..100).map(|_| pace.charge(1, 10, now).as_millis()).collect();
        assert_eq!(waits[..12], [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 100, 200]);
        assert_eq!(waits[99], LONGEST_WAIT.as_millis());
        assert_eq!(pace.charge(2, 10, now), Duration::ZERO);
        assert_eq!(pace.charge(1, 10, now + BURST + LONGEST_WAIT), Duration::ZERO);
    }

    #[test]
    fn by_default_forty_thousand_requests_a_second_never_wait() {
        let (pace, start) = (Pace::default(), Instant::now());
        assert!((0..200_000).all(|n| pace.charge(1, 0, start + n * Duration::from_micros(25)).is_zero()));
    }
}
