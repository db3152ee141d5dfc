//! The commands that list a cluster's members, remove them, and move its leader.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::ControlFlow;

use berth_client::Local;
use berth_proto::{self as pb, roster_change::Kind};
use berth_slurm::hostlist;
use berth_slurm::values::format_date;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::cluster::error::{Error, Result};

pub fn view(cluster: &Local) -> Result<pb::RosterView> {
    let table = Some(pb::query_request::Table::Roster(pb::RosterTable {}));
    let mut view = None;
    cluster.query(pb::QueryRequest { table, ..Default::default() }, |rows| {
        view = rows.roster;
        ControlFlow::Break(())
    })?;
    view.map(|view| *view).ok_or_else(|| Error::Refused("the controllers have yet to be upgraded".into()))
}

pub fn change(cluster: &Local, kind: Kind) -> Result<()> {
    let change = pb::change::Kind::Roster(pb::RosterChange { founders: Vec::new(), kind: Some(kind) });
    let reply = cluster.write(pb::write_request::Kind::Change(pb::Change { kind: Some(change) }))?;
    reply.refusals.into_iter().next().map_or(Ok(()), |refusal| Err(Error::Refused(refusal.detail)))
}

/// Each name once, in the order given.
pub fn expand(lists: &[String]) -> Result<Vec<String>> {
    let (mut names, mut seen) = (Vec::new(), BTreeSet::new());
    for list in lists {
        let hosts = hostlist::expand(list).map_err(|error| Error::Refused(format!("{list:?}: {error}")))?;
        if hosts.is_empty() {
            return Err(Error::Refused(format!("{list:?} names no host")));
        }
        names.extend(hosts.into_iter().filter(|host| seen.insert(host.clone())));
    }
    Ok(names)
}

pub fn remove(names: &[String]) -> Result<()> {
    change(&Local::connect()?, Kind::Dismiss(pb::Dismiss { names: expand(names)? }))
}

pub fn revoke(number: u64) -> Result<()> {
    change(&Local::connect()?, Kind::Revoke(number))
}

pub fn transfer_leader(id: Option<u64>) -> Result<()> {
    let cluster = Local::connect()?;
    let most_current = || {
        let followers =
            cluster.status()?.controllers.into_iter().filter(|own| own.role() == pb::Role::Follower);
        let best = followers.max_by_key(|own| own.applied).map(|own| own.id);
        best.ok_or_else(|| Error::Refused("no follower answers".into()))
    };
    change(&cluster, Kind::Transfer(id.map_or_else(most_current, Ok)?))
}

pub fn list_hosts() -> Result<()> {
    let view = view(&Local::connect()?)?;
    let roster = view.roster.unwrap_or_default();
    let row = |role: &str, state: &str, host: &str| format!("{role:<11}{state:<9}{host}");
    let mut lines = vec![row("ROLE", "STATE", "HOST")];
    for seat in view.roll.unwrap_or_default().seats {
        let is_replica = roster.seats.iter().any(|wanted| wanted.id == seat.id && !wanted.votes);
        let state = if seat.votes || is_replica { "joined" } else { "joining" };
        let role = if is_replica { pb::HostRole::Replica } else { pb::HostRole::Controller };
        lines.push(row(role.name(), state, &format!("{} (id {})", seat.address, seat.id)));
    }
    for role in [pb::HostRole::Login, pb::HostRole::Compute] {
        for (removed, state) in [(false, "joined"), (true, "removed")] {
            let hosts = roster.hosts.iter().filter(|host| host.role() == role && host.removed == removed);
            let names = compact(hosts.map(|host| &host.name));
            lines.extend((!names.is_empty()).then(|| row(role.name(), state, &names)));
        }
    }
    print(&lines)
}

pub fn list_tokens() -> Result<()> {
    let mut tokens = view(&Local::connect()?)?.roster.unwrap_or_default().invitations;
    tokens.sort_by_key(|token| token.number);
    let row = |[number, role, state, expires, hosts]: [&str; 5]| {
        format!("{number:>6}  {role:<11}{state:<10}{expires:<21}{hosts}")
    };
    let mut lines = vec![row(["NUMBER", "ROLE", "STATE", "EXPIRES", "HOSTS"])];
    let zone = TimeZone::system();
    for token in &tokens {
        let state = match token.expires_ms {
            _ if !token.key.is_empty() => "used",
            Some(end) if end <= Timestamp::now().as_millisecond() => "expired",
            _ if token.reusable => "reusable",
            _ => "unused",
        };
        let expires = token.expires_ms.map(|end| format_date(end, &zone));
        let hosts = if token.role().has_seat() { token.address.clone() } else { compact(&token.hosts) };
        let expires = expires.as_deref().unwrap_or("never");
        lines.push(row([&token.number.to_string(), token.role().name(), state, expires, &hosts]));
    }
    print(&lines)
}

fn compact<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names: Vec<_> = names.into_iter().collect();
    hostlist::sort(&mut names);
    hostlist::compress(names)
}

fn print(lines: &[String]) -> Result<()> {
    crate::end_quietly_on_closed_pipe();
    Ok(writeln!(io::stdout(), "{}", lines.join("\n"))?)
}

/// The compute nodes whose certificates are refused.
pub fn removed_nodes(cluster: &Local) -> Result<BTreeSet<String>> {
    let hosts = view(cluster)?.roster.unwrap_or_default().hosts.into_iter();
    Ok(hosts
        .filter(|host| host.removed && host.role() == pb::HostRole::Compute)
        .map(|host| host.name)
        .collect())
}
