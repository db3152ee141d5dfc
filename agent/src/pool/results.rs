//! The results that the leader has not acknowledged, in one file that only the agent writes.
//!
//! Acknowledged results leave the file only when it is rewritten. Until then a restarted agent reports
//! them again, which changes nothing.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use berth_proto as pb;

use crate::error::{Error, PathContext};
use crate::frame;
use crate::launcher::Attempt;

/// The file is rewritten once this many of its entries, and most of them, are acknowledged.
const MIN_OBSOLETE: usize = 256;

pub struct Results {
    path: PathBuf,
    file: File,
    length: u64,
    kept: BTreeMap<Attempt, pb::Exit>,
    obsolete: usize,
}

impl Results {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let bytes = if path.try_exists().at(&path)? { fs::read(&path).at(&path)? } else { Vec::new() };
        let (mut rest, mut kept) = (bytes.as_slice(), BTreeMap::new());
        loop {
            match frame::read::<pb::Claim>(&mut rest) {
                Ok(claim) => kept.extend(claim.attempt.map(Attempt::from).zip(claim.exit)),
                // The result in a torn entry is still in its supervisor's slot.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                Err(error) => return Err(error).at(&path),
            }
        }
        let (file, length) = write(&path, &kept).at(&path)?;
        Ok(Self { path, file, length, kept, obsolete: 0 })
    }

    pub fn kept(&self) -> &BTreeMap<Attempt, pb::Exit> {
        &self.kept
    }

    pub fn keep(&mut self, attempt: Attempt, exit: &pb::Exit) -> Result<(), Error> {
        let entry = encode(attempt, exit);
        let written = self.file.write_all_at(&entry, self.length);
        written.or_else(|error| self.file.set_len(self.length).and(Err(error))).at(&self.path)?;
        self.length += entry.len() as u64;
        self.kept.insert(attempt, exit.clone());
        Ok(())
    }

    pub fn forget(&mut self, attempt: Attempt) -> Result<(), Error> {
        self.obsolete += usize::from(self.kept.remove(&attempt).is_some());
        if self.obsolete >= MIN_OBSOLETE.max(self.kept.len()) {
            self.obsolete = 0;
            (self.file, self.length) = write(&self.path, &self.kept).at(&self.path)?;
        }
        Ok(())
    }
}

fn encode(attempt: Attempt, exit: &pb::Exit) -> Vec<u8> {
    frame::encode(&pb::Claim {
        attempt: Some(attempt.into()),
        exit: Some(exit.clone()),
        ..Default::default()
    })
}

fn write(path: &Path, kept: &BTreeMap<Attempt, pb::Exit>) -> io::Result<(File, u64)> {
    let bytes: Vec<u8> = kept.iter().flat_map(|(&attempt, exit)| encode(attempt, exit)).collect();
    let new = path.with_extension("new");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
    file.write_all(&bytes)?;
    fs::rename(&new, path)?;
    Ok((file, bytes.len() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_outlasts_rewrites_and_a_torn_entry_in_a_file_that_stays_small() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("results");
        let attempt = |job| Attempt { job, number: 0, step: None };
        let exit = pb::Exit { code: 7, ..Default::default() };
        let mut results = Results::open(path.clone()).unwrap();
        results.keep(attempt(1), &exit).unwrap();
        for job in 2..2 + 4 * MIN_OBSOLETE as u64 {
            results.keep(attempt(job), &exit).unwrap();
            results.forget(attempt(job)).unwrap();
        }
        results.keep(attempt(2), &exit).unwrap();
        results.file.set_len(results.length - 1).unwrap();

        let mut results = Results::open(path.clone()).unwrap();
        assert_eq!(results.kept(), &BTreeMap::from([(attempt(1), exit.clone())]));
        results.keep(attempt(3), &exit).unwrap();
        assert_eq!(Results::open(path).unwrap().kept().len(), 2);
    }
}
