//! Slurm's multifactor priority, from the configuration and the figures of the last recalculation.

use berth_proto::{self as pb, Enrolment};

use super::amounts::MILLION;
use super::claim::Claim;
use super::{Claimant, Policy};
use crate::{PartitionId, Site, Time, Tres};

/// A factor of 1.
pub const FACTOR_ONE: u64 = 1 << 30;

/// The parts of a priority before they are weighted, each from 0 to [`FACTOR_ONE`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Factors {
    pub association: u64,
    pub fair_share: u64,
    pub job_size: u64,
    pub partition: u64,
    pub qos: u64,
}

/// Rounded up, so that a weighted factor that is a whole number does not come out one less.
fn part(amount: u64, whole: u64) -> u64 {
    let shift = (u64::BITS - whole.leading_zeros()).saturating_sub(33);
    if whole == 0 { 0 } else { ((amount.min(whole) >> shift) * FACTOR_ONE).div_ceil(whole >> shift) }
}

impl Claim<'_> {
    fn fair_share(&self, site: &Site) -> u64 {
        let standing = &self.policy.standing;
        match self.own {
            Some(at) => standing.factors.get(at).map_or(0, |&factor| factor.into()),
            None if site.policy.enrolment() == Enrolment::WhereDefined => {
                standing.guests.get(&self.uid).map_or(FACTOR_ONE, |&factor| factor.into())
            }
            None => 0,
        }
    }

    fn factors(&self, site: &Site, weights: &pb::Multifactor, tres: &Tres) -> Factors {
        let rules = &self.policy.rules;
        let size = |amount, whole: u64| {
            part(if weights.favor_small { whole.saturating_sub(amount) } else { amount }, whole)
        };
        let of_top = |priority: u32, top: u32| part(priority.into(), top.into());
        Factors {
            association: of_top(self.association.priority.unwrap_or(0), rules.top_association_priority),
            fair_share: self.fair_share(site),
            job_size: (size(tres.nodes, rules.cluster.nodes) + size(tres.cpus, rules.cluster.cpus))
                .div_ceil(2),
            partition: of_top(self.partition.def.job_factor, rules.top_job_factor),
            qos: of_top(self.qos.map_or(0, |qos| qos.def.priority), rules.top_qos_priority),
        }
    }
}

impl Policy {
    pub fn factors(
        &self,
        site: &Site,
        claimant: Claimant,
        partition: PartitionId,
        tres: &Tres,
    ) -> Option<Factors> {
        Some(self.claim(claimant, partition)?.factors(site, site.policy.multifactor.as_ref()?, tres))
    }

    /// The job's part of what its partition has of one resource.
    pub fn tres_factor(&self, partition: PartitionId, tres: &Tres, name: &str) -> u64 {
        self.rules
            .partitions
            .get(partition.0 as usize)
            .map_or(0, |all| part(tres.get(name), all.total.get(name)))
    }

    pub fn age_factor(&self, site: &Site, eligible: Time) -> u64 {
        let Some(weights) = &site.policy.multifactor else { return 0 };
        part(self.standing.at.ms_since(eligible) / 1000, weights.max_age_s.into())
    }

    /// All of a job's priority but its age and its nice value.
    pub fn base_priority(&self, site: &Site, claimant: Claimant, partition: PartitionId, tres: &Tres) -> i64 {
        let Some(weights) = &site.policy.multifactor else { return 0 };
        let factors = self.factors(site, claimant, partition, tres).unwrap_or_default();
        let plain = [
            (weights.association, factors.association),
            (weights.fair_share, factors.fair_share),
            (weights.job_size, factors.job_size),
            (weights.partition, factors.partition),
            (weights.qos, factors.qos),
        ];
        let plain: i128 =
            plain.into_iter().map(|(weight, factor)| i128::from(u64::from(weight) * factor)).sum();
        let weigh = |weight: &pb::TresWeight| {
            i128::from(weight.millionths / MILLION as i64)
                * i128::from(self.tres_factor(partition, tres, &weight.tres))
        };
        let sum = plain + weights.tres.iter().map(weigh).sum::<i128>();
        i64::try_from(sum >> FACTOR_ONE.ilog2()).unwrap_or(0)
    }

    /// Never rises with `eligible`.
    pub fn age_priority(&self, site: &Site, eligible: Time) -> i64 {
        let weight = site.policy.multifactor.as_ref().map_or(0, |weights| weights.age);
        (u64::from(weight) * self.age_factor(site, eligible) / FACTOR_ONE).cast_signed()
    }

    /// Whether age has weight.
    pub fn ages(&self, site: &Site) -> bool {
        site.policy.multifactor.as_ref().is_some_and(|weights| weights.age != 0)
    }

    /// The priority of the claimant's QOS.
    pub fn qos_rank(&self, claimant: Claimant) -> u32 {
        self.qos_of(claimant).map_or(0, |(_, qos)| qos.def.priority)
    }
}
