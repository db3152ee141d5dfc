//! Brings the site in line with what agents find of their nodes.

use berth_proto::{self as pb, Refusal};

use super::Step;
use crate::{GPU, GRES_KINDS, MAX_CPUS_PER_NODE, MAX_GPUS_PER_NODE, NodeId, Site, State};

/// A thirty-second of the memory, within bounds, but never over half.
fn kept_for_system(found_mb: u64) -> u64 {
    (found_mb / 32).clamp(512, 16 << 10).min(found_mb / 2)
}

/// One entry for each run of GPUs that are near the same socket.
fn found_gpus(found: &pb::Inventory) -> Vec<pb::Gres> {
    let gpus = found.gpus.get(..MAX_GPUS_PER_NODE as usize).unwrap_or(&found.gpus);
    let entry = |gpus: &[pb::Gpu], is_near: bool| pb::Gres {
        name: GPU.into(),
        count: gpus.len() as u64,
        sockets: gpus.first().and_then(|gpu| gpu.socket).filter(|_| is_near).into_iter().collect(),
        files: gpus.iter().map(|gpu| gpu.file.clone()).collect(),
        ..Default::default()
    };
    let runs: Vec<_> = gpus.chunk_by(|a, b| a.socket == b.socket).collect();
    if (2..=GRES_KINDS / 2).contains(&runs.len()) {
        runs.into_iter().map(|run| entry(run, true)).collect()
    } else {
        Some(entry(gpus, false)).filter(|entry| entry.count > 0).into_iter().collect()
    }
}

impl State {
    /// The node as it should be, if that differs from how it is.
    fn corrected(&self, id: NodeId, found: &pb::Inventory) -> Option<pb::NodeDef> {
        let old = self.site.node(id)?;
        let (mut node, detect) = (old.clone(), old.detect.unwrap_or_default());
        if detect.cpus && (1..=MAX_CPUS_PER_NODE).contains(&found.cpus) {
            // Where cores or sockets are unlike each other, each CPU stands alone.
            let is_even = found.cpus.is_multiple_of(found.cores) && found.cores.is_multiple_of(found.sockets);
            let (sockets, cores) = if is_even { (found.sockets, found.cores) } else { (1, found.cpus) };
            (node.cpus, node.sockets) = (found.cpus, sockets);
            (node.cores_per_socket, node.threads_per_core) = (cores / sockets, found.cpus / cores);
        }
        if detect.memory {
            let kept = self.site.node_settings.system_memory_mb.unwrap_or(kept_for_system(found.memory_mb));
            node.memory_mb = found.memory_mb.saturating_sub(kept).max(1);
        } else if !found.shares_host {
            let configured = node.memory_mb.max(node.configured_memory_mb);
            node.memory_mb = configured.min(found.memory_mb.max(1));
            node.configured_memory_mb = if node.memory_mb < configured { configured } else { 0 };
        }
        // Jobs name GPUs by their places. And one that has gone is a fault, which the node's agent reports.
        let gpus: u64 = node.gres.iter().filter(|gres| gres.name == GPU).map(|gres| gres.count).sum();
        if detect.gpus && found.gpus.len() as u64 > gpus && self.jobs_on(id).next().is_none() {
            node.gres.retain(|gres| gres.name != GPU);
            node.gres.extend(found_gpus(found));
            node.gres.truncate(GRES_KINDS);
        }
        (node != *old).then_some(node)
    }

    /// Whether registering this inventory would change anything.
    pub fn is_news(&self, id: NodeId, found: &pb::Inventory) -> bool {
        self.node(id).is_some_and(|node| node.powers != found.powers) || self.corrected(id, found).is_some()
    }
}

impl Step<'_> {
    pub(super) fn register(&mut self, register: &pb::Register) -> Result<(), Refusal> {
        let known = self.state.site.clone();
        let live = || register.nodes.iter().filter(|node| !known.is_retired(NodeId(node.node)));
        let found = || live().filter_map(|node| Some((NodeId(node.node), node.inventory.as_ref()?)));
        let changed: Vec<_> =
            found().filter_map(|(id, found)| Some((id, self.state.corrected(id, found)?))).collect();
        if !changed.is_empty() {
            let mut site = pb::Site::from(self.state.site());
            for (id, def) in &changed {
                site.nodes.get_mut(id.index()).into_iter().for_each(|node| node.clone_from(def));
            }
            let site = Site::new(site)?;
            // A node that does not respond makes no offer, so none is left that speaks of its old size.
            let responding: Vec<_> = changed
                .iter()
                .map(|&(id, _)| id)
                .filter(|&id| self.state.node(id).is_some_and(|node| node.responding))
                .collect();
            responding.iter().for_each(|&id| self.state.change_node(id, |node| node.responding = false));
            self.state.set_site(site);
            responding.iter().for_each(|&id| self.state.change_node(id, |node| node.responding = true));
            self.state.follow_site();
        }
        found().for_each(|(id, found)| self.state.change_node(id, |node| node.powers = found.powers));
        Ok(())
    }
}
