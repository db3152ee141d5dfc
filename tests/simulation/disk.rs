//! A controller's log and history, in memory. What has not been synced may be lost when the power is cut.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use berth_state::Time;
use berth_storage::types::{Entry, decode_entry, encode_entry};
use berth_storage::{Archive, Error, Head, HistoryQuery, LogDisk, Media, Result, Row, Space, lock};

use crate::network::Place;
use crate::trace::note;
use crate::world::World;

#[derive(Default)]
pub struct Disk {
    head: Head,
    entries: BTreeMap<u64, Entry>,
    unsynced: Vec<Entry>,
    /// The head that is being synced.
    syncing: Option<Head>,
    rows: BTreeMap<(u64, u32), Row>,
    position: u64,
}

impl Disk {
    /// As `berth cluster join` leaves it: empty, and known to be no wiped voter's.
    pub fn prepare_to_join(&mut self) {
        self.head.joined = true;
    }

    fn store(&mut self, count: usize) {
        self.entries.extend(self.unsynced.drain(..).take(count).map(|entry| (entry.log_id.index, entry)));
    }

    fn finish_sync(&mut self, world: &World, place: Place) {
        self.store(usize::MAX);
        let Some(head) = self.syncing.take() else { return };
        let before = std::mem::replace(&mut self.head, head);
        let index = |position: Option<(u64, u64)>| position.map(|(_, index)| index);
        if index(head.purged) > index(before.last) {
            note("a snapshot replaces a log", head);
        } else if index(head.last) < index(before.last) {
            note("a log is truncated", head);
        }
        lock(&world.oracle).stored(place, &before, &head, &self.entries);
    }

    /// The controller has died. Unless the power went too, the kernel finishes what it had begun.
    pub fn interrupt(&mut self, world: &World, place: Place, has_power: bool) {
        if has_power || fastrand::u8(..4) == 0 {
            return self.finish_sync(world, place);
        }
        if let Some(head) = self.syncing.take() {
            note("an unsynced write is lost", head);
        }
        self.store(fastrand::usize(..=self.unsynced.len()));
    }
}

/// One run of a controller's use of its disk.
#[derive(Clone)]
struct Mount {
    world: &'static World,
    place: Place,
    space: Space,
}

pub fn mount(world: &'static World, place: Place, space: &Space) -> Media {
    let mount = Mount { world, place, space: space.clone() };
    let head = lock(mount.disk()).head;
    Media { disk: Box::new(mount.clone()), head, archive: Arc::new(mount) }
}

impl Mount {
    fn disk(&self) -> &Mutex<Disk> {
        &self.world.disks[self.place]
    }

    fn sync(&self) {
        self.world.hosts[self.place].sync();
    }
}

impl LogDisk for Mount {
    fn put(&self, entry: Entry) -> Result<()> {
        let mut disk = lock(self.disk());
        let is_new = disk.head.last.is_none_or(|(_, last)| entry.log_id.index > last);
        assert!(is_new, "entry {} is overwritten while the disk has {}", entry.log_id, disk.head);
        // Only what is encoded reaches a disk.
        disk.unsynced.push(decode_entry(encode_entry(entry))?);
        Ok(())
    }

    fn commit(&self, head: &Head) -> Result<()> {
        self.space.wait_for(0)?;
        lock(self.disk()).syncing = Some(*head);
        self.sync();
        lock(self.disk()).finish_sync(self.world, self.place);
        Ok(())
    }

    fn get(&self, index: u64) -> Result<Entry> {
        let missing = || Error::Halted(format!("the disk has no entry {index}"));
        lock(self.disk()).entries.get(&index).cloned().ok_or_else(missing)
    }

    fn sweep(&self, index: u64) -> Result<bool> {
        let entries = &mut lock(self.disk()).entries;
        *entries = entries.split_off(&index);
        Ok(false)
    }
}

impl Archive for Mount {
    fn position(&self) -> Result<u64> {
        Ok(lock(self.disk()).position)
    }

    fn write(&self, rows: &[Row], position: u64) -> Result<()> {
        self.space.wait_for(0)?;
        self.sync();
        let mut disk = lock(self.disk());
        for row in rows {
            assert_eq!(disk.rows.entry(row.place()).or_insert(row.clone()), row, "the history is rewritten");
        }
        disk.position = disk.position.max(position);
        Ok(())
    }

    fn scan(
        &self,
        query: &HistoryQuery,
        through: u64,
        visit: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let wanted = |row: &&Row| row.log_index <= through && query.matches(row);
        let rows: Vec<Row> = lock(self.disk()).rows.values().filter(wanted).cloned().collect();
        Ok(rows.into_iter().try_for_each(visit))
    }

    /// The sites here have no retention, so nothing may ever be old enough.
    fn delete_some(&self, floor: Time) -> Result<bool> {
        assert!(lock(self.disk()).rows.values().all(|row| row.end_ms >= floor.0), "history is deleted");
        Ok(false)
    }

    /// Small pages, so that a transfer can break between them.
    fn page(&self, after: (u64, u32), through: u64, _: usize) -> Result<Vec<Row>> {
        let disk = lock(self.disk());
        let rows = disk.rows.range((Excluded(after), Included((through, u32::MAX))));
        Ok(rows.take(3).map(|(_, row)| row.clone()).collect())
    }
}
