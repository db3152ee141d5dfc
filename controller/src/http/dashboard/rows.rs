//! The rows of a query, with each value worded for a page.

use std::collections::HashMap;

use berth_proto::{self as pb, UNLIMITED};
use berth_scheduler::words::{Clock, memory, span};
use berth_slurm::fields::Value;
use berth_slurm::fields::wire::Decoder;
use berth_slurm::format::{Command, Style};
use berth_state::Time;
use tonic::Status;

#[derive(Clone, Default)]
pub struct Row(HashMap<&'static str, (String, f64)>);

/// 1,234,567.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// The page of a job as it is listed. The waiting tasks of an array lead to the array.
pub fn job_path(id: &str) -> String {
    format!("/jobs/{}", id.split_once("_[").map_or(id, |(array, _)| array))
}

fn word(value: &Value, clock: &Clock, style: &Style) -> (String, f64) {
    let mut text = String::new();
    match *value {
        Value::Time(seconds) => text = clock.at(Time(seconds.saturating_mul(1000))),
        Value::Limit(UNLIMITED) => text = "no limit".into(),
        Value::Limit(seconds) => text = span(u64::from(seconds) * 1000),
        Value::Elapsed(seconds) => text = span(seconds.saturating_mul(1000)),
        Value::Megabytes(mb) => text = memory(mb),
        Value::Kilobytes(kb) => text = memory(kb.div_ceil(1024)),
        _ => style.write(&mut text, value, ""),
    }
    let number = match *value {
        Value::Number(number) => number as f64,
        Value::Decimal { bits, .. } => f64::from_bits(bits),
        Value::Indented(depth, _) => depth as f64,
        _ => 0.0,
    };
    (text, number)
}

impl Row {
    pub fn decode(columns: &[&'static str], chunks: &[pb::Rows], clock: &Clock) -> Result<Vec<Self>, Status> {
        let (style, mut rows) = (Style::plain(Command::Squeue), Vec::new());
        for chunk in chunks {
            let (mut decoder, mut values) = (Decoder::new(chunk), vec![Value::Absent; columns.len()]);
            while decoder.next_row(&mut values).map_err(|error| Status::internal(error.to_string()))? {
                let cells = values.iter().map(|value| word(value, clock, &style));
                rows.push(Self(columns.iter().copied().zip(cells).collect()));
            }
        }
        Ok(rows)
    }

    /// Empty for an absent value.
    pub fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", |(text, _)| text)
    }

    /// For a name in a tree, its depth.
    pub fn number(&self, column: &str) -> f64 {
        self.0.get(column).map_or(0.0, |&(_, number)| number)
    }

    /// The values that are there, under their labels.
    pub fn facts(&self, labelled: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
        let facts = labelled.iter().map(|&(label, column)| (label, self.text(column).to_owned()));
        facts.filter(|(_, text)| !text.is_empty()).collect()
    }

    pub fn path(&self) -> String {
        job_path(self.text("id"))
    }

    /// Without who cancelled it. Only the second of these columns has a step's.
    fn state_name(&self) -> &str {
        let column = if self.0.contains_key("state") { "state" } else { "accounted_state" };
        self.text(column).split(' ').next().unwrap_or_default()
    }

    /// The state, as a word in a sentence.
    pub fn state(&self) -> String {
        self.state_name().replace('_', " ").to_lowercase()
    }

    /// The class that colours that state.
    pub fn tone(&self) -> &'static str {
        match self.state_name() {
            "RUNNING" | "COMPLETING" => "used",
            "PENDING" | "SUSPENDED" => "stranded",
            "COMPLETED" => "planned",
            "CANCELLED" | "REQUEUED" | "PREEMPTED" => "quiet",
            _ => "drained",
        }
    }

    pub fn is_pending(&self) -> bool {
        self.state_name() == "PENDING"
    }
}
