//! Attends a step from its request to its end: its streams, its signals and its tasks' ends.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_client::lane::{cost, window};
use berth_proto::{self as pb, directive, notice};
use berth_slurm::options::Options;
use berth_slurm::text::printable;
use nix::errno::Errno;
use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep_until, timeout};

use super::hub::Hub;
use super::outcome::Outcome;
use super::session::{News, Session};
use super::signals::{Signals, status_of};
use super::stdio::{self, Progress, RawTerminal, Stdio, Stream};
use crate::slurm::Error;

/// A second Ctrl-C within this time ends the step. It is also how long a step may wait unremarked.
const A_MOMENT: Duration = Duration::from_secs(1);
/// From the signal with which `srun` ends a step until KILL.
const GRACE_S: u32 = 2;
/// Tasks that fail within this time of each other share a line.
const REPORT_DELAY: Duration = Duration::from_millis(200);

struct Node {
    index: u32,
    credit: i64,
    takes_input: bool,
    is_done: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Report,
    Remark,
    GiveUp,
    /// `--wait` has run out.
    Stragglers,
    /// The nodes have had their time to end a step that the user has ended.
    Leave,
}

pub struct Attendant<'a> {
    options: &'a Options,
    session: Session,
    /// As in `17.0`.
    id: String,
    job: u64,
    stdio: Stdio,
    /// To open once the step has started.
    files: stdio::Files,
    terminal: Option<RawTerminal>,
    nodes: BTreeMap<String, Node>,
    /// By index. Empty until the first node is in touch, and then as long as it will be.
    names: Vec<String>,
    finished: usize,
    /// Exchanges wait until every node is in touch.
    exchanges: Vec<(u32, pb::Exchange)>,
    hub: Hub,
    outcome: Outcome,
    timers: BTreeMap<Timer, Instant>,
    ending: Option<pb::Ending>,
    interrupted_at: Option<Instant>,
    has_waited: bool,
    has_input: bool,
    /// Nobody wants the rest of the output.
    is_abandoned: bool,
    is_over: bool,
}

impl<'a> Attendant<'a> {
    pub fn new(
        options: &'a Options,
        mut session: Session,
        reply: &pb::Reply,
        files: stdio::Files,
    ) -> Result<Self, Error> {
        session.own(reply.job, Some(reply.step));
        let give_up =
            options.step.immediate_s.map(|seconds| (Timer::GiveUp, Duration::from_secs(seconds.into())));
        let waits = [(Timer::Remark, A_MOMENT)].into_iter().chain(give_up).filter(|_| reply.waits);
        Ok(Self {
            options,
            session,
            id: format!("{}.{}", reply.job, reply.step),
            job: reply.job,
            stdio: Stdio::new()?,
            files,
            terminal: None,
            nodes: BTreeMap::new(),
            names: Vec::new(),
            finished: 0,
            exchanges: Vec::new(),
            hub: Hub::default(),
            outcome: Outcome::default(),
            timers: waits.map(|(timer, delay)| (timer, Instant::now() + delay)).collect(),
            ending: None,
            interrupted_at: None,
            has_waited: false,
            has_input: true,
            is_abandoned: false,
            is_over: false,
        })
    }

    /// Returns `srun`'s exit status. After an error, the nodes notice that their client has gone.
    pub async fn run(mut self, signals: &mut Signals) -> Result<u32, Error> {
        while !self.is_over || (self.stdio.unwritten > 0 && !self.is_abandoned) {
            let timer = self.timers.iter().map(|(&timer, &time)| (time, timer)).min();
            tokio::select! {
                signal = signals.next() => self.signalled(signal)?,
                news = self.session.next() => self.hear(news)?,
                Some(progress) = self.stdio.next() => self.advance(progress)?,
                () = sleep_until(timer.map_or_else(Instant::now, |(time, _)| time)), if timer.is_some() => {
                    timer.into_iter().try_for_each(|(_, timer)| self.ring(timer))?;
                }
            }
            self.ask_for_input()?;
        }
        while self.stdio.unwritten > 0 && timeout(REPORT_DELAY, self.stdio.next()).await.is_ok() {}
        self.session.close().await;
        Ok(self.outcome.status())
    }

    /// A line of `srun`'s own, which keeps its place among the tasks' errors.
    fn say(&mut self, text: &str) -> Result<(), Error> {
        let end = if self.terminal.is_some() { "\r\n" } else { "\n" };
        let is_wanted = !self.options.quiet || text.starts_with("error");
        let line = is_wanted.then(|| format!("srun: {}{end}", printable(text)));
        Ok(line.map_or(Ok(()), |line| self.stdio.write(Stream::Own, String::new(), line.into()))?)
    }

