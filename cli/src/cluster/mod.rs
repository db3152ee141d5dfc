//! berth's own commands: the daemons, and a whole cluster on this machine.

mod backup;
mod backup_restore;
mod config;
mod config_follow;
mod create;
mod daemon;
mod demo;
mod doctor;
mod down;
mod error;
mod generate;
mod http;
mod interrupt;
mod layout;
mod pid_file;
mod settings;
mod site;
mod start;
mod status;
mod troubles;
mod up;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use self::layout::Layout;
use crate::{explain, slurm};

/// A batch scheduler for HPC clusters.
#[derive(Parser)]
#[command(name = "berth", version, after_help = slurm_commands_help())]
enum Command {
    #[command(flatten)]
    Explain(explain::Command),
    /// Print each change of a job as it happens
    Watch(crate::watch::Watch),
    /// Wait for jobs to end, and exit with the highest of their statuses
    Wait(crate::watch::Wait),
    /// Check this host and its cluster, and say what to do about each fault
    Doctor,
    /// Print a link that signs you in to the dashboard
    Dashboard(crate::dashboard::Arguments),
    /// Manage tokens for the HTTP API and the dashboard
    #[command(subcommand)]
    Token(crate::token::Command),
    /// Start a throwaway cluster, run jobs, kill the leader, and check that each job ran once
    Demo,
    /// Start a cluster on this machine, or whatever of it is not running
    Up(up::Arguments),
    /// Stop a cluster that `up` started, and its jobs; keep its state
    Down {
        #[arg(long, help = layout::DIR_HELP)]
        dir: Option<PathBuf>,
    },
    /// Run a controller
    Controller {
        /// The controller's settings
        #[arg(long, value_name = "FILE", default_value = "/etc/berth/controller.toml")]
        config: PathBuf,
    },
    /// Run the agent of a compute node or login host
    Agent {
        /// The agent's settings
        #[arg(long, value_name = "FILE", default_value = "/etc/berth/agent.toml")]
        config: PathBuf,
    },
    /// Make a site of many hosts, change its members, and inspect them
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Check, compare, apply and show the configuration
    #[command(subcommand)]
    Config(config::Command),
    /// List administrative commands, and actions on other users' jobs; for operators
    Audit(crate::audit::Arguments),
    /// Replay a recorded workload through the scheduler, to try a policy
    Simulate(crate::simulate::Arguments),
    /// Write manual pages, and completions for bash, zsh and fish
    Generate {
        /// Where to, such as /usr/local/share or ~/.local/share
        dir: PathBuf,
    },
}

#[derive(Subcommand)]
enum ClusterCommand {
    #[command(flatten)]
    Site(site::Command),
    /// Write a consistent copy of the jobs, the history and the configuration to a file
    Backup(backup::Arguments),
    /// Make a new cluster from a backup, with this host as its first controller
    Restore(backup_restore::Restore),
    /// After the loss of a majority, make one surviving controller the cluster's only one
    Recover(backup_restore::Recover),
    /// Show each controller's role and progress; needs no quorum
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check that every controller holds the same state and history; needs no quorum
    Verify {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

fn slurm_commands_help() -> String {
    let names: Vec<_> = crate::SLURM_COMMANDS.iter().map(|&(name, _)| name).collect();
    format!("Slurm's commands, as `berth NAME` or through a link of that name:\n  {}", names.join(", "))
}

pub fn main() -> ExitCode {
    let result = match Command::try_parse() {
        Ok(Command::Explain(command)) => explain::run(command),
        Ok(Command::Watch(arguments)) => return slurm::finish("berth", crate::watch::watch(arguments)),
        Ok(Command::Wait(arguments)) => return slurm::finish("berth", crate::watch::wait(arguments)),
        Ok(Command::Token(command)) => return slurm::finish("berth", crate::token::run(command)),
        Ok(Command::Dashboard(arguments)) => {
            return slurm::finish("berth", crate::dashboard::run(&arguments));
        }
        Ok(Command::Doctor) => return slurm::finish("berth", doctor::run()),
        Ok(Command::Generate { dir }) => generate::run(&dir),
        Ok(Command::Demo) => demo::run(),
        Ok(Command::Up(arguments)) => up::run(arguments),
        Ok(Command::Down { dir }) => Layout::new(dir).and_then(|layout| down::run(&layout)),
        Ok(Command::Controller { config }) => daemon::controller(&config),
        Ok(Command::Agent { config }) => daemon::agent(&config),
        Ok(Command::Cluster(ClusterCommand::Status { json })) => status::run(json),
        Ok(Command::Cluster(ClusterCommand::Backup(arguments))) => backup::run(arguments),
        Ok(Command::Cluster(ClusterCommand::Site(command))) => site::run(command),
        Ok(Command::Cluster(ClusterCommand::Verify { json })) => verify::run(json),
        Ok(Command::Cluster(ClusterCommand::Restore(arguments))) => backup_restore::restore(arguments),
        Ok(Command::Cluster(ClusterCommand::Recover(arguments))) => backup_restore::recover(arguments),
        Ok(Command::Config(command)) => return slurm::finish("berth", config::run(command)),
        Ok(Command::Audit(arguments)) => return slurm::finish("berth", crate::audit::run(arguments)),
        Ok(Command::Simulate(arguments)) => return slurm::finish("berth", crate::simulate::run(&arguments)),
        Err(error) => return misuse(&error),
    };
    slurm::finish("berth", result.map(|()| ExitCode::SUCCESS).map_err(slurm::Error::new))
}

/// Prints help if that was asked for, and else clap's first paragraph as one line.
fn misuse(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.render().to_string();
    let cause: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    slurm::Error::new(cause.join(" ").trim_start_matches("error: ")).with_code(2).report("berth")
}
