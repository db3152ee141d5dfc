//! What a job needs of a partition's nodes, and how its tasks are laid out on them.
//!
//! Jobs of one shape fit in exactly the same places, so one miss dismisses them all.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use berth_proto::{self as pb, Cause, Refusal, memory};

use crate::{Amount, NodeId, Partition, PartitionId, Site, Tres};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub partition: PartitionId,
    pub min_nodes: u32,
    /// The job takes more nodes than its minimum, up to this many, if they are free.
    wanted_nodes: u32,
    max_nodes: u32,
    /// In all. Zero if every node simply gets `max_tasks_per_node`.
    tasks: u32,
    max_tasks_per_node: u32,
    pub cpus_per_task: u32,
    memory: Memory,
    exclusive: bool,
    pub required: Vec<NodeId>,
    excluded: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Memory {
    PerNode(u64),
    PerCpu(u64),
    All,
    /// The same part of the node's memory as of its CPUs.
    Proportional,
}

impl Shape {
    pub fn new(site: &Site, partition: &Partition, asked: &pb::Resources) -> Result<Self, Refusal> {
        let (required, excluded) =
            (site.resolve(&asked.required_nodes)?, site.resolve(&asked.excluded_nodes)?);
        let needed_for_tasks =
            if asked.tasks_per_node == 0 { 0 } else { asked.tasks.div_ceil(asked.tasks_per_node) };
        let named = u32::try_from(required.len()).unwrap_or(u32::MAX);
        let min_nodes = asked.min_nodes.max(named).max(needed_for_tasks).max(1);
        let asked_max = asked.max_nodes.max(asked.min_nodes);
        if asked_max != 0 && min_nodes > asked_max {
            let detail =
                format!("the job allows {asked_max} nodes, but its node list or tasks need {min_nodes}");
            return Err(Refusal::new(Cause::InvalidRequest, detail));
        }
        if asked.tasks != 0 && asked.tasks < min_nodes {
            let detail = format!("{} tasks cannot use {min_nodes} nodes", asked.tasks);
            return Err(Refusal::new(Cause::InvalidRequest, detail));
        }
        let (max_nodes, max_tasks_per_node) = match (asked.tasks, asked_max, asked.tasks_per_node) {
            (0, _, per_node) => (asked_max.max(min_nodes), per_node.max(1)),
            (tasks, 0, 0) => (tasks, tasks),
            (_, 0, per_node) => (min_nodes, per_node),
            (tasks, max, 0) => (max.min(tasks), tasks),
            (tasks, max, per_node) => (max.min(tasks), per_node),
        };
        Ok(Self {
            partition: partition.id,
            min_nodes,
            wanted_nodes: if asked_max == 0 { min_nodes } else { max_nodes },
            max_nodes,
            tasks: asked.tasks,
            max_tasks_per_node,
            cpus_per_task: asked.cpus_per_task.max(1),
            memory: match asked.memory.and_then(|memory| memory.kind) {
                Some(memory::Kind::PerNodeMb(0) | memory::Kind::PerCpuMb(0)) => Memory::All,
                Some(memory::Kind::PerNodeMb(mb)) => Memory::PerNode(mb),
                Some(memory::Kind::PerCpuMb(mb)) => Memory::PerCpu(mb),
                None => Memory::Proportional,
            },
            exclusive: asked.exclusive,
            required,
            excluded,
        })
    }

    /// The least that a job of this shape holds, wherever it runs.
    pub fn least_tres(&self) -> Tres {
        let nodes = u64::from(self.min_nodes);
        let tasks =
            if self.tasks == 0 { nodes * u64::from(self.max_tasks_per_node) } else { self.tasks.into() };
        let cpus = tasks.saturating_mul(self.cpus_per_task.into());
        let memory_mb = match self.memory {
            Memory::PerNode(mb) => mb.saturating_mul(nodes),
            Memory::PerCpu(mb) => mb.saturating_mul(cpus),
            Memory::All | Memory::Proportional => 0,
        };
        Tres { cpus, memory_mb, nodes, named: Vec::new() }
    }

