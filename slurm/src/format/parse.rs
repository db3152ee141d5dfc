//! The formats and sort lists that callers give.

use berth_proto::SortKey;

use super::{Column, Layout};
use crate::fields::{
    Field, JOB_FIELDS, Jobs, Listed, PRIORITY_FIELDS, Priorities, SACCT_UNKNOWN, SINFO_UNKNOWN, SITE_FIELDS,
    SQUEUE_UNKNOWN, Site, Table, Unknown,
};
use crate::policy::find_named;
use crate::text::{quoted, suggest};
use crate::values::split_list;

const MAX_WIDTH: usize = 10_000;
const MAX_COLUMNS: usize = 500;
const NAMED_WIDTH: usize = 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("Invalid {noun} format specification: {word}{suggestion}")]
    Specification { noun: &'static str, word: String, suggestion: String },
    #[error("Invalid field requested: \"{word}\"{suggestion}")]
    Field { word: String, suggestion: String },
    #[error("Invalid sort specification: {0}")]
    Sort(String),
    #[error("the field {0} is not supported: berth does not record it")]
    NotRecorded(&'static str),
    #[error("{} is not a width: use a number up to {MAX_WIDTH}", quoted(.0))]
    Width(String),
    #[error("a format may have at most {MAX_COLUMNS} fields")]
    TooManyColumns,
}

/// The letters and names of `squeue` or of `sinfo`.
pub struct Dialect<T: Table> {
    noun: &'static str,
    fields: &'static [Field<T>],
    unknown: &'static [Unknown],
}

pub static SQUEUE: Dialect<Jobs> = Dialect { noun: "job", fields: JOB_FIELDS, unknown: SQUEUE_UNKNOWN };
pub static SINFO: Dialect<Site> = Dialect { noun: "node", fields: SITE_FIELDS, unknown: SINFO_UNKNOWN };
pub static SPRIO: Dialect<Priorities> = Dialect { noun: "job", fields: PRIORITY_FIELDS, unknown: &[] };

impl<T: Table> Dialect<T> {
    /// Reads the value of `-o`: text, and fields written `%[.][width]letter`.
    pub fn letters(&self, format: &str) -> Result<Layout, FormatError> {
        if format == "%all" {
            return self.all();
        }
        let mut parts = format.split('%');
        let prefix = parts.next().unwrap_or_default().to_owned();
        let columns = parts.map(|part| {
            let (right, width, rest) = size(part)?;
            let mut rest = rest.chars();
            let letter = rest.next().ok_or_else(|| self.invalid(&format!("%{part}")))?;
            Ok(column(self.by_letter(letter)?, right, width, rest.as_str()))
        });
        Ok(Layout { prefix, columns: collect(columns)? })
    }

    /// Reads the value of `-O`: a list of `name[:[.][width][suffix]]`.
    pub fn names(&self, format: &str) -> Result<Layout, FormatError> {
        if format.eq_ignore_ascii_case("all") {
            return self.all();
        }
        let columns = format.split(',').filter(|item| !item.is_empty()).map(|item| {
            let (name, (right, width, suffix)) = match item.split_once(':') {
                Some((name, rest)) => (name, size(rest)?),
                None => (item, (false, NAMED_WIDTH, "")),
            };
            Ok(column(self.by_name(name)?, right, width, suffix))
        });
        Ok(Layout { prefix: String::new(), columns: collect(columns)? })
    }

    /// Reads one item of `--sort`: a letter or a name, after `+` or `-`.
    pub fn order(&self, item: &str) -> Result<SortKey, FormatError> {
        let word = item.strip_prefix(['+', '-']).unwrap_or(item);
        match word.parse().map_or_else(|_| self.by_name(word), |letter| self.by_letter(letter)) {
            Ok((field, _)) => Ok(SortKey { field: field.to_owned(), descending: item.starts_with('-') }),
            Err(FormatError::Specification { .. }) => Err(FormatError::Sort(item.to_owned())),
            Err(error) => Err(error),
        }
    }

    fn all(&self) -> Result<Layout, FormatError> {
        let letters = ('a'..='z').chain('A'..='Z').map(|letter| self.by_letter(letter));
        let fields = letters.filter(|field| !matches!(field, Err(FormatError::Specification { .. })));
        let columns = collect(fields.map(|field| Ok(column(field?, false, 0, ""))))?;
        let mut layout = Layout { prefix: String::new(), columns };
        layout.delimit("|", false);
        Ok(layout)
    }

    /// Each field's name in a query, and what the command calls it.
    pub fn listed(&self) -> impl Iterator<Item = (&'static str, &'static Listed)> + use<T> {
        self.fields.iter().filter_map(|field| Some((field.name, field.listed.as_ref()?)))
    }

    fn by_letter(&self, letter: char) -> Result<(&'static str, &'static Listed), FormatError> {
        self.find(|letters, _| letters.contains(letter), &letter.to_string())
    }

    fn by_name(&self, name: &str) -> Result<(&'static str, &'static Listed), FormatError> {
        self.find(|_, names| split_list(names).any(|known| known.eq_ignore_ascii_case(name)), name)
    }

    fn find(
        &self,
        is_meant: impl Fn(&str, &str) -> bool,
        word: &str,
    ) -> Result<(&'static str, &'static Listed), FormatError> {
        self.listed().find(|(_, listed)| is_meant(listed.letters, listed.names)).ok_or_else(|| {
            let unknown = self.unknown.iter().find(|(letters, name)| is_meant(letters, name));
            unknown.map_or_else(|| self.invalid(word), |(_, name)| FormatError::NotRecorded(name))
        })
    }

    fn invalid(&self, word: &str) -> FormatError {
        let suggestion = suggest(word, self.listed().flat_map(|(_, listed)| split_list(listed.names)));
        FormatError::Specification { noun: self.noun, word: word.to_owned(), suggestion }
    }
}

fn column((field, listed): (&'static str, &Listed), right: bool, width: usize, suffix: &str) -> Column {
    Column { field, header: listed.header, absent: listed.absent, width, right, suffix: suffix.to_owned() }
}

/// Reads `[.][width]`, and returns whether to justify right, the width, and the text after it.
fn size(text: &str) -> Result<(bool, usize, &str), FormatError> {
    let unsigned = text.strip_prefix('.').unwrap_or(text);
    let rest = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &unsigned[..unsigned.len() - rest.len()];
    Ok((text.starts_with('.'), if digits.is_empty() { 0 } else { width(digits)? }, rest))
}

fn width(digits: &str) -> Result<usize, FormatError> {
    digits.parse().ok().filter(|&width| width <= MAX_WIDTH).ok_or_else(|| FormatError::Width(digits.into()))
}

fn collect(columns: impl Iterator<Item = Result<Column, FormatError>>) -> Result<Vec<Column>, FormatError> {
    let columns: Vec<Column> = columns.take(MAX_COLUMNS + 1).collect::<Result<_, _>>()?;
    if columns.len() > MAX_COLUMNS { Err(FormatError::TooManyColumns) } else { Ok(columns) }
}

/// `sacct`'s columns at their own widths, in alphabetical order.
fn sacct_columns() -> Vec<Column> {
    let mut columns = Vec::new();
    for (field, accounted) in JOB_FIELDS.iter().filter_map(|field| Some((field.name, field.accounted?))) {
        columns.extend(split_list(accounted.names).map(|header| Column {
            field,
            header,
            absent: accounted.absent,
            width: accounted.width.unsigned_abs().into(),
            right: accounted.width > 0,
            suffix: " ".to_owned(),
        }));
    }
    columns.sort_by_cached_key(|column| column.header.to_ascii_lowercase());
    columns
}

/// The fields that `sacct` can print.
pub fn sacct_names() -> Vec<&'static str> {
    sacct_columns().iter().map(|column| column.header).collect()
}

/// Reads `sacct`'s list of `name[%[-]width]`. A name that is cut short means the first that begins so.
pub fn sacct_layout(format: &str) -> Result<Layout, FormatError> {
    let known = sacct_columns();
    let all = sacct_names().join(",");
    let is_all = |item: &str| item.eq_ignore_ascii_case("all");
    let items: Vec<_> = split_list(format).map(|item| if is_all(item) { &all } else { item }).collect();
    sized_layout(&items.join(","), |name| sacct_column(&known, name).cloned())
}

/// The same for `sacctmgr` and `sshare`.
pub fn named_layout<T: Table>(fields: &'static [Field<T>], format: &str) -> Result<Layout, FormatError> {
    let known = fields.iter().filter_map(|field| {
        let (listed, accounted) = (field.listed.as_ref()?, field.accounted?);
        Some((listed.names, (field.name, listed, accounted.width)))
    });
    sized_layout(format, |name| {
        let (field, listed, width) = find_named(name, known.clone()).ok_or_else(|| FormatError::Field {
            word: name.to_owned(),
            suggestion: suggest(name, known.clone().flat_map(|(names, _)| split_list(names))),
        })?;
        Ok(Column { absent: "", ..column((field, listed), width > 0, width.unsigned_abs().into(), " ") })
    })
}

/// Reads such a list, given a way to find each name.
pub fn sized_layout(
    format: &str,
    find: impl Fn(&str) -> Result<Column, FormatError>,
) -> Result<Layout, FormatError> {
    let columns = split_list(format).map(|item| {
        let (name, size) = item.split_once('%').map_or((item, None), |(name, size)| (name, Some(size)));
        let mut column = find(name)?;
        if let Some(size) = size {
            column.right = !size.starts_with('-');
            column.width = Some(width(size.strip_prefix('-').unwrap_or(size))?)
                .filter(|&w| w > 0)
                .unwrap_or(column.width);
        }
        Ok(column)
    });
    Ok(Layout { prefix: String::new(), columns: collect(columns)? })
}

fn sacct_column<'a>(known: &'a [Column], name: &str) -> Result<&'a Column, FormatError> {
    let begins = |full: &str| {
        !name.is_empty() && full.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    known.iter().find(|column| begins(column.header)).ok_or_else(|| {
        match SACCT_UNKNOWN.split_whitespace().find(|unknown| begins(unknown)) {
            Some(unknown) => FormatError::NotRecorded(unknown),
            None => FormatError::Field {
                word: name.to_owned(),
                suggestion: suggest(name, known.iter().map(|column| column.header)),
            },
        }
    })
}
