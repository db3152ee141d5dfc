//! Advance reservations. The leader finds their nodes, and the state checks and keeps them.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, Refusal};

use super::Step;
use crate::access::Actor;
use crate::{Amount, Job, NodeId, Phase, Reason, Spec, State, Time};

const MAX_RESERVATIONS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;

fn bad_reservation(detail: impl Into<String>) -> Refusal {
    Refusal::new(Cause::InvalidReservation, detail)
}

impl State {
    pub fn reservation(&self, name: &str) -> Option<&pb::Reservation> {
        self.reservations.get(name).map(Arc::as_ref)
    }

    /// By name. One that has ended is gone.
    pub fn reservations(&self) -> impl Iterator<Item = &pb::Reservation> {
        self.reservations.values().map(Arc::as_ref)
    }

    /// The nodes that a reservation names, or else those of its partition that take jobs.
    pub fn nodes_to_reserve_from(&self, wanted: &pb::Reservation) -> Result<Vec<NodeId>, Refusal> {
        if !wanted.nodes.is_empty() {
            return self.site.resolve(&wanted.nodes);
        }
        if wanted.node_count == 0 && wanted.core_count == 0 {
            return Err(bad_reservation("a reservation needs nodes, or a count of nodes or of cores"));
        }
        let mut partitions = self.site.partitions().iter();
        let partition = partitions.find(|p| {
            if wanted.partition.is_empty() { p.def.is_default } else { p.def.name == wanted.partition }
        });
        let partition = partition.ok_or_else(|| {
            Refusal::new(Cause::InvalidPartition, "the reservation's partition does not exist")
        })?;
        Ok(partition
            .nodes
            .iter()
            .copied()
            .filter(|&id| self.node(id).is_some_and(|node| node.takes_jobs()))
            .collect())
    }

    pub(crate) fn add_reservation(&mut self, reservation: pb::Reservation) {
        self.toggle_reservation(&reservation);
        self.reservation_ends.insert((Time(reservation.end_ms), reservation.name.clone()));
        self.reservations.insert(reservation.name.clone(), Arc::new(reservation));
    }

    fn remove_reservation(&mut self, name: &str) {
        if let Some(old) = self.reservations.remove(name) {
            self.toggle_reservation(&old);
            self.reservation_ends.remove(&(Time(old.end_ms), old.name.clone()));
        }
    }

    pub(super) fn expire_reservations(&mut self) {
        while let Some((_, name)) =
            self.reservation_ends.get_min().filter(|(end, _)| *end <= self.time).cloned()
        {
            self.remove_reservation(&name);
            self.queues.news.note_shift();
        }
    }

    pub(crate) fn reservation_obstacle(&self, job: &Job) -> Option<Reason> {
        match self.reservation(&job.spec.reservation) {
            _ if job.spec.reservation.is_empty() => None,
            None => Some(Reason::ReservationDeleted),
            Some(reservation) => (self.time < Time(reservation.start_ms)).then_some(Reason::Reservation),
        }
    }

    /// The reservation that a job names, if its owner may use it.
    pub(super) fn admit_reservation(
        &self,
        owner: &pb::User,
        spec: &Spec,
    ) -> Result<Option<&pb::Reservation>, Refusal> {
        let name = &spec.reservation;
        if name.is_empty() {
            return Ok(None);
        }
        let reservation = self
            .reservation(name)
            .ok_or_else(|| bad_reservation(format!("there is no reservation {name}")))?;
        let pb::Reservation { users, accounts, .. } = reservation;
        let has_user = users.is_empty() || users.contains(&owner.name);
        let has_account =
            accounts.is_empty() || accounts.iter().any(|above| self.policy.is_within(&spec.account, above));
        if !has_user || !has_account {
            let list = if has_user {
                format!("accounts {}", accounts.join(", "))
            } else {
                format!("users {}", users.join(", "))
            };
            return Err(Refusal::new(Cause::ReservationDenied, format!("reservation {name} is for {list}")));
        }
        Ok(Some(reservation))
    }

