//! berth's own configuration, in TOML.

use berth_proto::{Backfill, Detect, NodeDef, PartitionDef, Settings, Site, UNLIMITED};
use toml::de::{DeTable, DeValue};

use super::draft::{Draft, MAX_CPUS, Processors, parse_features, parse_partition_state, parse_site_licenses};
use super::section::{Entry, Section};
use super::{
    ConfigError, DEFAULT_CLUSTER, Place, default_partition, default_settings, policy, rules, running,
};
use crate::hostlist;
use crate::text::quoted;
use crate::values::{
    MAX_TASK_ID, ValueError, number, parse_bool, parse_duration, parse_gres, parse_memory, parse_name,
};

const GROUPS: [&str; 2] = ["nodes", "partitions"];
const DEFAULT_MEMORY: [&str; 2] = ["default_memory_per_cpu", "default_memory_per_node"];
const MAX_MEMORY: [&str; 2] = ["max_memory_per_cpu", "max_memory_per_node"];

pub(super) fn read(text: &str, file: &Place) -> Result<Site, ConfigError> {
    let document = Document { file, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() };
    let table = DeTable::parse(text).map_err(|error| {
        error.span().map_or(file.clone(), |span| document.place(span.start)).error(error.message())
    })?;
    let mut table = table.into_inner();
    let [nodes, partitions] = GROUPS.map(|key| document.take_sections(&mut table, key));
    let mut cluster = document.section(file.clone(), &table)?;
    let name = cluster.take("name", parse_name)?.unwrap_or_else(|| DEFAULT_CLUSTER.to_owned());
    let settings = settings(&mut cluster)?;
    let policy = policy::from_toml(&mut cluster)?;
    let mut draft = Draft::default();
    draft.licenses = cluster.take("licenses", parse_site_licenses)?.unwrap_or_default();
    draft.node_settings = running::from_toml(&mut cluster, settings.memory_is_consumable)?;
    draft.rules = rules::from_toml(&mut cluster, file)?;
    cluster.finish(GROUPS)?;

    for section in nodes? {
        add_nodes(&mut draft, section)?;
    }
    let partitions = partitions?;
    let alone = partitions.len() == 1;
    if partitions.is_empty() {
        draft.add_partition(file, default_partition(draft.node_names()))?;
    }
    for section in partitions {
        add_partition(&mut draft, section, alone)?;
    }
    draft.finish(file, name, settings, policy)
}

fn settings(section: &mut Section) -> Result<Settings, ConfigError> {
    let default = default_settings();
    let bytes = |text: &str| Ok(positive_size(text)? << 20);
    Ok(Settings {
        whole_cores: section.take("whole_cores", parse_bool)?.unwrap_or(default.whole_cores),
        prefer_short: section.take("prefer_short", parse_bool)?.unwrap_or(default.prefer_short),
        backfill: section.take("backfill", parse_backfill)?.map_or(default.backfill, Into::into),
        firm_reservations: section.number("firm_reservations", 1..=100)?.unwrap_or(default.firm_reservations),
        memory_is_consumable: section
            .take("schedule_memory", parse_bool)?
            .unwrap_or(default.memory_is_consumable),
        default_memory: section.default_memory(DEFAULT_MEMORY, size_or_all)?,
        max_memory: section.max_memory(MAX_MEMORY, positive_size)?,
        max_array_size: section
            .number("max_array_size", 0..=MAX_TASK_ID + 1)?
            .unwrap_or(default.max_array_size),
        max_jobs: section.number("max_jobs", 1..=u64::from(u32::MAX))?.unwrap_or(default.max_jobs),
        min_job_age_s: section.take("keep_finished_jobs", time)?.unwrap_or(default.min_job_age_s),
        kill_wait_s: section.take("kill_wait", finite_time)?.unwrap_or(default.kill_wait_s),
        node_timeout_s: section.take("node_timeout", positive_time)?.unwrap_or(default.node_timeout_s),
        requeue_by_default: section.take("requeue", parse_bool)?.unwrap_or(default.requeue_by_default),
        return_to_service: section
            .take("return_to_service", parse_bool)?
            .unwrap_or(default.return_to_service),
        enforce_partition_limits: (section.take("enforce_partition_limits", parse_bool)?)
            .unwrap_or(default.enforce_partition_limits),
        user_content_bytes: section.take("user_content_limit", bytes)?.unwrap_or(default.user_content_bytes),
        cluster_content_bytes: section
            .take("cluster_content_limit", bytes)?
            .unwrap_or(default.cluster_content_bytes),
        history_retention_s: (section.take("history_retention", positive_time)?)
            .filter(|&seconds| seconds != UNLIMITED)
            .unwrap_or(default.history_retention_s),
        user_request_rate: section
            .number("user_request_rate", 1..=1_000_000_000)?
            .unwrap_or(default.user_request_rate),
    })
}

