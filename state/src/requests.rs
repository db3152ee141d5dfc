//! The replies to recent requests, so that a retry is answered and not applied again.

use std::sync::Arc;

use berth_proto as pb;
use imbl::{OrdMap, Vector};

use crate::Time;

/// A request first tried longer ago than this is refused unless it is remembered.
const RETRY_WINDOW_S: u32 = 150;
/// Twice the window, which leaves as much again for error in the request's own time.
const MEMORY_S: u32 = 2 * RETRY_WINDOW_S;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    high: u64,
    low: u64,
    uid: u32,
}

impl Key {
    fn new(uid: u32, id: &pb::RequestId) -> Self {
        Self { high: id.high, low: id.low, uid }
    }
}

/// Nearly every reply is a job's id and no more, and a flood leaves millions of them.
#[derive(Clone, Debug, PartialEq)]
enum Kept {
    Job(u64),
    Whole(Arc<pb::Reply>),
}

impl Kept {
    fn new(reply: pb::Reply) -> Self {
        let plain = Self::Job(reply.job);
        if plain.reply() == reply { plain } else { Self::Whole(Arc::new(reply)) }
    }

    fn reply(&self) -> pb::Reply {
        match self {
            Self::Job(job) => pb::Reply { job: *job, ..Default::default() },
            Self::Whole(reply) => pb::Reply::clone(reply),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Requests {
    replies: OrdMap<Key, Kept>,
    by_age: Vector<(Time, Key)>,
}

impl Requests {
    pub fn reply(&self, uid: u32, id: &pb::RequestId) -> Option<pb::Reply> {
        self.replies.get(&Key::new(uid, id)).map(Kept::reply)
    }

    /// Whether the request would be remembered, had it been applied.
    pub fn is_recent(id: &pb::RequestId, now: Time) -> bool {
        id.issued_ms.abs_diff(now.0) <= u64::from(RETRY_WINDOW_S) * 1000
    }

    pub fn remember(&mut self, uid: u32, id: &pb::RequestId, now: Time, reply: pb::Reply) {
        let key = Key::new(uid, id);
        self.replies.insert(key, Kept::new(reply));
        self.by_age.push_back((now, key));
    }

    pub fn forget_old(&mut self, now: Time) {
        while let Some(&(_, key)) = self.by_age.front().filter(|(time, _)| time.plus_s(MEMORY_S) < now) {
            self.replies.remove(&key);
            self.by_age.pop_front();
        }
    }

    pub fn records(&self) -> impl Iterator<Item = pb::RequestRecord> {
        self.by_age.iter().map(|(time, key)| pb::RequestRecord {
            uid: key.uid,
            id: Some(pb::RequestId { high: key.high, low: key.low, ..Default::default() }),
            applied_ms: time.0,
            reply: self.replies.get(key).map(Kept::reply),
        })
    }
}
