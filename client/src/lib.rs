//! Typed access to a cluster: certificates, mutual TLS, finding the leader, retries, spreading reads.
//!
//! A command uses [`Local`] to reach the agent on its host, and the agent uses [`Controllers`] to reach
//! the cluster. Between them they keep three promises:
//!
//! - Every try of a write carries the same request id, so it is applied at most once.
//! - A write is reported as never sent only if no try of it can have reached a log.
//! - A query is retried only until its first rows, so a listing is whole or ends in an error.

mod authority;
mod certificate;
mod controllers;
mod detour;
mod disks;
pub mod express;
mod failure;
pub mod frame;
mod gate;
mod identity;
mod key;
pub mod lane;
mod line;
mod local;
mod members;
mod metadata;
mod private;
mod renewal;
mod roll;
pub mod seats;
mod socket;
mod standing;
mod tending;
mod tls;
mod token;
mod transport;
mod view;
mod wire;

pub use authority::Authority;
pub use certificate::{DEFAULT_LIFETIME, Pass};
pub use controllers::{Controllers, RowStream};
pub use detour::{MAX_PASSAGE_BYTES, deliver, passages_from};
pub use failure::{is_removal, may_have_applied, not_leader, removed, unsent};
pub use identity::{Identity, IdentityError, Peer, Role};
pub use key::{HostKey, PublicKey};
pub use line::{Heard, Line, stream_socket};
pub use local::{Error, Local, new_write, patience};
pub use metadata::{Credentials, host_time_ms, stamp_time};
pub use private::write_private;
pub use renewal::ask_for_renewal;
pub use roll::{recall_controllers, recall_roll, remember_roll};
pub use socket::{DEFAULT_SOCKET, SOCKET_VARIABLE, ShortPath, agent_socket};
pub use standing::Standing;
pub use token::{JoinError, Token, token_digest};
pub use transport::{Channel, connect_tcp, incoming, server};
pub use wire::{Connection, Wire};
