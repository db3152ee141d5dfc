//! Nodes as a row of a listing: one node, a partition's, or those that agree in `sinfo`'s columns.

use berth_proto::{self as pb, NodeCondition};
use berth_state::{Amount, Claim, GPU, Holder, Node, NodeId, Partition, State, Time, Tres};

use super::Value;
use crate::values::{format_indexes, gres_name};

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub state: &'a State,
    pub now: Time,
    pub partition: Option<&'a Partition>,
    pub nodes: &'a [NodeId],
}

/// A node's state apart from its flags, with the numbers by which Slurm sorts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Base {
    Down = 1,
    Idle = 2,
    Allocated = 3,
    Mixed = 5,
}

#[derive(Clone, Copy)]
pub(super) struct NodeState {
    base: Base,
    drain: bool,
    completing: bool,
    silent: bool,
    /// All of it is in an advance reservation that has begun.
    reserved: bool,
    maintenance: bool,
    /// Idle, and kept for a job's firm start.
    planned: bool,
}

impl NodeState {
    fn of(state: &State, now: Time, id: NodeId) -> Option<Self> {
        let node = state.node(id)?;
        let base = match node.used.cpus {
            _ if node.down.is_some() => Base::Down,
            0 => Base::Idle,
            used if used < state.site().capacity(id).cpus => Base::Mixed,
            _ => Base::Allocated,
        };
        let completing = node.used.cpus > 0 && node.completing > 0;
        let covering = || {
            let covers = move |claim: &&Claim| {
                (claim.from..claim.until).contains(&now)
                    && claim.amount.cpus == state.site().capacity(id).cpus
            };
            node.claims.promised.iter().filter(covers).filter_map(|claim| match &claim.holder {
                Holder::Reservation(name) => state.reservation(name),
                Holder::Job { .. } => None,
            })
        };
        Some(Self {
            base,
            drain: node.drain.is_some(),
            completing,
            silent: !node.responding,
            reserved: covering().next().is_some(),
            maintenance: covering().any(|reservation| reservation.maintenance),
            planned: base == Base::Idle && node.claims.promised.iter().any(|claim| claim.job().is_some()),
        })
    }

    fn is_busy(self) -> bool {
        matches!(self.base, Base::Allocated | Base::Mixed)
    }

    fn is_out_of_service(self) -> bool {
        self.drain || self.base == Base::Down
    }

    /// `sinfo`'s long and short word.
    fn words(self) -> [&'static str; 2] {
        match self.base {
            _ if self.drain && self.is_busy() => ["draining", "drng"],
            _ if self.drain => ["drained", "drain"],
            Base::Down => ["down", "down"],
            _ if self.completing => ["completing", "comp"],
            Base::Idle if self.maintenance => ["maint", "maint"],
            Base::Idle if self.reserved && !self.silent => ["reserved", "resv"],
            Base::Idle if self.planned && !self.silent => ["planned", "plnd"],
            Base::Idle => ["idle", "idle"],
            Base::Allocated => ["allocated", "alloc"],
            Base::Mixed => ["mixed", "mix"],
        }
    }

    pub(super) fn word(self, short: bool) -> Value<'static> {
        let word = self.words()[usize::from(short)];
        match (self.maintenance && word != "maint", self.silent) {
            (true, _) => Value::text(format!("{word}$")),
            (_, true) => Value::text(format!("{word}*")),
            _ => Value::text(word),
        }
    }

    /// `MIXED+DRAIN`.
    pub(super) fn with_flags(self) -> String {
        let base = match self.base {
            Base::Down => "DOWN",
            Base::Idle => "IDLE",
            Base::Allocated => "ALLOCATED",
            Base::Mixed => "MIXED",
        };
        let flags = [
            (self.completing, "+COMPLETING"),
            (self.drain, "+DRAIN"),
            (self.maintenance, "+MAINTENANCE"),
            (self.reserved, "+RESERVED"),
            (self.silent, "+NOT_RESPONDING"),
            (self.planned, "+PLANNED"),
        ];
        flags.into_iter().filter(|&(is_set, _)| is_set).fold(base.to_owned(), |text, (_, flag)| text + flag)
    }

    pub(super) fn rank(self) -> Value<'static> {
        let flags = [self.planned, self.maintenance, self.silent, self.completing, self.drain, self.reserved];
        Value::number(
            flags.into_iter().fold(0, |bits, flag| bits << 1 | u32::from(flag)) << 3 | self.base as u32,
        )
    }
}

