//! Where a step's tasks go within their job, and which of its CPUs and GPUs they get.

use std::cmp::Reverse;

use berth_proto::{self as pb, Cause, Per, Refusal, memory};

use crate::{GPU, Job, NodeId, Site};

/// Slurm's default MaxTasksPerNode, which only bounds steps that overcommit.
const MAX_OVERCOMMIT: u32 = 512;

/// What no step has of each of a job's shares.
pub(crate) struct Free(Vec<pb::Share>);

impl Free {
    pub fn all_of(job: &Job) -> Self {
        Self(job.shares.to_vec())
    }

    pub fn left_in(job: &Job) -> Self {
        let mut free = Self::all_of(job);
        job.running_steps().for_each(|step| free.take(step));
        free
    }

    pub fn take(&mut self, step: &pb::Step) {
        let Some(spec) = step.spec.as_ref().filter(|spec| !spec.overlap) else { return };
        let owns_gpus = spec.resources.as_ref().and_then(gpu_request).is_some();
        for used in &step.shares {
            let at = self.0.binary_search_by_key(&used.node, |share| share.node);
            let Some(free) = at.ok().and_then(|at| self.0.get_mut(at)) else { continue };
            free.cpus = free.cpus.saturating_sub(used.cpus);
            free.cpu_mask.iter_mut().zip(&used.cpu_mask).for_each(|(free, used)| *free &= !used);
            free.memory_mb = free.memory_mb.saturating_sub(used.memory_mb);
            free.gpu_mask &= if owns_gpus { !used.gpu_mask } else { u64::MAX };
        }
    }
}

fn gpu_request(asked: &pb::Resources) -> Option<&pb::GresRequest> {
    asked.gres.iter().find(|gres| gres.name == GPU && gres.count > 0)
}

/// One of the job's nodes, as a step could use it.
struct Spot<'a> {
    whole: &'a pb::Share,
    free: &'a pb::Share,
    /// The free GPUs of the type asked for.
    gpus: u64,
    /// How many tasks fit.
    room: u32,
}

struct Wish<'a> {
    site: &'a Site,
    spec: &'a pb::StepSpec,
    asked: &'a pb::Resources,
    cpus_per_task: u32,
}

/// The step's shares, or what it lacks.
pub(crate) fn place(
    site: &Site,
    job: &Job,
    spec: &pb::StepSpec,
    free: &Free,
) -> Result<Vec<pb::Share>, Refusal> {
    let unset = pb::Resources::default();
    let asked = spec.resources.as_ref().unwrap_or(&unset);
    let wish = Wish { site, spec, asked, cpus_per_task: asked.cpus_per_task.max(1) };
    let sorted = |names| site.resolve(names).map(std::collections::BTreeSet::from_iter);
    let (required, excluded) = (sorted(&asked.required_nodes)?, sorted(&asked.excluded_nodes)?);
    let shares = job.shares.iter().zip(if spec.overlap { &job.shares[..] } else { &free.0 });
    let is_usable = |node| !excluded.contains(&node) && !job.has_lost(node);
    let offered = shares.skip(spec.relative as usize).filter(|(share, _)| is_usable(NodeId(share.node)));
    let mut spots: Vec<_> = offered.map(|(whole, free)| wish.spot(whole, free)).collect();
    spots.sort_by_key(|spot| !required.contains(&NodeId(spot.whole.node)));
    if spots.iter().filter(|spot| required.contains(&NodeId(spot.whole.node))).count() < required.len() {
        return Err(Refusal::new(Cause::NoSuchResources, "a node that the step names is not the job's"));
    }
    let (least, most) = wish.node_range(required.len(), spots.len());
    if least > spots.len() {
        let detail = format!("the step needs {least} nodes, and can have {} of the job's", spots.len());
        return Err(Refusal::new(Cause::NoSuchResources, detail));
    }
    let count = wish.enough(&spots, least, most).or_else(|| {
        spots.get_mut(required.len()..)?.sort_by_key(|spot| Reverse((spot.room, spot.gpus.count_ones())));
        wish.enough(&spots, least, most)
    });
    spots.truncate(count.ok_or_else(|| wish.lack(&spots))?);
    spots.sort_by_key(|spot| spot.whole.node);
    Ok(wish.share_out(&spots))
}

impl<'a> Wish<'a> {
    fn is_exact(&self) -> bool {
        self.spec.exact || self.asked.cpus_per_task > 0
    }

