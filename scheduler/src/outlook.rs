//! What listings say of a job's prospects. They ask this of every job, so all that jobs which ask for the
//! same have in common is worked out once.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use berth_proto::{self as pb, Hold};
use berth_slurm::hostlist;
use berth_state::{
    Amount, Fit, Job, Line, NodeId, Partition, Reason, Spec, State, TOP_PRIORITY, Ticket, Time,
};

use crate::search::{Search, fits_at_all};

const NODES_UNAVAILABLE: &str =
    "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions";

/// All that a job's shapes follow from.
struct Request {
    spec: Arc<Spec>,
    partitions: usize,
    /// The owner, if the job keeps others off its nodes.
    tenant: Option<u32>,
}

impl Request {
    fn tenant(job: &Job) -> Option<u32> {
        job.resources().exclusive_user.then_some(job.owner.uid)
    }

    fn of(job: &Job) -> Self {
        Self { spec: job.spec.clone(), partitions: job.partitions().len(), tenant: Self::tenant(job) }
    }

    fn is_of(&self, job: &Job) -> bool {
        self.spec.resources == job.spec.resources
            && self.partitions == job.partitions().len()
            && (self.spec.shares_terms_with(&job.spec)
                || self.spec.partitions[..self.partitions] == *job.partitions()
                    && same_text(&self.spec.reservation, &job.spec.reservation))
            && self.tenant == Self::tenant(job)
    }
}

/// An empty string points at no page, which costs a vectorised `memcmp` hundreds of cycles.
fn same_text(one: &str, other: &str) -> bool {
    if one.is_empty() { other.is_empty() } else { one == other }
}

/// One of a request's shapes.
struct Way {
    fit: Arc<Fit>,
    shortage: OnceCell<Option<Reason>>,
    /// The start of the maintenance that a job which has room now must be over by.
    cut_off: OnceCell<Option<Time>>,
}

type Known = Rc<(Request, Vec<Way>)>;

const RECENT: usize = 2039;

pub struct Outlook<'a> {
    state: &'a State,
    /// With every node in service, no reservation and no licence, a job can only be waiting its turn.
    is_plain: OnceCell<bool>,
    /// By the hash of the request, so that looking one up copies nothing.
    known: RefCell<HashMap<u64, Known>>,
    /// By where the resources lie in memory, which jobs that ask for the same nearly always share.
    recent: RefCell<Vec<Option<Known>>>,
}

