//! Asking for GPUs, licences, features, threads and deadlines, and changing what a pending job asks for.

use crate::harness::{Cluster, Run, eventually};

const SITE: &str = "SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
Licenses=matlab:4,ansys
NodeName=n[1-2] Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=8000 Features=intel,ib Weight=9
NodeName=n3 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=8000 Features=amd
NodeName=g[1-2] Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=16000 Gres=gpu:a100:2(S:1),nic:4
PartitionName=batch Nodes=n[1-3] Default=YES DefaultTime=60
PartitionName=whole Nodes=n[1-2] OverSubscribe=EXCLUSIVE
PartitionName=gpu Nodes=g[1-2] DefaultTime=60
PartitionName=fat Nodes=g[1-2] DefaultTime=60 DefCpuPerGPU=4 DefMemPerGPU=2000
";

fn submit(cluster: &Cluster, options: &str) -> u64 {
    cluster.submit(&options.split_whitespace().chain(["--wrap=sleep 3000"]).collect::<Vec<_>>())
}

fn running(cluster: &Cluster, options: &str) -> u64 {
    let job = submit(cluster, options);
    cluster.await_state(job, "RUNNING");
    job
}

fn shown(cluster: &Cluster, job: u64, fields: &str) -> String {
    let format = fields.replace(',', ": ,") + ":";
    cluster.run("squeue", &["-h", "-j", &job.to_string(), "-O", &format]).trim_end().into()
}

#[test]
fn jobs_get_what_slurm_gives_them() {
    let cluster = Cluster::start_with(SITE, &["--emulate"]);
    for (options, expected) in [
        ("-n1", "n3 cpu=2,mem=200M,node=1,billing=2"),
        ("-n3 --hint=nomultithread", "n3 cpu=6,mem=300M,node=1,billing=6"),
        ("-C intel&ib -x n1", "n2 cpu=2,mem=200M,node=1,billing=2"),
        ("-N 2-4", "n[1-3] cpu=6,mem=600M,node=3,billing=6"),
        ("-N 2-3 -C [amd|intel]", "n[1-2] cpu=4,mem=400M,node=2,billing=4"),
        ("-p whole", "n1 cpu=8,mem=800M,node=1,billing=8"),
        ("-L matlab:2,ansys", "n3 cpu=2,mem=200M,node=1,billing=2,license/ansys=1,license/matlab=2"),
        ("-p batch,gpu --gres=nic:3", "g1 cpu=2,mem=200M,node=1,billing=2,gres/nic=3"),
        ("-p gpu -G a100:3", "g[1-2] cpu=4,mem=400M,node=2,billing=4,gres/gpu=3,gres/gpu:a100=3"),
        ("-p gpu -n2 --gpus-per-task=1", "g1 cpu=2,mem=200M,node=1,billing=2,gres/gpu=2,gres/gpu:a100=2"),
        (
            "-p gpu --gres=gpu:2 --cpus-per-gpu=3 --mem-per-gpu=1G",
            "g1 cpu=6,mem=2G,node=1,billing=6,gres/gpu=2,gres/gpu:a100=2",
        ),
        ("-p fat -G1", "g1 cpu=4,mem=2000M,node=1,billing=4,gres/gpu=1,gres/gpu:a100=1"),
    ] {
        let job = running(&cluster, options);
        assert_eq!(shown(&cluster, job, "NodeList,tres-alloc"), expected, "{options}");
        cluster.run("scancel", &[&job.to_string()]);
        cluster.await_empty_queue();
    }
    for (options, cause) in [
        ("-C sparc", "Invalid feature specification (no node has the feature sparc)"),
        ("-p gpu -G v100:1", "no node has a gpu of type v100"),
        ("-p gpu --gres=gpu:3", "with at most 2 GPUs"),
        ("--threads-per-core=4", "at most 2 threads a core"),
        ("-L matlab:5", "Invalid license specification (the site has 4 of licence matlab)"),
        ("-t 60 --deadline=now+30minutes", "does not fit before its deadline"),
    ] {
        let error = cluster.command("sbatch").args(options.split(' ')).arg("--wrap=true").fails();
        assert!(error.contains(cause), "{options}: {error}");
    }
}

#[test]
fn a_script_is_told_what_it_may_use() {
    let cluster = Cluster::start(SITE);
    let told = |options: &str, names: &str| {
        let words: Vec<_> = names.split(' ').map(|name| format!("${{SLURM_{name}-unset}}")).collect();
        let wrap = format!("--wrap='echo {}'", words.join(" "));
        cluster.sh(&format!("export SLURM_GPUS=9; {options} -QW -o out {wrap}; cat out"))
    };
    let cpus = "CPUS_ON_NODE TASKS_PER_NODE THREADS_PER_CORE GPUS";
    assert_eq!(told("sbatch", cpus), "2 2 unset unset\n");
    assert_eq!(told("SBATCH_HINT=nomultithread sbatch -p whole -c2", cpus), "4 2 1 unset\n");
    let gpus = "GPUS GPUS_PER_NODE MEM_PER_GPU NTASKS JOB_LICENSES";
    assert_eq!(
        told("SBATCH_GPUS=a100:2 sbatch -p gpu --ntasks-per-gpu=2", gpus),
        "a100:2 unset unset 4 unset\n"
    );
    assert_eq!(
        told("sbatch -p gpu --gpus-per-node=1 --mem-per-gpu=1G -L matlab:2", gpus),
        "unset 1 1024 unset matlab:2\n"
    );
}

