//! A job's own `/tmp` and `/dev/shm`: directories that each of its processes mounts over the node's.

use std::ffi::{CString, OsStr};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use berth_proto as pb;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::unistd::geteuid;

const SHM: &str = "/dev/shm";
/// Holds every job's directory, so that no user can make one first.
const PARENT: &str = "berth-jobs";
const INNER: &str = "files";

/// A directory, and where it is mounted.
pub type Bind = (CString, CString);

/// The job's directory for each, with the place that it stands in for.
pub fn homes(bounds: &pb::Confinement) -> Vec<(PathBuf, &'static Path)> {
    let all = [(SHM, SHM), (bounds.private_tmp.as_str(), "/tmp")];
    let wanted = all.into_iter().filter(|_| !bounds.private_tmp.is_empty());
    wanted.map(|(base, place)| (Path::new(base).join(PARENT).join(&bounds.job), Path::new(place))).collect()
}

/// Makes what an earlier step has not. Returns the mounts, in order.
pub fn make(bounds: &pb::Confinement) -> io::Result<Vec<Bind>> {
    let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let (mut kept, mut covers) = (Vec::new(), Vec::new());
    for (home, place) in homes(bounds) {
        let inner = home.join(INNER);
        home.parent().map_or(Ok(()), |parent| claim(parent).map_err(|error| named(parent, error)))?;
        make_dir(&home, 0o700)?;
        make_dir(&inner, 0o1777)?;
        for dir in bounds.kept_dirs.iter().map(|dir| Path::new(OsStr::from_bytes(dir))) {
            let Some(below) = dir.strip_prefix(place).ok().filter(|_| dir != place) else { continue };
            let mut target = inner.clone();
            for part in below {
                target.push(part);
                make_dir(&target, 0o755)?;
            }
            kept.push((text(dir)?, text(&target)?));
        }
        covers.push((text(&inner)?, text(place)?));
    }
    // The job's /tmp may itself be kept in /dev/shm.
    if Path::new(&bounds.private_tmp).starts_with(SHM) {
        covers.reverse();
    }
    kept.extend(covers);
    Ok(kept)
}

fn named(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn is_ours(path: &Path) -> bool {
    let is_closed = |found: fs::Metadata| {
        found.is_dir() && found.mode() & 0o077 == 0 && found.uid() == geteuid().as_raw()
    };
    fs::symlink_metadata(path).is_ok_and(is_closed)
}

/// Makes a directory that is closed to others, where anyone may write. Whatever has its name is moved aside.
fn claim(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    let Some(base) = path.parent().filter(|_| !is_ours(path)) else { return Ok(()) };
    fs::create_dir_all(base)?;
    match builder.mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && !is_ours(path) => {}
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => return Ok(()),
    }
    let aside = path.with_extension(format!("{:x}", getrandom::u64().map_err(io::Error::other)?));
    builder.create(&aside)?;
    // In one move, which leaves no moment to take the name again.
    let swap = || renameat2(AT_FDCWD, &aside, AT_FDCWD, path, RenameFlags::RENAME_EXCHANGE);
    let mut result = swap();
    if result == Err(Errno::ENOENT) {
        result = renameat2(AT_FDCWD, &aside, AT_FDCWD, path, RenameFlags::empty());
    } else if result.is_ok() && is_ours(&aside) {
        // Another supervisor was first.
        result = swap();
    }
    if is_ours(&aside) {
        fs::remove_dir(&aside).ok();
    }
    Ok(result?)
}

/// A job may write where some of these lie, so one that is there already is trusted only if root made it.
fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    let made = match fs::DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(mode)),
        Err(_) if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir() && found.uid() == 0) => Ok(()),
        Err(error) => Err(error),
    };
    made.map_err(|error| named(path, error))
}

/// Follows no link, whatever the job has left or still does there.
pub fn remove(home: &Path) -> io::Result<()> {
    match home.parent().filter(|parent| is_ours(parent)).map(|_| flatten_away(home)) {
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
            Err(io::Error::new(error.kind(), format!("cannot remove {}: {error}", home.display())))
        }
        _ => Ok(()),
    }
}

/// Moves each directory up into `home` before it looks inside. Nobody else can swap it for a link there, and
/// no depth runs out of stack, descriptors or length of path.
fn flatten_away(home: &Path) -> io::Result<()> {
    let is_directory = |path: &Path| match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => Ok(true),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(false),
    };
    let mut pending = fs::read_dir(home)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let mut free = (0_u64..).map(|number| home.join(number.to_string())).filter(|path| !path.exists());
    while let Some(dir) = pending.pop() {
        if !is_directory(&dir)? {
            continue;
        }
        for entry in fs::read_dir(&dir)? {
            let path = entry?.path();
            if is_directory(&path)? && fs::remove_dir(&path).is_err() {
                let above = free.next().unwrap_or_default();
                fs::rename(path, &above)?;
                pending.push(above);
            }
        }
        fs::remove_dir(dir)?;
    }
    fs::remove_dir(home)
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::os::unix::fs::symlink;

    use nix::fcntl::{OFlag, openat};
    use nix::sys::stat::{Mode, mkdirat};

    use super::*;

    #[test]
    fn whatever_has_the_parents_name_is_moved_aside() {
        let squatters: [fn(&Path) -> io::Result<()>; 3] = [
            |path| fs::write(path, ""),
            |path| symlink(".", path),
            |path| make_dir(path, 0o777).and_then(|()| fs::write(path.join("file"), "")),
        ];
        for squat in squatters {
            let base = tempfile::tempdir().unwrap();
            let parent = base.path().join(PARENT);
            squat(&parent).unwrap();
            claim(&parent).and_then(|()| claim(&parent)).unwrap();
            assert!(is_ours(&parent));
            assert_eq!([&parent, base.path()].map(|dir| fs::read_dir(dir).unwrap().count()), [0, 2]);
        }
    }

    #[test]
    fn a_tree_of_any_depth_goes_and_what_it_links_to_stays() {
        let base = tempfile::tempdir().unwrap();
        let (parent, kept) = (base.path().join(PARENT), base.path().join("kept"));
        let home = parent.join("job");
        claim(&parent).and_then(|()| fs::create_dir(&home)).and_then(|()| fs::write(&kept, "")).unwrap();
        let mut dir = OwnedFd::from(fs::File::open(&home).unwrap());
        for _ in 0..5_000 {
            mkdirat(&dir, "0", Mode::S_IRWXU).unwrap();
            dir = openat(&dir, "0", OFlag::O_DIRECTORY, Mode::empty()).unwrap();
        }
        nix::unistd::symlinkat(base.path(), dir, "link").unwrap();
        let small_stack = std::thread::Builder::new().stack_size(128 << 10);
        small_stack.spawn(move || remove(&home)).unwrap().join().unwrap().unwrap();
        assert_eq!((fs::read_dir(parent).unwrap().count(), kept.exists()), (0, true));
    }
}
