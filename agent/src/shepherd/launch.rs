//! Starts one task: its command, variables, streams and CPUs.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use berth_proto::{self as pb, Mpi};
use berth_slurm::env::{self, Environment, TASK_PID};
use berth_slurm::paths::{self, Route, Task};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{AccessFlags, Pid, access, setsid};

use super::flock::Flock;
use super::memory::Policy;
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::pumps::{Lines, Sink};
use crate::hooks;
use crate::supervisor::child::{self, Strings};

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
/// Where tasks run if their directory is not on this node, as in Slurm.
const FALLBACK_DIR: &str = "/tmp";
const NOWHERE: &[u8] = b"/dev/null";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("execve(): {}: {}", .0.display(), .1.desc())]
    Exec(PathBuf, Errno),
    #[error("Could not open {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("cannot bind a task to its CPUs or memory: {}", .0.desc())]
    Bind(Errno),
    #[error("the --multi-prog file has no line for task {0}")]
    NoCommand(u32),
    #[error("cannot start a task: {0}")]
    Io(#[from] io::Error),
}

impl Failure {
    /// As in Slurm, the error's number for a program that cannot be run.
    pub fn exit_code(&self) -> u32 {
        if let Self::Exec(_, cause) = self { *cause as u32 } else { 1 }
    }
}

/// What the tasks of a node share.
pub struct Launcher {
    program: pb::Program,
    environment: Vec<u8>,
    /// The limits on open files that tasks are to have. The shepherd needs several for each task.
    open_files: Option<(u64, u64)>,
    /// Output files are opened, and so emptied, once.
    files: HashMap<Vec<u8>, File>,
}

/// What a new process is given.
struct Birth<'a> {
    program: &'a CStr,
    arguments: &'a [CString],
    environment: &'a [u8],
    /// Its standard input, output and error.
    streams: [RawFd; 3],
    inherited: Option<&'a OwnedFd>,
    has_terminal: bool,
    cpus: &'a [u32],
    memory: Option<&'a Policy>,
}

fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn c_string(bytes: &[u8]) -> io::Result<CString> {
    Ok(CString::new(bytes)?)
}

pub fn size_of(window: pb::Window) -> libc::winsize {
    libc::winsize { ws_row: window.rows as u16, ws_col: window.columns as u16, ws_xpixel: 0, ws_ypixel: 0 }
}

impl Launcher {
    /// Enters the step's directory, and sets up the servers for MPI.
    pub fn new(flock: &mut Flock) -> Self {
        let program = flock.charge.program.clone().unwrap_or_default();
        let mut directory = program.process.as_ref().map_or(&[][..], |process| &process.work_dir);
        if let Err(error) = std::env::set_current_dir(path_of(directory)) {
            let name = path_of(directory).display();
            flock.complain(&format!("couldn't chdir to `{name}': {error}: going to {FALLBACK_DIR} instead"));
            directory = FALLBACK_DIR.as_bytes();
            std::env::set_current_dir(FALLBACK_DIR).ok();
        }
        let mut variables = Environment::default();
        for (name, value) in std::env::vars_os().filter(|(name, _)| name != TASK_PID && name != "PWD") {
            variables.set_bytes(&name.to_string_lossy(), value.as_bytes());
        }
        variables.set_bytes("PWD", directory);
        if matches!(program.mpi(), Mpi::Default | Mpi::Pmi) {
            flock.pmi = Some(Pmi::new(&flock.charge, flock.events.clone()));
        }
        if matches!(program.mpi(), Mpi::Default | Mpi::Pmix) {
            let offered = Pmix::offer(flock.charge.clone(), flock.events.clone());
            flock.pmix =
                offered.inspect_err(|error| flock.complain(&format!("cannot offer PMIx: {error}"))).ok();
        }
        let (environment, open_files) = (variables.into_block(), crate::raise_open_file_limit());
        Self { program, environment, open_files, files: HashMap::new() }
    }

    fn variables(&self, task: &pb::TaskCharge, mut own: Environment) -> Vec<u8> {
        own.add_missing(&task.environment);
        own.add_missing(&self.environment);
        own.into_block()
    }

