//! Accounts, QOS, limits and priority, through the commands that operators and users type.

use crate::TWO_NODES;
use crate::harness::Cluster;

const MULTIFACTOR: &str = "AccountingStorageEnforce=limits,qos
PriorityType=priority/multifactor
PriorityWeightFairshare=1000
PriorityWeightQOS=100
";

/// The caller, in the account `lab`.
fn lab() -> Cluster {
    let cluster = Cluster::start_with(&format!("{TWO_NODES}{MULTIFACTOR}"), &["--emulate"]);
    cluster.sh("sacctmgr -i add account lab; sacctmgr -i add qos fast Priority=10 MaxSubmitJobsPerUser=1
         sacctmgr -i add user $(id -un) Account=lab DefaultAccount=lab QOS+=fast MaxJobs=1");
    cluster
}

#[test]
fn a_job_waits_for_its_limit_and_starts_once_that_is_lifted() {
    let cluster = lab();
    let [first, second] = [(); 2].map(|()| cluster.submit(&["--wrap=sleep 1000"]));
    cluster.await_state(first, "RUNNING");
    assert_eq!(cluster.sh("squeue -h -t PD -o '%a %q %r'"), "lab normal AssocMaxJobsLimit\n");
    assert!(cluster.sh("sacctmgr -i delete account lab 2>&1 || true").contains("is running under it"));
    cluster.sh("sacctmgr -i modify user $(id -un) where account=lab set MaxJobs=-1");
    cluster.await_state(second, "RUNNING");

    cluster.down();
    cluster.up();
    assert_eq!(
        cluster.sh("sacctmgr -nP show assoc account=lab format=parentname,maxjobs,qos"),
        "root||normal\n||fast,normal\n"
    );
}

#[test]
fn a_job_changes_qos_only_as_a_submission_could() {
    let cluster = lab();
    cluster.sh("scontrol update PartitionName=main State=DOWN MaxTime=60 MaxNodes=1");
    assert_eq!(cluster.sh("sinfo -h -o '%a %l %s'"), "down 1:00:00 1\n");
    let [first, second] = [(); 2].map(|()| cluster.submit(&["--wrap=true"]));
    cluster.sh(&format!("scontrol update job {second} QOS=fast"));
    for (command, refusal) in [
        (format!("scontrol update job {first} QOS=fast"), "QOSMaxSubmitJobPerUserLimit"),
        (
            format!("scontrol update job {first} Account=none"),
            "Invalid account or account/partition combination",
        ),
        ("sbatch --qos=none --wrap=true".into(), "Invalid qos specification"),
        ("sbatch --qos=fast --wrap=true".into(), "Job violates accounting/QOS policy"),
    ] {
        let said = cluster.sh(&format!("! {command} 2>&1"));
        assert!(said.contains(refusal), "{command}: {said}");
    }
    assert_eq!(
        cluster.sh("sprio -h -S -Y -o '%i %Y %F %Q'"),
        format!("{second} 1100 1000 100\n{first} 1000 1000 0\n")
    );
    assert_eq!(cluster.sh("sshare -nP -U -A lab -o account,fairshare"), "lab|1.000000\n");
    cluster.sh("scancel --qos=fast; scontrol update partition=main state=up");
    cluster.await_state(first, "COMPLETED");
    assert_eq!(cluster.sh("sacct -nPX --qos=fast -o jobid"), format!("{second}\n"));
}

#[test]
fn sacctmgr_changes_nothing_unless_it_is_told_yes_and_understands_all() {
    let cluster = lab();
    let listed = || cluster.sh("sacctmgr -nP list account format=account | xargs");
    assert!(cluster.sh("echo n | sacctmgr add account new").ends_with(" Changes Discarded\n"));
    cluster.sh("! sacctmgr add account new </dev/null 2>&1");
    for words in [
        "add account new MaxJobs=many",
        "add account new GrpJobsAccrue=1",
        "delete account",
        "delete account lab org=x",
    ] {
        cluster.sh(&format!("! sacctmgr -i {words} 2>&1"));
    }
    assert_eq!(listed(), "lab root\n");
    cluster.sh("echo y | sacctmgr add account new");
    assert_eq!(listed(), "lab new root\n");
}
