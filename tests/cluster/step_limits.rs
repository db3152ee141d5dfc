//! The edges of a step: output that comes late, names of files, sizes, and nodes that cannot run it.

use crate::TWO_NODES;
use crate::harness::{Cluster, Run};

fn start(settings: &str) -> Cluster {
    Cluster::start_with(&format!("{settings}{TWO_NODES}"), &["--controllers", "1"])
}

#[test]
fn output_that_passes_through_a_child_arrives_whole() {
    let cluster = start("");
    cluster.write("late", "#!/bin/bash\nexec > >(sleep 0.1; tee log); seq 20000");
    assert_eq!(cluster.sh("srun bash late | wc -l; wc -l < log"), "20000\n20000\n");
    assert_eq!(cluster.sh("rm log; sbatch -QW -o out late; cat out log | wc -l"), "40000\n");
}

#[test]
fn a_slow_reader_loses_nothing_and_no_daemon_holds_a_step() {
    let cluster = start("");
    cluster.sh("srun bash -c 'exec > >(cat); head -c 1200000 /dev/zero' | (sleep 3; wc -c > count) &
        srun sh -c 'yes &' > /dev/null 2> loud &
        srun sh -c 'sleep 600 &' 2> quiet; wait");
    assert_eq!(cluster.read("count"), "1200000\n");
    for file in ["loud", "quiet"] {
        assert_eq!(cluster.read(file).matches("holds its output").count(), 1, "{}", cluster.read(file));
    }
}

#[test]
fn srun_and_the_nodes_give_a_pattern_the_same_meaning() {
    let cluster = start("");
    let script = "srun -J own -o one-%x-%u-%A-%a-%s true; srun -o each-%x-%u-%A-%a-%s-%t true";
    cluster.submit(&["-W", "-Jfit", "-a7", "--wrap", script]);
    let user = cluster.sh("id -un").trim().to_owned();
    assert_eq!(cluster.sh("echo one-* each-*"), format!("one-fit-{user}-1-7-0 each-fit-{user}-1-7-1-0\n"));
}

#[test]
fn a_path_or_a_binding_past_its_limit_is_refused() {
    let cluster = start("");
    for (option, cause) in [
        (format!("--output=%t{}", "a".repeat(4094)), "a path may take 4095 bytes"),
        (format!("--cpu-bind=mask_cpu:{}*1000", "f".repeat(32)), "may list 65536 CPUs"),
    ] {
        let error = cluster.command("srun").args([&option, "true"]).fails();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_failed_prolog_is_named_whichever_node_ran_it() {
    let hooks = tempfile::tempdir().unwrap();
    let hook = hooks.path().join("hook").display().to_string();
    let body = "[ $SLURM_JOB_NAME != $SLURMD_NODENAME ] || { echo no disk >&2; exit 3; }";
    let script = format!("printf '#!/bin/sh\\n%s' '{body}' > {hook}; chmod +x {hook}");
    crate::harness::isolated("sh").args(["-c", &script]).succeeds();
    let cluster = start(&format!("Prolog={hook}\n"));
    for (command, node) in [("srun", "n1"), ("srun", "n2"), ("salloc", "n1")] {
        let output = cluster.command(command).args(["-N2", "-J", node, "true"]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && error.contains("Prolog error for job"),
            "{command} {node}: {error}"
        );
        assert_eq!(error.matches("no disk").count(), 1, "{error}");
        cluster.await_empty_queue();
        cluster.run("scontrol", &["update", &format!("NodeName={node}"), "State=RESUME"]);
    }
}
