//! `berth config`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_client::Local;
use berth_proto::{self as pb, query_request::Table};
use berth_slurm::config::{self, ConfigError};
use berth_slurm::text::printable;

use super::settings;
use crate::slurm::{Error, print};

const COMMAND: &str = "berth";
const FILE_HELP: &str = "berth's TOML or a slurm.conf";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a configuration whole, without a cluster
    Check {
        #[arg(help = FILE_HELP)]
        file: PathBuf,
    },
    /// Show what applying a configuration would change
    Diff {
        #[arg(help = FILE_HELP)]
        file: PathBuf,
    },
    /// Put a configuration in force, whole or not at all
    Apply {
        #[arg(help = FILE_HELP)]
        file: PathBuf,
    },
    /// Print the configuration in force, as TOML
    Show,
    /// Print a slurm.conf as berth's TOML, and list on stderr what that leaves out
    Import {
        /// The slurm.conf, with its gres.conf, cgroup.conf and job_submit.lua beside it
        file: PathBuf,
        /// Do without a setting that berth lacks: KEY, or KEY=WORD for one word of a list
        #[arg(long, value_name = "KEY", value_delimiter = ',')]
        waive: Vec<String>,
    },
}

pub fn run(command: Command) -> Result<ExitCode, Error> {
    crate::end_quietly_on_closed_pipe();
    let read = |file: &Path| settings::read_site(file).map_err(Error::new);
    let connect = || Local::connect().map_err(Error::new);
    match command {
        Command::Check { file } => {
            let pb::Site { name, nodes, partitions, .. } = read(&file)?;
            let (nodes, partitions) =
                (counted(nodes.len() as u64, "node"), counted(partitions.len() as u64, "partition"));
            print(format!("The configuration of {name} is valid: {nodes} in {partitions}."))
        }
        Command::Diff { file } => diff(read(&file)?, &connect()?),
        Command::Apply { file } => apply(read(&file)?, &connect()?),
        Command::Show => show(&connect()?),
        Command::Import { file, waive } => import(&file, &waive),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The configuration in force, and what `proposed` would do.
pub fn ask(cluster: &Local, proposed: Option<pb::Site>) -> Result<pb::Configuration, berth_client::Error> {
    let table = Some(Table::Configuration(pb::ConfigurationTable { proposed }.into()));
    let mut answer = None;
    cluster.query(pb::QueryRequest { table, ..Default::default() }, |rows| {
        answer = answer.take().or(rows.configuration);
        ControlFlow::Continue(())
    })?;
    answer.map(|answer| *answer).ok_or_else(|| berth_client::Error::Unreachable("the answer is empty".into()))
}

fn print_lines(lines: &[String]) -> Result<ExitCode, Error> {
    lines.iter().try_fold(ExitCode::SUCCESS, |_, line| print(printable(line)))
}

fn diff(wanted: pb::Site, cluster: &Local) -> Result<ExitCode, Error> {
    let pb::Configuration { site, obstacle, held } =
        ask(cluster, Some(wanted.clone())).map_err(Error::new)?;
    print_lines(&config::diff(&site.unwrap_or_default(), &wanted))?;
    match obstacle {
        Some(refusal) => Err(Error::new(format!("this would be refused: {}", refusal.detail))),
        None if held > 0 => {
            print(format!("This would hold {} that could no longer run.", counted(held, "pending job")))
        }
        None => Ok(ExitCode::SUCCESS),
    }
}

fn apply(wanted: pb::Site, cluster: &Local) -> Result<ExitCode, Error> {
    let lines = config::diff(&ask(cluster, None).map_err(Error::new)?.site.unwrap_or_default(), &wanted);
    if lines.is_empty() {
        return print("That configuration is in force already.");
    }
    let change = pb::Change { kind: Some(pb::change::Kind::Reconfigure(wanted.into())) };
    let reply = cluster.write(pb::write_request::Kind::Change(change)).map_err(|error| match error {
        berth_client::Error::OutcomeUnknown(cause) => {
            Error::new(format!("the outcome is unknown, and `berth config diff` will tell: {cause}"))
        }
        other => Error::new(other),
    })?;
    if let Some(refusal) = reply.refusals.first() {
        return Err(Error::new(format!("nothing was changed: {}", refusal.detail)));
    }
    print_lines(&lines)?;
    if reply.held > 0 {
        print(format!("Held {} that could no longer run.", counted(reply.held, "pending job")))?;
    }
    print("The configuration is in force.")
}

fn show(cluster: &Local) -> Result<ExitCode, Error> {
    let (toml, is_exact) = config::to_toml(&ask(cluster, None).map_err(Error::new)?.site.unwrap_or_default());
    if !is_exact {
        Error::note("this TOML does not say all that is in force: `berth config diff` shows the rest")
            .report(COMMAND);
    }
    print(toml.trim_end())
}

fn import(file: &Path, waive: &[String]) -> Result<ExitCode, Error> {
    let import = match config::import(file, waive) {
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
