//! The site's submit filter, and the data that it keeps private.

use std::os::unix::process::CommandExt;

use nix::unistd::{User, geteuid};

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, Site, eventually, skip};

const FILTER: &str = r#"
local tricks = {
    loop = function() while true do pcall(function() while true do end end) end end,
    hog = function() return string.rep("x", 1 << 30) end,
    crash = function() error("oops") end,
    silent = function() end,
    leave = function() os.exit(0) end,
    unknown = function(job) job.burst_buffer = "x" return 0 end,
    approve = function(job) job.priority = 0 return 0 end,
    gpus = function(job) slurm.log_user("%d a GPU", job.ntasks_per_tres) return slurm.ERROR end,
    account = function() return slurm.ESLURM_INVALID_ACCOUNT end,
    no = function() slurm.log_user("one") slurm.log_user("%s", "two") return slurm.ERROR end,
}
function slurm_job_submit(job, partitions, uid)
    if tricks[job.name] then return tricks[job.name](job) end
    if job.time_limit == slurm.NO_VAL then job.time_limit = partitions.short.max_time end
    if job.partition == nil and job.min_mem_per_node == nil then job.partition = "short" end
    job.comment = string.format("%s %d", partitions.short.nodes, job.min_cpus)
    if job.name == "told" then slurm.log_user("hello\27[2J") end
    return uid == job.user_id and slurm.SUCCESS or slurm.ERROR
end
function slurm_job_modify(changes, job, partitions, uid)
    if changes.partition ~= nil or changes.comment == "" then return slurm.ESLURM_ACCESS_DENIED end
    if changes.time_limit ~= slurm.NO_VAL then
        changes.comment = job.time_limit .. " to " .. changes.time_limit
    end
    return slurm.SUCCESS
end
"#;

fn start(settings: &str) -> Cluster {
    let cluster = Cluster::unstarted("cluster");
    cluster.write("job_submit.lua", FILTER.replace('\n', "\r\n"));
    let conf = cluster
        .write("slurm.conf", format!("{TWO_NODES}PartitionName=short Nodes=n1 MaxTime=30\n{settings}"));
    cluster.up_command().arg("--config").arg(conf).arg("--emulate").succeeds();
    cluster
}

#[test]
fn the_filter_changes_and_refuses_submissions_and_updates() {
    let cluster = start("JobSubmitPlugins=lua");
    let said = |script: &str| cluster.sh(&format!("{script} 2>&1 || echo failed"));
    let job = cluster.submit(&["--hold", "-n2", "-c3", "--wrap=true"]);
    let listed = || cluster.sh(&format!("squeue -h -j {job} -o '%P %l %k'"));
    assert_eq!(listed(), "short 30:00 n1 6\n");
    cluster.sh(&format!("scontrol update job {job} TimeLimit-=10"));
    assert!(said(&format!("scontrol update job {job} Partition=main")).contains("Access/permission denied"));
    assert!(said(&format!("scontrol update job {job} Comment=")).contains("Access/permission denied"));
    assert_eq!(listed(), "short 20:00 30 to 20\n");

    let told = said("sbatch -Q -J told --wrap=true");
    assert!(
        told.starts_with("sbatch: hello") && !told.contains(['\x1b']) && !told.contains("failed"),
        "{told}"
    );
    let as_slurm = "sbatch: error: one\nsbatch: error: two\nsbatch: error: Batch job submission failed: Unspecified error\nfailed\n";
    assert_eq!(said("sbatch -J no --wrap=true"), as_slurm);
    assert!(said("sbatch -J gpus -G2 --ntasks-per-gpu=3 --wrap=true").contains("error: 3 a GPU"));
    assert!(said("sbatch -J gpus --wrap=true").contains("error: 65534 a GPU"));
    assert!(said("srun -J no true").starts_with("srun: error: one\n"));
    assert!(said("sbatch --test-only -J no --wrap=true").contains("one two"));
    assert!(said("sbatch --test-only --wrap=true").contains("in partition short"));
    for (name, cause) in [
        ("account", "Invalid account or account/partition"),
        ("loop", "ran out of time"),
        ("hog", "64 MiB"),
        ("crash", "job_submit.lua:5: oops"),
        ("silent", "returned no number"),
        ("leave", "exit"),
        ("unknown", "cannot set 'burst_buffer'"),
    ] {
        let error = cluster.command("sbatch").args(["-J", name, "--wrap=true"]).fails();
        assert!(error.contains(cause), "{name}: {error}");
    }
    assert_eq!(cluster.submit(&["--wrap=true"]), job + 2);
    let held = cluster.submit(&["-J", "approve", "--wrap=true"]);
    assert_eq!(cluster.sh(&format!("squeue -h -j {held} -o %r")), "JobHeldAdmin\n");
}

