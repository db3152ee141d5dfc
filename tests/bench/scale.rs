//! Large sites on emulated nodes: 500 users in 25 accounts, with fair share and limits on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use berth_state::fixture::ask;
use fastrand::Rng;

use crate::crowd::{Crowd, FIRST_UID, Submission, USERS};
use crate::harness::{Cluster, Run, controller, eventually};
use crate::process::memory_mb;
use crate::workloads::timed;
use crate::{median, ms};

const ACCOUNTS: u32 = 25;
const CPUS: u32 = 64;
const RUNNING_PER_NODE: usize = 6;
const CALLERS: usize = 1000;

/// `JOB` is the last job submitted, and `USER` one of the 500.
const COMMANDS: &[&str] = &[
    "squeue -p staff",
    "squeue -p general",
    "squeue",
    "squeue -t R",
    "squeue -u USER",
    "squeue -u USER --start",
    "squeue -j JOB",
    "sacct -a -r staff -s pending",
    "sacct -a -r general -s pending",
    "sacct -u USER",
    "sacct -j JOB",
    "scontrol show job JOB",
    "scontrol show partition general",
    "scontrol show nodes",
    "sinfo",
    "sinfo -N -l",
    "sprio -u USER",
    "sshare -a",
    "sacctmgr show associations",
    "sdiag",
    "berth why JOB",
    "berth free",
    "berth plan",
    "sbatch --test-only --wrap true",
    "sbatch --hold --wrap true",
    "sbatch --hold --array 1-100000 --wrap true",
    "scontrol update job JOB TimeLimit=90",
    "sacctmgr -i modify account a1 set fairshare=2",
];

fn site(nodes: usize) -> Cluster {
    let accounts = (0..ACCOUNTS).map(|account| format!("a{account}")).collect::<Vec<_>>().join(",");
    let conf = format!(
        "ClusterName=large\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=1000\n\
         AccountingStorageEnforce=limits\nPriorityType=priority/multifactor\nPriorityWeightFairShare=10000\n\
         PriorityWeightAge=1000\nPriorityWeightJobSize=500\n\
         NodeName=n[1-{nodes}] CPUs={CPUS} RealMemory=256000\n\
         PartitionName=general Nodes=ALL Default=YES DefaultTime=60 AllowAccounts=root,{accounts}\n\
         PartitionName=staff Nodes=n[1-10] AllowGroups=root\n"
    );
    let cluster = Cluster::start_with(&conf, &["--emulate"]);
    cluster.sh("sacctmgr -i add account science");
    for account in 0..ACCOUNTS {
        let users = (account..USERS).step_by(ACCOUNTS as usize).map(|user| (FIRST_UID + user).to_string());
        let (cpus, jobs) = (nodes * CPUS as usize / 12, nodes / 25);
        cluster.sh(&format!(
            "sacctmgr -i add account a{account} parent=science GrpTRES=cpu={cpus}\n\
             sacctmgr -i add user {} account=a{account} MaxJobs={jobs}",
            users.collect::<Vec<_>>().join(",")
        ));
    }
    cluster
}

/// Six of these fill a node. They end within half an hour.
fn running_job(number: usize) -> Submission {
    let mut rng = Rng::with_seed(number as u64);
    let ask = ask().cpus(rng.u32(4..=17)).memory_mb(rng.u64(8..=40) * 1000);
    let ask = ask.spec(|spec| spec.time_limit_s = 60 * rng.u32(600..4000));
    Submission { user: number as u32 % USERS, ask, runs_s: rng.u32(20..1800) }
}

/// A few hundred sizes and 4,000 time limits. One in twenty takes up to 64 whole nodes.
fn waiting_job(number: usize) -> Submission {
    let mut rng = Rng::with_seed(number as u64);
    let (nodes, cpus) = if rng.u32(0..20) == 0 { (1 << rng.u32(0..7), CPUS) } else { (1, rng.u32(4..=17)) };
    let ask = ask().nodes(nodes).cpus(cpus).memory_mb(u64::from(cpus) * (2000 + 200 * rng.u64(0..10)));
    let ask = ask.spec(|spec| spec.time_limit_s = 60 * rng.u32(40..4040));
    Submission { user: rng.u32(0..USERS), ask, runs_s: rng.u32(20..1800) }
}

fn count(cluster: &Cluster, state: &str) -> usize {
    cluster.run("squeue", &["-h", "-o", "%i", "-t", state]).lines().count()
}

