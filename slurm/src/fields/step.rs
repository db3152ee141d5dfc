//! The values in the row of a step: a numbered one if the row has one, and else its job's script.

use berth_proto::{self as pb, JobState};
use berth_state::{NodeId, Time, step_state};

use super::{JobRow, Value};
use crate::values::state_name;

impl<'a> JobRow<'a> {
    /// The rows of the job's steps that have started, in the order of `sacct`.
    pub fn steps(self) -> impl Iterator<Item = Self> {
        let script = (self.job.start.is_some() && !self.job.is_allocation()).then_some(self);
        let numbered = self.job.all_steps().filter(|step| step.start_ms.is_some());
        script.into_iter().chain(numbered.map(move |step| Self { step: Some(step), ..self }))
    }

    /// The rows of those that still run, in the order of `squeue`.
    pub fn running_steps(self) -> impl Iterator<Item = Self> {
        let script = (self.job.script_node().is_some() && !self.job.is_allocation()).then_some(self);
        self.job
            .running_steps()
            .filter(|step| step.number != pb::EXTERN_STEP)
            .map(move |step| Self { step: Some(step), ..self })
            .chain(script)
    }

    /// What follows the dot in the step's id.
    pub fn step_suffix(&self) -> String {
        self.step.map_or_else(|| "batch".into(), |step| step.number.to_string())
    }

    pub(super) fn step_name(&self) -> Value<'a> {
        Value::text(self.step.map_or("batch", |step| &step.name))
    }

    pub(super) fn step_shares(&self) -> &'a [pb::Share] {
        self.step.map_or_else(|| self.job.shares.get(..1).unwrap_or_default(), |step| &step.shares)
    }

    pub(super) fn step_nodes(&self) -> Value<'a> {
        Value::hosts(self.step_shares().iter().map(|share| self.node_name(NodeId(share.node))))
    }

    pub(super) fn step_tasks(&self) -> u64 {
        self.step.map_or(1, |step| step.shares.iter().map(|share| u64::from(share.tasks)).sum())
    }

    pub(super) fn step_start(&self) -> Option<Time> {
        self.step.map_or(self.job.start, |step| step.start_ms.map(Time)).map(|start| self.within_span(start))
    }

    pub(super) fn end(&self) -> Option<Time> {
        let end = self.step.map_or(self.job.end, |step| step.end_ms.map(Time));
        let cut_off = || self.context.span.and(self.step_start()).map(|_| self.context.now);
        end.or_else(cut_off).map(|end| self.within_span(end))
    }

    fn within_span(&self, time: Time) -> Time {
        self.context.span.map_or(time, |(since, until)| time.min(until).max(since))
    }

    pub(super) fn outcome(&self) -> Option<&'a pb::Exit> {
        self.step.map_or(self.job.exit.as_deref(), |step| step.exit.as_ref())
    }

    pub(super) fn step_state(&self) -> Value<'a> {
        match self.step.map(step_state) {
            // Slurm has no other word for a step that was ended from outside.
            Some(JobState::NodeFail) => Value::text(state_name(JobState::Cancelled)),
            Some(state) => Value::text(state_name(state)),
            None => self.batch_state(),
        }
    }

    /// The worst end of any numbered step.
    pub(super) fn derived_exit_code(&self) -> Value<'a> {
        let exits = self.job.all_steps().filter_map(|step| step.exit.as_ref());
        let worst = exits.max_by_key(|exit| exit.shell_status());
        Value::Exit { code: worst.map_or(0, |exit| exit.code), signal: worst.map_or(0, |exit| exit.signal) }
    }
}
