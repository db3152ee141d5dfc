//! A node falls silent, its jobs run elsewhere, and what it says when it returns changes nothing.

use nix::unistd::Pid;

use crate::harness::{Cluster, eventually};
use crate::{GATE, TWO_NODES};

fn node_state(cluster: &Cluster, node: &str) -> String {
    cluster.run("sinfo", &["-hN", "-n", node, "-o%T"]).trim().into()
}

fn attempts(cluster: &Cluster, job: u64) -> String {
    cluster.run("sacct", &["-nXPD", "-j", &job.to_string(), "-o", "NodeList,State,ExitCode"])
}

/// Starts jobs on n1, without tying them to it.
fn on_first_node<const N: usize>(cluster: &Cluster, jobs: [&[&str]; N]) -> [u64; N] {
    cluster.run("scontrol", &["update", "NodeName=n2", "State=DRAIN", "Reason=test"]);
    let jobs = jobs.map(|arguments| cluster.submit(arguments));
    eventually("the jobs run", || cluster.read("ledger").lines().count() == N);
    cluster.run("scontrol", &["update", "NodeName=n2", "State=RESUME"]);
    jobs
}

/// The process of each attempt that has written `NODE PID` in the ledger.
fn processes(cluster: &Cluster, node: &str) -> Vec<Pid> {
    let ledger = cluster.read("ledger");
    let pids = ledger.lines().filter_map(|line| line.strip_prefix(node));
    pids.map(|pid| Pid::from_raw(pid.trim().parse().unwrap())).collect()
}

#[test]
fn a_lost_nodes_jobs_are_requeued_unless_they_forbid_it() {
    let cluster = Cluster::start(&format!("{TWO_NODES}SlurmdTimeout=5\nReturnToService=2\n"));
    let script = format!("echo $SLURMD_NODENAME $$ >> ledger; {GATE}");
    let [requeued, failed] =
        on_first_node(&cluster, [&["--wrap", &script], &["--no-requeue", "--wrap", &script]]);

    cluster.kill("agent-n1");
    eventually("the job runs again", || processes(&cluster, "n2").len() == 1);
    assert_eq!(node_state(&cluster, "n1"), "down*");
    assert_eq!(cluster.record(failed, "State"), "NODE_FAIL");

    cluster.restart("agent-n1");
    eventually("the old attempts are stopped", || {
        !processes(&cluster, "n1").into_iter().any(Cluster::is_alive)
    });
    eventually("the node is back", || node_state(&cluster, "n1") == "idle");
    cluster.write("gate", "");
    cluster.await_state(requeued, "COMPLETED");
    let states = |job| {
        attempts(&cluster, job)
            .lines()
            .map(|row| row.rsplit_once('|').unwrap().0.to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(states(requeued), ["n1|NODE_FAIL", "n2|COMPLETED"]);
    assert_eq!(states(failed), ["n1|NODE_FAIL"]);
    assert_eq!(cluster.read("ledger").lines().count(), 3);
}

#[test]
fn a_report_from_an_old_attempt_changes_nothing() {
    let cluster = Cluster::start(TWO_NODES);
    let script = format!(
        "echo $SLURMD_NODENAME $$ >> ledger
         if [ $SLURMD_NODENAME = n1 ]; then until [ -e fail ]; do sleep 0.1; done; exit 7; fi
         {GATE}"
    );
    let [job] = on_first_node(&cluster, [&["--wrap", &script]]);

    cluster.pause("agent-n1");
    cluster.write("fail", "");
    eventually("the first attempt has failed", || !Cluster::is_alive(processes(&cluster, "n1")[0]));
    eventually("the node is silent", || node_state(&cluster, "n1").ends_with('*'));
    cluster.run("scontrol", &["update", "NodeName=n1", "State=DOWN", "Reason=test"]);
    eventually("the job runs again", || processes(&cluster, "n2").len() == 1);
    let before = attempts(&cluster, job);
    assert!(before.ends_with("\nn2|RUNNING|0:0\n"), "{before}");

    cluster.resume("agent-n1");
    cluster.run("scontrol", &["update", "NodeName=n1", "State=RESUME"]);
    // The node reports in order, so once this job has ended the old report has been heard.
    cluster.run("sbatch", &["--wait", "-w", "n1", "--wrap", "true"]);
    assert_eq!(attempts(&cluster, job), before);
    cluster.write("gate", "");
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.record(job, "NodeList,ExitCode"), "n2|0:0");
}
