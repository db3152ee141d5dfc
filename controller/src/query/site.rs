//! Nodes, partitions, reservations, licences and settings, for `sinfo` and `scontrol show`.

use std::collections::HashMap;
use std::slice;

use berth_proto as pb;
use berth_slurm::fields::wire::Encoder;
use berth_slurm::fields::{Group, Grouping, Licenses, ReservationRow, Reservations, Site, Value, meets};
use berth_state::{NodeId, Partition, State, Time};
use tonic::Status;

use super::{Output, Plan, Stop, order};

pub fn write_groups(
    state: &State,
    now: Time,
    table: &pb::NodeGroupsTable,
    plan: &Plan<Site>,
    out: &mut Output,
) -> Result<(), Stop> {
    let mut groups = gather(state, now, table, plan);
    for (_, nodes) in &mut groups {
        // Partitions that share a row may share nodes too.
        nodes.sort_unstable();
        nodes.dedup();
    }
    let rows: Vec<Group> = groups
        .iter()
        .map(|(partition, nodes)| Group { state, now, partition: Some(partition), nodes })
        .collect();
    order::sort(&rows, &plan.order).into_iter().try_for_each(|row| out.row(&plan.columns, row))
}

/// The matching nodes of each partition, together with all that agree with them in the plan's columns.
fn gather<'a>(
    state: &'a State,
    now: Time,
    table: &pb::NodeGroupsTable,
    plan: &Plan<Site>,
) -> Vec<(&'a Partition, Vec<NodeId>)> {
    let site = state.site();
    let named: Vec<NodeId> = table.nodes.iter().filter_map(|name| site.node_id(name)).collect();
    let is_fit =
        |&id: &NodeId| table.conditions.iter().all(|set| set.any().any(|one| meets(state, now, id, one)));
    let tells_apart = |grouping| grouping == Grouping::Same || (grouping == Grouping::Least && table.exact);
    let keys: Vec<_> = plan.columns.iter().filter(|field| tells_apart(field.grouping)).collect();
    let is_wanted = |p: &&Partition| table.partitions.is_empty() || table.partitions.contains(&p.def.name);

    let mut groups = Vec::new();
    let mut places = HashMap::new();
    for partition in site.partitions().iter().filter(is_wanted) {
        let candidates = if table.nodes.is_empty() { &partition.nodes } else { &named };
        let mut nodes = candidates.iter().filter(|&id| partition.contains(*id) && is_fit(id)).peekable();
        if nodes.peek().is_none() && table.empty_partitions {
            groups.push((partition, Vec::new()));
        }
        for id in nodes {
            let alone = Group { state, now, partition: Some(partition), nodes: slice::from_ref(id) };
            let mut key = Encoder::default();
            keys.iter().for_each(|field| key.push(&(field.get)(&alone)));
            if table.row_per_node {
                key.push(&Value::Number(id.0.into()));
            }
            let place = *places.entry(key).or_insert_with(|| {
                groups.push((partition, Vec::new()));
                groups.len() - 1
            });
            groups[place].1.push(*id);
        }
    }
    groups
}

pub fn write_nodes(
    state: &State,
    now: Time,
    names: &[String],
    plan: &Plan<Site>,
    out: &mut Output,
) -> Result<(), Stop> {
    let site = state.site();
    let mut names: Vec<&str> = names.iter().map(String::as_str).collect();
    if names.is_empty() {
        names.extend(site.nodes().map(|(_, def)| def.name.as_str()));
        berth_slurm::hostlist::sort(&mut names);
    }
    let find = |name| site.node_id(name).ok_or_else(|| Status::not_found(format!("Node {name} not found")));
    let nodes: Vec<NodeId> = names.into_iter().map(find).collect::<Result<_, _>>()?;
    nodes
        .chunks(1)
        .try_for_each(|nodes| out.row(&plan.columns, &Group { state, now, partition: None, nodes }))
}

pub fn write_partitions(
    state: &State,
    now: Time,
    names: &[String],
    plan: &Plan<Site>,
    out: &mut Output,
) -> Result<(), Stop> {
    let site = state.site();
    if let Some(name) = names.iter().find(|name| site.partition_named(name).is_none()) {
        return Err(Status::not_found(format!("Partition {name} not found")).into());
    }
    let mut partitions = site.partitions().iter().filter(|p| names.is_empty() || names.contains(&p.def.name));
    partitions
        .try_for_each(|p| out.row(&plan.columns, &Group { state, now, partition: Some(p), nodes: &p.nodes }))
}

pub fn write_settings(state: &State, now: Time, plan: &Plan<Site>, out: &mut Output) -> Result<(), Stop> {
    out.row(&plan.columns, &Group { state, now, partition: None, nodes: &[] })
}

pub fn write_reservations(
    state: &State,
    sight: &berth_state::Sight,
    now: Time,
    names: &[String],
    plan: &Plan<Reservations>,
    out: &mut Output,
) -> Result<(), Stop> {
    let named = names.iter().filter_map(|name| state.reservation(name));
    let mut all: Vec<_> = named.chain(state.reservations().take_while(|_| names.is_empty())).collect();
    all.retain(|def| sight.reservation(def));
    all.sort_by_key(|def| def.start_ms);
    all.into_iter().try_for_each(|def| out.row(&plan.columns, &ReservationRow { state, now, def }))
}

pub fn write_licenses(
    state: &State,
    names: &[String],
    plan: &Plan<Licenses>,
    out: &mut Output,
) -> Result<(), Stop> {
    let mut all: Vec<_> =
        state.site().licenses().filter(|(_, own)| names.is_empty() || names.contains(&own.name)).collect();
    all.sort_unstable_by_key(|&(_, license)| &license.name);
    all.into_iter().try_for_each(|(id, _)| out.row(&plan.columns, &(state, id)))
}