fn parse_backfill(text: &str) -> Result<Backfill, ValueError> {
    Backfill::from_str_name(&format!("BACKFILL_{}", text.to_ascii_uppercase()))
        .ok_or_else(|| ValueError::new(text, "an order", "use \"shortest_first\", \"in_order\" or \"off\""))
}

fn add_nodes(draft: &mut Draft, mut section: Section) -> Result<(), ConfigError> {
    let names = section.take("names", hostlist::expand)?;
    let mut processors = Processors {
        cpus: section.number("cpus", 1..=MAX_CPUS)?,
        sockets: section.number("sockets", 1..=MAX_CPUS)?,
        cores_per_socket: section.number("cores_per_socket", 1..=MAX_CPUS)?,
        threads_per_core: section.number("threads_per_core", 1..=MAX_CPUS)?,
    };
    let memory_mb = section.take("memory", positive_size)?;
    let features = section.take("features", parse_features)?.unwrap_or_default();
    let mut gres = section.take("gres", parse_gres)?.unwrap_or_default();
    let gpu_files = section.take("gpu_files", running::device_files)?.unwrap_or_default();
    let weight = section.number("weight", 0..=u32::MAX)?.unwrap_or(1);
    let tmp_disk_mb = section.take("tmp_disk", positive_size)?.unwrap_or(0);
    let detects = section.take("detect", parse_bool)?.unwrap_or(true);
    section.finish([])?;

    let missing = |key: &str| section.place.error(format!("these nodes need the key {key}"));
    let names = names.ok_or_else(|| missing("names"))?;
    let Processors { cpus, sockets, cores_per_socket, threads_per_core } = processors;
    let detect = Detect {
        cpus: [cpus, sockets, cores_per_socket, threads_per_core] == [None; 4],
        memory: memory_mb.is_none(),
        gpus: gres.iter().all(|gres| gres.name != berth_state::GPU),
    };
    if !detects && (detect.cpus || detect.memory) {
        return Err(missing(if detect.cpus { "cpus" } else { "memory" }));
    }
    if !detect.cpus && processors.cores_per_socket.is_none() {
        processors.cpus.ok_or_else(|| missing("cpus"))?;
        processors.sockets.get_or_insert(1);
    }
    if !running::assign_files(&mut gres, "", &gpu_files) {
        return Err(section.place.error("gpu_files names more GPUs than gres does"));
    }
    let (memory_mb, detect) = (memory_mb.unwrap_or(1), detects.then_some(detect));
    let node = NodeDef {
        memory_mb,
        detect,
        features,
        gres,
        weight,
        tmp_disk_mb,
        ..processors.into_node(&section.place)?
    };
    draft.add_nodes(&section.place, names, &node)
}

fn add_partition(draft: &mut Draft, mut section: Section, alone: bool) -> Result<(), ConfigError> {
    let name = section.take("name", parse_name)?;
    let partition = PartitionDef {
        nodes: section.take("nodes", hostlist::expand)?.unwrap_or_else(|| draft.node_names()),
        is_default: section.take("default", parse_bool)?.unwrap_or(alone),
        state: section.take("state", parse_partition_state)?.unwrap_or_default().into(),
        default_time_s: section.take("default_time", positive_time)?,
        exclusive: section.take("exclusive", parse_bool)?.unwrap_or(false),
        default_cpus_per_gpu: section.number("default_cpus_per_gpu", 1..=MAX_CPUS)?.unwrap_or(0),
        default_memory_per_gpu_mb: section.take("default_memory_per_gpu", positive_size)?.unwrap_or(0),
        max_time_s: section.take("max_time", positive_time)?.unwrap_or(UNLIMITED),
        default_memory: section.default_memory(DEFAULT_MEMORY, size_or_all)?,
        max_memory: section.max_memory(MAX_MEMORY, positive_size)?,
        ..policy::partition(&mut section, 1, |key| key.toml)?
    };
    section.finish([])?;
    let name = name.ok_or_else(|| section.place.error("this partition needs the key name"))?;
    draft.add_partition(&section.place, PartitionDef { name, ..partition })
}

