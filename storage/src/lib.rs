//! What a controller keeps on disk: the Raft log on sled, a snapshot file and the job history.
//!
//! - An entry is reported durable only after our own `fdatasync`.
//! - The log is purged only up to a durable snapshot, and a snapshot counts only once the history is
//!   durable up to its position. The three together always give back every committed command.
//! - Everything stored has a version and a checksum. Damage is named, never skipped.

mod backup;
mod directory;
mod error;
mod feed;
mod frame;
mod history;
mod log;
mod machine;
mod rebirth;
mod snapshot;
mod space;
mod trail;
pub mod types;

pub use backup::{Backup, write_backup};
pub use directory::{Media, Storage, StorageOptions};
pub use error::{Error, Result};
pub use feed::{Changed, Feed, Position};
pub use history::{
    Archive, History, HistoryQuery, Item, Row, RowKind, Series, Subject, Sums, UsageQuery, Used, open_archive,
};
pub use log::{Head, Log, LogDisk};
pub use machine::{Machine, Publications, Published, SnapshotNeed};
pub use rebirth::{Heir, Reborn};
pub use snapshot::{Draft, Header, Snapshots};
pub use space::Space;
pub use trail::Trail;

/// Runs work that waits for the disk, or may take long, off the threads that serve Raft.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Halted(error.to_string()))?
}

/// Locks data that stays consistent even if a holder of the lock panics.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
