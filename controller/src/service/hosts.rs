//! The calls by which hosts join the cluster and stay in it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_client::{
    Authority, Channel, DEFAULT_LIFETIME, Pass, Peer, PublicKey, Role, not_leader, token_digest,
};
use berth_proto::hosts_server::{Hosts, HostsServer};
use berth_proto::{self as pb, HostRole, Refusal, command::Action};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::Services;
use super::roster::check_pass;
use crate::leader::Input;

/// Small, since anyone who can reach the port may send one.
const MAX_REQUEST_BYTES: usize = 16 << 10;
const FOLLOW_PATIENCE: Duration = Duration::from_secs(60);
const SEAT_PATIENCE: Duration = Duration::from_secs(10);

fn denied(refusal: Refusal) -> Status {
    Status::permission_denied(refusal.detail)
}

fn key_of(request: &[u8]) -> Result<PublicKey, Status> {
    PublicKey::of(request).map_err(|error| Status::invalid_argument(error.to_string()))
}

#[tonic::async_trait]
impl Hosts for Services {
    async fn join(&self, request: Request<pb::JoinRequest>) -> Result<Response<pb::JoinReply>, Status> {
        let (from, request) = (request.remote_addr(), request.into_inner());
        let (at, digest) = (self.barrier().await?, token_digest(&request.secret));
        // Before any work is done for a stranger.
        at.state.roster().invitation(&digest).map_err(denied)?;
        let key = key_of(&request.request)?;
        let agent_key =
            (request.role() == HostRole::Controller).then(|| key_of(&request.agent_request)).transpose()?;
        let redeem = pb::Redeem { digest, role: request.role, host: request.host, key: key.digest() };
        let checked = at.state.roster().check(&redeem, self.replica.now());
        let checked =
            checked.inspect_err(|refusal| tracing::warn!(?from, "a join is refused: {}", refusal.detail));
        let mut invitation = checked.map_err(denied)?.clone();
        let can_serve = invitation.reusable || self.tenure().is_ok();
        let Some(authority) = self.replica.authority().filter(|_| can_serve) else {
            if self.tenure().is_ok() {
                return Err(no_key());
            }
            return Ok(Response::new(pb::JoinReply {
                roll: Some(self.replica.roll()),
                ..Default::default()
            }));
        };
        if !invitation.reusable {
            invitation = self.redeem(&redeem).await?;
        }
        tracing::info!(?from, token = invitation.number, "{} {} joins", redeem.role().name(), redeem.host);
        Ok(Response::new(self.welcome(&authority, &invitation, redeem.host, (key, agent_key))?))
    }

    async fn renew(&self, request: Request<pb::RenewRequest>) -> Result<Response<pb::RenewReply>, Status> {
        let pass = self.identity.pass_of(&request)?;
        check_pass(&self.barrier().await?.state, &pass)?;
        let certificate = self.renewed(&pass, &request.get_ref().request)?;
        Ok(Response::new(pb::RenewReply { certificate }))
    }

    async fn follow(&self, request: Request<pb::FollowRequest>) -> Result<Response<pb::Roll>, Status> {
        let pass = self.identity.pass_of(&request)?;
        let known = request.into_inner().known.map(|roll| roll.version());
        timeout(FOLLOW_PATIENCE, self.replica.roll_where(|roll| Some(roll.version()) > known)).await.ok();
        self.identity.check(&pass)?;
        Ok(Response::new(self.replica.roll()))
    }
}

fn no_key() -> Status {
    Status::unavailable("the leader does not hold the authority's key")
}

