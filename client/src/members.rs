//! The connections to a cluster's controllers, and the probes that keep a [`View`] of them.
//!
//! Probes are sent only on demand, and callers share them: an idle agent sends none, and a busy one at
//! most one at a time to each controller.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use berth_proto as pb;
use berth_proto::cluster_client::ClusterClient;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tonic::Response;
use tonic::metadata::MetadataMap;

use crate::detour::Ways;
use crate::disks::{Disk, shortage};
use crate::failure::{describe, is_removal};
use crate::identity::{Identity, IdentityError};
use crate::metadata::clock_offset_ms;
use crate::roll::{first_seats, recall_roll, remember_roll, seats};
use crate::transport::Channel;
use crate::view::{Seen, View};

/// A probe touches neither disk nor log, so a controller that takes this long is not merely busy.
pub(crate) const SILENCE: Duration = Duration::from_millis(800);

pub(crate) struct Member {
    pub id: u64,
    pub address: String,
    pub channel: Channel,
    ways: Ways,
    /// The leader that its last answer named, or zero.
    named: AtomicU64,
    probe: Mutex<Probe>,
    disk: Disk,
}

#[derive(Clone, Copy)]
enum Probe {
    Never,
    Running,
    Ended(Instant),
}

impl Member {
    pub fn client(&self) -> ClusterClient<Channel> {
        ClusterClient::new(self.channel.clone()).max_decoding_message_size(pb::MAX_MESSAGE_BYTES)
    }

    /// Claims the next probe, if the last one ended at least `age` ago.
    fn begin_probe(&self, age: Duration) -> bool {
        let mut probe = self.probe.lock().unwrap_or_else(PoisonError::into_inner);
        let due = match *probe {
            Probe::Never => true,
            Probe::Running => false,
            Probe::Ended(at) => at.elapsed() >= age,
        };
        if due {
            *probe = Probe::Running;
        }
        due
    }

    fn end_probe(&self) {
        *self.probe.lock().unwrap_or_else(PoisonError::into_inner) = Probe::Ended(Instant::now());
    }
}

pub(crate) struct Answer {
    pub own: pb::ControllerStatus,
    leader: Option<u64>,
}

type Table = BTreeMap<u64, Arc<Member>>;

pub(crate) struct Members {
    pub identity: Identity,
    /// From this host's settings.
    listed: BTreeMap<u64, String>,
    roll: Mutex<pb::Roll>,
    table: ArcSwap<Table>,
    pub view: watch::Sender<View>,
    /// Why the controllers will never serve this host again.
    pub removal: OnceLock<String>,
    clock_offset_ms: AtomicI64,
}

impl Members {
    pub fn new(identity: Identity, listed: BTreeMap<u64, String>) -> Result<Self, IdentityError> {
        let remembered = identity.home().and_then(recall_roll).unwrap_or_default();
        let (table, view, removal, clock_offset_ms) = Default::default();
        let members =
            Self { identity, listed, roll: remembered.clone().into(), table, view, removal, clock_offset_ms };
        members.seat(&first_seats(&members.listed, &remembered))?;
        Ok(members)
    }

    pub fn all(&self) -> Arc<Table> {
        self.table.load_full()
    }

    pub fn get(&self, id: u64) -> Option<Arc<Member>> {
        self.table.load().get(&id).cloned()
    }

