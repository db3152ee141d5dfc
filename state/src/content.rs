//! Scripts and environments, stored once for each user however many jobs share them.

use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;

/// The first half of a BLAKE3 hash. All zeroes stands for no bytes, which are not stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 16]);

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

/// Keyed by user as well, so that nobody can reach another's content by naming its digest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    stored: OrdMap<(u32, Digest), Stored>,
    user_bytes: OrdMap<u32, u64>,
    total_bytes: u64,
}

impl Contents {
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
        self.stored.iter().map(|(&(uid, _), stored)| (uid, Bytes::from_owner(stored.data.clone())))
    }

    /// Stores data that a job is about to refer to.
    pub(crate) fn insert(&mut self, uid: u32, digest: Digest, data: &[u8]) {
        if !self.has(uid, digest) {
            self.stored.insert((uid, digest), Stored { data: data.into(), references: 0 });
            *self.user_bytes.entry(uid).or_default() += data.len() as u64;
            self.total_bytes += data.len() as u64;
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
