//! Usage by the hour, and by coarser grains, such that any whole hours are added up from a few dozen buckets.
//!
//! An attempt is three events, however long it ran: it became eligible, it started and it ended. The usage
//! after a time t is the sum, over the events after t, of amount × (time − t), with starts negative. A
//! period's is the difference of two such sums, so no bucket before the period is ever read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_state::Time;
use rusqlite::{Connection, OptionalExtension, params};

use super::usage::{Attempt, Item, Series, Subject, Sums};
use crate::Result;

pub const HOUR_MS: i64 = 3_600_000;
const HOUR_S: i64 = HOUR_MS / 1000;
/// A bucket of grain g is 8^g hours.
const GRAINS: u32 = 5;
const GRAIN_BITS: u32 = 3;

pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS subjects (
        id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, gid INTEGER NOT NULL, user TEXT NOT NULL,
        account TEXT NOT NULL, part TEXT NOT NULL, license TEXT NOT NULL,
        UNIQUE (uid, gid, user, account, part, license)
    ) STRICT;
    CREATE TABLE IF NOT EXISTS buckets (
        grain INTEGER, series INTEGER, bucket INTEGER, subject INTEGER, detail INTEGER,
        eligible INTEGER NOT NULL, ended INTEGER NOT NULL, amount INTEGER NOT NULL, moment INTEGER NOT NULL,
        PRIMARY KEY (grain, series, bucket, subject, detail)
    ) STRICT, WITHOUT ROWID;";
/// The shifts wrap sums to 63 bits, so that adding two can never overflow.
const ADD: &str = "INSERT INTO buckets VALUES (?, ?, ?, ?, ?, ?, ?, (? << 1) >> 1, (? << 1) >> 1)
    ON CONFLICT DO UPDATE SET eligible = eligible + excluded.eligible, ended = ended + excluded.ended,
        amount = ((amount + excluded.amount) << 1) >> 1, moment = ((moment + excluded.moment) << 1) >> 1";
const READ: &str = "SELECT bucket, subject, detail, eligible, ended, amount, moment FROM buckets
    WHERE grain = ? AND series = ? AND bucket >= ? AND bucket < ?";
const DELETE: &str = "DELETE FROM buckets WHERE (grain, series, bucket, subject, detail) IN
    (SELECT grain, series, bucket, subject, detail FROM buckets
        WHERE grain = ? AND series = ? AND bucket < ? LIMIT ?)";
const FIND_SUBJECT: &str = "SELECT id FROM subjects
    WHERE uid = ? AND gid = ? AND user = ? AND account = ? AND part = ? AND license = ?";
const ADD_SUBJECT: &str = "INSERT INTO subjects VALUES (NULL, ?, ?, ?, ?, ?, ?)";
const READ_SUBJECT: &str = "SELECT uid, gid, user, account, part, license FROM subjects WHERE id = ?";

/// A series, a bucket, a subject's id and a detail.
type Key = (Series, i64, i64, u64);

/// The events in one bucket.
#[derive(Clone, Copy, Default)]
struct Events {
    eligible: i64,
    ended: i64,
    /// What ended, less what started.
    amount: i64,
    /// The same, with each times its seconds into the bucket.
    moment: i64,
}

impl Events {
    /// Adds those of a bucket that begins `later_s` after this one.
    fn add(&mut self, other: Self, later_s: i64) {
        self.eligible += other.eligible;
        self.ended += other.ended;
        self.amount = self.amount.wrapping_add(other.amount);
        self.moment = self.moment.wrapping_add(other.moment).wrapping_add(other.amount.wrapping_mul(later_s));
    }
}

fn first_second(grain: u32, bucket: i64) -> i64 {
    (bucket << (GRAIN_BITS * grain)) * HOUR_S
}

/// Attempts on their way into the buckets.
#[derive(Default)]
pub struct Batch {
    subjects: HashMap<Arc<Subject>, i64>,
    hours: BTreeMap<Key, Events>,
}

impl Batch {
    pub fn add(&mut self, db: &Connection, attempt: &Attempt) -> Result<()> {
        for (item, amount) in &attempt.items {
            let subject = self.id_of(db, &item.subject)?;
            let events = [
                // One that becomes eligible just as a period ends counts towards it.
                (attempt.eligible.0.saturating_sub(1), Events { eligible: 1, ..Events::default() }),
                (attempt.start.0, Events { amount: amount.wrapping_neg(), ..Events::default() }),
                (attempt.end.0, Events { ended: 1, amount: *amount, ..Events::default() }),
            ];
            for (ms, event) in events {
                let key = (item.series, ms.div_euclid(HOUR_MS), subject, item.detail);
                self.hours.entry(key).or_default().add(event, ms.rem_euclid(HOUR_MS) / 1000);
            }
        }
        Ok(())
    }

