//! The policy as listings show it.

use std::collections::BTreeSet;

use berth_proto as pb;

use super::amounts::{MILLION, Resource};
use super::fair_tree::Member;
use super::ledger::{Holder, Meter};
use super::limits::{MINUTE, narrow};
use super::rule::Source;
use super::rules::ROOT;
use super::{Policy, ROOT_ACCOUNT};
use crate::{Site, Time};

/// An association, with what it inherits.
pub struct AssociationView<'a> {
    pub def: &'a pb::Association,
    /// Zero for the root.
    pub parent_id: u32,
    pub priority: Option<u32>,
    pub default_qos: &'a str,
    pub qos: &'a BTreeSet<String>,
    pub limits: Vec<pb::Limit>,
}

/// An association's, or a guest's, place in the fair-share tree. Usage is in thousandths of a
/// billing-second.
#[derive(Clone, Debug, Default)]
pub struct ShareView {
    /// A guest has id zero, and their uid for a name.
    pub def: pb::Association,
    pub parent_id: u32,
    /// Its shares, and those of all its siblings. With Fairshare=parent, those of the account above.
    pub shares: (u64, u64),
    pub usage: u64,
    pub siblings_usage: u64,
    pub cluster_usage: u64,
    /// Out of [`crate::FACTOR_ONE`].
    pub factor: u32,
    /// By TRES: minutes used, and minutes that running jobs may yet use.
    pub minutes: Vec<(String, u64, u64)>,
}

impl Policy {
    /// From the root down, each account followed by its users and then its accounts.
    pub fn associations(&self) -> impl Iterator<Item = AssociationView<'_>> {
        let rules = &self.rules;
        rules.tree_order.iter().map(|&at| {
            let own = &rules.associations[at];
            let shown = own
                .limits
                .iter()
                .filter(|rule| !rule.is_for_group() || rule.source == Source::Association(own.id));
            let limits = shown.map(|rule| pb::Limit {
                kind: rule.kind.into(),
                tres: rule.resource.name().into(),
                value: Some(rule.value),
            });
            AssociationView {
                def: &rules.registry.associations[at],
                parent_id: own.parent.map_or(0, |parent| rules.associations[parent].id),
                priority: own.priority,
                default_qos: &own.default_qos,
                qos: &own.qos,
                limits: limits.collect(),
            }
        })
    }

    /// The shares that a recalculation at `now` would find, in the order of [`Self::associations`] and then
    /// the guests.
    pub fn shares(&self, site: &Site, now: Time) -> Vec<ShareView> {
        let mut fresh = Self { now: now.max(self.now), ..self.clone() };
        fresh.recalculate(site);
        let rules = &fresh.rules;
        let defs = rules.registry.associations.iter().zip(&fresh.standing.factors);
        let mut views: Vec<_> = defs
            .map(|(def, &factor)| fresh.share(def.clone(), Holder::Association(def.id), factor))
            .collect();
        let mut guests = Vec::new();
        for &at in &rules.tree_order {
            let above = rules.associations[at].parent.map(|parent| views[parent].clone());
            let view = &mut views[at];
            view.parent_id = above.as_ref().map_or(0, |above| above.def.id);
            if let Some(above) = above.filter(|_| view.def.shares.is_none()) {
                view.shares = above.shares;
                if view.def.user.is_empty() {
                    view.siblings_usage =
                        if above.def.shares.is_some() { above.usage } else { above.siblings_usage };
                }
            } else if view.def.user.is_empty() {
                fresh.divide(site, at, &mut views, &mut guests);
            }
        }
        let cluster_usage = views.first().map_or(0, |root| root.usage);
        let ordered = rules.tree_order.iter().map(|&at| std::mem::take(&mut views[at]));
        ordered.chain(guests).map(|view| ShareView { cluster_usage, ..view }).collect()
    }

    /// Fills in each part of an account's share.
    fn divide(&self, site: &Site, account: usize, views: &mut [ShareView], guests: &mut Vec<ShareView>) {
        let siblings = self.siblings(site, account);
        let all_shares = siblings.iter().map(|each| u64::from(each.shares.unwrap_or(0))).sum();
        let siblings_usage = siblings.iter().fold(0, |sum: u64, each| sum.saturating_add(each.usage));
        for sibling in siblings {
            let shares = (sibling.shares.unwrap_or(0).into(), all_shares);
            match sibling.member {
                Member::Account(at) | Member::User(at) => {
                    (views[at].shares, views[at].siblings_usage) = (shares, siblings_usage)
                }
                Member::Guest(uid) => {
                    let def = pb::Association {
                        account: ROOT_ACCOUNT.into(),
                        user: uid.to_string(),
                        shares: sibling.shares,
                        ..Default::default()
                    };
                    let view = self.share(
                        def,
                        Holder::Guest(uid),
                        self.standing.guests.get(&uid).copied().unwrap_or(0),
                    );
                    guests.push(ShareView { shares, siblings_usage, parent_id: views[ROOT].def.id, ..view });
                }
            }
        }
    }

    fn share(&self, def: pb::Association, holder: Holder, factor: u32) -> ShareView {
        let idle = Meter::default();
        let meter = self.ledger.meter(holder).unwrap_or(&idle);
        let minutes = |(name, _): (&str, _)| {
            let resource = Resource::new(name);
            (
                name.to_owned(),
                narrow(meter.used(&resource, self.now) / MINUTE),
                narrow(meter.promised(&resource, self.now) / MINUTE),
            )
        };
        ShareView {
            def,
            usage: narrow(meter.used(&Resource::Billing, self.now) / MILLION),
            factor,
            minutes: meter.usage(self.now).iter().filter(|(name, _)| !name.is_empty()).map(minutes).collect(),
            ..ShareView::default()
        }
    }
}
