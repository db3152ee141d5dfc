//! `history_retention`: every replica forgets the same jobs, and none forgets the audit trail.

use crate::harness::{Cluster, Run, controller, eventually};

const SITE: &str = r#"history_retention = "3s"
keep_finished_jobs = "0s"
[[nodes]]
names = "n1"
cpus = 4
memory = "4G"
detect = false
"#;
const LISTING: &str = "sacct -nXPD -Snow-1days -o JobID,State,End; berth audit";

#[test]
fn old_jobs_leave_every_replica_alike_and_cannot_be_depended_on() {
    let cluster = Cluster::unstarted("cluster");
    cluster.up_command().arg("--config").arg(cluster.write("site.toml", SITE)).succeeds();
    cluster.down();
    (1..=3).for_each(|id| cluster.add_setting(&controller(id), "snapshot_entries = 5"));
    cluster.up();
    let absent = cluster.leader() % 3 + 1;
    cluster.kill(&controller(absent));

    cluster.sh("scontrol update NodeName=n1 State=DRAIN Reason=memorable");
    let (old, array) = (cluster.submit(&["--wrap=:"]), cluster.submit(&["-a1-2", "--wrap=:"]));
    cluster.sh(&format!("scancel {old} {array}_1; scontrol update NodeName=n1 State=RESUME"));
    // The state's time, which retention goes by, moves with each command.
    let pass_time = || cluster.sh("scancel $(sbatch --parsable -H --wrap=:)");
    for gone in [old, array] {
        eventually("the job has left the history", || {
            pass_time();
            cluster.record(gone, "State").is_empty()
        });
        let refusal = cluster.command("sbatch").args([&format!("-dafterany:{gone}"), "--wrap=:"]).fails();
        assert!(refusal.contains(&format!("job {gone} has been deleted from the history")), "{refusal}");
    }
    assert!(
        cluster.command("sbatch").args(["-dafterany:99999", "--wrap=:"]).fails().contains("no job 99999")
    );
    (0..6).for_each(|_| drop(pass_time()));

    cluster.up();
    let copied = format!("sending a snapshot to controller {absent}");
    eventually("a snapshot is sent", || (1..=3).any(|id| cluster.log(&controller(id)).contains(&copied)));
    (1..=3).for_each(|id| cluster.kill(&controller(id)));
    cluster.up();
    let alone = |id: u64| {
        let others = [id % 3 + 1, (id + 1) % 3 + 1].map(controller);
        others.iter().for_each(|other| cluster.pause(other));
        let script = format!("exec 2>/dev/null; {LISTING}");
        let answer = cluster.command("sh").args(["-ec", &script]).env("BERTH_STALE", "1").succeeds();
        others.iter().for_each(|other| cluster.resume(other));
        answer
    };
    eventually("all three give one answer", || {
        let expected = cluster.sh(LISTING);
        assert!(expected.contains("memorable") && !expected.starts_with(&format!("{old}|")), "{expected}");
        (1..=3).all(|id| alone(id) == expected)
    });
}
