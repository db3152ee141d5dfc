//! Table-driven option parsing with the rules and messages of GNU `getopt_long`, which Slurm's commands use.
//!
//! A [`Parser`] yields options and operands in the order given. A command whose options end at the
//! first operand takes [`Parser::rest`] there.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::text::{closest, quoted};

/// Whether an option takes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    /// Attached, or in the next word.
    Value,
    /// Only attached: `--nice=5`, `-j5`.
    OptionalValue,
}

/// One row of a command's table. `id` is whatever the command needs to act on the option.
#[derive(Debug)]
pub struct Opt<T> {
    pub long: &'static str,
    pub aliases: &'static [&'static str],
    pub short: Option<char>,
    pub takes: Takes,
    pub id: T,
}

impl<T> Opt<T> {
    pub const fn new(long: &'static str, takes: Takes, id: T) -> Self {
        Self { long, aliases: &[], short: None, takes, id }
    }

    pub const fn flag(long: &'static str, id: T) -> Self {
        Self::new(long, Takes::Nothing, id)
    }

    pub const fn value(long: &'static str, id: T) -> Self {
        Self::new(long, Takes::Value, id)
    }

    pub const fn optional(long: &'static str, id: T) -> Self {
        Self::new(long, Takes::OptionalValue, id)
    }

    pub const fn short(mut self, letter: char) -> Self {
        self.short = Some(letter);
        self
    }

    /// Other long names.
    pub const fn also(mut self, aliases: &'static [&'static str]) -> Self {
        self.aliases = aliases;
        self
    }

    fn names(&self) -> impl Iterator<Item = &'static str> + use<T> {
        std::iter::once(self.long).chain(self.aliases.iter().copied())
    }
}

/// An option as it was given.
#[derive(Debug)]
pub struct Given<'t, T> {
    pub opt: &'t Opt<T>,
    pub value: Option<OsString>,
}

impl<T> Given<'_, T> {
    /// The value, empty if there is none.
    pub fn bytes(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default().as_bytes()
    }

    /// The value, empty if there is none.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes())
    }
}

#[derive(Debug)]
pub enum Item<'t, T> {
    Option(Given<'t, T>),
    Operand(OsString),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("unrecognized option {}{}", quoted(.word),
        .suggestion.map(|name| format!(" (did you mean '--{name}'?)")).unwrap_or_default())]
    Unrecognized { word: String, suggestion: Option<&'static str> },
    #[error("invalid option -- '{}'", .0.escape_ascii())]
    InvalidLetter(u8),
    #[error("option {} is ambiguous; possibilities: '--{}'", quoted(.word), .candidates.join("' '--"))]
    Ambiguous { word: String, candidates: Vec<&'static str> },
    #[error("option '--{0}' requires an argument")]
    MissingValue(&'static str),
    #[error("option requires an argument -- '{0}'")]
    MissingLetterValue(char),
    #[error("option '--{0}' doesn't allow an argument")]
    UnwantedValue(&'static str),
    #[error("{} has a typographic dash where an option needs '-' or '--'", quoted(.0))]
    TypographicDash(String),
}

pub struct Parser<'t, T> {
    table: Vec<&'t Opt<T>>,
    words: std::vec::IntoIter<OsString>,
    /// What is left of a word such as `-abc`.
    letters: std::vec::IntoIter<u8>,
    options_ended: bool,
}

impl<'t, T> Parser<'t, T> {
    /// `words` do not include the command's name.
    pub fn new(table: impl IntoIterator<Item = &'t Opt<T>>, words: Vec<OsString>) -> Self {
        Self {
            table: table.into_iter().collect(),
            words: words.into_iter(),
            letters: Vec::new().into_iter(),
            options_ended: false,
        }
    }

    /// The words not yet read, untouched.
    pub fn rest(self) -> Vec<OsString> {
        self.words.collect()
    }

    fn long(&mut self, body: &[u8]) -> Result<Given<'t, T>, Error> {
        let mut parts = body.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let attached = parts.next().map(|value| OsStr::from_bytes(value).to_owned());
        let opt = self.find_long(&name, body)?;
        let value = match (opt.takes, attached) {
            (Takes::Nothing, Some(_)) => return Err(Error::UnwantedValue(opt.long)),
            (Takes::Value, None) => Some(self.words.next().ok_or(Error::MissingValue(opt.long))?),
            (_, attached) => attached,
        };
        Ok(Given { opt, value })
    }

    fn find_long(&self, name: &str, body: &[u8]) -> Result<&'t Opt<T>, Error> {
        let options = || self.table.iter().copied();
        if let Some(exact) = options().find(|opt| opt.names().any(|known| known == name)) {
            return Ok(exact);
        }
        let word = format!("--{}", String::from_utf8_lossy(body));
        let abbreviated =
            |opt: &&Opt<T>| !name.is_empty() && opt.names().any(|known| known.starts_with(name));
        match options().filter(abbreviated).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] => {
                Err(Error::Unrecognized { word, suggestion: closest(name, options().flat_map(Opt::names)) })
            }
            ref several => {
                Err(Error::Ambiguous { word, candidates: several.iter().map(|o| o.long).collect() })
            }
        }
    }

    fn short(&mut self, byte: u8) -> Result<Given<'t, T>, Error> {
        let letter = char::from(byte);
        let opt =
            *self.table.iter().find(|opt| opt.short == Some(letter)).ok_or(Error::InvalidLetter(byte))?;
        let value = match (opt.takes, self.letters.as_slice()) {
            (Takes::Nothing, _) | (Takes::OptionalValue, []) => None,
            (Takes::Value, []) => Some(self.words.next().ok_or(Error::MissingLetterValue(letter))?),
            _ => Some(OsStr::from_bytes(std::mem::take(&mut self.letters).as_slice()).to_owned()),
        };
        Ok(Given { opt, value })
    }
}

impl<'t, T> Iterator for Parser<'t, T> {
    type Item = Result<Item<'t, T>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(letter) = self.letters.next() {
                return Some(self.short(letter).map(Item::Option));
            }
            let word = self.words.next()?;
            match word.as_bytes() {
                _ if self.options_ended => return Some(Ok(Item::Operand(word))),
                _ if has_typographic_dash(&word) => {
                    return Some(Err(Error::TypographicDash(word.to_string_lossy().into_owned())));
                }
                b"--" => self.options_ended = true,
                [b'-', b'-', body @ ..] => return Some(self.long(body).map(Item::Option)),
                [b'-', letters @ ..] if !letters.is_empty() => self.letters = Vec::from(letters).into_iter(),
                _ => return Some(Ok(Item::Operand(word))),
            }
        }
    }
}

/// Word processors and web pages turn an option's hyphens into these.
fn has_typographic_dash(word: &OsStr) -> bool {
    word.to_string_lossy()
        .trim_start_matches('-')
        .starts_with(|c| matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}'))
}