    fn set(&mut self, timer: Timer, delay: Duration) {
        self.timers.entry(timer).or_insert_with(|| Instant::now() + delay);
    }

    fn ring(&mut self, timer: Timer) -> Result<(), Error> {
        self.timers.remove(&timer);
        match timer {
            Timer::Report => self.outcome.report().iter().try_for_each(|line| self.say(line))?,
            Timer::Remark => {
                self.has_waited = true;
                self.say(&format!(
                    "Job {} step creation temporarily disabled, retrying (Requested nodes are busy)",
                    self.job
                ))?;
            }
            Timer::GiveUp => {
                let text = format!("Unable to create step for job {}: Requested nodes are busy", self.job);
                return Err(Error::new(text).with_code(super::busy_code()));
            }
            Timer::Stragglers => {
                self.say(&format!("error: First task exited {}s ago", self.options.step.wait_s))?;
                self.end(Signal::SIGKILL, Some(0));
            }
            Timer::Leave => self.is_over = true,
        }
        Ok(())
    }

    fn is_complete(&self) -> bool {
        !self.names.is_empty() && self.nodes.len() == self.names.len()
    }

    fn tell_all(&mut self, kind: &directive::Kind) {
        let running = self.nodes.iter().filter(|(_, node)| !node.is_done);
        running.for_each(|(name, _)| self.session.send(name, kind.clone()));
    }

    /// With no grace, the site's.
    fn end(&mut self, signal: Signal, grace_s: Option<u32>) {
        let ending = *self.ending.insert(pb::Ending { signal: signal as u32, grace_s });
        self.tell_all(&directive::Kind::End(ending));
    }

    /// Ends the step, and makes sure that `srun` is soon gone whatever its nodes and its readers do.
    fn abandon(&mut self, signal: Signal) {
        self.outcome.decide(status_of(signal).into());
        self.is_over |= self.is_abandoned || self.names.is_empty();
        self.is_abandoned = true;
        self.end(signal, Some(GRACE_S));
        self.set(Timer::Leave, Duration::from_secs(GRACE_S.into()) + A_MOMENT);
    }

    fn signalled(&mut self, signal: Signal) -> Result<(), Error> {
        let is_insistent = self.interrupted_at.is_some_and(|time| time.elapsed() < A_MOMENT);
        let is_settled = !self.names.is_empty() && !self.is_abandoned && !self.is_over;
        match signal {
            Signal::SIGWINCH if self.terminal.is_some() => {
                self.tell_all(&directive::Kind::Resize(stdio::window()))
            }
            Signal::SIGWINCH => {}
            Signal::SIGINT if is_settled && !is_insistent && !self.options.step.quit_on_interrupt => {
                self.interrupted_at = Some(Instant::now());
                self.say("interrupt (one more within 1 sec to abort)")?;
            }
            Signal::SIGINT => {
                self.say(&format!("sending Ctrl-C to StepId={}", self.id))?;
                self.abandon(signal);
            }
            // A job that is being stopped sends this to `srun` too, and its tasks are to have their KillWait.
            Signal::SIGTERM if is_settled && self.ending.is_none() => {
                self.say("forcing job termination")?;
                self.outcome.raise(status_of(signal).into());
                self.end(signal, None);
            }
            Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT => self.abandon(signal),
            _ => self.tell_all(&directive::Kind::Signal(signal as u32)),
        }
        Ok(())
    }

    fn hear(&mut self, news: News) -> Result<(), Error> {
        let (name, notice) = match news {
            News::Notice(name, notice::Kind::Started(started)) => return self.welcome(name, &started),
            News::Notice(name, notice) => (name, notice),
            News::Over(_) if self.is_over => return Ok(()),
            News::Over(pb::WaitReply { status, failure }) => {
                self.is_over = true;
                self.outcome.raise(status.max(1));
                self.ring(Timer::Report)?;
                if !failure.is_empty() {
                    self.say(&format!("error: {failure}"))?;
                }
                return self.say(&format!("Force Terminated StepId={}", self.id));
            }
        };
        let Some(node) = self.nodes.get_mut(&name) else { return Ok(()) };
        match notice {
            notice::Kind::Stdout(chunk) | notice::Kind::Stderr(chunk) if self.is_abandoned => {
                self.session.repay(&name, cost(&chunk), window(self.names.len()));
            }
            notice::Kind::Stdout(chunk) => self.stdio.write(Stream::Out, name, chunk)?,
            notice::Kind::Stderr(chunk) => self.stdio.write(Stream::Err, name, chunk)?,
            notice::Kind::Credit(more) => node.credit = node.credit.saturating_add_unsigned(more),
            notice::Kind::InputClosed(_) => node.takes_input = false,
            notice::Kind::Ended(task) => self.task_ended(&name, &task)?,
            notice::Kind::Done(_) => {
                (node.is_done, node.takes_input) = (true, false);
                self.session.send(&name, directive::Kind::Release(pb::Exit::default()));
                self.finished += 1;
                self.is_over |= self.finished == self.names.len();
                self.ring(Timer::Report)?;
            }
            notice::Kind::Exchange(exchange) => {
                self.exchanges.push((node.index, exchange));
                self.exchange();
            }
            notice::Kind::Abort(code) => {
                // As a process's own status would be cut to a byte, but never to success.
                self.outcome.decide(u32::from(code as u8).max((code != 0).into()));
                self.end(Signal::SIGKILL, Some(0));
            }
            notice::Kind::Started(_) | notice::Kind::Granted(_) | notice::Kind::Revoked(_) => {}
        }
        Ok(())
    }

