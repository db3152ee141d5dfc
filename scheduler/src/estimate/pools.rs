//! A coarse model of the cluster, in which placing a job costs one or two steps on a heap.
//!
//! Nodes that are in the same partitions, and alike in having generic resources or not, form one pool of
//! CPUs. A job takes as many as the part of its nodes that it keeps from others, by whichever resource
//! it uses most of. No job starts in a pool before one that was poured in earlier.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use berth_state::{Amount, Fit, Holder, NodeId, State, Time};

use crate::search::Search;

/// Lets a bounded number of jobs through at once.
#[derive(Default)]
pub struct Gate {
    ends: BinaryHeap<Reverse<Time>>,
    opened: Time,
}

impl Gate {
    /// When fewer than `most` are through.
    pub fn opens(&mut self, most: u64) -> Time {
        while self.ends.len() as u64 >= most {
            let Some(Reverse(end)) = self.ends.pop() else { return Time::NEVER };
            self.opened = self.opened.max(end);
        }
        self.opened
    }

    pub fn occupy(&mut self, end: Time) {
        self.ends.push(Reverse(end));
    }
}

#[derive(Default)]
struct Pool {
    cpus: u64,
    free: u64,
    /// Since when `free` has been free.
    clock: Time,
    releases: BinaryHeap<Reverse<(Time, u64)>>,
}

/// What one job of a shape takes.
pub struct Demand {
    pools: Vec<usize>,
    cpus: u64,
    /// How many such jobs the nodes that suit them hold at once.
    pub most_at_once: u64,
    /// Only for a shape that its nodes, rather than its pools, hold back.
    gate: Option<Gate>,
}

pub struct Pools {
    pools: Vec<Pool>,
    /// For each class of node: its pool, and those of its nodes that take jobs.
    classes: Vec<(usize, Vec<NodeId>)>,
}

/// The CPUs that stand for the largest part of a node that `amount` takes of any resource.
fn weight(amount: Amount, total: Amount) -> u64 {
    let part = |used: u64, all: u64| (used.saturating_mul(total.cpus.into())).checked_div(all).unwrap_or(0);
    let gres = amount.gres.into_iter().zip(total.gres).map(|(used, all)| part(used.into(), all.into()));
    gres.fold(part(amount.memory_mb, total.memory_mb).max(amount.cpus.into()), u64::max)
}

impl Pools {
    pub fn new(state: &State, now: Time) -> Self {
        let site = state.site();
        let (mut known, mut this) = (BTreeMap::new(), Self { pools: Vec::new(), classes: Vec::new() });
        this.classes.resize(site.classes().count(), (0, Vec::new()));
        for (id, node) in state.nodes().filter(|(_, node)| node.takes_jobs()) {
            let Some(hardware) = site.hardware(id) else { continue };
            let at = *known.entry((&hardware.partitions, hardware.total.gres[0] != 0)).or_insert_with(|| {
                this.pools.push(Pool { clock: now, ..Pool::default() });
                this.pools.len() - 1
            });
            this.classes[hardware.class].0 = at;
            this.classes[hardware.class].1.push(id);
            let (pool, mut free) = (&mut this.pools[at], u64::from(hardware.total.cpus));
            pool.cpus += free;
            // The jobs that end last first, since they are the ones that keep a node from being empty.
            let reserved = node
                .claims
                .promised
                .iter()
                .filter(|claim| matches!(claim.holder, Holder::Reservation(_)) && claim.from <= now);
            for claim in reserved.chain(node.claims.running.iter().rev()) {
                let taken = weight(claim.amount, hardware.total).min(free);
                free -= taken;
                pool.releases.push(Reverse((claim.until, taken)));
            }
            pool.free += free;
        }
        this
    }

