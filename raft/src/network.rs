//! openraft's calls to its peers, over gRPC.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use berth_client::Standing;
use berth_proto as pb;
use berth_proto::append_reply::Outcome;
use berth_storage::Storage;
use berth_storage::types::{Snapshot, Types, Vote};
use futures_util::{FutureExt, Stream, StreamExt, future, stream};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory};
use tonic::{Status, Streaming};

use crate::peers::{Link, Peers, call};
use crate::{transfer, wire};

/// Constant and short: a replica that is back must catch up before the next one fails.
const RETRY: Duration = Duration::from_millis(50);
/// A stream fails when a request has waited this long. While it waits on a follower whose disk has
/// hung, the leader cannot purge its log.
const STALL: Duration = Duration::from_secs(60);

type RpcResult<T> = Result<T, RPCError<Types>>;
type Replies<'a> = BoxStream<'a, RpcResult<AppendResult<Types>>>;

pub struct Network {
    pub peers: Peers,
    pub storage: Storage,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Route;

    async fn new_client(&mut self, target: u64, node: &BasicNode) -> Route {
        let link =
            self.peers.open(target, &node.addr).map_err(|error| Status::unavailable(error.to_string()));
        Route { link, storage: self.storage.clone(), heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, target: u64, node: &BasicNode) -> Route {
        Route { heartbeats: true, ..self.new_client(target, node).await }
    }
}

/// The way to one peer.
pub struct Route {
    link: Result<Link, Status>,
    storage: Storage,
    heartbeats: bool,
}

fn unreachable(status: Status) -> RPCError<Types> {
    Unreachable::new(&status).into()
}

/// A higher vote would depose this leader, and name the next. A real one is heard from the voters.
fn heed(standing: &Standing, is_higher_vote: bool) -> Result<(), Status> {
    if is_higher_vote && !standing.is_voter() {
        return Err(Status::unavailable("a read replica has another leader"));
    }
    Ok(())
}

fn outcome(standing: &Standing, reply: Result<pb::AppendReply, Status>) -> RpcResult<AppendResult<Types>> {
    let reply = reply.map_err(unreachable)?;
    let is_higher_vote = matches!(reply.outcome, Some(Outcome::HigherVote(_)));
    heed(standing, is_higher_vote).and_then(|()| wire::decode_append_reply(reply)).map_err(unreachable)
}

async fn next_reply(
    replies: &mut Streaming<pb::AppendReply>,
    unanswered: &AtomicU64,
) -> Option<Result<pb::AppendReply, Status>> {
    loop {
        let expected = unanswered.load(Relaxed) > 0;
        match tokio::time::timeout(STALL, replies.next()).await {
            Ok(reply) => return reply.inspect(|_| _ = unanswered.fetch_sub(1, Relaxed)),
            Err(_) if expected => return Some(Err(Status::deadline_exceeded("the follower has stalled"))),
            Err(_) => {}
        }
    }
}

impl Route {
    fn link(&self) -> RpcResult<Link> {
        self.link.clone().map_err(unreachable)
    }

    async fn request_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> RpcResult<VoteResponse<Types>> {
        let mut link = self.link()?;
        let request = wire::encode_vote_request(request, pre_vote);
        let reply = call(link.control.request_vote(request)).await.map_err(unreachable)?;
        link.clock.observe(link.id, reply.clock_ms);
        wire::decode_vote_reply(reply).map_err(unreachable)
    }

    async fn append<'s>(
        &self,
        requests: impl Stream<Item = pb::AppendRequest> + Send + 'static,
    ) -> RpcResult<Replies<'s>> {
        let unanswered = Arc::new(AtomicU64::new(0));
        let counter = unanswered.clone();
        let requests = requests.inspect(move |_| _ = counter.fetch_add(1, Relaxed));
        let Link { mut bulk, standing, .. } = self.link()?;
        let replies = bulk.append(requests).await.map_err(unreachable)?.into_inner();
        let replies = stream::unfold((replies, unanswered), |(mut replies, unanswered)| async move {
            let reply = next_reply(&mut replies, &unanswered).await?;
            Some((reply, (replies, unanswered)))
        });
        Ok(replies.map(move |reply| outcome(&standing, reply)).fuse().boxed())
    }

    async fn heartbeat(&self, request: AppendEntriesRequest<Types>) -> RpcResult<AppendResult<Types>> {
        let mut link = self.link()?;
        let reply = call(link.control.heartbeat(wire::encode_append(request))).await;
        outcome(&link.standing, reply)
    }
}

impl NetStreamAppend<Types> for Route {
    fn stream_append<'s, S>(&'s mut self, requests: S, _: RPCOption) -> BoxFuture<'s, RpcResult<Replies<'s>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let route = &*self;
        if route.heartbeats {
            future::ok(requests.then(move |request| route.heartbeat(request)).boxed()).boxed()
        } else {
            route.append(requests.map(wire::encode_append)).boxed()
        }
    }
}

impl NetVote<Types> for Route {
    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, true).await
    }
}

impl NetSnapshot<Types> for Route {
    type SnapshotData = File;

    /// Has no deadline, since a snapshot can be any size. Keepalives end a transfer to a dead peer.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let link = self.link()?;
        let sending = transfer::send(link.clone(), self.storage.clone(), vote, snapshot.snapshot);
        let theirs = tokio::select! {
            closed = cancel => return Err(closed.into()),
            theirs = sending => theirs.map_err(unreachable)?,
        };
        heed(&link.standing, theirs != vote).map_err(unreachable)?;
        Ok(SnapshotResponse::new(theirs))
    }
}

impl NetTransferLeader<Types> for Route {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        call(self.link()?.control.hand_over(wire::encode_hand_over(&request))).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}

impl NetBackoff<Types> for Route {
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY)))
    }
}
