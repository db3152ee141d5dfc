//! Controllers whose disks are slow or full.

use std::time::{Duration, Instant};

use crate::harness::{Cluster, Image, Run, SMALL_SITE, Shim, controller, eventually};

#[test]
fn disks_that_take_200_ms_a_sync_elect_a_leader_and_keep_it() {
    let cluster = Cluster::unstarted("cluster");
    let disks = Shim::new(&cluster, "all");
    disks.delay_syncs(Duration::from_millis(200));
    let mut up = cluster.up_command();
    up.arg("--emulate").arg("--config").arg(cluster.write("slurm.conf", SMALL_SITE));
    up.envs(disks.environment()).succeeds();
    let submit_slowly = || {
        let began = Instant::now();
        cluster.submit(&["--wrap", "true"]);
        assert!(began.elapsed() >= Duration::from_millis(200), "a job was acknowledged without a sync");
    };
    for last in [false, true] {
        // A stalled machine may cost one leader its office, but not every one.
        eventually("a leader outlasts five writes", || {
            let leader = cluster.leader();
            (0..5).all(|_| {
                submit_slowly();
                cluster.leader() == leader
            })
        });
        if !last {
            cluster.kill(&controller(cluster.leader()));
        }
    }
}

fn applied(cluster: &Cluster, id: u64) -> u64 {
    cluster.status()["controllers"][id as usize - 1]["applied"].as_u64().unwrap_or(0)
}

#[test]
fn a_leader_whose_disk_fills_gives_way_and_needs_no_repair() {
    let cluster = Cluster::start_with(SMALL_SITE, &["--emulate"]);
    let Some(image) = Image::under(&cluster, "controller-1", "a full disk") else { return };
    cluster.restart("controller-1");
    eventually("controller 1 leads", || {
        let leader = cluster.leader();
        if leader != 1 {
            cluster.kill(&controller(leader));
            cluster.leader();
            cluster.restart(&controller(leader));
        }
        cluster.submit(&["--wrap", "true"]);
        cluster.leader() == 1
    });
    image.fill();
    eventually("another leads", || cluster.leader() != 1);
    cluster.submit(&["--wrap", "true"]);
    eventually("the cause is logged", || cluster.log("controller-1").contains("is full"));

    image.free();
    // Without the third, the next write needs controller 1.
    let other = controller(cluster.leader().max(2));
    cluster.kill(&other);
    let job = cluster.submit(&["--wrap", "true"]);
    cluster.await_state(job, "COMPLETED");

    cluster.restart(&other);
    let before = applied(&cluster, 1);
    cluster.terminate("controller-1");
    image.fill();
    cluster.restart("controller-1");
    eventually("controller 1 opens on a full disk", || applied(&cluster, 1) >= before);
}
