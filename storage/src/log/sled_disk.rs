//! The log's disk, on sled.
//!
//! sled's `flush` does not reach the medium, so each commit ends with our own `fdatasync`. sled
//! recovers a prefix of what was written, so a head that survives has its entries.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use berth_proto as pb;
use bytes::Bytes;
use prost::Message;

use super::mark::Mark;
use super::{Head, LogDisk};
use crate::error::At;
use crate::space::LOG_WRITE_BYTES;
use crate::types::{Entry, decode_entry, encode_entry, entry_version};
use crate::{Error, Result, Space, directory, frame, lock};

/// Larger values make pages spill into blob files, which sled never syncs.
const PIECE_BYTES: usize = 4000;
const SEGMENT_BYTES: usize = 4 << 20;
/// sled overwrites a segment once it has flushed a whole segment more after moving its pages out. A
/// sync must come between, even though sled writes several times what it is given.
const UNSYNCED_BYTES: usize = SEGMENT_BYTES / 16;
const CACHE_BYTES: u64 = 2 << 20;
const SWEEP_PIECES: usize = 64;
const HEAD_KEY: &[u8] = b"head";

pub(crate) struct SledDisk {
    /// Holds the head.
    db: sled::Db,
    /// Pieces of framed entries, by index and piece number.
    entries: sled::Tree,
    /// Keeps a reader from seeing an entry half replaced.
    replacing: Mutex<()>,
    file: File,
    path: PathBuf,
    unsynced: AtomicUsize,
    mark: Mark,
    space: Space,
}

impl SledDisk {
    pub(crate) fn open(dir: &Path, owner: String, space: Space) -> Result<(Self, Head)> {
        let path = dir.join("log");
        let (mark, marked) = Mark::open(dir, &path, owner)?;
        let behind = |found| Error::BehindMark { path: dir.join("log"), found, marked: marked.to_string() };
        if marked.sequence == 0 && path.exists() {
            // The mark is synced before a new log is used, so this one was cut off while being made.
            fs::remove_dir_all(&path).at(&path)?;
        } else if marked.sequence > 0 && !path.join("db").exists() {
            return Err(behind("nothing".to_owned()));
        }
        let db = open_sled(&path)?;
        let file = File::open(path.join("db")).at(&path)?;
        let mut head = match db.get(HEAD_KEY)? {
            Some(bytes) => frame::open_value(&bytes, path.display())?,
            None => Head::default(),
        };
        if head.sequence < marked.sequence {
            return Err(behind(head.to_string()));
        }
        let entries = db.open_tree("entries")?;
        let (replacing, unsynced) = Default::default();
        let disk = Self { db, entries, replacing, file, path, unsynced, mark, space };
        head.indexes().try_for_each(|index| disk.get(index).map(drop))?;
        // What a killed process left may be only in the page cache, and sled writes and renames its
        // other files, without syncing them all, only while it opens.
        for path in [&disk.path.join("conf"), &disk.path, dir] {
            directory::sync(path)?;
        }
        head.sequence += 1;
        disk.commit(&head)?;
        disk.mark.sync()?;
        Ok((disk, head))
    }

    fn sync(&self) -> Result<()> {
        self.db.flush()?;
        self.unsynced.store(0, Relaxed);
        self.file.sync_data().at(&self.path)
    }

    /// Comes before each write to sled.
    fn make_room(&self, bytes: usize) -> Result<()> {
        if self.unsynced.load(Relaxed) + bytes > UNSYNCED_BYTES {
            self.sync()?;
        }
        if self.unsynced.fetch_add(bytes, Relaxed) == 0 {
            self.space.wait_for(LOG_WRITE_BYTES)?;
        }
        Ok(())
    }
}

fn open_sled(path: &Path) -> Result<sled::Db> {
    // sled's threads may hold its lock for a moment after it was closed in this process.
    if let Ok(file) = File::open(path.join("db")) {
        file.lock().and_then(|()| file.unlock()).at(path)?;
    }
    let config = sled::Config::new().path(path).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES);
    config.flush_every_ms(None).open().map_err(|error| match error {
        sled::Error::Io(cause) => Error::Io { path: path.to_owned(), cause },
        other => Error::damaged(path.display(), other),
    })
}

fn key(index: u64, piece: u32) -> [u8; 12] {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&index.to_be_bytes());
    key[8..].copy_from_slice(&piece.to_be_bytes());
    key
}

impl LogDisk for SledDisk {
    fn put(&self, entry: Entry) -> Result<()> {
        let index = entry.log_id.index;
        let framed = frame::seal_as(entry_version(&entry), &encode_entry(entry).encode_to_vec());
        let _replacing = self.entries.contains_key(key(index, 0))?.then(|| lock(&self.replacing));
        for (number, piece) in (0..).zip(framed.chunks(PIECE_BYTES)) {
            self.make_room(piece.len())?;
            self.entries.insert(key(index, number), piece)?;
        }
        Ok(())
    }

    fn commit(&self, head: &Head) -> Result<()> {
        let framed = frame::seal_value(head)?;
        self.make_room(framed.len())?;
        self.db.insert(HEAD_KEY, framed)?;
        self.sync()?;
        self.mark.write(head)
    }

    fn get(&self, index: u64) -> Result<Entry> {
        let what = format_args!("entry {index} in {}", self.path.display());
        let mut framed = Vec::new();
        let replacing = lock(&self.replacing);
        for number in 0.. {
            let piece = self.entries.get(key(index, number))?;
            framed.extend_from_slice(&piece.ok_or_else(|| Error::damaged(what, "a piece is missing"))?);
            if frame::length(&framed).is_none_or(|length| length <= framed.len()) {
                break;
            }
        }
        drop(replacing);
        let body = Bytes::from(frame::open(&framed[..], what)?);
        let entry = decode_entry(pb::LogEntry::decode(body).map_err(|error| Error::damaged(what, error))?)?;
        if entry.log_id.index != index {
            return Err(Error::damaged(what, format_args!("it holds entry {}", entry.log_id.index)));
        }
        Ok(entry)
    }

    fn sweep(&self, index: u64) -> Result<bool> {
        let keys = self.entries.range(..key(index, 0)).keys().take(SWEEP_PIECES);
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        for key in &keys {
            // A deletion is small, but sled rewrites the pieces beside it.
            self.make_room(PIECE_BYTES / 4)?;
            self.entries.remove(key)?;
        }
        Ok(keys.len() == SWEEP_PIECES)
    }
}
