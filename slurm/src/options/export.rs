//! Which of the submitter's variables a job gets.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::values::ValueError;

/// What a login would set, and so what Slurm gives a job that inherits nothing.
const LOGIN_VARIABLES: [&[u8]; 4] = [b"HOME", b"LOGNAME", b"SHELL", b"USER"];
const LOGIN_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

type Variables = BTreeMap<Vec<u8>, Vec<u8>>;

/// The value of `--export`.
#[derive(Debug, Default)]
pub struct Export {
    /// As given, for the job's own steps. Empty for plain `ALL`.
    text: Vec<u8>,
    base: Base,
    /// Names to pass on, or to set.
    items: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

#[derive(Debug, Default, PartialEq)]
enum Base {
    #[default]
    All,
    Login,
    Nothing,
}

impl Export {
    pub fn parse(text: &[u8]) -> Result<Self, ValueError> {
        let invalid = |advice| ValueError::new(&String::from_utf8_lossy(text), "a list of variables", advice);
        match text.to_ascii_uppercase().as_slice() {
            b"ALL" => return Ok(Self::default()),
            b"NONE" => return Ok(Self { text: b"NONE".into(), base: Base::Login, items: Vec::new() }),
            b"NIL" => return Ok(Self { text: b"NIL".into(), base: Base::Nothing, items: Vec::new() }),
            b"" => return Err(invalid("use ALL, NONE, or names and NAME=value")),
            _ => {}
        }
        let mut export = Self { text: text.into(), base: Base::Login, items: Vec::new() };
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
            match split_assignment(item) {
                (b"", _) => return Err(invalid("a value has no name")),
                (name, None) if name.eq_ignore_ascii_case(b"ALL") => export.base = Base::All,
                (b"NONE" | b"NIL", None) => return Err(invalid("NONE and NIL cannot be part of a list")),
                (name, value) => export.items.push((name.into(), value.map(Vec::from))),
            }
        }
        Ok(export)
    }

    /// The job's environment as `NAME=value` entries, each followed by a NUL.
    ///
    /// `file` is the content of `--export-file`, in the same form. It replaces the submitter's variables.
    pub fn environment(&self, submitter: Vec<(OsString, OsString)>, file: Option<&[u8]>) -> Vec<u8> {
        let submitter: Variables =
            submitter.into_iter().map(|(name, value)| (name.into_vec(), value.into_vec())).collect();
        let mut changes = Variables::new();
        if self.base == Base::Login {
            changes.insert(b"PATH".into(), login_path(submitter.get(b"PATH".as_slice())));
        }
        for (name, value) in file.unwrap_or_default().split(|&byte| byte == 0).map(split_assignment) {
            changes.extend(value.filter(|_| !name.is_empty()).map(|value| (name.into(), value.into())));
        }
        for (name, value) in &self.items {
            changes.extend(value.as_ref().or(submitter.get(name)).map(|value| (name.clone(), value.clone())));
        }
        if !self.text.is_empty() {
            changes.insert(b"SLURM_EXPORT_ENV".into(), self.text.clone());
        }
        let inherited = |name: &[u8]| match self.base {
            _ if name.starts_with(b"SLURM_") => true,
            Base::All => file.is_none(),
            Base::Login => LOGIN_VARIABLES.contains(&name),
            Base::Nothing => false,
        };
        let kept = submitter.iter().filter(|(name, _)| inherited(name) && !changes.contains_key(*name));
        let mut entries = Vec::new();
        for (name, value) in kept.chain(&changes) {
            for piece in [name.as_slice(), b"=", value, b"\0"] {
                entries.extend_from_slice(piece);
            }
        }
        entries
    }
}

fn split_assignment(item: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = item.splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// The system's directories, after the one that holds the cluster's commands if it is not among them.
fn login_path(submitter: Option<&Vec<u8>>) -> Vec<u8> {
    let commands = submitter
        .and_then(|path| {
            env::split_paths(std::ffi::OsStr::from_bytes(path))
                .find(|dir| dir.is_absolute() && dir.join("sbatch").exists())
        })
        .filter(|dir| !env::split_paths(LOGIN_PATH).any(|known| known == *dir));
    match commands {
        Some(dir) => [dir.as_os_str().as_bytes(), LOGIN_PATH.as_bytes()].join(&b':'),
        None => LOGIN_PATH.into(),
    }
}
