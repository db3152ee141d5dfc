//! What users really type and save: every spelling works, and every mistake gets one clear line.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Command;

use crate::harness::{Cluster, Run, SMALL_SITE, berth, terminal};

/// Runs a command that must exit with `code`, and say all of `parts` in one line of error.
#[track_caller]
fn refuses(command: &mut Command, code: i32, parts: &[&str]) {
    let output = command.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    let clear = error.lines().count() == 1 && parts.iter().all(|part| error.contains(part));
    assert!(
        clear && output.stdout.is_empty() && output.status.code() == Some(code),
        "{command:?}: {output:?}"
    );
}

fn small_cluster() -> Cluster {
    Cluster::start_with(SMALL_SITE, &["--controllers", "1"])
}

#[test]
fn a_script_saved_on_windows_runs_as_its_clean_twin() {
    let cluster = small_cluster();
    let text = "#!/bin/sh\n#SBATCH --job-name=twin\n#SBATCH -c 2\ncat <<END\n$SLURM_JOB_NAME \\\n\
        $SLURM_CPUS_PER_TASK\nEND\nsed '1,/^__DATA__$/d' \"$0\" >\"$1.bin\"\nexit 0\n__DATA__\n";
    let payload = b"AB\r\n\x1f\x8b\0\r\n\xff\r\n";
    for (name, text) in
        [("unix", text.to_owned()), ("windows", format!("\u{feff}{}", text.replace('\n', "\r\n")))]
    {
        cluster.write(name, [text.as_bytes(), payload].concat());
        cluster.submit(&["--wait", "-o", "out", name, name]);
        assert_eq!(cluster.read("out"), "twin 2\n", "{name}");
        assert_eq!(fs::read(cluster.work_dir().join(format!("{name}.bin"))).unwrap(), payload, "{name}");
    }
}

#[test]
fn ignored_directives_get_a_warning_only_at_a_terminal() {
    let cluster = small_cluster();
    cluster.write("job.sh", "#!/bin/sh\n #SBATCH -J indented\n#SBATCH -H\ntrue\n#SBATCH -J late\n");
    let job = cluster.submit(&["job.sh"]);
    assert_eq!(cluster.record(job, "JobName"), "job.sh");

    let (screen, terminal) = terminal();
    assert!(cluster.command("sbatch").arg("job.sh").stderr(terminal).output().unwrap().status.success());
    let shown: String = BufReader::new(screen).lines().take(2).map(Result::unwrap).collect();
    assert!(shown.contains("job.sh line 2: #SBATCH is ignored, because it is indented"), "{shown}");
    assert!(
        shown.contains("job.sh line 5: #SBATCH is ignored, because it follows the first command"),
        "{shown}"
    );
}

#[test]
fn sizes_and_times_mean_the_same_wherever_they_are_given() {
    let cluster = small_cluster();
    let shown = |job: u64| cluster.run("squeue", &["-h", "-j", &job.to_string(), "-o", "%m %l"]);
    for (memory, time, expected) in [
        ("4g", "4:00", "4G 4:00\n"),
        ("4GB", "2-12", "4G 2-12:00:00\n"),
        ("512K", "0:01", "1M 1:00\n"),
        ("1.5G", "90", "1.50G 1:30:00\n"),
    ] {
        assert_eq!(
            shown(cluster.submit(&["-H", "-pgpu", "--mem", memory, "-t", time, "--wrap=:"])),
            expected
        );
        cluster.write("job.sh", format!("#!/bin/sh\n#SBATCH -H -p gpu --mem={memory} --time={time}\n"));
        assert_eq!(shown(cluster.submit(&["job.sh"])), expected);
        let job =
            cluster.sh(&format!("SBATCH_MEM_PER_NODE={memory} sbatch --parsable -H -pgpu -t0 --wrap=:"));
        cluster.sh(&format!("scontrol update JobId={} TimeLimit={time}", job.trim()));
        assert_eq!(shown(job.trim().parse().unwrap()), expected);
    }
}

