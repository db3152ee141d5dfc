//! A shape held against a site's nodes: what it takes of one, and what it lacks there.
//!
//! Placing a job and explaining its wait both go through [`Fit::room`], so they cannot disagree.

use super::shape::Memory;
use super::{Amount, GPU, GRES_KINDS, Shape, Sharing, features};
use crate::site::threads_per_cpu_core;
use crate::{NodeId, Site, Tres};

/// Why a node has no room for a job. The first that applies is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    /// Outside the partition, excluded, or without the features.
    Unsuitable,
    /// The job wants the whole node, and some of it is taken.
    Exclusive,
    Cpu,
    Memory,
    Gres,
}

/// The most of a job that a node can take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room {
    /// Of those that the job asks for in all.
    pub gpus: u32,
    pub tasks: u32,
}

/// The shape on one class of nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct OnClass {
    threads: u32,
    /// For each need, a bit for each of the node's generic resources that serves it.
    slots: [u8; GRES_KINDS],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    pub shape: Shape,
    pub least_tres: Tres,
    /// `None` for a class that is unsuitable.
    classes: Vec<Option<OnClass>>,
    /// A node with less room than this is no use, however large the job's other nodes are.
    least: Room,
    /// Whether some node could take the whole job, where it may also spread over several.
    pub(super) may_gather: bool,
    whole_cores: bool,
}

/// The largest value up to `most` that passes, given that `least` does and that none passes above one that fails.
pub fn largest(mut least: u32, mut most: u32, passes: impl Fn(u32) -> bool) -> u32 {
    let mut guess = most;
    while least < most {
        if passes(guess) {
            least = guess
        } else {
            most = guess - 1
        }
        guess = least + (most - least).div_ceil(2);
    }
    least
}

impl Fit {
    pub fn new(site: &Site, shape: Shape) -> Self {
        let (mut most_cpus, mut most_gpus) = (0, 0);
        let partition = site.partition(shape.partition);
        let on_class = |(class, node): (usize, &berth_proto::NodeDef)| {
            let has_features =
                features::holds(&shape.features, &mut |name| node.features.iter().any(|f| f == name));
            let has_layout = node.threads_per_core.max(1) >= shape.threads_per_core
                && node.sockets.max(1) >= shape.sockets
                && node.cores_per_socket.max(1) >= shape.cores_per_socket
                && node.tmp_disk_mb >= shape.tmp_mb;
            (partition?.has_class(class) && has_features == Ok(true) && has_layout).then_some(())?;
            let mut slots = [0; GRES_KINDS];
            for (need, slots) in shape.gres.iter().zip(&mut slots) {
                let serving = node.gres.iter().enumerate().filter(|(_, gres)| need.matches(gres));
                *slots = serving.fold(0, |bits, (slot, _)| bits | 1 << slot);
            }
            most_cpus = node.cpus.max(most_cpus);
            most_gpus = node
                .gres
                .iter()
                .filter(|gres| gres.name == GPU)
                .map(|gres| gres.count)
                .sum::<u64>()
                .max(most_gpus);
            Some(OnClass { threads: threads_per_cpu_core(node), slots })
        };
        let classes = site.classes().enumerate().map(on_class).collect();
        let most = Room {
            tasks: (most_cpus / shape.cpus_per_task).min(shape.max_tasks_per_node),
            gpus: u32::try_from(most_gpus).unwrap_or(u32::MAX),
        };
        let left_over = |all: u32, each: u32| all.saturating_sub(each.saturating_mul(shape.max_nodes - 1));
        let least = Room {
            tasks: if shape.tasks == 0 {
                shape.max_tasks_per_node
            } else {
                left_over(shape.tasks, most.tasks).max(1)
            },
            gpus: left_over(shape.gpus, most.gpus).max(shape.gpus.min(1)),
        };
        let may_spread = shape.wanted_nodes == 1 && shape.max_nodes > 1 && shape.takes_any_node();
        let mut fit = Self {
            least_tres: shape.least_tres(site),
            classes,
            least,
            may_gather: may_spread && most.tasks >= shape.tasks && most.gpus >= shape.gpus,
            whole_cores: site.settings.whole_cores,
            shape,
        };
        // Whole cores, whole nodes and memory that follows the CPUs all count against limits too.
        let taken = site
            .class_nodes()
            .iter()
            .filter_map(|&node| fit.take(site, node, site.capacity(node), least).ok());
        let (each, tres) = (taken.reduce(Amount::least).unwrap_or_default(), &mut fit.least_tres);
        let nodes_for = |all: u32, each: u32| all.div_ceil(each.max(1)).min(fit.shape.max_nodes);
        tres.nodes = tres
            .nodes
            .max(nodes_for(fit.shape.tasks, most.tasks).max(nodes_for(fit.shape.gpus, most.gpus)).into());
        tres.cpus = tres.cpus.max(u64::from(each.cpus) * tres.nodes);
        tres.memory_mb = tres.memory_mb.max(each.memory_mb.saturating_mul(tres.nodes));
        fit
    }

    /// The least of the job that any of its nodes gets.
    pub fn least(&self) -> Room {
        self.least
    }

    /// A node with fewer free CPUs has no room.
    pub fn least_cpus(&self) -> u32 {
        self.least.tasks.saturating_mul(self.shape.cpus_per_task)
    }

    /// The same job, kept to that many nodes, which must be no fewer than its minimum.
    pub fn on_at_most(&self, site: &Site, nodes: u32) -> Self {
        Self::new(
            site,
            Shape {
                wanted_nodes: self.shape.wanted_nodes.min(nodes),
                max_nodes: nodes,
                ..self.shape.clone()
            },
        )
    }

