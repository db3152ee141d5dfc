//! The gRPC services for agents. Every call starts by learning who is calling, in `access`.

mod access;
mod bearer;
mod changes;
mod cluster;
mod detour;
mod digest;
mod hosts;
mod nodes;
mod pace;
mod reads;
mod roster;
mod rules;
mod script;
mod skew;
mod spelling;
mod statistics;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use berth_client::{Identity, not_leader};
use berth_proto::MAX_MESSAGE_BYTES;
use berth_proto::cluster_server::ClusterServer;
use berth_proto::nodes_server::NodesServer;
use berth_raft::Replica;
use tonic::Status;

pub use self::bearer::Bearer;
use crate::OUT_OF_TOUCH;
use crate::directory::Directory;
use crate::filter::Filter;
use crate::forecast::Forecast;
use crate::leader::{Desk, Tenure};
use crate::meter::Meter;

#[derive(Clone)]
pub struct Services {
    identity: Identity,
    replica: Replica,
    desk: Desk,
    meter: Meter,
    pace: Arc<pace::Pace>,
    directory: Directory,
    filter: Filter,
    reads: Arc<reads::Reads>,
    skews: skew::Skews,
    streams_opened: Arc<AtomicU64>,
    /// The base URL of this controller's HTTP server, or nothing.
    http: Arc<str>,
    /// The leader to which a token's write was last passed on, and the way there.
    to_leader: Arc<std::sync::Mutex<Option<(u64, berth_client::Channel)>>>,
    roster_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Services {
    pub fn new(identity: Identity, replica: Replica, desk: Desk) -> Self {
        let judge = replica.clone();
        let identity = identity.screened(move |pass| roster::check_pass(&judge.published().state, pass));
        Self {
            meter: Meter::new(replica.now()),
            identity,
            replica,
            desk,
            directory: Directory::default(),
            filter: Filter::default(),
            pace: Arc::default(),
            reads: Arc::default(),
            skews: Default::default(),
            streams_opened: Arc::default(),
            http: Arc::default(),
            to_leader: Arc::default(),
            roster_turn: Arc::default(),
        }
    }

    pub fn with_http(self, url: &str) -> Self {
        Self { http: url.into(), ..self }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// The uid itself, if the directory cannot say.
    pub async fn name_of(&self, uid: u32) -> String {
        // Any group will do for a name.
        let user = self.directory.user(berth_client::Credentials { uid, gid: uid }).await;
        user.map_or_else(|_| uid.to_string(), |user| user.name.clone())
    }

    pub fn forecast(&self) -> Arc<Forecast> {
        self.reads.forecast.clone()
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn cluster(&self) -> ClusterServer<Self> {
        ClusterServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn nodes(&self) -> NodesServer<Self> {
        NodesServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// A leader that has lost its quorum takes nothing on, so that its callers look elsewhere and know
    /// that their requests had no effect.
    fn tenure(&self) -> Result<Tenure, Status> {
        let tenure = self.desk.tenure().ok_or_else(|| not_leader(self.replica.leader()))?;
        if self.replica.staleness() < OUT_OF_TOUCH { Ok(tenure) } else { Err(not_leader(None)) }
    }
}

/// Runs work that reads the disk or takes long off the threads that serve Raft.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::unavailable(error.to_string()))?
}
