//! A job's options, from the command line, `#SBATCH` lines and `SBATCH_*` variables.
//!
//! Every source is read through one [`table`] into [`Given`] options. [`Options::apply`] takes them
//! from the weakest [`Source`] to the strongest, so the last word wins.

mod export;
mod extras;
mod resources;
mod row;
mod set;
mod step;
pub mod table;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;

use berth_proto as pb;
pub use export::Export;
pub use step::{StepOptions, parse_mpi, srun_variables};

use crate::getopt::{self, Takes};
use crate::refusal;
use crate::values::ValueError;

pub type JobOption = getopt::Opt<Meaning>;
pub type Given = getopt::Given<'static, Meaning>;

#[derive(Debug)]
pub struct Meaning {
    /// What the option does, or why it does nothing, or why it is refused.
    pub about: &'static str,
    /// A word for its value, in help.
    pub placeholder: &'static str,
    /// The variables that set it, after the command's prefix. `SLURM_*` ones serve all commands.
    pub variables: &'static [&'static str],
    pub effect: Effect,
    complaint: Complaint,
}

type Setter = fn(&mut Options, &Given) -> Result<(), Problem>;

#[derive(Debug)]
pub enum Effect {
    Sets(Setter),
    /// Accepted, because it cannot change the outcome.
    Harmless,
    /// Refused, except with one of these values, which ask for nothing.
    Refused {
        except: &'static [&'static str],
    },
}

/// Which of Slurm's messages a bad value gets.
#[derive(Clone, Copy, Debug)]
enum Complaint {
    Specification,
    Numeric,
    /// Slurm leaves this check to its controller.
    Submission(pb::Cause),
}

/// Where an option was given, weakest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    Directive {
        script: String,
        line: usize,
    },
    Variable(String),
    #[default]
    CommandLine,
}

impl Display for Source {
    /// The start of a message about the option.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directive { script, line } => write!(f, "{script} line {line}: "),
            Self::Variable(name) => write!(f, "{name}: "),
            Self::CommandLine => Ok(()),
        }
    }
}

/// Why a setter could not take its value.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error("--{0} and --{1} are mutually exclusive")]
    Conflict(&'static str, &'static str),
    #[error("{0}")]
    Unsupported(&'static str),
}

/// An option that cannot be used: Slurm's words and exit code, then the place and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct OptionError {
    pub(crate) message: String,
    pub exit_code: u8,
}

impl OptionError {
    /// What Slurm's commands exit with for most mistakes in their options.
    pub const USAGE: u8 = 255;

    fn new(given: &Given, source: &Source, problem: Problem) -> Self {
        let long = given.opt.long;
        let (words, exit_code) = match (&problem, given.opt.id.complaint) {
            (Problem::Unsupported(_), _) => (format!("--{long} is not supported"), Self::USAGE),
            (Problem::Conflict(..), _) => (format!("Invalid --{long} specification"), 1),
            (_, Complaint::Specification) => (format!("Invalid --{long} specification"), Self::USAGE),
            (_, Complaint::Numeric) => {
                (format!("Invalid numeric value {:.40?} for --{long}.", given.text()), 1)
            }
            (_, Complaint::Submission(cause)) => (format!("{SUBMISSION_FAILED}{}", refusal::text(cause)), 1),
        };
        Self { message: refusal::with_detail(&words, &format!("{source}{problem}")), exit_code }
    }
}

/// How Slurm begins the message for a job that its controller refuses.
pub const SUBMISSION_FAILED: &str = "Batch job submission failed: ";

/// What to print in place of submitting a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Information {
    Help,
    Usage,
    Version,
}

/// What the options ask for so far.
#[derive(Debug, Default)]
pub struct Options {
    request: pb::JobRequest,
    spec: pb::JobSpec,
    resources: pb::Resources,
    process: pb::Process,
    /// Each option applied so far, and the kind of source that gave it.
    applied: HashSet<(&'static str, Discriminant<Source>)>,
    /// Of the option being applied.
    source: Source,
    pub chdir: PathBuf,
    pub export: Export,
    pub wants_login: bool,
    pub export_file: Option<PathBuf>,
    /// The resource limits that `--propagate` names.
    pub propagate: Option<Vec<&'static str>>,
    pub wrap: Option<OsString>,
    pub ignore_pbs: bool,
    /// In place of the submitter's own.
    pub umask: Option<u32>,
    /// As given. Once the cluster has accepted them, its own name.
    pub clusters: Option<String>,
    pub parsable: bool,
    pub quiet: bool,
    pub verbose: bool,
    pub test_only: bool,
    pub wait: bool,
    pub information: Option<Information>,
    pub step: StepOptions,
}

impl Options {
    pub fn apply(&mut self, given: &Given, source: &Source) -> Result<(), OptionError> {
        self.source.clone_from(source);
        let result = match given.opt.id.effect {
            Effect::Sets(set) => set(self, given),
            Effect::Harmless => Ok(()),
            Effect::Refused { except } if except.iter().any(|v| given.text().eq_ignore_ascii_case(v)) => {
                Ok(())
            }
            Effect::Refused { .. } => Err(Problem::Unsupported(given.opt.id.about)),
        };
        self.applied.insert((given.opt.long, discriminant(source)));
        result.map_err(|problem| OptionError::new(given, source, problem))
    }

