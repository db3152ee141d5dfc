//! One pass over the whole queue.
//!
//! Partitions take their turns by tier. In each tier, jobs with firm reservations start or move earlier
//! (`firm`). Then every shape offers its best job (`offer`), and the best of those starts, gets a
//! reservation or preempts (`preempt`), until no shape has any to offer. Each decision is applied at once,
//! so the next one sees it.

mod firm;
mod offer;
mod preempt;
mod start;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};
use std::sync::Arc;

use berth_proto::command::Action;
use berth_state::{Mark, PartitionId, Queue, Rank, Release, State, Time};

use self::offer::{Contender, Offer};
use crate::search::{Promise, promises};

/// Reservations that keep unsettling each other are left for the next event after this many rounds.
const MAX_ROUNDS: u32 = 8;

/// The state that a pass reads, and where its decisions go.
pub trait Ledger {
    fn state(&self) -> &State;

    /// Applies a decision, at the time that the pass was given.
    fn decide(&mut self, action: Action) -> Result<(), Interrupted>;
}

/// The ledger takes no more decisions for now.
#[derive(Debug)]
pub struct Interrupted;

/// What the last pass saw, so that the next looks only at what has changed. The default has seen nothing.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    mark: Option<Mark>,
    wake: Option<Time>,
    /// The queues whose shapes fitted nowhere. That stays so until a node that suits them is released.
    misses: HashSet<u64>,
}

impl Seen {
    /// When a pass is due although nothing else happens: at the start of a reservation of either kind.
    pub fn wake(&self) -> Option<Time> {
        self.wake
    }

    fn scope(&self, state: &State, now: Time) -> Option<Scope> {
        let (news, mark) =
            (&state.queues().news, self.mark.filter(|_| self.wake.is_none_or(|wake| now < wake)));
        match mark.and_then(|mark| Some((mark, news.releases_since(mark)?))) {
            None => Some(Scope::Everything),
            Some((mark, _)) if mark == news.mark() => None,
            Some((mark, releases)) if releases.is_empty() => Some(Scope::ArrivalsSince(mark.arrivals)),
            Some((_, releases)) => Some(Scope::Releases(releases)),
        }
    }
}

enum Scope {
    Everything,
    /// Jobs have left these nodes, and others may have arrived.
    Releases(Vec<Release>),
    /// Nothing has come free: only the shapes that jobs have arrived in need a look.
    ArrivalsSince(u64),
}

/// Starts every job that can start without delaying a firm reservation, and keeps those up to date.
pub fn schedule(ledger: &mut impl Ledger, now: Time, seen: &mut Seen) -> Result<(), Interrupted> {
    let mut rounds = 0;
    while let Some(scope) = seen.scope(ledger.state(), now) {
        let arrivals = ledger.state().queues().news.mark().arrivals;
        let mut pass = Pass::new(ledger, now, scope, std::mem::take(seen).misses);
        pass.run()?;
        rounds += u32::from(pass.is_unsettled);
        if !pass.is_unsettled || rounds >= MAX_ROUNDS {
            let state = pass.state();
            let advance = state.reservations().map(|reservation| Time(reservation.start_ms));
            let starts = pass.promises.iter().filter_map(|promise| promise.start).chain(advance);
            // What the pass itself let into the queues is still news.
            let mut mark = state.queues().news.mark();
            mark.arrivals = arrivals;
            *seen = Seen { mark: Some(mark), wake: starts.filter(|&at| at > now).min(), misses: pass.misses };
        }
    }
    Ok(())
}

/// Jobs compete for firm reservations within a partition, and there apart within each advance reservation.
type Lane = (PartitionId, Arc<str>);

struct Pass<'a, L> {
    ledger: &'a mut L,
    now: Time,
    scope: Scope,
    misses: HashSet<u64>,
    promises: Vec<Promise>,
    /// Each lane's firm reservations, the one that would yield first in front.
    lanes: BTreeMap<Lane, Vec<Promise>>,
    /// Reservations have changed in a way that jobs already looked at could gain or lose by.
    is_unsettled: bool,
    decisions: u64,
}

impl<'a, L: Ledger> Pass<'a, L> {
    fn new(ledger: &'a mut L, now: Time, scope: Scope, mut misses: HashSet<u64>) -> Self {
        // Entries for queues that are gone are dropped along with the rest.
        if matches!(scope, Scope::Everything) || misses.len() > 2 * ledger.state().queues().iter().len() {
            misses.clear();
        }
        let mut pass = Self {
            ledger,
            now,
            scope,
            misses,
            promises: Vec::new(),
            lanes: BTreeMap::new(),
            is_unsettled: false,
            decisions: 0,
        };
        pass.review_promises();
        pass
    }

    fn state(&self) -> &State {
        self.ledger.state()
    }

    fn decide(&mut self, action: Action) -> Result<(), Interrupted> {
        self.decisions += 1;
        self.ledger.decide(action)
    }

