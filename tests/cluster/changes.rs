//! Submitting, cancelling and changing jobs, as `sbatch`, `scancel` and `scontrol` do it.

use crate::harness::{Cluster, Run, SMALL_SITE};

#[test]
fn a_script_gets_its_arguments_directory_and_variables() {
    let cluster = Cluster::start(SMALL_SITE);
    cluster.write("job.sh", "#!/bin/sh\necho \"${PWD##*/} ${ONE-unset} ${TWO-unset} $(umask) $*\"; exit 7\n");
    let output = |options: &str| {
        cluster.sh(&format!(
            "mkdir -p sub; umask 027; export ONE=1 TWO=2
             sbatch --quiet --wait -D sub -o out {options} job.sh -J '' x || echo $?; cat sub/out"
        ))
    };
    assert_eq!(output(""), "7\nsub 1 2 0027 -J  x\n");
    assert_eq!(output("--export=ALL,TWO=b"), "7\nsub 1 b 0027 -J  x\n");
    assert_eq!(output("--export=ONE"), "7\nsub 1 unset 0027 -J  x\n");
}

#[test]
fn scancel_takes_tasks_and_filters() {
    let cluster = Cluster::start_with(SMALL_SITE, &["--emulate"]);
    let array = cluster.submit(&["-H", "-J", "array", "--array=1-9", "--wrap=true"]);
    cluster.run("scancel", &[&format!("{array}_2"), &format!("{array}_[4-8],999")]);
    assert_eq!(cluster.run("squeue", &["-hr", "-o", "%K"]), "1\n3\n9\n");
    cluster.run("scancel", &[&array.to_string()]);

    cluster.sh("for p in batch debug; do for j in x y; do sbatch -H -p $p -J $j --wrap=true; done; done");
    let left = |filter: &str| cluster.sh(&format!("scancel {filter}; squeue -h -S i -o %j/%P | xargs"));
    assert_eq!(left("--name=x --partition=debug"), "x/batch y/batch y/debug\n");
    assert_eq!(left("--state=RUNNING"), "x/batch y/batch y/debug\n");
    assert_eq!(left("-p batch"), "y/debug\n");
    assert_eq!(left("--me -t pd"), "\n");
}

#[test]
fn a_job_runs_as_updated_once_its_node_is_resumed() {
    let cluster = Cluster::start(SMALL_SITE);
    cluster.sh("scontrol update nodename=n01 state=drain reason='new disk'");
    let job =
        cluster.submit(&["-w", "n01", "-o", "out", "--wrap", "echo $SLURM_JOB_NAME $SLURM_JOB_PARTITION"]);
    cluster.sh(&format!(
        "scontrol hold {job}; scontrol update job={job} JobName=after Partition=debug TimeLimit=5"
    ));
    assert_eq!(
        cluster.run("sinfo", &["-h", "-p", "debug", "-n", "n01", "-o", "%T %E"]),
        "drained new disk\n"
    );
    cluster.sh("scontrol update NodeName=n01 State=RESUME");
    // A later job overtakes the held one.
    cluster.submit(&["--wait", "-w", "n01", "--exclusive", "--wrap=true"]);
    assert_eq!(cluster.record(job, "State"), "PENDING");
    cluster.command("scontrol").args(["release", &job.to_string()]).succeeds();
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.read("out"), "after debug\n");
    assert_eq!(cluster.run("scontrol", &["ping"]).matches("is UP").count(), 3);
}

#[test]
fn tasks_are_confirmed_together_and_an_unanswered_question_is_a_no() {
    let cluster = Cluster::start_with(SMALL_SITE, &["--emulate"]);
    cluster.submit(&["-H", "-J", "a", "--array=1-9%2", "--wrap=true"]);
    cluster.submit(&["-H", "-J", "b", "--wrap=true"]);
    assert_eq!(
        cluster.sh("echo y | scancel -i '1_[2-8]' 2"),
        "Cancel job_id=1_[2-8] name=a partition=batch [y/n]? Cancel job_id=2 name=b partition=batch [y/n]? "
    );
    cluster.sh("scancel -i --me");
    assert_eq!(cluster.sh("squeue -hr -S i -o %i"), "1_1\n1_9\n2\n");
}
