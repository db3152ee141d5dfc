//! What CPUs are doing, in five kinds, and the bar that shows it.

use askama::Template;
use berth_proto as pb;

use super::percent;
use crate::http::dashboard::rows::grouped;

/// Each is also a class.
pub const KINDS: [&str; 5] = ["used", "stranded", "planned", "drained", "free"];

/// CPUs of each of `KINDS`.
#[derive(Clone, Copy, Default, Template)]
#[template(path = "bar.html")]
pub struct Load(pub [u64; KINDS.len()]);

pub struct Part {
    pub kind: &'static str,
    pub cpus: String,
    /// Percentages.
    pub from: f64,
    pub size: f64,
}

impl Load {
    pub fn of<'a>(all: impl IntoIterator<Item = &'a pb::CpuFigures>) -> Self {
        let [mut used, mut stranded, mut planned, mut drained, mut free] = [0_u64; KINDS.len()];
        for cpus in all {
            used += cpus.active;
            free += cpus.usable;
            for pb::Count { cause, count } in &cpus.stranded {
                match cause.as_str() {
                    "unavailable" => drained += count,
                    "planned" | "reserved" => planned += count,
                    _ => stranded += count,
                }
            }
        }
        Self([used, stranded, planned, drained, free])
    }

    pub fn of_nodes(nodes: &[pb::MapNode]) -> Self {
        Self::of(nodes.iter().filter_map(|node| node.cpus.as_ref()))
    }

    pub fn used(&self) -> u64 {
        self.0[0]
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Those that have a CPU.
    pub fn parts(&self) -> Vec<Part> {
        let (total, mut before, mut parts) = (self.total() as f64, 0, Vec::new());
        for (kind, cpus) in KINDS.into_iter().zip(self.0).filter(|&(_, cpus)| cpus > 0) {
            let (from, size) = (percent(before as f64, total), percent(cpus as f64, total));
            parts.push(Part { kind, cpus: grouped(cpus), from, size });
            before += cpus;
        }
        parts
    }

    /// "3 used, 1 free".
    pub fn words(&self) -> String {
        Vec::from_iter(self.parts().iter().map(|part| format!("{} {}", part.cpus, part.kind))).join(", ")
    }
}
