//! PMIx, through the system's libpmix.
//!
//! Its server takes tens of milliseconds to start, and most steps never use it. So tasks are given the
//! address of a plain socket, and the first to connect starts the server, to which all are then relayed.
//!
//! Any local user can reach the server's own port, and libpmix believes the uid that a client claims. What
//! keeps others out there is that a client must name the namespace, which only the tasks know.

mod peer;
mod server;

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;

use berth_proto::{self as pb, Topic, notice};
use berth_slurm::env::Environment;
use berth_slurm::ranks;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::spawn_local;

use self::server::{Call, Completion, Server};
use super::flock::{Event, Events};

/// A client takes the variable for the newest protocol that it knows.
const ADDRESS_VARIABLES: [&str; 5] =
    ["PMIX_SERVER_URI41", "PMIX_SERVER_URI4", "PMIX_SERVER_URI3", "PMIX_SERVER_URI21", "PMIX_SERVER_URI2"];
/// The part of the step's secret that is in the name of its namespace.
const TOKEN_BYTES: usize = 12;
const MAX_GREETING_BYTES: usize = 4 << 10;
/// Every task on the node may connect at once.
const BACKLOG: u32 = 4096;

/// An exchange's topic and key.
type Key = (i32, Vec<u8>);

pub struct Pmix {
    charge: Rc<pb::Charge>,
    events: Events,
    namespace: String,
    port: u16,
    /// Holds `None` if the server could not start.
    server: OnceCell<Option<Server>>,
    /// The library's calls that wait for other nodes.
    waiting: RefCell<HashMap<Key, VecDeque<Completion>>>,
    /// The node of each rank.
    homes: OnceCell<Vec<u32>>,
}

impl Pmix {
    pub fn offer(charge: Rc<pb::Charge>, events: Events) -> io::Result<Rc<Self>> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (listener, attempt) = (socket.listen(BACKLOG)?, charge.attempt.unwrap_or_default());
        let secret = charge.client.iter().flat_map(|client| &client.secret);
        let token: String = secret.take(TOKEN_BYTES).map(|byte| format!("{byte:02x}")).collect();
        let pmix = Rc::new(Self {
            charge,
            events,
            namespace: format!("berth.{}.{}.{token}", attempt.job, attempt.step()),
            port: listener.local_addr()?.port(),
            server: OnceCell::new(),
            waiting: RefCell::default(),
            homes: OnceCell::new(),
        });
        spawn_local(pmix.clone().admit(listener));
        Ok(pmix)
    }

    /// Tells a task what the library's server would.
    pub fn describe(&self, variables: &mut Environment, rank: u32) {
        let address = format!("{}.0;tcp4://{}:{}", server::NAME, Ipv4Addr::LOCALHOST, self.port);
        ADDRESS_VARIABLES.into_iter().for_each(|name| variables.set(name, &address));
        variables.set("PMIX_NAMESPACE", &self.namespace);
        variables.set("PMIX_RANK", rank);
        variables.set(
            "PMIX_HOSTNAME",
            self.charge.node_names.get(self.charge.node_index as usize).map_or("", |name| name),
        );
        variables.set("PMIX_SECURITY_MODE", "native");
        variables.set("PMIX_GDS_MODULE", server::STORE);
        variables.set("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC");
    }

    async fn admit(self: Rc<Self>, listener: TcpListener) -> io::Result<()> {
        loop {
            let (task, from) = listener.accept().await?;
            // A kernel may be built without the means to tell.
            if peer::uid_of(from, self.port).is_ok_and(|uid| uid != nix::unistd::geteuid().as_raw()) {
                continue;
            }
            spawn_local(self.clone().relay(task));
        }
    }

    async fn relay(self: Rc<Self>, mut task: TcpStream) -> io::Result<()> {
        let (mut greeting, name) = (Vec::with_capacity(1024), self.namespace.as_bytes());
        while !greeting.windows(name.len()).any(|window| window == name) {
            if greeting.len() > MAX_GREETING_BYTES || task.read_buf(&mut greeting).await? == 0 {
                return Ok(());
            }
        }
        let Some(address) = self.server().map(|server| server.address.clone()) else { return Ok(()) };
        let mut server = TcpStream::connect(address).await?;
        task.set_nodelay(true).and_then(|()| server.set_nodelay(true))?;
        server.write_all(&greeting).await?;
        tokio::io::copy_bidirectional(&mut task, &mut server).await.map(drop)
    }

    fn server(self: &Rc<Self>) -> Option<&Server> {
        let start = || {
            let ((calls, mut inbox), pmix) = (unbounded_channel(), self.clone());
            spawn_local(async move {
                while let Some(call) = inbox.recv().await {
                    pmix.forward(call);
                }
            });
            // Ranks that went on without it would each run alone.
            let give_up = |error: &server::Error| {
                self.events.send(Event::Trouble(format!("a task needs PMIx, but {error}"))).ok();
                self.forward(Call::Abort(1));
            };
            Server::start(&self.charge, &self.namespace, calls).inspect_err(give_up).ok()
        };
        self.server.get_or_init(start).as_ref()
    }

    fn home_of(&self, rank: u32) -> Option<u32> {
        let blocks = || ranks::blocks(&self.charge.task_counts, self.charge.plane);
        let homes = || blocks().flat_map(|(node, ranks)| ranks.map(move |_| node as u32)).collect();
        self.homes.get_or_init(homes).get(rank as usize).copied()
    }

    fn forward(&self, call: Call) {
        let wait = |topic: Topic, key: &[u8], done| {
            self.waiting.borrow_mut().entry((topic.into(), key.to_vec())).or_default().push_back(done);
        };
        let exchange =
            |topic: Topic, key, nodes| pb::Exchange { topic: topic.into(), key, nodes, ..Default::default() };
        let kind = match call {
            Call::Abort(code) => notice::Kind::Abort(code),
            Call::Fence { mut ranks, data, done } => {
                ranks.sort_unstable();
                // A rank that has no home is the wildcard for all.
                let nodes: Option<Vec<_>> = ranks.iter().map(|&rank| self.home_of(rank)).collect();
                let mut nodes = nodes.unwrap_or_default();
                nodes.sort_unstable();
                nodes.dedup();
                let key: Vec<u8> = ranks.into_iter().flat_map(u32::to_le_bytes).collect();
                wait(Topic::PmixFence, &key, done);
                notice::Kind::Exchange(pb::Exchange { data, ..exchange(Topic::PmixFence, key, nodes) })
            }
            Call::Request { rank, done } => {
                let Some(home) = self.home_of(rank) else {
                    return done.complete(server::NOT_FOUND, Vec::new());
                };
                let key = rank.to_le_bytes().to_vec();
                wait(Topic::PmixAnswer, &key, done);
                notice::Kind::Exchange(pb::Exchange { rank, ..exchange(Topic::PmixRequest, key, vec![home]) })
            }
            Call::Answer(answer) => notice::Kind::Exchange(answer),
        };
        self.events.send(Event::Notice(kind)).ok();
    }

    pub fn receive(self: &Rc<Self>, exchange: pb::Exchange) {
        if exchange.topic() == Topic::PmixRequest {
            return self.server().into_iter().for_each(|server| server.look_up(exchange.clone()));
        }
        let done =
            self.waiting.borrow_mut().get_mut(&(exchange.topic, exchange.key)).and_then(VecDeque::pop_front);
        if let Some(done) = done {
            done.complete(exchange.status, exchange.data);
        }
    }
}
