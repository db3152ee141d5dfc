//! Feeds each parser mutations of valid input. None may panic, or cost much time or memory.
//!
//! `FUZZ_ROUNDS` is the number of inputs for each parser, and `FUZZ_SEED` chooses them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::panic::catch_unwind;
use std::time::Duration;

use berth_slurm::format::{Clock, SINFO, SQUEUE, sacct_layout};
use berth_slurm::getopt::{Item, Parser};
use berth_slurm::options::{Options, Source, table};
use berth_slurm::script::Script;
use berth_slurm::{hostlist, input, values};
use berth_state::features;
use fastrand::Rng;
use nix::time::{ClockId, clock_gettime};

use crate::config::load;

/// Of the thread's own CPU time, which a loaded machine does not stretch. The dearest input that is
/// accepted, a million host names, takes about a second without optimisation.
const MOST_TIME: Duration = Duration::from_secs(20);
const MOST_BYTES: usize = 256 << 20;

const PIECES: &str = "0 1 -1 255 65536 999999999 4294967295 4294967296 9223372036854775807 99999999999999999999 \
    [ ] ( ) - -- , : . % = \" ' \\ # * & | ? + _ / \n \r\n \t \0 \u{e9} \u{feff} \u{2013} [0-9] [1-999999999] T";

thread_local! {
    /// What the thread holds beyond what it held when counting began, and the most that it has held.
    static BYTES: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work, and the counter neither allocates nor has a destructor.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (held, peak) = BYTES.get();
        let held = held.saturating_add(layout.size());
        BYTES.set((held, peak.max(held)));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let (held, peak) = BYTES.get();
        BYTES.set((held.saturating_sub(layout.size()), peak));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What `work` returns, its CPU time and its peak memory.
fn measure<T>(work: impl FnOnce() -> T) -> (T, Duration, usize) {
    let now = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
    BYTES.set((0, 0));
    let (began, result) = (now(), work());
    (result, now() - began, BYTES.get().1)
}

fn mutate(rng: &mut Rng, input: &mut Vec<u8>, seeds: &[&str], pieces: &[&str]) {
    let start = rng.usize(..=input.len());
    let span = start..input.len().min(start + rng.usize(..6));
    let replacement = match rng.u8(..8) {
        0 => Vec::new(),
        1 => vec![rng.u8(..)],
        2 => input[span.clone()].repeat(rng.usize(2..40)),
        3 => {
            let other = rng.choice(seeds).unwrap().as_bytes();
            other[rng.usize(..other.len())..].to_vec()
        }
        _ => rng.choice(pieces).unwrap().as_bytes().to_vec(),
    };
    input.splice(span, replacement);
}

/// `accepts` must accept the seeds.
fn fuzz(seeds: &[&str], accepts: fn(&[u8]) -> bool) {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (mut rng, pieces) = (Rng::with_seed(setting("FUZZ_SEED", 1)), Vec::from_iter(PIECES.split(' ')));
    seeds.iter().for_each(|seed| assert!(accepts(seed.as_bytes()), "{seed}"));
    for _ in 0..setting("FUZZ_ROUNDS", 300) {
        let mut input = rng.choice(seeds).unwrap().as_bytes().to_vec();
        (0..rng.u8(1..5)).for_each(|_| mutate(&mut rng, &mut input, seeds, &pieces));
        let (result, time, bytes) = measure(|| catch_unwind(|| accepts(&input)));
        let is_sound = result.is_ok() && time < MOST_TIME && bytes < MOST_BYTES;
        assert!(is_sound, "{time:?} and {bytes} bytes for {}", input.escape_ascii());
    }
}

fn text(input: &[u8]) -> String {
    String::from_utf8_lossy(input).into()
}

fn accepts_options(input: &[u8]) -> bool {
    let words = input.split(|&byte| byte == b' ').map(|word| OsString::from_vec(word.into()));
    let mut options = Options::default();
    // A slash would make a list of nodes the name of a file.
    let words = words.filter(|word| !word.as_encoded_bytes().contains(&b'/'));
    let is_valid = Parser::new(table::sbatch(), words.collect()).all(|item| match item {
        Ok(Item::Option(given)) => options.apply(&given, &Source::CommandLine).is_ok(),
        other => other.is_ok(),
    });
    is_valid && options.settle().is_ok()
}

fn accepts_hosts(input: &[u8]) -> bool {
    hostlist::expand(&text(input)).map(hostlist::compress).is_ok()
}

fn accepts_format(input: &[u8]) -> bool {
    let format = text(input);
    let layouts =
        [SQUEUE.letters(&format), SQUEUE.names(&format), SINFO.letters(&format), sacct_layout(&format)];
    layouts.into_iter().flatten().map(|layout| layout.write_header(&mut String::new())).count() > 0
}

fn accepts_slurm_conf(input: &[u8]) -> bool {
    load(&[("slurm.conf", &text(input)), ("more.conf", "NodeName=x[1-2] CPUs=2\n")]).is_ok()
}

#[test]
fn options() {
    let seeds = [
        "-N2-4 -n8 -c2 --mem=1.5G -t 2-12 --array=0-9:2%3 -d afterok:1_2?after:3+5 --nice=5",
        "--gres=gpu:a100:2 -N2 --ntasks-per-gpu=2 --mem-per-gpu=4g -L a:2,b -w n[1-2] --export=A,B='1,2'",
        "--gpu-bind=verbose,mask_gpu:0x3*2,c --mem-bind=map_mem:0,1,v --tmp=1g --priority=7 -k -Ca*2",
        "-G4 --gpus-per-task=1 --signal=B:USR1@90 --mail-type=END,FAIL --begin=now+1hour --propagate=CORE",
    ];
    fuzz(&seeds, accepts_options);
}

#[test]
fn directives() {
    let seeds = [
        "#!/bin/sh\n#SBATCH -J \"a b\" --comment='c #d' -t 5 # why\n\n#SBATCH --mem=1G\necho\n#SBATCH -H\n",
        "\u{feff}#!/bin/sh\r\n#SBATCH -J a\\ b\r\n  #SBATCH -n2\r\nexit\r\n\0\u{1}payload",
    ];
    fuzz(&seeds, |input| {
        Script::new(input::read(input, 1 << 20).unwrap()).is_ok_and(|script| script.header("job.sh").is_ok())
    });
}

#[test]
fn pbs_directives() {
    let seeds = [
        "#!/bin/sh\n#PBS -l nodes=2:ppn=4:gpus=1+n7,walltime=1:00:00,mem=4gb -N a\n#PBS -t 1-4 -W depend=afterok:1\n",
        "#!/bin/sh\n#PBS -l select=2:ncpus=8:mpiprocs=4:mem=1gb -m abe -r n\ntrue\n#PBS -lpmem=1gb -W umask=027 -V\n",
    ];
    fuzz(&seeds, |input| {
        let header = Script::new(input.into()).ok().and_then(|script| script.pbs_header("job.sh").ok());
        let mut options = Options::default();
        // A slash would make a list of nodes the name of a file.
        header
            .filter(|header| header.options.iter().all(|(given, _)| !given.bytes().contains(&b'/')))
            .is_some_and(|header| {
                header.options.iter().all(|(given, source)| options.apply(given, source).is_ok())
                    && options.settle().is_ok()
            })
    });
}

#[test]
fn host_lists() {
    fuzz(&["n[01-04,07],g1", "r[1-2]n[8-11] login", "a9,a10,a011"], accepts_hosts);
}

#[test]
fn array_ranges() {
    fuzz(&["0-99:2%10", "1,5,9-20,3-30:7", "17_[1-5,9],18_3,19"], |input| {
        let array = values::parse_array(&text(input)).map(|(runs, _)| values::format_tasks(&runs));
        array.is_ok() | values::parse_job_refs(&text(input)).is_ok()
    });
}

#[test]
fn times() {
    let seeds = ["2-12:30:15", "4:00", "UNLIMITED", "2031-01-20T12:34:56", "01/20/31", "now+2hours", "4pm"];
    fuzz(&seeds, |input| {
        let date = values::parse_begin(&text(input));
        let date = date.map(|ms| Clock::default().write(&mut String::new(), ms / 1000));
        date.is_ok() | values::parse_time_limit(&text(input)).map(values::format_duration).is_ok()
    });
}

#[test]
fn sizes() {
    fuzz(&["500", "4GB", "1.5t", "512K"], |input| {
        values::parse_memory(&text(input)).map(values::format_memory).is_ok()
    });
}

#[test]
fn formats() {
    fuzz(&["%.18i %9P|%j x", "JobID:.10|,Name:,State", "JobID%-20,State%5,elapsed"], accepts_format);
}

#[test]
fn feature_expressions() {
    fuzz(&["a&(b|c),d", "ib&[rack1|(rack2&fast)|rack3]", "[a*2&b*1]"], |input| {
        let holds = |one: &String| features::holds(one, &mut |name| name.len() == 1).is_ok();
        features::alternatives(&text(input)).is_ok_and(|all| all.iter().all(holds))
            | features::counts(&text(input)).is_ok()
    });
}

#[test]
fn slurm_conf() {
    let seeds = [
        include_str!("../../../tests/sites/small.conf"),
        include_str!("../../../tests/sites/enforced.conf"),
        include_str!("../../../tests/sites/threads.conf"),
        "ClusterName=c\nLicenses=a:2\nInclude more.conf\nNodeName=DEFAULT CPUs=4 \\\n Features=f\nNodeName=n1\n\
         NodeSet=s Feature=f\nPartitionName=p Nodes=s,x1 TRESBillingWeights=\"CPU=1.5,Mem=0.25G\"\n",
    ];
    fuzz(&seeds, accepts_slurm_conf);
}

#[test]
fn imports() {
    let seeds = [
        include_str!("../../../tests/sites/preempt.conf"),
        include_str!("../../../tests/sites/enforced.conf"),
    ];
    fuzz(&seeds, |input| {
        let file = tempfile::tempdir().map(|dir| (dir.path().join("slurm.conf"), dir)).unwrap();
        std::fs::write(&file.0, input).unwrap();
        berth_slurm::config::import(&file.0, &[]).is_ok()
    });
}

#[test]
fn native_configuration() {
    let seed = "[[nodes]]\nnames = \"n[1-2]\"\ncpus = 4\nmemory = \"8G\"\n\n\
        [[partitions]]\nname = \"batch\"\nnodes = \"n[1-2]\"\nmax_time = \"2-12\"\n";
    fuzz(&[seed], |input| load(&[("site.toml", &text(input))]).is_ok());
}

#[test]
fn short_texts_that_name_much_are_refused_in_little_memory() {
    type Accepts = fn(&[u8]) -> bool;
    let cases: [(Accepts, &str); 6] = [
        (accepts_options, "--array=0-4000000000"),
        (accepts_options, "-w n[1-999999999]"),
        (accepts_hosts, "a[1-2000]b[1-2000]"),
        (accepts_format, "%999999999j"),
        (accepts_slurm_conf, "NodeName=n[1-999999999]"),
        (accepts_slurm_conf, "Include slurm.conf"),
    ];
    for (accepts, input) in cases {
        let (is_accepted, _, bytes) = measure(|| accepts(input.as_bytes()));
        assert!(!is_accepted && bytes < 1 << 20, "{input} took {bytes} bytes");
    }
}
