//! TLS whose certificate can be replaced while connections come and go.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::stream::{self, FuturesUnordered, Stream, StreamExt};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::certificate::Subject;
use crate::identity::{CERTIFICATE_FILE, IdentityError};
use crate::key::HostKey;
use crate::seats::{NetworkTicket, Seated};

pub(crate) type Accepted = Seated<TcpStream, NetworkTicket>;

/// Long, since thousands of nodes may shake hands at once.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// After a failure to accept, such as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const HTTP2: &[u8] = b"h2";

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is what tonic and rcgen use here"
)]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    // A server picks P-384 whenever it is offered, which makes a handshake cost five times as much.
    let kx_groups = vec![ring::kx_group::X25519];
    Arc::new(CryptoProvider { kx_groups, ..ring::default_provider() })
});

#[derive(Debug)]
pub(crate) struct Certified {
    pub pem: String,
    pub begins_s: i64,
    pub ends_s: i64,
    keyed: Arc<CertifiedKey>,
}

impl Certified {
    /// Fails unless the certificate is for `key`.
    pub fn new(pem: &str, key: &HostKey) -> Result<(Self, Subject), IdentityError> {
        let subject = Subject::from_pem(pem).ok_or(IdentityError::Foreign(CERTIFICATE_FILE.into()))?;
        let chain = vec![CertificateDer::from_pem_slice(pem.as_bytes())?];
        let key = PrivatePkcs8KeyDer::from(key.0.serialize_der()).into();
        let keyed = Arc::new(CertifiedKey::from_der(chain, key, &PROVIDER)?);
        Ok((Self { pem: pem.into(), begins_s: subject.begins_s, ends_s: subject.ends_s, keyed }, subject))
    }
}

/// The certificate that the next handshake shows.
#[derive(Debug)]
pub(crate) struct Current(pub ArcSwap<Certified>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load().keyed.clone())
    }
}

impl ResolvesClientCert for Current {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load().keyed.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

pub(crate) fn roots(authority: &str) -> Result<RootCertStore, IdentityError> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
    Ok(roots)
}

/// Without `own`, for a host that has yet to join.
pub(crate) fn connector(
    roots: Arc<RootCertStore>,
    own: Option<Arc<Current>>,
) -> Result<TlsConnector, IdentityError> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots);
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(own),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![HTTP2.into()];
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

/// It lets in a caller with no certificate, whom the server's gate then lets do nothing but join.
pub(crate) fn acceptor(roots: Arc<RootCertStore>, own: Arc<Current>) -> Result<TlsAcceptor, IdentityError> {
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots, PROVIDER.clone()).allow_unauthenticated();
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier.build()?)
        .with_cert_resolver(own);
    config.alpn_protocols = vec![HTTP2.into()];
    // A resumed session would outlive the certificate that began it.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(Arc::new(config).into())
}

fn noting_certificate(mut secured: TlsStream<Accepted>) -> TlsStream<Accepted> {
    let (connection, session) = secured.get_mut();
    if session.peer_certificates().is_some() {
        connection.ticket.vouch();
    }
    secured
}

/// Shakes hands with many at once, and passes on those that succeed. One task does it all, so that when
/// every node calls a new leader, its other tasks do not wait behind thousands of handshakes.
pub(crate) fn accept(
    acceptor: TlsAcceptor,
    connections: impl Stream<Item = io::Result<Accepted>>,
) -> impl Stream<Item = io::Result<TlsStream<Accepted>>> {
    // The pause is the listener's alone: handshakes go on, and may free the descriptors that it lacks.
    let connections = connections.filter_map(async |connection| {
        if let Err(error) = &connection {
            tracing::debug!("cannot accept a connection: {error}");
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
        connection.ok()
    });
    let start = (acceptor, Box::pin(connections), FuturesUnordered::new());
    stream::unfold(start, |(acceptor, mut connections, mut handshakes)| async move {
        loop {
            tokio::select! {
                Some(ended) = handshakes.next() => match ended {
                    Ok(Ok(secured)) => {
                        return Some((Ok(noting_certificate(secured)), (acceptor, connections, handshakes)));
                    }
                    Ok(Err(error)) => tracing::debug!("a handshake failed: {error}"),
                    Err(_) => {}
                },
                connection = connections.next() => {
                    handshakes.push(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(connection?)));
                }
            }
        }
    })
}
