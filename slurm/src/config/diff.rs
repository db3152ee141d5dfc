//! How one configuration differs from another, in the keys of berth's TOML.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::{NodeDef, PartitionDef, Site};
use toml::Value;

use super::write::{self, Pairs};
use crate::hostlist;

/// Longer values, such as a submit filter, are not shown.
const MAX_VALUE_CHARS: usize = 200;

fn shown(value: Option<&Value>) -> String {
    match value.map(Value::to_string) {
        Some(text) if text.len() > MAX_VALUE_CHARS || text.contains('\n') => {
            format!("({} bytes)", text.len())
        }
        Some(text) => text,
        None => "(not set)".into(),
    }
}

fn changes(old: Pairs, new: Pairs) -> Vec<String> {
    let [old, new] = [old, new].map(|pairs| {
        pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).collect::<BTreeMap<_, _>>()
    });
    let keys: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|&key| old.get(key) != new.get(key)).collect();
    keys.into_iter().map(|key| format!("{key} {} -> {}", shown(old.get(key)), shown(new.get(key)))).collect()
}

fn node_lines(old: &[NodeDef], new: &[NodeDef]) -> Vec<String> {
    let mut left: BTreeMap<_, _> = old.iter().map(|node| (&node.name, node)).collect();
    let mut groups: BTreeMap<(char, String), Vec<&String>> = BTreeMap::new();
    for node in new {
        let found = match left.remove(&node.name) {
            None => vec![('+', String::new())],
            Some(old) if old == node => Vec::new(),
            Some(old) => {
                let changes = changes(write::node(old), write::node(node));
                changes.into_iter().map(|change| ('~', format!(": {change}"))).collect()
            }
        };
        found.into_iter().for_each(|change| groups.entry(change).or_default().push(&node.name));
    }
    groups.extend((!left.is_empty()).then(|| (('-', String::new()), left.into_keys().collect())));
    groups
        .into_iter()
        .map(|((sign, change), names)| format!("{sign} nodes {}{change}", hostlist::compress(names)))
        .collect()
}

fn partition_lines(old: &[PartitionDef], new: &[PartitionDef]) -> Vec<String> {
    let mut left: BTreeMap<_, _> = old.iter().map(|def| (&def.name, def)).collect();
    let mut lines = Vec::new();
    for def in new {
        let name = &def.name;
        let Some(old) = left.remove(name) else {
            lines.push(format!("+ partition {name}: nodes {}", hostlist::compress(&def.nodes)));
            continue;
        };
        let pairs = |def| [write::partition_heading(def), write::partition(def)].concat();
        lines.extend(
            changes(pairs(old), pairs(def)).iter().map(|change| format!("~ partition {name}: {change}")),
        );
    }
    lines.extend(left.keys().map(|name| format!("- partition {name}")));
    lines
}

/// A line for each difference. The order of nodes is none, since each keeps its place in a live cluster.
pub fn diff(old: &Site, new: &Site) -> Vec<String> {
    let [old, new] = [old, new].map(|site| {
        let mut site = berth_state::as_configured(site.clone());
        site.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        site.partitions.iter_mut().for_each(|def| def.nodes.sort());
        site
    });
    let settings = changes(write::cluster(&old), write::cluster(&new));
    let mut lines: Vec<_> = settings.iter().map(|change| format!("~ {change}")).collect();
    lines.extend(node_lines(&old.nodes, &new.nodes));
    lines.extend(partition_lines(&old.partitions, &new.partitions));
    if lines.is_empty() && old != new {
        lines.push("~ the order of partitions, the ids of groups, or another detail that has no key".into());
    }
    lines
}
