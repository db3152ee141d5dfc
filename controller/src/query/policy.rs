//! Accounts, users, QOS, shares and priorities, for `sacctmgr`, `sshare` and `sprio`.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::{self as pb, Entity, JobState};
use berth_slurm::fields::{Managed, ManagedRow, Priorities, PriorityRow, ShareRow, Shares};
use berth_state::{AssociationView, ROOT_ACCOUNT, Sight, State, Time, Wanted, selects};
use tonic::Status;

use super::{Output, Plan, Source, Stop, order};

/// How far to indent each row of a tree of which only some rows are shown: one more than its parent.
#[derive(Default)]
struct Indents(BTreeMap<u32, usize>);

impl Indents {
    fn next(&mut self, id: u32, parent_id: u32) -> usize {
        let indent = self.0.get(&parent_id).map_or(0, |above| above + 1);
        self.0.insert(id, indent);
        indent
    }
}

fn associations<'a>(
    state: &'a State,
    table: &pb::ManagedTable,
    selection: &pb::Selection,
) -> Vec<AssociationView<'a>> {
    let mut selection = selection.clone();
    if table.with_sub_accounts && !selection.accounts.is_empty() {
        let mut named: BTreeSet<_> = selection.accounts.iter().cloned().collect();
        for view in state.policy().associations() {
            if named.contains(&view.def.parent) {
                named.insert(view.def.account.clone());
            }
        }
        selection.accounts = named.into_iter().collect();
    }
    let (is_selected, qos) = (selects(&selection), &selection.qos);
    let may_use = |view: &AssociationView| qos.is_empty() || qos.iter().any(|name| view.qos.contains(name));
    state.policy().associations().filter(|view| is_selected(view.def) && may_use(view)).collect()
}

/// A row for each association of an account or a user, or the one row if none is wanted.
fn with_associations<'a>(
    row: ManagedRow<'a>,
    own: &[&'a AssociationView<'a>],
    wanted: bool,
) -> Vec<ManagedRow<'a>> {
    match own {
        [] => Vec::new(),
        _ if wanted => own.iter().map(|&view| ManagedRow { association: Some(view), ..row }).collect(),
        _ => vec![row],
    }
}

pub fn write_managed(
    state: &State,
    sight: &Sight,
    table: &pb::ManagedTable,
    plan: &Plan<Managed>,
    out: &mut Output,
) -> Result<(), Stop> {
    let (registry, selection) = (state.policy().registry(), table.selection.clone().unwrap_or_default());
    let is_here = Wanted::new(&selection.clusters).has(&state.site().name().to_ascii_lowercase());
    let mut views = associations(state, table, &selection);
    views.retain(|view| sight.association(view.def));
    let blank = ManagedRow { state, account: None, user: None, association: None, qos: None, indent: 0 };
    let mut by_name: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for view in &views {
        let name = if table.entity() == Entity::Account { &view.def.account } else { &view.def.user };
        by_name.entry(name).or_default().push(view);
    }
    let expand = |row, name: &str| {
        with_associations(row, by_name.get(name).map_or(&[], Vec::as_slice), table.with_associations)
    };
    let mut indents = Indents::default();
    let mut rows: Vec<ManagedRow> = match table.entity() {
        Entity::Account => registry
            .accounts
            .iter()
            .flat_map(|each| expand(ManagedRow { account: Some(each), ..blank }, &each.name))
            .collect(),
        Entity::User => registry
            .users
            .iter()
            .flat_map(|each| expand(ManagedRow { user: Some(each), ..blank }, &each.name))
            .collect(),
        Entity::Coordinator => {
            let (accounts, users) = (Wanted::new(&selection.accounts), Wanted::new(&selection.users));
            let found = registry.accounts.iter().filter(|each| {
                accounts.has(&each.name) && each.coordinators.iter().any(|name| users.has(name))
            });
            found.map(|each| ManagedRow { account: Some(each), ..blank }).collect()
        }
        Entity::Qos => {
            let wanted = Wanted::new(&selection.qos);
            registry
                .qos
                .iter()
                .filter(|qos| wanted.has(&qos.name))
                .map(|qos| ManagedRow { qos: Some(qos), ..blank })
                .collect()
        }
        Entity::Cluster => {
            let root = views.first().filter(|view| view.def.account == ROOT_ACCOUNT);
            root.map(|view| ManagedRow { association: Some(view), ..blank }).into_iter().collect()
        }
        Entity::Association => {
            let mut indent = |view: &AssociationView| {
                if table.tree { indents.next(view.def.id, view.parent_id) } else { 0 }
            };
            views
                .iter()
                .map(|view| ManagedRow { association: Some(view), indent: indent(view), ..blank })
                .collect()
        }
    };
    rows.retain(|row| {
        row.account.is_none_or(|own| sight.account(&own.name))
            && row.user.is_none_or(|own| sight.user(&own.name))
    });
    rows.sort_by_key(|row| (row.account.map(|account| &account.name), row.user.map(|user| &user.name)));
    rows.iter().filter(|_| is_here).try_for_each(|row| out.row(&plan.columns, row))
}

pub fn write_shares(
    state: &State,
    sight: &Sight,
    now: Time,
    table: &pb::SharesTable,
    plan: &Plan<Shares>,
    out: &mut Output,
) -> Result<(), Stop> {
    let (accounts, users, mut indents) =
        (Wanted::new(&table.accounts), Wanted::new(&table.users), Indents::default());
    for view in state.policy().shares(state.site(), now).iter().filter(|view| sight.usage(&view.def)) {
        let pb::Association { id, account, user, .. } = &view.def;
        if accounts.has(account) && if user.is_empty() { !table.only_users } else { users.has(user) } {
            let row =
                ShareRow { cluster: state.site().name(), view, indent: indents.next(*id, view.parent_id) };
            out.row(&plan.columns, &row)?;
            // Neither the root's missing parent nor a guest has an id.
            indents.0.remove(&0);
        }
    }
    Ok(())
}

pub fn write_priorities(
    source: Source,
    filter: &pb::JobFilter,
    plan: &Plan<Priorities>,
    out: &mut Output,
) -> Result<(), Stop> {
    let state = &source.at.state;
    if state.site().policy.multifactor.is_none() {
        return Err(Status::invalid_argument("the cluster has no multifactor priority").into());
    }
    let pending = pb::JobFilter { states: vec![JobState::Pending.into()], ..filter.clone() };
    let (wanted, mut rows) = (Wanted::new(&filter.partitions), Vec::new());
    for job in source.select(&pending) {
        let partitions = job.partitions().iter().filter(|name| wanted.has(name));
        rows.extend(
            partitions.filter_map(|name| PriorityRow::new(state, job, state.site().partition_named(name)?)),
        );
    }
    order::sort(&rows, &plan.order).into_iter().try_for_each(|row| out.row(&plan.columns, row))
}
