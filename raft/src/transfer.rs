//! Brings a replica that is far behind up to a snapshot: first the history that it lacks, then the file.
//!
//! The rows are committed, so they are kept even if the rest fails, and the next try sends only the others.

use std::fs::File;

use berth_proto as pb;
use berth_storage::types::{Snapshot, Vote};
use berth_storage::{Snapshots, Storage, unblock};
use pb::snapshot_part::Kind;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::peers::Link;
use crate::wire;

fn internal(error: berth_storage::Error) -> Status {
    tracing::error!("a snapshot's transfer failed: {error}");
    Status::internal(error.to_string())
}

/// Returns the receiver's vote, once it has installed the snapshot or refused this leader.
pub async fn send(mut link: Link, storage: Storage, vote: Vote, mut file: File) -> Result<Vote, Status> {
    let history_position = link.probe().await?.history_position;
    tracing::info!("sending a snapshot to controller {}", link.id);
    let (parts, queued) = mpsc::channel(2);
    let read = unblock(move || {
        let header = storage.snapshots.header(&mut file)?;
        let start = Kind::Start(pb::SnapshotStart { vote: Some(wire::encode_vote(vote)), history_position });
        let rows = storage.history.export(history_position, header.history_position);
        let data = Snapshots::chunks(&file).map(|chunk| Ok(Kind::Data(chunk?.into())));
        for kind in [Ok(start)].into_iter().chain(rows.map(|rows| rows.map(Kind::Rows))).chain(data) {
            if parts.blocking_send(pb::SnapshotPart { kind: Some(kind?) }).is_err() {
                break;
            }
        }
        Ok(())
    });
    let read = async { read.await.map_err(internal) };
    let ((), reply) = tokio::try_join!(read, link.bulk.install_snapshot(ReceiverStream::new(queued)))?;
    wire::decode_vote(Some(reply.into_inner()))
}

/// Returns the sender's vote and its snapshot, checked whole, with the history durable up to it.
pub async fn receive(
    storage: &Storage,
    mut parts: Streaming<pb::SnapshotPart>,
) -> Result<(Vote, Snapshot), Status> {
    let Some(pb::SnapshotPart { kind: Some(Kind::Start(start)) }) = parts.message().await? else {
        return Err(wire::malformed("a snapshot with no start"));
    };
    let vote = wire::decode_vote(start.vote)?;
    let mut draft = storage.snapshots.draft().map_err(internal)?;
    let lacks_history = |position| {
        let lacks = storage.history.position() < position;
        if lacks { Err(Status::failed_precondition("the history would have a gap")) } else { Ok(()) }
    };
    lacks_history(start.history_position)?;
    while let Some(part) = parts.message().await? {
        let history = storage.history.clone();
        let stored = match part.kind {
            Some(Kind::Rows(rows)) => unblock(move || history.import(rows).map(|()| draft)).await,
            Some(Kind::Data(data)) => unblock(move || draft.write(&data).map(|()| draft)).await,
            Some(Kind::Start(_)) | None => return Err(wire::malformed("an unexpected part of a snapshot")),
        };
        draft = stored.map_err(internal)?;
    }
    let (header, file) = unblock(move || draft.check()).await.map_err(internal)?;
    lacks_history(header.history_position)?;
    Ok((vote, Snapshot { meta: header.meta, snapshot: file }))
}
