//! Runs `tests/conformance/cases`: scripts whose output was recorded from Slurm 22.05.
//!
//! A case passes if it reaches its end and prints exactly `NAME.out`. It has a cluster to itself while it
//! runs: that of `tests/sites/WORD.conf` if its name begins with such a word, or else of `small.conf`.
//! Set `CONFORMANCE` to part of a name to run only those cases.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, User, geteuid};

use crate::harness::{Cluster, Run, repository, skip};

/// Cases mostly sleep.
const CLUSTERS: usize = 6;
const TIME_LIMIT: Duration = Duration::from_secs(300);

#[test]
fn commands_print_what_slurm_prints() {
    let Ok(Some(user)) = User::from_uid(geteuid()) else {
        return skip("the conformance cases", "this user has no name");
    };
    let wanted = env::var("CONFORMANCE").unwrap_or_default();
    let mut cases: Vec<PathBuf> = fs::read_dir(repository("tests/conformance/cases"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| {
            path.extension().is_some_and(|extension| extension == "sh") && name(path).contains(&wanted)
        })
        .collect();
    assert!(!cases.is_empty(), "no case is named like {wanted:?}");
    // The slowest start first, and a site's cases stay together so that its cluster is used again.
    cases.sort_by_cached_key(|case| (name(case).ends_with("-slow"), site_of(case), case.clone()));
    let clusters = CLUSTERS.min(cases.len());
    let (cases, failures) = (Mutex::new(cases), Mutex::new(Vec::new()));
    let next_case = || cases.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..clusters {
            scope.spawn(|| {
                let mut running = None;
                while let Some(case) = next_case() {
                    let site = site_of(&case);
                    running.take_if(|(other, _)| *other != site);
                    let (_, cluster) = running.get_or_insert_with(|| (site.clone(), start(&site)));
                    if let Err(failure) = check(cluster, &case, &user.name) {
                        failures.lock().unwrap().push(format!("=== {}: {failure}", name(&case)));
                    }
                    cluster.run("scancel", &["-u", &user.name]);
                    cluster.await_empty_queue();
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{} cases failed\n{}", failures.len(), failures.join("\n"));
}

fn name(case: &Path) -> &str {
    case.file_stem().unwrap().to_str().unwrap()
}

fn site_of(case: &Path) -> PathBuf {
    let site = |word| repository(&format!("tests/sites/{word}.conf"));
    name(case).split('-').next().map(site).filter(|own| own.exists()).unwrap_or_else(|| site("small"))
}

/// The file is read where it is, so that those beside it are found.
fn start(site: &Path) -> Cluster {
    let cluster = Cluster::unstarted("cluster");
    cluster.up_command().arg("--config").arg(site).succeeds();
    cluster
}

fn check(cluster: &Cluster, case: &Path, user: &str) -> Result<(), String> {
    let needs_python = fs::read_to_string(case).unwrap().contains("python3");
    if needs_python && cluster.command("python3").arg("--version").output().is_err() {
        skip(name(case), "it needs python3");
        return Ok(());
    }
    if user == "nobody" && name(case) == "queue-filters" {
        skip(name(case), "it takes nobody for another user");
        return Ok(());
    }
    let scratch = tempfile::Builder::new().prefix("case.").tempdir_in(cluster.work_dir()).unwrap();
    let capture = |file| File::create(cluster.work_dir().join(file)).unwrap();
    let mut shell = cluster
        .command("bash")
        .args(["-c", r#". "$1"; . "$2"; exit 0"#, name(case)])
        .args([&repository("tests/conformance/lib.sh"), case])
        .envs([("USER", user), ("PATIENCE", "90")])
        .current_dir(scratch.path())
        .stdout(capture("stdout"))
        .stderr(capture("stderr"))
        .process_group(0)
        .spawn()
        .unwrap();
    let began = Instant::now();
    while shell.try_wait().unwrap().is_none() {
        if began.elapsed() > TIME_LIMIT {
            killpg(Pid::from_raw(shell.id() as i32), Signal::SIGKILL).unwrap();
        }
        thread::sleep(Duration::from_millis(20));
    }
    let exit = shell.wait().unwrap();
    let (expected, actual) =
        (fs::read_to_string(case.with_extension("out")).unwrap(), cluster.read("stdout"));
    if exit.success() && actual == expected {
        return Ok(());
    }
    Err(format!("{exit}\n{}--- stderr\n{}", differences(&expected, &actual), cluster.read("stderr")))
}

fn differences(expected: &str, actual: &str) -> String {
    let (mut expected, mut actual) = (expected.split('\n'), actual.split('\n'));
    let pairs =
        std::iter::from_fn(|| Some((expected.next(), actual.next())).filter(|pair| *pair != (None, None)));
    let unlike = (1..).zip(pairs).filter(|(_, (expected, actual))| expected != actual);
    unlike
        .map(|(line, (expected, actual))| {
            let (expected, actual) = (expected.unwrap_or("(nothing)"), actual.unwrap_or("(nothing)"));
            format!("{line:3} Slurm: {expected}\n    berth: {actual}\n")
        })
        .collect()
}
