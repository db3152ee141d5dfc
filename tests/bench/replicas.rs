//! What controllers cost at rest, and what more of them buy.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_client::Credentials;
use berth_proto as pb;
use berth_state::fixture::ask;
use nix::unistd::Pid;
use tonic::codegen::tokio_stream::StreamExt;

use crate::crowd::{Crowd, FIRST_UID, Submission};
use crate::harness::{Cluster, controller};
use crate::process::cpu_time;

const SPELL: Duration = Duration::from_secs(10);
const USERS: u32 = 20;
/// Enough to keep it busy.
const CALLERS_PER_FOLLOWER: usize = 32;
const JOBS_PER_USER: usize = 2000;
/// Of a core. Five controllers and their callers must fit on two.
const QUOTA_PERCENT: u32 = 20;

fn site(nodes: u32) -> String {
    format!("NodeName=n[1-{nodes}] CPUs=2 RealMemory=1000\nPartitionName=all Nodes=ALL Default=YES\n")
}

/// Each process's use of a core while `work` runs, in percent.
fn shares(pids: &[Pid], work: impl FnOnce()) -> Vec<f64> {
    let (before, began): (Vec<_>, _) = (pids.iter().copied().map(cpu_time).collect(), Instant::now());
    work();
    let share =
        |(&pid, before): (_, Duration)| 100.0 * (cpu_time(pid) - before).div_duration_f64(began.elapsed());
    pids.iter().zip(before).map(share).collect()
}

pub fn idle() {
    let cluster = Cluster::start(&site(100));
    sleep(SPELL);
    let daemons = (1..=3).map(controller).chain((1..=100).map(|node| format!("agent-n{node}")));
    let pids: Vec<_> = daemons.chain(["login".into()]).map(|daemon| cluster.pid(&daemon)).collect();
    let used = shares(&pids, || sleep(2 * SPELL));
    let (controllers, agents): (f64, f64) = (used[..3].iter().sum(), used[3..].iter().sum());
    println!("Idle, in percent of a core: three controllers {controllers:.1}, 101 agents {agents:.1}");
}

/// A cgroup beneath this process's own, on cgroup v1.
struct Quota(PathBuf);

impl Quota {
    fn hold(pid: Pid) -> Self {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == "cpu").then_some(path)
        });
        let own = own.expect("this part needs root, and the `cpu` controller of cgroup v1");
        let quota = Self(format!("/sys/fs/cgroup/cpu{own}/berth-bench-{pid}").into());
        fs::create_dir(&quota.0).unwrap();
        let limits = [("cpu.cfs_period_us", 20_000), ("cpu.cfs_quota_us", 200 * QUOTA_PERCENT)];
        for (file, value) in limits.into_iter().chain([("cgroup.procs", pid.as_raw().cast_unsigned())]) {
            fs::write(quota.0.join(file), value.to_string()).unwrap();
        }
        quota
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        for pid in fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default().lines() {
            fs::write(self.0.with_file_name("cgroup.procs"), pid).ok();
        }
        fs::remove_dir(&self.0).ok();
    }
}

/// What `squeue` asks.
fn listing(filter: pb::JobFilter) -> pb::QueryRequest {
    let columns =
        ["id", "partition", "name", "user", "state_code", "elapsed", "node_count", "nodes_or_reason"];
    let by = |field: &str, descending| pb::SortKey { field: field.into(), descending };
    pb::QueryRequest {
        filter: Some(filter),
        columns: columns.map(Into::into).into(),
        order: vec![by("partition", false), by("state_code", false), by("priority", true)],
        table: Some(pb::query_request::Table::Queue(pb::QueueTable::default())),
        ..Default::default()
    }
}

/// Queries a second, and the leader's part of the controllers' CPU time in percent.
fn serve(followers: u64, is_by_user: bool) -> (f64, f64) {
    let cluster =
        Cluster::start_with(&site(1), &["--emulate", "--controllers", &(followers + 1).to_string()]);
    let crowd = Crowd::new(&cluster);
    let job = |number| Submission { user: number as u32 % USERS, ask: ask(), runs_s: 9999 };
    crowd.submit(0..USERS as usize * JOBS_PER_USER, 500, job);
    sleep(SPELL / 2);
    let pids: Vec<_> = (1..=followers + 1).map(|id| cluster.pid(&controller(id))).collect();
    let _quotas: Vec<_> = pids.iter().copied().map(Quota::hold).collect();
    let (answered, began) = (Arc::new(AtomicUsize::new(0)), Instant::now());
    let counter = answered.clone();
    let used = shares(&pids, || {
        crowd.call(CALLERS_PER_FOLLOWER * followers as usize, move |controllers, number| {
            let (uid, counter) = (FIRST_UID + number as u32 % USERS, counter.clone());
            async move {
                let (mut filter, id) =
                    (pb::JobFilter::default(), 1 + number % (USERS as usize * JOBS_PER_USER));
                match is_by_user {
                    true => filter.uids.push(uid),
                    false => filter.jobs.push(pb::JobRef { id: id as u64, tasks: Vec::new() }),
                }
                let mut rows =
                    controllers.query(Credentials { uid, gid: uid }, listing(filter)).await.unwrap();
                let mut bytes = 0;
                while let Some(chunk) = rows.next().await {
                    bytes += chunk.unwrap().text.len();
                }
                assert!(bytes > 10 * if is_by_user { JOBS_PER_USER } else { 1 }, "the listing is short");
                counter.fetch_add(1, Relaxed);
                began.elapsed() < SPELL
            }
        });
    });
    let rate = answered.load(Relaxed) as f64 / began.elapsed().as_secs_f64();
    (rate, 100.0 * used[cluster.leader() as usize - 1] / used.iter().sum::<f64>())
}

pub fn reads() {
    println!("Queries a second, with each controller held to {QUOTA_PERCENT}% of a core:");
    for (jobs, is_by_user) in [(JOBS_PER_USER, true), (1, false)] {
        let [one, four] = [1, 4].map(|followers| serve(followers, is_by_user));
        println!(
            "For {jobs} jobs, one follower {:.0}, four {:.0}: {:.2} times as many",
            one.0,
            four.0,
            four.0 / one.0
        );
        println!("The leader's part of the controllers' CPU time: {:.0}% and {:.0}%", one.1, four.1);
    }
}
