//! Moving a site in from Slurm: its configuration, accounts, usage, job ids and `#PBS` scripts.

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, berth};

/// As Slurm 22.05 wrote it.
const DUMP: &str = "\
Cluster - 'demo':Fairshare=1:QOS='normal'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'lab':Description='the: lab':Organization='lab':Fairshare=1:GrpTRES=cpu=4,mem=4G:MaxWallDurationPerJob=90:QOS='+fast'
Parent - 'lab'
User - 'daemon':Partition='debug':DefaultAccount='lab':Coordinator='lab':DefaultQOS='fast':Fairshare=1:Priority=3:QOS='fast'
User - 'nobody':DefaultAccount='sub':AdminLevel='Operator':Fairshare=1:MaxJobs=2
Account - 'sub':Description='sub':Organization='lab':Fairshare=2147483647
Parent - 'sub'
User - 'nobody':DefaultAccount='sub':AdminLevel='Operator':Fairshare=1:MaxJobs=2
";

const SMALL: [&str; 3] = ["--emulate", "--controllers", "1"];

#[test]
fn an_imported_site_runs_and_keeps_counting_jobs() {
    let cluster = Cluster::unstarted("cluster");
    let windows =
        format!("\u{feff}{TWO_NODES}FirstJobId=5000\nUsePAM=1\nSlurmUser=slurm\n").replace('\n', "\r\n");
    let conf = cluster.write("slurm.conf", windows);
    let error = berth().args(["config", "import"]).arg(&conf).fails();
    assert!(error.contains("slurm.conf:9: UsePAM='1'") && error.contains("--waive UsePAM"), "{error}");

    let output = berth().args(["config", "import", "--waive", "UsePAM"]).arg(&conf).output().unwrap();
    let notes = String::from_utf8_lossy(&output.stderr);
    assert!(
        notes.contains(":9: left out UsePAM: waived") && notes.contains(":10: left out SlurmUser"),
        "{notes}"
    );
    cluster
        .up_command()
        .arg("--config")
        .arg(cluster.write("site.toml", output.stdout))
        .args(SMALL)
        .succeeds();
    assert_eq!(cluster.submit(&["--wrap=true"]), 5000);

    let looping = cluster.write("loop.conf", "Include loop.conf\n");
    assert!(berth().args(["config", "import"]).arg(looping).fails().contains("includes itself"));
}

#[test]
fn accounts_and_usage_load_whole_or_not_at_all() {
    let site =
        format!("{TWO_NODES}ClusterName=demo\nPriorityDecayHalfLife=0\nPartitionName=debug Nodes=n1\n");
    let cluster = Cluster::start_with(&site, &SMALL);
    cluster.write("demo.cfg", DUMP.replace('\n', "\r\n"));
    let load = |words: &[&str]| {
        let mut command = cluster.command("sacctmgr");
        command.args(["-i", "load"]).args(words);
        command
    };
    assert!(load(&["demo.cfg"]).fails().contains("fast"));
    assert_eq!(cluster.sh("sacctmgr -nP show account format=account"), "root\n");

    cluster.sh("sacctmgr -i add qos fast Priority=5 MaxTRESPerUser=gres/gpu:a100=2 Flags=NoDecay");
    assert!(load(&["demo.cfg", "Cluster=other"]).fails().contains("cluster other"));
    load(&["file=demo.cfg"]).succeeds();
    let dump = || cluster.sh("sacctmgr dump demo file=again.cfg; cat again.cfg");
    let first = dump();
    assert!(first.ends_with(&DUMP.replace("mem=4G", "mem=4096")), "{first}");
    cluster.sh("sacctmgr -i modify qos fast set Priority=1 MaxTRESPerUser=gres/gpu:a100=-1");
    assert!(load(&["again.cfg"]).succeeds().contains("new associations: 0"));
    assert_eq!(dump(), first);

    cluster.write(
        "usage",
        "Account|User|Partition|RawUsage\n lab|||900\n  lab|daemon|debug|500\n   sub|nobody||300\n",
    );
    for _ in 0..2 {
        load(&["Usage=usage"]).succeeds();
        let usage = cluster.sh("sshare -anP -o Account,User,RawUsage | tr -d ' '");
        assert_eq!(
            usage,
            "root||900\nroot|root|0\nlab||900\nlab|daemon|500\nlab|nobody|0\nsub||300\nsub|nobody|300\n"
        );
    }
    cluster.write("usage", "Account|User|RawUsage\nlab|nobody|7\nlab|stranger|1\n");
    assert!(load(&["Usage=usage"]).fails().contains("line 3"));
}

#[test]
fn pbs_lines_ask_for_what_they_do_in_slurm() {
    let cluster = Cluster::start_with(TWO_NODES, &SMALL);
    let listed = |lines: &str, options: &[&str], format: &str| {
        cluster.write("job.sh", format!("#!/bin/sh\n{lines}\ntrue\n"));
        let job = cluster.submit(&[options, &["--hold", "job.sh"]].concat());
        cluster.run("squeue", &["-h", "-j", &job.to_string(), "-o", format])
    };
    assert_eq!(listed("#PBS -l nodes=2:ppn=2,walltime=1:30 -p 10", &[], "%D %C %l %y"), "2 4 2:00 10\n");
    assert_eq!(listed("#PBS -l select=2:ncpus=4:mpiprocs=2:mem=1gb", &[], "%D %C %m"), "2 8 1G\n");
    assert_eq!(listed("#PBS -t 1-2 -q main -S /bin/bash -V", &[], "%K %P"), "1-2 main\n");
    assert_eq!(listed("#SBATCH -J own\ntrue\n#PBS -N late", &[], "%j"), "late\n");
    assert_eq!(listed("#PBS -l nodes=1:ppn=2,pmem=500mb", &[], "%C %m"), "2 500M\n");
    assert_eq!(listed("#PBS -l mem=2gb,pmem=500mb", &[], "%m"), "2G\n");
    for (line, expected) in [("#PBS -r n", "Requeue=0"), ("#SBATCH --no-requeue\n#PBS -r y", "Requeue=1")] {
        let job = listed(line, &[], "%i");
        assert!(cluster.run("scontrol", &["show", "job", job.trim()]).contains(expected), "{line}");
    }
    assert_eq!(listed("#PBS -N pbs", &["-J", "flag"], "%j"), "flag\n");
    assert_eq!(listed("#PBS -N pbs -d /tmp", &["--ignore-pbs"], "%j"), "job.sh\n");
    let output = cluster.command("sbatch").arg("job.sh").output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("job.sh line 2: #PBS -d is not supported"),
        "{output:?}"
    );
}
