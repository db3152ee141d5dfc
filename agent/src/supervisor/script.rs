//! The script's process, from its birth to its `exec`. All that it needs is prepared beforehand, since
//! it keeps the rules of [`child`].

use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use berth_proto as pb;
use berth_slurm::env::TASK_PID;
use berth_slurm::text::printable;
use libc::{STDERR_FILENO, STDIN_FILENO, STDOUT_FILENO};
use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{AccessFlags, Pid, access, chdir, mkdir};

use super::child::{self, Strings};
use super::starter::Start;
use crate::hooks;
use crate::launcher::{failure, node_fault};

/// Keeps a claim that names a path within one page.
const MAX_SHOWN_BYTES: usize = 512;
const DEFAULT_TMPDIR: &CStr = c"TMPDIR=/tmp";

/// What the process was doing when it failed.
#[derive(Clone, Copy)]
pub enum Step {
    Cell,
    User,
    Directory,
    Stdout,
    Stderr,
    Stdin,
    Exec,
}

impl Step {
    pub fn failure(self, job: &pb::Assignment, user: &pb::User, cause: Errno) -> pb::Exit {
        let show = |path: &[u8]| {
            printable(&String::from_utf8_lossy(path.get(..MAX_SHOWN_BYTES).unwrap_or(path))).into_owned()
        };
        let what = match self {
            Self::Cell => return node_fault(format_args!("cannot confine a job: {}", cause.desc())),
            Self::User => format!("cannot become uid {}", user.uid),
            Self::Directory => format!("cannot enter the working directory {}", show(&job.work_dir)),
            Self::Stdout => format!("cannot write the output file {}", show(&job.stdout)),
            Self::Stderr => format!("cannot write the error file {}", show(&job.stderr)),
            Self::Stdin => format!("cannot read the input file {}", show(&job.stdin)),
            // As in Slurm, the exit code is the error's number.
            Self::Exec => return pb::Exit { code: cause as u32, ..failure(explain_exec(cause).concat()) },
        };
        failure(format_args!("{what}: {}", cause.desc()))
    }
}

fn explain_exec(cause: Errno) -> [&'static str; 3] {
    let hint = match cause {
        Errno::ENOENT | Errno::ENOEXEC => " (check the interpreter on its #! line)",
        Errno::EACCES => " (its user must be able to run its interpreter, and to reach the node's spool)",
        _ => "",
    };
    ["cannot run the script: ", cause.desc(), hint]
}

/// The program to run, and its arguments from the zeroth.
fn command(start: &Start, script: &Path) -> io::Result<(CString, Vec<CString>)> {
    let script = CString::new(script.as_os_str().as_bytes())?;
    if start.assignment.shepherd {
        return Ok((CString::new(hooks::PROGRAM)?, vec![c"berth".into(), c"shepherd".into(), script]));
    }
    let given = start.assignment.arguments.iter().cloned().map(CString::new);
    let own = [Ok(script.clone())].into_iter().chain(given).collect::<Result<Vec<_>, _>>()?;
    let site = start.assignment.hooks.clone().unwrap_or_default();
    let through = |hook: &str| hooks::task_hook_arguments(hook.as_bytes(), site.time_limit_s);
    let arguments = match start.after {
        Some(_) => through(&site.task_epilog)?,
        None if site.task_prolog.is_empty() => return Ok((script, own)),
        None => [through(&site.task_prolog)?, vec![script], own].concat(),
    };
    Ok((CString::new(hooks::PROGRAM)?, arguments))
}

/// Returns once the script runs, or its process has given up.
pub fn spawn(start: &Start, script: &Path, environment: &[u8]) -> io::Result<()> {
    let job = &start.assignment;
    let (program, arguments) = command(start, script)?;
    let arguments = Strings::new(arguments.iter().map(CString::as_c_str));
    let mut task_pid = [0; 32];
    let is_tmpdir = |entry: &&CStr| entry.to_bytes().starts_with(b"TMPDIR=");
    let mut variables = Strings::new(child::split(environment).filter(|entry| !is_tmpdir(entry)));
    let mut image = Some(Image {
        start,
        program: &program,
        arguments: &arguments,
        variables: &mut variables,
        task_pid: &mut task_pid,
        tmpdir: child::split(environment).find(is_tmpdir),
    });
    let mut paths = Paths {
        work_dir: CString::new(job.work_dir.as_slice())?,
        stdin: CString::new(job.stdin.as_slice())?,
        stdout: CString::new(job.stdout.as_slice())?.into_bytes_with_nul(),
        stderr: CString::new(job.stderr.as_slice())?.into_bytes_with_nul(),
    };
    let body = || {
        // Before the announcement, after which signals to the cell must reach this process.
        let entered = start.door.enter().map_err(|cause| (Step::Cell, cause));
        if let Some(image) = image.take().filter(|_| start.announce(Pid::this())) {
            let (step, cause) =
                entered.and_then(|()| paths.enter(start)).err().unwrap_or_else(|| (Step::Exec, image.exec()));
            start.fail(step, cause);
        }
        1
    };
    // SAFETY: the body only makes system calls and writes to memory that it has borrowed.
    Ok(unsafe { child::vfork(body) }?)
}

