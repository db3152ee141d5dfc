//! Backups under load, and the two ways back from a disaster.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread;

use berth_state::SKIPPED_JOB_IDS;
use nix::unistd::geteuid;

use crate::harness::{Cluster, Run, Site, berth, controller, eventually, skip};
use crate::{GATE, TWO_NODES};

fn restore(site: &Site, file: &Path) -> Command {
    let mut command = site.on("ctl1");
    command.arg("restore").arg(file).args(["--address", &site.address(1), "--dir"]).arg(site.host("ctl1"));
    command
}

fn damage_is_refused(cluster: &Cluster, site: &Site) {
    let whole = fs::read(cluster.work_dir().join("copy")).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    let end = whole.len();
    for bytes in [
        flipped(40),
        flipped(end - 60),
        flipped(end - 1),
        whole[..end - 44].into(),
        [&whole[..], b"\n"].concat(),
    ] {
        cluster.write("bad", bytes);
        let error = cluster.command("berth").args(["cluster", "backup", "--check", "bad"]).fails();
        assert!(error.contains("bad is damaged"), "{error}");
    }
    assert!(restore(site, &cluster.work_dir().join("bad")).fails().contains("bad is damaged"));
    assert!(restore(site, &cluster.work_dir().join("slurm.conf")).fails().contains("is not a backup"));
}

