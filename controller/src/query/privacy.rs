//! The tables that a site may close to a reader altogether. Rows are hidden where they are found.

use berth_proto::{Private, query_request::Table, question::Kind};
use berth_state::Sight;
use tonic::Status;

pub fn check(table: &Table, sight: &Sight) -> Result<(), Status> {
    let needed: &[Private] = match table {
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
        | Table::Statistics(_)
        | Table::Configuration(_)
        | Table::Backup(_)
        | Table::Settings(_) => &[],
    };
    let Some(kind) = needed.iter().find(|&&kind| sight.hides(kind)) else { return Ok(()) };
    let what = kind.as_str_name().trim_start_matches("PRIVATE_").to_ascii_lowercase();
    Err(Status::permission_denied(format!("Access/permission denied (this site keeps its {what} private)")))
}
