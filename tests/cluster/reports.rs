//! `sdiag`, `sreport`, `--json`, `--clusters`, and users' text in every listing.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, SMALL_SITE, eventually, terminal};

fn parsed(cluster: &Cluster, script: &str) -> Value {
    let text = cluster.sh(script);
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{script}: {error} in {text}"))
}

#[test]
fn sdiag_adds_up_the_calls_that_every_controller_answered() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    assert_eq!(cluster.sh("sdiag -r"), "Reset scheduling statistics\n");
    let done = cluster.submit(&["--wrap", "true"]);
    cluster.await_state(done, "COMPLETED");
    let held = cluster.submit(&["--hold", "-a", "1-5", "--wrap", "true"]);
    cluster.sh(&format!("scancel {held}_1; for i in 1 2 3 4 5 6; do scontrol show licenses; done"));

    let report = parsed(&cluster, "sdiag --json");
    let calls = |name: &str| {
        let found = report["calls"].as_array().unwrap().iter().find(|calls| calls["name"] == name).unwrap();
        assert!(found["total_us"].as_u64() > Some(0));
        found["count"].as_u64().unwrap()
    };
    assert_eq!((calls("REQUEST_LICENSE_INFO"), calls("REQUEST_SUBMIT_BATCH_JOB")), (6, 2));
    let all: u64 =
        report["calls"].as_array().unwrap().iter().map(|calls| calls["count"].as_u64().unwrap()).sum();
    assert_eq!(report["users"][0]["count"], all);
    assert_eq!(report["users"][0]["uid"], nix::unistd::getuid().as_raw());
    let jobs = json!({
        "submitted": 2, "started": 1, "backfilled": 0, "completed": 1, "cancelled": 1, "failed": 0,
        "pending": 4, "running": 0,
    });
    assert_eq!((&report["jobs"], &report["controllers"]), (&jobs, &json!(3)));

    cluster.sh("sbatch -t 60 -n 30 --wrap 'sleep 900'; sbatch -t 60 -n 32 --wrap true");
    cluster.await_state(cluster.submit(&["-t", "1", "--wrap", "true"]), "COMPLETED");
    let text = cluster.sh("sdiag");
    assert!(text.contains("\tTotal backfilled jobs (since last slurm start): 1\n"), "{text}");
    for key in ["Server thread count", "Agent queue size", "DBD Agent queue size", "Mean cycle", "Depth Mean"]
    {
        let value = text.lines().find_map(|line| line.trim_start().strip_prefix(key)?.strip_prefix(':'));
        assert!(value.unwrap().trim().parse::<u64>().is_ok(), "{key}: {text}");
    }
}

#[test]
fn sreport_and_sacct_select_and_add_up_the_history() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    let me = cluster.sh("id -un").trim().to_owned();
    cluster.sh(&format!(
        "sacctmgr -iQ add account science && sacctmgr -iQ add account physics,biology parent=science &&
         sacctmgr -iQ add user {me} account=physics,biology"
    ));
    let wide = cluster.submit(&["-J", "wide", "-A", "physics", "-n", "20", "-t", "10", "--wrap", "sleep 2"]);
    let small = cluster.submit(&["-J", "small", "-A", "biology", "-t", "20", "--wrap", "sleep 1"]);
    cluster.await_empty_queue();
    let [physics, biology] =
        [wide, small].map(|job| cluster.record(job, "CPUTimeRAW").parse::<u64>().unwrap());
    let all = physics + biology;

    let report = |words: &str| cluster.sh(&format!("sreport -nP -t sec {words} start=now-1hour end=now"));
    assert_eq!(
        report("cluster AccountUtilizationByUser tree format=account,login,used"),
        format!(
            "root||{all}\n science||{all}\n  biology||{biology}\n   biology|{me}|{biology}\n  \
             physics||{physics}\n   physics|{me}|{physics}\n"
        )
    );
    assert_eq!(report("cluster util format=allocated,trescount"), format!("{all}|32\n"));
    assert_eq!(report("user top topcount=1 format=account,used"), format!("physics|{physics}\n"));
    assert_eq!(report("user top group format=account,used"), format!("biology, physics|{all}\n"));
    assert_eq!(
        report("cluster user accounts=biology -T cpu,node format=used"),
        format!("{biology}\n{biology}\n")
    );
    assert_eq!(
        report("job sizes grouping=2,30 format=account"),
        format!("root|{biology}|{physics}|0|100.00%\n")
    );
    let counted = report("job sizes grouping=individual printjobcount flatview format=account");
    assert_eq!(counted, "biology|1|0|50.00%\nphysics|0|1|50.00%\n");
    assert_eq!(cluster.sh("sreport -n user top start=2020-01-01 end=2020-01-02"), "");
    assert_eq!(
        parsed(&cluster, "sreport --json user top start=now-1hour end=now")["usage"][0]["used"],
        physics
    );
    let error = cluster.command("sreport").args(["cluster", "Utilisation"]).fails();
    assert!(error.contains("did you mean Utilization?"), "{error}");

    for (options, names) in [
        ("-I 2-30", "wide\n"),
        ("-I 1", "small\n"),
        ("-i 2", "wide\n"),
        ("-k 20", "small\n"),
        ("-k 5 -K 20", "wide\nsmall\n"),
        ("-C fast", ""),
    ] {
        assert_eq!(cluster.sh(&format!("sacct -nPX -o JobName -S now-1hour {options}")), names, "{options}");
    }
    let start = format!("$(sacct -nPX -j {wide} -o Start)");
    assert_eq!(
        cluster.sh(&format!("sacct -nP -j {wide} -T -S now-1hour -E {start} -o ElapsedRaw")),
        "0\n0\n"
    );
    let end = format!("$(sacct -nPX -j {wide} -o End)");
    assert_eq!(cluster.sh(&format!("sacct -nPX -j {wide} -T -S {end} -o ElapsedRaw")), "0\n");
}

