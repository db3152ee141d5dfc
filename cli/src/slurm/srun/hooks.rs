//! `--prolog` and `--epilog`: programs that `srun` runs on its own host, with the step's command as arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use berth_slurm::env;

use crate::slurm::Error;

/// Does nothing if `program` is empty. `variables` describe the job, where `srun`'s own do not.
pub async fn run(what: &str, program: &[u8], command: &[OsString], variables: &[u8]) -> Result<(), Error> {
    if program.is_empty() {
        return Ok(());
    }
    let program = OsStr::from_bytes(program);
    let mut hook = Command::new(program);
    hook.args(command).envs(env::entries(variables).filter_map(env::split));
    let failed = |cause: &dyn std::fmt::Display| {
        Error::new(format!("srun {what} failed ({}: {cause})", program.display()))
    };
    // The allocation's streams are served meanwhile.
    let status = tokio::task::spawn_blocking(move || hook.status()).await.map_err(|error| failed(&error))?;
    let status = status.map_err(|error| failed(&error))?;
    status.success().then_some(()).ok_or_else(|| failed(&status))
}