    fn review_promises(&mut self) {
        let state = self.ledger.state();
        self.promises = promises(state);
        self.lanes.clear();
        for &promise in &self.promises {
            let Some(job) = state.job(promise.job) else { continue };
            let partition = job.firm.as_ref().and_then(|firm| state.site().partition_named(&firm.partition));
            if let Some(partition) = partition {
                self.lanes
                    .entry((partition.id, job.spec.reservation.as_str().into()))
                    .or_default()
                    .push(promise);
            }
        }
    }

    fn run(&mut self) -> Result<(), Interrupted> {
        let tiers: BTreeSet<u32> =
            self.state().site().partitions().iter().map(|p| p.def.priority_tier).collect();
        for tier in tiers.into_iter().rev() {
            if !matches!(self.scope, Scope::ArrivalsSince(_)) {
                self.tend_promises(tier)?;
            }
            self.serve(tier)?;
        }
        Ok(())
    }

    fn needs_a_look(&self, queue: &Queue, tier: u32) -> bool {
        let partition = self.state().site().partition(queue.fit.shape.partition);
        !matches!(self.scope, Scope::ArrivalsSince(seen) if queue.touched <= seen)
            && partition
                .is_some_and(|partition| partition.def.priority_tier == tier && partition.starts_jobs())
    }

    fn may_fit(&self, queue: &Queue) -> bool {
        let (state, fit) = (self.state(), &queue.fit);
        let has_room = |release: &Release| {
            fit.take(state.site(), release.node, state.free_on(release.node), fit.least()).is_ok()
        };
        !self.misses.contains(&queue.serial)
            || matches!(&self.scope, Scope::Releases(all) if all.iter().any(has_room))
    }

    /// The shape's best offer, with a note for later passes of whether it fitted anywhere.
    fn next_offer(&mut self, contender: &mut Contender) -> Option<Offer> {
        let may_fit = contender.may_fit;
        let offer = self.offer(contender);
        if may_fit {
            let serial = contender.queue.serial;
            if contender.may_fit {
                self.misses.remove(&serial)
            } else {
                self.misses.insert(serial)
            };
        }
        offer
    }

    fn serve(&mut self, tier: u32) -> Result<(), Interrupted> {
        let all = self.state().queues().clone();
        // A job that ranks the same in several shapes gets the first of them.
        let mut queues = Vec::from_iter(all.iter().zip(0_usize..));
        queues.retain(|(queue, _)| {
            self.needs_a_look(queue, tier) && (self.may_fit(queue) || self.may_wait(queue))
        });
        // No offer ranks ahead of its shape's first job. So a shape is looked at only once those ahead of it
        // have had their turn, by when there is seldom any room left to look for.
        queues.sort_unstable_by_key(|(queue, _)| Reverse(queue.first));
        let (mut contenders, mut best) = (Vec::new(), BinaryHeap::<Reverse<(Rank, usize, usize)>>::new());
        loop {
            let bound = best.peek().map(|&Reverse((bound, ..))| bound);
            if let Some((queue, place)) =
                queues.pop_if(|(queue, _)| bound.is_none_or(|bound| queue.first <= bound))
            {
                let mut contender = Contender::new(self.may_fit(queue), queue.clone());
                if let Some(offer) = self.next_offer(&mut contender) {
                    best.push(Reverse((offer.rank, place, contenders.len())));
                    contenders.push(contender);
                }
                continue;
            }
            // A shape's offers only get worse as the pass goes on, so an old rank is still a bound.
            let Some(Reverse((bound, place, at))) = best.pop() else { return Ok(()) };
            let contender = &mut contenders[at];
            let Some(offer) = self.next_offer(contender) else { continue };
            let rank = offer.rank;
            if rank <= bound {
                self.accept(contender, offer)?;
            }
            best.push(Reverse((rank, place, at)));
        }
    }

    /// Acts on an offer, or else narrows what the shape offers, so that the pass always moves on.
    fn accept(&mut self, contender: &mut Contender, offer: Offer) -> Result<(), Interrupted> {
        let Some(job) = self.state().job(offer.rank.ticket.job).cloned() else { return Ok(()) };
        let (fit, class) = (contender.queue.fit.clone(), offer.head.class);
        if let Some(loser) = offer.displaces
            && !self.lift_limit(&offer, &job, &fit, loser)?
        {
            contender.dismiss(offer.head.line);
            return Ok(());
        }
        let overlooks = self.promises.first().is_some_and(|lowest| lowest.yields_to(class));
        let has_acted = match self.start_as_preferred(&job, &fit, class) {
            Ok(start) => self.decide(Action::Start(start)).map(|()| true)?,
            Err(start::Miss::Limit) => {
                contender.dismiss(offer.head.line);
                false
            }
            Err(start::Miss::Room) => self.wait(contender, &offer, &job)?,
        };
        self.is_unsettled |= has_acted && overlooks;
        Ok(())
    }
}
