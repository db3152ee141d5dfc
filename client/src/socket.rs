//! The agent's Unix socket: where it is, and a command's end of it.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use nix::libc;
use nix::sys::socket::{MsgFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::UnixStream;

/// The environment variable that tells commands where their agent is.
pub const SOCKET_VARIABLE: &str = "BERTH_SOCKET";
pub const DEFAULT_SOCKET: &str = "/run/berth/agent.sock";

/// Where this process is to find its agent.
pub fn agent_socket() -> PathBuf {
    std::env::var_os(SOCKET_VARIABLE)
        .filter(|path| !path.is_empty())
        .map_or_else(|| DEFAULT_SOCKET.into(), Into::into)
}

/// A name for a socket that fits the 107 bytes of a socket address, however deep its directory lies.
/// It is valid in this process until dropped.
pub struct ShortPath {
    path: PathBuf,
    _directory: Option<File>,
}

impl ShortPath {
    pub fn new(socket: &Path) -> io::Result<Self> {
        match (socket.parent(), socket.file_name()) {
            (Some(parent), Some(name)) if SocketAddr::from_pathname(socket).is_err() => {
                let directory = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(parent)?;
                let path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
                Ok(Self { path, _directory: Some(directory) })
            }
            _ => Ok(Self { path: socket.into(), _directory: None }),
        }
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// A command's connection to its agent. Commands die of SIGPIPE when their reader leaves, but must
/// outlive their agent, so writes here never raise it.
pub(crate) struct AgentStream(UnixStream);

impl AgentStream {
    pub async fn connect(socket: PathBuf) -> io::Result<Self> {
        Ok(Self(UnixStream::connect(&ShortPath::new(&socket)?).await?))
    }
}

impl AsyncRead for AgentStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for AgentStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        let send = || Ok(send(self.0.as_raw_fd(), buf, MsgFlags::MSG_NOSIGNAL)?);
        loop {
            ready!(self.0.poll_write_ready(cx))?;
            match self.0.try_io(Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
