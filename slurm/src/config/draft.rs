//! A site as it is put together, with the checks and value parsers that both formats share.

use std::collections::{HashMap, HashSet};

use berth_proto::{License, NodeDef, PartitionDef, PartitionState, Settings, Site, SitePolicy};
use prost::Message;

use super::{ConfigError, MAX_NODES, Place};
use crate::text::{quoted, suggest};
use crate::values::{ValueError, format_duration, parse_licenses, parse_name, split_list};

/// The most CPUs on a node, and so the most of anything that they are made of.
pub(super) const MAX_CPUS: u32 = 65_535;
const MAX_LICENSES: usize = 1000;
/// The site travels as one command of the log.
const MAX_SITE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Draft {
    pub nodes: Vec<NodeDef>,
    pub partitions: Vec<PartitionDef>,
    pub licenses: Vec<License>,
    pub node_settings: berth_proto::NodeSettings,
    pub rules: berth_proto::SiteRules,
    node_places: HashMap<String, Place>,
    partition_places: HashMap<String, Place>,
    default_partition: Option<String>,
    bytes: usize,
}

impl Draft {
    /// Adds one copy of `template` for each name.
    pub fn add_nodes(
        &mut self,
        place: &Place,
        names: Vec<String>,
        template: &NodeDef,
    ) -> Result<(), ConfigError> {
        if names.is_empty() {
            return Err(place.error("these nodes have no names"));
        }
        if self.nodes.len() + names.len() > MAX_NODES {
            return Err(place.error(format!("a cluster may have at most {MAX_NODES} nodes")));
        }
        berth_state::check_node(template)
            .map_err(|limit| place.error(format!("a node must have {limit}")))?;
        self.charge(place, &names, template.encoded_len())?;
        for name in names {
            check_host_name(&name).map_err(|error| place.error(error))?;
            if let Some(first) = self.node_places.insert(name.clone(), place.clone()) {
                return Err(place.error(format!("node {name} is already defined at {first}")));
            }
            self.nodes.push(NodeDef { name, ..template.clone() });
        }
        Ok(())
    }

    pub fn node_names(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.name.clone()).collect()
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.node_places.contains_key(name)
    }

    /// `names` without repeats. Each must be a node that has been added.
    pub fn members(&mut self, place: &Place, mut names: Vec<String>) -> Result<Vec<String>, ConfigError> {
        self.charge(place, &names, 0)?;
        if let Some(name) = names.iter().find(|name| !self.has_node(name)) {
            let suggestion = suggest(name, self.nodes.iter().map(|node| node.name.as_str()));
            return Err(place.error(format!("no node is named {}{suggestion}", quoted(name))));
        }
        let mut seen = HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        Ok(names)
    }

    /// Call this once all nodes have been added.
    pub fn add_partition(&mut self, place: &Place, mut partition: PartitionDef) -> Result<(), ConfigError> {
        partition.nodes = self.members(place, partition.nodes)?;
        let name = &parse_name(&partition.name).map_err(|error| place.error(error))?;
        self.charge(place, std::slice::from_ref(name), 32)?;
        if let Some(first) = self.partition_places.insert(name.clone(), place.clone()) {
            return Err(place.error(format!("partition {name} is already defined at {first}")));
        }
        if partition.is_default
            && let Some(other) = self.default_partition.replace(name.clone())
        {
            return Err(place.error(format!("partitions {other} and {name} cannot both be the default")));
        }
        if let Some(default_s) = partition.default_time_s.filter(|&seconds| seconds > partition.max_time_s) {
            let (default, max) = (format_duration(default_s), format_duration(partition.max_time_s));
            return Err(place.error(format!(
                "partition {name} has a default time of {default}, above its maximum of {max}"
            )));
        }
        self.partitions.push(partition);
        Ok(())
    }

    /// Counts names, each with `extra` bytes, against the size of the site before they are copied.
    pub fn charge(&mut self, place: &Place, names: &[String], extra: usize) -> Result<(), ConfigError> {
        self.bytes += names.iter().map(|name| name.len() + extra + 4).sum::<usize>();
        if self.bytes > MAX_SITE_BYTES {
            return Err(place.error(format!(
                "the nodes and partitions expand to more than {} MiB",
                MAX_SITE_BYTES >> 20
            )));
        }
        Ok(())
    }

    pub fn finish(
        self,
        file: &Place,
        name: String,
        settings: Settings,
        policy: SitePolicy,
    ) -> Result<Site, ConfigError> {
        if self.nodes.is_empty() {
            return Err(file.error("no node is defined"));
        }
        if self.partitions.is_empty() {
            return Err(file.error("no partition is defined"));
        }
        Ok(Site {
            node_settings: Some(self.node_settings),
            licenses: self.licenses,
            rules: Some(self.rules),
            name,
            settings: Some(settings),
            nodes: self.nodes,
            partitions: self.partitions,
            policy: Some(policy),
        })
    }
}