struct Paths {
    work_dir: CString,
    stdin: CString,
    // These end in a NUL too, and are cut at each slash in turn to make their directories.
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Paths {
    fn enter(&mut self, start: &Start) -> Result<(), (Step, Errno)> {
        let job = &start.assignment;
        let during = |step| move |cause| (step, cause);
        child::become_user(&start.user).map_err(during(Step::User))?;
        umask(Mode::from_bits_truncate(job.umask & 0o777));
        chdir(self.work_dir.as_c_str()).map_err(during(Step::Directory))?;

        // Always appending keeps whole the lines of jobs that share a file, and the supervisor's notes.
        let flags =
            libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | if job.append { 0 } else { libc::O_TRUNC };
        let stdout = create(&mut self.stdout, flags).and_then(|fd| child::redirect(fd, STDOUT_FILENO));
        stdout.map_err(during(Step::Stdout))?;
        let stderr =
            if job.stderr == job.stdout { Ok(STDOUT_FILENO) } else { create(&mut self.stderr, flags) };
        stderr.and_then(|fd| child::redirect(fd, STDERR_FILENO)).map_err(during(Step::Stderr))?;
        if job.stdin != b"/dev/null" {
            let stdin =
                child::open(&self.stdin, libc::O_RDONLY).and_then(|fd| child::redirect(fd, STDIN_FILENO));
            stdin.map_err(during(Step::Stdin))?;
        }
        Ok(())
    }
}

/// Opens an output file, making the directories that it lacks.
fn create(path: &mut [u8], flags: i32) -> nix::Result<RawFd> {
    fn until_nul(path: &[u8]) -> &CStr {
        CStr::from_bytes_until_nul(path).unwrap_or_default()
    }
    match child::open(until_nul(path), flags) {
        Err(Errno::ENOENT) => {}
        result => return result,
    }
    for end in 1..path.len() {
        if path[end] == b'/' {
            path[end] = 0;
            let made = mkdir(until_nul(path), Mode::from_bits_truncate(0o777));
            path[end] = b'/';
            made.or_else(|cause| if cause == Errno::EEXIST { Ok(()) } else { Err(cause) })?;
        }
    }
    child::open(until_nul(path), flags)
}

struct Image<'a, 'b> {
    start: &'a Start,
    program: &'a CStr,
    arguments: &'a Strings<'a>,
    variables: &'b mut Strings<'a>,
    task_pid: &'a mut [u8; 32],
    /// The submitted `TMPDIR=` entry.
    tmpdir: Option<&'a CStr>,
}

impl<'a> Image<'a, '_> {
    fn exec(self) -> Errno {
        let tmpdir = self.usable_tmpdir();
        self.variables.push(tmpdir);
        write!(&mut self.task_pid[..], "{TASK_PID}={}", self.start.after.unwrap_or(Pid::this())).ok();
        let task_pid: &'a [u8] = self.task_pid;
        self.variables.push(CStr::from_bytes_until_nul(task_pid).unwrap_or_default());

        self.start.door.limit();
        let cause = child::exec(self.program, self.arguments, self.variables);
        complain(self.start, explain_exec(cause).map(str::as_bytes));
        cause
    }

    /// The submitting host's temporary directory often does not exist here.
    fn usable_tmpdir(&self) -> &'a CStr {
        let Some(entry) = self.tmpdir else { return DEFAULT_TMPDIR };
        let path = entry.to_bytes_with_nul().strip_prefix(b"TMPDIR=").unwrap_or_default();
        let path = CStr::from_bytes_until_nul(path).unwrap_or_default();
        if access(path, AccessFlags::W_OK | AccessFlags::X_OK).or_else(|_| mkdir(path, Mode::S_IRWXU)).is_ok()
        {
            return entry;
        }
        complain(self.start, [b"cannot use ", entry.to_bytes(), b": setting TMPDIR to /tmp"]);
        DEFAULT_TMPDIR
    }
}

fn complain(start: &Start, [a, b, c]: [&[u8]; 3]) {
    child::say(
        STDERR_FILENO,
        &[b"slurmstepd-", start.assignment.node.as_bytes(), b": error: ", a, b, c, b"\n"],
    );
}
