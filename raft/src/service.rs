//! Serves the other controllers.

use std::sync::Arc;

use berth_client::Role;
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
    fn authorise<T>(&self, request: Request<T>) -> Result<T, Status> {
        if self.0.identity.peer_of(&request)?.role != Role::Controller {
            return Err(Status::permission_denied("only controllers take part in replication"));
        }
        Ok(request.into_inner())
    }

    /// A replica that might be a wiped voter must neither vote nor count towards a commit.
    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        let message = self.authorise(request)?;
        if !self.0.storage.log.joined() {
            return Err(Status::unavailable("this controller has not joined the cluster"));
        }
        Ok(message)
    }
}

#[tonic::async_trait]
impl pb::raft_server::Raft for PeerService {
    type AppendStream = BoxStream<'static, Result<pb::AppendReply, Status>>;

    async fn append(&self, request: Request<Streaming<pb::AppendRequest>>) -> Answer<Self::AppendStream> {
        let requests = self.admit(request)?;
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
        let request = wire::decode_append(self.admit(request)?)?;
        let committed = request.leader_commit;
        let result = self.0.raft.append_entries(request).await.map_err(stopped)?;
        if let (Ok(_), Some(committed)) = (&result, committed) {
            self.0.freshness.heard(committed.index, self.0.published().index);
        }
        Ok(Response::new(wire::encode_append_reply(result)))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Answer<pb::VoteReply> {
        let message = self.admit(request)?;
        let (raft, request) = (&self.0.raft, wire::decode_vote_request(message)?);
        let response = if message.pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        Ok(Response::new(wire::encode_vote_reply(response.map_err(stopped)?, clock::local().0)))
    }

    async fn install_snapshot(&self, request: Request<Streaming<pb::SnapshotPart>>) -> Answer<pb::Vote> {
        let (vote, snapshot) = tokio::select! {
            received = transfer::receive(&self.0.storage, self.admit(request)?) => received?,
            () = self.0.stopped() => return Err(Unavailable::Stopped.into()),
        };
        let response = self.0.raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?;
        Ok(Response::new(wire::encode_vote(response.vote)))
    }

    async fn hand_over(&self, request: Request<pb::HandOverRequest>) -> Answer<pb::HandOverReply> {
        let request = wire::decode_hand_over(self.admit(request)?)?;
        let outcome = self.0.raft.handle_transfer_leader(request).await.map_err(stopped)?;
        outcome.map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
        Ok(Response::new(pb::HandOverReply {}))
    }

    async fn read_index(&self, request: Request<pb::ReadIndexRequest>) -> Answer<pb::LogId> {
        let id = barrier::confirm(&self.0, Some(self.admit(request)?)).await.map_err(Status::unavailable)?;
        Ok(Response::new(encode_log_id(id)))
    }

    async fn probe(&self, request: Request<pb::ProbeRequest>) -> Answer<pb::ProbeReply> {
        self.authorise(request)?;
        let node = &self.0;
        Ok(Response::new(pb::ProbeReply {
            clock_ms: clock::local().0,
            leads: node.leader() == Some(node.id),
            joined: node.storage.log.joined(),
            started: node.started(),
            voters: node.voters().into_iter().collect(),
            history_position: node.storage.history.position(),
            version: pb::NEWEST_VERSION,
        }))
    }
}
