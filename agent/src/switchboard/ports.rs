//! Where the switchboard listens: a Unix socket for this host, and a TCP port for nodes.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::{fs, io};

use berth_client::lane::MAX_PARCEL_BYTES;
use berth_client::seats::Seated;
use berth_client::{Controllers, Identity, incoming, stream_socket};
use berth_proto::streams_server::StreamsServer;
use futures_util::{FutureExt, StreamExt};
use tokio::net::{TcpListener, UnixListener};

use super::Switchboard;
use crate::error::{Error, PathContext};
use crate::relay;

pub struct Ports {
    local: UnixListener,
    remote: TcpListener,
}

impl Ports {
    /// Without `address`, takes a free port on the interface that faces the controllers. It is noted
    /// beside the socket, since running steps look for the next agent at the same one.
    pub async fn open(
        socket: &Path,
        address: Option<&str>,
        members: &BTreeMap<u64, String>,
    ) -> Result<Self, Error> {
        let socket = stream_socket(socket);
        let (local, note) = (relay::listen(&socket)?, socket.with_extension("port"));
        if let Some(address) = address {
            let remote =
                TcpListener::bind(address).await.and_then(|remote| match remote.local_addr()?.ip() {
                    ip if ip.is_unspecified() => {
                        Err(io::Error::other("name the address that nodes are to use"))
                    }
                    _ => Ok(remote),
                });
            return Ok(Self { local, remote: remote.map_err(Error::Streams)? });
        }
        let no_route = || Error::Streams(io::Error::other("no interface faces a controller: set `streams`"));
        let ip = members.values().find_map(|member| facing(member).ok()).ok_or_else(no_route)?;
        let last = fs::read_to_string(&note).ok().and_then(|port| port.parse().ok()).unwrap_or(0);
        let remote = match TcpListener::bind((ip, last)).await {
            Ok(remote) => remote,
            Err(_) => TcpListener::bind((ip, 0)).await.map_err(Error::Streams)?,
        };
        fs::write(&note, remote.local_addr().map_err(Error::Streams)?.port().to_string()).at(&note)?;
        Ok(Self { local, remote })
    }

    pub async fn serve(self, identity: Identity, controllers: Controllers) -> Result<(), Error> {
        let address = self.remote.local_addr().map_err(Error::Streams)?.to_string();
        let connections = identity.secure(incoming(self.remote))?;
        let board = Switchboard::new(identity, controllers, address);
        let service = StreamsServer::new(board.clone()).max_decoding_message_size(MAX_PARCEL_BYTES);
        let local = relay::connections(self.local, &relay::Lobby::default()).for_each(
            async |Seated { stream, ticket }| {
                if let (Ok(user), false) = (relay::caller(stream.peer_cred().ok()), ticket.is_spare) {
                    tokio::spawn(board.clone().answer(user, stream).map(move |()| drop(ticket)));
                }
            },
        );
        tokio::select! {
            result = berth_client::server().add_service(service).serve_with_incoming(connections) => Ok(result?),
            () = local => Ok(()),
        }
    }
}

/// This host's address on the route to `member`. Connecting a UDP socket sends nothing.
fn facing(member: &str) -> io::Result<IpAddr> {
    let peer = member.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let probe = UdpSocket::bind(SocketAddr::new(any, 0))?;
    probe.connect(peer)?;
    // Other clusters on this host may take any port of 127.0.0.1 while this agent restarts.
    Ok(if peer.ip().is_loopback() { peer.ip() } else { probe.local_addr()?.ip() })
}
