//! `berth cluster status`: what each controller says of itself.

use std::io::{self, Write};

use berth_client::Local;
use berth_proto as pb;
use serde_json::json;

use super::error::Result;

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
    }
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
            "http": null,
        })
    };
    let controllers: Vec<_> = status.controllers.iter().map(describe).collect();
    json!({ "leader": status.leader, "controllers": controllers }).to_string()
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
    if status.leader.is_none() {
        lines.push("There is no leader with a quorum: jobs keep running, but commands wait.".into());
    }
    lines.join("\n")
}
