//! What a job asks for and what it holds, as listings show them.

use berth_proto::{self as pb, Per, memory};
use berth_state::{GPU, NodeId, Partition, Shape, Tres};

use super::{JobRow, Value};
use crate::hostlist;
use crate::values::{format_indexes, gres_name};

/// `gpu:a100:2(IDX:0-1)`.
fn gres_of_share(def: &pb::NodeDef, share: &pb::Share) -> String {
    let mut gpus = (0..u64::BITS).filter(|bit| share.gpu_mask >> bit & 1 == 1);
    let held = def.gres.iter().zip(&share.gres).filter(|&(_, &count)| count > 0);
    let one = |(gres, &count): (&pb::Gres, &u32)| {
        let indexes = (gres.name == GPU)
            .then(|| format!("(IDX:{})", format_indexes(gpus.by_ref().take(count as usize))));
        format!("{}:{count}{}", gres_name(&gres.name, &gres.r#type), indexes.unwrap_or_default())
    };
    held.map(one).collect::<Vec<_>>().join(",")
}

impl<'a> JobRow<'a> {
    pub(super) fn partition(&self) -> Option<&'a Partition> {
        self.context.state.site().partition_named(self.partitions.first()?)
    }

    /// `None` if the site no longer has the job's partition, nodes or licences.
    fn shape(&self) -> Option<Shape> {
        Shape::new(self.context.state.site(), self.partition()?, self.job.resources()).ok()
    }

    pub(super) fn asked_nodes(&self) -> u64 {
        self.shape().map_or(1, |shape| shape.min_nodes).into()
    }

    pub(super) fn asked_cpus(&self) -> u64 {
        self.shape().map_or(1, |shape| shape.least_tres(self.context.state.site()).cpus)
    }

    pub(super) fn cpus_per_task(&self) -> u64 {
        self.job.resources().cpus_per_task.max(1).into()
    }

    pub(super) fn memory(&self) -> Option<memory::Kind> {
        self.job.resources().memory?.kind
    }

    pub(super) fn asked(&self) -> Tres {
        let site = self.context.state.site();
        let mut tres = self.shape().map(|shape| shape.least_tres(site)).unwrap_or_default();
        // The amount then depends on the node.
        if tres.memory_mb == 0 {
            let first = self.partition().and_then(|partition| partition.nodes.first());
            tres.memory_mb = match self.memory() {
                Some(_) if self.job.shares.is_empty() => {
                    first.map_or(0, |&id| site.capacity(id).memory_mb.saturating_mul(tres.nodes))
                }
                _ => self.job.shares.iter().fold(0, |sum, share| share.memory_mb.saturating_add(sum)),
            };
        }
        tres
    }

    pub(super) fn allocated(&self) -> Option<Tres> {
        let (site, shares) = (self.context.state.site(), &self.job.shares);
        (!shares.is_empty()).then(|| Tres::of_shares(site, shares, self.job))
    }

    /// What the job has or had, its billing, and for how many seconds.
    pub fn allocation(&self) -> Option<(Tres, u64, u64)> {
        let tres = self.allocated()?;
        let billing = self.billing(&tres);
        Some((tres, billing, self.elapsed()))
    }

    /// By the partition's weights.
    fn billing(&self, tres: &Tres) -> u64 {
        let state = self.context.state;
        self.partition().map_or(tres.cpus, |own| state.policy().billing(state.site(), own.id, tres))
    }

    pub(super) fn billed(&self, tres: Tres) -> Value<'a> {
        let billing = self.billing(&tres);
        Value::tres(tres, billing)
    }

    /// What a step has. Licences are the job's alone.
    pub(super) fn in_batch(&self) -> Tres {
        let mut tres = Tres::of_shares(self.context.state.site(), self.step_shares(), self.job);
        tres.named.retain(|(name, _)| name.starts_with("gres/"));
        tres
    }

    pub(super) fn cpus(&self) -> u64 {
        match &self.job.shares[..] {
            [] => self.asked_cpus(),
            shares => shares.iter().map(|share| u64::from(share.cpus)).sum(),
        }
    }

    /// For a job that has not started, at least as many as its CPUs need.
    pub(super) fn node_count(&self) -> u64 {
        let asked = self.job.resources();
        // The default listing asks this of every job, and most have one task.
        let is_small =
            asked.tasks.max(asked.min_nodes) <= 1 && asked.gres.is_empty() && asked.required_nodes.is_empty();
        if is_small || !self.job.shares.is_empty() {
            return self.job.shares.len().max(1) as u64;
        }
        let Some(shape) = self.shape() else { return 1 };
        let cpus = u64::from(shape.least_tasks()) * u64::from(shape.cpus_per_task);
        cpus.div_ceil(self.context.most_cpus(shape.partition).into()).max(shape.min_nodes.into())
    }

    pub(super) fn max_nodes(&self) -> u64 {
        let asked = if self.job.shares.is_empty() { self.job.resources().max_nodes } else { 0 };
        self.node_count().max(asked.into())
    }

    pub(super) fn node_range(&self) -> Value<'a> {
        if self.job.shares.is_empty() && self.job.resources().min_nodes > 0 {
            return Value::text(format!("{}-{}", self.node_count(), self.max_nodes()));
        }
        Value::number(self.node_count())
    }

    pub(super) fn task_count(&self) -> u64 {
        match self.job.shares.iter().map(|share| u64::from(share.tasks)).sum() {
            0 => self.shape().map_or(1, |shape| shape.least_tasks()).into(),
            placed => placed,
        }
    }

    /// The nodes of the job's firm reservation.
    pub(super) fn planned_nodes(&self) -> Value<'a> {
        let shares = self.job.firm.as_ref().map_or(&[][..], |firm| &firm.shares);
        Value::hosts(shares.iter().map(|share| self.node_name(NodeId(share.node))))
    }

    /// The job's CPUs, memory and generic resources on each node. Neighbours that agree are named together.
    pub(super) fn placement(&self) -> Value<'a> {
        let describe = |share: &'a pb::Share| {
            let bits = (0..).zip(&share.cpu_mask).flat_map(|(i, byte)| {
                (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| 8 * i + bit)
            });
            let gres =
                self.context.state.site().node(NodeId(share.node)).map(|def| gres_of_share(def, share));
            let held = format!(
                "CPU_IDs={} Mem={} GRES={}",
                format_indexes(bits),
                share.memory_mb,
                gres.unwrap_or_default()
            );
            (self.node_name(NodeId(share.node)), held)
        };
        let all: Vec<_> = self.job.shares.iter().map(describe).collect();
        let alike = all.chunk_by(|one, other| one.1 == other.1);
        let line = |nodes: &[(&str, String)]| {
            format!("Nodes={} {}", hostlist::compress(nodes.iter().map(|node| node.0)), nodes[0].1)
        };
        Value::filled(alike.map(line).collect::<Vec<_>>().join(" "))
    }

    pub(super) fn sharing(&self) -> &'static str {
        match self.job.resources() {
            asked if asked.exclusive || self.partition().is_some_and(|own| own.def.exclusive) => "NO",
            asked if asked.exclusive_user => "USER",
            _ => "OK",
        }
    }

    pub(super) fn threads_per_core(&self) -> String {
        Some(self.job.resources().threads_per_core)
            .filter(|&count| count != 0)
            .map_or("*".into(), |count| count.to_string())
    }

    /// `gres:gpu:a100:2`.
    pub(super) fn gres_per(&self, per: Per) -> Value<'a> {
        let wanted = self.job.resources().gres.iter().filter(|gres| gres.per() == per);
        let one =
            |gres: &pb::GresRequest| format!("gres:{}:{}", gres_name(&gres.name, &gres.r#type), gres.count);
        Value::filled(wanted.map(one).collect::<Vec<_>>().join(","))
    }

    pub(super) fn per_gpu(amount: u64) -> Value<'a> {
        if amount == 0 { Value::Absent } else { Value::text(format!("gres:{GPU}:{amount}")) }
    }
}
