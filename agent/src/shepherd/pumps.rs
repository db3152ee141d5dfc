//! Moves tasks' output to the client as fast as it gives credit, and its input to the tasks.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use berth_client::lane::{CHUNK_BYTES, cost};
use berth_proto::notice;
use bytes::Bytes;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};

use super::flock::{Event, Events};
use crate::supervisor::LAST_WORDS;

/// How much more a stream may bring once [`LAST_WORDS`] has passed: what a slow client has held up in
/// pipes, but not all that a daemon writes.
const LAST_BYTES: usize = 4 << 20;
const END_OF_TERMINAL_INPUT: u8 = 4;

pub enum Sink {
    Stdout,
    Stderr,
    File(File),
}

/// How one stream's bytes are cut and marked.
#[derive(Default)]
pub struct Lines {
    label: String,
    /// Hold back a line until it ends, so that no other task's cuts into it.
    whole: bool,
    held: Vec<u8>,
    is_mid_line: bool,
}

impl Lines {
    pub fn new(label: String, whole: bool) -> Self {
        Self { label, whole, ..Self::default() }
    }

    /// What to pass on, given more output, or none at its end.
    fn cut(&mut self, more: Vec<u8>) -> Vec<u8> {
        let (is_end, mut ready) = (more.is_empty(), std::mem::take(&mut self.held));
        if ready.is_empty() {
            ready = more
        } else {
            ready.extend(more)
        }
        let lines_end = ready.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        if self.whole && !is_end && ready.len() - lines_end < CHUNK_BYTES {
            self.held = ready.split_off(lines_end);
        }
        if self.label.is_empty() {
            return ready;
        }
        let mut marked = Vec::new();
        for line in ready.split_inclusive(|&byte| byte == b'\n') {
            marked.extend(if self.is_mid_line { "" } else { &self.label }.as_bytes());
            marked.extend(line);
            self.is_mid_line = !line.ends_with(b"\n");
        }
        marked.extend((is_end && self.is_mid_line).then_some(b'\n'));
        marked
    }
}

pub struct Outputs {
    events: Events,
    credit: watch::Sender<i64>,
    /// Streams take credit in turn, so that a loud task cannot starve the others.
    turn: Mutex<()>,
    tasks_ended: watch::Sender<Option<Instant>>,
}

fn nonblocking(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // SAFETY: the descriptor is owned, and never replaced.
    Ok(unsafe { AsyncFd::register(fd) }?)
}

impl Outputs {
    pub fn new(events: Events, credit: i64) -> Rc<Self> {
        let (credit, tasks_ended) = (watch::Sender::new(credit), watch::Sender::new(None));
        Rc::new(Self { events, credit, turn: Mutex::new(()), tasks_ended })
    }

    pub fn add_credit(&self, more: i64) {
        self.credit.send_modify(|credit| *credit = credit.saturating_add(more));
    }

    /// Starts the time that the tasks' children have to close their streams.
    pub fn finish(&self) {
        if self.tasks_ended.borrow().is_none() {
            self.tasks_ended.send_replace(Some(Instant::now()));
        }
    }

    /// Sends [`Event::Drained`] at the stream's end.
    pub fn pump(self: &Rc<Self>, source: OwnedFd, sink: Sink, lines: Lines) -> io::Result<()> {
        let (outputs, source) = (self.clone(), nonblocking(source)?);
        spawn_local(async move {
            let is_cut = outputs.drain(source, sink, lines).await.unwrap_or_else(|error| {
                outputs.events.send(Event::Trouble(format!("cannot write a task's output: {error}"))).ok();
                false
            });
            outputs.events.send(Event::Drained { is_cut }).ok();
        });
        Ok(())
    }

    /// Returns once the tasks have ended, and either `patience` has passed since then and since `start`, or the
    /// client is behind, which may be what holds up a child that has other streams.
    async fn tire(&self, start: Instant, patience: Duration) {
        let ended = self.tasks_ended.subscribe().wait_for(Option::is_some).await.ok().and_then(|time| *time);
        let (deadline, mut credit) = (start.max(ended.unwrap_or(start)) + patience, self.credit.subscribe());
        timeout_at(deadline, credit.wait_for(|&credit| credit <= 0)).await.ok();
    }

