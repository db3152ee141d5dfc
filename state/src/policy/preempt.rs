//! Who may preempt whom.

use berth_proto::{PreemptMode, PreemptType};

use super::{Claimant, Policy};
use crate::{PartitionId, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preemption {
    /// Otherwise the victim is cancelled, as it also is if it may not be requeued.
    pub requeue: bool,
    /// How long the victim may still run.
    pub grace_s: u32,
}

impl Policy {
    pub fn preempts_at_all(&self, site: &Site) -> bool {
        site.policy.preempt_type() != PreemptType::None
    }

    /// Whether a job of `by` could preempt any job at all.
    pub fn could_preempt(&self, site: &Site, by: Claimant, partition: PartitionId) -> bool {
        match site.policy.preempt_type() {
            PreemptType::None => false,
            PreemptType::Partition => site
                .partitions()
                .iter()
                .any(|other| self.preemption(site, (by, partition), (by, other.id)).is_some()),
            PreemptType::Qos => self.qos_of(by).is_some_and(|(_, qos)| !qos.preempts.is_empty()),
        }
    }

    /// How a job of `by` may preempt one of `victim`, if it may.
    pub fn preemption(
        &self,
        site: &Site,
        by: (Claimant, PartitionId),
        victim: (Claimant, PartitionId),
    ) -> Option<Preemption> {
        let (own_mode, grace_s) = match site.policy.preempt_type() {
            PreemptType::None => return None,
            PreemptType::Partition => {
                let tier = |id| site.partition(id).map(|partition| partition.def.priority_tier);
                let def = &self
                    .rules
                    .partitions
                    .get(victim.1.0 as usize)
                    .filter(|_| tier(by.1) > tier(victim.1))?
                    .def;
                (def.preempt_mode.map(|_| def.preempt_mode()), def.grace_s)
            }
            PreemptType::Qos => {
                let (_, strong) = self.qos_of(by.0)?;
                let (_, weak) = self.qos_of(victim.0).filter(|(at, _)| strong.preempts.contains(at))?;
                (Some(weak.def.preempt_mode()).filter(|&mode| mode != PreemptMode::Off), weak.def.grace_s)
            }
        };
        let mode = own_mode.unwrap_or(site.policy.preempt_mode());
        (mode != PreemptMode::Off).then_some(Preemption { requeue: mode == PreemptMode::Requeue, grace_s })
    }
}
