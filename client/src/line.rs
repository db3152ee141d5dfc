//! A connection to the stream socket of the agent on this host, made again whenever it breaks.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_proto as pb;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::failure::pause;
use crate::{ShortPath, frame};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// Where the agent whose commands come to `socket` takes streams.
pub fn stream_socket(socket: &Path) -> PathBuf {
    let mut path = socket.as_os_str().to_owned();
    path.push(".streams");
    path.into()
}

pub enum Heard {
    /// What was sent before this may have been lost.
    Connected,
    Parcel(pb::Parcel),
    /// With how long ago the last parcel came.
    Broken(io::Error, Duration),
}

/// Neither direction is bounded here. The ends bound both, by credit.
pub struct Line {
    outgoing: UnboundedSender<pb::Parcel>,
    incoming: UnboundedReceiver<Heard>,
    task: JoinHandle<()>,
}

impl Line {
    /// Must be called within a runtime.
    pub fn open(socket: &Path, opening: pb::opening::Kind) -> Self {
        let ((outgoing, mut to_send), (heard, incoming)) = (unbounded_channel(), unbounded_channel());
        let (socket, opening) = (stream_socket(socket), frame::encode(&pb::Opening { kind: Some(opening) }));
        let task = tokio::spawn(async move {
            let mut quiet_since = None;
            while let Err(error) = converse(&socket, &opening, &mut to_send, &heard, &mut quiet_since).await {
                let outage = quiet_since.get_or_insert_with(Instant::now).elapsed();
                if heard.send(Heard::Broken(error, outage)).is_err() {
                    return;
                }
                sleep(pause(outage, RETRY_PAUSE)).await;
            }
        });
        Self { outgoing, incoming, task }
    }

    pub fn send(&self, parcel: pb::Parcel) {
        // The task ends only once this line is closed.
        self.outgoing.send(parcel).ok();
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Heard {
        match self.incoming.recv().await {
            Some(heard) => heard,
            None => std::future::pending().await,
        }
    }

    /// Hands the agent what is still to be sent.
    pub async fn close(self) {
        drop((self.outgoing, self.incoming));
        timeout(FLUSH_PATIENCE, self.task).await.ok();
    }
}

/// Succeeds when there is no more to send.
async fn converse(
    socket: &Path,
    opening: &[u8],
    to_send: &mut UnboundedReceiver<pb::Parcel>,
    heard: &UnboundedSender<Heard>,
    quiet_since: &mut Option<Instant>,
) -> io::Result<()> {
    let mut stream = UnixStream::connect(&ShortPath::new(socket)?).await?;
    stream.write_all(opening).await?;
    heard.send(Heard::Connected).ok();
    let (reader, mut writer) = stream.split();
    let speak = async {
        while let Some(parcel) = to_send.recv().await {
            // What the agent said before it hung up is still to be read.
            writer.write_all(&frame::encode(&parcel)).await.ok();
        }
        Ok(())
    };
    let listen = async {
        let mut reader = BufReader::new(reader);
        loop {
            heard.send(Heard::Parcel(frame::receive(&mut reader).await?)).ok();
            *quiet_since = None;
        }
    };
    tokio::select! {
        result = speak => result,
        result = listen => result,
    }
}
