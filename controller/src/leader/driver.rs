//! Runs the leader's machine on a thread of its own, for as long as a term lasts.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use berth_proto as pb;
use berth_raft::{Replica, Unavailable};
use berth_scheduler::Ledger;
use berth_state::Applied;
use berth_storage::Published;
use berth_storage::types::{Commands, Foresight};
use futures_util::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::batch::Batch;
use super::machine::{Clock, Input, Leader};
use super::pace::Pace;
use crate::OUT_OF_TOUCH;
use crate::meter::Meter;

/// Dropped unanswered when the term ends: the write may or may not have been applied.
type ReplyTo = oneshot::Sender<pb::Reply>;
type OrdersTo = UnboundedSender<Vec<pb::Order>>;
type Proposal = (BoxFuture<'static, Result<Vec<Applied>, Unavailable>>, Batch<ReplyTo, OrdersTo>);

enum Message {
    Input(Input<ReplyTo, OrdersTo>),
    Committed,
    End,
}

/// The way in to the leader's loop, for one term.
#[derive(Clone)]
pub struct Tenure {
    pub term: u64,
    inbox: mpsc::Sender<Message>,
}

impl Tenure {
    /// False if the term has ended, and the input had no effect.
    pub fn send(&self, input: Input<ReplyTo, OrdersTo>) -> bool {
        self.inbox.send(Message::Input(input)).is_ok()
    }
}

/// Where services find the current tenure, if this replica leads.
#[derive(Clone, Default)]
pub struct Desk(Arc<Mutex<Option<Tenure>>>);

impl Desk {
    pub fn tenure(&self) -> Option<Tenure> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn replace(&self, tenure: Option<Tenure>) {
        let old = std::mem::replace(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner), tenure);
        if let Some(old) = old {
            old.inbox.send(Message::End).ok();
        }
    }

    /// Runs a loop in every term that this replica leads. Returns only on failure.
    pub async fn lead_when_elected(
        &self,
        replica: &Replica,
        founding: pb::Configure,
        meter: &Meter,
    ) -> io::Error {
        let (mut leadership, founding) = (replica.leadership(), Arc::new(founding));
        loop {
            let term = *leadership.borrow_and_update();
            if term != self.tenure().map(|tenure| tenure.term) {
                match term.map(|term| begin(replica, term, founding.clone(), meter)).transpose() {
                    Ok(tenure) => self.replace(tenure),
                    Err(error) => return error,
                }
            }
            if leadership.changed().await.is_err() {
                self.replace(None);
                return std::future::pending().await;
            }
        }
    }
}

fn begin(replica: &Replica, term: u64, founding: Arc<pb::Configure>, meter: &Meter) -> io::Result<Tenure> {
    let (inbox, messages) = mpsc::channel();
    let (proposals, proposed) = unbounded_channel();
    let driver = Driver {
        replica: replica.clone(),
        term,
        began: Instant::now(),
        messages,
        proposals,
        meter: meter.clone(),
    };
    std::thread::Builder::new().name("leader".into()).spawn(move || {
        tracing::info!(term, "leading");
        driver.run(&founding);
        tracing::info!(term, "no longer leading");
    })?;
    tokio::spawn(release(proposed, inbox.clone(), meter.clone()));
    Ok(Tenure { term, inbox })
}

struct Driver {
    replica: Replica,
    term: u64,
    began: Instant,
    meter: Meter,
    messages: mpsc::Receiver<Message>,
    proposals: UnboundedSender<Proposal>,
}

impl Driver {
    fn clock(&self) -> Clock {
        Clock {
            cluster: self.replica.now(),
            steady_ms: u64::try_from(self.began.elapsed().as_millis()).unwrap_or(u64::MAX),
            has_quorum: self.replica.staleness() < OUT_OF_TOUCH,
        }
    }

    fn cycle(&self, leader: &mut Leader<ReplyTo, OrdersTo>) -> Option<Batch<ReplyTo, OrdersTo>> {
        let (began, depth) = (Instant::now(), leader.state().queues().iter().len());
        let batch = leader.flush();
        self.meter.cycle(self.replica.now(), began.elapsed(), depth);
        batch
    }

    fn run(self, founding: &pb::Configure) {
        let Published { state, commands: mut follows, .. } = Published::clone(&self.replica.published());
        let mut leader = Leader::new(state, founding, self.clock());
        let (mut waiting, mut pace) = (std::collections::VecDeque::new(), Pace::default());
        let mut took = Duration::ZERO;
        loop {
            let patience = match pace.wait(self.began.elapsed(), leader.is_full(), leader.writers()) {
                Some(Duration::ZERO) if waiting.is_empty() && leader.is_idle() => {
                    Duration::from_millis(leader.idle_ms())
                }
                wait => wait.unwrap_or(Duration::MAX),
            };
            let first = match self.messages.recv_timeout(patience) {
                Ok(message) => Some(message),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            for message in first.into_iter().chain(self.messages.try_iter()) {
                match message {
                    Message::Input(input) => waiting.push_back(input),
                    Message::Committed => pace.committed(self.began.elapsed(), leader.writers()),
                    Message::End => return,
                }
            }
            leader.set_clock(self.clock());
            let began = Instant::now();
            while let Some(input) = if leader.is_full() { None } else { waiting.pop_front() } {
                leader.handle(input);
            }
            // Heartbeats alone leave nothing to replay.
            took = if leader.is_idle() { Duration::ZERO } else { took + began.elapsed() };
            if pace.wait(self.began.elapsed(), leader.is_full(), leader.writers()) == Some(Duration::ZERO)
                && let Some(mut batch) = self.cycle(&mut leader)
            {
                let (applied, took) = (std::mem::take(&mut batch.expected), std::mem::take(&mut took));
                let foresight = Foresight { follows, state: leader.state().clone(), applied, took };
                follows += batch.commands.len() as u64;
                let commands = Commands::new(std::mem::take(&mut batch.commands)).foreseen(foresight);
                let commit = self.replica.propose(self.term, commands);
                pace.sent(self.began.elapsed(), batch.replies.len());
                if self.proposals.send((Box::pin(commit), batch)).is_err() {
                    return;
                }
            }
        }
    }
}

/// Lets each batch's replies and orders out once it is committed, in the order of the log.
async fn release(mut proposed: UnboundedReceiver<Proposal>, inbox: mpsc::Sender<Message>, meter: Meter) {
    let post_office = super::mail::PostOffice::open();
    while let Some((commit, batch)) = proposed.recv().await {
        meter.proposed(batch.order_count());
        let applied = commit.await;
        meter.settled(
            batch.order_count(),
            if applied.is_ok() { batch.jobs } else { pb::JobCounts::default() },
        );
        if applied.is_err() {
            break;
        }
        // A node or caller that has gone will ask again.
        batch.orders.into_iter().for_each(|(node, orders)| drop(node.send(orders)));
        batch.replies.into_iter().for_each(|(caller, reply)| drop(caller.send(reply)));
        batch.mail.into_iter().for_each(|letter| post_office.post(letter));
        inbox.send(Message::Committed).ok();
    }
    inbox.send(Message::End).ok();
}
