//! The snapshot file. A new one is written beside it, synced, and renamed over it, so whoever has the
//! old one open keeps a whole file.

pub(crate) mod format;

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use berth_state::State;
pub use format::Header;
use tempfile::NamedTempFile;

use crate::error::At;
use crate::{Error, Result, Space, directory, lock};

const STAGED_PREFIX: &str = "staged-";
/// A large file is synced as it grows: on ext4, one huge sync would hold up the log's small ones.
const SYNC_BYTES: usize = 4 << 20;
const RECEIVED: &str = "the snapshot from the leader";

/// A file that is deleted unless it gets its final name, at the latest when `dir` is next opened.
pub(crate) fn stage(dir: &Path) -> Result<NamedTempFile> {
    tempfile::Builder::new().prefix(STAGED_PREFIX).tempfile_in(dir).at(dir)
}

/// The snapshots of one data directory. Every call blocks.
#[derive(Clone)]
pub struct Snapshots {
    dir: Arc<Path>,
    space: Space,
    /// Held while the file is replaced. False once the directory is closed.
    open: Arc<Mutex<bool>>,
}

impl Snapshots {
    pub(crate) fn open(dir: &Path, space: Space) -> Result<Self> {
        for entry in fs::read_dir(dir).at(dir)? {
            let entry = entry.at(dir)?;
            if entry.file_name().as_encoded_bytes().starts_with(STAGED_PREFIX.as_bytes()) {
                fs::remove_file(entry.path()).at(&entry.path())?;
            }
        }
        Ok(Self { dir: dir.into(), space, open: Arc::new(Mutex::new(true)) })
    }

    pub(crate) fn close(&self) {
        *lock(&self.open) = false;
    }

    fn path(&self) -> PathBuf {
        self.dir.join("snapshot")
    }

    /// The current snapshot, open at its start.
    pub(crate) fn current(&self) -> Result<Option<(Header, File)>> {
        let mut file = match File::open(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.at(&self.path())?,
        };
        Ok(Some((self.header(&mut file)?, file)))
    }

    /// Reads the header of an open snapshot, and leaves the file at its start.
    pub fn header(&self, file: &mut File) -> Result<Header> {
        let header = format::read_header(&mut *file, self.path().display())?;
        file.rewind().at(&self.path())?;
        Ok(header)
    }

    pub(crate) fn load(&self, file: &mut File) -> Result<(Header, State)> {
        let header = format::read_header(&mut *file, self.path().display())?;
        let state = format::read_state(&mut *file, self.path().display())?;
        file.rewind().at(&self.path())?;
        Ok((header, state))
    }

    /// The size of the current snapshot.
    pub fn bytes(&self) -> u64 {
        fs::metadata(self.path()).map_or(0, |metadata| metadata.len())
    }

    pub(crate) fn save(&self, header: &Header, state: &State) -> Result<File> {
        let mut draft = self.draft()?;
        format::write(header, state, |bytes| draft.write(bytes))?;
        self.make_current(header, draft)
    }

    /// Makes a copy of another replica's snapshot the current one.
    pub(crate) fn adopt(&self, header: &Header, file: &File) -> Result<()> {
        let mut draft = self.draft()?;
        Self::chunks(file).try_for_each(|chunk| draft.write(&chunk?))?;
        self.make_current(header, draft).map(drop)
    }

    /// The rest of a file, in pieces that suit a message.
    pub fn chunks(file: &File) -> impl Iterator<Item = Result<Vec<u8>>> {
        std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            let read = file.take(1 << 20).read_to_end(&mut chunk).at(Path::new("snapshot"));
            read.map(|bytes| (bytes > 0).then_some(chunk)).transpose()
        })
    }

    /// An empty file in which to write or receive a snapshot.
    pub fn draft(&self) -> Result<Draft> {
        Ok(Draft { file: stage(&self.dir)?, unsynced: 0, space: self.space.clone() })
    }

    fn make_current(&self, header: &Header, draft: Draft) -> Result<File> {
        let path = self.path();
        draft.file.as_file().sync_all().at(&path)?;
        let file = draft.file.reopen().at(&path)?;
        let open = lock(&self.open);
        if !*open {
            return Err(Error::Halted("the data directory is closed".to_owned()));
        }
        // A snapshot from the leader may have overtaken one that was being built here.
        if self.current()?.is_none_or(|(current, _)| current.meta.last_log_id <= header.meta.last_log_id) {
            draft.file.persist(&path).at(&path)?;
            directory::sync(&self.dir)?;
        }
        Ok(file)
    }
}

/// A snapshot that is being written.
pub struct Draft {
    file: NamedTempFile,
    unsynced: usize,
    space: Space,
}

impl Draft {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.space.wait_for(bytes.len() as u64)?;
        self.file.write_all(bytes).at(self.file.path())?;
        self.unsynced += bytes.len();
        if self.unsynced >= SYNC_BYTES {
            self.unsynced = 0;
            self.file.as_file().sync_data().at(self.file.path())?;
        }
        Ok(())
    }

    /// Checks a received snapshot whole, so that a bad one fails its transfer and not this replica.
    pub fn check(self) -> Result<(Header, File)> {
        let mut file = self.file.reopen().at(self.file.path())?;
        let header = format::read_header(&file, RECEIVED)?;
        format::blocks(&file, RECEIVED).try_for_each(|block| block.map(drop))?;
        file.rewind().at(self.file.path())?;
        Ok((header, file))
    }
}
