//! When the next batch may go to the log. Each costs every replica a sync and a dozen wake-ups, however
//! little it holds, so a busy leader sends fewer and larger ones. A lone writer never waits.

use std::time::Duration;

/// While a batch commits, commands gather in the next. Only a full one does not wait, up to this many.
const FULL_IN_FLIGHT: usize = 3;
/// This many writers in two batches in a row are a sign that more are coming.
const CROWD: usize = 3;
/// For a crowd, the log rests for twice as long as the last commit took, but no longer than this.
const LONGEST_REST: Duration = Duration::from_millis(4);

/// Times count from the start of the term.
#[derive(Default)]
pub struct Pace {
    in_flight: usize,
    sent: Duration,
    writers: usize,
    rests_until: Duration,
    /// The rest ends once most of the crowd is back, so that the others have work while those commit.
    enough: usize,
}

impl Pace {
    /// How long the next batch must wait. `None` is until a commit.
    pub fn wait(&self, now: Duration, is_full: bool, writers: usize) -> Option<Duration> {
        if is_full {
            return (self.in_flight < FULL_IN_FLIGHT).then_some(Duration::ZERO);
        }
        let rest = if writers >= self.enough { Duration::ZERO } else { self.rests_until.saturating_sub(now) };
        (self.in_flight == 0).then_some(rest)
    }

    pub fn sent(&mut self, now: Duration, writers: usize) {
        (self.in_flight, self.sent, self.writers) = (self.in_flight + 1, now, writers);
    }

    pub fn committed(&mut self, now: Duration, writers_waiting: usize) {
        self.in_flight -= 1;
        if self.writers + writers_waiting >= CROWD {
            self.enough = ((self.writers + writers_waiting) * 3).div_ceil(4);
            self.rests_until = now + LONGEST_REST.min(2 * (now - self.sent));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crowd_waits_and_a_full_batch_never_rests() {
        let (mut pace, ms) = (Pace::default(), Duration::from_millis);
        pace.sent(ms(0), 1);
        assert_eq!([pace.wait(ms(0), false, 1), pace.wait(ms(0), true, 1)], [None, Some(ms(0))]);
        pace.committed(ms(1), 1);
        assert_eq!(pace.wait(ms(1), false, 1), Some(ms(0)));

        pace.sent(ms(1), 6);
        pace.committed(ms(200), 2);
        assert_eq!(
            [5, 6].map(|writers| pace.wait(ms(200), false, writers)),
            [Some(LONGEST_REST), Some(ms(0))]
        );
        assert_eq!(pace.wait(ms(200), true, 2), Some(ms(0)));
    }
}
