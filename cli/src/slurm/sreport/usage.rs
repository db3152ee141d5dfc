//! The figures behind every report, which a controller adds up.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::query_request::Table;
use berth_proto::{AccountingTable, Entity, FieldTest, ManagedTable, SettingsTable};
use berth_slurm::fields::Value;
use berth_slurm::format::tres_parts;
use berth_state::ROOT_ACCOUNT;

use super::Request;
use crate::slurm::Error;
use crate::slurm::listing::Listing;

/// Attempts that agree in all of this are added together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub account: String,
    /// Empty in a report of sizes.
    pub user: String,
    pub tres: String,
    /// How much of that resource each had. Zero in any other report.
    pub size: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// Only in a report of sizes.
    pub attempts: u64,
    /// Times the size.
    pub seconds: u64,
}

#[derive(Default)]
pub struct Usage {
    pub cluster: String,
    pub groups: BTreeMap<Group, Amount>,
    /// The resources to report on.
    pub tres: Vec<String>,
    /// What the nodes have now.
    pub capacity: BTreeMap<String, u64>,
    /// How much of the period has passed.
    pub elapsed_s: u64,
    parents: BTreeMap<String, String>,
}

impl Usage {
    pub(super) fn fetch(listing: &mut Listing, request: &Request) -> Result<Self, Error> {
        let mut usage = Self::default();
        usage.cluster = listing.visit(Table::Settings(SettingsTable {}), &["cluster_tres"], |row| {
            let [Value::Tres { tres, billing }] = row else { return };
            for (name, amount) in tres_parts(tres, *billing) {
                *usage.capacity.entry(name.into()).or_default() += amount;
            }
        })?;
        let tree = ManagedTable { entity: Entity::Association.into(), ..Default::default() };
        listing.visit(Table::Managed(tree), &["Account,Acct", "ParentName"], |row| {
            if let [Value::Indented(_, account), Value::Text(parent)] = row {
                usage.parents.insert(account.to_string(), parent.to_string());
            }
        })?;
        // With CPUs, which every attempt has, a user is listed with all the accounts that they ran under.
        let words = request.tres.iter().cloned().chain(["cpu".into()]).collect();
        let named = FieldTest { field: "tres".into(), words, ..Default::default() };
        let tests = if request.tres == ["all"] { Vec::new() } else { vec![named] };
        let table = AccountingTable { as_usage: true, tests, ..request.table.clone() };
        let until_ms = table.until_ms().min(listing.style.clock.now().timestamp().as_millisecond());
        usage.elapsed_s = (until_ms / 1000 - table.since_ms() / 1000).max(0).unsigned_abs();
        listing.query.filter = Some(request.filter.clone());
        let own: &[&str] = if request.by_size { &["size", "attempts"] } else { &["user"] };
        let columns = [&["account", "tres", "seconds"][..], own].concat();
        listing.visit(Table::Accounting(table), &columns, |row| usage.add(row, request))?;
        usage.choose_tres(request)?;
        Ok(usage)
    }

    fn add(&mut self, row: &[Value], request: &Request) {
        let [Value::Text(account), Value::Text(tres), Value::Elapsed(seconds), rest @ ..] = row else {
            return;
        };
        let (user, size, attempts) = match rest {
            [Value::Text(user)] => (user.to_string(), 0, 0),
            [Value::Number(size), Value::Number(count)] => {
                (String::new(), size.unsigned_abs(), count.unsigned_abs())
            }
            _ => return,
        };
        let account: &str = if account.is_empty() { ROOT_ACCOUNT } else { account };
        let is_wanted = |name: &str| request.accounts.iter().any(|wanted| wanted == name);
        if !request.accounts.is_empty() && !self.lineage(account).any(is_wanted) {
            return;
        }
        let group = Group { account: account.into(), user, tres: tres.to_string(), size };
        let amount = self.groups.entry(group).or_default();
        amount.attempts += attempts;
        amount.seconds = amount.seconds.saturating_add(*seconds);
    }

    fn choose_tres(&mut self, request: &Request) -> Result<(), Error> {
        let known: BTreeSet<_> =
            self.capacity.keys().chain(self.groups.keys().map(|group| &group.tres)).collect();
        let is_unknown = |name: &&String| !known.contains(name) && !name.starts_with("license/");
        self.tres = match &request.tres[..] {
            [] => vec!["cpu".into()],
            [only] if only == "all" => known.into_iter().cloned().collect(),
            names => match names.iter().find(is_unknown) {
                Some(name) => {
                    return Err(Error::new(format!("No valid TRES given: the cluster has no {name}")));
                }
                None => names.to_vec(),
            },
        };
        Ok(())
    }

    /// The account and those above it. One that is not on the books counts as just under the root.
    pub fn lineage<'a>(&'a self, account: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(account), |&name| {
            (name != ROOT_ACCOUNT).then(|| self.parents.get(name).map_or(ROOT_ACCOUNT, String::as_str))
        })
    }

    /// What the nodes could have given, in seconds.
    pub fn reported(&self, tres: &str) -> u64 {
        self.capacity.get(tres).map_or(0, |count| count.saturating_mul(self.elapsed_s))
    }

    /// The seconds of each reported resource, under each key that a group counts towards.
    pub fn sums<'a, K: Ord, I: IntoIterator<Item = K>>(
        &'a self,
        keys: impl Fn(&'a Group) -> I,
    ) -> BTreeMap<K, Vec<u64>> {
        let mut sums = BTreeMap::new();
        for (group, amount) in &self.groups {
            let Some(place) = self.tres.iter().position(|name| *name == group.tres) else { continue };
            for key in keys(group) {
                let sum = &mut sums.entry(key).or_insert_with(|| vec![0u64; self.tres.len()])[place];
                *sum = sum.saturating_add(amount.seconds);
            }
        }
        sums
    }
}
