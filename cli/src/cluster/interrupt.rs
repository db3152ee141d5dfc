//! Lets a command that has started daemons clean up when it is told to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use nix::libc::c_int;
use nix::sys::signal::{SigHandler, Signal, signal};

use super::error::{Error, Result};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_: c_int) {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// From now on, Ctrl-C and its kin make [`pause`] fail.
pub fn catch() -> io::Result<()> {
    for kind in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        let before = unsafe { signal(kind, SigHandler::Handler(note)) }?;
        if kind == Signal::SIGHUP && matches!(before, SigHandler::SigIgn) {
            // SAFETY: this runs no code. It keeps what `nohup` asked for.
            unsafe { signal(kind, before) }?;
        }
    }
    Ok(())
}

/// Sleeps between two looks at something.
pub fn pause(ms: u64) -> Result<()> {
    thread::sleep(Duration::from_millis(ms));
    if INTERRUPTED.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}
