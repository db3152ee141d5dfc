//! `berth cluster join`: trades a token for a certificate, and writes the daemon that it is for.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use berth_client::{HostKey, Identity, Token, patience, recall_controllers, remember_roll};
use berth_proto::{self as pb, HostRole};
use tokio::runtime::Builder;

use super::init::{announce, prepare_state};
use super::place::{ControllerOptions, Directory, Home, Place};
use crate::cluster::create;
use crate::cluster::error::{At, Error, Result};
use crate::cluster::layout::Daemon;
use crate::cluster::settings::Members;

/// Kept until the join is whole, so that a second try shows the same key.
const PENDING_KEY: &str = "joining.key";
const MAX_TOKEN_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// From `berth cluster add`, or `-` to read it from standard input, where other users cannot see it
    token: String,
    #[command(flatten)]
    directory: Directory,
    /// The name to join under [default: this host's; with --dir, or for a controller, the token's]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Take the place of the daemon that is set up here. A controller's old state is moved aside
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    controller: ControllerOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut text = arguments.token.clone();
    if text == "-" {
        text.clear();
        io::stdin().take(MAX_TOKEN_BYTES).read_to_string(&mut text)?;
    }
    let (token, place): (Token, _) = (text.parse()?, arguments.directory.place()?);
    let host = match &arguments.host {
        Some(host) => host.clone(),
        None if token.role.has_seat() || !matches!(place, Place::System) => token.host.clone(),
        None => create::host_name()?,
    };
    let homes = check_place(&place, &token, &host, arguments)?;
    place.prepare()?;
    if token.body.reusable {
        homes[0].install_diskless(&token, arguments.host.as_deref())?;
        return announce(
            "This host will join as a compute node whenever its agent has no certificate.",
            &homes,
        );
    }
    let (key, agent_key) = (HostKey::kept_in(place.data(), PENDING_KEY)?, HostKey::generate()?);
    let keys = (&key, (token.role == HostRole::Controller).then_some(&agent_key));
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let reply = runtime.block_on(token.join(&host, keys, token.controllers(), patience()?))?;
    let identity = Identity::new(&reply.authority, &reply.certificate, &key)?;
    let roll = reply.roll.clone().unwrap_or_default();
    let news = if token.role.has_seat() {
        if let Some(agent) = homes.get(1) {
            agent.install_agent(
                &Identity::new(&reply.authority, &reply.agent_certificate, &agent_key)?,
                &roll,
            )?;
        }
        install_controller(&place, (reply.controller, &identity), &roll, &arguments.controller)?;
        format!("This host has joined as {} {}.", token.role.name(), reply.controller)
    } else {
        homes[0].install_agent(&identity, &roll)?;
        format!("This host has joined as {} host {host}.", token.role.name())
    };
    fs::remove_file(place.data().join(PENDING_KEY)).at(place.data())?;
    match place {
        Place::Local(_) => Ok(writeln!(io::stdout(), "{news} `berth up` starts it.")?),
        _ => announce(&news, &homes),
    }
}

/// The daemons that the token would write here, if nothing is in their way.
fn check_place(place: &Place, token: &Token, host: &str, arguments: &Arguments) -> Result<Vec<Home>> {
    let ControllerOptions { listen, user } = &arguments.controller;
    if !token.role.has_seat() && (listen.is_some() || user.is_some()) {
        return Err(Error::Refused(
            "--listen and --user are for controllers, and this token is an agent's".into(),
        ));
    }
    let agent =
        place.home(&if token.role == HostRole::Compute { Daemon::Agent(host.into()) } else { Daemon::Login });
    let homes = match (place, token.role) {
        // Its directory is named by its id, which is new.
        (Place::Local(_), HostRole::Controller | HostRole::Replica) => Vec::new(),
        (Place::Local(layout), _) if !agent.settings.exists() || token.body.reusable => {
            return Err(Error::unusable(
                layout.root(),
                "`berth up` runs no such agent here: use another --dir",
            ));
        }
        (_, HostRole::Controller) => vec![place.home(&Daemon::Controller(0)), agent],
        (_, HostRole::Replica) => vec![place.home(&Daemon::Controller(0))],
        (_, HostRole::Compute | HostRole::Login) => vec![agent],
    };
    let is_retry =
        place.data().join(PENDING_KEY).exists() && homes.first().is_some_and(|home| !home.settings.exists());
    for (rank, home) in homes.iter().enumerate() {
        // An interrupted join may have got as far as a voter's agent.
        if home.settings.exists() && !arguments.replace && !(rank > 0 && is_retry && is_voters_agent(home)) {
            return Err(Error::unusable(
                &home.settings,
                "exists: with --replace, the new member takes its place",
            ));
        }
        home.check_stopped()?;
    }
    Ok(homes)
}

fn is_voters_agent(home: &Home) -> bool {
    Identity::load(&home.identity()).is_ok_and(|identity| pb::controller_id(&identity.peer().host).is_some())
}

fn install_controller(
    place: &Place,
    (id, identity): (u64, &Identity),
    roll: &pb::Roll,
    options: &ControllerOptions,
) -> Result<()> {
    let home = place.home(&Daemon::Controller(id));
    // Only a controller that has run can have caught up, and it must not begin again under that id.
    if roll.seats.iter().any(|seat| seat.id == id && seat.votes) {
        return Err(Error::Refused(format!("the token has been used already, by controller {id}")));
    }
    home.make_private()?;
    if let Some(aside) = home.set_state_aside()? {
        writeln!(io::stdout(), "The old state is now {}. Delete it once all is well.", aside.display())?;
    }
    prepare_state(&home, id, identity, None)?;
    home.install_controller((id, identity), roll, None, options)
}

/// The identity of a diskless node's agent, which joins unless it has one that is still valid.
pub async fn rejoin(
    dir: &Path,
    token_file: &Path,
    name: Option<String>,
    listed: &Members,
) -> Result<Identity> {
    if let Some(identity) = Identity::load(dir).ok().filter(Identity::is_valid) {
        return Ok(identity);
    }
    let token = fs::read_to_string(token_file).at(token_file)?.parse::<Token>();
    let token = token.map_err(|error| Error::unusable(token_file, error))?;
    if !token.body.reusable {
        return Err(Error::unusable(token_file, "is not a diskless token: use it with `berth cluster join`"));
    }
    let (host, key) = (name.map_or_else(create::host_name, Ok)?, HostKey::generate()?);
    let reply = token.join(&host, (&key, None), recall_controllers(dir, listed), Duration::MAX).await?;
    super::place::open_directory(dir.parent().unwrap_or(dir))?;
    Identity::new(&reply.authority, &reply.certificate, &key)?.save(dir)?;
    remember_roll(dir, &reply.roll.unwrap_or_default())?;
    tracing::info!("joined the cluster as {host}");
    Ok(Identity::load(dir)?)
}
