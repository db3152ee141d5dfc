//! The log as Raft sees it: ahead of the disk, with its newest entries in memory.

use std::collections::VecDeque;
use std::ops::Range;

use openraft::LogIdOptionExt;

use super::Head;
use crate::types::{self, Entry, LogId, Vote, entry_bytes};

/// How much of the durable log stays in memory, for followers that are a little behind.
const KEPT_BYTES: usize = 4 << 20;
const KEPT_ENTRIES: usize = 4096;

pub(super) struct Tail {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub last: Option<LogId>,
    pub committed: Option<LogId>,
    pub joined: bool,
    /// The index of the oldest entry. openraft's tests begin logs at any index.
    pub first: u64,
    /// Consecutive, and ending with `last`. Every entry that is not yet durable is here.
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl Tail {
    pub fn new(head: &Head) -> Self {
        let id = |position: Option<_>| position.map(|(term, index)| types::log_id(term, index));
        Self {
            vote: head.vote.map(|(term, candidate, committed)| types::vote(term, candidate, committed)),
            purged: id(head.purged),
            last: id(head.last),
            committed: id(head.committed),
            joined: head.joined,
            first: head.indexes().start,
            entries: VecDeque::new(),
            bytes: 0,
        }
    }

    /// The head that the disk will have once it has caught up.
    pub fn head(&self) -> Head {
        let position = |id: Option<LogId>| id.map(|id| (id.leader_id.term, id.index));
        Head {
            sequence: 0,
            vote: self.vote.map(|vote| (vote.leader_id.term, vote.leader_id.voted_for, vote.committed)),
            purged: position(self.purged),
            last: position(self.last),
            committed: position(self.committed),
            joined: self.joined,
        }
    }

    /// The index of the oldest entry in memory.
    pub fn start(&self) -> u64 {
        self.last.next_index() - self.entries.len() as u64
    }

    /// The entries in `range`, which must not begin before `start`.
    pub fn entries(&self, range: Range<u64>) -> impl Iterator<Item = &Entry> {
        let offset = |index: u64| (index.saturating_sub(self.start()) as usize).min(self.entries.len());
        self.entries.range(offset(range.start)..offset(range.end.max(range.start)))
    }

    pub fn push(&mut self, entry: Entry) {
        if self.last == self.purged {
            self.first = entry.log_id.index;
        }
        self.last = Some(entry.log_id);
        self.bytes += entry_bytes(&entry);
        self.entries.push_back(entry);
    }

    pub fn truncate_after(&mut self, last: Option<LogId>) {
        while let Some(entry) = self.entries.back().filter(|entry| entry.log_id.index >= last.next_index()) {
            self.bytes -= entry_bytes(entry);
            self.entries.pop_back();
        }
        if last.next_index() < self.last.next_index() {
            self.last = last.max(self.purged);
        }
    }

    pub fn purge(&mut self, through: LogId) {
        self.drop_oldest(through.index, |_| true);
        self.purged = Some(through);
        self.first = self.first.max(through.index + 1);
        if self.last.next_index() <= through.index + 1 {
            self.last = Some(through);
        }
    }

    /// Frees memory, now that the entries up to `durable` can be read from the disk.
    pub fn trim(&mut self, durable: u64) {
        self.drop_oldest(durable, |tail| tail.bytes > KEPT_BYTES || tail.entries.len() > KEPT_ENTRIES);
    }

    fn drop_oldest(&mut self, through: u64, wanted: impl Fn(&Self) -> bool) {
        while let Some(entry) = self.entries.front().filter(|e| e.log_id.index <= through && wanted(self)) {
            self.bytes -= entry_bytes(entry);
            self.entries.pop_front();
        }
    }
}
