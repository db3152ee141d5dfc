//! Trackable resources: what a job counts for against limits, and is billed for.

use berth_proto as pb;

use crate::{Job, NodeId, PartitionId, Phase, Site};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tres {
    pub cpus: u64,
    pub memory_mb: u64,
    pub nodes: u64,
    /// Under Slurm's names: `gres/gpu`, `gres/gpu:a100`, `license/x`.
    pub named: Vec<(String, u64)>,
}

impl Tres {
    /// What a job has, or would have, with these shares.
    pub fn of_shares(site: &Site, shares: &[pb::Share], job: &Job) -> Self {
        let mut tres = Self { nodes: shares.len() as u64, ..Self::default() };
        for share in shares {
            tres.cpus += u64::from(share.cpus);
            tres.memory_mb = tres.memory_mb.saturating_add(share.memory_mb);
            let kinds = site.node(NodeId(share.node)).map_or(&[][..], |node| &node.gres);
            kinds
                .iter()
                .zip(&share.gres)
                .for_each(|(gres, &count)| tres.add_gres(&gres.name, &gres.r#type, count.into()));
        }
        job.resources()
            .licenses
            .iter()
            .for_each(|license| tres.add_license(&license.name, license.count.into()));
        tres
    }

    /// A resource with a type counts under its plain name too.
    pub fn add_gres(&mut self, name: &str, kind: &str, count: u64) {
        self.add(format!("gres/{name}"), count);
        if !kind.is_empty() {
            self.add(format!("gres/{name}:{kind}"), count);
        }
    }

    pub fn add_license(&mut self, name: &str, count: u64) {
        self.add(format!("license/{name}"), count);
    }

    fn add(&mut self, name: String, count: u64) {
        match self.named.binary_search_by(|(own, _)| own.cmp(&name)) {
            Ok(at) => self.named[at].1 = self.named[at].1.saturating_add(count),
            Err(at) if count != 0 => self.named.insert(at, (name, count)),
            Err(_) => {}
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
        let (name, shares) = match (self.phase(), &self.firm) {
            (Phase::Active, _) => (self.partitions().first()?, &self.shares[..]),
            (Phase::Pending, Some(firm)) => (&firm.partition, &firm.shares[..]),
            _ => return None,
        };
        Some((site.partition_named(name)?.id, Tres::of_shares(site, shares, self)))
    }
}
