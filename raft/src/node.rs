//! What the parts of a replica share, and what each of them asks of it.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use berth_client::{Authority, Identity};
use berth_proto as pb;
use berth_storage::types::{StoredMembership, Types};
use berth_storage::{Machine, Published, Storage};
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use tokio::sync::watch;

use crate::clock::Clock;
use crate::freshness::Freshness;
use crate::peers::Peers;

pub type Raft = openraft::Raft<Types, Machine>;

pub struct Node {
    pub id: u64,
    pub identity: Identity,
    /// A voter's, once it has it.
    pub authority: OnceLock<Arc<Authority>>,
    pub raft: Raft,
    pub storage: Storage,
    pub peers: Peers,
    pub clock: Arc<Clock>,
    pub freshness: Freshness,
    /// The term in which this replica takes proposals.
    pub leadership: watch::Sender<Option<u64>>,
    /// The last term in which this replica gave up leading, though Raft may still count it the leader.
    pub resigned: watch::Sender<u64>,
    pub stopping: watch::Sender<bool>,
    /// The version of the roll. Every agent waits on this, so it changes only when the roll does.
    pub rolls: watch::Sender<(u64, u64)>,
}

impl Node {
    pub fn published(&self) -> Arc<Published> {
        self.storage.machine.publications().latest()
    }

    pub fn server<T>(&self, read: impl FnOnce(&RaftServerMetrics<Types>) -> T) -> T {
        read(&self.raft.server_metrics().borrow_watched())
    }

    pub fn voters(&self) -> BTreeSet<u64> {
        self.server(|server| server.membership_config.voter_ids().collect())
    }

    /// The latest in the log, which Raft follows whether or not it is committed.
    pub fn membership(&self) -> Arc<StoredMembership> {
        self.server(|server| server.membership_config.clone())
    }

    /// The controllers as far as that is committed, at the addresses where this one reaches them.
    pub fn roll(&self) -> pb::Roll {
        let committed = self.server(|server| server.committed_membership_config.clone());
        let stored = if committed.log_id().is_some() { committed } else { self.membership() };
        let voters: BTreeSet<u64> = stored.voter_ids().collect();
        let seats = stored.nodes().map(|(&id, logged)| pb::Seat {
            id,
            address: self.peers.address(id, &logged.addr).into(),
            votes: voters.contains(&id),
        });
        let (term, index) = stored.log_id().map_or((0, 0), |id| (id.leader_id.term, id.index));
        pb::Roll { term, index, seats: seats.collect() }
    }

    /// Whether the log shows that the cluster has had a leader.
    pub fn started(&self) -> bool {
        self.storage.log.last_index() > Some(0)
    }

    /// The term that this replica has won, and has not given up.
    pub fn leading_term(&self) -> Option<u64> {
        let (state, vote) = self.server(|server| (server.state, server.vote));
        let term = vote.leader_id.term;
        (state == ServerState::Leader && term > *self.resigned.borrow()).then_some(term)
    }

    pub fn leader(&self) -> Option<u64> {
        let leader = self.server(|server| server.current_leader);
        leader.filter(|&leader| leader != self.id || self.leading_term().is_some())
    }

    /// Returns once the leader is another than `known`, or Raft has stopped.
    pub async fn leader_changed(&self, known: Option<u64>) {
        let mut server = self.raft.server_metrics();
        while self.leader() == known && server.changed().await.is_ok() {}
    }

    /// How long ago a quorum last confirmed that this replica leads.
    pub fn since_quorum(&self) -> Option<Duration> {
        let metrics = self.raft.data_metrics();
        let acknowledged = metrics.borrow_watched().last_quorum_acked;
        let alone = self.server(|server| server.membership_config.voter_ids().eq([self.id]));
        if alone { Some(Duration::ZERO) } else { acknowledged.map(|at| openraft::Instant::elapsed(&*at)) }
    }

    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|&stopping| stopping).await) }
    }

    /// Keeps `leadership` true. A leader serves only once it has published an entry of its own term,
    /// which puts every earlier write in its state.
    pub async fn track_leadership(&self) {
        let mut server = self.raft.server_metrics();
        let mut resigned = self.resigned.subscribe();
        let mut published = self.storage.machine.publications().changes();
        let mut known = None;
        loop {
            if let Some(leader) = self.leader().filter(|&leader| known != Some(leader)) {
                tracing::info!("the leader is controller {leader}");
            }
            known = self.leader();
            let won = self.leading_term();
            let serving = won.filter(|&term| self.published().term == term);
            self.leadership.send_if_modified(|was| std::mem::replace(was, serving) != serving);
            tokio::select! {
                changed = server.changed() => if changed.is_err() { break },
                _ = resigned.changed() => {}
                _ = published.changed(), if won != serving => {}
            }
        }
        self.leadership.send_replace(None);
    }
}