    /// Whether a job runs in the reservation on a node that `kept` does not hold.
    fn has_jobs_inside(&self, name: &str, kept: &[pb::Share]) -> bool {
        let is_kept = |node: NodeId| kept.binary_search_by_key(&node.0, |share| share.node).is_ok();
        self.in_phase(Phase::Active)
            .any(|job| job.spec.reservation == name && job.verdict.is_none() && !job.nodes().all(is_kept))
    }
}

impl Step<'_> {
    pub(super) fn reserve(&mut self, actor: &Actor, request: &pb::Reserve) -> Result<(), Refusal> {
        actor.require_operator("change reservations")?;
        let (state, wanted) = (&mut *self.state, request.reservation.clone().unwrap_or_default());
        let name = &wanted.name;
        if name.is_empty()
            || name.len() > MAX_NAME_BYTES
            || name.contains(|c: char| c == ',' || c.is_whitespace() || c.is_control())
        {
            return Err(bad_reservation(format!(
                "a reservation's name is one word of at most {MAX_NAME_BYTES} bytes"
            )));
        }
        match (state.reservation(name), request.replace) {
            (Some(_), false) => {
                return Err(bad_reservation(format!("there is a reservation {name} already")));
            }
            (None, true) => return Err(bad_reservation(format!("there is no reservation {name}"))),
            (None, false) if state.reservations.len() >= MAX_RESERVATIONS => {
                return Err(Refusal::new(
                    Cause::OverCapacity,
                    format!("a cluster may have {MAX_RESERVATIONS} reservations"),
                ));
            }
            _ => {}
        }
        if wanted.users.is_empty() && wanted.accounts.is_empty() {
            return Err(bad_reservation("a reservation needs users or accounts"));
        }
        if Time(wanted.end_ms) <= state.time.max(Time(wanted.start_ms)) {
            return Err(bad_reservation("a reservation must end after it starts, and in the future"));
        }
        if !wanted.partition.is_empty() && state.site.partition_named(&wanted.partition).is_none() {
            return Err(Refusal::new(
                Cause::InvalidPartition,
                format!("there is no partition {}", wanted.partition),
            ));
        }
        state.nodes_to_reserve_from(&wanted)?;
        let exists = |share: &pb::Share| {
            share.cpus > 0 && state.site.capacity(NodeId(share.node)).covers(Amount::of_share(share))
        };
        let shares = &wanted.shares;
        if shares.is_empty() || !shares.is_sorted_by(|a, b| a.node < b.node) || !shares.iter().all(exists) {
            return Err(Refusal {
                time_ms: request.earliest_ms,
                ..Refusal::new(Cause::NodesBusy, request.obstacle.as_str())
            });
        }
        if request.replace && state.has_jobs_inside(name, shares) {
            return Err(Refusal::new(
                Cause::ReservationBusy,
                "jobs run in the reservation on nodes that it would lose",
            ));
        }
        let name = name.clone();
        state.remove_reservation(&name);
        state.add_reservation(wanted);
        self.hold_outsiders(&name);
        Ok(())
    }

    /// Holds the jobs that were admitted to a reservation of this name on other terms.
    fn hold_outsiders(&mut self, name: &str) {
        let inside = self.state.in_phase(Phase::Pending).filter(|job| job.spec.reservation == name);
        let outsiders: Vec<Job> = inside
            .filter(|job| self.state.admit_reservation(&job.owner, &job.spec).is_err())
            .map(|job| Job { hold: pb::Hold::Admin, ..Job::clone(job) })
            .collect();
        for job in outsiders {
            self.put(job);
        }
    }

    pub(super) fn delete_reservation(&mut self, actor: &Actor, name: &str) -> Result<(), Refusal> {
        actor.require_operator("change reservations")?;
        self.state
            .reservation(name)
            .ok_or_else(|| bad_reservation(format!("there is no reservation {name}")))?;
        if self.state.has_jobs_inside(name, &[]) {
            return Err(Refusal::new(Cause::ReservationBusy, "jobs are running in the reservation"));
        }
        self.state.remove_reservation(name);
        Ok(())
    }
}
