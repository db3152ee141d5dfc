//! The handle through which a controller uses its replica.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_client::{Authority, Identity};
use berth_proto as pb;
use berth_state::{Applied, Time};
use berth_storage::types::Commands;
use berth_storage::{History, Published, Storage, StorageOptions, lock, unblock};
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use pb::raft_server::RaftServer;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::clock::{self, Clock};
use crate::network::Network;
use crate::node::{Node, Raft};
use crate::peers::Peers;
use crate::{
    Error, PeerService, Unavailable, barrier, compaction, company, election, founding, membership, proposer,
};

/// A read replica whose state is older than this is out of service.
const FRESH: Duration = Duration::from_secs(5);

pub struct ReplicaOptions {
    pub id: u64,
    pub dir: PathBuf,
    /// Addresses, this controller's included. They found a new cluster, once all of them are up. In an old
    /// one the log says who the controllers are.
    pub members: BTreeMap<u64, String>,
    pub identity: Identity,
    /// Entries between snapshots. By default that follows the size of the state.
    pub snapshot_entries: Option<u64>,
}

#[derive(Clone)]
pub struct Replica {
    node: Arc<Node>,
    address: Arc<str>,
    proposals: mpsc::UnboundedSender<proposer::Proposal>,
    readers: mpsc::UnboundedSender<barrier::Reader>,
    failures: Arc<tokio::sync::Mutex<mpsc::Receiver<Error>>>,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

impl Replica {
    /// Returns with the state as far as this replica knew it to be committed, without waiting for peers.
    pub async fn open(options: ReplicaOptions) -> Result<Self, Error> {
        Self::open_with(options, Storage::open).await
    }

    /// The same, on the storage that `open` gives.
    pub async fn open_with(
        options: ReplicaOptions,
        open: impl FnOnce(StorageOptions) -> berth_storage::Result<Storage> + Send + 'static,
    ) -> Result<Self, Error> {
        let ReplicaOptions { id, dir, members, identity, snapshot_entries } = options;
        let address = members.get(&id).ok_or(Error::NotAMember(id))?.as_str().into();
        let clock = Arc::new(Clock::default());
        let peers = Peers::new(id, &members, &identity, &clock)?;
        let owner = founding::owner(id, &identity);
        let authority =
            identity.home().filter(|home| Authority::is_in(home)).map(Authority::load).transpose()?;
        let authority = authority.map_or_else(Default::default, |authority| Arc::new(authority).into());
        let storage = unblock(move || open(StorageOptions { dir, owner, snapshot_entries })).await?;
        let founds = founding::open(&storage.log, id, &identity, &members).await;
        let founds = founds.inspect_err(|_| storage.close())?;
        let network = Network { peers: peers.clone(), storage: storage.clone() };
        let raft =
            Raft::new(id, election::config().into(), network, storage.log.clone(), storage.machine.clone());
        let raft = raft.await.map_err(Error::halted)?;
        let (freshness, leadership, resigned, stopping, rolls) = Default::default();
        let node = Node {
            id,
            identity,
            authority,
            raft,
            storage,
            peers,
            clock,
            freshness,
            leadership,
            resigned,
            stopping,
            rolls,
        };

        // The first answer comes once Raft runs and has published its metrics.
        node.raft.with_raft_state(|_| ()).await.map_err(Error::halted)?;
        let (listed, logged) = (members.into_keys().collect(), node.voters());
        // The list must match only the founders. A later entry counts even before it is known to be committed.
        let is_unchanged = node.membership().log_id().is_none_or(|id| id.index == 0);
        if founds && is_unchanged && listed != logged {
            stop(&node).await;
            return Err(Error::OtherMembers { listed, holder: id, logged });
        }
        Ok(Self::start(Arc::new(node), address, listed, snapshot_entries))
    }

