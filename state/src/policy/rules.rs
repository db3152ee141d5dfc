//! The registry and the site, with every name resolved and all that is inherited filled in.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_proto::{self as pb, LimitKind, QosFlag};

use super::rule::{Rule, Source};
use crate::{NodeId, PartitionId, Site, Tres};

pub const ROOT_ACCOUNT: &str = "root";
pub const DEFAULT_QOS: &str = "normal";
/// The position of the root account's association.
pub(super) const ROOT: usize = 0;

/// Associations and QOS are in the registry's order, and are referred to by position.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Rules {
    pub registry: pb::Registry,
    pub associations: Vec<Association>,
    /// The associations that hang from the root, each followed by all beneath it.
    pub tree_order: Vec<usize>,
    pub accounts: BTreeMap<String, usize>,
    /// Only for looking up, since its order differs between replicas.
    pub users: HashMap<String, User>,
    pub seats: BTreeMap<SeatId, Seat>,
    pub qos: Vec<Qos>,
    pub qos_named: BTreeMap<String, usize>,
    pub partitions: Vec<Partition>,
    pub cluster: Tres,
    pub top_association_priority: u32,
    pub top_qos_priority: u32,
    pub top_job_factor: u32,
    pub has_limits: bool,
    pub has_submit_limits: bool,
    pub has_budgets: bool,
    /// Whether a job's time limit can decide if it may start beside others.
    pub has_timed_limits: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Association {
    pub id: u32,
    pub parent: Option<usize>,
    /// Users, then accounts, by name.
    pub children: Vec<usize>,
    pub depth: usize,
    pub priority: Option<u32>,
    pub default_qos: String,
    pub qos: Arc<BTreeSet<String>>,
    /// Its own limits, the nearest of each that is handed down, and the group limits of all above it.
    pub limits: Vec<Arc<Rule>>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct User {
    pub default_account: String,
    pub level: pb::AdminLevel,
    /// By account.
    pub seats: BTreeMap<String, SeatId>,
    pub coordinates: Vec<String>,
}

/// The id of a seat's first association, which changes to other seats leave as it is.
pub(super) type SeatId = u32;

/// A user's associations with one account.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Seat {
    pub anywhere: Option<usize>,
    pub by_partition: Vec<(PartitionId, usize)>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Qos {
    pub def: pb::Qos,
    pub limits: Vec<Arc<Rule>>,
    pub preempts: Vec<usize>,
}

impl Qos {
    pub fn has(&self, flag: QosFlag) -> bool {
        self.def.flags.contains(&flag.into())
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Partition {
    pub def: pb::PartitionPolicy,
    pub qos: Option<usize>,
    pub total: Tres,
}

pub(super) fn founding_registry() -> pb::Registry {
    let root = || ROOT_ACCOUNT.to_owned();
    let association = pb::Association { id: 1, account: root(), shares: Some(1), ..Default::default() };
    let only_default = pb::NameChanges { replace: true, add: vec![DEFAULT_QOS.into()], remove: Vec::new() };
    let level = pb::AdminLevel::Administrator.into();
    pb::Registry {
        accounts: vec![pb::Account {
            name: root(),
            description: "default root account".into(),
            organization: root(),
            coordinators: Vec::new(),
        }],
        users: vec![pb::Person { name: root(), default_account: root(), level }],
        associations: vec![
            pb::Association { qos: Some(only_default), ..association.clone() },
            pb::Association { id: 2, user: root(), ..association },
        ],
        qos: vec![pb::Qos {
            id: 1,
            name: DEFAULT_QOS.into(),
            description: "Normal QOS default".into(),
            usage_factor_millionths: 1_000_000,
            ..Default::default()
        }],
        last_association_id: 2,
        last_qos_id: 1,
    }
}

pub(super) fn describe(association: &pb::Association) -> String {
    let pb::Association { user, account, partition, .. } = association;
    match (user.is_empty(), partition.is_empty()) {
        (true, _) => format!("account {account}"),
        (false, true) => format!("user {user} in account {account}"),
        (false, false) => format!("user {user} in account {account} on partition {partition}"),
    }
}

fn compile(limits: &[pb::Limit], source: Source, whose: impl Fn() -> String) -> Vec<Arc<Rule>> {
    let mut rules: Vec<_> = limits.iter().filter_map(|limit| Rule::new(limit, source, whose())).collect();
    rules.sort_by(|a, b| (a.kind, &a.resource).cmp(&(b.kind, &b.resource)));
    rules.into_iter().map(Arc::new).collect()
}

fn total(site: &Site, nodes: impl Iterator<Item = NodeId>) -> Tres {
    let mut total = Tres::default();
    for node in nodes.filter_map(|id| site.node(id)) {
        total.nodes += 1;
        total.cpus += u64::from(node.cpus);
        total.memory_mb = total.memory_mb.saturating_add(node.memory_mb);
        node.gres.iter().for_each(|gres| total.add_gres(&gres.name, &gres.r#type, gres.count));
    }
    site.licenses().for_each(|(_, license)| total.add_license(&license.name, license.count.into()));
    total
}

impl Rules {
    pub fn new(registry: pb::Registry, site: &Site) -> Self {
        let mut rules = Self { registry, ..Self::default() };
        rules.add_qos();
        rules.add_tree();
        rules.add_users(site);
        rules.add_partitions(site);

        let of_associations = rules.associations.iter().flat_map(|association| &association.limits);
        let limits = of_associations.chain(rules.qos.iter().flat_map(|qos| &qos.limits));
        for rule in limits.filter(|_| site.policy.enforce_limits) {
            rules.has_limits = true;
            rules.has_submit_limits |= rule.is_on_submissions();
            rules.has_timed_limits |=
                rule.kind == LimitKind::GrpTresRunMins || (rule.is_budget() && site.policy.safe);
            rules.has_budgets |= rule.is_budget() || rules.has_timed_limits;
        }
        rules
    }

    fn add_qos(&mut self) {
        let all = &self.registry.qos;
        self.qos_named = all.iter().map(|qos| qos.name.clone()).zip(0..).collect();
        self.top_qos_priority = all.iter().map(|qos| qos.priority).max().unwrap_or(0);
        let resolve = |def: &pb::Qos| Qos {
            def: def.clone(),
            limits: compile(&def.limits, Source::Qos(def.id), || format!("QOS {}", def.name)),
            preempts: def.preempts.iter().filter_map(|name| self.qos_named.get(name).copied()).collect(),
        };
        self.qos = all.iter().map(resolve).collect();
    }

    fn add_tree(&mut self) {
        let defs = &self.registry.associations;
        let accounts = defs.iter().zip(0..).filter(|(def, _)| def.user.is_empty());
        self.accounts = accounts.map(|(def, at)| (def.account.clone(), at)).collect();
        let mut children = vec![Vec::new(); defs.len()];
        for (at, def) in defs.iter().enumerate().skip(1) {
            if let Some(&parent) =
                self.accounts.get(if def.user.is_empty() { &def.parent } else { &def.account })
            {
                children[parent].push(at);
            }
        }
        self.associations = vec![Association::default(); defs.len()];
        let mut stack = Vec::from_iter(defs.first().map(|_| (ROOT, None)));
        while let Some((at, parent)) = stack.pop() {
            let mut children = std::mem::take(&mut children[at]);
            children.sort_by_key(|&child| {
                let def = &defs[child];
                (def.user.is_empty(), &def.user, &def.account, &def.partition)
            });
            stack.extend(children.iter().rev().map(|&child| (child, Some(at))));
            let above = parent.map(|parent: usize| &self.associations[parent]);
            self.associations[at] = Association { parent, children, ..inherit(&defs[at], above) };
            self.tree_order.push(at);
        }
        self.top_association_priority = defs.iter().filter_map(|def| def.priority).max().unwrap_or(0);
    }

    fn add_users(&mut self, site: &Site) {
        for person in &self.registry.users {
            let (default_account, level) = (person.default_account.clone(), person.level());
            self.users.insert(person.name.clone(), User { default_account, level, ..User::default() });
        }
        for (at, def) in self.registry.associations.iter().enumerate() {
            let Some(user) = self.users.get_mut(&def.user) else { continue };
            let seat = *user.seats.entry(def.account.clone()).or_insert(def.id);
            let seat = self.seats.entry(seat).or_default();
            if def.partition.is_empty() {
                seat.anywhere = Some(at);
            }
            seat.by_partition
                .extend(site.partition_named(&def.partition).map(|partition| (partition.id, at)));
        }
        for account in &self.registry.accounts {
            for name in &account.coordinators {
                self.users.entry(name.clone()).and_modify(|user| user.coordinates.push(account.name.clone()));
            }
        }
    }

    fn add_partitions(&mut self, site: &Site) {
        self.cluster = total(site, site.nodes().map(|(id, _)| id));
        for partition in site.partitions() {
            let def = partition.def.policy.clone().unwrap_or_default();
            let qos = self.qos_named.get(&def.qos).copied();
            self.top_job_factor = self.top_job_factor.max(def.job_factor);
            self.partitions.push(Partition { def, qos, total: total(site, partition.nodes.iter().copied()) });
        }
    }

    /// An association, and all those above it.
    pub fn chain(&self, from: usize) -> impl Iterator<Item = &Association> {
        std::iter::successors(self.associations.get(from), |below| self.associations.get(below.parent?))
    }
}

fn inherit(def: &pb::Association, above: Option<&Association>) -> Association {
    let top = Association::default();
    let (depth, above) = above.map_or((0, &top), |above| (above.depth + 1, above));
    let own = compile(&def.limits, Source::Association(def.id), || describe(def));
    let stays = |rule: &&Arc<Rule>| rule.is_for_group() || !own.iter().any(|own| own.is_same_limit(rule));
    let qos = def.qos.as_ref().map_or_else(
        || above.qos.clone(),
        |changes| {
            let kept = above.qos.iter().filter(|name| !changes.replace && !changes.remove.contains(name));
            Arc::new(kept.chain(&changes.add).cloned().collect())
        },
    );
    Association {
        id: def.id,
        depth,
        priority: def.priority.or(above.priority),
        default_qos: if def.default_qos.is_empty() { &above.default_qos } else { &def.default_qos }.clone(),
        qos,
        limits: own.iter().chain(above.limits.iter().filter(stays)).cloned().collect(),
        ..Association::default()
    }
}
