//! What the log needs from a disk.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::types::Entry;

/// Says which stored entries are the log, and holds all else that Raft must remember. Positions are
/// (term, index). The fields are a frozen format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Counts commits. Unlike `last`, which truncation moves back, it only grows.
    pub sequence: u64,
    /// Term, candidate, and whether a quorum granted it.
    pub vote: Option<(u64, u64, bool)>,
    /// Entries up to here are gone, whether or not they have been deleted yet.
    pub purged: Option<(u64, u64)>,
    /// Stored entries after this one are leftovers. Never before `purged`.
    pub last: Option<(u64, u64)>,
    /// May lag: it only saves waiting for a leader after a restart.
    pub committed: Option<(u64, u64)>,
    /// The replica has made sure that it is no wiped voter.
    pub joined: bool,
}

impl Head {
    pub(crate) fn indexes(&self) -> std::ops::Range<u64> {
        let after = |position: Option<(u64, u64)>| position.map_or(0, |(_, index)| index + 1);
        after(self.purged)..after(self.last)
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let term = self.vote.map_or(0, |(term, ..)| term);
        write!(f, "{} entries and term {term} (write {})", self.indexes().end, self.sequence)
    }
}

/// Durable storage for the log. One thread writes, and any may read.
pub trait LogDisk: Send + Sync {
    /// Stores an entry after the committed head's last, replacing any leftover at its index.
    fn put(&self, entry: Entry) -> Result<()>;

    /// Stores `head`, and returns once it and every entry put before it would survive a power cut.
    fn commit(&self, head: &Head) -> Result<()>;

    fn get(&self, index: u64) -> Result<Entry>;

    /// Deletes a few of the entries before `index`, and tells whether any are left.
    fn sweep(&self, index: u64) -> Result<bool>;
}