    pub fn start(&mut self, flock: &mut Flock, local: usize, task: &pb::TaskCharge) -> Result<Pid, Failure> {
        let mut arguments = self.arguments(task.rank)?;
        let mut program = self.find(arguments.first().ok_or(Failure::NoCommand(task.rank))?)?;
        let site = flock.charge.hooks.clone().unwrap_or_default();
        // The site's prolog runs first, and becomes the user's, which becomes the task.
        for prolog in [&self.program.task_prolog, site.task_prolog.as_bytes()]
            .into_iter()
            .filter(|path| !path.is_empty())
        {
            arguments =
                [hooks::task_hook_arguments(prolog, site.time_limit_s)?, vec![program], arguments].concat();
            program = c_string(hooks::PROGRAM.as_bytes())?;
        }
        let mut own = Environment::default();
        let pmi = flock.pmi.as_ref().map(|pmi| pmi.serve(task.rank)).transpose()?;
        if let Some((socket, pmi)) = pmi.as_ref().zip(flock.pmi.as_ref()) {
            own.set("PMI_FD", socket.as_raw_fd());
            own.set("PMI_JOBID", &pmi.name);
            own.set("PMI_RANK", task.rank);
            own.set("PMI_SIZE", pmi.size);
        }
        flock.pmix.iter().for_each(|pmix| pmix.describe(&mut own, task.rank));
        let window = self.program.terminal.filter(|_| task.rank == 0);
        let streams = match window {
            Some(window) => terminal(flock, window)?,
            None => self.streams(flock, task)?,
        };
        let mut lists = self.program.cpu_binding.iter().flat_map(|binding| &binding.lists).cycle();
        let cpus = lists.nth(local).map_or(&task.cpus, |list| &list.cpus);
        let memory = self.program.memory_binding.as_ref().and_then(|binding| Policy::of(binding, local));
        if !task.remarks.is_empty() {
            flock.say(task.remarks.clone());
        }
        let pid = self.spawn(&Birth {
            program: &program,
            arguments: &arguments,
            environment: &self.variables(task, own),
            streams: streams.each_ref().map(AsRawFd::as_raw_fd),
            inherited: pmi.as_ref(),
            has_terminal: window.is_some(),
            cpus,
            memory: memory.as_ref(),
        })?;
        if self.program.memory_binding.as_ref().is_some_and(|binding| binding.verbose) {
            let ((kind, mask), rank) = (Policy::describe(memory.as_ref()), task.rank);
            flock.say(format!(
                "mem-bind={kind} - {}, task {rank:2} {local:2} [{pid}]: mask {mask:#x}\n",
                flock.node()
            ));
        }
        if self.program.cpu_binding.as_ref().is_some_and(|binding| binding.verbose) {
            let kind = if cpus.is_empty() { "NONE" } else { "MASK" };
            flock.say(format!(
                "cpu-bind={kind} - {}, task {:2} {local:2} [{pid}]: cpus {cpus:?}\n",
                flock.node(),
                task.rank
            ));
        }
        Ok(pid)
    }

    /// Starts the task epilog that comes after `done` others, if there is one: the user's, then the site's.
    pub fn start_epilog(
        &self,
        charge: &pb::Charge,
        task: &pb::TaskCharge,
        done: usize,
    ) -> Option<Result<Pid, Failure>> {
        let site = charge.hooks.clone().unwrap_or_default();
        let epilog = [&self.program.task_epilog, site.task_epilog.as_bytes()]
            .into_iter()
            .filter(|path| !path.is_empty())
            .nth(done)?;
        let start = || {
            let nothing = OpenOptions::new().read(true).write(true).open("/dev/null")?;
            self.spawn(&Birth {
                program: &c_string(hooks::PROGRAM.as_bytes())?,
                arguments: &hooks::task_hook_arguments(epilog, site.time_limit_s)?,
                environment: &self.variables(task, Environment::default()),
                streams: [nothing.as_raw_fd(); 3],
                inherited: None,
                has_terminal: false,
                cpus: &[],
                memory: None,
            })
        };
        Some(start())
    }

