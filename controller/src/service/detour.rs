//! Carries connections to the leader, for agents that cannot reach it themselves.

use std::sync::Mutex;
use std::time::Duration;

use berth_client::{MAX_PASSAGE_BYTES, connect_tcp, deliver, not_leader, passages_from};
use berth_proto as pb;
use berth_proto::detour_server::{Detour, DetourServer};
use berth_storage::lock;
use futures_util::stream::{BoxStream, StreamExt};
use tokio::time::{Instant, timeout};
use tonic::{Request, Response, Status, Streaming};

use super::Services;

/// Connections are taken on this far apart, after a burst, since each costs the leader a handshake.
const SPACING: Duration = Duration::from_millis(5);
const BURST: u32 = 200;
const FIRST_MESSAGE: Duration = Duration::from_secs(10);

pub struct Carrier {
    services: Services,
    /// When the connections so far will have had their spacing.
    paid_until: Mutex<Instant>,
}

impl Services {
    pub fn detour(&self) -> DetourServer<Carrier> {
        let carrier = Carrier { services: self.clone(), paid_until: Mutex::new(Instant::now()) };
        DetourServer::new(carrier).max_decoding_message_size(MAX_PASSAGE_BYTES)
    }
}

impl Carrier {
    fn has_room(&self) -> bool {
        let (now, mut paid_until) = (Instant::now(), lock(&self.paid_until));
        let has_room = *paid_until < now + SPACING * BURST;
        if has_room {
            *paid_until = now.max(*paid_until) + SPACING;
        }
        has_room
    }
}

#[tonic::async_trait]
impl Detour for Carrier {
    type CarryStream = BoxStream<'static, Result<pb::Passage, Status>>;

    async fn carry(
        &self,
        request: Request<Streaming<pb::Passage>>,
    ) -> Result<Response<Self::CarryStream>, Status> {
        let Services { identity, replica, .. } = &self.services;
        if identity.peer_of(&request)?.role.has_seat() {
            return Err(Status::permission_denied("only agents' connections are carried"));
        }
        let mut inbound = request.into_inner();
        let first = timeout(FIRST_MESSAGE, inbound.message()).await.unwrap_or(Ok(None))?;
        // The caller never chooses where its connection goes.
        let leader = first.map(|first| first.leader).filter(|&id| replica.leader() == Some(id));
        let address =
            leader.and_then(|id| replica.address_of(id)).ok_or_else(|| not_leader(replica.leader()))?;
        if !self.has_room() {
            return Err(Status::unavailable("too many agents are asking to be carried to the leader"));
        }
        let connection =
            connect_tcp(address).await.map_err(|error| Status::unavailable(error.to_string()))?;
        let (reader, writer) = connection.into_split();
        tokio::spawn(deliver(inbound, writer));
        Ok(Response::new(passages_from(reader).map(Ok).boxed()))
    }
}
