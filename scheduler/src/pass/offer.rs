//! The best job that a shape has to offer.

use std::collections::BTreeSet;

use berth_proto::Backfill;
use berth_state::{Class, Head, JobId, Line, Queue, Rank, Shape};

use super::{Ledger, Pass};
use crate::search::{Search, fits_at_all, overlooked_by};

/// How many firm reservations a job overlooks, and its owner if some nodes are kept for them.
type Standing = (usize, Option<u32>);

/// A shape, with what this pass has learnt of it.
pub struct Contender {
    pub queue: Queue,
    /// False once it is known to fit nowhere.
    pub may_fit: bool,
    /// The longest runs that could start now. Runs
    /// only get shorter during a pass, so these are bounds, which are worked out again after a miss.
    longest: Vec<(Standing, Option<u32>)>,
    missed_at: Option<u64>,
    dismissed: BTreeSet<Line>,
    /// No time can be found for its jobs, as when the nodes that they need are down.
    pub is_unplannable: bool,
    /// Its lines that have found nothing to preempt.
    pub has_no_victims: BTreeSet<Line>,
}

impl Contender {
    pub fn new(may_fit: bool, queue: Queue) -> Self {
        Self {
            queue,
            may_fit,
            longest: Vec::new(),
            missed_at: None,
            dismissed: BTreeSet::new(),
            is_unplannable: false,
            has_no_victims: BTreeSet::new(),
        }
    }

    pub fn dismiss(&mut self, line: Line) {
        self.dismissed.insert(line);
    }

    /// A job that seemed short enough did not fit, after that many decisions in the pass.
    pub fn missed(&mut self, line: Line, decisions: u64) {
        self.longest.clear();
        // With nothing decided since the runs were last worked out, the same job would be offered for ever.
        if self.missed_at.replace(decisions) == Some(decisions) {
            self.dismiss(line);
        }
    }
}

pub struct Offer {
    pub rank: Rank,
    pub head: Head,
    /// What the job may do if it cannot start now.
    pub may_reserve: bool,
    pub may_preempt: bool,
    /// A job whose firm reservation must yield for this one to be within its limits.
    pub displaces: Option<JobId>,
}

impl<L: Ledger> Pass<'_, L> {
    pub(super) fn offer(&self, contender: &mut Contender) -> Option<Offer> {
        let front = self.front(contender);
        if front.as_ref().is_some_and(|front| front.may_reserve) {
            return front;
        }
        [front, self.backfill(contender)].into_iter().flatten().min_by_key(|offer| offer.rank)
    }

    /// The line's first job, if its limits let it start.
    fn allowed(&self, contender: &Contender, head: &Head) -> Option<Offer> {
        let (state, fit) = (self.state(), &contender.queue.fit);
        let passes = |without: Option<JobId>| {
            let without = without.and_then(|id| state.job(id)).map(|job| &**job);
            state
                .policy()
                .start_block(state.site(), head.line.claimant, fit.shape.partition, &fit.least_tres, without)
                .is_none()
        };
        (!contender.dismissed.contains(&head.line)).then_some(())?;
        let lower = self.promises.iter().take_while(|promise| promise.yields_to(head.class));
        let displaces =
            [None].into_iter().chain(lower.map(|promise| Some(promise.job))).find(|&id| passes(id))?;
        Some(Offer { rank: head.rank, head: *head, may_reserve: false, may_preempt: false, displaces })
    }

    fn may_reserve_in(&self, shape: &Shape, class: Class) -> bool {
        let held = self.lane(shape);
        held.len() < self.state().site().settings.firm_reservations as usize
            || held.first().is_some_and(|weakest| weakest.yields_to(class))
    }

    fn may_preempt_in(&self, shape: &Shape) -> bool {
        let state = self.state();
        state.policy().preempts_at_all(state.site()) && self.lane(shape).len() < super::preempt::MAX_WAITING
    }

    /// False if the shape's jobs can do nothing but start now.
    pub(super) fn may_wait(&self, queue: &Queue) -> bool {
        self.may_reserve_in(&queue.fit.shape, queue.top_class) || self.may_preempt_in(&queue.fit.shape)
    }

    /// The first job, if it need not make do with the gaps in the plan.
    fn front(&self, contender: &Contender) -> Option<Offer> {
        let (state, shape) = (self.state(), &contender.queue.fit.shape);
        if contender.is_unplannable {
            return None;
        }
        self.may_wait(&contender.queue).then_some(())?;
        let preempts = self.may_preempt_in(shape);
        let may_preempt = |head: &Head| {
            preempts
                && !contender.has_no_victims.contains(&head.line)
                && self.could_preempt(head.line.claimant, shape.partition)
        };
        let mut is_first = true;
        for head in state.queues().heads(&contender.queue, false) {
            let (may_reserve, may_preempt) =
                (is_first && self.may_reserve_in(shape, head.class), may_preempt(head));
            if !may_reserve && !may_preempt {
                // The first job that may not reserve speaks for those behind it.
                is_first = false;
                if !preempts {
                    break;
                }
            } else if let Some(offer) = self.allowed(contender, head) {
                return Some(Offer { may_reserve, may_preempt, ..offer });
            }
        }
        None
    }

    /// The best job that is short enough to start now.
    fn backfill(&self, contender: &mut Contender) -> Option<Offer> {
        let (state, queue) = (self.state(), contender.queue.clone());
        let (site, mode) = (state.site(), state.site().settings.backfill());
        contender.may_fit = contender.may_fit && fits_at_all(state, &queue.fit);
        if !contender.may_fit || (mode == Backfill::Off && !self.lane(&queue.fit.shape).is_empty()) {
            return None;
        }
        let shortest_first = mode == Backfill::ShortestFirst;
        let mut best: Option<Offer> = None;
        for head in state.queues().heads(&queue, shortest_first) {
            let bound = if shortest_first { head.rank_by_length() } else { head.rank };
            if best.as_ref().is_some_and(|best| best.rank <= bound) {
                break;
            }
            let longest =
                self.longest_run_s(contender, head).filter(|&longest| head.shortest.least_time_s <= longest);
            let Some((longest, offer)) =
                longest.and_then(|longest| Some((longest, self.allowed(contender, head)?)))
            else {
                continue;
            };
            let ticket = if shortest_first {
                Some(head.shortest)
            } else {
                state.queues().first_within(&queue, head.line, longest)
            };
            let rank = Rank { length: bound.length, ..head.rank_of(site, state.policy(), ticket?) };
            if best.as_ref().is_none_or(|best| rank < best.rank) {
                best = Some(Offer { rank, ..offer });
            }
        }
        best
    }

    fn longest_run_s(&self, contender: &mut Contender, head: &Head) -> Option<u32> {
        let (state, uid) = (self.state(), head.line.claimant.uid);
        let key = (
            self.promises.partition_point(|promise| promise.yields_to(head.class)),
            state.is_tenant(uid).then_some(uid),
        );
        if let Some(&(_, known)) = contender.longest.iter().find(|(other, _)| *other == key) {
            return known;
        }
        let ignored = overlooked_by(&self.promises, head.class, None);
        let search = Search::new(state, self.now, &contender.queue.fit, key.1, &ignored);
        let longest = search.and_then(|search| search.longest_run_s(&self.promises));
        contender.longest.push((key, longest));
        longest
    }
}
