//! Asks the kernel whose socket is at the other end of a connection within this host.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

/// From sock_diag(7), as are the layouts of the request and its answer.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: u32 = 72;
const UID_AT: usize = 80;

/// The owner of the socket at `peer` that is connected to this port of the loopback address.
pub fn uid_of(peer: SocketAddr, port: u16) -> io::Result<u32> {
    let SocketAddr::V4(peer) = peer else { return Err(io::ErrorKind::Unsupported.into()) };
    let (any_state, any_cookie) = ([0xff; 4], [0xff; 8]);
    let request: [&[u8]; _] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &peer.port().to_be_bytes(),
        &port.to_be_bytes(),
        &peer.ip().octets(),
        &[0; 12],
        &Ipv4Addr::LOCALHOST.octets(),
        &[0; 16],
        &any_cookie,
    ];
    let kernel = socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    send(kernel.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
    let mut answer = [0; UID_AT + 4];
    recv(kernel.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
    match answer {
        [_, _, _, _, low, high, .., a, b, c, d] if u16::from_ne_bytes([low, high]) == SOCK_DIAG_BY_FAMILY => {
            Ok(u32::from_ne_bytes([a, b, c, d]))
        }
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
