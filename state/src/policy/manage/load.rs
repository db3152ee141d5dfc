//! `sacctmgr load`: a whole file of associations, or of their usage, in one pass.

use std::collections::BTreeMap;

use berth_proto::{self as pb, Entity, Refusal};

use super::accounts::{edit_association, names_only};
use super::check::{self, MAX_ASSOCIATIONS};
use super::qos::{edit_qos, new_qos};
use super::{Holder, MAX_LIMITS, ROOT_ACCOUNT, Rules, invalid, set};
use crate::access::Actor;
use crate::policy::Policy;
use crate::policy::amounts::Amounts;
use crate::policy::amounts::{MILLION, Resource};
use crate::{Site, State};

/// An association's account, user and partition.
type Key = [String; 3];

fn key(def: &pb::Association) -> Key {
    [&def.account, &def.user, &def.partition].map(Clone::clone)
}

/// A registry as it grows, and where each name is in it.
struct Loader<'a> {
    site: &'a Site,
    registry: pb::Registry,
    accounts: BTreeMap<String, usize>,
    users: BTreeMap<String, usize>,
    associations: BTreeMap<Key, usize>,
    done: pb::Managed,
}

impl<'a> Loader<'a> {
    fn new(site: &'a Site, registry: pb::Registry) -> Self {
        Self {
            site,
            accounts: registry.accounts.iter().map(|each| each.name.clone()).zip(0..).collect(),
            users: registry.users.iter().map(|each| each.name.clone()).zip(0..).collect(),
            associations: registry.associations.iter().map(key).zip(0..).collect(),
            done: pb::Managed { cluster: site.name().into(), ..Default::default() },
            registry,
        }
    }

    fn add(&mut self, item: &pb::LoadItem) -> Result<(), String> {
        let (name, parent, edits) = (&item.name, &item.parent, item.edits.clone().unwrap_or_default());
        if edits.limits.len() > MAX_LIMITS || self.associations.len() > MAX_ASSOCIATIONS {
            return Err(format!(
                "there may be {MAX_ASSOCIATIONS} associations, with {MAX_LIMITS} limits each"
            ));
        }
        let mut def = pb::Association { account: ROOT_ACCOUNT.into(), shares: Some(1), ..Default::default() };
        match item.entity() {
            Entity::Qos => return self.add_qos(name, &edits),
            Entity::Cluster => {}
            _ if !self.accounts.contains_key(parent) => return Err(format!("there is no account {parent}")),
            Entity::Account => {
                self.add_account(name, parent, &edits);
                (def.account, def.parent) = (name.clone(), parent.clone());
            }
            _ if !item.partition.is_empty() && self.site.partition_named(&item.partition).is_none() => {
                return Err(format!("there is no partition {}", item.partition));
            }
            _ => {
                self.add_user(name, parent, &edits);
                (def.account, def.user, def.partition) =
                    (parent.clone(), name.clone(), item.partition.clone());
            }
        }
        let (registry, parent) = (&mut self.registry, def.parent.clone());
        let at = *self.associations.entry(key(&def)).or_insert_with(|| {
            registry.last_association_id = registry.last_association_id.saturating_add(1);
            self.done.associations.push(names_only(&def));
            registry.associations.push(pb::Association { id: registry.last_association_id, ..def });
            registry.associations.len() - 1
        });
        edit_association(&mut registry.associations[at], &pb::Edits { parent: Some(parent), ..edits });
        Ok(())
    }

    fn add_qos(&mut self, name: &str, edits: &pb::Edits) -> Result<(), String> {
        let at = self.registry.qos.iter().position(|qos| qos.name == name).unwrap_or_else(|| {
            let qos = new_qos(&mut self.registry, name);
            self.registry.qos.push(qos);
            self.registry.qos.len() - 1
        });
        edit_qos(&mut self.registry.qos[at], edits);
        check::check_qos_count(&self.registry).map_err(|refusal| refusal.detail)
    }

