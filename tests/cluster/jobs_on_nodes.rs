//! A job's process on its node: how it starts, how it ends, and what it outlives.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};

use crate::GATE;
use crate::harness::{Cluster, Run, eventually, skip};

const ONE_NODE: &str = "SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
KillWait=2
NodeName=n1 CPUs=16 RealMemory=16000
PartitionName=main Nodes=n1 Default=YES State=UP
";
const AGENT: &str = "agent-n1";

/// Starts a daemon that leaves its session, parent and environment, ignores TERM, and writes its pid to `$1`.
const DAEMON: &str = r#"daemon() {
    (env -i PATH="$PATH" setsid sh -c 'trap "" TERM; echo $$ > "$0"; exec sleep 600' "$1" &)
    until [ -s "$1" ]; do sleep 0.1; done
}"#;

fn one_node() -> Cluster {
    Cluster::start_with(ONE_NODE, &["--controllers", "1"])
}

/// Waits for a job to write a process id.
fn pid_in(cluster: &Cluster, file: &str) -> Pid {
    eventually(&format!("{file} is written"), || cluster.read(file).ends_with('\n'));
    Pid::from_raw(cluster.read(file).trim().parse().unwrap())
}

/// `STATE|CODE:SIGNAL`, once the job has ended and freed its resources.
fn outcome(cluster: &Cluster, job: u64) -> String {
    let is_queued = || cluster.run("squeue", &["-h", "-o", "%A"]).lines().any(|id| id == job.to_string());
    eventually(&format!("job {job} has ended"), || !is_queued());
    let record = cluster.record(job, "State,ExitCode");
    let (state, exit) = record.split_once('|').unwrap();
    format!("{}|{exit}", state.split(' ').next().unwrap())
}

fn assert_fails(cluster: &Cluster, job: u64, cause: &str) {
    assert!(outcome(cluster, job).starts_with("FAILED|"));
    let shown = cluster.run("scontrol", &["show", "job", &job.to_string()]);
    assert!(shown.contains(cause), "{shown}");
}

#[test]
fn exit_codes_and_signals_are_the_scripts_own() {
    let cluster = one_node();
    let cases = [
        ("true", "COMPLETED|0:0"),
        ("exit 255", "FAILED|255:0"),
        ("kill -KILL $$", "FAILED|0:9"),
        ("kill -PIPE $$", "FAILED|0:13"),
        ("kill -40 $$", "FAILED|0:40"),
        ("(exit 3) & (sh -c 'exit 4' &); sleep 0.2; exit 5", "FAILED|5:0"),
    ];
    let jobs = cases.map(|(script, _)| cluster.submit(&["--wrap", script]));
    assert_eq!(jobs.map(|job| outcome(&cluster, job)), cases.map(|(_, expected)| expected));
}

#[test]
fn a_cancelled_job_gets_term_and_then_kill() {
    let cluster = one_node();
    let script = format!(
        "{DAEMON}; daemon daemon; trap 'echo got TERM' TERM; echo $$ > script; kill -STOP $$; while :; do sleep 1; done"
    );
    let job = cluster.submit(&["-o", "out", "-e", "err", "--wrap", &script]);
    let processes = [pid_in(&cluster, "daemon"), pid_in(&cluster, "script")];
    let stat = format!("/proc/{}/stat", processes[1]);
    eventually("the script has stopped itself", || fs::read_to_string(&stat).unwrap().contains(") T "));

    cluster.run("scancel", &[&job.to_string()]);
    assert!(outcome(&cluster, job).starts_with("CANCELLED|"));
    assert!(!processes.into_iter().any(Cluster::is_alive));
    assert_eq!(cluster.read("out"), "got TERM\n");
    let note = format!("slurmstepd-n1: error: *** JOB {job} ON n1 CANCELLED AT 2");
    assert!(cluster.read("err").starts_with(&note), "{}", cluster.read("err"));
}

#[test]
fn daemons_are_gone_before_the_next_job_gets_the_node() {
    let cluster = one_node();
    let first = cluster.submit(&["--exclusive", "--wrap", &format!("{DAEMON}; daemon pid; {GATE}")]);
    let second = cluster.submit(&["--wrap", "test ! -e /proc/$(cat pid)"]);
    assert!(Cluster::is_alive(pid_in(&cluster, "pid")));
    cluster.write("gate", "");
    assert_eq!([first, second].map(|job| outcome(&cluster, job)), ["COMPLETED|0:0"; 2]);
}

