//! `berth down`: stops a cluster's daemons and jobs, and keeps its state.

use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::error::{Error, Result};
use super::layout::{Daemon, Layout, SOCKET, SPOOL};
use super::pid_file;

/// How long daemons get to obey each signal.
const GRACE: Duration = Duration::from_secs(10);

pub fn run(layout: &Layout) -> Result<()> {
    if !layout.has_cluster() {
        return Err(Error::NoCluster(layout.root().into()));
    }
    layout.check_owner()?;
    let _lock = layout.lock()?;
    let daemons = layout.plan()?.daemons();
    // Daemons first, so that no job starts in the place of one that is stopped.
    stop(layout, &daemons)?;
    for daemon in &daemons {
        // Commands wait for an agent while its socket is there.
        fs::remove_file(layout.home(daemon).join(SOCKET)).ok();
        fs::remove_file(layout.pid_file(daemon)).ok();
    }
    let spools = daemons.iter().map(|daemon| layout.home(daemon).join(SPOOL)).filter(|spool| spool.exists());
    thread::scope(|scope| {
        let stops: Vec<_> = spools.map(|spool| scope.spawn(move || berth_agent::stop_jobs(&spool))).collect();
        stops.into_iter().flat_map(|stop| stop.join()).try_for_each(|result| Ok(result?))
    })
}

pub fn running<'a>(layout: &Layout, daemons: &'a [Daemon]) -> Result<Vec<(&'a Daemon, Pid)>> {
    let find = |daemon| Ok(pid_file::holder(&layout.pid_file(daemon))?.map(|pid| (daemon, pid)));
    daemons.iter().map(find).filter_map(Result::transpose).collect()
}

/// Asks the daemons to stop, and kills those that do not.
pub fn stop(layout: &Layout, daemons: &[Daemon]) -> Result<()> {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        for (_, pid) in running(layout, daemons)? {
            // One that was paused must run to obey. Failure means that it has gone already.
            kill(pid, Signal::SIGCONT).and_then(|()| kill(pid, signal)).ok();
        }
        let began = Instant::now();
        while began.elapsed() < GRACE && !running(layout, daemons)?.is_empty() {
            thread::sleep(Duration::from_millis(10));
        }
    }
    match running(layout, daemons)?.first() {
        Some((daemon, pid)) => Err(Error::WillNotStop { daemon: daemon.to_string(), pid: pid.as_raw() }),
        None => Ok(()),
    }
}
