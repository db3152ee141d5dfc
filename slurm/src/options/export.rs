//! Which of the submitter's variables a job gets.
//!
//! A job that does not get them all starts from its user's login environment, which its node adds.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use crate::env;
use crate::values::ValueError;

/// The value of `--export`.
#[derive(Debug, Default)]
pub struct Export {
    /// As given, for the node and the job's own steps. Empty for plain `ALL`.
    text: Vec<u8>,
    only_listed: bool,
    /// Each `NAME` to pass on, or `NAME=value` to set.
    items: Vec<Vec<u8>>,
}

impl Export {
    pub fn parse(text: &[u8]) -> Result<Self, ValueError> {
        let invalid = |advice| ValueError::new(&String::from_utf8_lossy(text), "a list of variables", advice);
        match text.to_ascii_uppercase().as_slice() {
            b"ALL" => return Ok(Self::default()),
            b"NONE" => return Ok(Self { text: b"NONE".into(), only_listed: true, items: Vec::new() }),
            b"" => return Err(invalid("use ALL, NONE, or names and NAME=value")),
            _ => {}
        }
        let mut export = Self { text: text.into(), only_listed: true, items: Vec::new() };
        // As in Slurm, quotes protect commas, and stay in the value.
        let mut quote = None;
        let separates = |&byte: &u8| {
            match quote {
                None if matches!(byte, b'"' | b'\'') => quote = Some(byte),
                Some(open) if open == byte => quote = None,
                _ => {}
            }
            byte == b',' && quote.is_none()
        };
        for item in text.split(separates).filter(|item| !item.is_empty()) {
            match item {
                [b'=', ..] => return Err(invalid("a value has no name")),
                b"NONE" => return Err(invalid("NONE cannot be part of a list")),
                _ if item.eq_ignore_ascii_case(b"ALL") => export.only_listed = false,
                _ => export.items.push(item.into()),
            }
        }
        Ok(export)
    }

    /// The job's environment as `NAME=value` entries, each followed by a NUL.
    ///
    /// `file` is the content of `--export-file`, in the same form. It replaces the submitter's variables.
    pub fn environment(&self, submitter: &[(OsString, OsString)], file: Option<&[u8]>) -> Vec<u8> {
        let submitter: BTreeMap<_, _> =
            submitter.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
        let mut variables = submitter.clone();
        if self.only_listed || file.is_some() {
            variables.retain(|name, _| name.starts_with(b"SLURM_"));
        }
        for item in env::entries(file.unwrap_or_default()).chain(self.items.iter().map(Vec::as_slice)) {
            let name = env::name_of(item);
            let value = item.get(name.len() + 1..).or_else(|| submitter.get(name).copied());
            variables.extend(value.map(|value| (name, value)));
        }
        if !self.text.is_empty() {
            variables.insert(b"SLURM_EXPORT_ENV", &self.text);
        }
        variables
            .into_iter()
            .flat_map(|(name, value)| [name, b"=", value, b"\0"])
            .collect::<Vec<_>>()
            .concat()
    }
}
