//! Where and when one shape fits, given what runs and what is promised.

mod earliest;
mod timeline;

use std::cell::RefCell;

use berth_proto as pb;
use berth_state::{Amount, Class, Fit, Job, JobId, LicenseId, Line, NodeId, Sharing, State, Time};

pub use earliest::Slot;
pub use timeline::{Timeline, Viewer};

/// A job with a firm reservation.
#[derive(Clone, Copy)]
pub struct Promise {
    pub class: Class,
    pub job: JobId,
    /// `None` behind jobs with no time limit.
    pub start: Option<Time>,
    pub since: Time,
    has_preempted: bool,
}

impl Promise {
    pub fn yields_to(&self, class: Class) -> bool {
        !self.has_preempted && self.class < class
    }
}

/// The firm reservations, in the order in which they yield: lowest class first, and of one class the youngest first.
pub fn promises(state: &State) -> Vec<Promise> {
    let promise = |job: &Job| {
        let firm = job.firm.as_ref()?;
        let partition = state.site().partition_named(&firm.partition)?;
        let class = Line::of(state.policy(), job).class(state.site(), state.policy(), partition.id);
        Some(Promise {
            class,
            job: job.id,
            start: firm.start_ms.map(Time),
            since: Time(firm.since_ms),
            has_preempted: firm.has_preempted,
        })
    };
    let mut all: Vec<_> = state.firm_jobs().filter_map(|job| promise(job)).collect();
    all.sort_by_key(|promise| {
        (promise.has_preempted, promise.class, std::cmp::Reverse((promise.since, promise.job)))
    });
    all
}

/// The jobs whose reservations do not bind one of that class, ascending: those of a lower class, and for a
/// job that has a reservation, its own and any younger one that has no time.
pub fn overlooked_by(promises: &[Promise], class: Class, own: Option<JobId>) -> Vec<JobId> {
    let own = promises.iter().find(|promise| Some(promise.job) == own);
    let is_overlooked = |other: &&Promise| {
        let is_younger =
            |own: &Promise| (other.since, other.job) > (own.since, own.job) && other.class == class;
        other.yields_to(class)
            || own.is_some_and(|own| own.job == other.job || (other.start.is_none() && is_younger(own)))
    };
    let mut ids: Vec<_> = promises.iter().filter(is_overlooked).map(|promise| promise.job).collect();
    ids.sort_unstable();
    ids
}

/// One shape's search, on behalf of one user.
pub struct Search<'a> {
    pub state: &'a State,
    pub fit: &'a Fit,
    pub viewer: Viewer<'a>,
    timeline: RefCell<Timeline>,
}

impl<'a> Search<'a> {
    /// `None` if the shape names an advance reservation that is gone. With no `uid`, the answers hold for
    /// every user who has no node kept for them.
    pub fn new(
        state: &'a State,
        now: Time,
        fit: &'a Fit,
        uid: Option<u32>,
        ignored: &'a [JobId],
    ) -> Option<Self> {
        let name = &fit.shape.reservation;
        let inside = if name.is_empty() { None } else { Some(state.reservation(name)?) };
        let (uid, keeps_others_off) = match fit.shape.sharing {
            Sharing::User(uid) => (Some(uid), true),
            Sharing::Anyone | Sharing::Nobody => (uid, false),
        };
        let viewer =
            Viewer { now, ignored, uid, keeps_others_off, inside, wind_down_s: state.site().wind_down_s() };
        Some(Self { state, fit, viewer, timeline: RefCell::default() })
    }

    /// Until when a job that starts then needs its resources. An advance reservation ends its jobs.
    pub fn until(&self, start: Time, seconds: u32) -> Time {
        let end = self.state.site().freed_at(start, seconds);
        self.viewer.inside.map_or(end, |inside| end.min(Time(inside.end_ms)))
    }

    fn on_node<T>(&self, node: NodeId, last: Time, read: impl FnOnce(&Timeline) -> T) -> Option<T> {
        let claims = &self.state.node(node).filter(|node| node.takes_jobs())?.claims;
        let mut timeline = self.timeline.borrow_mut();
        timeline.draw_through(last, self.state.site().capacity(node), claims, &self.viewer);
        Some(read(&timeline))
    }

