//! The idempotency keys of HTTP requests that succeeded. Unlike a request id, a key is its sender's
//! choice and carries no time, so it is kept for much longer.

use berth_proto::{self as pb, Cause, Refusal};
use imbl::{OrdMap, Vector};

use crate::Time;

const MEMORY_S: u32 = 24 * 3600;
const MAX_PER_USER: usize = 10_000;

type Name = (u32, u64, u64);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Keys {
    records: OrdMap<Name, pb::KeyRecord>,
    /// Each user's, oldest first.
    by_age: OrdMap<u32, Vector<Name>>,
}

fn is_fresh(record: &pb::KeyRecord, now: Time) -> bool {
    now <= Time(record.applied_ms).plus_s(MEMORY_S)
}

impl Keys {
    /// The answer to a request whose key has been used.
    pub fn reply(&self, uid: u32, id: &pb::RequestId, now: Time) -> Option<pb::Reply> {
        let key = id.key?;
        let record = self.records.get(&(uid, key.high, key.low)).filter(|record| is_fresh(record, now))?;
        Some(if record.key == Some(key) {
            pb::Reply { job: record.job, ..Default::default() }
        } else {
            Refusal::new(Cause::KeyReused, "the idempotency key was used for another request").into()
        })
    }

    pub fn remember(&mut self, uid: u32, id: &pb::RequestId, now: Time, reply: &pb::Reply) {
        if id.key.is_none() || !reply.refusals.is_empty() {
            return;
        }
        let own = self.by_age.entry(uid).or_default();
        while let Some(&oldest) = own.front()
            && (own.len() >= MAX_PER_USER
                || !self.records.get(&oldest).is_some_and(|record| is_fresh(record, now)))
        {
            self.records.remove(&oldest);
            own.pop_front();
        }
        self.insert(pb::KeyRecord { uid, key: id.key, applied_ms: now.0, job: reply.job });
    }

    pub fn insert(&mut self, record: pb::KeyRecord) {
        let key = record.key.unwrap_or_default();
        let name = (record.uid, key.high, key.low);
        self.by_age.entry(record.uid).or_default().push_back(name);
        self.records.insert(name, record);
    }

    pub fn records(&self) -> impl Iterator<Item = pb::KeyRecord> {
        self.by_age.values().flatten().filter_map(|name| self.records.get(name)).copied()
    }
}
