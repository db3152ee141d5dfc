//! Whole replicas, with real disks and real connections.

mod cluster;
mod commands;

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use berth_client::Role;
use berth_proto as pb;
use berth_raft::{Error, Unavailable};
use berth_state::JobId;
use berth_storage::types::{Commands, Entry, Membership, log_id, vote};
use berth_storage::{Storage, StorageOptions};
use cluster::{Cluster, eventually};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{BasicNode, EntryPayload};

async fn assert_all_alike(cluster: &Cluster, jobs: u64, finished: u64) {
    let ids = cluster.ids();
    let (state, history) = (cluster.read(ids[0]).await.state.clone(), cluster.history(ids[0]).await);
    assert_eq!(state.last_job_id(), JobId(jobs));
    assert_eq!(history.iter().map(|job| job.id).collect::<Vec<_>>(), (1..=finished).collect::<Vec<_>>());
    for &id in &ids[1..] {
        assert!(cluster.read(id).await.state == state, "replica {id} has another state");
        assert_eq!(cluster.history(id).await, history, "replica {id}");
    }
}

async fn finish_jobs(cluster: &Cluster, count: u64) {
    for _ in 0..count {
        let job = cluster.submit().await;
        cluster.write(vec![commands::cancel(job)]).await;
    }
}

#[tokio::test]
async fn every_replica_reads_a_write_as_soon_as_it_is_acknowledged() {
    for size in [1, 3, 5] {
        let cluster = Cluster::found(size, None).await;
        for _ in 0..10 {
            let job = cluster.submit().await;
            for id in cluster.ids() {
                assert!(cluster.read(id).await.state.knows(JobId(job)));
            }
        }
    }
}

#[tokio::test]
async fn proposals_are_logged_in_call_order_whatever_their_size() {
    let cluster = Cluster::found(3, None).await;
    let (leader, term) = cluster.leader().await;
    let script =
        |n: usize| [b"#!/bin/sh\n".to_vec(), vec![b'#'; if n == 20 { 1 << 20 } else { n * 100 }]].concat();
    let batch = |n| (0..if n == 20 { 5 } else { 1 }).map(|_| commands::submit(script(n))).collect::<Vec<_>>();
    let proposals: Vec<_> =
        (0..50).map(|n| cluster.replica(leader).propose(term, Commands::new(batch(n)))).collect();
    let mut jobs = Vec::new();
    for proposal in proposals {
        // A stalled machine may depose the leader. What was acknowledged until then has no gap either.
        let Ok(applied) = proposal.await else { break };
        jobs.extend(applied.iter().map(|applied| applied.reply.job));
    }
    assert_eq!(jobs, (1..=jobs.len() as u64).collect::<Vec<_>>());
    let last = cluster.submit().await;
    assert_all_alike(&cluster, last, 0).await;
}

#[tokio::test]
async fn crashed_leaders_are_replaced_and_catch_up() {
    let mut cluster = Cluster::found(3, None).await;
    for round in 1..=4 {
        assert_eq!(cluster.submit().await, round);
        let (old, old_term) = cluster.leader().await;
        cluster.crash(old);
        let (new, term) = cluster.leader().await;
        assert!(term > old_term);
        assert_eq!(cluster.replica(new).published().state.last_job_id(), JobId(round));
        let late = cluster.replica(new).propose(old_term, Commands::new(vec![commands::cancel(1)])).await;
        assert_eq!(late, Err(Unavailable::NotLeader));
        cluster.start(old).await.unwrap();
    }
    assert_all_alike(&cluster, 4, 0).await;
}

#[tokio::test]
async fn a_leader_that_stops_hands_over_first() {
    let mut cluster = Cluster::found(3, None).await;
    // A stalled machine may miss the hand-over's deadline, but not every time.
    let mut handed_over = false;
    while !handed_over && cluster.submit().await < 10 {
        let (old, _) = cluster.leader().await;
        let replica = cluster.replica(old).clone();
        cluster.stop(old).await;
        assert_eq!(*replica.leadership().borrow(), None);
        handed_over = replica.leader().is_some_and(|new| new != old);
        cluster.start(old).await.unwrap();
    }
    assert!(handed_over);
}

#[tokio::test]
async fn without_a_quorum_nothing_is_read_or_acknowledged_until_it_returns() {
    let mut cluster = Cluster::found(3, None).await;
    let (leader, term) = cluster.leader().await;
    let followers: Vec<u64> = cluster.ids().into_iter().filter(|&id| id != leader).collect();
    for &id in &followers {
        cluster.stop(id).await;
    }
    let alone = cluster.replica(leader).clone();
    let (write, read) =
        tokio::join!(alone.propose(term, Commands::new(vec![commands::cancel(1)])), alone.barrier());
    assert!(matches!(write, Err(Unavailable::Deposed | Unavailable::NotLeader)), "{write:?}");
    assert!(matches!(read, Err(Unavailable::NoQuorum(_))));
    assert_eq!((*alone.leadership().borrow(), alone.leader()), (None, None));
    assert!(alone.staleness() > Duration::from_secs(1));

    cluster.start(followers[0]).await.unwrap();
    assert_eq!(cluster.submit().await, 1);
    assert!(cluster.leader().await.1 > term);
}

