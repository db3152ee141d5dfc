//! Hooks, and nodes that find themselves unwell.

use std::fs;
use std::path::Path;

use nix::sys::sysinfo::sysinfo;
use nix::unistd::Pid;

use crate::GATE;
use crate::harness::{Cluster, eventually, skip};

const NODES: &str = "[[nodes]]\nnames = 'n[1-2]'\ncpus = 4\nmemory = '4G'\n";

/// A cluster whose settings name these hooks, which run in its work directory.
pub fn with_hooks(settings: &str, hooks: &[(&str, &str)]) -> Cluster {
    let cluster = Cluster::unstarted("cluster");
    let mut site = format!("kill_wait = '1s'\n{settings}\n");
    for (key, body) in hooks {
        let path = cluster.write(key, format!("#!/bin/sh\ncd {}\n{body}\n", cluster.work_dir().display()));
        cluster.run("chmod", &["755", key]);
        site += &format!("{key} = {path:?}\n");
    }
    cluster.up_toml(&(site + NODES));
    cluster
}

fn condition(cluster: &Cluster, node: &str) -> String {
    cluster.run("sinfo", &["-h", "-n", node, "-o", "%T: %E"]).trim_end().into()
}

#[track_caller]
fn await_condition(cluster: &Cluster, node: &str, start: &str) -> String {
    eventually(&format!("{node} is {start}"), || condition(cluster, node).starts_with(start));
    condition(cluster, node)
}

#[test]
fn hooks_run_in_order_and_the_nodes_own_get_nothing_of_the_users() {
    let log = "echo $SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID ${SECRET-none} $SLURM_JOB_EXIT_CODE2 >>log";
    let prolog = format!("{log}; squeue >/dev/null && (setsid sh -c 'echo $$ >daemon; {GATE}' &)");
    let task_prolog =
        format!("{log}; echo 'export A=b c'; echo unset SECRET; echo print hello; echo $SLURM_TASK_PID >pid");
    let cluster = with_hooks(
        "",
        &[("prolog", &prolog), ("epilog", log), ("task_prolog", &task_prolog), ("task_epilog", log)],
    );
    let script = "echo script $A ${SECRET-none} >>log; [ $$ = $(cat pid) ] && exit 3";
    let job = cluster.submit(&["--export=ALL,SECRET=x", "-o", "out", "--wrap", script]);
    cluster.await_state(job, "FAILED");
    let expected =
        "prolog_slurmd 1 none\nprolog_task 1 x\nscript b c none\nepilog_task 1 x\nepilog_slurmd 1 none 3:0\n";
    assert_eq!((cluster.read("log").as_str(), cluster.read("out").as_str()), (expected, "hello\n"));
    eventually("the prolog's daemon has started", || cluster.read("daemon").ends_with('\n'));
    let daemon = Pid::from_raw(cluster.read("daemon").trim().parse().unwrap());
    assert!(Cluster::is_alive(daemon));
    cluster.write("gate", "");
    eventually("the daemon has gone", || !Cluster::is_alive(daemon));
}

#[test]
fn the_epilog_waits_for_a_step_that_outlives_the_script() {
    let cluster =
        with_hooks("", &[("epilog", "kill -0 $(cat pid) && echo too early >>log; echo epilog >>log")]);
    let job = cluster.submit(&["-w", "n1", "--wrap", GATE]);
    cluster.await_state(job, "RUNNING");
    let task = "trap '' TERM; echo $$ >pid; touch gate; exec sleep 600";
    let srun =
        cluster.command("srun").args(["--jobid", &job.to_string(), "sh", "-c", task]).output().unwrap();
    cluster.await_state(job, "COMPLETED");
    assert_eq!((srun.status.code(), cluster.read("log").as_str()), (Some(137), "epilog\n"));
}

