//! `berth demo`, `up` and `down`, the daemons' files, and what they do with bad input.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, berth, eventually};

const DAEMONS: [&str; 6] = ["controller-1", "controller-2", "controller-3", "login", "agent-n1", "agent-n2"];

#[test]
fn the_demo_passes_its_own_checks_and_leaves_nothing_behind() {
    let temporary = tempfile::tempdir().unwrap();
    let story =
        berth().arg("demo").env("TMPDIR", temporary.path()).env("SBATCH_PARTITION", "other").succeeds();
    assert!(story.contains("each of the 18 jobs ran exactly once"), "{story}");
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    let command_lines =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| fs::read(entry.path().join("cmdline")));
    for line in command_lines {
        let line = String::from_utf8_lossy(&line);
        assert!(!line.contains(temporary.path().to_str().unwrap()), "{line} is still running");
    }
}

#[test]
fn with_no_configuration_a_deep_and_odd_directory_gets_one_node() {
    let cluster = Cluster::unstarted(&format!("it's $HOME/{}/c", "deep ".repeat(30)));
    cluster.up();
    let script = r#". "$0/env"; sbatch --quiet --wait -o out --wrap 'sinfo -h -o "%P %D"'; cat out"#;
    let mut shell = cluster.command("sh");
    shell.args(["-ec", script]).arg(cluster.dir()).env_clear().env("PATH", "/usr/bin:/bin");
    assert_eq!(shell.succeeds(), "batch* 1\n");
}

#[test]
fn up_again_starts_only_what_is_missing_and_refuses_other_options() {
    let cluster = Cluster::start(TWO_NODES);
    let job = cluster.submit(&["--hold", "--wrap", "true"]);
    let pids = DAEMONS.map(|daemon| cluster.pid(daemon));
    kill(pids[0], Signal::SIGKILL).unwrap();
    kill(pids[5], Signal::SIGKILL).unwrap();
    cluster
        .up_command()
        .arg("--config")
        .arg(cluster.write("same.conf", TWO_NODES.replace('\n', "\r\n")))
        .succeeds();
    let kept: Vec<_> = DAEMONS.iter().zip(pids).map(|(daemon, pid)| cluster.pid(daemon) == pid).collect();
    assert_eq!(kept, [false, true, true, true, true, false]);
    assert_eq!(cluster.record(job, "State"), "PENDING");

    let other = cluster.write("other.conf", TWO_NODES.replace("CPUs=16", "CPUs=8"));
    for options in [&["--config", other.to_str().unwrap()][..], &["--controllers", "5"], &["--emulate"]] {
        let error = cluster.up_command().args(options).fails();
        assert!(error.contains(&format!("{} differs", options.join(" "))), "{error}");
    }
    for (kind, daemon) in [("controller", "controller-2"), ("agent", "agent-n1")] {
        let error = berth().args([kind, "--config"]).arg(cluster.settings_path(daemon)).fails();
        assert!(error.contains("already running"), "{error}");
    }
}

