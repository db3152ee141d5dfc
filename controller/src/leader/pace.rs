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
}

impl Pace {
    /// How long the next batch must wait. `None` is until a commit.
    pub fn wait(&self, now: Duration, is_full: bool) -> Option<Duration> {
        if is_full {
            return (self.in_flight < FULL_IN_FLIGHT).then_some(Duration::ZERO);
        }
        (self.in_flight == 0).then(|| self.rests_until.saturating_sub(now))
    }

    pub fn sent(&mut self, now: Duration, writers: usize) {
        (self.in_flight, self.sent, self.writers) = (self.in_flight + 1, now, writers);
    }

    pub fn committed(&mut self, now: Duration, writers_waiting: usize) {
        self.in_flight -= 1;
        if self.writers + writers_waiting >= CROWD {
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
        assert_eq!([pace.wait(ms(0), false), pace.wait(ms(0), true)], [None, Some(ms(0))]);
        pace.committed(ms(1), 1);
        assert_eq!(pace.wait(ms(1), false), Some(ms(0)));

        pace.sent(ms(1), 1);
        pace.committed(ms(200), 2);
        assert_eq!([pace.wait(ms(200), false), pace.wait(ms(200), true)], [Some(LONGEST_REST), Some(ms(0))]);
    }
}
