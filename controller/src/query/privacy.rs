//! The tables that a site may close to a reader altogether, and what refusals would give away of them. Rows
//! are hidden where they are found.

use berth_proto::{Cause, Private, Refusal, TrialFigures, query_request::Table, question::Kind};
use berth_state::{Sight, Site};
use tonic::Status;

pub fn check(table: &Table, sight: &Sight) -> Result<(), Status> {
    let needed: &[Private] = match table {
        Table::Nodes(names) if sight.is_own_node(&names.names) => &[],
        Table::NodeGroups(table) if sight.is_own_node(&table.nodes) => &[],
        Table::Nodes(_) => &[Private::Nodes],
        Table::Partitions(_) => &[Private::Partitions],
        Table::NodeGroups(_) => &[Private::Nodes, Private::Partitions],
        Table::Question(question) if matches!(question.kind, Some(Kind::Job(_) | Kind::Trial(_))) => &[],
        Table::Question(_) => &[Private::Nodes, Private::Partitions],
        Table::Dump(_) => &[Private::Accounts, Private::Users],
        Table::Queue(_)
        | Table::Accounting(_)
        | Table::Audit(_)
        | Table::Page(_)
        | Table::Changes(_)
        | Table::Tokens(_)
        | Table::Priorities(_)
        | Table::Managed(_)
        | Table::Shares(_)
        | Table::Reservations(_)
        | Table::Licenses(_)
        | Table::Digest(_)
        | Table::Statistics(_)
        | Table::Roster(_)
        | Table::Configuration(_)
        | Table::Backup(_)
        | Table::Script(_)
        | Table::Settings(_) => &[],
    };
    let Some(kind) = needed.iter().find(|&&kind| sight.hides(kind)) else { return Ok(()) };
    let what = kind.as_str_name().trim_start_matches("PRIVATE_").to_ascii_lowercase();
    Err(Status::permission_denied(format!("Access/permission denied (this site keeps its {what} private)")))
}

/// Drops a detail that names partitions, or describes nodes, that the user may not see.
pub fn conceal(refusal: &mut Refusal, site: &Site, sight: &Sight) {
    let mut words = refusal.detail.split([' ', ',', ':', '(', ')']);
    let names_partition = words.any(|word| site.partition_named(word).is_some());
    let what = match refusal.cause() {
        // Its detail begins with the word that tools look for.
        Cause::OverLimit => return,
        _ if names_partition && sight.hides(Private::Partitions) => "partitions",
        Cause::NoSuchResources if sight.hides(Private::Nodes) => "nodes",
        _ => return,
    };
    refusal.detail = format!("this site keeps its {what} private");
}

pub(super) fn conceal_trial(trial: &mut TrialFigures, site: &Site, sight: &Sight) {
    let refusals = trial.reply.iter_mut().flat_map(|reply| &mut reply.refusals);
    refusals.for_each(|refusal| conceal(refusal, site, sight));
    for (kind, name) in [(Private::Nodes, &mut trial.nodes), (Private::Partitions, &mut trial.partition)] {
        if sight.hides(kind) {
            *name = "(private)".into();
        }
    }
}
