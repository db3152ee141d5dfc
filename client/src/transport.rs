//! Mutual TLS between daemons, and the HTTP/2 settings that both ends use.

use std::io;
use std::time::Duration;

use berth_proto as pb;
use futures_util::Stream;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::server::TlsStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{self, Endpoint, Server};
use tonic::{Request, Status};
use tower::layer::util::{self, Stack};

use crate::certificate::Subject;
use crate::gate::Gate;
use crate::identity::{Identity, IdentityError, Peer, Role};
use crate::metadata::CLUSTER_ID;
use crate::seats::{NetworkTicket, Seated, seated};
use crate::standing::Standing;
use crate::tls::{self, Accepted, HANDSHAKE_TIMEOUT};
use crate::wire::{self, Connection};

/// Lets a long listing flow without waiting for acknowledgements.
const STREAM_WINDOW: u32 = 4 << 20;
/// Far above a stream's, so that listings whose readers have stalled never hold up other calls.
const CONNECTION_WINDOW: u32 = 1 << 30;
const FRAME_BYTES: u32 = 256 << 10;

// These only clear away dead connections. Callers notice silence much sooner, by probing.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A connection to a controller, made when first used and again whenever it breaks.
pub type Channel = InterceptedService<Connection, ClusterStamp>;

/// Puts the cluster's id on every request.
#[derive(Clone)]
pub struct ClusterStamp(Option<AsciiMetadataValue>);

impl Interceptor for ClusterStamp {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let id = self.0.clone().ok_or_else(|| Status::unauthenticated("the cluster's id is malformed"))?;
        request.metadata_mut().insert(CLUSTER_ID, id);
        Ok(request)
    }
}

/// A server for the connections of [`Identity::secure`]. Without a certificate, a caller can only join.
pub fn server() -> Server<Stack<Gate, util::Identity>> {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .layer(Gate(()))
}

impl Identity {
    /// Puts TLS on `connections`. A certificate that a caller shows must be from this cluster's authority.
    pub fn secure<S: Stream<Item = io::Result<Accepted>>>(
        &self,
        connections: S,
    ) -> Result<impl Stream<Item = io::Result<TlsStream<Accepted>>> + use<S>, IdentityError> {
        Ok(tls::accept(tls::acceptor(self.roots.clone(), self.current.clone())?, connections))
    }

    /// A channel to whichever voter is at `HOST:PORT`. Must be called within a runtime.
    pub fn channel(&self, address: &str) -> Result<Channel, IdentityError> {
        self.channel_to(address, &Role::Controller.server_name())
    }

    /// A channel to one controller, which neither a removed one nor a successor at its address can answer.
    /// It may be a read replica: `standing` tells.
    pub fn channel_to_controller(
        &self,
        id: u64,
        address: &str,
        standing: &Standing,
    ) -> Result<Channel, IdentityError> {
        Ok(self.stamped(self.connection_to(address, &controller_server_name(id), standing)?))
    }

    /// The same, for what only a voter may hear or say.
    pub fn channel_to_voter(&self, id: u64, address: &str) -> Result<Channel, IdentityError> {
        self.channel_to_controller(id, address, &Standing::of_a_voter())
    }

    /// A channel to the daemon whose certificate has this name.
    pub fn channel_to(&self, address: &str, server_name: &str) -> Result<Channel, IdentityError> {
        Ok(self.stamped(self.connection_to(address, server_name, &Standing::default())?))
    }

    pub(crate) fn connection_to(
        &self,
        address: &str,
        server_name: &str,
        standing: &Standing,
    ) -> Result<Connection, IdentityError> {
        if let Some(wire) = &self.wire {
            // A simulated network has no handshakes, and no read replicas.
            standing.note(Some(Role::Controller)).ok();
            return Ok(wire(address));
        }
        Ok(wire::connection(dial(address, server_name, self.connector()?, standing.clone())?))
    }

    pub(crate) fn connector(&self) -> Result<TlsConnector, IdentityError> {
        tls::connector(self.roots.clone(), Some(self.current.clone()))
    }

    pub(crate) fn stamped(&self, connection: Connection) -> Channel {
        InterceptedService::new(connection, ClusterStamp(self.cluster_id().parse().ok()))
    }
}

pub(crate) fn controller_server_name(id: u64) -> String {
    Peer { role: Role::Controller, host: pb::controller_name(id) }.server_name()
}

pub async fn connect_tcp(address: String) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true).map(|()| stream)
}

pub(crate) fn dial(
    address: &str,
    server_name: &str,
    tls: TlsConnector,
    standing: Standing,
) -> Result<transport::Channel, IdentityError> {
    let target = address.to_owned();
    dial_by(address, server_name, tls, standing, move || connect_tcp(target.clone()))
}

/// The same, over whatever connections `reach` makes.
pub(crate) fn dial_by<F, S>(
    address: &str,
    server_name: &str,
    tls: TlsConnector,
    standing: Standing,
    reach: impl Fn() -> F + Send + 'static,
) -> Result<transport::Channel, IdentityError>
where
    F: Future<Output = io::Result<S>> + Send + 'static,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    // With `https`, tonic would want to shake hands itself, with one certificate for good.
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some())
        .ok_or_else(|| IdentityError::Address(address.into()))?;
    let name =
        ServerName::try_from(server_name.to_owned()).map_err(|_| IdentityError::Name(server_name.into()))?;
    let connect = tower::service_fn(move |_| {
        let (stream, name, tls, standing) = (reach(), name.clone(), tls.clone(), standing.clone());
        async move {
            let stream = stream.await?;
            let secured = timeout(HANDSHAKE_TIMEOUT, tls.connect(name, stream)).await??;
            let chain = secured.get_ref().1.peer_certificates();
            let pass = chain.and_then(|chain| Subject::from_der(chain.first()?)?.pass());
            standing.note(pass.map(|pass| pass.peer.role))?;
            io::Result::Ok(TokioIo::new(secured))
        }
    });
    Ok(with_large_windows(endpoint)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .connect_with_connector_lazy(connect))
}

pub(crate) fn with_large_windows(endpoint: Endpoint) -> Endpoint {
    endpoint
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
}

/// Connections for `serve_with_incoming`, which ignores the server's own `tcp_nodelay`.
pub fn incoming(listener: TcpListener) -> impl Stream<Item = io::Result<Seated<TcpStream, NetworkTicket>>> {
    seated(TcpIncoming::from(listener).with_nodelay(Some(true)))
}
