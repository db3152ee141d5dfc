//! What administrators do to the roster.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, HostRole, Refusal, roster_change::Kind};

use super::{Roster, has_expired};
use crate::{Site, Time};

const MAX_VOTERS: usize = 9;
const MAX_SEATS: usize = 64;
const MAX_TOKENS: usize = 100_000;
const MAX_HOST_BYTES: usize = 253;
const DIGEST_BYTES: usize = 32;

fn invalid(detail: impl Into<String>) -> Refusal {
    Refusal::new(Cause::InvalidRequest, detail)
}

fn check_name(host: &str) -> Result<(), Refusal> {
    let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
    if !is_plain || !(1..=MAX_HOST_BYTES).contains(&host.len()) {
        return Err(invalid(format!("{host:?} is not a host's name")));
    }
    Ok(())
}

impl Roster {
    /// The roster as `change` leaves it.
    pub fn after(&self, change: &pb::RosterChange, site: &Site, now: Time) -> Result<Self, Refusal> {
        let mut roster = self.clone();
        if roster.seats.is_empty() {
            roster.seats = change.founders.iter().map(|seat| (seat.id, seat.clone())).collect();
            roster.last_controller = roster.seats.keys().copied().max().unwrap_or(0);
        }
        // A reusable one stays, so that its certificates can still be revoked.
        roster.forget(|invitation| has_expired(invitation, now) && !invitation.reusable);
        match change.kind.as_ref().ok_or_else(|| invalid("the change is of an unknown kind"))? {
            Kind::Invite(invite) => {
                invite.invitations.iter().try_for_each(|invitation| roster.invite(invitation, site, now))?;
                roster.check_room()?;
            }
            Kind::Dismiss(dismiss) => roster.dismiss(&dismiss.names, site)?,
            Kind::Revoke(number) => roster.revoke(*number)?,
            Kind::Transfer(id) if roster.seat(*id).is_some_and(|seat| seat.votes) => {}
            Kind::Transfer(id) => return Err(invalid(format!("there is no voting controller {id}"))),
        }
        Ok(roster)
    }

    fn forget(&mut self, is_over: impl Fn(&pb::Invitation) -> bool) {
        for (digest, invitation) in &self.invitations.clone() {
            if is_over(invitation) {
                self.invitations.remove(digest);
            }
        }
    }

    fn invite(&mut self, wanted: &pb::Invitation, site: &Site, now: Time) -> Result<(), Refusal> {
        let role = wanted.role();
        let fits = if wanted.reusable { role == HostRole::Compute } else { wanted.hosts.len() == 1 };
        if !fits || wanted.digest.len() != DIGEST_BYTES || self.invitations.contains_key(&wanted.digest) {
            return Err(invalid("the token is malformed"));
        }
        for host in &wanted.hosts {
            match role {
                HostRole::Compute if site.node_id(host).is_none() => {
                    let detail = format!("the site has no node {host:?}: add it to the configuration first");
                    return Err(Refusal::new(Cause::InvalidNode, detail));
                }
                HostRole::Compute => {}
                HostRole::Login if pb::controller_id(host).is_some() => {
                    return Err(invalid(format!("the name {host} is kept for a controller's own agent")));
                }
                HostRole::Login => check_name(host)?,
                HostRole::Controller | HostRole::Replica if pb::host_of(&wanted.address) != host => {
                    return Err(invalid("the token is malformed"));
                }
                HostRole::Controller | HostRole::Replica => {
                    check_name(host)?;
                    self.check_vacant(&wanted.address)?;
                    // The new token takes the place of an earlier one for the same address.
                    self.forget(|old| old.address == wanted.address);
                }
            }
        }
        self.last_grant += 1;
        let expires_ms = (wanted.valid_s > 0).then(|| now.plus_s(wanted.valid_s).0);
        let mut invitation = pb::Invitation {
            number: self.last_grant,
            expires_ms,
            key: Vec::new(),
            controller: 0,
            ..wanted.clone()
        };
        invitation.hosts.sort();
        self.invitations.insert(wanted.digest.clone(), Arc::new(invitation));
        Ok(())
    }

    /// Counts unused tokens as the controllers that they will be.
    fn check_room(&self) -> Result<(), Refusal> {
        let expected = self.invitations.values().filter(|each| each.role().has_seat() && each.key.is_empty());
        let expected = expected.map(|invitation| invitation.role() == HostRole::Controller);
        let votes: Vec<bool> = self.seats().map(|seat| seat.votes).chain(expected).collect();
        let limits = [
            (
                votes.iter().filter(|&&votes| votes).count(),
                MAX_VOTERS,
                "voting controllers, with those invited",
            ),
            (votes.len(), MAX_SEATS, "controllers and read replicas, with those invited"),
            (self.invitations.len(), MAX_TOKENS, "tokens that have not expired"),
        ];
        match limits.into_iter().find(|(count, most, _)| count > most) {
            Some((_, most, what)) => {
                Err(Refusal::new(Cause::OverCapacity, format!("a cluster has at most {most} {what}")))
            }
            None => Ok(()),
        }
    }

    fn dismiss(&mut self, names: &[String], site: &Site) -> Result<(), Refusal> {
        // A diskless token serves other nodes too, and the record of a node's removal is enough against any.
        let is_withdrawn = |invitation: &pb::Invitation| {
            invitation.role() != HostRole::Compute && invitation.hosts.iter().any(|host| names.contains(host))
        };
        let invited = self.invitations.values().filter(|invitation| is_withdrawn(invitation));
        let invited: Vec<String> = invited.flat_map(|invitation| invitation.hosts.clone()).collect();
        self.last_grant += 1;
        for name in names {
            let seat = self.seat_named(name)?.and_then(|id| self.seats.remove(&id));
            let is_node = site.node_id(name).is_some() || self.nodes.contains_key(name);
            let is_login = self.logins.contains_key(name);
            if seat.is_none() && !is_node && !is_login && !invited.contains(name) {
                return Err(invalid(format!("the cluster has no controller, node or login host {name:?}")));
            }
            for role in [is_node.then_some(HostRole::Compute), is_login.then_some(HostRole::Login)]
                .into_iter()
                .flatten()
            {
                self.set_host(pb::Host {
                    name: name.clone(),
                    role: role.into(),
                    grant: self.last_grant,
                    removed: true,
                });
            }
        }
        self.forget(is_withdrawn);
        if self.seats().any(|seat| seat.votes) {
            Ok(())
        } else {
            Err(invalid("the last voting controller cannot be removed"))
        }
    }

    /// The controller with this id, or on this host.
    fn seat_named(&self, name: &str) -> Result<Option<u64>, Refusal> {
        let id = name.parse().ok().or_else(|| pb::controller_id(name));
        let is_meant = |seat: &&pb::Seat| {
            Some(seat.id) == id || seat.address == name || pb::host_of(&seat.address) == name
        };
        match self.seats().filter(is_meant).map(|seat| seat.id).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [id] => Ok(Some(id)),
            _ => Err(invalid(format!("several controllers are on {name}: name one by its id"))),
        }
    }

    fn revoke(&mut self, number: u64) -> Result<(), Refusal> {
        let found = self.invitations.values().find(|invitation| invitation.number == number);
        let invitation = found.ok_or_else(|| invalid(format!("there is no token {number}")))?;
        if !invitation.key.is_empty() {
            return Err(invalid(format!("token {number} has been used: remove its host instead")));
        }
        if invitation.reusable {
            self.revoked.insert(number);
        }
        self.forget(|invitation| invitation.number == number);
        Ok(())
    }
}
