//! Connections to the other controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_client::{Channel, Identity, IdentityError, Standing, is_removal};
use berth_proto as pb;
use berth_storage::lock;
use tokio::sync::watch;
use tonic::{Response, Status};

use crate::clock::Clock;

pub type Client = pb::raft_client::RaftClient<Channel>;

/// For short calls. It only frees what a silent peer would hold: callers decide much sooner.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Link {
    pub id: u64,
    pub address: String,
    /// Votes, heartbeats and barriers have a connection of their own, and never wait behind data.
    pub control: Client,
    pub bulk: Client,
    pub clock: Arc<Clock>,
    pub standing: Standing,
    disowners: watch::Sender<BTreeSet<u64>>,
}

impl Link {
    pub async fn probe(&self) -> Result<pb::ProbeReply, Status> {
        let reply = call(self.control.clone().probe(pb::ProbeRequest {})).await;
        if !self.standing.is_voter() {
            return reply;
        }
        if reply.as_ref().is_err_and(is_removal) {
            self.disowners.send_if_modified(|disowners| disowners.insert(self.id));
        }
        reply.inspect(|reply| self.clock.observe(self.id, reply.clock_ms))
    }
}

pub async fn call<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, call).await;
    Ok(answer.map_err(|_| Status::deadline_exceeded("no answer"))??.into_inner())
}

#[derive(Clone)]
pub struct Peers(Arc<Shared>);

struct Shared {
    id: u64,
    /// From this controller's settings. They count before the log's, so that addresses can change.
    listed: BTreeMap<u64, String>,
    identity: Identity,
    clock: Arc<Clock>,
    links: Mutex<BTreeMap<u64, Link>>,
    /// The voters that have said that this controller has been removed.
    disowners: watch::Sender<BTreeSet<u64>>,
}

impl Peers {
    pub fn new(
        id: u64,
        listed: &BTreeMap<u64, String>,
        identity: &Identity,
        clock: &Arc<Clock>,
    ) -> Result<Self, IdentityError> {
        let (listed, identity, clock) = (listed.clone(), identity.clone(), clock.clone());
        let (links, disowners) = Default::default();
        let peers = Self(Arc::new(Shared { id, listed, identity, clock, links, disowners }));
        for (&member, address) in peers.0.listed.iter().filter(|&(&member, _)| member != id) {
            peers.open(member, address)?;
        }
        Ok(peers)
    }

    pub fn address<'a>(&'a self, id: u64, logged: &'a str) -> &'a str {
        self.0.listed.get(&id).map_or(logged, String::as_str)
    }

    /// The link to a controller, which is made if there is none.
    pub fn open(&self, id: u64, logged: &str) -> Result<Link, IdentityError> {
        let mut links = lock(&self.0.links);
        if let Some(link) = links.get(&id) {
            return Ok(link.clone());
        }
        let address = self.address(id, logged).to_owned();
        let standing = Standing::default();
        let client = || self.0.identity.channel_to_controller(id, &address, &standing).map(Client::new);
        let (control, bulk) = (client()?, client()?);
        let (clock, disowners) = (self.0.clock.clone(), self.0.disowners.clone());
        Ok(links.entry(id).or_insert(Link { id, address, control, bulk, clock, standing, disowners }).clone())
    }

    /// Returns the links to `members`, and closes those to controllers that have left. The listed ones
    /// stay while this replica is no member: it is then catching up, and has yet to read of them.
    pub fn keep<'a>(&self, members: impl Iterator<Item = (u64, &'a str)>) -> Vec<Link> {
        let members: BTreeMap<u64, &str> = members.collect();
        for (&id, address) in members.iter().filter(|&(&id, _)| id != self.0.id) {
            if let Err(error) = self.open(id, address) {
                tracing::error!("controller {id} cannot be reached: {error}");
            }
        }
        let is_ahead = |id: &u64| self.0.listed.contains_key(id) && !members.contains_key(&self.0.id);
        lock(&self.0.links).retain(|id, _| members.contains_key(id) || is_ahead(id));
        self.all()
    }

    pub fn get(&self, id: u64) -> Result<Link, Status> {
        let link = lock(&self.0.links).get(&id).cloned();
        link.ok_or_else(|| Status::unavailable(format!("controller {id} has no address")))
    }

    pub fn all(&self) -> Vec<Link> {
        lock(&self.0.links).values().cloned().collect()
    }

    /// Returns once a voter that `is_current` has said that this controller has been removed.
    pub async fn disowned(&self, is_current: impl Fn(u64) -> bool) {
        self.0
            .disowners
            .subscribe()
            .wait_for(|disowners| disowners.iter().any(|&id| is_current(id)))
            .await
            .ok();
    }
}
