//! `berth cluster add`: makes tokens here, and gives the cluster only their digests.

use std::io::{self, Write};

use berth_client::{Local, Token, token_digest};
use berth_proto::{self as pb, HostRole, roster_change::Kind};
use berth_slurm::hostlist;

use super::members::{change, expand, view};
use super::place;
use crate::cluster::error::{Error, Result};

const DEFAULT_VALID_S: u32 = 24 * 3600;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    hosts: Hosts,
    /// How long the tokens can be used, as DAYS-HOURS or [HOURS:]MINUTES:SECONDS [default: a day, and for
    /// --diskless no limit]
    #[arg(long, value_name = "TIME", value_parser = super::seconds)]
    valid: Option<u32>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Hosts {
    /// Voting controllers, as a host list
    #[arg(long, value_name = "HOSTS[:PORT]")]
    controller: Vec<String>,
    /// Read replicas, which answer queries and do not vote
    #[arg(long, value_name = "HOSTS[:PORT]")]
    replica: Vec<String>,
    /// Compute nodes, by their names in the configuration
    #[arg(long, value_name = "HOSTS")]
    compute: Vec<String>,
    /// Login hosts
    #[arg(long, value_name = "HOSTS")]
    login: Vec<String>,
    /// Compute nodes that share one token, and join with it at every boot
    #[arg(long, value_name = "HOSTS")]
    diskless: Vec<String>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut invitations = wanted(arguments)?;
    let cluster = Local::connect()?;
    let view = view(&cluster)?;
    let mut roll = view.roll.unwrap_or_default();
    roll.seats.retain(|seat| seat.votes);
    let mut lines = String::new();
    for invitation in &mut invitations {
        let host = if invitation.reusable { "diskless".into() } else { invitation.hosts.concat() };
        let mut token = Token::new(host, invitation.role(), &view.authority, &roll)?;
        token.body.reusable = invitation.reusable;
        invitation.digest = token_digest(&token.body.secret);
        lines += &format!("{token}\n");
    }
    change(&cluster, Kind::Invite(pb::Invite { invitations }))?;
    Ok(io::stdout().write_all(lines.as_bytes())?)
}

fn wanted(Arguments { hosts, valid }: &Arguments) -> Result<Vec<pb::Invitation>> {
    let single = |role: HostRole, host: String, address| pb::Invitation {
        role: role.into(),
        hosts: vec![host],
        address,
        valid_s: valid.unwrap_or(DEFAULT_VALID_S),
        ..Default::default()
    };
    let mut invitations = Vec::new();
    for (role, lists) in [(HostRole::Controller, &hosts.controller), (HostRole::Replica, &hosts.replica)] {
        for address in addresses(lists)? {
            invitations.push(single(role, pb::host_of(&address).into(), address));
        }
    }
    for (role, lists) in [(HostRole::Login, &hosts.login), (HostRole::Compute, &hosts.compute)] {
        invitations.extend(expand(lists)?.into_iter().map(|host| single(role, host, String::new())));
    }
    if !hosts.diskless.is_empty() {
        let (hosts, valid_s) = (expand(&hosts.diskless)?, valid.unwrap_or(0));
        invitations.push(pb::Invitation { hosts, valid_s, reusable: true, ..Default::default() });
    }
    Ok(invitations)
}

fn addresses(lists: &[String]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for item in lists.iter().flat_map(|list| hostlist::split(list)) {
        // The brackets of an IPv6 address are not those of a range.
        let (hosts, port) = match item.rsplit_once(':') {
            _ if place::address(item).is_ok() => (vec![item.to_owned()], String::new()),
            Some((hosts, port)) => (expand(&[hosts.into()])?, format!(":{port}")),
            None => (expand(&[item.into()])?, String::new()),
        };
        for host in hosts {
            let address = place::address(&(host + &port)).map_err(Error::Refused)?;
            if !found.contains(&address) {
                found.push(address);
            }
        }
    }
    Ok(found)
}
