//! Puts the leader's proposals in the log, in order and with no gaps.
//!
//! openraft refuses a write whenever the leader's lease has lapsed, if only for a moment. So a proposal
//! is offered until it is in the log or the term is over, and the next one waits for that, though not
//! for the commit.

use std::time::Duration;

use berth_state::Applied;
use berth_storage::types::{Commands, Types};
use openraft::errors::ClientWriteError;
use openraft::impls::OneshotResponder;
use openraft::raft::ClientWriteResult;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot, watch};

use crate::Unavailable;
use crate::node::Node;

const RETRY: Duration = Duration::from_millis(10);

type Outcome = ClientWriteResult<Types>;

pub struct Proposal {
    term: u64,
    commands: Commands,
    logged: oneshot::Sender<Result<Logged, Unavailable>>,
}

enum Logged {
    Applied(Vec<Applied>),
    Pending(oneshot::Receiver<Outcome>),
}

pub fn propose(
    queue: &mpsc::UnboundedSender<Proposal>,
    mut leadership: watch::Receiver<Option<u64>>,
    term: u64,
    commands: Commands,
) -> impl Future<Output = Result<Vec<Applied>, Unavailable>> + use<> {
    let (logged, answer) = oneshot::channel();
    // If the proposer has stopped, this drops `logged`.
    queue.send(Proposal { term, commands, logged }).ok();
    async move {
        let outcome = match answer.await.map_err(|_| Unavailable::Stopped)?? {
            Logged::Applied(applied) => return Ok(applied),
            Logged::Pending(outcome) => outcome,
        };
        tokio::select! {
            biased;
            Ok(Ok(response)) = outcome => Ok(response.data),
            _ = leadership.wait_for(|leading| *leading != Some(term)) => Err(Unavailable::Deposed),
        }
    }
}

pub async fn serve(node: &Node, mut queue: mpsc::UnboundedReceiver<Proposal>) {
    while let Some(Proposal { term, commands, logged }) = queue.recv().await {
        logged.send(log(node, term, commands).await).ok();
    }
}

async fn log(node: &Node, term: u64, commands: Commands) -> Result<Logged, Unavailable> {
    while *node.leadership.borrow() == Some(term) {
        let (responder, mut outcome) = OneshotResponder::new_pair();
        let write = node.raft.write(commands.clone()).with_leader(term).responder(responder);
        write.await.map_err(|_| Unavailable::Stopped)?;
        // Raft takes its messages in order, so after this one it has logged the write or refused it.
        node.raft.with_raft_state(|_| ()).await.map_err(|_| Unavailable::Stopped)?;
        match outcome.try_recv() {
            Ok(Ok(response)) => return Ok(Logged::Applied(response.data)),
            Ok(Err(ClientWriteError::ForwardToLeader(_))) => tokio::time::sleep(RETRY).await,
            Err(TryRecvError::Empty) => return Ok(Logged::Pending(outcome)),
            Ok(Err(_)) | Err(TryRecvError::Closed) => return Err(Unavailable::Deposed),
        }
    }
    Err(Unavailable::NotLeader)
}
