//! Changes to accounts, users and their associations.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::{self as pb, Cause, Refusal};

use super::check::{MAX_ASSOCIATIONS, check_within};
use super::{Edit, Holder, ROOT_ACCOUNT, Wanted, change_names, invalid, selects, set, set_limits};

pub(super) fn names_only(def: &pb::Association) -> pb::Association {
    let pb::Association { account, user, partition, parent, .. } = def.clone();
    pb::Association { account, user, partition, parent, ..Default::default() }
}

/// The account that an association is in.
fn holding_account(def: &pb::Association) -> &String {
    if def.user.is_empty() { &def.parent } else { &def.account }
}

pub(super) fn edit_association(def: &mut pb::Association, edits: &pb::Edits) {
    if def.user.is_empty() {
        set(&mut def.parent, &edits.parent);
    }
    set(&mut def.shares, &edits.shares.map(|shares| shares.value));
    set(&mut def.priority, &edits.priority.map(|priority| priority.value));
    set(&mut def.default_qos, &edits.default_qos);
    set_limits(&mut def.limits, &edits.limits);
    match &edits.qos {
        Some(changes) if changes.replace && changes.add.is_empty() => def.qos = None,
        Some(changes) => {
            let own = def.qos.get_or_insert_default();
            own.replace |= changes.replace;
            change_names(&mut own.add, changes);
            let pb::NameChanges { replace, add, remove } = changes.clone();
            change_names(&mut own.remove, &pb::NameChanges { replace, add: remove, remove: add });
        }
        None => {}
    }
}

