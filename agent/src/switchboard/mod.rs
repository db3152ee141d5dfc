//! Passes parcels between the clients on this host and the shepherds of their tasks, on any node.
//!
//! A client listens under a secret, and a node that shows its certificate and that secret is joined to
//! it. Nothing here starts a process. Every queue is short, so a slow reader holds up only its own step.

mod ports;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use berth_client::lane::MAX_PARCEL_BYTES;
use berth_client::{Channel, Controllers, Credentials, Identity, Role, frame};
use berth_proto::streams_client::StreamsClient;
use berth_proto::streams_server::Streams;
use berth_proto::{self as pb, opening};
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use prost::Message;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{self, Sender};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

pub use self::ports::Ports;

const QUEUED_PARCELS: usize = 16;
/// How long after its start an agent expects its predecessor's clients back.
const RETURN_PATIENCE: Duration = Duration::from_secs(30);
const SECRET_BYTES: usize = 32;
const CACHED_CHANNELS: usize = 64;
/// How long an agent tries to cancel what a dead client left waiting.
const CANCEL_PATIENCE: Duration = Duration::from_secs(120);

type Parcels = BoxStream<'static, pb::Parcel>;

struct Client {
    inbox: Sender<pb::Parcel>,
    nodes: HashMap<String, Sender<pb::Parcel>>,
}

#[derive(Default)]
struct Tables {
    clients: HashMap<Vec<u8>, Client>,
    /// The secrets of the clients that have left while others were still expected.
    departed: HashSet<Vec<u8>>,
    channels: HashMap<(String, String), Channel>,
}

#[derive(Clone)]
pub struct Switchboard {
    identity: Identity,
    controllers: Controllers,
    /// Without a secret.
    here: pb::Rendezvous,
    began: Instant,
    tables: Arc<Mutex<Tables>>,
}

fn closed(node: String) -> pb::Parcel {
    pb::Parcel { node, closed: true, ..Default::default() }
}

fn read_parcels(reader: BufReader<OwnedReadHalf>) -> Parcels {
    let next = |mut reader| async {
        Some((frame::receive_within(&mut reader, MAX_PARCEL_BYTES).await.ok()?, reader))
    };
    stream::unfold(reader, next).boxed()
}

async fn write_parcels(mut parcels: impl Stream<Item = pb::Parcel> + Unpin, mut writer: OwnedWriteHalf) {
    while let Some(parcel) = parcels.next().await {
        // What the other end wrote before it left is still read.
        writer.write_all(&frame::encode(&parcel)).await.ok();
    }
}

