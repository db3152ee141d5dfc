//! `berth supervise`: runs one job at a time, and sees it to its end with or without an agent.
//!
//! It starts in its slot of the spool, with its listening socket as standard input. The main thread
//! keeps time, reaps and talks to the agent, and never waits on anything of a user's. A second thread,
//! in [`starter`], is the one that a hung directory or file system may hold up.

pub mod child;
mod clock;
mod job;
mod login;
mod node_hook;
mod note;
mod run;
mod script;
mod starter;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;
use std::time::Instant;

use berth_proto as pb;
use berth_proto::instruction::Kind;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{dup2_stdin, setsid};

use self::job::{Job, Reason};
pub use self::note::cancellation;
pub use self::run::{LAST_WORDS, exit_of};
use self::starter::Starter;
use crate::contain::Cell;
use crate::launcher::node_fault;
use crate::{frame, spool};

/// The whole of `berth supervise`. Only an agent runs it.
pub fn supervise() -> ExitCode {
    match Supervisor::new().and_then(Supervisor::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth supervise, which only an agent starts: {error}");
            ExitCode::FAILURE
        }
    }
}

struct Supervisor {
    listener: UnixListener,
    agent: Option<UnixStream>,
    signals: SignalFd,
    claim: pb::Claim,
    claim_file: File,
    starter: Starter,
    job: Option<Job>,
    /// Ends with its job.
    leaving: bool,
}

impl Supervisor {
    fn new() -> io::Result<Self> {
        close_inherited_descriptors()?;
        let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.local_addr()?;
        listener.set_nonblocking(true)?;
        // Jobs inherit these three descriptors, and by default keep this one.
        dup2_stdin(File::open("/dev/null")?)?;
        setsid()?;
        prctl::set_name(c"berth")?;
        prctl::set_child_subreaper(true)?;
        keep_memory_small();
        let signals = take_signals()?;
        let claim_file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(spool::CLAIM)?;
        let starter = Starter::new()?;
        let claim = pb::Claim::default();
        Ok(Self { listener, agent: None, signals, claim, claim_file, starter, job: None, leaving: false })
    }

    /// Returns when there is neither a job nor an agent. A result stays in the spool.
    fn run(mut self) -> io::Result<()> {
        loop {
            if self.agent.is_none() {
                self.accept();
            }
            if self.job.is_none() && (self.leaving || self.agent.is_none()) {
                return Ok(());
            }
            let (instructed, signalled) = self.wait()?;
            if signalled {
                self.read_signal()?;
            }
            if instructed {
                self.read_instruction();
            }
            self.advance();
        }
    }

    fn advance(&mut self) {
        let Some(job) = &mut self.job else { return };
        if let Some(exit) = job.advance(&self.starter) {
            return self.finish(exit);
        }
        let now = (job.stuck().unwrap_or_default(), job.bars_steps(), job.awaits_steps());
        let claim = &mut self.claim;
        claim.measurement = job.measurement();
        if claim.measurement.is_some()
            || (&claim.stuck, claim.bars_steps, claim.awaits_steps) != (&now.0, now.1, now.2)
        {
            (claim.stuck, claim.bars_steps, claim.awaits_steps) = now;
            self.tell_agent();
            self.claim.measurement = None;
        }
    }

    /// One agent at a time: all that one has sent is read before the next is greeted.
    fn accept(&mut self) {
        self.agent = self.listener.accept().ok().map(|(agent, _)| agent);
        self.tell_agent();
    }

    fn tell_agent(&mut self) {
        if let Some(agent) = &mut self.agent {
            // A dead agent is noticed by reading.
            agent.write_all(&frame::encode(&self.claim)).ok();
        }
    }

