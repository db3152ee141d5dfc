//! A site as it was configured, and a new configuration laid over a live one.

use std::collections::BTreeMap;

use berth_proto::{self as pb, Cause, Refusal};

use crate::{GPU, GRES_KINDS, NodeId, Site};

fn layout(node: &pb::NodeDef) -> [u32; 4] {
    [node.cpus, node.sockets, node.cores_per_socket, node.threads_per_core]
}

fn set_layout(node: &mut pb::NodeDef, layout: [u32; 4]) {
    [node.cpus, node.sockets, node.cores_per_socket, node.threads_per_core] = layout;
}

fn configured_memory_mb(node: &pb::NodeDef) -> u64 {
    node.memory_mb.max(node.configured_memory_mb)
}

/// The site without retired nodes, and without what agents have found.
pub fn as_configured(mut site: pb::Site) -> pb::Site {
    site.nodes.retain(|node| !node.retired);
    for node in &mut site.nodes {
        let detect = node.detect.unwrap_or_default();
        if detect.cpus {
            set_layout(node, [1; 4]);
        }
        node.memory_mb = if detect.memory { 1 } else { configured_memory_mb(node) };
        node.configured_memory_mb = 0;
        node.gres.retain(|gres| !(detect.gpus && gres.name == GPU));
    }
    site
}

/// Keeps what the node's agent has found, wherever both configurations leave that to it.
fn carry_findings(old: &pb::NodeDef, new: &mut pb::NodeDef) {
    let (was, is) = (old.detect.unwrap_or_default(), new.detect.unwrap_or_default());
    if was.cpus && is.cpus {
        set_layout(new, layout(old));
    }
    if was.memory == is.memory && (is.memory || configured_memory_mb(old) == new.memory_mb) {
        (new.memory_mb, new.configured_memory_mb) = (old.memory_mb, old.configured_memory_mb);
    }
    if was.gpus && is.gpus {
        // In their old places, by which jobs name them.
        for (place, gpus) in old.gres.iter().enumerate().filter(|(_, gres)| gres.name == GPU) {
            new.gres.insert(place.min(new.gres.len()), gpus.clone());
        }
        new.gres.truncate(GRES_KINDS);
    }
}

impl Site {
    /// The site that `wanted` describes, with every node that there has ever been in its old place.
    pub(crate) fn changed_to(&self, wanted: &pb::Site) -> Result<Self, Refusal> {
        let mut site = as_configured(wanted.clone());
        // Checked alone first, since merging would hide a name that comes twice.
        Self::new(site.clone())?;
        if site.name != self.name() {
            let detail = format!("the cluster is named {}, and cannot be renamed {}", self.name(), site.name);
            return Err(Refusal::new(Cause::InvalidRequest, detail));
        }
        let (known, added): (Vec<_>, Vec<_>) =
            site.nodes.into_iter().partition(|node| self.past_node_id(&node.name).is_some());
        let mut known: BTreeMap<_, _> = known.into_iter().map(|node| (node.name.clone(), node)).collect();
        let places = (0..).map(NodeId).map_while(|id| self.node(id));
        let kept = places.map(|old| match known.remove(&old.name) {
            Some(new) if old.retired => new,
            Some(mut new) => {
                carry_findings(old, &mut new);
                new
            }
            None => pb::NodeDef { retired: true, features: Vec::new(), ..old.clone() },
        });
        site.nodes = kept.chain(added).collect();
        Self::new(site)
    }

    /// What `new` does to the node that `share` could not survive, if anything.
    pub(crate) fn harm_to(&self, share: &pb::Share, new: &Self) -> Option<&'static str> {
        let (old, new) = (self.node(NodeId(share.node))?, new.node(NodeId(share.node))?);
        if new.retired {
            Some("be removed")
        } else if layout(old) != layout(new) {
            Some("have other CPUs")
        } else if !share.gres.is_empty() && !new.gres.starts_with(&old.gres) {
            Some("have other generic resources")
        } else {
            (new.memory_mb < old.memory_mb.min(share.memory_mb)).then_some("have too little memory")
        }
    }
}
