//! The log gives back what it was given, across restarts, in bounded space.

use std::fs;
use std::sync::{Mutex, mpsc};

use berth_storage::types::{Entry, encode_entry, log_id, vote};
use berth_storage::{Head, Log, LogDisk, Result};
use futures_util::FutureExt;
use openraft::RaftLogReader;
use openraft::storage::RaftLogStorage;
use prost::Message;
use tempfile::TempDir;

use crate::{append, entry, open, snapshot};

fn noise(rng: &mut fastrand::Rng, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    rng.fill(&mut noise);
    noise
}

#[tokio::test]
async fn random_changes_and_restarts_match_a_model() {
    let dir = TempDir::new().unwrap();
    let mut storage = open(dir.path()).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut model, mut first, mut term) = (Vec::<Entry>::new(), 0, 1);
    storage.log.save_vote(&vote(term, 1, true)).await.unwrap();
    for step in 0..120 {
        match rng.u8(0..12) {
            0 | 1 => {
                model.truncate(rng.usize(first..=model.len()));
                storage.log.truncate_after(model.last().map(|entry| entry.log_id)).await.unwrap();
                term += 1;
                storage.log.save_vote(&vote(term, 1, true)).await.unwrap();
            }
            2 if first < model.len() => {
                let through = rng.usize(first..model.len());
                snapshot(&mut storage, model[first..=through].to_vec()).await;
                storage.log.purge(model[through].log_id).await.unwrap();
                first = through + 1;
            }
            3 => {
                storage.close();
                storage = open(dir.path()).unwrap();
            }
            _ => {
                let start = model.len();
                for index in start..start + rng.usize(1..5) {
                    let bytes = [0, 3_950, 7_950, 30_000][rng.usize(..4)] + rng.usize(..60);
                    model.push(entry(term, index as u64, noise(&mut rng, bytes)));
                }
                append(&mut storage, model[start..].to_vec()).await;
            }
        }
        assert_eq!(storage.log.try_get_log_entries(..).await.unwrap(), model[first..], "step {step}");
        assert_eq!(storage.log.read_vote().await.unwrap(), Some(vote(term, 1, true)));
        let last = storage.log.get_log_state().await.unwrap().last_log_id;
        assert_eq!(last, model.last().map(|entry| entry.log_id));
    }
}

#[tokio::test]
async fn large_entries_make_no_blobs_and_are_sent_a_megabyte_at_a_time() {
    let dir = TempDir::new().unwrap();
    let mut storage = open(dir.path()).unwrap();
    let mut rng = fastrand::Rng::with_seed(2);
    let sizes = [400 << 10, 400 << 10, 400 << 10, 10 << 20, 100, 100];
    let entries: Vec<_> =
        (0..).zip(sizes).map(|(index, size)| entry(1, index, noise(&mut rng, size))).collect();
    append(&mut storage, entries.clone()).await;
    assert_eq!(fs::read_dir(dir.path().join("log/blobs")).unwrap().count(), 0);
    assert_eq!(storage.log.first_recent(), 4, "large entries leave memory once they are durable");
    for (start, end) in [(0, 2), (2, 3), (3, 4), (4, 6)] {
        assert_eq!(storage.log.limited_get_log_entries(start as u64, 6).await.unwrap(), entries[start..end]);
    }
}

#[tokio::test]
async fn purged_entries_give_their_space_back() {
    let dir = TempDir::new().unwrap();
    let mut storage = open(dir.path()).unwrap();
    let payload = noise(&mut fastrand::Rng::with_seed(3), 100 << 10);
    for index in 0..800 {
        append(&mut storage, [entry(1, index, payload.clone())]).await;
        if index % 10 == 9 {
            storage.log.purge(log_id(1, index)).await.unwrap();
        }
    }
    let megabytes = fs::metadata(dir.path().join("log/db")).unwrap().len() >> 20;
    assert!(megabytes <= 48, "{megabytes} MB are left of 80 MB written, of which 1 MB was ever live");
    assert_eq!(fs::read_dir(dir.path().join("log/blobs")).unwrap().count(), 0);
}

#[test]
fn the_bytes_of_an_entry_are_frozen() {
    let golden = b"\x0a\x04\x08\x02\x10\x07\x12\x0c\x0a\x0a\x08\x07\x2a\x06\x12\x04\x0a\x02hi";
    assert_eq!(encode_entry(entry(2, 7, b"hi".to_vec())).encode_to_vec(), golden);
}

/// Holds no entries, and finishes no commit until the other end of its channel is dropped.
struct Stalled(Mutex<mpsc::Receiver<()>>);

impl LogDisk for Stalled {
    fn put(&self, _: Entry) -> Result<()> {
        unreachable!()
    }

    fn commit(&self, _: &Head) -> Result<()> {
        self.0.lock().unwrap().recv().ok();
        Ok(())
    }

    fn get(&self, _: u64) -> Result<Entry> {
        unreachable!()
    }

    fn sweep(&self, _: u64) -> Result<bool> {
        Ok(false)
    }
}

#[tokio::test]
async fn a_log_has_joined_only_once_that_is_durable() {
    let (stall, stalled) = mpsc::channel();
    let log = Log::start(Box::new(Stalled(stalled.into())), Head::default()).unwrap();
    let mut joining = std::pin::pin!(log.join());
    let early = (joining.as_mut().now_or_never().is_some(), log.joined());
    drop(stall);
    joining.await.unwrap();
    assert_eq!((early, log.joined()), ((false, false), true));
}
