//! Inline SVG. Positions are attributes and colours are classes, since the page's policy allows no inline
//! style. Wherever there is text they are percentages, so that a drawing stretches and its letters do not.

pub mod graph;
pub mod load;
pub mod map;
pub mod timeline;

use berth_scheduler::words::Clock;
use berth_state::Time;

const MAX_TICKS: u64 = 8;

/// Of `whole`, to two places.
pub fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole * 10_000.0).round() / 100.0 } else { 0.0 }
}

/// A label at some percentage along an axis.
#[derive(Clone)]
pub struct Mark {
    pub at: f64,
    pub label: String,
}

/// Round times, but for any so near an end that its label would be cut.
pub fn time_marks(clock: &Clock, from: Time, until: Time) -> Vec<Mark> {
    let all_ms = until.ms_since(from);
    let mark = |(time, label): (Time, String)| Mark {
        at: percent(time.ms_since(from) as f64, all_ms as f64),
        label,
    };
    let marks = clock.ticks(from, until, all_ms / MAX_TICKS).into_iter().map(mark);
    marks.filter(|mark| (2.0..98.0).contains(&mark.at)).collect()
}