impl Services {
    pub fn hosts(&self) -> HostsServer<Self> {
        HostsServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES)
    }

    pub(super) fn channel_to_voter(&self, id: u64) -> Result<Channel, Status> {
        let address = self.replica.address_of(id).ok_or_else(|| not_leader(None))?;
        self.identity.channel_to_voter(id, &address).map_err(|error| Status::internal(error.to_string()))
    }

    /// By the cluster's time, which one wrong clock does not move.
    fn sign(
        &self,
        authority: &Authority,
        pass: &Pass,
        address: Option<&str>,
        key: &PublicKey,
    ) -> Result<String, Status> {
        authority
            .sign(pass, address, key, self.replica.now().0)
            .map_err(|error| Status::internal(error.to_string()))
    }

    /// Uses up a token, and returns it as used. A controller is a learner by then.
    async fn redeem(&self, redeem: &pb::Redeem) -> Result<pb::Invitation, Status> {
        let (reply_to, reply) = oneshot::channel();
        if !self.tenure()?.send(Input::Decide(Box::new(Action::Redeem(redeem.clone())), reply_to)) {
            return Err(not_leader(self.replica.leader()));
        }
        let reply = reply.await.map_err(|_| Status::unavailable("the leader was deposed"))?;
        reply.refusals.into_iter().next().map_or(Ok(()), |refusal| Err(denied(refusal)))?;
        let used =
            self.replica.published().state.roster().invitation(&redeem.digest).map_err(denied)?.clone();
        if used.role().has_seat() {
            let seated = timeout(SEAT_PATIENCE, self.replica.roll_where(|roll| roll.has(used.controller)));
            seated.await.map_err(|_| Status::unavailable("the controller is not a member yet"))?;
        }
        Ok(used)
    }

    fn welcome(
        &self,
        authority: &Arc<Authority>,
        invitation: &pb::Invitation,
        host: String,
        (key, agent_key): (PublicKey, Option<PublicKey>),
    ) -> Result<pb::JoinReply, Status> {
        let lifetime = self.identity.pass().lifetime.or(Some(DEFAULT_LIFETIME));
        let has_seat = invitation.role().has_seat();
        let host = if has_seat { pb::controller_name(invitation.controller) } else { host };
        let pass =
            |role| Pass { peer: Peer { role, host: host.clone() }, grant: invitation.number, lifetime };
        let address = has_seat.then_some(invitation.address.as_str());
        let for_agent = agent_key.map(|key| self.sign(authority, &pass(Role::Login), None, &key));
        Ok(pb::JoinReply {
            roll: Some(self.replica.roll()),
            authority: self.identity.authority().into(),
            certificate: self.sign(authority, &pass(invitation.role().into()), address, &key)?,
            agent_certificate: for_agent.transpose()?.unwrap_or_default(),
            controller: invitation.controller,
        })
    }

    fn renewed(&self, pass: &Pass, request: &[u8]) -> Result<String, Status> {
        let id = pb::controller_id(&pass.peer.host).filter(|_| pass.peer.role.has_seat());
        let address = id.and_then(|id| self.replica.address_of(id));
        let key = key_of(request)?;
        self.sign(&*self.replica.authority().ok_or_else(no_key)?, pass, address.as_deref(), &key)
    }

    /// Reads the other voters' clocks first, since this host may just have booted with a wrong one. It goes by
    /// its own alone only if that leaves it no valid certificate.
    async fn renew_own(&self, request: &[u8]) -> Result<String, Status> {
        let seats = self.replica.roll().seats;
        let voters: BTreeSet<u64> = seats.iter().filter(|seat| seat.votes).map(|seat| seat.id).collect();
        if 2 * self.replica.answering(&voters).await.len() <= voters.len() && self.identity.is_valid() {
            return Err(Status::unavailable("too few voters answer to tell the time"));
        }
        self.renewed(self.identity.pass(), request)
    }

    /// A voter signs its own certificate, so that it comes back however long it was off.
    pub async fn keep_certificate_renewed(&self) -> std::convert::Infallible {
        let sign = |request: Vec<u8>| async move {
            if self.replica.authority().is_some() {
                return self.renew_own(&request).await;
            }
            let leader = self.replica.leader().ok_or_else(|| not_leader(None))?;
            berth_client::ask_for_renewal(self.channel_to_voter(leader)?, request).await
        };
        self.identity.keep_renewed(sign).await
    }
}
