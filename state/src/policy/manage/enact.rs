//! New rules take effect. Only the jobs that they treat differently are counted and queued anew, so a change
//! to one account costs little more in a long queue than in a short one.

use std::collections::{BTreeSet, HashMap};
use std::hint::black_box;
use std::sync::Arc;

use crate::policy::Policy;
use crate::policy::amounts::Amounts;
use crate::policy::ledger::Holder;
use crate::policy::rules::{Qos, ROOT, Rules, Seat, User};
use crate::{Job, Site, State, warmed};

/// Compares all that decides a job's line, whether it is shut out, and what it counts toward. Shares and
/// priorities are no part of that.
struct Difference<'a> {
    old: &'a Rules,
    new: &'a Rules,
}

impl<'a> Difference<'a> {
    fn spares_association(&self, old: usize, new: usize) -> bool {
        let terms = |rules: &'a Rules, at| rules.chain(at).map(|each| (each.id, &each.qos, &each.limits));
        terms(self.old, old).eq(terms(self.new, new))
    }

    fn spares_seat(&self, old: &Seat, new: &Seat) -> bool {
        let all = |seat: &Seat| {
            let own = seat.by_partition.iter().map(|&(partition, at)| (Some(partition), at));
            Vec::from_iter(own.chain(seat.anywhere.map(|at| (None, at))))
        };
        let (old, new) = (all(old), all(new));
        old.len() == new.len()
            && old.iter().zip(new).all(|(old, new)| old.0 == new.0 && self.spares_association(old.1, new.1))
    }

    fn spares_user(&self, name: &str) -> bool {
        let terms = |user: &'a User| (&user.default_account, &user.seats);
        let user = self.old.users.get(name);
        let mut seats = user.into_iter().flat_map(|user| user.seats.values());
        user.map(terms) == self.new.users.get(name).map(terms)
            && seats.all(|id| {
                let both = self.old.seats.get(id).zip(self.new.seats.get(id));
                both.is_some_and(|(old, new)| self.spares_seat(old, new))
            })
    }

    fn spares_qos(&self, old: Option<usize>, new: Option<usize>) -> bool {
        let terms = |qos: &'a Qos| (qos.def.id, &qos.def.flags, qos.def.usage_factor_millionths, &qos.limits);
        old == new && old.is_none_or(|at| self.old.qos.get(at).map(terms) == self.new.qos.get(at).map(terms))
    }

    fn changed_qos(&self) -> BTreeSet<&'a String> {
        let (old, new) = (&self.old.qos_named, &self.new.qos_named);
        let is_changed = |name: &&String| !self.spares_qos(old.get(*name).copied(), new.get(*name).copied());
        old.keys().chain(new.keys()).filter(is_changed).collect()
    }

    /// That an account exists can shut out a job whose owner is not in it.
    fn accounts_come_or_gone(&self) -> BTreeSet<&'a String> {
        let (old, new) = (&self.old.accounts, &self.new.accounts);
        old.keys()
            .chain(new.keys())
            .filter(|&name| old.contains_key(name) != new.contains_key(name))
            .collect()
    }

    fn changed_partitions(&self, before: &'a Site, after: &Site) -> BTreeSet<&'a String> {
        let defs = before.partitions().iter().zip(after.partitions());
        let both = defs.zip(self.old.partitions.iter().zip(&self.new.partitions));
        both.filter(|((before, after), (old, new))| {
            before.def.max_time_s != after.def.max_time_s || old != new || !self.spares_qos(old.qos, new.qos)
        })
        .map(|((before, _), _)| &before.def.name)
        .collect()
    }
}

impl State {
    /// After a change to the nodes' hardware.
    pub(crate) fn follow_site(&mut self) {
        let rules = Rules::new(self.policy.registry().clone(), &self.site);
        self.enact_on(None, self.site.clone(), rules.into(), &[]);
    }

    /// The site differs only in what `scontrol update partition` sets.
    pub(crate) fn change_partitions(&mut self, site: Site) {
        let rules = Rules::new(self.policy.registry().clone(), &site);
        self.enact(site.at_version(self.version()).into(), rules, &[]);
    }

    pub(super) fn enact(&mut self, site: Arc<Site>, rules: Rules, reset: &[Holder]) {
        let (rules, plain) = (Arc::new(rules), cfg!(debug_assertions).then(|| self.clone()));
        self.enact_on(self.concerned(&site, &rules), site.clone(), rules.clone(), reset);
        if let Some(mut plain) = plain {
            plain.enact_on(None, site, rules, reset);
            assert!(plain == *self, "new rules have passed over a job that they concern");
        }
    }

