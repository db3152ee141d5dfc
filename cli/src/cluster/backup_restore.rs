//! `berth cluster restore` and `berth cluster recover`: a cluster of one controller, from what is left.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use berth_client::{Authority, Identity, write_private};
use berth_slurm::config::MAX_FIRST_JOB_ID;
use berth_slurm::values::format_job_ref;
use berth_state::JobId;
use berth_storage::{Backup, Heir, Reborn, Storage, StorageOptions};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::unistd::geteuid;
use tokio::runtime::Builder;

use super::backup::describe;
use super::error::{At, Error, Result};
use super::settings::{self, ControllerSettings};
use super::site::init::{self, Founding};

/// Beside the data directory.
const HELD_JOBS: &str = "held-jobs";

#[derive(clap::Args)]
struct Numbering {
    /// The first new job's id, above all that were ever issued [default and least: skip 10,000,000]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u64).range(1..=MAX_FIRST_JOB_ID))]
    first_job_id: Option<u64>,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file that `berth cluster backup` wrote
    file: PathBuf,
    #[command(flatten)]
    founding: Founding,
    #[command(flatten)]
    numbering: Numbering,
}

#[derive(clap::Args)]
pub struct Recover {
    /// The settings of the controller that survives, which must be stopped
    #[arg(long, value_name = "FILE", default_value = "/etc/berth/controller.toml")]
    config: PathBuf,
    /// Do it. Without this, only say how far this controller's log goes
    #[arg(long)]
    others_are_lost: bool,
    #[command(flatten)]
    numbering: Numbering,
}

fn options(dir: PathBuf, id: u64, identity: &Identity) -> StorageOptions {
    StorageOptions { dir, owner: berth_raft::owner(id, identity), snapshot_entries: None }
}

fn finish(work: impl Future<Output = berth_storage::Result<Reborn>>) -> Result<Reborn> {
    Ok(Builder::new_current_thread().enable_all().build()?.block_on(work)?)
}

/// Lists the jobs that have been held beside `state_dir`, and returns what the operator must know.
fn account_for(Reborn { state, held }: &Reborn, state_dir: &Path) -> Result<String> {
    let home = state_dir.parent().unwrap_or(state_dir);
    write_private(home, HELD_JOBS, held.iter().map(|job| format_job_ref(job) + "\n").collect::<String>())?;
    Ok(format!(
        "This is {}.\nThe first new job id is {}.\nAny unfinished job may have run since, so \
         all are held. Those that were not held before are listed in\n{}, for `xargs scontrol release`.",
        describe(state),
        state.last_job_id().0 + 1,
        home.join(HELD_JOBS).display()
    ))
}

pub fn restore(Restore { file, founding, numbering }: Restore) -> Result<()> {
    let (at, backup) = Backup::open(&file)?;
    let site = berth_state::as_configured(at.state.site().into());
    let creator = founding.controller.user.as_ref().map_or_else(geteuid, |user| user.uid);
    let mut news = String::new();
    let homes = init::found(&founding, &site, |home, identity, address| {
        let heir = Heir {
            options: options(home.state(), init::FIRST, identity),
            id: init::FIRST,
            address: address.into(),
            first_job_id: numbering.first_job_id.map(JobId),
        };
        news = account_for(&finish(heir.restore(at, backup, creator.as_raw()))?, &home.state())?;
        Ok(())
    })?;
    init::announce(
        &format!("{news}\nThis host is controller 1 of a new cluster, which every other host must join."),
        &homes,
    )
}

pub fn recover(Recover { config, others_are_lost, numbering }: Recover) -> Result<()> {
    let first_job_id = numbering.first_job_id.map(JobId);
    if first_job_id.is_some() && !others_are_lost {
        return Err(Error::Refused("--first-job-id needs --others-are-lost".into()));
    }
    let settings: ControllerSettings = settings::read(&config)?;
    let base = std::path::absolute(&config).at(&config)?.with_file_name("");
    let (id, identity) = (settings.id, Identity::load(&base.join(&settings.identity))?);
    let address = settings.own_address(&config)?.clone();
    let dir = base.join(&settings.state);
    let dir = dir.canonicalize().at(&dir)?;
    if dir.metadata().at(&dir)?.uid() != geteuid().as_raw() {
        return Err(Error::unusable(&dir, "belongs to another user: run this as the controller's"));
    }
    if !Authority::is_in(&base.join(&settings.identity)) {
        let text =
            "this controller lacks the authority's key, so no host could join or renew through it alone";
        crate::slurm::Error::note(text).report("berth");
    }
    let survivor = Storage::open(options(dir.clone(), id, &identity))?;
    let outcome = if others_are_lost {
        replace(&survivor, &dir, |new| Heir {
            options: options(new, id, &identity),
            id,
            address,
            first_job_id,
        })
    } else {
        let (term, index) = survivor.log.last_position();
        Ok(format!(
            "The log of controller {id} ends in term {term}, at entry {index}. Nothing was changed.\nOn the survivor \
             with the highest term, and then entry, run this again with --others-are-lost."
        ))
    };
    survivor.close();
    Ok(writeln!(io::stdout(), "{}", outcome?)?)
}

/// The new directory is made beside the old one, and the two change places in one step.
fn replace(survivor: &Storage, dir: &Path, heir: impl FnOnce(PathBuf) -> Heir) -> Result<String> {
    let beside =
        (1..).map(|n| dir.with_added_extension(format!("before-recovery-{n}"))).find(|path| !path.exists());
    let beside = beside.unwrap_or_default();
    let swapped = finish(heir(beside.clone()).recover(survivor)).and_then(|reborn| {
        let news = account_for(&reborn, dir)?;
        renameat2(AT_FDCWD, &beside, AT_FDCWD, dir, RenameFlags::RENAME_EXCHANGE).at(dir)?;
        Ok(news)
    });
    let news = swapped.inspect_err(|_| drop(fs::remove_dir_all(&beside)))?;
    File::open(dir.with_file_name("")).and_then(|parent| parent.sync_all()).at(dir)?;
    Ok(format!(
        "{news}\nRunning jobs go on. The old data is in {}.\nStart this controller, which is now the only one, and add others.",
        beside.display()
    ))
}
