//! Why storage cannot be opened, or cannot go on.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0} is in use by another controller")]
    InUse(PathBuf),
    #[error("{path} belongs to {found}, not to {wanted}")]
    Foreign { path: PathBuf, found: String, wanted: String },
    #[error("{what} has format version {found}, and this release reads up to version {ours}")]
    Version { what: String, found: u32, ours: u32 },
    #[error("{0} is not a backup of berth's")]
    NotABackup(PathBuf),
    #[error("{what} is damaged: {why}")]
    Damaged { what: String, why: String },
    #[error(
        "{path} is behind its mark, so it has lost acknowledged writes: it has {found}, and had {marked}"
    )]
    BehindMark { path: PathBuf, found: String, marked: String },
    #[error("the first job id must be at least {0}, to skip those that may have been used since")]
    FirstJobId(berth_state::JobId),
    #[error("the disk that holds {0} is full")]
    Full(PathBuf),
    #[error("the log failed: {0}")]
    Sled(#[from] sled::Error),
    #[error("the history failed: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("storage has stopped: {0}")]
    Halted(String),
}

impl Error {
    pub(crate) fn damaged(what: impl Display, why: impl Display) -> Self {
        Self::Damaged { what: what.to_string(), why: why.to_string() }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Names the file that an I/O error concerns.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause: cause.into() })
    }
}
