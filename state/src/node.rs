//! A node's condition and load, and the index of nodes with room.

use std::sync::Arc;

use berth_proto as pb;

use crate::{Amount, Claims, NodeId, PartitionId, State};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Empty until the node's agent first gets in touch.
    pub incarnation: Arc<str>,
    pub responding: bool,
    pub down: Option<Arc<pb::NodeNote>>,
    pub drain: Option<Arc<pb::NodeNote>>,
    /// Unset until an agent that runs real jobs has been in touch.
    pub powers: Option<pb::Powers>,
    pub used: Amount,
    /// How many of its jobs are completing.
    pub completing: u32,
    pub claims: Arc<Claims>,
}

impl Node {
    pub fn takes_jobs(&self) -> bool {
        self.responding && self.down.is_none() && self.drain.is_none()
    }

    /// Whether its agent's word on what is wrong with it, if anything, changes its drain. Only a drain
    /// that such a word began is ended or reworded by one.
    pub fn heeds(&self, fault: &str) -> bool {
        self.drain.as_ref().map_or(!fault.is_empty(), |note| note.clears_itself && note.reason != fault)
    }
}

/// A node that takes jobs and has a free CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer {
    pub free: Amount,
    /// None of it is promised, or kept for one user.
    pub is_plain: bool,
}

/// By partition, weight and free CPUs: the order in which small jobs pack, and leave whole nodes free.
pub(crate) type OfferKey = (PartitionId, u32, u32, NodeId);

impl State {
    /// What a new job could have of a node now, promises aside: nothing, if the node takes no jobs.
    pub fn free_on(&self, id: NodeId) -> Amount {
        let Some(node) = self.node(id).filter(|node| node.takes_jobs()) else { return Amount::default() };
        let used_mb = if self.site.settings.memory_is_consumable { node.used.memory_mb } else { 0 };
        self.site.capacity(id) - Amount { memory_mb: used_mb, ..node.used }
    }

    /// The partition's nodes with at least that many free CPUs: the lightest first, and of those the fullest.
    pub fn offers(&self, partition: PartitionId, cpus: u32) -> impl Iterator<Item = (NodeId, &Offer)> {
        let weights = self.site.partition(partition).map_or(&[][..], |partition| &partition.weights);
        let last = NodeId(u32::MAX);
        let of_weight = move |&weight| {
            self.offers.range((partition, weight, cpus, NodeId(0))..=(partition, weight, u32::MAX, last))
        };
        weights.iter().flat_map(of_weight).map(|(key, offer)| (key.3, offer))
    }

    fn offer(&self, id: NodeId) -> Option<Offer> {
        let (free, node) = (self.free_on(id), self.node(id)?);
        (free.cpus > 0).then(|| Offer { free, is_plain: node.claims.is_plain() })
    }

    /// The only way to change a node, so that the offers stay true.
    pub(crate) fn change_node(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let old = self.offer(id);
        let Some(node) = self.nodes.get_mut(id.index()) else { return };
        change(node);
        let new = self.offer(id);
        let Some(hardware) = self.site.hardware(id).filter(|_| old != new) else { return };
        for &partition in &hardware.partitions {
            let key = |offer: &Offer| (partition, hardware.weight, offer.free.cpus, id);
            old.and_then(|old| self.offers.remove(&key(&old)));
            new.and_then(|new| self.offers.insert(key(&new), new));
        }
    }
}
