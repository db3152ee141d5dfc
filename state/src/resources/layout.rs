//! Choosing a job's nodes, and laying its tasks out on them.

use std::cmp::Reverse;

use berth_proto as pb;

use super::{Amount, Fit, Room, largest};
use crate::{NodeId, Site};

#[derive(Clone, Copy)]
struct Spot {
    node: NodeId,
    free: Amount,
    room: Room,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    nodes: u64,
    tasks: u64,
    gpus: u64,
}

impl Sum {
    fn add(&mut self, room: Room, nodes: u64) {
        self.nodes += nodes;
        self.tasks += u64::from(room.tasks) * nodes;
        self.gpus += u64::from(room.gpus) * nodes;
    }

    fn remove(&mut self, room: Room) {
        self.nodes -= 1;
        self.tasks -= u64::from(room.tasks);
        self.gpus -= u64::from(room.gpus);
    }

    fn holds(&self, fit: &Fit, nodes: u32) -> bool {
        self.nodes >= nodes.into()
            && self.tasks >= fit.shape.tasks.into()
            && self.gpus >= fit.shape.gpus.into()
    }
}

impl Fit {
    /// Lays the job out on its required nodes, whose free resources `required` gives, and then on
    /// `candidates`, the earlier the better.
    pub fn place(
        &self,
        site: &Site,
        required: impl Fn(NodeId) -> Amount,
        candidates: impl Iterator<Item = (NodeId, Amount)>,
    ) -> Option<Vec<pb::Share>> {
        let shape = &self.shape;
        let spot = |(node, free)| Some(Spot { node, free, room: self.room(site, node, free).ok()? });
        let named =
            shape.required.iter().map(|&node| spot((node, required(node)))).collect::<Option<Vec<_>>>()?;
        let mut others =
            candidates.filter(|(node, _)| shape.required.binary_search(node).is_err()).filter_map(spot);

        // Many scripts that ask for several tasks take it for granted that they share a node.
        let mut seen = Vec::new();
        while let Some(spot) = self.may_gather.then(|| others.next()).flatten() {
            if spot.room.tasks >= shape.tasks && spot.room.gpus >= shape.gpus {
                return self.lay_out(site, vec![spot]);
            }
            seen.push(spot);
        }
        let others = seen.into_iter().chain(others);
        let chosen = if shape.contiguous {
            self.choose_in_a_row(named.into_iter().chain(others).collect())
        } else if shape.quotas.is_empty() {
            self.choose(named, others)
        } else {
            self.choose_by_quota(site, named, others.collect())
        };
        self.lay_out(site, chosen?)
    }

    /// The first run of neighbours that holds the job, with as many of the nodes that it wants as any has.
    fn choose_in_a_row(&self, mut spots: Vec<Spot>) -> Option<Vec<Spot>> {
        let shape = &self.shape;
        spots.sort_unstable_by_key(|spot| spot.node);
        let run_of = |nodes: u32| {
            let (mut first, mut sum) = (0, Sum::default());
            for (last, spot) in spots.iter().enumerate() {
                if last > 0 && spots[last - 1].node.0 + 1 != spot.node.0 {
                    (first, sum) = (last, Sum::default());
                }
                sum.add(spot.room, 1);
                loop {
                    let (front, mut rest) = (spots[first], sum);
                    rest.remove(front.room);
                    let is_spare = rest.holds(self, nodes) && shape.required.first() != Some(&front.node);
                    if !is_spare && sum.nodes <= shape.max_nodes.into() {
                        break;
                    }
                    (first, sum) = (first + 1, rest);
                }
                let is_within = |node: &NodeId| (spots[first].node..=spot.node).contains(node);
                let ends = [shape.required.first(), shape.required.last()];
                if sum.holds(self, nodes) && ends.into_iter().flatten().all(is_within) {
                    return Some(spots[first..=last].to_vec());
                }
            }
            None
        };
        run_of(shape.min_nodes)?;
        run_of(largest(shape.min_nodes, shape.wanted_nodes, |nodes| run_of(nodes).is_some()))
    }

