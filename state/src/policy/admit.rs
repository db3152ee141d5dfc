//! The policy's part in admission, and the rights that the registry gives.

use berth_proto::{self as pb, Cause, Enrolment, LimitKind, QosFlag, Refusal};

use super::claim::Claim;
use super::{Block, DEFAULT_QOS, Policy};
use crate::{Job, Partition, Reason, Site, Spec, Tres};

fn refusal(block: Block) -> Refusal {
    let cause = match block.reason {
        Reason::InvalidAccount | Reason::AccountNotAllowed => Cause::InvalidAccount,
        Reason::InvalidQOS | Reason::QOSNotAllowed => Cause::InvalidQos,
        Reason::PartitionNodeLimit => Cause::NodeCount,
        Reason::PartitionTimeLimit => Cause::TimeLimit,
        word => return Refusal::new(Cause::OverLimit, format!("{}: {block}", word.as_str())),
    };
    Refusal::new(cause, block.to_string())
}

impl Policy {
    fn claim_for(&self, owner: &pb::User, spec: &Spec, partition: &Partition) -> Option<Claim<'_>> {
        self.claim(self.claimant_for(owner, spec), partition.id)
    }

    /// Fills in the account, the QOS and the time limit that a job leaves open. As in Slurm, a name that
    /// is wrong but not enforced gives way to the default.
    pub(crate) fn fill_in(&self, site: &Site, owner: &pb::User, spec: &mut Spec, partition: &Partition) {
        spec.account.make_ascii_lowercase();
        spec.qos.make_ascii_lowercase();
        if let Some(user) = self.rules.users.get(&owner.name) {
            let is_ignored =
                site.policy.enrolment() == Enrolment::Never && !user.seats.contains_key(&spec.account);
            if spec.account.is_empty() || is_ignored && !user.default_account.is_empty() {
                spec.account = user.default_account.clone();
            }
        }
        if !site.policy.enforce_qos && !self.rules.qos_named.contains_key(&spec.qos) {
            spec.qos.clear();
        }
        if let Some(claim) = self.claim_for(owner, spec, partition).filter(|_| spec.qos.is_empty()) {
            let (default, all) = (&claim.association.default_qos, &claim.association.qos);
            let chosen =
                if default.is_empty() { all.first().filter(|_| all.len() == 1) } else { Some(default) };
            spec.qos = chosen.map_or(DEFAULT_QOS, String::as_str).into();
        }
        if let Some(claim) = self.claim_for(owner, spec, partition).filter(|_| spec.time_limit_s == 0) {
            let wall = claim.limits(site).find(|rule| rule.kind == LimitKind::MaxWall && rule.value != 0);
            let wall_s = wall.and_then(|rule| u32::try_from(rule.value.saturating_mul(60)).ok());
            let default_s = partition.def.default_time_s.unwrap_or(partition.def.max_time_s);
            spec.time_limit_s = default_s.min(wall_s.unwrap_or(pb::UNLIMITED));
        }
    }

    /// Whether a job that needs at least `tres` may be submitted to a partition.
    pub(crate) fn admit(
        &self,
        site: &Site,
        owner: &pb::User,
        spec: &Spec,
        partition: &Partition,
        tres: &Tres,
    ) -> Result<(), Refusal> {
        let Some(claim) = self.claim_for(owner, spec, partition) else { return Ok(()) };
        let denies = site.policy.deny_on_limit || claim.has(QosFlag::DenyOnLimit);
        let of_partition =
            || claim.entry_block(partition, spec).or_else(|| claim.size_block(partition, spec, tres));
        claim
            .identity_block(site, owner, spec)
            .or_else(|| site.settings.enforce_partition_limits.then(of_partition)?)
            .or_else(|| denies.then(|| claim.lone_block(site, tres, spec.time_limit_s))?)
            .map_or(Ok(()), |block| Err(refusal(block)))
    }

    /// Whether the limits on submitted jobs leave room for `count` more. `moved` is where they are now.
    pub(crate) fn admit_count(
        &self,
        site: &Site,
        owner: &pb::User,
        spec: &Spec,
        count: u64,
        moved: Option<&Job>,
    ) -> Result<(), Refusal> {
        let partition = spec.partitions.first().and_then(|name| site.partition_named(name));
        let partition = partition.filter(|_| self.rules.has_submit_limits);
        let Some(claim) = partition.and_then(|partition| self.claim_for(owner, spec, partition)) else {
            return Ok(());
        };
        let counted = moved.map_or_else(Vec::new, |job| self.submitted_under(site, job));
        for rule in claim.limits(site).filter(|rule| rule.is_on_submissions()) {
            let holder = claim.holder(rule);
            let used = self.ledger.submitted(holder);
            if !counted.contains(&holder) && used.saturating_add(count) > rule.value {
                return Err(refusal(claim.block(rule, used, count)));
            }
        }
        Ok(())
    }

    pub(crate) fn level_of(&self, user: &str) -> pb::AdminLevel {
        self.rules.users.get(user).map_or(pb::AdminLevel::None, |user| user.level)
    }

    /// A user's default account, and their default QOS in `account`, or in that one if it is empty.
    pub fn defaults_of(&self, user: &str, account: &str) -> (&str, &str) {
        let Some(user) = self.rules.users.get(user) else { return ("", "") };
        let seat = user.seats.get(if account.is_empty() { user.default_account.as_str() } else { account });
        let at = seat.and_then(|seat| self.rules.seats.get(seat)?.anywhere);
        (&user.default_account, at.map_or("", |at| &self.rules.associations[at].default_qos))
    }

    /// The accounts that a user is in, with all those above them.
    pub(crate) fn accounts_over(&self, user: &str) -> std::collections::BTreeSet<String> {
        let rules = &self.rules;
        let own = rules.users.get(user).into_iter().flat_map(|user| user.seats.keys());
        let upward = |name| {
            std::iter::successors(rules.accounts.get(name).copied(), |&at| rules.associations[at].parent)
        };
        own.flat_map(upward).map(|at| rules.registry.associations[at].account.clone()).collect()
    }

    /// The accounts that a user coordinates, with all those beneath them.
    pub fn coordinated_by(&self, user: &str) -> Vec<String> {
        let rules = &self.rules;
        let Some(user) = rules.users.get(user).filter(|user| !user.coordinates.is_empty()) else {
            return Vec::new();
        };
        let tops =
            user.coordinates.iter().filter_map(|name| rules.associations.get(*rules.accounts.get(name)?));
        let tops: Vec<_> = tops.map(|top| top.id).collect();
        let is_beneath = |at: usize| rules.chain(at).any(|above| tops.contains(&above.id));
        rules.accounts.iter().filter(|&(_, &at)| is_beneath(at)).map(|(name, _)| name.clone()).collect()
    }
}

impl Partition {
    /// AllowGroups and RootOnly. A job is never let into the queue of a partition that these close to it.
    pub(crate) fn admit_user(&self, owner: &pb::User) -> Result<(), Refusal> {
        let Some(def) = self.def.policy.as_ref().filter(|_| owner.uid != 0) else { return Ok(()) };
        let name = &self.def.name;
        if def.root_only {
            return Err(Refusal::new(Cause::Denied, format!("only root may use partition {name}")));
        }
        let is_member = |group: &pb::Group| group.gid == owner.gid || owner.groups.contains(&group.gid);
        if def.allow_groups.is_empty() || def.allow_groups.iter().any(is_member) {
            return Ok(());
        }
        let groups: Vec<_> = def.allow_groups.iter().map(|group| group.name.as_str()).collect();
        Err(Refusal::new(Cause::GroupDenied, format!("partition {name} is for groups {}", groups.join(", "))))
    }
}
