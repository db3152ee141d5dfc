//! A write's first try: one frame to the agent, and one back.
//!
//! A runtime and an HTTP/2 connection are a third of what `sbatch` would cost. Any further try goes by gRPC.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_proto as pb;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use prost::Message;
use tonic::Status;

use crate::failure::{late, may_have_applied, unsent};
use crate::{ShortPath, frame};

/// A larger write goes by gRPC. One of this size fits a socket's buffer, so sending it never waits.
pub const MAX_BYTES: usize = 128 << 10;

/// Where the agent whose commands come to `socket` takes first tries.
pub fn socket_beside(socket: &Path) -> PathBuf {
    let mut path = socket.as_os_str().to_owned();
    path.push(".writes");
    path.into()
}

/// The agent's answer to a `WriteRequest`: a reply, or else what a gRPC status would say.
#[derive(Message)]
pub struct Outcome {
    #[prost(message, optional, tag = "1")]
    reply: Option<pb::Reply>,
    #[prost(int32, tag = "2")]
    code: i32,
    #[prost(string, tag = "3")]
    message: String,
    #[prost(bool, tag = "4")]
    is_unsent: bool,
}

impl From<Result<pb::Reply, Status>> for Outcome {
    fn from(result: Result<pb::Reply, Status>) -> Self {
        match result {
            Ok(reply) => Self { reply: Some(reply), ..Self::default() },
            Err(status) => Self {
                reply: None,
                code: status.code().into(),
                message: status.message().into(),
                is_unsent: !may_have_applied(&status),
            },
        }
    }
}

fn open(agent: &Path, limit: Duration) -> io::Result<UnixStream> {
    let path = ShortPath::new(&socket_beside(agent))?;
    let stream =
        UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?);
    // Before connecting, which waits too while a stopped agent's backlog is full.
    stream.set_write_timeout(Some(limit))?;
    stream.set_read_timeout(Some(limit))?;
    connect(stream.as_raw_fd(), &UnixAddr::new(path.as_ref())?)?;
    Ok(stream)
}

/// `None` if the write has reached no agent.
pub fn send(agent: &Path, write: &pb::WriteRequest, limit: Duration) -> Option<Result<pb::Reply, Status>> {
    let mut stream = (write.encoded_len() <= MAX_BYTES).then(|| open(agent, limit))?.ok()?;
    // Part of a frame has no effect.
    stream.write_all(&frame::encode(write)).ok()?;
    Some(match frame::read(&stream) {
        Ok(Outcome { reply: Some(reply), .. }) => Ok(reply),
        Ok(Outcome { message, is_unsent: true, .. }) => Err(unsent(message)),
        Ok(Outcome { code, message, .. }) => Err(Status::new(code.into(), message)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(late(limit)),
        Err(_) => Err(Status::unavailable(format!("the agent at {} has hung up", agent.display()))),
    })
}
