//! A daemon's pid file, and the lock that says whether it is running.
//!
//! A pid in a file may by now be another process's. The kernel names the holder of a lock, and drops the
//! lock when it dies, so only the lock is trusted.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::Pid;

use super::error::{At, Error, Result};

/// Held for the life of a daemon.
pub struct PidFile {
    path: PathBuf,
    _lock: File,
}

impl PidFile {
    pub fn claim(path: &Path) -> Result<Self> {
        // A file of its own, since whoever may read a file may lock it.
        let lock_path = lock_path(path);
        let lock =
            OpenOptions::new().append(true).create(true).mode(0o600).open(&lock_path).at(&lock_path)?;
        match fcntl(&lock, FcntlArg::F_SETLK(&whole_file())) {
            Err(Errno::EAGAIN | Errno::EACCES) => return Err(Error::unusable(path, "already running")),
            result => result.at(&lock_path)?,
        };
        fs::write(path, format!("{}\n", process::id())).at(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o644)).at(path)?;
        Ok(Self { path: path.into(), _lock: lock })
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// The daemon that has claimed `path`, if it is alive.
pub fn holder(path: &Path) -> Result<Option<Pid>> {
    let lock_path = lock_path(path);
    let lock = match File::open(&lock_path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.at(&lock_path)?,
    };
    let mut found = whole_file();
    fcntl(&lock, FcntlArg::F_GETLK(&mut found)).at(&lock_path)?;
    match found {
        _ if found.l_type == libc::F_UNLCK as libc::c_short => Ok(None),
        _ if found.l_pid > 0 => Ok(Some(Pid::from_raw(found.l_pid))),
        _ => Err(Error::unusable(path, "its daemon runs on another host or in another container")),
    }
}

fn lock_path(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.lock", path.file_name().unwrap_or_default().display()))
}

fn whole_file() -> libc::flock {
    let (l_type, l_whence) = (libc::F_WRLCK as libc::c_short, libc::SEEK_SET as libc::c_short);
    libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 }
}
