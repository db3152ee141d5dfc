//! What a job is kept to, on this kernel and on one with the other version of cgroups.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, thread};

use nix::unistd::{User, geteuid};

use crate::GATE;
use crate::harness::{BERTH, Cluster, Run, eventually, isolated, repository, skip};

const SITE: &str = include_str!("../containment/site.toml");
const EXPECTED: &str = include_str!("../containment/checks.out");

/// Run with the binary and the directory of the checks as its arguments.
const PACK: &str = r#"mkdir -p root/bin; cd root
cp "$0" berth; strip berth; cp "$(command -v busybox)" bin/busybox
cp "$1/site.toml" "$1/checks.sh" .; install -m 755 "$1/init.sh" init
for library in $(ldd berth bin/busybox 2>/dev/null | grep -o '/[^ ]*'); do
    [ -f "$library" ] && cp --parents "$library" .
done
find . | busybox cpio -o -H newc >../initrd 2>/dev/null"#;

fn not_enforced(cluster: &Cluster) -> String {
    let node = cluster.run("scontrol", &["show", "node", "n1"]);
    node.split_whitespace().find_map(|word| word.strip_prefix("NotEnforced=")).unwrap_or_default().into()
}

#[test]
fn a_job_is_kept_to_its_cpus_memory_and_devices_on_this_kernel() {
    const WHAT: &str = "the test of containment on this kernel";
    if !geteuid().is_root() || thread::available_parallelism().unwrap().get() < 2 {
        return skip(WHAT, "it needs root, and two CPUs");
    }
    let cluster = Cluster::start_toml(SITE);
    let missing = not_enforced(&cluster);
    if !missing.is_empty() {
        return skip(WHAT, &format!("an agent here cannot enforce {missing}"));
    }
    let mut checks = cluster.command("timeout");
    checks.args(["300", "sh"]).arg(repository("tests/containment/checks.sh"));
    assert_eq!(checks.succeeds(), EXPECTED);
}

#[test]
fn a_job_is_kept_to_them_with_cgroups_of_version_2_in_a_virtual_machine() {
    const WHAT: &str = "the test of containment under QEMU";
    let Some(kernel) = env::var_os("BERTH_TEST_KERNEL") else {
        return skip(WHAT, "set BERTH_TEST_KERNEL to a kernel for x86-64, such as Debian's vmlinuz");
    };
    if ["qemu-system-x86_64", "busybox"].iter().any(|tool| Command::new(tool).arg("--help").output().is_err())
    {
        return skip(WHAT, "it needs qemu-system-x86_64 and busybox");
    }
    let dir = tempfile::tempdir().unwrap();
    isolated("sh")
        .args(["-ec", PACK, BERTH])
        .arg(repository("tests/containment"))
        .current_dir(&dir)
        .succeeds();
    let mut qemu = isolated("timeout");
    qemu.args(
        "900 qemu-system-x86_64 -m 2G -smp 2 -display none -no-reboot -nic none -initrd initrd".split(' '),
    );
    qemu.args([
        "-serial",
        "file:console",
        "-serial",
        "file:checks",
        "-append",
        "console=ttyS0 quiet panic=-1",
    ]);
    let status = qemu.arg("-kernel").arg(kernel).current_dir(&dir).status().unwrap();
    let read = |name| String::from_utf8_lossy(&fs::read(dir.path().join(name)).unwrap()).replace('\r', "");
    assert_eq!(read("checks"), EXPECTED, "{status}\n{}", read("console"));
}

#[test]
fn an_imported_site_confines_only_as_it_says() {
    let cluster = Cluster::start_with(
        &format!("{}TaskPlugin=task/none\n", crate::TWO_NODES).replace("CPUs=16", "CPUs=16 Gres=gpu:2"),
        &["--controllers", "1"],
    );
    assert!(not_enforced(&cluster).starts_with("cpus,memory,devices"));
    let holder = cluster.submit(&["-w", "n1", "--gres=gpu:1", "--wrap", GATE]);
    cluster.await_state(holder, "RUNNING");
    let script = "nproc; echo $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES; dd if=/dev/zero of=/dev/null bs=60M count=1 2>/dev/null";
    cluster.submit(&["-W", "-w", "n1", "--gres=gpu:1", "--mem=1", "-o", "out", "--wrap", script]);
    assert_eq!(cluster.read("out"), cluster.sh("nproc; echo 1 1"));
}

#[test]
fn an_ordinary_users_agent_says_what_it_cannot_enforce_and_still_ends_every_process() {
    let (true, Ok(Some(user))) = (geteuid().is_root(), User::from_name("daemon")) else {
        return skip("the test of an agent with no cgroup", "it needs root, and the user daemon");
    };
    let cluster = Cluster::unstarted("unused");
    fs::set_permissions(cluster.write("berth", fs::read(BERTH).unwrap()), Permissions::from_mode(0o755))
        .unwrap();
    cluster.write("site.toml", SITE);
    let script = r#"trap './berth down --dir own' EXIT
        ./berth up --detach --controllers 1 --dir own --config site.toml >/dev/null; . own/env
        scontrol show node | grep -o 'NotEnforced=.*'
        sbatch -QW --wrap '(setsid sh -c "echo \$\$ >pid; exec sleep 600" &); until [ -s pid ]; do sleep 0.1; done'
        kill -0 "$(cat pid)" 2>/dev/null || echo gone"#;
    let mut shell = cluster.command("sh");
    let output = shell.args(["-ec", script]).uid(user.uid.as_raw()).gid(user.gid.as_raw()).succeeds();
    assert!(output.starts_with("NotEnforced=cpus,memory,devices,cgroup\ngone\n"), "{output}");
}

