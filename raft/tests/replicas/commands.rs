//! Commands that a real state accepts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use berth_proto as pb;
use pb::command::Action;

pub fn configure() -> pb::Command {
    let site = Some(berth_slurm::config::single_node("n1", 4, 4096));
    pb::Command {
        action: Some(Action::Configure(pb::Configure { site, creator_uid: 0 })),
        ..Default::default()
    }
}

fn request(action: Action) -> pb::Command {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    pb::Command {
        time_ms: 1000,
        caller: Some(pb::Caller { user: Some(pb::User::default()), via_node: None }),
        request: Some(pb::RequestId { low: NEXT.fetch_add(1, Relaxed), ..Default::default() }),
        action: Some(action),
    }
}

pub fn submit(script: Vec<u8>) -> pb::Command {
    let content = |data: Vec<u8>| Some(pb::Content { kind: Some(pb::content::Kind::Data(data.into())) });
    let process = Some(pb::Process { work_dir: b"/".to_vec(), ..Default::default() });
    let spec = Some(pb::JobSpec { name: "job".to_owned(), process, ..Default::default() });
    request(Action::Enqueue(pb::Enqueue {
        request: Some(pb::JobRequest { spec, ..Default::default() }),
        script: content(script),
        environment: content(b"A=1\0".to_vec()),
        ..Default::default()
    }))
}

pub fn cancel(id: u64) -> pb::Command {
    let filter = pb::JobFilter { jobs: vec![pb::JobRef { id, tasks: Vec::new() }], ..Default::default() };
    request(Action::Change(pb::Change { kind: Some(pb::change::Kind::Cancel(filter)) }))
}
