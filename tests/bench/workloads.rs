//! The workloads. Each checks that its work was really done.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::harness::{Run, eventually};
use crate::site::Site;
use crate::{median, ms};

const LOOPS: usize = 8;
const LISTING_LOOPS: usize = 4;
const ARRAY_TASKS: usize = 2000;
const SEPARATE_JOBS: usize = 1000;
const CANCEL_PATIENCE: Duration = Duration::from_secs(60);
const CONTENTION: Duration = Duration::from_secs(10);
/// With fewer, the 99th percentile would be the worst.
const LEAST_SAMPLES: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    FirstInstruction,
    ArrayTasks,
    SeparateJobs,
    StepAlone,
    StepInJob,
    Pipe,
    OneSubmission,
    Submissions,
    FullListing,
    EmptyListing,
    ContendedSubmission,
    ContendedListings,
    Cancel,
    Memory,
}

pub struct Figure(pub Measure, pub f64);

impl Measure {
    pub fn label(self) -> &'static str {
        match self {
            Self::FirstInstruction => "From `sbatch` to the job's first instruction, ms",
            Self::ArrayTasks => "Array tasks run, a second",
            Self::SeparateJobs => "Separate jobs submitted and run, a second",
            Self::StepAlone => "`srun true`, ms",
            Self::StepInJob => "`srun true` inside a job, ms",
            Self::Pipe => "1 GB through `srun cat`, MB a second",
            Self::OneSubmission => "One `sbatch`, ms",
            Self::Submissions => "Eight `sbatch` loops, jobs a second",
            Self::FullListing => "List the queue, ms",
            Self::EmptyListing => "List an empty partition, ms",
            Self::ContendedSubmission => "`sbatch` beside four listing loops, 99th percentile, ms",
            Self::ContendedListings => "Listings by those loops, a second",
            Self::Cancel => "Cancel the queue, ms (given up at 60,000)",
            Self::Memory => "Peak memory of a controller, MB",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(
            self,
            Self::ArrayTasks | Self::SeparateJobs | Self::Pipe | Self::Submissions | Self::ContendedListings
        )
    }
}

/// Milliseconds from starting the command to its exit.
pub fn timed(command: &mut Command) -> f64 {
    command.stdout(Stdio::null());
    let began = Instant::now();
    assert!(command.status().unwrap().success(), "{command:?} failed");
    ms(began.elapsed())
}

fn in_loops(count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let run =
        || std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&i| i < count).for_each(&work);
    thread::scope(|scope| (0..LOOPS).for_each(|_| drop(scope.spawn(run))));
}

fn sbatch(site: &Site, script: &str) -> Command {
    let mut command = site.command("sbatch");
    command.args(["-o", "/dev/null", "--wrap", script]);
    command
}

fn await_idle(site: &Site) {
    eventually("the queue is empty", || site.count_jobs(&[]) == 0);
}

pub fn run(site: &Site, record: &mut impl FnMut(Figure)) {
    let pipe = site.work_dir().join("pipe");
    mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let first_instruction = |_| {
        let mut command = sbatch(site, "echo >pipe");
        let began = Instant::now();
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        fs::read(&pipe).unwrap();
        let latency = ms(began.elapsed());
        assert!(child.wait().unwrap().success());
        await_idle(site);
        latency
    };
    record(Figure(Measure::FirstInstruction, median((0..15).map(first_instruction).collect())));

    // Each job adds a byte to the ledger. The clock stops when the queue is empty.
    let rate = |count: usize, submit: &dyn Fn()| {
        let ledger = site.work_dir().join("ledger");
        fs::write(&ledger, "").unwrap();
        let (began, ran) = (Instant::now(), || fs::metadata(&ledger).unwrap().len() as usize);
        submit();
        while ran() < count || site.count_jobs(&[]) > 0 {
            sleep(Duration::from_millis(5));
        }
        assert_eq!(ran(), count);
        count as f64 / began.elapsed().as_secs_f64()
    };
    let job = || sbatch(site, "echo >>ledger");
    let array = || drop(job().arg(format!("--array=1-{ARRAY_TASKS}")).succeeds());
    record(Figure(Measure::ArrayTasks, rate(ARRAY_TASKS, &array)));
    let separate = || in_loops(SEPARATE_JOBS, |_| _ = timed(&mut job()));
    record(Figure(Measure::SeparateJobs, rate(SEPARATE_JOBS, &separate)));
}

