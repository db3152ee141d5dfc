//! The read barrier (ReadIndex): learn from a quorum how far the log is committed, and wait for that state.
//!
//! One round is in flight at a time, and serves all the readers that arrived before it began.

use std::sync::Arc;
use std::time::Duration;

use berth_proto as pb;
use berth_storage::Published;
use berth_storage::types::LogId;
use openraft::errors::{LinearizableReadError, RaftError};
use openraft::{LinearizerOption, ReadPolicy};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Unavailable;
use crate::node::Node;
use crate::peers::call;

/// Long enough to sit out the replacement of a silent leader.
const PATIENCE: Duration = Duration::from_millis(1500);
const ROUND_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(50);

/// Waits for a log index, or for why there is no quorum.
pub type Reader = oneshot::Sender<Result<u64, String>>;

pub async fn pass(
    node: &Node,
    rounds: &mpsc::UnboundedSender<Reader>,
) -> Result<Arc<Published>, Unavailable> {
    let deadline = Instant::now() + PATIENCE;
    let index = loop {
        let leader = node.leader();
        let (reader, answer) = oneshot::channel();
        rounds.send(reader).map_err(|_| Unavailable::Stopped)?;
        match answer.await.map_err(|_| Unavailable::Stopped)? {
            Ok(index) => break index,
            Err(_) if node.storage.space.is_full() => return Err(Unavailable::DiskFull),
            Err(cause) if Instant::now() >= deadline => return Err(Unavailable::NoQuorum(cause)),
            Err(_) => drop(timeout(RETRY, node.leader_changed(leader)).await),
        }
    };
    let mut changes = node.storage.machine.publications().changes();
    timeout_at(Instant::now() + PATIENCE, changes.wait_for(|&published| published >= index)).await.ok();
    let published = node.published();
    if published.index < index { Err(Unavailable::Behind(index - published.index)) } else { Ok(published) }
}

pub async fn serve(node: &Node, mut queue: mpsc::UnboundedReceiver<Reader>) {
    let mut readers = Vec::new();
    while queue.recv_many(&mut readers, usize::MAX).await > 0 {
        let index = round(node).await;
        for reader in readers.drain(..) {
            reader.send(index.clone()).ok();
        }
    }
}

async fn round(node: &Node) -> Result<u64, String> {
    let leader = node.leader().ok_or("no leader is elected")?;
    let ask = async {
        if leader == node.id {
            return Ok(confirm(node, None).await?.index);
        }
        let request = pb::ReadIndexRequest { replica: node.id, term: node.storage.log.term() };
        let reply = async { call(node.peers.get(leader)?.control.read_index(request)).await };
        reply.await.map(|id| id.index).map_err(|status| match std::error::Error::source(&status) {
            Some(_) => format!("the leader, controller {leader}, cannot be reached"),
            None => status.message().to_owned(),
        })
    };
    tokio::select! {
        biased;
        index = timeout(ROUND_TIMEOUT, ask) => {
            index.unwrap_or_else(|_| Err(format!("the leader, controller {leader}, does not answer")))
        }
        () = node.leader_changed(Some(leader)) => Err("the leader is changing".to_owned()),
    }
}

/// On the leader: the entry up to which everything is committed, once a quorum has confirmed that no
/// later leader exists.
///
/// A follower that asks is itself a witness, since it read its term after its readers arrived. Where it
/// and the leader are a quorum, as in a cluster of three, that saves the round of heartbeats.
pub async fn confirm(node: &Node, asker: Option<pb::ReadIndexRequest>) -> Result<LogId, String> {
    if let Some(asker) = asker.filter(|asker| is_quorum_with(node, asker.replica)) {
        let id = read_log_id(node, LinearizerOption::new(None, true)).await?;
        if id.leader_id.term == asker.term {
            return Ok(id);
        }
    }
    read_log_id(node, ReadPolicy::ReadIndex.into()).await
}

fn is_quorum_with(node: &Node, other: u64) -> bool {
    node.server(|server| {
        let pair = |id: &&u64| **id == node.id || **id == other;
        let sets = server.membership_config.membership().get_joint_config();
        sets.iter().all(|voters| 2 * voters.iter().filter(pair).count() > voters.len())
    })
}

async fn read_log_id(node: &Node, option: LinearizerOption) -> Result<LogId, String> {
    match node.raft.get_read_linearizer(option).await {
        Ok(linearizer) => Ok(*linearizer.read_log_id().log_id()),
        Err(RaftError::APIError(LinearizableReadError::QuorumNotEnough(_))) => {
            Err(format!("the leader, controller {}, cannot reach a majority", node.id))
        }
        Err(_) => Err(format!("controller {} no longer leads", node.id)),
    }
}
