//! Who belongs to the cluster: its controllers' seats, its tokens, and which certificates still count.
//!
//! Every token and every removal takes the next number. A certificate carries the number of its token, as
//! its grant, and counts only while no later number has been set against its host. So a removed host's
//! certificate stays refused whoever takes its name.

mod change;
mod survivor;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use berth_proto::{self as pb, Cause, HostRole, Refusal};
use imbl::{OrdMap, OrdSet};

use crate::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    last_grant: u64,
    last_controller: u64,
    /// What the leader brings Raft's membership to. Empty until the first change.
    seats: OrdMap<u64, pb::Seat>,
    /// By digest.
    invitations: OrdMap<Vec<u8>, Arc<pb::Invitation>>,
    nodes: OrdMap<String, pb::Host>,
    logins: OrdMap<String, pb::Host>,
    revoked: OrdSet<u64>,
}

fn denied(detail: impl Into<String>) -> Refusal {
    Refusal::new(Cause::Denied, detail)
}

fn has_expired(invitation: &pb::Invitation, now: Time) -> bool {
    invitation.expires_ms.is_some_and(|end| end <= now.0)
}

impl Roster {
    pub fn seats(&self) -> impl Iterator<Item = &pb::Seat> {
        self.seats.values()
    }

    pub fn seat(&self, id: u64) -> Option<&pb::Seat> {
        self.seats.get(&id)
    }

    pub fn has_dismissed(&self, controller: u64) -> bool {
        controller <= self.last_controller && !self.seats.contains_key(&controller)
    }

    /// Whether a certificate with this role, host and grant still counts.
    pub fn admits(&self, role: HostRole, host: &str, grant: u64) -> bool {
        // A voter's agent bears its name, and goes with it.
        if let Some(id) = pb::controller_id(host).filter(|_| role != HostRole::Compute) {
            return !self.has_dismissed(id);
        }
        !self.revoked.contains(&grant) && self.hosts(role).get(host).is_none_or(|known| known.grant <= grant)
    }

    fn hosts(&self, role: HostRole) -> &OrdMap<String, pb::Host> {
        if role == HostRole::Compute { &self.nodes } else { &self.logins }
    }

    fn set_host(&mut self, host: pb::Host) {
        let hosts = if host.role() == HostRole::Compute { &mut self.nodes } else { &mut self.logins };
        hosts.insert(host.name.clone(), host);
    }

    pub fn invitation(&self, digest: &[u8]) -> Result<&pb::Invitation, Refusal> {
        let unknown = || denied("the cluster has no such token: it has expired, or has been revoked");
        self.invitations.get(digest).map(Arc::as_ref).ok_or_else(unknown)
    }

    /// The token's invitation, if this use of it is allowed. A host may repeat its own, with the same key.
    pub fn check(&self, redeem: &pb::Redeem, now: Time) -> Result<&pb::Invitation, Refusal> {
        let (invitation, role, host) = (self.invitation(&redeem.digest)?, redeem.role(), &redeem.host);
        let is_used = !invitation.key.is_empty();
        if has_expired(invitation, now) {
            return Err(denied("the token has expired"));
        } else if role != invitation.role() {
            let (granted, wanted) = (invitation.role().name(), role.name());
            return Err(denied(format!("the token is for the role {granted}, not {wanted}")));
        } else if invitation.hosts.binary_search(host).is_err() {
            return Err(denied(format!("the token is not for the host {host:?}")));
        } else if is_used && invitation.key != redeem.key {
            return Err(denied("the token has been used already"));
        }
        let is_current = match (role.has_seat(), is_used) {
            (true, true) => !self.has_dismissed(invitation.controller),
            (true, false) => self.check_vacant(&invitation.address).map(|()| true)?,
            (false, _) => self.admits(role, host, invitation.number),
        };
        let superseded =
            || denied(format!("{host} has been removed, or has joined anew, since the token was made"));
        is_current.then_some(invitation).ok_or_else(superseded)
    }

    pub(crate) fn redeem(&mut self, redeem: &pb::Redeem, now: Time) -> Result<(), Refusal> {
        let invitation = self.check(redeem, now)?;
        if invitation.reusable || !invitation.key.is_empty() {
            return Ok(());
        }
        let mut used = pb::Invitation { key: redeem.key.clone(), ..invitation.clone() };
        if used.role().has_seat() {
            self.last_controller += 1;
            used.controller = self.last_controller;
            let votes = used.role() == HostRole::Controller;
            self.seats.insert(
                used.controller,
                pb::Seat { id: used.controller, address: used.address.clone(), votes },
            );
        } else {
            self.set_host(pb::Host {
                name: redeem.host.clone(),
                role: used.role,
                grant: used.number,
                removed: false,
            });
        }
        self.invitations.insert(redeem.digest.clone(), Arc::new(used));
        Ok(())
    }

    fn check_vacant(&self, address: &str) -> Result<(), Refusal> {
        match self.seats().find(|seat| seat.address == address) {
            Some(seat) => Err(denied(format!("controller {} is at {address}: remove it first", seat.id))),
            None => Ok(()),
        }
    }

    /// None for a roster that has never changed, which leaves no trace in a snapshot.
    pub fn record(&self) -> Option<pb::RosterRecord> {
        (*self != Self::default()).then(|| pb::RosterRecord {
            last_grant: self.last_grant,
            last_controller: self.last_controller,
            seats: self.seats().cloned().collect(),
            invitations: self.invitations.values().map(|invitation| invitation.as_ref().clone()).collect(),
            hosts: self.nodes.values().chain(self.logins.values()).cloned().collect(),
            revoked: self.revoked.iter().copied().collect(),
        })
    }

    pub(crate) fn restore(record: pb::RosterRecord) -> Self {
        let invitations = record.invitations.into_iter().map(|each| (each.digest.clone(), Arc::new(each)));
        let mut roster = Self {
            last_grant: record.last_grant,
            last_controller: record.last_controller,
            seats: record.seats.into_iter().map(|seat| (seat.id, seat)).collect(),
            invitations: invitations.collect(),
            revoked: record.revoked.into_iter().collect(),
            ..Self::default()
        };
        record.hosts.into_iter().for_each(|host| roster.set_host(host));
        roster
    }
}
