//! Passes messages between the PMI and PMIx servers of a step's nodes.

use std::collections::HashMap;

use berth_proto::{Exchange, Topic};

/// PMIx's status for data that does not exist.
const NOT_FOUND: i32 = -46;

#[derive(Default)]
pub struct Hub {
    /// By topic and key: how many nodes have entered each fence, and all that they brought.
    fences: HashMap<(i32, Vec<u8>), (usize, Vec<u8>)>,
}

impl Hub {
    /// Takes an exchange from one of `count` nodes. Returns what to send, and to which of them.
    pub fn route(
        &mut self,
        from: u32,
        exchange: Exchange,
        count: u32,
        is_live: impl Fn(u32) -> bool,
    ) -> Option<(Vec<u32>, Exchange)> {
        let to = if exchange.nodes.is_empty() { (0..count).collect() } else { exchange.nodes.clone() };
        match exchange.topic() {
            Topic::PmixRequest if !to.iter().copied().all(is_live) => Some((
                vec![from],
                Exchange { topic: Topic::PmixAnswer.into(), status: NOT_FOUND, ..exchange },
            )),
            Topic::PmixRequest | Topic::PmixAnswer => Some((to, Exchange { nodes: vec![from], ..exchange })),
            Topic::PmiFence | Topic::PmixFence => {
                let key = (exchange.topic, exchange.key.clone());
                let (entered, data) = self.fences.entry(key.clone()).or_default();
                *entered += 1;
                data.extend(&exchange.data);
                (*entered >= to.len()).then_some(())?;
                Some((to, Exchange { data: self.fences.remove(&key)?.1, ..exchange }))
            }
        }
    }
}
