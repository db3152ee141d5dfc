//! The agent's end of one supervisor: starts or adopts it, talks to it, and clears up after it.

use std::time::Duration;

use berth_proto as pb;
use nix::sys::resource::Resource;
use nix::unistd::Pid;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::spawn_blocking;

use super::Host;
use crate::error::{Error, PathContext};
use crate::frame;
use crate::hooks::PROGRAM;
use crate::processes::{self, Mark};
use crate::spool::{self, Slot, Spool};

const KILL_ROUND: Duration = Duration::from_millis(200);
const KILL_PAUSE: Duration = Duration::from_secs(2);

pub struct News {
    pub from: Mark,
    pub claim: pb::Claim,
    /// The supervisor is dead, and so are all its descendants.
    pub gone: bool,
}

pub struct Tether {
    pub slot: Slot,
    /// `None` for a supervisor that was found dead.
    stream: Option<UnixStream>,
    /// `None` for one that an earlier agent started.
    child: Option<Child>,
}

impl Tether {
    /// The supervisor inherits its socket already bound, so from its first instant the next agent can
    /// tell whether it lives.
    pub fn spawn(spool: &Spool, host: &Host) -> Result<Self, Error> {
        let (slot, listener) = spool.new_slot()?;
        let stream = slot.connect().inspect_err(|_| slot.remove())?;
        let mut command = Command::new(PROGRAM);
        command.arg0("berth").arg("supervise").current_dir(slot.dir());
        command.stdin(std::os::fd::OwnedFd::from(listener));
        command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
        let child = command.spawn().inspect_err(|_| slot.remove()).at(PROGRAM.as_ref())?;
        if let Some(pid) = child.id().map(|pid| Pid::from_raw(pid as i32)) {
            if let Err(error) = slot.mark().put_on(pid) {
                tracing::warn!("if supervisor {pid} is killed, its job cannot be found: {error}");
            }
            if let Some(limit) = host.open_files {
                // At worst its jobs may open more files than usual.
                processes::set_limit(pid, Resource::RLIMIT_NOFILE, limit).ok();
            }
        }
        Ok(Self { slot, stream, child: Some(child) })
    }

    /// Learns what an earlier agent's supervisor holds. It answers only once it has read all that the
    /// earlier agent sent, so the answer is final.
    pub async fn adopt(slot: Slot) -> Result<(Self, pb::Claim), Error> {
        if let Some(mut stream) = slot.connect()?
            && let Ok(claim) = frame::receive(&mut stream).await
        {
            return Ok((Self { slot, stream: Some(stream), child: None }, claim));
        }
        let claim = slot.claim()?;
        Ok((Self { slot, stream: None, child: None }, claim))
    }

    /// Passes on encoded instructions, and sends back news. Closing `instructions` retires the supervisor.
    pub async fn tend(self, mut instructions: UnboundedReceiver<Vec<u8>>, news: UnboundedSender<News>) {
        let Self { slot, stream, child } = self;
        let tell = |claim, gone| news.send(News { from: slot.mark(), claim, gone }).ok();
        if let Some(mut stream) = stream {
            let (reader, mut writer) = stream.split();
            let speak = async {
                while let Some(instruction) = instructions.recv().await {
                    // If the supervisor is dead, listening ends too.
                    writer.write_all(&instruction).await.ok();
                }
                writer.shutdown().await.ok();
                std::future::pending().await
            };
            let listen = async {
                let mut reader = BufReader::with_capacity(256, reader);
                while let Ok(claim) = frame::receive(&mut reader).await {
                    tell(claim, false);
                }
            };
            tokio::select! {
                () = speak => {}
                () = listen => {}
            }
        }
        if !instructions.is_closed() {
            kill_all(&slot).await;
        }
        if let Some(mut child) = child {
            child.wait().await.ok();
        }
        tell(slot.claim().inspect_err(|error| tracing::error!("{error}")).unwrap_or_default(), true);
    }
}

async fn kill_all(slot: &Slot) {
    let round = |slot: Slot| spawn_blocking(move || spool::clear_out(&[slot], KILL_ROUND));
    while !round(slot.clone()).await.unwrap_or(false) {
        tokio::time::sleep(KILL_PAUSE).await;
    }
}