    fn add_account(&mut self, name: &str, parent: &str, edits: &pb::Edits) {
        let accounts = &mut self.registry.accounts;
        let at = *self.accounts.entry(name.into()).or_insert_with(|| {
            let organization = if parent == ROOT_ACCOUNT { name } else { parent }.into();
            let (name, description) = (name.into(), name.into());
            accounts.push(pb::Account { name, description, organization, coordinators: Vec::new() });
            accounts.len() - 1
        });
        set(&mut accounts[at].description, &edits.description);
        set(&mut accounts[at].organization, &edits.organization);
    }

    fn add_user(&mut self, name: &str, account: &str, edits: &pb::Edits) {
        let users = &mut self.registry.users;
        let at = *self.users.entry(name.into()).or_insert_with(|| {
            users.push(pb::Person { name: name.into(), default_account: account.into(), level: 0 });
            users.len() - 1
        });
        set(&mut users[at].default_account, &edits.default_account);
        set(&mut users[at].level, &edits.level);
    }

    fn appoint(&mut self, item: &pb::LoadItem) -> Result<(), String> {
        for account in &item.coordinates {
            let at = self.accounts.get(account).ok_or_else(|| format!("there is no account {account}"))?;
            let all = &mut self.registry.accounts[*at].coordinators;
            if let Err(at) = all.binary_search(&item.name) {
                all.insert(at, item.name.clone());
            }
        }
        Ok(())
    }
}

impl State {
    pub(crate) fn load(&mut self, actor: &Actor, load: &pb::Load) -> Result<pb::Managed, Refusal> {
        actor.require_administrator("load a file")?;
        let (there, here) = (&load.cluster, self.site.name());
        if !there.is_empty() && !there.eq_ignore_ascii_case(here) {
            return Err(invalid(format!(
                "the file is of cluster {there}: add Cluster={here} to load it here"
            )));
        }
        let on = |line: u32| move |cause: String| invalid(format!("line {line}: {cause}"));
        let mut loader = Loader::new(&self.site, self.policy.registry().clone());
        load.items.iter().try_for_each(|item| loader.add(item).map_err(on(item.line)))?;
        // A user may coordinate an account that the file defines further down.
        load.items.iter().try_for_each(|item| loader.appoint(item).map_err(on(item.line)))?;
        let mut usage = BTreeMap::new();
        for each in &load.usage {
            let pb::CarriedUsage { account, user, partition, .. } = each;
            let at = loader.associations.get(&[account, user, partition].map(Clone::clone)).ok_or_else(|| {
                on(each.line)(format!("there is no association of account '{account}', user '{user}' and partition '{partition}'"))
            })?;
            usage.insert(loader.registry.associations[*at].id, each);
        }
        let Loader { registry, done, .. } = loader;
        let rules = check::checked(registry, &self.site)?;
        if !load.dry_run {
            self.policy.carry(&rules, &usage);
            self.enact(self.site.clone(), rules, &[]);
        }
        Ok(done)
    }
}

impl Policy {
    /// From the bottom up, so that an account gains what its members do, unless it has a figure of its own.
    fn carry(&mut self, rules: &Rules, usage: &BTreeMap<u32, &pb::CarriedUsage>) {
        for &at in rules.tree_order.iter().rev() {
            let id = rules.associations[at].id;
            for each in usage.get(&id).into_iter().flat_map(|usage| &usage.amounts) {
                let meter = self.ledger.meter(Holder::Association(id));
                let used = meter.map_or(0, |meter| meter.used(&Resource::new(&each.tres), self.now));
                let mut gain = Amounts::default();
                gain.add_one(&each.tres, i128::from(each.seconds) * MILLION * 1000 - used);
                rules
                    .chain(at)
                    .for_each(|above| self.ledger.add_usage(Holder::Association(above.id), &gain, 1));
            }
        }
    }
}
