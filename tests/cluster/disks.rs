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
    cluster.make_leader(1);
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

#[test]
fn with_every_disk_full_writes_give_that_cause_and_service_returns_whole() {
    for count in [3, 1] {
        let cluster = Cluster::start_with(SMALL_SITE, &["--emulate", "--controllers", &count.to_string()]);
        let on_image = |id| {
            let image = Image::under(&cluster, &controller(id), "full disks")?;
            cluster.restart(&controller(id));
            Some(image)
        };
        let Some(images) = (1..=count).map(on_image).collect::<Option<Vec<_>>>() else { return };
        let (done, held) = (cluster.submit(&["--wait", "--wrap=:"]), cluster.submit(&["-H", "--wrap=:"]));
        // The followers' first, which leaves a leader that can commit nothing.
        let leader = cluster.leader();
        for last in [false, true].into_iter().filter(|&last| last || count > 1) {
            (1..).zip(&images).filter(|(id, _)| (*id == leader) == last).for_each(|(_, image)| image.fill());
            let full = if last { count } else { count - 1 } as usize;
            eventually("the status says so", || {
                cluster.run("berth", &["cluster", "status"]).matches("is full").count() == full
            });
            let error = cluster.command("sbatch").args(["-H", "--wrap=:"]).env("BERTH_TIMEOUT", "0").fails();
            assert!(
                error.contains("Unable to contact") && error.contains("disk") && error.contains("full"),
                "{error}"
            );
        }
        images.iter().for_each(Image::free);
        assert_eq!(cluster.submit(&["--wait", "--wrap=:"]), held + 1);
        assert_eq!([done, held].map(|job| cluster.record(job, "State")), ["COMPLETED", "PENDING"]);
    }
}
