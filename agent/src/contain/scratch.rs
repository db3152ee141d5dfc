//! A job's own `/tmp` and `/dev/shm`: directories that each of its processes mounts over the node's.

use std::ffi::{CString, OsStr};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use berth_proto as pb;

const SHM: &str = "/dev/shm";
const INNER: &str = "files";

/// A directory, and where it is mounted.
pub type Bind = (CString, CString);

/// The job's directory for each, with the place that it stands in for.
pub fn homes(bounds: &pb::Confinement) -> Vec<(PathBuf, &'static Path)> {
    let all = [(SHM, SHM), (bounds.private_tmp.as_str(), "/tmp")];
    let wanted = all.into_iter().filter(|_| !bounds.private_tmp.is_empty());
    wanted.map(|(base, place)| (Path::new(base).join(&bounds.job), Path::new(place))).collect()
}

/// Makes what an earlier step has not. Returns the mounts, in order.
pub fn make(bounds: &pb::Confinement) -> io::Result<Vec<Bind>> {
    let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let (mut kept, mut covers) = (Vec::new(), Vec::new());
    for (home, place) in homes(bounds) {
        let inner = home.join(INNER);
        home.parent().map(fs::create_dir_all);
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

/// These lie where anyone may write, so one that is there already is trusted only if root made it.
fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    let made = match fs::DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(mode)),
        Err(_) if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir() && found.uid() == 0) => Ok(()),
        Err(error) => Err(error),
    };
    made.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Follows no link, whatever the job has left or still does there.
pub fn remove(home: &Path) -> io::Result<()> {
    match fs::remove_dir_all(home) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(io::Error::new(error.kind(), format!("cannot remove {}: {error}", home.display())))
        }
        _ => Ok(()),
    }
}
