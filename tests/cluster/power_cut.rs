//! No acknowledged job is lost when a controller's power is cut. `POWER_CUTS` sets the number of rounds.
//!
//! The cluster has one controller, so that no peer can make up for what its disk forgets.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use crate::harness::{Cluster, Image, SMALL_SITE, eventually};

const CONTROLLER: &str = "controller-1";
const SUBMITTERS: usize = 4;

/// Each acknowledged job as `sacct` must list it: `ID|NAME`. A lost job's id would go to another name.
type Ledger = Mutex<Vec<String>>;

/// Submits until the ledger has `goal` jobs. Scripts differ, and many span several of the log's pieces.
fn submit(cluster: &Cluster, ledger: &Ledger, goal: usize, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    while ledger.lock().unwrap().len() < goal {
        let name = format!("job-{:x}", rng.u64(..));
        let script = format!("true {name} {}", "x".repeat(rng.usize(..200).pow(2)));
        let id = cluster.submit(&["-J", &name, "--wrap", &script]);
        ledger.lock().unwrap().push(format!("{id}|{name}"));
    }
}

fn restart(cluster: &Cluster, round: u64) {
    cluster.restart(CONTROLLER);
    let pid = cluster.pid(CONTROLLER);
    eventually("the controller leads", || {
        assert!(Cluster::is_alive(pid), "after {round} power cuts the controller does not start");
        cluster.status()["leader"] == 1
    });
}

#[test]
fn acknowledged_jobs_survive_power_cuts() {
    let rounds: u64 = env::var("POWER_CUTS").map_or(4, |rounds| rounds.parse().unwrap());
    let cluster = Cluster::start_with(SMALL_SITE, &["--controllers", "1", "--emulate"]);
    let Some(image) = Image::under(&cluster, CONTROLLER, "power cuts") else { return };
    // Cuts then also fall within snapshots, purges and writes to the history.
    cluster.add_setting(CONTROLLER, "snapshot_entries = 50");
    restart(&cluster, 0);
    let (ledger, mut rng) = (Ledger::default(), fastrand::Rng::with_seed(1));
    for round in 1..=rounds {
        let acknowledged = || ledger.lock().unwrap().len();
        let cut_at = acknowledged() + rng.usize(5..80);
        thread::scope(|scope| {
            for _ in 0..SUBMITTERS {
                let (cluster, ledger, seed) = (&cluster, &ledger, rng.u64(..));
                scope.spawn(move || submit(cluster, ledger, cut_at + 2 * SUBMITTERS, seed));
            }
            for _ in (0..90_000).take_while(|_| acknowledged() < cut_at) {
                thread::sleep(Duration::from_millis(1));
            }
            cluster.kill(CONTROLLER);
            image.cut_power();
            restart(&cluster, round);
        });
        let listing = cluster.run("sacct", &["-nXP", "-S", "2020-01-01", "-o", "JobID,JobName"]);
        let (listed, ledger) = (listing.lines().collect::<BTreeSet<_>>(), ledger.lock().unwrap());
        let lost = ledger.iter().filter(|job| !listed.contains(job.as_str())).count();
        assert_eq!(lost, 0, "acknowledged jobs lost by power cut {round}, of {}", ledger.len());
        assert_eq!(listing.lines().count(), ledger.len(), "a job was made twice by power cut {round}");
    }
    println!("{rounds} power cuts lost none of {} acknowledged jobs", ledger.lock().unwrap().len());
}