/// This takes a minute, the shortest time limit there is.
#[test]
fn jobs_end_truly_though_their_agent_is_killed() {
    let cluster = one_node();
    let submit = |name: &str, options: &[&str], rest: &str| {
        let script = format!("{DAEMON}; echo {name} >> ledger; daemon {name}; {rest}");
        let job = cluster.submit(&[options, &["-o", &format!("{name}.out"), "--wrap", &script]].concat());
        (job, pid_in(&cluster, name))
    };
    let (slow, slow_daemon) = submit("slow", &["-t1"], "sleep 600");
    let (quick, quick_daemon) = submit("quick", &[], &format!("{GATE}; exit 42"));
    let (cancelled, cancelled_daemon) = submit("cancelled", &[], "sleep 600");

    cluster.kill(AGENT);
    cluster.write("gate", "");
    eventually("the quick job has ended", || !Cluster::is_alive(quick_daemon));
    cluster.restart(AGENT);
    assert_eq!(outcome(&cluster, quick), "FAILED|42:0");
    cluster.run("scancel", &[&cancelled.to_string()]);
    assert!(outcome(&cluster, cancelled).starts_with("CANCELLED|"));
    assert!(!Cluster::is_alive(cancelled_daemon));

    cluster.kill(AGENT);
    eventually("the slow job is out of time", || !Cluster::is_alive(slow_daemon));
    cluster.restart(AGENT);
    assert!(outcome(&cluster, slow).starts_with("TIMEOUT|"));
    assert!(cluster.record(slow, "ElapsedRaw").parse::<u32>().unwrap() >= 60);
    assert!(cluster.read("slow.out").contains(" DUE TO TIME LIMIT ***"));
    assert_eq!(cluster.read("ledger"), "slow\nquick\ncancelled\n");
}

#[test]
fn each_task_runs_once_while_the_agent_keeps_being_killed() {
    const TASKS: usize = 400;
    let cluster = one_node();
    let script = "echo $SLURM_ARRAY_TASK_ID >> ledger; exit $((SLURM_ARRAY_TASK_ID % 7))";
    let array = cluster.submit(&["-a", &format!("1-{TASKS}"), "-o", "none", "--wrap", script]);
    for done in (1..TASKS).step_by(40) {
        eventually("more tasks have run", || cluster.read("ledger").lines().count() >= done);
        cluster.kill(AGENT);
        cluster.restart(AGENT);
    }
    cluster.await_empty_queue();
    let mut ran: Vec<usize> = cluster.read("ledger").lines().map(|task| task.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(1..=TASKS));
    let records = cluster.record(array, "JobID,ExitCode");
    assert!(
        ran.iter().all(|task| records.lines().any(|row| row == format!("{array}_{task}|{}:0", task % 7)))
    );
}

#[test]
fn a_killed_supervisors_job_is_lost_and_leaves_nothing() {
    let cluster = one_node();
    for agent_is_away in [false, true] {
        let name = format!("pid-{agent_is_away}");
        let script = format!("{DAEMON}; daemon {name}; echo $PPID > {name}.supervisor; sleep 600");
        let job = cluster.submit(&["--no-requeue", "--wrap", &script]);
        let supervisor = pid_in(&cluster, &format!("{name}.supervisor"));
        if agent_is_away {
            cluster.kill(AGENT);
        }
        kill(supervisor, Signal::SIGKILL).unwrap();
        if agent_is_away {
            cluster.restart(AGENT);
        }
        assert!(outcome(&cluster, job).starts_with("NODE_FAIL|"));
        assert!(!Cluster::is_alive(pid_in(&cluster, &name)));
    }
}

#[test]
fn a_job_that_cannot_start_says_why_and_the_node_stays_in_service() {
    let cluster = one_node();
    let (file, work) = (cluster.write("file", ""), cluster.work_dir());
    let script = cluster.write("job.sh", "#!/no/such/shell\n");
    let cases: [(&[&str], String); 4] = [
        (&["-o", "file/out", "--wrap", "true"], format!("{}/out: Not a directory", file.display())),
        (&["-i", "absent", "--wrap", "true"], format!("{}/absent: No such file", work.display())),
        (&["-D", "absent", "--wrap", "true"], format!("working directory {}/absent", work.display())),
        (&[script.to_str().unwrap()], "#! line".into()),
    ];
    for (arguments, cause) in cases {
        assert_fails(&cluster, cluster.submit(arguments), &cause);
    }
    cluster.run("sbatch", &["--wait", "-o", "made/on/demand", "--wrap", "echo ran"]);
    assert_eq!(cluster.read("made/on/demand"), "ran\n");
}

#[test]
fn a_path_that_hangs_delays_only_its_job() {
    let cluster = one_node();
    cluster.sh("mkfifo pipe");
    let hung = cluster.submit(&["-o", "opened", "-e", "pipe", "--wrap", "true"]);
    eventually("the job opens its files", || cluster.work_dir().join("opened").exists());
    cluster.run("sbatch", &["--wait", "--wrap", "true"]);
    assert_eq!(cluster.record(hung, "State"), "RUNNING");
    cluster.run("scancel", &[&hung.to_string()]);
    assert!(outcome(&cluster, hung).starts_with("CANCELLED|"));
}

