//! What `squeue`, `sinfo`, `sacct` and `scontrol show` print, beyond the output recorded from Slurm.

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, SMALL_SITE, eventually};

fn held(cluster: &Cluster, options: &[&str]) -> u64 {
    cluster.submit(&[&["--hold", "--wrap", "true"], options].concat())
}

#[test]
fn values_are_escaped_and_the_callers_format_is_not() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    let job = held(&cluster, &["-J", "a\nb", "--comment", "\x1b[2J"]).to_string();
    assert_eq!(cluster.run("squeue", &["-ho", "%j\x1f%k"]), "a\\nb\x1f\\u{1b}[2J\n");
    let sacct = ["-nP", "--delimiter", "\t", "-j", &job, "-o", "JobName,Comment"];
    assert_eq!(cluster.run("sacct", &sacct), "a\\nb\t\\u{1b}[2J\n");
    let record = cluster.run("scontrol", &["-o", "show", "job", &job]);
    assert!(!record.trim_end().contains(char::is_control), "{record:?}");
}

#[test]
fn an_array_is_one_row_that_unfolds_as_it_is_read() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    let huge = held(&cluster, &["-a", "1-1000000"]);
    assert_eq!(cluster.run("squeue", &["-ho", "%i"]), format!("{huge}_[1-1000000]\n"));
    assert_eq!(cluster.record(huge, "JobID"), format!("{huge}_[1-1000000]"));
    assert_eq!(cluster.sh("squeue -rho %K | head -2"), "1\n2\n");
    assert_eq!(cluster.sh(&format!("squeue -ho %i -j {huge}_7")), format!("{huge}_7\n"));
    let many_chunks = cluster.sh(&format!("squeue -rho '%K %j %T' -j '{huge}_[1-9000]'"));
    assert_eq!(many_chunks, (1..=9000).map(|task| format!("{task} wrap PENDING\n")).collect::<String>());

    for (tasks, shown) in
        [("0-10:2", "0,2,4,6,8,10"), ("0-12:2%3", "0-12:2%3"), ("0-100:25", "0,25,50,75,100")]
    {
        let array = held(&cluster, &["-a", tasks]);
        assert_eq!(cluster.sh(&format!("squeue -ho %K -j {array}")), format!("{shown}\n"));
    }
    let sparse = held(&cluster, &["-a", "1,4,7,11,15,30%4"]);
    assert_eq!(cluster.sh(&format!("SLURM_BITSTR_LEN=9 squeue -ho %K -j {sparse}")), "1,4,7,...%4\n");
}

#[test]
fn the_history_keeps_every_attempt_after_the_queue_forgets() {
    let cluster = Cluster::start(&format!("{TWO_NODES}MinJobAge=2\n"));
    let script = "[ -e ran ] && exit 3; touch ran; exec sleep 300";
    let job = cluster.submit(&["--requeue", "--wrap", script]);
    eventually("the first attempt runs", || cluster.work_dir().join("ran").exists());
    cluster.sh(&format!("scontrol requeue {job}"));
    cluster.await_state(job, "FAILED");
    let sacct = |options: &str| cluster.sh(&format!("sacct -nP -o JobName,State,ExitCode {options}"));
    let last = "wrap|FAILED|3:0\nbatch|FAILED|3:0\n";
    assert_eq!(sacct(&format!("-j {job}")), last);
    assert_eq!(sacct(&format!("-D -j {job}")), format!("wrap|REQUEUED|0:0\nbatch|CANCELLED|0:15\n{last}"));
    assert_eq!(sacct(&format!("-j {job}.batch")), "batch|FAILED|3:0\n");
    assert_eq!(sacct(&format!("-j {job}.0")), "");
    assert_eq!(sacct("-s R"), "");
    assert_eq!(sacct("-s R -S now-1hour -E now"), last);

    eventually("the queue forgets the job", || cluster.sh("squeue -h -t all").is_empty());
    let error = cluster.command("squeue").args(["-j", &job.to_string()]).fails();
    assert_eq!(error.trim_end(), "slurm_load_jobs error: Invalid job id specified");
    let record = cluster.sh(&format!("scontrol show job {job}"));
    assert_eq!(record.matches("JobId=").count(), 1);
    assert!(record.contains("JobState=FAILED") && record.contains("Restarts=1"), "{record}");

    let fields: Vec<_> = cluster.sh("sacct -e").split_whitespace().map(str::to_owned).collect();
    let table = cluster.sh(&format!("sacct -P -j {job} -o {}", fields.join(",")));
    assert_eq!(table.lines().map(|line| line.split('|').count()).collect::<Vec<_>>(), [fields.len(); 3]);
}

