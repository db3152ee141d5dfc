//! Messages between a client and one shepherd, in order and exactly once, over connections that may break.
//!
//! Each parcel acknowledges those received. What bounds the parcels that are kept is credit: an end sends
//! input or output only while it has some, and the parcel that brings more acknowledges the rest.

use std::collections::VecDeque;
use std::io;

use berth_proto as pb;
use bytes::Bytes;
use prost::Message;

const PART_BYTES: usize = 128 << 10;
/// What agents accept, with room for a parcel's other fields.
pub const MAX_PARCEL_BYTES: usize = PART_BYTES + (4 << 10);
/// The most input or output that is read at once.
pub const CHUNK_BYTES: usize = 64 << 10;

/// The credit that each end starts with. It shrinks as steps grow, so that the client's memory does not.
pub fn window(nodes: usize) -> i64 {
    ((16 << 20) / nodes.max(1)).clamp(4 << 10, 1 << 20) as i64
}

/// The credit that a chunk uses. Many small ones take more memory than their bytes.
pub fn cost(chunk: &[u8]) -> i64 {
    chunk.len() as i64 + 256
}

#[derive(Default)]
pub struct Lane {
    unacknowledged: VecDeque<pb::Parcel>,
    sent: u64,
    received: u64,
    partial: Vec<u8>,
    owed: i64,
}

impl Lane {
    /// The parcels that carry a message.
    pub fn send(&mut self, message: &impl Message) -> impl Iterator<Item = pb::Parcel> {
        let (mut rest, before) = (Bytes::from(message.encode_to_vec()), self.unacknowledged.len());
        while !rest.is_empty() {
            let data = rest.split_to(rest.len().min(PART_BYTES));
            let parcel =
                pb::Parcel { sequence: self.sent, data, is_last_part: rest.is_empty(), ..Default::default() };
            self.unacknowledged.push_back(parcel);
            self.sent += 1;
        }
        self.since(before)
    }

    /// The parcels to begin a new connection with.
    pub fn resume(&self) -> impl Iterator<Item = pb::Parcel> {
        let first = pb::Parcel { resumes: true, received: self.received, ..Default::default() };
        std::iter::once(first).chain(self.since(0))
    }

    fn since(&self, at: usize) -> impl Iterator<Item = pb::Parcel> {
        self.unacknowledged.range(at..).map(|parcel| pb::Parcel { received: self.received, ..parcel.clone() })
    }

    /// The message that this parcel completes. A parcel out of turn is dropped: it has come before, or
    /// will come again.
    pub fn receive<M: Message + Default>(&mut self, parcel: pb::Parcel) -> io::Result<Option<M>> {
        let acknowledged = self.unacknowledged.partition_point(|sent| sent.sequence < parcel.received);
        self.unacknowledged.drain(..acknowledged);
        if parcel.data.is_empty() || parcel.sequence != self.received {
            return Ok(None);
        }
        self.received += 1;
        if parcel.is_last_part && self.partial.is_empty() {
            return Ok(Some(M::decode(parcel.data)?));
        }
        if self.partial.len() > 4 * pb::MAX_MESSAGE_BYTES {
            return Err(io::Error::other("a message between tasks is over 256 MiB"));
        }
        self.partial.extend(parcel.data);
        Ok(parcel
            .is_last_part
            .then(|| M::decode(Bytes::from(std::mem::take(&mut self.partial))))
            .transpose()?)
    }

    /// Notes that chunks of this cost have been used, and returns credit once it is worth a message.
    pub fn repay(&mut self, cost: i64, window: i64) -> Option<u64> {
        self.owed += cost;
        (self.owed >= window / 4).then(|| std::mem::take(&mut self.owed).unsigned_abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_once_and_in_order_whatever_breaks() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut from, mut to) = (Lane::default(), Lane::default());
            let (mut wire, mut sent, mut got) = (VecDeque::new(), Vec::new(), Vec::<Vec<u8>>::new());
            for turn in 0..=200_u8 {
                match if turn == 200 { 0 } else { rng.u8(..8) } {
                    0 => {
                        to.resume().for_each(|parcel| drop(from.receive::<Vec<u8>>(parcel)));
                        wire.extend(from.resume());
                    }
                    1 => drop(wire.pop_front()),
                    2..5 => got.extend(wire.pop_front().and_then(|parcel| to.receive(parcel).unwrap())),
                    _ => {
                        sent.push(vec![turn; if rng.u8(..20) == 0 { 2 * PART_BYTES } else { 1 }]);
                        wire.extend(from.send(sent.last().unwrap()));
                    }
                }
            }
            got.extend(wire.into_iter().filter_map(|parcel| to.receive(parcel).unwrap()));
            assert!(got == sent, "seed {seed}");
            to.resume().for_each(|parcel| drop(from.receive::<Vec<u8>>(parcel)));
            assert!(from.unacknowledged.is_empty());
        }
    }
}
