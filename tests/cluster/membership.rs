//! Controllers come and go while the cluster works.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use berth_proto as pb;
use nix::sys::signal::Signal;

use crate::harness::{Cluster, Run, Site, controller, eventually};
use crate::{GATE, TWO_NODES};

/// Three controllers, the node n1 and the login host.
fn whole_site() -> Site {
    let site = Site::empty();
    site.init(Site::NODES, &[]);
    let controllers = format!("{},{}", site.address(2), site.address(3));
    let tokens = site.token("ctl1", &["--controller", &controllers, "--login", "login", "--compute", "n1"]);
    let hosts = [("ctl2", "controller"), ("ctl3", "controller"), ("login", "agent"), ("n1", "agent")];
    for (token, (host, daemon)) in tokens.lines().zip(hosts) {
        site.admit(host, token, daemon);
    }
    site.await_members("1 2 3");
    site
}

/// Stops the load however the test ends.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn all_three_controllers_are_replaced_under_load() {
    let site = whole_site();
    site.start("ctl2", "agent");
    site.admit("idle", &site.token("ctl2", &["--login", "idle"]), "agent");
    site.admit("n2", &site.token("ctl2", &["--compute", "n2"]), "agent");
    let long = site.submit(&["--wrap", &format!("echo ran >> long; {GATE}")]);
    site.await_state(long, "RUNNING");
    let stop = AtomicBool::new(false);
    let jobs = thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut jobs = Vec::new();
            while !stop.load(SeqCst) {
                let job = site.submit(&["-o", "/dev/null", "--wrap", "echo $SLURM_JOB_ID >> runs"]);
                assert_eq!(
                    site.run("squeue", &["-h", "-t", "all", "-j", &job.to_string(), "-o", "%i"]).trim(),
                    job.to_string()
                );
                jobs.push(job);
            }
            jobs
        });
        let stopper = Stop(&stop);
        for (old, members) in [(1, "2 3 4"), (2, "3 4 5"), (3, "4 5 6")] {
            let new = old + 3;
            site.admit(
                &format!("ctl{new}"),
                &site.token("login", &["--controller", &site.address(new)]),
                "controller",
            );
            site.await_members(&format!("{old} {members}"));
            // The hardest to remove is the leader.
            site.on("login").args(["transfer-leader", &old.to_string()]).succeeds();
            site.on("login").args(["remove", &site.address(old)]).succeeds();
            assert!(site.end(&format!("ctl{old}"), "controller", None));
            site.await_members(members);
        }
        drop(stopper);
        load.join().unwrap()
    });

    for host in ["login", "n1", "idle"] {
        site.end(host, "agent", Some(Signal::SIGKILL));
        site.start(host, "agent");
        site.command_on(host, "sinfo").succeeds();
    }
    site.write("gate", "");
    site.await_empty_queue();
    assert_eq!((site.read("long").as_str(), site.record(long, "State").as_str()), ("ran\n", "COMPLETED"));
    let mut runs: Vec<u64> = site.read("runs").lines().map(|id| id.parse().unwrap()).collect();
    runs.sort_unstable();
    assert!(!jobs.is_empty() && runs == jobs);
    assert_eq!(site.run("sacct", &["-nXP", "-o", "State"]), "COMPLETED\n".repeat(jobs.len() + 1));
    println!("{} jobs were submitted meanwhile", jobs.len());
    // The authority's key has come along.
    site.admit("late", &site.token("login", &["--login", "late"]), "agent");
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Where the log holds the job that was submitted with this name.
fn offset_of(log: &[u8], name: &str) -> usize {
    log.windows(name.len()).position(|window| window == name.as_bytes()).unwrap()
}

#[test]
fn a_damaged_replica_stays_out_until_it_is_rebuilt_from_its_peers() {
    let site = whole_site();
    type Damage = fn(&Path, &str);
    let damages: [(u64, Damage, &str); 4] = [
        (1, |state, _| fs::remove_dir_all(state).unwrap(), "controller 1 has lost its data"),
        (
            2,
            |state, job| edit(&state.join("log/db"), |log| log.truncate(offset_of(log, job))),
            "state/log is ",
        ),
        (
            3,
            |state, job| {
                edit(&state.join("log/db"), |log| {
                    let at = offset_of(log, job);
                    log[at..at + job.len()].fill(0);
                })
            },
            "state/log is ",
        ),
        (1, |state, _| fs::remove_file(state.join("mark")).unwrap(), "its mark is missing"),
    ];
    let mut ids = [1, 2, 3];
    let members = |mut ids: [u64; 3]| {
        ids.sort_unstable();
        ids.map(|id| id.to_string()).join(" ")
    };
    let agrees = |id: u64| {
        let status = site.status();
        let all = status["controllers"].as_array().unwrap();
        all.iter().any(|own| own["id"] == id) && all.iter().all(|own| own["applied"] == all[0]["applied"])
    };
    for (new, (n, damage, cause)) in (4..).zip(damages) {
        let (host, job, old) = (format!("ctl{n}"), format!("acknowledged-before-{new}"), ids[n as usize - 1]);
        let state = site.host(&host).join("controller/state");
        site.await_state(site.submit(&["-J", &job, "--wrap", "true"]), "COMPLETED");
        eventually("all have applied it", || agrees(old));
        site.end(&host, "controller", Some(Signal::SIGTERM));
        if new == 5 {
            // A tail that was never acknowledged is only dropped.
            edit(&state.join("log/db"), |log| log.extend(b"torn".repeat(100)));
            site.start(&host, "controller");
            site.await_members(&members(ids));
            site.end(&host, "controller", Some(Signal::SIGTERM));
        }
        damage(&state, &job);
        for _ in 0..2 {
            let error = site.daemon(&host, "controller").fails();
            assert!(error.contains(cause), "{error}");
        }
        let healthy = ids[n as usize % 3].to_string();
        assert!(site.on("login").args(["remove", &healthy]).fails().contains("would lose the quorum"));

        site.on("login").args(["remove", &old.to_string()]).succeeds();
        site.join(&host, &site.token("login", &["--controller", &site.address(n)]))
            .arg("--replace")
            .succeeds();
        site.start(&host, "controller");
        ids[n as usize - 1] = new;
        site.await_members(&members(ids));
    }
    // Every controller has been rebuilt, so whichever answers has the history from its peers.
    for _ in 0..3 {
        assert_eq!(site.run("sacct", &["-nXP", "-o", "State"]), "COMPLETED\n".repeat(4));
    }
}

