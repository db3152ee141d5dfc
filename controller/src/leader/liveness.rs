//! How long each node has been silent, counting only the time in which this leader could have heard it.

use berth_state::{NodeId, State};

pub const SWEEP_MS: u64 = 500;

/// Slower in a large cluster, so that the leader hears at most 2,500 a second.
pub fn heartbeat_ms(state: &State) -> u32 {
    u32::try_from(state.site().node_count() * 2 / 5).unwrap_or(u32::MAX).max(1000)
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    /// To be given no new job.
    Silent(NodeId),
    TimedOut(NodeId),
}

/// A new leader starts with every node just heard.
#[derive(Default)]
pub struct Liveness {
    silent_ms: Vec<u64>,
    swept_ms: u64,
}

impl Liveness {
    pub fn heard(&mut self, node: NodeId) {
        if let Some(silent) = self.silent_ms.get_mut(node.index()) {
            *silent = 0;
        }
    }

    pub fn next_sweep_ms(&self) -> u64 {
        self.swept_ms + SWEEP_MS
    }

    /// `steady_ms` is a monotonic clock. Without a quorum the leader turns nodes away, so it blames none.
    pub fn sweep(&mut self, state: &State, steady_ms: u64, has_quorum: bool) -> Vec<Finding> {
        // A longer gap means that the leader itself was stalled.
        let witnessed = (steady_ms - self.swept_ms).min(2 * SWEEP_MS);
        self.swept_ms = steady_ms;
        self.silent_ms.resize(state.site().node_count(), 0);
        self.silent_ms
            .iter_mut()
            .for_each(|silent| *silent = if has_quorum { *silent + witnessed } else { 0 });

        let patience = 3 * u64::from(heartbeat_ms(state)) + 2000;
        let timeout = (u64::from(state.site().settings.node_timeout_s) * 1000).max(patience);
        let (mut findings, mut watched, mut missing) = (Vec::new(), 0, Vec::new());
        for (id, node) in state.nodes() {
            let silent = self.silent_ms[id.index()];
            if silent >= patience && node.responding {
                findings.push(Finding::Silent(id));
            }
            if node.down.is_none() && !node.incarnation.is_empty() {
                watched += 1;
                // Lower than `patience`, since nodes lost at once were last heard up to a heartbeat apart.
                missing.extend((silent >= patience / 2).then_some(id));
            }
        }
        let suspects_itself = missing.len() > 1 && 2 * missing.len() > watched;
        for id in missing {
            let Some(silent) = self.silent_ms.get_mut(id.index()) else { continue };
            if suspects_itself {
                // Once the doubt lifts, those still missing get a whole timeout.
                *silent = patience.min(*silent);
            } else if *silent >= timeout {
                findings.push(Finding::TimedOut(id));
            }
        }
        findings
    }
}