impl<'a> Outlook<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, is_plain: OnceCell::new(), known: RefCell::default(), recent: RefCell::default() }
    }

    fn ways(&self, job: &Job) -> Known {
        let (asked, mut recent) = (job.resources(), self.recent.borrow_mut());
        recent.resize(RECENT, None);
        match &mut recent[std::ptr::from_ref(asked).addr() % RECENT] {
            Some(known) if known.0.is_of(job) => known.clone(),
            slot => slot.insert(self.find_ways(job)).clone(),
        }
    }

    fn find_ways(&self, job: &Job) -> Known {
        let (site, asked, mut known) = (self.state.site(), job.resources(), self.known.borrow_mut());
        let size = (asked.min_nodes, asked.tasks, asked.cpus_per_task, asked.tasks_per_node, asked.memory);
        let key =
            (job.partitions(), size, &asked.gres, &asked.features, &asked.required_nodes, asked.exclusive);
        let hash = std::hash::BuildHasher::hash_one(known.hasher(), key);
        known.get(&hash).filter(|known| known.0.is_of(job)).cloned().unwrap_or_else(|| {
            let fits = job.shapes(site).into_iter().map(|shape| self.state.queues().fit(site, shape));
            let ways = fits.map(|fit| Way { fit, shortage: OnceCell::new(), cut_off: OnceCell::new() });
            let new = Rc::new((Request::of(job), ways.collect()));
            known.insert(hash, Known::clone(&new));
            new
        })
    }

    /// The reason as Slurm prints it, which for nodes that are out of service is more than a word.
    pub fn reason_text(&self, job: &Job) -> Cow<'static, str> {
        let (state, reason) = (self.state, self.reason(job));
        if reason != Reason::ReqNodeNotAvail {
            return reason.as_str().into();
        }
        let is_out = |name: &&String| {
            state.site().node_id(name).and_then(|id| state.node(id)).is_some_and(|node| !node.takes_jobs())
        };
        match hostlist::compress(job.resources().required_nodes.iter().filter(is_out)) {
            none if none.is_empty() => NODES_UNAVAILABLE.into(),
            nodes => format!("{}, UnavailableNodes:{nodes}", reason.as_str()).into(),
        }
    }

    pub fn reason(&self, job: &Job) -> Reason {
        let state = self.state;
        let asks = |partition: &Partition| {
            let known = self.ways(job);
            let way = known.1.iter().find(|way| way.fit.shape.partition == partition.id)?;
            Some(way.fit.least_tres.clone())
        };
        if let Some(reason) = state.plain_reason_given(job, asks) {
            return reason;
        }
        let in_turn = if job.firm.is_some() { Reason::Resources } else { Reason::Priority };
        let is_plain = || {
            let has_extras =
                state.reservations().next().is_some() || state.site().licenses().next().is_some();
            !has_extras && state.nodes().all(|(_, node)| node.takes_jobs())
        };
        if *self.is_plain.get_or_init(is_plain) {
            return in_turn;
        }
        // A job of several shapes is out of the running only if all of them are.
        let known = self.ways(job);
        let reasons = known.1.iter().map(|way| {
            let shortage = *way.shortage.get_or_init(|| self.shortage(&way.fit));
            shortage
                .or_else(|| self.waits_for_maintenance(job, way).then_some(Reason::ReservedForMaintenance))
        });
        reasons.reduce(|first, other| other.and(first)).flatten().unwrap_or(in_turn)
    }

    fn shortage(&self, fit: &Fit) -> Option<Reason> {
        let (state, site) = (self.state, self.state.site());
        if !fits_in(state, fit, |id| site.capacity(id)) {
            return Some(Reason::ReqNodeNotAvail);
        }
        let lacks = |&(id, count): &(_, u32)| {
            state.licenses_in_use(id).saturating_add(count) > site.license_count(id)
        };
        fit.shape.licenses.iter().any(lacks).then_some(Reason::Licenses)
    }

    /// Whether the job cannot be over before maintenance takes its nodes.
    fn waits_for_maintenance(&self, job: &Job, way: &Way) -> bool {
        let until = self.state.site().freed_at(self.state.time(), job.least_time_s());
        let Some(firm) = &job.firm else {
            return way.cut_off.get_or_init(|| cut_off(self.state, &way.fit)).is_some_and(|at| at < until);
        };
        maintenance(self.state, &way.fit).any(|due| {
            let has = |node| due.shares.binary_search_by_key(&node, |share| share.node).is_ok();
            Time(due.start_ms) < until
                && firm.start_ms.is_none_or(|start| start >= due.end_ms)
                && firm.shares.iter().any(|share| has(share.node))
        })
    }

    /// Higher goes first, within a tier. A held job has none.
    pub fn priority(&self, job: &Job) -> u32 {
        let (site, policy) = (self.state.site(), self.state.policy());
        if job.hold != Hold::None {
            return 0;
        }
        let priority = if let Some(fixed) = job.fixed_priority() {
            fixed.into()
        } else if site.policy.multifactor.is_some() {
            let (line, known) = (Line::of(policy, job), self.ways(job));
            let age = job.eligible.map_or(0, |eligible| policy.age_priority(site, eligible));
            known.1.iter().map(|way| line.base_priority(site, policy, &way.fit)).max().unwrap_or(0) + age
        } else {
            TOP_PRIORITY - self.seniority(job) - i64::from(job.spec.nice)
        };
        u32::try_from(priority.max(1)).unwrap_or(u32::MAX)
    }

    /// Without priority factors, what puts jobs in order: their ids, or the seconds of their tickets.
    fn seniority(&self, job: &Job) -> i64 {
        let (state, site) = (self.state, self.state.site());
        let known = site.settings.prefer_short.then(|| self.ways(job));
        match known.as_ref().and_then(|known| known.1.first()) {
            Some(way) => Ticket::of(site, state.policy(), &way.fit, job).seconds(),
            None => (job.origin().0 % (1 << 31)).cast_signed(),
        }
    }
}

/// Whether the shape would fit if the nodes that take jobs had that much free.
pub fn fits_in(state: &State, fit: &Fit, free: impl Fn(NodeId) -> Amount) -> bool {
    let free = |id| state.node(id).filter(|node| node.takes_jobs()).map(|_| free(id)).unwrap_or_default();
    let nodes =
        state.site().partition(fit.shape.partition).into_iter().flat_map(|partition| &partition.nodes);
    fit.place(state.site(), free, nodes.map(|&id| (id, free(id)))).is_some()
}

fn maintenance<'a>(state: &'a State, fit: &'a Fit) -> impl Iterator<Item = &'a pb::Reservation> {
    state.reservations().filter(|due| due.maintenance && due.name != *fit.shape.reservation)
}

/// For a shape that has room now, the start of the first maintenance that leaves it none.
fn cut_off(state: &State, fit: &Fit) -> Option<Time> {
    let is_near =
        |due: &&pb::Reservation| due.shares.iter().any(|share| fit.suits(state.site(), NodeId(share.node)));
    let mut starts: Vec<_> = maintenance(state, fit).filter(is_near).map(|due| Time(due.start_ms)).collect();
    if starts.is_empty() || !fits_at_all(state, fit) {
        return None;
    }
    starts.sort_unstable();
    let firm: Vec<_> = state.firm_jobs().map(|job| job.id).collect();
    let search = Search::new(state, state.time(), fit, None, &firm)?;
    let fits = |start: &Time| search.place_now(start.max(&state.time()).plus_ms(1)).is_some();
    starts.get(starts.partition_point(fits)).copied()
}
