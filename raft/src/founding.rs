//! Starts a new cluster from its list of controllers, and keeps a wiped voter out of an old one.
//!
//! A replica with an empty log joins only if every peer's log is empty too, and the first election waits
//! until all have joined. So an empty replica that meets a peer with entries has had a log, and lost it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_proto as pb;
use berth_storage::Log;
use berth_storage::types::Membership;
use futures_util::stream::{FuturesUnordered, StreamExt};
use openraft::BasicNode;
use tokio::time::{Instant, sleep};

use crate::node::Node;
use crate::peers::Link;
use crate::{Error, election};

const WORTH_A_WARNING: Duration = Duration::from_secs(3);

/// Gives an empty log the entry that lists the voters.
pub async fn prepare(log: &Log, members: &BTreeMap<u64, String>) -> Result<(), Error> {
    if log.last_index().is_some() {
        return Ok(());
    }
    let nodes: BTreeMap<_, _> = members.iter().map(|(&id, address)| (id, BasicNode::new(address))).collect();
    log.found(Membership::from(nodes)).await.map_err(Error::halted)
}

/// Returns once this replica may stand for election.
pub async fn run(node: &Node, listed: &BTreeSet<u64>) -> Result<(), Error> {
    if !node.storage.log.joined() {
        let mut replies: FuturesUnordered<_> =
            node.peers.all().map(|link| ask(node, link, |_| true)).collect();
        while let Some((holder, reply)) = replies.next().await {
            let logged = reply.voters.into_iter().collect();
            if logged != *listed {
                return Err(Error::OtherMembers { listed: listed.clone(), holder, logged });
            } else if reply.started {
                return Err(Error::Wiped(node.id));
            }
        }
        node.storage.log.join().await.map_err(Error::halted)?;
    }
    if !node.started() {
        let mut replies: FuturesUnordered<_> =
            node.peers.all().map(|link| ask(node, link, |reply| reply.joined)).collect();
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
