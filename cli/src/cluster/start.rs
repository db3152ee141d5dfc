//! Starts the daemons of a cluster that are not running, and waits until jobs can run.

use std::fs::{self, OpenOptions};
use std::io;
use std::net::TcpListener;
use std::ops::ControlFlow;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use berth_client::Local;
use berth_proto as pb;
use berth_slurm::fields::Value;
use berth_slurm::fields::wire::Decoder;
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setsid};

use super::error::{At, Error, Result};
use super::layout::{Daemon, Layout, Plan, SETTINGS, SOCKET};
use super::settings::{self, ControllerSettings};
use super::{create, down, interrupt, pid_file, site};

const PATIENCE: Duration = Duration::from_secs(120);
/// Each node needs a key, and its handshakes.
const PATIENCE_PER_NODE: Duration = Duration::from_millis(30);
/// A daemon that was running already may be about to exit, or be paused for good.
const PATIENCE_FOR_OLD: Duration = Duration::from_secs(5);

/// On failure, stops what it started.
pub fn start(layout: &Layout, plan: &Plan) -> Result<Vec<Child>> {
    let mut daemons = plan.daemons();
    daemons.retain(|daemon| !layout.is_removed(daemon));
    for daemon in &daemons {
        check_port(layout, daemon)?;
    }
    create::install_commands(layout)?;
    create::install_authority(layout, plan)?;
    let mut startup = Startup { layout, plan, daemons, started: Vec::new(), began: Instant::now() };
    let result = startup.run(PATIENCE + PATIENCE_PER_NODE * plan.site.nodes.len() as u32);
    let (started, mut children): (Vec<_>, Vec<_>) = startup.started.into_iter().unzip();
    if result.is_err() {
        // By pid first, for those that do not hold their lock yet.
        for child in &mut children {
            if matches!(child.try_wait(), Ok(None)) {
                kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).ok();
            }
        }
        down::stop(layout, &started).ok();
    }
    result.map(|()| children)
}

fn check_port(layout: &Layout, daemon: &Daemon) -> Result<()> {
    if matches!(daemon, Daemon::Controller(_)) && pid_file::holder(&layout.pid_file(daemon))?.is_none() {
        let file = layout.home(daemon).join(SETTINGS);
        let address = settings::read::<ControllerSettings>(&file)?.listen_address(&file)?.clone();
        // A controller that has just been killed lets go of its lock before its port.
        let second_try = |_| interrupt::pause(500).map(|()| TcpListener::bind(&address));
        let bound = TcpListener::bind(&address).map(Ok).or_else(second_try)?;
        bound.map_err(|cause| Error::Listen { address, cause })?;
    }
    Ok(())
}

struct Startup<'a> {
    layout: &'a Layout,
    plan: &'a Plan,
    daemons: Vec<Daemon>,
    started: Vec<(Daemon, Child)>,
    began: Instant,
}

