//! The audit trail, for `berth audit`.

use std::mem::take;
use std::ops::ControlFlow;

use berth_proto as pb;
use berth_state::Time;
use prost::Message;
use tonic::Status;

use super::{Output, Source, Stop};

const MESSAGE_BYTES: usize = 64 << 10;
const MAX_FILTER_VALUES: usize = 1000;

fn meets<T: PartialEq>(wanted: &[T], found: &[T]) -> bool {
    wanted.is_empty() || wanted.iter().any(|value| found.contains(value))
}

pub fn write(source: Source, table: &pb::AuditTable, out: &mut Output) -> Result<(), Stop> {
    if table.uids.len().max(table.owners.len()).max(table.jobs.len()) > MAX_FILTER_VALUES {
        let limit = format!("a filter may name {MAX_FILTER_VALUES} users or jobs at most");
        return Err(Status::invalid_argument(limit).into());
    }
    let span = table.since_ms.map_or(Time::ALWAYS, Time)..=table.until_ms.map_or(Time::NEVER, Time);
    let (mut written, mut audit, mut bytes) = (Ok(()), Vec::new(), 0);
    let scanned = source.history.scan_audit(source.at, span, |record| {
        if meets(&table.uids, &[record.uid])
            && meets(&table.owners, &record.owners)
            && meets(&table.jobs, &record.jobs)
        {
            bytes += record.encoded_len();
            audit.push(record);
        }
        if bytes >= MESSAGE_BYTES {
            bytes = 0;
            written = out.send(pb::Rows { audit: take(&mut audit), ..Default::default() });
        }
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    scanned.map_err(|error| Status::internal(format!("cannot read the audit trail: {error}")))?;
    written.and_then(|()| out.send(pb::Rows { audit, ..Default::default() }))
}
