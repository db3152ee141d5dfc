//! A backup file: a line that names it, a header, the state, the history, and a hash of all that.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use berth_proto as pb;
use berth_state::State;
use prost::Message;

use crate::error::At;
use crate::snapshot::format;
use crate::{Error, History, Published, Result, frame};

const TITLE: &[u8] = b"berth backup\n";

/// Hands over, piece by piece, a backup of exactly the entries up to `at`. Blocks.
pub fn write_backup<E: From<Error>>(
    at: &Published,
    history: &History,
    mut output: impl FnMut(Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    let mut hash = blake3::Hasher::new();
    let mut put = |piece: Vec<u8>| {
        hash.update(&piece);
        output(piece)
    };
    let header = pb::BackupHeader { last: Some(pb::LogId { term: at.term, index: at.index }) };
    put([TITLE, &frame::seal_as(pb::NEWEST_VERSION, &header.encode_to_vec())].concat())?;
    format::state_frames(&at.state).try_for_each(&mut put)?;
    history.flush_through(at.index)?;
    for page in history.export(0, at.index) {
        put(frame::seal(&page?.encode_to_vec()))?;
    }
    put(frame::seal(&[]))?;
    output(hash.finalize().as_bytes().into())
}

struct Hashed {
    file: BufReader<File>,
    hash: blake3::Hasher,
}

impl Read for Hashed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}

/// The rest of a backup file, after its state.
pub struct Backup {
    input: Hashed,
    path: PathBuf,
}

impl Backup {
    /// Reads as far as the history. Nothing is known to be whole until that has been read too.
    pub fn open(path: &Path) -> Result<(Published, Self)> {
        let file = BufReader::new(File::open(path).at(path)?);
        let (mut input, what) = (Hashed { file, hash: blake3::Hasher::new() }, path.display());
        let mut title = Vec::new();
        input.by_ref().take(TITLE.len() as u64).read_to_end(&mut title).at(path)?;
        if title != TITLE {
            return Err(Error::NotABackup(path.into()));
        }
        let header = pb::BackupHeader::decode(&frame::open(&mut input, &what)?[..]);
        let pb::LogId { term, index } =
            header.map_err(|error| Error::damaged(&what, error))?.last.unwrap_or_default();
        let state: State = format::read_state(&mut input, &what)?;
        Ok((Published { state, index, term, commands: 0 }, Self { input, path: path.into() }))
    }

    /// Visits the history, and then checks the whole file.
    pub fn read_history(mut self, mut visit: impl FnMut(pb::HistoryRows) -> Result<()>) -> Result<()> {
        let what = self.path.display();
        for page in format::blocks(&mut self.input, &what) {
            visit(
                pb::HistoryRows::decode(bytes::Bytes::from(page?))
                    .map_err(|error| Error::damaged(&what, error))?,
            )?;
        }
        let mut rest = Vec::new();
        self.input.file.take(blake3::OUT_LEN as u64 + 1).read_to_end(&mut rest).at(&self.path)?;
        if rest != self.input.hash.finalize().as_bytes() {
            return Err(Error::damaged(what, "its hash does not match"));
        }
        Ok(())
    }
}
