//! The plan: a lane for each band of nodes, filled to the share of its CPUs that is taken.

use std::fmt::Write;

use askama::Template;
use berth_proto as pb;
use berth_scheduler::words::Clock;
use berth_state::Time;

use super::{Mark, percent, time_marks};
use crate::http::dashboard::rows::job_path;

/// The class and the word for each of a stretch's shares.
const USES: [(&str, &str); 5] = [
    ("used", "running"),
    ("planned", "firm"),
    ("estimated", "estimated"),
    ("stranded", "reserved"),
    ("drained", "drained"),
];
/// The percentage of a lane that one character of a job's id is allowed.
const CHARACTER: f64 = 0.9;

#[derive(Template)]
#[template(path = "timeline.html")]
pub struct Timeline {
    steps: usize,
    marks: Vec<Mark>,
    lanes: Vec<Lane>,
}

struct Lane {
    heading: String,
    label: String,
    layers: Vec<(&'static str, String)>,
    tenants: Vec<Tenant>,
}

struct Tenant {
    job: String,
    path: String,
    from: f64,
    size: f64,
    has_room: bool,
}

impl Timeline {
    pub fn new(chart: &pb::Chart, clock: &Clock) -> Self {
        let (steps, from) = (chart.bands.first().map_or(0, |band| band.taken.len()), Time(chart.from_ms));
        let lane = |band: &pb::Band| {
            let stretches = squared(band.stretches.clone());
            Lane {
                heading: band.heading.clone(),
                label: band.label.clone(),
                layers: layers(&stretches),
                tenants: tenants(&stretches, steps as f64),
            }
        };
        let marks = time_marks(clock, from, from.plus_ms(chart.step_ms * steps as u64));
        Self { steps, marks, lanes: chart.bands.iter().map(lane).collect() }
    }
}

/// A job that ends within a step fills part of it, which would look like a smaller job. Such a step is
/// drawn as the neighbour that it is most like.
fn squared(mut all: Vec<pb::Stretch>) -> Vec<pb::Stretch> {
    for at in 1..all.len().saturating_sub(1) {
        let (before, own, after) = (&all[at - 1], &all[at], &all[at + 1]);
        let apart = |a: &pb::Stretch, b: &pb::Stretch| -> u32 {
            a.shares.iter().zip(&b.shares).map(|(a, &b)| a.abs_diff(b)).sum()
        };
        let (back, on) = (apart(before, own), apart(own, after));
        if own.steps == 1 && back + on == apart(before, after) {
            let like = if back <= on { before } else { after }.clone();
            all[at] = pb::Stretch { steps: 1, ..like };
        }
    }
    all
}

/// In steps across, and hundredths up.
fn layers(stretches: &[pb::Stretch]) -> Vec<(&'static str, String)> {
    let (mut paths, mut x) = (USES.map(|(class, _)| (class, String::new())), 0_u32);
    for pb::Stretch { steps, shares, .. } in stretches {
        let mut room = 100;
        for ((_, path), &share) in paths.iter_mut().zip(shares).filter(|&(_, &share)| share > 0) {
            let height = share.min(room);
            room -= height;
            // Writing to a String cannot fail.
            let _ = write!(path, "M{x} {room}h{steps}v{height}H{x}");
        }
        x += steps;
    }
    paths.into_iter().filter(|(_, path)| !path.is_empty()).collect()
}

fn tenants(stretches: &[pb::Stretch], all_steps: f64) -> Vec<Tenant> {
    let (mut tenants, mut before) = (Vec::new(), 0.0);
    for run in stretches.chunk_by(|a, b| a.job == b.job) {
        let (job, steps) = (&run[0].job, f64::from(run.iter().map(|stretch| stretch.steps).sum::<u32>()));
        let (from, size) = (percent(before, all_steps), percent(steps, all_steps));
        let has_room = size >= (job.len() + 1) as f64 * CHARACTER;
        tenants.extend((!job.is_empty()).then(|| Tenant {
            job: job.clone(),
            path: job_path(job),
            from,
            size,
            has_room,
        }));
        before += steps;
    }
    tenants
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_is_squared_and_a_brief_job_is_kept() {
        let stretch = |(steps, share)| pb::Stretch { steps, shares: vec![share], job: String::new() };
        let all = squared([(9, 100), (1, 30), (5, 0), (1, 30), (5, 0)].map(stretch).into());
        assert_eq!(Vec::from_iter(all.iter().map(|each| each.shares[0])), [100, 0, 0, 30, 0]);
    }
}
