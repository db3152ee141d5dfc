//! What a replica does as others come and go: it keeps links and clocks for the present ones, fetches the
//! authority's key if it is to vote, and stops when it learns that it has been removed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use berth_client::{Authority, recall_roll, remember_roll};
use berth_proto as pb;
use openraft::async_runtime::WatchReceiver;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::node::Node;
use crate::peers::call;
use crate::{Error, clock};

const KEY_RETRY: Duration = Duration::from_millis(100);

/// Runs until the replica is removed, or Raft stops.
pub async fn run(node: &Node) -> Result<Infallible, Error> {
    tokio::select! {
        result = follow_membership(node) => result,
        never = obtain_authority(node) => match never {},
        () = node.peers.disowned(|id| !node.published().state.roster().has_dismissed(id)) => {
            node.identity.home().map(Authority::erase).transpose()?;
            Err(Error::Removed(node.id))
        }
    }
}

async fn follow_membership(node: &Node) -> Result<Infallible, Error> {
    let (mut server, mut known) = (node.raft.server_metrics(), None);
    let (mut tasks, mut followed) = (JoinSet::new(), BTreeMap::<u64, AbortHandle>::new());
    loop {
        let stored = node.membership();
        if known.replace(*stored.log_id()) != Some(*stored.log_id()) {
            let links = node.peers.keep(stored.nodes().map(|(&id, at)| (id, at.addr.as_str())));
            node.clock.heed(stored.voter_ids().collect());
            followed
                .extract_if(.., |id, _| links.iter().all(|link| link.id != *id))
                .for_each(|(_, task)| task.abort());
            while tasks.try_join_next().is_some() {}
            for link in links {
                followed.entry(link.id).or_insert_with(|| tasks.spawn(clock::follow(link)));
            }
        }
        let roll = node.roll();
        if node.rolls.send_if_modified(|was| std::mem::replace(was, roll.version()) != roll.version()) {
            leave_trace(node, &roll)?;
        }
        server.changed().await.map_err(Error::halted)?;
    }
}

/// Once the controllers have changed, those in the settings could no longer tell a wiped replica from a new
/// one. A roll beside its certificate then does.
fn leave_trace(node: &Node, roll: &pb::Roll) -> Result<(), Error> {
    match node.identity.home() {
        Some(home) if roll.index > 0 && recall_roll(home).is_none() => Ok(remember_roll(home, roll)?),
        _ => Ok(()),
    }
}

async fn obtain_authority(node: &Node) -> Infallible {
    let (Some(home), mut changes) = (node.identity.home(), node.storage.machine.publications().changes())
    else {
        return pending().await;
    };
    let began = Instant::now();
    while node.authority.get().is_none() {
        let seat = node.published().state.roster().seat(node.id).map(|seat| seat.votes);
        match seat.or_else(|| node.voters().contains(&node.id).then_some(true)) {
            Some(false) => break,
            // It has yet to read of itself.
            None => drop(changes.changed().await),
            Some(true) => match fetch(node).await.map(|authority| authority.save(home).map(|()| authority)) {
                Some(Ok(authority)) => drop(node.authority.set(Arc::new(authority))),
                failure => {
                    if let Some(Err(error)) = failure {
                        tracing::error!("cannot keep the authority's key: {error}");
                    }
                    sleep((began.elapsed() / 4).clamp(KEY_RETRY, 50 * KEY_RETRY)).await;
                }
            },
        }
    }
    pending().await
}

async fn fetch(node: &Node) -> Option<Authority> {
    for id in node.leader().into_iter().chain(node.voters()).filter(|&id| id != node.id) {
        let Ok(mut link) = node.peers.get(id) else { continue };
        if let Ok(reply) = call(link.control.share_authority(pb::ShareAuthorityRequest {})).await {
            return Authority::from_pem(node.identity.authority(), &reply.key).ok();
        }
    }
    None
}
