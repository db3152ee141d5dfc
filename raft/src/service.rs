//! Serves the other controllers.

use std::sync::Arc;

use berth_client::{Role, removed};
use berth_proto as pb;
use berth_storage::types::encode_log_id;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future};
use tonic::{Request, Response, Status, Streaming};

use crate::node::Node;
use crate::{Unavailable, barrier, clock, transfer, wire};

pub struct PeerService(pub(crate) Arc<Node>);

type Answer<T> = Result<Response<T>, Status>;

fn stopped<E>(_: E) -> Status {
    Unavailable::Stopped.into()
}

impl PeerService {
    /// The id of the controller that is calling. One that is being removed is served until Raft has let it go.
    fn authorise<T>(&self, request: &Request<T>) -> Result<u64, Status> {
        let (node, peer) = (&self.0, self.0.identity.peer_of(request)?);
        let id = pb::controller_id(&peer.host).filter(|_| peer.role.has_seat());
        let id = id.ok_or_else(|| Status::permission_denied("only controllers take part in replication"))?;
        if node.published().state.roster().has_dismissed(id) && node.membership().get_node(&id).is_none() {
            return Err(removed(&peer.host));
        }
        Ok(id)
    }

    /// By its certificate, since a controller that is catching up has yet to read who votes.
    fn authorise_voter<T>(&self, request: &Request<T>) -> Result<u64, Status> {
        let id = self.authorise(request)?;
        if self.0.identity.peer_of(request)?.role != Role::Controller {
            return Err(Status::permission_denied(
                "a read replica neither leads, nor votes, nor holds the key",
            ));
        }
        Ok(id)
    }

    /// For what only a voter may say.
    fn admit_voter<T>(&self, request: Request<T>) -> Result<T, Status> {
        self.authorise_voter(&request)?;
        self.once_joined(request)
    }

    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        self.authorise(&request)?;
        self.once_joined(request)
    }

    /// A replica that might be a wiped voter must neither vote nor count towards a commit.
    fn once_joined<T>(&self, request: Request<T>) -> Result<T, Status> {
        if !self.0.storage.log.joined() {
            return Err(Status::unavailable("this controller has not joined the cluster"));
        }
        Ok(request.into_inner())
    }
}

#[tonic::async_trait]
impl pb::raft_server::Raft for PeerService {
    type AppendStream = BoxStream<'static, Result<pb::AppendReply, Status>>;

    async fn append(&self, request: Request<Streaming<pb::AppendRequest>>) -> Answer<Self::AppendStream> {
        let requests = self.admit_voter(request)?;
        if self.0.storage.space.is_full() {
            return Err(Unavailable::DiskFull.into());
        }
        // A broken request ends the stream, and the leader opens another.
        let requests =
            requests.scan((), |(), request| future::ready(request.and_then(wire::decode_append).ok()));
        let replies = self.0.raft.stream_append(requests).take_until(self.0.stopped());
        Ok(Response::new(replies.map(|reply| reply.map(wire::encode_append_reply).map_err(stopped)).boxed()))
    }

    async fn heartbeat(&self, request: Request<pb::AppendRequest>) -> Answer<pb::AppendReply> {
        let request = wire::decode_append(self.admit_voter(request)?)?;
        let committed = request.leader_commit;
        let result = self.0.raft.append_entries(request).await.map_err(stopped)?;
        if let (Ok(_), Some(committed)) = (&result, committed) {
            self.0.freshness.heard(committed.index, self.0.published().index);
        }
        Ok(Response::new(wire::encode_append_reply(result)))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Answer<pb::VoteReply> {
        let message = self.admit_voter(request)?;
        let (raft, request) = (&self.0.raft, wire::decode_vote_request(message)?);
        let response = if message.pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        Ok(Response::new(wire::encode_vote_reply(response.map_err(stopped)?, clock::local().0)))
    }

    async fn install_snapshot(&self, request: Request<Streaming<pb::SnapshotPart>>) -> Answer<pb::Vote> {
        let (vote, snapshot) = tokio::select! {
            received = transfer::receive(&self.0.storage, self.admit_voter(request)?) => received?,
            () = self.0.stopped() => return Err(Unavailable::Stopped.into()),
        };
        let response = self.0.raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?;
        Ok(Response::new(wire::encode_vote(response.vote)))
    }

    async fn hand_over(&self, request: Request<pb::HandOverRequest>) -> Answer<pb::HandOverReply> {
        let request = wire::decode_hand_over(self.admit_voter(request)?)?;
        let outcome = self.0.raft.handle_transfer_leader(request).await.map_err(stopped)?;
        outcome.map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
        Ok(Response::new(pb::HandOverReply {}))
    }

    async fn read_index(&self, request: Request<pb::ReadIndexRequest>) -> Answer<pb::LogId> {
        let id = barrier::confirm(&self.0, Some(self.admit(request)?)).await.map_err(Status::unavailable)?;
        Ok(Response::new(encode_log_id(id)))
    }

    async fn share_authority(
        &self,
        request: Request<pb::ShareAuthorityRequest>,
    ) -> Answer<pb::ShareAuthorityReply> {
        let (node, id) = (&self.0, self.authorise_voter(&request)?);
        let roster = node.published().state.roster().clone();
        let is_founder = || !roster.has_dismissed(id) && node.voters().contains(&id);
        if !roster.seat(id).map_or_else(is_founder, |seat| seat.votes) {
            return Err(Status::permission_denied("only a voter holds the authority's key"));
        }
        let authority =
            node.authority.get().ok_or_else(|| Status::unavailable("this controller lacks the key"))?;
        tracing::info!("giving the authority's key to controller {id}");
        Ok(Response::new(pb::ShareAuthorityReply { key: authority.key_pem() }))
    }

    async fn probe(&self, request: Request<pb::ProbeRequest>) -> Answer<pb::ProbeReply> {
        self.authorise(&request)?;
        let node = &self.0;
        Ok(Response::new(pb::ProbeReply {
            clock_ms: clock::local().0,
            leads: node.leader() == Some(node.id),
            joined: node.storage.log.joined(),
            started: node.started(),
            voters: node.voters().into_iter().collect(),
            history_position: node.storage.history.position(),
            has_authority: node.authority.get().is_some(),
            version: pb::NEWEST_VERSION,
        }))
    }
}
