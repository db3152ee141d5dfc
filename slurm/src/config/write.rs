//! A site as berth's TOML. Settings that equal berth's defaults are left unsaid.

use berth_proto::{
    Backfill, CpuConfinement, Gres, Memory, Mpi, NodeDef, NodeSettings, PartitionDef, Settings, Site,
    SitePolicy, SiteRules, UNLIMITED, memory,
};
use toml::Value;

use super::policy::{ENROLMENTS, PREEMPT_TYPES};
use super::{policy, rules};
use crate::policy::{PREEMPT_MODES, USAGE_RESETS, format_weights, word_for};
use crate::values::{format_indexes, format_licenses, gres_name};
use crate::{hostlist, limits};

/// Keys, and their values where they have any.
pub(super) type Pairs = Vec<(&'static str, Option<Value>)>;

/// The keys that go before the first table.
pub(super) fn cluster(site: &Site) -> Pairs {
    let mut pairs =
        vec![("name", text(&site.name)), ("licenses", unless_empty(&format_licenses(&site.licenses)))];
    pairs.extend(site.settings.iter().flat_map(settings));
    pairs.extend(site.policy.iter().flat_map(site_policy));
    pairs.extend(site.node_settings.iter().flat_map(node_settings));
    pairs.extend(site.rules.iter().flat_map(site_rules));
    pairs
}

pub(super) fn site(site: &Site) -> String {
    let mut out = String::new();
    let mut usual = Site { name: String::new(), ..super::single_node("", 1, 1) };
    usual.node_settings.get_or_insert_default().confine_memory =
        site.settings.unwrap_or_default().memory_is_consumable;
    put(&mut out, cluster(site), &cluster(&usual));
    let nameless = |node: &NodeDef| NodeDef { name: String::new(), ..node.clone() };
    for group in site.nodes.chunk_by(|a, b| nameless(a) == nameless(b)) {
        out += "\n[[nodes]]\n";
        let names = hostlist::compress(group.iter().map(|node| &node.name));
        put(&mut out, vec![("names", text(&names))], &[]);
        put(
            &mut out,
            group.iter().take(1).flat_map(node).collect(),
            &[("weight", number(1u32)), ("detect", switch(true))],
        );
    }
    for def in &site.partitions {
        out += "\n[[partitions]]\n";
        put(&mut out, partition_heading(def), &[]);
        put(
            &mut out,
            partition(def),
            &partition(&PartitionDef { max_time_s: UNLIMITED, ..policy::open_partition(1) }),
        );
    }
    out
}

fn put(out: &mut String, pairs: Pairs, defaults: &[(&str, Option<Value>)]) {
    for (key, value) in pairs.iter().filter(|pair| !defaults.contains(pair)) {
        out.extend(value.as_ref().map(|value| format!("{key} = {value}\n")));
    }
}

fn text(text: &str) -> Option<Value> {
    Some(text.into())
}

fn unless_empty(text: &str) -> Option<Value> {
    (!text.is_empty()).then(|| text.into())
}

fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Option<Value> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty()).map(Into::into)
}

fn switch(is_on: bool) -> Option<Value> {
    Some(is_on.into())
}

fn number(number: impl TryInto<i64>) -> Option<Value> {
    number.try_into().ok().map(Value::Integer)
}

