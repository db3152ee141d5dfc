//! A snapshot file: a frame with the header, frames of length-delimited records, and an empty frame.

use std::fmt::Display;
use std::io::Read;

use berth_proto as pb;
use berth_state::{Restore, State};
use prost::Message;

use crate::types::{self, SnapshotMeta, StoredMembership};
use crate::{Error, Result, frame};

const BLOCK_BYTES: usize = 256 << 10;

/// What a snapshot holds besides the state.
#[derive(Clone, Default)]
pub struct Header {
    pub meta: SnapshotMeta,
    /// The index of the last entry that added to the history.
    pub history_position: u64,
}

pub(super) fn write(
    header: &Header,
    state: &State,
    mut output: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let membership = &header.meta.last_membership;
    let header = pb::SnapshotHeader {
        last: header.meta.last_log_id.map(types::encode_log_id),
        membership: Some(types::encode_membership(membership.membership())),
        membership_id: membership.log_id().map(types::encode_log_id),
        history_position: header.history_position,
    };
    output(&frame::seal_as(state.version(), &header.encode_to_vec()))?;
    state_frames(state).try_for_each(|frame| output(&frame))
}

/// Blocks of records, and then the empty frame.
pub(crate) fn state_frames(state: &State) -> impl Iterator<Item = Vec<u8>> {
    let mut records = state.records().fuse();
    let blocks = std::iter::from_fn(move || {
        let mut block = Vec::with_capacity(2 * BLOCK_BYTES);
        while block.len() < BLOCK_BYTES
            && let Some(record) = records.next()
        {
            // Encoding fails only for want of room, and a Vec grows.
            record.encode_length_delimited(&mut block).ok();
        }
        (!block.is_empty()).then_some(block)
    });
    blocks.chain([Vec::new()]).map(|block| frame::seal(&block))
}

pub(super) fn read_header(input: impl Read, what: impl Display) -> Result<Header> {
    let header = pb::SnapshotHeader::decode(&frame::open(input, &what)?[..]);
    let header = header.map_err(|error| Error::damaged(what, error))?;
    let membership = types::decode_membership(header.membership.unwrap_or_default())?;
    let meta = SnapshotMeta {
        last_log_id: header.last.map(types::decode_log_id),
        last_membership: StoredMembership::new(header.membership_id.map(types::decode_log_id), membership),
    };
    Ok(Header { meta, history_position: header.history_position })
}

/// The checked blocks that follow the header.
pub(crate) fn blocks(mut input: impl Read, what: impl Display) -> impl Iterator<Item = Result<Vec<u8>>> {
    std::iter::repeat_with(move || frame::open(&mut input, &what))
        .take_while(|block| !block.as_ref().is_ok_and(Vec::is_empty))
}

pub(crate) fn read_state(input: impl Read, what: impl Display) -> Result<State> {
    let mut restore = Restore::default();
    for block in blocks(input, &what) {
        let mut rest = &block?[..];
        while !rest.is_empty() {
            let record = pb::Record::decode_length_delimited(&mut rest);
            let record = record.map_err(|error| Error::damaged(&what, error))?;
            restore.add(record).map_err(|error| Error::damaged(&what, error))?;
        }
    }
    restore.finish().map_err(|error| Error::damaged(&what, error))
}
