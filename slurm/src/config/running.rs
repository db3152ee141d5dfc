//! How nodes run jobs, in berth's own configuration: confinement, hooks, health and mail.

use berth_proto::{CpuConfinement, Gres, HealthCheck, Hooks, NodeSettings};
use berth_state::GPU;

use super::ConfigError;
use super::native::{finite_time, positive_size};
use super::section::Section;
use crate::values::{ValueError, parse_bool, parse_name, parse_number};
use crate::{hostlist, limits};

pub(super) const HOOK_TIME_LIMIT_S: u32 = 600;
pub(super) const CHECK_TIME_LIMIT_S: u32 = 60;
const CHECK_INTERVAL_S: u32 = 300;
const MAX_PERCENT: u32 = 1_000_000;
const MAX_PATH_BYTES: usize = 256;

pub(super) fn defaults() -> NodeSettings {
    NodeSettings {
        cpus: CpuConfinement::Cpuset.into(),
        confine_memory: true,
        confine_devices: true,
        memory_percent: 100,
        min_memory_mb: 30,
        swap_percent: Some(0),
        hooks: Some(Hooks { time_limit_s: HOOK_TIME_LIMIT_S, ..Hooks::default() }),
        unkillable_s: 60,
        max_requeues: 5,
        mail_program: "/usr/bin/mail".into(),
        ..NodeSettings::default()
    }
}

pub(super) fn from_toml(section: &mut Section, schedules_memory: bool) -> Result<NodeSettings, ConfigError> {
    let default = defaults();
    let cpus = section.take("confine_cpus", |text| match text {
        "affinity" => Ok(CpuConfinement::Affinity),
        _ => parse_bool(text)
            .map(|confines| if confines { CpuConfinement::Cpuset } else { CpuConfinement::None }),
    })?;
    let swap_percent = section.take("swap_limit_percent", |text| {
        (text != "unlimited").then(|| parse_number(text, 0..=MAX_PERCENT)).transpose()
    })?;
    let hook_time_limit_s = section.take("hook_time_limit", period)?;
    let health_check = HealthCheck {
        program: section.take("health_check", path)?.unwrap_or_default(),
        interval_s: section.take("health_check_interval", finite_time)?.unwrap_or(CHECK_INTERVAL_S),
        time_limit_s: section.take("health_check_time_limit", period)?.unwrap_or(CHECK_TIME_LIMIT_S),
        drains: section.take("health_check_drains", parse_bool)?.unwrap_or(true),
    };
    let zero_or_size = |text: &str| if text == "0" { Ok(0) } else { positive_size(text) };
    Ok(NodeSettings {
        cpus: cpus.map_or(default.cpus, Into::into),
        memory_percent: section
            .number("memory_limit_percent", 1..=MAX_PERCENT)?
            .unwrap_or(default.memory_percent),
        min_memory_mb: section.take("least_memory_limit", positive_size)?.unwrap_or(default.min_memory_mb),
        swap_percent: swap_percent.unwrap_or(default.swap_percent),
        confine_memory: section.take("confine_memory", parse_bool)?.unwrap_or(schedules_memory),
        confine_devices: section.take("confine_devices", parse_bool)?.unwrap_or(true),
        private_tmp: section.take("private_tmp", path)?.unwrap_or_default(),
        withheld_limits: section.take("propagate_limits", all_limits_but)?.unwrap_or_default(),
        hooks: Some(hooks(section, ["prolog", "epilog", "task_prolog", "task_epilog"], hook_time_limit_s)?),
        health_check: Some(health_check).filter(|check| !check.program.is_empty()),
        unkillable_s: section.take("unkillable_timeout", period)?.unwrap_or(default.unkillable_s),
        system_memory_mb: section.take("system_memory", zero_or_size)?,
        max_requeues: section.number("max_requeues", 0..=1_000_000)?.unwrap_or(default.max_requeues),
        mail_program: section.take("mail_program", path)?.unwrap_or(default.mail_program),
        mpi: section.take("mpi", crate::options::parse_mpi)?.unwrap_or_default().into(),
        mail_domain: section.take("mail_domain", parse_name)?.unwrap_or_default(),
    })
}

pub(super) fn hooks(
    section: &mut Section,
    keys: [&'static str; 4],
    limit_s: Option<u32>,
) -> Result<Hooks, ConfigError> {
    let [prolog, epilog, task_prolog, task_epilog] =
        keys.map(|key| section.take(key, path).map(Option::unwrap_or_default));
    Ok(Hooks {
        prolog: prolog?,
        epilog: epilog?,
        task_prolog: task_prolog?,
        task_epilog: task_epilog?,
        time_limit_s: limit_s.unwrap_or(HOOK_TIME_LIMIT_S),
    })
}

fn period(text: &str) -> Result<u32, ValueError> {
    match finite_time(text)? {
        0 => Err(ValueError::new(text, "a period", "use a time above zero")),
        seconds => Ok(seconds),
    }
}

/// Empty, or one absolute path.
pub(super) fn path(text: &str) -> Result<String, ValueError> {
    let is_plain =
        text.len() <= MAX_PATH_BYTES && !text.contains(|each: char| each.is_control() || "*?".contains(each));
    if text.is_empty() || text.starts_with('/') && is_plain {
        return Ok(text.into());
    }
    Err(ValueError::new(
        text,
        "a path",
        format!("give one absolute path, with no pattern, of up to {MAX_PATH_BYTES} bytes"),
    ))
}

pub(super) fn limit_names(text: &str) -> Result<Vec<String>, ValueError> {
    let names = if text.is_empty() { Vec::new() } else { limits::parse(text)? };
    Ok(limits::names().filter(|name| names.contains(name)).map(Into::into).collect())
}

pub(super) fn all_limits_but(text: &str) -> Result<Vec<String>, ValueError> {
    let named = limit_names(text)?;
    Ok(limits::names().map(String::from).filter(|name| !named.contains(name)).collect())
}

/// `/dev/nvidia[0-3],/dev/nvidia6`.
pub(super) fn device_files(text: &str) -> Result<Vec<String>, ValueError> {
    hostlist::expand(text)?.iter().map(|file| path(file)).collect()
}

pub(super) fn is_gpu_of(gres: &Gres, of_type: &str) -> bool {
    gres.name == GPU && (of_type.is_empty() || gres.r#type.is_empty() || gres.r#type == of_type)
}

/// Gives files, in order, to the GPUs of a type (or of any, if it is empty) that have none yet. Returns
/// whether there was a GPU for each.
pub(super) fn assign_files(gres: &mut [Gres], of_type: &str, files: &[String]) -> bool {
    let mut files = files.iter().cloned();
    for gres in gres.iter_mut().filter(|gres| is_gpu_of(gres, of_type)) {
        let missing = (gres.count as usize).saturating_sub(gres.files.len());
        gres.files.extend(files.by_ref().take(missing));
    }
    files.next().is_none()
}
