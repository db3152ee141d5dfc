//! The local socket: takes commands' calls, names their user by the kernel's word, and passes them on.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_client::seats::{Seat, Seated, Seats, Ticket, seats_for_one_caller};
use berth_client::{Controllers, Credentials, RowStream, ShortPath, express, frame};
use berth_proto as pb;
use berth_proto::cluster_server::{Cluster, ClusterServer};
use futures_util::stream::{self, Stream};
use nix::unistd::geteuid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::net::unix::UCred;
use tokio_stream::StreamExt;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use crate::error::{Error, PathContext};

/// After a failure to accept, such as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How many connections over a user's limit are told so. Any more are closed at once.
const SPARE_SEATS: usize = 16;

/// Binds the socket, in place of one that a dead agent left. The socket stays when this agent stops,
/// which tells commands that an agent will be back.
pub fn listen(socket: &Path) -> Result<UnixListener, Error> {
    if let Some(parent) = socket.parent().filter(|parent| !parent.exists()) {
        fs::create_dir_all(parent).at(parent)?;
        fs::set_permissions(parent, Permissions::from_mode(0o755)).at(parent)?;
    }
    let address = ShortPath::new(socket).at(socket)?;
    match (fs::symlink_metadata(socket), UnixStream::connect(&address)) {
        (Err(_), _) => {}
        (Ok(found), _) if !found.file_type().is_socket() => return Err(Error::NotASocket(socket.into())),
        (Ok(_), Ok(_)) => return Err(Error::InUse(socket.into())),
        (Ok(_), Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
            fs::remove_file(socket).at(socket)?;
        }
        (Ok(_), Err(error)) => return Err(error).at(socket),
    }
    let listener = UnixListener::bind(&address).at(socket)?;
    let mode = if geteuid().is_root() { 0o666 } else { 0o600 };
    fs::set_permissions(socket, Permissions::from_mode(mode)).at(socket)?;
    Ok(listener)
}

/// A connection's place among its user's.
pub struct Place {
    peer: UCred,
    _seat: Seat<u32>,
    /// The user has too many, and this one is kept only to say so.
    pub is_spare: bool,
}

impl Ticket<tokio::net::UnixStream> for Place {
    type Info = (UCred, bool);

    fn show(&self, _: &tokio::net::UnixStream) -> Self::Info {
        (self.peer, self.is_spare)
    }
}

/// The listeners that share one of these share each user's limit.
pub struct Lobby {
    seats: Arc<Seats<u32>>,
    spares: Arc<Seats<u32>>,
}

impl Default for Lobby {
    fn default() -> Self {
        Self { seats: Seats::new(seats_for_one_caller()), spares: Seats::new(SPARE_SEATS) }
    }
}

