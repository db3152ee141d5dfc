//! The signals that `srun` and `salloc` act on.

use std::future::poll_fn;
use std::task::Poll;
use std::{io, mem, ptr};

use nix::libc;
use nix::sys::signal::{SigHandler, Signal, signal};
use tokio::signal::unix::{self, SignalKind};

use Signal::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn take() -> io::Result<Self> {
        // SAFETY: ignoring a signal runs no code, and the other call only writes `action`.
        let survives_hangup = unsafe {
            signal(Signal::SIGPIPE, SigHandler::SigIgn)?;
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGHUP, ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        };
        let heeded = [SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH].into_iter();
        let heeded = heeded.chain((!survives_hangup).then_some(SIGHUP));
        let listen = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        Ok(Self(heeded.map(listen).collect::<io::Result<_>>()?))
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let arrived = self
                .0
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next one that asks the command to end.
    pub async fn ending(&mut self) -> Signal {
        loop {
            if let signal @ (SIGINT | SIGQUIT | SIGTERM | SIGHUP) = self.next().await {
                return signal;
            }
        }
    }
}

/// What a shell reports for a command that this signal has ended.
pub fn status_of(signal: Signal) -> u8 {
    128 + signal as u8
}
