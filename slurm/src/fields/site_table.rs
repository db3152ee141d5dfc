//! The fields of nodes, partitions and settings.

use berth_proto::memory::Kind::{PerCpuMb, PerNodeMb};
use berth_proto::{self as pb, PartitionState};

use super::Grouping::{Least, Total};
use super::Value::{self, Absent};
use super::site_policy::{access, groups, job_size};
use super::{Field, Getter, Site, Unknown};
use crate::policy::{USAGE_RESETS, format_weights, word_for};
use crate::values::{format_indexes, format_licenses, gres_name};

const fn field(name: &'static str, get: Getter<Site>) -> Field<Site> {
    Field::<Site>::new(name, get)
}

/// A field for a feature that nothing here uses, with what Slurm prints then.
const fn unused(
    letters: &'static str,
    names: &'static str,
    header: &'static str,
    word: &'static str,
) -> Field<Site> {
    field("unused", |_| Absent).listed(letters, names, header).or(word)
}

/// A size of nodes, which may differ within a row.
macro_rules! size {
    ($member:ident) => {
        field(stringify!($member), |g| g.at_least(|def| def.$member.into()))
            .ordered_by(|g| Value::number(g.least(|def| def.$member.into())))
            .grouped(Least)
    };
}

fn slashed<'a>(counts: &[u64]) -> Value<'a> {
    Value::text(counts.iter().map(u64::to_string).collect::<Vec<_>>().join("/"))
}

fn yes_or_no<'a>(is_so: bool) -> Value<'a> {
    Value::text(if is_so { "YES" } else { "NO" })
}

fn gres(def: &pb::NodeDef) -> Value<'_> {
    let format = |gres: &pb::Gres| {
        let counted = format!("{}:{}", gres_name(&gres.name, &gres.r#type), gres.count);
        if gres.sockets.is_empty() {
            counted
        } else {
            format!("{counted}(S:{})", format_indexes(gres.sockets.iter().copied()))
        }
    };
    Value::filled(def.gres.iter().map(format).collect::<Vec<_>>().join(","))
}

fn job_defaults(def: &pb::PartitionDef) -> Value<'_> {
    let all =
        [("DefCpuPerGPU", def.default_cpus_per_gpu.into()), ("DefMemPerGPU", def.default_memory_per_gpu_mb)];
    let set =
        all.into_iter().filter(|&(_, amount)| amount != 0).map(|(key, amount)| format!("{key}={amount}"));
    Value::filled(set.collect::<Vec<_>>().join(","))
}

/// For `sinfo` and for `scontrol`.
fn partition_state(def: &pb::PartitionDef) -> (&'static str, &'static str) {
    match def.state() {
        PartitionState::Up => ("up", "UP"),
        PartitionState::Down => ("down", "DOWN"),
        PartitionState::Drain => ("drain", "DRAIN"),
        PartitionState::Inactive => ("inact", "INACTIVE"),
    }
}

/// For each CPU and for each node: one of the two is absent.
fn default_memory<'a>(memory: Option<pb::Memory>) -> (Value<'a>, Value<'a>) {
    match memory.and_then(|memory| memory.kind) {
        Some(PerCpuMb(mb)) => (Value::number(mb), Absent),
        Some(PerNodeMb(mb @ 1..)) => (Absent, Value::number(mb)),
        _ => (Absent, Value::text("UNLIMITED")),
    }
}

fn author(note: &pb::NodeNote) -> Value<'_> {
    Value::text(if note.user.is_empty() { "berth" } else { &note.user })
}

