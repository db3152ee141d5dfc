//! The mark: a copy of the log's head outside sled, which cannot tell a torn tail from lost entries.
//!
//! It is written after each commit but not synced. After a power cut it may lag the log, which is
//! harmless; it can never be ahead of a log that is whole.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Head;
use crate::error::At;
use crate::{Error, Result, directory, frame};

/// One sector, so that an overwrite is never torn and never changes the file's size.
const MARK_BYTES: usize = 512;

pub(super) struct Mark {
    file: File,
    path: PathBuf,
    owner: String,
}

impl Mark {
    /// Opens the mark of the log at `log`, or makes one with an empty head if there is neither.
    pub(super) fn open(dir: &Path, log: &Path, owner: String) -> Result<(Self, Head)> {
        let path = dir.join("mark");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !log.exists() => {
                let bytes = encode(&owner, &Head::default())?;
                let mut staged = crate::snapshot::stage(dir)?;
                staged.write_all(&bytes).and_then(|()| staged.as_file().sync_all()).at(&path)?;
                staged.persist(&path).at(&path)?;
                directory::sync(dir)?;
                bytes
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(Error::damaged(dir.display(), "its mark is missing"));
            }
            read => read.at(&path)?,
        };
        let (found, head): (String, Head) = frame::open_value(&bytes, path.display())?;
        if found != owner {
            return Err(Error::Foreign { path: dir.to_owned(), found, wanted: owner });
        }
        let file = File::options().write(true).open(&path).at(&path)?;
        Ok((Self { file, path, owner }, head))
    }

    /// `head` must be durable in the log.
    pub(super) fn write(&self, head: &Head) -> Result<()> {
        self.file.write_all_at(&encode(&self.owner, head)?, 0).at(&self.path)
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.file.sync_data().at(&self.path)
    }
}

fn encode(owner: &str, head: &Head) -> Result<Vec<u8>> {
    let mut bytes = frame::seal_value(&(owner, head))?;
    bytes.resize(bytes.len().max(MARK_BYTES), 0);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_of_the_mark_and_the_head_are_frozen() {
        let head = Head {
            sequence: 9,
            vote: Some((2, 3, true)),
            purged: None,
            last: Some((2, 7)),
            committed: Some((1, 6)),
            joined: true,
        };
        let golden: &[&[u8]] = &[
            b"\x02\0\0\0\0\0\0\0me",
            b"\x09\0\0\0\0\0\0\0",
            b"\x01\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x01",
            b"\0",
            b"\x01\x02\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0",
            b"\x01\x01\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0",
            b"\x01",
        ];
        let bytes = encode("me", &head).unwrap();
        assert_eq!(bytes.len(), MARK_BYTES);
        assert_eq!(frame::open(&bytes[..], "mark").unwrap(), golden.concat());
        assert_eq!(frame::open_value::<Head>(&frame::seal(&golden[1..].concat()), "head").unwrap(), head);
    }
}
