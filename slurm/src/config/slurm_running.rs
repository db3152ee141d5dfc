//! How the nodes of an imported site run jobs: what `slurm.conf` says of it, and the files beside it.

use std::collections::HashMap;

use berth_proto::{CpuConfinement, HealthCheck, NodeDef, NodeSettings, Run};
use berth_state::GPU;

use super::draft::Draft;
use super::omissions::Omissions;
use super::running::{self, CHECK_TIME_LIMIT_S, all_limits_but, device_files, limit_names, path};
use super::section::{Entry, Section};
use super::{ConfigError, MAX_FILE_BYTES, Place, slurm_keys, slurm_lines};
use crate::hostlist;
use crate::text::quoted;
use crate::values::{ValueError, parse_bool, parse_name, parse_tasks, split_list};

/// The lines of a file in the directory of `slurm.conf`. One that is missing has none.
fn beside(file: &Place, name: &str, omissions: &Omissions) -> Result<(Place, Vec<Vec<Entry>>), ConfigError> {
    let (place, text) = text_beside(file, name)?;
    slurm_lines::read(&text, &place, omissions).map(|lines| (place, lines))
}

fn text_beside(file: &Place, name: &str) -> Result<(Place, String), ConfigError> {
    let path = file.file.with_file_name(name);
    let place = Place::of(&path);
    if path.symlink_metadata().is_err() {
        return Ok((place, String::new()));
    }
    let text = crate::input::read_text(&path, MAX_FILE_BYTES)
        .map_err(|error| place.error(format!("cannot read it: {error}")))?;
    Ok((place, text))
}

/// Slurm loads the SPANK plugins of this file though no key names it, and they may enforce a site's rules.
pub(super) fn refuse_plugstack(file: &Place, omissions: &Omissions) -> Result<(), ConfigError> {
    const NAME: &str = "plugstack.conf";
    let (place, text) = text_beside(file, NAME)?;
    let mut lines = text.lines().map(str::trim).zip(1..);
    let Some((line, number)) = lines.find(|(line, _)| !line.is_empty() && !line.starts_with('#')) else {
        return Ok(());
    };
    let mut entry = Entry { key: NAME.into(), value: line.into(), place: place.at(number) };
    if omissions.keeps(&mut entry) {
        return Err(entry.error(format!("{} is not supported: berth runs no SPANK plugins", quoted(line))));
    }
    Ok(())
}

fn section_beside(file: &Place, name: &str, omissions: &Omissions) -> Result<Section, ConfigError> {
    beside(file, name, omissions)
        .map(|(place, lines)| Section::new(place, lines.into_iter().flatten().collect()))
}

/// The plugins in a list, without their prefix. Each must be one of `known`.
fn plugins(text: &str, prefix: &str, known: &[&str]) -> Result<Vec<String>, ValueError> {
    let names: Vec<_> = split_list(text)
        .map(|name| name.to_ascii_lowercase().trim_start_matches(prefix).to_owned())
        .collect();
    if names.iter().all(|name| known.contains(&name.as_str())) {
        return Ok(names);
    }
    Err(ValueError::new(text, "supported", format!("berth knows {}", known.join(", "))))
}

pub(super) fn settings(
    cluster: &mut Section,
    file: &Place,
    omissions: &Omissions,
) -> Result<NodeSettings, ConfigError> {
    let default = running::defaults();
    let tasks = cluster.take("TaskPlugin", |text| plugins(text, "task/", &["affinity", "cgroup", "none"]))?;
    let has_task_plugin = |name: &str| tasks.iter().flatten().any(|plugin| plugin == name);
    let container =
        cluster.take("JobContainerType", |text| plugins(text, "job_container/", &["tmpfs", "none"]))?;
    let hook_limit_s = cluster.number("PrologEpilogTimeout", 1..=65_533)?;
    let health_check = HealthCheck {
        program: cluster.take("HealthCheckProgram", path)?.unwrap_or_default(),
        interval_s: cluster.number("HealthCheckInterval", 0..=65_533)?.unwrap_or(0),
        time_limit_s: CHECK_TIME_LIMIT_S,
        drains: false,
    };
    if !health_check.program.is_empty() {
        // A check that is meant for idle nodes may ruin a job.
        cluster.take("HealthCheckNodeState", |text| plugins(text, "", &["any", "cycle"]))?;
    }
    let only = cluster.take("PropagateResourceLimits", all_limits_but)?;
    let mut settings = NodeSettings {
        cpus: if has_task_plugin("affinity") { CpuConfinement::Affinity } else { CpuConfinement::None }
            .into(),
        confine_memory: false,
        confine_devices: false,
        withheld_limits: cluster
            .take("PropagateResourceLimitsExcept", limit_names)?
            .or(only)
            .unwrap_or_default(),
        hooks: Some(running::hooks(cluster, ["Prolog", "Epilog", "TaskProlog", "TaskEpilog"], hook_limit_s)?),
        health_check: Some(health_check).filter(|check| !check.program.is_empty()),
        unkillable_s: cluster.number("UnkillableStepTimeout", 1..=65_533)?.unwrap_or(default.unkillable_s),
        max_requeues: cluster.number("MaxBatchRequeue", 0..=1_000_000)?.unwrap_or(default.max_requeues),
        mail_program: cluster.take("MailProg", path)?.unwrap_or(default.mail_program.clone()),
        mpi: cluster.take("MpiDefault", crate::options::parse_mpi)?.unwrap_or_default().into(),
        mail_domain: cluster.take("MailDomain", parse_name)?.unwrap_or_default(),
        ..default
    };
    if has_task_plugin("cgroup") {
        read_cgroup_conf(&mut section_beside(file, "cgroup.conf", omissions)?, &mut settings, omissions)?;
    }
    if container.iter().flatten().any(|plugin| plugin == "tmpfs") {
        let mut section = section_beside(file, "job_container.conf", omissions)?;
        let base = section.take("BasePath", path)?.filter(|base| !base.is_empty());
        slurm_keys::finish(&mut section, slurm_keys::JOB_CONTAINER, omissions)?;
        settings.private_tmp =
            base.ok_or_else(|| section.place.error("job_container/tmpfs needs BasePath"))?;
    }
    Ok(settings)
}

