//! One call of sbatch makes one job, whatever happens to its reply, and sbatch says what it knows.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, berth, controller, eventually};

/// Starts an sbatch whose request reaches the cluster, through a relay that then hangs up on it.
fn submit_and_lose_the_reply(cluster: &Cluster, timeout: &str) -> (Child, UnixListener) {
    let socket = cluster.work_dir().join("relay");
    let relay = UnixListener::bind(&socket).unwrap();
    let mut sbatch = cluster.command("sbatch");
    sbatch.args(["--hold", "--wrap", "true"]).env("BERTH_SOCKET", socket).env("BERTH_TIMEOUT", timeout);
    let sbatch = sbatch.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (command, agent) = (relay.accept().unwrap().0, UnixStream::connect(cluster.socket()).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &command, &mut &agent));
        eventually("the job is queued", || !cluster.run("squeue", &["-h"]).is_empty());
        command.shutdown(Shutdown::Both).unwrap();
    });
    (sbatch, relay)
}

#[test]
fn a_retry_after_a_lost_reply_gets_the_same_job_even_from_a_new_leader() {
    let cluster = Cluster::start(TWO_NODES);
    let (sbatch, relay) = submit_and_lose_the_reply(&cluster, "120");
    cluster.kill(&controller(cluster.leader()));
    let (command, agent) = (relay.accept().unwrap().0, UnixStream::connect(cluster.socket()).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &agent, &mut &command));
        io::copy(&mut &command, &mut &agent).ok();
        agent.shutdown(Shutdown::Both).unwrap();
    });
    let output = sbatch.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let queue = cluster.run("squeue", &["-h", "-o", "Submitted batch job %i"]);
    assert_eq!(String::from_utf8_lossy(&output.stdout), queue);
}

#[test]
fn past_its_deadline_sbatch_says_that_the_outcome_is_unknown_and_how_to_check() {
    let cluster = Cluster::start(TWO_NODES);
    let (sbatch, relay) = submit_and_lose_the_reply(&cluster, "1");
    drop(relay);
    let output = sbatch.wait_with_output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains("unknown"), "{output:?}");
    let advice = error.split_once("look for it with ").unwrap().1.split_once(", or later").unwrap().0;
    assert_eq!(cluster.sh(&format!("{advice} -h -o %T")), "PENDING\n");
    assert!(!error.contains("Unable to contact"), "tools would submit again: {error}");
}

#[test]
fn an_array_is_whole_and_single_when_the_leader_dies_during_its_submission() {
    let cluster = Cluster::start(TWO_NODES);
    let mut expected = String::new();
    for delay_ms in [0, 10, 25] {
        let leader = controller(cluster.leader());
        let array = thread::scope(|scope| {
            let sbatch = scope.spawn(|| cluster.submit(&["--hold", "--array=1-500000", "--wrap", "true"]));
            thread::sleep(Duration::from_millis(delay_ms));
            cluster.kill(&leader);
            sbatch.join().unwrap()
        });
        expected += &format!("{array}_[1-500000]\n");
        cluster.up();
    }
    assert_eq!(cluster.run("squeue", &["-h", "-S", "i", "-o", "%i"]), expected);
}

#[test]
fn commands_wait_in_silence_for_their_agent_to_restart() {
    let cluster = Cluster::start(TWO_NODES);
    for stop in [Cluster::kill, Cluster::terminate] {
        stop(&cluster, "login");
        thread::scope(|scope| {
            let sbatch = scope.spawn(|| cluster.submit(&["--hold", "--wrap", "true"]));
            thread::sleep(Duration::from_millis(500));
            cluster.restart("login");
            assert_eq!(cluster.record(sbatch.join().unwrap(), "State"), "PENDING");
        });
    }
    assert_eq!(cluster.run("squeue", &["-h"]).lines().count(), 2);
}

#[test]
fn with_no_cluster_commands_name_the_socket() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("agent.sock");
    // If they waited for an agent, this test would never end.
    let run = |arguments: &[&str]| {
        berth().args(arguments).env("BERTH_SOCKET", &socket).env("BERTH_TIMEOUT", "99999").fails()
    };
    for error in [run(&["squeue"]), run(&["sbatch", "--wrap", "true"])] {
        assert!(error.contains("Unable to contact slurm controller"), "{error}");
        assert!(error.contains(&format!("{}: No such file", socket.display())), "{error}");
    }
    assert!(berth().arg("squeue").env("BERTH_TIMEOUT", "soon").fails().contains("BERTH_TIMEOUT"));
}
