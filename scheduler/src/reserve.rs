//! Finding the nodes of an advance reservation, or else the earliest time at which they could be found.

use berth_proto as pb;
use berth_state::{Amount, Claim, Holder, NodeId, State, Time, threads_per_cpu_core};

use crate::search::{Timeline, Viewer};

/// Fills in what the leader owes the request. What is malformed is left for the state to refuse.
pub fn place_reservation(state: &State, now: Time, request: &mut pb::Reserve) {
    (request.obstacle, request.earliest_ms) = (String::new(), None);
    let Some(reservation) = &mut request.reservation else { return };
    reservation.shares.clear();
    let Ok(nodes) = state.nodes_to_reserve_from(reservation) else { return };
    let finder = Finder { state, now, wanted: reservation, nodes };
    let (start, end) = (Time(reservation.start_ms).max(now), Time(reservation.end_ms));
    let (shares, found) = finder.shares(start, end);
    if found == finder.need() {
        reservation.shares = shares;
        return;
    }
    let unit = if reservation.core_count == 0 { "nodes" } else { "cores" };
    let earliest = finder.earliest(start, end);
    let outlook =
        if earliest.is_some() { "the earliest start that fits is" } else { "no later start fits either" };
    request.obstacle =
        format!("{found} of the {} {unit} are free for all of that time; {outlook}", finder.need());
    request.earliest_ms = earliest.map(|time| time.0);
}

/// Counts in whole nodes, or in cores.
struct Finder<'a> {
    state: &'a State,
    now: Time,
    wanted: &'a pb::Reservation,
    nodes: Vec<NodeId>,
}

impl Finder<'_> {
    fn need(&self) -> u64 {
        let counts = [self.wanted.core_count, self.wanted.node_count];
        counts.into_iter().find(|&count| count != 0).map_or(self.nodes.len() as u64, u64::from)
    }

    /// Firm reservations are left out: they yield to an operator.
    fn draw(&self, node: NodeId, timeline: &mut Timeline) {
        let mut claims = self.state.node(node).map(|node| (*node.claims).clone()).unwrap_or_default();
        let is_own = |name: &str| name == self.wanted.name;
        let is_inside =
            |claim: &Claim| matches!(&claim.holder, Holder::Job { inside: Some(name), .. } if is_own(name));
        claims.running.retain(|claim| !self.wanted.ignore_jobs && !is_inside(claim));
        claims.promised.retain(|claim| {
            !self.wanted.maintenance && matches!(&claim.holder, Holder::Reservation(name) if !is_own(name))
        });
        let viewer = Viewer {
            now: self.now,
            ignored: &[],
            uid: None,
            keeps_others_off: false,
            inside: None,
            wind_down_s: 0,
        };
        timeline.draw(self.state.site().capacity(node), &claims, &viewer);
    }

    fn threads(&self, node: NodeId) -> u32 {
        self.state.site().node(node).map_or(1, threads_per_cpu_core)
    }

    fn units(&self, node: NodeId, free: Amount) -> u64 {
        let units = match self.wanted.core_count {
            0 => u32::from(free.cpus == self.state.site().capacity(node).cpus),
            _ => free.cpus / self.threads(node),
        };
        units.into()
    }

    /// As much as is free, up to what is needed. Nodes that it has already come first, and those that
    /// are promised to a job last.
    fn shares(&self, start: Time, end: Time) -> (Vec<pb::Share>, u64) {
        let (mut timeline, mut options) = (Timeline::default(), Vec::new());
        let old = self.state.reservation(&self.wanted.name).map_or(&[][..], |old| &old.shares);
        for &node in &self.nodes {
            self.draw(node, &mut timeline);
            let free = timeline.free_over(start, end);
            let in_the_way = |claim: &Claim| claim.job().is_some() && claim.from < end && start < claim.until;
            let is_promised =
                self.state.node(node).is_some_and(|node| node.claims.promised.iter().any(in_the_way));
            let is_new = old.binary_search_by_key(&node.0, |share| share.node).is_err();
            options.push((
                is_new,
                is_promised,
                std::cmp::Reverse(self.units(node, free)),
                node,
                free.memory_mb,
            ));
        }
        options.sort_unstable();
        let (mut shares, mut missing) = (Vec::new(), self.need());
        for (.., units, node, free_mb) in options {
            let (taken, total) = (units.0.min(missing), self.state.site().capacity(node));
            let cpus = u32::try_from(taken).unwrap_or(u32::MAX).saturating_mul(self.threads(node));
            let memory_mb = (total.memory_mb / u64::from(total.cpus) * u64::from(cpus)).min(free_mb);
            let amount = if self.wanted.core_count == 0 {
                total
            } else {
                Amount { cpus, memory_mb, ..Amount::default() }
            };
            shares.extend((taken > 0).then(|| amount.to_share(node, 0)));
            missing -= taken;
        }
        shares.sort_unstable_by_key(|share| share.node);
        (shares, self.need() - missing)
    }

    /// On a whole second, since an operator will type it.
    fn earliest(&self, start: Time, end: Time) -> Option<Time> {
        let span_ms = if end == Time::NEVER { u64::MAX } else { end.ms_since(start) + 1000 };
        let (mut timeline, mut points, mut changes) = (Timeline::default(), Vec::new(), Vec::new());
        for &node in &self.nodes {
            self.draw(node, &mut timeline);
            timeline.turning_points(span_ms, &mut points);
            let mut last = 0;
            for &at in &points {
                let units = self.units(node, timeline.free_over(at, at.plus_ms(span_ms)));
                changes.push((at.max(start), units, std::mem::replace(&mut last, units)));
            }
        }
        changes.sort_by_key(|change| change.0);
        let mut sum = 0;
        let first = changes.chunk_by(|a, b| a.0 == b.0).find(|at_once| {
            sum = at_once.iter().fold(sum, |sum, &(_, new, old)| sum + new - old);
            sum >= self.need()
        });
        Some(first?[0].0).filter(|&at| at != Time::NEVER).map(|at| Time(at.plus_ms(999).seconds() * 1000))
    }
}