    pub fn roll(&self) -> pb::Roll {
        self.roll.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes a voter's word for who the controllers are, if it is newer than the last.
    pub fn learn(&self, roll: pb::Roll) {
        let mut known = self.roll.lock().unwrap_or_else(PoisonError::into_inner);
        let is_newer = roll.version() > known.version();
        let has_guessed = roll.version() == known.version() && self.table.load().len() != roll.seats.len();
        // The first release names nobody.
        if roll.seats.is_empty() || !(is_newer || has_guessed) {
            return;
        }
        let remember =
            || self.identity.home().filter(|_| is_newer).map_or(Ok(()), |home| remember_roll(home, &roll));
        if let Err(error) = self.seat(&seats(&self.listed, &roll)).and_then(|()| remember()) {
            tracing::warn!("cannot take note of a change of controllers: {error}");
        }
        *known = roll;
    }

    fn seat(&self, seats: &[pb::Seat]) -> Result<(), IdentityError> {
        let connect = |&pb::Seat { id, ref address, .. }: &pb::Seat| {
            if let Some(member) = self.get(id).filter(|member| member.address == *address) {
                return Ok((id, member));
            }
            let (ways, address) = (Ways::new(&self.identity, id, address)?, address.clone());
            let (channel, named, probe) = (ways.channel(), AtomicU64::new(0), Mutex::new(Probe::Never));
            Ok((id, Arc::new(Member { id, address, channel, ways, named, probe, disk: Disk::default() })))
        };
        self.table.store(Arc::new(seats.iter().map(connect).collect::<Result<_, IdentityError>>()?));
        self.view.send_modify(|view| view.seat(seats));
        Ok(())
    }

    pub fn record(&self, id: u64, seen: Seen) {
        self.view.send_if_modified(|view| view.record(id, seen));
    }

    /// Probes, in the background, each controller last heard of at least `age` ago.
    pub fn refresh(self: &Arc<Self>, age: Duration) {
        self.all().keys().for_each(|&id| self.probe(id, age));
    }

    /// Probes one controller, and then the leader that it names, if that is news.
    pub fn probe(self: &Arc<Self>, id: u64, age: Duration) {
        let Some(member) = self.get(id).filter(|member| member.begin_probe(age)) else { return };
        let members = self.clone();
        tokio::spawn(async move {
            let mut asking = pin!(members.ask(&member));
            let answer = match timeout(SILENCE, &mut asking).await {
                Ok(answer) => answer,
                Err(_) => {
                    members.record(id, Seen::Silent);
                    // It is back in service the moment it answers.
                    asking.await
                }
            };
            let known = members.view.borrow().leader();
            if let Some(named) = answer.and_then(|answer| answer.leader).filter(|&named| Some(named) != known)
            {
                members.probe(named, age);
            }
            member.end_probe();
        });
    }

    /// Asks a controller to describe itself, and records what comes of it.
    pub async fn ask(&self, member: &Member) -> Option<Answer> {
        let answer = match member.ways.probe(|| self.witness_to(member.id)).await {
            Ok(response) => self.hear(member, response),
            Err(status) => {
                if is_removal(&status)
                    && member.ways.standing.is_voter()
                    && self.removal.set(status.message().into()).is_ok()
                {
                    tracing::error!("{}", status.message());
                }
                Err(describe(&status))
            }
        };
        member.disk.note(answer.as_ref().ok().map(|answer| &answer.own));
        let named = answer.as_ref().ok().and_then(|answer| answer.leader);
        member.named.store(named.unwrap_or(0), Ordering::Relaxed);
        self.record(
            member.id,
            match &answer {
                Ok(Answer { own, .. }) => Seen::Answering { role: own.role(), term: own.term },
                Err(cause) => Seen::Failed(cause.clone()),
            },
        );
        answer.ok()
    }

    /// Only a voter is believed about the time, about who the controllers are, and when it says that it leads.
    fn hear(&self, member: &Member, response: Response<pb::ClusterStatus>) -> Result<Answer, String> {
        let (metadata, pb::ClusterStatus { leader, controllers, roll, .. }, _) = response.into_parts();
        let is_voter = member.ways.standing.is_voter();
        if is_voter {
            self.note_time(&metadata);
            self.learn(roll.unwrap_or_default());
        }
        let own = controllers.into_iter().find(|own| own.id == member.id);
        let mut own = own.ok_or_else(|| format!("another controller is at {}", member.address))?;
        if !is_voter && own.role() != pb::Role::Replica {
            own.role = pb::Role::Learner.into();
        }
        Ok(Answer { own, leader })
    }

    /// Why no write can be stored, if that is for want of space.
    pub fn full_disks(&self) -> Option<String> {
        shortage(self.all().values().map(|member| (member.id, &member.disk)))
    }

    /// Any other controller that answers, and says that `leader` leads.
    fn witness_to(&self, leader: u64) -> Option<Channel> {
        let (all, view) = (self.all(), self.view.borrow());
        let others = all.values().filter(|member| member.id != leader && !view.is_silent(member.id));
        let witnesses: Vec<_> =
            others.filter(|member| member.named.load(Ordering::Relaxed) == leader).collect();
        fastrand::choice(witnesses).map(|member| member.ways.straight())
    }

    pub fn note_time(&self, metadata: &MetadataMap) {
        if let Some(offset) = clock_offset_ms(metadata) {
            self.clock_offset_ms.store(offset, Ordering::Relaxed);
        }
    }

    /// How far the cluster's clock is ahead of this host's.
    pub fn clock_offset_ms(&self) -> i64 {
        self.clock_offset_ms.load(Ordering::Relaxed)
    }
}