#[test]
fn a_cluster_on_one_machine_changes_its_members_and_goes_down_and_up() {
    let cluster = Cluster::start_with(TWO_NODES, &["--controllers", "1", "--emulate"]);
    // So that newcomers need a snapshot.
    cluster.terminate("controller-1");
    cluster.add_setting("controller-1", "snapshot_entries = 4");
    cluster.up();
    let admin = |arguments: &[&str]| {
        let mut command = cluster.command("berth");
        command.arg("cluster").args(arguments);
        command
    };
    let first = cluster.status()["controllers"][0]["address"].as_str().unwrap().to_owned();
    let add = |role, port| {
        let token = admin(&["add", role, &format!("{}:{port}", pb::host_of(&first))]).succeeds();
        admin(&["join", token.trim(), "--dir"]).arg(cluster.dir()).succeeds();
    };
    (0..6).for_each(|_| drop(cluster.run("sbatch", &["--wait", "--wrap", "true"])));
    assert!(admin(&["remove", "1"]).fails().contains("the last voting controller"));
    assert!(admin(&["add", "--controller", &first]).fails().contains("remove it first"));
    add("--replica", 17902);
    add("--controller", 17903);
    cluster.await_members("1 2:unreachable 3:unreachable");
    assert!(admin(&["transfer-leader", "3"]).fails().contains("has yet to catch up"));
    assert!(admin(&["remove", "1"]).fails().contains("the last voting controller"));
    cluster.up();
    cluster.await_members("1 2:replica 3");
    let has_key = |id| cluster.dir().join(controller(id)).join("identity/ca.key").exists();
    assert_eq!([1, 2, 3].map(has_key), [true, false, true]);
    assert!(admin(&["transfer-leader", "2"]).fails().contains("no voting controller 2"));

    let served = || cluster.status()["controllers"][1]["reads_served"].as_u64().unwrap();
    let before = served();
    eventually("the replica has served some reads", || {
        let job = cluster.submit(&["--hold", "--wrap", "true"]).to_string();
        assert_eq!(cluster.run("squeue", &["-h", "-j", &job, "-o", "%i"]).trim(), job);
        served() > before + 2
    });
    cluster.pause("controller-2");
    cluster.submit(&["--wrap", "true"]);
    cluster.resume("controller-2");

    admin(&["transfer-leader"]).succeeds();
    assert_eq!(cluster.leader(), 3);
    let pid = cluster.pid("controller-1");
    admin(&["remove", "1"]).succeeds();
    eventually("the removed controller stops", || !Cluster::is_alive(pid));
    cluster.down();
    cluster.up();
    cluster.await_members("2:replica 3");
    assert!(!cluster.dir().join("pid/controller-1").exists());
    assert_eq!(cluster.record(1, "State"), "COMPLETED");
    assert!(!has_key(1));

    // One that was down when it was removed learns of it when it starts.
    cluster.kill("controller-2");
    admin(&["remove", "2"]).succeeds();
    let mut late = cluster.command("timeout");
    late.args(["90", "berth"]);
    let late =
        late.args(["controller", "--config"]).arg(cluster.settings_path("controller-2")).output().unwrap();
    assert!(late.status.success() && String::from_utf8_lossy(&late.stderr).contains("has been removed"));
    cluster.run("sbatch", &["--wait", "--wrap", "true"]);
    assert!(cluster.run("berth", &["audit"]).contains("roster"));
}

#[test]
fn the_last_of_the_first_controllers_is_forgotten_though_every_daemon_lists_it() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    cluster.run("berth", &["cluster", "remove", "3"]);
    cluster.await_members("1 2");
    cluster.down();
    cluster.up();
    cluster.await_members("1 2");
}