    fn start(node: Arc<Node>, address: Arc<str>, voters: BTreeSet<u64>, keep: Option<u64>) -> Self {
        let (proposals, proposal_queue) = mpsc::unbounded_channel();
        let (readers, reader_queue) = mpsc::unbounded_channel();
        let (fail, failures) = mpsc::channel(1);
        let mut tasks = JoinSet::new();
        let [proposing, reading, leading, tending, seating] = [(); 5].map(|()| node.clone());
        tasks.spawn(async move { proposer::serve(&proposing, proposal_queue).await });
        tasks.spawn(async move { barrier::serve(&reading, reader_queue).await });
        tasks.spawn(async move { leading.track_leadership().await });
        tasks.spawn(async move { drop(fail.send(tend(&tending, &voters, keep).await).await) });
        tasks.spawn(async move { membership::run(&seating).await });
        let (failures, tasks) = (Arc::new(failures.into()), Arc::new(tasks.into()));
        Self { node, address, proposals, readers, failures, tasks }
    }

    /// The service for peers. It refuses all but controllers of this cluster.
    pub fn service(&self) -> RaftServer<PeerService> {
        RaftServer::new(PeerService(self.node.clone())).max_decoding_message_size(pb::MAX_MESSAGE_BYTES)
    }

    pub fn storage(&self) -> &Storage {
        &self.node.storage
    }

    pub fn address_of(&self, id: u64) -> Option<String> {
        let own = (id == self.node.id).then(|| self.address.to_string());
        own.or_else(|| self.node.peers.get(id).ok().map(|link| link.address))
    }

    pub fn history(&self) -> &History {
        &self.node.storage.history
    }

    pub fn machine(&self) -> &berth_storage::Machine {
        &self.node.storage.machine
    }

    /// The latest state here, which may be behind the cluster's.
    pub fn published(&self) -> Arc<Published> {
        self.node.published()
    }

    /// Follows the index of the published state.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.node.storage.machine.publications().changes()
    }

    /// A state that holds every write acknowledged before this call. Waits out an election.
    pub async fn barrier(&self) -> Result<Arc<Published>, Unavailable> {
        barrier::pass(&self.node, &self.readers).await
    }

    /// The term in which this replica leads, once it has published an entry of that term. A leader that
    /// loses its quorum gives up within two seconds, and a term that has ended here never comes back.
    pub fn leadership(&self) -> watch::Receiver<Option<u64>> {
        self.node.leadership.subscribe()
    }

    pub fn leader(&self) -> Option<u64> {
        self.node.leader()
    }

    /// Queues `commands` as one entry of `term`, which came from `leadership`, and resolves once they are
    /// applied and published here. Entries are logged in the order of these calls, even if the futures are
    /// dropped. An error means that the term is over.
    pub fn propose(
        &self,
        term: u64,
        commands: Commands,
    ) -> impl Future<Output = Result<Vec<Applied>, Unavailable>> + Send + use<> {
        proposer::propose(&self.proposals, self.leadership(), term, commands)
    }

    /// The median of the voters' clocks.
    pub fn now(&self) -> Time {
        self.node.clock.now()
    }

    /// All but `reads_served`, which is the caller's to count.
    pub fn status(&self) -> pb::ControllerStatus {
        let node = &self.node;
        let role = match node.server(|server| server.state) {
            ServerState::Leader if node.leading_term().is_some() => pb::Role::Leader,
            ServerState::Leader | ServerState::Candidate => pb::Role::Candidate,
            ServerState::Follower => pb::Role::Follower,
            ServerState::Learner if self.serves_as_replica() => pb::Role::Replica,
            ServerState::Learner => pb::Role::Learner,
            ServerState::Shutdown => pb::Role::Unreachable,
        };
        pb::ControllerStatus {
            id: node.id,
            address: self.address.to_string(),
            role: role.into(),
            term: node.storage.log.term(),
            applied: node.published().index,
            version: pb::NEWEST_VERSION,
            cluster_version: node.published().state.version(),
            disk_is_full: node.storage.space.is_full(),
            skew_ms: clock::local().0.saturating_sub(self.now().0),
            ..Default::default()
        }
    }

