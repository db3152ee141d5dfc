//! Whether the controller at the far end of a connection has shown a voter's certificate.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::identity::Role;

/// Set by each handshake, before any call is sent. One id is never a voter's and a read replica's, so all the
/// connections to one controller can share this.
#[derive(Clone, Default)]
pub struct Standing {
    is_voter: Arc<AtomicBool>,
    is_demanded: bool,
}

impl Standing {
    /// With this, a connection to any but a voter fails.
    pub(crate) fn of_a_voter() -> Self {
        Self { is_demanded: true, ..Self::default() }
    }

    /// True too of a learner that is to vote, and false until the controller has been reached.
    pub fn is_voter(&self) -> bool {
        self.is_voter.load(Ordering::SeqCst)
    }

    pub(crate) fn note(&self, shown: Option<Role>) -> io::Result<()> {
        let is_voter = shown == Some(Role::Controller);
        self.is_voter.store(is_voter, Ordering::SeqCst);
        if self.is_demanded && !is_voter {
            return Err(io::Error::other("its certificate is not a voting controller's"));
        }
        Ok(())
    }
}
