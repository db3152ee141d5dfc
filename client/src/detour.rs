//! The two ways from an agent to a controller: straight, or while that leads and cannot be reached,
//! through another controller.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use berth_proto as pb;
use berth_proto::cluster_client::ClusterClient;
use berth_proto::detour_client::DetourClient;
use futures_util::stream::{self, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::{Response, Status, Streaming};
use tower::ServiceExt;

use crate::failure::is_transient;
use crate::identity::{Identity, IdentityError};
use crate::members::SILENCE;
use crate::standing::Standing;
use crate::transport::{Channel, connect_tcp, controller_server_name, dial_by};
use crate::wire::{self, Connection};

/// Longer than it takes the other controllers to stop naming a leader that is dead.
const PATIENCE: Duration = Duration::from_millis(1500);
/// What each probe gives the straight way to show that it works again.
const HEAD_START: Duration = Duration::from_millis(200);
const CHUNK_BYTES: usize = 32 << 10;
/// For a service that carries passages.
pub const MAX_PASSAGE_BYTES: usize = 2 * CHUNK_BYTES;

type Probed = Result<Response<pb::ClusterStatus>, Status>;

pub(crate) struct Ways {
    identity: Identity,
    id: u64,
    address: String,
    pub standing: Standing,
    straight: Connection,
    /// Made when it is first needed, which for most agents is never.
    roundabout: Arc<OnceLock<Connection>>,
    /// The controller that carries the roundabout's next connection.
    carrier: Arc<ArcSwapOption<Channel>>,
    is_diverted: watch::Sender<bool>,
    /// When the first probe was sent that the straight way has yet to answer.
    unanswered: Mutex<Option<Instant>>,
}

impl Ways {
    pub fn new(identity: &Identity, id: u64, address: &str) -> Result<Self, IdentityError> {
        let standing = Standing::default();
        Ok(Self {
            identity: identity.clone(),
            id,
            address: address.into(),
            straight: identity.connection_to(address, &controller_server_name(id), &standing)?,
            standing,
            roundabout: Arc::default(),
            carrier: Arc::default(),
            is_diverted: watch::Sender::new(false),
            unanswered: Mutex::default(),
        })
    }

    pub fn straight(&self) -> Channel {
        self.identity.stamped(self.straight.clone())
    }

    /// Takes each call the way that last worked. A call that is waiting when that changes fails, to be
    /// tried again.
    pub fn channel(&self) -> Channel {
        let (straight, roundabout) = (self.straight.clone(), self.roundabout.clone());
        let is_diverted = self.is_diverted.subscribe();
        self.identity.stamped(Connection::new(tower::service_fn(move |request| {
            let mut is_diverted = is_diverted.clone();
            is_diverted.mark_unchanged();
            let way = roundabout.get().filter(|_| *is_diverted.borrow()).unwrap_or(&straight).clone();
            async move {
                tokio::select! {
                    biased;
                    response = way.oneshot(request) => response,
                    Ok(()) = is_diverted.changed() => Err(Status::unavailable("the way to it has changed")),
                }
            }
        })))
    }

    /// Asks the controller for its status, and notes which way the answer came. `witness` gives another
    /// controller, if there is one that answers and says that this one leads.
    pub async fn probe(&self, witness: impl Fn() -> Option<Channel>) -> Probed {
        let unanswered = || self.unanswered.lock().unwrap_or_else(PoisonError::into_inner);
        let due = *unanswered().get_or_insert_with(Instant::now) + PATIENCE;
        let roundabout = async {
            sleep_until(due.max(Instant::now() + HEAD_START)).await;
            loop {
                match self.go_round(witness()).await {
                    Some(answer) => return answer,
                    None => sleep(PATIENCE).await,
                }
            }
        };
        let straight = tokio::select! {
            biased;
            straight = self.ask(&self.straight) => straight,
            answer = roundabout => return Ok(answer),
        };
        match straight {
            Err(status) if is_transient(&status) && Instant::now() < due => Err(status),
            Err(status) if is_transient(&status) => self.go_round(witness()).await.ok_or(status),
            answer => {
                *unanswered() = None;
                self.divert(false);
                answer
            }
        }
    }

    async fn ask(&self, way: &Connection) -> Probed {
        ClusterClient::new(self.identity.stamped(way.clone())).status(pb::StatusRequest {}).await
    }

    async fn go_round(&self, witness: Option<Channel>) -> Option<Response<pb::ClusterStatus>> {
        // A simulated network carries calls, and has no connections to pass on.
        let witness = witness.filter(|_| self.identity.wire.is_none())?;
        // A leader that takes connections is only busy, and more of them would not help it.
        let is_diverted = *self.is_diverted.borrow();
        if !is_diverted && matches!(timeout(SILENCE, connect_tcp(self.address.clone())).await, Ok(Ok(_))) {
            return None;
        }
        self.carrier.store(Some(witness.into()));
        let answer = timeout(PATIENCE, self.ask(self.roundabout()?)).await.ok()?.ok()?;
        self.divert(true);
        Some(answer)
    }

    fn roundabout(&self) -> Option<&Connection> {
        if self.roundabout.get().is_none() {
            let (carrier, id, tls) = (self.carrier.clone(), self.id, self.identity.connector().ok()?);
            let reach = move || tunnel(carrier.load_full(), id);
            let channel =
                dial_by(&self.address, &controller_server_name(id), tls, self.standing.clone(), reach)
                    .ok()?;
            self.roundabout.set(wire::connection(channel)).ok();
        }
        self.roundabout.get()
    }

    fn divert(&self, is_diverted: bool) {
        let is_news =
            self.is_diverted.send_if_modified(|was| std::mem::replace(was, is_diverted) != is_diverted);
        if is_news && is_diverted {
            tracing::warn!("the leader at {} can be reached only through another controller", self.address);
        } else if is_news {
            tracing::info!("the controller at {} can be reached again", self.address);
        }
    }
}

async fn tunnel(carrier: Option<Arc<Channel>>, leader: u64) -> io::Result<DuplexStream> {
    let carrier = Channel::clone(&*carrier.ok_or(io::ErrorKind::NotConnected)?);
    let (near, far) = tokio::io::duplex(CHUNK_BYTES);
    let (reader, writer) = tokio::io::split(far);
    let outbound = stream::iter([pb::Passage { leader, ..Default::default() }]).chain(passages_from(reader));
    let inbound = DetourClient::new(carrier).carry(outbound).await;
    tokio::spawn(deliver(inbound.map_err(|status| io::Error::other(status.message()))?.into_inner(), writer));
    Ok(near)
}

/// What is read from one end of a carried connection, until that closes or fails.
pub fn passages_from(reader: impl AsyncRead + Unpin) -> impl Stream<Item = pb::Passage> {
    stream::unfold(reader, |mut reader| async move {
        let mut data = Vec::with_capacity(CHUNK_BYTES);
        let length = reader.read_buf(&mut data).await.ok()?;
        (length > 0).then_some((pb::Passage { leader: 0, data }, reader))
    })
}

/// Writes what arrives to the other end, and then closes that.
pub async fn deliver(mut passages: Streaming<pb::Passage>, mut writer: impl AsyncWrite + Unpin) {
    while let Ok(Some(passage)) = passages.message().await
        && writer.write_all(&passage.data).await.is_ok()
    {}
    writer.shutdown().await.ok();
}
