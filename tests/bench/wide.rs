//! Inputs of unusual kinds, each at two sizes, to show what grows faster than its answer.

use std::time::Instant;

use berth_proto::DependencyKind;
use berth_state::JobId;
use berth_state::fixture::{Ask, ask};

use crate::crowd::{Crowd, Submission};
use crate::harness::Cluster;
use crate::ms;
use crate::stopwatch::Stopwatch;

const SITE: &str = "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=1000\n\
    PriorityType=priority/multifactor\nPriorityWeightFairShare=1000\nMaxArraySize=4000001\n\
    NodeName=n[1-1000] CPUs=64 RealMemory=256000\nPartitionName=all Nodes=ALL Default=YES DefaultTime=60\n";
const CALLERS: usize = 200;

/// Prepares a new cluster at a size, and records figures.
type Case = fn(&mut Sheet, usize);

const CASES: [(&str, [usize; 2], Case); 7] = [
    ("An environment of so many bytes, with every variable new", [5000, 50_000], environment),
    ("A chain of dependencies", [2000, 20_000], chain),
    ("One job that waits for so many", [1000, 10_000], fan_in),
    ("An array", [100_000, 1_000_000], array),
    ("Users, in a tree of accounts 30 deep", [3000, 30_000], tree),
    ("Reservations, beside 5,000 jobs", [100, 1000], reservations),
    ("Pending jobs that each ask for other resources", [4000, 40_000], shapes),
];

struct Sheet<'a> {
    cluster: &'a Cluster,
    stopwatch: Stopwatch<'a>,
    figures: Vec<(String, f64)>,
}

impl Sheet<'_> {
    fn typical(&mut self, lines: &[&str]) {
        self.figures.extend(lines.iter().map(|line| (format!("`{line}`"), self.stopwatch.typical(line))));
    }

    fn once(&mut self, line: &str) {
        self.figures.push((format!("`{line}`"), self.stopwatch.once(line)));
    }

    fn time(&mut self, what: &str, work: impl FnOnce(&Cluster)) {
        let began = Instant::now();
        work(self.cluster);
        self.figures.push((what.into(), ms(began.elapsed())));
    }
}

fn job(ask: Ask, runs_s: u32) -> Submission {
    Submission { user: 0, ask, runs_s }
}

fn environment(sheet: &mut Sheet, bytes: usize) {
    let submit = |turn: usize| {
        let variables = (0..bytes / 100).map(|number| (format!("V{number:04}"), format!("{turn:093}")));
        crate::workloads::timed(sheet.cluster.command("sbatch").envs(variables).args(["--wrap", "true"]))
    };
    let typical = crate::median((0..101).map(submit).collect());
    sheet.figures.push(("`sbatch --wrap true`".into(), typical));
}

fn chain(sheet: &mut Sheet, length: usize) {
    sheet.cluster.submit(&["--hold", "--wrap", "true"]);
    let link = |before: usize| job(ask().after(DependencyKind::AfterOk, JobId(before as u64)), 0);
    Crowd::new(sheet.cluster).submit(1..length, 1, link);
    sheet.stopwatch.values = vec![("LAST", length.to_string())];
    sheet.typical(&[
        "squeue",
        "squeue --start",
        "berth why LAST",
        "scontrol update job LAST Dependency=afterok:2,afterany:9",
    ]);
    sheet.time("Running it", |cluster| {
        cluster.sh("scontrol release 1");
        cluster.await_state(length as u64 - 1, "COMPLETED");
    });
}

fn fan_in(sheet: &mut Sheet, count: usize) {
    Crowd::new(sheet.cluster).submit(0..count, CALLERS, |_| job(ask(), 9999));
    let ids = Vec::from_iter((1..=count).map(|id| id.to_string())).join(":");
    sheet.stopwatch.values = vec![("ALL", ids), ("JOB", (count + 1).to_string())];
    sheet.once("sbatch --dependency afterany:ALL --wrap true");
    sheet.typical(&["berth why JOB", "scontrol show job JOB"]);
    sheet.time("From cancelling them to its end", |cluster| {
        cluster.sh("scancel --state RUNNING");
        cluster.await_state(count as u64 + 1, "COMPLETED");
    });
}

