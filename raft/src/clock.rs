//! The cluster's time: the median of the voters' clocks, which a minority of wrong ones cannot move.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use berth_proto::MAX_SKEW_MS;
use berth_state::Time;
use berth_storage::lock;

use crate::peers::Link;

const REFRESH: Duration = Duration::from_secs(3);

/// Each peer's last reading, which runs on by this host's monotonic clock.
#[derive(Default)]
pub struct Clock(Mutex<Readings>);

#[derive(Default)]
struct Readings {
    peers: BTreeMap<u64, (Time, Instant)>,
    /// Until they are known, every peer counts.
    voters: Option<BTreeSet<u64>>,
}

pub fn local() -> Time {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Time(0).plus_ms(since_epoch.as_millis() as u64)
}

impl Clock {
    pub fn observe(&self, peer: u64, clock_ms: i64) {
        lock(&self.0).peers.insert(peer, (Time(clock_ms), Instant::now()));
    }

    pub fn heed(&self, voters: BTreeSet<u64>) {
        lock(&self.0).voters = Some(voters);
    }

    pub fn now(&self) -> Time {
        let Readings { peers, voters } = &*lock(&self.0);
        let heeded = peers.iter().filter(|(id, _)| voters.as_ref().is_none_or(|voters| voters.contains(id)));
        let readings = heeded.map(|(_, (time, at))| time.plus_ms(at.elapsed().as_millis() as u64));
        let mut readings: Vec<Time> = readings.chain([local()]).collect();
        readings.sort_unstable();
        // Of two middle readings the earlier, since the state's time can never be moved back.
        readings[(readings.len() - 1) / 2]
    }
}

/// Keeps one peer's reading fresh, and reports when the peer is lost or its clock is off.
pub async fn follow(link: Link) {
    let (mut reachable, mut skewed) = (false, false);
    loop {
        let answer = link.probe().await;
        if let Ok(reply) = &answer {
            let skew_ms = reply.clock_ms.abs_diff(local().0);
            if skew_ms > MAX_SKEW_MS && !skewed {
                tracing::warn!("the clock of controller {} is {} s from this one's", link.id, skew_ms / 1000);
            }
            skewed = skew_ms > MAX_SKEW_MS;
        } else if reachable {
            tracing::warn!("controller {} does not answer", link.id);
        }
        reachable = answer.is_ok();
        tokio::time::sleep(if reachable { REFRESH } else { REFRESH / 6 }).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: i64 = 3_600_000;

    /// How many hours the cluster's time is ahead of this host's, given how far each peer is.
    fn hours_ahead(peers: &[i64]) -> i64 {
        let clock = Clock::default();
        (1..).zip(peers).for_each(|(id, hours)| clock.observe(id, local().0 + hours * HOUR_MS));
        (clock.now().0 - local().0 + HOUR_MS / 2).div_euclid(HOUR_MS)
    }

    #[test]
    fn a_minority_of_wrong_clocks_is_outvoted() {
        assert_eq!(hours_ahead(&[]), 0);
        assert_eq!(hours_ahead(&[0, 7]), 0);
        assert_eq!(hours_ahead(&[-7, 0]), 0);
        assert_eq!(hours_ahead(&[-7, -7]), -7);
        assert_eq!(hours_ahead(&[9, 0, 0, 8]), 0);
    }

    #[test]
    fn a_tie_never_moves_time_forward() {
        assert_eq!(hours_ahead(&[7]), 0);
        assert_eq!(hours_ahead(&[-7]), -7);
    }
}
