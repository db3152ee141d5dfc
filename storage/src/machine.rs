//! Applies committed entries to the state, and publishes it to readers.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use berth_proto as pb;
use berth_state::{Applied, Event, State};
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::watch;

use crate::trail::{Trail, Trails};
use crate::types::{
    Commands, Entry, Foresight, LogId, Snapshot, SnapshotMeta, StoredMembership, Types, entry_bytes,
};
use crate::{Error, Feed, Header, History, Result, Row, Snapshots, lock, unblock};

/// A snapshot is due when the log has grown by half the size of the last one, so that snapshots cost a
/// constant share of all writing, and a restart replays for about as long as it loads. This is the least growth.
const SNAPSHOT_BYTES: u64 = 16 << 20;
const DUE_AT_PART: u64 = 2;
const WELCOME_AT_PART: u64 = 8;
/// A small command can take seconds, so toward a welcome snapshot each millisecond of work counts as this much.
const BYTES_PER_MS: u64 = 32 << 10;
/// What an entry counts for, however small it is: with the above, 32,768 entries.
const ENTRY_BYTES: u64 = 512;

/// Whether enough has been applied to make a snapshot worth its cost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SnapshotNeed {
    #[default]
    None,
    /// If there is time to spare.
    Welcome,
    Due,
}

impl SnapshotNeed {
    /// `last` gives the size of the last snapshot. The log has `grown` since, by entries that `took` so long.
    fn after(grown: u64, took: Duration, last: impl FnOnce() -> u64) -> Self {
        let weight = grown.max(BYTES_PER_MS * took.as_millis() as u64);
        match (weight >= SNAPSHOT_BYTES).then(last) {
            Some(last) if grown >= SNAPSHOT_BYTES.max(last / DUE_AT_PART) => Self::Due,
            Some(last) if weight >= last / WELCOME_AT_PART => Self::Welcome,
            _ => Self::None,
        }
    }
}

/// The state after some entry. It never changes.
#[derive(Clone, Default)]
pub struct Published {
    pub state: State,
    pub index: u64,
    /// The term of the entry at `index`.
    pub term: u64,
    /// How many commands this process has applied since it loaded a state.
    pub commands: u64,
}

/// Where readers find the latest state, without a lock.
#[derive(Default)]
pub struct Publications {
    latest: ArcSwap<Published>,
    index: watch::Sender<u64>,
    snapshot_need: watch::Sender<SnapshotNeed>,
    feed: Feed,
}

impl Publications {
    pub fn latest(&self) -> Arc<Published> {
        self.latest.load_full()
    }

    /// Has each entry's changes before its state is published.
    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    /// Follows the index of the latest state.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.index.subscribe()
    }

    pub fn snapshot_need(&self) -> watch::Receiver<SnapshotNeed> {
        self.snapshot_need.subscribe()
    }
}

/// Raft's state machine. Its work runs off the runtime's threads, since one command can touch a million jobs.
#[derive(Clone)]
pub struct Machine {
    live: Arc<Mutex<Live>>,
    publications: Arc<Publications>,
    snapshots: Snapshots,
    history: History,
    snapshot_entries: Option<u64>,
}

#[derive(Default)]
struct Live {
    state: State,
    header: Header,
    commands: u64,
    /// Since the last snapshot was begun.
    entries: u64,
    bytes: u64,
    took: Duration,
    trails: Trails,
}

impl Live {
    fn published(&self) -> Published {
        let (term, index) = self.header.meta.last_log_id.map_or((0, 0), |id| (id.leader_id.term, id.index));
        Published { state: self.state.clone(), index, term, commands: self.commands }
    }

    fn run(&mut self, commands: Commands) -> Result<Vec<Applied>> {
        let foresight = commands.take_foresight().filter(|foresight| foresight.follows == self.commands);
        let applied = match foresight {
            Some(Foresight { state, applied, took, .. }) => {
                debug_assert!(
                    self.apply_each(commands)? == applied,
                    "the leader's copy of the state has diverged"
                );
                (self.state, self.took) = (state, self.took + took);
                applied
            }
            None => self.apply_each(commands)?,
        };
        self.commands += applied.len() as u64;
        Ok(applied)
    }

