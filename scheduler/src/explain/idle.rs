//! Whether idle CPUs can be used, judged by the plainest job there is: one CPU with its usual memory, for a day.

use std::collections::BTreeMap;

use berth_proto::{self as pb, memory::Kind};
use berth_state::{
    Amount, Fit, GPU, Job, Lack, MAX_CPUS_PER_NODE, NodeId, Partition, Shape, Site, State, Time,
};

use super::census::{Cause, View};
use super::words::DAY_S;
use crate::search::Search;

/// Every CPU is active, usable or stranded.
#[derive(Default)]
pub struct Tally {
    pub total: u64,
    pub dedicated: u64,
    pub active: u64,
    pub usable: u64,
    pub stranded: BTreeMap<Cause, u64>,
}

impl Tally {
    /// For a node that no partition can give a job.
    pub fn out_of_reach(site: &Site, id: NodeId) -> Self {
        let total = site.capacity(id).cpus.into();
        Self { total, stranded: [(Cause::Unavailable, total)].into(), ..Self::default() }
    }

    fn strand(&mut self, cause: Cause, cpus: u32) {
        if cpus > 0 {
            *self.stranded.entry(cause).or_default() += u64::from(cpus);
        }
    }

    pub fn figures(&self) -> pb::CpuFigures {
        let &Self { total, dedicated, active, usable, .. } = self;
        let stranded =
            self.stranded.iter().map(|(cause, &count)| pb::Count { cause: cause.word().into(), count });
        pb::CpuFigures { total, dedicated, active, usable, stranded: stranded.collect() }
    }
}

/// The partition that a node is judged by, when the reader names none.
pub fn home_of(site: &Site, id: NodeId) -> Option<&Partition> {
    let partitions = site.partitions().iter().filter(|partition| partition.contains(id));
    partitions.min_by_key(|partition| (!partition.starts_jobs(), !partition.def.is_default))
}

/// The CPUs of a node that a job's tasks asked for.
fn active_cpus(state: &State, job: &Job, node: NodeId) -> u32 {
    let Ok(at) = job.shares.binary_search_by_key(&node.0, |share| share.node) else { return 0 };
    let (share, asked) = (&job.shares[at], job.resources());
    let for_gpus = state.site().gpus_in(share).saturating_mul(asked.cpus_per_gpu);
    share.tasks.saturating_mul(asked.cpus_per_task.max(1)).max(for_gpus).min(share.cpus)
}

pub fn free_gpus(state: &State, node: NodeId, free: Amount) -> u64 {
    let kinds = state.site().node(node).into_iter().flat_map(|node| &node.gres);
    kinds.zip(free.gres).filter(|(gres, _)| gres.name == GPU).map(|(_, count)| u64::from(count)).sum()
}

/// As many of the plainest jobs as there is room for, in one partition.
pub struct Yardstick<'a> {
    state: &'a State,
    partition: &'a Partition,
    fit: Fit,
}

impl<'a> Yardstick<'a> {
    pub fn new(state: &'a State, partition: &'a Partition) -> Option<Self> {
        let usual = partition.def.default_memory.or(state.site().settings.default_memory);
        let memory = usual.filter(|memory| matches!(memory.kind, Some(Kind::PerCpuMb(1..))));
        let asked = pb::Resources { tasks: MAX_CPUS_PER_NODE, memory, ..Default::default() };
        let shape = Shape::new(state.site(), partition, &asked).ok()?;
        Some(Self { state, partition, fit: Fit::new(state.site(), shape) })
    }

    pub fn view(&self, now: Time) -> Option<View<'_>> {
        let search = Search::new(self.state, now, &self.fit, None, &[])?;
        Some(View { until: search.until(now, self.partition.def.max_time_s.min(DAY_S)), search })
    }

    pub fn count(&self, view: &View, id: NodeId, tally: &mut Tally) {
        let (state, site, Some(node)) = (self.state, self.state.site(), self.state.node(id)) else { return };
        let (total, dedicated) = (site.capacity(id).cpus, node.used.cpus);
        let active: u32 = state.jobs_on(id).map(|job| active_cpus(state, job, id)).sum();
        tally.total += u64::from(total);
        tally.dedicated += u64::from(dedicated);
        tally.active += u64::from(active);
        tally.strand(Cause::Exclusive, dedicated.saturating_sub(active));

        let mut left = total.saturating_sub(dedicated);
        let mut keep = |cause, cpus: u32| {
            tally.strand(cause, left.saturating_sub(cpus));
            left = left.min(cpus);
        };
        let room = |free| self.fit.room(site, id, free).map(|room| room.tasks);
        let unplanned = view.unplanned(id);
        if !node.takes_jobs() || !self.partition.starts_jobs() {
            keep(Cause::Unavailable, 0);
        } else if view.exclusive_jobs(id).next().is_some() || room(state.free_on(id)) == Err(Lack::Exclusive)
        {
            keep(Cause::Exclusive, 0);
        }
        keep(Cause::Reserved, unplanned.cpus);
        keep(Cause::Memory, room(unplanned).unwrap_or(0));
        keep(Cause::Planned, room(view.free(id)).unwrap_or(0));
        tally.usable += u64::from(left);
    }
}
