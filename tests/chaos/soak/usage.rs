//! What daemons use, sampled over a soak, and whether that is flat.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::Pid;

/// A gauge is flat if it grows by no more than a tenth, and its slack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gauge {
    MemoryKiB,
    Descriptors,
    LogKiB,
}

impl Gauge {
    fn slack(self) -> u64 {
        match self {
            Self::MemoryKiB => 1024,
            Self::Descriptors => 4,
            // sled takes its file in segments, and gives them back some time after a purge.
            Self::LogKiB => 4096,
        }
    }

    /// The log rises and falls with snapshots, so its peak counts. The others have passing spikes.
    fn level(self, samples: &[u64]) -> u64 {
        let mut sorted = samples.to_vec();
        sorted.sort_unstable();
        let place = if self == Self::LogKiB { sorted.len().saturating_sub(1) } else { sorted.len() / 2 };
        sorted.get(place).copied().unwrap_or(0)
    }

    /// The level in each third of the run, and whether the last is flat. The first is for caches to fill.
    fn judge(self, samples: &[u64]) -> ([u64; 3], bool) {
        let edge = |third| samples.len() * third / 3;
        let levels = [0, 1, 2].map(|third| self.level(&samples[edge(third)..edge(third + 1)]));
        (levels, levels[2] <= levels[1] + levels[1] / 10 + self.slack())
    }
}

#[derive(Default)]
pub struct Usage(BTreeMap<(Gauge, String), Vec<u64>>);

impl Usage {
    /// Memory is what the process has itself, without the files that it maps.
    pub fn sample_process(&mut self, host: &str, pid: Pid) {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        self.add(Gauge::MemoryKiB, host, memory.expect("a daemon has died").trim().parse().unwrap());
        self.add(Gauge::Descriptors, host, fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64);
    }

    pub fn sample_log(&mut self, host: &str, dir: &Path) {
        self.add(Gauge::LogKiB, host, kib_on_disk(dir));
    }

    fn add(&mut self, gauge: Gauge, host: &str, value: u64) {
        self.0.entry((gauge, host.into())).or_default().push(value);
    }

    /// Prints a table, and tells whether all of it is flat.
    pub fn report(&self) -> bool {
        println!("{:<12} {:<14} {:>11} {:>11} {:>11}", "", "", "first third", "second", "last");
        let mut all_flat = true;
        for ((gauge, host), samples) in &self.0 {
            let ([first, second, last], is_flat) = gauge.judge(samples);
            let (gauge, verdict) = (format!("{gauge:?}"), if is_flat { "flat" } else { "GROWS" });
            println!("{gauge:<12} {host:<14} {first:>11} {second:>11} {last:>11}  {verdict}");
            all_flat &= is_flat;
        }
        all_flat
    }
}

fn kib_on_disk(path: &Path) -> u64 {
    let within = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| kib_on_disk(&entry.path()));
    within.sum::<u64>() + path.metadata().map_or(0, |found| found.blocks() / 2)
}

#[test]
fn a_leak_is_told_from_warming_up_and_from_a_sawtooth() {
    let is_flat = |gauge: Gauge, at: fn(u64) -> u64| gauge.judge(&(0..300).map(at).collect::<Vec<_>>()).1;
    assert!(is_flat(Gauge::MemoryKiB, |time| 500 * time.min(90)));
    assert!(!is_flat(Gauge::MemoryKiB, |time| 50_000 + 100 * time));
    assert!(is_flat(Gauge::Descriptors, |time| if time == 290 { 90 } else { 30 }));
    assert!(!is_flat(Gauge::Descriptors, |time| 30 + time / 10));
    assert!(is_flat(Gauge::LogKiB, |time| time % 70 * 500));
    assert!(!is_flat(Gauge::LogKiB, |time| time * 500));
}
