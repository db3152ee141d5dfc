//! `berth cluster backup`.

use std::fs::File;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use berth_client::Local;
use berth_proto::{self as pb, query_request::Table};
use berth_state::{Phase, State};
use berth_storage::Backup;

use super::config::counted;
use super::error::{At, Error, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to make. It must not exist
    file: PathBuf,
    /// Only check that FILE is a whole backup, and describe it
    #[arg(long)]
    check: bool,
}

pub fn run(Arguments { file, check }: Arguments) -> Result<()> {
    let summary = if check { verify(&file)? } else { take(&file)? };
    Ok(writeln!(io::stdout(), "{summary}")?)
}

/// The file gets its name only once it has been read back whole, and is on the disk.
fn take(path: &Path) -> Result<String> {
    if path.symlink_metadata().is_ok() {
        return Err(Error::unusable(path, "exists, and a backup overwrites nothing"));
    }
    let dir = std::path::absolute(path).at(path)?.with_file_name("");
    // Only its owner can read it: it holds every job's script and environment.
    let mut draft = tempfile::Builder::new().prefix(".berth-backup.").tempfile_in(&dir).at(path)?;
    let query = pb::QueryRequest { table: Some(Table::Backup(pb::BackupTable {})), ..Default::default() };
    let mut written = Ok(());
    Local::connect()?.query(query, |rows| {
        written = draft.write_all(&rows.backup);
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    written.and_then(|()| draft.as_file().sync_all()).at(path)?;
    let summary = verify(draft.path())?;
    draft.persist_noclobber(path).at(path)?;
    File::open(&dir).and_then(|dir| dir.sync_all()).at(&dir)?;
    Ok(summary)
}

fn verify(path: &Path) -> Result<String> {
    let ((at, backup), mut rows) = (Backup::open(path)?, 0);
    backup.read_history(|page| {
        rows += page.rows.len() as u64;
        Ok(())
    })?;
    Ok(format!("A whole backup of {}, and {} of history.", describe(&at.state), counted(rows, "row")))
}

pub fn describe(state: &State) -> String {
    let unfinished = state.jobs().filter(|job| job.phase() != Phase::Ended).map(|job| job.count()).sum();
    let time = jiff::Timestamp::from_second(state.time().seconds()).unwrap_or_default();
    format!("{} at {time}, with {}", state.site().name(), counted(unfinished, "unfinished job"))
}