    /// Gives each counted feature nodes of its own, and then takes any others.
    fn choose_by_quota(&self, site: &Site, mut named: Vec<Spot>, mut others: Vec<Spot>) -> Option<Vec<Spot>> {
        let (shape, mut chosen) = (&self.shape, Vec::new());
        let has =
            |spot: &Spot, name: &String| site.node(spot.node).is_some_and(|def| def.features.contains(name));
        // A node that could serve several features is kept for last.
        others.sort_by_cached_key(|spot| {
            (shape.quotas.iter().filter(|(name, _)| has(spot, name)).count().max(1), Reverse(spot.room))
        });
        for (name, count) in &shape.quotas {
            let goal = chosen.len() + *count as usize;
            for spots in [&mut named, &mut others] {
                let missing = goal - chosen.len();
                chosen.extend(spots.extract_if(.., |spot| has(spot, name)).take(missing));
            }
            (chosen.len() == goal).then_some(())?;
        }
        chosen.append(&mut named);
        (chosen.len() <= shape.max_nodes as usize).then_some(())?;
        self.choose(chosen, others.into_iter())
    }

    /// Whether nodes with these rooms, roomiest first and each with its count, might hold the job. For one
    /// that counts both tasks and GPUs in all, each is tried apart.
    pub fn could_hold(&self, rooms: impl Iterator<Item = (Room, u32)> + Clone) -> bool {
        let best = |rooms: &mut dyn Iterator<Item = (Room, u32)>| {
            let mut sum = Sum::default();
            rooms.for_each(|(room, count)| {
                sum.add(room, u64::from(count).min(u64::from(self.shape.max_nodes) - sum.nodes))
            });
            sum
        };
        let mut sum = best(&mut rooms.clone());
        if self.shape.gpus != 0 {
            let mut by_tasks: Vec<_> = rooms.collect();
            by_tasks.sort_unstable_by_key(|(room, _)| Reverse(room.tasks));
            sum.tasks = best(&mut by_tasks.into_iter()).tasks;
        }
        sum.holds(self, self.shape.min_nodes)
    }

    /// Takes nodes until there are enough. With one too many, it drops the one that is missed least.
    fn choose(&self, mut chosen: Vec<Spot>, mut others: impl Iterator<Item = Spot>) -> Option<Vec<Spot>> {
        let (shape, required, mut sum) = (&self.shape, chosen.len(), Sum::default());
        chosen.iter().for_each(|spot| sum.add(spot.room, 1));
        while required < shape.max_nodes as usize && !sum.holds(self, shape.wanted_nodes) {
            let Some(spot) = others.next() else { break };
            chosen.push(spot);
            sum.add(spot.room, 1);
            if sum.nodes > shape.max_nodes.into() {
                let short =
                    |need: u32, have: u64, less: u32| u64::from(need).saturating_sub(have - u64::from(less));
                let loss = |room: Room| {
                    short(shape.tasks, sum.tasks, room.tasks) + short(shape.gpus, sum.gpus, room.gpus)
                };
                let at = (required..chosen.len())
                    .rev()
                    .min_by_key(|&at| (loss(chosen[at].room), chosen[at].room))?;
                sum.remove(chosen.swap_remove(at).room);
            }
        }
        sum.holds(self, shape.min_nodes).then_some(chosen)
    }

    /// A task and one of the job's GPUs on every node, and the rest in blocks.
    fn lay_out(&self, site: &Site, mut chosen: Vec<Spot>) -> Option<Vec<pb::Share>> {
        chosen.sort_unstable_by_key(|spot| spot.node);
        let nodes = u32::try_from(chosen.len()).ok()?;
        let mut spare_tasks =
            if self.shape.tasks == 0 { u64::MAX } else { (self.shape.tasks - nodes).into() };
        let mut spare_gpus = u64::from(self.shape.gpus.saturating_sub(nodes));
        let deal = |spare: &mut u64, room: u32| {
            let extra = u32::try_from(*spare).unwrap_or(u32::MAX).min(room.saturating_sub(1));
            *spare -= u64::from(extra);
            room.min(1) + extra
        };
        let shares = chosen.into_iter().map(|Spot { node, free, room }| {
            let part =
                Room { tasks: deal(&mut spare_tasks, room.tasks), gpus: deal(&mut spare_gpus, room.gpus) };
            Some(self.take(site, node, free, part).ok()?.to_share(node, part.tasks))
        });
        shares.collect()
    }

    /// The job on the partition's nodes, were they all idle.
    pub fn place_on_idle(&self, site: &Site) -> Option<Vec<pb::Share>> {
        let nodes = site.partition(self.shape.partition)?.nodes.iter();
        self.place(site, |node| site.capacity(node), nodes.map(|&node| (node, site.capacity(node))))
    }
}
