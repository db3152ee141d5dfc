//! What each of Slurm's commands says of itself, for completions and manual pages.

use berth_slurm::getopt::{Opt, Takes};
use berth_slurm::options::{Effect, JobOption, table};

use super::submission::{self, Usage};
use super::syntax::{Handling, Syntax};

pub struct Description {
    pub command: &'static str,
    /// As `--help` prints it: a line of usage, a sentence on what the command does, and then anything.
    pub help: String,
    /// Those that have an effect.
    pub options: Vec<Opt<()>>,
    /// Long names, each with the reason.
    pub refused: Vec<(&'static str, &'static str)>,
}

pub fn all() -> Vec<Description> {
    vec![
        of_syntax(&super::sacct::SYNTAX),
        of_syntax(&super::sacctmgr::SYNTAX),
        of_job_options("salloc", table::salloc(), &super::salloc::USAGE),
        of_job_options("sbatch", table::sbatch(), &super::sbatch::USAGE),
        of_syntax(&super::scancel::SYNTAX),
        of_syntax(&super::scontrol::SYNTAX),
        of_syntax(&super::sdiag::SYNTAX),
        of_syntax(&super::seff::SYNTAX),
        of_syntax(&super::sinfo::SYNTAX),
        of_syntax(&super::sprio::SYNTAX),
        of_syntax(&super::squeue::SYNTAX),
        of_syntax(&super::sreport::SYNTAX),
        of_job_options("srun", table::srun(), &super::srun::USAGE),
        of_syntax(&super::sshare::SYNTAX),
        of_syntax(&super::sstat::SYNTAX),
    ]
}

fn of_syntax<F>(syntax: &Syntax<F>) -> Description {
    let mut description = Description::new(syntax.command, syntax.help.into());
    for opt in syntax.options {
        match opt.id {
            Handling::Harmless => {}
            Handling::Refused(why) => description.refused.push((opt.long, why)),
            _ => description.offer(opt),
        }
    }
    description
}

fn of_job_options(
    command: &'static str,
    table: impl Iterator<Item = &'static JobOption> + Clone,
    usage: &Usage,
) -> Description {
    let mut description = Description::new(command, submission::help(table.clone(), usage));
    for opt in table {
        match opt.id.effect {
            Effect::Harmless => {}
            Effect::Refused { .. } => description.refused.push((opt.long, opt.id.about)),
            Effect::Sets(_) => description.offer(opt),
        }
    }
    description
}

impl Description {
    fn new(command: &'static str, help: String) -> Self {
        Self { command, help, options: Vec::new(), refused: Vec::new() }
    }

    fn offer<T>(&mut self, opt: &Opt<T>) {
        self.options.push(Opt { short: opt.short, ..Opt::new(opt.long, opt.takes, ()) });
    }

    pub fn summary(&self) -> &str {
        let line = self.help.lines().nth(1).unwrap_or_default();
        line.split(". ").next().unwrap_or(line).trim_end_matches('.')
    }

    /// The same options for clap, which only describes them and never parses them.
    pub fn to_clap(&self) -> clap::Command {
        let operands = clap::Arg::new("operand").num_args(0..).value_hint(clap::ValueHint::AnyPath);
        clap::Command::new(self.command)
            .about(self.summary().to_owned())
            .disable_help_flag(true)
            .args(self.options.iter().map(|opt| self.argument(opt)))
            .arg(operands)
    }

    fn argument(&self, opt: &Opt<()>) -> clap::Arg {
        let name = format!("--{}", opt.long);
        let mut lines = self.help.lines().filter_map(option_line);
        let line = lines.find(|(names, _)| names.split([' ', ',', '=', '[']).any(|word| word == name));
        let (names, meaning) = line.unwrap_or_default();
        let argument = clap::Arg::new(opt.long).long(opt.long).short(opt.short).help(meaning.to_owned());
        let hint = match names.rsplit('=').next() {
            Some("DIR") => clap::ValueHint::DirPath,
            Some("FILE" | "PATH" | "PROGRAM") => clap::ValueHint::FilePath,
            _ => clap::ValueHint::Other,
        };
        match opt.takes {
            Takes::Nothing => argument.action(clap::ArgAction::SetTrue),
            Takes::Value => argument.value_hint(hint),
            Takes::OptionalValue => argument.value_hint(hint).num_args(0..=1).require_equals(true),
        }
    }
}

/// Splits a line of help such as `  -u, --user=USERS   jobs of these users` into names and meaning.
pub fn option_line(line: &str) -> Option<(&str, &str)> {
    let line = line.strip_prefix("  ")?.trim_start();
    let names = line.split(' ').take_while(|word| word.starts_with('-'));
    let (names, meaning) = line.split_at(names.map(|word| word.len() + 1).sum::<usize>().min(line.len()));
    (!names.is_empty()).then_some((names.trim_end(), meaning.trim_start()))
}
