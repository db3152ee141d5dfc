//! The configured site, with its names resolved.

use std::collections::BTreeMap;

use berth_proto::{self as pb, Cause, Refusal};

use crate::{Amount, NodeId, PartitionId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    name: String,
    pub settings: pb::Settings,
    pub policy: pb::SitePolicy,
    nodes: Vec<pb::NodeDef>,
    node_ids: BTreeMap<String, NodeId>,
    partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub id: PartitionId,
    pub def: pb::PartitionDef,
    /// Ascending.
    pub nodes: Vec<NodeId>,
    is_member: Vec<bool>,
}

impl Partition {
    pub fn contains(&self, node: NodeId) -> bool {
        self.is_member.get(node.index()) == Some(&true)
    }

    pub fn takes_jobs(&self) -> bool {
        matches!(self.def.state(), pb::PartitionState::Up | pb::PartitionState::Down)
    }

    pub fn starts_jobs(&self) -> bool {
        matches!(self.def.state(), pb::PartitionState::Up | pb::PartitionState::Drain)
    }
}

impl Site {
    /// Checks only what the state relies on. Readers of configuration give the helpful errors.
    pub fn new(site: pb::Site) -> Result<Self, Refusal> {
        let node_ids: BTreeMap<_, _> =
            site.nodes.iter().map(|n| n.name.clone()).zip((0..).map(NodeId)).collect();
        if site.name.is_empty() || node_ids.len() < site.nodes.len() || site.nodes.iter().any(|n| n.cpus == 0)
        {
            let detail = "a site needs a name, and each node needs a name of its own and a CPU";
            return Err(Refusal::new(Cause::InvalidRequest, detail));
        }
        let (settings, policy) = (site.settings.unwrap_or_default(), site.policy.unwrap_or_default());
        let mut this =
            Self { name: site.name, settings, policy, nodes: site.nodes, node_ids, partitions: Vec::new() };
        for (id, def) in (0..).map(PartitionId).zip(site.partitions) {
            let nodes = this.resolve(&def.nodes)?;
            let is_member = this.nodes().map(|(id, _)| nodes.binary_search(&id).is_ok()).collect();
            this.partitions.push(Partition { id, def, nodes, is_member });
        }
        Ok(this)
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
        self.node_ids.get(name).copied()
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &pb::NodeDef)> {
        (0..).map(NodeId).zip(&self.nodes)
    }

    /// All that a node has.
    pub fn capacity(&self, id: NodeId) -> Amount {
        self.node(id)
            .map_or_else(Amount::default, |node| Amount { cpus: node.cpus, memory_mb: node.memory_mb })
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

    pub fn partition_named(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.def.name == name)
    }
}

impl From<&Site> for pb::Site {
    fn from(site: &Site) -> Self {
        Self {
            name: site.name.clone(),
            settings: Some(site.settings),
            policy: Some(site.policy.clone()),
            nodes: site.nodes.clone(),
            partitions: site.partitions.iter().map(|partition| partition.def.clone()).collect(),
        }
    }
}
