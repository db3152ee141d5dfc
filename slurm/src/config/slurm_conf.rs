//! The meaning of a `slurm.conf`, with Slurm's defaults for policy and berth's for capacity.

use std::collections::{HashMap, HashSet};

use berth_proto::{Memory, NodeDef, PartitionDef, Settings, Site, UNLIMITED, memory};

use super::draft::{Draft, MAX_CPUS, Processors, parse_features, parse_partition_state, parse_site_licenses};
use super::omissions::Omissions;
use super::section::{Entry, Section};
use super::selection::Selection;
use super::{
    ConfigError, DEFAULT_CLUSTER, Place, default_settings, policy, rules, slurm_keys, slurm_lines,
    slurm_running,
};
use crate::hostlist;
use crate::values::{
    MAX_TASK_ID, ValueError, parse_bool, parse_gres, parse_memory, parse_name, parse_time_limit,
};

const LINE_KINDS: [&str; 3] = ["NodeName", "NodeSet", "PartitionName"];
const DEFAULT_MEMORY: [&str; 2] = ["DefMemPerCPU", "DefMemPerNode"];
const MAX_MEMORY: [&str; 2] = ["MaxMemPerCPU", "MaxMemPerNode"];
const MAX_NODE_SETS: usize = 1000;

type NodeSets = HashMap<String, Vec<String>>;

pub(super) fn read(text: &str, file: &Place, omissions: &Omissions) -> Result<Site, ConfigError> {
    let mut lines = slurm_lines::read(text, file, omissions)?;
    let [nodes, sets, partitions] = LINE_KINDS.map(|kind| {
        lines.extract_if(.., |line| line.first().is_some_and(|first| first.is(kind))).collect::<Vec<_>>()
    });
    let mut cluster = Section::new(file.clone(), lines.into_iter().flatten().collect());
    let name = cluster.take("ClusterName", parse_name)?.unwrap_or_else(|| DEFAULT_CLUSTER.to_owned());
    let selection = Selection::take(&mut cluster)?;
    let mut draft = Draft::default();
    draft.licenses = cluster.take("Licenses", parse_site_licenses)?.unwrap_or_default();
    let settings = settings(&mut cluster, selection)?;
    let policy = policy::from_slurm_conf(&mut cluster)?;
    draft.node_settings = slurm_running::settings(&mut cluster, file, omissions)?;
    draft.rules = rules::from_slurm_conf(&mut cluster, file)?;
    for kind in LINE_KINDS {
        cluster
            .take(kind, |name| Err::<(), _>(ValueError::new(name, "in its place", "it must begin a line")))?;
    }
    slurm_keys::finish(&mut cluster, slurm_keys::CLUSTER, omissions)?;
    if omissions.are_listed {
        slurm_running::refuse_plugstack(file, omissions)?;
    }

    for_each_with_defaults(nodes, |names, mut section| {
        let node = node(&mut section, omissions)?;
        let names = hostlist::expand(names).map_err(|error| section.place.error(error))?;
        draft.add_nodes(&section.place, names, &node)
    })?;
    slurm_running::read_gres_conf(&mut draft, file, omissions)?;
    let sets = node_sets(&mut draft, sets)?;
    for_each_with_defaults(partitions, |name, mut section| {
        let partition = partition(name, &mut section, &draft, &sets, selection)?;
        slurm_keys::finish(&mut section, slurm_keys::PARTITION, omissions)?;
        draft.add_partition(&section.place, partition)
    })?;
    draft.finish(file, name.to_ascii_lowercase(), settings, policy)
}

fn settings(section: &mut Section, selection: Selection) -> Result<Settings, ConfigError> {
    let default = default_settings();
    let zero_is_never = |seconds| if seconds == 0 { UNLIMITED } else { seconds };
    let enforce = |text: &str| match text.to_ascii_lowercase().as_str() {
        "all" | "any" => Ok(true),
        _ => parse_bool(text),
    };
    let whole_node = Memory { kind: Some(memory::Kind::PerNodeMb(0)) };
    Ok(Settings {
        memory_is_consumable: selection.memory,
        default_memory: section.default_memory(DEFAULT_MEMORY, default_size)?.or(Some(whole_node)),
        max_memory: section.max_memory(MAX_MEMORY, default_size)?,
        max_array_size: section
            .number("MaxArraySize", 0..=MAX_TASK_ID + 1)?
            .unwrap_or(default.max_array_size),
        max_jobs: section.number("MaxJobCount", 1..=u64::from(u32::MAX))?.unwrap_or(default.max_jobs),
        min_job_age_s: section.number("MinJobAge", 0..=u32::MAX)?.map_or(300, zero_is_never),
        kill_wait_s: section.number("KillWait", 0..=65_533)?.unwrap_or(30),
        node_timeout_s: section.number("SlurmdTimeout", 0..=65_533)?.map_or(300, zero_is_never),
        requeue_by_default: section.take("JobRequeue", parse_bool)?.unwrap_or(true),
        return_to_service: section.number("ReturnToService", 0..=2)?.is_some_and(|level: u8| level > 0),
        enforce_partition_limits: section.take("EnforcePartLimits", enforce)?.unwrap_or(false),
        whole_cores: selection.whole_cores,
        prefer_short: false,
        backfill: selection.backfill.into(),
        ..default
    })
}

fn default_size(text: &str) -> Result<u64, ValueError> {
    if text.eq_ignore_ascii_case("unlimited") { Ok(0) } else { parse_memory(text) }
}

