//! From a caller's format to columns, and from the values of a row to a line.
//!
//! Control characters are escaped in values, and never in the caller's own text. Printing a value
//! allocates nothing unless it needs escaping or a custom time format.

mod clock;
mod json;
mod layout;
mod parse;
mod record;
mod style;

pub use clock::Clock;
pub use json::{Json, write_json};
pub use layout::{Column, Layout};
pub use parse::{
    Dialect, FormatError, SINFO, SPRIO, SQUEUE, named_layout, sacct_layout, sacct_names, sized_layout,
};
pub use record::Record;
pub use style::{Command, Style, Units, tres_parts};
