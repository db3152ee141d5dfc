//! Resources on one node. Arithmetic saturates.

use std::array;
use std::ops::{Add, Sub};

use berth_proto as pb;

/// The most kinds of generic resource, counting each type, that one node may have.
pub const GRES_KINDS: usize = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub cpus: u32,
    pub memory_mb: u64,
    /// By position in the node's own list of generic resources.
    pub gres: [u32; GRES_KINDS],
}

impl Amount {
    /// Licences are counted as the CPUs of a node that has nothing else.
    pub fn of_licenses(count: u32) -> Self {
        Self { cpus: count, ..Self::default() }
    }

    pub fn of_share(share: &pb::Share) -> Self {
        let gres = array::from_fn(|slot| share.gres.get(slot).copied().unwrap_or(0));
        Self { cpus: share.cpus, memory_mb: share.memory_mb, gres }
    }

    pub fn to_share(self, node: crate::NodeId, tasks: u32) -> pb::Share {
        let used = self.gres.iter().rposition(|&count| count != 0).map_or(0, |last| last + 1);
        let gres = self.gres.into_iter().take(used).collect();
        pb::Share {
            node: node.0,
            cpus: self.cpus,
            memory_mb: self.memory_mb,
            tasks,
            gres,
            ..Default::default()
        }
    }

    #[inline]
    pub fn covers(self, other: Self) -> bool {
        other - self == Self::default()
    }

    /// The lesser of each resource.
    #[inline]
    pub fn least(self, other: Self) -> Self {
        self - (self - other)
    }
}

impl Add for Amount {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_add(other.cpus),
            memory_mb: self.memory_mb.saturating_add(other.memory_mb),
            gres: array::from_fn(|slot| self.gres[slot].saturating_add(other.gres[slot])),
        }
    }
}

impl Sub for Amount {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
            gres: array::from_fn(|slot| self.gres[slot].saturating_sub(other.gres[slot])),
        }
    }
}