#[test]
fn variables_choose_filters_formats_and_the_time_zone() {
    let cluster = Cluster::start_with(SMALL_SITE, &["--emulate"]);
    cluster.sh("TZ=UTC sbatch -J later -p gpu -b 2090-07-01T12:00 --wrap true");
    held(&cluster, &["-J", "both", "-p", "batch,debug", "-t", "5"]);
    for (script, shown) in [
        ("TZ=EST5 squeue -h -p gpu -o %S", "2090-07-01T07:00:00\n"),
        ("TZ=UTC SLURM_TIME_FORMAT=%H.%M squeue -h -p gpu -o %e", "13.00\n"),
        ("TZ=UTC SLURM_TIME_FORMAT=relative squeue -h -p gpu -o %S", "1 Jul 2090\n"),
        ("SQUEUE_PARTITION=gpu SQUEUE_FORMAT2=Name: squeue -h", "later\n"),
        ("SQUEUE_PARTITION=gpu SQUEUE_FORMAT=%i squeue -h -p debug -o %j", "both\n"),
        ("squeue -h -P -o %P/%j", "batch/both\ndebug/both\ngpu/later\n"),
        ("squeue -h --start -o %j", "later\nboth\n"),
        ("squeue -h -t suspended", ""),
        ("squeue -n both -o %j -M demo", "CLUSTER: demo\nNAME\nboth\n"),
        ("sinfo -ho '%c %m %N'", "4+ 8000+ g[1-2],n[01-04]\n"),
        ("sinfo -h -n g1 -o '%P %D %N'", "batch* 0 \ndebug 0 \ngpu 1 g1\n"),
        ("SINFO_SORT=-P sinfo -ho %R", "gpu\ndebug\nbatch\n"),
    ] {
        assert_eq!(cluster.sh(script), shown, "{script}");
    }
}

#[test]
fn bad_input_and_outages_are_errors_with_no_table() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    for (program, arguments, cause) in [
        ("squeue", "-o %999999999j", "width"),
        ("squeue", "-t bogus", "Invalid job state specified"),
        ("squeue", "-w nowhere", "Invalid node name nowhere"),
        ("squeue", "-u no-such-user", "Invalid user: no-such-user"),
        ("squeue", "-M elsewhere", "No cluster 'elsewhere'"),
        ("squeue", "--name=", "--name needs a value"),
        ("sinfo", "-t bogus", "Bad state string"),
        ("sacct", "-o DBIndex", "DBIndex is not supported"),
        ("sacct", "-S now -E now-1hour", "is after end time"),
        ("scontrol", "show bogus", "invalid entity:bogus"),
    ] {
        let error = cluster.command(program).args(arguments.split(' ')).fails();
        assert!(error.contains(cause), "{program} {arguments}: {error}");
    }
    for (program, lead) in [
        ("squeue", "slurm_load_jobs error: "),
        ("sinfo", "slurm_load_partitions: "),
        ("sacct", "sacct: error: Problem talking to the database: "),
    ] {
        let error = cluster.command(program).env("BERTH_SOCKET", cluster.work_dir().join("none")).fails();
        assert!(error.starts_with(&format!("{lead}Unable to contact slurm controller")), "{error}");
    }
}
