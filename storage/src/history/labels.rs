//! An index of attempts by what only their bodies say. It is a table of its own, because the first release
//! must still be able to write to `attempts`.

use std::collections::BTreeSet;

use berth_proto as pb;

use super::HistoryQuery;

pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS labels (
        label INTEGER, span INTEGER, end_ms INTEGER, log_index INTEGER, sequence INTEGER,
        PRIMARY KEY (label, span, end_ms, log_index, sequence)
    ) STRICT, WITHOUT ROWID;";
pub const INSERT: &str = "INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?, ?)";
pub const DELETE: &str =
    "DELETE FROM labels WHERE label = ? AND span = ? AND end_ms = ? AND log_index = ? AND sequence = ?";

/// Attempts whose usage is not in the buckets.
pub const IRREGULAR: i64 = 0;
/// Attempts that may match any partition, or any account.
const ANY_PARTITION: i64 = 1;
const ANY_ACCOUNT: i64 = 2;
/// A damaged row is put in the way of every query that it might belong to, which then names the damage.
pub const OF_DAMAGED: [i64; 3] = [IRREGULAR, ANY_PARTITION, ANY_ACCOUNT];

/// Names that collide share a label, which only gives a query more rows to reject.
fn named(kind: i64, name: &str) -> i64 {
    kind << 32 | i64::from(crc32fast::hash(name.as_bytes()))
}

/// One label of each kind, so that no search finds an attempt twice.
pub fn of_job(job: &pb::Job) -> [i64; 2] {
    let Some(spec) = &job.spec else { return [ANY_PARTITION, ANY_ACCOUNT] };
    let partition = match &spec.partitions[..] {
        [first, rest @ ..] if rest.is_empty() || job.start_ms.is_some() => named(ANY_PARTITION, first),
        _ => ANY_PARTITION,
    };
    [partition, named(ANY_ACCOUNT, &spec.account)]
}

/// The labels to search, if they are the best way to answer the query.
pub fn of_query(query: &HistoryQuery) -> Option<BTreeSet<i64>> {
    let kinds = [(ANY_ACCOUNT, &query.accounts), (ANY_PARTITION, &query.partitions)];
    let (kind, names) = kinds.into_iter().find(|(_, names)| query.uids.is_empty() && !names.is_empty())?;
    Some(names.iter().map(|name| named(kind, name)).chain([kind]).collect())
}