    fn on_license<T>(&self, license: LicenseId, read: impl FnOnce(&Timeline) -> T) -> Option<T> {
        let mut timeline = self.timeline.borrow_mut();
        let viewer = Viewer { inside: None, keeps_others_off: false, ..self.viewer };
        timeline.draw(
            Amount::of_licenses(self.state.site().license_count(license)),
            self.state.license_claims(license)?,
            &viewer,
        );
        Some(read(&timeline))
    }

    /// What the job could have of a node for all of that time.
    pub fn free_over(&self, node: NodeId, from: Time, until: Time) -> Amount {
        let last = until.max(from).max(self.viewer.now);
        self.on_node(node, last, |timeline| timeline.free_over(from, until)).unwrap_or_default()
    }

    /// A licence of which too few are free for all of that time.
    pub fn missing_license(&self, from: Time, until: Time) -> Option<LicenseId> {
        let free = |id| self.on_license(id, |timeline| timeline.free_over(from, until).cpus).unwrap_or(0);
        self.fit.shape.licenses.iter().find(|&&(id, count)| free(id) < count).map(|&(id, _)| id)
    }

    /// Whether these shares are free for all of that time.
    pub fn is_free(&self, shares: &[pb::Share], from: Time, until: Time) -> bool {
        let is_free = |share: &pb::Share| {
            self.free_over(NodeId(share.node), from, until).covers(self.state.site().claimed_by(share))
        };
        shares.iter().all(is_free) && self.missing_license(from, until).is_none()
    }

    /// Whether the job fits anywhere for all of that time. Unlike `place_now`, it looks at full nodes too.
    pub fn fits_over(&self, from: Time, until: Time) -> bool {
        let (site, free) = (self.state.site(), |node| self.free_over(node, from, until));
        let nodes =
            site.partition(self.fit.shape.partition).into_iter().flat_map(|partition| &partition.nodes);
        self.missing_license(from, until).is_none()
            && self.fit.place(site, free, nodes.map(|&node| (node, free(node)))).is_some()
    }

    /// Where the job could start now, if it leaves by `until`.
    pub fn place_now(&self, until: Time) -> Option<Vec<pb::Share>> {
        let (state, fit, now) = (self.state, self.fit, self.viewer.now);
        let sees_only_load = self.viewer.inside.is_none() && !self.viewer.keeps_others_off;
        let offers = state.offers(fit.shape.partition, fit.least_cpus()).filter_map(|(node, offer)| {
            if offer.is_plain && sees_only_load {
                return Some((node, offer.free));
            }
            fit.take(state.site(), node, offer.free, fit.least()).ok()?;
            Some((node, offer.free.least(self.free_over(node, now, until))))
        });
        let shares = fit.place(
            state.site(),
            |node| state.free_on(node).least(self.free_over(node, now, until)),
            offers,
        )?;
        self.missing_license(now, until).is_none().then_some(shares)
    }

    /// The longest time limit with which the job could start now.
    pub fn longest_run_s(&self, promises: &[Promise]) -> Option<u32> {
        let (state, now) = (self.state, self.viewer.now);
        // Only the start of a reservation can cut a run short.
        let firm = promises.iter().filter_map(|promise| promise.start);
        let advance = state.reservations().map(|reservation| Time(reservation.start_ms));
        let end = self.until(now, pb::UNLIMITED);
        let mut ends: Vec<Time> =
            firm.chain(advance).filter(|&start| now < start && start < end).chain([end]).collect();
        ends.sort_unstable();
        ends.dedup();
        let fits = |until: &Time| self.place_now(*until).is_some();
        let (first, rest) = ends.split_first().filter(|(first, _)| fits(first))?;
        let until = *rest[..rest.partition_point(fits)].last().unwrap_or(first);
        if until == end {
            return Some(pb::UNLIMITED);
        }
        let seconds = (until.ms_since(now) / 1000).checked_sub(state.site().wind_down_s().into())?;
        Some(u32::try_from(seconds).unwrap_or(u32::MAX).min(pb::UNLIMITED - 1))
    }
}

/// Whether the shape fits what is free now, whatever is promised. If not, none of its jobs can start.
pub fn fits_at_all(state: &State, fit: &Fit) -> bool {
    let offers = state.offers(fit.shape.partition, fit.least_cpus()).map(|(node, offer)| (node, offer.free));
    fit.place(state.site(), |node| state.free_on(node), offers).is_some()
}
