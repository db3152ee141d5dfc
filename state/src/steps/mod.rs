//! The steps of one attempt. They stay with their job, and go to the history in its row.

mod place;

use std::sync::Arc;

use berth_proto::{self as pb, JobState};
use imbl::{OrdMap, OrdSet};
use prost::Message;

pub(crate) use self::place::{Free, place};
use crate::{Job, JobId, NodeId, Phase, State};

/// Slurm's default MaxStepCount.
pub const MAX_STEPS: usize = 40_000;
/// For the records of all of a job's steps, and the commands and environments of those not yet ended.
pub const MAX_STEP_BYTES: usize = 32 << 20;
/// The longest that Linux opens.
pub const MAX_PATH_BYTES: usize = 4095;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps {
    all: OrdMap<u32, Arc<pb::Step>>,
    waiting: OrdSet<u32>,
    running: OrdSet<u32>,
    bytes: usize,
    /// The script has gone, and the job waits only for these.
    pub(crate) outlive_script: bool,
}

impl Steps {
    pub(crate) fn put(&mut self, step: pb::Step) {
        let number = step.number;
        self.waiting.remove(&number);
        self.running.remove(&number);
        match (step.start_ms, step.end_ms) {
            (None, None) => self.waiting.insert(number),
            (Some(_), None) => self.running.insert(number),
            (_, Some(_)) => None,
        };
        self.bytes += step.encoded_len();
        self.bytes -= self.all.insert(number, Arc::new(step)).map_or(0, |old| old.encoded_len());
    }

    pub(crate) fn next_number(&self) -> usize {
        self.all.len() - usize::from(self.all.contains_key(&pb::EXTERN_STEP))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn record(&self) -> pb::Steps {
        let steps = self.all.values().map(|step| pb::Step::clone(step)).collect();
        pb::Steps { steps, outlive_script: self.outlive_script }
    }

    pub(crate) fn restore(record: pb::Steps) -> Self {
        let mut steps = Self { outlive_script: record.outlive_script, ..Self::default() };
        record.steps.into_iter().for_each(|step| steps.put(step));
        steps
    }
}

impl Job {
    pub fn step(&self, number: u32) -> Option<&Arc<pb::Step>> {
        self.steps.as_ref()?.all.get(&number)
    }

    /// Those that `srun` asked for, by number.
    pub fn all_steps(&self) -> impl Iterator<Item = &Arc<pb::Step>> {
        self.steps.iter().flat_map(|steps| steps.all.range(..pb::EXTERN_STEP)).map(|(_, step)| step)
    }

    /// The extern step too, which comes last.
    pub fn running_steps(&self) -> impl Iterator<Item = &Arc<pb::Step>> {
        self.steps.iter().flat_map(|steps| &steps.running).filter_map(|&number| self.step(number))
    }

    pub(crate) fn waiting_steps(&self) -> impl Iterator<Item = &Arc<pb::Step>> {
        self.steps.iter().flat_map(|steps| &steps.waiting).filter_map(|&number| self.step(number))
    }

    pub(crate) fn steps_mut(&mut self) -> &mut Steps {
        Arc::make_mut(self.steps.get_or_insert_default())
    }

    /// What the parts of a step are to do: what the job is told, less the signals that are not for them.
    pub fn control_of(&self, step: &pb::Step) -> Option<pb::Control> {
        let mut control = self.control().filter(|_| step.number != pb::EXTERN_STEP)?.clone();
        control.signals.retain(|signal| {
            signal.serial > step.signals_before && signal.step.is_none_or(|number| number == step.number)
        });
        Some(control)
    }

    /// What kept this step, or else the job on any of its nodes, from running.
    pub fn failure(&self, step: Option<u32>) -> Option<&str> {
        let of_step = |number| self.step(number)?.exit.as_ref();
        let exits = [step.and_then(of_step), self.exit.as_deref(), of_step(pb::EXTERN_STEP)];
        exits.into_iter().flatten().map(|exit| exit.failure.as_str()).find(|failure| !failure.is_empty())
    }

    /// Made by `salloc` or `srun`. In place of a script, its first node runs a process that holds it.
    pub fn is_allocation(&self) -> bool {
        self.spec.client.is_some()
    }

    /// The node that has yet to report the end of the script.
    pub fn script_node(&self) -> Option<NodeId> {
        let has_gone = self.steps.as_ref().is_some_and(|steps| steps.outlive_script);
        self.batch_host().filter(|_| self.phase() == Phase::Active && !has_gone)
    }
}

impl State {
    /// What `srun` exits with for a step that has ended, or whose attempt has.
    pub fn step_status(&self, job: JobId, number: u32) -> Option<u32> {
        let Some(step) = self.job(job).and_then(|job| job.step(number)) else { return Some(1) };
        step.end_ms.map(|_| step.exit.as_ref().map_or(1, pb::Exit::shell_status))
    }
}

/// As accounting shows it.
pub fn step_state(step: &pb::Step) -> JobState {
    match step.exit.as_ref().filter(|_| step.end_ms.is_some()) {
        None => JobState::Running,
        Some(pb::Exit { lost: true, .. }) => JobState::NodeFail,
        Some(pb::Exit { timed_out: true, .. }) => JobState::Timeout,
        Some(pb::Exit { oom_kills: 1.., .. }) => JobState::OutOfMemory,
        Some(pb::Exit { signal: 1.., .. }) => JobState::Cancelled,
        Some(pb::Exit { code: 0, .. }) => JobState::Completed,
        Some(_) => JobState::Failed,
    }
}