    /// Whether the node could ever run part of the job.
    pub fn suits(&self, site: &Site, node: NodeId) -> bool {
        self.take(site, node, site.capacity(node), self.least).is_ok()
    }

    #[inline]
    pub fn room(&self, site: &Site, node: NodeId, free: Amount) -> Result<Room, Lack> {
        let (shape, least) = (&self.shape, self.least);
        self.take(site, node, free, least)?;
        let fits = |tasks, gpus| self.take(site, node, free, Room { gpus, tasks }).is_ok();
        let gpus = largest(least.gpus, shape.gpus, |gpus| fits(least.tasks, gpus));
        let most_tasks = shape.max_tasks_per_node.min(free.cpus / shape.cpus_per_task);
        Ok(Room { gpus, tasks: largest(least.tasks, most_tasks, |tasks| fits(tasks, gpus)) })
    }

    /// What that part of the job takes out of `free`.
    #[inline]
    pub fn take(&self, site: &Site, node: NodeId, free: Amount, part: Room) -> Result<Amount, Lack> {
        let (shape, hardware) = (&self.shape, site.hardware(node).ok_or(Lack::Unsuitable)?);
        let class = self.classes.get(hardware.class).copied().flatten();
        let class = class.filter(|_| shape.excluded.binary_search(&node).is_err()).ok_or(Lack::Unsuitable)?;
        let (total, is_whole) = (hardware.total, shape.sharing == Sharing::Nobody);
        if is_whole && free.cpus < total.cpus {
            return Err(Lack::Exclusive);
        }
        if shape.tasks_per_socket != 0 {
            let sockets = site.node(node).map_or(1, |def| def.sockets.max(1));
            (part.tasks.div_ceil(sockets) <= shape.tasks_per_socket).then_some(()).ok_or(Lack::Cpu)?;
        }
        let on_node = |need: &super::shape::GresNeed| need.on_node(part.tasks, part.gpus);
        let gpus: u64 =
            shape.gres.iter().filter(|need| need.name == GPU).map(|need| u64::from(on_node(need))).sum();
        let asked = (u64::from(part.tasks) * u64::from(shape.cpus_per_task))
            .max(gpus.saturating_mul(shape.cpus_per_gpu.into()))
            .max(shape.min_cpus.into());
        let (cpus, usable) = self.round_to_cores(asked, part.tasks, class.threads.into());
        let memory_for = |cpus: u64| match shape.memory {
            Memory::PerNode(mb) => mb,
            Memory::PerCpu(mb) => mb.saturating_mul(cpus),
            Memory::PerGpu(mb) => mb.saturating_mul(gpus),
            Memory::All => total.memory_mb,
            Memory::Proportional => {
                (total.memory_mb / u64::from(total.cpus)).saturating_mul(cpus).min(self.cap(cpus))
            }
        };
        let memory_mb = memory_for(usable);
        // As in Slurm, a job pays for memory over the cap with more CPUs.
        let cpus = match (shape.most_memory, shape.memory) {
            (Some(Memory::PerCpu(most)), Memory::PerCpu(mb)) => cpus.saturating_mul(mb.div_ceil(most)),
            (Some(Memory::PerCpu(most)), _) => {
                cpus.max(self.round_to_cores(memory_mb.div_ceil(most), part.tasks, class.threads.into()).0)
            }
            _ => cpus,
        };
        let cpus = u32::try_from(cpus).ok().filter(|&cpus| cpus <= free.cpus).ok_or(Lack::Cpu)?;
        let mut taken = Amount { cpus, memory_mb, gres: [0; GRES_KINDS] };
        if memory_mb > free.memory_mb.min(self.cap(cpus.into())) {
            return Err(Lack::Memory);
        }
        for (need, slots) in shape.gres.iter().zip(class.slots) {
            let mut missing = on_node(need);
            for slot in (0..GRES_KINDS).filter(|slot| slots >> slot & 1 == 1) {
                let found = missing.min(free.gres[slot] - taken.gres[slot]);
                taken.gres[slot] += found;
                missing -= found;
            }
            if missing > 0 {
                return Err(Lack::Gres);
            }
        }
        let whole = |cpus| memory_for(cpus).min(free.memory_mb).min(self.cap(cpus));
        Ok(if is_whole { Amount { memory_mb: whole(total.cpus.into()), ..free } } else { taken })
    }

    /// The most memory that the partition allows with that many CPUs of one node.
    #[inline]
    fn cap(&self, cpus: u64) -> u64 {
        match self.shape.most_memory {
            Some(Memory::PerCpu(mb)) => mb.saturating_mul(cpus),
            Some(Memory::PerNode(mb)) => mb,
            _ => u64::MAX,
        }
    }

    /// The CPUs that a job occupies to have `asked` of them, and how many of those it may use.
    #[inline]
    fn round_to_cores(&self, asked: u64, tasks: u32, threads: u64) -> (u64, u64) {
        let tasks_per_core = self.shape.tasks_per_core;
        let per_core = match u64::from(self.shape.threads_per_core) {
            fewer if (1..threads).contains(&fewer) => fewer,
            _ if threads > 1 && (self.whole_cores || tasks_per_core != 0) => threads,
            _ => return (asked, asked),
        };
        let for_tasks = if tasks_per_core == 0 { 0 } else { tasks.div_ceil(tasks_per_core) };
        let cores = asked.div_ceil(per_core).max(for_tasks.into());
        (cores.saturating_mul(threads), cores.saturating_mul(per_core))
    }
}
