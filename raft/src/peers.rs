//! Connections to the other controllers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_client::{Channel, Identity, IdentityError};
use berth_proto as pb;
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
}

impl Link {
    pub async fn probe(&self) -> Result<pb::ProbeReply, Status> {
        let reply = call(self.control.clone().probe(pb::ProbeRequest {})).await?;
        self.clock.observe(self.id, reply.clock_ms);
        Ok(reply)
    }
}

pub async fn call<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, call).await;
    Ok(answer.map_err(|_| Status::deadline_exceeded("no answer"))??.into_inner())
}

#[derive(Clone)]
pub struct Peers(Arc<BTreeMap<u64, Link>>);

impl Peers {
    pub fn new(
        id: u64,
        members: &BTreeMap<u64, String>,
        identity: &Identity,
        clock: &Arc<Clock>,
    ) -> Result<Self, IdentityError> {
        let link = |(&id, address): (&u64, &String)| {
            let client = || identity.channel(address).map(Client::new);
            Ok((
                id,
                Link {
                    id,
                    address: address.clone(),
                    control: client()?,
                    bulk: client()?,
                    clock: clock.clone(),
                },
            ))
        };
        let links = members.iter().filter(|(member, _)| **member != id).map(link);
        Ok(Self(Arc::new(links.collect::<Result<_, IdentityError>>()?)))
    }

    pub fn get(&self, id: u64) -> Result<Link, Status> {
        self.0.get(&id).cloned().ok_or_else(|| Status::unavailable(format!("controller {id} has no address")))
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Link> {
        self.0.values()
    }
}