#[test]
fn listings_show_what_is_taken_and_what_is_planned() {
    let cluster = Cluster::start_with(SITE, &["--emulate"]);
    let first = running(&cluster, "-p gpu -w g1 --gres=gpu,nic:2 -L matlab:3");
    assert_eq!(
        cluster.sh("sinfo -h -n g1 -O 'Gres: ,GresUsed:'"),
        "gpu:a100:2(S:1),nic:4 gpu:a100:1(IDX:0),nic:2\n"
    );
    assert_eq!(
        cluster.sh("scontrol -o show licenses matlab"),
        "LicenseName=matlab Total=4 Used=3 Free=1 Reserved=0 Remote=no\n"
    );
    let wide = submit(&cluster, "-p gpu -N2 --gpus-per-node=2");
    eventually("the wide job has a firm start", || shown(&cluster, wide, "SchedNodes") == "g[1-2]");
    assert_eq!(shown(&cluster, wide, "NumNodes,NumCPUs,Gres"), "2 2 gres:gpu:2");
    assert_eq!(cluster.sh("sinfo -h -t planned -o '%N %T'"), "g2 planned\n");
    assert_eq!(cluster.sh("squeue -h -L matlab -o '%i %W'"), format!("{first} matlab:3\n"));
    assert_eq!(
        cluster.record(first, "ReqTRES"),
        "billing=1,cpu=1,gres/gpu=1,gres/nic=2,license/matlab=3,mem=100M,node=1"
    );
}

#[test]
fn a_deadline_cuts_a_time_limit_that_may_be_cut() {
    let cluster = Cluster::start_with(SITE, &["--emulate"]);
    for options in ["-p whole", "-t 600 --time-min=10"] {
        let job = running(&cluster, &format!("{options} --deadline=now+2hours"));
        let minutes: u32 = cluster.record(job, "TimelimitRaw").parse().unwrap();
        assert!((110..=121).contains(&minutes), "{options}: {minutes}");
    }
}

#[test]
fn an_update_is_admitted_as_a_submission_is() {
    let cluster = Cluster::start_with(SITE, &["--emulate"]);
    let (job, other) = (submit(&cluster, "-H -t 30"), submit(&cluster, "-H"));
    let update = |job: u64, keys: &str| {
        let mut command = cluster.command("scontrol");
        command.args(["update", &format!("JobId={job}")]).args(keys.split(' '));
        command
    };
    for (keys, fields, expected) in [
        ("NumNodes=2 NumTasks=4 CPUsPerTask=2", "NumNodes,NumTasks,NumCPUs", "2 4 8"),
        ("MinMemoryNode=1G Features=ib Licenses=ansys", "MinMemory,Feature,Licenses", "1G ib ansys"),
        ("MinMemoryCPU=50 ReqNodeList=n1 ExcNodeList=n3", "MinMemory,ReqNodes,ExcNodes", "50M n1 n3"),
        ("TimeLimit-=10 TimeMin=5", "TimeLimit,MinTime", "20:00 5:00"),
        ("TimeLimit=+1:00:00 Deadline=2090-01-02", "TimeLimit,Deadline", "1:20:00 2090-01-02T00:00:00"),
        ("Features= ReqNodeList= Partition=gpu Gres=gpu:2", "Feature,Gres", "(null) gres:gpu:2"),
        (&format!("Dependency=afterok:{other}"), "Dependency", &format!("afterok:{other}(unfulfilled)")),
    ] {
        update(job, keys).succeeds();
        assert_eq!(shown(&cluster, job, fields), expected, "{keys}");
    }
    let before = cluster.sh("scontrol show job");
    for (job, keys, cause) in [
        (job, "Gres=gpu:3", "Requested node configuration is not available"),
        (job, "NumNodes=1 Features=sparc", "Invalid feature specification"),
        (job, "Licenses=ansys:2", "Invalid license specification"),
        (job, "ReservationName=none", "Requested reservation is invalid"),
        (job, "TimeLimit-=2-0", "no time left"),
        (job, "TimeMin=2-0", "the minimum time is over the time limit"),
        (job, "Deadline=now+60", "does not fit before its deadline"),
        (job, "NumTasks=0", "Invalid NumTasks value"),
        (job, "Dependency=afterok:999", "there is no job 999"),
        (other, &format!("Dependency=afterany:{job}"), "would wait for itself"),
    ] {
        let error = update(job, keys).fails();
        assert!(error.contains(cause), "{keys}: {error}");
    }
    assert_eq!(cluster.sh("scontrol show job"), before);

    cluster.sh(&format!("scontrol release {job}; scontrol update JobId={job} Dependency="));
    cluster.await_state(job, "RUNNING");
    assert!(update(job, "NumNodes=1").fails().contains("Job is no longer pending execution"));
}
