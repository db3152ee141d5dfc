//! The command lines of tools that drive Slurm, and the output that each one parses.

use crate::harness::{Cluster, Run, SMALL_SITE, eventually};

/// Submits a script on standard input. Returns what `sbatch` prints.
fn pipe(cluster: &Cluster, arguments: &str, directives: &[&str], body: &str) -> String {
    let header: String = directives.iter().map(|line| format!("#SBATCH {line}\n")).collect();
    cluster.write("job.sh", format!("#!/bin/bash\n{header}{body}\n"));
    cluster.sh(&format!("sbatch {arguments} <job.sh"))
}

fn await_text(cluster: &Cluster, file: &str, text: &str) {
    eventually(&format!("{file} holds {text:?}"), || cluster.read(file).contains(text));
}

fn with_account() -> Cluster {
    let cluster = Cluster::start(SMALL_SITE);
    cluster.sh("sacctmgr -i add account lab; sacctmgr -i add user $(id -un) Account=lab");
    cluster
}

#[test]
fn nextflow() {
    let cluster = with_account();
    let directives = [
        "-J nf-align_(1)",
        "-o .command.log",
        "--no-requeue",
        "--signal B:USR2@30",
        "-c 2",
        "-t 00:10:00",
        "--mem 1024M",
        "-p batch",
        "-A lab",
    ];
    assert_eq!(pipe(&cluster, "", &directives, "echo up; exec sleep 300"), "Submitted batch job 1\n");
    await_text(&cluster, ".command.log", "up");
    assert_eq!(
        pipe(&cluster, "-H", &["--array 0-1", "--mem-per-cpu 100M"], "true"),
        "Submitted batch job 2\n"
    );
    let poll = |more| cluster.sh(&format!("squeue --noheader -o '%i %t' -t all {more} -u $(id -un) | sort"));
    assert_eq!(poll("-p batch"), "1 R\n2_[0-1] PD\n");
    cluster.sh("scontrol release 2; scancel 1");
    eventually("all have ended", || poll("") == "1 CA\n2_0 CD\n2_1 CD\n");
}

const ONDEMAND_FIELDS: &str = "Account JobID BatchHost MinCpus NumCPUs MinTmpDisk NumNodes EndTime Dependency \
    Feature ArrayJobID GroupName GroupID OverSubscribe Sockets JobArrayID Cores Name Threads Comment ArrayTaskID \
    TimeLimit TimeLeft MinMemory TimeUsed ReqNodes NodeList Command Contiguous QOS Partition PriorityLong Reason \
    StartTime StateCompact State UserName UserID Reservation SubmitTime WCKey Licenses ExcNodes CoreSpec Nice \
    SchedNodes SCT WorkDir tres-alloc tres-per-node";

#[test]
fn open_ondemand_jobs() {
    let cluster = with_account();
    let options = "--parsable --export NONE -H -D $PWD -J sys/desktop -i /dev/null -o out -e err -p gpu -A lab \
        -t 01:00:00 -n 2 --qos normal --begin 2020-01-01T00:00:00 --gpus-per-node 1 --mail-user a@example.org \
        --mail-type BEGIN,END --no-requeue -M demo";
    assert_eq!(pipe(&cluster, options, &[], "true"), "1;demo\n");
    assert_eq!(
        pipe(&cluster, "--parsable --export ALL,A,B -a 1-2 -d afterok:1,afterany:1", &[], "true"),
        "2\n"
    );

    let format: Vec<_> = ONDEMAND_FIELDS.split(' ').map(|field| format!("{field}:\x1f")).collect();
    let arguments =
        ["--all", "--states=all", "--noconvert", "-O", &format.join(","), "-j", "1", "-M", "demo"];
    let listing = cluster.run("squeue", &arguments);
    let [title, _, row] = listing.lines().collect::<Vec<_>>()[..] else { panic!("{listing}") };
    assert_eq!((title, row.matches('\x1f').count()), ("CLUSTER: demo", format.len()));
    let value =
        |name| ONDEMAND_FIELDS.split(' ').zip(row.split('\x1f')).find(|pair| pair.0 == name).unwrap().1;
    let names =
        ["Account", "JobID", "Name", "TimeLimit", "Comment", "Reason", "StateCompact", "tres-per-node"];
    assert_eq!(
        names.map(value),
        ["lab", "1", "sys/desktop", "1:00:00", "(null)", "JobHeldUser", "PD", "gres:gpu:1"]
    );
    assert!(value("tres-alloc").contains("mem=200M"), "{row}");

    cluster.sh("scontrol hold 2 -M demo; scancel 2 -M demo; scontrol release 1 -M demo");
    cluster.await_state(1, "COMPLETED");
    let history = cluster.sh(
        "sacct -P --delimiter \x1f -n --units G --allocations -o User,Group,JobId,JobName,Elapsed,ReqMem,AllocCPUS,\
ReqCPUS,Timelimit,State,TotalCPU,MaxRSS,Partition,Submit,Start,End,ReqTRES --state CD -j 1 -S 2020-01-01 -E now -M demo",
    );
    let cells: Vec<_> = history.split('\x1f').collect();
    assert_eq!(cells.len(), 17, "{history}");
    assert_eq!([2, 5, 6, 8, 9, 12].map(|at| cells[at]), ["1", "0.20G", "2", "01:00:00", "COMPLETED", "gpu"]);
    let unknown = cluster.command("squeue").args(["-j", "99", "-M", "demo"]).fails();
    assert!(unknown.contains("Invalid job id specified"), "{unknown}");
}

