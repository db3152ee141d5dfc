//! Controllers die, fall silent and fall behind, and no job is lost, doubled or disturbed.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Cluster, Run, controller, eventually};
use crate::{GATE, TWO_NODES};

const CONTROLLERS: [u64; 3] = [1, 2, 3];

#[test]
fn a_thousand_jobs_run_once_each_while_the_leader_is_killed_every_two_seconds() {
    const JOBS: u32 = 1000;
    const CLIENTS: u32 = 8;
    /// Spreads the submissions over six kills at least.
    const PACE: Duration = Duration::from_millis(13);
    let exit_code = |n: u32| n % 7;

    let cluster = &Cluster::start(TWO_NODES);
    let began = Instant::now();
    let submit = move |n: u32| {
        thread::sleep((PACE * n).saturating_sub(began.elapsed()));
        let script = format!("echo {n} $SLURM_JOB_ID >> ledger; sleep 0.1; exit {}", exit_code(n));
        (n, cluster.submit(&["-o", "/dev/null", "--wrap", &script]))
    };
    let jobs: BTreeMap<u32, u64> = thread::scope(|scope| {
        let share = |first| (first..JOBS).step_by(CLIENTS as usize);
        let clients: Vec<_> = (0..CLIENTS)
            .map(|first| scope.spawn(move || share(first).map(submit).collect::<Vec<_>>()))
            .collect();
        let mut last_kill = began;
        while !clients.iter().all(|client| client.is_finished()) {
            thread::sleep(Duration::from_secs(2).saturating_sub(last_kill.elapsed()));
            let leader = controller(cluster.leader());
            last_kill = Instant::now();
            cluster.kill(&leader);
            cluster.restart(&leader);
        }
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    cluster.await_empty_queue();

    assert_eq!(jobs.len(), JOBS as usize);
    let ledger = jobs.iter().map(|(n, id)| format!("{n} {id}\n")).collect::<String>();
    assert_eq!(sorted(&cluster.read("ledger")), sorted(&ledger));
    let record = |(&n, id)| match exit_code(n) {
        0 => format!("{id}|COMPLETED|0:0\n"),
        code => format!("{id}|FAILED|{code}:0\n"),
    };
    let records = cluster.run("sacct", &["-nXPD", "-Snow-1days", "-o", "JobID,State,ExitCode"]);
    assert_eq!(sorted(&records), sorted(&jobs.iter().map(record).collect::<String>()));
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn work_goes_on_while_any_one_controller_is_paused() {
    let cluster = Cluster::start(TWO_NODES);
    let long = cluster.submit(&["--wrap", &format!("echo started >> ledger; {GATE}")]);
    cluster.await_state(long, "RUNNING");
    for pause_leader in [true, false] {
        let leader = cluster.leader();
        let paused = controller(if pause_leader { leader } else { leader % 3 + 1 });
        cluster.pause(&paused);
        // Enough reads for each follower's turn to come.
        for _ in 0..3 {
            assert_eq!(cluster.run("squeue", &["-h", "-o", "%i %T"]), format!("{long} RUNNING\n"));
        }
        cluster.run("sbatch", &["--wait", "--wrap", "echo short >> ledger"]);
        cluster.resume(&paused);
    }
    cluster.write("gate", "");
    cluster.await_state(long, "COMPLETED");
    assert_eq!(sorted(&cluster.read("ledger")), ["short", "short", "started"]);
}

#[test]
fn a_waiting_sbatch_outlives_every_controller_and_its_agent() {
    let cluster = Cluster::start(TWO_NODES);
    let script = format!("echo started > ledger; {GATE}; exit 5");
    thread::scope(|scope| {
        let waiting =
            scope.spawn(|| cluster.command("sbatch").args(["-W", "--wrap", &script]).output().unwrap());
        eventually("the job runs", || !cluster.read("ledger").is_empty());
        for daemon in CONTROLLERS.map(controller).into_iter().chain(["login".into()]) {
            cluster.terminate(&daemon);
            cluster.up();
        }
        cluster.write("gate", "");
        let output = waiting.join().unwrap();
        assert_eq!((output.status.code(), output.stderr.len()), (Some(5), 0), "{output:?}");
    });
}

#[test]
fn no_node_goes_down_for_an_outage_of_all_controllers() {
    const NODE_TIMEOUT: Duration = Duration::from_secs(4);
    let cluster = Cluster::start(&format!("{TWO_NODES}SlurmdTimeout={}\n", NODE_TIMEOUT.as_secs()));
    let ends_early = cluster.submit(&[
        "-w",
        "n1",
        "--wrap",
        "echo a >> ledger; until [ -e early ]; do sleep 0.1; done; exit 4",
    ]);
    let runs_on = cluster.submit(&["-w", "n2", "--wrap", &format!("echo b >> ledger; {GATE}")]);
    eventually("both jobs run", || cluster.read("ledger").lines().count() == 2);

    CONTROLLERS.into_iter().for_each(|id| cluster.kill(&controller(id)));
    cluster.write("early", "");
    thread::sleep(3 * NODE_TIMEOUT);
    cluster.up();
    cluster.await_state(ends_early, "FAILED");
    thread::sleep(NODE_TIMEOUT + Duration::from_secs(1));

    assert_eq!(cluster.run("sinfo", &["-h", "-R"]), "");
    let attempts = cluster.run("sacct", &["-nXPD", "-Snow-1days", "-o", "JobID,State,ExitCode"]);
    assert_eq!(attempts, format!("{ends_early}|FAILED|4:0\n{runs_on}|RUNNING|0:0\n"));
    assert_eq!(sorted(&cluster.read("ledger")), ["a", "b"]);
}

#[test]
fn a_follower_that_missed_two_snapshots_ends_up_with_the_same_queue_and_history() {
    let cluster = Cluster::start(&format!("{TWO_NODES}MinJobAge=1\n"));
    let restart_all = || {
        CONTROLLERS.into_iter().for_each(|id| cluster.kill(&controller(id)));
        cluster.up();
    };
    CONTROLLERS.into_iter().for_each(|id| cluster.add_setting(&controller(id), "snapshot_entries = 10"));
    restart_all();
    cluster.run("sbatch", &["--wait", "--wrap", "true"]);

    let absent = controller(cluster.leader() % 3 + 1);
    cluster.kill(&absent);
    let mut last = 0;
    for n in 0..40 {
        cluster.submit(&["--hold", "-J", &format!("held{n}"), "--wrap", "true"]);
        last = cluster.submit(&["-o", "/dev/null", "--wrap", &format!("exit {n}")]);
    }
    let queue_length = || cluster.run("squeue", &["-h", "-t", "all", "-o", "%i"]).lines().count();
    eventually("only the history knows the finished jobs", || queue_length() == 40);
    cluster.up();
    let caught_up = || {
        let status = cluster.status();
        let applied = [0, 1, 2].map(|place| status["controllers"][place]["applied"].as_u64().unwrap());
        applied[0] > 0 && applied == [applied[0]; 3]
    };
    eventually("the follower has caught up", caught_up);
    let logs = CONTROLLERS.map(|id| cluster.log(&controller(id))).concat();
    assert!(logs.contains(&format!("sending a snapshot to {}", absent.replace('-', " "))), "{logs}");

    let listing = "squeue -h -t all -o '%i %j %T %V'; sacct -nXPD -Snow-1days -o JobID,State,ExitCode,Start,End,NodeList";
    let before = cluster.sh(listing);
    assert_eq!(before.lines().count(), 40 + 41);
    restart_all();
    eventually("all have replayed their logs", caught_up);
    for id in CONTROLLERS {
        // With the others paused, only this replica can answer.
        let others = [id % 3 + 1, (id + 1) % 3 + 1].map(controller);
        others.iter().for_each(|other| cluster.pause(other));
        let alone = cluster
            .command("sh")
            .args(["-ec", &format!("exec 2>/dev/null; {listing}")])
            .env("BERTH_STALE", "1")
            .succeeds();
        assert_eq!(alone, before, "on controller {id}");
        others.iter().for_each(|other| cluster.resume(other));
    }
    assert!(cluster.submit(&["--wrap", "true"]) > last);
}
