//! The commands that make a site of many hosts, and change who belongs to it.

mod add;
pub mod init;
pub mod join;
pub mod members;
pub mod place;

use berth_slurm::values::parse_duration;

use super::error::Result;

/// Fifty years.
const LONGEST_S: u32 = 50 * 365 * 24 * 3600;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a new cluster, with this host as its first controller
    Init(init::Arguments),
    /// Print a token for each host that is to join
    Add(add::Arguments),
    /// Make this host a member, with a token from `add`
    Join(join::Arguments),
    /// Remove a controller, or nodes and login hosts, and refuse their certificates from now on
    Remove {
        /// A controller's id or host, or a host list
        #[arg(required = true, value_name = "ID|HOSTS")]
        names: Vec<String>,
    },
    /// Have another controller lead
    TransferLeader {
        /// The controller that is to lead [default: the most current follower]
        id: Option<u64>,
    },
    /// List the controllers, and the hosts that have joined or been removed
    Hosts,
    /// List the tokens
    Tokens,
    /// Withdraw a token. For a diskless one, also every certificate that came from it
    Revoke {
        /// Its number in `tokens`
        number: u64,
    },
    /// On a voting controller's host, renew the certificate of its agent, even one that has expired
    Renew(place::Directory),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Init(arguments) => init::run(&arguments),
        Command::Add(arguments) => add::run(&arguments),
        Command::Join(arguments) => join::run(&arguments),
        Command::Remove { names } => members::remove(&names),
        Command::TransferLeader { id } => members::transfer_leader(id),
        Command::Hosts => members::list_hosts(),
        Command::Tokens => members::list_tokens(),
        Command::Revoke { number } => members::revoke(number),
        Command::Renew(directory) => init::renew_agent(&directory.place()?),
    }
}

/// A time in Slurm's notation, in seconds.
fn seconds(text: &str) -> Result<u32, String> {
    match parse_duration(text).map_err(|error| error.to_string())? {
        seconds @ 1..=LONGEST_S => Ok(seconds),
        _ => Err("it must be at least a second, and have an end".into()),
    }
}
