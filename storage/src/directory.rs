//! Opens a data directory, and checks that its parts agree.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::At;
use crate::history::Sqlite;
use crate::log::SledDisk;
use crate::{Archive, Error, Head, History, Log, LogDisk, Machine, Result, Snapshots, Space};

pub struct StorageOptions {
    pub dir: PathBuf,
    /// Names the replica and its cluster. A directory opens only for the owner that made it.
    pub owner: String,
    /// Entries between snapshots. By default that follows the size of the state.
    pub snapshot_entries: Option<u64>,
}

/// What holds the log and the history: sled and SQLite, or the simulation's disk.
pub struct Media {
    pub disk: Box<dyn LogDisk>,
    /// The durable head of `disk`.
    pub head: Head,
    pub archive: Arc<dyn Archive>,
}

/// An open data directory.
#[derive(Clone)]
pub struct Storage {
    pub log: Log,
    pub machine: Machine,
    pub history: History,
    pub snapshots: Snapshots,
    pub space: Space,
    lock: Arc<File>,
}

impl Storage {
    /// Opens the directory, or makes it. Blocks while it checks the log and loads the snapshot.
    pub fn open(options: StorageOptions) -> Result<Self> {
        Self::open_on(options, |dir, owner, space| {
            let (disk, head) = SledDisk::open(dir, owner, space.clone())?;
            let archive = Sqlite::open(dir, space.clone())?;
            Ok(Media { disk: Box::new(disk), head, archive: Arc::new(archive) })
        })
    }

    /// The same, with the log and the history on `media`, which gets the directory and its owner.
    pub fn open_on(
        options: StorageOptions,
        media: impl FnOnce(&Path, String, &Space) -> Result<Media>,
    ) -> Result<Self> {
        let dir = &options.dir;
        create_durably(dir)?;
        let lock = File::open(dir).at(dir)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(dir.clone()),
            TryLockError::Error(cause) => Error::Io { path: dir.clone(), cause },
        })?;
        let space = Space::new(dir);
        space.prepare()?;
        let Media { disk, head, archive } = media(dir, options.owner, &space)?;
        let history = History::start(archive)?;
        let snapshots = Snapshots::open(dir, space.clone())?;
        sync(dir)?;
        let machine = Machine::open(snapshots.clone(), history.clone(), options.snapshot_entries)?;
        if head.purged.is_some_and(|(_, index)| index > machine.publications().latest().index) {
            return Err(Error::damaged(dir.display(), "its snapshot is missing, or older than its log"));
        }
        let log = Log::start(disk, head)?;
        Ok(Self { log, machine, history, snapshots, space, lock: Arc::new(lock) })
    }

    /// Finishes what is being written and frees the directory, even while clones remain. Blocks.
    pub fn close(&self) {
        self.space.stop_waiting();
        self.log.close();
        self.snapshots.close();
        self.history.close();
        if let Err(error) = self.lock.unlock() {
            tracing::warn!("the data directory stays locked until this process ends: {error}");
        }
    }
}

/// Makes a private directory and its parents, so that a power cut cannot unlink them.
fn create_durably(dir: &Path) -> Result<()> {
    let dir = std::path::absolute(dir).at(dir)?;
    let missing = dir.ancestors().take_while(|path| !path.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&dir).at(&dir)?;
    dir.ancestors().take(missing + 1).try_for_each(sync)
}

/// Makes a file durable, or the names in a directory.
pub(crate) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}
