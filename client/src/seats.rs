//! Bounds on a daemon's connections, so that no caller can use up its descriptors. They are shares of the
//! process's limit on open files, which is therefore the one thing to raise.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, TryStreamExt, future};
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};
use tonic::transport::server::{Connected, TcpConnectInfo};

/// Kept for the log, the history's readers, snapshots, peers and HTTP.
const OWN_FILES: usize = 5120;
/// Each connection takes memory too.
const MOST_FOR_ONE_CALLER: usize = 32_768;
/// For a handshake, and a join after it.
const STRANGERS_STAY: Duration = Duration::from_secs(60);

fn open_file_limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(OWN_FILES, |(soft, _)| soft.try_into().unwrap_or(usize::MAX))
}

/// How many connections one user, or one address that has not said who it is, may hold.
pub fn seats_for_one_caller() -> usize {
    (open_file_limit() / 4).min(MOST_FOR_ONE_CALLER)
}

/// Counts what each key holds.
pub struct Seats<K> {
    each: usize,
    taken: Mutex<HashMap<K, usize>>,
}

/// Given back when dropped.
pub struct Seat<K: Copy + Eq + Hash>(Arc<Seats<K>>, K);

impl<K: Copy + Eq + Hash> Seats<K> {
    pub fn new(each: usize) -> Arc<Self> {
        Arc::new(Self { each, taken: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, key: K) -> Option<Seat<K>> {
        let mut taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        let count = taken.entry(key).or_default();
        (*count < self.each).then(|| {
            *count += 1;
            Seat(self.clone(), key)
        })
    }
}

impl<K: Copy + Eq + Hash> Drop for Seat<K> {
    fn drop(&mut self) {
        let mut taken = self.0.taken.lock().unwrap_or_else(PoisonError::into_inner);
        if let Entry::Occupied(mut count) = taken.entry(self.1) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

/// What a connection holds while it is open, and what its calls learn from that.
pub trait Ticket<S> {
    type Info: Clone + Send + Sync + 'static;

    /// The server asks once, when any TLS handshake has succeeded.
    fn show(&self, stream: &S) -> Self::Info;

    /// If not yet, the task is woken when it has.
    fn has_run_out(&mut self, _: &mut Context) -> bool {
        false
    }
}

pub struct Seated<S, T> {
    pub stream: S,
    pub ticket: T,
}

impl<S, T: Ticket<S>> Connected for Seated<S, T> {
    type ConnectInfo = T::Info;

    fn connect_info(&self) -> T::Info {
        self.ticket.show(&self.stream)
    }
}

impl<S: AsyncRead + Unpin, T: Ticket<S> + Unpin> AsyncRead for Seated<S, T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.ticket.has_run_out(cx) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin, T: Unpin> AsyncWrite for Seated<S, T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// For a connection from the network, which counts against its address, and may not stay, until it has shown
/// a certificate.
pub struct NetworkTicket {
    _seat: Seat<()>,
    stranger: Option<(Seat<IpAddr>, Pin<Box<Sleep>>)>,
}

impl NetworkTicket {
    pub(crate) fn vouch(&mut self) {
        self.stranger = None;
    }
}

impl Ticket<TcpStream> for NetworkTicket {
    type Info = TcpConnectInfo;

    fn show(&self, stream: &TcpStream) -> TcpConnectInfo {
        stream.connect_info()
    }

    fn has_run_out(&mut self, cx: &mut Context) -> bool {
        self.stranger.as_mut().is_some_and(|(_, stay)| stay.as_mut().poll(cx).is_ready())
    }
}

/// Closes at once the connections that there is no room for.
pub(crate) fn seated(
    connections: impl Stream<Item = io::Result<TcpStream>>,
) -> impl Stream<Item = io::Result<Seated<TcpStream, NetworkTicket>>> {
    let files = open_file_limit();
    let room = files - OWN_FILES.min(files / 4);
    let (all, handshakes) = (Seats::new(room), Seats::new(seats_for_one_caller()));
    let mut turned_away = 0_u64;
    connections.try_filter_map(move |stream| {
        let Ok(address) = stream.peer_addr().map(|peer| peer.ip()) else { return future::ok(None) };
        let seats =
            handshakes.take(address).ok_or("it has too many without a certificate").and_then(|handshake| {
                let _seat = all.take(()).ok_or("the limit on open files leaves room for no more")?;
                Ok(NetworkTicket { _seat, stranger: Some((handshake, Box::pin(sleep(STRANGERS_STAY)))) })
            });
        if let Err(cause) = &seats {
            turned_away += 1;
            if turned_away.is_power_of_two() {
                tracing::warn!("turned away a connection from {address}, {turned_away} in all: {cause}");
            }
        }
        future::ok(seats.ok().map(|ticket| Seated { stream, ticket }))
    })
}