    /// A stronger source may replace one of these `rivals`, but one source may not give two.
    fn rule_out(&self, rivals: &[&'static str], given: &Given) -> Result<(), Problem> {
        let is_beside =
            |rival| rival != given.opt.long && self.applied.contains(&(rival, discriminant(&self.source)));
        rivals
            .iter()
            .find(|rival| is_beside(rival))
            .map_or(Ok(()), |rival| Err(Problem::Conflict(rival, given.opt.long)))
    }

    /// Checks the options against each other, once all are applied, and returns any warning of Slurm's.
    pub fn settle(&mut self) -> Result<Option<String>, OptionError> {
        resources::settle(&mut self.resources)?;
        Ok(self.fit_nodes_to_tasks())
    }

    /// Lowers the node count to the task count, since a node with no task is of no use, and returns
    /// Slurm's warning if even the least node count was too high.
    fn fit_nodes_to_tasks(&mut self) -> Option<String> {
        let pb::Resources { tasks, min_nodes, max_nodes, .. } = &mut self.resources;
        if *tasks == 0 {
            return None;
        }
        let warning = (min_nodes > tasks).then(|| {
            format!("Warning: can't run {tasks} processes on {min_nodes} nodes, setting nnodes to {tasks}")
        });
        (*min_nodes, *max_nodes) = ((*min_nodes).min(*tasks), (*max_nodes).min(*tasks));
        warning
    }

    /// The request, given what only the command knows: the name to fall back on, and all of `process`
    /// but its files.
    pub fn request(&self, default_name: &str, process: pb::Process) -> pb::JobRequest {
        let pb::Process { stdin, stdout, stderr, append, .. } = self.process.clone();
        let spec = pb::JobSpec {
            name: if self.spec.name.is_empty() { default_name } else { &self.spec.name }.to_owned(),
            resources: Some(self.resources.clone().into()),
            mail: self.spec.mail.clone().filter(|mail| !mail.types.is_empty()),
            process: Some(pb::Process { stdin, stdout, stderr, append, ..process }.into()),
            ..self.spec.clone()
        };
        pb::JobRequest { spec: Some(spec), ..self.request.clone() }
    }
}

/// The options that `environment` sets for a command whose variables begin with `prefix`.
pub fn from_environment(
    table: impl Iterator<Item = &'static JobOption> + Clone,
    prefix: &str,
    environment: &[(OsString, OsString)],
) -> Vec<(Given, Source)> {
    let mut found = Vec::new();
    for (name, value) in environment {
        let Some(name) = name.to_str() else { continue };
        let Some(key) = name.strip_prefix(prefix).or(name.starts_with("SLURM_").then_some(name)) else {
            continue;
        };
        let Some(opt) = table.clone().find(|opt| opt.id.variables.contains(&key)) else { continue };
        let value = match opt.takes {
            Takes::Nothing if switches_on(&value.to_string_lossy()) => None,
            // A variable that a script has emptied asks for nothing.
            Takes::Value | Takes::OptionalValue if !value.is_empty() => Some(value.clone()),
            Takes::OptionalValue => None,
            Takes::Nothing | Takes::Value => continue,
        };
        found.push((Given { opt, value }, Source::Variable(name.to_owned())));
    }
    // The command's own variables win over the shared ones, whatever the environment's order.
    found.sort_by_cached_key(|(_, source)| (source.to_string().starts_with(prefix), source.to_string()));
    found
}

/// Slurm's rule for a variable that stands for a flag.
fn switches_on(value: &str) -> bool {
    value.is_empty()
        || value.eq_ignore_ascii_case("yes")
        || value.parse::<i64>().is_ok_and(|number| number != 0)
}