fn word<T: PartialEq>(meaning: T, words: &[(&'static str, T)]) -> Option<Value> {
    text(&word_for(meaning, words).to_ascii_lowercase())
}

fn time(seconds: u32) -> Option<Value> {
    let units = [("d", 86_400), ("h", 3600), ("m", 60)];
    let (unit, size) =
        units.into_iter().find(|&(_, size)| seconds != 0 && seconds.is_multiple_of(size)).unwrap_or(("s", 1));
    text(&if seconds == UNLIMITED { "unlimited".into() } else { format!("{}{unit}", seconds / size) })
}

/// Zero is unset.
fn size(mb: u64) -> Option<Value> {
    (mb != 0)
        .then(|| if mb.is_multiple_of(1024) { format!("{}G", mb / 1024) } else { format!("{mb}M") }.into())
}

fn default_memory(memory: Option<Memory>) -> (&'static str, Option<Value>) {
    match memory.and_then(|memory| memory.kind) {
        Some(memory::Kind::PerCpuMb(mb)) => ("default_memory_per_cpu", size(mb)),
        Some(memory::Kind::PerNodeMb(mb)) => ("default_memory_per_node", size(mb).or(text("all"))),
        Some(memory::Kind::PerGpuMb(_)) | None => ("default_memory_per_node", None),
    }
}

fn max_memory(memory: Option<Memory>) -> (&'static str, Option<Value>) {
    let (key, value) = default_memory(memory);
    (if key.ends_with("cpu") { "max_memory_per_cpu" } else { "max_memory_per_node" }, value)
}

fn settings(own: &Settings) -> Pairs {
    let orders = [
        ("in_order", Backfill::InOrder),
        ("shortest_first", Backfill::ShortestFirst),
        ("off", Backfill::Off),
    ];
    vec![
        ("schedule_memory", switch(own.memory_is_consumable)),
        default_memory(own.default_memory),
        max_memory(own.max_memory),
        ("whole_cores", switch(own.whole_cores)),
        ("prefer_short", switch(own.prefer_short)),
        ("backfill", word(own.backfill(), &orders)),
        ("firm_reservations", number(own.firm_reservations)),
        ("user_content_limit", size(own.user_content_bytes >> 20)),
        ("cluster_content_limit", size(own.cluster_content_bytes >> 20)),
        ("max_array_size", number(own.max_array_size)),
        ("max_jobs", number(own.max_jobs)),
        ("keep_finished_jobs", time(own.min_job_age_s)),
        ("history_retention", time(own.history_retention_s)),
        ("user_request_rate", number(own.user_request_rate)),
        ("kill_wait", time(own.kill_wait_s)),
        ("node_timeout", time(own.node_timeout_s)),
        ("requeue", switch(own.requeue_by_default)),
        ("return_to_service", switch(own.return_to_service)),
        ("enforce_partition_limits", switch(own.enforce_partition_limits)),
    ]
}

fn site_policy(own: &SitePolicy) -> Pairs {
    let mut pairs = vec![
        ("require_account", word(own.enrolment(), ENROLMENTS)),
        ("enforce_limits", switch(own.enforce_limits)),
        ("enforce_qos", switch(own.enforce_qos)),
        ("deny_on_limit", switch(own.deny_on_limit)),
        ("start_only_within_budget", switch(own.safe)),
        ("bill_largest_resource", switch(own.bill_largest)),
        ("priority_period", time(own.period_s)),
        ("usage_half_life", time(own.half_life_s)),
        ("usage_reset", word(own.usage_reset(), USAGE_RESETS)),
        ("preempt_by", word(own.preempt_type(), PREEMPT_TYPES)),
        ("preempt_mode", word(own.preempt_mode(), PREEMPT_MODES)),
    ];
    if let Some(weights) = &own.multifactor {
        pairs.extend([
            ("multifactor", switch(true)),
            ("priority_weight_age", number(weights.age)),
            ("priority_weight_association", number(weights.association)),
            ("priority_weight_fair_share", number(weights.fair_share)),
            ("priority_weight_job_size", number(weights.job_size)),
            ("priority_weight_partition", number(weights.partition)),
            ("priority_weight_qos", number(weights.qos)),
            ("priority_weight_tres", unless_empty(&format_weights(&weights.tres))),
            ("priority_max_age", time(weights.max_age_s)),
            ("priority_favor_small", switch(weights.favor_small)),
        ]);
    }
    pairs
}

fn node_settings(own: &NodeSettings) -> Pairs {
    let hooks = own.hooks.clone().unwrap_or_default();
    let propagated = limits::names().filter(|name| own.withheld_limits.iter().all(|other| other != name));
    let cpus = match own.cpus() {
        CpuConfinement::Affinity => text("affinity"),
        other => switch(other == CpuConfinement::Cpuset),
    };
    let mut pairs = vec![
        ("confine_cpus", cpus),
        ("confine_memory", switch(own.confine_memory)),
        ("confine_devices", switch(own.confine_devices)),
        ("memory_limit_percent", number(own.memory_percent)),
        ("least_memory_limit", size(own.min_memory_mb)),
        ("swap_limit_percent", own.swap_percent.map_or(text("unlimited"), number)),
        ("private_tmp", text(&own.private_tmp)),
        ("propagate_limits", list(propagated).or(text("NONE"))),
        ("prolog", text(&hooks.prolog)),
        ("epilog", text(&hooks.epilog)),
        ("task_prolog", text(&hooks.task_prolog)),
        ("task_epilog", text(&hooks.task_epilog)),
        ("hook_time_limit", time(hooks.time_limit_s)),
        ("unkillable_timeout", time(own.unkillable_s)),
        ("system_memory", own.system_memory_mb.and_then(|mb| size(mb).or(number(0)))),
        ("max_requeues", number(own.max_requeues)),
        ("mail_program", text(&own.mail_program)),
        ("mpi", word(own.mpi(), &[("none", Mpi::None), ("pmi2", Mpi::Pmi), ("pmix", Mpi::Pmix)])),
        ("mail_domain", text(&own.mail_domain)),
    ];
    if let Some(check) = &own.health_check {
        pairs.extend([
            ("health_check", text(&check.program)),
            ("health_check_interval", time(check.interval_s)),
            ("health_check_time_limit", time(check.time_limit_s)),
            ("health_check_drains", switch(check.drains)),
        ]);
    }
    pairs
}

fn site_rules(own: &SiteRules) -> Pairs {
    vec![
        ("first_job_id", number(own.first_job_id)),
        ("private_data", list(own.private_data().map(|kind| word_for(Some(kind), rules::PRIVATE_DATA)))),
        ("submit_filter", unless_empty(&own.submit_filter)),
        ("submit_filter_time_limit", time(own.filter_time_limit_s)),
    ]
}

pub(super) fn node(def: &NodeDef) -> Pairs {
    let gres = |each: &Gres| {
        let near = (!each.sockets.is_empty())
            .then(|| format!("(S:{})", format_indexes(each.sockets.iter().copied())));
        format!("{}:{}{}", gres_name(&each.name, &each.r#type), each.count, near.unwrap_or_default())
    };
    let detect = def.detect.unwrap_or_default();
    let unless_detected = |count: u32| number(count).filter(|_| !detect.cpus);
    vec![
        ("cpus", unless_detected(def.cpus)),
        ("sockets", unless_detected(def.sockets)),
        ("cores_per_socket", unless_detected(def.cores_per_socket)),
        ("threads_per_core", unless_detected(def.threads_per_core)),
        ("memory", size(def.memory_mb).filter(|_| !detect.memory)),
        ("tmp_disk", size(def.tmp_disk_mb)),
        ("features", list(def.features.clone())),
        ("gres", list(def.gres.iter().map(gres))),
        ("gpu_files", list(def.gres.iter().flat_map(|each| each.files.clone()))),
        ("weight", number(def.weight)),
        ("detect", switch(def.detect.is_some())),
    ]
}

pub(super) fn partition_heading(def: &PartitionDef) -> Pairs {
    let nodes = text(&hostlist::compress(&def.nodes));
    vec![("name", text(&def.name)), ("nodes", nodes), ("default", switch(def.is_default))]
}

pub(super) fn partition(def: &PartitionDef) -> Pairs {
    let own = def.policy.clone().unwrap_or_default();
    vec![
        (
            "state",
            text(&def.state().as_str_name().trim_start_matches("PARTITION_STATE_").to_ascii_lowercase()),
        ),
        ("max_time", time(def.max_time_s)),
        ("default_time", def.default_time_s.and_then(time)),
        default_memory(def.default_memory),
        max_memory(def.max_memory),
        ("default_cpus_per_gpu", number(def.default_cpus_per_gpu)),
        ("default_memory_per_gpu", size(def.default_memory_per_gpu_mb)),
        ("exclusive", switch(def.exclusive)),
        ("tier", number(def.priority_tier)),
        ("priority", number(own.job_factor)),
        ("min_nodes", number(own.min_nodes)),
        ("max_nodes", own.max_nodes.and_then(number)),
        ("preempt_mode", own.preempt_mode.and_then(|_| word(own.preempt_mode(), PREEMPT_MODES))),
        ("allow_accounts", list(own.allow_accounts)),
        ("deny_accounts", list(own.deny_accounts)),
        ("allow_qos", list(own.allow_qos)),
        ("deny_qos", list(own.deny_qos)),
        ("allow_groups", list(own.allow_groups.into_iter().map(|group| group.name))),
        ("root_only", switch(own.root_only)),
        ("qos", text(&own.qos)),
        ("billing", text(&format_weights(&own.billing))),
        ("grace_seconds", number(own.grace_s)),
    ]
}
