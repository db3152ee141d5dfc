//! Why a replica cannot run, and why it cannot serve one request.

use std::collections::BTreeSet;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] berth_storage::Error),
    #[error(transparent)]
    Identity(#[from] berth_client::IdentityError),
    #[error("controller {0} is not in the list of controllers")]
    NotAMember(u64),
    #[error("the list of controllers is {listed:?}, but the log of controller {holder} has {logged:?}")]
    OtherMembers { listed: BTreeSet<u64>, holder: u64, logged: BTreeSet<u64> },
    #[error(
        "controller {0} has lost its data: its log is empty, but it has been a member. \
         It stays out, since its vote could undo acknowledged writes: remove it, and add it anew"
    )]
    Wiped(u64),
    #[error("controller {0} has been removed from the cluster")]
    Removed(u64),
    #[error("replication has stopped: {0}")]
    Halted(String),
}

impl Error {
    pub(crate) fn halted(cause: impl ToString) -> Self {
        Self::Halted(cause.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    /// The proposal reached no log.
    #[error("this controller does not lead")]
    NotLeader,
    /// The proposal is in the log, and the next leader may or may not commit it.
    #[error("the leader changed before the write was committed")]
    Deposed,
    #[error("no quorum of controllers: {0}")]
    NoQuorum(String),
    #[error("this controller is catching up, and is {0} entries behind")]
    Behind(u64),
    #[error("the controller's disk is full")]
    DiskFull,
    #[error("the controller is stopping")]
    Stopped,
}

impl From<Unavailable> for tonic::Status {
    fn from(cause: Unavailable) -> Self {
        Self::unavailable(cause.to_string())
    }
}
