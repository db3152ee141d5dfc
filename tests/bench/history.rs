//! `sacct` and `sreport` over a large history, which is written while the cluster is down.

use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

use berth_proto as pb;
use berth_storage::{Row, open_archive};
use fastrand::Rng;
use jiff::Timestamp;

use crate::crowd::{FIRST_UID, USERS};
use crate::harness::{Cluster, Run, controller};
use crate::median;
use crate::workloads::timed;

const ACCOUNTS: u32 = 25;
const NODES: u32 = 1000;
const CPUS: u32 = 64;
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
const MONTH_MS: i64 = 30 * DAY_MS;
/// The first hundred of every thousand jobs are the tasks of an array.
const ARRAY_TASKS: u64 = 100;
const ROWS_AT_ONCE: usize = 200_000;

const COMMANDS: &[&str] = &[
    "sacct -j JOB",
    "sacct -j ARRAY_7",
    "sacct -j ARRAY",
    "sacct -u USER -S DAY -E NIGHT",
    "sacct -a -r staff -S DAY -E NIGHT",
    "sacct -a -A a1 -S DAY -E HOUR",
    "sacct -a -S DAY -E HOUR",
    "sreport cluster Utilization Start=FIRST End=LAST",
    "sreport cluster AccountUtilizationByUser Start=FIRST End=LAST",
    "sreport user TopUsage Start=FIRST End=LAST",
    "sreport -T cpu,mem,gres/gpu cluster UserUtilizationByAccount Start=FIRST End=LAST",
    "sreport job SizesByAccount PrintJobCount Start=FIRST End=LAST",
    "sreport job SizesByAccount Users=USER Start=FIRST End=LAST",
    "sreport user TopUsage Start=DAY End=NIGHT",
];

/// As likely to be of one order of magnitude as of another.
fn spread(rng: &mut Rng, least: i64, most: i64) -> i64 {
    (least as f64 * (most as f64 / least as f64).powf(rng.f64())) as i64
}

/// Any user runs any of 300 sizes. Most jobs take under an hour, and one in ten up to three days.
fn job(id: u64, end_ms: i64) -> pb::Job {
    let (array_id, task) =
        if id % 1000 < ARRAY_TASKS { (id - id % 1000, Some((id % 1000) as u32)) } else { (0, None) };
    let (mut alike, mut own) =
        (Rng::with_seed(if task.is_some() { array_id } else { id }), Rng::with_seed(!id));
    let (user, cpus) = (alike.u32(0..USERS), spread(&mut alike, 1, 301) as u32);
    let (partition, first_node, gres) = match alike.u32(0..1000) {
        0 => ("staff", 0, vec![]),
        1..50 => ("gpu", NODES + own.u32(0..40), vec![alike.u32(1..=4)]),
        _ => ("general", own.u32(0..NODES - 5), vec![]),
    };
    let share = |place: u32| {
        let cpus = (cpus - place * CPUS).min(CPUS);
        let (node, memory_mb, gres) = (first_node + place, u64::from(cpus) * 2000, gres.clone());
        pb::Share { node, cpus, memory_mb, tasks: cpus, gres, ..Default::default() }
    };
    let start_ms = end_ms - spread(&mut own, 2000, if alike.u32(0..10) == 0 { 3 * DAY_MS } else { HOUR_MS });
    let (submit_ms, uid) = (start_ms - spread(&mut own, 10, HOUR_MS), FIRST_UID + user);
    let work_dir = format!("/home/user{user}/project/run-{id}").into();
    let spec = pb::JobSpec {
        name: format!("simulation-{}", alike.u32(0..1000)),
        partitions: vec![partition.into()],
        account: format!("a{}", user % ACCOUNTS),
        qos: "normal".into(),
        time_limit_s: 4 * 86_400,
        resources: Some(pb::Resources { tasks: cpus, ..Default::default() }.into()),
        process: Some(pb::Process { work_dir, ..Default::default() }.into()),
        ..Default::default()
    };
    pb::Job {
        id,
        array_id,
        task,
        owner: Some(pb::User { uid, gid: uid, name: format!("user{user}"), ..Default::default() }),
        spec: Some(spec),
        state: pb::JobState::Completed.into(),
        submit_ms,
        eligible_ms: Some(submit_ms),
        start_ms: Some(start_ms),
        end_ms: Some(end_ms),
        shares: (0..cpus.div_ceil(CPUS)).map(share).collect(),
        exit: Some(pb::Exit { run_ms: (end_ms - start_ms).unsigned_abs(), ..Default::default() }),
        script: vec![1; 16],
        environment: vec![2; 16],
        environment_changes: vec![3; 16],
        ..Default::default()
    }
}

