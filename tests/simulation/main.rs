//! The production controllers and agents under simulated time, network and disk. Each seed runs in a
//! process of its own, and does exactly the same every time. See `docs/simulation.md`.

mod disk;
mod faults;
mod kernel;
mod network;
mod node;
mod operator;
mod oracle;
mod seed;
mod trace;
mod users;
mod world;

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::process::Command;
use std::sync::Mutex;

use berth_storage::lock;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const DEFAULT_SEEDS: u64 = 48;
const MOST_FAILURES: usize = 5;
/// For a thread that spins, or blocks where the simulation cannot see it.
const REAL_TIME_LIMIT_S: u32 = 300;

/// Besides every kind of fault, a run must have come to each of these.
const COMMON: [&str; 13] = [
    "a controller is replaced",
    "a failover is timed",
    "the leader changes",
    "a snapshot replaces a log",
    "a frame is lost",
    "a read is answered",
    "a step is launched",
    "an attempt is adopted",
    "an attempt completes",
    "an attempt fails",
    "an attempt is cancelled",
    "an attempt runs out of time",
    "an attempt is lost with its node",
];
/// A run of a few seeds may miss some of these by chance, though not all.
const RARE: [&str; 8] = [
    "a log is truncated",
    "an unsynced write is lost",
    "a lost reply is given again",
    "a write is given up as never sent",
    "a read fails with its cause",
    "a stray attempt is stopped",
    "an attempt is requeued",
    "an attempt is preempted",
];
const SEEDS_TO_REACH_ALL: u64 = 500;

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

/// A seed's story, as the error if it has failed.
fn run_seed(seed: u64) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    // A pipe would wake this thread for every line.
    let story = dir.path().join("story");
    let output = File::create(&story).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "inside_a_seed", "--ignored", "--nocapture", "--quiet", "--test-threads=1"]);
    command.env_clear().env("SEED", seed.to_string()).env("DIR", dir.path());
    // With one thread running at a time, more arenas would only cost page faults.
    command.env("MALLOC_ARENA_MAX", "1");
    let status = command.stdout(output.try_clone().unwrap()).stderr(output).status().unwrap();
    let story = fs::read_to_string(story).unwrap().replace(dir.path().to_str().unwrap(), "");
    if status.success() { Ok(story) } else { Err(format!("{story}{status}")) }
}

/// Shares the seeds among the CPUs. A seed keeps to one, where its threads hand over much faster.
fn for_each_seed(seeds: impl Iterator<Item = u64> + Send, each: impl Fn(u64) + Sync) {
    let (this, seeds) = (Pid::from_raw(0), Mutex::new(seeds));
    let (allowed, next) = (sched_getaffinity(this).unwrap(), || lock(&seeds).next());
    let work = |cpu| {
        let mut only = CpuSet::new();
        only.set(cpu).and_then(|()| sched_setaffinity(this, &only)).unwrap();
        std::iter::from_fn(next).for_each(&each);
    };
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
    std::thread::scope(|scope| cpus.for_each(|cpu| drop(scope.spawn(move || work(cpu)))));
}

#[test]
#[ignore = "the other tests run this, in a process for each seed"]
fn inside_a_seed() {
    let (Some(seed), Some(dir)) = (number("SEED"), env::var_os("DIR")) else { return };
    nix::unistd::alarm::set(REAL_TIME_LIMIT_S);
    seed::run(seed, dir.into());
}

#[test]
fn the_promises_hold_under_faults() {
    if let Some(seed) = number("BERTH_SEED") {
        return println!("{}", run_seed(seed).unwrap_or_else(|story| panic!("{story}")));
    }
    let (first, count) =
        (number("BERTH_FIRST_SEED").unwrap_or(0), number("BERTH_SEEDS").unwrap_or(DEFAULT_SEEDS));
    let (reached, failed) = (Mutex::new(BTreeMap::<String, u64>::new()), Mutex::new(Vec::new()));
    let seeds = (first..first + count).take_while(|_| lock(&failed).len() < MOST_FAILURES);
    for_each_seed(seeds, |seed| match run_seed(seed) {
        Ok(story) => {
            let counts = story.lines().filter_map(|line| line.strip_prefix(trace::COUNT)?.split_once(' '));
            for (times, what) in counts {
                *lock(&reached).entry(what.into()).or_default() += times.parse::<u64>().unwrap();
            }
        }
        Err(story) => {
            let lines: Vec<_> = story.lines().collect();
            println!("BERTH_SEED={seed} fails:\n{}\n", lines[lines.len().saturating_sub(10)..].join("\n"));
            lock(&failed).push(seed);
        }
    });
    let (reached, failed) = (lock(&reached), lock(&failed));
    reached.iter().for_each(|(what, times)| println!("{times:9} {what}"));
    assert!(failed.is_empty(), "replay each of these with BERTH_SEED: {failed:?}");
    for what in COMMON.into_iter().chain(faults::FAULTS.map(|(name, _)| name)) {
        assert!(reached.contains_key(what), "in none of {count} seeds: {what}");
    }
    let missed: Vec<_> = RARE.iter().filter(|&&what| !reached.contains_key(what)).collect();
    let allowed = if count < SEEDS_TO_REACH_ALL { RARE.len() - 3 } else { 0 };
    assert!(missed.len() <= allowed, "in none of {count} seeds: {missed:?}");
}

/// A story ends with a digest of every switch between threads, with its time, and of every byte sent.
#[test]
fn a_seed_does_exactly_the_same_every_time() {
    let digests = Mutex::new(BTreeMap::new());
    let count = (number("BERTH_SEEDS").unwrap_or(DEFAULT_SEEDS) / 100).max(4);
    for_each_seed((0..count).map(|turn| turn * 5), |seed| {
        let [first, second] = [(); 2].map(|()| run_seed(seed).unwrap_or_else(|story| panic!("{story}")));
        let difference = first.lines().zip(second.lines()).find(|(first, second)| first != second);
        assert_eq!(difference, None, "two runs of seed {seed} differ");
        let digest = first.lines().find_map(|line| line.strip_prefix(trace::DIGEST)).unwrap();
        assert_eq!(lock(&digests).insert(digest.to_owned(), seed), None, "seed {seed} repeats another");
    });
}
