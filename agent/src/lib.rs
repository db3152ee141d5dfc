//! The node daemon, its job supervisors and the local socket.
//!
//! ```text
//! commands ── relay ──> controllers <── link ── books ── launcher ── supervisors ── scripts
//! srun ── switchboard <── another node's switchboard <─────────────────┴─ shepherds ── tasks
//! ```
//!
//! - An attempt starts at most once: its supervisor claims it in the spool first, and an agent learns
//!   every claim before it greets a leader.
//! - A result is reported only when no process of the attempt is left, and kept until acknowledged.
//! - Jobs outlive the agent. Nothing that a job needs in order to end well lives in this process.
//! - A path that a user chose is opened only by a process that has become that user.

mod books;
mod contain;
mod emulate;
mod error;
mod health;
mod hooks;
mod launcher;
mod link;
mod pool;
mod processes;
mod relay;
mod shepherd;
mod spool;
mod supervisor;
mod switchboard;

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use berth_client::{Controllers, Identity, frame};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use crate::books::Held;
pub use crate::contain::SharedHost;
use crate::contain::Warden;
pub use crate::emulate::emulate;
pub use crate::error::Error;
use crate::error::PathContext;
pub use crate::hooks::task_hook;
pub use crate::launcher::{Action, Attempt, Launcher, time_limit_at};
pub use crate::link::Link;
use crate::pool::Pool;
pub use crate::shepherd::{open_output, shepherd};
use crate::spool::Spool;
pub use crate::supervisor::supervise;
use crate::switchboard::Ports;

/// How long [`stop_jobs`] lets jobs answer TERM.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub struct Options {
    /// Where commands on this host find the agent.
    pub socket: PathBuf,
    /// `None` on a login host, which takes no jobs. Every job's user must be able to pass through the
    /// directories above it.
    pub spool: Option<PathBuf>,
    pub identity: Identity,
    /// Each controller's id and `HOST:PORT`.
    pub members: BTreeMap<u64, String>,
    pub shared_host: Option<SharedHost>,
    /// The `HOST:PORT` at which nodes reach `srun` on this host. Unset, the agent picks one.
    pub streams: Option<String>,
}

/// Runs an agent until `shutdown`, which leaves its jobs running.
pub async fn run(options: Options, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    let Options { socket, spool, identity, members, shared_host, streams } = options;
    let socket = path::absolute(&socket).at(&socket)?;
    let open_files = raise_open_file_limit();
    let node = identity.peer().host.clone();
    let controllers = Controllers::new(identity.clone(), members)?;
    let spool = spool.as_deref().map(Spool::open).transpose()?;
    let sockets = relay::Sockets::open(&socket)?;
    let ports = Ports::open(&socket, streams.as_deref(), &controllers.addresses()).await?;
    let jobs = async {
        let Some(spool) = spool else { return std::future::pending().await };
        let incarnation = spool.incarnation().to_owned();
        let warden =
            Warden::new(&incarnation, shared_host, &[spool.dir(), socket.parent().unwrap_or(&socket)]);
        let (inventory, (notices, noticed)) = (warden.inventory(), tokio::sync::mpsc::unbounded_channel());
        let host = pool::Host { node, socket: socket.clone(), open_files, warden };
        let (pool, held) = Pool::adopt(spool, host, notices).await?;
        Link::new(controllers.clone(), pool, incarnation, held).with_senses(inventory, noticed).run().await;
        Ok(())
    };
    tokio::select! {
        result = sockets.serve(controllers.clone()) => result,
        result = ports.serve(identity, controllers.clone()) => result,
        result = jobs => result,
        never = controllers.tend() => match never {},
        () = shutdown => Ok(()),
    }
}

/// Ends every supervisor and job of a spool whose agent has stopped. The next agent reports those jobs
/// as lost with their node.
pub fn stop_jobs(spool: &Path) -> Result<(), Error> {
    let slots = spool::slots(spool)?;
    processes::ask_to_end(&slots.iter().map(spool::Slot::mark).collect::<Vec<_>>(), SHUTDOWN_GRACE);
    if spool::clear_out(&slots, SHUTDOWN_GRACE) { Ok(()) } else { Err(Error::Unkillable(spool.into())) }
}

/// Each waiting command, supervisor, emulated node and connection takes a descriptor. Returns the old limits.
pub fn raise_open_file_limit() -> Option<(u64, u64)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok()?;
    Some((soft, hard))
}