    fn arguments(&self, rank: u32) -> Result<Vec<CString>, Failure> {
        let offset_in = |line: &pb::CommandLine| {
            let before = line.ranks.iter().position(|run| (run.first..=run.last).contains(&rank))?;
            let passed = line
                .ranks
                .iter()
                .take(before + 1)
                .map(|run| run.last.min(rank).saturating_sub(run.first) + 1);
            Some(passed.sum::<u32>() - 1)
        };
        let is_named = |other| {
            self.program
                .commands
                .iter()
                .flat_map(|line| &line.ranks)
                .any(|run| (run.first..=run.last).contains(&other))
        };
        let among_rest = || (0..rank).filter(|&other| !is_named(other)).count() as u32;
        let line =
            self.program.commands.iter().find(|line| line.ranks.is_empty() || offset_in(line).is_some());
        let line = line.ok_or(Failure::NoCommand(rank))?;
        let fill = |word: &Vec<u8>| match str::from_utf8(word).ok().filter(|_| self.program.numbered) {
            Some(text) => {
                let offset = offset_in(line).unwrap_or_else(among_rest);
                c_string(text.replace("%t", &rank.to_string()).replace("%o", &offset.to_string()).as_bytes())
            }
            None => c_string(word),
        };
        Ok(line.arguments.iter().map(fill).collect::<Result<_, _>>()?)
    }

    /// As in Slurm, a bare name that is not on the PATH may be in the working directory.
    fn find(&self, name: &CStr) -> io::Result<CString> {
        let path = env::value_of(&self.environment, "PATH").unwrap_or(DEFAULT_PATH);
        let candidates =
            path.split(|&byte| byte == b':').map(|dir| path_of(dir).join(path_of(name.to_bytes())));
        let mut candidates = candidates.take_while(|_| !name.to_bytes().contains(&b'/'));
        match candidates.find(|file| access(file, AccessFlags::X_OK).is_ok() && file.is_file()) {
            Some(file) => c_string(&file.into_os_string().into_vec()),
            None => Ok(name.to_owned()),
        }
    }

    fn streams(&mut self, flock: &mut Flock, task: &pb::TaskCharge) -> Result<[OwnedFd; 3], Failure> {
        let [stdin, stdout, stderr] = files(flock, task.rank);
        let stdin = match &stdin[..] {
            [] => {
                let (reader, writer) = io::pipe()?;
                flock.inputs.add(writer.into(), false)?;
                reader.into()
            }
            name => {
                File::open(path_of(name)).map_err(|error| Failure::File(path_of(name).into(), error))?.into()
            }
        };
        let stdout = self.output(flock, task.rank, stdout, Sink::Stdout)?;
        Ok([stdin, stdout, self.output(flock, task.rank, stderr, Sink::Stderr)?])
    }

    /// A task writes straight to its file, unless its lines need labels.
    fn output(
        &mut self,
        flock: &mut Flock,
        rank: u32,
        name: Vec<u8>,
        client: Sink,
    ) -> Result<OwnedFd, Failure> {
        let sink = match (name.is_empty(), self.program.label) {
            (true, _) => client,
            (false, true) => Sink::File(self.open(name)?),
            (false, false) => return Ok(self.open(name)?.into()),
        };
        let tasks: u32 = flock.charge.task_counts.iter().sum();
        let width = tasks.saturating_sub(1).to_string().len();
        let label = if self.program.label { format!("{rank:width$}: ") } else { String::new() };
        let (reader, writer) = io::pipe()?;
        flock.pump(reader.into(), sink, Lines::new(label, tasks > 1 && !self.program.unbuffered))?;
        Ok(writer.into())
    }

    fn open(&mut self, name: Vec<u8>) -> Result<File, Failure> {
        if let Some(file) = self.files.get(&name) {
            return Ok(file.try_clone()?);
        }
        let append = self.program.process.as_ref().is_some_and(|process| process.append);
        let file = open_output(path_of(&name), append)
            .map_err(|error| Failure::File(path_of(&name).into(), error))?;
        self.files.insert(name, file.try_clone()?);
        Ok(file)
    }

