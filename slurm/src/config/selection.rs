//! The keys of `slurm.conf` that say in what units jobs get resources, and whether they may overtake.

use berth_proto::Backfill;

use super::ConfigError;
use super::draft::MAX_CPUS;
use super::section::Section;
use crate::policy::parse_word;
use crate::values::{parse_memory, split_list};

#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub whole_nodes: bool,
    pub whole_cores: bool,
    pub memory: bool,
    pub backfill: Backfill,
    pub cpus_per_gpu: u32,
    pub memory_per_gpu_mb: u64,
}

const PLUGINS: [(&str, bool); 3] =
    [("select/cons_tres", false), ("select/cons_res", false), ("select/linear", true)];
const SCHEDULERS: [(&str, Backfill); 2] =
    [("sched/backfill", Backfill::InOrder), ("sched/builtin", Backfill::Off)];
/// Whether cores stay whole, and whether memory is counted.
const UNITS: [(&str, (bool, bool)); 4] = [
    ("CR_CPU", (false, false)),
    ("CR_CPU_Memory", (false, true)),
    ("CR_Core", (true, false)),
    ("CR_Core_Memory", (true, true)),
];
const LINEAR_UNITS: [(&str, (bool, bool)); 1] = [("CR_Memory", (true, true))];
const SHARING: [(&str, bool); 2] = [("NO", false), ("EXCLUSIVE", true)];

impl Selection {
    pub fn take(cluster: &mut Section) -> Result<Self, ConfigError> {
        let whole_nodes = cluster.take("SelectType", |word| parse_word(word, &PLUGINS))?.unwrap_or(false);
        let known = if whole_nodes { &LINEAR_UNITS[..] } else { &UNITS };
        let units = cluster.take("SelectTypeParameters", |list| {
            split_list(list).try_fold(None, |_, word| parse_word(word, known).map(Some))
        });
        let (whole_cores, memory) = units?.flatten().unwrap_or((true, !whole_nodes));
        let backfill =
            cluster.take("SchedulerType", |word| parse_word(word, &SCHEDULERS))?.unwrap_or_default();
        Self { whole_nodes, whole_cores, memory, backfill, cpus_per_gpu: 0, memory_per_gpu_mb: 0 }
            .with_gpu_defaults(cluster)
    }

    pub fn for_partition(mut self, section: &mut Section) -> Result<Self, ConfigError> {
        for key in ["OverSubscribe", "Shared"] {
            self.whole_nodes |= section.take(key, |word| parse_word(word, &SHARING))?.unwrap_or(false);
        }
        self.with_gpu_defaults(section)
    }

    fn with_gpu_defaults(self, section: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self {
            cpus_per_gpu: section.number("DefCpuPerGPU", 0..=MAX_CPUS)?.unwrap_or(self.cpus_per_gpu),
            memory_per_gpu_mb: section.take("DefMemPerGPU", parse_memory)?.unwrap_or(self.memory_per_gpu_mb),
            ..self
        })
    }
}