/// C5.
#[test]
fn a_node_that_fails_every_launch_drains_and_its_jobs_run_elsewhere_uncharged() {
    let cluster = with_hooks(
        "",
        &[("prolog", "[ -e broken ] && [ $SLURMD_NODENAME = n1 ] && echo no scratch && exit 7; exit 0")],
    );
    cluster.submit(&["-a", "1-200", "-o", "none", "--wrap", "exit 1"]);
    cluster.await_empty_queue();
    assert_eq!(cluster.run("sinfo", &["-h", "-o", "%T"]), "idle\n");

    cluster.write("broken", "");
    let array = cluster.submit(&[
        "-W",
        "--no-requeue",
        "-a",
        "1-8",
        "-o",
        "none",
        "--wrap",
        "echo $SLURMD_NODENAME >>ledger",
    ]);
    assert_eq!(cluster.read("ledger"), "n2\n".repeat(8));
    let reason = await_condition(&cluster, "n1", "drained: Prolog error for job");
    assert!(reason.ends_with("/prolog exited with 7: no scratch"), "{reason}");
    let runs =
        cluster.run("sacct", &["-DnXP", "-j", &array.to_string(), "-N", "n1", "-o", "State,CPUTimeRAW"]);
    assert!(!runs.is_empty() && runs.lines().all(|run| run == "NODE_FAIL|0"), "{runs}");
}

#[test]
fn a_hook_that_hangs_is_killed_at_its_limit() {
    let hang = |file: &str| format!("[ -e {file} ] && echo $$ >{file} && exec sleep 600; exit 0");
    let cluster =
        with_hooks("hook_time_limit = '4s'", &[("epilog", &hang("late")), ("task_prolog", &hang("early"))]);
    cluster.sh("touch early late");
    let job = cluster.submit(&["-w", "n1", "-o", "out", "--wrap", "echo ran"]);
    cluster.await_state(job, "FAILED");
    assert!(cluster.read("out").ends_with("/task_prolog was killed after 4 s\n"), "{}", cluster.read("out"));
    assert!(await_condition(&cluster, "n1", "drained: Epilog error").ends_with("was killed after 4 s"));
    for pid in ["early", "late"].map(|file| Pid::from_raw(cluster.read(file).trim().parse().unwrap())) {
        eventually("the hook is dead", || !Cluster::is_alive(pid));
    }
}

/// The second half of C4.
#[test]
fn a_failed_check_drains_until_it_passes_but_an_operators_drain_stays() {
    let check = "[ -e sick ] && echo disk is full && exit 1; echo >>passed.$SLURMD_NODENAME";
    let cluster = with_hooks("health_check_interval = '1s'", &[("health_check", check)]);
    cluster.write("sick", "");
    for node in ["n1", "n2"] {
        assert!(
            await_condition(&cluster, node, "drained: Health check").ends_with("exited with 1: disk is full")
        );
    }
    cluster.run("scontrol", &["update", "NodeName=n2", "State=DRAIN", "Reason=mine"]);
    let passes = || cluster.read("passed.n2").len();
    let before = passes();
    fs::remove_file(cluster.work_dir().join("sick")).unwrap();
    await_condition(&cluster, "n1", "idle");
    eventually("n2 has passed twice", || passes() >= before + 2);
    assert_eq!(condition(&cluster, "n2"), "drained: mine");
}

/// A cgroup in which a process cannot die, for as long as this lives.
struct Icebox(std::path::PathBuf);

impl Icebox {
    fn new() -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = own.lines().find_map(|line| Some(line.split_once(":freezer:/")?.1))?;
        let dir = Path::new("/sys/fs/cgroup/freezer").join(own).join(format!("berth-test.{}", Pid::this()));
        fs::create_dir(&dir).ok().map(|()| Self(dir))
    }

    fn freeze(&self, pid: &str) {
        fs::write(self.0.join("cgroup.procs"), pid).unwrap();
        fs::write(self.0.join("freezer.state"), "FROZEN").unwrap();
    }
}

impl Drop for Icebox {
    fn drop(&mut self) {
        fs::write(self.0.join("freezer.state"), "THAWED").ok();
        for pid in fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default().lines() {
            fs::write(self.0.with_file_name("cgroup.procs"), pid).ok();
        }
        eventually("the icebox is removed", || fs::remove_dir(&self.0).is_ok());
    }
}

