//! What listings say of a job's prospects.

use std::cell::RefCell;
use std::collections::BTreeMap;

use berth_proto::{self as pb, Hold};
use berth_state::{Fit, Job, Line, NodeId, Reason, Shape, State, Ticket, Time};

use crate::search::{Search, fits_at_all};

/// Where Slurm's basic priority starts counting down.
const TOP_PRIORITY: i64 = 0xffff_0000;

pub struct Outlook<'a> {
    state: &'a State,
    /// With every node in service, no reservation and no licence, a job can only be waiting its turn.
    is_plain: std::cell::OnceCell<bool>,
    by_shape: RefCell<BTreeMap<Shape, Option<Reason>>>,
}

impl<'a> Outlook<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, is_plain: Default::default(), by_shape: RefCell::default() }
    }

    pub fn reason(&self, job: &Job) -> Reason {
        let state = self.state;
        if let Some(reason) = state.plain_reason(job) {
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
        let reasons = job.shapes(state.site()).into_iter().map(|shape| self.shape_reason(job, shape));
        reasons.collect::<Option<Vec<_>>>().and_then(|all| all.first().copied()).unwrap_or(in_turn)
    }

    fn shape_reason(&self, job: &Job, shape: Shape) -> Option<Reason> {
        let state = self.state;
        let fit = state.queues().fit(state.site(), shape.clone());
        let known = *self.by_shape.borrow_mut().entry(shape).or_insert_with(|| self.shortage(&fit));
        known.or_else(|| self.waits_for_maintenance(job, &fit).then_some(Reason::ReservedForMaintenance))
    }

    fn shortage(&self, fit: &Fit) -> Option<Reason> {
        let (state, site) = (self.state, self.state.site());
        let idle = |id: NodeId| {
            state.node(id).filter(|node| node.takes_jobs()).map(|_| site.capacity(id)).unwrap_or_default()
        };
        let nodes = site.partition(fit.shape.partition)?.nodes.iter().map(|&id| (id, idle(id)));
        if fit.place(site, idle, nodes).is_none() {
            return Some(Reason::ReqNodeNotAvail);
        }
        let lacks = |&(id, count): &(_, u32)| {
            state.licenses_in_use(id).saturating_add(count) > site.license_count(id)
        };
        fit.shape.licenses.iter().any(lacks).then_some(Reason::Licenses)
    }

    /// Whether the job cannot be over before maintenance takes its nodes.
    fn waits_for_maintenance(&self, job: &Job, fit: &Fit) -> bool {
        let (state, now) = (self.state, self.state.time());
        let until = state.site().freed_at(now, job.least_time_s());
        let is_due = |due: &&pb::Reservation| {
            due.maintenance && Time(due.start_ms) < until && due.name != job.spec.reservation
        };
        let mut due = state.reservations().filter(is_due);
        match &job.firm {
            Some(firm) => {
                let has = |due: &pb::Reservation, node| {
                    due.shares.binary_search_by_key(&node, |share| share.node).is_ok()
                };
                due.any(|due| {
                    firm.start_ms.is_none_or(|start| start >= due.end_ms)
                        && firm.shares.iter().any(|share| has(due, share.node))
                })
            }
            None => {
                let is_cut_short = || {
                    Search::new(state, now, fit, None, &[])
                        .is_some_and(|search| search.place_now(until).is_none())
                };
                let has = |due: &pb::Reservation| {
                    due.shares.iter().any(|share| fit.suits(state.site(), NodeId(share.node)))
                };
                due.any(has) && fits_at_all(state, fit) && is_cut_short()
            }
        }
    }

    /// Higher goes first, within a tier. A held job has none.
    pub fn priority(&self, job: &Job) -> u32 {
        let (state, site, policy) = (self.state, self.state.site(), self.state.policy());
        if job.hold != Hold::None {
            return 0;
        }
        let priority = if site.policy.multifactor.is_some() {
            let fits = job.shapes(site).into_iter().map(|shape| state.queues().fit(site, shape));
            let age = job.eligible.map_or(0, |eligible| policy.age_priority(site, eligible));
            fits.map(|fit| Line::of(policy, job).base_priority(site, policy, &fit)).max().unwrap_or(0) + age
        } else {
            TOP_PRIORITY - self.seniority(job) - i64::from(job.spec.nice)
        };
        u32::try_from(priority.max(1)).unwrap_or(u32::MAX)
    }

    /// Without priority factors, what puts jobs in order: their ids, or the seconds of their tickets.
    fn seniority(&self, job: &Job) -> i64 {
        let (state, site) = (self.state, self.state.site());
        let shape = site.settings.prefer_short.then(|| job.shapes(site).into_iter().next()).flatten();
        match shape.map(|shape| state.queues().fit(site, shape)) {
            Some(fit) => Ticket::of(site, state.policy(), &fit, job).seconds(),
            None => (job.origin().0 % (1 << 31)).cast_signed(),
        }
    }
}
