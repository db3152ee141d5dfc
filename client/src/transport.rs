//! Mutual TLS between daemons, and the HTTP/2 settings that both ends use.

use std::io;
use std::time::Duration;

use futures_util::Stream;
use tokio::net::{TcpListener, TcpStream};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint, Server, ServerTlsConfig};
use tonic::{Request, Status};

use crate::identity::{Identity, IdentityError, Role};
use crate::metadata::CLUSTER_ID;
use crate::seats::{NetworkTicket, Seated, seated};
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
/// Long, since thousands of nodes may shake hands at once.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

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

impl Identity {
    /// A server that talks only to holders of a certificate from this cluster's authority.
    pub fn server(&self) -> Result<Server, IdentityError> {
        let tls = ServerTlsConfig::new()
            .identity(self.key_pair())
            .client_ca_root(Certificate::from_pem(&*self.authority))
            .timeout(HANDSHAKE_TIMEOUT);
        Ok(Server::builder()
            .tls_config(tls)?
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_BYTES))
    }

    /// A channel to the controller at `HOST:PORT`. Must be called within a runtime.
    pub fn channel(&self, address: &str) -> Result<Channel, IdentityError> {
        self.channel_to(address, &Role::Controller.server_name())
    }

    /// A channel to the daemon whose certificate has this name.
    pub fn channel_to(&self, address: &str, server_name: &str) -> Result<Channel, IdentityError> {
        let stamp = ClusterStamp(self.cluster_id().parse().ok());
        if let Some(wire) = &self.wire {
            return Ok(InterceptedService::new(wire(address), stamp));
        }
        let tls = ClientTlsConfig::new()
            .identity(self.key_pair())
            .ca_certificate(Certificate::from_pem(&*self.authority))
            .domain_name(server_name)
            .timeout(HANDSHAKE_TIMEOUT);
        let endpoint = Endpoint::from_shared(format!("https://{address}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some())
            .ok_or_else(|| IdentityError::Address(address.into()))?;
        let channel = with_large_windows(endpoint)
            .tls_config(tls)?
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .connect_lazy();
        Ok(InterceptedService::new(wire::connection(channel), stamp))
    }

    fn key_pair(&self) -> transport::Identity {
        transport::Identity::from_pem(&*self.certificate, &*self.key)
    }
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
