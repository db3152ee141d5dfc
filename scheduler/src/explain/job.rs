//! `berth why JOB`: which record to speak of, and what is said of every pending job.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_proto::{self as pb, JobState, SetbackCause, answer::Figures};
use berth_state::{Fit, Job, JobId, NodeId, Phase, TaskSet, Time};

use super::census::{View, overlooked};
use super::words::{all_of, count};
use super::{Explainer, answer};
use crate::Outlook;
use crate::search::promises;

/// An explanation being written.
#[derive(Default)]
pub struct Story {
    /// "Job 7" or "Job 7_2".
    pub subject: String,
    pub lines: Vec<String>,
    pub figures: pb::JobFigures,
    pub blocked_by: BTreeSet<JobId>,
}

impl Story {
    pub fn say(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    /// The opening sentence. `rest` follows the subject.
    pub fn waits(&mut self, word: &str, rest: impl std::fmt::Display) {
        self.figures.waits_for = word.into();
        self.lines.push(format!("{} {rest}", self.subject));
    }
}

impl Explainer<'_> {
    /// Explains one of `records`, which are all that `named` stands for: of an array, the task that is next to
    /// start, or else one that runs, or else one that failed. `None` if there are no records.
    pub fn job(&self, named: &pb::JobRef, records: &[&Job]) -> Option<pb::Answer> {
        let first_task = |job: &Job| job.array.as_ref().map(|part| part.tasks.first());
        let interest = |job: &&&Job| {
            (job.phase(), !job.is_eligible(), job.state == JobState::Completed, first_task(job))
        };
        let job = *records.iter().min_by_key(interest)?;
        let wanted = TaskSet::from_runs(&named.tasks).filter(|tasks| !tasks.is_empty());
        let task = wanted.map_or(first_task(job), |wanted| job.task_set().take(&wanted).first());
        let subject =
            format!("Job {}{}", job.origin(), task.map(|task| format!("_{task}")).unwrap_or_default());
        let mut story = Story { subject, ..Story::default() };
        if named.tasks.is_empty() && job.array.is_some() && named.id == job.origin().0 {
            story.say(array_summary(job.origin(), records));
        }
        match job.phase() {
            Phase::Pending => {
                self.pending(job, first_task(job).filter(|&first| Some(first) != task), &mut story)
            }
            Phase::Active => self.running(job, &mut story),
            Phase::Ended => self.ended(job, &mut story),
        }
        // All but the first line tells of the state of nodes and partitions.
        let hides_site = self.sight.hides(pb::Private::Nodes) || self.sight.hides(pb::Private::Partitions);
        if hides_site && !story.figures.nodes.is_empty() {
            story.lines.truncate(1);
            story.figures.nodes.clear();
        }
        let figures = pb::JobFigures {
            state: job.state.into(),
            reason: Outlook::new(self.state).reason_text(job).into_owned(),
            blocked_by: story
                .blocked_by
                .iter()
                .filter(|&&id| id != job.id && self.sees(id))
                .map(|id| id.0)
                .collect(),
            ..story.figures
        };
        Some(answer(story.lines, Figures::Job(figures)))
    }

    /// The job's shapes, the one that it is likeliest to start in first.
    pub(super) fn fits_of(&self, job: &Job) -> Vec<Arc<Fit>> {
        let (state, site) = (self.state, self.state.site());
        let mut fits: Vec<_> =
            job.shapes(site).into_iter().map(|shape| state.queues().fit(site, shape)).collect();
        fits.sort_by_cached_key(|fit| {
            let partition = site.partition(fit.shape.partition);
            let is_firm =
                partition.zip(job.firm.as_ref()).is_some_and(|(p, firm)| p.def.name == firm.partition);
            let is_barred = !partition.is_some_and(|partition| partition.starts_jobs())
                || state.block(job, fit.shape.partition, &fit.least_tres).is_some();
            (!is_firm, is_barred, fit.place_on_idle(site).is_none())
        });
        fits
    }

