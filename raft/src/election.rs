//! When to stand for election, and when to give up leading.
//!
//! openraft's own timer cannot be both quick and calm, and on a slow disk it restarts each election
//! before the votes are saved. So it is off, and a follower that misses heartbeats asks the leader. A
//! leader that has crashed refuses the connection, and is replaced as soon as its lease is out. One that
//! is silent may only be busy, and gets three times as long.

use std::convert::Infallible;
use std::time::Duration;

use berth_storage::types::Vote;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::Error;
use crate::node::Node;

const HEARTBEAT: Duration = Duration::from_millis(100);
/// For this long after hearing from its leader, a replica votes for no other.
const LEASE: Duration = Duration::from_millis(300);
/// How long a silent leader is given once its lease is out.
const GRACE: Duration = Duration::from_millis(600);
/// What an election is given besides its syncs.
const ROUND: Duration = Duration::from_millis(100);
/// The candidate and then the voter save the vote, and then each saves that it has won.
const SYNCS_PER_ELECTION: u32 = 4;
/// Replicas stand this far apart, in order of id, so that votes are not split.
const STAGGER: Duration = Duration::from_millis(40);
/// Lets the other voters' leases run out too.
const LEASE_MARGIN: Duration = Duration::from_millis(5);
/// How long a leader carries on without a quorum, once its lease is out.
const ISOLATION: Duration = Duration::from_millis(1200);
const HAND_OVER: Duration = Duration::from_secs(1);

pub fn config() -> Config {
    Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: (LEASE - HEARTBEAT).as_millis() as u64,
        election_timeout_max: LEASE.as_millis() as u64,
        enable_elect: false,
        enable_pre_vote: Some(true),
        // That would skip the pre-vote, and could split the election of a successor.
        enable_leader_restore: Some(false),
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: 4096,
        // `compaction` decides these.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

/// How long to wait before another try: little after a short outage, and more as it goes on.
pub fn pause(since: Instant, least: Duration) -> Duration {
    (since.elapsed() / 8).clamp(least, LEASE)
}

/// Runs until Raft stops.
pub async fn run(node: &Node) -> Result<Infallible, Error> {
    // Patience counts from when trouble was noticed, so that a pause of this host does not use it up.
    let mut noticed: Option<(Vote, Instant)> = None;
    loop {
        let look = node.raft.with_raft_state(|state| (*state.vote_ref(), state.vote_last_modified()));
        let (vote, heard) = look.await.map_err(Error::halted)?;
        let heard = heard.and_then(|at| Instant::now().checked_sub(openraft::Instant::elapsed(&at)));
        let since = noticed.filter(|(then, _)| *then == vote).map_or_else(Instant::now, |(_, since)| since);
        let troubled = if vote.committed && vote.leader_id.voted_for == node.id {
            lead(node, since).await
        } else {
            node.raft.runtime_config().elect(false);
            follow(node, vote, heard.unwrap_or(since), since).await?
        };
        noticed = troubled.then_some((vote, since));
    }
}

fn syncs(node: &Node) -> Duration {
    node.storage.log.sync_time() * SYNCS_PER_ELECTION
}

/// Takes one look as the leader, and tells whether it lacks a quorum.
async fn lead(node: &Node, since: Instant) -> bool {
    let isolated = node.since_quorum().is_none_or(|age| age > LEASE);
    let full = node.storage.space.is_full();
    if node.leading_term().is_none() {
        // Only openraft's timer can make a leader that has resigned stand again.
        node.raft.runtime_config().elect(!full);
    } else if full || (isolated && since.elapsed() > ISOLATION + syncs(node)) {
        resign(node, None, if full { "its disk is full" } else { "it cannot reach a quorum" }).await;
    }
    sleep(HEARTBEAT).await;
    isolated
}

/// Takes one step as a follower or a candidate, and tells whether a leader is overdue.
async fn follow(node: &Node, vote: Vote, heard: Instant, since: Instant) -> Result<bool, Error> {
    let leader = vote.committed.then_some(vote.leader_id.voted_for);
    let rank = node.voters().range(..node.id).filter(|&&id| Some(id) != leader).count() as u32;
    let wait = if leader.is_some() { LEASE + LEASE_MARGIN } else { ROUND + syncs(node) };
    let due = heard + wait + STAGGER * rank;
    if Instant::now() < due {
        sleep_until(due).await;
        return Ok(false);
    }
    let grace_ends = since + GRACE;
    if let Some(leader) = leader.filter(|_| Instant::now() < grace_ends) {
        let leads = async { node.peers.get(leader)?.probe().await.map(|reply| reply.leads) };
        match timeout_at(grace_ends, leads).await {
            Ok(Ok(false) | Err(_)) => {}
            Ok(Ok(true)) => {
                sleep(STAGGER).await;
                return Ok(true);
            }
            Err(_) => return Ok(true),
        }
    }
    if !node.storage.space.is_full() {
        node.raft.trigger().elect(true).await.map_err(Error::halted)?;
    }
    sleep(pause(since, STAGGER)).await;
    Ok(true)
}

/// Ends this replica's leadership, and returns the voter that it asked to stand at once, if it led and had
/// anyone to ask. That is `heir`, or else the most current.
pub async fn resign(node: &Node, heir: Option<u64>, why: &str) -> Option<u64> {
    let metrics = node.raft.data_metrics().borrow_watched().clone();
    let standing = |id: &u64| {
        let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(id)?);
        let alive = heard.is_some_and(|at| openraft::Instant::elapsed(&*at) < LEASE);
        (alive, metrics.replication.as_ref().and_then(|all| *all.get(id)?), heard.map(|at| *at))
    };
    let roster = node.published().state.roster().clone();
    let others = node.voters().into_iter().filter(|&id| id != node.id && !roster.has_dismissed(id));
    let heir = heir.or_else(|| others.max_by_key(standing))?;
    let term = node.leading_term()?;
    tracing::warn!("this controller gives up leading: {why}");
    node.resigned.send_replace(term);
    node.raft.trigger().transfer_leader(heir).await.ok().map(|()| heir)
}

/// Returns once another replica leads, or soon anyway.
pub async fn hand_over(node: &Node, heir: Option<u64>, why: &str) {
    let Some(heir) = resign(node, heir, why).await.and_then(|heir| node.peers.get(heir).ok()) else {
        return;
    };
    // When the whole cluster is being stopped, there is soon nobody to wait for.
    let heir_gone = async {
        while heir.probe().await.is_ok() {
            sleep(STAGGER).await;
        }
    };
    tokio::select! {
        _ = timeout(HAND_OVER + syncs(node), node.leader_changed(None)) => {}
        () = heir_gone => {}
    }
}