    fn id_of(&mut self, db: &Connection, subject: &Arc<Subject>) -> Result<i64> {
        if let Some(&id) = self.subjects.get(subject) {
            return Ok(id);
        }
        let Subject { uid, gid, user, account, partition, license } = &**subject;
        let values = params![uid, gid, user, account, partition, license];
        let id = match db.prepare_cached(FIND_SUBJECT)?.query_row(values, |row| row.get(0)).optional()? {
            Some(id) => id,
            None => db.prepare_cached(ADD_SUBJECT)?.insert(values)?,
        };
        self.subjects.insert(subject.clone(), id);
        Ok(id)
    }

    pub fn write(self, db: &Connection) -> Result<()> {
        let (mut add, mut buckets) = (db.prepare_cached(ADD)?, self.hours);
        for grain in 0..GRAINS {
            let mut coarser = BTreeMap::<Key, Events>::new();
            for ((series, bucket, subject, detail), events) in buckets {
                let Events { eligible, ended, amount, moment } = events;
                let (code, stored) = (series as u8, detail.cast_signed());
                add.execute(params![grain, code, bucket, subject, stored, eligible, ended, amount, moment])?;
                let above = bucket >> GRAIN_BITS;
                let later_s = first_second(grain, bucket) - first_second(grain + 1, above);
                coarser.entry((series, above, subject, detail)).or_default().add(events, later_s);
            }
            buckets = coarser;
        }
        Ok(())
    }
}

/// All the events from an hour on, as one bucket for each subject and detail.
fn events_from(db: &Connection, series: Series, hour: i64) -> Result<HashMap<(i64, i64), Events>> {
    let (mut read, mut all) = (db.prepare_cached(READ)?, HashMap::<_, Events>::new());
    let mut first = hour;
    for grain in 0..GRAINS {
        let above = (first + (1 << GRAIN_BITS) - 1) >> GRAIN_BITS;
        let end = if grain + 1 == GRAINS { i64::MAX } else { above << GRAIN_BITS };
        let mut rows = read.query(params![grain, series as u8, first, end])?;
        while let Some(row) = rows.next()? {
            let events = Events {
                eligible: row.get(3)?,
                ended: row.get(4)?,
                amount: row.get(5)?,
                moment: row.get(6)?,
            };
            let later_s = first_second(grain, row.get(0)?) - first_second(0, hour);
            all.entry((row.get(1)?, row.get(2)?)).or_default().add(events, later_s);
        }
        first = above;
    }
    Ok(all)
}

/// Adds the usage from the beginning of one hour to that of a later one.
pub fn read(db: &Connection, series: Series, (first, last): (i64, i64), sums: &mut Sums) -> Result<()> {
    let (after, mut subjects) = (events_from(db, series, last)?, HashMap::<i64, Arc<Subject>>::new());
    // Whatever has an event after the period is among these too.
    for (key @ (id, detail), events) in events_from(db, series, first)? {
        let later = after.get(&key).copied().unwrap_or_default();
        let subject = match subjects.get(&id) {
            Some(subject) => subject.clone(),
            None => Arc::new(db.prepare_cached(READ_SUBJECT)?.query_row([id], read_subject)?),
        };
        subjects.insert(id, subject.clone());
        let item = Item { series, subject, detail: detail.cast_unsigned() };
        sums.add(item, events.ended - later.eligible, events.moment.wrapping_sub(later.moment));
    }
    Ok(())
}

fn read_subject(row: &rusqlite::Row) -> rusqlite::Result<Subject> {
    Ok(Subject {
        uid: row.get(0)?,
        gid: row.get(1)?,
        user: row.get(2)?,
        account: row.get(3)?,
        partition: row.get(4)?,
        license: row.get(5)?,
    })
}

/// Deletes up to `most` entries of buckets that end by `floor`, and tells whether there may be more.
pub fn delete_some(db: &Connection, floor: Time, most: usize) -> Result<bool> {
    let (mut delete, mut left) = (db.prepare_cached(DELETE)?, most);
    for grain in 0..GRAINS {
        let bucket = floor.0.div_euclid(HOUR_MS) >> (GRAIN_BITS * grain);
        for series in 0..=Series::Sizes as u8 {
            left -= delete.execute(params![grain, series, bucket, left as i64])?;
        }
    }
    Ok(left == 0)
}
