//! `srun` and `salloc`: streams, signals, and what happens when a part of the path dies.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use berth_client::{Credentials, Identity};
use berth_proto::{self as pb, cluster_client::ClusterClient};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, getegid, geteuid};

use crate::harness::{Cluster, Run, controller, eventually, skip};
use crate::{GATE, TWO_NODES};

/// Tasks here end on TERM, and a slow machine must not have KILL overtake the news of that.
fn start() -> Cluster {
    Cluster::start_with(&TWO_NODES.replace("KillWait=2", "KillWait=60"), &["--controllers", "1"])
}

/// With its streams piped, but for errors, which go to the file `err`.
fn spawn(cluster: &Cluster, program: &str, arguments: &[&str]) -> Child {
    let errors = File::create(cluster.work_dir().join("err")).unwrap();
    cluster
        .command(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(errors)
        .spawn()
        .unwrap()
}

fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

fn status(child: &mut Child) -> Option<i32> {
    eventually("the command has ended", || child.try_wait().unwrap().is_some());
    child.wait().unwrap().code()
}

fn pid_in(cluster: &Cluster, file: &str) -> Pid {
    eventually(&format!("{file} is written"), || cluster.read(file).ends_with('\n'));
    Pid::from_raw(cluster.read(file).trim().parse().unwrap())
}

/// Runs a script that may write errors.
fn sh(cluster: &Cluster, script: &str) -> String {
    cluster.sh(&format!("({script}) 2> err || {{ cat err >&2; false; }}"))
}

#[test]
fn options_shape_a_step() {
    let cluster = start();
    cluster.write("multi", "\u{feff}# ranks\r\n0,2 echo even %t %o\r\n* echo 'odd one' %t\r\n");
    cluster.write("hook", "#!/bin/sh\necho export FROM=$SLURM_SCRIPT_CONTEXT | tee -a hooks.$SLURM_PROCID\n");
    let ranks = "sh -c 'echo $SLURM_PROCID$SLURMD_NODENAME' | sort | xargs";
    for (script, expected) in [
        (
            format!("srun -N2 -n6 --ntasks-per-node=3 -m plane=2 {ranks}").as_str(),
            "0n1 1n1 2n2 3n2 4n1 5n2\n",
        ),
        ("srun -n3 -l --multi-prog multi | sort", "0: even 0 0\n1: odd one 1\n2: even 2 1\n"),
        ("srun -O -n40 echo | wc -l", "40\n"),
        ("srun -n2 -K sh -c '[ $SLURM_PROCID = 1 ] && exit 5; sleep 600' || echo $?", "5\n"),
        ("srun -n2 -W1 sh -c '[ $SLURM_PROCID = 1 ] || sleep 600' || echo $?", "137\n"),
        ("echo in | srun -n2 -l -i1 cat; srun -n2 -o0 printenv SLURM_PROCID", "1: in\n0\n"),
        ("srun -n2 -o new/%J.log echo x; cat new/*.0.log", "x\nx\n"),
        (
            "chmod +x hook; srun --task-prolog=./hook --task-epilog=./hook printenv FROM; wc -l < hooks.0",
            "prolog_task\n2\n",
        ),
        ("srun yes | head -1", "y\n"),
        ("srun sh -c 'sleep 600 & echo left'", "left\n"),
        ("salloc -n1 srun sh -c 'srun -I true || srun --overlap echo shared'", "shared\n"),
        ("srun --cpu-bind=map_cpu:1023 true || echo $?", "1\n"),
    ] {
        assert_eq!(sh(&cluster, script), expected, "{script}");
    }
    cluster.await_empty_queue();
}

#[test]
fn tasks_that_close_their_input_leave_the_rest_all_of_it() {
    let cluster = start();
    let script = "head -c 20000000 /dev/urandom > data; cksum < data
        srun -N2 -n6 sh -c 'case $SLURM_PROCID in 0) head -c 1 > /dev/null;; 5) cksum;; esac' < data
        srun cat < data | cksum";
    let sums = cluster.sh(script);
    assert_eq!(sums, format!("{}\n", sums.lines().next().unwrap()).repeat(3));
}

#[test]
fn ctrl_c_ends_tasks_that_print_without_pause_to_a_reader_that_has_stalled() {
    let cluster = start();
    let mut srun = spawn(
        &cluster,
        "srun",
        &["-N2", "-n4", "sh", "-c", "trap '' INT; echo $$ > pid.$SLURM_PROCID; exec yes"],
    );
    let tasks: Vec<_> = (0..4).map(|rank| pid_in(&cluster, &format!("pid.{rank}"))).collect();
    srun.stdout.as_mut().unwrap().read_exact(&mut vec![0; 4 << 20]).unwrap();
    let memory = fs::read_to_string(format!("/proc/{}/status", srun.id())).unwrap();
    let own_kb = memory.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    assert!(own_kb.trim_end_matches("kB").trim().parse::<u32>().unwrap() < 32 << 10, "{own_kb}");
    eventually("srun has ended", || {
        signal(&srun, Signal::SIGINT);
        srun.try_wait().unwrap().is_some()
    });
    assert_eq!(status(&mut srun), Some(130));
    cluster.await_empty_queue();
    assert!(!tasks.into_iter().any(Cluster::is_alive));
}

#[test]
fn a_terminal_passes_on_its_size_and_ctrl_c() {
    let cluster = start();
    let pty =
        nix::pty::openpty(&nix::pty::Winsize { ws_row: 30, ws_col: 90, ws_xpixel: 0, ws_ypixel: 0 }, None)
            .unwrap();
    let script =
        "trap 'stty size > resized' WINCH; trap 'exit 7' INT; stty size > size; while :; do sleep 0.1; done";
    let mut command = cluster.command("srun");
    command.args(["--pty", "sh", "-c", script]).stdin(pty.slave.try_clone().unwrap()).stderr(Stdio::null());
    let mut srun = command.stdout(pty.slave).spawn().unwrap();
    eventually("the task has the size", || cluster.read("size") == "30 90\n");
    cluster.command("stty").args(["rows", "40"]).stdin(pty.master.try_clone().unwrap()).succeeds();
    eventually("it has the new size", || {
        signal(&srun, Signal::SIGWINCH);
        cluster.read("resized") == "40 90\n"
    });
    let mut keyboard = File::from(pty.master);
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(status(&mut srun), Some(7));
}

#[test]
fn a_dead_client_leaves_no_task_job_or_waiting_step() {
    let cluster = start();
    let mut srun =
        spawn(&cluster, "srun", &["-N2", "--exclusive", "sh", "-c", "echo $$ > $SLURMD_NODENAME; sleep 600"]);
    let tasks = ["n1", "n2"].map(|file| pid_in(&cluster, file));
    let mut queued = spawn(&cluster, "salloc", &["true"]);
    eventually("salloc waits", || cluster.read("err").contains("queued and waiting"));
    queued.kill().and_then(|()| queued.wait()).unwrap();
    cluster.await_state(2, "CANCELLED");
    srun.kill().and_then(|()| srun.wait()).unwrap();
    cluster.await_empty_queue();
    assert!(!tasks.into_iter().any(Cluster::is_alive));

    let mut salloc = spawn(&cluster, "salloc", &["cat"]);
    eventually("salloc has its job", || cluster.read("err").contains("Granted"));
    salloc.kill().and_then(|()| salloc.wait()).unwrap();
    cluster.await_empty_queue();
}

#[test]
fn an_allocation_keeps_its_time_limit_and_a_step_can_be_cancelled_alone() {
    let cluster = start();
    sh(&cluster, "salloc --no-shell -N2");
    let mut srun =
        spawn(&cluster, "srun", &["--jobid=1", "sh", "-c", "echo $$ > $SLURMD_NODENAME; sleep 600"]);
    ["n1", "n2"].into_iter().for_each(|file| _ = pid_in(&cluster, file));
    cluster.run("scancel", &["1.0"]);
    assert_eq!(status(&mut srun), Some(143));
    assert!(cluster.read("err").contains("*** STEP 1.0 ON n1 CANCELLED AT"), "{}", cluster.read("err"));
    let mut srun = spawn(&cluster, "srun", &["--jobid=1", "sh", "-c", "echo $$ > again; sleep 600"]);
    pid_in(&cluster, "again");
    // The commands round a limit up to a minute.
    let jobs = vec![pb::JobRef { id: 1, tasks: vec![] }];
    let update =
        pb::change::Kind::UpdateJobs(pb::UpdateJobs { jobs, time_limit_s: Some(1), ..Default::default() });
    let agent = berth_client::Local::at(cluster.socket(), std::time::Duration::from_secs(60));
    agent.write(pb::write_request::Kind::Change(pb::Change { kind: Some(update) })).unwrap();
    assert_ne!(status(&mut srun), Some(0));
    cluster.await_state(1, "TIMEOUT");
    assert_eq!(
        cluster.run("sacct", &["-nP", "-j1", "-oJobID,State"]),
        "1|TIMEOUT\n1.0|CANCELLED\n1.1|CANCELLED\n"
    );
}

#[test]
fn a_step_gets_each_signal_once_and_stops_with_its_suspended_job() {
    let cluster = start();
    sh(&cluster, "salloc --no-shell -N2");
    cluster.run("scancel", &["-s", "TERM", "1"]);
    let script =
        "log=$SLURMD_NODENAME; trap 'echo 1 >> $log' USR1; trap 'echo 2 >> $log' USR2; echo $$ > $log.pid
        while :; do date +%N > $log.beat; sleep 0.05; done";
    let mut srun = spawn(&cluster, "srun", &["--jobid=1", "sh", "-c", script]);
    ["n1.pid", "n2.pid"].into_iter().for_each(|file| _ = pid_in(&cluster, file));
    let await_logs =
        |text: &str| eventually(text, || cluster.read("n1") == text && cluster.read("n2") == text);
    cluster.run("scancel", &["-s", "USR1", "1"]);
    await_logs("1\n");
    cluster.run("scancel", &["-s", "USR2", "1.0"]);
    await_logs("1\n2\n");
    signal(&srun, Signal::SIGUSR1);
    await_logs("1\n2\n1\n");
    let beats = || {
        let before = cluster.read("n2.beat");
        std::thread::sleep(std::time::Duration::from_millis(500));
        cluster.read("n2.beat") != before
    };
    cluster.run("scontrol", &["suspend", "1"]);
    eventually("the task on the second node stands still", || !beats());
    cluster.run("scontrol", &["resume", "1"]);
    eventually("it goes on", beats);
    assert_eq!(cluster.run("sstat", &["-nP", "-j1.0", "-oJobID,NTasks"]), "1.0|2\n");
    cluster.run("scancel", &["1"]);
    assert_eq!(status(&mut srun), Some(143));
    await_logs("1\n2\n1\n");
}

#[test]
fn a_stream_outlives_the_leader_and_the_agents_at_both_its_ends() {
    let cluster = Cluster::start(TWO_NODES);
    let mut srun = spawn(&cluster, "srun", &["-wn2", "cat"]);
    let (mut input, mut output) = (srun.stdin.take().unwrap(), srun.stdout.take().unwrap());
    let mut echo = |daemon: Option<&str>| {
        let (sent, mut got): (Vec<u8>, _) =
            ((0..30_000).map(|_| fastrand::u8(..)).collect(), vec![0; 30_000]);
        input.write_all(&sent[..20_000]).unwrap();
        daemon.inspect(|daemon| cluster.kill(daemon));
        input.write_all(&sent[20_000..]).unwrap();
        daemon.inspect(|daemon| cluster.restart(daemon));
        output.read_exact(&mut got).unwrap();
        assert!(got == sent, "{daemon:?}");
    };
    [None, Some(controller(cluster.leader()).as_str()), Some("agent-n2"), Some("login")]
        .into_iter()
        .for_each(&mut echo);
    drop(input);
    assert_eq!(status(&mut srun), Some(0));
    cluster.await_state(1, "COMPLETED");
}

#[test]
fn srun_ends_when_a_node_of_its_step_is_lost() {
    let cluster = start();
    let mut srun = spawn(&cluster, "srun", &["-N2", "sh", "-c", "echo $$ > $SLURMD_NODENAME; sleep 600"]);
    ["n1", "n2"].into_iter().for_each(|file| _ = pid_in(&cluster, file));
    cluster.kill("agent-n2");
    cluster.run("scontrol", &["update", "NodeName=n2", "State=DOWN", "Reason=gone"]);
    assert_ne!(status(&mut srun), Some(0));
    cluster.await_state(1, "NODE_FAIL");
}

#[test]
fn every_node_runs_the_prolog_before_any_task_and_the_epilog_after_the_last() {
    let hooks = tempfile::tempdir().unwrap();
    let (hook, log) = (hooks.path().join("hook"), hooks.path().join("log"));
    let note = format!("echo ${{SLURM_SCRIPT_CONTEXT:-task}} >> {}.$SLURMD_NODENAME", log.display());
    let script = format!("printf '#!/bin/sh\\nsleep 0.3; %s' '{note}' > {0}; chmod +x {0}", hook.display());
    crate::harness::isolated("sh").args(["-c", &script]).succeeds();
    let site = format!("Prolog={0}\nEpilog={0}\n{TWO_NODES}", hook.display());
    let cluster = Cluster::start_with(&site, &["--controllers", "1"]);
    cluster.run("srun", &["-N2", "sh", "-c", &note]);
    cluster.await_empty_queue();
    for node in ["n1", "n2"] {
        assert_eq!(
            fs::read_to_string(log.with_extension(node)).unwrap(),
            "prolog_slurmd\ntask\nepilog_slurmd\n"
        );
    }
}

#[test]
fn nobody_starts_or_ends_a_step_in_anothers_job() {
    let user = |name| User::from_name(name).unwrap();
    let (true, Some(owner), Some(other)) = (geteuid().is_root(), user("daemon"), user("nobody")) else {
        return skip("the test of two users' steps", "it needs root, and the users daemon and nobody");
    };
    let cluster = start();
    let shell = |user: &User, script: &str| {
        let mut command = cluster.command("sh");
        command.args(["-ec", script]).uid(user.uid.as_raw()).gid(user.gid.as_raw());
        command
    };
    shell(&owner, &format!("sbatch -N2 --wrap \"srun sh -c 'id -u > \\$SLURMD_NODENAME; {GATE}'\""))
        .succeeds();
    assert_eq!(pid_in(&cluster, "n2").as_raw() as u32, owner.uid.as_raw());
    for script in ["srun --jobid=1 --overlap true", "SLURM_JOB_ID=1 srun true", "scancel 1.0"] {
        assert!(shell(&other, script).fails().contains("denied"), "{script}");
    }
    assert_eq!(cluster.run("squeue", &["-hs", "-o%i"]), "1.0\n1.batch\n");

    let precious = cluster.write("precious", "kept");
    std::os::unix::fs::symlink(precious, cluster.work_dir().join("link.0")).unwrap();
    assert!(!shell(&other, "srun -o link.%t echo lost").output().unwrap().status.success());
    assert_eq!(cluster.read("precious"), "kept");
}

#[tokio::test]
async fn a_nodes_certificate_starts_no_task_in_a_job_on_another_node() {
    let cluster = start();
    let jobs = ["-wn1", "-wn2"].map(|node| cluster.submit(&[node, "--wrap", GATE]));
    jobs.into_iter().for_each(|job| cluster.await_state(job, "RUNNING"));
    let address = cluster.status()["controllers"][0]["address"].as_str().unwrap().to_owned();
    let n1 = Identity::load(&cluster.dir().join("agent-n1/identity")).unwrap();
    let spec = pb::StepSpec {
        client: Some(Default::default()),
        program: Some(Default::default()),
        ..Default::default()
    };
    let start = pb::StartStep {
        job: Some(pb::JobRef { id: jobs[1], tasks: vec![] }),
        name: "x".into(),
        spec: Some(spec),
    };
    let mut request =
        tonic::Request::new(berth_client::new_write(pb::write_request::Kind::StartStep(start)).unwrap());
    Credentials { uid: geteuid().as_raw(), gid: getegid().as_raw() }.stamp(&mut request);
    let reply = ClusterClient::new(n1.channel(&address).unwrap()).write(request).await.unwrap().into_inner();
    assert_eq!(reply.refusals[0].detail, "n1 is not one of the job's nodes");
}
