//! Large sites on emulated nodes: 500 users in 25 accounts, with fair share and limits on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use berth_state::fixture::ask;
use fastrand::Rng;

use crate::crowd::{Crowd, FIRST_UID, Submission, USERS};
use crate::harness::{Cluster, Run, Shim, controller, eventually};
use crate::process::{cpu_time, memory_mb};
use crate::stopwatch::Stopwatch;
use crate::{median, ms};

const ACCOUNTS: u32 = 25;
const CPUS: u32 = 64;
pub const RUNNING_PER_NODE: usize = 6;
pub const CALLERS: usize = 1000;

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
    "sacctmgr -i modify account a1 set fairshare=TURN",
    "sacctmgr -i modify account a1 set MaxJobs=10TURN",
    "sacctmgr -i add user newcomerTURN account=a1",
    "sacctmgr -i delete user newcomerTURN",
    "scontrol update PartitionName=staff MaxTime=10TURN",
    "scontrol update NodeName=nTURN State=DRAIN Reason=fans",
    "GET /api/v1/jobs",
    "GET /api/v1/jobs?name=sample-7",
    "GET /api/v1/jobs?qos=none",
    "GET /api/v1/jobs/JOB",
    "GET /api/v1/nodes",
    "GET /metrics",
    "GET /view/",
    "GET /view/queue",
    "GET /view/jobs/JOB",
    "GET /view/nodes",
    "GET /view/plan",
    "GET /view/shares",
];
/// A change of the configuration is timed once, and last, since every controller then rebuilds its state.
const RECONFIGURE: &str = "berth config apply site.toml";

/// With a shim for its daemons, if their directory is to be slow.
pub fn site(nodes: usize, has_shim: bool) -> (Cluster, Option<Shim>) {
    let accounts = (0..ACCOUNTS).map(|account| format!("a{account}")).collect::<Vec<_>>().join(",");
    let conf = format!(
        "ClusterName=large\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=1000\n\
         AccountingStorageEnforce=limits\nPriorityType=priority/multifactor\nPriorityWeightFairShare=10000\n\
         PriorityWeightAge=1000\nPriorityWeightJobSize=500\n\
         NodeName=n[1-{nodes}] CPUs={CPUS} RealMemory=256000\n\
         PartitionName=general Nodes=ALL Default=YES DefaultTime=60 AllowAccounts=root,{accounts}\n\
         PartitionName=staff Nodes=n[1-10] AllowGroups=root\n"
    );
    let cluster = Cluster::unstarted("cluster");
    let (shim, mut up) = (has_shim.then(|| Shim::new(&cluster, "all")), cluster.up_command());
    up.args(["--emulate", "--config"]).arg(cluster.write("slurm.conf", conf));
    up.envs(shim.iter().flat_map(Shim::environment)).succeeds();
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
    (cluster, shim)
}

/// Six of these fill a node. They end within half an hour.
pub fn running_job(number: usize) -> Submission {
    let mut rng = Rng::with_seed(number as u64);
    let ask = ask().cpus(rng.u32(4..=17)).memory_mb(rng.u64(8..=40) * 1000);
    let ask = ask.spec(|spec| spec.time_limit_s = 60 * rng.u32(600..4000));
    Submission { user: number as u32 % USERS, ask, runs_s: rng.u32(20..1800) }
}

