//! B8: hosts whose clocks are hours off.

use serde_json::Value;

use crate::harness::{Cluster, Run, Shim, controller, eventually};
use crate::{GATE, TWO_NODES};

const HOUR_S: i64 = 3600;

fn is_about(skew: &Value, hours: i64) -> bool {
    skew.as_i64().is_some_and(|seconds| seconds.abs_diff(hours * HOUR_S) < 60)
}

#[test]
fn clocks_that_are_hours_off_are_reported_and_end_no_job_early() {
    let cluster = Cluster::start(TWO_NODES);
    let [head, node, login] = ["controller-1", "agent-n1", "login"].map(|daemon| {
        let shim = Shim::new(&cluster, daemon);
        cluster.terminate(daemon);
        cluster.restart_with(daemon, |command| command.envs(shim.environment()));
        shim
    });
    cluster.make_leader(1);
    let long = cluster.submit(&["-wn1", "-t30", "--wrap", GATE]);
    cluster.await_state(long, "RUNNING");

    let mut jobs = vec![long];
    for hours in [5, -7] {
        [&head, &login].iter().for_each(|host| host.shift_clock(hours * HOUR_S));
        node.shift_clock(-hours * HOUR_S);
        eventually("the skews are reported", || {
            let status = cluster.status();
            is_about(&status["controllers"][0]["clock_skew_s"], hours)
                && status["controllers"][1]["clock_skew_s"] == 0
                && is_about(&status["clocks"]["node_skew_s"]["n1"], -hours)
                && is_about(&status["clocks"]["host_skew_s"], hours)
        });
        let mut sbatch = cluster.command("sbatch");
        sbatch.args(["--parsable", "--wait", "-wn1", "-t30", "--wrap=true"]).envs(login.environment());
        jobs.push(sbatch.succeeds().trim().parse().unwrap());
        assert_eq!(cluster.record(long, "State"), "RUNNING");
    }
    eventually("the table names them", || {
        let table = cluster.run("berth", &["cluster", "status"]);
        ["controller 1", "node n1", "this host"]
            .iter()
            .all(|host| table.contains(&format!("clock of {host} is")))
    });

    // The host starts again, and leads again, with its clock wrong from the first moment.
    head.shift_clock(9 * HOUR_S);
    login.shift_clock(0);
    cluster.kill(&controller(1));
    cluster.restart_with(&controller(1), |command| command.envs(head.environment()));
    cluster.make_leader(1);
    cluster.write("gate", "");
    cluster.await_state(long, "COMPLETED");
    let now = jiff::Timestamp::now().as_second();
    for job in jobs {
        let script = format!("SLURM_TIME_FORMAT=%s sacct -nXP -j {job} -o Submit,Start,End,ElapsedRaw");
        let times: Vec<i64> =
            cluster.sh(&script).trim().split('|').map(|time| time.parse().unwrap()).collect();
        assert!(
            [now - 1800, times[0], times[1], times[2], now + 60].is_sorted(),
            "job {job}: {times:?} at {now}"
        );
        assert!((0..1800).contains(&times[3]), "job {job}: {times:?}");
    }

    [head, node, login].iter().for_each(|host| host.shift_clock(0));
    eventually("the reports end", || !cluster.run("berth", &["cluster", "status"]).contains("clock"));
}
