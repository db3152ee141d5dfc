//! `part_list`: the partitions that a filter is shown.

use std::sync::Arc;

use berth_proto::{self as pb, PartitionState, UNLIMITED, memory::Kind};
use berth_slurm::hostlist;
use berth_state::Partition;
use berth_storage::Published;
use mlua::{Lua, Table};

use super::fields::{NO_VAL, minutes};

/// As in Slurm, only those whose groups let the user in.
pub fn partitions(lua: &Lua, at: &Arc<Published>, user: &pb::User) -> mlua::Result<Table> {
    let is_open = |partition: &&Partition| {
        let groups = partition.def.policy.as_ref().map_or(&[][..], |policy| &policy.allow_groups);
        let is_member = |group: &pb::Group| group.gid == user.gid || user.groups.contains(&group.gid);
        user.uid == 0 || groups.is_empty() || groups.iter().any(is_member)
    };
    let all = lua.create_table()?;
    for partition in at.state.site().partitions().iter().filter(is_open) {
        all.set(partition.def.name.as_str(), fields(lua, at, partition)?)?;
    }
    Ok(all)
}

fn fields(lua: &Lua, at: &Arc<Published>, partition: &Partition) -> mlua::Result<Table> {
    let (def, policy) = (&partition.def, partition.def.policy.clone().unwrap_or_default());
    let memory = def.default_memory.and_then(|memory| memory.kind);
    let state_up = match def.state() {
        PartitionState::Inactive => 0,
        PartitionState::Down => 1,
        PartitionState::Drain => 2,
        PartitionState::Up => 3,
    };
    let table = lua.create_table_from([
        ("max_time", minutes(def.max_time_s)),
        ("default_time", def.default_time_s.map_or(NO_VAL, minutes)),
        ("flag_default", def.is_default.into()),
        ("min_nodes", policy.min_nodes.into()),
        ("max_nodes", policy.max_nodes.unwrap_or(UNLIMITED).into()),
        ("max_cpus_per_node", UNLIMITED.into()),
        ("priority_tier", def.priority_tier.into()),
        ("priority_job_factor", policy.job_factor.into()),
        ("state_up", state_up),
        ("total_nodes", partition.nodes.len() as i64),
        ("total_cpus", partition.cpus.cast_signed()),
    ])?;
    match memory {
        Some(Kind::PerCpuMb(mb)) => table.set("def_mem_per_cpu", mb)?,
        Some(Kind::PerNodeMb(mb)) => table.set("def_mem_per_node", mb)?,
        Some(Kind::PerGpuMb(_)) | None => {}
    }
    let groups: Vec<_> = policy.allow_groups.iter().map(|group| group.name.as_str()).collect();
    let texts = [
        ("name", def.name.clone()),
        ("qos", policy.qos.clone()),
        ("allow_accounts", policy.allow_accounts.join(",")),
        ("deny_accounts", policy.deny_accounts.join(",")),
        ("allow_qos", policy.allow_qos.join(",")),
        ("deny_qos", policy.deny_qos.join(",")),
        ("allow_groups", groups.join(",")),
    ];
    texts
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .try_for_each(|(key, text)| table.set(key, text))?;
    // The list of nodes may be long, and few scripts read it.
    let (at, id) = (at.clone(), partition.id);
    let nodes = lua.create_function(move |_, (_, key): (Table, String)| {
        Ok(at
            .state
            .site()
            .partition(id)
            .filter(|_| key == "nodes")
            .map(|own| hostlist::compress(&own.def.nodes)))
    })?;
    table.set_metatable(Some(lua.create_table_from([("__index", nodes)])?))?;
    Ok(table)
}
