//! `berth cluster verify`: whether every controller holds the same state and history at one log entry.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::ControlFlow;

use berth_client::Local;
use berth_proto::{self as pb, query_request::Table};
use serde_json::json;

use super::error::{Error, Result};

pub fn run(as_json: bool) -> Result<()> {
    crate::end_quietly_on_closed_pipe();
    let cluster = Local::connect()?;
    let members = cluster.status()?.controllers;
    let index = ask(&cluster, None)?.iter().map(|own| own.index).max().unwrap_or_default();
    let answers = ask(&cluster, Some(index))?;
    let answer_of = |member: &pb::ControllerStatus| {
        let controller = member.id;
        let silence = || pb::ReplicaDigest { controller, failure: "no answer".into(), ..Default::default() };
        answers.iter().find(|own| own.controller == controller).cloned().unwrap_or_else(silence)
    };
    let digests: Vec<_> = members.iter().map(answer_of).collect();
    let verdict = judge(index, &digests);
    let text = if as_json { to_json(index, verdict.is_ok(), &digests) } else { to_table(&digests) };
    writeln!(io::stdout(), "{text}")?;
    verdict?;
    if !as_json {
        writeln!(io::stdout(), "The controllers are identical at entry {index}.")?;
    }
    Ok(())
}

fn ask(cluster: &Local, index: Option<u64>) -> Result<Vec<pb::ReplicaDigest>> {
    let table = Some(Table::Digest(pb::DigestTable { index }));
    let mut answers = Vec::new();
    cluster.query(pb::QueryRequest { stale: true, table, ..Default::default() }, |rows| {
        answers.extend(rows.digest.map(|digest| *digest));
        ControlFlow::Continue(())
    })?;
    Ok(answers)
}

fn judge(index: u64, digests: &[pb::ReplicaDigest]) -> Result<()> {
    let (answered, failed): (Vec<_>, Vec<_>) = digests.iter().partition(|own| own.failure.is_empty());
    if answered.iter().map(|own| (&own.state, &own.history)).collect::<BTreeSet<_>>().len() > 1 {
        return Err(Error::Diverged(index));
    }
    failed
        .first()
        .map_or(Ok(()), |own| Err(Error::Unverified { id: own.controller, cause: own.failure.clone() }))
}

fn to_json(index: u64, identical: bool, digests: &[pb::ReplicaDigest]) -> String {
    let describe = |own: &pb::ReplicaDigest| match own.failure.as_str() {
        "" => {
            json!({ "id": own.controller, "state": own.state, "history": own.history, "attempts": own.attempts })
        }
        failure => json!({ "id": own.controller, "failure": failure }),
    };
    let controllers: Vec<_> = digests.iter().map(describe).collect();
    json!({ "index": index, "identical": identical, "controllers": controllers }).to_string()
}

fn to_table(digests: &[pb::ReplicaDigest]) -> String {
    let row = |own: &pb::ReplicaDigest| match own.failure.as_str() {
        "" => format!("\n{:>2}  {}  {}  {:>8}", own.controller, own.state, own.history, own.attempts),
        failure => format!("\n{:>2}  {failure}", own.controller),
    };
    format!("ID  {:32}  {:32}  ATTEMPTS", "STATE", "HISTORY") + &digests.iter().map(row).collect::<String>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_in_either_digest_counts_even_while_a_controller_is_away() {
        let of = |state: &str, history: &str| pb::ReplicaDigest {
            state: state.into(),
            history: history.into(),
            ..Default::default()
        };
        let away = pb::ReplicaDigest { failure: "no answer".into(), ..Default::default() };
        assert!(judge(7, &[of("a", "b"), of("a", "b")]).is_ok());
        for other in [of("x", "b"), of("a", "x")] {
            assert!(matches!(judge(7, &[away.clone(), of("a", "b"), other]), Err(Error::Diverged(7))));
        }
    }
}
