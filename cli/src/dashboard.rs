//! `berth dashboard`: a link that signs its user in.
//!
//! A link ends up in scrollback and in a browser's history, so it works once, and not for long. Its secret
//! follows a `#`, which browsers put in no request.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use berth_client::Local;
use berth_proto as pb;
use berth_slurm::text::printable;
use berth_slurm::values::parse_duration;
use nix::sys::stat::{SFlag, fstat};

use crate::slurm::{Error, print};

const LINK_S: u32 = 15 * 60;
const SESSION_S: u32 = 7 * 24 * 3600;
/// `berth up` has just seen the cluster work, and is not held up for a link.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// How long you stay signed in: minutes, H:M:S or D-H, up to 366 days [default: 7 days]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    lifetime: Option<u32>,
    /// Offer no cancel, hold or release, as for a wall
    #[arg(long)]
    read_only: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Error> {
    let cluster = Local::connect().map_err(Error::new)?;
    match arguments.lifetime.unwrap_or(SESSION_S) {
        0 => Err(Error::new("a session lasts from one second to 366 days")),
        session_s => print(link(&cluster, session_s, arguments.read_only)?),
    }
}

fn link(cluster: &Local, session_s: u32, read_only: bool) -> Result<String, Error> {
    let controllers = cluster.status().map_err(Error::new)?.controllers;
    let url = controllers.into_iter().map(|own| own.http).find(|url| !url.is_empty());
    let url = url.ok_or_else(|| Error::new("no controller that answers serves HTTP"))?;
    let name = "dashboard link".into();
    let new = pb::NewToken { name, lifetime_s: LINK_S, read_only, session_s, ..Default::default() };
    Ok(format!("{}/#{}", printable(&url), crate::token::create(cluster, new)?))
}

/// What `berth up` prints. Nobody asked it for a credential, so it writes none to a file or to the journal.
pub fn invitation(socket: PathBuf) -> String {
    let is_pipe =
        fstat(io::stdout()).is_ok_and(|stat| stat.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFIFO.bits());
    let make = || link(&Local::at(socket, PATIENCE), SESSION_S, false).ok();
    (is_pipe || io::stdout().is_terminal()).then(make).flatten().unwrap_or_else(|| "berth dashboard".into())
}
