//! `berth controller` and `berth agent`: settings, logs and signals around each daemon's own crate.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::{env, io};

use berth_client::{Authority, DEFAULT_SOCKET, Identity, Peer, Role};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::error::{At, Error, Result};
use super::pid_file::PidFile;
use super::settings::{self, AgentSettings, ControllerSettings};
use super::site::join;

pub fn controller(file: &Path) -> Result<()> {
    let settings: ControllerSettings = settings::read(file)?;
    let base = directory_of(file)?;
    let identity = Identity::load(&base.join(&settings.identity))?;
    if !identity.peer().role.has_seat() {
        return Err(Error::unusable(file, "`identity` is not a controller's"));
    }
    if identity.peer().host != berth_proto::controller_name(settings.id) {
        return Err(Error::unusable(file, format!("`identity` belongs to {}", identity.peer().host)));
    }
    let site = settings.site.as_ref().map(|site| settings::read_site(&base.join(site))).transpose()?;
    if site.is_none() && identity.home().and_then(berth_client::recall_roll).is_none() {
        return Err(Error::unusable(file, "a controller that has not joined a cluster needs `site`"));
    }
    let address = settings.listen_address(file)?.clone();
    berth_agent::raise_open_file_limit();
    let _pid_file = claim(&base, settings.pid_file.clone())?;
    crate::allocator::share_heaps();
    serve(Runtime::new()?, async move {
        let stop = stop_signal()?;
        let listener = TcpListener::bind(&address).await.map_err(|cause| Error::Listen { address, cause })?;
        let http = super::http::bind(&settings, file, &base).await?;
        let options = berth_controller::Options {
            id: settings.id,
            dir: base.join(settings.state),
            listener,
            http,
            members: settings.controllers,
            identity,
            site,
            snapshot_entries: settings.snapshot_entries.map(NonZeroU64::get),
        };
        tokio::spawn(crate::allocator::switch_once_large());
        Ok(berth_controller::run(options, stop).await?)
    })
}

pub fn agent(file: &Path) -> Result<()> {
    let settings: AgentSettings = settings::read(file)?;
    if settings.controllers.is_empty() {
        return Err(Error::unusable(file, "[controllers] is empty"));
    }
    let base = directory_of(file)?;
    if let Some(site) = &settings.emulate {
        if settings.socket.is_some() || settings.spool.is_some() {
            return Err(Error::unusable(file, "`emulate` takes neither `socket` nor `spool`"));
        }
        return emulator(&base, &base.join(site), settings);
    }
    if settings.name.is_some() && settings.token.is_none() {
        return Err(Error::unusable(
            file,
            "`name` goes with `token`: any other agent's is in its certificate",
        ));
    }
    // One thread: an agent only passes messages on, and the node's CPUs are for its jobs.
    serve(Builder::new_current_thread().enable_all().build()?, async move {
        let _pid_file = claim(&base, settings.pid_file.clone())?;
        let identity = agent_identity(file, &base, &settings).await?;
        let shared_host = settings.shared_host.map(|shared| {
            let commands = base.join(shared.commands);
            let first_cpu = shared.first_cpu;
            commands
                .canonicalize()
                .at(&commands)
                .map(|commands| berth_agent::SharedHost { first_cpu, commands })
        });
        let options = berth_agent::Options {
            shared_host: shared_host.transpose()?,
            streams: settings.streams,
            socket: base.join(settings.socket.unwrap_or_else(|| DEFAULT_SOCKET.into())),
            spool: settings.spool.map(|spool| base.join(spool)),
            identity,
            members: settings.controllers,
        };
        Ok(berth_agent::run(options, stop_signal()?).await?)
    })
}

async fn agent_identity(file: &Path, base: &Path, settings: &AgentSettings) -> Result<Identity> {
    let dir = base.join(&settings.identity);
    let identity = match &settings.token {
        Some(token) => {
            join::rejoin(&dir, &base.join(token), settings.name.clone(), &settings.controllers).await?
        }
        None => Identity::load(&dir)?,
    };
    if identity.time_left().is_zero() {
        tracing::error!("by this host's clock its certificate has expired: it must join the cluster again");
    } else if !identity.is_valid() {
        tracing::error!(
            "by this host's clock its certificate is not valid yet: set the clock, or join again"
        );
    }
    match (identity.peer().role, &settings.spool) {
        (Role::Compute, Some(_)) | (Role::Login, None) => Ok(identity),
        (Role::Compute, None) => Err(Error::unusable(file, "a compute node needs `spool`")),
        (Role::Login, Some(_)) => Err(Error::unusable(file, "a login host has no `spool`")),
        (Role::Controller | Role::Replica, _) => Err(Error::unusable(file, "`identity` is a controller's")),
    }
}

fn emulator(base: &Path, site: &Path, settings: AgentSettings) -> Result<()> {
    let authority = Authority::load(&base.join(&settings.identity))?;
    let nodes = settings::read_site(site)?.nodes.into_iter();
    let _pid_file = claim(base, settings.pid_file)?;
    let identities = nodes.map(|node| authority.issue(&Peer { role: Role::Compute, host: node.name }));
    let identities = identities.map(|issued| issued.map(|identity| identity.at_home(base)));
    let identities = identities.collect::<Result<_, _>>()?;
    serve(Runtime::new()?, async move {
        Ok(berth_agent::emulate(identities, settings.controllers, stop_signal()?).await?)
    })
}

fn directory_of(file: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(file).at(file)?;
    path.pop();
    Ok(path)
}

fn claim(base: &Path, pid_file: Option<PathBuf>) -> Result<Option<PidFile>> {
    pid_file.map(|path| PidFile::claim(&base.join(path))).transpose()
}

fn serve(runtime: Runtime, daemon: impl Future<Output = Result<()>>) -> Result<()> {
    start_logs()?;
    let result = runtime.block_on(daemon);
    // A thread that is stuck in the user directory must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn start_logs() -> Result<()> {
    let level = match env::var("BERTH_LOG") {
        Ok(name) if !name.is_empty() => name.parse().map_err(|_| Error::LogLevel(name))?,
        _ => LevelFilter::INFO,
    };
    // Libraries log an error for every heartbeat to a peer that is down.
    let libraries = if level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = Targets::new().with_target("berth", level).with_default(libraries);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match env::var("BERTH_LOG_FORMAT").unwrap_or_default().as_str() {
        "" | "text" => lines.boxed(),
        "json" => lines.json().flatten_event(true).boxed(),
        other => return Err(Error::LogFormat(other.into())),
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
    Ok(())
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
            _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
        }
    })
}
