//! `#SBATCH` lines, which count until the script's first command.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::Script;
use crate::getopt::{Item, Parser};
use crate::options::{Given, OptionError, Source, table};

#[derive(Default)]
pub struct Header {
    pub options: Vec<(Given, Source)>,
    /// The first `#BSUB` line, which Slurm would translate.
    pub foreign_line: Option<usize>,
    pub ignored: Vec<Ignored>,
    pub default_memory: DefaultMemory,
    pub umask: Option<u32>,
}

/// From `#PBS -l pmem`, for a job that asks for no memory in any other way.
#[derive(Default)]
pub struct DefaultMemory(pub(super) Vec<(Given, Source)>);

impl DefaultMemory {
    /// `all` are the job's options from every source.
    pub fn add_to(self, all: &mut Vec<(Given, Source)>) {
        if !all.iter().any(|(given, _)| matches!(given.opt.long, "mem" | "mem-per-cpu" | "mem-per-gpu")) {
            all.extend(self.0);
        }
    }
}

/// A directive that Slurm takes for a comment, probably to its author's surprise.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ignored {
    #[error("line {0}: #SBATCH is ignored, because it is indented")]
    Indented(usize),
    #[error("line {0}: #SBATCH is ignored, because it follows the first command, on line {1}")]
    Late(usize, usize),
    #[error("line {0}: #PBS {1} has no effect, as in Slurm")]
    Idle(usize, String),
}

impl Script {
    /// `name` stands for the script in messages.
    pub fn header(&self, name: &str) -> Result<Header, OptionError> {
        let mut header = Header::default();
        let mut first_command = None;
        for (line, number) in self.bytes.split(|&byte| byte == b'\n').zip(1..) {
            let trimmed = line.trim_ascii_start();
            match (trimmed.strip_prefix(b"#SBATCH"), first_command) {
                (Some(_), Some(command)) => header.ignored.push(Ignored::Late(number, command)),
                (Some(_), None) if trimmed.len() < line.len() => {
                    header.ignored.push(Ignored::Indented(number))
                }
                (Some(text), None) => header.options.extend(parse(name, number, text)?),
                (None, Some(_)) => {}
                _ if is_foreign(line) => header.foreign_line = header.foreign_line.or(Some(number)),
                _ if trimmed.is_empty() || trimmed.starts_with(b"#") => {}
                _ => first_command = Some(number),
            }
        }
        Ok(header)
    }
}

fn is_foreign(line: &[u8]) -> bool {
    line.strip_prefix(b"#BSUB").is_some_and(|options| options.trim_ascii_start().starts_with(b"-"))
}

/// Each line is parsed by itself, so that an option with no value cannot swallow the next line's.
fn parse(name: &str, line: usize, text: &[u8]) -> Result<Vec<(Given, Source)>, OptionError> {
    let words = split_words(text).ok_or_else(|| error(name, line, "a quotation mark is not closed"))?;
    from_words(name, line, words)
}

pub(super) fn from_words(
    name: &str,
    line: usize,
    words: Vec<OsString>,
) -> Result<Vec<(Given, Source)>, OptionError> {
    let options = Parser::new(table::sbatch(), words).map(|item| {
        match item.map_err(|cause| error(name, line, cause))? {
            Item::Option(given) if given.opt.long == "wrap" => {
                Err(error(name, line, "--wrap takes the place of a script, so it cannot be in one"))
            }
            Item::Option(given) => Ok((given, Source::Directive { script: name.into(), line })),
            Item::Operand(word) => Err(stray(name, line, &word.to_string_lossy())),
        }
    });
    options.collect()
}

pub(super) fn error(name: &str, line: usize, cause: impl std::fmt::Display) -> OptionError {
    OptionError { message: format!("{name} line {line}: {cause}"), exit_code: OptionError::USAGE }
}

fn stray(name: &str, line: usize, word: &str) -> OptionError {
    let cause = match word.to_ascii_lowercase().as_str() {
        "hetjob" | "packjob" => "heterogeneous jobs are not supported",
        _ => "it is neither an option nor an option's value",
    };
    // The escapes show a space that is not one, such as the no-break space of a web page.
    let word: String = word.chars().take(200).flat_map(char::escape_debug).collect();
    let message = format!("Invalid directive found in batch script: {word} ({name} line {line}: {cause})");
    OptionError { message, exit_code: OptionError::USAGE }
}

/// Splits at white space up to a `#`, minding quotes and backslashes. `None` if a quote stays open.
pub fn split_words(text: &[u8]) -> Option<Vec<OsString>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => {
                bytes.next().into_iter().for_each(|escaped| word.get_or_insert_default().push(escaped))
            }
            (_, Some(open)) if byte == open => quote = None,
            (b'"' | b'\'', None) => (quote, word) = (Some(byte), word.or(Some(Vec::new()))),
            (b'#', None) => break,
            (_, None) if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(OsString::from_vec).collect())
}
