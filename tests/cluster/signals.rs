//! Signals, warnings, requeues and mail.

use std::os::unix::process::CommandExt;

use nix::unistd::geteuid;

use crate::GATE;
use crate::harness::{Cluster, Run, eventually, skip};
use crate::health::with_hooks;

/// Logs each of its signals under the name `$1`.
const LISTEN: &str = r#"for signal in USR1 USR2; do trap "echo $1 $signal >>log" $signal; done
touch $1.ready; until [ -e gate ]; do sleep 0.1 & wait; done"#;

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_signal_reaches_whom_it_is_for_once_even_if_the_agent_is_away() {
    let cluster = with_hooks("", &[]);
    cluster.write("listen", LISTEN);
    let job = cluster.submit(&["-w", "n1", "--wrap", "sh listen child & set -- script; . ./listen"]);
    let id = job.to_string();
    eventually("both listen", || {
        ["child.ready", "script.ready"].iter().all(|file| cluster.work_dir().join(file).exists())
    });
    cluster.run("scancel", &["-s", "HUP", &id]);
    cluster.kill("agent-n1");
    cluster.run("scancel", &["-b", "--signal=usr1", &id]);
    cluster.restart("agent-n1");
    eventually("the script has its signal", || cluster.read("log") == "script USR1\n");
    cluster.kill("agent-n1");
    cluster.restart("agent-n1");
    cluster.run("scancel", &["-f", "-s", "12", &id]);
    eventually("both have theirs", || cluster.read("log").matches("USR2").count() == 2);
    cluster.write("gate", "");
    cluster.await_state(job, "COMPLETED");
    assert_eq!(sorted(&cluster.read("log")), ["child USR2", "script USR1", "script USR2"]);

    let held = cluster.submit(&["-H", "--wrap", "true"]).to_string();
    assert!(
        cluster.command("scancel").args(["-s", "USR1", &held]).fails().contains("Job is pending execution")
    );
    assert!(cluster.command("scontrol").args(["resume", &held]).fails().contains("Job is not suspended"));
}

#[test]
fn another_user_cannot_signal_measure_or_suspend_a_job() {
    if !geteuid().is_root() {
        return skip("the test of who may signal a job", "it needs root");
    }
    let cluster = with_hooks("", &[]);
    let as_user = |uid: u32, line: &str| {
        let mut words = line.split(' ');
        let mut command = cluster.command(words.next().unwrap());
        command.args(words).uid(uid).gid(uid);
        command
    };
    cluster.write("job", format!("#!/bin/sh\necho $0 >script; echo $$ >pid; {GATE}"));
    let job = as_user(1, "sbatch --parsable --export=ALL,SECRET=hidden job").succeeds().trim().to_owned();
    eventually("the job runs", || cluster.read("pid").ends_with('\n'));
    for line in
        ["scancel -f -s KILL", "scancel -b -s TERM", "sstat -j", "scontrol suspend", "scontrol requeue"]
    {
        assert!(as_user(2, &format!("{line} {job}")).fails().contains("Access/permission denied"), "{line}");
    }
    assert!(as_user(1, &format!("scontrol suspend {job}")).fails().contains("only an operator"));
    for path in
        [cluster.read("script").trim().into(), format!("/proc/{}/environ", cluster.read("pid").trim())]
    {
        assert!(as_user(2, &format!("cat {path}")).fails().contains("Permission denied"));
    }
    assert!(!as_user(2, &format!("scontrol show job {job}")).succeeds().contains("hidden"));
    cluster.write("gate", "");
    cluster.await_state(job.parse().unwrap(), "COMPLETED");
}

/// C8.
#[test]
fn a_job_requeues_itself_on_its_warning() {
    let cluster = with_hooks("", &[]);
    let script = r#"trap 'echo $SLURM_ARRAY_TASK_ID warned >>log; scontrol requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID' USR1
        echo $SLURM_ARRAY_TASK_ID run ${SLURM_RESTART_COUNT-0} >>log
        if [ "$SLURM_RESTART_COUNT" ]; then exec sleep 1; fi
        while :; do sleep 1 & wait; done"#;
    let array = cluster.submit(&["-W", "-a", "1-3", "-t", "1", "--signal=B:USR1@50", "--wrap", script]);
    let expected: String =
        (1..=3).map(|task| format!("{task} run 0\n{task} run 1\n{task} warned\n")).collect();
    assert_eq!(sorted(&cluster.read("log")), sorted(&expected));
    let runs = cluster.run("sacct", &["-DnXP", "-j", &array.to_string(), "-o", "State,CPUTimeRAW"]);
    let runs: Vec<_> = runs.lines().map(|run| run.split_once('|').unwrap()).collect();
    assert_eq!(runs.iter().map(|run| run.0).collect::<Vec<_>>(), ["REQUEUED", "COMPLETED"].repeat(3));
    assert!(runs.iter().all(|run| run.1 != "0"), "{runs:?}");
}