#[test]
fn the_roll_up_and_single_attempts_give_the_same_reports() {
    let cluster = Cluster::start_with(&format!("{SMALL_SITE}Licenses=solver:4\n"), &["--emulate"]);
    let job = cluster.submit(&["-pgpu", "--gres=gpu:2", "-c3", "--mem=1G", "-Lsolver:3", "--wrap=sleep 1"]);
    cluster.sh("sbatch -n5 --wrap='sleep 1'; scancel $(sbatch --parsable -H --wrap=:)");
    cluster.await_empty_queue();
    let seconds: u64 = cluster.record(job, "ElapsedRaw").parse().unwrap();
    let report = |words: &str| cluster.sh(&format!("sreport -nP -t sec {words} start=now-1hour end=now"));
    assert_eq!(
        report("-T gres/gpu:a100,mem,license/solver,billing user top partitions=gpu format=used"),
        [2, 1024, 3, 3].map(|amount| format!("{}\n", amount * seconds)).concat()
    );
    // The roll-up knows nothing of job ids.
    for words in
        ["-T all cluster user", "user top partitions=gpu", "job sizes grouping=individual printjobcount"]
    {
        assert_eq!(report(words), report(&format!("{words} jobs=1,2,3")), "{words}");
    }
}

#[test]
fn json_has_typed_values() {
    let cluster = Cluster::start_with(SMALL_SITE, &["--emulate"]);
    let job = cluster.submit(&[
        "-p",
        "gpu",
        "--gres=gpu:1",
        "-c",
        "2",
        "--mem=1G",
        "-t",
        "5",
        "--wrap",
        "sleep 900",
    ]);
    cluster.await_state(job, "RUNNING");
    let row = &parsed(&cluster, "squeue --json")["jobs"][0];
    assert_eq!(
        (&row["id"], &row["time_limit"], &row["memory"]),
        (&json!(job.to_string()), &json!(300), &json!(1024))
    );
    assert!(row["tres"]["gres/gpu"] == 1 && row["submit"].is_i64() && row["comment"].is_null(), "{row}");
    let chosen = json!({ "cluster": "demo", "jobs": [{ "name": "wrap", "cpus": 2 }] });
    assert_eq!(parsed(&cluster, "squeue --json -o '%j %C %j'"), chosen);
    for (script, path, value) in [
        ("squeue --json -p debug", "/jobs", json!([])),
        ("squeue --json -s", "/steps/0/id", json!(format!("{job}.batch"))),
        ("sacct --json", "/jobs/0/exit_code", json!({ "code": 0, "signal": 0 })),
        ("sinfo --json -p batch", "/node_groups/0/partition", json!("batch")),
        ("sinfo --json -T", "/reservations", json!([])),
        ("scontrol --json show job", "/jobs/0/state", json!("RUNNING")),
        ("scontrol --json show node g1", "/nodes/0/allocated_cpus", json!(2)),
        ("scontrol --json show partition debug", "/partitions/0/max_time", json!(1800)),
        ("scontrol --json show reservation", "/reservations", json!([])),
        ("scontrol --json show config", "/records/0/cluster", json!("demo")),
        ("sshare --json", "/shares/0/effectv_usage", json!(1.0)),
        ("sacctmgr --json show qos", "/records/0/usage_factor", json!(1.0)),
    ] {
        assert_eq!(parsed(&cluster, script).pointer(path), Some(&value), "{script}");
    }
    let details = cluster.sh(&format!("scontrol -d show job {job}"));
    assert!(details.contains("\n     Nodes=g1 CPU_IDs=0-1 Mem=1024 GRES=gpu:a100:1(IDX:0)\n"), "{details}");
    assert!(
        cluster.sh(&format!("scontrol show step {job}.batch")).starts_with(&format!("StepId={job}.batch "))
    );
}

