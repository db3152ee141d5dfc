//! Scripts and environments, stored once for each user however many jobs share them.

use std::cmp::Ordering;
use std::hint::black_box;
use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;

use crate::warmed;

/// The first half of a BLAKE3 hash. All zeroes stands for no bytes, which are not stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 16]);

/// The order of the bytes, without a call of `memcmp`.
impl Ord for Digest {
    fn cmp(&self, other: &Self) -> Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for Digest {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Digest {
    pub fn of(data: &[u8]) -> Self {
        match blake3::hash(data).as_bytes().first_chunk() {
            Some(half) if !data.is_empty() => Self(*half),
            _ => Self::default(),
        }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.is_empty() { Some(Self::default()) } else { bytes.try_into().ok().map(Self) }
    }

    pub fn to_vec(self) -> Vec<u8> {
        if self == Self::default() { Vec::new() } else { self.0.to_vec() }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Stored {
    data: Arc<[u8]>,
    references: u64,
}

/// Has the user as well, so that nobody can reach another's content by naming its digest.
pub(crate) type Key = (u32, Digest);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    stored: OrdMap<Key, Stored>,
    user_bytes: OrdMap<u32, u64>,
    total_bytes: u64,
}

impl Contents {
    /// All that is stored, and every reference to it. `None` if one of those finds nothing.
    pub(crate) fn of(mut all: Vec<(Key, Arc<[u8]>)>, references: impl Iterator<Item = Key>) -> Option<Self> {
        let mut references = Vec::from_iter(references.filter(|key| key.1 != Digest::default()));
        references.sort_unstable();
        all.sort_unstable_by_key(|entry| entry.0);
        all.dedup_by_key(|entry| entry.0);
        let (mut this, mut rest) = (Self::default(), &references[..]);
        for own in all.chunk_by(|one, other| one.0.0 == other.0.0) {
            this.count_bytes(own[0].0.0, own.iter().map(|entry| entry.1.len()).sum());
        }
        this.stored.extend(all.into_iter().map(|(key, data)| {
            let references = rest.iter().take_while(|&&each| each == key).count();
            rest = &rest[references..];
            (key, Stored { data, references: references as u64 })
        }));
        rest.is_empty().then_some(this)
    }

    fn count_bytes(&mut self, uid: u32, bytes: usize) {
        *self.user_bytes.entry(uid).or_default() += bytes as u64;
        self.total_bytes += bytes as u64;
    }

    pub fn get(&self, uid: u32, digest: Digest) -> Option<Bytes> {
        if digest == Digest::default() {
            return Some(Bytes::new());
        }
        self.stored.get(&(uid, digest)).map(|stored| Bytes::from_owner(stored.data.clone()))
    }

    pub fn has(&self, uid: u32, digest: Digest) -> bool {
        digest == Digest::default() || self.stored.contains_key(&(uid, digest))
    }

    pub fn bytes_of(&self, uid: u32) -> u64 {
        self.user_bytes.get(&uid).copied().unwrap_or(0)
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, Bytes)> {
        warmed(&self.stored, |(_, stored)| _ = black_box(stored.data.first().copied()))
            .map(|(&(uid, _), stored)| (uid, Bytes::from_owner(stored.data.clone())))
    }

    /// Stores data that a job is about to refer to.
    pub(crate) fn insert(&mut self, uid: u32, digest: Digest, data: &[u8]) {
        if !self.has(uid, digest) {
            self.stored.insert((uid, digest), Stored { data: data.into(), references: 0 });
            self.count_bytes(uid, data.len());
        }
    }

    pub(crate) fn retain(&mut self, uid: u32, digest: Digest) {
        if let Some(stored) = self.stored.get_mut(&(uid, digest)) {
            stored.references += 1;
        }
    }

    pub(crate) fn release(&mut self, uid: u32, digest: Digest) {
        let Some(stored) = self.stored.get_mut(&(uid, digest)) else { return };
        stored.references -= 1;
        if stored.references > 0 {
            return;
        }
        let size = stored.data.len() as u64;
        self.stored.remove(&(uid, digest));
        self.total_bytes -= size;
        match self.bytes_of(uid) - size {
            0 => self.user_bytes.remove(&uid),
            left => self.user_bytes.insert(uid, left),
        };
    }
}
