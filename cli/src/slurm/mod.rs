//! Slurm's commands, and what they share: how they fail, warn and name users.

#[cfg(test)]
mod compatibility;
pub mod description;
mod find;
mod listing;
pub mod sacct;
pub mod sacctmgr;
pub mod salloc;
pub mod sbatch;
pub mod scancel;
pub mod scontrol;
mod scripts;
pub mod sdiag;
pub mod seff;
pub mod sinfo;
pub mod sprio;
pub mod squeue;
pub mod sreport;
pub mod srun;
pub mod sshare;
pub mod sstat;
mod submission;
mod syntax;
mod test_only;

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::process::ExitCode;

use berth_client::Local;
use berth_proto::{Cause, Change, Refusal, SettingsTable, change, query_request, write_request};
use berth_slurm::format::Command;
use berth_slurm::refusal::{self, with_detail};
use berth_slurm::text::{printable, quoted};
use berth_slurm::values::ValueError;
use berth_slurm::{SLURM_VERSION, getopt};
use nix::unistd::{Group, User};
use tonic::Code;

/// Why a command failed: one line for stderr, and an exit code, 1 unless changed.
#[derive(Debug)]
pub struct Error {
    text: String,
    lead: Lead,
    code: u8,
}

/// How the line begins. Slurm uses all of these, and tools match on them.
#[derive(Clone, Copy, Debug)]
enum Lead {
    CommandAndError,
    Command,
    Nothing,
    /// `scontrol show` says there that it has found nothing.
    NothingOnStdout,
}

impl Error {
    /// Printed as `squeue: error: TEXT`.
    pub fn new(text: impl Display) -> Self {
        Self { text: text.to_string(), lead: Lead::CommandAndError, code: 1 }
    }

    /// Printed as it is, such as `slurm_load_jobs error: ...`.
    pub fn bare(text: impl Display) -> Self {
        Self::new(text).without_command()
    }

    /// Printed as `sbatch: TEXT`.
    pub fn note(text: impl Display) -> Self {
        Self { lead: Lead::Command, ..Self::new(text) }
    }

    /// A call that failed: `lead`, Slurm's words for the failure, and its cause.
    pub fn cluster(lead: &str, error: berth_client::Error) -> Self {
        let words = match &error {
            berth_client::Error::Unreachable(_) => "Unable to contact slurm controller",
            berth_client::Error::OutcomeUnknown(_) => refusal::text(Cause::OutcomeUnknown),
            berth_client::Error::Refused(status) => refusal::text(match status.code() {
                Code::PermissionDenied | Code::Unauthenticated => Cause::Denied,
                Code::NotFound => Cause::InvalidJob,
                Code::ResourceExhausted => Cause::OverCapacity,
                _ => Cause::InvalidRequest,
            }),
        };
        Self::new(format!("{lead}{}", with_detail(words, &error.to_string())))
    }

    pub fn without_command(self) -> Self {
        Self { lead: Lead::Nothing, ..self }
    }

    pub fn on_stdout(self) -> Self {
        Self { lead: Lead::NothingOnStdout, ..self }
    }

    /// For an option of Slurm's that berth does not have.
    pub fn unsupported(long: &str, why: &str) -> Self {
        Self::new(format!("--{long} is not supported: {why}"))
    }

    pub fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }

    /// Prints the line, and returns the exit code.
    pub fn report(&self, command: &str) -> ExitCode {
        let text = printable(&self.text);
        print_error_line(match self.lead {
            Lead::CommandAndError => format!("{command}: error: {text}"),
            Lead::Command => format!("{command}: {text}"),
            Lead::Nothing => text.into_owned(),
            Lead::NothingOnStdout => return finish(command, print(text).map(|_| ExitCode::from(self.code))),
        });
        ExitCode::from(self.code)
    }
}

impl From<getopt::Error> for Error {
    fn from(error: getopt::Error) -> Self {
        Self::note(error)
    }
}

impl From<ValueError> for Error {
    fn from(error: ValueError) -> Self {
        Self::new(error)
    }
}

/// A failure to write the command's output.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(format!("cannot write the output: {error}"))
    }
}

/// Ends a command, reporting its error if it has one.
pub fn finish(command: &str, result: Result<ExitCode, Error>) -> ExitCode {
    result.unwrap_or_else(|error| error.report(command))
}

/// A warning that Slurm would not print. Tools take any surprise for a failure, so only a terminal gets it.
pub fn warn(command: &str, text: impl Display) {
    if io::stderr().is_terminal() {
        print_error_line(format!("{command}: warning: {}", printable(&text.to_string())));
    }
}

/// In one write, so that commands sharing a log do not mix their lines. A failure has nowhere to be reported.
fn print_error_line(line: String) {
    let _ = io::stderr().write_all((line + "\n").as_bytes());
}

/// Prints `text` and a newline on stdout, as the whole of a command's work.
pub fn print(text: impl Display) -> Result<ExitCode, Error> {
    io::stdout().write_all(format!("{text}\n").as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// The next line of standard input, unless that has ended.
fn read_line() -> Result<Option<Vec<u8>>, Error> {
    const MAX_BYTES: usize = 1 << 20;
    let mut line = Vec::new();
    match io::stdin().lock().take(MAX_BYTES as u64).read_until(b'\n', &mut line) {
        Ok(MAX_BYTES) => Err(Error::new("a line of input may take 1 MiB at most")),
        Ok(length) => Ok((length > 0).then_some(line)),
        Err(error) => Err(Error::new(format!("cannot read the input: {error}"))),
    }
}

/// Answers `--version`. Tools read the second word as Slurm's version.
pub fn print_version() -> Result<ExitCode, Error> {
    print(format_args!("slurm {SLURM_VERSION} (berth {})", env!("CARGO_PKG_VERSION")))
}

/// The uid for a user's name, or for a uid in digits.
pub fn uid_of(name: &str) -> Result<u32, Error> {
    let invalid = |why: &dyn Display| Error::new(format!("Invalid user name: {} ({why})", quoted(name)));
    match (User::from_name(name), name.parse()) {
        (Ok(Some(user)), _) => Ok(user.uid.as_raw()),
        (_, Ok(uid)) => Ok(uid),
        (Ok(None), _) => Err(invalid(&"no such user")),
        (Err(error), _) => Err(invalid(&error)),
    }
}

fn gid_of(name: &str) -> Result<u32, Error> {
    match (Group::from_name(name), name.parse()) {
        (Ok(Some(group)), _) => Ok(group.gid.as_raw()),
        (_, Ok(gid)) => Ok(gid),
        _ => Err(Error::new(format!("Invalid group id: {name}"))),
    }
}

/// Checks the value of `--clusters` with the cluster, and returns its name.
pub fn require_this_cluster(names: Vec<String>) -> Result<String, Error> {
    let mut listing = listing::Listing::new(Command::Sacct, "")?;
    listing.query.clusters = names;
    listing.visit(query_request::Table::Settings(SettingsTable {}), &[], |_| ())
}

/// For a command that changes something: a change, unlike a query, does not carry the names.
fn check_clusters(names: &[String]) -> Result<(), Error> {
    if names.is_empty() { Ok(()) } else { require_this_cluster(names.to_vec()).map(drop) }
}

/// Asks the cluster for a change, and returns the parts of it that were refused.
fn send_change(kind: change::Kind) -> Result<Vec<Refusal>, berth_client::Error> {
    Ok(Local::connect()?.write(write_request::Kind::Change(Change { kind: Some(kind) }))?.refusals)
}