#[test]
fn open_ondemand_site() {
    let cluster = with_account();
    assert_eq!(cluster.sh("sinfo '-aho %F/%C' -M demo"), " 0/6/0/6/0/32/0/32\n");
    let nodes = cluster.sh("sinfo -ahNO nodehost:100,gres:512,gresused:512,statelong -M demo");
    let first: Vec<_> = nodes.split_whitespace().skip(1).take(3).collect();
    assert_eq!(first, ["gpu:a100:2", "gpu:a100:0(IDX:N/A)", "idle"]);
    let features = cluster.sh("sinfo -ho '\x1e%c\x1f%n\x1f%f' -M demo");
    assert!(features.contains("\x1e4\x1fn01\x1fintel,ib\n"), "{features:?}");
    let partitions = cluster.sh("scontrol show part -o -M demo");
    assert_eq!(partitions.lines().count(), 3);
    assert!(partitions.split_whitespace().all(|word| word.contains('=')), "{partitions}");
    for word in [" AllowAccounts=ALL ", " AllowQos=ALL ", " TRES=cpu=16,mem=32000M,node=4"] {
        assert!(partitions.contains(word), "{partitions}");
    }
    let accounts = "sacctmgr -nP show users withassoc format=account,qos where user=$(id -un) cluster=demo";
    assert!(cluster.sh(accounts).contains("lab|normal\n"));
}

#[test]
fn jupyterhub() {
    let cluster = Cluster::start(SMALL_SITE);
    let directives = [
        "--output=spawner_%j.log",
        "--job-name=spawner-jupyterhub",
        "--chdir=.",
        "--export=PATH,BERTH_SOCKET,TOKEN=secret",
        "--get-user-env=L",
        "--partition=gpu",
        "--time=1:00:00",
        "--mem=1G",
        "--gres=gpu:1",
        "--cpus-per-task=2",
    ];
    let body = "trap 'echo SIGTERM received' TERM\nsrun sh -c 'echo token $TOKEN; exec sleep 300'\nsleep 300";
    assert_eq!(pipe(&cluster, "--parsable", &directives, body), "1\n");
    await_text(&cluster, "spawner_1.log", "token secret");
    assert_eq!(cluster.sh("squeue -h -j 1 -o '%T %B'"), "RUNNING g1\n");
    cluster.sh("scancel 1");
    eventually("the server is gone", || cluster.sh("squeue -h -j 1 -o '%T %B'").is_empty());
    await_text(&cluster, "spawner_1.log", "SIGTERM received");
}

