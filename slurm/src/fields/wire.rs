//! Values as they travel in [`Rows`]: a tag and varints each, with all the text of a chunk in one string.

use std::mem::take;

use berth_proto::Rows;
use berth_state::Tres;

use super::Value;

/// A chunk is worth sending at this size: small enough that the command prints while the replica encodes.
const CHUNK_BYTES: usize = 48 << 10;

const ABSENT: u8 = 0;
const TEXT: u8 = 1;
const ASIDE: u8 = 2;
const NUMBER: u8 = 3;
const FRACTION: u8 = 4;
const TIME: u8 = 5;
const ELAPSED: u8 = 6;
const LIMIT: u8 = 7;
const MEGABYTES: u8 = 8;
const TASK: u8 = 9;
const EXIT: u8 = 10;
const TRES: u8 = 11;
const KILOBYTES: u8 = 32;
const DECIMAL: u8 = 20;
const INDENTED: u8 = 21;
const CPU_TIME: u8 = 22;

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoder {
    cells: Vec<u8>,
    text: String,
}

/// A position in an [`Encoder`], between two values.
#[derive(Clone, Copy, Debug)]
pub struct Mark(usize, usize);

impl Encoder {
    pub fn push(&mut self, value: &Value) {
        match *value {
            Value::Absent => self.put(ABSENT, []),
            Value::Text(ref text) => self.put_text(TEXT, text),
            Value::Aside(ref text) => self.put_text(ASIDE, text),
            Value::Indented(spaces, ref text) => {
                self.put(INDENTED, [spaces as u64, text.len() as u64]);
                self.text.push_str(text);
            }
            Value::CpuTime(ms) => self.put(CPU_TIME, [ms]),
            Value::Decimal { bits, places } => self.put(DECIMAL, [bits, places.into()]),
            Value::Number(number) => self.put(NUMBER, [number.cast_unsigned()]),
            Value::Fraction(number) => self.put(FRACTION, [number.into()]),
            Value::Time(seconds) => self.put(TIME, [seconds.cast_unsigned()]),
            Value::Elapsed(seconds) => self.put(ELAPSED, [seconds]),
            Value::Limit(seconds) => self.put(LIMIT, [seconds.into()]),
            Value::Megabytes(mb) => self.put(MEGABYTES, [mb]),
            Value::Kilobytes(kb) => self.put(KILOBYTES, [kb]),
            Value::Task { array, index } => self.put(TASK, [array, index.into()]),
            Value::Exit { code, signal } => self.put(EXIT, [code.into(), signal.into()]),
            Value::Tres { ref tres, billing } => {
                self.put(TRES, [tres.cpus, tres.memory_mb, tres.nodes, billing, tres.named.len() as u64]);
                for (name, count) in &tres.named {
                    self.put_text(TEXT, name);
                    self.put(NUMBER, [*count]);
                }
            }
        }
    }

    fn put_text(&mut self, tag: u8, text: &str) {
        self.put(tag, [text.len() as u64]);
        // Copying nothing from no page is slower than copying something.
        if !text.is_empty() {
            self.text.push_str(text);
        }
    }

    fn put<const N: usize>(&mut self, tag: u8, numbers: [u64; N]) {
        self.cells.push(tag);
        for mut number in numbers {
            while number >= 0x80 {
                self.cells.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.cells.push(number as u8);
        }
    }

    pub fn mark(&self) -> Mark {
        Mark(self.cells.len(), self.text.len())
    }

    /// Appends the values between two marks of `source`.
    pub fn copy(&mut self, source: &Self, from: Mark, to: Mark) {
        self.cells.extend_from_slice(&source.cells[from.0..to.0]);
        self.text.push_str(&source.text[from.1..to.1]);
    }

    pub fn bytes(&self) -> usize {
        self.cells.len() + self.text.len()
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= CHUNK_BYTES
    }

    /// What has been pushed, leaving the encoder empty.
    pub fn take(&mut self) -> Rows {
        Rows { cells: take(&mut self.cells).into(), text: take(&mut self.text), ..Rows::default() }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the controller's answer cannot be read")]
pub struct Malformed;

pub struct Decoder<'a> {
    cells: &'a [u8],
    text: &'a str,
}

impl<'a> Decoder<'a> {
    pub fn new(rows: &'a Rows) -> Self {
        Self { cells: &rows.cells, text: &rows.text }
    }

    /// Replaces the values in `row` with the next row's. False at the end of the chunk.
    pub fn next_row(&mut self, row: &mut [Value<'a>]) -> Result<bool, Malformed> {
        if self.cells.is_empty() || row.is_empty() {
            return Ok(false);
        }
        for value in row {
            *value = self.value().ok_or(Malformed)?;
        }
        Ok(true)
    }

    fn value(&mut self) -> Option<Value<'a>> {
        Some(match *self.cells.split_off_first()? {
            ABSENT => Value::Absent,
            TEXT => Value::Text(self.text()?.into()),
            ASIDE => Value::Aside(self.text()?.into()),
            INDENTED => Value::Indented(self.number::<u8>()?.into(), self.text()?.into()),
            CPU_TIME => Value::CpuTime(self.number()?),
            DECIMAL => Value::Decimal { bits: self.number()?, places: self.number()? },
            NUMBER => Value::Number(self.number::<u64>()?.cast_signed()),
            FRACTION => Value::Fraction(self.number()?),
            TIME => Value::Time(self.number::<u64>()?.cast_signed()),
            ELAPSED => Value::Elapsed(self.number()?),
            LIMIT => Value::Limit(self.number()?),
            MEGABYTES => Value::Megabytes(self.number()?),
            KILOBYTES => Value::Kilobytes(self.number()?),
            TASK => Value::Task { array: self.number()?, index: self.number()? },
            EXIT => Value::Exit { code: self.number()?, signal: self.number()? },
            TRES => self.tres()?,
            _ => return None,
        })
    }

    fn tres(&mut self) -> Option<Value<'a>> {
        let (cpus, memory_mb, nodes, billing) =
            (self.number()?, self.number()?, self.number()?, self.number()?);
        let named = (0..self.number::<usize>()?).map(|_| {
            self.cells.split_off_first().filter(|&&tag| tag == TEXT)?;
            let name = self.text()?.to_owned();
            self.cells.split_off_first().filter(|&&tag| tag == NUMBER)?;
            Some((name, self.number()?))
        });
        Some(Value::tres(Tres { cpus, memory_mb, nodes, named: named.collect::<Option<_>>()? }, billing))
    }

    fn text(&mut self) -> Option<&'a str> {
        let length = self.number()?;
        let (text, rest) = self.text.split_at_checked(length)?;
        self.text = rest;
        Some(text)
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut number = 0;
        for group in 0..10 {
            let byte = *self.cells.split_off_first()?;
            number |= u64::from(byte & 0x7f) << (7 * group);
            if byte < 0x80 {
                return number.try_into().ok();
            }
        }
        None
    }
}
