//! berth's own commands.

use std::process::ExitCode;

use clap::Parser;

/// A batch scheduler for HPC clusters.
#[derive(Parser)]
#[command(name = "berth", version, arg_required_else_help = true)]
struct Arguments {}

pub fn main() -> ExitCode {
    Arguments::parse();
    ExitCode::SUCCESS
}