pub static SITE_FIELDS: &[Field<Site>] = &[
    field("not_enforced", |g| g.confinement(|is_asked, can| !(is_asked && can))),
    field("cannot_enforce", |g| g.confinement(|is_asked, can| is_asked && !can)),
    // Partitions.
    field("partition", |g| g.part(|p| Value::text(&p.def.name))).listed("R", "PartitionName", "PARTITION"),
    field("marked_partition", |g| {
        g.part(|p| Value::text(format!("{}{}", p.def.name, if p.def.is_default { "*" } else { "" })))
    })
    .listed("P", "Partition", "PARTITION")
    .ordered_by(|g| g.part(|p| Value::text(&p.def.name))),
    field("partition_position", |g| g.part(|p| Value::number(p.id.0))),
    field("is_default", |g| g.part(|p| yes_or_no(p.def.is_default))),
    field("available", |g| g.part(|p| Value::text(partition_state(&p.def).0))).listed(
        "a",
        "Available",
        "AVAIL",
    ),
    field("partition_state", |g| g.part(|p| Value::text(partition_state(&p.def).1))),
    field("max_time", |g| g.part(|p| Value::Limit(p.def.max_time_s))).listed("l", "Time", "TIMELIMIT"),
    field("default_time", |g| g.part(|p| p.def.default_time_s.map_or(Absent, Value::Limit)))
        .listed("L", "DefaultTime", "DEFAULTTIME")
        .or("n/a"),
    field("partition_memory_per_cpu", |g| g.part(|p| default_memory(p.def.default_memory).0)),
    field("partition_memory_per_node", |g| g.part(|p| default_memory(p.def.default_memory).1)),
    field("partition_max_memory_per_cpu", |g| g.part(|p| default_memory(p.def.max_memory).0)),
    field("partition_max_memory_per_node", |g| g.part(|p| default_memory(p.def.max_memory).1)),
    field("groups", |g| g.policy(groups)).listed("g", "Groups", "GROUPS").or("all"),
    field("account_access", |g| g.policy(|p| access("Accounts", &p.allow_accounts, &p.deny_accounts))),
    field("qos_access", |g| g.policy(|p| access("Qos", &p.allow_qos, &p.deny_qos))),
    field("partition_qos", |g| g.policy(|p| Value::filled(&p.qos))),
    field("root_only", |g| g.policy(|p| yes_or_no(p.root_only))),
    field("root", |g| g.policy(|p| Value::text(if p.root_only { "yes" } else { "no" })))
        .listed("r", "Root", "ROOT"),
    field("min_nodes", |g| g.policy(|p| Value::number(p.min_nodes))),
    field("max_nodes", |g| g.policy(|p| p.max_nodes.map_or(Absent, Value::number))),
    field("job_size", |g| g.policy(job_size)).listed("s", "Size", "JOB_SIZE"),
    field("job_factor", |g| g.policy(|p| Value::number(p.job_factor))).listed(
        "I",
        "PriorityJobFactor",
        "PRIO_JOB_FACTOR",
    ),
    field("tier", |g| g.part(|p| Value::number(p.def.priority_tier))).listed(
        "p",
        "PriorityTier,Priority",
        "PRIO_TIER",
    ),
    field("preempt_mode", |g| g.preempt_mode()).listed("M", "PreemptMode", "PREEMPT_MODE"),
    field("grace_time", |g| g.policy(|p| Value::number(p.grace_s))),
    field("billing_weights", |g| g.policy(|p| Value::filled(format_weights(&p.billing)))),
    field("oversubscribe", |g| g.part(|p| Value::text(if p.def.exclusive { "EXCLUSIVE" } else { "NO" })))
        .listed("h", "OverSubscribe", "OVERSUBSCRIBE"),
    field("job_defaults", |g| g.part(|p| job_defaults(&p.def))),
    // Nodes.
    field("node", |g| g.def(|def| Value::text(&def.name)))
        .listed("n", "NodeHost", "HOSTNAMES")
        .or("")
        .ordered_by(|g| g.name_key()),
    field("address", |g| g.def(|def| Value::text(&def.name))).listed("o", "NodeAddr", "NODE_ADDR").or(""),
    field("version", |_| Value::text(crate::SLURM_VERSION)).listed("v", "Version", "VERSION"),
    field("node_list", |g| g.node_list())
        .listed("N", "NodeList", "NODELIST")
        .or("")
        .grouped(Total)
        .ordered_by(|g| g.name_key()),
    field("node_count", |g| Value::number(g.nodes.len())).listed("D", "Nodes", "NODES").grouped(Total),
    field("nodes_busy_idle", |g| slashed(&g.node_counts()[..2]))
        .listed("A", "NodeAI", "NODES(A/I)")
        .grouped(Total)
        .ordered_by(|g| Value::number(g.node_counts()[0])),
    field("node_counts", |g| slashed(&g.node_counts()))
        .listed("F", "NodeAIOT", "NODES(A/I/O/T)")
        .grouped(Total)
        .ordered_by(|g| Value::number(g.node_counts()[0])),
    field("cpu_counts", |g| slashed(&g.cpu_counts()))
        .listed("C", "CPUsState", "CPUS(A/I/O/T)")
        .grouped(Total)
        .ordered_by(|g| Value::number(g.cpu_counts()[0])),
    field("total_cpus", |g| Value::number(g.cpu_counts()[3])).grouped(Total),
    field("tres", |g| g.configured()).grouped(Total),
    field("cluster_tres", |g| g.of_cluster()),
    field("partitions", |g| g.partitions()),
    size!(cpus).listed("c", "CPUs", "CPUS"),
    size!(memory_mb).listed("m", "Memory", "MEMORY"),
    size!(tmp_disk_mb).listed("d", "Disk", "TMP_DISK"),
    size!(sockets).listed("X", "Sockets", "SOCKETS"),
    size!(cores_per_socket).listed("Y", "Cores", "CORES"),
    size!(threads_per_core).listed("Z", "Threads", "THREADS"),
    size!(weight).listed("w", "Weight", "WEIGHT"),
    field("layout", |g| {
        let (sockets, cores) = (g.plus(|def| def.sockets.into()), g.plus(|def| def.cores_per_socket.into()));
        Value::text(format!("{sockets}:{cores}:{}", g.plus(|def| def.threads_per_core.into())))
    })
    .listed("z", "SocketCoreThread", "S:C:T")
    .grouped(Least),
    field("features", |g| g.def(|def| Value::list(&def.features))).listed("f", "Features", "AVAIL_FEATURES"),
    field("active_features", |g| g.def(|def| Value::list(&def.features))).listed(
        "b",
        "features_act",
        "ACTIVE_FEATURES",
    ),
    field("gres", |g| g.def(gres)).listed("G", "Gres", "GRES"),
    field("gres_used", |g| g.gres_used()).listed("", "GresUsed", "GRES_USED"),
    field("allocated_cpus", |g| Value::number(g.allocated().cpus)),
    field("allocated_memory", |g| Value::number(g.allocated().memory_mb)).listed("", "AllocMem", "ALLOCMEM"),
    field("allocated_tres", |g| Value::tres(g.allocated(), 0)),
    field("state", |g| g.node_state(|s| s.word(false)))
        .listed("T", "StateLong", "STATE")
        .or("n/a")
        .ordered_by(|g| g.node_state(|s| s.rank())),
    field("state_code", |g| g.node_state(|s| s.word(true)))
        .listed("t", "StateCompact", "STATE")
        .or("n/a")
        .ordered_by(|g| g.node_state(|s| s.rank())),
    field("state_flags", |g| g.node_state(|s| Value::text(s.with_flags()))),
    field("state_complete", |g| g.node_state(|s| Value::text(s.with_flags().to_ascii_lowercase())))
        .listed("", "StateComplete", "STATECOMPLETE")
        .or("n/a"),
    field("reason", |g| g.note(|note| Value::text(&note.reason))).listed("E", "Reason", "REASON").or("none"),
    field("reason_user", |g| g.note(author)).listed("u", "User", "USER").or("Unknown"),
    field("reason_user_long", |g| g.note(author)).listed("U", "UserLong", "USER").or("Unknown"),
    field("reason_time", |g| g.note(|note| Value::time(Some(note.time_ms))))
        .listed("H", "TimeStamp", "TIMESTAMP")
        .or("Unknown"),
    // Settings.
    field("cluster", |g| Value::text(g.state.site().name())),
    field("default_memory_per_cpu", |g| default_memory(g.settings().default_memory).0),
    field("default_memory_per_node", |g| default_memory(g.settings().default_memory).1),
    field("max_memory_per_cpu", |g| default_memory(g.settings().max_memory).0),
    field("max_memory_per_node", |g| default_memory(g.settings().max_memory).1),
    field("enforce_partition_limits", |g| {
        Value::text(if g.settings().enforce_partition_limits { "ANY" } else { "NO" })
    }),
    field("requeue_by_default", |g| Value::number(g.settings().requeue_by_default)),
    field("kill_wait", |g| Value::number(g.settings().kill_wait_s)),
    field("max_array_size", |g| Value::number(g.settings().max_array_size)),
    field("max_jobs", |g| Value::number(g.settings().max_jobs)),
    field("min_job_age", |g| Value::number(g.settings().min_job_age_s)),
    field("next_job_id", |g| Value::number(g.state.last_job_id().0.saturating_add(1))),
    field("first_job_id", |g| Value::number(g.state.site().rules.first_job_id)),
    field("submit_plugins", |g| {
        if g.state.site().rules.submit_filter.is_empty() { Value::Absent } else { Value::text("lua") }
    }),
    field("private_data", |g| {
        let kinds = g.state.site().rules.private_data();
        let words: Vec<_> =
            kinds.map(|kind| crate::policy::word_for(Some(kind), crate::config::PRIVATE_DATA)).collect();
        if words.is_empty() { Value::Absent } else { Value::text(words.join(",")) }
    }),
    field("return_to_service", |g| Value::number(g.settings().return_to_service)),
    field("consumables", |g| {
        let unit = if g.settings().whole_cores { "CORE" } else { "CPU" };
        Value::text(format!("CR_{unit}{}", if g.settings().memory_is_consumable { "_MEMORY" } else { "" }))
    }),
    field("scheduler", |g| {
        Value::text(if g.settings().backfill() == pb::Backfill::Off {
            "sched/builtin"
        } else {
            "sched/backfill"
        })
    }),
    field("licenses", |g| {
        Value::filled(format_licenses(g.state.site().licenses().map(|(_, license)| license)))
    }),
    field("node_timeout", |g| Value::number(g.settings().node_timeout_s)),
    field("enforcement", |g| g.enforcement()),
    field("preempt_type", |g| g.preempt_type()),
    field("priority_type", |g| g.weight(|_| Value::text("priority/multifactor"))),
    field("priority_period", |g| Value::Limit(g.site_policy().period_s)),
    field("half_life", |g| Value::Limit(g.site_policy().half_life_s)),
    field("usage_reset", |g| Value::text(word_for(g.site_policy().usage_reset(), USAGE_RESETS))),
    field("priority_flags", |g| Value::text(if g.site_policy().bill_largest { "MAX_TRES" } else { "" })),
    field("favor_small", |g| g.weight(|w| Value::text(if w.favor_small { "Yes" } else { "No" }))),
    field("max_age", |g| g.weight(|w| Value::Limit(w.max_age_s))),
    field("weight_age", |g| g.weight(|w| Value::number(w.age))),
    field("weight_association", |g| g.weight(|w| Value::number(w.association))),
    field("weight_fair_share", |g| g.weight(|w| Value::number(w.fair_share))),
    field("weight_job_size", |g| g.weight(|w| Value::number(w.job_size))),
    field("weight_partition", |g| g.weight(|w| Value::number(w.partition))),
    field("weight_qos", |g| g.weight(|w| Value::number(w.qos))),
    field("weight_tres", |g| g.weight(|w| Value::filled(format_weights(&w.tres)))),
    // Features that nothing here uses.
    unused("S", "AllocNodes", "ALLOCNODES", "all"),
    unused("O", "CPUsLoad", "CPU_LOAD", "N/A"),
    unused("e", "FreeMem", "FREE_MEM", "N/A"),
    unused("V", "Cluster", "CLUSTER", "N/A"),
    unused("", "Comment", "COMMENT", "(null)"),
    unused("", "Extra", "EXTRA", "(null)"),
    unused("B", "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
];

pub static SINFO_UNKNOWN: &[Unknown] = &[("", "Port")];
