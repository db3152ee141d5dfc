//! A step's tasks on this node, from their start until the client has heard of their end.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use berth_proto::{self as pb, Topic, directive, notice};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::launch::Launcher;
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::pumps::{Inputs, Lines, Outputs, Sink};
use super::uplink::Uplink;
use super::{Alert, Alerts, killed_by};
use crate::link::until;
use crate::supervisor::{cancellation, exit_of};

pub type Events = UnboundedSender<Event>;

pub enum Event {
    Notice(notice::Kind),
    /// For the step's standard error.
    Trouble(String),
    /// One stream of output has ended, or is cut off from a process that still holds it.
    Drained {
        is_cut: bool,
    },
    /// With its cost.
    InputTaken(i64),
}

/// A task, or once that has ended its epilogs.
struct Task {
    local: usize,
    exit: Option<pb::Exit>,
    epilogs: usize,
}

pub struct Flock {
    pub charge: Rc<pb::Charge>,
    pub events: Events,
    outputs: Rc<Outputs>,
    open_outputs: usize,
    has_cut_output: bool,
    pub inputs: Inputs,
    pub terminal: Option<OwnedFd>,
    pub pmi: Option<Rc<Pmi>>,
    pub pmix: Option<Rc<Pmix>>,
    /// Each process leads a group.
    running: HashMap<Pid, Task>,
    launcher: Option<Launcher>,
    uplink: Uplink,
    worst: pb::Exit,
    is_ending: bool,
    kill_at: Option<Instant>,
}

impl Flock {
    /// Returns the worst end of any task.
    pub(super) async fn run(charge: pb::Charge, uplink: Uplink, alerts: Alerts) -> io::Result<pb::Exit> {
        let (events, mut inbox) = unbounded_channel();
        let mut flock = Self::new(charge, uplink, events);
        flock.start().await;
        while !flock.running.is_empty() || flock.open_outputs > 0 || !inbox.is_empty() {
            if flock.running.is_empty() {
                flock.outputs.finish();
            }
            tokio::select! {
                Some(event) = inbox.recv() => flock.handle(event),
                directive = flock.uplink.next() => match directive {
                    Some(directive) => flock.obey(directive),
                    // The supervisor kills whatever is left.
                    None => return Ok(killed_by(Signal::SIGKILL)),
                },
                alert = alerts.next() => match alert? {
                    Alert::ChildEnded => flock.reap(),
                    Alert::Stopping(state) => flock.note_stop(state),
                },
                () = until(flock.kill_at) => {
                    flock.kill_at = None;
                    flock.signal(libc::SIGKILL);
                }
            }
        }
        flock.uplink.send(notice::Kind::Done(true));
        while !matches!(flock.uplink.next().await, None | Some(directive::Kind::Release(_))) {}
        Ok(flock.worst)
    }

    fn new(charge: pb::Charge, uplink: Uplink, events: Events) -> Self {
        Self {
            charge: Rc::new(charge),
            outputs: Outputs::new(events.clone(), uplink.window()),
            events,
            open_outputs: 0,
            has_cut_output: false,
            inputs: Inputs::default(),
            terminal: None,
            pmi: None,
            pmix: None,
            running: HashMap::new(),
            launcher: None,
            uplink,
            worst: pb::Exit::default(),
            is_ending: false,
            kill_at: None,
        }
    }

    async fn start(&mut self) {
        let charge = self.charge.clone();
        let (node_index, node_count) = (charge.node_index, charge.node_names.len() as u32);
        self.uplink.send(notice::Kind::Started(pb::Started { node_index, node_count }));
        // The way to the client opens while the tasks start.
        tokio::task::yield_now().await;
        let mut launcher = Launcher::new(self);
        for (local, task) in charge.tasks.iter().enumerate() {
            match launcher.start(self, local, task) {
                Ok(pid) => drop(self.running.insert(pid, Task { local, exit: None, epilogs: 0 })),
                Err(failure) => {
                    self.complain(&failure.to_string());
                    self.record(task.rank, pb::Exit { code: failure.exit_code(), ..Default::default() });
                }
            }
        }
        self.launcher = Some(launcher);
        if !self.inputs.is_open() {
            self.uplink.send(notice::Kind::InputClosed(true));
        }
    }

    pub fn pump(&mut self, source: OwnedFd, sink: Sink, lines: Lines) -> io::Result<()> {
        self.outputs.pump(source, sink, lines).map(|()| self.open_outputs += 1)
    }

    pub fn node(&self) -> &str {
        self.charge.node_names.get(self.charge.node_index as usize).map_or("", String::as_str)
    }

