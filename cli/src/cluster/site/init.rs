//! `berth cluster init`: a new cluster of one controller, and the agent through which it is administered.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use berth_client::{Authority, DEFAULT_LIFETIME, Identity, Pass, Peer, PublicKey, Role, write_private};
use berth_proto as pb;
use prost::Message;
use tokio::runtime::Builder;

use super::place::{self, ControllerOptions, Directory, Home, Place};
use crate::cluster::error::{Error, Result};
use crate::cluster::layout::{Daemon, SITE};
use crate::cluster::{create, settings, up};

pub const FIRST: u64 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// berth's TOML or a slurm.conf [default: one node, with this host's CPUs and memory]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    founding: Founding,
}

/// Where and how a cluster's first controller is made.
#[derive(clap::Args)]
pub struct Founding {
    #[command(flatten)]
    pub directory: Directory,
    /// Where other hosts reach this controller [default: this host's name, port 17801]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = place::address)]
    pub address: Option<String>,
    #[command(flatten)]
    pub controller: ControllerOptions,
    /// How long certificates last, as DAYS-HOURS or [HOURS:]MINUTES:SECONDS [default: 90-0]
    #[arg(long, value_name = "TIME", value_parser = super::seconds)]
    pub certificate_lifetime: Option<u32>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let site = arguments.config.as_deref().map_or_else(|| Ok(up::this_host()?), settings::read_site)?;
    let prepare =
        |home: &Home, identity: &Identity, address: &str| prepare_state(home, FIRST, identity, Some(address));
    let homes = found(&arguments.founding, &site, prepare)?;
    homes[1].promise_agent();
    announce("This host is controller 1 of a new cluster.", &homes)
}

/// Makes a new authority and the first controller, whose state `prepare` writes, given its identity and
/// address. Returns the homes of that controller and of its agent.
pub fn found(
    founding: &Founding,
    site: &pb::Site,
    prepare: impl FnOnce(&Home, &Identity, &str) -> Result<()>,
) -> Result<[Home; 2]> {
    let place = founding.directory.place()?;
    let (controller, agent) = (place.home(&Daemon::Controller(FIRST)), place.home(&Daemon::Login));
    if let Some(taken) = [controller.settings.clone(), controller.state(), agent.settings.clone()]
        .iter()
        .find(|path| path.exists())
    {
        return Err(Error::unusable(taken, "exists: this host belongs to a cluster already"));
    }
    let address = match &founding.address {
        Some(address) => address.clone(),
        None => place::address(&create::host_name()?).map_err(Error::Refused)?,
    };
    let lifetime =
        Some(founding.certificate_lifetime.map_or(DEFAULT_LIFETIME, |s| Duration::from_secs(s.into())));
    let pass = |role| Pass { peer: Peer { role, host: pb::controller_name(FIRST) }, grant: 0, lifetime };
    let authority = Authority::create()?;
    let identity = authority.issue_for(&pass(Role::Controller), Some(&address))?;
    let roll = pb::Roll {
        seats: vec![pb::Seat { id: FIRST, address: address.clone(), votes: true }],
        ..Default::default()
    };
    place.prepare()?;
    let install = || {
        controller.make_private()?;
        write_private(&controller.dir, SITE, site.encode_to_vec())?;
        prepare(&controller, &identity, &address)?;
        agent.install_agent(&authority.issue_for(&pass(Role::Login), None)?, &roll)?;
        controller.install_controller(
            (FIRST, &identity),
            &roll,
            Some((&authority, SITE)),
            &founding.controller,
        )
    };
    install().inspect_err(|_| {
        // Neither was here before, and either would bar the next try.
        std::fs::remove_dir_all(controller.state()).ok();
        std::fs::remove_file(&agent.settings).ok();
    })?;
    Ok([controller, agent])
}

/// Makes the state directory now, so that a controller that later finds it empty knows that it has lost it.
pub fn prepare_state(home: &Home, id: u64, identity: &Identity, founder: Option<&str>) -> Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(berth_raft::prepare(home.state(), id, identity, founder))?)
}

/// Says what to start.
pub fn announce(news: &str, homes: &[Home]) -> Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{news} Start:")?;
    for home in homes {
        let name = home.settings.file_stem().unwrap_or_default().display();
        let file = String::from_utf8_lossy(&create::shell_quoted(&home.settings)).into_owned();
        writeln!(out, "  berth {name} --config {}", berth_slurm::text::printable(&file))?;
    }
    Ok(())
}

/// The way back in for a site that was off until its certificates expired.
pub fn renew_agent(place: &Place) -> Result<()> {
    let authority = Authority::load(&place.home(&Daemon::Controller(FIRST)).identity())?;
    let dir = place.home(&Daemon::Login).identity();
    let identity = Identity::load(&dir)?;
    if identity.authority() != authority.certificate() {
        return Err(Error::unusable(&dir, "belongs to another cluster than this host's controller"));
    }
    let key = PublicKey::of(&identity.request()?)?;
    Ok(identity.renew(&authority.sign(identity.pass(), None, &key, berth_client::host_time_ms())?)?)
}