/// A few hundred sizes and 4,000 time limits. One in twenty takes up to 64 whole nodes.
pub fn waiting_job(number: usize) -> Submission {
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

fn controllers_cpu_time(cluster: &Cluster) -> Vec<Duration> {
    (1..=3).map(|id| cpu_time(cluster.pid(&controller(id)))).collect()
}

/// Each look-up of a user or a group takes `look_up`, once the queue is full.
pub fn measure(nodes: usize, pending: usize, look_up: Duration) {
    let (cluster, shim) = site(nodes, !look_up.is_zero());
    let (crowd, running) = (Crowd::new(&cluster), nodes * RUNNING_PER_NODE);
    crowd.submit(0..running, CALLERS, running_job);
    let (before, first_term) = (resident_mb(&cluster, "VmRSS"), term(&cluster));
    let (idle, began) = (controllers_cpu_time(&cluster), Instant::now());
    crowd.submit(running..running + pending, CALLERS, waiting_job);
    let rate = pending as f64 / began.elapsed().as_secs_f64();
    let used = controllers_cpu_time(&cluster).into_iter().zip(idle);
    let used = Vec::from_iter(used.map(|(after, before)| (after - before).as_micros() / pending as u128));
    // The most replay that a restart can meet is now, before the snapshot that a calm brings.
    let (at_once, follower) = (resident_mb(&cluster, "VmRSS"), cluster.leader() % 3 + 1);
    cluster.kill(&controller(follower));
    println!("\nRestarting a follower as the last job arrives: {:.0} ms", restart(&cluster, follower));
    sleep(Duration::from_secs(5));
    let later = resident_mb(&cluster, "VmRSS");
    let after = Vec::from_iter(at_once.into_iter().zip(later).map(|(at_once, later)| at_once.max(later)));
    let growth = after.iter().zip(before).map(|(after, before)| after - before).fold(0.0, f64::max);
    println!("{nodes} nodes, {} running, {} pending", count(&cluster, "R"), count(&cluster, "PD"));
    println!("Submissions over gRPC, a second: {rate:.0}; CPU for each, by controller: {used:?} µs");
    println!(
        "Memory for each job, on the controller that grew most: {:.0} bytes, {} of them script and environment",
        growth * 1024.0 * 1024.0 / pending as f64,
        waiting_job(0).own_bytes()
    );
    println!("Resident, MB: {after:.0?}; at the peak {:.0?}", resident_mb(&cluster, "VmHWM"));

    let mut stopwatch = Stopwatch::new(&cluster);
    stopwatch.values = vec![("JOB", (running + pending).to_string()), ("USER", FIRST_UID.to_string())];
    stopwatch.environment.extend(shim.iter().flat_map(Shim::environment));
    shim.inspect(|shim| shim.delay_look_ups(look_up));
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in (running + pending..).take_while(|_| !is_over.load(Relaxed)) {
                crowd.submit(number..number + 1, 1, waiting_job);
                sleep(Duration::from_millis(100));
            }
        });
        let timing = scope.spawn(|| time_commands(&stopwatch)).join();
        is_over.store(true, Relaxed);
        timing.unwrap();
    });
    let has_snapshot = |id| cluster.dir().join(controller(id)).join("state/snapshot").exists();
    let snapshots = (1..=3).filter(|&id| has_snapshot(id)).count();
    println!("Controllers with a snapshot: {snapshots}; elections: {}", term(&cluster) - first_term);
    (0..3).for_each(|_| lose_leader(&cluster));

    let shown = cluster.run("berth", &["config", "show"]);
    cluster.write("site.toml", shown.replacen("n[1-10]", "n[1-20]", 1));
    println!("`{RECONFIGURE}`: {:.0} ms", stopwatch.once(RECONFIGURE));
}

/// While ten jobs a second arrive, and others end.
fn time_commands(stopwatch: &Stopwatch) {
    println!("| Command | Median, ms | Worst, ms |\n| --- | --- | --- |");
    for line in COMMANDS {
        let times = stopwatch.repeatedly(line);
        let worst = times.iter().copied().fold(0.0, f64::max);
        println!("| `{line}` | {:.1} | {worst:.1} |", median(times));
    }
}

/// Milliseconds from starting a dead controller to its having caught up.
fn restart(cluster: &Cluster, id: u64) -> f64 {
    let applied = |id: u64| cluster.status()["controllers"][id as usize - 1]["applied"].as_u64().unwrap_or(0);
    let (target, began) = (applied(cluster.leader()), Instant::now());
    cluster.restart(&controller(id));
    eventually("the controller has caught up", || applied(id) >= target);
    ms(began.elapsed())
}

/// A node is not responding long before it is down, and within this time if it fails to find the new leader.
fn lose_leader(cluster: &Cluster) {
    let (old, began) = (cluster.leader(), Instant::now());
    cluster.kill_without_waiting(&controller(old));
    cluster.submit(&["--hold", "--wrap", "true"]);
    let took = ms(began.elapsed());
    let out_of_service = || cluster.command("sinfo").args(["-hNd", "-o", "%N"]).succeeds().lines().count();
    let watched = (0..40).map(|_| (sleep(Duration::from_millis(500)), out_of_service()).1);
    println!(
        "From kill -9 of the leader to the next accepted job: {took:.0} ms; most nodes not responding in the next \
         20 s: {}; restarting that controller: {:.0} ms",
        watched.max().unwrap(),
        restart(cluster, old)
    );
}
