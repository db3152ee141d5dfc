//! Who has, or is promised, what of one node or licence, and for how long.

use std::sync::Arc;

use berth_proto as pb;

use crate::resources::Masks;
use crate::{Amount, Job, JobId, LicenseId, NodeId, Phase, Release, Site, State, Time};

/// Beyond its time limit and the wait from TERM to KILL, a job needs a moment to be launched and reported.
const HANDOVER_S: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Job { id: JobId, uid: u32, keeps_others_off: bool, inside: Option<Arc<str>> },
    Reservation(Arc<str>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub holder: Holder,
    /// `Time::ALWAYS` for a running job, and for a firm reservation with no time.
    pub from: Time,
    pub until: Time,
    pub amount: Amount,
}

impl Claim {
    pub fn job(&self) -> Option<JobId> {
        match self.holder {
            Holder::Job { id, .. } => Some(id),
            Holder::Reservation(_) => None,
        }
    }

    fn key(&self) -> (Time, &Holder) {
        (self.until, &self.holder)
    }
}

/// Both lists are in order of ending.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claims {
    pub running: Vec<Claim>,
    /// Firm and advance reservations.
    pub promised: Vec<Claim>,
    /// How many of the running jobs keep other users off the node.
    tenants: u32,
    pub(crate) masks: Masks,
}

impl Claims {
    /// Whether what is free now stays free, for anyone.
    pub fn is_plain(&self) -> bool {
        self.promised.is_empty() && self.tenants == 0
    }

    /// Adds a claim, or takes away one that is there.
    fn toggle(&mut self, claim: Claim, is_running: bool) {
        let is_tenant =
            u32::from(is_running && matches!(claim.holder, Holder::Job { keeps_others_off: true, .. }));
        let list = if is_running { &mut self.running } else { &mut self.promised };
        match list.binary_search_by(|other| other.key().cmp(&claim.key())) {
            Ok(at) => {
                list.remove(at);
                self.tenants -= is_tenant;
            }
            Err(at) => {
                list.insert(at, claim);
                self.tenants += is_tenant;
            }
        }
    }
}

impl Site {
    /// When resources taken at `start` for `seconds` are sure to be free again.
    pub fn freed_at(&self, start: Time, seconds: u32) -> Time {
        if seconds == pb::UNLIMITED { Time::NEVER } else { start.plus_s(seconds).plus_s(self.wind_down_s()) }
    }

    /// How long past its time limit a job may hold its resources.
    pub fn wind_down_s(&self) -> u32 {
        self.settings.kill_wait_s.saturating_add(HANDOVER_S)
    }

    /// What a share keeps from other jobs.
    pub fn claimed_by(&self, share: &pb::Share) -> Amount {
        let amount = Amount::of_share(share);
        if self.settings.memory_is_consumable { amount } else { Amount { memory_mb: 0, ..amount } }
    }
}

impl Job {
    /// When an active job is sure to have left its nodes.
    pub fn freed_at(&self, site: &Site) -> Time {
        let limit_s =
            if self.state == pb::JobState::Suspended { pb::UNLIMITED } else { self.spec.time_limit_s };
        let at_limit = site.freed_at(self.clock_start().unwrap_or_default(), limit_s);
        self.eviction
            .as_ref()
            .map_or(at_limit, |eviction| at_limit.min(site.freed_at(Time(eviction.stop_ms), 0)))
    }

    /// The shares that the job has or is promised, and from when until when.
    fn tenure(&self, site: &Site) -> Option<(&[pb::Share], Time, Time)> {
        match (self.phase(), self.firm.as_deref()) {
            (Phase::Active, _) => Some((&self.shares, Time::ALWAYS, self.freed_at(site))),
            (Phase::Pending, Some(pb::Firm { start_ms: None, shares, .. })) => {
                Some((shares, Time::ALWAYS, Time::NEVER))
            }
            (Phase::Pending, Some(pb::Firm { start_ms: Some(start), shares, .. })) => {
                Some((shares, Time(*start), site.freed_at(Time(*start), self.least_time_s())))
            }
            _ => None,
        }
    }
}

impl State {
    /// Enters a job's claims, or takes them out again.
    pub(crate) fn toggle_claims(&mut self, job: &Job, is_coming: bool) {
        let site = self.site.clone();
        let Some((shares, from, until)) = job.tenure(&site) else { return };
        let (is_running, uid, keeps_others_off) =
            (job.phase() == Phase::Active, job.owner.uid, job.resources().exclusive_user);
        let inside = Some(job.spec.reservation.as_str()).filter(|name| !name.is_empty()).map(Arc::from);
        let holder = Holder::Job { id: job.id, uid, keeps_others_off, inside };
        for share in shares {
            self.change_node(NodeId(share.node), |node| {
                let claims = Arc::make_mut(&mut node.claims);
                claims.toggle(
                    Claim { holder: holder.clone(), from, until, amount: site.claimed_by(share) },
                    is_running,
                );
                if is_running {
                    claims.masks.toggle(share);
                    let amount = Amount::of_share(share);
                    node.used = if is_coming { node.used + amount } else { node.used - amount };
                    let own = u32::from(job.state == pb::JobState::Completing);
                    node.completing = if is_coming { node.completing + own } else { node.completing - own };
                }
            });
            if is_running && !is_coming {
                self.queues.news.note_release(Release { node: NodeId(share.node), due: until });
            }
        }
        for (id, count) in job.licenses(&site) {
            self.queues.news.note_shift();
            let holder = Holder::Job { id: job.id, uid, keeps_others_off: false, inside: None };
            if let Some(claims) = self.licenses.get_mut(id.index()) {
                Arc::make_mut(claims)
                    .toggle(Claim { holder, from, until, amount: Amount::of_licenses(count) }, is_running);
            }
        }
        if keeps_others_off {
            let key = (uid, job.id);
            if is_coming {
                self.tenants.insert(key)
            } else {
                self.tenants.remove(&key)
            };
        }
    }

    /// Enters an advance reservation's claims, or takes them out again.
    pub(crate) fn toggle_reservation(&mut self, reservation: &pb::Reservation) {
        let holder = Holder::Reservation(reservation.name.as_str().into());
        let (from, until) = (Time(reservation.start_ms), Time(reservation.end_ms));
        for share in &reservation.shares {
            let claim = Claim { holder: holder.clone(), from, until, amount: Amount::of_share(share) };
            self.change_node(NodeId(share.node), |node| Arc::make_mut(&mut node.claims).toggle(claim, false));
        }
    }

    pub fn license_claims(&self, id: LicenseId) -> Option<&Claims> {
        self.licenses.get(id.index()).map(Arc::as_ref)
    }

    pub fn licenses_in_use(&self, id: LicenseId) -> u32 {
        self.license_claims(id).map_or(0, |claims| claims.running.iter().map(|claim| claim.amount.cpus).sum())
    }

    /// Whether some nodes are, or will be, kept for this user's jobs alone.
    pub fn is_tenant(&self, uid: u32) -> bool {
        !self.tenants.is_empty()
            && self.tenants.range((uid, JobId(0))..=(uid, JobId(u64::MAX))).next().is_some()
    }
}
