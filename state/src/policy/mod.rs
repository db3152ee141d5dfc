//! Who may run what, and who goes first.
//!
//! The registry (accounts, users, associations and QOS) is stored. `Rules` is the registry and the site
//! with every name resolved and all that is inherited filled in, made anew at each change. The ledger
//! holds what each association and QOS uses, and `Standing` the fair shares at the last recalculation.

mod admit;
mod amounts;
mod block;
mod claim;
mod decay;
mod fair_tree;
mod ledger;
mod limits;
mod manage;
mod preempt;
mod priority;
mod record;
mod rule;
mod rules;
mod view;

use std::sync::Arc;

use berth_proto as pb;

pub use block::Block;
pub use claim::Claimant;
pub use manage::{Wanted, selects};
pub use preempt::Preemption;
pub use priority::{FACTOR_ONE, Factors};
pub use rules::{DEFAULT_QOS, ROOT_ACCOUNT};
pub use view::{AssociationView, ShareView};

use crate::{Job, Partition, PartitionId, Phase, Shape, Site, State, Time, Tres};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    rules: Arc<rules::Rules>,
    standing: Arc<fair_tree::Standing>,
    ledger: ledger::Ledger,
    /// The state's time.
    now: Time,
    /// Never in a replicated state.
    is_frozen: bool,
}

impl Policy {
    pub fn registry(&self) -> &pb::Registry {
        &self.rules.registry
    }

    /// Whether any association or QOS has a limit.
    pub(crate) fn has_limits(&self) -> bool {
        self.rules.has_limits
    }

    /// Whether an account is `above`, or lies beneath it.
    pub(crate) fn is_within(&self, account: &str, above: &str) -> bool {
        let id = |name| self.rules.accounts.get(name).copied();
        let ids = id(account).zip(id(above).and_then(|at| self.rules.associations.get(at)));
        account == above
            || ids.is_some_and(|(own, above)| self.rules.chain(own).any(|each| each.id == above.id))
    }

    pub(crate) fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    pub(crate) fn next_recalculation(&self, site: &Site) -> Option<Time> {
        // Usage that is only reported need not decay in steps of less than a percent.
        let pb::SitePolicy { period_s, half_life_s, .. } = site.policy;
        let step_s = if self.usage_decides(site) { period_s } else { period_s.max(half_life_s / 100) };
        (period_s != 0 && !self.is_frozen).then(|| self.standing.at.plus_s(step_s))
    }

    fn usage_decides(&self, site: &Site) -> bool {
        site.policy.multifactor.is_some() || self.rules.has_budgets
    }

    /// Lets usage decay, and freezes the figures that priorities come from.
    pub(crate) fn recalculate(&mut self, site: &Site) {
        self.decay(site);
        self.standing = Arc::new(self.standing(site));
    }
}

impl State {
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// For a copy that is run forward: priorities and usage are recalculated no more.
    pub fn freeze_priorities(&mut self) {
        self.policy.is_frozen = true;
    }

    /// With no job to rank or to charge, a recalculation can wait for whatever command comes next.
    pub(crate) fn policy_wake(&self) -> Option<Time> {
        let matters = self.policy.usage_decides(&self.site);
        self.policy.next_recalculation(&self.site).filter(|_| matters && self.unfinished != 0)
    }

    /// Gives a new cluster its root account and its default QOS.
    pub(crate) fn found_policy(&mut self) {
        self.policy.rules = Arc::new(rules::Rules::new(rules::founding_registry(), &self.site));
        self.policy.recalculate(&self.site);
    }

    /// The least that a pending job would hold in a partition.
    pub fn least_tres(&self, job: &Job, partition: &Partition) -> Option<Tres> {
        let shape = Shape::all(&self.site, partition, &job.spec, job.owner.uid).ok()?.into_iter().next()?;
        Some(self.queues.fit(&self.site, shape).least_tres.clone())
    }

    /// What the policy has against starting a pending job now, with these resources.
    pub fn block(&self, job: &Job, partition: PartitionId, tres: &Tres) -> Option<Block> {
        let (site, policy) = (self.site(), self.policy());
        let beside_others = || policy.start_block(site, policy.claimant(job), partition, tres, Some(job));
        policy.job_block(site, job, partition, tres).or_else(beside_others)
    }

    /// The jobs, running or with a firm reservation, that use up the limit behind a block, by ascending id.
    pub fn jobs_behind(&self, block: &Block) -> Vec<&Arc<Job>> {
        let Some(holder) = block.holder() else { return Vec::new() };
        let counts = |job: &&Arc<Job>| self.policy.held_under(&self.site, job, holder).is_some();
        let mut jobs: Vec<_> = self.in_phase(Phase::Active).chain(self.firm_jobs()).filter(counts).collect();
        jobs.sort_unstable_by_key(|job| job.id);
        jobs
    }
}
