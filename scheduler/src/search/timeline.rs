//! What is free on one node, or of one licence, from now on. It has no horizon and no rounding.

use berth_proto as pb;
use berth_state::{Amount, Claim, Claims, Holder, JobId, Time};

/// Whose eyes a timeline is drawn for.
#[derive(Clone, Copy)]
pub struct Viewer<'a> {
    pub now: Time,
    /// Jobs whose claims do not bind the viewer, ascending.
    pub ignored: &'a [JobId],
    pub uid: Option<u32>,
    /// The viewer shares nodes only with its own user's jobs.
    pub keeps_others_off: bool,
    /// The advance reservation that the viewer runs in.
    pub inside: Option<&'a pb::Reservation>,
    /// How long an advance reservation's jobs may take to leave once it is over.
    pub wind_down_s: u32,
}

/// A job that should have left by now is expected to within a minute. A whole minute, so that the plan
/// does not change with every pass.
fn overdue_until(now: Time) -> Time {
    Time((now.0.div_euclid(60_000) + 1) * 60_000)
}

#[derive(Clone, Copy)]
struct Edge {
    at: Time,
    begins: bool,
    /// It counts against the viewer's reservation as well as against the node.
    is_inside: bool,
    amount: Amount,
}

/// Kept between nodes, for the sake of its buffers.
#[derive(Default)]
pub struct Timeline {
    edges: Vec<Edge>,
    /// What is free from each time until the next. The first is now.
    steps: Vec<(Time, Amount)>,
    /// The steps at which something is taken.
    drops: Vec<(Time, Amount)>,
}

impl Viewer<'_> {
    /// Whether one of the two will not share a node with the other's user.
    pub fn is_shut_out_by(&self, claim: &Claim) -> bool {
        matches!(claim.holder, Holder::Job { uid, keeps_others_off, .. } if (keeps_others_off || self.keeps_others_off) && self.uid != Some(uid))
    }

    /// When and how much a claim takes from the viewer, and whether from the viewer's reservation.
    fn sees(
        &self,
        claim: &Claim,
        is_running: bool,
        total: Amount,
        all: &Claims,
    ) -> Option<(Time, Time, Amount, bool)> {
        let is_own = |name: &str| self.inside.is_some_and(|own| own.name == name);
        match &claim.holder {
            Holder::Reservation(name) if is_own(name) || self.inside.is_some_and(|own| own.maintenance) => {
                None
            }
            Holder::Reservation(_) => {
                Some((claim.from, claim.until.plus_s(self.wind_down_s), claim.amount, false))
            }
            Holder::Job { id, .. } if self.ignored.binary_search(id).is_ok() => None,
            Holder::Job { inside, .. } => {
                let until =
                    if is_running && claim.until <= self.now { overdue_until(self.now) } else { claim.until };
                if self.is_shut_out_by(claim) {
                    return Some((claim.from, until, total, false));
                }
                let Some(name) = inside.as_ref().filter(|name| !is_own(name)) else {
                    return Some((claim.from, until, claim.amount, inside.is_some()));
                };
                // Until another reservation ends, its jobs take nothing that it has not taken already.
                let host = all
                    .promised
                    .iter()
                    .find(|other| matches!(&other.holder, Holder::Reservation(n) if n == name));
                let from = host
                    .filter(|_| !self.inside.is_some_and(|own| own.maintenance))
                    .map(|host| host.until.plus_s(self.wind_down_s));
                is_running.then_some((from.unwrap_or(claim.from), until, claim.amount, false))
            }
        }
    }
}

impl Timeline {
    pub fn draw(&mut self, total: Amount, claims: &Claims, viewer: &Viewer) {
        self.draw_through(Time::NEVER, total, claims, viewer);
    }