    fn welcome(&mut self, name: String, started: &pb::Started) -> Result<(), Error> {
        if self.names.is_empty() {
            self.names =
                vec![String::new(); (started.node_count as usize).clamp(1, berth_slurm::config::MAX_NODES)];
            self.timers.retain(|timer, _| !matches!(timer, Timer::Remark | Timer::GiveUp));
            if self.has_waited {
                self.say(&format!("Step created for job {}", self.job))?;
            }
            self.stdio.redirect(&self.files, self.options.appends())?;
            self.terminal = self.options.step.pty.then(RawTerminal::begin).flatten();
        }
        let (index, credit) = (started.node_index, window(self.names.len()));
        self.names.iter_mut().skip(index as usize).take(1).for_each(|place| place.clone_from(&name));
        self.ending.into_iter().for_each(|ending| self.session.send(&name, directive::Kind::End(ending)));
        self.nodes.insert(name, Node { index, credit, takes_input: true, is_done: false });
        if self.is_complete() {
            self.session.settle();
            self.exchange();
        }
        Ok(())
    }

    fn task_ended(&mut self, node: &str, task: &pb::TaskEnded) -> Result<(), Error> {
        let (failed, step) = (self.outcome.record(node, task), &self.options.step);
        self.set(Timer::Report, REPORT_DELAY);
        if step.wait_s > 0 && self.ending.is_none() {
            self.set(Timer::Stragglers, Duration::from_secs(step.wait_s.into()));
        }
        if failed && step.kill_on_bad_exit && self.ending.is_none() {
            self.outcome.decide(self.outcome.status());
            self.ring(Timer::Report)?;
            self.say(&format!("Terminating StepId={}", self.id))?;
            self.end(Signal::SIGTERM, Some(GRACE_S));
        }
        Ok(())
    }

    fn exchange(&mut self) {
        let ready = if self.is_complete() { std::mem::take(&mut self.exchanges) } else { Vec::new() };
        for (from, exchange) in ready {
            let live = |index: u32| {
                self.names
                    .get(index as usize)
                    .filter(|name| self.nodes.get(*name).is_some_and(|node| !node.is_done))
            };
            let routed =
                self.hub.route(from, exchange, self.names.len() as u32, |index| live(index).is_some());
            let Some((to, exchange)) = routed else { continue };
            to.into_iter()
                .filter_map(live)
                .for_each(|name| self.session.send(name, directive::Kind::Exchange(exchange.clone())));
        }
    }

    /// Input is read no faster than the slowest task that still reads it.
    fn ask_for_input(&mut self) -> Result<(), Error> {
        if self.has_input && !self.stdio.is_reading && self.is_complete() {
            match self.nodes.values().filter(|node| node.takes_input).map(|node| node.credit).min() {
                Some(1..) => self.stdio.read()?,
                Some(_) => {}
                None => self.has_input = false,
            }
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress) -> Result<(), Error> {
        match progress {
            Progress::Read(chunk) => {
                self.has_input = !chunk.is_empty();
                for (name, node) in self.nodes.iter_mut().filter(|(_, node)| node.takes_input) {
                    node.credit -= cost(&chunk);
                    self.session.send(name, directive::Kind::Input(chunk.clone()));
                }
            }
            Progress::Written(node, chunk, result) => {
                self.session.repay(&node, cost(&chunk), window(self.names.len()));
                match result {
                    Err(_) if self.is_abandoned => {}
                    Err(Errno::EPIPE) => self.abandon(Signal::SIGPIPE),
                    Err(cause) => return Err(std::io::Error::from(cause).into()),
                    Ok(()) => {}
                }
            }
        }
        Ok(())
    }
}
