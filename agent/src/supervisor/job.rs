//! One attempt in its supervisor's care: the node's prolog, the script, and the node's epilog.

use std::mem;
use std::time::{Duration, Instant};

use berth_proto as pb;
use berth_slurm::env::Environment;

use super::node_hook::NodeHook;
use super::run::Run;
use super::starter::Starter;
use crate::contain::Cell;
use crate::launcher::node_fault;

pub enum Reason {
    Ordered(Option<pb::Verdict>),
    TimeLimit,
    /// The supervisor itself was told to end.
    Shutdown,
}

enum Phase {
    Prolog(NodeHook, Box<pb::Assignment>),
    Script(Box<Run>),
    /// Until the agent says that the job's steps have left the node.
    Clearing(pb::Exit),
    Epilog(NodeHook, pb::Exit),
    Over(pb::Exit),
}

pub struct Job {
    id: pb::AttemptId,
    phase: Phase,
    hooks: pb::Hooks,
    hook_environment: Vec<u8>,
    traces: pb::Traces,
    unkillable: Duration,
    control: pb::Control,
    /// The last request for usage that has been answered.
    measured: u32,
    /// It was told to stop before its script started.
    stopped_early: bool,
    abandoned: bool,
}

impl Job {
    pub fn start(mut assignment: pb::Assignment, traces: pb::Traces, starter: &Starter) -> Self {
        let mut job = Self {
            id: assignment.attempt.unwrap_or_default(),
            phase: Phase::Over(pb::Exit::default()),
            hooks: assignment.hooks.clone().unwrap_or_default(),
            hook_environment: mem::take(&mut assignment.hook_environment),
            traces,
            unkillable: Duration::from_secs(assignment.unkillable_s.into()),
            control: pb::Control::default(),
            measured: 0,
            stopped_early: false,
            abandoned: false,
        };
        job.phase = match job.hook("Prolog", &job.hooks.prolog, "prolog_slurmd", Environment::default()) {
            Some(hook) => Phase::Prolog(hook, assignment.into()),
            None => job.run(assignment, starter),
        };
        job
    }

    fn hook(&self, kind: &str, program: &str, context: &str, mut more: Environment) -> Option<NodeHook> {
        (!program.is_empty()).then(|| {
            more.set_bytes("SLURM_SCRIPT_CONTEXT", context.as_bytes());
            let title = format!("{kind} error for job {}", self.id.job);
            NodeHook::start(title, program, &more.over(&self.hook_environment), self.hooks.time_limit_s)
        })
    }

    fn run(&self, assignment: pb::Assignment, starter: &Starter) -> Phase {
        match Run::start(assignment, starter) {
            Ok(run) => Phase::Script(run.into()),
            Err(error) => {
                self.wind_up(node_fault(format_args!("cannot confine job {}: {error}", self.id.job)))
            }
        }
    }

    fn wind_up(&self, exit: pb::Exit) -> Phase {
        let mut variables = Environment::default();
        if !self.hooks.epilog.is_empty() {
            variables.set_bytes("SLURM_JOB_EXIT_CODE", (exit.code << 8 | exit.signal).to_string().as_bytes());
            variables.set_bytes("SLURM_JOB_EXIT_CODE2", format!("{}:{}", exit.code, exit.signal).as_bytes());
        }
        match self.hook("Epilog", &self.hooks.epilog, "epilog_slurmd", variables) {
            Some(hook) => Phase::Epilog(hook, exit),
            None => Phase::Over(exit),
        }
    }

    pub fn set_time_limit(&mut self, limit_s: u32) {
        match &mut self.phase {
            Phase::Prolog(_, assignment) => assignment.time_limit_s = limit_s,
            Phase::Script(run) => run.set_time_limit(limit_s),
            Phase::Clearing(_) | Phase::Epilog(..) | Phase::Over(_) => {}
        }
    }

    pub fn control(&mut self, control: pb::Control) {
        self.control = control;
    }