pub fn connections(
    listener: UnixListener,
    lobby: &Lobby,
) -> impl Stream<Item = Seated<tokio::net::UnixStream, Place>> + use<> {
    let accepted = stream::unfold(listener, |listener| async {
        let connection = listener.accept().await.map(|(connection, _)| connection);
        if let Err(error) = &connection {
            tracing::warn!("cannot accept a command's connection: {error}");
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
        Some((connection, listener))
    });
    let (seats, spares) = (lobby.seats.clone(), lobby.spares.clone());
    accepted.filter_map(move |connection| {
        let stream = connection.ok()?;
        let peer = stream.peer_cred().ok()?;
        let seat = seats.take(peer.uid());
        let ticket =
            Place { peer, is_spare: seat.is_none(), _seat: seat.or_else(|| spares.take(peer.uid()))? };
        Some(Seated { stream, ticket })
    })
}

/// The user at the other end of a connection, if this agent serves them.
pub fn caller(peer: Option<UCred>) -> Result<Credentials, Status> {
    let peer = peer.ok_or_else(|| Status::unauthenticated("the kernel did not name the caller"))?;
    let own = geteuid();
    if !own.is_root() && peer.uid() != own.as_raw() {
        return Err(Status::permission_denied(format!(
            "this agent runs as uid {own}, and serves no other user"
        )));
    }
    Ok(Credentials { uid: peer.uid(), gid: peer.gid() })
}

/// The same, for a connection that may be over its user's limit.
fn seated_caller(shown: Option<(UCred, bool)>) -> Result<Credentials, Status> {
    match shown {
        Some((_, true)) => Err(Status::resource_exhausted(format!(
            "a user may have {} connections to this host's agent at once",
            seats_for_one_caller()
        ))),
        shown => caller(shown.map(|(peer, _)| peer)),
    }
}

/// Where commands call: by gRPC, and for a write's first try by a frame.
pub struct Sockets {
    grpc: UnixListener,
    express: UnixListener,
}

impl Sockets {
    pub fn open(socket: &Path) -> Result<Self, Error> {
        Ok(Self { grpc: listen(socket)?, express: listen(&express::socket_beside(socket))? })
    }

    pub async fn serve(self, controllers: Controllers) -> Result<(), Error> {
        let (lobby, relay) = (Lobby::default(), Relay { controllers: controllers.clone() });
        let service = ClusterServer::new(relay).max_decoding_message_size(pb::MAX_MESSAGE_BYTES);
        let calls = connections(self.grpc, &lobby).map(io::Result::Ok);
        let answer = |connection| drop(tokio::spawn(answer_first_try(connection, controllers.clone())));
        tokio::select! {
            result = Server::builder().serve_with_incoming(service, calls) => Ok(result?),
            () = connections(self.express, &lobby).map(answer).collect() => Ok(()),
        }
    }
}

async fn answer_first_try(
    Seated { mut stream, ticket }: Seated<tokio::net::UnixStream, Place>,
    controllers: Controllers,
) -> io::Result<()> {
    let user = seated_caller(Some(ticket.show(&stream)));
    let result = match frame::receive_within(&mut stream, express::MAX_BYTES).await {
        Ok(write) => tokio::select! {
            biased;
            result = async { controllers.write(user?, write).await } => result,
            // The command has been killed, so whatever has yet to reach the log is withdrawn.
            _ = stream.read_u8() => return Ok(()),
        },
        Err(error) => Err(Status::invalid_argument(format!("cannot read the request: {error}"))),
    };
    stream.write_all(&frame::encode(&express::Outcome::from(result))).await
}

struct Relay {
    controllers: Controllers,
}

impl Relay {
    fn caller<T>(&self, request: &Request<T>) -> Result<Credentials, Status> {
        seated_caller(request.extensions().get().copied())
    }
}

#[tonic::async_trait]
impl Cluster for Relay {
    type QueryStream = RowStream;

    async fn write(&self, request: Request<pb::WriteRequest>) -> Result<Response<pb::Reply>, Status> {
        self.controllers.write(self.caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn query(&self, request: Request<pb::QueryRequest>) -> Result<Response<RowStream>, Status> {
        self.controllers.query(self.caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn wait(&self, request: Request<pb::WaitRequest>) -> Result<Response<pb::WaitReply>, Status> {
        self.controllers.wait(self.caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn status(
        &self,
        request: Request<pb::StatusRequest>,
    ) -> Result<Response<pb::ClusterStatus>, Status> {
        self.caller(&request)?;
        Ok(Response::new(self.controllers.status().await))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_dead_agents_socket_is_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("deep".repeat(40)).join("agent.sock");
        let first = listen(&socket).unwrap();
        assert!(matches!(listen(&socket), Err(Error::InUse(_))));
        drop(first);
        listen(&socket).unwrap();

        let file = dir.path().join("notes");
        fs::write(&file, "kept").unwrap();
        assert!(matches!(listen(&file), Err(Error::NotASocket(_))));
        assert_eq!(fs::read(&file).unwrap(), b"kept");
    }
}
