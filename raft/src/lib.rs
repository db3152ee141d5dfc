//! One replica of the cluster's state: openraft, its transport, elections and the read barrier.
//!
//! - A term has one leader, and `leadership` names a term for one unbroken stretch.
//! - Within that stretch proposals enter the log in order, and none is skipped.
//! - A barrier returns a state that holds every write acknowledged before it was called.
//! - Safety never depends on a clock or a lease: those only decide when to hold an election.

mod barrier;
mod clock;
mod compaction;
mod company;
mod election;
mod error;
mod founding;
mod freshness;
mod membership;
mod network;
mod node;
mod peers;
mod proposer;
mod replica;
mod service;
mod transfer;
mod wire;

pub use error::{Error, Unavailable};
pub use founding::{owner, prepare};
pub use replica::{Replica, ReplicaOptions};
pub use service::PeerService;
