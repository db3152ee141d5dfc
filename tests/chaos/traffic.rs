//! Clients that run the real commands, and note what they were told.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::Cluster;
use crate::hosts::{Hosts, NODE_SIZE};
use crate::record::{Access, Lookup, Outcome, Seen, Span, Submission};

pub const LEDGER: &str = "ledger";
/// Long jobs run for as long as this file exists, so that they also end when the cluster is removed.
pub const KEEP_RUNNING: &str = "keep-running";
/// A submitter waits for one job in about this many to start, so that the queue cannot grow without bound.
const JOBS_AHEAD: u8 = 40;
/// The fields of a [`Mark`](crate::record::Mark), after its first.
const MARK: &str = "$SLURM_JOB_NAME ${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} ${SLURM_ARRAY_TASK_ID:-0} \
                    ${SLURM_RESTART_COUNT:-0} $SLURMD_NODENAME $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE $$";

/// How many clients of each kind there are on each login host, and how hard they work.
#[derive(Clone, Copy)]
pub struct Load {
    pub submitters: usize,
    pub editors: usize,
    /// The most that a submitter waits between two jobs, and half the most that a job sleeps.
    pub pace_ms: u64,
    /// The size of the arrays that one submission in ten is.
    pub array_tasks: u32,
}

pub struct Job<'a> {
    pub options: &'a [&'a str],
    pub body: &'a str,
    pub tasks: u32,
}

pub struct Traffic {
    cluster: Arc<Cluster>,
    /// For each login host, the environment that puts a command on it.
    logins: Vec<Vec<(&'static str, PathBuf)>>,
    process_group: i32,
    began: Instant,
    serial: AtomicU64,
    jobs: AtomicU64,
    is_stopped: AtomicBool,
    seen: Mutex<Seen>,
}

/// One user at one login host.
#[derive(Clone, Copy)]
pub struct Client<'a> {
    traffic: &'a Traffic,
    login: usize,
    /// Gives up after a second, and so meets the outcomes that patience hides.
    is_hasty: bool,
}

impl Traffic {
    pub fn new(hosts: &Hosts) -> Self {
        let logins = hosts.logins().iter().map(|login| hosts.environment_on(login)).collect();
        let (serial, jobs, is_stopped, seen) = Default::default();
        Self {
            cluster: hosts.cluster.clone(),
            logins,
            process_group: hosts.process_group(),
            began: hosts.began,
            serial,
            jobs,
            is_stopped,
            seen,
        }
    }

    /// A patient client on each login host.
    pub fn clients(&self) -> impl Iterator<Item = Client<'_>> {
        (0..self.logins.len()).map(|login| Client { traffic: self, login, is_hasty: false })
    }

    /// How many jobs and tasks have been acknowledged.
    pub fn jobs(&self) -> u64 {
        self.jobs.load(Relaxed)
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub fn into_seen(self) -> Seen {
        self.seen.into_inner().unwrap()
    }

    /// Never 0, and never the same.
    fn fresh_number(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed) + 1
    }
}

