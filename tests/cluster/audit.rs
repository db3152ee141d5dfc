//! `berth audit`.

use std::os::unix::process::CommandExt;

use nix::unistd::{User, geteuid};
use serde_json::{Value, json};

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, skip};

/// Without the links that `berth up` makes.
fn trail(cluster: &Cluster, options: &str) -> Vec<Value> {
    let text = cluster.sh(&format!("berth audit --json {options}"));
    let records = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.filter(|record| record["action"] != "token").collect()
}

fn summary(cluster: &Cluster, options: &str) -> Vec<String> {
    let words = |record: &Value| ["action", "outcome"].map(|key| record[key].as_str().unwrap()).join(" ");
    trail(cluster, options).iter().map(words).collect()
}

#[test]
fn the_trail_has_administration_and_acts_on_others_jobs_and_survives_a_crash() {
    let cluster = Cluster::start_with(TWO_NODES, &["--controllers", "1", "--emulate"]);
    cluster.sh(r#"j=$(sbatch --parsable -H --wrap=:); scontrol update JobId=$j Name=mine; scancel $j
        scontrol update NodeName=n1 State=DRAIN Reason="$(printf 'fan\033[2J')"
        sacctmgr -i add account physics
        ! scontrol update PartitionName=nowhere State=DOWN 2>/dev/null"#);
    cluster.kill("controller-1");
    cluster.up();
    assert_eq!(summary(&cluster, ""), ["update_nodes done", "manage done", "update_partition refused"]);
    let records = trail(&cluster, "--since now-1hours --until now+1hours");
    assert_eq!(records[0]["details"], json!({ "nodes": ["n1"], "action": "drain", "reason": "fan\x1b[2J" }));
    assert_eq!(records[0]["uid"], geteuid().as_raw());
    assert_eq!(records[1]["details"]["selection"]["accounts"], json!(["physics"]));
    let text = cluster.run("berth", &["audit"]);
    assert!(!text.contains('\x1b') && text.contains("there is no partition nowhere"), "{text}");
    for nothing in ["--since now+1hours", "--until now-1hours", "--user 54321", "--job 1"] {
        assert_eq!(summary(&cluster, nothing), [""; 0], "{nothing}");
    }
    assert!(cluster.command("berth").args(["audit", "--since", "soon"]).fails().contains("not a date"));

    let secret = cluster.run("berth", &["token", "create", "--name", "portal"]);
    let made: Value = serde_json::from_str(&cluster.sh("berth audit --json | tail -n 1")).unwrap();
    assert_eq!(made["details"]["create"]["name"], "portal");
    assert!(
        made["details"]["create"]["digest"].is_null() && !made.to_string().contains(secret.trim()),
        "{made}"
    );

    let (true, Ok(Some(user))) = (geteuid().is_root(), User::from_name("daemon")) else {
        return skip("the audit of other users' jobs", "it needs root, and the user daemon");
    };
    let as_user = |script: &str| {
        let mut command = cluster.command("sh");
        command.args(["-ec", script]).uid(user.uid.as_raw()).gid(user.gid.as_raw());
        command
    };
    let theirs: u64 = as_user("sbatch --parsable -H -a1-3 --wrap=:").succeeds().trim().parse().unwrap();
    let roots = cluster.submit(&["-H", "--wrap=:"]);
    as_user(&format!("scancel {roots}")).fails();
    cluster.sh(&format!("scontrol update JobId={theirs}_2 Name=other; scancel -u daemon"));
    assert_eq!(summary(&cluster, &format!("--job {theirs}")), ["update_jobs done", "cancel done"]);
    assert_eq!(trail(&cluster, "--owner daemon"), trail(&cluster, &format!("--job {theirs}")));
    assert_eq!(summary(&cluster, &format!("--user daemon --job {roots}")), ["cancel refused"]);

    assert!(as_user("berth audit").fails().contains("only an operator may read the audit trail"));
    cluster.sh("sacctmgr -i add user daemon account=physics adminlevel=operator");
    assert_eq!(as_user("berth audit").succeeds(), cluster.run("berth", &["audit"]));
}
