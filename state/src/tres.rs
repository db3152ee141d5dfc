//! Trackable resources: what a job counts for against limits, and is billed for.

use berth_proto as pb;

use crate::{Job, PartitionId, Phase, Site};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tres {
    pub cpus: u64,
    pub memory_mb: u64,
    pub nodes: u64,
    /// Under Slurm's names: `gres/gpu`, `gres/gpu:a100`, `license/x`.
    pub named: Vec<(String, u64)>,
}

impl Tres {
    pub fn of_shares(shares: &[pb::Share]) -> Self {
        Self {
            cpus: shares.iter().map(|share| u64::from(share.cpus)).sum(),
            memory_mb: shares.iter().fold(0, |sum, share| sum.saturating_add(share.memory_mb)),
            nodes: shares.len() as u64,
            named: Vec::new(),
        }
    }

    /// By Slurm's name.
    pub fn get(&self, name: &str) -> u64 {
        match name {
            "cpu" => self.cpus,
            "mem" => self.memory_mb,
            "node" => self.nodes,
            _ => self.named.iter().find(|(own, _)| own == name).map_or(0, |&(_, count)| count),
        }
    }
}

impl Job {
    /// What the job counts for against limits on running jobs, and where.
    pub fn holds(&self, site: &Site) -> Option<(PartitionId, Tres)> {
        let name = self.partitions().first().filter(|_| self.phase() == Phase::Active)?;
        Some((site.partition_named(name)?.id, Tres::of_shares(&self.shares)))
    }
}
