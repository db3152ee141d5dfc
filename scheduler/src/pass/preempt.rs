//! Choosing the fewest and cheapest jobs to preempt.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_proto::{self as pb, command::Action};
use berth_state::{Amount, Claimant, Class, Fit, Job, JobId, Lack, Line, NodeId, PartitionId, Room, Time};

use super::start::within_limits;
use super::{Interrupted, Ledger, Pass};
use crate::search::{Search, overlooked_by};

/// The most jobs of one partition that wait for their victims at once. Each holds a firm reservation.
pub const MAX_WAITING: usize = 64;
/// With more victims than this, each is not tried again to see if the others would do without it.
const MAX_RECONSIDERED: usize = 32;

/// Lower is cheaper.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// A job that is already on its way out costs nothing.
    is_new: bool,
    class: Class,
    /// The work that would be thrown away.
    cpu_ms: u64,
    youngest: Reverse<JobId>,
}

struct Victim {
    cost: Cost,
    gone_by: Time,
}

type Victims = BTreeMap<JobId, Victim>;

impl<L: Ledger> Pass<'_, L> {
    pub(super) fn could_preempt(&self, claimant: Claimant, partition: PartitionId) -> bool {
        self.state().policy().could_preempt(self.state().site(), claimant, partition)
    }

    /// True if the job will have room once its victims, old and new, have gone.
    pub(super) fn preempt(&mut self, job: &Job, fit: &Fit, class: Class) -> Result<bool, Interrupted> {
        let victims = self.possible_victims(job, fit);
        let Some(chosen) = self.choose_victims(job, fit, class, &victims) else { return Ok(false) };
        let gone_by = chosen.iter().map(|id| victims[id].gone_by).max().unwrap_or(self.now);
        let new: Vec<_> = chosen.into_iter().filter(|id| victims[id].cost.is_new).collect();
        // Nobody is preempted for a job that would start as soon anyway.
        if new.is_empty() || self.earliest(job, fit, class, gone_by).is_ok() {
            return Ok(true);
        }
        let notice = |victim: JobId| Action::Preempt(pb::Preempt { victim: victim.0, for_job: job.id.0 });
        new.into_iter().try_for_each(|victim| self.decide(notice(victim))).map(|()| true)
    }

    fn possible_victims(&self, job: &Job, fit: &Fit) -> Victims {
        let (state, mut victims) = (self.state(), Victims::new());
        let (site, policy) = (state.site(), state.policy());
        let nodes = site.partition(fit.shape.partition).into_iter().flat_map(|partition| &partition.nodes);
        let on_nodes = nodes.filter(|&&node| fit.suits(site, node)).filter_map(|&node| state.node(node));
        let ids: BTreeSet<JobId> =
            on_nodes.flat_map(|node| &node.claims.running).filter_map(|claim| claim.job()).collect();
        // What a job inside another advance reservation frees stays with that reservation.
        let frees_room = |other: &&Arc<Job>| {
            other.spec.reservation == job.spec.reservation
                || state.reservation(&other.spec.reservation).is_none()
        };
        for other in ids.into_iter().filter_map(|id| state.job(id)).filter(frees_room) {
            let Some(partition) = other.partitions().first().and_then(|name| site.partition_named(name))
            else {
                continue;
            };
            let (by, victim) =
                ((policy.claimant(job), fit.shape.partition), (policy.claimant(other), partition.id));
            let Some(terms) = policy.preemption(site, by, victim) else { continue };
            let is_new = other.eviction.is_none() && other.verdict.is_none();
            let cpus: u64 = other.shares.iter().map(|share| u64::from(share.cpus)).sum();
            let cpu_ms = cpus.saturating_mul(self.now.ms_since(other.start.unwrap_or(self.now)).max(1));
            let class = Line::of(policy, other).class(site, policy, partition.id);
            let at_notice = site.freed_at(self.now, terms.grace_s);
            let gone_by = if is_new { at_notice.min(other.freed_at(site)) } else { other.freed_at(site) };
            victims.insert(
                other.id,
                Victim { cost: Cost { is_new, class, cpu_ms, youngest: Reverse(other.id) }, gone_by },
            );
        }
        victims
    }

    fn choose_victims(&self, job: &Job, fit: &Fit, class: Class, victims: &Victims) -> Option<Vec<JobId>> {
        let (state, now, site) = (self.state(), self.now, self.state().site());
        let overlooked = overlooked_by(&self.promises, class, Some(job.id));
        let without = |gone: &mut dyn Iterator<Item = JobId>| -> Vec<JobId> {
            gone.chain(overlooked.iter().copied()).collect::<BTreeSet<_>>().into_iter().collect()
        };
        let ignored = without(&mut victims.keys().copied());
        let search = Search::new(state, now, fit, Some(job.owner.uid), &ignored)?;
        let until = search.until(victims.values().map(|victim| victim.gone_by).max()?, job.least_time_s());
        let picker = Picker { search: &search, victims };

        // The nodes in order of what each task costs on them.
        let mut priced = Vec::new();
        for &node in &site.partition(fit.shape.partition)?.nodes {
            let free = search.free_over(node, now, until);
            let Ok(room) = fit.room(site, node, free) else { continue };
            let Some(own) = picker.on_node(node, free, room, &BTreeSet::new()) else { continue };
            let new = own.iter().map(|id| victims[id].cost).filter(|cost| cost.is_new);
            priced.push((new.clone().count() as u64 * 1024 / u64::from(room.tasks), new.max(), node, free));
        }
        priced.sort_unstable_by_key(|&(count, dearest, node, _)| (count, dearest, node));
        let free = |node| search.free_over(node, now, until);
        let place = |fit: &Fit| {
            Some(((), fit.place(site, free, priced.iter().map(|&(.., node, free)| (node, free)))?))
        };
        let ((), shares) = within_limits(state, job, fit, place).ok()?;

        let mut chosen = BTreeSet::new();
        for share in &shares {
            let node = NodeId(share.node);
            let gpus = if fit.shape.gpus == 0 { 0 } else { site.gpus_in(share) };
            chosen.extend(picker.on_node(node, free(node), Room { gpus, tasks: share.tasks }, &chosen)?);
        }
        // Nodes were priced one by one, so together fewer victims may do. They must also free the licences.
        let suffices = |gone: &[JobId]| {
            let ignored = without(&mut gone.iter().copied());
            Search::new(state, now, fit, Some(job.owner.uid), &ignored)
                .is_some_and(|search| search.fits_over(now, until))
        };
        let mut chosen: Vec<JobId> = chosen.into_iter().collect();
        chosen.sort_by_key(|id| victims[id].cost);
        suffices(&chosen).then_some(())?;
        for at in (0..chosen.len())
            .rev()
            .filter(|_| shares.len() < fit.shape.max_nodes as usize || shares.len() > 1)
            .take(MAX_RECONSIDERED)
        {
            let spared = chosen.remove(at);
            if !suffices(&chosen) {
                chosen.insert(at, spared);
            }
        }
        Some(chosen)
    }
}

