//! Starts a new cluster from its list of controllers, and keeps a wiped voter out of an old one.
//!
//! A replica with an empty log joins only if every peer's log is empty too, and the first election waits
//! until all have joined. So an empty replica that meets a peer with entries has had a log, and lost it.
//!
//! A controller that `init` or `join` made, or that has seen the controllers change, never founds: it has a
//! roll beside its certificate, and with that an empty log can only be a lost one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use berth_client::{Identity, recall_roll};
use berth_proto as pb;
use berth_storage::types::Membership;
use berth_storage::{Log, Storage, StorageOptions, unblock};
use futures_util::stream::{FuturesUnordered, StreamExt};
use openraft::BasicNode;
use tokio::time::{Instant, sleep};

use crate::node::Node;
use crate::peers::Link;
use crate::{Error, election};

const WORTH_A_WARNING: Duration = Duration::from_secs(3);

/// Whom a data directory belongs to.
pub fn owner(id: u64, identity: &Identity) -> String {
    format!("controller {id} of cluster {}", identity.cluster_id())
}

/// Makes the data directory of a new controller: one that a leader is to fill, or with `founder`, its own
/// address, the only one of a new cluster.
pub async fn prepare(dir: PathBuf, id: u64, identity: &Identity, founder: Option<&str>) -> Result<(), Error> {
    let owner = owner(id, identity);
    let storage =
        unblock(move || Storage::open(StorageOptions { dir, owner, snapshot_entries: None })).await?;
    if let Some(address) = founder {
        found(&storage.log, &[(id, address.to_owned())].into()).await?;
    }
    storage.log.join().await.map_err(Error::halted)?;
    storage.close();
    Ok(())
}

/// Readies a log for Raft. Returns whether its cluster is one that the listed controllers found together.
pub async fn open(
    log: &Log,
    id: u64,
    identity: &Identity,
    listed: &BTreeMap<u64, String>,
) -> Result<bool, Error> {
    match identity.home().and_then(recall_roll) {
        Some(_) if !log.joined() => Err(Error::Wiped(id)),
        Some(_) => Ok(false),
        // It has joined a running cluster, and lost only its roll.
        None if log.joined() && log.last_index().is_none() => Ok(false),
        None => found(log, listed).await.map(|()| true),
    }
}

/// Gives an empty log the entry that lists the voters.
async fn found(log: &Log, members: &BTreeMap<u64, String>) -> Result<(), Error> {
    if log.last_index().is_some() {
        return Ok(());
    }
    let nodes: BTreeMap<_, _> = members.iter().map(|(&id, address)| (id, BasicNode::new(address))).collect();
    log.found(Membership::from(nodes)).await.map_err(Error::halted)
}

/// Returns once this replica may stand for election.
pub async fn run(node: &Node, listed: &BTreeSet<u64>) -> Result<(), Error> {
    let links = node.peers.all();
    if !node.storage.log.joined() {
        let mut replies: FuturesUnordered<_> = links.iter().map(|link| ask(node, link, |_| true)).collect();
        while let Some((holder, reply)) = replies.next().await {
            let logged: BTreeSet<u64> = reply.voters.into_iter().collect();
            if reply.started && logged.contains(&node.id) {
                return Err(Error::Wiped(node.id));
            } else if logged != *listed {
                return Err(Error::OtherMembers { listed: listed.clone(), holder, logged });
            }
        }
        node.storage.log.join().await.map_err(Error::halted)?;
    }
    if !node.started() {
        let mut replies: FuturesUnordered<_> =
            links.iter().map(|link| ask(node, link, |reply| reply.joined)).collect();
        while replies.next().await.is_some_and(|(_, reply)| !reply.started) {}
    }
    Ok(())
}

/// Probes a peer until its answer is `wanted`.
async fn ask(node: &Node, link: &Link, wanted: fn(&pb::ProbeReply) -> bool) -> (u64, pb::ProbeReply) {
    let (since, mut warned) = (Instant::now(), false);
    loop {
        match link.probe().await {
            Ok(reply) if wanted(&reply) => return (link.id, reply),
            // An entry from a leader says all that a started peer would.
            _ if node.started() => return (link.id, pb::ProbeReply { started: true, ..Default::default() }),
            _ if !warned && since.elapsed() > WORTH_A_WARNING => {
                tracing::warn!(
                    "waiting for controller {}: a new cluster needs all of its controllers",
                    link.id
                );
                warned = true;
            }
            _ => sleep(election::pause(since, Duration::from_millis(10))).await,
        }
    }
}
