//! The directory of a cluster that runs on this machine, and the daemons in it.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::{env, fmt};

use berth_client::recall_roll;
use berth_proto as pb;
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::create::IDENTITY;
use super::error::{At, Error, Result};
use super::settings;

pub const DIR_HELP: &str =
    "The cluster's directory [default: ~/.local/state/berth, or /var/lib/berth-local for root]";

pub const AUTHORITY: &str = "authority";
pub const BIN: &str = "bin";
pub const ENV: &str = "env";
pub const LOCK: &str = "berth.lock";
pub const LOG: &str = "log";
/// Written last, so that it marks a whole cluster.
pub const MANIFEST: &str = "berth-up.toml";
pub const PID: &str = "pid";
pub const FORMAT: u32 = 1;
pub const SITE: &str = "site.pb";

// In each daemon's own directory.
pub const SETTINGS: &str = "daemon.toml";
pub const SOCKET: &str = "agent.sock";
pub const SPOOL: &str = "spool";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Daemon {
    Controller(u64),
    Agent(String),
    /// The agent that takes no jobs, and serves the socket in `env`.
    Login,
    /// Plays every node.
    Emulator,
}

impl fmt::Display for Daemon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller(id) => write!(f, "controller-{id}"),
            Self::Agent(node) => write!(f, "agent-{node}"),
            Self::Login => f.write_str("login"),
            Self::Emulator => f.write_str("emulator"),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// Of the directory's layout, this file and the site beside it.
    pub format: u32,
    pub controllers: u64,
    pub emulate: bool,
}

/// What a cluster was made with.
pub struct Plan {
    pub manifest: Manifest,
    pub site: pb::Site,
    /// Those that have a directory, which after a change of members are not the first ones.
    pub controllers: Vec<u64>,
}

impl Plan {
    /// Controllers come first.
    pub fn daemons(&self) -> Vec<Daemon> {
        let mut daemons: Vec<_> = self.controllers.iter().copied().map(Daemon::Controller).collect();
        daemons.push(Daemon::Login);
        if self.manifest.emulate {
            daemons.push(Daemon::Emulator);
        } else {
            daemons.extend(self.site.nodes.iter().map(|node| Daemon::Agent(node.name.clone())));
        }
        daemons
    }
}

pub struct Layout(PathBuf);

impl Layout {
    pub fn new(dir: Option<PathBuf>) -> Result<Self> {
        let dir = match dir {
            Some(dir) => dir,
            // Root's home is closed to the users who are to share its cluster.
            None if geteuid().is_root() => "/var/lib/berth-local".into(),
            None => env::home_dir().ok_or(Error::NoHome)?.join(".local/state/berth"),
        };
        Ok(Self(path::absolute(&dir).at(&dir)?))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn home(&self, daemon: &Daemon) -> PathBuf {
        self.0.join(daemon.to_string())
    }

    pub fn pid_file(&self, daemon: &Daemon) -> PathBuf {
        self.path(PID).join(daemon.to_string())
    }

    pub fn log(&self, daemon: &Daemon) -> PathBuf {
        self.path(LOG).join(format!("{daemon}.log"))
    }

    pub fn command(&self, name: &str) -> PathBuf {
        self.path(BIN).join(name)
    }

    pub fn login_socket(&self) -> PathBuf {
        self.home(&Daemon::Login).join(SOCKET)
    }

    /// Files here say what to run and whom to signal, so they must be the caller's own.
    pub fn check_owner(&self) -> Result<()> {
        let owner = self.0.metadata().at(&self.0)?.uid();
        if owner != geteuid().as_raw() {
            return Err(Error::unusable(&self.0, format!("belongs to another user (uid {owner})")));
        }
        Ok(())
    }

    /// Waits for any other `up` or `down` here, and holds them off until the file is dropped.
    pub fn lock(&self) -> Result<File> {
        let path = self.path(LOCK);
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path).at(&path)?;
        file.lock().at(&path)?;
        Ok(file)
    }

    pub fn has_cluster(&self) -> bool {
        self.path(MANIFEST).exists()
    }

    pub fn plan(&self) -> Result<Plan> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = self.path(MANIFEST);
        let Versioned { format } = settings::read(&path)?;
        if format != FORMAT {
            return Err(Error::unusable(
                &path,
                format!("it has format {format}, and this release reads {FORMAT}"),
            ));
        }
        let (manifest, site) = (settings::read(&path)?, settings::read_site(&self.path(SITE))?);
        Ok(Plan { manifest, site, controllers: self.controllers()? })
    }

    fn controllers(&self) -> Result<Vec<u64>> {
        let entries =
            self.0.read_dir().at(&self.0)?.flatten().filter(|entry| entry.path().join(SETTINGS).exists());
        let mut ids: Vec<_> =
            entries.filter_map(|entry| pb::controller_id(entry.file_name().to_str()?)).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    /// Whether the login agent has heard that this controller is one no more.
    pub fn is_removed(&self, daemon: &Daemon) -> bool {
        let roll = |daemon| recall_roll(&self.home(daemon).join(IDENTITY));
        let (&Daemon::Controller(id), Some(latest)) = (daemon, roll(&Daemon::Login)) else { return false };
        !latest.has(id) && roll(daemon).is_none_or(|own| own.version() <= latest.version())
    }
}
