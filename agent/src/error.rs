//! Why an agent cannot start, or cannot go on.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Path { path: PathBuf, cause: io::Error },
    #[error("another agent is using {}", .0.display())]
    InUse(PathBuf),
    #[error("{} is not a socket", .0.display())]
    NotASocket(PathBuf),
    #[error("{} is neither empty nor a spool that this version of berth can read", .0.display())]
    SpoolFormat(PathBuf),
    #[error("the spool {} belongs to another user", .0.display())]
    SpoolOwner(PathBuf),
    #[error("the spool {} is on a file system mounted noexec, so job scripts cannot run from it", .0.display())]
    SpoolNoExec(PathBuf),
    #[error("some processes of the jobs in {} did not end when killed", .0.display())]
    Unkillable(PathBuf),
    #[error("the local socket failed: {0}")]
    Relay(#[from] tonic::transport::Error),
    #[error("cannot listen for the streams of steps: {0}")]
    Streams(io::Error),
    #[error(transparent)]
    Identity(#[from] berth_client::IdentityError),
}

pub(crate) trait PathContext<T> {
    /// Names the file that failed.
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> PathContext<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Path { path: path.into(), cause: cause.into() })
    }
}
