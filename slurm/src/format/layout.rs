//! Lines of columns, as `squeue`, `sinfo` and `sacct` print them.

use berth_proto::UNLIMITED;

use super::{Command, Style};
use crate::fields::Value;

const SPACES: &str = "                                                                ";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub prefix: String,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub field: &'static str,
    pub header: &'static str,
    pub absent: &'static str,
    /// In bytes, as in Slurm. Zero is as wide as the value.
    pub width: usize,
    pub right: bool,
    pub suffix: String,
}

/// What becomes of a value that is wider than its column.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Overflow {
    Cut,
    CutWithPlus,
    Spill,
}

impl Layout {
    /// The columns to ask for. A format with none still has a line for each row, so it asks for `filler`.
    pub fn fields(&self, filler: &str) -> Vec<String> {
        let fields = self.columns.iter().map(|column| column.field);
        fields.chain(self.columns.is_empty().then_some(filler)).map(str::to_owned).collect()
    }

    /// Prints each value whole, with `delimiter` between them.
    pub fn delimit(&mut self, delimiter: &str, ends_line: bool) {
        let count = self.columns.len();
        for (number, column) in (1..).zip(&mut self.columns) {
            column.width = 0;
            column.suffix = if ends_line || number < count { delimiter } else { "" }.to_owned();
        }
    }

    pub fn write_header(&self, out: &mut String) {
        self.write_line(out, |out, column, _| {
            out.push_str(column.header);
            Overflow::Cut
        });
    }

    /// The dashes under `sacct`'s header.
    pub fn write_rule(&self, out: &mut String) {
        self.write_line(out, |out, column, _| {
            out.push_str(&"-".repeat(column.width));
            Overflow::Cut
        });
    }

    pub fn write_row(&self, out: &mut String, style: &Style, row: &[Value]) {
        self.write_line(out, |out, column, i| {
            let value = row.get(i).unwrap_or(&Value::Absent);
            style.write(out, value, column.absent);
            match (style.command, value) {
                (Command::Squeue, Value::Limit(UNLIMITED)) => Overflow::Cut,
                (Command::Squeue, Value::Elapsed(_) | Value::Limit(_))
                | (Command::Sacct, Value::Elapsed(_) | Value::Number(_)) => Overflow::Spill,
                (Command::Sacct, Value::Time(_)) => Overflow::Cut,
                (Command::Sacct, _) => Overflow::CutWithPlus,
                _ => Overflow::Cut,
            }
        });
    }

    fn write_line(&self, out: &mut String, mut cell: impl FnMut(&mut String, &Column, usize) -> Overflow) {
        out.push_str(&self.prefix);
        for (i, column) in self.columns.iter().enumerate() {
            let start = out.len();
            let overflow = cell(out, column, i);
            if column.width > 0 {
                column.fit(out, start, overflow);
            }
            out.push_str(&column.suffix);
        }
        out.push('\n');
    }
}

impl Column {
    /// Cuts or pads the text from `start` on. No character is cut in two.
    fn fit(&self, out: &mut String, start: usize, overflow: Overflow) {
        let end = start + self.width;
        if out.len() > end && overflow != Overflow::Spill {
            let plus = if overflow == Overflow::CutWithPlus { "+" } else { "" };
            out.truncate((start..=end - plus.len()).rfind(|&at| out.is_char_boundary(at)).unwrap_or(start));
            out.push_str(plus);
        }
        while out.len() < end {
            let padding = &SPACES[..SPACES.len().min(end - out.len())];
            if self.right { out.insert_str(start, padding) } else { out.push_str(padding) }
        }
    }
}
