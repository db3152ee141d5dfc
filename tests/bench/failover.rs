//! How long commands wait when the leader crashes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::{Cluster, controller, eventually};
use crate::site::BENCH_SITE;
use crate::{median, ms};

const KILLS: usize = 20;

pub fn measure() {
    let cluster = Cluster::start(BENCH_SITE);
    let mut rng = fastrand::Rng::with_seed(1);
    let kill = |_| {
        // Land anywhere between two heartbeats.
        sleep(Duration::from_millis(rng.u64(0..200)));
        let leader = controller(cluster.leader());
        let began = Instant::now();
        cluster.kill_without_waiting(&leader);
        cluster.submit(&["-o", "/dev/null", "--wrap", "true"]);
        let outage = ms(began.elapsed());
        cluster.restart(&leader);
        eventually("every controller is back", || !cluster.status().to_string().contains("unreachable"));
        outage
    };
    let outages: Vec<f64> = (0..KILLS).map(kill).collect();
    let worst = outages.iter().copied().fold(0.0, f64::max);
    println!(
        "From kill -9 of the leader to the next accepted job, in {KILLS} kills: median {:.0} ms, worst {worst:.0} ms",
        median(outages)
    );
}