#[test]
fn cromwell_batchtools_and_clustermq() {
    let cluster = Cluster::start(SMALL_SITE);
    let cromwell =
        "sbatch -J cromwell_a -D $PWD -o out -e err -t 10 -p batch -n 2 --mem-per-cpu=500 --wrap 'echo ran'";
    assert_eq!(cluster.sh(cromwell), "Submitted batch job 1\n");
    cluster.await_state(1, "COMPLETED");
    assert_eq!(cluster.sh("squeue -j 1 >/dev/null; scancel 1; cat out"), "ran\n");
    cluster.command("squeue").args(["-j", "99"]).fails();

    let reply =
        pipe(&cluster, "-H", &["--array=1-2", "--output=log_%a"], "echo $SLURM_ARRAY_TASK_ID; sleep 300");
    assert_eq!(reply.split_whitespace().nth(3), Some("2"));
    let poll = |states| {
        cluster.sh(&format!(
            "squeue --user=$(id -un) --states={states} --noheader --format=%i -r --clusters=demo | sort"
        ))
    };
    assert_eq!((poll("PD"), poll("R,S,CG")), ("2_1\n2_2\n".into(), String::new()));
    cluster.sh("scontrol release 2");
    await_text(&cluster, "log_2", "2\n");
    assert_eq!(poll("R,S,CG"), "2_1\n2_2\n");
    cluster.sh("scancel --clusters=demo 2_1 2_2");

    let workers =
        ["--job-name=cmq7", "--output=/dev/null", "--error=/dev/null", "--mem-per-cpu=4096", "--array=1-9"];
    pipe(&cluster, "--cpus-per-task=1", &workers, "sleep 300");
    cluster.sh("scancel --name cmq7");
    cluster.await_empty_queue();
}

#[test]
fn lightning() {
    let cluster = Cluster::start(SMALL_SITE);
    let task = r#"[ "$SLURM_RESTART_COUNT" ] && exit
        trap '[ $SLURM_PROCID != 0 ] || scontrol requeue $SLURM_JOB_ID' USR1
        echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURM_NTASKS $SLURM_NTASKS_PER_NODE $SLURM_NODELIST $SLURM_JOB_NAME
        sleep 300 & wait"#;
    cluster.write("train.sh", task);
    let directives =
        ["-J train -N 2 --ntasks-per-node=2 -w n[01-02] --open-mode=append", "--signal=SIGUSR1@90"];
    pipe(&cluster, "", &directives, "srun bash train.sh");
    for place in ["0 0 0", "1 1 0", "2 0 1", "3 1 1"] {
        await_text(&cluster, "slurm-1.out", &format!("{place} 4 2 n[01-02] train\n"));
    }
    // The warning is due once the limit is this near.
    cluster.sh("scontrol update JobId=1 TimeLimit=1");
    eventually("the job has run twice", || cluster.sh("sacct -nXPD -j 1 -o State").starts_with("REQUEUED\n"));
}

#[test]
fn prometheus_exporter() {
    let cluster = with_account();
    cluster.await_state(cluster.submit(&["-c2", "-w", "n03", "--wrap", "sleep 300"]), "RUNNING");
    cluster.submit(&["-H", "-A", "lab", "--wrap", "true"]);
    let exact = [
        ("squeue -a -r -h '-o %A,%T,%r' --states=all", " 2,PENDING,JobHeldUser\n 1,RUNNING,None\n"),
        ("squeue -a -r -h -o%P --states=PENDING", "batch\n"),
        ("sinfo -h '-o %C'", " 2/30/0/32\n"),
        ("sinfo -h '-o %D,%T' | sort", " 1,mixed\n 5,idle\n"),
        ("sinfo -h -o%R,%C", "batch,2/14/0/16\ndebug,0/8/0/8\ngpu,0/16/0/16\n"),
    ];
    exact.iter().for_each(|(command, output)| assert_eq!(cluster.sh(command), *output, "{command}"));
    let partial = [
        ("squeue -a -r -h '-o %A|%a|%T|%C'", " 2|lab|PENDING|1\n"),
        ("squeue -a -r -h '-o %A|%u|%T|%C'", "|RUNNING|2\n"),
        ("sinfo -h '-o \"%n %G\"'", " \"g1 gpu:a100:2\"\n"),
        (
            "sinfo -h -N -O NodeList,AllocMem,Memory,CPUsState,StateLong | tr -s ' '",
            "n03 200 8000 2/2/0/4 mixed",
        ),
        ("sshare -n -P -o account,fairshare", "\n lab|"),
        ("sdiag", "Cycles per minute:"),
        ("sdiag", "Depth Mean:"),
        ("sdiag", "Total backfilled jobs (since last slurm start):"),
    ];
    for (command, part) in partial {
        let output = cluster.sh(command);
        assert!(output.contains(part), "{command}: {output}");
    }
}
