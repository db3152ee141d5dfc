//! A client's end of the lanes to the shepherds of one allocation or step.

use std::collections::HashMap;
use std::time::Duration;

use berth_client::lane::Lane;
use berth_client::{Heard, Line, Local};
use berth_proto::{self as pb, directive, notice, opening};
use prost::Message;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::slurm::Error;

/// Between the cluster's word of an end and believing that no more will come from the nodes.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// How long to go without the cluster's word while no node has been in touch.
const SILENCE: Duration = Duration::from_secs(1);

/// Makes calls to the cluster, which block, on a thread that does not keep the command from exiting.
pub fn call<T: Send + 'static>(
    work: impl FnOnce(Local) -> Result<T, berth_client::Error> + Send + 'static,
) -> impl Future<Output = Result<T, berth_client::Error>> + Unpin {
    let (sender, answer) = oneshot::channel();
    let thread = std::thread::Builder::new().spawn(move || sender.send(Local::connect().and_then(work)).ok());
    let failure = thread.map_or_else(|error| error.to_string(), |_| "the call was cut short".into());
    Box::pin(async { answer.await.unwrap_or(Err(berth_client::Error::Unreachable(failure))) })
}

pub enum News {
    Notice(String, notice::Kind),
    /// The cluster says that it is all over, though not every node has.
    Over(pb::WaitReply),
}

enum Watch {
    Off,
    Due(Instant),
    On(std::pin::Pin<Box<dyn Future<Output = Result<pb::WaitReply, berth_client::Error>>>>),
    Ending(Instant, pb::WaitReply),
}

pub struct Session {
    line: Line,
    pub rendezvous: pb::Rendezvous,
    lanes: HashMap<String, Lane>,
    /// What this is the session of, once that exists.
    subject: Option<pb::WaitRequest>,
    /// Whether the agent is to cancel it if this process dies.
    is_owned: bool,
    /// Nodes tell of their own ends. The cluster is asked only when one may be unable to.
    watch: Watch,
}

impl Session {
    pub async fn open(lead: &str) -> Result<Self, Error> {
        let (mut secret, socket) = (vec![0; 32], berth_client::agent_socket());
        getrandom::fill(&mut secret).map_err(Error::new)?;
        let mut line = Line::open(&socket, opening::Kind::Listen(secret.clone()));
        let rendezvous = loop {
            match line.next().await {
                Heard::Parcel(parcel) => {
                    break pb::Rendezvous { secret, ..Message::decode(parcel.data).map_err(Error::new)? };
                }
                Heard::Connected => {}
                // This waits for an agent that is restarting, and names the cause if there is none.
                Heard::Broken(error, outage) => {
                    call(|cluster| cluster.status()).await.map_err(|error| Error::cluster(lead, error))?;
                    if outage > Duration::from_secs(60) {
                        return Err(Error::new(format!(
                            "{lead}the agent at {} takes no streams: {error}",
                            socket.display()
                        )));
                    }
                }
            }
        };
        Ok(Self {
            line,
            rendezvous,
            lanes: HashMap::new(),
            subject: None,
            is_owned: false,
            watch: Watch::Off,
        })
    }

    pub fn own(&mut self, job: u64, step: Option<u32>) {
        (self.subject, self.is_owned) = (Some(pb::WaitRequest { job, step }), true);
        self.watch = Watch::Due(Instant::now() + SILENCE);
        self.tell_agent();
    }

    /// Every node is in touch. From now on they notice this process's death themselves.
    pub fn settle(&mut self) {
        if matches!(self.watch, Watch::Due(_)) {
            self.watch = Watch::Off;
        }
        self.is_owned = false;
        self.tell_agent();
    }

    fn tell_agent(&self) {
        let owns = self.subject.filter(|_| self.is_owned).map(|pb::WaitRequest { job, step }| pb::StepRef {
            job: Some(pb::JobRef { id: job, tasks: Vec::new() }),
            step: step.map(|number| number.to_string()).unwrap_or_default(),
        });
        self.line.send(pb::Parcel { owns: Some(owns.unwrap_or_default()), ..Default::default() });
    }

    pub fn send(&mut self, node: &str, kind: directive::Kind) {
        let parcels = self
            .lanes
            .get_mut(node)
            .into_iter()
            .flat_map(|lane| lane.send(&pb::Directive { kind: Some(kind.clone()) }).collect::<Vec<_>>());
        parcels.for_each(|parcel| self.line.send(pb::Parcel { node: node.into(), ..parcel }));
    }

    /// A node's output of this cost has been written.
    pub fn repay(&mut self, node: &str, cost: i64, window: i64) {
        if let Some(credit) = self.lanes.get_mut(node).and_then(|lane| lane.repay(cost, window)) {
            self.send(node, directive::Kind::Credit(credit));
        }
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> News {
        loop {
            let heard = tokio::select! {
                biased;
                heard = self.line.next() => heard,
                end = self.watch.next(self.subject) => return News::Over(end),
            };
            match heard {
                Heard::Connected => self.tell_agent(),
                Heard::Broken(..) | Heard::Parcel(pb::Parcel { closed: true, .. }) => self.watch.suspect(),
                Heard::Parcel(parcel) if parcel.node.is_empty() => {}
                Heard::Parcel(parcel) => {
                    if let Some(news) = self.receive(parcel) {
                        return news;
                    }
                }
            }
        }
    }

    fn receive(&mut self, parcel: pb::Parcel) -> Option<News> {
        let (node, resumes) = (parcel.node.clone(), parcel.resumes);
        let lane = self.lanes.entry(node.clone()).or_default();
        let notice = lane.receive::<pb::Notice>(parcel);
        if resumes {
            lane.resume().for_each(|parcel| self.line.send(pb::Parcel { node: node.clone(), ..parcel }));
        }
        // A notice that cannot be read leaves the step unable to go on.
        Some(News::Notice(node, notice.map_or(Some(notice::Kind::Abort(1)), |notice| notice?.kind)?))
    }

    pub async fn close(self) {
        self.line.close().await;
    }
}

impl Watch {
    fn suspect(&mut self) {
        if matches!(self, Self::Off) {
            *self = Self::Due(Instant::now() + LAST_WORDS / 10);
        }
    }

    async fn next(&mut self, subject: Option<pb::WaitRequest>) -> pb::WaitReply {
        loop {
            *self = match (&mut *self, subject) {
                (Self::Off, _) | (_, None) => std::future::pending().await,
                (Self::Due(time), Some(subject)) => {
                    sleep_until(*time).await;
                    Self::On(Box::pin(call(move |cluster| cluster.wait_for(subject))))
                }
                // Running tasks do not need the controllers.
                (Self::On(answer), _) => match answer.await {
                    Ok(end) => Self::Ending(Instant::now() + LAST_WORDS, end),
                    Err(berth_client::Error::Refused(_)) => Self::Ending(
                        Instant::now() + LAST_WORDS,
                        pb::WaitReply { status: 1, ..Default::default() },
                    ),
                    Err(_) => Self::Due(Instant::now() + SILENCE),
                },
                (Self::Ending(time, end), _) => {
                    sleep_until(*time).await;
                    let end = std::mem::take(end);
                    *self = Self::Off;
                    return end;
                }
            };
        }
    }
}
