//! What has happened that a waiting job might gain by, so that a pass need look only at that.
//!
//! It is not stored, and differs between replicas: it may save a pass work, but never changes its outcome.

use imbl::Vector;

use crate::{NodeId, Time};

const RELEASES_KEPT: usize = 256;

/// A job has left a node that it could have kept until then.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub node: NodeId,
    pub due: Time,
}

/// Counts of each kind of news so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mark {
    /// Jobs that have come into a queue.
    pub arrivals: u64,
    releases: u64,
    /// Anything else.
    shifts: u64,
}

#[derive(Clone, Debug, Default)]
pub struct News {
    mark: Mark,
    releases: Vector<Release>,
}

impl News {
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// `None` if more has happened since then than arrivals and a few releases.
    pub fn releases_since(&self, then: Mark) -> Option<Vec<Release>> {
        let count = usize::try_from(self.mark.releases.checked_sub(then.releases)?).ok()?;
        let is_known = then.shifts == self.mark.shifts && count <= self.releases.len();
        is_known.then(|| self.releases.iter().rev().take(count).copied().collect())
    }

    pub(super) fn note_arrival(&mut self) -> u64 {
        self.mark.arrivals += 1;
        self.mark.arrivals
    }

    pub(crate) fn note_release(&mut self, release: Release) {
        self.mark.releases += 1;
        self.releases.push_back(release);
        if self.releases.len() > RELEASES_KEPT {
            self.releases.pop_front();
        }
    }

    pub(crate) fn note_shift(&mut self) {
        self.mark.shifts += 1;
    }
}
