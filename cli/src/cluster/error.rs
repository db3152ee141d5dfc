//! Why one of berth's own commands failed. Each is one line.

use std::io;
use std::path::{Path, PathBuf};

use berth_client::IdentityError;
use berth_slurm::config::ConfigError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("{path}:{line}: {cause}")]
    Syntax { path: PathBuf, line: usize, cause: String },
    #[error("{path}: {cause}")]
    Unusable { path: PathBuf, cause: String },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("there is no cluster in {0}")]
    NoCluster(PathBuf),
    #[error(
        "{option} differs from what the cluster in {dir} was made with: leave it out, or use another --dir"
    )]
    Differs { option: String, dir: PathBuf },
    #[error("the controllers differ at entry {0}")]
    Diverged(u64),
    #[error("controller {id} could not be verified: {cause}")]
    Unverified { id: u64, cause: String },
    #[error("HOME is not set, so --dir is needed")]
    NoHome,
    #[error("BERTH_LOG is {0:?}, not one of off, error, warn, info, debug and trace")]
    LogLevel(String),
    #[error("BERTH_LOG_FORMAT is {0:?}, not text or json")]
    LogFormat(String),
    #[error("{daemon} did not start: {cause}")]
    DidNotStart { daemon: String, cause: String },
    #[error("{daemon} (pid {pid}) will not stop")]
    WillNotStop { daemon: String, pid: i32 },
    #[error("the cluster did not become ready: {0}")]
    NotReady(String),
    #[error("the demo failed: {0}")]
    Demo(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Join(#[from] berth_client::JoinError),
    #[error(transparent)]
    Replica(#[from] berth_raft::Error),
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Client(#[from] berth_client::Error),
    #[error(transparent)]
    Controller(#[from] berth_controller::Error),
    #[error(transparent)]
    Agent(#[from] berth_agent::Error),
    #[error(transparent)]
    Storage(#[from] berth_storage::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Error {
    pub fn unusable(path: &Path, cause: impl ToString) -> Self {
        Self::Unusable { path: path.into(), cause: cause.to_string() }
    }
}

/// Names the file in a failure of the system.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::File { path: path.into(), cause: cause.into() })
    }
}
