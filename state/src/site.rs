//! The configured site, with its names resolved.

use std::collections::BTreeMap;

use berth_proto::{self as pb, Cause, Refusal};

use crate::{Amount, GPU, GRES_KINDS, LicenseId, NodeId, PartitionId};

/// A node's GPUs are told apart by the bits of one word.
pub const MAX_GPUS_PER_NODE: u64 = 64;
pub const MAX_CPUS_PER_NODE: u32 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    name: String,
    pub settings: pb::Settings,
    pub policy: pb::SitePolicy,
    pub node_settings: pb::NodeSettings,
    pub rules: pb::SiteRules,
    nodes: Vec<pb::NodeDef>,
    hardware: Vec<Hardware>,
    /// The first node of each class.
    classes: Vec<NodeId>,
    /// Whether sockets and their cores tell classes apart.
    is_classed_by_layout: bool,
    node_ids: BTreeMap<String, NodeId>,
    partitions: Vec<Partition>,
    licenses: Vec<pb::License>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hardware {
    pub total: Amount,
    /// Nodes of one class differ at most in name, memory and weight.
    pub class: usize,
    pub weight: u32,
    pub partitions: Vec<PartitionId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub id: PartitionId,
    pub def: pb::PartitionDef,
    /// Ascending.
    pub nodes: Vec<NodeId>,
    pub cpus: u64,
    /// The weights that its nodes have, ascending.
    pub(crate) weights: Vec<u32>,
    classes: Vec<bool>,
}

impl Partition {
    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    pub(crate) fn has_class(&self, class: usize) -> bool {
        self.classes.get(class) == Some(&true)
    }

    pub fn takes_jobs(&self) -> bool {
        matches!(self.def.state(), pb::PartitionState::Up | pb::PartitionState::Down)
    }

    pub fn starts_jobs(&self) -> bool {
        matches!(self.def.state(), pb::PartitionState::Up | pb::PartitionState::Drain)
    }
}

/// How many of a node's CPUs make a core: one, where the site counts its cores as its CPUs.
pub fn threads_per_cpu_core(node: &pb::NodeDef) -> u32 {
    let all =
        [node.sockets, node.cores_per_socket, node.threads_per_core].into_iter().fold(1, u32::saturating_mul);
    if all == node.cpus { node.threads_per_core } else { 1 }
}

/// Says what a node must have, if it is beyond what the state can hold.
pub fn check_node(node: &pb::NodeDef) -> Result<(), String> {
    let gpus =
        node.gres.iter().filter(|gres| gres.name == GPU).fold(0, |sum, gres| gres.count.saturating_add(sum));
    if !(1..=MAX_CPUS_PER_NODE).contains(&node.cpus) {
        return Err(format!("1 to {MAX_CPUS_PER_NODE} CPUs"));
    }
    if gpus > MAX_GPUS_PER_NODE {
        return Err(format!("at most {MAX_GPUS_PER_NODE} GPUs"));
    }
    if node.gres.len() > GRES_KINDS {
        return Err(format!("at most {GRES_KINDS} kinds of generic resource"));
    }
    node.gres.iter().try_for_each(|gres| match gres.sockets.iter().find(|&&socket| socket >= node.sockets) {
        Some(socket) => Err(format!("a socket {socket} for its {} to be near", gres.name)),
        None if gres.count > u32::MAX.into() => Err(format!("at most {} of {}", u32::MAX, gres.name)),
        None => Ok(()),
    })
}

fn hardware(node: &pb::NodeDef) -> Result<Hardware, Refusal> {
    check_node(node).map_err(|limit| {
        Refusal::new(Cause::InvalidRequest, format!("node {} must have {limit}", node.name))
    })?;
    let mut total = Amount { cpus: node.cpus, memory_mb: node.memory_mb, ..Amount::default() };
    for (count, gres) in total.gres.iter_mut().zip(&node.gres) {
        *count = gres.count.try_into().unwrap_or(u32::MAX);
    }
    Ok(Hardware { total, class: 0, weight: node.weight, partitions: Vec::new() })
}

impl Site {
    /// Checks only what the state relies on. Readers of configuration give the helpful errors.
    pub fn new(site: pb::Site) -> Result<Self, Refusal> {
        let pb::Site { name, settings, nodes, partitions, licenses, policy, node_settings, rules } = site;
        let node_settings = node_settings.unwrap_or_default();
        let node_ids: BTreeMap<_, _> =
            nodes.iter().map(|node| node.name.clone()).zip((0..).map(NodeId)).collect();
        if name.is_empty() || node_ids.len() < nodes.len() {
            return Err(Refusal::new(
                Cause::InvalidRequest,
                "a site needs a name, and each node a name of its own",
            ));
        }
        let hardware = nodes.iter().map(hardware).collect::<Result<_, _>>()?;
        let (settings, policy) = (settings.unwrap_or_default(), policy.unwrap_or_default());
        let mut this = Self {
            name,
            settings,
            policy,
            node_settings,
            rules: rules.unwrap_or_default(),
            nodes,
            hardware,
            node_ids,
            licenses,
            ..Self::default()
        };
        for (id, def) in (0..).map(PartitionId).zip(partitions) {
            let nodes = this.resolve(&def.nodes)?;
            let (mut cpus, mut weights) = (0, std::collections::BTreeSet::new());
            for node in &nodes {
                let hardware = &mut this.hardware[node.index()];
                hardware.partitions.push(id);
                weights.insert(hardware.weight);
                cpus += u64::from(hardware.total.cpus);
            }
            let weights = weights.into_iter().collect();
            this.partitions.push(Partition { id, def, nodes, cpus, weights, classes: Vec::new() });
        }
        this.classify(true);
        Ok(this)
    }

