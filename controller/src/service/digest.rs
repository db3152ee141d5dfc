//! This controller's part of the answer to `berth cluster verify`. It needs no quorum.

use std::ops::ControlFlow;
use std::time::Duration;

use berth_proto as pb;
use berth_raft::Replica;
use berth_state::{State, Time};
use berth_storage::{History, HistoryQuery, Published};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::blocking;

/// How long states are kept for the second question, which includes the wait for a replica that is behind.
const KEEP: Duration = Duration::from_secs(20);
const CATCH_UP: Duration = Duration::from_secs(10);

pub fn answer(replica: Replica, index: Option<u64>) -> mpsc::Receiver<Result<pb::Rows, Status>> {
    let (sender, answer) = mpsc::channel(2);
    tokio::spawn(async move {
        // A long history takes longer than an agent waits for a first message.
        sender.send(Ok(pb::Rows::default())).await.ok();
        let outcome = match index {
            Some(index) => digest_at(&replica, index).await,
            None => keep_states(&replica).await,
        };
        let failed =
            |status: Status| pb::ReplicaDigest { failure: status.message().into(), ..Default::default() };
        let digest = pb::ReplicaDigest { controller: replica.status().id, ..outcome.unwrap_or_else(failed) };
        sender.send(Ok(pb::Rows { digest: Some(digest.into()), ..Default::default() })).await.ok();
    });
    answer
}

async fn keep_states(replica: &Replica) -> Result<pb::ReplicaDigest, Status> {
    let machine = replica.machine().clone();
    let (index, trail) = blocking(move || Ok(machine.keep_states())).await?;
    tokio::spawn(async move {
        sleep(KEEP).await;
        tokio::task::spawn_blocking(move || drop(trail));
    });
    Ok(pb::ReplicaDigest { index, ..Default::default() })
}

async fn digest_at(replica: &Replica, index: u64) -> Result<pb::ReplicaDigest, Status> {
    let mut changes = replica.changes();
    timeout(CATCH_UP, changes.wait_for(|&applied| applied >= index)).await.ok();
    let (machine, history) = (replica.machine().clone(), replica.history().clone());
    blocking(move || {
        let at = machine.kept_state(index).ok_or_else(|| Status::unavailable("it is too far behind"))?;
        let (attempts, history) =
            of_history(&history, &at).map_err(|error| Status::internal(error.to_string()))?;
        Ok(pb::ReplicaDigest { index, state: of_state(&at.state), history, attempts, ..Default::default() })
    })
    .await
}

fn shortened(hash: blake3::Hash) -> u128 {
    hash.as_bytes()[..16].iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

fn of_state(state: &State) -> String {
    let mut hasher = blake3::Hasher::new();
    for record in state.records() {
        hasher.update(&record.encode_length_delimited_to_vec());
    }
    format!("{:032x}", shortened(hasher.finalize()))
}

/// Of the attempts, which it also counts, and of the audit trail. A sum, since a scan has no order.
fn of_history(history: &History, at: &Published) -> berth_storage::Result<(u64, String)> {
    let (mut attempts, mut sum) = (0, 0_u128);
    let mut add = |row: Vec<u8>| {
        sum = sum.wrapping_add(shortened(blake3::hash(&row)));
        ControlFlow::Continue(())
    };
    history.scan(at, &HistoryQuery::default(), |job| {
        attempts += 1;
        add(job.encode_to_vec())
    })?;
    history.scan_audit(at, Time::ALWAYS..=Time::NEVER, |record| add(record.encode_to_vec()))?;
    Ok((attempts, format!("{sum:032x}")))
}
