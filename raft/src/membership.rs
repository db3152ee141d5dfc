//! Brings Raft's membership in line with the roster, one controller at a time.
//!
//! The roster is what administrators asked for, and is in the state, so whichever replica leads carries on
//! where the last one stopped. A new controller is a learner until it has caught up, and no step is taken
//! that would leave fewer than a majority of voters answering.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_proto as pb;
use berth_storage::types::Membership;
use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, EntryPayload, Precondition};
use tokio::time::{Instant, sleep, timeout};

use crate::election;
use crate::node::Node;

const LOOK: Duration = Duration::from_millis(50);
/// A learner that is no further behind than this has caught up.
const KEEPING_UP: Duration = Duration::from_secs(1);
/// A controller that takes longer over a probe is counted out.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// Runs for ever.
pub async fn run(node: &Node) {
    let (mut leadership, mut changes) =
        (node.leadership.subscribe(), node.storage.machine.publications().changes());
    let mut goal = (0, Instant::now());
    while leadership.wait_for(Option::is_some).await.is_ok() {
        changes.mark_unchanged();
        if goal.0 == 0 || goal.1.elapsed() > KEEPING_UP {
            goal = (node.published().index, Instant::now());
        }
        if is_settled(node) {
            goal.0 = 0;
            changes.changed().await.ok();
        } else {
            step(node, goal.0).await;
        }
        sleep(LOOK).await;
    }
}

fn is_settled(node: &Node) -> bool {
    let (stored, published) = (node.membership(), node.published());
    let mut wanted = published.state.roster().seats().map(|seat| (seat.id, seat.votes)).peekable();
    let present = stored.nodes().map(|(&id, _)| (id, stored.voter_ids().any(|voter| voter == id)));
    wanted.peek().is_none() || wanted.eq(present)
}

async fn step(node: &Node, goal: u64) {
    let (stored, roster) = (node.membership(), node.published().state.roster().clone());
    let mut voters: BTreeSet<u64> = stored.voter_ids().collect();
    let mut nodes: BTreeMap<u64, BasicNode> = stored.nodes().map(|(&id, at)| (id, at.clone())).collect();
    let newcomer = roster.seats().find(|seat| !nodes.contains_key(&seat.id));
    let learners = roster.seats().filter(|seat| seat.votes && !voters.contains(&seat.id));
    let learners: Vec<u64> =
        learners.map(|seat| seat.id).filter(|&id| matched(node, id) >= Some(goal)).collect();
    let leavers: Vec<u64> = nodes.keys().copied().filter(|&id| roster.has_dismissed(id)).collect();
    let what = if let Some(seat) = newcomer {
        nodes.insert(seat.id, BasicNode::new(&seat.address));
        format!("controller {} joins as a learner", seat.id)
    } else if let Some(id) = first_fit_to_vote(node, learners).await {
        voters.insert(id);
        format!("controller {id} has caught up, and votes")
    } else if let Some(id) = first_free_to_leave(node, leavers, &voters).await {
        if id == node.id {
            election::resign(node, None, "it is being removed").await;
            return;
        }
        voters.remove(&id);
        nodes.remove(&id);
        format!("controller {id} is removed")
    } else {
        return;
    };
    let Ok(membership) = Membership::new(vec![voters], nodes) else { return };
    let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: *stored.log_id() };
    let mut leadership = node.leadership.subscribe();
    tokio::select! {
        result = node.raft.append_membership(membership, EntryPayload::Blank, [unchanged]) => match result {
            Ok(_) => tracing::info!("{what}"),
            Err(error) => tracing::debug!("the membership cannot change yet: {error}"),
        },
        _ = leadership.changed() => {}
    }
}

fn matched(node: &Node, id: u64) -> Option<u64> {
    let metrics = node.raft.data_metrics();
    let matched = *metrics.borrow_watched().replication.as_ref()?.get(&id)?;
    matched.map(|entry| entry.index)
}

async fn probe(node: &Node, id: u64) -> Option<pb::ProbeReply> {
    timeout(PROBE_PATIENCE, node.peers.get(id).ok()?.probe()).await.ok()?.ok().filter(|reply| reply.joined)
}

/// A voter must hold the authority's key, or replacing the controllers would lose it.
async fn first_fit_to_vote(node: &Node, learners: Vec<u64>) -> Option<u64> {
    for id in learners {
        if probe(node, id).await.is_some_and(|reply| reply.has_authority || node.authority.get().is_none()) {
            return Some(id);
        }
    }
    None
}

async fn first_free_to_leave(node: &Node, leavers: Vec<u64>, voters: &BTreeSet<u64>) -> Option<u64> {
    for id in leavers {
        let rest: BTreeSet<u64> = voters.iter().copied().filter(|&voter| voter != id).collect();
        if !voters.contains(&id) || 2 * answering(node, &rest).await.len() > rest.len() {
            return Some(id);
        }
    }
    None
}

/// Those of `ids` that are in service.
pub async fn answering(node: &Node, ids: &BTreeSet<u64>) -> BTreeSet<u64> {
    let ask = |&id: &u64| async move { (id == node.id || probe(node, id).await.is_some()).then_some(id) };
    join_all(ids.iter().map(ask)).await.into_iter().flatten().collect()
}
