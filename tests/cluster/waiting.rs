//! `berth why`, `free` and `plan`, `sbatch --test-only`, and the start times in listings.

use serde_json::{Value, json};

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, eventually};

fn json_of(cluster: &Cluster, command: &str) -> Value {
    serde_json::from_str(&cluster.sh(&format!("berth {command} --json"))).unwrap()
}

fn submit(cluster: &Cluster, options: &str) -> u64 {
    cluster.sh(&format!("sbatch --parsable --wrap 'sleep 9000' {options}")).trim().parse().unwrap()
}

/// What a command that succeeds says on stderr.
fn remark(cluster: &Cluster, script: &str) -> String {
    cluster.sh(&format!("{script} 2>&1"))
}

#[test]
fn every_command_tells_the_same_story_of_stranded_cpus() {
    let site = "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\n\
                NodeName=n[01-11] CPUs=8 RealMemory=16000\nPartitionName=main Nodes=ALL Default=YES\n";
    let cluster = Cluster::start_with(site, &["--emulate"]);
    let first = submit(&cluster, "-c7 --mem=14800 -t 60");
    submit(&cluster, "-c7 --mem=14800 -t 120 -a 1-10");
    let [job, next] = [(); 2].map(|()| submit(&cluster, "-c2 --mem=14000 -t 30"));
    let small = submit(&cluster, "--mem=8G -t 30");
    eventually("a start is firm", || json_of(&cluster, &format!("why {job}"))["firm"] == true);

    let why = json_of(&cluster, &format!("why {job}"));
    assert_eq!(
        (&why["reason"], &why["nodes"], &why["blocked_by"]),
        (&json!("Resources"), &json!({"cpu": 11}), &json!([first]))
    );
    for id in [job, next] {
        let listed = cluster.sh(&format!("SLURM_TIME_FORMAT=%s squeue -h --start -j {id} -o %S"));
        assert_eq!(listed.trim(), json_of(&cluster, &format!("why {id}"))["expected_start"].to_string());
    }
    let start = why["expected_start"].as_i64().unwrap() + 59;
    for zone in ["UTC", "Asia/Kathmandu", "XYZ-3"] {
        let text = cluster.sh(&format!("TZ={zone} berth why {job}"));
        let shown = |at| text.contains(cluster.sh(&format!("TZ={zone} date -d @{at} +%H:%M")).trim());
        assert!(shown(start) || shown(start + 1), "{zone}: {text}");
    }

    let why = json_of(&cluster, &format!("why {small}"));
    assert_eq!(
        (&why["nodes"], &why["suggestions"][0]["option"]),
        (&json!({"memory": 11}), &json!("--mem=1200M"))
    );
    assert_eq!(cluster.sh("sinfo -ho %C"), "77/11/0/88\n");
    let cpus = &json_of(&cluster, "free")["partitions"][0]["cpus"];
    assert_eq!((&cpus["usable"], &cpus["stranded"]), (&json!(0), &json!({"memory": 11})));
    assert_eq!(json_of(&cluster, "why --node n03")["cpus"]["stranded"], json!({"memory": 1}));
    assert_eq!(json_of(&cluster, "plan")["starts"][0]["job"], job.to_string());
    cluster.await_state(submit(&cluster, "--mem=1200M -t 30"), "RUNNING");
}

#[test]
fn a_trial_passes_admission_and_writes_nothing() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    let now = remark(&cluster, "sbatch --test-only -n20 --wrap true");
    assert!(now.starts_with("sbatch: Job 1 to start at 2"), "{now}");
    assert!(now.ends_with(" using 20 processors on nodes n[1-2] in partition main\n"), "{now}");
    assert_eq!(submit(&cluster, "-n32 -t 60"), 1);
    cluster.await_state(1, "RUNNING");
    let trial = remark(&cluster, "sbatch --test-only -w n2 --wrap true");
    assert_eq!(submit(&cluster, "-w n2"), 2);
    eventually("the trial's start is the job's", || {
        let start = cluster.sh("squeue -hj 2 -o %S");
        trial
            == format!(
                "sbatch: Job 2 to start at {} using 1 processors on nodes n2 in partition main\n",
                start.trim()
            )
    });
    let refused = cluster.command("sbatch").args(["--test-only", "-c999", "--wrap", "true"]).fails();
    assert!(
        refused.starts_with("allocation failure: Requested node configuration is not available"),
        "{refused}"
    );
}

#[test]
fn what_could_never_run_is_refused_at_submission_and_in_an_update() {
    let site = TWO_NODES.replace("State=UP", "MaxTime=60 AllowAccounts=lab") + "EnforcePartLimits=ALL\n";
    let cluster = Cluster::start_with(&site, &["--emulate"]);
    cluster.sh("sacctmgr -i add account lab,other; sacctmgr -i add user $(id -un) account=lab,other");
    let refusal =
        |options: &str| cluster.command("sbatch").args(["-A", "lab", "--wrap", "true", options]).fails();
    assert!(refusal("-c999").contains("at most 16 CPUs and 16000 MB"));
    assert!(refusal("-Cwarp").contains("no node has the feature warp"));
    assert!(refusal("-t61").contains("Requested time limit is invalid"));

    let job = submit(&cluster, "-A lab -t 30 --hold");
    let record = || cluster.sh(&format!("squeue -hj {job} -o '%l %a'"));
    for setting in ["TimeLimit=61", "Account=other"] {
        cluster.command("scontrol").args(["update", &format!("JobId={job}"), setting]).fails();
        assert_eq!(record(), "30:00 lab\n");
    }
}

#[test]
fn a_job_over_its_partitions_limit_may_be_left_to_wait_and_is_told_so() {
    let site = TWO_NODES.replace("State=UP", "MaxTime=60") + "EnforcePartLimits=NO\n";
    let cluster = Cluster::start_with(&site, &["--emulate"]);
    let job = submit(&cluster, "-t 90");
    let why = json_of(&cluster, &format!("why {job}"));
    assert_eq!((&why["reason"], &why["limit"]["allowed"]), (&json!("PartitionTimeLimit"), &json!(60)));
    assert_eq!(why["suggestions"], json!([{"option": "--time=1:00:00", "update": "TimeLimit=1:00:00"}]));
    cluster.sh(&format!("scontrol update JobId={job} TimeLimit=1:00:00"));
    cluster.await_state(job, "RUNNING");
}

#[test]
fn the_history_says_why_a_job_failed_and_mistakes_get_one_line() {
    let cluster = Cluster::start(&format!("{TWO_NODES}MinJobAge=2\n"));
    let job = cluster.submit(&["-o", "/dev/null/out", "--wrap", "true"]).to_string();
    eventually("the queue forgets", || cluster.run("squeue", &["-ht", "all"]).is_empty());
    let why = cluster.run("berth", &["why", &job]);
    assert!(why.starts_with("Job 1 failed: ") && why.contains("/dev/null/out"), "{why}");
    for (arguments, words) in [
        (&["why", "99"][..], "there is no job 99"),
        (&["why", "1_4"], "there is no job 1_4"),
        (&["why", "soon"], "soon"),
        (&["why"], "required"),
        (&["why", "--node", "n7"], "there is no node 'n7'"),
        (&["free", "-p", "mian"], "did you mean main?"),
        (&["plan", "--hours", "0"], "--hours"),
    ] {
        let error = cluster.command("berth").args(arguments).fails();
        assert!(error.contains(words), "{error}");
    }
}
