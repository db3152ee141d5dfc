//! What sacctmgr does. A copy of the registry is edited and checked, and only then takes effect.

mod accounts;
mod check;
mod enact;
mod load;
mod qos;

use std::collections::BTreeSet;

use berth_proto::{self as pb, Entity, Refusal, Verb};
use prost::Message;

use super::ROOT_ACCOUNT;
use super::ledger::Holder;
use super::rules::Rules;
use crate::access::Actor;
use crate::refusal::invalid;
use crate::{Phase, Site, State};

const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_LIMITS: usize = 200;

/// Names to find. With none, any name will do.
#[derive(Default)]
pub struct Wanted<'a>(BTreeSet<&'a str>);

impl<'a> Wanted<'a> {
    pub fn new(names: &'a [String]) -> Self {
        Self(names.iter().map(String::as_str).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.contains(name)
    }
}

/// Whether an association is of the accounts, users and partitions selected.
pub fn selects(selection: &pb::Selection) -> impl Fn(&pb::Association) -> bool {
    let [accounts, users, partitions] =
        [&selection.accounts, &selection.users, &selection.partitions].map(|names| Wanted::new(names));
    move |def| accounts.has(&def.account) && users.has(&def.user) && partitions.has(&def.partition)
}

struct Edit<'a> {
    site: &'a Site,
    old: &'a Rules,
    actor: &'a Actor<'a>,
    selection: &'a pb::Selection,
    edits: &'a pb::Edits,
    registry: pb::Registry,
    done: pb::Managed,
    /// Whose usage goes back to zero.
    reset: Vec<Holder>,
}

fn set<T: Clone>(field: &mut T, value: &Option<T>) {
    if let Some(value) = value {
        field.clone_from(value);
    }
}

fn set_limits(limits: &mut Vec<pb::Limit>, changes: &[pb::Limit]) {
    for change in changes {
        limits.retain(|limit| (limit.kind, &limit.tres) != (change.kind, &change.tres));
        limits.extend(change.value.map(|_| change.clone()));
    }
}

fn change_names(names: &mut Vec<String>, changes: &pb::NameChanges) {
    names.retain(|name| !changes.replace && !changes.remove.contains(name));
    names.extend_from_slice(&changes.add);
    names.sort_unstable();
    names.dedup();
}

impl Edit<'_> {
    fn run(&mut self, verb: Verb, entity: Entity) -> Result<(), Refusal> {
        let here = self.site.name();
        if let Some(other) = self.selection.clusters.iter().find(|name| !name.eq_ignore_ascii_case(here)) {
            return Err(invalid(format!("there is no cluster {other}: this is {here}")));
        }
        if self.actor.coordinates.is_empty() || matches!(entity, Entity::Qos | Entity::Cluster) {
            self.actor.require_operator("change accounts, users or QOS")?;
        }
        if self.edits.reset_usage || self.edits.parent.is_some() && verb == Verb::Modify {
            self.actor.require_operator("reset usage or move an account")?;
        }
        if let Some(level) = self.edits.level {
            self.actor.require_operator("set an admin level")?;
            if level == i32::from(pb::AdminLevel::Administrator) {
                self.actor.require_administrator("make an administrator")?;
            }
        }
        match (verb, entity) {
            (Verb::Add, Entity::Account) => self.add_accounts(),
            (Verb::Add, Entity::User) => self.add_users(),
            (Verb::Add, Entity::Qos) => self.add_qos(),
            (Verb::Add, Entity::Cluster) => Ok(()),
            (Verb::Modify, Entity::Account) => self.modify_accounts(),
            (Verb::Modify, Entity::User) => self.modify_users(),
            (Verb::Modify, Entity::Qos) => self.modify_qos(),
            (Verb::Modify, Entity::Cluster) => {
                self.modify_associations(|def| def.user.is_empty() && def.account == ROOT_ACCOUNT)
            }
            (Verb::Delete, Entity::Account) => self.delete_accounts(),
            (Verb::Delete, Entity::User) => self.delete_users(),
            (Verb::Delete, Entity::Qos) => self.delete_qos(),
            (Verb::Add | Verb::Delete, Entity::Coordinator) => self.change_coordinators(verb == Verb::Add),
            _ => Err(invalid("that cannot be done to a cluster, a coordinator or an association")),
        }
    }

    /// A coordinator manages what is in their accounts, but not those accounts themselves.
    fn require_rights_in(&self, account: &String) -> Result<(), Refusal> {
        if self.actor.coordinates.contains(account) {
            return Ok(());
        }
        self.actor.require_operator(&format!("change what is in account {account}, or else its coordinator"))
    }
}

impl State {
    pub(crate) fn manage(&mut self, actor: &Actor, manage: &pb::Manage) -> Result<pb::Managed, Refusal> {
        let (selection, edits) =
            (manage.selection.clone().unwrap_or_default(), manage.edits.clone().unwrap_or_default());
        if manage.encoded_len() > MAX_REQUEST_BYTES || edits.limits.len() > MAX_LIMITS {
            return Err(invalid(format!(
                "a change may have {MAX_REQUEST_BYTES} bytes and {MAX_LIMITS} limits"
            )));
        }
        let mut edit = Edit {
            site: &self.site,
            old: &self.policy.rules,
            actor,
            selection: &selection,
            edits: &edits,
            registry: self.policy.registry().clone(),
            done: pb::Managed { cluster: self.site.name().into(), ..Default::default() },
            reset: Vec::new(),
        };
        edit.run(manage.verb(), manage.entity())?;
        let Edit { registry, done, reset, .. } = edit;
        let rules = check::checked(registry, &self.site)?;
        self.check_unused(&rules)?;
        if !manage.dry_run && (rules.registry != *self.policy.registry() || !reset.is_empty()) {
            self.enact(self.site.clone(), rules, &reset);
        }
        Ok(done)
    }

    /// As in Slurm, an association cannot be deleted while a job runs under it. Nor can a QOS.
    fn check_unused(&self, new: &Rules) -> Result<(), Refusal> {
        let kept = new.holders();
        if self.policy.rules.holders().is_subset(&kept) {
            return Ok(());
        }
        for job in self.in_phase(Phase::Active) {
            let claim =
                job.holds(&self.site).and_then(|(at, _)| self.policy.claim(self.policy.claimant(job), at));
            let is_gone = |holder: &Holder| {
                matches!(holder, Holder::Association(_) | Holder::Qos(_)) && !kept.contains(holder)
            };
            if claim.is_some_and(|claim| claim.holders().iter().any(is_gone)) {
                return Err(invalid(format!(
                    "job {job} is running under it: cancel that first, or let it end"
                )));
            }
        }
        Ok(())
    }
}

impl Rules {
    fn holders(&self) -> BTreeSet<Holder> {
        let associations = self.associations.iter().map(|each| Holder::Association(each.id));
        associations.chain(self.qos.iter().map(|qos| Holder::Qos(qos.def.id))).collect()
    }
}
