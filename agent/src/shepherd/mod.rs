//! `berth shepherd`: runs one node's tasks of a step, or holds an allocation, as the job's user.
//!
//! To its supervisor a shepherd is a batch script: confined, timed, signalled and cleared up after in
//! the same way. It has no right that its user lacks, so it is the one that opens the user's files, reads
//! what tasks write, and loads libpmix.

pub mod charge;
mod flock;
mod launch;
mod memory;
mod pmi;
mod pmix;
mod pumps;
mod uplink;

use std::ffi::OsString;
use std::process::ExitCode;
use std::{fs, io};

use berth_proto::{self as pb, directive, notice};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use prost::Message;
use tokio::io::unix::AsyncFd;
use tokio::task::LocalSet;

use self::flock::Flock;
pub use self::launch::open_output;
use self::uplink::Uplink;

/// The whole of `berth shepherd CHARGE`. Only a supervisor runs it.
pub fn shepherd(charge: Option<OsString>) -> ExitCode {
    let run = || {
        // Signals for the step reach this process too, and it must outlive the tasks that they end.
        SigSet::all().thread_block()?;
        let charge = pb::Charge::decode(&*fs::read(charge.unwrap_or_default())?)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, async {
            let alerts = Alerts::new()?;
            match charge.client.is_some().then(|| Uplink::open(&charge)) {
                Some(uplink) if charge.program.is_some() => Flock::run(charge, uplink, alerts).await,
                Some(uplink) => hold(charge, uplink, alerts).await,
                None => wait_for_stop(alerts).await,
            }
        })
    };
    match run() {
        Ok(exit) => end_as(&exit),
        Err(error) => {
            eprintln!("berth shepherd, which only a supervisor starts: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Tells a shepherd that it is being stopped, and what its job is to end as.
pub fn warn_of_stop(shepherd: Pid, state: pb::JobState) {
    let value = libc::sigval { sival_ptr: std::ptr::without_provenance_mut(state as usize) };
    // SAFETY: the call touches no memory.
    unsafe { libc::sigqueue(shepherd.as_raw(), libc::SIGRTMAX(), value) };
}

enum Alert {
    ChildEnded,
    Stopping(pb::JobState),
}

struct Alerts(AsyncFd<SignalFd>);

impl Alerts {
    fn new() -> io::Result<Self> {
        let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        // SAFETY: the descriptor is owned, and never replaced.
        Ok(Self(unsafe { AsyncFd::register(signals) }?))
    }

    async fn next(&self) -> io::Result<Alert> {
        loop {
            let read = |signals: &SignalFd| signals.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into());
            let info = self.0.async_io(tokio::io::Interest::READABLE, read).await?;
            match (info.ssi_signo as i32, pb::JobState::try_from(info.ssi_ptr as i32)) {
                (libc::SIGCHLD, _) => return Ok(Alert::ChildEnded),
                (signal, Ok(state)) if signal == libc::SIGRTMAX() && info.ssi_code == libc::SI_QUEUE => {
                    return Ok(Alert::Stopping(state));
                }
                _ => {}
            }
        }
    }
}

fn killed_by(signal: Signal) -> pb::Exit {
    pb::Exit { signal: signal as u32, ..Default::default() }
}

/// An allocation lasts until its client releases it or dies, or until it is stopped.
async fn hold(charge: pb::Charge, mut uplink: Uplink, alerts: Alerts) -> io::Result<pb::Exit> {
    uplink.send(notice::Kind::Granted(charge.environment.into()));
    let (exit, last_word) = loop {
        tokio::select! {
            directive = uplink.next() => match directive {
                Some(directive::Kind::Release(exit)) => break (Some(exit), notice::Kind::Done(true)),
                Some(directive::Kind::Detach(_)) => break (None, notice::Kind::Done(true)),
                Some(_) => {}
                None => return Ok(killed_by(Signal::SIGHUP)),
            },
            alert = alerts.next() => if let Alert::Stopping(state) = alert? {
                break (Some(killed_by(Signal::SIGTERM)), notice::Kind::Revoked(state == pb::JobState::Timeout));
            },
        }
    };
    uplink.send(last_word);
    uplink.close().await;
    match exit {
        Some(exit) => Ok(exit),
        None => wait_for_stop(alerts).await,
    }
}

async fn wait_for_stop(alerts: Alerts) -> io::Result<pb::Exit> {
    while !matches!(alerts.next().await?, Alert::Stopping(_)) {}
    Ok(killed_by(Signal::SIGTERM))
}

/// The supervisor takes this process's end for that of the tasks.
fn end_as(exit: &pb::Exit) -> ExitCode {
    if exit.signal != 0 {
        // Any core file should be the task's.
        nix::sys::prctl::set_dumpable(false).ok();
        // SAFETY: the calls touch only the set that they are given, and a default action runs no code.
        unsafe {
            let (signal, mut set) = (exit.signal as i32, *SigSet::empty().as_ref());
            libc::signal(signal, libc::SIG_DFL);
            libc::sigaddset(&mut set, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
            libc::raise(signal);
        }
    }
    ExitCode::from(u8::try_from(exit.shell_status()).unwrap_or(u8::MAX))
}
