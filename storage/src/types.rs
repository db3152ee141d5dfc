//! openraft's type configuration, and the protobuf forms in which those types are stored and sent.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_proto as pb;
use berth_state::{Applied, State};
use bytes::Bytes;
use openraft::impls::{OneshotResponder, leader_id_std};
use openraft::type_config::alias;
use openraft::{BasicNode, EntryPayload};
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};

use crate::{Error, Result, frame, lock};

openraft::declare_raft_types!(
    /// A term has at most one leader, so that agents can order leaders by term alone.
    pub Types:
        D = Commands,
        R = Vec<Applied>,
        LeaderId = leader_id_std::LeaderId<u64, u64>,
        Responder<T> = OneshotResponder<Self, T>,
);

pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = openraft::Membership<u64, BasicNode>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, std::fs::File>;

/// Begins an entry that raises the cluster version. No `CommandBatch` can begin so, and a replica of the
/// first release therefore stops at such an entry rather than pass over it.
const RAISES: u8 = 8;

/// One entry's commands. They are encoded once, so that copying and relaying them costs nothing.
#[derive(Clone)]
pub struct Commands(Bytes, Option<Arc<Mutex<Option<Foresight>>>>);

/// What the leader's own copy of the state made of some commands. Its replica takes that over once they
/// are committed, so they are applied once there, and the two copies share their memory.
pub struct Foresight {
    /// The [`Published::commands`](crate::Published::commands) of the state that they were applied to.
    pub follows: u64,
    pub state: State,
    pub applied: Vec<Applied>,
    /// About what applying them again would take.
    pub took: Duration,
}

impl PartialEq for Commands {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Commands {
    pub fn new(commands: Vec<pb::Command>) -> Self {
        let raised = commands.iter().filter_map(|command| match command.action {
            Some(pb::command::Action::RaiseVersion(version)) => Some(version),
            _ => None,
        });
        let mut bytes = Vec::new();
        if let Some(version) = raised.max() {
            bytes.push(RAISES);
            encode_varint(version.into(), &mut bytes);
        }
        let batch = pb::CommandBatch { commands }.encode_to_vec();
        Self(if bytes.is_empty() { batch } else { [bytes, batch].concat() }.into(), None)
    }

    pub fn foreseen(self, foresight: Foresight) -> Self {
        Self(self.0, Some(Arc::new(Mutex::new(Some(foresight)))))
    }

    /// Taken, since the log keeps entries long after they are applied.
    pub(crate) fn take_foresight(&self) -> Option<Foresight> {
        lock(self.1.as_ref()?).take()
    }

    /// The cluster version that the entry raises the cluster to, or else the first; and its batch.
    fn parts(&self) -> (u32, Bytes) {
        let Some(mut rest) = self.0.strip_prefix(&[RAISES]) else {
            return (pb::FIRST_VERSION, self.0.clone());
        };
        let version = decode_varint(&mut rest).ok().and_then(|version| version.try_into().ok());
        (version.unwrap_or(u32::MAX), self.0.slice(self.0.len() - rest.len()..))
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn decode(self) -> Result<Vec<pb::Command>> {
        let (version, batch) = self.parts();
        frame::check_version(version, "the leader's log")?;
        let batch = pb::CommandBatch::decode(batch);
        Ok(batch.map_err(|error| Error::damaged("a batch of commands", error))?.commands)
    }
}

impl fmt::Display for Commands {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes of commands", self.bytes())
    }
}

/// Scripts and environments stay out of logs.
impl fmt::Debug for Commands {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Roughly what an entry takes in memory, on disk or in a message.
pub(crate) fn entry_bytes(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(commands) => 64 + commands.bytes(),
        EntryPayload::Blank | EntryPayload::Membership(_) => 64,
    }
}

/// The cluster version that a replica must have to go past this entry.
pub(crate) fn entry_version(entry: &Entry) -> u32 {
    match &entry.payload {
        EntryPayload::Normal(commands) => commands.parts().0,
        EntryPayload::Blank | EntryPayload::Membership(_) => pb::FIRST_VERSION,
    }
}

pub fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(term.into(), index)
}

pub fn vote(term: u64, candidate: u64, committed: bool) -> Vote {
    if committed { Vote::new_committed(term, candidate) } else { Vote::new(term, candidate) }
}

pub fn encode_log_id(id: LogId) -> pb::LogId {
    pb::LogId { term: id.leader_id.term, index: id.index }
}

pub fn decode_log_id(id: pb::LogId) -> LogId {
    log_id(id.term, id.index)
}

pub fn encode_entry(entry: Entry) -> pb::LogEntry {
    use pb::log_entry::Payload;
    let payload = match entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(commands) => Some(Payload::Commands(commands.0)),
        EntryPayload::Membership(membership) => Some(Payload::Membership(encode_membership(&membership))),
    };
    pb::LogEntry { id: Some(encode_log_id(entry.log_id)), payload }
}

pub fn decode_entry(entry: pb::LogEntry) -> Result<Entry> {
    use pb::log_entry::Payload;
    let id = entry.id.ok_or_else(|| Error::damaged("an entry", "it has no id"))?;
    let payload = match entry.payload {
        None => EntryPayload::Blank,
        Some(Payload::Commands(commands)) => EntryPayload::Normal(Commands(commands, None)),
        Some(Payload::Membership(membership)) => EntryPayload::Membership(decode_membership(membership)?),
    };
    Ok(Entry { log_id: decode_log_id(id), payload })
}

pub(crate) fn encode_membership(membership: &Membership) -> pb::Membership {
    let voters = membership.get_joint_config().iter();
    pb::Membership {
        voters: voters.map(|ids| pb::Voters { ids: ids.iter().copied().collect() }).collect(),
        members: membership
            .nodes()
            .map(|(&id, node)| pb::Member { id, address: node.addr.clone() })
            .collect(),
    }
}

pub(crate) fn decode_membership(membership: pb::Membership) -> Result<Membership> {
    let voters = membership.voters.into_iter().map(|voters| voters.ids.into_iter().collect()).collect();
    let members: BTreeMap<_, _> =
        membership.members.into_iter().map(|member| (member.id, BasicNode::new(member.address))).collect();
    Membership::new(voters, members).map_err(|error| Error::damaged("a membership", error))
}