/// A node's processors, as far as they are given.
pub(super) struct Processors {
    pub cpus: Option<u32>,
    pub sockets: Option<u32>,
    pub cores_per_socket: Option<u32>,
    pub threads_per_core: Option<u32>,
}

impl Processors {
    /// A node with the gaps filled in. CPUs that nothing else explains are sockets, as in Slurm.
    pub fn into_node(self, place: &Place) -> Result<NodeDef, ConfigError> {
        let threads_per_core = self.threads_per_core.unwrap_or(1);
        let rest = |given: u32| (self.cpus.unwrap_or(1) / given / threads_per_core).max(1);
        let (sockets, cores_per_socket) = match (self.sockets, self.cores_per_socket) {
            (Some(sockets), cores) => (sockets, cores.unwrap_or_else(|| rest(sockets))),
            (None, cores) => (rest(cores.unwrap_or(1)), cores.unwrap_or(1)),
        };
        let cores = u64::from(sockets) * u64::from(cores_per_socket);
        let threads = cores * u64::from(threads_per_core);
        let layout = format!("{sockets} sockets x {cores_per_socket} cores x {threads_per_core} threads");
        let cpus = match self.cpus {
            _ if threads > MAX_CPUS.into() => {
                return Err(place.error(format!("{layout} is more than {MAX_CPUS} CPUs")));
            }
            // A site may schedule whole cores as its CPUs.
            Some(cpus) if [threads, cores].contains(&cpus.into()) => cpus,
            Some(cpus) => return Err(place.error(format!("{cpus} CPUs do not match {layout}"))),
            None => threads as u32,
        };
        Ok(NodeDef { cpus, sockets, cores_per_socket, threads_per_core, ..NodeDef::default() })
    }
}

/// Node names go into certificates and file names.
fn check_host_name(name: &str) -> Result<(), ValueError> {
    let label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if name.len() <= 253 && name.split('.').all(label) && name != "ALL" {
        return Ok(());
    }
    Err(ValueError::new(name, "a host name", "use up to 63 letters, digits, '-' and '_' between dots"))
}

pub(super) fn parse_features(text: &str) -> Result<Vec<String>, ValueError> {
    split_list(text).map(parse_name).collect()
}

/// The site's licences, each named once.
pub(super) fn parse_site_licenses(text: &str) -> Result<Vec<License>, ValueError> {
    let (licenses, mut seen) = (parse_licenses(text)?, HashSet::new());
    if licenses.len() > MAX_LICENSES || !licenses.iter().all(|license| seen.insert(&license.name)) {
        return Err(ValueError::new(
            text,
            "a list of licences",
            format!("name up to {MAX_LICENSES}, each once"),
        ));
    }
    Ok(licenses)
}

pub fn parse_partition_state(text: &str) -> Result<PartitionState, ValueError> {
    PartitionState::from_str_name(&format!("PARTITION_STATE_{}", text.to_ascii_uppercase()))
        .ok_or_else(|| ValueError::new(text, "a partition state", "use up, down, drain or inactive"))
}