    fn spot(&self, whole: &'a pb::Share, free: &'a pb::Share) -> Spot<'a> {
        let mut spot = Spot { whole, free, gpus: free.gpu_mask & self.gpus_of_type(whole.node), room: 0 };
        spot.room = self.cpu_room(&spot).min(self.memory_room(&spot)).min(self.gpu_room(&spot));
        spot
    }

    fn gpus_of_type(&self, node: u32) -> u64 {
        let wanted = gpu_request(self.asked).map_or("", |gres| &gres.r#type);
        let kinds = self.site.node(NodeId(node)).into_iter().flat_map(|node| &node.gres);
        let each = kinds.filter(|gres| gres.name == GPU).flat_map(|gres| (0..gres.count).map(move |_| gres));
        let matching = (0..64).zip(each).filter(|(_, gres)| wanted.is_empty() || gres.r#type == wanted);
        matching.fold(0, |mask, (bit, _)| mask | 1 << bit)
    }

    fn cpu_room(&self, spot: &Spot) -> u32 {
        let room = match spot.free.cpus {
            cpus if !self.is_exact() && cpus < spot.whole.cpus => 0,
            cpus @ 1.. if self.spec.overcommit => cpus.max(MAX_OVERCOMMIT),
            cpus => cpus / self.cpus_per_task,
        };
        let sockets = self.site.node(NodeId(spot.whole.node)).map_or(1, |def| def.sockets.max(1));
        let bounds =
            [self.asked.tasks_per_node, self.asked.extras().tasks_per_socket.saturating_mul(sockets)];
        bounds.into_iter().filter(|&bound| bound != 0).fold(room, u32::min)
    }

    fn memory_room(&self, spot: &Spot) -> u32 {
        if !self.site.settings.memory_is_consumable {
            return u32::MAX;
        }
        let needs = |tasks| self.memory_mb(self.cpus(spot, tasks), self.gpu_count(tasks).unwrap_or(1));
        last_true(self.cpu_room(spot), |tasks| needs(tasks) <= spot.free.memory_mb)
    }

    fn gpu_room(&self, spot: &Spot) -> u32 {
        let has = spot.gpus.count_ones();
        match gpu_request(self.asked).map(|gres| (gres.per(), gres.count)) {
            Some((Per::Task, count)) => has / count,
            Some((Per::Node, count)) if has < count => 0,
            Some((Per::Job, _)) if has == 0 => 0,
            _ => u32::MAX,
        }
    }

    fn cpus(&self, spot: &Spot, tasks: u32) -> u32 {
        let needed = if self.is_exact() { tasks.saturating_mul(self.cpus_per_task) } else { u32::MAX };
        needed.min(spot.free.cpus)
    }

    /// The GPUs that a node with this many tasks gets, unless they are counted for the whole step.
    fn gpu_count(&self, tasks: u32) -> Option<u32> {
        gpu_request(self.asked).and_then(|gres| match gres.per() {
            Per::Node => Some(gres.count),
            Per::Task => Some(gres.count.saturating_mul(tasks)),
            Per::Job => None,
        })
    }

    /// Zero for a step that shares its job's memory.
    fn memory_mb(&self, cpus: u32, gpus: u32) -> u64 {
        match self.asked.memory.and_then(|memory| memory.kind) {
            Some(memory::Kind::PerNodeMb(mb)) => mb,
            Some(memory::Kind::PerCpuMb(mb)) => mb.saturating_mul(cpus.into()),
            Some(memory::Kind::PerGpuMb(mb)) => mb.saturating_mul(gpus.into()),
            None => 0,
        }
    }

    fn step_gpus(&self) -> u32 {
        gpu_request(self.asked).filter(|gres| gres.per() == Per::Job).map_or(0, |gres| gres.count)
    }

    /// The fewest and the most nodes. Of a range, a step takes as many as it can use.
    fn node_range(&self, required: usize, offered: usize) -> (usize, usize) {
        let pb::Resources { min_nodes, max_nodes, tasks, .. } = *self.asked;
        let by_default = if max_nodes > 0 || (tasks == 0 && required == 0) { offered } else { 1 };
        let least = (min_nodes as usize).max(required).max(by_default).max(1);
        let bounds = [max_nodes, tasks, self.step_gpus()].into_iter().filter(|&bound| bound > 0);
        let most = bounds.min().map_or(offered, |bound| bound as usize);
        (least.min(most.max(required).max(1)), most.max(required))
    }

    fn least_tasks_per_node(&self) -> u32 {
        if self.asked.tasks == 0 { self.asked.tasks_per_node.max(1) } else { 1 }
    }

    /// How many of the first spots hold the step.
    fn enough(&self, spots: &[Spot], least: usize, most: usize) -> Option<usize> {
        let (mut tasks, mut gpus) = (0_u32, 0_u32);
        let usable = spots.iter().take(most).take_while(|spot| spot.room >= self.least_tasks_per_node());
        (1..).zip(usable).find_map(|(count, spot)| {
            (tasks, gpus) = (tasks.saturating_add(spot.room), gpus + spot.gpus.count_ones());
            (count >= least && tasks >= self.asked.tasks && gpus >= self.step_gpus()).then_some(count)
        })
    }

    fn lack(&self, spots: &[Spot]) -> Refusal {
        let is_bound_by =
            |room: fn(&Self, &Spot) -> u32| spots.iter().any(|spot| room(self, spot) < self.cpu_room(spot));
        let total = |of: fn(&Spot) -> u64| spots.iter().map(of).sum::<u64>();
        let gpus = total(|spot| spot.gpus.count_ones().into());
        let (cause, has) = if is_bound_by(Self::gpu_room) || gpus < self.step_gpus().into() {
            (Cause::InvalidGres, format!("{gpus} such GPUs"))
        } else if is_bound_by(Self::memory_room) {
            (Cause::StepMemory, format!("{} MB", total(|spot| spot.whole.memory_mb)))
        } else {
            (Cause::StepCpus, format!("{} CPUs", total(|spot| spot.whole.cpus.into())))
        };
        Refusal::new(cause, format!("the job has {has} on {} nodes", spots.len()))
    }

    fn share_out(&self, spots: &[Spot]) -> Vec<pb::Share> {
        let as_the_job = spots.iter().all(|spot| (1..=spot.room).contains(&spot.whole.tasks))
            && spots.iter().map(|spot| u64::from(spot.whole.tasks)).sum::<u64>()
                == u64::from(self.asked.tasks);
        let tasks = match self.asked.tasks {
            0 => vec![self.least_tasks_per_node(); spots.len()],
            _ if as_the_job => spots.iter().map(|spot| spot.whole.tasks).collect(),
            tasks => deal(tasks, spots.iter().map(|spot| spot.room).collect()),
        };
        let dealt = deal(self.step_gpus(), spots.iter().map(|spot| spot.gpus.count_ones()).collect());
        let share = |((spot, tasks), dealt): ((&Spot, u32), u32)| {
            let gpu_mask = match gpu_request(self.asked) {
                Some(_) => lowest_gpus(spot.gpus, self.gpu_count(tasks).unwrap_or(dealt)),
                None if self.spec.without_gpus => 0,
                None => spot.whole.gpu_mask,
            };
            let cpus = self.cpus(spot, tasks);
            pb::Share {
                node: spot.whole.node,
                cpus,
                tasks,
                memory_mb: self.memory_mb(cpus, gpu_mask.count_ones()),
                cpu_mask: lowest_bits(&spot.free.cpu_mask, cpus),
                gpu_mask,
                ..pb::Share::default()
            }
        };
        spots.iter().zip(tasks).zip(dealt).map(share).collect()
    }
}

/// The highest number up to `most` that `holds`, which is true up to some point; or zero.
fn last_true(most: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        (low, high) = if holds(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}

/// Deals `total` out one at a time, in turn, to those that still have room.
fn deal(total: u32, rooms: Vec<u32>) -> Vec<u32> {
    let after = |rounds: u32| rooms.iter().map(|&room| u64::from(room.min(rounds))).sum::<u64>();
    let rounds = last_true(total, |rounds| after(rounds) <= total.into());
    let mut left = u64::from(total) - after(rounds);
    let part = |room: u32| {
        let extra = room > rounds && left > 0;
        left -= u64::from(extra);
        room.min(rounds) + u32::from(extra)
    };
    rooms.into_iter().map(part).collect()
}

fn lowest_bits(mask: &[u8], mut count: u32) -> Vec<u8> {
    let keep = |&byte: &u8| {
        let kept = (0..8).map(|bit| byte & 1 << bit).filter(|&bit| bit != 0).take(count as usize).sum::<u8>();
        count -= kept.count_ones();
        kept
    };
    mask.iter().map(keep).collect()
}

fn lowest_gpus(mask: u64, count: u32) -> u64 {
    lowest_bits(&mask.to_le_bytes(), count).try_into().map_or(0, u64::from_le_bytes)
}