#[test]
fn each_job_has_its_own_tmp_and_shm_which_go_with_it() {
    let base = tempfile::tempdir().unwrap();
    let cluster = Cluster::start_toml(&format!("private_tmp = {:?}\n{SITE}", base.path()));
    if not_enforced(&cluster).contains("private_tmp") {
        return skip("the test of a private /tmp", "it needs root, with the right to mount");
    }
    let name = cluster.dir().parent().unwrap().file_name().unwrap().display().to_string();
    let (tmp, shm) = (format!("/tmp/{name}.own"), format!("/dev/shm/{name}.own"));
    let script = format!(
        "set -eC; echo >{tmp}; echo >{shm}; ln -s {} /tmp/link; squeue",
        cluster.work_dir().display()
    );
    cluster.write("precious", "kept");
    fs::create_dir(base.path().join("berth-jobs")).unwrap();
    std::os::unix::fs::chown(base.path().join("berth-jobs"), Some(1), None).unwrap();
    for _ in 0..2 {
        cluster.submit(&["-W", "-D", "/", "-o", "none", "--wrap", &script]);
    }
    assert!(!Path::new(&tmp).exists() && !Path::new(&shm).exists());
    assert_eq!(
        (fs::read_dir(base.path().join("berth-jobs")).unwrap().count(), cluster.read("precious")),
        (0, "kept".into())
    );
}

#[test]
fn a_job_has_its_submitters_limits_and_finds_the_commands_with_no_environment() {
    let cluster = Cluster::start_toml(&format!("propagate_limits = 'NOFILE,CPU'\n{SITE}"));
    let seen = |options: &str| {
        let script = "ulimit -Sn; ulimit -Sf; env | grep -c RLIMIT; command -v squeue";
        cluster.sh(&format!(
            "ulimit -Sn 77; ulimit -Sf 9000; sbatch -QW {options} -o out --wrap '{script}'; cat out"
        ))
    };
    let (files, size) = (cluster.sh("ulimit -Sn"), cluster.sh("ulimit -Sf"));
    let rest = format!("0\n{}\n", cluster.dir().join("bin/squeue").display());
    assert_eq!(seen("--export=NONE"), format!("77\n{size}{rest}"));
    assert_eq!(seen("--propagate=FSIZE"), format!("{files}9000\n{rest}"));
    assert_eq!(cluster.sh("ulimit -Sn 77; srun sh -c 'ulimit -Sn; env | grep RLIMIT; true'"), "77\n");
}

#[test]
fn usage_outlasts_an_agent_and_shows_in_sstat_sacct_and_seff() {
    let cluster = Cluster::start_toml(SITE);
    // The child that is killed at one second of CPU time is a grandchild, and an orphan.
    let burn = "(sh -c 'ulimit -t 1; while :; do :; done' & echo $! >burner)";
    let script = format!(
        "{burn}; while kill -0 $(cat burner); do sleep 0.1; done; held=$(yes | head -c 40M); echo $PPID >ready; {GATE}"
    );
    let job = cluster.submit(&["--mem=500M", "-o", "none", "--wrap", &script]);
    eventually("the job has done its work", || !cluster.read("ready").is_empty());
    cluster.kill("agent-n1");
    cluster.restart("agent-n1");

    let id = job.to_string();
    let is_plausible = |line: &str| {
        let (cpu, peak) = line.trim().split_once('|').unwrap();
        cpu > "00:00.900"
            && cpu.contains('.')
            && (39_000..500_000).contains(&peak.trim_end_matches('K').parse().unwrap())
    };
    let live = cluster.run("sstat", &["-nP", "--noconvert", "-j", &id, "-o", "TotalCPU,MaxRSS"]);
    assert!(is_plausible(&live), "{live}");
    let memory = fs::read_to_string(format!("/proc/{}/status", cluster.read("ready").trim())).unwrap();
    let private_kb = memory
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<u32>().ok());
    println!("a waiting supervisor has {private_kb:?} kB of private memory");
    // The tables of pointers in a build without optimisation take most of the megabyte on their own.
    assert!(private_kb.unwrap() < if cfg!(debug_assertions) { 2048 } else { 1000 });

    cluster.write("gate", "");
    cluster.await_state(job, "COMPLETED");
    let ended =
        cluster.run("sacct", &["-nP", "--noconvert", "-j", &format!("{id}.batch"), "-o", "TotalCPU,MaxRSS"]);
    assert!(is_plausible(&ended), "{ended}");
    assert!(cluster.record(job, "TotalCPU,MaxRSS").starts_with(&ended[..10]));
    assert_eq!(cluster.run("sacct", &["-lP", "-j", &id]).lines().last().unwrap().split('|').count(), 54);
    let seff = cluster.run("seff", &[&id]);
    assert!(
        seff.contains("State: COMPLETED (exit code 0)\nCores: 1\nCPU Utilized: 00:00:0")
            && seff.ends_with("% of 500.00 MB\n"),
        "{seff}"
    );
}
