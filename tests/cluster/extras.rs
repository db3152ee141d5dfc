//! Options that few jobs give, where a recording from Slurm cannot show what they do.

use crate::harness::{Cluster, Run, eventually, skip};

const SITE: &str = "\
SelectTypeParameters=CR_Core_Memory
MaxMemPerCPU=500
KillWait=1
NodeName=n[1-2] Sockets=2 CoresPerSocket=4 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES
";
const ONE: [&str; 2] = ["--controllers", "1"];

#[test]
fn tasks_and_their_memory_go_where_they_are_told() {
    let cluster = Cluster::start_with(SITE, &ONE);
    let job = cluster.submit(&["-N1", "-n4", "--ntasks-per-socket=2", "--wrap=sleep 1000"]);
    cluster.await_state(job, "RUNNING");
    let shown = cluster.sh(&format!("scontrol -d show job {job}"));
    // With no default of its own, a job gets as much memory as the cap allows.
    assert!(shown.contains("CPU_IDs=0-1,4-5 Mem=2000"), "{shown}");

    if std::path::Path::new("/proc/self/numa_maps").exists() {
        for (binding, policy) in [("local", "local"), ("map_mem:0", "bind:0"), ("p,mask_mem:1", "prefer:0")] {
            let script = format!("srun --jobid={job} -n1 --mem-bind={binding} head -1 /proc/self/numa_maps");
            assert_eq!(cluster.sh(&script).split(' ').nth(1), Some(policy), "{binding}");
        }
    } else {
        skip("--mem-bind", "the kernel has no NUMA");
    }
    let error = cluster.command("srun").args(["--prolog=false", "touch", "ran"]).fails();
    assert!(error.contains("prolog failed") && !cluster.work_dir().join("ran").exists(), "{error}");
}

#[test]
fn a_job_with_no_kill_outlives_a_node_and_its_steps_there_do_not() {
    let cluster = Cluster::start_with(SITE, &ONE);
    let script = "srun sh -c 'touch $SLURMD_NODENAME; sleep 1000' 2>/dev/null; srun -n1 -r1 true 2>/dev/null || srun -n1 printenv SLURMD_NODENAME";
    let job = cluster.submit(&["-N2", "--no-kill", "-o", "out", "--wrap", script]);
    let other = cluster.submit(&["-N2", "--no-requeue", "--wrap=sleep 1000"]);
    cluster.await_state(other, "RUNNING");
    eventually("the step runs", || cluster.work_dir().join("n2").exists());
    cluster.sh("scontrol update NodeName=n2 State=DOWN Reason=fan");
    cluster.await_state(other, "NODE_FAIL");
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.read("out"), "n1\n");
}

#[test]
fn a_priority_that_is_set_decides_the_order() {
    for settings in
        ["", "PriorityType=priority/multifactor\nPriorityWeightAge=10\nPriorityWeightJobSize=1000"]
    {
        let cluster = Cluster::start_with(&format!("{SITE}{settings}"), &[&ONE[..], &["--emulate"]].concat());
        cluster.sh("scontrol update PartitionName=main State=DOWN");
        let whole = ["-N2", "--exclusive", "--wrap=sleep 1000"];
        let last = cluster.submit(&[&["--priority=1"], &whole[..]].concat());
        let [second, first] = [(); 2].map(|()| cluster.submit(&whole));
        cluster.sh(&format!(
            "scontrol update job {first} Priority=$(($(squeue -h -j {second} -o %Q) + 1))
            scontrol update PartitionName=main State=UP"
        ));
        for job in [first, second, last] {
            cluster.await_state(job, "RUNNING");
            cluster.run("scancel", &[&job.to_string()]);
        }
    }
}

#[test]
fn accounting_commands_take_a_cluster_a_key_and_an_association() {
    let cluster = Cluster::start_with(SITE, &[&ONE[..], &["--emulate"]].concat());
    cluster.sh("sacctmgr -M berth -i add account a,b; sacctmgr -i add user $(id -un) Account=a,b");
    let [one, two] =
        ["a", "b"].map(|name| cluster.submit(&["-H", "-A", name, "--wckey", name, "--wrap=true"]));
    let listed = |filter: &str| cluster.sh(&format!("sacct -nXP -o JobID -j {one},{two} {filter}"));
    assert_eq!(listed("-W a"), format!("{one}\n"));
    assert_eq!(
        listed("-x $(sacctmgr -nP show assoc Account=b User=$(id -un) format=ID)"),
        format!("{two}\n")
    );

    assert!(cluster.sh(&format!("seff -M all {one}")).contains("State: PENDING"));
    let id = one.to_string();
    for (command, words) in
        [("seff", &[&id[..]][..]), ("sstat", &[&id[..]]), ("sacctmgr", &["-i", "add", "qos", "c"])]
    {
        let error = cluster.command(command).args(["-M", "other"]).args(words).fails();
        assert!(error.contains("No cluster 'other' known"), "{error}");
    }
    assert_eq!(cluster.sh("sacctmgr -nP show qos format=Name"), "normal\n");
}
