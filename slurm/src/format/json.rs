//! Rows as JSON objects, with a member for each field.
//!
//! Times are seconds since the epoch, durations are seconds, and memory is in megabytes.

use std::fmt::Write;

use berth_proto::UNLIMITED;
use serde_json::json;

use super::Style;
use crate::fields::Value;

/// These look like numbers in some rows and not in others.
const ALWAYS_TEXT: [&str; 4] = ["id", "raw_id", "tasks", "node_range"];

pub struct Json {
    /// `None` for a column that repeats another, or holds nothing.
    members: Vec<Option<Member>>,
}

struct Member {
    key: String,
    is_text: bool,
}

impl Json {
    pub fn new(fields: &[String]) -> Self {
        let mut members: Vec<Option<Member>> = Vec::new();
        for field in fields {
            let key = key(field);
            let is_new = field != "unused" && members.iter().flatten().all(|member| member.key != key);
            members.push(is_new.then(|| Member { key, is_text: ALWAYS_TEXT.contains(&field.as_str()) }));
        }
        Self { members }
    }

    pub fn write_row(&self, out: &mut String, style: &Style, row: &[Value]) {
        out.push('{');
        let members =
            self.members.iter().zip(row).filter_map(|(member, value)| Some((member.as_ref()?, value)));
        for (i, (member, value)) in members.enumerate() {
            out.extend([if i > 0 { "," } else { "" }, "\"", &member.key, "\":"]);
            match value {
                Value::Number(number) if member.is_text => write_json(out, &number.to_string().into()),
                _ => write_json(out, &typed(style, value)),
            }
        }
        out.push('}');
    }
}

/// A field's first name, in snake case.
fn key(field: &str) -> String {
    let name =
        field.split(',').next().unwrap_or(field).trim_start_matches("accounted_").replace("TRES", "Tres");
    let (mut key, mut after_lower) = (String::new(), false);
    for c in name.chars() {
        key.extend((after_lower && c.is_ascii_uppercase()).then_some('_'));
        key.push(c.to_ascii_lowercase());
        after_lower = c.is_ascii_lowercase();
    }
    key
}

fn typed(style: &Style, value: &Value) -> serde_json::Value {
    match *value {
        Value::Absent | Value::Limit(UNLIMITED) => serde_json::Value::Null,
        Value::Text(ref text) | Value::Aside(ref text) => json!(text),
        Value::Indented(_, ref text) => json!(text),
        Value::Number(number) | Value::Time(number) => json!(number),
        Value::Fraction(number) => json!(f64::from(number) / f64::from(u32::MAX)),
        Value::Decimal { bits, .. } => json!(f64::from_bits(bits)),
        Value::Elapsed(number) | Value::Megabytes(number) => json!(number),
        Value::CpuTime(ms) => json!(ms as f64 / 1000.0),
        Value::Kilobytes(kb) => json!(kb as f64 / 1024.0),
        Value::Limit(seconds) => json!(seconds),
        Value::Exit { code, signal } => json!({ "code": code, "signal": signal }),
        Value::Tres { ref tres, billing } => {
            let parts = super::style::tres_parts(tres, billing).into_iter();
            parts.filter(|&(_, amount)| amount > 0).collect()
        }
        Value::Task { .. } => {
            let mut text = String::new();
            style.write(&mut text, value, "");
            text.into()
        }
    }
}

/// Also escapes the control characters that JSON allows as they are, since terminals obey some of them.
pub fn write_json(out: &mut String, value: &serde_json::Value) {
    for c in value.to_string().chars() {
        if c.is_control() {
            // Writing to a String cannot fail.
            let _ = write!(out, "\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
}