impl Startup<'_> {
    fn run(&mut self, patience: Duration) -> Result<()> {
        self.start_missing()?;
        loop {
            let obstacle = self.obstacle().unwrap_or_else(|error| Some(error.to_string()));
            // Again, since a daemon that was killed a moment ago may have looked alive until now.
            if !self.start_missing()? {
                match obstacle {
                    None => return Ok(()),
                    Some(cause) if self.began.elapsed() > patience => return Err(Error::NotReady(cause)),
                    Some(_) => {}
                }
            }
            // A large cluster takes longer, and each look at it costs more.
            interrupt::pause((self.began.elapsed().as_millis() as u64 / 16).clamp(20, 500))?;
        }
    }

    /// Returns whether it started any. Fails if one that it started earlier has exited.
    fn start_missing(&mut self) -> Result<bool> {
        let before = self.started.len();
        // It may have learnt so only now.
        self.daemons.retain(|daemon| !self.layout.is_removed(daemon));
        for daemon in &self.daemons {
            if let Some((_, child)) = self.started.iter_mut().find(|(started, _)| started == daemon) {
                if let Some(exit) = child.try_wait()?.filter(|exit| !is_dismissal(daemon, *exit)) {
                    let log = fs::read(self.layout.log(daemon)).unwrap_or_default();
                    let log = String::from_utf8_lossy(&log);
                    let said = log.lines().last().and_then(|line| line.strip_prefix("berth: error: "));
                    let cause = said.map_or_else(|| exit.to_string(), str::to_owned);
                    return Err(Error::DidNotStart { daemon: daemon.to_string(), cause });
                }
            } else if pid_file::holder(&self.layout.pid_file(daemon))?.is_none() {
                self.started.push((daemon.clone(), spawn(self.layout, daemon)?));
            }
        }
        Ok(self.started.len() > before)
    }

    /// Names the first thing that is not ready.
    fn obstacle(&self) -> Result<Option<String>> {
        let is_new = |daemon: &Daemon| self.started.iter().any(|(started, _)| started == daemon);
        let awaited = |daemon: &Daemon| self.began.elapsed() < PATIENCE_FOR_OLD || is_new(daemon);
        let agent = |daemon: &Daemon| Local::at(self.layout.home(daemon).join(SOCKET), Duration::ZERO);
        let login = agent(&Daemon::Login);
        let status = login.status()?;
        for own in status.controllers.iter().filter(|own| awaited(&Daemon::Controller(own.id))) {
            if !matches!(own.role(), pb::Role::Leader | pb::Role::Follower | pb::Role::Replica) {
                return Ok(Some(format!("controller {} is not in service", own.id)));
            }
        }
        let mut silent = silent_nodes(&login)?;
        // A node that has been added since gets its agent once the cluster can be asked.
        let planned: std::collections::BTreeSet<_> =
            self.plan.site.nodes.iter().map(|node| &node.name).collect();
        silent.retain(|node| planned.contains(node));
        silent.retain(|node| awaited(&Daemon::Agent(node.clone())) || awaited(&Daemon::Emulator));
        if !silent.is_empty() {
            let removed = site::members::removed_nodes(&login).unwrap_or_default();
            silent.retain(|node| !removed.contains(node));
        }
        if let Some(first) = silent.first() {
            return Ok(Some(format!("no word from {} of the nodes, such as {first}", silent.len())));
        }
        for daemon in self.daemons.iter().filter(|daemon| awaited(daemon)) {
            if matches!(daemon, Daemon::Agent(_)) {
                agent(daemon).status()?;
            }
            if pid_file::holder(&self.layout.pid_file(daemon))?.is_none() {
                return Ok(Some(format!("{daemon} is not running")));
            }
        }
        Ok(None)
    }
}

/// A controller that learns of its removal stops in good order, maybe before the login agent has heard.
fn is_dismissal(daemon: &Daemon, exit: ExitStatus) -> bool {
    matches!(daemon, Daemon::Controller(_)) && exit.success()
}

fn silent_nodes(cluster: &Local) -> Result<Vec<String>> {
    let silent = pb::NodeConditions { any: vec![pb::NodeCondition::NotResponding.into()] };
    let table = pb::NodeGroupsTable { conditions: vec![silent], row_per_node: true, ..Default::default() };
    let query = pb::QueryRequest {
        columns: vec!["node_list".into()],
        table: Some(pb::query_request::Table::NodeGroups(table)),
        ..Default::default()
    };
    let mut nodes = Vec::new();
    cluster.query(query, |rows| {
        let (mut decoder, mut row) = (Decoder::new(&rows), [Value::Absent]);
        while let (Ok(true), [Value::Text(node)]) = (decoder.next_row(&mut row), &row) {
            nodes.push(node.to_string());
        }
        ControlFlow::Continue(())
    })?;
    Ok(nodes)
}

fn spawn(layout: &Layout, daemon: &Daemon) -> Result<Child> {
    let (program, log_path) = (layout.command("berth"), layout.log(daemon));
    let log = OpenOptions::new().append(true).create(true).open(&log_path).at(&log_path)?;
    let mut command = Command::new(&program);
    command
        .arg(if matches!(daemon, Daemon::Controller(_)) { "controller" } else { "agent" })
        .arg("--config")
        .arg(layout.home(daemon).join(SETTINGS))
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    // SAFETY: `detach` makes only system calls that are safe between fork and exec.
    unsafe { command.pre_exec(detach) }.spawn().at(&program)
}

/// Leaves the caller's terminal, and the pipes and locks that it left open.
fn detach() -> io::Result<()> {
    setsid()?;
    // SAFETY: this only marks descriptors close-on-exec. Before Linux 5.11 it fails, harmlessly.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(())
}