/// Returns the jobs that had been acknowledged before the backup began.
fn back_up_under_load(cluster: &Cluster) -> Vec<u64> {
    let submit = || cluster.submit(&["-o", "/dev/null", "--wrap", "true"]);
    let earlier = (0..10).map(|_| submit()).collect();
    thread::scope(|scope| {
        let backup = scope.spawn(|| cluster.run("berth", &["cluster", "backup", "copy"]));
        while !backup.is_finished() {
            submit();
        }
    });
    assert_eq!(cluster.work_dir().join("copy").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(cluster.command("berth").args(["cluster", "backup", "copy"]).fails().contains("exists"));
    if geteuid().is_root() {
        let error = cluster.command("berth").args(["cluster", "backup", "theirs"]).uid(1).gid(1).fails();
        assert!(
            error.contains("only an administrator") && !cluster.work_dir().join("theirs").exists(),
            "{error}"
        );
    } else {
        skip("a backup by another user", "needs root");
    }
    earlier
}

#[test]
fn a_backup_taken_under_load_makes_a_new_cluster_with_its_jobs_held() {
    // Nodes that join a site must have what the configuration says.
    let cluster =
        Cluster::start(&TWO_NODES.replace("n[1-2]", "n[1-4]").replace("CPUs=16 RealMemory=16000", "CPUs=1"));
    cluster.sh("sacctmgr -i add account science Fairshare=7; berth token create --name before");
    let ended = cluster.submit(&["-W", "--wrap", "srun true"]);
    let running = cluster.submit(&["-N2", "--wrap", &format!("echo ran >>runs; srun sh -c '{GATE}'")]);
    let once = cluster.submit(&["--no-requeue", "--wrap", GATE]);
    let on_hold = cluster.submit(&["-H", "--wrap", "true"]);
    let array = cluster.submit(&["-d", &format!("afterany:{running}"), "-a", "1-5", "--wrap", "true"]);
    cluster.sh(&format!("scontrol hold {array}_3"));
    eventually("the step runs", || cluster.sh("squeue -hs -o %i").contains(&format!("{running}.0")));
    let earlier = back_up_under_load(&cluster);
    let later = cluster.submit(&["-H", "--wrap", "true"]);
    let history =
        format!("sacct -nP -j {ended} -o JobID,State,Start,End,NodeList; sacctmgr -nP show associations");
    let before = cluster.sh(&history);
    assert!(cluster.sh("berth token list --all").contains("before"));
    cluster.down();

    let site = Site::empty();
    damage_is_refused(&cluster, &site);
    let from = |first: u64| {
        let mut command = restore(&site, &cluster.work_dir().join("copy"));
        command.arg(format!("--first-job-id={first}"));
        command
    };
    assert!(from(SKIPPED_JOB_IDS).fails().contains("the first job id must be at least 1000"));
    assert!(from(3 * SKIPPED_JOB_IDS).succeeds().contains("The first new job id is 30000000."));
    ["controller", "agent"].into_iter().for_each(|daemon| site.start("ctl1", daemon));
    let sh = |script: &str| {
        cluster
            .command("sh")
            .args(["-ec", script])
            .env("BERTH_SOCKET", site.host("ctl1/agent.sock"))
            .succeeds()
    };
    assert_eq!(sh(&history), before);
    assert!(!sh("berth token list --all").contains("before"));
    let states = |job: u64| sh(&format!("sacct -nXPD -j {job} -o State"));
    assert!(earlier.iter().all(|&job| !states(job).is_empty()) && states(later).is_empty());
    assert_eq!(states(once), "NODE_FAIL\n");
    assert_eq!(sh("squeue -h -o '%T %r' | sort -u"), "PENDING JobHeldAdmin\n");

    for node in ["n1", "n2"] {
        site.admit(node, &site.token("ctl1", &["--compute", node]), "agent");
    }
    let fresh: u64 = sh("sbatch --parsable -W -N2 --wrap true").trim().parse().unwrap();
    assert_eq!(fresh, 3 * SKIPPED_JOB_IDS);
    assert_eq!(cluster.read("runs"), "ran\n");
    cluster.write("gate", "");
    sh(&format!("xargs scontrol release <{}", site.host("ctl1/controller/held-jobs").display()));
    eventually("only what was held before is left", || {
        sh("squeue -h -o %i | sort -n") == format!("{on_hold}\n{array}_3\n")
    });
    assert_eq!(states(running), "NODE_FAIL\nCOMPLETED\n");
    assert_eq!(cluster.read("runs"), "ran\nran\n");
}

#[test]
fn one_survivor_carries_on_with_the_running_jobs_and_starts_none_twice() {
    let cluster = Cluster::start(TWO_NODES);
    let survivor = controller(cluster.leader());
    let lost: Vec<_> = (1..=3).map(controller).filter(|name| *name != survivor).collect();
    let ended = cluster.submit(&["-W", "--wrap", "true"]);
    let running = cluster.submit(&["-N2", "--wrap", &format!("srun sh -c 'echo ran >>runs; {GATE}'")]);
    let missed = cluster.submit(&["--wrap", "echo ran >>missed; until [ -e early ]; do sleep 0.1; done"]);
    let waiting = cluster.submit(&["-d", &format!("afterany:{running}"), "--wrap", "true"]);
    let late = cluster.submit(&["-H", "--wrap", &format!("echo ran >>late; {GATE}")]);
    eventually("the jobs run", || cluster.read("runs") == "ran\nran\n" && cluster.read("missed") == "ran\n");
    let recover = || {
        let mut command = berth();
        command.args(["cluster", "recover", "--config"]).arg(cluster.settings_path(&survivor));
        command
    };
    assert!(recover().arg("--others-are-lost").fails().contains("is in use"));

    // The survivor misses the end of one job, the start of another, and the submission of a third.
    cluster.kill(&survivor);
    cluster.write("early", "");
    cluster.await_state(missed, "COMPLETED");
    cluster.sh(&format!("scontrol release {late}"));
    eventually("the late job runs", || cluster.read("late") == "ran\n");
    let unknown = cluster.submit(&["-W", "-N2", "--wrap", "true"]);
    lost.iter().for_each(|name| cluster.kill(name));
    assert!(recover().succeeds().contains("Nothing was changed"));
    assert!(recover().arg("--first-job-id=9").fails().contains("needs --others-are-lost"));
    assert!(recover().args(["--others-are-lost", "--first-job-id=9"]).fails().contains("must be at least"));
    recover().arg("--others-are-lost").succeeds();
    cluster.restart(&survivor);
    cluster.sh(&format!("scontrol release {late}"));
    eventually("the late job runs anew", || cluster.read("late") == "ran\nran\n");

    assert!(cluster.submit(&["-W", "-N2", "--wrap", "true"]) > unknown + SKIPPED_JOB_IDS / 2);
    assert_eq!([ended, running].map(|job| cluster.record(job, "State")), ["COMPLETED", "RUNNING"]);
    assert_eq!(
        cluster.sh("squeue -h -t PD -S i -o '%i %r'"),
        format!("{missed} JobHeldAdmin\n{waiting} JobHeldAdmin\n")
    );
    // A lost controller that does come back is turned away, and a new one is taken in.
    cluster.restart(&lost[0]);
    eventually("the lost controller has been told", || cluster.log(&lost[0]).contains("removed"));
    let spare = Site::empty();
    let token = cluster.run("berth", &["cluster", "add", "--controller", &spare.address(1)]);
    spare.admit("ctl1", token.trim(), "controller");
    eventually("the new controller votes", || cluster.status()["controllers"][1]["role"] == "follower");

    cluster.sh(&format!("scancel {missed}; scontrol release {waiting}; touch gate"));
    cluster.await_state(waiting, "COMPLETED");
    cluster.await_state(late, "COMPLETED");
    assert_eq!(cluster.sh(&format!("sacct -nXPD -j {running},{late} -o State")), "COMPLETED\nCOMPLETED\n");
    assert_eq!([cluster.read("runs"), cluster.read("missed")], ["ran\nran\n", "ran\n"]);
}
