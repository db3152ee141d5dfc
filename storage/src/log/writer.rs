//! The one thread that writes the log. Whatever queues up during a sync shares the next one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Instant;

use openraft::storage::IOFlushed;

use super::{Head, LogDisk, Shared};
use crate::types::{Entry, Types, entry_bytes};
use crate::{Result, lock};

/// A group is closed at this size, so that a flood of entries is acknowledged as it goes.
const GROUP_BYTES: usize = 128 << 10;
/// About half of what one slice of deletion frees, of large entries and of small ones.
const SLICE_BYTES: usize = 128 << 10;
const SLICE_ENTRIES: usize = 32;

/// One change to the log.
pub(super) struct Write {
    pub entries: Vec<Entry>,
    /// The head once this change is made. Its sequence is the writer's to set.
    pub head: Head,
    pub done: IOFlushed<Types>,
}

pub(super) struct Writer {
    pub disk: Arc<dyn LogDisk>,
    pub shared: Arc<Shared>,
    pub head: Head,
}

impl Writer {
    /// Runs until the queue closes. After an error it fails every write, since the disk's state is unknown.
    pub fn run(mut self, queue: Receiver<Write>) {
        let mut waiting = Vec::new();
        if let Err(error) = self.serve(&queue, &mut waiting) {
            tracing::error!("{error}");
            for done in waiting.into_iter().chain(queue.iter().map(|write| write.done)) {
                done.io_completed(Err(io::Error::other(error.to_string())));
            }
        }
    }

    fn serve(&mut self, queue: &Receiver<Write>, waiting: &mut Vec<IOFlushed<Types>>) -> Result<()> {
        let (mut unswept, mut slices_owed) = (self.head.purged.is_some(), 0);
        loop {
            // After each group as well, and more than it wrote, so that deletion keeps up under any load.
            for _ in 0..=std::mem::take(&mut slices_owed) {
                unswept = unswept && self.disk.sweep(self.head.indexes().start)?;
            }
            let first = match queue.try_recv() {
                Err(TryRecvError::Empty) if unswept => continue,
                Ok(write) => write,
                Err(_) => match queue.recv() {
                    Ok(write) => write,
                    Err(_) => return Ok(()),
                },
            };
            let purged = self.head.purged;
            slices_owed = self.commit_group(std::iter::once(first).chain(queue.try_iter()), waiting)?;
            unswept |= self.head.purged != purged;
        }
    }

    /// A truncation always ends its group, because its caller waits. So the entries that replace the
    /// truncated ones are put only once no durable head counts those. Returns how many slices of
    /// deletion make up for the group.
    fn commit_group(
        &mut self,
        writes: impl Iterator<Item = Write>,
        waiting: &mut Vec<IOFlushed<Types>>,
    ) -> Result<usize> {
        let sequence = self.head.sequence + 1;
        let (mut bytes, mut entries) = (0, 0);
        for write in writes {
            waiting.push(write.done);
            self.head = Head { sequence, ..write.head };
            for entry in write.entries {
                (bytes, entries) = (bytes + entry_bytes(&entry), entries + 1);
                self.disk.put(entry)?;
            }
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        let began = Instant::now();
        self.disk.commit(&self.head)?;
        self.shared.joined.store(self.head.joined, Relaxed);
        self.shared.sync_micros.store(began.elapsed().as_micros() as u64, Relaxed);
        self.shared.on_sync.get().inspect(|observer| observer(began.elapsed()));
        if let Some((_, index)) = self.head.last {
            lock(&self.shared.tail).trim(index);
        }
        waiting.drain(..).for_each(|done| done.io_completed(Ok(())));
        Ok(bytes / SLICE_BYTES + entries / SLICE_ENTRIES)
    }
}
