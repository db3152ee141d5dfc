//! `berth cluster status`: what each controller says of itself.

use std::io::{self, Write};

use berth_client::Local;
use berth_proto as pb;
use serde_json::json;

use super::error::Result;
use super::troubles;

pub fn run(as_json: bool) -> Result<()> {
    crate::end_quietly_on_closed_pipe();
    let status = Local::connect()?.status()?;
    let text = if as_json { to_json(&status) } else { to_table(&status) };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn role_name(role: pb::Role) -> &'static str {
    match role {
        pb::Role::Unreachable => "unreachable",
        pb::Role::Leader => "leader",
        pb::Role::Follower => "follower",
        pb::Role::Candidate => "candidate",
        pb::Role::Learner => "learner",
        pb::Role::Replica => "replica",
    }
}

/// A controller of the first release names no version.
pub fn version(own: &pb::ControllerStatus, named: u32) -> Option<u32> {
    (own.role() != pb::Role::Unreachable).then_some(named.max(pb::FIRST_VERSION))
}

pub fn cluster_version(status: &pb::ClusterStatus) -> Option<u32> {
    status.controllers.iter().filter_map(|own| version(own, own.cluster_version)).max()
}

fn to_json(status: &pb::ClusterStatus) -> String {
    let describe = |own: &pb::ControllerStatus| {
        json!({
            "id": own.id,
            "role": role_name(own.role()),
            "address": own.address,
            "term": own.term,
            "applied": own.applied,
            "reads_served": own.reads_served,
            "version": version(own, own.version),
            "disk_full": own.disk_is_full,
            "clock_skew_s": troubles::skew_s(own.skew_ms),
            "http": Some(&own.http).filter(|url| !url.is_empty()),
        })
    };
    let controllers: Vec<_> = status.controllers.iter().map(describe).collect();
    let (version, clocks) = (cluster_version(status), troubles::clocks_json(status));
    json!({ "leader": status.leader, "version": version, "controllers": controllers, "clocks": clocks })
        .to_string()
}

pub fn to_table(status: &pb::ClusterStatus) -> String {
    let row = |[id, role, term, applied, reads, address]: [&str; 6]| {
        format!("{id:>2}  {role:<11} {term:>5} {applied:>10} {reads:>10}  {address}")
    };
    let mut lines = vec![row(["ID", "ROLE", "TERM", "APPLIED", "READS", "ADDRESS"])];
    for own in &status.controllers {
        let figure = |n: u64| if own.role() == pb::Role::Unreachable { "-".into() } else { n.to_string() };
        let [term, applied, reads] = [own.term, own.applied, own.reads_served].map(figure);
        lines.push(row([&own.id.to_string(), role_name(own.role()), &term, &applied, &reads, &own.address]));
    }
    let reached = || status.controllers.iter().filter(|own| own.role() != pb::Role::Unreachable);
    if reached().next().is_some() && reached().all(|own| own.version == 0) {
        // An old agent drops the versions on their way here.
        lines.push("This host's agent, or every controller, has yet to be upgraded.".into());
    } else if let Some(current) = cluster_version(status).filter(|&current| current < pb::NEWEST_VERSION) {
        let old = status.controllers.iter().filter(|own| version(own, own.version) <= Some(current));
        let old: Vec<_> = old.map(|own| own.id.to_string()).collect();
        let awaited =
            if old.is_empty() { "the leader".into() } else { format!("controller {}", old.join(", ")) };
        lines.push(format!("The cluster is at version {current}. The upgrade waits for {awaited}."));
    }
    lines.extend(troubles::lines(status));
    if status.leader.is_none() {
        lines.push("There is no leader with a quorum: jobs keep running, but commands wait.".into());
    }
    lines.join("\n")
}
