//! Samples as steps over time. Where there is no sample, nothing is drawn.

use std::fmt::Write;

use askama::Template;
use berth_scheduler::words::{Clock, span};
use berth_state::Time;

use super::{Mark, percent, time_marks};
use crate::http::dashboard::rows::grouped;
use crate::http::dashboard::samples::{Series, Sums};

/// A young controller's few samples are spread over this many slots.
const LEAST_SLOTS: i64 = 36;
/// Tops for an axis of time, of which a half is round too.
const TOPS_S: [f64; 11] = [2.0, 10.0, 30.0, 120.0, 600.0, 1800.0, 3600.0, 7200.0, 21600.0, 43200.0, 86400.0];

#[derive(Clone, Copy)]
pub enum Unit {
    Percent,
    Count,
    Seconds,
}

/// A class, a name, and the value in a slot if it has one.
pub type Measure = (&'static str, &'static str, fn(&Sums) -> Option<f64>);

pub struct Subject {
    pub title: &'static str,
    pub unit: Unit,
    pub measures: &'static [Measure],
}

#[derive(Template)]
#[template(path = "graph.html")]
pub struct Graph {
    title: &'static str,
    lines: Vec<Line>,
    levels: Vec<Mark>,
    marks: Vec<Mark>,
}

struct Line {
    class: &'static str,
    name: &'static str,
    /// The greatest value, in words.
    peak: String,
    edge: String,
    area: String,
}

/// The least round number that is no smaller, and whose half is whole.
fn round_up(most: f64) -> f64 {
    let mut tops =
        (0..18).flat_map(|power| [2.0, 4.0, 6.0, 8.0, 10.0].map(|first| first * 10f64.powi(power)));
    tops.find(|&top| top >= most).unwrap_or(most)
}

impl Unit {
    fn top(self, most: f64) -> f64 {
        match self {
            Self::Percent => 100.0,
            Self::Count => round_up(most),
            Self::Seconds => TOPS_S
                .into_iter()
                .find(|&top| top >= most)
                .unwrap_or_else(|| round_up(most / 86400.0) * 86400.0),
        }
    }

    fn word(self, value: f64) -> String {
        match self {
            Self::Percent => format!("{value:.0}%"),
            Self::Count => grouped(value.round() as u64),
            Self::Seconds => span((value * 1000.0) as u64),
        }
    }
}

impl Graph {
    pub fn new(subject: &Subject, series: &Series, clock: &Clock) -> Self {
        let until =
            series.slots.last().map_or(clock.now, |(start, _)| Time(start.0 + series.slot_ms)).max(clock.now);
        let first = series.slots.first().map_or(until, |&(start, _)| start);
        let from = first.min(Time(until.0 - LEAST_SLOTS * series.slot_ms));
        let peak =
            |&(.., value): &Measure| series.slots.iter().filter_map(|(_, sums)| value(sums)).reduce(f64::max);
        let top = subject.unit.top(subject.measures.iter().filter_map(peak).fold(0.0, f64::max));
        let x = |ms: i64| percent((ms - from.0) as f64, until.ms_since(from) as f64);
        let line = |measure: &Measure| {
            let &(class, name, value) = measure;
            let steps = series.slots.iter().filter_map(|(start, sums)| {
                Some((x(start.0), x(start.0 + series.slot_ms), percent(top - value(sums)?, top)))
            });
            let (edge, area) = paths(&Vec::from_iter(steps));
            Line {
                class,
                name,
                peak: peak(measure).map(|most| subject.unit.word(most)).unwrap_or_default(),
                edge,
                area,
            }
        };
        let level = |at: f64| Mark { at, label: subject.unit.word(top * (100.0 - at) / 100.0) };
        Self {
            title: subject.title,
            lines: subject.measures.iter().map(line).collect(),
            levels: [0.0, 50.0, 100.0].map(level).into(),
            marks: time_marks(clock, from, until),
        }
    }
}

/// The upper edge of some steps, and all that is under it. A step has a left, a right and a depth.
fn paths(steps: &[(f64, f64, f64)]) -> (String, String) {
    let (mut edge, mut area) = (String::new(), String::new());
    for run in steps.chunk_by(|before, after| before.1 == after.0) {
        let (left, _, y) = run[0];
        let rest: String = run.iter().map(|(_, right, y)| format!("V{y}H{right}")).collect();
        // Writing to a String cannot fail.
        let _ = (write!(edge, "M{left} {y}{rest}"), write!(area, "M{left} 100{rest}V100z"));
    }
    (edge, area)
}
