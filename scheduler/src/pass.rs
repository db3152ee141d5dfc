//! One pass over the queues, in priority order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use berth_proto as pb;
use berth_state::{State, Tres};

/// The state that a pass reads, and where its decisions go.
pub trait Ledger {
    fn state(&self) -> &State;

    /// Applies a decision, so that the next one sees it. False ends the pass.
    fn start(&mut self, start: pb::Start) -> bool;
}

/// Starts every job that fits, best first. One miss dismisses all the jobs of a shape.
pub fn schedule(ledger: &mut impl Ledger) {
    if ledger.state().open_nodes().next().is_none() {
        return;
    }
    let heads = ledger.state().queues().heads();
    let mut heads: BinaryHeap<_> = heads.map(|(shape, rank)| Reverse((rank, shape.clone()))).collect();
    while let Some(Reverse((rank, shape))) = heads.pop() {
        let state = ledger.state();
        if state.queues().head(&shape) == Some(rank) {
            let Some(partition) = state.site().partition(shape.partition).filter(|p| p.starts_jobs()) else {
                continue;
            };
            let Some(shares) = shape.place(state.site(), state.open_nodes(), |node| state.free_on(node))
            else {
                continue;
            };
            let tres = Tres::of_shares(&shares);
            if state.job(rank.job).is_none_or(|job| state.block(job, partition.id, &tres).is_some()) {
                continue;
            }
            if !ledger.start(pb::Start { job: rank.job.0, partition: partition.def.name.clone(), shares }) {
                return;
            }
        }
        heads.extend(ledger.state().queues().head(&shape).map(|next| Reverse((next, shape))));
    }
}