    pub fn complain(&mut self, text: &str) {
        self.say(format!("slurmstepd-{}: error: {}\n", self.node(), berth_slurm::text::printable(text)));
    }

    pub fn say(&mut self, line: String) {
        self.outputs.add_credit(-berth_client::lane::cost(line.as_bytes()));
        self.uplink.send(notice::Kind::Stderr(line.into()));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Notice(kind) => self.uplink.send(kind),
            Event::Trouble(text) => self.complain(&text),
            Event::Drained { is_cut } => {
                self.open_outputs -= 1;
                if is_cut && !self.is_ending && !std::mem::replace(&mut self.has_cut_output, true) {
                    self.complain("a task left a process behind that holds its output, which ends here");
                }
            }
            Event::InputTaken(cost) => self.uplink.repay(cost),
        }
    }

    fn obey(&mut self, directive: directive::Kind) {
        match directive {
            directive::Kind::Input(input) => {
                if !self.inputs.deal(input, &self.events) {
                    self.uplink.send(notice::Kind::InputClosed(true));
                }
            }
            directive::Kind::Credit(more) => self.outputs.add_credit(more.try_into().unwrap_or(0)),
            directive::Kind::Signal(signal) => self.signal(signal as i32),
            directive::Kind::End(ending) => self.end(ending),
            directive::Kind::Resize(window) => {
                if let Some(terminal) = &self.terminal {
                    // SAFETY: the call only reads the size.
                    unsafe {
                        libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &super::launch::size_of(window))
                    };
                }
            }
            directive::Kind::Exchange(exchange) => match (exchange.topic(), &self.pmi, &self.pmix) {
                (Topic::PmiFence, Some(pmi), _) => pmi.complete_fence(&exchange.data),
                (_, _, Some(pmix)) => pmix.receive(exchange),
                _ => {}
            },
            directive::Kind::Release(_) | directive::Kind::Detach(_) => {}
        }
    }

    fn signal(&self, signal: i32) {
        for (task, _) in self.running.iter().filter(|(_, task)| task.exit.is_none()) {
            // SAFETY: the call touches no memory. (nix cannot send a real-time signal.)
            unsafe { libc::killpg(task.as_raw(), signal) };
        }
    }

    /// The tasks get one signal to end on, whether from here or from the supervisor.
    fn end(&mut self, ending: pb::Ending) {
        if !std::mem::replace(&mut self.is_ending, true) {
            [libc::SIGCONT, ending.signal as i32].into_iter().for_each(|signal| self.signal(signal));
        }
        let time =
            Instant::now() + Duration::from_secs(ending.grace_s.unwrap_or(self.charge.kill_wait_s).into());
        self.kill_at = Some(self.kill_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn note_stop(&mut self, state: pb::JobState) {
        self.is_ending = true;
        if self.charge.node_index == 0 {
            self.complain(&cancellation(self.charge.attempt.unwrap_or_default(), self.node(), state));
        }
    }

    fn reap(&mut self) {
        let mut status = 0;
        // SAFETY: the call only writes `status`.
        while let pid @ 1.. = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            if let Some(Task { local, exit, epilogs }) = self.running.remove(&Pid::from_raw(pid)) {
                self.wind_up(local, exit.unwrap_or_else(|| exit_of(status)), epilogs);
            }
        }
    }

    /// A task counts as ended once its epilogs have.
    fn wind_up(&mut self, local: usize, exit: pb::Exit, epilogs: usize) {
        let charge = self.charge.clone();
        let Some(task) = charge.tasks.get(local) else { return };
        match self.launcher.as_ref().and_then(|launcher| launcher.start_epilog(&charge, task, epilogs)) {
            Some(Ok(pid)) => {
                drop(self.running.insert(pid, Task { local, exit: Some(exit), epilogs: epilogs + 1 }))
            }
            Some(Err(failure)) => {
                self.complain(&format!("TaskEpilog failed: {failure}"));
                self.record(task.rank, exit);
            }
            None => self.record(task.rank, exit),
        }
    }

    fn record(&mut self, rank: u32, mut exit: pb::Exit) {
        let bounds = self.charge.confinement.as_ref().filter(|_| exit.signal == Signal::SIGKILL as u32);
        exit.oom_kills = bounds.is_some_and(|bounds| crate::contain::oom_kills(bounds) > 0).into();
        self.worst = std::mem::take(&mut self.worst).joined(&exit);
        self.uplink.send(notice::Kind::Ended(pb::TaskEnded { rank, exit: Some(exit) }));
    }
}