#[test]
fn a_filter_that_is_not_lua_starts_no_cluster() {
    let cluster = Cluster::unstarted("cluster");
    let conf = cluster.write("site.toml", "submit_filter = \"\\nif then\"\n[[nodes]]\nnames = \"n1\"\n");
    assert!(cluster.up_command().arg("--config").arg(conf).fails().contains("job_submit.lua:2"));
}

fn nobody() -> Option<User> {
    let user = User::from_name("nobody").ok().flatten().filter(|_| geteuid().is_root());
    user.is_none().then(|| skip("private data", "it needs root, and the user nobody"));
    user
}

/// All that a script prints, errors included.
fn run_as(user: &User, cluster: &Cluster, script: &str) -> String {
    let mut shell = cluster.command("sh");
    shell
        .args(["-c", &format!("{{ {script}; }} 2>&1 || true")])
        .uid(user.uid.as_raw())
        .gid(user.gid.as_raw());
    shell.succeeds()
}

#[test]
fn private_data_is_seen_only_by_those_whom_it_concerns() {
    let Some(user) = nobody() else { return };
    let cluster = start(
        "PrivateData=jobs,usage,users,accounts,reservations\nFirstJobId=7001\nPriorityType=priority/multifactor",
    );
    cluster.sh("sacctmgr -i add account lab,other; sacctmgr -i add user nobody Account=other
        sacctmgr -i add user root Account=lab
        scontrol create reservation ReservationName=secret StartTime=now+1day Duration=60 Nodes=n2 Users=root
        sbatch -A lab -t 60 -w n1 --exclusive --wrap='sleep 1000'; sbatch -t 60 -w n1 --wrap=true");
    cluster.await_state(7001, "RUNNING");
    let sh = |script: &str| run_as(&user, &cluster, script);
    assert_eq!(sh("sbatch --parsable -t 5 -w n1 --wrap=true"), "7003\n");
    for listing in ["squeue -h -o %i", "sacct -anXP -o JobID", "sprio -h -o %i"] {
        assert_eq!(sh(listing).trim(), "7003", "{listing}");
    }
    assert!(sh("scontrol show job 7001").contains("Invalid job id specified"));
    assert!(sh("berth why 7001").contains("there is no job 7001"));
    assert!(sh("sacctmgr dump berth").contains("denied"));
    let told = sh("berth why 7003; berth why 7003 --json; berth why --node n1; berth plan --hours 48; berth free
        scontrol show reservation; berth why --node n2; sacctmgr show assoc; sacctmgr show account; sshare -a");
    assert!(told.contains("private job") && told.contains("nobody") && !told.contains("error"), "{told}");
    let words: Vec<_> = told.split(|letter: char| !letter.is_alphanumeric()).collect();
    assert!(["7001", "7002", "secret", "lab"].iter().all(|word| !words.contains(word)), "{told}");

    cluster.sh("sacctmgr -i add coordinator Account=lab Names=nobody");
    assert_eq!(sh("squeue -h -S i -o %i"), "7001\n7003\n");
    cluster.sh("sacctmgr -i modify user nobody set AdminLevel=Operator");
    assert_eq!(sh("squeue -h -S i -o %i"), "7001\n7002\n7003\n");
}

#[test]
fn usage_nodes_and_partitions_are_private_though_jobs_are_not() {
    let Some(user) = nobody() else { return };
    let cluster = start("PrivateData=nodes,partitions,usage");
    let sh = |script: &str| run_as(&user, &cluster, script);
    assert!(
        cluster.sh("scontrol show config").contains("PrivateData             = nodes,partitions,usage\n")
    );
    for command in ["sinfo", "scontrol show node", "berth free", "berth plan", "berth why --node n1"] {
        assert!(sh(command).contains("keeps its nodes private"), "{command}");
        cluster.sh(command);
    }

    let tried = sh("sbatch --test-only --wrap=true");
    assert!(tried.ends_with("on nodes (private) in partition (private)\n"), "{tried}");
    for options in ["-p shrot", "-c 999"] {
        for command in ["sbatch", "sbatch --test-only"] {
            let script = format!("{command} {options} --wrap=true");
            let (to_user, to_root) = (sh(&script), cluster.sh(&format!("{script} 2>&1 || true")));
            assert!(to_user.contains("private") && to_root.contains("main"), "{to_user}{to_root}");
            assert!(!to_user.contains("main") && !to_user.contains("short"), "{to_user}");
        }
    }

    let theirs = cluster.submit(&["--mem=1", "--wrap=sleep 1000"]);
    let own = sh("sbatch --parsable --mem=1 --wrap='sleep 1000'").trim().to_owned();
    let report = "sreport -nP user top Start=now-1hour End=now+1hour Format=Login -t Seconds | sort";
    eventually("both users have some usage", || cluster.sh(report) == "nobody\nroot\n");
    assert_eq!(sh(report), "nobody\n");
    assert_eq!(sh("squeue -h -S i -o %i"), format!("{theirs}\n{own}\n"));
    let size = "sreport -nP cluster Utilization Format=TresCount";
    assert_eq!(sh(size), cluster.sh(size));

    assert!(sh(&format!("scontrol write batch_script {own} -")).ends_with("sleep 1000\n"));
    for script in [
        format!("scontrol write batch_script {theirs} -"),
        format!("sacct -B -j {theirs}"),
        format!("scontrol notify {theirs} hello"),
        "sbatch --priority=9 --wrap=true".into(),
        "scontrol update job $(sbatch --parsable -H --wrap=true) Priority=9".into(),
    ] {
        assert!(sh(&script).contains("Access/permission denied"), "{script}");
    }

    assert!(cluster.sh("sdiag").contains("nobody"));
    let counted = sh("sdiag");
    assert!(counted.contains("nobody") && !counted.contains("root"), "{counted}");
}

#[test]
fn root_on_a_node_sees_only_that_node_and_its_jobs() {
    let site = Site::empty();
    let private =
        "PartitionName=aside Nodes=n2\nPrivateData=jobs,nodes,partitions,users,accounts,reservations\n";
    site.init(&format!("{}{private}", Site::NODES), &[]);
    site.admit("login", &site.token("ctl1", &["--login", "login"]), "agent");
    site.admit("n1", &site.token("login", &["--compute", "n1"]), "agent");
    let on_node = |script: &str| {
        let mut shell = site.command_on("n1", "sh");
        shell.args(["-c", &format!("{{ {script}; }} 2>&1 || true")]).succeeds()
    };
    let held = site.submit(&["--hold", "--wrap", "true"]);
    assert_eq!(on_node("squeue -h; sacct -an"), "");
    assert!(on_node(&format!("berth scontrol show job {held}")).contains("Invalid job id"));
    for command in
        ["sinfo", "sinfo -n n[1-2]", "berth scontrol show node", "berth scontrol show node n2", "berth free"]
    {
        assert!(on_node(command).contains("keeps its nodes private"), "{command}");
    }
    assert!(on_node("berth sacctmgr dump berth").contains("denied"));

    eventually("the node sees itself", || on_node("sinfo -h -n n1 -o '%P %t'") == "main* idle\n");
    assert_eq!(on_node("berth scontrol update NodeName=n1 State=drain Reason=fan"), "");
    assert!(on_node("berth scontrol show node n1").contains("Reason=fan"));
    assert_eq!(on_node("berth scontrol update NodeName=n1 State=resume"), "");

    let Some(user) = nobody() else { return };
    let theirs = run_as(&user, &site, "sbatch --parsable -w n1 -D / -o /dev/null --wrap='sleep 1000'");
    site.await_state(theirs.trim().parse().expect(&theirs), "RUNNING");
    assert_eq!(on_node("squeue -h -o %i"), theirs);
}
