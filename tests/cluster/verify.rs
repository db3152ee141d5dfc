//! `berth cluster verify` compares the controllers under load, and names one that it cannot vouch for.

use std::fs;
use std::os::unix::process::CommandExt;
use std::thread;

use nix::unistd::geteuid;
use serde_json::Value;

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, eventually, skip};

/// Its answer, and its error.
fn verify(cluster: &Cluster) -> (Value, String) {
    let output = cluster.command("berth").args(["cluster", "verify", "--json"]).output().unwrap();
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(answer["identical"], output.status.success());
    (answer, String::from_utf8_lossy(&output.stderr).into())
}

/// A controller that is slow to answer is asked again, but none may differ.
fn await_agreement(cluster: &Cluster) -> Value {
    let mut agreed = None;
    eventually("all controllers answer", || {
        let (answer, error) = verify(cluster);
        assert!(!error.contains("differ"), "{answer}");
        agreed = error.is_empty().then(|| answer["controllers"][0].clone());
        agreed.is_some()
    });
    agreed.unwrap()
}

#[test]
fn controllers_agree_under_load_and_one_with_a_damaged_history_is_named() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    let before = await_agreement(&cluster);
    thread::scope(|scope| {
        let load =
            scope.spawn(|| cluster.run("sbatch", &["-W", "-a", "1-300", "-J", "needle", "--wrap", "true"]));
        while !load.is_finished() {
            await_agreement(&cluster);
        }
    });
    let after = await_agreement(&cluster);
    assert_eq!((&before["attempts"], &after["attempts"]), (&0.into(), &300.into()));
    assert!(before["state"] != after["state"] && before["history"] != after["history"]);

    if geteuid().is_root() {
        let refusal = cluster.command("berth").args(["cluster", "verify"]).uid(65534).gid(65534).fails();
        assert!(refusal.contains("verify the controllers"), "{refusal}");
    } else {
        skip("verifying as another user", "it needs root");
    }

    cluster.terminate("controller-3");
    assert!(verify(&cluster).1.contains("could not be verified: no answer"));
    for name in ["history.db", "history.db-wal"] {
        let path = cluster.dir().join("controller-3/state").join(name);
        let Ok(mut bytes) = fs::read(&path) else { continue };
        let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"needle")).collect();
        places.into_iter().for_each(|at| bytes[at] = b'N');
        fs::write(path, bytes).unwrap();
    }
    cluster.restart("controller-3");
    eventually("the damage is named", || {
        let error = verify(&cluster).1;
        error.contains("controller 3 could not be verified") && error.contains("checksum")
    });
}
