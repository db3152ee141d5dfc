//! B9: one user runs 50 polling loops.

use std::ops::ControlFlow;
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use berth_client::Local;
use berth_proto as pb;
use nix::unistd::geteuid;

use crate::TWO_NODES;
use crate::harness::{Cluster, Run, eventually};

const LOOPS: usize = 50;
const OTHER_UID: u32 = 65_534;

/// Ends the loops however the test does.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn fifty_polling_loops_cause_no_election_and_shut_nobody_out() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    cluster.submit(&["-H", "-a1-200", "--wrap=:"]);
    let table = pb::query_request::Table::Queue(pb::QueueTable { row_per_task: true, ..Default::default() });
    let query = pb::QueryRequest { table: Some(table), columns: vec!["name".into()], ..Default::default() };
    let term = || cluster.status()["controllers"][cluster.leader() as usize - 1]["term"].as_u64().unwrap();
    let (stopped, polls) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for _ in 0..LOOPS {
            scope.spawn(|| {
                let local = Local::at(cluster.socket(), Duration::from_secs(90));
                while !stopped.load(Relaxed) {
                    local.query(query.clone(), |_| ControlFlow::Continue(())).unwrap();
                    polls.fetch_add(1, Relaxed);
                }
            });
        }
        // A stalled machine may cost one leader its office, but not every one.
        eventually("a leader outlasts another user's work and ten rounds of polls", || {
            let (before, wanted) = (term(), polls.load(Relaxed) + 10 * LOOPS);
            let mut other = cluster.command("sh");
            if geteuid().is_root() {
                other.uid(OTHER_UID).gid(OTHER_UID);
            }
            let script = "sbatch -Q --wait --wrap=:; j=$(sbatch --parsable -H -J served --wrap=:)
                squeue -h -j $j -o %j; scancel $j";
            assert_eq!(other.args(["-ec", script]).succeeds(), "served\n");
            eventually("the loops go on", || polls.load(Relaxed) >= wanted);
            term() == before
        });
    });
}
