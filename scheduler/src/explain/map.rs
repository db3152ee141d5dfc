//! The figures of `berth free` for each node, to be drawn.

use std::collections::BTreeMap;

use berth_proto::{self as pb, answer::Figures};
use berth_slurm::text::printable;
use berth_state::{NodeId, Partition};

use super::idle::{Tally, Yardstick, home_of};
use super::{Explainer, answer};

impl Explainer<'_> {
    pub fn map(&self, only: Option<&Partition>) -> pb::Answer {
        let site = self.state.site();
        let mut homes = BTreeMap::<_, Vec<NodeId>>::new();
        for (id, _) in site.nodes().filter(|&(id, _)| only.is_none_or(|partition| partition.contains(id))) {
            homes.entry(only.or_else(|| home_of(site, id)).map(|home| home.id)).or_default().push(id);
        }
        let mut homes = Vec::from_iter(homes);
        homes.sort_by_key(|(_, nodes)| nodes.first().copied());
        let areas =
            homes.iter().map(|(home, nodes)| self.area(home.and_then(|id| site.partition(id)), nodes));
        answer(Vec::new(), Figures::Map(pb::NodeMap { areas: areas.collect() }))
    }

    fn area(&self, partition: Option<&Partition>, nodes: &[NodeId]) -> pb::MapArea {
        let (state, site) = (self.state, self.state.site());
        let yardstick = partition.and_then(|partition| Yardstick::new(state, partition));
        let measure = yardstick.as_ref().and_then(|stick| Some((stick, stick.view(self.now)?)));
        let node = |&id: &NodeId| {
            let mut tally = Tally::default();
            match &measure {
                Some((yardstick, view)) => yardstick.count(view, id, &mut tally),
                None => tally = Tally::out_of_reach(site, id),
            }
            let outage = state.node(id).filter(|node| !node.takes_jobs()).map(|_| self.outage(id));
            let outage = printable(&outage.unwrap_or_default()).into_owned();
            pb::MapNode { name: site.node_name(id).into(), cpus: Some(tally.figures()), outage }
        };
        let partition = partition.map(|partition| partition.def.name.clone()).unwrap_or_default();
        pb::MapArea { partition, nodes: nodes.iter().map(node).collect() }
    }
}