/// As in Slurm, a node that is drained is also idle, and one that is mixed is also allocated.
pub fn meets(state: &State, now: Time, id: NodeId, condition: NodeCondition) -> bool {
    NodeState::of(state, now, id).is_some_and(|node| match condition {
        NodeCondition::Idle => node.base == Base::Idle,
        NodeCondition::Allocated => node.is_busy(),
        NodeCondition::Mixed => node.base == Base::Mixed,
        NodeCondition::Completing => node.completing,
        NodeCondition::Down => node.base == Base::Down,
        NodeCondition::Draining => node.drain && node.is_busy(),
        NodeCondition::Drained => node.drain && !node.is_busy(),
        NodeCondition::Responding => !node.silent,
        NodeCondition::NotResponding => node.silent,
        NodeCondition::Reserved => node.reserved,
        NodeCondition::Maintenance => node.maintenance,
        NodeCondition::Planned => node.planned,
    })
}

impl<'a> Group<'a> {
    fn defs(&self) -> impl Iterator<Item = &'a pb::NodeDef> + use<'a> {
        let site = self.state.site();
        self.nodes.iter().filter_map(move |&id| site.node(id))
    }

    fn loads(&self) -> impl Iterator<Item = (NodeState, &'a Node, &'a pb::NodeDef)> + use<'a> {
        let Self { state, now, .. } = *self;
        let load = move |&id| Some((NodeState::of(state, now, id)?, state.node(id)?, state.site().node(id)?));
        self.nodes.iter().filter_map(load)
    }

    pub(super) fn settings(&self) -> &'a pb::Settings {
        &self.state.site().settings
    }

    /// Of the first node. The others agree in whatever is shown.
    pub(super) fn def(&self, get: fn(&'a pb::NodeDef) -> Value<'a>) -> Value<'a> {
        self.defs().next().map_or(Value::Absent, get)
    }

    pub(super) fn node_state(&self, get: fn(NodeState) -> Value<'static>) -> Value<'a> {
        self.nodes.first().and_then(|&id| NodeState::of(self.state, self.now, id)).map_or(Value::Absent, get)
    }

    pub(super) fn note(&self, get: fn(&'a pb::NodeNote) -> Value<'a>) -> Value<'a> {
        let node = self.nodes.first().and_then(|&id| self.state.node(id));
        let notes = node.into_iter().flat_map(|node| [&node.drain, &node.down]).flatten();
        notes.max_by_key(|note| note.time_ms).map_or(Value::Absent, |note| get(note))
    }

    pub(super) fn part(&self, get: fn(&'a Partition) -> Value<'a>) -> Value<'a> {
        self.partition.map_or(Value::Absent, get)
    }

    pub(super) fn node_list(&self) -> Value<'a> {
        Value::hosts(self.nodes.iter().map(|&id| self.state.site().node_name(id)))
    }

    /// Orders by the first name, with its number as a number.
    pub(super) fn name_key(&self) -> Value<'a> {
        self.def(|def| {
            let prefix = def.name.trim_end_matches(|c: char| c.is_ascii_digit());
            Value::text(format!("{prefix}\0{:0>20}", &def.name[prefix.len()..]))
        })
    }

    pub(super) fn partitions(&self) -> Value<'a> {
        let all = self.state.site().partitions().iter();
        let own = all.filter(|partition| self.nodes.iter().any(|&id| partition.contains(id)));
        Value::filled(own.map(|partition| partition.def.name.as_str()).collect::<Vec<_>>().join(","))
    }

    pub(super) fn least(&self, get: fn(&pb::NodeDef) -> u64) -> u64 {
        self.defs().map(get).min().unwrap_or(0)
    }

    /// The least, with a `+` if some node has more.
    pub(super) fn at_least(&self, get: fn(&pb::NodeDef) -> u64) -> Value<'a> {
        let least = self.least(get);
        if self.defs().all(|def| get(def) == least) {
            Value::number(least)
        } else {
            Value::text(self.plus(get))
        }
    }

    pub(super) fn plus(&self, get: fn(&pb::NodeDef) -> u64) -> String {
        let least = self.least(get);
        format!("{least}{}", if self.defs().any(|def| get(def) > least) { "+" } else { "" })
    }

    /// Allocated, idle, other and total.
    pub(super) fn node_counts(&self) -> [u64; 4] {
        self.counts(|state, _, _| (state.is_busy().into(), 1))
    }

    pub(super) fn cpu_counts(&self) -> [u64; 4] {
        self.counts(|_, node, def| (node.used.cpus, def.cpus))
    }

    fn counts(&self, used_of_total: fn(NodeState, &Node, &pb::NodeDef) -> (u32, u32)) -> [u64; 4] {
        let mut counts = [0; 4];
        for (state, node, def) in self.loads() {
            let (used, total) = used_of_total(state, node, def);
            counts[0] += u64::from(used);
            counts[if state.is_out_of_service() { 2 } else { 1 }] += u64::from(total.saturating_sub(used));
            counts[3] += u64::from(total);
        }
        counts
    }

    /// The sum of one amount from each node.
    fn sum(&self, amount: impl Fn(NodeId) -> Amount) -> Tres {
        let mut tres = Tres::default();
        for (&id, def) in self.nodes.iter().zip(self.defs()) {
            let Amount { cpus, memory_mb, gres } = amount(id);
            tres.cpus += u64::from(cpus);
            tres.memory_mb = tres.memory_mb.saturating_add(memory_mb);
            def.gres
                .iter()
                .zip(gres)
                .for_each(|(kind, count)| tres.add_gres(&kind.name, &kind.r#type, count.into()));
        }
        tres
    }

    pub(super) fn configured(&self) -> Value<'a> {
        let nodes = self.partition.map_or(0, |_| self.nodes.len() as u64);
        let tres = Tres { nodes, ..self.sum(|id| self.state.site().capacity(id)) };
        let weighed = |own: &Partition| self.state.policy().billing(self.state.site(), own.id, &tres);
        let billing = self.partition.map_or(tres.cpus, weighed);
        Value::tres(tres, billing)
    }

    /// What all nodes have together, which tells nothing of any one.
    pub(super) fn of_cluster(&self) -> Value<'a> {
        let nodes = Vec::from_iter(self.state.site().nodes().map(|(id, _)| id));
        let tres = Group { partition: None, nodes: &nodes, ..*self }.sum(|id| self.state.site().capacity(id));
        let billing = tres.cpus;
        Value::tres(tres, billing)
    }

    /// On the first node.
    pub(super) fn allocated(&self) -> Tres {
        let first = Self { nodes: self.nodes.get(..1).unwrap_or_default(), ..*self };
        first.sum(|id| self.state.node(id).map(|node| node.used).unwrap_or_default())
    }

    /// `gpu:a100:1(IDX:0)`, for the first node.
    pub(super) fn gres_used(&self) -> Value<'a> {
        let (Some(&id), Some((_, node, def))) = (self.nodes.first(), self.loads().next()) else {
            return Value::Absent;
        };
        if def.gres.is_empty()
            && self.state.site().classes().flat_map(|node| &node.gres).any(|gres| gres.name == GPU)
        {
            return Value::text(format!("{GPU}:0"));
        }
        let shares = self.state.jobs_on(id).flat_map(|job| &job.shares).filter(|share| share.node == id.0);
        let (mask, mut first) = (shares.fold(0, |mask, share| mask | share.gpu_mask), 0);
        let one = |(gres, used): (&pb::Gres, u32)| {
            let name = gres_name(&gres.name, &gres.r#type);
            if gres.name != GPU {
                return format!("{name}:{used}");
            }
            let own = first..first + gres.count as u32;
            first = own.end;
            let busy = format_indexes(own.filter(|gpu| mask >> gpu & 1 == 1));
            format!("{name}:{used}(IDX:{})", if busy.is_empty() { "N/A" } else { &busy })
        };
        Value::filled(def.gres.iter().zip(node.used.gres).map(one).collect::<Vec<_>>().join(","))
    }
}
