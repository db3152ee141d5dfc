//! Runs the same workloads, through the same commands, on berth and on real Slurm, and prints the ratios.

#[path = "../harness/mod.rs"]
mod harness;

mod crowd;
mod failover;
mod growth;
mod history;
mod process;
mod replicas;
mod scale;
mod site;
mod steps;
mod stopwatch;
mod wide;
mod workloads;

use std::collections::BTreeMap;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use self::site::Site;
use self::workloads::{Figure, Measure};

#[derive(Parser)]
#[command(about = "Measures berth beside Slurm. Starting Slurm needs root, and installs Debian's packages.")]
struct Options {
    /// What to measure; by default, everything
    parts: Vec<Part>,
    /// Each figure is the median of this many runs, each on new clusters
    #[arg(long, default_value_t = 1)]
    runs: usize,
    /// How many jobs wait in the queue, or are in the history
    #[arg(long, default_value_t = 45_000)]
    jobs: usize,
    /// How many emulated nodes the large site has
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// What each look-up of a user or a group takes on the large site
    #[arg(long, default_value_t = 0)]
    look_up_ms: u64,
    /// Leave Slurm out
    #[arg(long)]
    alone: bool,
    /// Given by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Latency and throughput of trivial jobs
    Run,
    /// Submitting, listing and cancelling a long queue
    Queue,
    /// Starting tasks with srun, and piping data through them
    Steps,
    /// From kill -9 of the leader to the next accepted job (berth only)
    Failover,
    /// Every command on a large site, with `--nodes` and `--jobs` (berth only)
    Scale,
    /// Some commands as the queue grows to a million; rewrites docs/growth.svg (berth only)
    Growth,
    /// Long chains, huge arrays, deep trees and the like, at two sizes (berth only)
    Wide,
    /// sacct and sreport over `--jobs` finished jobs (berth only)
    History,
    /// Queries served by one follower and by four (berth only)
    Reads,
    /// The CPU that an idle cluster uses (berth only)
    Idle,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

fn main() {
    let options = Options::parse();
    let wants = |part| options.parts.is_empty() || options.parts.contains(&part);
    let schedulers = [Site::berth, Site::slurm];
    let mut results = BTreeMap::<Measure, [Vec<f64>; 2]>::new();
    for _ in 0..if wants(Part::Run) || wants(Part::Steps) || wants(Part::Queue) { options.runs } else { 0 } {
        for (column, start) in schedulers.iter().enumerate().take(if options.alone { 1 } else { 2 }) {
            let site = start();
            let mut record = |Figure(measure, value)| {
                eprintln!("{}: {}: {value:.1}", site.name, measure.label());
                results.entry(measure).or_default()[column].push(value);
            };
            if wants(Part::Run) {
                workloads::run(&site, &mut record);
            }
            if wants(Part::Steps) {
                steps::run(&site, &mut record);
            }
            if wants(Part::Queue) {
                workloads::queue(&site, options.jobs, &mut record);
            }
        }
    }
    if !results.is_empty() {
        println!("| | berth | Slurm | Ratio |\n| --- | --- | --- | --- |");
    }
    for (measure, [berth, slurm]) in results {
        let berth = median(berth);
        let beside = (!slurm.is_empty()).then(|| median(slurm)).map(|slurm| {
            format!(
                "{slurm:.1} | {:.1}",
                if measure.more_is_better() { berth / slurm } else { slurm / berth }
            )
        });
        println!("| {} | {berth:.1} | {} |", measure.label(), beside.as_deref().unwrap_or(" | "));
    }
    if wants(Part::Failover) {
        failover::measure();
    }
    if wants(Part::Scale) {
        scale::measure(options.nodes, options.jobs, Duration::from_millis(options.look_up_ms));
    }
    if wants(Part::Growth) {
        growth::measure();
    }
    if wants(Part::Wide) {
        wide::measure();
    }
    if wants(Part::History) {
        history::measure(options.jobs);
    }
    if wants(Part::Reads) {
        replicas::reads();
    }
    if wants(Part::Idle) {
        replicas::idle();
    }
}
