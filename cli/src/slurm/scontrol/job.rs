//! The keys of `scontrol update JobId=...`.

use berth_proto::{self as pb, ResourceField, UNLIMITED, memory};
use berth_slurm::hostlist;
use berth_slurm::values::{
    ValueError, parse_begin, parse_bool, parse_count, parse_dependencies, parse_gres_requests,
    parse_licenses, parse_mail_types, parse_memory, parse_nice, parse_node_range, parse_number,
    parse_time_limit, parse_time_min, split_list,
};

use super::change::{Setting, job_list, known};
use crate::slurm::Error;

type Setter = fn(&mut pb::UpdateJobs, &str) -> Result<(), ValueError>;

/// Each key's names, and how it reads its value.
const KEYS: &[(&str, Setter)] = &[
    ("Account", |u, text| put(&mut u.account, text.into())),
    ("ArrayTaskThrottle", |u, text| put(&mut u.throttle, parse_number(text, 0..=u32::MAX)?)),
    ("Comment", |u, text| put(&mut u.comment, text.into())),
    ("Deadline", |u, text| put(&mut u.deadline_ms, if text.is_empty() { 0 } else { parse_begin(text)? })),
    ("Dependency", |u, text| put(&mut u.dependencies, parse_dependencies(text)?)),
    ("JobName,Name", |u, text| put(&mut u.name, filled(text)?.into())),
    ("Nice", |u, text| put(&mut u.nice, parse_nice(Some(text).filter(|text| !text.is_empty()))?)),
    ("Partition", |u, text| {
        filled(text).map(|list| u.partitions = split_list(list).map(String::from).collect())
    }),
    ("Priority", |u, text| put(&mut u.priority, parse_number(text, 0..=u32::MAX)?)),
    ("QOS", |u, text| put(&mut u.qos, text.into())),
    ("Requeue", |u, text| put(&mut u.requeue, parse_bool(text)?)),
    ("ReservationName", |u, text| put(&mut u.reservation, text.into())),
    ("StartTime,EligibleTime", |u, text| put(&mut u.begin_ms, parse_begin(text)?)),
    ("TimeLimit", |u, text| match text.split_at_checked(1) {
        Some((sign @ ("+" | "-"), time)) => change_limit(u, sign, time),
        _ => put(&mut u.time_limit_s, parse_time_limit(text)?),
    }),
    ("TimeLimit+", |u, text| change_limit(u, "+", text)),
    ("TimeLimit-", |u, text| change_limit(u, "-", text)),
    ("TimeMin", |u, text| put(&mut u.time_min_s, parse_time_min(text)?)),
    ("WCKey", |u, text| put(&mut u.wckey, text.into())),
    ("MailType", |u, text| {
        put(&mut u.mail_types, pb::Mail { types: parse_mail_types(text)?, to: String::new() })
    }),
    ("MailUser", |u, text| put(&mut u.mail_to, text.into())),
    ("StdErr", |u, text| put(&mut u.stderr, text.into())),
    ("StdIn", |u, text| put(&mut u.stdin, text.into())),
    ("StdOut", |u, text| put(&mut u.stdout, text.into())),
    ("WorkDir", |u, text| match text.starts_with('/') {
        true => put(&mut u.work_dir, text.into()),
        false => Err(ValueError::new(text, "a working directory", "give a path that begins with /")),
    }),
    ("MinCPUsNode", |u, text| {
        parse_count(text).map(|count| part(u, ResourceField::MinCpus).min_cpus = count)
    }),
    ("OverSubscribe,Shared", |u, text| {
        parse_bool(text).map(|shares| part(u, ResourceField::Exclusive).exclusive = !shares)
    }),
    ("CPUsPerTask", |u, text| {
        parse_count(text).map(|count| part(u, ResourceField::CpusPerTask).cpus_per_task = count)
    }),
    ("ExcNodeList", |u, text| {
        hostlist::expand(text).map(|nodes| part(u, ResourceField::ExcludedNodes).excluded_nodes = nodes)
    }),
    ("Features", |u, text| {
        part(u, ResourceField::Features).features = text.into();
        Ok(())
    }),
    ("Gres,TresPerNode", |u, text| {
        parse_gres_requests(text).map(|gres| part(u, ResourceField::Gres).gres = gres)
    }),
    ("Licenses", |u, text| parse_licenses(text).map(|all| part(u, ResourceField::Licenses).licenses = all)),
    ("MinMemoryCPU", |u, text| set_memory(u, text, memory::Kind::PerCpuMb)),
    ("MinMemoryNode", |u, text| set_memory(u, text, memory::Kind::PerNodeMb)),
    ("NumNodes,ReqNodes", |u, text| {
        let asked = part(u, ResourceField::Nodes);
        parse_node_range(text).map(|range| (asked.min_nodes, asked.max_nodes) = range)
    }),
    ("NumTasks,ReqProcs", |u, text| {
        parse_count(text).map(|count| part(u, ResourceField::Tasks).tasks = count)
    }),
    ("ReqNodeList", |u, text| {
        hostlist::expand(text).map(|nodes| part(u, ResourceField::RequiredNodes).required_nodes = nodes)
    }),
    ("TasksPerNode", |u, text| {
        parse_count(text).map(|count| part(u, ResourceField::TasksPerNode).tasks_per_node = count)
    }),
];

pub fn update(settings: &[Setting]) -> Result<pb::UpdateJobs, Error> {
    let names: Vec<_> =
        KEYS.iter().flat_map(|(names, _)| split_list(names)).chain(["JobId", "Job"]).collect();
    let (mut jobs, mut update) = (Vec::new(), pb::UpdateJobs::default());
    for &setting in settings {
        let (key, value) = known(setting, &names)?;
        match KEYS.iter().find(|(names, _)| split_list(names).any(|name| name == key)) {
            Some((_, set)) => {
                set(&mut update, value)
                    .map_err(|error| Error::new(format!("Invalid {key} value ({error})")))?;
            }
            None => jobs.extend(job_list(value)?),
        }
    }
    if update == pb::UpdateJobs::default() {
        return Err(Error::bare("No changes specified"));
    }
    Ok(pb::UpdateJobs { jobs, ..update })
}

fn put<T>(place: &mut Option<T>, value: T) -> Result<(), ValueError> {
    *place = Some(value);
    Ok(())
}

fn filled(text: &str) -> Result<&str, ValueError> {
    split_list(text).next().map(|_| text).ok_or_else(|| ValueError::new(text, "a name", "it is empty"))
}

/// The update's resources, with `field` marked as one that changes.
fn part(update: &mut pb::UpdateJobs, field: ResourceField) -> &mut pb::Resources {
    update.push_resource_fields(field);
    update.resources.get_or_insert_default()
}

fn set_memory(
    update: &mut pb::UpdateJobs,
    text: &str,
    kind: fn(u64) -> memory::Kind,
) -> Result<(), ValueError> {
    part(update, ResourceField::Memory).memory = Some(pb::Memory { kind: Some(kind(parse_memory(text)?)) });
    Ok(())
}

fn change_limit(update: &mut pb::UpdateJobs, sign: &str, time: &str) -> Result<(), ValueError> {
    time_change_s(sign, time).map(|seconds| update.time_limit_change_s = seconds)
}

/// The seconds that `+=` or `-=` adds to a time.
pub fn time_change_s(sign: &str, time: &str) -> Result<i64, ValueError> {
    match parse_time_limit(time)? {
        UNLIMITED => Err(ValueError::new(time, "a difference", "use a finite time above zero")),
        seconds if sign == "-" => Ok(-i64::from(seconds)),
        seconds => Ok(seconds.into()),
    }
}
