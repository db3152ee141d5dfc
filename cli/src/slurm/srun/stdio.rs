//! `srun`'s own streams. Each is served by a thread, since it may be a file, or shared with other processes,
//! and so cannot be polled.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use berth_client::lane::CHUNK_BYTES;
use berth_proto as pb;
use berth_slurm::paths::{self, Route, Task};
use bytes::Bytes;
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::slurm::Error;

/// How often a background `srun` looks whether it may read its terminal.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

/// What takes the place of input, output and errors.
pub type Files = [Option<PathBuf>; 3];

/// Only the user and the controllers have a say in these, and no node.
pub fn files(process: &pb::Process, step: &pb::Reply) -> Files {
    let job = step.names.clone().unwrap_or_default();
    let task = Task { step: step.step, node_index: 0, rank: 0 };
    paths::patterns(process).map(|pattern| match Route::of(pattern) {
        Route::OneFile(pattern) => Some(paths::of_task(pattern, &process.work_dir, &job, "", task)),
        _ => None,
    })
}

pub enum Progress {
    /// Empty at the end.
    Read(Bytes),
    /// This chunk from this node is out of the way.
    Written(String, Bytes, Result<(), Errno>),
}

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
    /// `srun`'s own messages, which never go to the step's error file.
    Own,
}

/// One of the streams, and its thread once that is needed.
struct Worker<T> {
    fd: Option<OwnedFd>,
    work: Option<Sender<T>>,
}

impl<T: Send + 'static> Worker<T> {
    fn new(fd: OwnedFd) -> Self {
        Self { fd: Some(fd), work: None }
    }

    fn give(
        &mut self,
        item: T,
        progress: &UnboundedSender<Progress>,
        act: fn(&OwnedFd, T) -> Progress,
    ) -> io::Result<()> {
        if let Some(fd) = self.fd.take() {
            let ((work, items), progress) = (mpsc::channel(), progress.clone());
            thread::Builder::new().spawn(move || {
                // Reading the terminal from the background then fails, rather than stopping the whole step's output.
                SigSet::from(Signal::SIGTTIN).thread_block().ok();
                items.into_iter().try_for_each(|item| progress.send(act(&fd, item))).ok();
            })?;
            self.work = Some(work);
        }
        self.work.as_ref().map(|work| work.send(item));
        Ok(())
    }
}

pub struct Stdio {
    input: Worker<()>,
    outputs: [Worker<(String, Bytes)>; 3],
    has_error_file: bool,
    pub is_reading: bool,
    /// How many chunks have yet to be written.
    pub unwritten: usize,
    sender: UnboundedSender<Progress>,
    progress: UnboundedReceiver<Progress>,
}

impl Stdio {
    pub fn new() -> io::Result<Self> {
        let (sender, progress) = unbounded_channel();
        let stderr = io::stderr().as_fd().try_clone_to_owned()?;
        let outputs = [io::stdout().as_fd().try_clone_to_owned()?, stderr.try_clone()?, stderr];
        let input = Worker::new(io::stdin().as_fd().try_clone_to_owned()?);
        Ok(Self {
            input,
            outputs: outputs.map(Worker::new),
            has_error_file: false,
            is_reading: false,
            unwritten: 0,
            sender,
            progress,
        })
    }

    pub fn redirect(&mut self, [stdin, stdout, stderr]: &Files, append: bool) -> Result<(), Error> {
        let open = |path: &Option<PathBuf>, how: &dyn Fn(&Path) -> io::Result<File>| {
            let Some(path) = path else { return Ok(None) };
            how(path)
                .map(Some)
                .map_err(|error| Error::new(format!("Could not open {}: {error}", path.display())))
        };
        self.has_error_file = stderr.is_some();
        if let Some(file) = open(stdin, &|path| File::open(path))? {
            self.input = Worker::new(file.into());
        }
        for (name, output) in [stdout, stderr].into_iter().zip(&mut self.outputs) {
            if let Some(file) = open(name, &|path| berth_agent::open_output(path, append))? {
                *output = Worker::new(file.into());
            }
        }
        Ok(())
    }

    pub fn read(&mut self) -> io::Result<()> {
        self.is_reading = true;
        self.input.give((), &self.sender, |fd, ()| Progress::Read(read(fd)))
    }

    pub fn write(&mut self, stream: Stream, node: String, chunk: Bytes) -> io::Result<()> {
        self.unwritten += 1;
        let stream = if matches!(stream, Stream::Own) && !self.has_error_file { Stream::Err } else { stream };
        self.outputs[stream as usize].give((node, chunk), &self.sender, |fd, (node, chunk)| {
            let result = write_all(fd, &chunk);
            Progress::Written(node, chunk, result)
        })
    }

    pub async fn next(&mut self) -> Option<Progress> {
        let progress = self.progress.recv().await?;
        match progress {
            Progress::Read(_) => self.is_reading = false,
            Progress::Written(..) => self.unwritten -= 1,
        }
        Some(progress)
    }
}

/// Another process that shares a descriptor may have made it non-blocking.
fn patiently(
    fd: &OwnedFd,
    ready: PollFlags,
    mut act: impl FnMut() -> nix::Result<usize>,
) -> nix::Result<usize> {
    loop {
        match act() {
            Err(Errno::EAGAIN) => drop(poll(&mut [PollFd::new(fd.as_fd(), ready)], PollTimeout::NONE)),
            Err(Errno::EINTR) => {}
            Err(Errno::EIO) if ready == PollFlags::POLLIN && fd.is_terminal() => {
                thread::sleep(BACKGROUND_PAUSE)
            }
            result => return result,
        }
    }
}

/// Input that cannot be read has ended, as under `nohup`.
fn read(fd: &OwnedFd) -> Bytes {
    let mut chunk = vec![0; CHUNK_BYTES];
    let length = patiently(fd, PollFlags::POLLIN, || nix::unistd::read(fd, &mut chunk)).unwrap_or(0);
    Bytes::from(chunk).slice(..length)
}

fn write_all(fd: &OwnedFd, mut chunk: &[u8]) -> nix::Result<()> {
    while !chunk.is_empty() {
        let written = patiently(fd, PollFlags::POLLOUT, || nix::unistd::write(fd, chunk))?;
        chunk = chunk.get(written..).unwrap_or_default();
    }
    Ok(())
}

/// The size of the terminal on standard input, or the traditional one.
pub fn window() -> pb::Window {
    let mut size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the call only writes `size`.
    unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCGWINSZ, &mut size) };
    pb::Window { rows: size.ws_row.into(), columns: size.ws_col.into() }
}

/// While it lasts, every key goes to the task's terminal, Ctrl-C included.
pub struct RawTerminal(Termios);

impl RawTerminal {
    pub fn begin() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0).ok();
    }
}
