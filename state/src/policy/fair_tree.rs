//! Fair Tree: every user of an account that has had less of its share ranks above every user of a sibling
//! account that has had more.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_proto::Enrolment;

use super::amounts::{MILLION, Resource};
use super::ledger::Holder;
use super::limits::narrow;
use super::rules::ROOT;
use super::{FACTOR_ONE, Policy};
use crate::{Site, Time};

/// The fair-share factors of the last recalculation.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Standing {
    pub at: Time,
    /// By association's position. An account's is zero.
    pub factors: Vec<u32>,
    /// By uid, for the guests who have usage.
    pub guests: BTreeMap<u32, u32>,
}

#[derive(Clone, Copy)]
pub(super) enum Member {
    Account(usize),
    User(usize),
    Guest(u32),
}

/// A member of the tree among its siblings. Usage is in thousandths of a billing-second.
pub(super) struct Sibling {
    pub member: Member,
    /// None for a user with Fairshare=parent.
    pub shares: Option<u32>,
    pub usage: u64,
    /// Its part of the shares over its part of the usage, where 2^32 is 1. The maximum is infinite.
    pub level: u128,
}

/// Hands out ranks from the top. Users who tie share one.
struct Ranking {
    ranked: Vec<(Member, u64)>,
    /// How many users are ahead of the last one ranked.
    ahead: u64,
}

impl Policy {
    fn sibling(&self, member: Member, holder: Holder, shares: Option<u32>) -> Sibling {
        let usage = self.ledger.meter(holder).map_or(0, |meter| meter.used(&Resource::Billing, self.now));
        Sibling { member, shares, usage: narrow(usage / MILLION), level: 0 }
    }

    /// Those who divide an account's share. An account with Fairshare=parent gives way to its own members.
    pub(super) fn siblings(&self, site: &Site, account: usize) -> Vec<Sibling> {
        let (rules, mut siblings, mut open) = (&self.rules, Vec::new(), vec![account]);
        while let Some(above) = open.pop().and_then(|at| rules.associations.get(at)) {
            for (at, def) in
                above.children.iter().filter_map(|&at| Some((at, rules.registry.associations.get(at)?)))
            {
                let holder = Holder::Association(def.id);
                match (def.user.is_empty(), def.shares) {
                    (true, None) => open.push(at),
                    (true, shares) => siblings.push(self.sibling(Member::Account(at), holder, shares)),
                    (false, shares) => siblings.push(self.sibling(Member::User(at), holder, shares)),
                }
            }
        }
        if account == ROOT && site.policy.enrolment() == Enrolment::WhereDefined {
            siblings.extend(self.ledger.meters().filter_map(|(holder, _)| match holder {
                Holder::Guest(uid) => Some(self.sibling(Member::Guest(uid), holder, Some(1))),
                _ => None,
            }));
        }
        let all_shares: u128 = siblings.iter().map(|each| u128::from(each.shares.unwrap_or(0))).sum();
        let all_usage: u128 = siblings.iter().map(|each| u128::from(each.usage)).sum();
        for sibling in &mut siblings {
            sibling.level = match (sibling.shares, sibling.usage) {
                (Some(0), _) => 0,
                (None, _) | (_, 0) => u128::MAX,
                (Some(shares), usage) => {
                    (u128::from(shares) << 32).saturating_mul(all_usage)
                        / all_shares.saturating_mul(usage.into())
                }
            };
        }
        siblings
    }

    /// `is_tied`: the first user found ties with the last one ranked. Edits bound the tree's depth.
    fn rank(&self, site: &Site, mut siblings: Vec<Sibling>, mut is_tied: bool, ranking: &mut Ranking) {
        siblings.sort_by_key(|each| (Reverse(each.level), matches!(each.member, Member::Account(_))));
        for equals in siblings.chunk_by(|a, b| a.level == b.level) {
            let mut beneath = Vec::new();
            for sibling in equals {
                if let Member::Account(at) = sibling.member {
                    beneath.extend(self.siblings(site, at));
                    continue;
                }
                if !is_tied {
                    ranking.ahead = ranking.ranked.len() as u64;
                }
                ranking.ranked.push((sibling.member, ranking.ahead));
                is_tied = true;
            }
            self.rank(site, beneath, is_tied, ranking);
            is_tied = false;
        }
    }

    pub(super) fn standing(&self, site: &Site) -> Standing {
        let mut ranking = Ranking { ranked: Vec::new(), ahead: 0 };
        self.rank(site, self.siblings(site, ROOT), false, &mut ranking);
        let factors = vec![0; self.rules.associations.len()];
        let mut standing = Standing { at: self.now, factors, guests: BTreeMap::new() };
        let users = ranking.ranked.len() as u64;
        for (member, ahead) in ranking.ranked {
            let factor = u32::try_from(((users - ahead) * FACTOR_ONE).div_ceil(users)).unwrap_or(0);
            match member {
                Member::User(at) | Member::Account(at) => standing.factors[at] = factor,
                Member::Guest(uid) => drop(standing.guests.insert(uid, factor)),
            }
        }
        standing
    }
}
