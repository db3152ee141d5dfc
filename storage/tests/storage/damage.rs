//! A directory that is not whole, or not ours, is refused by name.

use std::fs;
use std::path::Path;

use berth_proto as pb;
use berth_storage::types::log_id;
use berth_storage::{Storage, StorageOptions};
use openraft::storage::RaftLogStorage;
use tempfile::TempDir;

use crate::{append, entry, open, snapshot};

/// A closed directory with a snapshot at entry 4, and entries 5 to 9.
async fn used() -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut storage = open(dir.path()).unwrap();
    let entries = |range: std::ops::Range<u64>| range.map(|index| entry(1, index, b"payload".to_vec()));
    append(&mut storage, entries(0..9)).await;
    snapshot(&mut storage, entries(0..5)).await;
    storage.log.purge(log_id(1, 4)).await.unwrap();
    append(&mut storage, [entry(1, 9, b"the last entry".to_vec())]).await;
    storage.close();
    dir
}

fn refusal(dir: &TempDir) -> String {
    let error = open(dir.path()).err().expect("it opened");
    error.to_string().replace(dir.path().to_str().unwrap(), "DIR")
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn last_entry_offset(db: &[u8]) -> usize {
    db.windows(14).position(|window| window == b"the last entry").unwrap()
}

#[tokio::test]
async fn a_log_that_lost_acknowledged_entries_is_refused_every_time() {
    let cut: fn(&mut Vec<u8>) = |db| db.truncate(last_entry_offset(db));
    let zeroed: fn(&mut Vec<u8>) = |db| {
        let offset = last_entry_offset(db);
        db[offset..offset + 8].fill(0);
    };
    for change in [cut, zeroed] {
        let dir = used().await;
        edit(&dir.path().join("log/db"), change);
        for _ in 0..2 {
            let refusal = refusal(&dir);
            assert!(refusal.starts_with("DIR/log is behind its mark"), "{refusal}");
            assert!(refusal.contains("has 9 entries") && refusal.contains("had 10 entries"), "{refusal}");
        }
    }
}

#[tokio::test]
async fn a_torn_tail_past_the_mark_is_dropped() {
    let dir = TempDir::new().unwrap();
    let mut storage = open(dir.path()).unwrap();
    append(&mut storage, [entry(1, 0, Vec::new())]).await;
    let mark = fs::read(dir.path().join("mark")).unwrap();
    append(&mut storage, [entry(1, 1, b"the last entry".to_vec())]).await;
    storage.close();
    fs::write(dir.path().join("mark"), mark).unwrap();
    edit(&dir.path().join("log/db"), |db| db.truncate(last_entry_offset(db)));
    assert_eq!(open(dir.path()).unwrap().log.last_index(), Some(0));
}

#[tokio::test]
async fn each_missing_part_is_named() {
    for (part, expected) in [
        ("log/db", "DIR/log is behind its mark"),
        ("mark", "DIR is damaged: its mark is missing"),
        ("snapshot", "DIR is damaged: its snapshot is missing"),
    ] {
        let dir = used().await;
        fs::remove_file(dir.path().join(part)).unwrap();
        let refusal = refusal(&dir);
        assert!(refusal.starts_with(expected), "{refusal}");
    }
}

#[tokio::test]
async fn each_damaged_part_is_named() {
    for part in ["mark", "snapshot", "history.db"] {
        let dir = used().await;
        edit(&dir.path().join(part), |bytes| bytes[8..24].fill(0));
        let refusal = refusal(&dir);
        assert!(refusal.starts_with(&format!("DIR/{part} is damaged")), "{refusal}");
    }
    let dir = used().await;
    edit(&dir.path().join("snapshot"), |bytes| bytes.truncate(bytes.len() - 12));
    assert!(refusal(&dir).starts_with("DIR/snapshot is damaged"));
}

#[tokio::test]
async fn a_history_behind_its_snapshot_is_refused() {
    let dir = used().await;
    let header = pb::SnapshotHeader { history_position: 3, ..Default::default() };
    edit(&dir.path().join("snapshot"), |bytes| {
        let old_header = 12 + u32::from_le_bytes(bytes[4..8].try_into().unwrap()) as usize;
        bytes.splice(..old_header, frame(1, &prost::Message::encode_to_vec(&header)));
    });
    let expected = "the history is damaged: it ends at entry 0, and the snapshot needs it up to entry 3";
    assert_eq!(refusal(&dir), expected);
}

fn frame(version: u32, body: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(&[&version.to_le_bytes(), body].concat());
    [&version.to_le_bytes(), &(body.len() as u32).to_le_bytes(), &checksum.to_le_bytes(), body].concat()
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    for part in ["mark", "snapshot", "history.db"] {
        let dir = used().await;
        let path = dir.path().join(part);
        if part == "history.db" {
            rusqlite::Connection::open(path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        } else {
            fs::write(path, frame(99, b"from the future")).unwrap();
        }
        let expected = format!("DIR/{part} has format version 99, and this release reads up to version");
        assert!(refusal(&dir).starts_with(&expected), "{}", refusal(&dir));
    }
}

#[tokio::test]
async fn a_directory_serves_one_owner_and_one_process() {
    let dir = used().await;
    let other = StorageOptions { dir: dir.path().into(), owner: "another".into(), snapshot_entries: None };
    assert!(Storage::open(other).err().unwrap().to_string().ends_with("belongs to a test, not to another"));
    let storage = open(dir.path()).unwrap();
    assert_eq!(refusal(&dir), "DIR is in use by another controller");
    assert_eq!((storage.log.last_index(), storage.machine.publications().latest().index), (Some(9), 4));
}