fn read_cgroup_conf(
    section: &mut Section,
    settings: &mut NodeSettings,
    omissions: &Omissions,
) -> Result<(), ConfigError> {
    let mut switch = |key| section.take(key, parse_bool).map(Option::unwrap_or_default);
    let (cores, memory) = (switch("ConstrainCores")?, switch("ConstrainRAMSpace")?);
    let (swap, devices) = (switch("ConstrainSwapSpace")?, switch("ConstrainDevices")?);
    let mut percent = |key, least| {
        section.number::<f64>(key, least..=1e6).map(|given| given.map(|each| each.ceil() as u32))
    };
    settings.memory_percent = percent("AllowedRAMSpace", 1.0)?.unwrap_or(100);
    settings.swap_percent = Some(percent("AllowedSwapSpace", 0.0)?.unwrap_or(0)).filter(|_| swap);
    settings.min_memory_mb =
        section.number("MinRAMSpace", 1..=u32::MAX)?.map_or(settings.min_memory_mb, Into::into);
    (settings.confine_memory, settings.confine_devices) = (memory || swap, devices);
    if cores {
        settings.set_cpus(CpuConfinement::Cpuset);
    }
    slurm_keys::finish(section, slurm_keys::CGROUP, omissions)
}

/// Gives GPUs the files and sockets that `gres.conf` names. As in Slurm, a file beyond a node's count is not used.
pub(super) fn read_gres_conf(
    draft: &mut Draft,
    file: &Place,
    omissions: &Omissions,
) -> Result<(), ConfigError> {
    let (_, lines) = beside(file, "gres.conf", omissions)?;
    let places: HashMap<String, usize> = draft.node_names().into_iter().zip(0..).collect();
    for entries in lines {
        let mut line = Section::new(entries.first().map_or(file, |entry| &entry.place).clone(), entries);
        let nodes = line.take("NodeName", hostlist::expand)?;
        let (name, of_type) = (line.text("Name")?, line.text("Type")?.unwrap_or_default());
        let files = line.take("File", device_files)?.unwrap_or_default();
        let cores = line.take("Cores", parse_tasks)?.unwrap_or_default();
        slurm_keys::finish(&mut line, slurm_keys::GRES, omissions)?;
        if files.is_empty() {
            continue;
        }
        if name.as_deref() != Some(GPU) {
            return Err(line
                .place
                .error("File is not supported here: berth confines only the devices of GPUs"));
        }
        for name in nodes.unwrap_or_else(|| draft.node_names()) {
            if let Some(node) = places.get(&name).and_then(|&at| draft.nodes.get_mut(at)) {
                running::assign_files(&mut node.gres, &of_type, &files);
                place_near(node, &of_type, &cores);
            }
            draft.charge(&line.place, &files, 0)?;
        }
    }
    Ok(())
}

/// Adds the sockets that hold any of these cores to those that the node's GPUs of a type are near.
fn place_near(node: &mut NodeDef, of_type: &str, cores: &[Run]) {
    let (per_socket, sockets) = (node.cores_per_socket.max(1), node.sockets.min(64));
    let holds = |socket: &u32| {
        cores.iter().any(|run| (run.first / per_socket..=run.last / per_socket).contains(socket))
    };
    for gres in node.gres.iter_mut().filter(|gres| running::is_gpu_of(gres, of_type)) {
        gres.sockets = (0..sockets).filter(|socket| gres.sockets.contains(socket) || holds(socket)).collect();
    }
}
