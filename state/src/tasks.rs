//! Sets of array indexes, kept as runs so that a million tasks cost no more than one.

use berth_proto::Run;
use imbl::OrdMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskSet {
    /// By first index. The spans of runs never overlap, and a run of one has step 1.
    runs: OrdMap<u32, Run>,
    len: u64,
}

/// The run from `first` that goes no further than `bound`.
fn run(first: u32, bound: u32, step: u32) -> Run {
    let last = bound - (bound - first) % step;
    Run { first, last, step: if first == last { 1 } else { step } }
}

fn count(run: &Run) -> u64 {
    u64::from((run.last - run.first) / run.step) + 1
}

fn holds(run: &Run, task: u32) -> bool {
    (run.first..=run.last).contains(&task) && (task - run.first).is_multiple_of(run.step)
}

fn members(run: Run) -> impl Iterator<Item = u32> {
    (run.first..=run.last).step_by(run.step as usize)
}

impl TaskSet {
    pub fn single(task: u32) -> Self {
        let mut set = Self::default();
        set.put(run(task, task, 1));
        set
    }

    /// `None` unless the runs ascend without overlapping. A step of zero is read as one.
    pub fn from_runs(runs: &[Run]) -> Option<Self> {
        let mut set = Self::default();
        for given in runs {
            if given.first > given.last || set.last().is_some_and(|last| last >= given.first) {
                return None;
            }
            set.put(run(given.first, given.last, given.step.max(1)));
        }
        Some(set)
    }

    pub fn runs(&self) -> impl Iterator<Item = Run> {
        self.runs.values().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.runs().flat_map(members)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Into how many pieces the set could cut another: one for each run, or each member of one with gaps.
    pub fn pieces(&self) -> u64 {
        self.runs().map(|run| if run.step == 1 { 1 } else { count(&run) }).sum()
    }

    pub(crate) fn run_count(&self) -> usize {
        self.runs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<u32> {
        self.runs.get_min().map(|(_, run)| run.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.runs.get_max().map(|(_, run)| run.last)
    }

    pub fn contains(&self, task: u32) -> bool {
        self.runs.get_prev(&task).is_some_and(|(_, run)| holds(run, task))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        // `take` walks its argument.
        let (many, few) = if self.runs.len() < other.runs.len() { (other, self) } else { (self, other) };
        many.clone().take(few)
    }

    /// Removes and returns the tasks that `wanted` also has.
    pub fn take(&mut self, wanted: &Self) -> Self {
        let mut taken = Self::default();
        for want in wanted.runs() {
            for have in self.remove_span(want.first, want.last) {
                let aligned = have.first == have.last || have.step.is_multiple_of(want.step);
                if aligned {
                    if holds(&want, have.first) { &mut taken } else { &mut *self }.join(have);
                    continue;
                }
                // Either run may be huge, so walk the one with fewer members here.
                if have.step >= want.step {
                    for task in members(have) {
                        if holds(&want, task) { &mut taken } else { &mut *self }.join(run(task, task, 1));
                    }
                    continue;
                }
                self.join(have);
                let skipped = (have.first - want.first).div_ceil(want.step);
                let first = want
                    .first
                    .checked_add(skipped.saturating_mul(want.step))
                    .filter(|&first| first <= have.last);
                for task in first.into_iter().flat_map(|first| members(run(first, have.last, want.step))) {
                    self.remove_span(task, task).into_iter().for_each(|one| taken.join(one));
                }
            }
        }
        taken
    }

    pub fn add(&mut self, other: &Self) {
        for new in other.runs() {
            let old = self.remove_span(new.first, new.last);
            if old.is_empty() || new.step == 1 {
                self.join(new);
                continue;
            }
            old.into_iter().for_each(|old| self.put(old));
            for task in members(new) {
                self.remove_span(task, task);
                self.join(run(task, task, 1));
            }
        }
    }

    fn put(&mut self, run: Run) {
        self.len += count(&run);
        self.runs.insert(run.first, run);
    }

    fn remove(&mut self, run: Run) {
        self.len -= count(&run);
        self.runs.remove(&run.first);
    }

    /// Puts a run into a span that holds nothing, merged with the neighbours that it touches.
    fn join(&mut self, mut new: Run) {
        if new.step == 1 {
            let before = self.runs.get_prev(&new.first).map(|(_, run)| *run);
            if let Some(before) = before.filter(|run| run.step == 1 && run.last + 1 == new.first) {
                self.remove(before);
                new.first = before.first;
            }
            let after = new.last.checked_add(1).and_then(|next| self.runs.get(&next)).copied();
            if let Some(after) = after.filter(|run| run.step == 1) {
                self.remove(after);
                new.last = after.last;
            }
        }
        self.put(new);
    }

    /// Removes and returns everything from `first` to `last`.
    fn remove_span(&mut self, first: u32, last: u32) -> Vec<Run> {
        self.cut_before(first);
        if let Some(next) = last.checked_add(1) {
            self.cut_before(next);
        }
        let inside: Vec<Run> = self.runs.range(first..=last).map(|(_, run)| *run).collect();
        inside.iter().for_each(|&run| self.remove(run));
        inside
    }

    fn cut_before(&mut self, task: u32) {
        let Some((_, &whole)) = self.runs.get_prev(&task) else { return };
        if whole.first < task && task <= whole.last {
            let head = run(whole.first, task - 1, whole.step);
            self.remove(whole);
            self.put(head);
            self.put(run(head.last + whole.step, whole.last, whole.step));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn random(rng: &mut fastrand::Rng, base: u32) -> (TaskSet, BTreeSet<u32>) {
        let (mut runs, mut next) = (Vec::new(), 0);
        while next < 50 {
            let first = next + rng.u32(0..6);
            let last = first + rng.u32(0..20);
            runs.push(Run { first: base + first, last: base + last.min(60), step: rng.u32(1..5) });
            next = last + 1;
        }
        (TaskSet::from_runs(&runs).unwrap(), runs.into_iter().flat_map(members).collect())
    }

    #[test]
    fn behaves_as_a_plain_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        for base in [0, u32::MAX - 60] {
            let (mut set, mut plain) = random(&mut rng, base);
            for _ in 0..1000 {
                let (other, other_plain) = random(&mut rng, base);
                let common = &plain & &other_plain;
                assert!(set.intersection(&other).iter().eq(common.iter().copied()));
                if rng.bool() {
                    assert!(set.take(&other).iter().eq(common));
                    plain = &plain - &other_plain;
                } else {
                    set.add(&other);
                    plain = &plain | &other_plain;
                }
                assert!(set.iter().eq(plain.iter().copied()));
                assert_eq!(set.len(), plain.len() as u64);
                assert!((base..=base + 60).all(|task| set.contains(task) == plain.contains(&task)));
                assert_eq!(TaskSet::from_runs(&set.runs().collect::<Vec<_>>()).as_ref(), Some(&set));
            }
        }
    }

    #[test]
    fn cost_follows_the_sparser_set() {
        let every = |step| TaskSet::from_runs(&[Run { first: 0, last: 4_000_000_000, step }]).unwrap();
        let mut dense = every(1);
        dense.add(&every(1_000_000_000));
        assert_eq!((dense.take(&every(1_000_000_000)).len(), dense.run_count()), (5, 4));
    }

    #[test]
    fn refuses_runs_out_of_order() {
        let run = |first, last| Run { first, last, step: 1 };
        assert_eq!(TaskSet::from_runs(&[run(5, 1)]), None);
        assert_eq!(TaskSet::from_runs(&[run(1, 5), run(5, 6)]), None);
    }
}
