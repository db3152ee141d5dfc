//! The directory in which a node's supervisors keep their claims. docs/nodes.md gives its layout.
//!
//! Nothing in it is synced but its header. It has to outlast an agent, not a boot: after a boot the node
//! is a new incarnation, and the cluster never again orders what the old one held.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_client::ShortPath;
use berth_proto as pb;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use crate::error::{Error, PathContext};
use crate::processes::{self, Mark};
use crate::{contain, frame};

const FORMAT: &str = "berth spool 1";
const HEADER: &str = "header";
const NEW_HEADER: &str = "header.new";
const SLOTS: &str = "slots";
/// Among the slots, so that no claim can be lost without the others.
const RESULTS: &str = "results";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

// In a slot.
pub const CLAIM: &str = "claim";
pub const SCRIPT: &str = "slurm_script";
const SOCKET: &str = "socket";

/// Users may pass through to their scripts, and see nothing else.
const PASSAGE: u32 = 0o711;

pub struct Spool {
    dir: PathBuf,
    incarnation: String,
    _lock: File,
}

impl Spool {
    /// Makes the spool if there is none, and takes it for this process.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        fs::create_dir_all(dir).at(dir)?;
        let dir = dir.canonicalize().at(dir)?;
        let lock = File::open(&dir).at(&dir)?;
        if lock.metadata().at(&dir)?.uid() != geteuid().as_raw() {
            return Err(Error::SpoolOwner(dir));
        }
        if statvfs(&dir).at(&dir)?.flags().contains(FsFlags::ST_NOEXEC) {
            return Err(Error::SpoolNoExec(dir));
        }
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::InUse(dir)),
            result => result.at(&dir)?,
        }
        let boot = fs::read_to_string(BOOT_ID).at(BOOT_ID.as_ref())?;
        let incarnation = match read_header(&dir)? {
            Some(known) if known.starts_with(boot.trim()) && dir.join(SLOTS).exists() => known,
            _ => begin_incarnation(&dir, boot.trim())?,
        };
        Ok(Self { dir, incarnation, _lock: lock })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn incarnation(&self) -> &str {
        &self.incarnation
    }

    pub fn results_path(&self) -> PathBuf {
        self.dir.join(SLOTS).join(RESULTS)
    }

    pub fn slots(&self) -> Result<Vec<Slot>, Error> {
        slots(&self.dir)
    }

    /// Makes a slot, and the socket on which its supervisor will listen.
    pub fn new_slot(&self) -> Result<(Slot, UnixListener), Error> {
        let mark = Mark::from_random(random().at(&self.dir)?);
        let slot = Slot { dir: self.dir.join(SLOTS).join(mark.to_string()), mark };
        let socket = slot.dir.join(SOCKET);
        DirBuilder::new().mode(0o700).create(&slot.dir).at(&slot.dir)?;
        let listen = || {
            let listener = UnixListener::bind(ShortPath::new(&socket)?)?;
            fs::set_permissions(&socket, Permissions::from_mode(0o600))?;
            fs::set_permissions(&slot.dir, Permissions::from_mode(PASSAGE))?;
            io::Result::Ok(listener)
        };
        let listener = listen().inspect_err(|_| slot.remove()).at(&socket)?;
        Ok((slot, listener))
    }
}

/// The incarnation that last used the spool, or `None` for an empty directory.
fn read_header(dir: &Path) -> Result<Option<String>, Error> {
    let path = dir.join(HEADER);
    if !path.try_exists().at(&path)? {
        let mut names = fs::read_dir(dir).at(dir)?.flatten().map(|entry| entry.file_name());
        let empty = names.all(|name| name == NEW_HEADER || name == "lost+found");
        return if empty { Ok(None) } else { Err(Error::SpoolFormat(dir.into())) };
    }
    match fs::read_to_string(&path).at(&path)?.lines().collect::<Vec<_>>()[..] {
        [FORMAT, incarnation] => Ok(Some(incarnation.into())),
        _ => Err(Error::SpoolFormat(dir.into())),
    }
}