/// C4.
#[test]
fn a_process_that_will_not_die_drains_its_node_until_it_does() {
    let cluster = with_hooks("unkillable_timeout = '1s'", &[]);
    let Some(icebox) = Icebox::new() else {
        return skip("the test of a process that will not die", "it needs root, and version 1's freezer");
    };
    let job = cluster.submit(&["-w", "n1", "--wrap", "sleep 600 & echo $! >pid; wait"]);
    let pid = || cluster.read("pid").trim().to_owned();
    eventually("the job sleeps", || {
        fs::read_to_string(format!("/proc/{}/comm", pid())).is_ok_and(|name| name == "sleep\n")
    });
    icebox.freeze(&pid());
    cluster.run("scancel", &[&job.to_string()]);
    let drained = format!("draining: Kill task failed: process {} (sleep) of job {job} will not die", pid());
    assert_eq!(await_condition(&cluster, "n1", "draining"), drained);
    cluster.kill("agent-n1");
    cluster.restart("agent-n1");
    cluster.up();
    assert_eq!(await_condition(&cluster, "n1", "draining:"), drained);
    assert_eq!(cluster.run("squeue", &["-h", "-o", "%T"]), "COMPLETING\n");

    drop(icebox);
    await_condition(&cluster, "n1", "idle");
    cluster.await_state(job, "CANCELLED");
}

/// C6, and a node with no configuration.
#[test]
fn a_real_node_runs_with_the_memory_it_has_and_a_missing_gpu_is_flagged() {
    let real_mb = sysinfo().unwrap().ram_total() >> 20;
    let promised_mb = real_mb + real_mb / 100;
    let cluster = Cluster::start_toml(&format!(
        "system_memory = '100M'\n[[nodes]]\nnames = 'bare'\n[[nodes]]\nnames = 'less'\ncpus = 1\nmemory = '{promised_mb}M'\n\
         [[nodes]]\nnames = 'gpu'\ngres = 'gpu:2'\ngpu_files = '/dev/full,/dev/no-such-gpu'"
    ));
    let figures = |node: &str| cluster.run("sinfo", &["-h", "-n", node, "-o", "%c %m %T"]);
    assert_eq!(figures("bare"), format!("{} {} idle\n", cluster.sh("nproc").trim(), real_mb - 100));
    assert_eq!(
        (figures("less"), condition(&cluster, "gpu")),
        (format!("1 {promised_mb} idle\n"), "idle: none".into())
    );

    for agent in ["agent-less", "agent-gpu"] {
        cluster.terminate(agent);
        let mut settings: toml::Table =
            fs::read_to_string(cluster.settings_path(agent)).unwrap().parse().unwrap();
        settings.remove("shared_host").unwrap();
        fs::write(cluster.settings_path(agent), settings.to_string()).unwrap();
    }
    cluster.up();
    assert_eq!(figures("less"), format!("1 {real_mb} idle\n"));
    cluster.submit(&["-W", "-w", "less", "--mem=0", "--wrap", "true"]);
    let flag = "drained: gres/gpu count reported lower than configured (1 < 2): no /dev/no-such-gpu";
    assert_eq!(await_condition(&cluster, "gpu", "drained"), flag);
}

/// The first half of C2, and a boot.
#[test]
fn a_short_silence_changes_nothing_and_a_boot_ends_jobs_at_once() {
    let cluster = with_hooks("", &[]);
    let script = format!("echo $SLURM_JOB_ID >>ledger; {GATE}");
    let [again, once] =
        ["--requeue", "--no-requeue"].map(|option| cluster.submit(&[option, "-w", "n1", "--wrap", &script]));
    eventually("both run", || cluster.read("ledger").lines().count() == 2);
    cluster.pause("agent-n1");
    await_condition(&cluster, "n1", "mixed*");
    cluster.resume("agent-n1");
    await_condition(&cluster, "n1", "mixed:");
    assert_eq!(cluster.run("squeue", &["-h", "-O", "State:8,RestartCnt:1"]), "RUNNING 0\n".repeat(2));

    cluster.down();
    fs::write(cluster.dir().join("agent-n1/spool/header"), "berth spool 1\nan-earlier-boot/1\n").unwrap();
    cluster.write("gate", "");
    cluster.up();
    cluster.await_state(once, "NODE_FAIL");
    cluster.await_state(again, "COMPLETED");
    assert_eq!(cluster.read("ledger").lines().skip(2).collect::<Vec<_>>(), [again.to_string()]);
}
