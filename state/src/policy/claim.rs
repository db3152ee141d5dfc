//! Whose limits apply to a job.

use std::num::NonZeroU32;
use std::sync::Arc;

use berth_proto::{self as pb, LimitKind, QosFlag};

use super::Policy;
use super::amounts::{Amounts, MILLION, billing_millionths};
use super::ledger::Holder;
use super::rule::{Rule, Source};
use super::rules::{Association, Partition, Qos, ROOT, SeatId};
use crate::{Job, PartitionId, Site, Spec, Tres};

/// Jobs of one claimant that need the same resources are treated alike by all limits on running jobs. It
/// refers to the registry, so it is good only until the next change to that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claimant {
    pub uid: u32,
    seat: Option<SeatId>,
    qos: Option<Position>,
    /// Zero unless some limit weighs resources by time.
    pub(super) time_limit_s: u32,
}

/// Counted from one, so that an optional one takes four bytes in every entry of the queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Position(NonZeroU32);

impl Position {
    fn new(index: &usize) -> Option<Self> {
        NonZeroU32::new(u32::try_from(index + 1).ok()?).map(Self)
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A claimant in one partition.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub uid: u32,
    /// The position of the user's own association. A guest has none.
    pub own: Option<usize>,
    /// The user's own, or else the root account's.
    pub association: &'a Association,
    pub qos: Option<&'a Qos>,
    pub partition: &'a Partition,
    pub policy: &'a Policy,
}

impl Policy {
    pub fn claimant(&self, job: &Job) -> Claimant {
        self.claimant_for(&job.owner, &job.spec)
    }

    pub(super) fn claimant_for(&self, owner: &pb::User, spec: &Spec) -> Claimant {
        let seat = self.rules.users.get(&owner.name).and_then(|user| {
            user.seats.get(if spec.account.is_empty() { &user.default_account } else { &spec.account })
        });
        Claimant {
            uid: owner.uid,
            seat: seat.copied(),
            qos: self.rules.qos_named.get(&spec.qos).and_then(Position::new),
            time_limit_s: if self.rules.has_timed_limits { spec.time_limit_s } else { 0 },
        }
    }

    /// The id of the association that the job comes under today.
    pub fn association_id(&self, job: &Job, partition: PartitionId) -> Option<u32> {
        let claim = self.claim(self.claimant(job), partition)?;
        claim.own.map(|_| claim.association.id)
    }

    pub(super) fn qos_of(&self, claimant: Claimant) -> Option<(usize, &Qos)> {
        let at = claimant.qos?.index();
        Some((at, self.rules.qos.get(at)?))
    }

    pub(super) fn claim(&self, claimant: Claimant, partition: PartitionId) -> Option<Claim<'_>> {
        let own = claimant.seat.and_then(|seat| self.rules.seats.get(&seat)).and_then(|seat| {
            seat.by_partition.iter().find(|&&(id, _)| id == partition).map(|&(_, at)| at).or(seat.anywhere)
        });
        Some(Claim {
            uid: claimant.uid,
            own,
            association: self.rules.associations.get(own.unwrap_or(ROOT))?,
            qos: self.qos_of(claimant).map(|(_, qos)| qos),
            partition: self.rules.partitions.get(partition.0 as usize)?,
            policy: self,
        })
    }

    /// What a job with these resources is billed, in whole units.
    pub fn billing(&self, site: &Site, partition: PartitionId, tres: &Tres) -> u64 {
        let weights = self.rules.partitions.get(partition.0 as usize).map_or(&[][..], |p| &p.def.billing);
        u64::try_from(billing_millionths(weights, site.policy.bill_largest, tres) / MILLION).unwrap_or(0)
    }
}

impl<'a> Claim<'a> {
    pub fn has(&self, flag: QosFlag) -> bool {
        self.qos.is_some_and(|qos| qos.has(flag))
    }

    /// The partition's QOS and the job's, the stronger first.
    fn both_qos(&self) -> [Option<&'a Qos>; 2] {
        let of_partition = self.partition.qos.and_then(|at| self.policy.rules.qos.get(at));
        let of_partition = of_partition.filter(|qos| self.qos.is_none_or(|own| own.def.id != qos.def.id));
        match of_partition {
            Some(_) if !self.has(QosFlag::OverPartQos) => [of_partition, self.qos],
            _ => [self.qos, of_partition],
        }
    }

    /// The limits that apply, in Slurm's precedence: one that a QOS sets hides the same further down.
    pub fn limits(&self, site: &Site) -> impl Iterator<Item = &'a Arc<Rule>> + use<'a> {
        let [first, second] = self.both_qos().map(|qos| qos.map_or(&[][..], |qos| &qos.limits));
        let mut all = [first, second, &self.association.limits];
        if !site.policy.enforce_limits {
            all = [&[]; 3];
        }
        let sets = |rules: &[Arc<Rule>], rule: &Rule| rules.iter().any(|other| other.is_same_limit(rule));
        all[0]
            .iter()
            .chain(all[1].iter().filter(move |rule| !sets(first, rule)))
            .chain(all[2].iter().filter(move |rule| !sets(first, rule) && !sets(second, rule)))
    }

    fn account_id(&self) -> u32 {
        let above = self.association.parent.and_then(|at| self.policy.rules.associations.get(at));
        above.unwrap_or(self.association).id
    }

    /// Whose jobs a limit counts together.
    pub fn holder(&self, rule: &Rule) -> Holder {
        use LimitKind::*;
        match (rule.source, rule.kind) {
            (Source::Association(id), _) if rule.is_for_group() => Holder::Association(id),
            (Source::Association(_), _) if self.own.is_some() => Holder::Association(self.association.id),
            (Source::Association(_), _) => Holder::Guest(self.uid),
            (Source::Qos(id), _) if rule.is_for_group() => Holder::Qos(id),
            (Source::Qos(id), MaxJobsPerAccount | MaxSubmitPerAccount | MaxTresPerAccount) => {
                Holder::QosAccount(id, self.account_id())
            }
            (Source::Qos(id), _) => Holder::QosUser(id, self.uid),
        }
    }

    /// All that a job of this claim counts toward.
    pub fn holders(&self) -> Vec<Holder> {
        let chain = self.policy.rules.chain(self.own.unwrap_or(ROOT));
        let mut holders: Vec<_> = chain.map(|association| Holder::Association(association.id)).collect();
        holders.extend(self.own.is_none().then_some(Holder::Guest(self.uid)));
        for qos in self.both_qos().into_iter().flatten() {
            let id = qos.def.id;
            holders.push(Holder::Qos(id));
            if !qos.limits.is_empty() {
                holders.extend([Holder::QosUser(id, self.uid), Holder::QosAccount(id, self.account_id())]);
            }
        }
        holders
    }

    pub fn billing_millionths(&self, site: &Site, tres: &Tres) -> i128 {
        billing_millionths(&self.partition.def.billing, site.policy.bill_largest, tres)
    }

    /// What a job holds. Limits count its billing in whole units.
    pub fn held(&self, site: &Site, tres: &Tres) -> Amounts {
        Amounts::of(tres, self.billing_millionths(site, tres) / MILLION * MILLION)
    }

    /// Millionths of a resource, as they are charged.
    pub fn weighted(&self, millionths: i128) -> i128 {
        match self.qos.map_or(MILLION, |qos| qos.def.usage_factor_millionths.into()) {
            MILLION => millionths,
            factor => millionths.saturating_mul(factor) / MILLION,
        }
    }
}