#[tokio::test]
async fn a_follower_that_missed_snapshots_gets_the_same_history_and_all_survive_a_crash() {
    let mut cluster = Cluster::found(3, Some(10)).await;
    finish_jobs(&cluster, 3).await;
    let absent = cluster.followers().await[0];
    cluster.crash(absent);
    let mut jobs = 3;
    for _ in 0..3 {
        let snapshots = |cluster: &Cluster| -> Vec<_> {
            cluster.ids().into_iter().map(|id| fs::read(cluster.dir(id).join("snapshot")).ok()).collect()
        };
        let before = snapshots(&cluster);
        finish_jobs(&cluster, 10).await;
        jobs += 10;
        let renewed =
            async || snapshots(&cluster).iter().zip(&before).all(|(new, old)| new != old).then_some(());
        eventually("new snapshots", renewed).await;
    }
    // It will take no snapshot of its own, so a new one can only be the leader's.
    cluster.snapshot_entries = None;
    let old = fs::read(cluster.dir(absent).join("snapshot")).ok();
    cluster.start(absent).await.unwrap();
    assert_all_alike(&cluster, jobs, jobs).await;
    assert_ne!(fs::read(cluster.dir(absent).join("snapshot")).ok(), old);

    finish_jobs(&cluster, 2).await;
    cluster.ids().into_iter().for_each(|id| cluster.crash(id));
    for id in 1..=3 {
        cluster.start(id).await.unwrap();
    }
    assert_eq!(cluster.submit().await, jobs + 3);
    assert_all_alike(&cluster, jobs + 3, jobs + 2).await;
}

#[tokio::test]
async fn a_wiped_voter_stays_out() {
    let mut cluster = Cluster::found(3, None).await;
    cluster.stop(3).await;
    fs::remove_dir_all(cluster.dir(3)).unwrap();
    for _ in 0..2 {
        cluster.start(3).await.unwrap();
        assert!(matches!(cluster.replica(3).failed().await, Error::Wiped(3)));
        cluster.submit().await;
        assert_eq!((cluster.replica(3).status().term, cluster.replica(3).published().index), (0, 0));
        cluster.stop(3).await;
    }
}

#[tokio::test]
async fn a_new_cluster_waits_for_all_its_members() {
    let mut cluster = Cluster::plan(3, None);
    cluster.start(1).await.unwrap();
    cluster.start(2).await.unwrap();
    let refusal = cluster.replica(1).barrier().await.err().unwrap();
    assert_eq!(refusal.to_string(), "no quorum of controllers: no leader is elected");
    cluster.start(3).await.unwrap();
    cluster.leader().await;
}

#[tokio::test]
async fn a_changed_list_of_members_is_refused() {
    let mut cluster = Cluster::found(3, None).await;
    cluster.stop(1).await;
    cluster.members.remove(&3);
    let refusal = cluster.start(1).await.unwrap_err().to_string();
    assert_eq!(refusal, "the list of controllers is {1, 2}, but the log of controller 1 has {1, 2, 3}");
}

#[tokio::test]
async fn only_controllers_are_served() {
    let cluster = Cluster::found(1, None).await;
    for (role, served) in [(Role::Controller, true), (Role::Compute, false), (Role::Login, false)] {
        let channel = cluster.identity(role, 1).channel(&cluster.members[&1]).unwrap();
        let mut client = pb::raft_client::RaftClient::new(channel);
        let codes = [
            client.probe(pb::ProbeRequest {}).await.err(),
            client.heartbeat(pb::AppendRequest::default()).await.err(),
            client.append(tokio_stream::empty()).await.err(),
            client.request_vote(pb::VoteRequest::default()).await.err(),
            client.install_snapshot(tokio_stream::empty()).await.err(),
            client.hand_over(pb::HandOverRequest::default()).await.err(),
            client.read_index(pb::ReadIndexRequest::default()).await.err(),
            client.share_authority(pb::ShareAuthorityRequest {}).await.err(),
        ];
        let denied = codes.map(|status| status.is_some_and(|s| s.code() == tonic::Code::PermissionDenied));
        assert_eq!(denied, [!served; 8], "{role:?}");
    }
}

#[tokio::test]
async fn a_founder_that_crashed_during_the_first_change_of_members_opens() {
    let mut cluster = Cluster::plan(3, None);
    let first = |count| {
        let nodes = cluster.members.iter().take(count).map(|(&id, address)| (id, BasicNode::new(address)));
        Membership::from(nodes.collect::<BTreeMap<_, _>>())
    };
    let owner = format!("controller 1 of cluster {}", cluster.identity(Role::Controller, 1).cluster_id());
    let mut storage =
        Storage::open(StorageOptions { dir: cluster.dir(1), owner, snapshot_entries: None }).unwrap();
    storage.log.found(first(3)).await.unwrap();
    storage.log.join().await.unwrap();
    storage.log.save_vote(&vote(1, 2, true)).await.unwrap();
    storage.log.save_committed(Some(log_id(0, 0))).await.unwrap();
    let change = Entry { log_id: log_id(1, 1), payload: EntryPayload::Membership(first(2)) };
    storage.log.blocking_append([change]).await.unwrap();
    storage.close();
    cluster.start(1).await.unwrap();
}
