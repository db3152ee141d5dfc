//! Records of `Key=value` words, as `scontrol show` prints them.

use super::Style;
use crate::fields::Value;

/// A template. `{field}` is a value, and `{field|word}` names the word for an absent one. With
/// `{before?field}` or `{before?field?after}`, that text is left out along with an absent value.
pub struct Record {
    holes: Vec<Hole>,
    end: String,
}

struct Hole {
    before: String,
    /// Around a value that is present.
    around: (String, String),
    field: String,
    absent: String,
}

impl Record {
    pub fn new(template: &str) -> Self {
        let mut holes = Vec::new();
        let mut rest = template;
        while let Some((before, (hole, after))) =
            rest.split_once('{').and_then(|(before, more)| Some((before, more.split_once('}')?)))
        {
            let (left, hole) = hole.split_once('?').unwrap_or(("", hole));
            let (hole, right) = hole.split_once('?').unwrap_or((hole, ""));
            let (field, absent) = hole.split_once('|').unwrap_or((hole, ""));
            holes.push(Hole {
                before: before.to_owned(),
                around: (left.to_owned(), right.to_owned()),
                field: field.to_owned(),
                absent: absent.to_owned(),
            });
            rest = after;
        }
        Self { holes, end: rest.to_owned() }
    }

    pub fn fields(&self) -> Vec<String> {
        self.holes.iter().map(|hole| hole.field.clone()).collect()
    }

    pub fn write(&self, out: &mut String, style: &Style, row: &[Value]) {
        for (hole, value) in self.holes.iter().zip(row) {
            out.push_str(&hole.before);
            if *value == Value::Absent {
                out.push_str(&hole.absent);
                continue;
            }
            out.push_str(&hole.around.0);
            style.write(out, value, "");
            out.push_str(&hole.around.1);
        }
        out.push_str(&self.end);
    }
}
