//! The command lines of all but the submitting commands, and the options that they have in common.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use berth_slurm::getopt::{self, Item, Opt, Parser, Takes};
use berth_slurm::values::parse_bool;

use super::listing::list;
use super::{Error, finish, print, print_version};

/// What becomes of an option. A command sees only its own.
#[derive(Clone, Copy)]
pub enum Handling<F> {
    Own(F),
    Help,
    Version,
    Clusters,
    /// Accepted, because it cannot change the outcome.
    Harmless,
    Refused(&'static str),
}

pub type Given<F> = getopt::Given<'static, Handling<F>>;

pub enum Word<F: 'static> {
    Option(F, Given<F>),
    Operand(OsString),
}

/// What is left of a command line for the command itself.
pub struct Line<F: 'static> {
    pub words: Vec<Word<F>>,
    /// The names that `--clusters` gave. A query carries them, and the cluster checks them.
    pub clusters: Vec<String>,
}

pub struct Syntax<F: 'static> {
    pub command: &'static str,
    pub help: &'static str,
    pub options: &'static [Opt<Handling<F>>],
    /// Each with the option that it sets, unless the command line says otherwise.
    pub variables: &'static [(&'static str, &'static str)],
}

impl<F: Copy> Syntax<F> {
    /// Runs a command, unless it is only asked for its help or version.
    pub fn run(&self, args: Vec<OsString>, work: fn(Line<F>) -> Result<ExitCode, Error>) -> ExitCode {
        let read_and_work = || {
            let mut line = Line { words: Vec::new(), clusters: Vec::new() };
            for item in self.environment().map(Ok).chain(Parser::new(self.options, args)) {
                match item? {
                    Item::Operand(word) => line.words.push(Word::Operand(word)),
                    Item::Option(given) => match given.opt.id {
                        Handling::Own(flag) => line.words.push(Word::Option(flag, given)),
                        Handling::Help => return print(self.help),
                        Handling::Version => return print_version(),
                        Handling::Clusters => line.clusters = list(&given)?,
                        Handling::Harmless => {}
                        Handling::Refused(why) => return Err(Error::unsupported(given.opt.long, why)),
                    },
                }
            }
            work(line)
        };
        finish(self.command, read_and_work())
    }

    fn environment(&self) -> impl Iterator<Item = Item<'static, Handling<F>>> {
        self.variables.iter().filter_map(|&(variable, long)| {
            let opt = self.options.iter().find(|opt| opt.long == long)?;
            let value = env::var_os(variable).filter(|value| !value.is_empty())?;
            let off = opt.takes == Takes::Nothing && parse_bool(&value.to_string_lossy()) == Ok(false);
            (!off).then_some(Item::Option(Given { opt, value: Some(value) }))
        })
    }
}