    /// Leaves out what happens after `last`.
    pub fn draw_through(&mut self, last: Time, total: Amount, claims: &Claims, viewer: &Viewer) {
        let mut taken = [Amount::default(); 2];
        self.gather(last, total, claims, viewer, &mut taken);
        let own = viewer.inside.map(|own| {
            let is_own =
                |claim: &&Claim| matches!(&claim.holder, Holder::Reservation(name) if **name == *own.name);
            let amount =
                claims.promised.iter().find(is_own).map_or_else(Amount::default, |claim| claim.amount);
            (Time(own.start_ms)..Time(own.end_ms), amount)
        });
        for at in own.iter().flat_map(|(span, _)| [span.start, span.end]).filter(|&at| at > viewer.now) {
            self.edges.push(Edge { at, begins: false, is_inside: false, amount: Amount::default() });
        }
        if !self.edges.is_sorted_by_key(|edge| edge.at) {
            self.edges.sort_by_key(|edge| edge.at);
        }
        let free = |at: Time, [all, inside]: [Amount; 2]| match &own {
            None => total - all,
            Some((span, amount)) if span.contains(&at) || (at == Time::NEVER && span.end == at) => {
                (total - all).least(*amount - inside)
            }
            Some(_) => Amount::default(),
        };

        self.steps.clear();
        self.drops.clear();
        let mut last = free(viewer.now, taken);
        self.steps.push((viewer.now, last));
        for edges in self.edges.chunk_by(|a, b| a.at == b.at) {
            for edge in edges {
                for sum in &mut taken[..=usize::from(edge.is_inside)] {
                    *sum = if edge.begins { *sum + edge.amount } else { *sum - edge.amount };
                }
            }
            let step = (edges[0].at, free(edges[0].at, taken));
            if !step.1.covers(last) {
                self.drops.push(step);
            }
            self.steps.push(step);
            last = step.1;
        }
    }

    /// Adds up what is taken now, and lists when that changes.
    fn gather(
        &mut self,
        last: Time,
        total: Amount,
        claims: &Claims,
        viewer: &Viewer,
        taken: &mut [Amount; 2],
    ) {
        self.edges.clear();
        let all = claims
            .running
            .iter()
            .map(|claim| (claim, true))
            .chain(claims.promised.iter().map(|claim| (claim, false)));
        for (claim, is_running) in all.filter(|(claim, _)| claim.from <= last) {
            let Some((from, until, amount, is_inside)) = viewer.sees(claim, is_running, total, claims) else {
                continue;
            };
            if until <= from.max(viewer.now) {
                continue;
            }
            if from > viewer.now {
                self.edges.push(Edge { at: from, begins: true, is_inside, amount });
            } else {
                taken[..=usize::from(is_inside)].iter_mut().for_each(|sum| *sum = *sum + amount);
            }
            // A job with no time limit ends some day, which `Time::NEVER` stands for. A reservation need not.
            if until <= last && (until != Time::NEVER || claim.job().is_some()) {
                self.edges.push(Edge { at: until, begins: false, is_inside, amount });
            }
        }
    }

    /// What stays free for all of that time.
    pub fn free_over(&self, from: Time, until: Time) -> Amount {
        let at_first = self.steps[..self.steps.partition_point(|step| step.0 <= from)].last();
        let later = &self.drops[self.drops.partition_point(|drop| drop.0 <= from)..];
        let during = later.iter().take_while(|drop| drop.0 < until);
        during.fold(at_first.map_or_else(Amount::default, |step| step.1), |free, drop| free.least(drop.1))
    }

    /// In order, the starting times at which what stays free for `span_ms` may change.
    pub fn turning_points(&self, span_ms: u64, points: &mut Vec<Time>) {
        points.clear();
        points.extend(self.steps.iter().map(|step| step.0));
        let Some(&now) = points.first().filter(|_| !self.drops.is_empty()) else { return };
        let too_late =
            self.drops.iter().map(|drop| Time(drop.0.0.saturating_sub_unsigned(span_ms)).plus_ms(1));
        points.extend(too_late.filter(|&point| point > now));
        points.sort_unstable();
        points.dedup();
    }
}
