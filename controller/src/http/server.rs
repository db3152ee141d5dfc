//! Connections: plain on loopback and TLS elsewhere, bounded in number, and never held by a slow client.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use berth_client::seats::{Seat, Seats, seats_for_one_caller};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{interval, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::KeyFiles;

const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// For a handshake, and for the head of each request, the wait for it included.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// A client that takes none of its answer for this long is dropped.
const STALL_MS: u32 = 60_000;
const RELOAD: Duration = Duration::from_secs(60);
/// After a failure to accept, such as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error("cannot serve HTTP on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("cannot serve HTTP with {path}: {cause}")]
    Certificate { path: PathBuf, cause: String },
}

pub struct HttpServer {
    listener: TcpListener,
    url: String,
    tls: Option<(KeyFiles, TlsAcceptor)>,
}

impl HttpServer {
    /// Listens at `HOST:PORT`. With the site's certificate it speaks TLS; without, it does so with the
    /// controller's own unless the address is loopback. `own_host` stands for a wildcard in the URL.
    pub async fn bind(
        address: &str,
        own_host: &str,
        site: Option<KeyFiles>,
        own: KeyFiles,
    ) -> Result<Self, HttpError> {
        let failed = |cause| HttpError::Listen { address: address.into(), cause };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let files = site.or((!bound.ip().is_loopback()).then_some(own));
        let tls = files.map(|files| files.acceptor().map(|acceptor| (files, acceptor))).transpose()?;
        let named = address.rsplit_once(':').filter(|_| !bound.ip().is_unspecified());
        let (scheme, host) =
            (if tls.is_some() { "https" } else { "http" }, named.map_or(own_host, |(host, _)| host));
        Ok(Self { listener, url: format!("{scheme}://{host}:{}", bound.port()), tls })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Dropping it closes every connection.
    pub(super) async fn run(mut self, router: Router) -> Infallible {
        // Together they get the descriptors of one caller, so that they leave room for peers and nodes.
        let most = seats_for_one_caller().min(MAX_CONNECTIONS);
        let (mut connections, seats) = (JoinSet::new(), Seats::new(most.div_ceil(8)));
        let mut reload = interval(RELOAD);
        loop {
            tokio::select! {
                biased;
                Some(_) = connections.join_next() => {}
                _ = reload.tick() => self.reload().await,
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        if let Some(seat) = seats.take(peer.ip()).filter(|_| connections.len() < most) {
                            let tls = self.tls.as_ref().map(|(_, acceptor)| acceptor.clone());
                            connections.spawn(attend(stream, tls, router.clone(), seat));
                        }
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept an HTTP connection: {error}");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }

    async fn reload(&mut self) {
        let Some((files, acceptor)) = &mut self.tls else { return };
        let files = files.clone();
        match spawn_blocking(move || files.acceptor()).await {
            Ok(Ok(renewed)) => *acceptor = renewed,
            Ok(Err(error)) => tracing::warn!("{error}; the last certificate stays in use"),
            Err(_) => {}
        }
    }
}

async fn attend(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    _seat: Seat<IpAddr>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    setsockopt(&stream, sockopt::TcpUserTimeout, &STALL_MS)?;
    match tls {
        Some(acceptor) => converse(timeout(HEAD_TIMEOUT, acceptor.accept(stream)).await??, router).await,
        None => converse(stream, router).await,
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
) -> io::Result<()> {
    let mut builder = Builder::new(TokioExecutor::new()).http1_only();
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    builder
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await
        .map_err(io::Error::other)
}