    /// Lays the job out on its required nodes and then on `candidates`, earliest first.
    pub fn place(
        &self,
        site: &Site,
        candidates: impl Iterator<Item = NodeId>,
        free: impl Fn(NodeId) -> Amount,
    ) -> Option<Vec<pb::Share>> {
        let partition = site.partition(self.partition)?;
        let room = |node| {
            let usable = partition.contains(node) && self.excluded.binary_search(&node).is_err();
            let tasks = if usable { self.tasks_that_fit(site.capacity(node), free(node)) } else { 0 };
            (tasks > 0).then_some((node, tasks))
        };
        let required = self.required.iter().map(|&node| room(node)).collect::<Option<Vec<_>>>()?;
        let others = candidates.filter(|node| self.required.binary_search(node).is_err()).filter_map(room);
        let mut chosen = self.choose(required, others)?;
        chosen.sort_unstable();

        // One task on every node, and the rest in blocks.
        let mut spare = if self.tasks == 0 { u64::MAX } else { u64::from(self.tasks) - chosen.len() as u64 };
        let shares = chosen.into_iter().map(|(node, room)| {
            let extra = u32::try_from(spare).unwrap_or(u32::MAX).min(room - 1);
            spare -= u64::from(extra);
            self.share(node, site.capacity(node), extra + 1)
        });
        Some(shares.collect())
    }

    /// Takes nodes until there are enough. At the most nodes allowed, a roomier one replaces the tightest.
    fn choose(
        &self,
        mut chosen: Vec<(NodeId, u32)>,
        mut others: impl Iterator<Item = (NodeId, u32)>,
    ) -> Option<Vec<(NodeId, u32)>> {
        let mut room: u64 = chosen.iter().map(|&(_, tasks)| u64::from(tasks)).sum();
        let mut optional = BinaryHeap::new();
        while chosen.len() + optional.len() < self.wanted_nodes as usize || room < u64::from(self.tasks) {
            let Some((node, tasks)) = others.next() else { break };
            optional.push((Reverse(tasks), node));
            room += u64::from(tasks);
            if chosen.len() + optional.len() > self.max_nodes as usize {
                room -= optional.pop().map_or(0, |(Reverse(tasks), _)| u64::from(tasks));
            }
        }
        chosen.extend(optional.into_iter().map(|(Reverse(tasks), node)| (node, tasks)));
        (chosen.len() >= self.min_nodes as usize && room >= u64::from(self.tasks)).then_some(chosen)
    }

    fn tasks_that_fit(&self, total: Amount, free: Amount) -> u32 {
        if self.exclusive && free != total {
            return 0;
        }
        let cpus_with_memory = |per_cpu: u64| free.memory_mb.checked_div(per_cpu).unwrap_or(u64::MAX);
        let by_memory = match self.memory {
            Memory::PerNode(mb) if mb > free.memory_mb => 0,
            Memory::All if free.memory_mb < total.memory_mb => 0,
            Memory::PerNode(_) | Memory::All => u64::MAX,
            Memory::PerCpu(mb) => cpus_with_memory(mb),
            Memory::Proportional => cpus_with_memory(total.memory_mb / u64::from(total.cpus.max(1))),
        };
        let cpus = free.cpus.min(u32::try_from(by_memory).unwrap_or(u32::MAX));
        let tasks = (cpus / self.cpus_per_task).min(self.max_tasks_per_node);
        if self.tasks == 0 && tasks < self.max_tasks_per_node { 0 } else { tasks }
    }

    fn share(&self, node: NodeId, total: Amount, tasks: u32) -> pb::Share {
        let cpus = if self.exclusive { total.cpus } else { tasks * self.cpus_per_task };
        let memory_mb = match self.memory {
            Memory::PerNode(mb) => mb,
            Memory::All => total.memory_mb,
            Memory::PerCpu(mb) => mb.saturating_mul(cpus.into()).min(total.memory_mb),
            Memory::Proportional => total.memory_mb / u64::from(total.cpus.max(1)) * u64::from(cpus),
        };
        pb::Share { node: node.0, cpus, memory_mb, tasks }
    }
}
