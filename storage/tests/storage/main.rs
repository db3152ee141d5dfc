//! A data directory, through its public interface and its files.

mod damage;
mod history;
mod log;
mod suite;
mod trail;
mod usage;

use std::path::Path;

use berth_proto as pb;
use berth_storage::types::{Commands, Entry, log_id};
use berth_storage::{Result, Storage, StorageOptions};
use openraft::EntryPayload;
use openraft::storage::RaftLogStorageExt;

fn open(dir: &Path) -> Result<Storage> {
    Storage::open(StorageOptions { dir: dir.to_owned(), owner: "a test".to_owned(), snapshot_entries: None })
}

/// An entry whose one command carries `payload`, and is refused.
fn entry(term: u64, index: u64, payload: Vec<u8>) -> Entry {
    let script = Some(pb::Content { kind: Some(pb::content::Kind::Data(payload.into())) });
    let action = Some(pb::command::Action::Enqueue(pb::Enqueue { script, ..Default::default() }));
    let command = pb::Command { time_ms: index as i64, action, ..Default::default() };
    Entry { log_id: log_id(term, index), payload: EntryPayload::Normal(Commands::new(vec![command])) }
}

async fn append(storage: &mut Storage, entries: impl IntoIterator<Item = Entry>) {
    storage.log.blocking_append(Vec::from_iter(entries)).await.unwrap();
}

/// Applies `entries`, and takes a snapshot after them.
async fn snapshot(storage: &mut Storage, entries: impl IntoIterator<Item = Entry>) {
    use openraft::RaftSnapshotBuilder;
    use openraft::storage::RaftStateMachine;
    let entries: Vec<_> = entries.into_iter().map(|entry| Ok((entry, None))).collect();
    storage.machine.apply(futures_util::stream::iter(entries)).await.unwrap();
    storage.machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
}
