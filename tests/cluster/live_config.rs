//! `berth config` on a cluster that is running jobs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::geteuid;

use crate::GATE;
use crate::harness::{Cluster, Run, eventually, skip};

const FIRST: &str = r#"licenses = ["solver:2"]
default_memory_per_cpu = "100M"

[[nodes]]
names = "n[1-2]"
cpus = 2
memory = "1G"

[[partitions]]
name = "main"
default = true
"#;

fn config(cluster: &Cluster, verb: &str, text: &str) -> Command {
    cluster.write("next.toml", text);
    let mut command = cluster.command("berth");
    command.args(["config", verb, "next.toml"]);
    command
}

#[track_caller]
fn assert_refused(cluster: &Cluster, text: &str, cause: &str) {
    let before = cluster.run("berth", &["config", "show"]);
    let error = config(cluster, "apply", text).fails();
    assert!(error.contains(cause), "{error}");
    assert_eq!(cluster.run("berth", &["config", "show"]), before);
}

fn a_typo_is_refused_whole_with_its_line_and_a_suggestion(cluster: &Cluster) {
    let typo = FIRST.replace("solver:2", "solver:9").replace("cpus = 2", "cpu = 2");
    let cause = "next.toml:6: unknown key 'cpu' (did you mean cpus?)";
    assert!(config(cluster, "check", &typo).fails().ends_with(cause));
    assert_refused(cluster, &typo, cause);
    assert_refused(cluster, &format!("name = \"other\"\n{FIRST}"), "cannot be renamed other");
}

fn diff_shows_live_changes_and_apply_undoes_them(cluster: &Cluster) {
    assert_eq!(config(cluster, "diff", FIRST).succeeds(), "");
    cluster.sh("scontrol update PartitionName=main MaxTime=60");
    assert_eq!(
        config(cluster, "diff", FIRST).succeeds(),
        "~ partition main: max_time \"1h\" -> \"unlimited\"\n"
    );
    assert_eq!(config(cluster, "diff", &cluster.run("berth", &["config", "show"])).succeeds(), "");
    config(cluster, "apply", FIRST).succeeds();
    assert_eq!(cluster.sh("sinfo -h -o %l"), "infinite\n");
}

fn only_administrators_may(cluster: &Cluster, text: &str) {
    if !geteuid().is_root() {
        return skip("the configuration as another user", "needs root");
    }
    for verb in ["diff", "apply"] {
        assert!(config(cluster, verb, text).uid(1).gid(1).fails().contains("only an administrator"));
    }
}

#[test]
fn nodes_partitions_and_settings_change_under_running_jobs() {
    let cluster = Cluster::start_toml(FIRST);
    let pids = || ["controller-1", "login", "agent-n2"].map(|daemon| cluster.pid(daemon));
    let before = pids();
    let past = cluster.submit(&["-W", "-w", "n1", "--wrap", "true"]);
    let running = cluster.submit(&["-w", "n2", "-L", "solver:2", "--wrap", GATE]);
    let bound = cluster.submit(&["-w", "n1", "-L", "solver", "--wrap", "true"]);
    let waiting = cluster.submit(&["-x", "n1", "-L", "solver", "--wrap", "true"]);
    cluster.await_state(running, "RUNNING");

    a_typo_is_refused_whole_with_its_line_and_a_suggestion(&cluster);
    diff_shows_live_changes_and_apply_undoes_them(&cluster);
    let runs = format!("but job {running} runs on it");
    assert_refused(&cluster, &FIRST.replace("n[1-2]", "n1"), &format!("node n2 would be removed, {runs}"));
    assert_refused(&cluster, &FIRST.replace("cpus = 2", "cpus = 4"), &runs);
    assert_refused(&cluster, &FIRST.replace("solver:2", "solver:1"), "hold 2 of licence solver");
    assert_refused(&cluster, &FIRST.replace("main", "other"), "partition main would be removed");

    let prolog = cluster.write(
        "prolog",
        format!("#!/bin/sh\necho $SLURM_JOB_ID >>{}/prologs\n", cluster.work_dir().display()),
    );
    fs::set_permissions(&prolog, Permissions::from_mode(0o755)).unwrap();
    let rest = FIRST.replace("solver:2", "solver:3").replace("n[1-2]", "n[2-3]");
    let second = format!("prolog = {prolog:?}\n{rest}\n[[partitions]]\nname = \"new\"\nnodes = \"n3\"\n");
    only_administrators_may(&cluster, &second);
    let changes = format!(
        "~ licenses \"solver:2\" -> \"solver:3\"\n~ prolog \"\" -> {prolog:?}\n+ nodes n3\n- nodes n1\n\
         ~ partition main: nodes \"n[1-2]\" -> \"n[2-3]\"\n+ partition new: nodes n3\n"
    );
    let held = "1 pending job that could no longer run.";
    assert_eq!(config(&cluster, "diff", &second).succeeds(), format!("{changes}This would hold {held}\n"));
    assert!(config(&cluster, "apply", &second).succeeds().starts_with(&format!("{changes}Held {held}\n")));

    cluster.await_state(waiting, "COMPLETED");
    assert_eq!(cluster.read("prologs"), format!("{waiting}\n"));
    assert_eq!(cluster.sh(&format!("squeue -h -j {bound} -o %r")), "JobHeldAdmin\n");
    let removed = cluster.pid("agent-n1");
    cluster.up_command().arg("--config").arg(cluster.work_dir().join("next.toml")).succeeds();
    eventually("the removed node's agent has stopped", || !Cluster::is_alive(removed));
    let added = cluster.submit(&["-W", "-p", "new", "--wrap", "true"]);
    assert_eq!(cluster.record(added, "NodeList"), "n3");
    assert_eq!(cluster.sh("sacct -nXP -N n1 -o JobID,NodeList"), format!("{past}|n1\n"));
    assert_eq!(cluster.sh("scontrol -o show nodes | cut -d' ' -f1"), "NodeName=n2\nNodeName=n3\n");
    assert_eq!(pids(), before);

    // The change is in the log like any other, and a node that comes back is the one that it was.
    cluster.kill("controller-1");
    cluster.up();
    assert_eq!(config(&cluster, "diff", &second).succeeds(), "");
    config(&cluster, "apply", &FIRST.replace("solver:2", "solver:3")).succeeds();
    cluster.up();
    cluster.sh(&format!("scontrol release {bound}"));
    cluster.write("gate", "");
    cluster.await_empty_queue();
    assert_eq!(cluster.sh("sacct -nXP -N n1 -o JobID | sort -n"), format!("{past}\n{bound}\n"));
    assert_eq!(cluster.record(added, "Partition,NodeList"), "new|n3");
    assert_eq!(cluster.sh(&format!("sacct -nXPD -j {running} -o State")), "COMPLETED\n");
}
