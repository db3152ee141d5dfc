//! Use and waiting over time, as this replica has seen them since it started. They are totals that name
//! nobody, and they take the same room and time whatever the size of the history.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use berth_proto::JobState;
use berth_raft::Replica;
use berth_state::{State, Time};
use berth_storage::{Position, lock};

/// How far back each ring goes.
pub const SPANS_S: [u32; 3] = [3600, 24 * 3600, 7 * 24 * 3600];
const SLOTS: i64 = 360;
/// Twice in the shortest slot, so that none is missed.
const EVERY: Duration = Duration::from_secs(5);

/// The sums over some samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    pub samples: u64,
    pub cpus: u64,
    pub allocated: u64,
    /// Not allocated, and on a node that takes no jobs.
    pub unavailable: u64,
    pub running: u64,
    pub waiting: u64,
    pub started: u64,
    /// By the jobs that started, since they became eligible.
    pub waited_ms: u64,
}

impl Sums {
    pub fn of(state: &State) -> Self {
        let (running, waiting) = (state.count_in(JobState::Running), state.count_in(JobState::Pending));
        let mut sums = Self { samples: 1, running, waiting, ..Self::default() };
        for (id, node) in state.nodes() {
            let cpus = state.site().capacity(id).cpus;
            sums.cpus += u64::from(cpus);
            sums.allocated += u64::from(node.used.cpus);
            sums.unavailable +=
                if node.takes_jobs() { 0 } else { u64::from(cpus.saturating_sub(node.used.cpus)) };
        }
        sums
    }

    fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.cpus += other.cpus;
        self.allocated += other.allocated;
        self.unavailable += other.unavailable;
        self.running += other.running;
        self.waiting += other.waiting;
        self.started += other.started;
        self.waited_ms += other.waited_ms;
    }
}

/// Slots that had a sample, oldest first, each with the time at which it begins.
pub struct Series {
    pub slot_ms: i64,
    pub slots: Vec<(Time, Sums)>,
}

#[derive(Default)]
pub struct Samples(Mutex<[VecDeque<(Time, Sums)>; SPANS_S.len()]>);

fn slot_ms(ring: usize) -> i64 {
    i64::from(SPANS_S[ring]) * 1000 / SLOTS
}

impl Samples {
    fn record(&self, now: Time, sample: Sums) {
        for (at, ring) in lock(&self.0).iter_mut().enumerate() {
            let start = Time(now.0 - now.0.rem_euclid(slot_ms(at)));
            match ring.back_mut().filter(|(last, _)| *last >= start) {
                Some((_, sums)) => sums.add(sample),
                None => ring.push_back((start, sample)),
            }
            while ring.front().is_some_and(|(first, _)| first.plus_s(SPANS_S[at]) <= start) {
                ring.pop_front();
            }
        }
    }

    /// `ring` is a place in `SPANS_S`.
    pub fn series(&self, ring: usize) -> Series {
        Series { slot_ms: slot_ms(ring), slots: lock(&self.0)[ring].iter().copied().collect() }
    }

    pub async fn keep_taking(&self, replica: &Replica) -> Infallible {
        let mut last = (replica.published().index, replica.now());
        loop {
            let at = replica.published();
            // Without a leader the state may be old, and a gap is truer than a flat line.
            if replica.leader().is_some() && at.state.is_configured() {
                let mut sample = Sums::of(&at.state);
                count_starts(replica, last, at.index, &mut sample);
                self.record(replica.now(), sample);
                last = (at.index, last.1.max(at.state.time()));
            }
            drop(at);
            tokio::time::sleep(EVERY).await;
        }
    }
}

/// A job that is resumed runs again too, but keeps its earlier start.
fn count_starts(replica: &Replica, (index, time): (u64, Time), through: u64, sample: &mut Sums) {
    let position = Position::after_entry(index);
    let entries =
        replica.storage().machine.publications().feed().since(position, through).unwrap_or_default();
    for (_, job) in entries.iter().flat_map(|entry| entry.after(position)) {
        if let Some(start) = job.start.filter(|&start| job.state == JobState::Running && start >= time) {
            sample.started += 1;
            sample.waited_ms += start.ms_since(job.eligible.unwrap_or(job.submit));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ring_keeps_its_span_and_no_more() {
        let (samples, one) = (Samples::default(), Sums { samples: 1, running: 3, ..Sums::default() });
        (0..2 * 24 * 720).for_each(|n| samples.record(Time(n * 5000), one));
        assert_eq!([0, 1, 2].map(|ring| samples.series(ring).slots.len()), [360, 360, 103]);
        assert_eq!(
            samples.series(0).slots[0],
            (Time(47 * 3_600_000), Sums { samples: 2, running: 6, ..one })
        );

        samples.record(Time(0), one);
        assert_eq!(samples.series(0).slots[359].1.samples, 3);
        samples.record(Time(50 * 3_600_000), one);
        assert_eq!(samples.series(0).slots.len(), 1);
    }
}
