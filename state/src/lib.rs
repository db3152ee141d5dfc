//! The replicated state of a cluster, and the commands that change it.
//!
//! [`State::apply`] is deterministic: no I/O, clock, randomness, floats or hash order. It checks each
//! command against the state, so a stale proposal is refused rather than trusted. Everything that can
//! be derived from the jobs (indexes, queues, node load, reference counts) is kept by one function,
//! `State::store`. A restored snapshot builds the largest of those parts in bulk, and tests compare the two.
//!
//! A clone shares its structure with the original, so a replica publishes one after every batch.

mod access;
mod apply;
mod array;
mod claims;
mod content;
pub mod environment;
#[cfg(any(test, feature = "fixture"))]
pub mod fixture;
mod ids;
mod index;
mod job;
mod keys;
mod node;
mod page;
mod policy;
mod queue;
mod reason;
mod refusal;
mod requests;
mod resources;
mod retention;
mod roster;
mod select;
mod sight;
mod site;
mod site_change;
mod snapshot;
mod spec;
mod steps;
mod store;
mod tally;
mod tasks;
#[cfg(test)]
mod tests;
mod tokens;
mod tres;

use std::sync::Arc;

use berth_proto as pb;
use imbl::{OrdMap, OrdSet, Vector};

pub use apply::{Applied, Event, MAX_CONTENT_BYTES, Revival, Revived, SKIPPED_JOB_IDS, StepChange};
pub use array::Array;
pub use claims::{Claim, Claims, Holder};
pub use content::{Contents, Digest};
pub use ids::{JobId, LicenseId, NodeId, PartitionId, Time};
pub use job::{ArrayPart, Job, JobContent, Phase, Tasks, UNFINISHED, warmed};
pub use node::{Node, Offer};
pub use policy::{
    AssociationView, Block, Claimant, DEFAULT_QOS, FACTOR_ONE, Factors, Policy, Preemption, ROOT_ACCOUNT,
    ShareView, Wanted, selects,
};
pub use queue::{Class, Head, Line, Mark, News, Queue, Queues, Rank, Release, TOP_PRIORITY, Ticket};
pub use reason::Reason;
pub use resources::{Amount, Fit, GPU, GRES_KINDS, Lack, Room, Shape, Sharing, features, largest};
pub use roster::Roster;
pub use select::{Matcher, check_references};
pub use sight::Sight;
pub use site::{
    Hardware, MAX_CPUS_PER_NODE, MAX_GPUS_PER_NODE, Partition, Site, check_node, threads_per_cpu_core,
};
pub use site_change::as_configured;
pub use snapshot::{CorruptRecord, Restore};
pub use spec::{Spec, Terms};
pub use steps::{MAX_PATH_BYTES, Steps, step_state};
pub use tasks::TaskSet;
pub use tokens::{MAX_TOKEN_LIFETIME_S, SECRET_PREFIX, TokenDigest};
pub use tres::Tres;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    time: Time,
    last_job_id: u64,
    creator_uid: u32,
    /// Zero until it is first raised.
    version: u32,
    recovered: Option<Time>,
    history_floor: Option<Time>,
    site: Arc<Site>,
    nodes: Vector<Node>,
    jobs: OrdMap<JobId, Arc<Job>>,
    arrays: OrdMap<JobId, Array>,
    contents: Contents,
    requests: requests::Requests,
    keys: keys::Keys,
    tokens: tokens::Tokens,
    policy: Policy,
    reservations: OrdMap<String, Arc<pb::Reservation>>,
    roster: Roster,

    // Derived from the above.
    index: index::Index,
    queues: Queues,
    tally: tally::Tally,
    watchers: OrdSet<index::Watcher>,
    timers: OrdSet<(Time, JobId)>,
    reservation_ends: OrdSet<(Time, String)>,
    offers: OrdMap<node::OfferKey, Offer>,
    licenses: Vec<Arc<Claims>>,
    /// The jobs that have a firm reservation.
    firm: OrdSet<JobId>,
    /// The jobs that keep other users off their nodes, by owner.
    tenants: OrdSet<(u32, JobId)>,
    /// Counts array tasks one by one.
    unfinished: u64,
}

impl State {
    /// The time of the last command.
    pub fn time(&self) -> Time {
        self.time
    }

    /// The cluster version. Any change to what `apply` does with an old command must depend on it.
    pub fn version(&self) -> u32 {
        self.version.max(pb::FIRST_VERSION)
    }

    pub fn is_configured(&self) -> bool {
        !self.site.name().is_empty()
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(&id)
    }

    /// Every record, by ascending id.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &Arc<Job>> {
        self.jobs.values()
    }

    pub fn last_job_id(&self) -> JobId {
        JobId(self.last_job_id)
    }

    pub fn array(&self, id: JobId) -> Option<&Array> {
        self.arrays.get(&id)
    }

    /// Whether `id` names a job or an array that live state still holds.
    pub fn knows(&self, id: JobId) -> bool {
        self.jobs.contains_key(&id) || self.arrays.contains_key(&id)
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.index())
    }

    /// All but the retired.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..).map(NodeId).zip(&self.nodes).filter(|&(id, _)| !self.site.is_retired(id))
    }

    /// The records in a phase, in no useful order.
    pub fn in_phase(&self, phase: Phase) -> impl Iterator<Item = &Arc<Job>> {
        self.site.partitions().iter().flat_map(move |partition| {
            let jobs =
                self.index.find(index::Key::Partition(partition.id), phase).filter_map(|id| self.job(id));
            jobs.filter(|job| {
                job.start.is_some()
                    || job.partitions().len() == 1
                    || job.partitions().first() == Some(&partition.def.name)
            })
        })
    }

    pub fn firm_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.firm.iter().filter_map(|&id| self.job(id))
    }

    /// Whether a pending job depends on this job or array.
    pub fn is_awaited(&self, id: JobId) -> bool {
        self.watchers.get_next(&(id, index::Watch::Whole, JobId(0))).is_some_and(|watcher| watcher.0 == id)
    }

    /// The jobs that hold resources on a node.
    pub fn jobs_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Job>> {
        self.index.find(index::Key::Node(node), Phase::Active).filter_map(|id| self.job(id))
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// When a `Tick` would next change something.
    pub fn next_wake(&self) -> Option<Time> {
        let reservation =
            self.reservation_ends.get_min().map(|&(time, _)| time).filter(|&time| time != Time::NEVER);
        [self.timers.get_min().map(|&(time, _)| time), reservation, self.policy_wake()]
            .into_iter()
            .flatten()
            .min()
    }

    /// The stored answer to a request that has been applied.
    pub fn reply_to(&self, uid: u32, request: &pb::RequestId) -> Option<pb::Reply> {
        self.requests.reply(uid, request).or_else(|| self.keys.reply(uid, request, self.time))
    }

    /// What `sbatch --wait` exits with, once the job or the whole array has ended.
    pub fn wait_status(&self, id: JobId) -> Option<u32> {
        match self.array(id) {
            Some(array) => array.has_ended().then_some(array.worst_status),
            None => self.job(id).filter(|job| job.phase() == Phase::Ended).map(|job| job.wait_status()),
        }
    }
}