#[test]
fn the_process_inherits_nothing_of_berths() {
    let cluster = one_node();
    // A shell would tidy its own signals.
    cluster.write("status.sh", "#!/bin/cat /proc/self/status\n");
    cluster.sh("umask 027; sbatch --wait -o status status.sh");
    let status = cluster.read("status");
    let status: HashMap<_, _> = status.lines().filter_map(|line| line.split_once(":\t")).collect();
    assert_eq!(status["Umask"], "0027");
    assert_eq!([status["SigBlk"], status["SigIgn"]], ["0000000000000000"; 2]);

    let script = "echo $(ls /proc/self/fd); read -r _ _ _ _ _ session _ < /proc/$$/stat
        echo $((session - $$)) $((SLURM_TASK_PID - $$)) $TMPDIR; squeue -h -j $SLURM_JOB_ID -o %T";
    let mut sbatch = cluster.command("sbatch");
    sbatch
        .env("TMPDIR", "/dev/null/tmp")
        .args(["--wait", "-o", "out", "-e", "err", "--wrap", script])
        .succeeds();
    // The fourth descriptor is the listing's own.
    assert_eq!(cluster.read("out"), "0 1 2 3\n0 0 /tmp\nRUNNING\n");
}

#[test]
fn a_job_with_no_environment_gets_its_users_login_one() {
    let Ok(Some(user)) = User::from_uid(geteuid()) else {
        return skip("the test of --export", "this user has no name");
    };
    let cluster = one_node();
    let script = "echo $HOME $USER $SHELL ${PATH:+path} $BERTH_SOCKET";
    cluster.run("sbatch", &["--wait", "-o", "out", "--export=SHELL=given", "--wrap", script]);
    let socket = cluster.dir().join(AGENT).join("agent.sock");
    let expected = format!("{} {} given path {}\n", user.dir.display(), user.name, socket.display());
    assert_eq!(cluster.read("out"), expected);
}

#[test]
fn a_job_that_changes_its_script_does_not_change_the_next_tasks() {
    let cluster = one_node();
    let script = r#"echo ran >> ledger; chmod u+w "$0"; echo '#!/bin/false' 1<> "$0"; chmod u-w "$0""#;
    cluster.run("sbatch", &["--wait", "-a", "1-6%1", "--wrap", script]);
    assert_eq!(cluster.read("ledger"), "ran\n".repeat(6));
}

#[test]
fn under_root_a_job_has_only_its_users_rights() {
    let (true, Ok(Some(user))) = (geteuid().is_root(), User::from_name("daemon")) else {
        return skip("the test of a job's rights", "it needs root, and the user daemon");
    };
    let cluster = one_node();
    let submit = |arguments: &[&str]| -> u64 {
        let mut sbatch = cluster.command("sbatch");
        sbatch.uid(user.uid.as_raw()).gid(user.gid.as_raw()).arg("--parsable").args(arguments);
        sbatch.succeeds().trim().parse().unwrap()
    };
    let script = r#"grep -E '^(Uid|Gid|CapPrm)' /proc/self/status; id -G; stat -c '%u %a' "$0""#;
    assert_eq!(outcome(&cluster, submit(&["-o", "new/out", "--wrap", script])), "COMPLETED|0:0");
    let (uids, gids) = (format!("\t{}", user.uid).repeat(4), format!("\t{}", user.gid).repeat(4));
    let groups = cluster.run("id", &["-G", "daemon"]);
    let expected = format!("Uid:{uids}\nGid:{gids}\nCapPrm:\t0000000000000000\n{groups}{} 500\n", user.uid);
    assert_eq!(cluster.read("new/out"), expected);
    assert_eq!(cluster.work_dir().join("new").metadata().unwrap().uid(), user.uid.as_raw());

    let roots = cluster.write("roots", "precious");
    fs::set_permissions(&roots, Permissions::from_mode(0o660)).unwrap();
    symlink(&roots, cluster.work_dir().join("link")).unwrap();
    for option in ["-o", "-e", "-i"] {
        assert_fails(&cluster, submit(&[option, "link", "--wrap", "cat"]), "link: Permission denied");
    }
    // The note of a cancellation is written later, when the path may lead elsewhere.
    let job = submit(&["-o", "swapped", "--wrap", "ln -sf roots swapped; echo $$ > ready; sleep 600"]);
    pid_in(&cluster, "ready");
    cluster.run("scancel", &[&job.to_string()]);
    assert!(outcome(&cluster, job).starts_with("CANCELLED|"));
    assert_eq!(cluster.read("roots"), "precious");
}
