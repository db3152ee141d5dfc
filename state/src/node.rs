//! A node's condition and load.

use std::sync::Arc;

use berth_proto as pb;

use crate::{NodeId, State};

/// Resources on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub cpus: u32,
    pub memory_mb: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Empty until the node's agent first gets in touch.
    pub incarnation: Arc<str>,
    pub responding: bool,
    pub down: Option<Arc<pb::NodeNote>>,
    pub drain: Option<Arc<pb::NodeNote>>,
    pub used: Amount,
}

impl Node {
    pub fn takes_jobs(&self) -> bool {
        self.responding && self.down.is_none() && self.drain.is_none()
    }
}

impl State {
    /// What a new job could have of a node: nothing, if the node takes no jobs.
    pub fn free_on(&self, id: NodeId) -> Amount {
        let Some(node) = self.node(id).filter(|node| node.takes_jobs()) else { return Amount::default() };
        let total = self.site.capacity(id);
        let used_mb = if self.site.settings.memory_is_consumable { node.used.memory_mb } else { 0 };
        Amount {
            cpus: total.cpus.saturating_sub(node.used.cpus),
            memory_mb: total.memory_mb.saturating_sub(used_mb),
        }
    }

    /// The only way to change a node, so that `open_nodes` stays true.
    pub(crate) fn change_node(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let was_open = self.free_on(id).cpus > 0;
        let (Some(node), Some(def)) = (self.nodes.get_mut(id.index()), self.site.node(id)) else { return };
        change(node);
        let key = (def.weight, id);
        match (was_open, self.free_on(id).cpus > 0) {
            (false, true) => self.open_nodes.insert(key),
            (true, false) => self.open_nodes.remove(&key),
            _ => None,
        };
    }
}
