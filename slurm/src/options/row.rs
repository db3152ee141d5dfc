//! How a row of the table is written, and how help shows it.
//!
//! A row's placeholder says what it takes: empty for a flag, `[=N]` for an optional value.

use super::{Complaint, Effect, JobOption, Meaning, Problem, Setter};
use crate::getopt::Takes;

const fn row(
    long: &'static str,
    placeholder: &'static str,
    about: &'static str,
    effect: Effect,
) -> JobOption {
    let takes = match placeholder.as_bytes() {
        [] => Takes::Nothing,
        [b'[', b'=', ..] => Takes::OptionalValue,
        _ => Takes::Value,
    };
    let complaint = Complaint::Specification;
    JobOption::new(long, takes, Meaning { about, placeholder, variables: &[], effect, complaint })
}

pub(super) const fn sets(
    long: &'static str,
    placeholder: &'static str,
    about: &'static str,
    set: Setter,
) -> JobOption {
    row(long, placeholder, about, Effect::Sets(set))
}

pub(super) const fn harmless(long: &'static str, placeholder: &'static str, why: &'static str) -> JobOption {
    row(long, placeholder, why, Effect::Harmless)
}

pub(super) const fn refused(long: &'static str, placeholder: &'static str, why: &'static str) -> JobOption {
    row(long, placeholder, why, Effect::Refused { except: &[] })
}

/// The body of a setter that only stores a value.
pub(super) fn put<T>(place: &mut T, value: T) -> Result<(), Problem> {
    *place = value;
    Ok(())
}

impl JobOption {
    pub(super) const fn variables(mut self, variables: &'static [&'static str]) -> Self {
        self.id.variables = variables;
        self
    }

    pub(super) const fn except(mut self, except: &'static [&'static str]) -> Self {
        self.id.effect = Effect::Refused { except };
        self
    }

    pub(super) const fn complaint(mut self, complaint: Complaint) -> Self {
        self.id.complaint = complaint;
        self
    }

    /// `--time=TIME`, `--nice[=N]` or `--hold`.
    pub fn synopsis(&self) -> String {
        format!("--{}{}{}", self.long, if self.takes == Takes::Value { "=" } else { "" }, self.id.placeholder)
    }
}