fn size_or_all(text: &str) -> Result<u64, ValueError> {
    if text.eq_ignore_ascii_case("all") { Ok(0) } else { positive_size(text) }
}

/// A size with a unit, since a bare number could be bytes or MiB.
pub(super) fn positive_size(text: &str) -> Result<u64, ValueError> {
    match parse_memory(&text.replace(' ', ""))? {
        mb @ 1.. if text.ends_with(char::is_alphabetic) => Ok(mb),
        _ => Err(ValueError::new(
            text,
            "a size",
            "use an amount above zero with a unit, as in \"500M\" or \"64G\"",
        )),
    }
}

/// `90s`, `1h30m`, `2d`, `unlimited`, or one of Slurm's forms other than bare minutes.
pub(super) fn time(text: &str) -> Result<u32, ValueError> {
    let with_units = || {
        let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 604_800)];
        let seconds = text.split_inclusive(char::is_alphabetic).map(|part| {
            let (count, unit) =
                units.iter().find_map(|&(letter, unit)| Some((part.strip_suffix(letter)?, unit)))?;
            number::<u32>(count.trim())?.checked_mul(unit)
        });
        seconds.reduce(|sum, next| sum?.checked_add(next?))?
    };
    let as_slurm = || parse_duration(text).ok().filter(|_| text.parse::<i64>().is_err());
    with_units().or_else(as_slurm).ok_or_else(|| {
        ValueError::new(text, "a time", "use units, as in \"90s\", \"1h30m\" or \"2d\", or \"unlimited\"")
    })
}

fn positive_time(text: &str) -> Result<u32, ValueError> {
    match time(text)? {
        0 => Err(ValueError::new(text, "a limit", "use a time above zero, or \"unlimited\"")),
        seconds => Ok(seconds),
    }
}

pub(super) fn finite_time(text: &str) -> Result<u32, ValueError> {
    match time(text)? {
        seconds @ ..=86_400 => Ok(seconds),
        _ => Err(ValueError::new(text, "a valid wait", "the longest is \"1d\"")),
    }
}

/// Turns TOML's tables into sections.
struct Document<'a> {
    file: &'a Place,
    line_ends: Vec<usize>,
}

impl Document<'_> {
    fn place(&self, offset: usize) -> Place {
        self.file.at(self.line_ends.partition_point(|&end| end < offset) + 1)
    }

    fn take_sections(&self, table: &mut DeTable, key: &str) -> Result<Vec<Section>, ConfigError> {
        let Some(group) = table.remove(key) else { return Ok(Vec::new()) };
        let misshapen = || self.place(group.span().start).error(format!("write each as a [[{key}]] table"));
        let items = group.get_ref().as_array().ok_or_else(misshapen)?;
        let sections = items.iter().map(|item| {
            self.section(self.place(item.span().start), item.get_ref().as_table().ok_or_else(misshapen)?)
        });
        sections.collect()
    }

    fn section(&self, place: Place, table: &DeTable) -> Result<Section, ConfigError> {
        let mut entries = Vec::new();
        for (key, value) in table {
            let (place, key) = (self.place(key.span().start), key.get_ref().to_string());
            let value = as_text(value.get_ref()).ok_or_else(|| {
                let suggestion = crate::text::suggest(&key, GROUPS);
                place.error(format!(
                    "{} is not a table of berth's, or needs quotes around its value{suggestion}",
                    quoted(&key)
                ))
            })?;
            entries.push(Entry { key, value, place });
        }
        entries.sort_by_key(|entry| entry.place.line);
        Ok(Section::new(place, entries))
    }
}

/// A value as the parsers take it, with a list's items joined by commas.
fn as_text(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(integer) => {
            Some(i128::from_str_radix(integer.as_str(), integer.radix()).ok()?.to_string())
        }
        DeValue::Float(float) => Some(float.as_str().to_owned()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Array(items) => {
            Some(items.iter().map(|item| as_text(item.get_ref())).collect::<Option<Vec<_>>>()?.join(","))
        }
        DeValue::Datetime(_) | DeValue::Table(_) => None,
    }
}
