//! Free space. sled does not recover from a full disk while open, and cannot open on one, so writers
//! wait short of full, and a reserve file holds the room that opening needs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::fcntl::posix_fallocate;
use nix::sys::statvfs::statvfs;

use crate::error::At;
use crate::{Error, Result};

/// What every write leaves free.
const MARGIN_BYTES: u64 = 8 << 20;
/// What the log asks for before each write, since sled may move much more than it is given.
pub(crate) const LOG_WRITE_BYTES: u64 = 4 << 20;
/// Enough to open the log and to vote, though the disk still counts as full.
const RESERVE_BYTES: u64 = MARGIN_BYTES + 2 * LOG_WRITE_BYTES;
const POLL: Duration = Duration::from_millis(100);

/// The free space around one data directory.
#[derive(Clone)]
pub struct Space {
    dir: Arc<Path>,
    closing: Arc<AtomicBool>,
    was_full: Arc<AtomicBool>,
}

impl Space {
    pub(crate) fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), closing: Arc::default(), was_full: Arc::default() }
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let disk = statvfs(&*self.dir).at(&self.dir)?;
        Ok(disk.blocks_available().saturating_mul(disk.fragment_size()))
    }

    fn has(&self, bytes: u64) -> Result<bool> {
        Ok(self.free_bytes()? >= MARGIN_BYTES + bytes)
    }

    /// Whether the disk is so full that writes are waiting, or are about to.
    pub fn is_full(&self) -> bool {
        let is_full = matches!(self.has(3 * LOG_WRITE_BYTES), Ok(false));
        self.was_full.store(is_full, Relaxed);
        is_full
    }

    /// The last answer of [`is_full`](Self::is_full), which a leader asks with each heartbeat.
    pub fn was_full(&self) -> bool {
        self.was_full.load(Relaxed)
    }

    /// Blocks until `bytes`, which is a few megabytes at most, can be written.
    pub fn wait_for(&self, bytes: u64) -> Result<()> {
        if self.has(bytes)? {
            return Ok(());
        }
        tracing::error!("the disk that holds {} is full: writes wait for space", self.dir.display());
        while !self.has(bytes)? {
            if self.closing.load(Relaxed) {
                return Err(Error::Full(self.dir.to_path_buf()));
            }
            std::thread::sleep(POLL);
        }
        tracing::info!("the disk that holds {} has space again", self.dir.display());
        Ok(())
    }

    /// Makes those who wait for space fail, now and from now on.
    pub fn stop_waiting(&self) {
        self.closing.store(true, Relaxed);
    }

    fn reserve(&self) -> PathBuf {
        self.dir.join("reserve")
    }

    /// Before opening: holds the reserve if there is room for it, and gives it up if it is needed.
    pub(crate) fn prepare(&self) -> Result<()> {
        let path = self.reserve();
        if self.has(2 * RESERVE_BYTES)? {
            let file = File::options().create(true).append(true).open(&path).at(&path)?;
            return posix_fallocate(&file, 0, RESERVE_BYTES as i64).at(&path);
        }
        if !self.has(LOG_WRITE_BYTES)? && path.exists() {
            fs::remove_file(&path).at(&path)?;
        }
        if self.has(LOG_WRITE_BYTES)? { Ok(()) } else { Err(Error::Full(self.dir.to_path_buf())) }
    }
}
