//! Commands that a real state accepts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use berth_proto as pb;
use berth_state::{JobId, fixture};
use pb::command::Action;

pub fn configure() -> pb::Command {
    let site = Some(fixture::site(1, 4));
    pb::Command {
        action: Some(Action::Configure(pb::Configure { site, creator_uid: 0 })),
        ..Default::default()
    }
}

fn request(action: Action) -> pb::Command {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    pb::Command {
        time_ms: 1000,
        caller: Some(fixture::caller(0)),
        request: Some(pb::RequestId { low: NEXT.fetch_add(1, Relaxed), ..Default::default() }),
        action: Some(action),
    }
}

pub fn submit(script: Vec<u8>) -> pb::Command {
    let script = Some(pb::Content { kind: Some(pb::content::Kind::Data(script.into())) });
    request(Action::Enqueue(pb::Enqueue { script, ..fixture::ask().enqueue() }))
}

pub fn cancel(id: u64) -> pb::Command {
    let filter = pb::JobFilter { jobs: vec![fixture::job_ref(JobId(id), &[])], ..Default::default() };
    request(Action::Change(pb::Change { kind: Some(pb::change::Kind::Cancel(filter)) }))
}
