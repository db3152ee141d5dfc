//! The small files of an identity's directory, which only their owner may read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::identity::IdentityError;

pub(crate) fn read(dir: &Path, name: &str) -> Result<String, IdentityError> {
    let path = dir.join(name);
    fs::read_to_string(&path).map_err(|cause| IdentityError::File { path, cause })
}

/// Replaces the file in one step, and durably.
pub fn write_private(dir: &Path, name: &str, content: impl AsRef<[u8]>) -> Result<(), IdentityError> {
    let (path, draft) = (dir.join(name), dir.join(format!(".{name}.new")));
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        // Never through whatever was left there, which may be a link.
        fs::remove_file(&draft).ok();
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(content.as_ref())?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(dir)?.sync_all()
    };
    write().map_err(|cause| IdentityError::File { path: path.clone(), cause })
}