    /// The newest cluster version that every replica has, learners too, if all of them answer.
    pub async fn common_version(&self) -> Option<u32> {
        self.common_version_without(|_| false).await
    }

    /// The same, of those that are not `leaving`.
    pub async fn common_version_without(&self, leaving: impl Fn(u64) -> bool) -> Option<u32> {
        let node = &self.node;
        let ids: Vec<u64> =
            node.server(|server| server.membership_config.nodes().map(|(&id, _)| id).collect());
        let mut common = pb::NEWEST_VERSION;
        for id in ids.into_iter().filter(|&id| id != node.id && !leaving(id)) {
            common = common.min(node.peers.get(id).ok()?.probe().await.ok()?.version);
        }
        Some(common.max(pb::FIRST_VERSION))
    }

    pub fn disk_was_full(&self) -> bool {
        self.node.storage.space.was_full()
    }

    fn serves_as_replica(&self) -> bool {
        let published = self.published();
        published.state.roster().seat(self.node.id).is_some_and(|seat| !seat.votes)
            && self.node.freshness.age(published.index).is_some_and(|age| age < FRESH)
    }

    pub fn roll(&self) -> pb::Roll {
        self.node.roll()
    }

    /// Returns once the roll is as `wanted`.
    pub async fn roll_where(&self, wanted: impl Fn(&pb::Roll) -> bool) {
        let mut rolls = self.node.rolls.subscribe();
        while !wanted(&self.roll()) && rolls.changed().await.is_ok() {}
    }

    /// The key that signs certificates, on a voter.
    pub fn authority(&self) -> Option<Arc<Authority>> {
        self.node.authority.get().cloned()
    }

    /// Those of these controllers that are in service.
    pub async fn answering(&self, ids: &BTreeSet<u64>) -> BTreeSet<u64> {
        membership::answering(&self.node, ids).await
    }

    /// Gives up leading, for `heir` or else the most current voter. Returns once another leads, or soon anyway.
    pub async fn hand_over(&self, heir: Option<u64>, why: &str) {
        election::hand_over(&self.node, heir, why).await;
    }

    /// How old the published state may be.
    pub fn staleness(&self) -> Duration {
        let published = self.published();
        let since_last_command = || Duration::from_millis(self.now().ms_since(published.state.time()));
        let bounds = [self.node.since_quorum(), self.node.freshness.age(published.index)];
        bounds.into_iter().flatten().min().unwrap_or_else(since_last_command)
    }

    /// Resolves, for one caller, if this replica cannot go on.
    pub async fn failed(&self) -> Error {
        match self.failures.lock().await.recv().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    /// Hands over leadership, stops, and frees the data directory. Peers must be served until it returns.
    pub async fn shutdown(&self) {
        let mut tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.shutdown().await;
        self.node.leadership.send_replace(None);
        self.node.raft.runtime_config().elect(false);
        self.hand_over(None, "it is stopping").await;
        stop(&self.node).await;
    }
}

/// Holds elections and compacts the log, until the replica fails.
async fn tend(node: &Node, voters: &BTreeSet<u64>, keep: Option<u64>) -> Error {
    let elect = async {
        founding::run(node, voters).await?;
        election::run(node).await
    };
    let Err(error) = tokio::try_join!(elect, compaction::run(node, keep), company::run(node));
    // Raft's own failure is the cause of any other.
    let fatal = node.raft.metrics().borrow_watched().running_state.clone().err();
    fatal.map_or(error, Error::halted)
}

async fn stop(node: &Node) {
    node.stopping.send_replace(true);
    node.storage.space.stop_waiting();
    node.raft.shutdown().await.ok();
    let storage = node.storage.clone();
    tokio::task::spawn_blocking(move || storage.close()).await.ok();
}