    /// `None` if it is quicker to start afresh than to take each of them out.
    fn concerned(&self, site: &Site, new: &Rules) -> Option<Vec<Arc<Job>>> {
        let difference = Difference { old: &self.policy.rules, new };
        let kinds = |rules: &Rules| (rules.has_submit_limits, rules.has_timed_limits);
        (kinds(difference.old) == kinds(new) && difference.spares_association(ROOT, ROOT)).then_some(())?;
        let (qos, accounts) = (difference.changed_qos(), difference.accounts_come_or_gone());
        let partitions = difference.changed_partitions(&self.site, site);
        let is_by_terms = !(qos.is_empty() && accounts.is_empty() && partitions.is_empty());
        let mut users = difference.old.users.keys().chain(new.users.keys());
        if !is_by_terms && new.users.len() < self.jobs.len() && users.all(|name| difference.spares_user(name))
        {
            return Some(Vec::new());
        }
        // A user's jobs share one copy of their owner.
        let mut spared = HashMap::new();
        let is_concerned = |job: &&Arc<Job>| {
            !*spared.entry(Arc::as_ptr(&job.owner)).or_insert_with(|| difference.spares_user(&job.owner.name))
                || is_by_terms
                    && (qos.contains(&job.spec.qos)
                        || accounts.contains(&job.spec.account)
                        || job.partitions().iter().any(|name| partitions.contains(name)))
        };
        let most = (self.jobs.len() / 8).max(100);
        let warm =
            |job: &Arc<Job>| _ = black_box((Arc::as_ptr(&job.owner), is_by_terms && job.spec.nice == 0));
        let found = warmed(self.jobs(), warm).filter(is_concerned).take(most + 1);
        Some(Vec::from_iter(found.cloned())).filter(|jobs| jobs.len() <= most)
    }

    /// `None` is on every job.
    fn enact_on(
        &mut self,
        jobs: Option<Vec<Arc<Job>>>,
        site: Arc<Site>,
        rules: Arc<Rules>,
        reset: &[Holder],
    ) {
        for job in jobs.iter().flatten() {
            self.unqueue(job);
            self.policy.update(&self.site, Some(job), None);
        }
        if jobs.is_none() {
            self.policy.ledger.keep_only_usage(self.policy.now);
        }
        self.site = site;
        self.policy.adopt(rules, reset);
        let all = jobs.is_none().then(|| self.jobs.values());
        for job in jobs.iter().flatten().chain(all.into_iter().flatten()) {
            self.policy.update(&self.site, None, Some(job));
        }
        self.policy.recalculate(&self.site);
        let Some(jobs) = jobs else { return self.rebuild_queues() };
        self.reprioritize();
        jobs.iter().for_each(|job| self.queue_again(job));
    }
}

impl Policy {
    /// Takes new rules. The ledger must count no job that they treat otherwise than the old ones.
    fn adopt(&mut self, rules: Arc<Rules>, reset: &[Holder]) {
        let (old, now) = (std::mem::replace(&mut self.rules, rules), self.now);
        let (new, ledger) = (&self.rules, &mut self.ledger);
        let reset: BTreeSet<_> = reset.iter().collect();
        // From the bottom up, so that what is reset or moved leaves each account above it once.
        for &at in old.tree_order.iter().rev() {
            let (def, holder) =
                (&old.registry.associations[at], Holder::Association(old.associations[at].id));
            let moved = new.accounts.get(&def.account).filter(|_| def.user.is_empty()).copied();
            let moved = moved.filter(|&to| new.registry.associations[to].parent != def.parent);
            if moved.is_none() && !reset.contains(&holder) {
                continue;
            }
            let usage = ledger.meter(holder).map_or_else(Amounts::default, |meter| meter.usage(now));
            old.chain(at).for_each(|each| ledger.add_usage(Holder::Association(each.id), &usage, -1));
            for each in moved.filter(|_| !reset.contains(&holder)).into_iter().flat_map(|to| new.chain(to)) {
                ledger.add_usage(Holder::Association(each.id), &usage, 1);
            }
        }
        let kept = new.holders();
        ledger.map_usage(now, |holder, usage| {
            let stays =
                matches!(holder, Holder::Guest(_)) || kept.contains(&holder) && !reset.contains(&holder);
            if stays { usage } else { Amounts::default() }
        });
    }
}