/// Calls `add` for each line, with the entries of the `DEFAULT` lines above it that it does not set itself.
fn for_each_with_defaults(
    lines: Vec<Vec<Entry>>,
    mut add: impl FnMut(&str, Section) -> Result<(), ConfigError>,
) -> Result<(), ConfigError> {
    // Spellings of one setting, and settings that exclude each other, replace each other.
    let setting = |entry: &Entry| match entry.key.to_ascii_lowercase().as_str() {
        "defmempernode" => "defmempercpu".to_owned(),
        "maxmempernode" => "maxmempercpu".to_owned(),
        "feature" => "features".to_owned(),
        "shared" => "oversubscribe".to_owned(),
        "procs" => "cpus".to_owned(),
        "socketsperboard" => "sockets".to_owned(),
        key => key.to_owned(),
    };
    let mut defaults: Vec<Entry> = Vec::new();
    for mut entries in lines {
        let first = entries.remove(0);
        if entries.len() + defaults.len() > 200 {
            return Err(first.place.error("the line has more than 200 keys, with its defaults"));
        }
        let set: HashSet<String> = entries.iter().map(setting).collect();
        entries.extend(defaults.iter().filter(|entry| !set.contains(&setting(entry))).cloned());
        if first.value.eq_ignore_ascii_case("DEFAULT") {
            defaults = entries;
        } else {
            add(&first.value, Section::new(first.place, entries))?;
        }
    }
    Ok(())
}

fn node(section: &mut Section, omissions: &Omissions) -> Result<NodeDef, ConfigError> {
    let mut count = |key| section.number(key, 1..=MAX_CPUS);
    let (boards, sockets) = (count("Boards")?, count("Sockets")?.or(count("SocketsPerBoard")?));
    let processors = Processors {
        cpus: count("CPUs")?.or(count("Procs")?),
        sockets: sockets.map(|sockets| sockets * boards.unwrap_or(1)).or(boards.filter(|&boards| boards > 1)),
        cores_per_socket: count("CoresPerSocket")?,
        threads_per_core: count("ThreadsPerCore")?,
    };
    let features = section.take("Features", parse_features)?.or(section.take("Feature", parse_features)?);
    let memory_mb = section.take("RealMemory", parse_memory)?.unwrap_or(1);
    let gres = section.take("Gres", parse_gres)?.unwrap_or_default();
    let weight = section.number("Weight", 0..=u32::MAX)?.unwrap_or(1);
    let tmp_disk_mb = section.take("TmpDisk", parse_memory)?.unwrap_or(0);
    slurm_keys::finish(section, slurm_keys::NODE, omissions)?;
    let features = features.unwrap_or_default();
    let node =
        NodeDef { memory_mb, features, gres, weight, tmp_disk_mb, ..processors.into_node(&section.place)? };
    if memory_mb == 0 {
        return Err(section.place.error("RealMemory must be above zero"));
    }
    Ok(node)
}

fn node_sets(draft: &mut Draft, lines: Vec<Vec<Entry>>) -> Result<NodeSets, ConfigError> {
    let mut sets = NodeSets::new();
    for_each_with_defaults(lines, |name, mut section| {
        let mut names = section.take("Nodes", hostlist::expand)?.unwrap_or_default();
        let feature = section.text("Feature")?;
        section.finish([])?;
        let featured =
            draft.nodes.iter().filter(|node| feature.iter().any(|name| node.features.contains(name)));
        names.extend(featured.map(|node| node.name.clone()));
        let place = &section.place;
        let name = parse_name(name).map_err(|error| place.error(error))?;
        if draft.has_node(&name) || sets.contains_key(&name) {
            return Err(place.error(format!("{name} is already the name of a node or a node set")));
        }
        if sets.len() == MAX_NODE_SETS {
            return Err(place.error(format!("there may be at most {MAX_NODE_SETS} node sets")));
        }
        sets.insert(name, draft.members(place, names)?);
        Ok(())
    })?;
    Ok(sets)
}

fn partition(
    name: &str,
    section: &mut Section,
    draft: &Draft,
    sets: &NodeSets,
    selection: Selection,
) -> Result<PartitionDef, ConfigError> {
    let members = |list: &str| {
        if list.eq_ignore_ascii_case("ALL") {
            return Ok(draft.node_names());
        }
        let mut seen = HashSet::new();
        let names = hostlist::expand(list)?.into_iter().filter(|name| seen.insert(name.clone()));
        Ok(names.flat_map(|name| sets.get(&name).cloned().unwrap_or_else(|| vec![name])).collect())
    };
    let default_time =
        |text: &str| (!text.eq_ignore_ascii_case("NONE")).then(|| parse_time_limit(text)).transpose();
    // The older key sets both the tier and the job factor.
    let priority = section.number("Priority", 0..=65_533)?.unwrap_or(1);
    let selection = selection.for_partition(section)?;
    let partition = PartitionDef {
        name: name.to_owned(),
        nodes: section.take("Nodes", members)?.unwrap_or_default(),
        is_default: section.take("Default", parse_bool)?.unwrap_or(false),
        state: section.take("State", parse_partition_state)?.unwrap_or_default().into(),
        default_time_s: section.take("DefaultTime", default_time)?.flatten(),
        exclusive: selection.whole_nodes,
        default_cpus_per_gpu: selection.cpus_per_gpu,
        default_memory_per_gpu_mb: selection.memory_per_gpu_mb,
        max_time_s: section.take("MaxTime", parse_time_limit)?.unwrap_or(UNLIMITED),
        default_memory: section.default_memory(DEFAULT_MEMORY, default_size)?,
        max_memory: section.max_memory(MAX_MEMORY, default_size)?,
        ..policy::partition(section, priority, |key| key.slurm)?
    };
    Ok(partition)
}
