//! A site's configuration, from berth's TOML or from a `slurm.conf`.
//!
//! Both are cut into sections of `key = value` entries that remember their lines, and are checked
//! whole by one [`draft::Draft`]. A key that nothing reads is an error, never skipped.

mod diff;
mod draft;
mod import;
mod native;
mod omissions;
mod policy;
mod rules;
mod running;
mod section;
mod selection;
mod slurm_conf;
mod slurm_keys;
mod slurm_lines;
mod slurm_running;
mod write;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use berth_proto::{NodeDef, PartitionDef, Settings, Site, UNLIMITED};

pub use diff::diff;
pub use draft::parse_partition_state;
pub use import::{Import, import};
pub use rules::MAX_FIRST_JOB_ID;
pub(crate) use rules::PRIVATE_DATA;

use crate::text::printable;

/// The most that a configuration may hold, with all that it includes.
const MAX_FILE_BYTES: usize = 16 << 20;

pub const MAX_NODES: usize = 100_000;

const DEFAULT_CLUSTER: &str = "berth";
const DEFAULT_PARTITION: &str = "batch";

/// What is wrong with a configuration, and where: `site.toml:7: unknown key 'cpu' (did you mean cpus?)`.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {}", printable(.cause))]
pub struct ConfigError {
    place: Place,
    cause: String,
    key: Option<String>,
}

impl ConfigError {
    /// The setting at fault, if it is one that could be left out.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }
}

/// A file, and a line unless the whole file is meant.
#[derive(Clone, Debug)]
struct Place {
    file: Arc<Path>,
    line: Option<usize>,
}

impl Place {
    fn of(file: &Path) -> Self {
        Self { file: file.into(), line: None }
    }

    fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }

    fn error(&self, cause: impl Display) -> ConfigError {
        ConfigError { place: self.clone(), cause: cause.to_string(), key: None }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&printable(&self.file.to_string_lossy()))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// Reads and checks a file: berth's own format if its name ends in `.toml`, and otherwise Slurm's.
pub fn load(path: impl AsRef<Path>) -> Result<Site, ConfigError> {
    let path = path.as_ref();
    let file = Place::of(path);
    let text = read_file(&file)?;
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        native::read(&text, &file)
    } else {
        slurm_conf::read(&text, &file, &omissions::Omissions::default())
    }
}

/// The site as berth's TOML, and whether reading that gives the same site again.
pub fn to_toml(site: &Site) -> (String, bool) {
    let toml = write::site(site);
    let is_exact =
        native::read(&toml, &Place::of(Path::new(""))).is_ok_and(|again| diff(site, &again).is_empty());
    (toml, is_exact)
}

fn read_file(file: &Place) -> Result<String, ConfigError> {
    crate::input::read_text(&file.file, MAX_FILE_BYTES)
        .map_err(|error| file.error(format!("cannot read the configuration: {error}")))
}

/// The site of a cluster with no configuration: one node, in a default partition. Its figures stand until
/// its agent has found the true ones.
pub fn single_node(name: &str, cpus: u32, memory_mb: u64) -> Site {
    let node = NodeDef {
        name: name.to_owned(),
        cpus,
        sockets: 1,
        cores_per_socket: cpus,
        threads_per_core: 1,
        memory_mb,
        weight: 1,
        detect: Some(berth_proto::Detect { cpus: true, memory: true, gpus: true }),
        ..NodeDef::default()
    };
    Site {
        licenses: Vec::new(),
        rules: Some(rules::defaults()),
        node_settings: Some(running::defaults()),
        name: DEFAULT_CLUSTER.to_owned(),
        settings: Some(default_settings()),
        partitions: vec![default_partition(vec![node.name.clone()])],
        nodes: vec![node],
        policy: Some(policy::default_policy()),
    }
}

fn default_partition(nodes: Vec<String>) -> PartitionDef {
    let name = DEFAULT_PARTITION.to_owned();
    PartitionDef { name, nodes, is_default: true, max_time_s: UNLIMITED, ..policy::open_partition(1) }
}

fn default_settings() -> Settings {
    Settings {
        memory_is_consumable: true,
        default_memory: None,
        max_memory: None,
        max_array_size: 4_000_001,
        max_jobs: 10_000_000,
        min_job_age_s: 300,
        kill_wait_s: 30,
        node_timeout_s: 300,
        requeue_by_default: true,
        return_to_service: true,
        enforce_partition_limits: true,
        user_content_bytes: 1 << 30,
        cluster_content_bytes: 8 << 30,
        whole_cores: true,
        prefer_short: true,
        backfill: berth_proto::Backfill::ShortestFirst.into(),
        firm_reservations: 1,
        history_retention_s: 0,
        user_request_rate: 0,
    }
}
