//! `berth config`.

use std::path::PathBuf;
use std::process::ExitCode;

use berth_slurm::config::{self, ConfigError};

use crate::slurm::{Error, print};

const COMMAND: &str = "berth";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a slurm.conf as berth's TOML, and list on stderr what that leaves out
    Import {
        /// The slurm.conf, with its gres.conf, cgroup.conf and job_submit.lua beside it
        file: PathBuf,
        /// Do without a setting that berth lacks: KEY, or KEY=WORD for one word of a list
        #[arg(long, value_name = "KEY", value_delimiter = ',')]
        waive: Vec<String>,
    },
}

pub fn run(Command::Import { file, waive }: Command) -> Result<ExitCode, Error> {
    let import = match config::import(&file, &waive) {
        Ok(import) => import,
        Err(errors) => return Ok(errors.iter().fold(ExitCode::FAILURE, |_, error| report(error))),
    };
    berth_controller::check_filter(&import.site).map_err(Error::new)?;
    for line in import.left_out {
        Error::note(line).report(COMMAND);
    }
    print(import.toml.trim_end())
}

fn report(error: &ConfigError) -> ExitCode {
    let advice = error.key().map(|key| format!("; --waive {key} leaves it out"));
    Error::new(format!("{error}{}", advice.unwrap_or_default())).report(COMMAND)
}
