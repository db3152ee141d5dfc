//! A batch script: what makes it one, and the options in its header.

mod directives;
mod line_ends;
mod pbs;

pub use directives::{DefaultMemory, Header, Ignored, split_words};

pub struct Script {
    bytes: Vec<u8>,
}

/// Each begins with Slurm's words.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScriptError {
    #[error("Batch script is empty!")]
    Empty,
    #[error("Batch script contains only whitespace!")]
    Blank,
    #[error(
        "This does not look like a batch script.  The first line must start with #! followed by the path \
         to an interpreter, in UTF-8 or ASCII. For instance: #!/bin/sh"
    )]
    NoInterpreter,
    #[error("Batch script ends its lines with bare carriage returns: save it with Unix or Windows line ends")]
    BareCarriageReturns,
}

impl Script {
    /// Takes a file's content, as [`crate::input::read`] gives it.
    pub fn new(bytes: Vec<u8>) -> Result<Self, ScriptError> {
        let first_line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_end();
        match first_line {
            _ if bytes.is_empty() => Err(ScriptError::Empty),
            _ if bytes.trim_ascii().is_empty() => Err(ScriptError::Blank),
            [b'#', b'!', rest @ ..] if rest.contains(&b'\r') => Err(ScriptError::BareCarriageReturns),
            [b'#', b'!', _, ..] => Ok(Self { bytes: line_ends::to_unix(bytes) }),
            _ => Err(ScriptError::NoInterpreter),
        }
    }

    /// The script for `--wrap`.
    pub fn wrap(command: &[u8]) -> Self {
        Self {
            bytes: [b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n", command, b"\n"].concat(),
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}
