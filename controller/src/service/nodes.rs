//! The leader's end of each node's stream.

use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_client::{Pass, not_leader};
use berth_proto as pb;
use berth_proto::nodes_server::Nodes;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Services;
use super::access::node_named;
use crate::leader::{Input, Link, Tenure, heartbeat_ms};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_INCARNATION_BYTES: usize = 256;
const MAX_FAULT_CHARS: usize = 1024;
/// A message of orders ends once it is this large.
const MESSAGE_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl Nodes for Services {
    type AttendStream = ReceiverStream<Result<pb::Orders, Status>>;

    async fn attend(
        &self,
        request: Request<Streaming<pb::NodeMessage>>,
    ) -> Result<Response<Self::AttendStream>, Status> {
        let (name, pass) = (self.compute_node(&request)?, self.identity.pass_of(&request)?);
        let tenure = self.tenure()?;
        let (node, heartbeat_ms) = {
            let state = &self.replica.published().state;
            (node_named(state, &name)?, heartbeat_ms(state))
        };
        let mut inbound = request.into_inner();
        let first = timeout(HELLO_TIMEOUT, inbound.message()).await.unwrap_or(Ok(None))?;
        let hello = first.and_then(|message| message.hello);
        let hello = hello.filter(|hello| (1..=MAX_INCARNATION_BYTES).contains(&hello.incarnation.len()));
        let hello = hello.ok_or_else(|| Status::invalid_argument("a node's stream begins with its hello"))?;

        let link = Link { node, serial: self.streams_opened.fetch_add(1, Ordering::Relaxed) };
        let heading = pb::Orders {
            term: tenure.term,
            incarnation: hello.incarnation.clone(),
            heartbeat_ms,
            orders: Vec::new(),
        };
        let (orders_to, orders) = mpsc::unbounded_channel();
        if !tenure.send(Input::Hello { link, hello, orders_to }) {
            return Err(not_leader(self.replica.leader()));
        }
        let (outbound, stream) = mpsc::channel(2);
        let session = Session { services: self.clone(), pass, tenure, name, link, heading, outbound };
        tokio::spawn(async move {
            session.relay(inbound, orders).await;
            session.services.skews.forget(link.serial);
            session.tenure.send(Input::Closed(link));
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

struct Session {
    services: Services,
    /// Checked with every message, so that the stream ends with its node's removal.
    pass: Pass,
    tenure: Tenure,
    name: String,
    link: Link,
    /// What every message to the node carries. Alone, it answers a heartbeat.
    heading: pb::Orders,
    outbound: mpsc::Sender<Result<pb::Orders, Status>>,
}

impl Session {
    /// Returns when either side hangs up.
    async fn relay(
        &self,
        inbound: Streaming<pb::NodeMessage>,
        orders: mpsc::UnboundedReceiver<Vec<pb::Order>>,
    ) {
        tokio::select! {
            _ = self.listen(inbound) => {}
            _ = self.pass_on(orders) => {}
        }
    }

    /// Heartbeats are answered here, so that a busy leader's loop does not look like a dead one.
    async fn listen(&self, mut inbound: Streaming<pb::NodeMessage>) -> Option<()> {
        let mut is_well = false;
        loop {
            let pb::NodeMessage { reports, fault, measurement, clock_ms, .. } =
                inbound.message().await.ok()??;
            self.services.identity.check(&self.pass).ok()?;
            if let Some(clock_ms) = clock_ms {
                self.services.skews.observe(
                    self.link.serial,
                    &self.name,
                    clock_ms,
                    self.services.replica.now(),
                );
            }
            // A fault is passed on for as long as it lasts, so that resuming the node does not hide it.
            if let Some(fault) = fault.filter(|fault| !(is_well && fault.is_empty())) {
                is_well = fault.is_empty();
                self.tenure.send(Input::Fault(self.link, fault.chars().take(MAX_FAULT_CHARS).collect()));
            }
            if let Some(measurement) = measurement {
                self.tenure.send(Input::Measurement(self.link, measurement));
            }
            if reports.is_empty() {
                self.services.tenure().ok()?;
                // If the queue is full, the node is about to hear from the leader anyway.
                self.outbound.try_send(Ok(self.heading.clone())).ok();
            }
            self.tenure.send(Input::Reports { link: self.link, reports }).then_some(())?;
        }
    }

    async fn pass_on(&self, mut batches: mpsc::UnboundedReceiver<Vec<pb::Order>>) -> Option<()> {
        loop {
            let mut orders = batches.recv().await?.into_iter().peekable();
            self.services.identity.check(&self.pass).ok()?;
            loop {
                let (mut message, mut bytes) = (self.heading.clone(), 0);
                while let Some(order) = orders.next_if(|_| bytes < MESSAGE_BYTES) {
                    bytes += order.encoded_len();
                    message.orders.push(order);
                }
                self.outbound.send(Ok(message)).await.ok()?;
                if orders.peek().is_none() {
                    break;
                }
            }
        }
    }
}
