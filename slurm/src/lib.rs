//! Slurm's language: options, fields, values, host lists and slurm.conf.
//!
//! Each kind of value has one parser, which every command uses. No input makes a parser panic, and a
//! short text never costs much memory: ranges are counted before they are expanded.

pub mod config;
pub mod env;
pub mod fields;
pub mod format;
pub mod getopt;
pub mod hostlist;
pub mod input;
pub mod limits;
pub mod multi_prog;
pub mod options;
pub mod paths;
pub mod policy;
pub mod ranks;
pub mod refusal;
pub mod script;
pub mod text;
pub mod values;

/// The Slurm release whose commands these follow. Tools parse it from `--version`.
pub const SLURM_VERSION: &str = "22.05.8";