#[test]
fn a_victim_is_warned_when_its_grace_time_begins() {
    let site = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nSelectType=select/cons_tres\nKillWait=1\nNodeName=n1\n\
        PartitionName=low Nodes=n1 Default=YES GraceTime=300\nPartitionName=high Nodes=n1 PriorityTier=2";
    let cluster = Cluster::start_with(site, &["--controllers", "1"]);
    cluster.write("listen", format!("#!/bin/sh\n{LISTEN}"));
    let victim = cluster.submit(&["--signal=B:USR2", "listen", "script"]);
    eventually("it listens", || cluster.work_dir().join("script.ready").exists());
    let urgent = cluster.submit(&["-p", "high", "--wrap", "true"]);
    eventually("it is warned", || cluster.read("log") == "script USR2\n");
    assert_eq!(cluster.record(victim, "State"), "RUNNING");
    cluster.write("gate", "");
    cluster.await_state(urgent, "COMPLETED");
}

#[test]
fn a_job_that_keeps_being_requeued_backs_off_and_is_then_held() {
    let cluster = with_hooks("max_requeues = 2", &[]);
    let job = cluster.submit(&[
        "--wrap",
        "date +%s%3N >>runs; [ -e gate ] && exit; scontrol requeue $SLURM_JOB_ID; sleep 600",
    ]);
    eventually("it is held", || cluster.run("squeue", &["-h", "-o", "%r"]) == "JobHoldMaxRequeue\n");
    let runs: Vec<u64> = cluster.read("runs").lines().map(|ms| ms.parse().unwrap()).collect();
    assert!(runs.len() == 3 && runs[2] - runs[1] >= 2000, "{runs:?}");
    assert!(cluster.run("berth", &["why", &job.to_string()]).contains("requeued 3 times"));
    cluster.write("gate", "");
    cluster.run("scontrol", &["release", &job.to_string()]);
    cluster.await_state(job, "COMPLETED");
}

#[test]
fn mail_is_sent_once_though_every_controller_replays_the_log() {
    let cluster = with_hooks(
        "mail_domain = 'example.org'",
        &[("mail_program", r#"echo "$3 $2" | sed 's/, [QR].* time [0-9:]*//' >>mail"#)],
    );
    let submit = |options: &str, script: &str| {
        cluster.submit(
            &[options.split(' ').collect(), vec!["-Jj", "--mail-user=ann", "--wrap", script]].concat(),
        )
    };
    submit("--mail-type=ALL", "exit 3");
    submit("--mail-type=FAIL", "true");
    submit("--mail-type=END,INVALID_DEPEND -d afterok:1 --kill-on-invalid-dep=yes", "true");
    submit("--mail-type=BEGIN,END -a 1-5", "true");
    let mut expected = vec![
        "Job_id=1 Name=j Began",
        "Job_id=1 Name=j Failed, FAILED, ExitCode 3",
        "Job_id=3 Name=j Invalid dependency",
        "Job_id=3 Name=j Ended, CANCELLED, ExitCode 0",
        "Array Summary Job_id=4_* (4) Name=j Began",
        "Array Summary Job_id=4_* (4) Name=j Ended, COMPLETED, ExitCode [0-0]",
    ];
    eventually("the mail is sent", || cluster.read("mail").lines().count() >= expected.len());
    cluster.kill("controller-1");
    cluster.up();
    assert_eq!(submit("--mail-type=END", "true"), 9);
    expected.push("Job_id=9 Name=j Ended, COMPLETED, ExitCode 0");
    eventually("the last is sent", || cluster.read("mail").contains("Job_id=9"));
    let expected: String =
        expected.iter().map(|subject| format!("ann@example.org Slurm {subject}\n")).collect();
    assert_eq!(sorted(&cluster.read("mail")), sorted(&expected));
    for address in ["-oQ/tmp", "|id", "/etc/passwd", "a,,b"] {
        let mut sbatch = cluster.command("sbatch");
        assert!(
            sbatch
                .args(["--mail-type=END", "--mail-user", address, "--wrap", "true"])
                .fails()
                .contains("plain addresses")
        );
    }
}