    /// Returns whether it gave up before the stream's end. Only waiting for output uses up its patience,
    /// so that a slow client loses nothing.
    async fn drain(&self, source: AsyncFd<OwnedFd>, mut sink: Sink, mut lines: Lines) -> io::Result<bool> {
        let (mut credit, mut patience, mut left) = (self.credit.subscribe(), LAST_WORDS, LAST_BYTES);
        loop {
            let start = Instant::now();
            let ready = tokio::select! {
                biased;
                ready = source.readable() => Some(ready?),
                () = self.tire(start, patience) => None,
            };
            let ended = *self.tasks_ended.borrow();
            patience = ended.map_or(patience, |ended| patience.saturating_sub(start.max(ended).elapsed()));
            let _turn = self.turn.lock().await;
            credit.wait_for(|&credit| credit > 0).await.ok();
            let mut chunk = vec![0; CHUNK_BYTES.min(left)];
            let (length, is_cut) = match (nix::unistd::read(source.get_ref(), &mut chunk), ready) {
                (Err(Errno::EAGAIN), Some(mut ready)) => {
                    ready.clear_ready();
                    continue;
                }
                (Err(Errno::EAGAIN), None) if !patience.is_zero() => continue,
                (Ok(length), _) => (length, left == 0),
                // A terminal's end is another error.
                (Err(cause), _) => (0, cause == Errno::EAGAIN),
            };
            left -= if ended.is_some_and(|ended| ended.elapsed() > LAST_WORDS) { length } else { 0 };
            chunk.truncate(length);
            self.pass_on(lines.cut(chunk), &mut sink)?;
            if length == 0 {
                return Ok(is_cut);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn pass_on(&self, mut chunk: Vec<u8>, sink: &mut Sink) -> io::Result<()> {
        let kind = match sink {
            _ if chunk.is_empty() => return Ok(()),
            Sink::File(file) => return file.write_all(&chunk),
            Sink::Stdout => notice::Kind::Stdout,
            Sink::Stderr => notice::Kind::Stderr,
        };
        self.add_credit(-cost(&chunk));
        chunk.shrink_to_fit();
        self.events.send(Event::Notice(kind(chunk.into()))).ok();
        Ok(())
    }
}

/// Input that all tasks share. Its credit returns when the last has taken it, or closed its input.
struct Chunk(Bytes, Events);

impl Drop for Chunk {
    fn drop(&mut self) {
        self.1.send(Event::InputTaken(cost(&self.0))).ok();
    }
}

#[derive(Default)]
pub struct Inputs(Vec<UnboundedSender<Rc<Chunk>>>);

impl Inputs {
    pub fn add(&mut self, task: OwnedFd, is_terminal: bool) -> io::Result<()> {
        let (task, (sender, mut chunks)) = (nonblocking(task)?, unbounded_channel::<Rc<Chunk>>());
        self.0.push(sender);
        spawn_local(async move {
            while let Some(chunk) = chunks.recv().await {
                write_all(&task, &chunk.0).await?;
            }
            write_all(&task, if is_terminal { &[END_OF_TERMINAL_INPUT] } else { &[] }).await
        });
        Ok(())
    }

    /// Takes input, or none at its end. Returns whether any task may read more.
    pub fn deal(&mut self, input: Bytes, events: &Events) -> bool {
        if input.is_empty() {
            self.0.clear();
        } else {
            let chunk = Rc::new(Chunk(input, events.clone()));
            self.0.retain(|task| task.send(chunk.clone()).is_ok());
        }
        self.is_open()
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_empty()
    }
}

async fn write_all(to: &AsyncFd<OwnedFd>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let written = to.async_io(Interest::WRITABLE, |fd| Ok(nix::unistd::write(fd, bytes)?)).await?;
        bytes = bytes.get(written..).unwrap_or_default();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_starts_each_line_however_the_output_is_cut() {
        for (whole, first) in [(true, "1: a\n"), (false, "1: a\n1: b")] {
            let mut lines = Lines::new("1: ".into(), whole);
            let parts = ["a\nb", "c\n\nd", ""].map(|part| lines.cut(part.into()));
            assert_eq!(
                (&parts[0][..], &parts.concat()[..]),
                (first.as_bytes(), &b"1: a\n1: bc\n1: \n1: d\n"[..])
            );
        }
    }
}