#[test]
fn a_bad_submission_names_its_cause_and_queues_nothing() {
    let cluster = small_cluster();
    let sbatch = || cluster.command("sbatch");
    for (option, code, cause) in [
        ("--partiton=debug", 255, "did you mean '--partition'?"),
        ("–time=5", 255, "typographic dash"),
        ("-tabc", 255, "Invalid --time specification"),
        ("--mem=", 255, "Invalid --mem specification"),
        ("--nodelist=n[1-999999999]", 255, "more than"),
        ("--container=image", 255, "--container is not supported"),
        ("--ntasks=0", 1, "Invalid numeric value"),
        ("--array=0-4000000000", 1, "Invalid job array specification"),
        ("--dependency=aftrok:1", 1, "Job dependency problem"),
    ] {
        refuses(sbatch().args([option, "--wrap=true"]), code, &[cause]);
        cluster.write("job.sh", format!("#!/bin/sh\n\n#SBATCH {option}\n"));
        refuses(sbatch().arg("job.sh"), code, &[cause, "job.sh line 3"]);
    }
    for (option, cause) in [
        ("--partition=nowhere", "invalid partition specified: nowhere"),
        ("--nodelist=n99", "Invalid node name specified"),
        ("--mem=1T", "Requested node configuration is not available"),
        ("--array=100001", "Invalid job array specification"),
    ] {
        refuses(sbatch().args([option, "--wrap=true"]), 1, &["Batch job submission failed: ", cause]);
    }
    for (script, code, cause) in [
        ("", 1, "Batch script is empty!"),
        ("true\n", 1, "does not look like a batch script"),
        ("#!/bin/sh\n#SBATCH -J two words\n", 255, "Invalid directive found in batch script: words"),
        ("#!/bin/sh\n#BSUB -n 2\n", 1, "--ignore-pbs"),
    ] {
        refuses(sbatch().arg(cluster.write("job.sh", script)), code, &[cause, "job.sh"]);
    }
    refuses(sbatch().arg("missing.sh"), 1, &["Unable to open file missing.sh"]);
    refuses(sbatch().arg("/dev/zero"), 1, &["limit of 4 MiB"]);
    assert_eq!(cluster.run("squeue", &["-h", "-t", "all"]), "");
}

#[test]
fn a_bad_change_names_its_cause_and_changes_nothing() {
    let cluster = small_cluster();
    let job = cluster.submit(&["--hold", "--wrap=true"]);
    let state = || cluster.sh("squeue -h -o '%j %P %l %T %r'; sinfo -h -N -o '%N %T'");
    let before = state();
    for (line, cause) in [
        ("scancel", "No job identification provided"),
        ("scancel JOB x", "Invalid job id x"),
        ("scancel --me --name=", "--name names nothing"),
        ("scancel --me --nodelist=,", "--nodelist names nothing"),
        ("scancel --user=no-such-user", "Invalid user name"),
        ("scancel --state=pendng", "did you mean PENDING?"),
        ("scancel JOB --signal=USR3", "Unknown job signal"),
        ("scontrol relese JOB", "did you mean release?"),
        ("scontrol release 999", "Invalid job id specified for job 999"),
        ("scontrol requeue JOB", "Job is pending execution"),
        ("scontrol update JobId=JOB", "No changes specified"),
        ("scontrol update JobId=JOB Name=new TimeLimit=abc", "Invalid TimeLimit value"),
        ("scontrol update JobId=JOB Name=new Partition=nowhere", "Invalid partition name specified"),
        ("scontrol update JobId=JOB Name=new Coment=x", "did you mean Comment?"),
        ("scontrol update NodeName=n01 State=DRAIN", "You must specify a reason"),
        ("scontrol update NodeName=n01,zz State=DRAIN Reason=x", "Invalid node name specified"),
        ("scontrol show hostnames n[3-1]", "Invalid hostlist"),
    ] {
        refuses(cluster.command("berth").args(line.replace("JOB", &job.to_string()).split(' ')), 1, &[cause]);
    }
    // No job is ever in this state, and an empty filter would match them all.
    cluster.run("scancel", &["--me", "--state=SUSPENDED"]);
    assert_eq!(state(), before);
}

#[test]
fn with_no_cluster_commands_fail_in_slurms_words() {
    let cause = "Unable to contact slurm controller";
    refuses(
        berth().args(["sbatch", "--wrap=true"]),
        1,
        &["sbatch: error: Batch job submission failed: ", cause],
    );
    refuses(berth().args(["scancel", "1"]), 1, &[cause]);
    refuses(berth().args(["scontrol", "ping"]), 1, &[cause]);
    assert_eq!(berth().args(["scontrol", "show", "hostlistsorted", "n03,n01,n02"]).succeeds(), "n[01-03]\n");
}
