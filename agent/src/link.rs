//! The node's stream to the leader: feeds the books, and carries out their effects.

use std::future::pending;
use std::time::{Duration, Instant};

use berth_client::{Channel, Controllers};
use berth_proto as pb;
use berth_proto::nodes_client::NodesClient;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status};

use crate::books::{Books, Complaint, Effect, Event, Held};
use crate::launcher::{Launcher, Notice};

/// The pause before the next try grows from the first to the second while leaders refuse the node.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// How a node reaches the leader.
pub trait Route: Send {
    fn leader(&mut self) -> impl Future<Output = (u64, Channel)> + Send;
    fn suspect(&self, controller: u64);
}

impl Route for Controllers {
    async fn leader(&mut self) -> (u64, Channel) {
        Controllers::leader(self).await
    }

    fn suspect(&self, controller: u64) {
        Controllers::suspect(self, controller);
    }
}

#[derive(Debug, thiserror::Error)]
enum Break {
    #[error("it closed the stream")]
    Closed,
    #[error("{}", .0.message())]
    Failed(Status),
    #[error(transparent)]
    HungUp(#[from] Complaint),
}

pub struct Link<R, L> {
    route: R,
    launcher: L,
    books: Books,
    pause: Duration,
    notices: UnboundedReceiver<Notice>,
}

impl<R: Route, L: Launcher> Link<R, L> {
    pub fn new(route: R, launcher: L, incarnation: String, held: Held) -> Self {
        Self {
            route,
            launcher,
            books: Books::new(incarnation, held),
            pause: Duration::ZERO,
            notices: mpsc::unbounded_channel().1,
        }
    }

    /// For a node that is real.
    pub fn with_senses(mut self, inventory: pb::Inventory, notices: UnboundedReceiver<Notice>) -> Self {
        (self.books.inventory, self.notices) = (Some(inventory), notices);
        self
    }

    /// Never returns.
    pub async fn run(mut self) {
        loop {
            let (leader, channel) = self.find_leader().await;
            let cause = self.attend(channel).await;
            // Say it for the first failure, and once more if it turns out to last.
            if self.pause.is_zero() || (MAX_PAUSE / 2..MAX_PAUSE).contains(&self.pause) {
                tracing::info!("leaving controller {leader}: {cause}");
            }
            self.books.handle(Event::Disconnected, Instant::now());
            self.route.suspect(leader);
            self.pause = (self.pause * 2).clamp(MIN_PAUSE, MAX_PAUSE);
        }
    }

    async fn find_leader(&mut self) -> (u64, Channel) {
        let mut search = std::pin::pin!(async {
            sleep(self.pause).await;
            self.route.leader().await
        });
        loop {
            tokio::select! {
                leader = &mut search => return leader,
                // With no stream this has no effect: the next greeting carries the result.
                (attempt, exit) = self.launcher.ended() => {
                    self.books.handle(Event::Ended(attempt, exit), Instant::now());
                }
            }
        }
    }

    async fn attend(&mut self, channel: Channel) -> Break {
        // Bounded all the same: there is one report for each attempt held, and one heartbeat at a time.
        let (outbox, messages) = mpsc::unbounded_channel();
        let mut client = NodesClient::new(channel).max_decoding_message_size(pb::MAX_MESSAGE_BYTES);
        let call = async move { client.attend(UnboundedReceiverStream::new(messages)).await };
        let mut orders = stream::once(call).map_ok(Response::into_inner).try_flatten().boxed();
        let mut event = Event::Connected;
        loop {
            if let Err(complaint) = self.handle(event, &outbox) {
                return complaint.into();
            }
            event = tokio::select! {
                // An answer that is waiting counts, however late this process is in reading it.
                biased;
                next = orders.next() => match next {
                    Some(Ok(orders)) => {
                        self.pause = Duration::ZERO;
                        Event::Orders(orders)
                    }
                    Some(Err(status)) => return Break::Failed(status),
                    None => return Break::Closed,
                },
                () = until(self.books.deadline()) => Event::Timer,
                Some(notice) = self.notices.recv() => Event::Notice(notice),
                (attempt, exit) = self.launcher.ended() => Event::Ended(attempt, exit),
            };
        }
    }

    fn handle(&mut self, event: Event, outbox: &UnboundedSender<pb::NodeMessage>) -> Result<(), Complaint> {
        for effect in self.books.handle(event, Instant::now()) {
            match effect {
                Effect::Send(mut message) => {
                    message.clock_ms = message.reports.is_empty().then(berth_client::host_time_ms);
                    // If the stream is broken, its other half says why.
                    outbox.send(message).ok();
                }
                Effect::Act(attempt, action) => self.launcher.act(attempt, action),
                Effect::SetUp(setup) => self.launcher.set_up(*setup),
                Effect::HangUp(complaint) => return Err(complaint),
            }
        }
        Ok(())
    }
}

/// Sleeps until `deadline`, or for ever.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => pending().await,
    }
}