fn resident_mb(cluster: &Cluster, field: &str) -> Vec<f64> {
    (1..=3).map(|id| memory_mb(cluster.pid(&controller(id)), field)).collect()
}

fn term(cluster: &Cluster) -> u64 {
    let status = cluster.status();
    status["controllers"].as_array().unwrap().iter().filter_map(|each| each["term"].as_u64()).max().unwrap()
}

pub fn measure(nodes: usize, pending: usize) {
    let cluster = site(nodes);
    let (crowd, running) = (Crowd::new(&cluster), nodes * RUNNING_PER_NODE);
    crowd.submit(0..running, CALLERS, running_job);
    let (before, first_term, began) = (resident_mb(&cluster, "VmRSS"), term(&cluster), Instant::now());
    crowd.submit(running..running + pending, CALLERS, waiting_job);
    let rate = pending as f64 / began.elapsed().as_secs_f64();
    sleep(Duration::from_secs(5));
    let after = resident_mb(&cluster, "VmRSS");
    let growth = after.iter().zip(before).map(|(after, before)| after - before).fold(0.0, f64::max);
    println!("\n{nodes} nodes, {} running, {} pending", count(&cluster, "R"), count(&cluster, "PD"));
    println!("Submissions over gRPC, a second: {rate:.0}");
    println!(
        "Memory for each job, on the controller that grew most: {:.0} bytes, {} of them script and environment",
        growth * 1024.0 * 1024.0 / pending as f64,
        Submission::OWN_BYTES
    );
    println!("Resident, MB: {after:.0?}; at the peak {:.0?}", resident_mb(&cluster, "VmHWM"));

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in (running + pending..).take_while(|_| !is_over.load(Relaxed)) {
                crowd.submit(number..number + 1, 1, waiting_job);
                sleep(Duration::from_millis(100));
            }
        });
        let timing = scope.spawn(|| time_commands(&cluster, running + pending)).join();
        is_over.store(true, Relaxed);
        timing.unwrap();
    });
    let has_snapshot = |id| cluster.dir().join(controller(id)).join("state/snapshot").exists();
    let snapshots = (1..=3).filter(|&id| has_snapshot(id)).count();
    println!("Controllers with a snapshot: {snapshots}; elections: {}", term(&cluster) - first_term);
    lose_leader(&cluster);
}

/// While ten jobs a second arrive, and others end.
fn time_commands(cluster: &Cluster, job: usize) {
    println!("| Command | Median, ms | Worst, ms |\n| --- | --- | --- |");
    for line in COMMANDS {
        let filled = line.replace("JOB", &job.to_string()).replace("USER", &FIRST_UID.to_string());
        let words: Vec<_> = filled.split(' ').collect();
        let once = || timed(cluster.command(words[0]).args(&words[1..]).stderr(std::process::Stdio::null()));
        let began = Instant::now();
        let has_time = |&run: &usize| run < 3 || began.elapsed() < Duration::from_secs(2);
        let times: Vec<f64> = (0..9).take_while(has_time).map(|_| once()).collect();
        let worst = times.iter().copied().fold(0.0, f64::max);
        println!("| `{line}` | {:.1} | {worst:.1} |", median(times));
    }
}

fn lose_leader(cluster: &Cluster) {
    let (old, began) = (cluster.leader(), Instant::now());
    cluster.kill_without_waiting(&controller(old));
    cluster.submit(&["--hold", "--wrap", "true"]);
    println!("From kill -9 of the leader to the next accepted job: {:.0} ms", ms(began.elapsed()));
    let out_of_service = || cluster.command("sinfo").args(["-hNd", "-o", "%N"]).succeeds().lines().count();
    let watched = (0..30).map(|_| (sleep(Duration::from_millis(500)), out_of_service()).1);
    println!("Most nodes not responding in the next 15 s: {}", watched.max().unwrap());
    println!("Nodes down: {}", cluster.run("sinfo", &["-hN", "-t", "down", "-o", "%N"]).lines().count());

    let applied = |id: u64| cluster.status()["controllers"][id as usize - 1]["applied"].as_u64().unwrap_or(0);
    let (target, began) = (applied(cluster.leader()), Instant::now());
    cluster.restart(&controller(old));
    eventually("the controller has caught up", || applied(old) >= target);
    println!("From starting that controller to its having caught up: {:.0} ms", ms(began.elapsed()));
}