    /// `task_ahead` is the record's first task, if a later one was asked about.
    fn pending(&self, job: &Job, task_ahead: Option<u32>, story: &mut Story) {
        let (state, fits) = (self.state, self.fits_of(job));
        let Some(fit) = fits.first() else {
            return story.waits("partition", "cannot start: none of its partitions can run it any more.");
        };
        let ignored = overlooked(state, &promises(state), job, fit);
        let view = View::new(state, self.now, job, fit, &ignored);
        let census = view.as_ref().map(View::census).unwrap_or_default();
        let nodes = census.iter().map(|(cause, nodes)| (cause.word().into(), nodes.len() as u64));
        story.figures.nodes = nodes.map(|(cause, count)| pb::Count { cause, count }).collect();
        story.figures.partition = self.partition_name(fit).into();

        let is_bound = self.bound(job, fit, story);
        let room = view.filter(|_| !is_bound).and_then(|view| self.waiting(job, &view, &census, story));
        let others: BTreeSet<_> = fits.iter().map(|fit| self.partition_name(fit).to_owned()).collect();
        let others = Vec::from_iter(others.into_iter().filter(|name| *name != story.figures.partition));
        if !is_bound && !others.is_empty() {
            story.say(format!("It cannot start in partition {} yet either.", others.join(" or ")));
        }
        if job.attempt > 0 {
            story.say(format!("It has been requeued {}; sacct -D shows why.", count(job.attempt, "time")));
        }
        if let Some(first) = task_ahead {
            return story
                .say(format!("Earlier tasks of the array go first: {}_{first} is next.", job.origin()));
        }
        self.start(job, room, story);
        self.setback(job, story);
        if let Some(deadline) = job.deadline() {
            story.say(format!("It is given up if it cannot end by {}.", self.clock.at(deadline)));
        }
        self.suggest(job, story);
    }

    pub(super) fn partition_name(&self, fit: &Fit) -> &str {
        self.state.site().partition(fit.shape.partition).map_or("", |partition| &partition.def.name)
    }

    /// `room` says where and after what the job first has room, as in " on n7, when job 4 ends".
    fn start(&self, job: &Job, room: Option<(Time, String)>, story: &mut Story) {
        let start = job.firm.as_ref().map_or_else(|| (self.estimate)(job), |firm| firm.start_ms.map(Time));
        story.figures.expected_start_ms = start.map(|start| start.max(self.now).0);
        story.figures.firm = job.firm.is_some() && start.is_some();
        let (first_room, place) = room.unwrap_or((Time::NEVER, String::new()));
        let when = |time: Time| self.clock.when(time.max(self.now));
        match (start, &job.firm) {
            (Some(start), Some(_)) => {
                story.say(format!("It will start by {}{place}. That time is firm.", self.clock.by(start)));
            }
            (None, Some(_)) => story.say(format!(
                "It is first in line, and will start{place}. There is no time for that, as a job in its way has \
                 no time limit, but its nodes are kept for it as they come free."
            )),
            (Some(start), None) if start.ms_since(first_room) < 60_000 && first_room != Time::NEVER => {
                let start = when(start);
                story.say(format!("It should start around {start}{place}. That is an estimate, and may move."));
            }
            (start, None) => {
                if first_room != Time::NEVER && first_room > self.now {
                    story.say(format!("The first room for it comes by {}{place}.", self.clock.by(first_room)));
                }
                story.say(start.map_or_else(
                    || "There is no start time for it yet.".into(),
                    |start| format!("It should start around {}. That is an estimate, and may move.", when(start)),
                ));
            }
        }
    }

    fn setback(&self, job: &Job, story: &mut Story) {
        let Some(setback) = &job.setback else { return };
        let node = setback.node.map_or("one of its nodes", |id| self.state.site().node_name(NodeId(id)));
        let other = self.jobs_named([JobId(setback.job)]);
        let why = match setback.cause() {
            SetbackCause::Yielded => format!("{other} went first, with a higher tier or QOS or a lower nice"),
            SetbackCause::NodeLost => format!("{node} stopped responding"),
            SetbackCause::NodeStuck => format!("{other} did not leave {node} in time"),
            SetbackCause::Administrator => "an administrator changed a node, a reservation or a limit".into(),
        };
        let what = if job.firm.is_some() { "Its firm start moved later" } else { "It lost its firm start" };
        story.say(format!("{what} at {}, because {why}.", self.clock.at(Time(setback.time_ms))));
    }
}

fn array_summary(id: JobId, records: &[&Job]) -> String {
    let tasks =
        |is: &dyn Fn(&Job) -> bool| records.iter().filter(|job| is(job)).map(|job| job.count()).sum::<u64>();
    let parts = [
        (tasks(&|job| job.phase() == Phase::Pending), "waiting"),
        (tasks(&|job| job.phase() == Phase::Active), "running"),
        (tasks(&|job| job.state == JobState::Completed), "completed"),
        (
            tasks(&|job| job.phase() == Phase::Ended && job.state != JobState::Completed),
            "failed or cancelled",
        ),
    ];
    let parts: Vec<_> =
        parts.iter().filter(|part| part.0 > 0).map(|(n, what)| format!("{n} {what}")).collect();
    format!("Array {id} has {}: {}.", count(tasks(&|_| true), "task"), all_of(&parts))
}
