//! Advance reservations, as operators make them and users run in them.

use crate::harness::{Cluster, Run, SMALL_SITE, eventually};

fn refusal(cluster: &Cluster, arguments: &str) -> String {
    cluster.command("scontrol").env("TZ", "UTC").args(arguments.split_whitespace()).fails()
}

/// Some of the words that `scontrol show` prints for a reservation.
fn shown(cluster: &Cluster, name: &str, keys: &str) -> String {
    let record = cluster.sh(&format!("TZ=UTC scontrol show reservation {name}"));
    let value =
        |key| record.split_whitespace().find_map(|word| word.strip_prefix(&format!("{key}="))).unwrap();
    keys.split(' ').map(value).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_reservation_is_made_changed_and_deleted() {
    let cluster = Cluster::start_with(SMALL_SITE, &["--emulate"]);
    assert_eq!(cluster.sh("scontrol show res; sinfo -T"), "No reservations in the system\n".repeat(2));
    let create =
        |keys: &str| cluster.sh(&format!("TZ=UTC scontrol create reservation StartTime=2090-01-01 {keys}"));
    assert_eq!(create("Duration=60 Users=root NodeCnt=3"), "Reservation created: root_1\n");
    assert_eq!(
        create("Duration=2-0 Accounts=lab CoreCnt=10 PartitionName=gpu"),
        "Reservation created: lab_2\n"
    );
    assert_eq!(shown(&cluster, "lab_2", "Nodes CoreCnt State"), "g[1-2] 10 INACTIVE");
    assert_eq!(
        cluster.sh("TZ=UTC sinfo -T | head -2"),
        "RESV_NAME     STATE           START_TIME             END_TIME     DURATION  NODELIST\n\
         lab_2      INACTIVE  2090-01-01T00:00:00  2090-01-03T00:00:00   2-00:00:00  g[1-2]\n"
    );
    let error = refusal(&cluster, "create res=x StartTime=2090-01-01 Duration=10 Users=root NodeCnt=2");
    assert!(error.contains("1 of the 2 nodes") && error.ends_with("fits is 2090-01-01T01:00:00)"), "{error}");

    for (keys, expected) in [
        ("StartTime=2090-02-01", "2090-02-01T01:00:00 n[01-03] root (null) "),
        ("Duration+=30 Users+=daemon Accounts=lab", "2090-02-01T01:30:00 n[01-03] root,daemon lab "),
        (
            "Users-=root Nodes=ALL Flags=maint",
            "2090-02-01T01:30:00 g[1-2],n[01-04] daemon lab MAINT,SPEC_NODES",
        ),
        ("Duration=unlimited NodeCnt=1 Flags-=maint", "Unknown n01 daemon lab "),
    ] {
        let update = format!("TZ=UTC scontrol update ReservationName=root_1 {keys}");
        assert_eq!(cluster.sh(&update), "Reservation updated.\n");
        assert_eq!(shown(&cluster, "root_1", "EndTime Nodes Users Accounts Flags"), expected, "{keys}");
    }
    let before = cluster.sh("scontrol show res");
    for (keys, cause) in [
        ("Flags=DAILY", "'DAILY' is not supported"),
        ("Groups=staff", "not supported: Groups"),
        ("Users=-root", "'-root' is not supported"),
        ("Users=no-such-user", "no such user"),
        ("Duration=0", "above zero"),
        ("StartTime=2001-01-01", "in the past"),
        ("EndTime=2089-01-01", "must end after it starts"),
        ("Nodes=n99", "there is no node n99"),
        ("Nodes=n01 PartitionName=nowhere", "there is no partition nowhere"),
        ("NodeCnt=5", "no later start fits either"),
    ] {
        let error = refusal(&cluster, &format!("update ReservationName=root_1 {keys}"));
        assert!(error.contains(cause), "{keys}: {error}");
    }
    assert_eq!(cluster.sh("scontrol show res"), before);
    cluster.sh("scontrol delete reservation root_1; scontrol delete ReservationName=lab_2");
    assert!(refusal(&cluster, "delete res=lab_2").contains("there is no reservation lab_2"));
}

#[test]
fn only_its_own_jobs_run_in_a_reservation() {
    let cluster = Cluster::start_with(SMALL_SITE, &["--emulate"]);
    cluster.sh("scontrol create res=lab StartTime=now Duration=120 Nodes=n[01-02] Accounts=lab
                scontrol create res=fix StartTime=now Duration=120 Nodes=n03 Accounts=ops Flags=MAINT");
    // A user who has accounts, as root does, can name no other.
    cluster.sh("if [ $(id -u) = 0 ]; then sacctmgr -i add account lab,ops; sacctmgr -i add user root account=lab,ops; fi");
    let states = || cluster.sh("sinfo -h -p batch -S N -o '%N %t' | xargs");
    assert_eq!(states(), "n[01-02] resv n03 maint n04 idle\n");

    let submit =
        |options: &str| cluster.submit(&options.split(' ').chain(["--wrap=sleep 3000"]).collect::<Vec<_>>());
    let outsider = submit("-w n01");
    let [inside, queued] = [(); 2].map(|()| submit("-A lab --reservation=lab -N2 --exclusive"));
    cluster.await_state(inside, "RUNNING");
    cluster.await_state(submit("-A ops --reservation=fix"), "RUNNING");
    assert_eq!(states(), "n[01-02] alloc n03 mix$ n04 idle\n");
    assert_eq!(
        cluster.sh("squeue -h -R lab -S i -o '%i %v %t'"),
        format!("{inside} lab R\n{queued} lab PD\n")
    );
    let error = cluster.command("sbatch").args(["--reservation=lab", "--wrap=true"]).fails();
    assert!(error.contains("Access denied to requested reservation"), "{error}");
    assert!(refusal(&cluster, "delete res=lab").contains("Requested reservation is in use"));

    cluster.sh("scontrol update res=lab Accounts=other");
    assert_eq!(cluster.sh(&format!("squeue -h -j {queued} -o %r")), "JobHeldAdmin\n");
    cluster.sh("scancel --reservation=lab");
    eventually("its jobs have ended", || cluster.sh("squeue -h -R lab").is_empty());
    assert_eq!(cluster.record(outsider, "State"), "PENDING");
    cluster.sh("scontrol delete res=lab");
    cluster.await_state(outsider, "RUNNING");
}
