//! The seam between a daemon and its network, where the simulation puts its own in place of TCP and TLS.

use std::sync::Arc;

use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::identity::{Identity, Peer};

/// Carries calls to one daemon.
pub type Connection = BoxCloneSyncService<Request<Body>, Response<Body>, Status>;

/// Gives a connection to `HOST:PORT`. It vouches for each caller, by a [`Peer`] among the extensions of
/// the request that it delivers.
pub type Wire = Arc<dyn Fn(&str) -> Connection + Send + Sync>;

pub(crate) fn connection(channel: tonic::transport::Channel) -> Connection {
    Connection::new(channel.map_err(|error| Status::from_error(error.into())))
}

impl Identity {
    /// The daemon `peer` of the same cluster, which calls and is called over `wire` alone.
    pub fn over(&self, wire: Wire, peer: Peer) -> Self {
        Self { wire: Some(wire), pass: peer.into(), ..self.clone() }
    }

    pub(crate) fn vouched_for<T>(&self, request: &tonic::Request<T>) -> Option<Peer> {
        self.wire.as_ref().and_then(|_| request.extensions().get().cloned())
    }
}