/// No two of these are alike in name, script or environment, and they come in a hundred sizes with
/// thousands of time limits.
fn unlike_job(site: &Site, number: usize) -> Command {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    let mut command = sbatch(site, &format!("./analyse --sample {number}"));
    command.env("SAMPLE", number.to_string()).args([
        format!("--job-name=sample-{number}"),
        format!("--cpus-per-task={}", rng.u32(1..=10)),
        format!("--mem={}G", rng.u32(1..=10)),
        format!("--time={}", rng.u32(10..3000)),
    ]);
    command
}

pub fn queue(site: &Site, jobs: usize, record: &mut impl FnMut(Figure)) {
    sbatch(site, "exec sleep 7200").args(["--nodes=4", "--exclusive", "--time=120"]).succeeds();
    eventually("the nodes are full", || site.count_jobs(&["-t", "R"]) == 1);
    let began = Instant::now();
    in_loops(jobs, |number| _ = timed(&mut unlike_job(site, number)));
    record(Figure(Measure::Submissions, jobs as f64 / began.elapsed().as_secs_f64()));
    assert_eq!(site.count_jobs(&["-t", "PD"]), jobs);

    let typical = |times, command: &dyn Fn(usize) -> Command| {
        median((0..times).map(|i| timed(&mut command(i))).collect())
    };
    record(Figure(Measure::FullListing, typical(15, &|_| site.command("squeue"))));
    let empty_partition = |_| {
        let mut command = site.command("squeue");
        command.args(["-p", "staff"]);
        command
    };
    record(Figure(Measure::EmptyListing, typical(31, &empty_partition)));
    record(Figure(Measure::OneSubmission, typical(201, &|i| unlike_job(site, jobs + i))));
    contend(site, jobs + 201, record);

    record(Figure(Measure::Cancel, cancel(site)));
    record(Figure(Measure::Memory, site.peak_memory_mb()));
}

/// Slurm's `scancel` slows itself down once the controller is busy, and can then take hours.
fn cancel(site: &Site) -> f64 {
    let began = Instant::now();
    let mut scancel = site.command("scancel").arg("--state=PENDING").stderr(Stdio::null()).spawn().unwrap();
    while scancel.try_wait().unwrap().is_none() && began.elapsed() < CANCEL_PATIENCE {
        sleep(Duration::from_millis(1));
    }
    let took = began.elapsed().min(CANCEL_PATIENCE);
    scancel.kill().and_then(|()| scancel.wait()).unwrap();
    assert!(took == CANCEL_PATIENCE || site.count_jobs(&["-t", "PD"]) == 0, "jobs are still pending");
    ms(took)
}

fn contend(site: &Site, first_number: usize, record: &mut impl FnMut(Figure)) {
    let (listings, is_over, began) = (AtomicUsize::new(0), AtomicBool::new(false), Instant::now());
    let list = || {
        while !is_over.load(Relaxed) {
            timed(&mut site.command("squeue"));
            listings.fetch_add(1, Relaxed);
        }
    };
    let mut times = thread::scope(|scope| {
        (0..LISTING_LOOPS).for_each(|_| drop(scope.spawn(list)));
        let submit = |number| {
            sleep(Duration::from_millis(20));
            timed(&mut unlike_job(site, number))
        };
        let goes_on = |&number: &usize| number < first_number + LEAST_SAMPLES || began.elapsed() < CONTENTION;
        let times: Vec<f64> = (first_number..).take_while(goes_on).map(submit).collect();
        is_over.store(true, Relaxed);
        times
    });
    times.sort_by(f64::total_cmp);
    record(Figure(Measure::ContendedSubmission, times[(times.len() * 99).div_ceil(100) - 1]));
    record(Figure(Measure::ContendedListings, listings.into_inner() as f64 / began.elapsed().as_secs_f64()));
}
