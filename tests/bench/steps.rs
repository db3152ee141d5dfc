//! How soon `srun` runs a task, and how fast it moves data.

use std::io::{Read, Write};
use std::process::Stdio;
use std::thread;
use std::time::Instant;

use crate::harness::Run;
use crate::median;
use crate::site::Site;
use crate::workloads::{Figure, Measure, timed};

const TRIES: usize = 50;
const BLOCK_BYTES: usize = 1_000_000;
const BLOCKS: usize = 1000;

pub fn run(site: &Site, record: &mut impl FnMut(Figure)) {
    let srun = |options: &[&str]| {
        let once = |_| timed(site.command("srun").args(options).arg("true").stdin(Stdio::null()));
        median((0..TRIES).map(once).collect())
    };
    record(Figure(Measure::StepAlone, srun(&[])));
    let job =
        site.command("sbatch").args(["--parsable", "-o", "/dev/null", "--wrap", "sleep 600"]).succeeds();
    crate::harness::eventually("the job runs", || site.count_jobs(&["-t", "R", "-j", job.trim()]) == 1);
    record(Figure(Measure::StepInJob, srun(&["--jobid", job.trim()])));
    site.command("scancel").arg(job.trim()).succeeds();
    record(Figure(Measure::Pipe, pipe(site)));
}

/// Each block carries its number, and is compared when it comes back.
fn pipe(site: &Site) -> f64 {
    let random: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(BLOCK_BYTES).collect();
    let number = |block: &mut [u8], at: usize| block[..8].copy_from_slice(&(at as u64).to_le_bytes());
    let began = Instant::now();
    let mut srun =
        site.command("srun").arg("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output, mut sent) =
        (srun.stdin.take().unwrap(), srun.stdout.take().unwrap(), random.clone());
    let writer = thread::spawn(move || {
        for at in 0..BLOCKS {
            number(&mut sent, at);
            input.write_all(&sent).unwrap();
        }
    });
    let (mut expected, mut got) = (random, vec![0; BLOCK_BYTES]);
    for at in 0..BLOCKS {
        number(&mut expected, at);
        output.read_exact(&mut got).unwrap();
        assert!(got == expected, "block {at} has changed");
    }
    writer.join().unwrap();
    assert!(output.read(&mut got).unwrap() == 0 && srun.wait().unwrap().success());
    (BLOCKS * BLOCK_BYTES) as f64 / 1e6 / began.elapsed().as_secs_f64()
}