/// Picks victims on one node.
struct Picker<'a> {
    search: &'a Search<'a>,
    victims: &'a Victims,
}

impl Picker<'_> {
    /// The jobs that must go, beside `gone`, for that part of the job to fit. `free` is what the node
    /// has if all possible victims go.
    fn on_node(&self, node: NodeId, free: Amount, part: Room, gone: &BTreeSet<JobId>) -> Option<Vec<JobId>> {
        let (state, fit) = (self.search.state, self.search.fit);
        let claims = state.node(node)?.claims.running.iter();
        let mut staying: Vec<(Cost, JobId, Amount)> = claims
            .filter_map(|claim| {
                let id = claim.job().filter(|id| !gone.contains(id))?;
                let amount = if self.search.viewer.is_shut_out_by(claim) {
                    state.site().capacity(node)
                } else {
                    claim.amount
                };
                Some((self.victims.get(&id)?.cost, id, amount))
            })
            .collect();
        staying.sort_unstable_by_key(|&(cost, ..)| cost);
        let lack = |kept: Amount| fit.take(state.site(), node, free - kept, part).err();
        let mut kept = staying.iter().fold(Amount::default(), |sum, victim| sum + victim.2);
        let mut going = Vec::new();
        while let Some(lacking) = lack(kept) {
            // One that is leaving anyway, else the cheapest that is enough, else the one that frees the most.
            let size = |amount: Amount| match lacking {
                Lack::Memory => amount.memory_mb,
                Lack::Gres => amount.gres.iter().copied().map(u64::from).sum(),
                _ => amount.cpus.into(),
            };
            let enough =
                staying.iter().position(|victim| !victim.0.is_new || lack(kept - victim.2).is_none());
            let largest = || (0..staying.len()).max_by_key(|&at| (size(staying[at].2), Reverse(at)));
            let victim = staying.remove(enough.or_else(largest)?);
            kept = kept - victim.2;
            going.push(victim);
        }
        going.sort_unstable_by_key(|&(cost, ..)| Reverse(cost));
        going.retain(|victim| {
            let is_needed = lack(kept + victim.2).is_some();
            kept = if is_needed { kept } else { kept + victim.2 };
            is_needed
        });
        Some(going.into_iter().map(|victim| victim.1).collect())
    }
}
