//! Where the agent's Unix socket is.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

/// The environment variable that tells commands where their agent is.
pub const SOCKET_VARIABLE: &str = "BERTH_SOCKET";
pub const DEFAULT_SOCKET: &str = "/run/berth/agent.sock";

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
