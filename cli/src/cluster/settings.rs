//! The small TOML files that daemons start from. Paths in one are relative to its own directory.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use berth_proto as pb;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{At, Error, Result};

/// Each controller's `HOST:PORT`, by id.
pub type Members = BTreeMap<u64, String>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ControllerSettings {
    pub id: u64,
    /// Its own address in `controllers`, unless set.
    pub listen: Option<String>,
    /// `HOST:PORT` or `off`. By default, 1,000 ports above `listen`.
    pub http: Option<String>,
    pub http_certificate: Option<PathBuf>,
    pub http_key: Option<PathBuf>,
    pub identity: PathBuf,
    pub state: PathBuf,
    /// Only a controller that founds a cluster needs it.
    pub site: Option<PathBuf>,
    pub pid_file: Option<PathBuf>,
    pub snapshot_entries: Option<NonZeroU64>,
    pub controllers: Members,
}

impl ControllerSettings {
    /// Where the others reach this controller.
    pub fn own_address(&self, file: &Path) -> Result<&String> {
        let missing = || Error::unusable(file, format!("[controllers] has no address for id {}", self.id));
        self.controllers.get(&self.id).ok_or_else(missing)
    }

    pub fn listen_address(&self, file: &Path) -> Result<&String> {
        Ok(self.listen.as_ref().unwrap_or(self.own_address(file)?))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentSettings {
    /// With `emulate`, the cluster's authority, since each node needs a certificate.
    pub identity: PathBuf,
    pub socket: Option<PathBuf>,
    pub spool: Option<PathBuf>,
    /// A site whose every node this process plays.
    pub emulate: Option<PathBuf>,
    pub pid_file: Option<PathBuf>,
    pub shared_host: Option<SharedHost>,
    /// Where nodes reach `srun` on this host, as `HOST:PORT`.
    pub streams: Option<String>,
    /// A file with a diskless token, by which the agent joins whenever it has no identity.
    pub token: Option<PathBuf>,
    /// The name that it then joins under, if not the host's.
    pub name: Option<String>,
    pub controllers: Members,
}

/// For a node that is one of several on its host.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SharedHost {
    pub first_cpu: u32,
    pub commands: PathBuf,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = fs::read_to_string(path).at(path)?;
    toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        Error::Syntax { path: path.into(), line, cause: error.message().into() }
    })
}

pub fn write(path: &Path, settings: &impl Serialize) -> Result<()> {
    fs::write(path, toml::to_string(settings).map_err(|error| Error::unusable(path, error))?).at(path)
}

/// Reads a configuration, or the resolved copy of one that `berth up` keeps, which no later change to
/// the original or to a file that it includes can alter.
pub fn read_site(path: &Path) -> Result<pb::Site> {
    if path.extension().is_some_and(|extension| extension == "pb") {
        return pb::Site::decode(&*fs::read(path).at(path)?).map_err(|error| Error::unusable(path, error));
    }
    let site = berth_slurm::config::load(path)?;
    berth_controller::check_filter(&site).map_err(|error| Error::unusable(path, error))?;
    Ok(site)
}
