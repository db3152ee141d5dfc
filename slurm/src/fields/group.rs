//! Nodes as a row of a listing: one node, a partition's, or those that agree in `sinfo`'s columns.

use berth_proto::{self as pb, JobState, NodeCondition};
use berth_state::{Node, NodeId, Partition, State};

use super::{Tres, Value};

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub state: &'a State,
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
}

impl NodeState {
    fn of(state: &State, id: NodeId) -> Option<Self> {
        let node = state.node(id)?;
        let base = match node.used.cpus {
            _ if node.down.is_some() => Base::Down,
            0 => Base::Idle,
            used if used < state.site().capacity(id).cpus => Base::Mixed,
            _ => Base::Allocated,
        };
        let completing = node.used.cpus > 0 && state.jobs_on(id).any(|job| job.state == JobState::Completing);
        Some(Self { base, drain: node.drain.is_some(), completing, silent: !node.responding })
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
            Base::Idle => ["idle", "idle"],
            Base::Allocated => ["allocated", "alloc"],
            Base::Mixed => ["mixed", "mix"],
        }
    }

    pub(super) fn word(self, short: bool) -> Value<'static> {
        let word = self.words()[usize::from(short)];
        if self.silent { Value::text(format!("{word}*")) } else { Value::text(word) }
    }

    /// `MIXED+DRAIN`.
    pub(super) fn with_flags(self) -> String {
        let base = Self { drain: false, completing: false, ..self }.words()[0].to_ascii_uppercase();
        let flags =
            [(self.completing, "+COMPLETING"), (self.drain, "+DRAIN"), (self.silent, "+NOT_RESPONDING")];
        flags.into_iter().filter(|&(is_set, _)| is_set).fold(base, |text, (_, flag)| text + flag)
    }

    pub(super) fn rank(self) -> Value<'static> {
        let flags = u8::from(self.silent) << 2 | u8::from(self.completing) << 1 | u8::from(self.drain);
        Value::number(flags << 3 | self.base as u8)
    }
}

/// As in Slurm, a node that is drained is also idle, and one that is mixed is also allocated.
pub fn meets(state: &State, id: NodeId, condition: NodeCondition) -> bool {
    NodeState::of(state, id).is_some_and(|node| match condition {
        NodeCondition::Idle => node.base == Base::Idle,
        NodeCondition::Allocated => node.is_busy(),
        NodeCondition::Mixed => node.base == Base::Mixed,
        NodeCondition::Completing => node.completing,
        NodeCondition::Down => node.base == Base::Down,
        NodeCondition::Draining => node.drain && node.is_busy(),
        NodeCondition::Drained => node.drain && !node.is_busy(),
        NodeCondition::Responding => !node.silent,
        NodeCondition::NotResponding => node.silent,
    })
}

impl<'a> Group<'a> {
    fn defs(&self) -> impl Iterator<Item = &'a pb::NodeDef> + use<'a> {
        let site = self.state.site();
        self.nodes.iter().filter_map(move |&id| site.node(id))
    }

    fn loads(&self) -> impl Iterator<Item = (NodeState, &'a Node, &'a pb::NodeDef)> + use<'a> {
        let state = self.state;
        let load = move |&id| Some((NodeState::of(state, id)?, state.node(id)?, state.site().node(id)?));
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
        self.nodes.first().and_then(|&id| NodeState::of(self.state, id)).map_or(Value::Absent, get)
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

    pub(super) fn configured(&self) -> Tres {
        let cpus = self.defs().map(|def| u64::from(def.cpus)).sum();
        let memory_mb = self.defs().fold(0, |sum: u64, def| sum.saturating_add(def.memory_mb));
        Tres { cpus, memory_mb, nodes: self.partition.map_or(0, |_| self.nodes.len() as u64), billing: cpus }
    }

    /// On the first node.
    pub(super) fn allocated(&self) -> Tres {
        let used =
            self.nodes.first().and_then(|&id| self.state.node(id)).map(|node| node.used).unwrap_or_default();
        Tres { cpus: used.cpus.into(), memory_mb: used.memory_mb, ..Tres::default() }
    }
}