    /// A hook is left to finish, unless the supervisor itself must end.
    pub fn stop(&mut self, reason: Reason) {
        match (&mut self.phase, reason) {
            (Phase::Script(run), reason) => run.stop(reason),
            (Phase::Prolog(..), Reason::Shutdown) => {
                self.phase = Phase::Over(pb::Exit { lost: true, ..Default::default() })
            }
            (Phase::Clearing(exit) | Phase::Epilog(_, exit), Reason::Shutdown) => {
                self.phase = Phase::Over(mem::take(exit))
            }
            _ => self.stopped_early = true,
        }
    }

    /// When [`Self::advance`] must be called, if no child ends before.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Prolog(hook, _) | Phase::Epilog(hook, _) => Some(hook.deadline()),
            Phase::Script(run) => Some(run.deadline()),
            Phase::Clearing(_) => None,
            Phase::Over(_) => Some(Instant::now()),
        }
    }

    /// Whether something of this job may still hold up the supervisor, which must then take no other.
    pub fn was_abandoned(&self) -> bool {
        self.abandoned
    }

    /// Whether the node is not, or no longer, prepared for the job's steps.
    pub fn bars_steps(&self) -> bool {
        !matches!(self.phase, Phase::Script(_))
    }

    pub fn awaits_steps(&self) -> bool {
        matches!(self.phase, Phase::Clearing(_))
    }

    pub fn steps_are_gone(&mut self) {
        if let Phase::Clearing(exit) = &mut self.phase {
            let exit = mem::take(exit);
            self.phase = self.wind_up(exit);
        }
    }

    /// Names a process that will not die.
    pub fn stuck(&self) -> Option<String> {
        let Phase::Script(run) = &self.phase else { return None };
        run.cell.survivor(self.unkillable)
    }

    /// The answer to a request for usage, once.
    pub fn measurement(&mut self) -> Option<pb::Measurement> {
        let serial = self.control.measure;
        (mem::replace(&mut self.measured, serial) != serial).then(|| {
            let usage = match &mut self.phase {
                Phase::Prolog(..) => None,
                Phase::Script(run) => Some(run.cell.measure()),
                Phase::Clearing(exit) | Phase::Epilog(_, exit) | Phase::Over(exit) => exit.usage,
            };
            pb::Measurement { attempt: Some(self.id), serial, usage }
        })
    }

    /// Does what is due. Returns the result once no process is left.
    pub fn advance(&mut self, starter: &Starter) -> Option<pb::Exit> {
        loop {
            self.phase = match &mut self.phase {
                Phase::Prolog(hook, assignment) => {
                    let (fault, assignment) = (hook.advance()?, mem::take(&mut **assignment));
                    self.abandoned |= hook.is_abandoned();
                    match fault.as_str() {
                        "" if self.stopped_early => self.wind_up(pb::Exit::default()),
                        "" => self.run(assignment, starter),
                        _ => self.wind_up(node_fault(fault)),
                    }
                }
                Phase::Script(run) => {
                    let exit = run.advance(&self.control, starter)?;
                    self.abandoned |= run.was_abandoned();
                    let has_more_to_do = !self.hooks.epilog.is_empty() || !self.traces.directories.is_empty();
                    match exit.lost {
                        false if has_more_to_do => Phase::Clearing(exit),
                        _ => self.wind_up(exit),
                    }
                }
                Phase::Clearing(_) => return None,
                Phase::Epilog(hook, exit) => {
                    let fault = hook.advance()?;
                    self.abandoned |= hook.is_abandoned();
                    Phase::Over(with_fault(mem::take(exit), fault))
                }
                Phase::Over(exit) => {
                    let left = Cell::remove_directories(&self.traces).err().map(|error| error.to_string());
                    return Some(with_fault(mem::take(exit), left.unwrap_or_default()));
                }
            }
        }
    }
}

/// The first fault stands.
fn with_fault(exit: pb::Exit, fault: String) -> pb::Exit {
    if exit.fault.is_empty() { pb::Exit { fault, ..exit } } else { exit }
}
