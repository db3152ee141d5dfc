//! How each command prints each kind of value.

use std::fmt::Write;

use berth_proto::UNLIMITED;
use berth_state::Tres;

use super::Clock;
use crate::fields::Value;
use crate::text::printable;
use crate::values::write_duration;

const UNITS: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Squeue,
    Sinfo,
    Sacct,
    Scontrol,
    Sprio,
}

impl Command {
    pub fn name(self) -> &'static str {
        match self {
            Self::Squeue => "squeue",
            Self::Sinfo => "sinfo",
            Self::Sacct => "sacct",
            Self::Scontrol => "scontrol",
            Self::Sprio => "sprio",
        }
    }
}

/// The unit for amounts of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Units(Option<usize>);

impl Units {
    pub const MEGABYTES: Self = Self(Some(1));

    /// `K`, `M`, `G`, `T` or `P`, in either case.
    pub fn named(name: &str) -> Option<Self> {
        let letter: char = name.to_ascii_uppercase().parse().ok()?;
        UNITS.iter().position(|&unit| unit == letter).map(|power| Self(Some(power)))
    }

    /// By default, in the largest unit of which the amount is a whole number of halves.
    fn write(self, out: &mut String, mb: u64) {
        self.write_kb(out, u128::from(mb) << 10);
    }

    fn write_kb(self, out: &mut String, kb: u128) {
        if kb == 0 {
            return out.push('0');
        }
        let fits = |power: &usize| kb >> (10 * power) > 0 && (kb * 2).trailing_zeros() as usize >= 10 * power;
        let power = self.0.or_else(|| (1..UNITS.len()).rfind(fits)).unwrap_or(0);
        let unit = 1u128 << (10 * power);
        if kb.is_multiple_of(unit) {
            push_number(out, kb / unit);
        } else {
            // Writing to a String cannot fail.
            let _ = write!(out, "{:.2}", kb as f64 / unit as f64);
        }
        out.push(UNITS[power]);
    }
}

#[derive(Debug)]
pub struct Style {
    pub command: Command,
    pub units: Units,
    /// Measured memory stays in kilobytes, as under `--noconvert`.
    pub unconverted: bool,
    pub clock: Clock,
}

impl Style {
    /// As `command` prints with no option.
    pub fn plain(command: Command) -> Self {
        Self { command, units: Units::default(), unconverted: false, clock: Clock::default() }
    }

    pub fn write(&self, out: &mut String, value: &Value, absent: &str) {
        let padded = matches!(self.command, Command::Sacct | Command::Scontrol);
        match *value {
            Value::Absent => out.push_str(absent),
            Value::Text(ref text) => push_escaped(out, text),
            Value::Aside(ref text) => {
                out.push('(');
                push_escaped(out, text);
                out.push(')');
            }
            Value::Indented(spaces, ref text) => push_escaped(out, &(" ".repeat(spaces) + text)),
            Value::CpuTime(ms @ 1..3_600_000) => {
                let _ = write!(out, "{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000);
            }
            Value::CpuTime(ms) => write_duration(out, ms / 1000, true),
            Value::Decimal { bits, places } => {
                let _ = write!(out, "{:.*}", places.into(), f64::from_bits(bits));
            }
            Value::Number(number) => push_number(out, number),
            Value::Fraction(number) => {
                let _ = write!(out, "{:.14}", f64::from(number) / f64::from(u32::MAX));
            }
            Value::Time(seconds) => self.clock.write(out, seconds),
            Value::Limit(UNLIMITED) if self.command == Command::Sinfo => out.push_str("infinite"),
            Value::Limit(UNLIMITED) => out.push_str("UNLIMITED"),
            Value::Limit(seconds) => write_duration(out, seconds.into(), padded),
            Value::Elapsed(seconds) => write_duration(out, seconds, padded),
            Value::Megabytes(mb) => self.units.write(out, mb),
            Value::Kilobytes(kb) if self.unconverted => Units(Some(0)).write_kb(out, kb.into()),
            Value::Kilobytes(kb) => self.units.write_kb(out, kb.into()),
            Value::Task { array, index } => push_pair(out, array, '_', index),
            Value::Exit { code, signal } => push_pair(out, code.into(), ':', signal),
            Value::Tres { ref tres, billing } => self.write_tres(out, tres, billing),
        }
    }

    fn write_tres(&self, out: &mut String, tres: &Tres, billing: u64) {
        let mut parts = tres_parts(tres, billing);
        let mut units = Units::default();
        if self.command == Command::Sacct {
            parts.sort_unstable();
            units = self.units;
        }
        for (i, (name, amount)) in parts.into_iter().filter(|&(_, amount)| amount > 0).enumerate() {
            out.extend([if i > 0 { "," } else { "" }, &printable(name), "="]);
            if name == "mem" { units.write(out, amount) } else { push_number(out, amount) }
        }
    }
}

/// Each resource by its name in Slurm, with its amount.
pub fn tres_parts(tres: &Tres, billing: u64) -> Vec<(&str, u64)> {
    let mut parts =
        vec![("cpu", tres.cpus), ("mem", tres.memory_mb), ("node", tres.nodes), ("billing", billing)];
    parts.extend(tres.named.iter().map(|(name, count)| (name.as_str(), *count)));
    parts
}

fn push_escaped(out: &mut String, text: &str) {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        out.push_str(text);
    } else {
        out.push_str(&printable(text));
    }
}

fn push_number(out: &mut String, number: impl itoa::Integer) {
    out.push_str(itoa::Buffer::new().format(number));
}

fn push_pair(out: &mut String, first: u64, separator: char, second: u32) {
    push_number(out, first);
    out.push(separator);
    push_number(out, second);
}
