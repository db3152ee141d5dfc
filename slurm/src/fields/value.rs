//! The typed values of fields. How one looks is for the command to say, in the caller's time zone and units.

use std::borrow::Cow;

use berth_state::Tres;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// Each listing has its own word for this, such as `(null)` or `Unknown`.
    Absent,
    Text(Cow<'a, str>),
    /// Text that stands in for another kind of value, in parentheses.
    Aside(Cow<'a, str>),
    /// A name in a tree, after that many spaces.
    Indented(usize, Cow<'a, str>),
    Number(i64),
    /// The bits of an `f64` that is not negative, and how many decimals to print.
    Decimal {
        bits: u64,
        places: u8,
    },
    /// A number out of `u32::MAX`.
    Fraction(u32),
    /// Seconds since the epoch.
    Time(i64),
    /// Seconds.
    Elapsed(u64),
    /// Seconds, or [`berth_proto::UNLIMITED`].
    Limit(u32),
    /// Milliseconds.
    CpuTime(u64),
    Megabytes(u64),
    Kilobytes(u64),
    Task {
        array: u64,
        index: u32,
    },
    Exit {
        code: u32,
        signal: u32,
    },
    /// Amounts that are zero are not printed.
    Tres {
        tres: Box<Tres>,
        billing: u64,
    },
}

impl<'a> Value<'a> {
    pub(super) fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    /// Absent if the text is empty.
    pub(super) fn filled(text: impl Into<Cow<'a, str>>) -> Self {
        Some(text.into()).filter(|text| !text.is_empty()).map_or(Self::Absent, Self::Text)
    }

    pub(super) fn tres(tres: Tres, billing: u64) -> Self {
        Self::Tres { tres: Box::new(tres), billing }
    }

    pub fn decimal(number: f64, places: u8) -> Self {
        Self::Decimal { bits: number.to_bits(), places }
    }

    pub(super) fn path(bytes: &'a [u8]) -> Self {
        Self::filled(String::from_utf8_lossy(bytes))
    }

    pub(super) fn number(number: impl TryInto<i64>) -> Self {
        Self::Number(number.try_into().unwrap_or(i64::MAX))
    }

    pub(super) fn time(ms: Option<i64>) -> Self {
        ms.map_or(Self::Absent, |ms| Self::Time(ms.div_euclid(1000)))
    }

    /// With commas between them, or absent if there is none.
    pub(super) fn list<S: AsRef<str>>(items: &'a [S]) -> Self {
        match items {
            [only] => Self::text(only.as_ref()),
            _ => Self::filled(items.iter().map(S::as_ref).collect::<Vec<_>>().join(",")),
        }
    }

    /// As a sorted host list, or absent if there is none.
    pub(super) fn hosts(mut names: impl ExactSizeIterator<Item = &'a str>) -> Self {
        if names.len() <= 1 {
            return names.next().map_or(Self::Absent, Self::text);
        }
        let mut names: Vec<&str> = names.collect();
        crate::hostlist::sort(&mut names);
        Self::text(crate::hostlist::compress(names))
    }

    /// What to sort by: a number that orders values of one kind, with absent ones first, or else text.
    pub fn into_key(self) -> Result<u64, Cow<'a, str>> {
        match self {
            Self::Absent => Ok(0),
            Self::Text(text) | Self::Aside(text) | Self::Indented(_, text) => Err(text),
            Self::Decimal { bits: number, .. } | Self::CpuTime(number) => Ok(number),
            Self::Number(number) | Self::Time(number) => Ok(number.cast_unsigned() ^ (1 << 63)),
            Self::Fraction(number) | Self::Limit(number) => Ok(number.into()),
            Self::Elapsed(number) | Self::Megabytes(number) | Self::Kilobytes(number) => Ok(number),
            Self::Task { array, index } => Ok(array.saturating_mul(1 << 30).saturating_add(index.into())),
            Self::Exit { code, signal } => Ok(u64::from(code) << 32 | u64::from(signal)),
            Self::Tres { tres, .. } => Ok(tres.cpus),
        }
    }
}