#[test]
fn down_stops_daemons_and_jobs_and_keeps_the_state() {
    let cluster = Cluster::start(TWO_NODES);
    let held = cluster.submit(&["--hold", "--wrap", "true"]);
    cluster.submit(&["-w", "n1", "--no-requeue", "--wrap", "trap '' TERM; sleep 600 & echo $! > pid; wait"]);
    eventually("the job runs", || cluster.read("pid").ends_with('\n'));
    let address = cluster.status()["controllers"][1]["address"].as_str().unwrap().to_owned();
    let mut pids = DAEMONS.map(|daemon| cluster.pid(daemon)).to_vec();
    pids.push(Pid::from_raw(cluster.read("pid").trim().parse().unwrap()));

    // The job's agent is dead, and its pid has gone to another process.
    cluster.kill("agent-n1");
    let mut bystander = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    fs::write(cluster.dir().join("pid/agent-n1"), bystander.id().to_string()).unwrap();
    cluster.pause("controller-3");
    cluster.down();
    assert!(bystander.wait().unwrap().success(), "it ends well only by the close of its input");
    eventually("all have exited", || !pids.iter().any(|&pid| Cluster::is_alive(pid)));
    cluster.down();
    assert!(cluster.command("squeue").fails().contains("No such file"));

    let squatter = TcpListener::bind(&address).unwrap();
    let error = cluster.up_command().fails();
    assert!(error.contains(&format!("{address}: Address already in use")), "{error}");
    assert!(DAEMONS.iter().all(|daemon| !cluster.dir().join("pid").join(daemon).exists()));
    drop(squatter);

    let (manifest, aside) = (cluster.dir().join("berth-up.toml"), cluster.work_dir().join("aside"));
    fs::rename(&manifest, &aside).unwrap();
    assert!(cluster.up_command().fails().contains("holds a cluster's state"));
    fs::rename(aside, manifest).unwrap();

    cluster.up();
    assert_eq!(cluster.status()["controllers"][1]["address"], address);
    eventually("only the held job is left", || cluster.run("squeue", &["-h", "-o%i"]) == format!("{held}\n"));
}

#[test]
fn in_the_foreground_up_stops_its_cluster_when_interrupted() {
    let cluster = Cluster::unstarted("cluster");
    let mut up = berth()
        .args(["up", "--controllers=1", "--dir"])
        .arg(cluster.dir())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let first_line = BufReader::new(up.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(first_line, "The cluster is up, with 1 controller and 1 node.");
    let controller = cluster.pid("controller-1");
    kill(Pid::from_raw(up.id() as i32), Signal::SIGINT).unwrap();
    assert!(up.wait().unwrap().success());
    eventually("the controller has exited", || !Cluster::is_alive(controller));
}

#[test]
fn emulated_nodes_finish_jobs_without_running_them() {
    let cluster = Cluster::start_with(&TWO_NODES.replace("n[1-2]", "n[1-50]"), &["--emulate"]);
    assert_eq!(cluster.run("sinfo", &["-h", "-o", "%D %T"]), "50 idle\n");
    let long = cluster.submit(&["--wrap", "sleep 600"]);
    cluster.run("sbatch", &["--wait", "--array=1-200", "--wrap", "echo ran > ledger"]);
    assert_eq!(cluster.run("squeue", &["-h", "-o", "%i %T"]), format!("{long} RUNNING\n"));
    assert_eq!(cluster.read("ledger"), "");
}

#[test]
fn bad_input_gets_one_line_and_changes_nothing() {
    let cluster = Cluster::unstarted("cluster");
    let broken = cluster.write("broken.conf", TWO_NODES.replace("CPUs=16", "CPUs=many"));
    for (options, cause) in [
        (["--config", broken.to_str().unwrap()], "broken.conf:6"),
        (["--config", "/dev/null/missing.toml"], "missing.toml"),
        (["--controllers", "0"], "--controllers"),
        (["--controllers", "three"], "three"),
        (["--emulated", "yes"], "--emulated"),
    ] {
        let error = cluster.up_command().args(options).fails();
        assert!(error.starts_with("berth: error: ") && error.contains(cause), "{error}");
    }
    assert!(berth().args(["down", "--dir"]).arg(cluster.dir()).fails().contains("no cluster in"));
    assert!(berth().arg("upp").fails().contains("upp"));
    assert!(!cluster.dir().exists());

    let settings = cluster.write("agent.toml", "\u{feff}identity = 'tls'\r\nspol = 'spool'\r\n");
    let error = berth().args(["agent", "--config"]).arg(settings).fails();
    assert!(error.contains("agent.toml:2") && error.contains("spol"), "{error}");

    fs::create_dir_all(cluster.dir().join("bin")).unwrap();
    assert!(cluster.up_command().fails().contains("bin: exists"));
    assert_eq!(fs::read_dir(cluster.dir()).unwrap().count(), 1);
}
