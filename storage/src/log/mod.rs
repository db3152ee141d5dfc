//! The Raft log. Changes show in memory at once, and one thread makes them durable in the same order.

mod disk;
mod mark;
mod sled_disk;
mod tail;
mod writer;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use disk::{Head, LogDisk};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
pub(crate) use sled_disk::SledDisk;
use tail::Tail;
use writer::{Write, Writer};

use crate::types::{self, Entry, LogId, Membership, Types, Vote, entry_bytes};
use crate::{Error, Result, lock, unblock};

/// The most that one message to a follower carries, unless a single entry is larger.
const PAYLOAD_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Log {
    shared: Arc<Shared>,
    /// The writer owns the disk, which therefore closes when the writer ends.
    disk: Weak<dyn LogDisk>,
    writer: Arc<Mutex<Option<Running>>>,
}

struct Shared {
    tail: Mutex<Tail>,
    sync_micros: AtomicU64,
    /// As the disk has it.
    joined: AtomicBool,
    on_sync: std::sync::OnceLock<Box<dyn Fn(Duration) + Send + Sync>>,
}

struct Running {
    queue: mpsc::Sender<Write>,
    thread: JoinHandle<()>,
}

fn closed() -> Error {
    Error::Halted("the log is closed".to_owned())
}

impl Log {
    /// Takes over a disk whose durable head is `head`.
    pub fn start(disk: Box<dyn LogDisk>, head: Head) -> Result<Self> {
        let shared = Arc::new(Shared {
            joined: head.joined.into(),
            tail: Mutex::new(Tail::new(&head)),
            sync_micros: 0.into(),
            on_sync: Default::default(),
        });
        let writer = Writer { disk: disk.into(), shared: shared.clone(), head };
        let disk = Arc::downgrade(&writer.disk);
        let (queue, writes) = mpsc::channel();
        let thread = thread::Builder::new().name("log".to_owned()).spawn(move || writer.run(writes));
        let thread = thread.map_err(|error| Error::Halted(error.to_string()))?;
        Ok(Self { shared, disk, writer: Arc::new(Mutex::new(Some(Running { queue, thread }))) })
    }

    /// The latest term. It is raised here before any other replica hears of it from this one.
    pub fn term(&self) -> u64 {
        lock(&self.shared.tail).vote.map_or(0, |vote| vote.leader_id.term)
    }

    pub fn last_index(&self) -> Option<u64> {
        lock(&self.shared.tail).last.index()
    }

    /// The term and index of the last entry.
    pub fn last_position(&self) -> (u64, u64) {
        lock(&self.shared.tail).head().last.unwrap_or_default()
    }

    /// Entries from this index on are recent, and few enough to be worth keeping after a snapshot.
    pub fn first_recent(&self) -> u64 {
        lock(&self.shared.tail).start()
    }

    /// Tells `observer`, if it is the first, how long each commit takes from now on.
    pub fn observe_syncs(&self, observer: impl Fn(Duration) + Send + Sync + 'static) {
        self.shared.on_sync.set(Box::new(observer)).ok();
    }

    /// How long the latest commit took.
    pub fn sync_time(&self) -> Duration {
        Duration::from_micros(self.shared.sync_micros.load(Relaxed))
    }

    /// Gives an empty log the first entry, which is the same on every founding member.
    pub async fn found(&self, membership: Membership) -> io::Result<()> {
        let entry = Entry { log_id: types::log_id(0, 0), payload: EntryPayload::Membership(membership) };
        self.write_and_wait(vec![entry], |_| ()).await
    }

    /// Whether a `join` is durable. Peers found a cluster on this word, and take a replica that goes back on
    /// it for one that has lost its data.
    pub fn joined(&self) -> bool {
        self.shared.joined.load(Relaxed)
    }

    pub async fn join(&self) -> io::Result<()> {
        self.write_and_wait(Vec::new(), |tail| tail.joined = true).await
    }

    pub(crate) fn close(&self) {
        // A last head saves how far the log is committed. It fails only if the log is closed already.
        self.write(Vec::new(), |_| (), IOFlushed::noop()).ok();
        let running = lock(&self.writer).take();
        if let Some(Running { queue, thread }) = running {
            drop(queue);
            thread.join().ok();
        }
    }

    fn write(
        &self,
        entries: Vec<Entry>,
        change: impl FnOnce(&mut Tail),
        done: IOFlushed<Types>,
    ) -> Result<()> {
        let writer = lock(&self.writer);
        let queue = &writer.as_ref().ok_or_else(closed)?.queue;
        let mut tail = lock(&self.shared.tail);
        entries.iter().for_each(|entry| tail.push(entry.clone()));
        change(&mut tail);
        let head = tail.head();
        drop(tail);
        queue.send(Write { entries, head, done }).map_err(|_| closed())
    }

    async fn write_and_wait(&self, entries: Vec<Entry>, change: impl FnOnce(&mut Tail)) -> io::Result<()> {
        let (done, durable) = Types::oneshot();
        self.write(entries, change, IOFlushed::signal(done))?;
        durable.await.map_err(|_| closed())?
    }

    /// The entries of `range` that exist, or as many of the first as fit in `limit` bytes.
    async fn read(&self, range: Range<u64>, limit: usize) -> Result<Vec<Entry>> {
        let (older, recent) = {
            let tail = lock(&self.shared.tail);
            let start = range.start.max(tail.first);
            let recent = tail.entries(start.max(tail.start())..range.end).cloned().map(Ok);
            (start..range.end.min(tail.start()), take_bytes(recent, limit)?)
        };
        if older.is_empty() {
            return Ok(recent);
        }
        let disk = self.disk.upgrade().ok_or_else(closed)?;
        unblock(move || {
            take_bytes(older.map(|index| disk.get(index)).chain(recent.into_iter().map(Ok)), limit)
        })
        .await
    }
}

fn take_bytes(entries: impl Iterator<Item = Result<Entry>>, limit: usize) -> Result<Vec<Entry>> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    for entry in entries {
        let entry = entry?;
        bytes += entry_bytes(&entry);
        if bytes > limit && !taken.is_empty() {
            break;
        }
        taken.push(entry);
    }
    Ok(taken)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        Ok(self.read(start..end, usize::MAX).await?)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(self.read(start..end, PAYLOAD_BYTES).await?)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(lock(&self.shared.tail).vote)
    }
}

/// Raft's main loop awaits these, so only those that come with a change of leader wait for the disk.
impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let tail = lock(&self.shared.tail);
        Ok(LogState { last_purged_log_id: tail.purged, last_log_id: tail.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write_and_wait(Vec::new(), |tail| tail.vote = Some(*vote)).await
    }

    /// Rides along with the next write.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        lock(&self.shared.tail).committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(lock(&self.shared.tail).committed)
    }

    async fn append<I>(&mut self, entries: I, done: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        Ok(self.write(entries.into_iter().collect(), |_| (), done)?)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write_and_wait(Vec::new(), |tail| tail.truncate_after(last)).await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        Ok(self.write(Vec::new(), |tail| tail.purge(through), IOFlushed::noop())?)
    }
}
