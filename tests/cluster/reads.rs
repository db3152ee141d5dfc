//! Followers answer queries, and an answer is current or says that it is not.

use std::thread;

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, controller, eventually};

#[test]
fn followers_show_a_job_the_moment_its_sbatch_returns() {
    const CLIENTS: u64 = 12;
    const ROUNDS: u64 = 10;
    let cluster = Cluster::start(TWO_NODES);
    let before = cluster.status();
    thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(|| {
                for round in 0..ROUNDS {
                    let id = cluster.submit(&["-o", "/dev/null", "--wrap", "true"]).to_string();
                    let mut queries = [
                        ("squeue", ["-htall", "-j", &id, "-o%i"]),
                        ("sacct", ["-nXP", "-j", &id, "-oJobID"]),
                    ];
                    queries.rotate_left(round as usize % 2);
                    for (command, arguments) in queries {
                        assert_eq!(cluster.run(command, &arguments).trim(), id, "in {command}");
                    }
                }
            });
        }
    });
    let after = cluster.status();
    let served = |place: usize| {
        let count =
            |status: &serde_json::Value| status["controllers"][place]["reads_served"].as_u64().unwrap();
        count(&after) - count(&before)
    };
    assert!((0..3).map(served).sum::<u64>() >= 2 * CLIENTS * ROUNDS, "{after}");
    // On an overloaded machine the lead may have moved, and then the counts say nothing of roles.
    if before["controllers"][0]["term"] == after["controllers"][0]["term"] {
        let (leader, followers): (Vec<_>, Vec<_>) = (0..3).partition(|&place| after["leader"] == place + 1);
        let by_leader: u64 = leader.into_iter().map(served).sum();
        assert!(followers.into_iter().all(|place| served(place) > by_leader), "{after}");
    }
}

#[test]
fn without_a_quorum_commands_fail_with_the_cause() {
    let cluster = Cluster::start(TWO_NODES);
    let job = cluster.submit(&["--hold", "--wrap", "true"]);
    // The leader is left, since it has the best reason to think that it can answer.
    let survivor = cluster.leader();
    let stale_queue =
        || cluster.command("squeue").args(["-h", "-o%i"]).env("BERTH_STALE", "1").output().unwrap();
    (1..=3).filter(|&id| id != survivor).for_each(|id| cluster.kill(&controller(id)));

    let impatient = |command| cluster.command(command).env("BERTH_TIMEOUT", "0").fails();
    let errors = thread::scope(|scope| {
        ["squeue", "sacct", "sinfo"]
            .map(|command| scope.spawn(move || impatient(command)))
            .map(|run| run.join().unwrap())
    });
    assert!(errors[0].starts_with("slurm_load_jobs error: Unable to contact slurm controller"), "{errors:?}");
    assert!(
        errors.iter().all(|error| error.contains("no quorum") && error.contains("refused")),
        "{errors:?}"
    );

    eventually("the survivor answers for itself", || {
        let status = cluster.status();
        assert!(status["leader"].is_null(), "{status}");
        status["controllers"].as_array().unwrap().iter().filter(|own| own["role"] == "unreachable").count()
            == 2
    });
    let stale = stale_queue();
    assert_eq!(String::from_utf8_lossy(&stale.stdout), format!("{job}\n"));
    let note = String::from_utf8_lossy(&stale.stderr);
    assert!(note.contains("out of date") && note.lines().count() == 1, "{note}");

    cluster.kill(&controller(survivor));
    assert!(cluster.status()["leader"].is_null());
    let error = cluster.command("sbatch").args(["--wrap", "true"]).env("BERTH_TIMEOUT", "0").fails();
    assert!(error.contains("Unable to contact slurm controller") && !error.contains("unknown"), "{error}");
    cluster.up();
    assert_eq!(cluster.run("squeue", &["-h", "-o%i"]), format!("{job}\n"));
}
