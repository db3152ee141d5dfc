//! The nodes whose clocks are off. Nothing in the cluster goes by those clocks, but users' files and logs do.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth_proto as pb;
use berth_state::Time;

/// Every agent's probe gets the list, so it stays short.
const NODES_NAMED: usize = 20;

/// By the serial number of each node's stream.
#[derive(Clone, Default)]
pub struct Skews(Arc<Mutex<BTreeMap<u64, pb::NodeSkew>>>);

impl Skews {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, pb::NodeSkew>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn observe(&self, stream: u64, node: &str, clock_ms: i64, now: Time) {
        let skew_ms = clock_ms.saturating_sub(now.0);
        if skew_ms.unsigned_abs() <= pb::MAX_SKEW_MS {
            self.forget(stream);
        } else if self.lock().insert(stream, pb::NodeSkew { node: node.into(), skew_ms }).is_none() {
            tracing::warn!("the clock of node {node} is {:+} s from the cluster's", skew_ms / 1000);
        }
    }

    pub fn forget(&self, stream: u64) {
        self.lock().remove(&stream);
    }

    /// Any user may ask for the status, so a site that keeps its nodes private gets only the count.
    pub fn report(&self, rules: &pb::SiteRules, status: &mut pb::ControllerStatus) {
        let skews = self.lock();
        status.skewed_node_count = skews.len().try_into().unwrap_or(u32::MAX);
        if !rules.private_data().any(|kind| kind == pb::Private::Nodes) {
            status.skewed_nodes = skews.values().take(NODES_NAMED).cloned().collect();
        }
    }
}