/// Writes `count` jobs that end in the 31 days from `first`, and a fiftieth as many in the 90 before. Returns
/// how many were eligible in the month from `first`, and their CPU seconds in it.
fn fill(cluster: &Cluster, count: u64, first: i64) -> (u64, u64) {
    let archive = open_archive(&cluster.dir().join(controller(1)).join("state")).unwrap();
    let (earlier, last, (pages, to_write)) = (count / 50, first + MONTH_MS, sync_channel::<Vec<Row>>(1));
    let end_of = |number: u64| match number.checked_sub(earlier) {
        Some(number) => first + (MONTH_MS + DAY_MS) * number as i64 / count as i64,
        None => first - 3 * MONTH_MS * (earlier - number) as i64 / earlier as i64,
    };
    thread::scope(|scope| {
        scope.spawn(move || to_write.iter().for_each(|rows| archive.write(&rows, 1).unwrap()));
        let (mut jobs, mut seconds) = (0, 0);
        let mut rows = (0..earlier + count).map(|number| {
            let job = job(1000 + number, end_of(number));
            let [start, end] = [job.start_ms(), job.end_ms()].map(|ms| ms.clamp(first, last) / 1000);
            jobs += u64::from(job.submit_ms <= last && job.end_ms() >= first);
            seconds +=
                job.shares.iter().map(|share| u64::from(share.cpus)).sum::<u64>() * (end - start) as u64;
            // The log's first entry has no rows of its own, and every state comes after it.
            Row::new(1, 1000 + number as u32, &job)
        });
        let next_page =
            || Some(Vec::from_iter(rows.by_ref().take(ROWS_AT_ONCE))).filter(|page| !page.is_empty());
        std::iter::from_fn(next_page).for_each(move |page| pages.send(page).unwrap());
        (jobs, seconds)
    })
}

fn site() -> Cluster {
    let conf = format!(
        "GresTypes=gpu\nNodeName=n[1-{NODES}] CPUs={CPUS} RealMemory=256000\n\
         NodeName=g[1-50] CPUs={CPUS} RealMemory=256000 Gres=gpu:4\n\
         PartitionName=general Nodes=n[1-{NODES}] Default=YES\nPartitionName=gpu Nodes=g[1-50]\n\
         PartitionName=staff Nodes=n[1-10]\n"
    );
    let cluster = Cluster::start_with(&conf, &["--emulate"]);
    let accounts = Vec::from_iter((0..ACCOUNTS).map(|account| format!("a{account}")));
    cluster.sh(&format!("sacctmgr -i add account {}", accounts.join(",")));
    cluster
}

pub fn measure(jobs: usize) {
    let (cluster, now) = (site(), Timestamp::now().as_millisecond());
    let first = now - now % DAY_MS - MONTH_MS - DAY_MS;
    cluster.down();
    let began = Instant::now();
    let (attempts, seconds) = fill(&cluster, jobs as u64, first);
    let file = |id| cluster.dir().join(controller(id)).join("state/history.db");
    let megabytes = file(1).metadata().unwrap().len() >> 20;
    println!("Writing {jobs} finished jobs: {:.0} s, {megabytes} MiB", began.elapsed().as_secs_f64());
    for id in [2, 3] {
        std::fs::copy(file(1), file(id)).unwrap();
    }
    nix::unistd::sync();
    cluster.up();

    let date = |ms| Timestamp::from_millisecond(ms).unwrap().strftime("%Y-%m-%dT%H:%M:%S").to_string();
    let (day, array) = (first + 15 * DAY_MS, 1000 + jobs / 2000 * 1000);
    let values = [
        ("JOB", (array + 500).to_string()),
        ("ARRAY", array.to_string()),
        ("USER", FIRST_UID.to_string()),
        ("DAY", date(day)),
        ("HOUR", date(day + HOUR_MS)),
        ("NIGHT", date(day + DAY_MS)),
        ("FIRST", date(first)),
        ("LAST", date(first + MONTH_MS)),
    ];
    let command = |line: &str| {
        let line = values.iter().fold(line.to_owned(), |line, (name, value)| line.replace(name, value));
        let (program, arguments) = line.split_once(' ').unwrap();
        let mut command = cluster.command(program);
        command.args(arguments.split(' ')).env("TZ", "UTC0");
        command
    };
    let total = |report: &str| -> u64 {
        let lines = command(&format!("sreport -nP -t sec {report} Start=FIRST End=LAST")).succeeds();
        lines.split(['|', '\n']).filter_map(|cell| cell.parse::<u64>().ok()).sum()
    };
    assert_eq!(total("cluster Utilization Format=Allocated"), seconds);
    assert_eq!(total("job SizesByAccount Format=Account"), seconds);
    assert_eq!(total("job SizesByAccount PrintJobCount Format=Account"), attempts);

    println!("| Command | Lines | First, ms | Median, ms |\n| --- | --- | --- | --- |");
    for line in COMMANDS {
        let began = Instant::now();
        let has_time = |&run: &usize| run < 3 || began.elapsed() < Duration::from_secs(2);
        let times: Vec<f64> = (0..9).take_while(has_time).map(|_| timed(&mut command(line))).collect();
        let (lines, first) = (command(line).succeeds().lines().count(), times[0]);
        println!("| `{line}` | {lines} | {first:.1} | {:.1} |", median(times));
    }
}
