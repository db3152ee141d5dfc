//! Data from earlier releases, and upgrades under running jobs.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs, thread};

use berth_proto::NEWEST_VERSION;
use nix::unistd::geteuid;

use crate::harness::{BERTH, Cluster, Run, controller, eventually, isolated, repository, skip};
use crate::{GATE, TWO_NODES};

/// Names a binary of the first release, for the rolling upgrade to start from.
const OLD_BINARY: &str = "UPGRADE_FROM";

fn install(cluster: &Cluster, binary: &Path) {
    let new = cluster.dir().join("bin/new");
    symlink(binary, &new).and_then(|()| fs::rename(&new, cluster.dir().join("bin/berth"))).unwrap();
}

/// Unpacks what `tests/data/make` packed, on a loopback address of its own.
fn unpack(version: u32) -> Cluster {
    let cluster = Cluster::unstarted("cluster");
    let archive = repository(&format!("tests/data/version-{version}.tar.gz"));
    let mut tar = isolated("tar");
    tar.args(["--no-same-owner", "-mxzf"])
        .arg(archive)
        .current_dir(cluster.dir().parent().unwrap())
        .succeeds();
    let settings = fs::read_to_string(cluster.settings_path("login")).unwrap();
    let old = settings.split('"').find(|word| word.starts_with("127.")).unwrap();
    let new = format!("127.{}.{}.{}:17801", fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    for daemon in ["controller-1", "login", "agent-n1", "agent-n2", "agent-g1"] {
        let path = cluster.settings_path(daemon);
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(old, &new)).unwrap();
        fs::write(cluster.dir().join(format!("log/{daemon}.log")), "").unwrap();
    }
    install(&cluster, BERTH.as_ref());
    for name in ["sacct", "sacctmgr", "scontrol", "sinfo", "squeue"] {
        symlink("berth", cluster.dir().join("bin").join(name)).unwrap();
    }
    cluster
}

#[test]
fn the_data_of_every_version_opens_whole() {
    for version in 1..=NEWEST_VERSION {
        let cluster = unpack(version);
        // Without their agents, the jobs that were running stay so.
        ["controller-1", "login"].into_iter().for_each(|daemon| cluster.restart(daemon));
        eventually("the login agent listens", || cluster.socket().exists());
        assert_eq!(cluster.sh(". ../questions"), cluster.read("../answers"), "version {version}");
        eventually("the version is the newest", || cluster.status()["version"] == NEWEST_VERSION);
        if !geteuid().is_root() {
            skip("running the stored jobs", "they are root's");
            continue;
        }
        if version > 1 {
            assert_eq!(
                cluster.sh(". ../root-questions"),
                cluster.read("../root-answers"),
                "version {version}"
            );
        }
        let audited = "scontrol update NodeName=n1 State=DRAIN Reason=audited";
        assert!(cluster.sh(&format!("{audited}; berth audit")).contains("audited"), "version {version}");
        cluster.sh("scontrol update NodeName=n1 State=UNDRAIN");
        cluster.up();
        let held = cluster.sh("squeue -h -n held -o %i").trim().parse().unwrap();
        cluster.sh(&format!("scontrol release {held}"));
        cluster.await_state(held, "FAILED");
        assert_eq!(cluster.record(held, "ExitCode"), "7:0", "its script and environment are as they were");
        assert!(cluster.submit(&["-H", "--wrap", "true"]) > held + 1);
    }
}

fn replace_daemon(cluster: &Cluster, daemon: &str) {
    cluster.terminate(daemon);
    cluster.up();
}

/// Until the last controller has been replaced, something new is refused by name and all else works.
fn roll(cluster: &Cluster, is_upgrade: bool) {
    let apply = || {
        let mut command = cluster.command("berth");
        command
            .args(["config", "apply"])
            .arg(cluster.write("new.conf", TWO_NODES.replace("KillWait=2", "KillWait=3")));
        command
    };
    for daemon in [controller(1), "login".into(), controller(2), "agent-n1".into(), controller(3)] {
        if is_upgrade {
            assert!(apply().fails().contains("which needs version 2"));
            assert_eq!(cluster.status()["version"], 1);
        }
        replace_daemon(cluster, &daemon);
    }
    eventually("the version is the newest", || cluster.status()["version"] == NEWEST_VERSION);
    apply().succeeds();
    // An agent that is still old goes on taking jobs and steps.
    cluster.submit(&["-W", "-N2", "-o", "/dev/null", "--wrap", "srun true"]);
    replace_daemon(cluster, "agent-n2");
}

#[test]
fn every_daemon_is_replaced_in_turn_under_running_jobs() {
    let old = env::var_os(OLD_BINARY);
    let cluster = Cluster::unstarted("cluster");
    let mut up = isolated(old.as_deref().unwrap_or(BERTH.as_ref()));
    up.args(["up", "--detach", "--dir"]).arg(cluster.dir()).arg("--config");
    up.arg(cluster.write("slurm.conf", TWO_NODES)).succeeds();
    let script = format!("srun sh -c 'echo started >>long; {GATE}'");
    let long = cluster.submit(&["-N2", "--no-requeue", "--wrap", &script]);
    eventually("the step runs", || cluster.read("long").lines().count() == 2);

    install(&cluster, BERTH.as_ref());
    let short = thread::scope(|scope| {
        let rolling = scope.spawn(|| roll(&cluster, old.is_some()));
        let mut jobs = Vec::new();
        while !rolling.is_finished() {
            jobs.push(cluster.submit(&["-W", "-o", "/dev/null", "--wrap", "echo $SLURM_JOB_ID >>short"]));
        }
        jobs
    });
    cluster.write("gate", "");
    cluster.await_empty_queue();
    assert_eq!(cluster.record(long, "State,ExitCode"), "COMPLETED|0:0");
    assert_eq!(cluster.read("long").lines().count(), 2);
    assert_eq!(cluster.read("short").lines().map(|id| id.parse().unwrap()).collect::<Vec<u64>>(), short);

    if let Some(old) = old {
        cluster.terminate("controller-1");
        let error =
            isolated(old).args(["controller", "--config"]).arg(cluster.settings_path("controller-1")).fails();
        assert!(error.contains("has format version 2, and this release reads only version 1"), "{error}");
    }
}