    fn wait(&self) -> io::Result<(bool, bool)> {
        let timeout = self.job.as_ref().and_then(Job::deadline).map_or(PollTimeout::NONE, |deadline| {
            let ms = deadline.saturating_duration_since(Instant::now()).as_millis() + 1;
            PollTimeout::try_from(ms).unwrap_or(PollTimeout::MAX)
        });
        let socket = self.agent.as_ref().map_or(self.listener.as_fd(), AsFd::as_fd);
        let mut watched = [socket, self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut watched, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [socket, signals] = watched.map(|fd| fd.any().unwrap_or(true));
        Ok((socket, signals))
    }

    fn read_signal(&mut self) -> io::Result<()> {
        if self.signals.read_signal()?.is_some_and(|info| info.ssi_signo == Signal::SIGTERM as u32) {
            self.leaving = true;
            if let Some(job) = &mut self.job {
                job.stop(Reason::Shutdown);
            }
        }
        Ok(())
    }

    fn read_instruction(&mut self) {
        let Some(agent) = &self.agent else { return };
        let Ok(instruction) = frame::read::<pb::Instruction>(agent) else {
            self.agent = None;
            return;
        };
        match (instruction.kind, &mut self.job) {
            (Some(Kind::Assignment(assignment)), None) => self.begin(assignment),
            (Some(Kind::Stop(stop)), Some(job)) => job.stop(Reason::Ordered(stop.verdict)),
            (Some(Kind::TimeLimitS(limit)), Some(job)) => job.set_time_limit(limit),
            (Some(Kind::StepsAreGone(_)), Some(job)) => job.steps_are_gone(),
            (Some(Kind::Control(control)), Some(job)) => job.control(control),
            _ => {}
        }
    }

    fn begin(&mut self, assignment: pb::Assignment) {
        let mut traces = assignment.confinement.as_ref().map(Cell::traces).unwrap_or_default();
        // The job's private directories outlast its numbered steps.
        if assignment.attempt.and_then(|attempt| attempt.step).is_some_and(|number| number != pb::EXTERN_STEP)
        {
            traces.directories.clear();
        }
        self.claim =
            pb::Claim { attempt: assignment.attempt, traces: Some(traces.clone()), ..Default::default() };
        match self.write_claim() {
            Ok(()) => self.job = Some(Job::start(assignment, traces, &self.starter)),
            Err(error) => self.finish(node_fault(format_args!("cannot write to the node's spool: {error}"))),
        }
    }

    fn finish(&mut self, exit: pb::Exit) {
        // The starter may still be held up over a job that was stopped before it had a process.
        self.leaving |= self.job.take().is_some_and(|job| job.was_abandoned());
        self.claim = pb::Claim { attempt: self.claim.attempt, exit: Some(exit), ..Default::default() };
        let written = self.write_claim().is_ok();
        // The agent reads the claim of a supervisor that has left, and so cannot give it another job.
        if !(self.leaving && written) {
            self.tell_agent();
        }
    }

    /// One write within one page, so a kill leaves the old claim or the new.
    fn write_claim(&self) -> io::Result<()> {
        self.claim_file.write_all_at(&frame::encode(&self.claim), 0)
    }
}

/// Whatever started the agent may have left descriptors open across `exec`.
fn close_inherited_descriptors() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > io::stderr().as_raw_fd()) {
        // SAFETY: nothing in this process has opened a descriptor yet.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Gives every signal its default action and blocks them all, so that a job has only to unblock them.
fn take_signals() -> io::Result<SignalFd> {
    SigSet::all().thread_block()?;
    for signal in 1..=libc::SIGRTMAX() {
        // The kernel's own call, since libc refuses to touch the two signals that it keeps for itself.
        let default = [0_u64; 4];
        // SAFETY: a zeroed action is the default one, and no old action is asked for.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0_usize, size_of::<u64>()) };
    }
    let heeded = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    Ok(SignalFd::with_flags(&heeded, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Left alone, glibc gives each thread a heap, and keeps the memory of a large script once freed.
fn keep_memory_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only tune the allocator, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