    fn apply_each(&mut self, commands: Commands) -> Result<Vec<Applied>> {
        let began = Instant::now();
        let applied = commands.decode()?.iter().map(|command| self.state.apply(command)).collect();
        self.took += began.elapsed();
        Ok(applied)
    }

    fn apply(&mut self, entry: Entry, rows: &mut Vec<Row>) -> Result<Vec<Applied>> {
        self.entries += 1;
        self.bytes += ENTRY_BYTES.max(entry_bytes(&entry) as u64);
        let id = entry.log_id;
        let applied: Vec<Applied> = match entry.payload {
            EntryPayload::Blank => Vec::new(),
            EntryPayload::Normal(commands) => self.run(commands)?,
            EntryPayload::Membership(membership) => {
                self.header.meta.last_membership = StoredMembership::new(Some(id), membership);
                Vec::new()
            }
        };
        let finished = applied.iter().flat_map(|applied| &applied.events).filter_map(|event| match event {
            Event::Recorded(job) => Some(pb::Job::from(job.as_ref())),
            _ => None,
        });
        let (before, mut sequences) = (rows.len(), 0..);
        rows.extend(finished.zip(&mut sequences).map(|(job, sequence)| Row::new(id.index, sequence, &job)));
        let audited = applied.iter().flat_map(|applied| &applied.audit);
        rows.extend(audited.zip(sequences).map(|(record, sequence)| Row::audit(id.index, sequence, record)));
        if rows.len() > before {
            self.header.history_position = id.index;
        }
        self.header.meta.last_log_id = Some(id);
        self.trails.extend(|| Published {
            state: self.state.clone(),
            index: id.index,
            term: id.leader_id.term,
            commands: self.commands,
        });
        Ok(applied)
    }
}

impl Machine {
    /// Starts from the current snapshot. Raft then replays the log after it.
    pub(crate) fn open(
        snapshots: Snapshots,
        history: History,
        snapshot_entries: Option<u64>,
    ) -> Result<Self> {
        let (live, publications) = Default::default();
        let machine = Self { live, publications, snapshots, history, snapshot_entries };
        if let Some((_, mut file)) = machine.snapshots.current()? {
            machine.replace(machine.load(&mut file)?);
        }
        Ok(machine)
    }

    pub fn publications(&self) -> &Publications {
        &self.publications
    }

    /// Keeps the latest state, whose index it returns, and the state after each entry that follows. Blocks.
    pub fn keep_states(&self) -> (u64, Arc<Trail>) {
        let mut live = lock(&self.live);
        let latest = self.publications.latest();
        (latest.index, live.trails.begin(latest))
    }

    /// One of the states that are being kept. Blocks.
    pub fn kept_state(&self, index: u64) -> Option<Arc<Published>> {
        lock(&self.live).trails.find(index)
    }

    /// The state that these next entries would give, and their rows. Nothing here changes.
    pub(crate) fn after(&self, entries: Vec<Entry>) -> Result<(Published, Vec<Row>)> {
        let own = lock(&self.live);
        let mut live = Live { state: own.state.clone(), header: own.header.clone(), ..Live::default() };
        let mut rows = Vec::new();
        entries.into_iter().try_for_each(|entry| live.apply(entry, &mut rows).map(drop))?;
        Ok((live.published(), rows))
    }

    fn load(&self, file: &mut File) -> Result<Live> {
        let (header, state) = self.snapshots.load(file)?;
        let (has, needs) = (self.history.position(), header.history_position);
        if has < needs {
            let why = format!("it ends at entry {has}, and the snapshot needs it up to entry {needs}");
            return Err(Error::damaged("the history", why));
        }
        Ok(Live { state, header, ..Live::default() })
    }

