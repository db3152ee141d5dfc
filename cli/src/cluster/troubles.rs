//! Full disks and wrong clocks, for `berth cluster status`.

use berth_proto as pb;
use berth_slurm::text::printable;
use berth_slurm::values::format_elapsed;
use serde_json::{Value, json};

/// Zero for a clock that is near enough, since delays blur the measurement.
pub fn skew_s(skew_ms: i64) -> i64 {
    if skew_ms.unsigned_abs() > pb::MAX_SKEW_MS { (skew_ms as f64 / 1000.0).round() as i64 } else { 0 }
}

fn skewed_nodes(status: &pb::ClusterStatus) -> (u32, &[pb::NodeSkew]) {
    let leader = status.controllers.iter().find(|own| Some(own.id) == status.leader);
    leader.map_or((0, &[]), |own| (own.skewed_node_count, &own.skewed_nodes))
}

pub fn clocks_json(status: &pb::ClusterStatus) -> Value {
    let (count, named) = skewed_nodes(status);
    let nodes: Value = named.iter().map(|each| (each.node.clone(), skew_s(each.skew_ms))).collect();
    json!({ "host_skew_s": skew_s(status.host_skew_ms), "skewed_nodes": count, "node_skew_s": nodes })
}

/// A sentence for each thing that is wrong.
pub fn lines(status: &pb::ClusterStatus) -> Vec<String> {
    let full = status.controllers.iter().filter(|own| own.disk_is_full);
    full.map(|own| format!("The disk of controller {} is full.", own.id)).chain(clocks(status)).collect()
}

pub fn clocks(status: &pb::ClusterStatus) -> Vec<String> {
    let clock = |whose: &str, skew_ms| {
        let (seconds, way) =
            (skew_s(skew_ms).unsigned_abs(), if skew_ms > 0 { "ahead of" } else { "behind" });
        (seconds != 0)
            .then(|| format!("The clock of {whose} is {} {way} the cluster's.", format_elapsed(seconds)))
    };
    let mut lines = Vec::new();
    for own in &status.controllers {
        lines.extend(clock(&format!("controller {}", own.id), own.skew_ms));
    }
    let (count, named) = skewed_nodes(status);
    lines.extend(
        named.iter().filter_map(|each| clock(&format!("node {}", printable(&each.node)), each.skew_ms)),
    );
    if count as usize > named.len() {
        lines.push(format!("The clocks of {count} nodes are off in all; the leader's log names them."));
    }
    lines.extend(clock("this host", status.host_skew_ms));
    lines
}