fn array(sheet: &mut Sheet, tasks: usize) {
    sheet.cluster.write("job.sh", "#!/bin/sh\nsleep 9999\n");
    sheet.stopwatch.values = vec![("LAST", tasks.to_string()), ("HALF", (tasks / 2).to_string())];
    sheet.once("sbatch --cpus-per-task 8 --array 1-LAST job.sh");
    crate::harness::eventually("the cluster is full", || {
        sheet.cluster.sh("squeue -h -t R").lines().count() == 8000
    });
    sheet.typical(&[
        "squeue",
        "squeue --array",
        "squeue -j 1_HALF",
        "sacct -j 1",
        "berth why 1_LAST",
        "GET /api/v1/jobs/1",
    ]);
    sheet.once("scontrol hold 1_HALF");
    sheet.once("scancel 1");
}

fn tree(sheet: &mut Sheet, users: usize) {
    let mut dump = String::from("Cluster - 'cluster'\n");
    for account in 0..users / 10 {
        let parent = if account % 30 == 0 { "root".into() } else { format!("a{}", account - 1) };
        dump +=
            &format!("Parent - '{parent}'\nAccount - 'a{account}':GrpTRES=cpu=9000\nParent - 'a{account}'\n");
        dump.extend((0..10).map(|user| format!("User - 'u{account}x{user}':DefaultAccount='a{account}'\n")));
    }
    sheet.cluster.write("dump", dump);
    sheet.once("sacctmgr -i load dump");
    sheet.cluster.sh("sacctmgr -i add user root account=a29");
    sheet.typical(&[
        "sbatch --account a29 --wrap true",
        "sacctmgr -i add user newcomerTURN account=a29",
        "sacctmgr show associations",
        "sshare -a",
        "sshare -U",
    ]);
}

fn reservations(sheet: &mut Sheet, count: usize) {
    let create = |hours: &str| {
        format!("scontrol create reservation StartTime=now+{hours}hours Duration=90 NodeCnt=20 Users=root")
    };
    (1..count).for_each(|number| _ = sheet.stopwatch.once(&create(&(1 + number % 200).to_string())));
    let day = |number: usize| {
        job(ask().cpus(16).spec(|spec| spec.time_limit_s = 60 * (60 + number as u32 % 1400)), 9999)
    };
    sheet.time("Submitting the jobs", |cluster| Crowd::new(cluster).submit(0..5000, CALLERS, day));
    sheet.figures.push(("`scontrol create reservation`".into(), sheet.stopwatch.typical(&create("TURN00"))));
    sheet.typical(&[
        "sbatch --wrap true",
        "scontrol show reservations",
        "sinfo",
        "squeue",
        "berth why 5000",
        "berth plan",
    ]);
}

fn shapes(sheet: &mut Sheet, count: usize) {
    let crowd = Crowd::new(sheet.cluster);
    crowd.submit(0..1000, CALLERS, |_| job(ask().cpus(64), 9999));
    let unlike =
        |number: usize| job(ask().cpus(33 + number as u32 % 32).memory_mb(1000 + number as u64), 9999);
    sheet.time("Submitting them", |_| crowd.submit(0..count, CALLERS, unlike));
    sheet.typical(&["sbatch --cpus-per-task 64 --wrap true", "squeue"]);
    sheet.time("Cancelling 100 running jobs in turn", |cluster| {
        cluster.sh("for job in $(seq 100); do scancel $job; done");
    });
}

pub fn measure() {
    println!(
        "| Input, and its two sizes | What is timed | Smaller, ms | Larger, ms |\n| --- | --- | --- | --- |"
    );
    for (name, sizes, case) in CASES {
        let [smaller, larger] = sizes.map(|size| {
            let cluster = Cluster::start_with(&format!("ClusterName=cluster\n{SITE}"), &["--emulate"]);
            let mut sheet =
                Sheet { cluster: &cluster, stopwatch: Stopwatch::new(&cluster), figures: Vec::new() };
            case(&mut sheet, size);
            sheet.figures
        });
        let mut name = format!("{name}: {} and {}", sizes[0], sizes[1]);
        for ((what, smaller), (_, larger)) in smaller.into_iter().zip(larger) {
            println!("| {} | {what} | {smaller:.1} | {larger:.1} |", std::mem::take(&mut name));
        }
    }
}