    fn spawn(&self, birth: &Birth) -> Result<Pid, Failure> {
        let mut cpus = CpuSet::new();
        birth.cpus.iter().try_for_each(|&cpu| cpus.set(cpu as usize)).map_err(Failure::Bind)?;
        let arguments = Strings::new(birth.arguments.iter().map(CString::as_c_str));
        // A file that the kernel cannot run is a script for the shell, as with execvp.
        let for_shell = [c"/bin/sh", birth.program]
            .into_iter()
            .chain(birth.arguments.iter().skip(1).map(CString::as_c_str));
        let for_shell = Strings::new(for_shell);
        let (mut variables, mut task_pid) = (Strings::new(child::split(birth.environment)), [0; 32]);
        let (mut task_pid, mut pid, mut failure) = (Some(&mut task_pid), Pid::from_raw(0), None);
        let body = || {
            pid = Pid::this();
            if let Some(entry) = task_pid.take() {
                write!(&mut entry[..], "{TASK_PID}={pid}").ok();
                variables.push(CStr::from_bytes_until_nul(entry).unwrap_or_default());
            }
            let bound = if birth.cpus.is_empty() { Ok(()) } else { sched_setaffinity(pid, &cpus) };
            let bound = bound.and_then(|()| birth.memory.map_or(Ok(()), Policy::enter));
            let cause = bound.and_then(|()| self.enter(birth)).err();
            let cause = cause.unwrap_or_else(|| match child::exec(birth.program, &arguments, &variables) {
                Errno::ENOEXEC => child::exec(c"/bin/sh", &for_shell, &variables),
                cause => cause,
            });
            failure = Some((bound.is_ok(), cause));
            1
        };
        // SAFETY: the body only makes system calls and writes to memory that it has borrowed.
        unsafe { child::vfork(body) }.map_err(io::Error::from)?;
        match failure {
            None => Ok(pid),
            Some((false, cause)) => Err(Failure::Bind(cause)),
            Some((true, cause)) => Err(Failure::Exec(path_of(birth.program.to_bytes()).into(), cause)),
        }
    }

    /// Runs in the new process.
    fn enter(&self, birth: &Birth) -> nix::Result<()> {
        setsid()?;
        (0..).zip(birth.streams).try_for_each(|(to, from)| child::redirect(from, to))?;
        if let Some(socket) = birth.inherited {
            fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        // SAFETY: neither call touches memory, and a default action runs no code.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            Errno::result(if birth.has_terminal { libc::ioctl(0, libc::TIOCSCTTY, 0) } else { 0 })?;
        }
        if let Some((soft, hard)) = self.open_files {
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
        }
        SigSet::empty().thread_set_mask()
    }
}

/// The files of a task's three streams. An empty name is the client.
fn files(flock: &Flock, rank: u32) -> [Vec<u8>; 3] {
    let charge = &flock.charge;
    let found = charge.program.as_ref().and_then(|program| Some((program, program.process.as_ref()?)));
    let Some(((program, process), job)) = found.zip(charge.job.as_ref()) else { return Default::default() };
    let task = Task { step: charge.attempt.unwrap_or_default().step(), node_index: charge.node_index, rank };
    paths::patterns(process).map(|pattern| match Route::of(pattern) {
        _ if program.terminal.is_some() => NOWHERE.into(),
        Route::OneTask(only) if only != rank => NOWHERE.into(),
        Route::Nowhere => NOWHERE.into(),
        Route::Client | Route::OneTask(_) | Route::OneFile(_) => Vec::new(),
        Route::Files(pattern) => {
            paths::of_task(pattern, &process.work_dir, job, flock.node(), task).into_os_string().into_vec()
        }
    })
}

fn terminal(flock: &mut Flock, window: pb::Window) -> io::Result<[OwnedFd; 3]> {
    let pair = nix::pty::openpty(&size_of(window), None)?;
    // The copies, unlike the originals, are closed by `exec`.
    let (ours, theirs) = (pair.master.try_clone()?, &pair.slave);
    flock.inputs.add(ours.try_clone()?, true)?;
    flock.pump(ours.try_clone()?, Sink::Stdout, Lines::default())?;
    flock.terminal = Some(ours);
    Ok([theirs.try_clone()?, theirs.try_clone()?, theirs.try_clone()?])
}

/// Opens a step's output file, making the directories that it lacks. Writes always append, so that
/// tasks that share the file keep each other's lines.
pub fn open_output(path: &Path, append: bool) -> io::Result<File> {
    let flags = libc::O_NOCTTY | if append { 0 } else { libc::O_TRUNC };
    let open = || OpenOptions::new().create(true).append(true).custom_flags(flags).open(path);
    open().or_else(|error| match path.parent().filter(|_| error.kind() == io::ErrorKind::NotFound) {
        Some(parent) => fs::create_dir_all(parent).and_then(|()| open()),
        None => Err(error),
    })
}