    fn replace(&self, new: Live) {
        let mut live = lock(&self.live);
        *live = new;
        self.history.expire(live.state.history_floor());
        self.publications.feed.restart(live.header.meta.last_log_id.map_or(0, |id| id.index));
        self.publications.snapshot_need.send_replace(SnapshotNeed::None);
        self.publish(&live);
    }

    /// Returns the state that it replaces, so that the caller can choose when to pay for freeing it.
    fn publish(&self, live: &Live) -> Arc<Published> {
        let new = Arc::new(live.published());
        let (index, old) = (new.index, self.publications.latest.swap(new));
        self.publications.index.send_replace(index);
        old
    }

    fn apply_all(&self, entries: Vec<EntryResponder<Types>>) -> Result<()> {
        let mut live = lock(&self.live);
        let (mut rows, mut replies) = (Vec::new(), Vec::new());
        for (entry, responder) in entries {
            let (index, mut applied) = (entry.log_id.index, live.apply(entry, &mut rows)?);
            let changed = applied.iter_mut().flat_map(|applied| std::mem::take(&mut applied.changed));
            self.publications.feed.record(index, live.state.time(), changed.collect());
            replies.extend(responder.map(|responder| (responder, applied)));
        }
        // In this order, whoever hears of a write finds it in the state, and in the history.
        self.history.record(rows)?;
        let _old = self.publish(&live);
        replies.into_iter().for_each(|(responder, applied)| responder.send(applied));
        let need = match self.snapshot_entries {
            Some(entries) if live.entries >= entries => SnapshotNeed::Due,
            Some(_) => SnapshotNeed::None,
            None => SnapshotNeed::after(live.bytes, live.took, || self.snapshots.bytes()),
        };
        self.publications.snapshot_need.send_if_modified(|was| std::mem::replace(was, need) != need);
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = File;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = &lock(&self.live).header.meta;
        Ok((meta.last_log_id, meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (machine, entries) = (self.clone(), entries.try_collect().await?);
        Ok(unblock(move || machine.apply_all(entries)).await?)
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let mut live = lock(&self.live);
        (live.entries, live.bytes, live.took) = (0, 0, Duration::ZERO);
        self.publications.snapshot_need.send_replace(SnapshotNeed::None);
        Builder { machine: self.clone(), state: live.state.clone(), header: live.header.clone() }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, mut file: File) -> io::Result<()> {
        let machine = self.clone();
        let install = move || {
            let live = machine.load(&mut file)?;
            machine.snapshots.adopt(&live.header, &file)?;
            machine.replace(live);
            Ok(())
        };
        Ok(unblock(install).await?)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let snapshots = self.snapshots.clone();
        let current = unblock(move || snapshots.current()).await?;
        Ok(current.map(|(header, file)| Snapshot { meta: header.meta, snapshot: file }))
    }
}

/// Writes out one state while later entries are applied.
pub struct Builder {
    machine: Machine,
    state: State,
    header: Header,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (machine, state, header) = (self.machine.clone(), self.state.clone(), self.header.clone());
        let build = move || {
            machine.history.flush(header.history_position)?;
            let file = machine.snapshots.save(&header, &state)?;
            machine.history.expire(state.history_floor());
            Ok(Snapshot { meta: header.meta, snapshot: file })
        };
        Ok(unblock(build).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::Duration;
    use super::SnapshotNeed::{self, Due, None, Welcome};

    #[test]
    fn a_large_state_welcomes_a_snapshot_long_before_one_is_due() {
        let need = |grown_mb: u64, took_s, last_mb: u64| {
            SnapshotNeed::after(grown_mb << 20, Duration::from_secs(took_s), || last_mb << 20)
        };
        assert_eq!([15, 16].map(|grown| need(grown, 0, 0)), [None, Due]);
        assert_eq!([49, 50, 199, 200].map(|grown| need(grown, 0, 400)), [None, Welcome, Welcome, Due]);
        assert_eq!([1, 2, 1000].map(|took_s| need(1, took_s, 400)), [None, Welcome, Welcome]);
    }
}