impl Edit<'_> {
    fn require_account(&self, name: &String) -> Result<(), Refusal> {
        if !self.old.accounts.contains_key(name) {
            return Err(Refusal::new(Cause::InvalidAccount, format!("there is no account {name}")));
        }
        self.require_rights_in(name)
    }

    /// A coordinator hands out no more than the account has.
    fn permit(&self, def: &pb::Association) -> Result<(), Refusal> {
        if self.actor.is_operator {
            return Ok(());
        }
        let account = holding_account(def);
        self.require_rights_in(account)?;
        self.old
            .accounts
            .get(account)
            .map_or(Ok(()), |&at| check_within(self.edits, &self.old.associations[at]))
    }

    fn add_association(&mut self, mut def: pb::Association) -> Result<(), Refusal> {
        if self.registry.associations.len() >= MAX_ASSOCIATIONS {
            return Err(Refusal::new(
                Cause::OverCapacity,
                format!("there may be {MAX_ASSOCIATIONS} associations"),
            ));
        }
        self.registry.last_association_id = self.registry.last_association_id.saturating_add(1);
        (def.id, def.shares) = (self.registry.last_association_id, Some(1));
        edit_association(&mut def, self.edits);
        self.permit(&def)?;
        self.done.associations.push(names_only(&def));
        self.registry.associations.push(def);
        Ok(())
    }

    pub(super) fn add_accounts(&mut self) -> Result<(), Refusal> {
        let parent = self.edits.parent.clone().unwrap_or_else(|| ROOT_ACCOUNT.into());
        self.require_account(&parent)?;
        let (old, mut seen) = (self.old, BTreeSet::new());
        for name in self
            .selection
            .accounts
            .iter()
            .filter(|&name| !old.accounts.contains_key(name) && seen.insert(name))
        {
            let organization = if parent == ROOT_ACCOUNT { name } else { &parent };
            self.registry.accounts.push(pb::Account {
                name: name.clone(),
                description: self.edits.description.as_ref().unwrap_or(name).clone(),
                organization: self.edits.organization.as_ref().unwrap_or(organization).clone(),
                coordinators: Vec::new(),
            });
            self.done.names.push(name.clone());
            self.add_association(pb::Association {
                account: name.clone(),
                parent: parent.clone(),
                ..Default::default()
            })?;
        }
        Ok(())
    }

    pub(super) fn add_users(&mut self) -> Result<(), Refusal> {
        let (selection, edits, old) = (self.selection, self.edits, self.old);
        let accounts = if selection.accounts.is_empty() {
            edits.default_account.as_slice()
        } else {
            &selection.accounts
        };
        let first = accounts.first().ok_or_else(|| invalid("name the account to add the user to"))?;
        let accounts: BTreeSet<_> = accounts.iter().collect();
        accounts.iter().try_for_each(|name| self.require_account(name))?;
        if let Some(name) = selection.partitions.iter().find(|name| self.site.partition_named(name).is_none())
        {
            return Err(Refusal::new(Cause::InvalidPartition, format!("there is no partition {name}")));
        }
        let anywhere = String::new();
        let partitions: BTreeSet<_> =
            selection.partitions.iter().chain(selection.partitions.is_empty().then_some(&anywhere)).collect();
        let known: BTreeSet<_> =
            old.registry.associations.iter().map(|def| (&def.user, &def.account, &def.partition)).collect();
        for name in selection.users.iter().collect::<BTreeSet<_>>() {
            if !old.users.contains_key(name) {
                self.registry.users.push(pb::Person {
                    name: name.clone(),
                    default_account: first.clone(),
                    level: 0,
                });
                self.done.names.push(name.clone());
            }
            for (&account, &partition) in accounts
                .iter()
                .flat_map(|account| partitions.iter().map(move |partition| (account, partition)))
            {
                if !known.contains(&(name, account, partition)) {
                    let (user, account, partition) = (name.clone(), account.clone(), partition.clone());
                    self.add_association(pb::Association { user, account, partition, ..Default::default() })?;
                }
            }
        }
        let joined: BTreeSet<_> = self.done.associations.iter().map(|def| def.user.clone()).collect();
        self.edit_people(|name| joined.contains(name)).map(drop)
    }

    /// Returns the names of those that the edits concern.
    fn edit_people(&mut self, is_meant: impl Fn(&str) -> bool) -> Result<Vec<String>, Refusal> {
        let (edits, mut names) = (self.edits, Vec::new());
        let applies = edits.default_account.is_some() || edits.level.is_some();
        for person in self.registry.users.iter_mut().filter(|person| applies && is_meant(&person.name)) {
            if self.old.users.contains_key(&person.name) {
                self.actor.require_operator("change a user's default account")?;
            }
            if edits.level.is_some() && person.level() == pb::AdminLevel::Administrator {
                self.actor.require_administrator("change an administrator's level")?;
            }
            set(&mut person.default_account, &edits.default_account);
            set(&mut person.level, &edits.level);
            names.push(person.name.clone());
        }
        Ok(names)
    }

    pub(super) fn modify_associations(
        &mut self,
        is_meant: impl Fn(&pb::Association) -> bool,
    ) -> Result<(), Refusal> {
        let (edits, old) = (self.edits, self.old);
        let of_names = pb::Edits {
            description: None,
            organization: None,
            default_account: None,
            level: None,
            ..edits.clone()
        };
        if of_names == pb::Edits::default() {
            return Ok(());
        }
        let mut reset = BTreeSet::new();
        for &at in &old.tree_order {
            let (def, parent) = (&old.registry.associations[at], old.associations[at].parent);
            if is_meant(def) {
                self.permit(def)?;
                self.done.associations.push(names_only(def));
                edit_association(&mut self.registry.associations[at], edits);
            }
            if edits.reset_usage && (is_meant(def) || parent.is_some_and(|parent| reset.contains(&parent))) {
                reset.insert(at);
                self.reset.push(Holder::Association(def.id));
            }
        }
        Ok(())
    }

    pub(super) fn modify_accounts(&mut self) -> Result<(), Refusal> {
        let (edits, is_selected) = (self.edits, selects(self.selection));
        edits.parent.iter().try_for_each(|parent| self.require_account(parent))?;
        if edits.description.is_some() || edits.organization.is_some() {
            self.actor.require_operator("describe an account")?;
            let wanted = Wanted::new(&self.selection.accounts);
            for account in self.registry.accounts.iter_mut().filter(|account| wanted.has(&account.name)) {
                set(&mut account.description, &edits.description);
                set(&mut account.organization, &edits.organization);
                self.done.names.push(account.name.clone());
            }
        }
        self.modify_associations(|def| def.user.is_empty() && is_selected(def))
    }

    pub(super) fn modify_users(&mut self) -> Result<(), Refusal> {
        let is_selected = selects(self.selection);
        let is_meant = |def: &pb::Association| !def.user.is_empty() && is_selected(def);
        let defs = self.old.registry.associations.iter().filter(|def| is_meant(def));
        let people: BTreeSet<_> = defs.map(|def| def.user.as_str()).collect();
        self.done.names = self.edit_people(|name| people.contains(name))?;
        self.modify_associations(is_meant)
    }

    /// Deletes associations and all beneath them, then the accounts and users that are left with none.
    /// Returns the names of those accounts, and of those users.
    fn delete(&mut self, is_meant: impl Fn(&pb::Association) -> bool) -> Result<[Vec<String>; 2], Refusal> {
        let (old, mut gone) = (self.old, BTreeSet::new());
        for &at in &old.tree_order {
            let (def, parent) = (&old.registry.associations[at], old.associations[at].parent);
            if is_meant(def) || parent.is_some_and(|parent| gone.contains(&old.associations[parent].id)) {
                if def.account == ROOT_ACCOUNT && ["", ROOT_ACCOUNT].contains(&def.user.as_str()) {
                    return Err(invalid("the root account, and root's place in it, cannot be deleted"));
                }
                self.permit(def)?;
                gone.insert(def.id);
                self.done.associations.extend((!def.user.is_empty()).then(|| names_only(def)));
            }
        }
        let pb::Registry { accounts, users, associations, .. } = &mut self.registry;
        associations.retain(|def| !gone.contains(&def.id));
        let mut left: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
        for def in associations.iter() {
            left.entry(&def.user).or_default().insert(&def.account);
        }
        let lost_accounts =
            accounts.extract_if(.., |account| left.get("").is_none_or(|all| !all.contains(&account.name)));
        let lost_accounts = lost_accounts.map(|account| account.name).collect();
        let lost_users: Vec<_> =
            users.extract_if(.., |user| !left.contains_key(user.name.as_str())).collect();
        if lost_users.iter().any(|user| user.level() != pb::AdminLevel::None) {
            self.actor.require_administrator("delete an operator or an administrator")?;
        }
        accounts
            .iter_mut()
            .for_each(|account| account.coordinators.retain(|name| left.contains_key(name.as_str())));
        for user in users {
            let own = left.get(user.name.as_str()).filter(|own| !own.contains(&user.default_account));
            set(&mut user.default_account, &own.and_then(|own| own.first().map(|&name| name.clone())));
        }
        Ok([lost_accounts, lost_users.into_iter().map(|user| user.name).collect()])
    }

    pub(super) fn delete_accounts(&mut self) -> Result<(), Refusal> {
        let is_selected = selects(self.selection);
        [self.done.names, _] = self.delete(|def| def.user.is_empty() && is_selected(def))?;
        Ok(())
    }

    pub(super) fn delete_users(&mut self) -> Result<(), Refusal> {
        let is_selected = selects(self.selection);
        [_, self.done.names] = self.delete(|def| !def.user.is_empty() && is_selected(def))?;
        Ok(())
    }

    pub(super) fn change_coordinators(&mut self, adds: bool) -> Result<(), Refusal> {
        let pb::Selection { accounts, users, .. } = self.selection;
        if adds && (accounts.is_empty() || users.is_empty()) {
            return Err(invalid("name the accounts, and the users who are to coordinate them"));
        }
        if let Some(name) = users.iter().find(|&name| !self.old.users.contains_key(name)) {
            return Err(invalid(format!("there is no user {name}: add that user first")));
        }
        accounts.iter().try_for_each(|name| self.require_account(name))?;
        let (accounts, wanted, old) = (Wanted::new(accounts), Wanted::new(users), self.old);
        for (at, account) in
            old.registry.accounts.iter().enumerate().filter(|(_, account)| accounts.has(&account.name))
        {
            let own = &account.coordinators;
            let changed: BTreeSet<_> = if adds {
                users.iter().filter(|name| !own.contains(name)).collect()
            } else {
                own.iter().filter(|name| wanted.has(name)).collect()
            };
            for &user in &changed {
                self.require_rights_in(&account.name)?;
                self.done.associations.push(pb::Association {
                    account: account.name.clone(),
                    user: user.clone(),
                    ..Default::default()
                });
            }
            let own = own.iter().collect::<BTreeSet<_>>();
            self.registry.accounts[at].coordinators =
                own.symmetric_difference(&changed).map(|&name| name.clone()).collect();
        }
        Ok(())
    }
}
