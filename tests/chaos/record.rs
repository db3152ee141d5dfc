//! All that a run leaves for the checkers, as plain data.

use std::collections::{BTreeMap, BTreeSet};

/// From before a command started until after it ended, in microseconds of the suite's own clock.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub called: i64,
    pub returned: i64,
}

/// What a command told its user.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome<T> {
    Done(T),
    /// It promised that nothing had changed.
    Unreachable,
    /// It may have taken effect, or may yet.
    Unknown,
    /// Anything else, which no fault excuses.
    Wrong(String),
}

/// One run of `sbatch`. Its name is its own.
#[derive(Clone, Debug)]
pub struct Submission {
    pub name: String,
    /// More than one is an array, from index 0.
    pub tasks: u32,
    pub exit_code: u8,
    pub span: Span,
    pub outcome: Outcome<u64>,
}

/// A register is the comment of a held job. It begins as 0, and no value is written twice.
#[derive(Clone, Debug)]
pub struct Access {
    pub register: u64,
    pub is_write: bool,
    pub value: u64,
    pub span: Span,
    pub outcome: Outcome<()>,
}

/// The names that `sacct` listed for a job that had been acknowledged.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub job: u64,
    pub name: String,
    pub outcome: Outcome<Vec<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub submissions: Vec<Submission>,
    pub accesses: Vec<Access>,
    pub lookups: Vec<Lookup>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    /// For a task, its array's id.
    pub job: u64,
    pub task: u32,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    pub cpus: u64,
    pub memory_mb: u64,
}

/// A line that a job's script appended to the ledger as it began or ended. Their order needs no clock.
#[derive(Clone, Debug)]
pub struct Mark {
    pub is_end: bool,
    pub name: String,
    pub attempt: Attempt,
    pub node: String,
    pub holds: Resources,
    pub pid: u32,
}

/// An attempt as the history has it at the end.
#[derive(Clone, Debug)]
pub struct Row {
    pub name: String,
    pub attempt: Attempt,
    pub node: String,
    pub state: String,
    /// As in `3:0`.
    pub exit: String,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub seen: Seen,
    pub ledger: Vec<Mark>,
    pub history: Vec<Row>,
    /// Each controller's digests of state and history at one index, or why it gave none.
    pub digests: BTreeMap<u64, Result<String, String>>,
    /// What each node has.
    pub capacity: Resources,
    /// Nodes whose power was cut. Only these may lose an attempt.
    pub rebooted: BTreeSet<String>,
    /// Daemons that ended though nothing had told them to.
    pub crashed: Vec<String>,
}