/// The slots are made last, so that a crash on the way leads here again.
fn begin_incarnation(dir: &Path, boot: &str) -> Result<String, Error> {
    let (slots, header) = (dir.join(SLOTS), dir.join(NEW_HEADER));
    if slots.exists() {
        fs::remove_dir_all(&slots).at(&slots)?;
    }
    let incarnation = format!("{boot}/{:016x}", random().at(dir)?);
    let mut file = File::create(&header).at(&header)?;
    writeln!(file, "{FORMAT}\n{incarnation}").and_then(|()| file.sync_all()).at(&header)?;
    fs::rename(&header, dir.join(HEADER)).at(&header)?;
    fs::create_dir(&slots).at(&slots)?;
    for dir in [dir, &slots] {
        fs::set_permissions(dir, Permissions::from_mode(PASSAGE)).at(dir)?;
    }
    Ok(incarnation)
}

fn random() -> io::Result<u64> {
    getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
}

pub fn slots(spool: &Path) -> Result<Vec<Slot>, Error> {
    let dir = spool.join(SLOTS);
    if !dir.try_exists().at(&dir)? {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(&dir).and_then(Iterator::collect::<io::Result<Vec<_>>>).at(&dir)?;
    let slot = |entry: fs::DirEntry| {
        Some(Slot { mark: Mark::parse(entry.file_name().to_str()?)?, dir: entry.path() })
    };
    Ok(entries.into_iter().filter_map(slot).collect())
}

/// Kills these supervisors and their jobs, and removes what those leave. Returns whether all ended in time.
pub fn clear_out(slots: &[Slot], patience: Duration) -> bool {
    let traces = || slots.iter().filter_map(|slot| slot.claim().ok()?.traces);
    // By cgroup first, since a frozen process does not die.
    traces().for_each(|traces| contain::kill(&traces));
    let marks: Vec<_> = slots.iter().map(Slot::mark).collect();
    processes::kill_marked(&marks, patience) && traces().all(|traces| contain::clear(&traces))
}

/// One supervisor's directory.
#[derive(Clone)]
pub struct Slot {
    dir: PathBuf,
    mark: Mark,
}

impl Slot {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// `None` if the supervisor is dead.
    pub fn connect(&self) -> Result<Option<tokio::net::UnixStream>, Error> {
        let socket = self.dir.join(SOCKET);
        let connect = || {
            let stream = UnixStream::connect(ShortPath::new(&socket)?)?;
            stream.set_nonblocking(true)?;
            tokio::net::UnixStream::from_std(stream)
        };
        match connect() {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) =>
            {
                Ok(None)
            }
            result => result.map(Some).at(&socket),
        }
    }

    /// What the supervisor last wrote. Only for one that is dead.
    pub fn claim(&self) -> Result<pb::Claim, Error> {
        let path = self.dir.join(CLAIM);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(pb::Claim::default()),
            Ok(bytes) if bytes.is_empty() => Ok(pb::Claim::default()),
            bytes => bytes.and_then(|bytes| frame::read(bytes.as_slice())).at(&path),
        }
    }

    pub fn remove(&self) {
        if let Err(error) = fs::remove_dir_all(&self.dir) {
            tracing::warn!("cannot remove {}: {error}", self.dir.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_agent_holds_a_spool_and_the_next_is_the_same_incarnation() {
        let dir = tempfile::tempdir().unwrap();
        let first = Spool::open(dir.path()).unwrap();
        first.new_slot().unwrap();
        assert!(matches!(Spool::open(dir.path()), Err(Error::InUse(_))));
        let incarnation = first.incarnation().to_owned();
        drop(first);
        let second = Spool::open(dir.path()).unwrap();
        assert_eq!((second.incarnation(), second.slots().unwrap().len()), (incarnation.as_str(), 1));
    }

    #[test]
    fn a_boot_or_lost_claims_make_a_new_incarnation() {
        let dir = tempfile::tempdir().unwrap();
        let before = Spool::open(dir.path()).unwrap().incarnation;
        fs::remove_dir(dir.path().join(SLOTS)).unwrap();
        assert_ne!(Spool::open(dir.path()).unwrap().incarnation, before);

        Spool::open(dir.path()).unwrap().new_slot().unwrap();
        fs::write(dir.path().join(HEADER), format!("{FORMAT}\nanother-boot/1\n")).unwrap();
        let spool = Spool::open(dir.path()).unwrap();
        assert_ne!(spool.incarnation(), "another-boot/1");
        assert!(spool.slots().unwrap().is_empty());
    }

    #[test]
    fn a_directory_of_anything_else_is_refused() {
        for (name, text) in [(HEADER, "berth spool 2\nx\n"), ("thesis.tex", "")] {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join(name), text).unwrap();
            assert!(matches!(Spool::open(dir.path()), Err(Error::SpoolFormat(_))));
        }
    }
}
