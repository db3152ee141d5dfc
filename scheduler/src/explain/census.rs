//! What each node lacks for one job.

use std::collections::BTreeMap;

use berth_state::{Amount, Claim, Fit, Holder, Job, JobId, Lack, Line, NodeId, State, Time};

use crate::outlook::fits_in;
use crate::search::{Promise, Search, Timeline, overlooked_by};

/// A node is counted under the first of these that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Unavailable,
    Unsuitable,
    Reserved,
    Exclusive,
    Cpu,
    Memory,
    Gpu,
    Planned,
    Fits,
}

impl Cause {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unavailable => "unavailable",
            Self::Unsuitable => "unsuitable",
            Self::Reserved => "reserved",
            Self::Exclusive => "exclusive",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Gpu => "gpu",
            Self::Planned => "planned",
            Self::Fits => "fits",
        }
    }
}

pub type Census = BTreeMap<Cause, Vec<NodeId>>;

/// Whether a running job has its nodes whole.
pub fn has_whole_nodes(state: &State, job: &Job) -> bool {
    let partition = job.partitions().first().and_then(|name| state.site().partition_named(name));
    job.resources().exclusive || partition.is_some_and(|partition| partition.def.exclusive)
}

/// The jobs whose firm reservations do not bind this one.
pub fn overlooked(state: &State, promises: &[Promise], job: &Job, fit: &Fit) -> Vec<JobId> {
    let class = Line::of(state.policy(), job).class(state.site(), state.policy(), fit.shape.partition);
    overlooked_by(promises, class, Some(job.id))
}

/// The nodes, as a job that would start now and leave by `until` sees them.
pub struct View<'a> {
    pub search: Search<'a>,
    pub until: Time,
}

impl<'a> View<'a> {
    pub fn new(
        state: &'a State,
        now: Time,
        job: &Job,
        fit: &'a Fit,
        overlooked: &'a [JobId],
    ) -> Option<Self> {
        let search = Search::new(state, now, fit, Some(job.owner.uid), overlooked)?;
        Some(Self { until: search.until(now, job.least_time_s()).max(now.plus_ms(1)), search })
    }

    /// What the job could have of a node if only some of the claims on it counted.
    fn free_beside(&self, node: NodeId, counts: impl Fn(&Claim, bool) -> bool) -> Amount {
        let (state, viewer) = (self.search.state, &self.search.viewer);
        let mut claims = state.node(node).map(|node| (*node.claims).clone()).unwrap_or_default();
        claims.running.retain(|claim| counts(claim, true));
        claims.promised.retain(|claim| counts(claim, false));
        let mut timeline = Timeline::default();
        timeline.draw(state.site().capacity(node), &claims, viewer);
        timeline.free_over(viewer.now, self.until)
    }

    /// What the job could have of a node if no job had a firm reservation.
    pub fn unplanned(&self, node: NodeId) -> Amount {
        let free = self.free_beside(node, |claim, is_running| is_running || claim.job().is_none());
        free.least(self.search.state.free_on(node))
    }

    /// What the job could have of a node.
    pub fn free(&self, node: NodeId) -> Amount {
        self.search.free_over(node, self.search.viewer.now, self.until).least(self.search.state.free_on(node))
    }

    /// The running jobs that keep this one off the node, whatever is idle there.
    pub fn exclusive_jobs(&self, node: NodeId) -> impl Iterator<Item = JobId> {
        let state = self.search.state;
        let claims = state.node(node).into_iter().flat_map(|node| &node.claims.running);
        claims.filter_map(move |claim| {
            let job = state.job(claim.job()?)?;
            (has_whole_nodes(state, job) || self.search.viewer.is_shut_out_by(claim)).then_some(job.id)
        })
    }

    /// The firm and advance reservations of others that take some of the node before the job would leave it.
    pub fn promised(&self, node: NodeId) -> impl Iterator<Item = &'a Claim> {
        let viewer = &self.search.viewer;
        let claims = self.search.state.node(node).into_iter().flat_map(|node| &node.claims.promised);
        claims.filter(|claim| claim.from < self.until).filter(|claim| match &claim.holder {
            Holder::Job { id, .. } => viewer.ignored.binary_search(id).is_err(),
            Holder::Reservation(name) => viewer.inside.is_none_or(|own| *own.name != **name),
        })
    }

    pub fn cause(&self, node: NodeId) -> Cause {
        let (state, fit, site) = (self.search.state, self.search.fit, self.search.state.site());
        let lack = |free| fit.room(site, node, free).err();
        let shape = &fit.shape;
        let is_passed_over =
            shape.required.len() == shape.max_nodes as usize && shape.required.binary_search(&node).is_err();
        let is_outside = self
            .search
            .viewer
            .inside
            .is_some_and(|own| own.shares.binary_search_by_key(&node.0, |share| share.node).is_err());
        if !state.node(node).is_some_and(|node| node.takes_jobs()) {
            return Cause::Unavailable;
        } else if is_passed_over || is_outside || !fit.suits(site, node) {
            return Cause::Unsuitable;
        } else if lack(self.free(node)).is_none() {
            return Cause::Fits;
        } else if lack(self.free_beside(node, |claim, _| claim.job().is_none())).is_some() {
            return Cause::Reserved;
        } else if self.exclusive_jobs(node).next().is_some() {
            return Cause::Exclusive;
        }
        let lack_now = lack(state.free_on(node));
        match lack_now.or_else(|| lack(self.unplanned(node))) {
            None => Cause::Planned,
            Some(_) if lack_now.is_none() && self.search.viewer.inside.is_none() => Cause::Reserved,
            Some(Lack::Unsuitable) => Cause::Unsuitable,
            Some(Lack::Exclusive) => Cause::Exclusive,
            Some(Lack::Cpu) => Cause::Cpu,
            Some(Lack::Memory) => Cause::Memory,
            Some(Lack::Gres) => Cause::Gpu,
        }
    }

    pub fn census(&self) -> Census {
        let mut census = Census::new();
        let partition = self.search.state.site().partition(self.search.fit.shape.partition);
        for &node in partition.into_iter().flat_map(|partition| &partition.nodes) {
            census.entry(self.cause(node)).or_default().push(node);
        }
        census
    }

    /// What keeps the job as a whole from the nodes: the first obstacle that it would fit without.
    pub fn main_cause(&self, census: &Census) -> Cause {
        let (state, fit, site) = (self.search.state, self.search.fit, self.search.state.site());
        let fits = |free: &dyn Fn(NodeId) -> Amount| fits_in(state, fit, free);
        let left = |node| self.unplanned(node);
        let is = |cause, node| census.get(&cause).is_some_and(|nodes| nodes.binary_search(&node).is_ok());
        let without = |cause| fits(&|node| if is(cause, node) { site.capacity(node) } else { left(node) });
        if !fits(&|node| site.capacity(node)) {
            Cause::Unavailable
        } else if fits(&|node| self.free(node)) {
            Cause::Fits
        } else if fits(&left) {
            Cause::Planned
        } else if fits(&|node| if is(Cause::Reserved, node) { state.free_on(node) } else { left(node) }) {
            Cause::Reserved
        } else if fits(&|node| Amount { memory_mb: site.capacity(node).memory_mb, ..left(node) }) {
            Cause::Memory
        } else if fits(&|node| Amount { cpus: left(node).cpus, ..site.capacity(node) }) {
            Cause::Gpu
        } else if without(Cause::Exclusive) {
            Cause::Exclusive
        } else if !fits(&|node| if is(Cause::Reserved, node) { left(node) } else { site.capacity(node) }) {
            Cause::Reserved
        } else {
            Cause::Cpu
        }
    }
}
