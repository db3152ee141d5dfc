//! The next few jobs that a filter names, without finding all the others.

use std::collections::BTreeMap;

use berth_proto as pb;

use crate::index::Key;
use crate::{Job, JobId, Matcher, Phase, State};

/// A filter that passes over this many records is narrower than its users, partitions and states.
const MAX_MISSES: usize = 10_000;

impl State {
    /// The first `count` records after an id that match and that `is_seen` allows, by ascending id.
    pub fn select_after(
        &self,
        after: JobId,
        count: usize,
        filter: &pb::JobFilter,
        is_seen: impl Fn(&Job) -> bool,
    ) -> Vec<&Job> {
        let walked = filter.jobs.is_empty().then(|| self.walk_after(after, count, filter, &is_seen));
        walked.flatten().unwrap_or_else(|| {
            let all = self.select(filter).into_iter().map(|job| &**job);
            all.filter(|job| job.id > after && is_seen(job)).take(count).collect()
        })
    }

    /// Merges the starts of the lists of each user or partition, which ascend by id.
    fn walk_after(
        &self,
        after: JobId,
        count: usize,
        filter: &pb::JobFilter,
        is_seen: impl Fn(&Job) -> bool,
    ) -> Option<Vec<&Job>> {
        let mut keys: Vec<_> = filter.uids.iter().copied().map(Key::User).collect();
        if keys.is_empty() {
            keys = self.partition_keys(filter);
        }
        let (matcher, phases) = (Matcher::new(self, filter), Phase::named_by(filter));
        let (mut found, mut misses) = (BTreeMap::new(), 0);
        for (&key, &phase) in keys.iter().flat_map(|key| phases.iter().map(move |phase| (key, phase))) {
            for id in self.index.find_from(key, phase, after).filter(|&id| id > after) {
                if found.len() == count && found.last_key_value().is_none_or(|(&last, _)| last < id) {
                    break;
                }
                match self.job(id).filter(|job| matcher.matches(job) && is_seen(job)) {
                    Some(job) => drop(found.insert(id, &**job)),
                    None if misses == MAX_MISSES => return None,
                    None => misses += 1,
                }
                if found.len() > count {
                    found.pop_last();
                }
            }
        }
        Some(found.into_values().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{ALICE, BOB, Bench, ask, job_ref, site};

    #[test]
    fn a_page_is_a_slice_of_the_whole_selection() {
        let (mut bench, mut random) = (Bench::new(site(1, 1)), fastrand::Rng::with_seed(1));
        for _ in 0..60 {
            let uid = if random.bool() { ALICE } else { BOB };
            let id = bench.submit(uid, ask());
            if random.bool() {
                bench.cancel(uid, job_ref(id, &[]));
            }
        }
        for _ in 0..200 {
            let mut filter = pb::JobFilter::default();
            filter.uids.extend([ALICE, BOB, BOB].into_iter().filter(|_| random.bool()));
            filter.states.extend(random.bool().then_some(pb::JobState::Cancelled as i32));
            let (after, count) = (JobId(random.u64(..60)), random.usize(1..20));
            let is_seen = |job: &Job| !job.id.0.is_multiple_of(7);
            let all = bench.state.select(&filter).into_iter().map(|job| &**job);
            let expected: Vec<_> = all.filter(|job| job.id > after && is_seen(job)).take(count).collect();
            assert_eq!(bench.state.select_after(after, count, &filter, is_seen), expected);
        }
    }
}