impl Client<'_> {
    pub fn hasty_if(self, is_hasty: bool) -> Self {
        Self { is_hasty, ..self }
    }

    /// Until the traffic stops.
    pub fn keep_submitting(self, mut rng: Rng, Load { pace_ms, array_tasks, .. }: Load) {
        while !self.traffic.is_stopped.load(Relaxed) {
            let cpus = format!("-c{}", rng.u64(1..=NODE_SIZE.cpus / 2));
            let memory = format!("--mem={}", rng.u64(100..=NODE_SIZE.memory_mb / 2));
            let body = match rng.u64(..=2 * pace_ms) {
                0 => ":".into(),
                ms => format!("sleep {}", ms as f64 / 1000.0),
            };
            let tasks = if rng.u8(..10) == 0 { array_tasks } else { 1 };
            let (name, id) = self.submit(&Job { options: &[&cpus, &memory], body: &body, tasks });
            if let Some(job) = id.filter(|_| tasks == 1 && rng.u8(..8) == 0) {
                self.look_up(job, name);
            }
            if let Some(job) = id.filter(|_| rng.u8(..JOBS_AHEAD) == 0) {
                self.await_start(job);
            }
            sleep(Duration::from_millis(rng.u64(..=pace_ms)));
        }
    }

    /// Reads and writes the comments of these held jobs, until the traffic stops.
    pub fn keep_editing(self, mut rng: Rng, registers: &[u64]) {
        while !self.traffic.is_stopped.load(Relaxed) {
            let register = *rng.choice(registers).unwrap();
            // A read straight after a write is the likeliest to meet a replica that lacks it.
            if rng.bool() {
                self.write(register);
            }
            self.read(register);
            sleep(Duration::from_millis(rng.u64(..150)));
        }
    }

    /// Returns the job's name, and its id if it was acknowledged.
    pub fn submit(self, &Job { options, body, tasks }: &Job) -> (String, Option<u64>) {
        let number = self.traffic.fresh_number();
        let (name, exit_code) = (format!("job{number}"), (number % 3) as u8);
        let script =
            format!("echo begin {MARK} >>{LEDGER}; {body}; echo end {MARK} >>{LEDGER}; exit {exit_code}");
        let mut sbatch = self.command("sbatch");
        sbatch
            .args(["--parsable", "-o", "/dev/null", "--mem=100", "-J", &name, "--wrap", &script])
            .args(options);
        sbatch.args((tasks > 1).then(|| format!("--array=0-{}", tasks - 1)));
        let (span, outcome) = self.run(&mut sbatch, |said| said.parse::<u64>().ok());
        let id = if let Outcome::Done(id) = outcome { Some(id) } else { None };
        self.traffic.jobs.fetch_add(id.map_or(0, |_| tasks.into()), Relaxed);
        let submission = Submission { name: name.clone(), tasks, exit_code, span, outcome };
        self.traffic.seen.lock().unwrap().submissions.push(submission);
        (name, id)
    }

    fn await_start(self, job: u64) {
        let mut squeue = self.command("squeue");
        squeue.args(["-h", "-t", "PD", "-j", &job.to_string()]);
        while !self.traffic.is_stopped.load(Relaxed) && !squeue.output().unwrap().stdout.is_empty() {
            sleep(Duration::from_millis(50));
        }
    }

    fn look_up(self, job: u64, name: String) {
        let mut sacct = self.command("sacct");
        sacct.args(["-nXP", "-o", "JobName", "-j", &job.to_string()]);
        let (_, outcome) = self.run(&mut sacct, |said| Some(said.lines().map(String::from).collect()));
        self.traffic.seen.lock().unwrap().lookups.push(Lookup { job, name, outcome });
    }

    fn write(self, register: u64) {
        let value = self.traffic.fresh_number();
        let mut scontrol = self.command("scontrol");
        scontrol.args(["update", &format!("JobId={register}"), &format!("Comment={value}")]);
        let (span, outcome) = self.run(&mut scontrol, |_| Some(()));
        self.traffic.seen.lock().unwrap().accesses.push(Access {
            register,
            is_write: true,
            value,
            span,
            outcome,
        });
    }

    fn read(self, register: u64) {
        let (mut squeue, mut value) = (self.command("squeue"), 0);
        squeue.args(["-h", "-o", "%k", "-j", &register.to_string()]);
        let (span, outcome) = self.run(&mut squeue, |said| said.parse().ok().map(|read| value = read));
        self.traffic.seen.lock().unwrap().accesses.push(Access {
            register,
            is_write: false,
            value,
            span,
            outcome,
        });
    }

    fn command(self, program: &str) -> Command {
        let mut command = self.traffic.cluster.command(program);
        command.process_group(self.traffic.process_group);
        command
            .envs(self.traffic.logins[self.login].clone())
            .envs(self.is_hasty.then_some(("BERTH_TIMEOUT", "1")));
        command
    }

    fn run<T>(self, command: &mut Command, parse: impl FnOnce(&str) -> Option<T>) -> (Span, Outcome<T>) {
        let now = || self.traffic.began.elapsed().as_micros() as i64;
        let (called, output, returned) = (now(), command.output().unwrap(), now());
        let error = String::from_utf8_lossy(&output.stderr).to_lowercase();
        let answer =
            (output.status.success() && error.is_empty()).then(|| String::from_utf8_lossy(&output.stdout));
        let outcome = match answer.and_then(|said| parse(said.trim())) {
            Some(answer) => Outcome::Done(answer),
            None if error.contains("outcome unknown") => Outcome::Unknown,
            None if error.contains("unable to contact slurm controller") => Outcome::Unreachable,
            None => Outcome::Wrong(format!("{}: {output:?}", command.get_program().display())),
        };
        (Span { called, returned }, outcome)
    }
}