#[test]
fn every_command_takes_this_cluster_and_no_other() {
    let cluster = Cluster::start_with(SMALL_SITE, &["--emulate"]);
    assert_eq!(cluster.sh("sbatch -H --wrap true -M demo"), "Submitted batch job 1 on cluster demo\n");
    assert_eq!(cluster.sh("sbatch -H --parsable --wrap true -M all"), "2;demo\n");
    let commands =
        ["sacct", "scontrol hold 1", "scancel 2", "sdiag", "sinfo", "squeue", "sreport user top", "sshare"];
    for line in commands.into_iter().chain(["sbatch --wrap true", "srun true", "salloc true"]) {
        let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
        let error = cluster.command(program).args(["-M", "other"]).args(arguments.split_whitespace()).fails();
        assert!(error.contains("No cluster 'other' known: this is demo"), "{line}: {error}");
    }
    assert_eq!(cluster.sh("squeue -ho %i -S i"), "1\n2\n");
    commands.iter().for_each(|line| drop(cluster.sh(&format!("{line} -M demo"))));
    assert_eq!(cluster.sh("squeue -ho %i"), "1\n");
    for entry in cluster.dir().join("bin").read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(
            name == "berth" || cluster.run(&name, &["--version"]).starts_with("slurm 22.05.8 (berth "),
            "{name}"
        );
    }
}

#[test]
fn a_mistyped_partition_or_account_gets_a_suggestion() {
    let cluster =
        Cluster::start_with(&format!("{TWO_NODES}AccountingStorageEnforce=associations\n"), &["--emulate"]);
    cluster.sh("sacctmgr -iQ add account physics,biology && sacctmgr -iQ add user $(id -un) account=physics");
    let refusal = |option| cluster.command("sbatch").args([option, "--wrap=true"]).output().unwrap().stderr;
    let refusal = |option| String::from_utf8(refusal(option)).unwrap();
    assert!(refusal("-pmian").contains("did you mean main?"), "{}", refusal("-pmian"));
    assert!(refusal("-Aphysiks").contains("did you mean physics?"), "{}", refusal("-Aphysiks"));
    assert!(!refusal("-Abiologi").contains("did you mean"));

    let (screen, terminal) = terminal();
    cluster
        .command("squeue")
        .args(["-h", "-Aphysiks", "-pmian"])
        .stderr(terminal.try_clone().unwrap())
        .succeeds();
    // With these after them, a missing warning fails the test instead of blocking it.
    nix::unistd::write(&terminal, b"\n\n").unwrap();
    let mut lines = BufReader::new(screen).lines();
    for meant in ["physics", "main"] {
        assert!(lines.next().unwrap().unwrap().contains(&format!("did you mean {meant}?")));
    }
}

#[test]
fn no_text_of_a_users_forges_a_row_or_drives_a_terminal() {
    const TEXT: &str = "x\nFORGED\r\x1b[2J\u{9b}2J\x7f\x07";
    let weights = "PriorityType=priority/multifactor\nPriorityWeightAge=10\n";
    let cluster = Cluster::start_with(&format!("{TWO_NODES}{weights}"), &["--emulate"]);
    cluster.run("scontrol", &["update", "NodeName=n2", "State=DRAIN", &format!("Reason={TEXT}")]);
    cluster.run("sacctmgr", &["-i", "add", "account", "plain", &format!("Description={TEXT}")]);
    let refusal = cluster.command("sacctmgr").args(["-i", "add", "account", TEXT]).fails();
    assert!(!refusal.contains(char::is_control), "{refusal:?}");
    let own = ["-J", TEXT, "--comment", TEXT, "-A", TEXT, "-D", TEXT, "-o", TEXT, "-n", "16", "-t", "60"];
    let [running, waiting] = [(); 2].map(|()| cluster.submit(&[&own[..], &["--wrap", "sleep 900"]].concat()));
    eventually("the job has used something", || cluster.record(running, "ElapsedRaw") != "0");
    let window = "start=now-1hour end=now";
    let showing = format!(
        "squeue -o %all; squeue -O Name:,Comment:,Account:; sacct -P -o ALL; sacct -o JobName%80; sinfo -o %all; \
         sinfo -R -o %E; scontrol show job; scontrol -o show job {waiting}; scontrol show node; \
         sacctmgr show account; berth why --node n2"
    );
    // Whether the job keeps its account depends on who runs the test.
    let others = format!(
        "squeue -s -o %a; scontrol show step; sprio -l; sshare -a; sacctmgr show assoc; sdiag; \
         sreport -P user top {window}; sreport job sizes flatview {window}; berth why {running}; \
         berth why {waiting}; berth why --node n1; berth plan; berth free"
    );
    for listing in showing.split("; ").chain(others.split("; ")) {
        for script in [listing.to_owned(), format!("{listing} --json")] {
            let output = cluster.sh(&script).to_lowercase();
            assert!(
                !output.contains(|c: char| c.is_control() && c != '\n' && c != '\t'),
                "{script}: {output:?}"
            );
            assert!(!output.contains("\nforged"), "{script}: {output:?}");
            assert!(output.contains("\\nforged") || others.contains(listing), "{script}: {output:?}");
        }
    }
    assert_eq!(parsed(&cluster, "squeue --json")["jobs"][0]["name"], TEXT);
    assert_eq!(parsed(&cluster, "sprio --json")["jobs"][0]["job"], waiting);
}
