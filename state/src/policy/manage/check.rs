//! What must be true of a registry, and of a coordinator's edits.

use std::collections::BTreeSet;

use berth_proto::{self as pb, Cause, Refusal};
use prost::Message;

use super::invalid;
use crate::Site;
use crate::policy::rules::{Association, Rules, describe};

pub(super) const MAX_ASSOCIATIONS: usize = 100_000;
const MAX_QOS: usize = 1000;
const MAX_DEPTH: usize = 32;
const MAX_NAME_BYTES: usize = 255;
/// The registry is one record of a snapshot.
const MAX_REGISTRY_BYTES: usize = 8 << 20;

pub(super) fn check_qos_count(registry: &pb::Registry) -> Result<(), Refusal> {
    let refusal = || Refusal::new(Cause::OverCapacity, format!("there may be {MAX_QOS} QOS"));
    (registry.qos.len() <= MAX_QOS).then_some(()).ok_or_else(refusal)
}

pub(super) fn checked(registry: pb::Registry, site: &Site) -> Result<Rules, Refusal> {
    if registry.encoded_len() > MAX_REGISTRY_BYTES {
        let detail = format!("accounts, users and QOS may take {MAX_REGISTRY_BYTES} bytes");
        return Err(Refusal::new(Cause::OverCapacity, detail));
    }
    let names = registry.accounts.iter().map(|account| &account.name);
    let mut names = names
        .chain(registry.users.iter().map(|user| &user.name))
        .chain(registry.qos.iter().map(|qos| &qos.name));
    let is_odd = |c: char| c.is_control() || c.is_whitespace() || ",|='\"".contains(c);
    if let Some(name) =
        names.find(|name| name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(is_odd))
    {
        let name: String = name.chars().take(40).collect();
        return Err(invalid(format!(
            "{name:?} is no name: use up to {MAX_NAME_BYTES} bytes, with no space, quote, comma, = or |"
        )));
    }
    let rules = Rules::new(registry, site);
    check_tree(&rules)?;
    check_qos(&rules)?;
    let is_homeless =
        |(_, user): &(_, &crate::policy::rules::User)| !user.seats.contains_key(&user.default_account);
    match rules.users.iter().filter(is_homeless).min_by_key(|&(name, _)| name) {
        Some((name, user)) => Err(invalid(format!(
            "user {name} is not in account {}, so that cannot be the default",
            user.default_account
        ))),
        None => Ok(rules),
    }
}

fn check_tree(rules: &Rules) -> Result<(), Refusal> {
    let root_has_parent = rules.registry.associations.first().is_some_and(|root| !root.parent.is_empty());
    if root_has_parent || rules.tree_order.len() < rules.associations.len() {
        return Err(invalid("an account cannot be put beneath itself"));
    }
    if rules.associations.iter().any(|association| association.depth > MAX_DEPTH) {
        return Err(invalid(format!("the tree of accounts may be {MAX_DEPTH} deep")));
    }
    Ok(())
}

fn check_qos(rules: &Rules) -> Result<(), Refusal> {
    let refuse = |detail: String| Err(Refusal::new(Cause::InvalidQos, detail));
    let defs = &rules.registry.associations;
    let granted =
        defs.iter().filter_map(|def| def.qos.as_ref()).flat_map(|list| list.add.iter().chain(&list.remove));
    let mut named = granted.chain(rules.qos.iter().flat_map(|qos| &qos.def.preempts));
    if let Some(name) = named.find(|&name| !rules.qos_named.contains_key(name)) {
        return refuse(format!("there is no QOS {name}"));
    }
    for (def, Association { default_qos, qos, .. }) in defs.iter().zip(&rules.associations) {
        if !default_qos.is_empty() && !qos.contains(default_qos) {
            return refuse(format!(
                "{} may not use QOS {default_qos}, which would be its default",
                describe(def)
            ));
        }
    }
    // What is left once all that preempt nothing else have been peeled off is a loop.
    let mut left: BTreeSet<_> = (0..rules.qos.len()).collect();
    while let Some(&at) =
        left.iter().find(|&&at| !rules.qos[at].preempts.iter().any(|other| left.contains(other)))
    {
        left.remove(&at);
    }
    left.first().map_or(Ok(()), |&at| {
        refuse(format!("QOS {} would be part of a preemption loop", rules.qos[at].def.name))
    })
}

/// Whether edits to an association keep within what its account has.
pub(super) fn check_within(edits: &pb::Edits, account: &Association) -> Result<(), Refusal> {
    let refuse = |what: String| {
        Err(Refusal::new(Cause::Denied, format!("a coordinator may not go beyond the account's {what}")))
    };
    for limit in &edits.limits {
        let same = account
            .limits
            .iter()
            .filter(|rule| rule.kind == limit.kind() && rule.resource.name() == limit.tres);
        if let Some(rule) = same.min_by_key(|rule| rule.value).filter(|rule| limit.value > Some(rule.value)) {
            return refuse(format!("{} of {}", rule.name(), rule.value));
        }
    }
    if edits.priority.is_some_and(|priority| priority.value() > account.priority.unwrap_or(0)) {
        return refuse("priority".into());
    }
    match edits.qos.iter().flat_map(|changes| &changes.add).find(|&name| !account.qos.contains(name)) {
        Some(name) => refuse(format!("QOS, which do not include {name}")),
        None => Ok(()),
    }
}