impl Switchboard {
    /// Nodes reach this one at `address`.
    pub fn new(identity: Identity, controllers: Controllers, address: String) -> Self {
        let here = pb::Rendezvous { address, server_name: identity.peer().server_name(), secret: Vec::new() };
        Self { identity, controllers, here, began: Instant::now(), tables: Arc::default() }
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves one connection to the stream socket.
    pub async fn answer(self, user: Credentials, stream: UnixStream) {
        let (reader, writer) = stream.into_split();
        let mut reader = BufReader::new(reader);
        match frame::receive_within::<pb::Opening>(&mut reader, MAX_PARCEL_BYTES)
            .await
            .map(|opening| opening.kind)
        {
            Ok(Some(opening::Kind::Listen(secret))) if secret.len() == SECRET_BYTES => {
                self.serve_client(user, secret, read_parcels(reader), writer).await;
            }
            Ok(Some(opening::Kind::Join(client))) => match self.reach(client, read_parcels(reader)).await {
                Ok(parcels) => write_parcels(parcels, writer).await,
                Err(status) => tracing::debug!("a step cannot reach its client: {status}"),
            },
            _ => {}
        }
    }

    async fn serve_client(
        &self,
        user: Credentials,
        secret: Vec<u8>,
        mut parcels: Parcels,
        writer: OwnedWriteHalf,
    ) {
        let (inbox, to_client) = mpsc::channel(QUEUED_PARCELS);
        inbox.try_send(pb::Parcel { data: self.here.encode_to_vec().into(), ..Default::default() }).ok();
        match self.tables().clients.entry(secret.clone()) {
            Entry::Vacant(entry) => entry.insert(Client { inbox, nodes: HashMap::new() }),
            Entry::Occupied(_) => return,
        };
        tokio::spawn(write_parcels(ReceiverStream::new(to_client), writer));
        let mut owned = pb::StepRef::default();
        while let Some(mut parcel) = parcels.next().await {
            owned = parcel.owns.take().unwrap_or(owned);
            let node =
                self.tables().clients.get(&secret).and_then(|client| client.nodes.get(&parcel.node).cloned());
            if let Some(node) = node {
                // A node that has gone resumes, if it is to come back.
                node.send(parcel).await.ok();
            }
        }
        self.dismiss(secret);
        self.cancel(user, owned).await;
    }

    fn dismiss(&self, secret: Vec<u8>) {
        let mut tables = self.tables();
        for (name, node) in tables.clients.remove(&secret).into_iter().flat_map(|client| client.nodes) {
            // If the queue is full, the node learns it when it joins again.
            node.try_send(closed(name)).ok();
        }
        if self.began.elapsed() < RETURN_PATIENCE {
            tables.departed.insert(secret);
        } else {
            tables.departed = HashSet::new();
        }
    }

    /// A job or step that is still waiting has no shepherd to notice that its client is dead.
    async fn cancel(&self, user: Credentials, owned: pb::StepRef) -> Option<()> {
        let job = owned.job.clone()?;
        let kind = match owned.step.is_empty() {
            true => pb::change::Kind::Cancel(pb::JobFilter { jobs: vec![job], ..Default::default() }),
            false => pb::change::Kind::StopSteps(pb::StopSteps { steps: vec![owned], signal: 0 }),
        };
        let change = pb::write_request::Kind::Change(pb::Change { kind: Some(kind) });
        let (write, began) = (berth_client::new_write(change).ok()?, Instant::now());
        while began.elapsed() < CANCEL_PATIENCE {
            let failure = self.controllers.write(user, write.clone()).await.err()?;
            (failure.code() == tonic::Code::Unavailable).then_some(())?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        None
    }

    /// Joins a shepherd here to its client's agent, and returns what the client sends it.
    async fn reach(&self, client: pb::Rendezvous, parcels: Parcels) -> Result<Parcels, Status> {
        let pb::Rendezvous { address, server_name, secret } = client;
        if (&address, &server_name) == (&self.here.address, &self.here.server_name) {
            return self.attach(self.identity.peer().host.clone(), &secret, parcels);
        }
        let first = stream::iter([pb::Parcel { data: secret.into(), ..Default::default() }]);
        let mut agent = StreamsClient::new(self.channel(address, server_name)?);
        // Boxed, or the compiler cannot tell that it may move between threads.
        let answer = agent.join(first.chain(parcels)).boxed().await?;
        Ok(until_broken(answer.into_inner()))
    }

    fn channel(&self, address: String, server_name: String) -> Result<Channel, Status> {
        let (channels, key) = (&mut self.tables().channels, (address, server_name));
        if let Some(channel) = channels.get(&key) {
            return Ok(channel.clone());
        }
        let channel =
            self.identity.channel_to(&key.0, &key.1).map_err(|error| Status::internal(error.to_string()))?;
        // Streams keep their own channels open.
        if channels.len() >= CACHED_CHANNELS {
            channels.clear();
        }
        channels.insert(key, channel.clone());
        Ok(channel)
    }

    /// Joins a node to a client here, and returns what the client sends it.
    fn attach(&self, node: String, secret: &[u8], mut parcels: Parcels) -> Result<Parcels, Status> {
        let mut tables = self.tables();
        let may_return = self.began.elapsed() < RETURN_PATIENCE && !tables.departed.contains(secret);
        let Some(client) = tables.clients.get_mut(secret) else {
            let gone = stream::iter([closed(node)]).boxed();
            return if may_return {
                Err(Status::unavailable("the client is not back yet"))
            } else {
                Ok(gone)
            };
        };
        let ((sender, receiver), inbox) = (mpsc::channel(QUEUED_PARCELS), client.inbox.clone());
        let (own, board, secret) = (sender.downgrade(), self.clone(), secret.to_vec());
        client.nodes.insert(node.clone(), sender);
        tokio::spawn(async move {
            while let Some(parcel) = parcels.next().await {
                inbox.send(pb::Parcel { node: node.clone(), ..parcel }).await.ok();
            }
            // Unless a newer connection has replaced this one.
            if own.strong_count() > 0 {
                board.tables().clients.get_mut(&secret).map(|client| client.nodes.remove(&node));
                inbox.send(closed(node)).await.ok();
            }
        });
        Ok(ReceiverStream::new(receiver).boxed())
    }
}

fn until_broken(parcels: Streaming<pb::Parcel>) -> Parcels {
    tokio_stream::StreamExt::map_while(parcels, Result::ok).boxed()
}

#[tonic::async_trait]
impl Streams for Switchboard {
    type JoinStream = BoxStream<'static, Result<pb::Parcel, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<pb::Parcel>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let peer = self.identity.peer_of(&request)?;
        if peer.role != Role::Compute {
            return Err(Status::permission_denied("only a compute node runs tasks"));
        }
        let mut parcels = request.into_inner();
        let secret = parcels.message().await?.unwrap_or_default().data;
        Ok(Response::new(self.attach(peer.host, &secret, until_broken(parcels))?.map(Ok).boxed()))
    }
}
