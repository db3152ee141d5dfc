//! A replica's estimated starts. A small queue's are worked out when asked for, and a large one's in the
//! background, so that no listing waits for them.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use berth_raft::Replica;
use berth_scheduler::Estimates;
use berth_state::{Phase, State, Time};
use berth_storage::Published;

/// Up to this many pending records and nodes together, a pass takes a few milliseconds.
const SMALL: usize = 3000;
/// The state may stand still while jobs overrun, so its estimates age by the clock too.
const FRESH_FOR_MS: u64 = 30_000;
/// The background rests this many times as long as it has worked.
const REST_FACTOR: u32 = 50;
const SHORTEST_REST: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Pass {
    index: u64,
    time: Time,
    estimates: Arc<Estimates>,
}

#[derive(Default)]
pub struct Forecast {
    last: Mutex<Option<Pass>>,
}

fn is_small(state: &State) -> bool {
    let room = SMALL.saturating_sub(state.site().node_count()).max(SMALL / 10);
    state.jobs().len() <= room || state.in_phase(Phase::Pending).nth(room).is_none()
}

impl Forecast {
    fn last(&self) -> Option<Pass> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The estimates of exactly this state. Blocks, unless they are known.
    pub fn exact(&self, at: &Published, now: Time) -> Arc<Estimates> {
        let is_fresh = |pass: &Pass| pass.index == at.index && now.ms_since(pass.time) < FRESH_FOR_MS;
        if let Some(pass) = self.last().filter(is_fresh) {
            return pass.estimates;
        }
        let estimates = Arc::new(Estimates::new(&at.state, now));
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if last.as_ref().is_none_or(|pass| pass.index <= at.index) {
            *last = Some(Pass { index: at.index, time: now, estimates: estimates.clone() });
        }
        estimates
    }

    /// For a large queue, those of the last finished pass.
    pub fn for_listing(&self, at: &Published, now: Time) -> Arc<Estimates> {
        if is_small(&at.state) {
            return self.exact(at, now);
        }
        self.last().map(|pass| pass.estimates).unwrap_or_default()
    }

    /// Keeps a large queue's estimates recent, for as long as it is polled.
    pub async fn keep_recent(self: Arc<Self>, replica: &Replica) -> std::convert::Infallible {
        loop {
            let (forecast, at, now) = (self.clone(), replica.published(), replica.now());
            let refresh = move || {
                let began = Instant::now();
                if forecast.last().is_none_or(|pass| pass.index != at.index) && !is_small(&at.state) {
                    forecast.exact(&at, now);
                }
                began.elapsed()
            };
            let took = tokio::task::spawn_blocking(refresh).await.unwrap_or_default();
            tokio::time::sleep(SHORTEST_REST.max(took * REST_FACTOR)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_state::JobId;
    use berth_state::fixture::{ALICE, Bench, ask, site};

    use super::*;

    #[test]
    fn listings_of_a_large_queue_use_the_last_pass_and_never_make_one() {
        let (mut bench, forecast) = (Bench::new(site(1, 1)), Forecast::default());
        let mut grow = |jobs: usize| {
            let last = (0..jobs).map(|_| bench.submit(ALICE, ask())).last().unwrap();
            Published { state: bench.state.clone(), index: last.0, term: 1, commands: 0 }
        };
        let is_listed = |at: &Published, id| {
            let estimates = forecast.for_listing(at, at.state.time());
            estimates.start_of(at.state.job(JobId(id)).unwrap()).is_some()
        };
        assert!(is_listed(&grow(1), 1));
        let small = grow(1);
        assert!(is_listed(&small, 2));
        let now = small.state.time();
        assert!(Arc::ptr_eq(&forecast.exact(&small, now), &forecast.for_listing(&small, now)));

        let large = grow(SMALL);
        assert!(is_listed(&large, 2) && !is_listed(&large, large.index));
        forecast.exact(&large, now);
        assert!(is_listed(&large, large.index));
    }
}