    /// With the classes of that cluster version. Version 1 overlooked sockets and their cores, and its logs
    /// must replay as they first ran.
    pub(crate) fn at_version(mut self, version: u32) -> Self {
        if self.is_classed_by_layout != (version >= 2) {
            self.classify(version >= 2);
        }
        self
    }

    fn classify(&mut self, by_layout: bool) {
        self.is_classed_by_layout = by_layout;
        self.classes.clear();
        self.partitions.iter_mut().for_each(|partition| partition.classes.clear());
        let mut known = BTreeMap::new();
        for ((id, node), hardware) in (0..).map(NodeId).zip(&self.nodes).zip(&mut self.hardware) {
            let gres: Vec<_> = node.gres.iter().map(|gres| (&gres.name, &gres.r#type, gres.count)).collect();
            let traits = (
                node.cpus,
                by_layout.then_some((node.sockets, node.cores_per_socket)),
                node.threads_per_core,
                threads_per_cpu_core(node),
                &node.features,
                node.tmp_disk_mb,
                gres,
                hardware.partitions.clone(),
            );
            hardware.class = *known.entry(traits).or_insert_with(|| {
                self.classes.push(id);
                for partition in &mut self.partitions {
                    partition.classes.push(hardware.partitions.contains(&partition.id));
                }
                self.classes.len() - 1
            });
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn node(&self, id: NodeId) -> Option<&pb::NodeDef> {
        self.nodes.get(id.index())
    }

    pub fn node_name(&self, id: NodeId) -> &str {
        self.node(id).map_or("", |node| &node.name)
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.past_node_id(name).filter(|&id| !self.is_retired(id))
    }

    /// The same, for a node that may have been retired since jobs ran on it.
    pub fn past_node_id(&self, name: &str) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }

    pub fn is_retired(&self, id: NodeId) -> bool {
        self.node(id).is_some_and(|node| node.retired)
    }

    /// Every id is below this, so it counts retired nodes too.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// All but the retired.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &pb::NodeDef)> {
        (0..).map(NodeId).zip(&self.nodes).filter(|(_, node)| !node.retired)
    }

    /// One node of each class, in the order of the classes.
    pub fn classes(&self) -> impl Iterator<Item = &pb::NodeDef> {
        self.classes.iter().filter_map(|&id| self.node(id))
    }

    pub(crate) fn class_nodes(&self) -> &[NodeId] {
        &self.classes
    }

    #[inline]
    pub fn hardware(&self, id: NodeId) -> Option<&Hardware> {
        self.hardware.get(id.index())
    }

    /// All that a node has.
    #[inline]
    pub fn capacity(&self, id: NodeId) -> Amount {
        self.hardware(id).map_or_else(Amount::default, |hardware| hardware.total)
    }

    pub fn gpus_in(&self, share: &pb::Share) -> u32 {
        let kinds = self.node(NodeId(share.node)).map_or(&[][..], |node| &node.gres);
        kinds.iter().zip(&share.gres).filter(|(gres, _)| gres.name == GPU).map(|(_, count)| count).sum()
    }

    /// The ids of the named nodes, ascending and distinct.
    pub fn resolve(&self, names: &[String]) -> Result<Vec<NodeId>, Refusal> {
        let unknown = |name| Refusal::new(Cause::InvalidNode, format!("there is no node {name}"));
        let ids = names.iter().map(|name| self.node_id(name).ok_or_else(|| unknown(name)));
        let mut ids = ids.collect::<Result<Vec<_>, _>>()?;
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.partitions.get(id.0 as usize)
    }

    pub fn max_memory(&self, partition: &Partition) -> Option<pb::Memory> {
        partition.def.max_memory.or(self.settings.max_memory)
    }

    pub fn partition_named(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.def.name == name)
    }

    pub fn licenses(&self) -> impl Iterator<Item = (LicenseId, &pb::License)> {
        (0..).map(LicenseId).zip(&self.licenses)
    }

    pub fn license_id(&self, name: &str) -> Option<LicenseId> {
        self.licenses().find(|(_, license)| license.name == name).map(|(id, _)| id)
    }

    pub fn license_name(&self, id: LicenseId) -> &str {
        self.licenses.get(id.index()).map_or("", |license| &license.name)
    }

    pub fn license_count(&self, id: LicenseId) -> u32 {
        self.licenses.get(id.index()).map_or(0, |license| license.count)
    }
}

impl From<&Site> for pb::Site {
    fn from(site: &Site) -> Self {
        Self {
            name: site.name.clone(),
            settings: Some(site.settings),
            policy: Some(site.policy.clone()),
            node_settings: Some(site.node_settings.clone()),
            rules: Some(site.rules.clone()),
            nodes: site.nodes.clone(),
            partitions: site.partitions.iter().map(|partition| partition.def.clone()).collect(),
            licenses: site.licenses.clone(),
        }
    }
}