    /// `None` if the nodes that take jobs cannot run the shape.
    pub fn demand(&self, state: &State, now: Time, fit: &Fit) -> Option<Demand> {
        let (site, shape) = (state.site(), &fit.shape);
        site.partition(shape.partition).filter(|partition| partition.starts_jobs())?;
        let suitable = || {
            self.classes.iter().filter(|(_, nodes)| {
                nodes.iter().take(1 + shape.excluded.len()).any(|&node| fit.suits(site, node))
            })
        };
        let nodes = suitable().flat_map(|(_, nodes)| nodes).map(|&node| (node, site.capacity(node)));
        let idle = |node| {
            if state.node(node).is_some_and(|node| node.takes_jobs()) {
                site.capacity(node)
            } else {
                Amount::default()
            }
        };
        let shares = fit.place(site, idle, nodes)?;
        let cpus_of = |node| u64::from(site.capacity(node).cpus);
        // What is left of a node once it holds as many such shares as it can is lost to them too.
        let rounded = |share: &berth_proto::Share| {
            let (node, all) = (NodeId(share.node), cpus_of(NodeId(share.node)));
            all / (all / weight(site.claimed_by(share), site.capacity(node)).clamp(1, all))
        };
        let cpus: u64 = shares.iter().map(rounded).sum();

        let mut pools: Vec<usize> = suitable().map(|&(pool, _)| pool).collect();
        pools.sort_unstable();
        pools.dedup();
        let mut usable: u64 = suitable().map(|(_, nodes)| cpus_of(nodes[0]) * nodes.len() as u64).sum();
        let mut gate = (usable < pools.iter().map(|&pool| self.pools[pool].cpus).sum()).then(Gate::default);
        if let Some(inside) = state.reservation(&shape.reservation) {
            (pools, usable) = (Vec::new(), inside.shares.iter().map(|share| u64::from(share.cpus)).sum());
        } else if !shape.required.is_empty() {
            usable = shares.iter().map(|share| cpus_of(NodeId(share.node))).sum();
        }
        let licenses = shape.licenses.iter().map(|&(id, count)| u64::from(site.license_count(id) / count));
        // The pools know nothing of what keeps these few nodes, or these licences, busy.
        if !shape.reservation.is_empty() || !shape.required.is_empty() || !shape.licenses.is_empty() {
            let opened = Search::new(state, now, fit, None, &[])?.earliest(0, Time::NEVER)?.start;
            gate = Some(Gate { opened, ..Gate::default() });
        }
        Some(Demand { pools, cpus, most_at_once: licenses.fold(usable / cpus, u64::min).max(1), gate })
    }

    /// Adds `count` jobs side by side, and says when they start.
    pub fn pour(&mut self, demand: &mut Demand, count: u64, not_before: Time, length_ms: u64) -> Time {
        let most = demand.most_at_once;
        let allowed = demand
            .gate
            .as_mut()
            .map_or(not_before, |gate| gate.opens((most + 1).saturating_sub(count).max(1)).max(not_before));
        let wanted = demand.cpus.saturating_mul(count);
        while demand.pools.iter().map(|&at| self.pools[at].free).sum::<u64>() < wanted {
            let next =
                demand.pools.iter().filter_map(|&at| Some((self.pools[at].releases.peek()?.0, at))).min();
            let Some(((time, cpus), at)) = next else { break };
            if time == Time::NEVER {
                return time;
            }
            let pool = &mut self.pools[at];
            pool.releases.pop();
            (pool.free, pool.clock) = (pool.free + cpus, pool.clock.max(time));
        }
        demand.pools.sort_by_key(|&at| self.pools[at].clock);
        let parts = |pools: &[Pool]| {
            let take = |missing: &mut u64, &at: &usize| {
                let part = pools[at].free.min(*missing);
                *missing -= part;
                Some((at, part))
            };
            demand.pools.iter().scan(wanted, take).filter(|&(_, part)| part > 0).collect::<Vec<_>>()
        };
        let parts = parts(&self.pools);
        let ready = parts.iter().map(|&(at, _)| self.pools[at].clock).max().unwrap_or(allowed);
        // A job that something else holds back still uses its CPUs some time, and does not hold up the pool.
        for (at, part) in parts {
            self.pools[at].free -= part;
            self.pools[at].releases.push(Reverse((ready.plus_ms(length_ms), part)));
        }
        let start = ready.max(allowed);
        demand
            .gate
            .iter_mut()
            .for_each(|gate| (0..count).for_each(|_| gate.occupy(start.plus_ms(length_ms))));
        start
    }
}
