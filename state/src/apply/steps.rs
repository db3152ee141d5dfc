//! A step's way from `srun`'s request to its last node's report.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, EXTERN_STEP, JobState, Refusal};
use prost::Message;

use super::control::MAX_SIGNAL;
use super::lifecycle::node_failure;
use super::{Event, Step};
use crate::access::Actor;
use crate::steps::{Free, MAX_PATH_BYTES, MAX_STEP_BYTES, MAX_STEPS, place};
use crate::{Job, NodeId, Phase, State};

/// A step may pass this many that wait and do not fit, which bounds the work of one command.
const MOST_PASSED: usize = 32;
const MAX_NAME_BYTES: usize = 1024;
/// Over all the lists of a binding.
const MAX_LISTED_CPUS: usize = 1 << 16;
const SIGTERM: u32 = 15;

/// What the nodes of a step must be told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepChange {
    Started,
    Stopping,
}

/// Nodes repeat these for each task.
fn check_sizes(program: &pb::Program) -> Result<(), Refusal> {
    let paths = program.process.iter().flat_map(|own| [&own.work_dir, &own.stdin, &own.stdout, &own.stderr]);
    let lists = program.cpu_binding.iter().flat_map(|binding| &binding.lists);
    let detail = if paths
        .chain([&program.task_prolog, &program.task_epilog])
        .any(|path| path.len() > MAX_PATH_BYTES)
    {
        format!("a path may take {MAX_PATH_BYTES} bytes")
    } else if lists.map(|list| list.cpus.len().max(1)).sum::<usize>() > MAX_LISTED_CPUS {
        format!("a binding may list {MAX_LISTED_CPUS} CPUs in all")
    } else {
        return Ok(());
    };
    Err(Refusal::new(Cause::InvalidRequest, detail))
}

impl State {
    /// The one job that a reference names. An array's own id names the task that kept it.
    fn job_of_step(&self, named: Option<&pb::JobRef>) -> Result<&Arc<Job>, Refusal> {
        let found = named.and_then(|named| match named.tasks[..] {
            [] => self.job(crate::JobId(named.id)),
            _ => self.select(&pb::JobFilter { jobs: vec![named.clone()], ..Default::default() }).pop(),
        });
        found.ok_or_else(|| Refusal::new(Cause::InvalidJob, "the queue holds no such job"))
    }

    fn admit_step(&self, actor: &Actor, job: &Job, start: &pb::StartStep) -> Result<(), Refusal> {
        // Not even an operator: the tasks would run as the job's owner.
        if !actor.may_own_jobs || actor.user.uid != job.owner.uid {
            return Err(Refusal::new(Cause::Denied, format!("the job belongs to {}", job.owner.name)));
        }
        if job.state == JobState::Pending {
            return Err(Refusal::new(Cause::NotStarted, "the job has not started"));
        }
        if let Some(node) = actor.via.filter(|&via| !job.nodes().any(|node| node == via)) {
            let detail = format!("{} is not one of the job's nodes", self.site.node_name(node));
            return Err(Refusal::new(Cause::Denied, detail));
        }
        if job.phase() == Phase::Ended || job.verdict.is_some() {
            return Err(Refusal::new(
                Cause::AlreadyEnded,
                job.failure(None).unwrap_or("the job has ended, or is ending"),
            ));
        }
        let is_whole = |spec: &pb::StepSpec| spec.client.is_some() && spec.program.is_some();
        if !start.spec.as_ref().is_some_and(is_whole) || start.name.len() > MAX_NAME_BYTES {
            let detail = format!("a step needs a program, and a name of at most {MAX_NAME_BYTES} bytes");
            return Err(Refusal::new(Cause::InvalidRequest, detail));
        }
        start.spec.iter().flat_map(|spec| &spec.program).try_for_each(check_sizes)?;
        let (count, bytes) = job.steps.as_ref().map_or((0, 0), |steps| (steps.next_number(), steps.bytes()));
        if count >= MAX_STEPS || bytes + start.encoded_len() > MAX_STEP_BYTES {
            let detail = format!("a job may have {MAX_STEPS} steps, which take {} MiB", MAX_STEP_BYTES >> 20);
            return Err(Refusal::new(Cause::OverCapacity, detail));
        }
        Ok(())
    }
}

impl Step<'_> {
    /// Only a site with something to do on every node of a job pays for this.
    pub(super) fn start_extern(&mut self, job: &Job) {
        let settings = &self.state.site.node_settings;
        let has_hooks =
            settings.hooks.as_ref().is_some_and(|hooks| !hooks.prolog.is_empty() || !hooks.epilog.is_empty());
        let others = job.shares.get(1..).unwrap_or_default();
        if !others.is_empty() && (has_hooks || !settings.private_tmp.is_empty()) {
            let mut job = job.clone();
            let step =
                self.started(&job, pb::Step { number: EXTERN_STEP, ..Default::default() }, others.to_vec());
            job.steps_mut().put(step);
            let job = self.put(job);
            self.events.push(Event::Step(job, EXTERN_STEP, StepChange::Started));
        }
    }

    fn started(&self, job: &Job, step: pb::Step, shares: Vec<pb::Share>) -> pb::Step {
        let running_on = shares.iter().map(|share| share.node).collect();
        let signals_before =
            job.control().and_then(|control| control.signals.last()).map_or(0, |last| last.serial);
        pb::Step { shares, running_on, signals_before, start_ms: Some(self.now().0), ..step }
    }

    pub(super) fn start_step(&mut self, actor: &Actor, start: &pb::StartStep) -> Result<pb::Reply, Refusal> {
        let mut job = Job::clone(self.state.job_of_step(start.job.as_ref())?);
        self.state.admit_step(actor, &job, start)?;
        let spec = start.spec.clone().unwrap_or_default();
        place(&self.state.site, &job, &spec, &Free::all_of(&job))?;
        let number = job.steps_mut().next_number() as u32;
        job.steps_mut().put(pb::Step {
            number,
            name: start.name.clone(),
            spec: Some(spec),
            ..Default::default()
        });
        // The new step may overlap others, so it is tried however many wait.
        let job = self.start_waiting(job, [number]);
        let waits = job.step(number).is_some_and(|step| step.start_ms.is_none());
        let names = pb::JobNames {
            id: job.id.0,
            array_id: job.array.as_ref().map_or(0, |part| part.id.0),
            task: job.array.as_ref().and_then(|_| job.task_set().first()),
            user: job.owner.name.clone(),
            name: job.spec.name.clone(),
        };
        Ok(pb::Reply { job: job.id.0, step: number, waits, names: Some(names.into()), ..Default::default() })
    }

    /// Starts those of these waiting steps that fit, and stores the job.
    fn start_waiting(&mut self, mut job: Job, numbers: impl IntoIterator<Item = u32>) -> Arc<Job> {
        let (mut free, mut started, mut passed) = (None, Vec::new(), 0);
        for number in numbers {
            let Some(step) = job.step(number).filter(|_| job.state == JobState::Running) else { break };
            let free = free.get_or_insert_with(|| Free::left_in(&job));
            match step.spec.as_ref().and_then(|spec| place(&self.state.site, &job, spec, free).ok()) {
                Some(shares) => {
                    let step = self.started(&job, pb::Step::clone(step), shares);
                    free.take(&step);
                    job.steps_mut().put(step);
                    started.push(number);
                }
                None if passed == MOST_PASSED => break,
                None => passed += 1,
            }
        }
        let job = self.put(job);
        self.events.extend(started.into_iter().map(|n| Event::Step(job.clone(), n, StepChange::Started)));
        job
    }

    /// Stores a job whose steps have changed, and does what that allows.
    pub(super) fn settle_steps(&mut self, mut job: Job) {
        self.stop_extern_if_last(&mut job);
        let is_over = job.script_node().is_none() && job.running_steps().next().is_none();
        match job.verdict.filter(|_| is_over) {
            Some(verdict) => self.end(job, verdict),
            None => {
                let before = job.clone();
                self.start_waiting(job, before.waiting_steps().map(|step| step.number));
            }
        }
    }

    /// The epilog must find none of the job's tasks.
    fn stop_extern_if_last(&mut self, job: &mut Job) {
        if job.verdict.is_some() && job.running_steps().all(|step| step.number == EXTERN_STEP) {
            self.stop_step(job, EXTERN_STEP);
        }
    }

    /// Takes a node's word that its part of a step has gone. A node that could not prepare for the job, or
    /// that has lost what it prepared, fails the job.
    pub(super) fn finish_step(&mut self, mut job: Job, number: u32, node: NodeId, exit: &pb::Exit) {
        self.finish_part(&mut job, number, node, exit);
        self.drain_for(node, &exit.fault);
        // The script may have failed for this step before the step's own report came.
        if let Some(verdict) =
            job.verdict.as_mut().filter(|verdict| exit.oom_kills > 0 && verdict.state() == JobState::Failed)
        {
            verdict.set_state(JobState::OutOfMemory);
        }
        if number == EXTERN_STEP && job.verdict.is_none() && !job.has_lost(node) {
            let verdict = node_failure(&job);
            return self.stop(job, verdict);
        }
        self.settle_steps(job);
    }

    /// The caller stores the job.
    fn finish_part(&mut self, job: &mut Job, number: u32, node: NodeId, exit: &pb::Exit) {
        let Some(mut step) = job.step(number).map(|step| pb::Step::clone(step)) else { return };
        step.running_on.retain(|&other| other != node.0);
        step.exit = Some(step.exit.map_or_else(|| exit.clone(), |so_far| so_far.joined(exit)));
        if step.running_on.is_empty() {
            return job.steps_mut().put(self.ended(step));
        }
        job.steps_mut().put(step);
        // The other nodes' tasks could wait for these for ever.
        if number != EXTERN_STEP && (exit.lost || !exit.failure.is_empty()) {
            self.stop_step(job, number);
        }
    }

    fn ended(&self, mut step: pb::Step) -> pb::Step {
        step.shares.iter_mut().for_each(|share| share.cpu_mask = Vec::new());
        pb::Step { spec: None, end_ms: Some(self.now().0), ..step }
    }

    fn stop_step(&mut self, job: &mut Job, number: u32) {
        let step = job.step(number).filter(|step| !step.stopping && step.end_ms.is_none());
        let Some(step) = step.map(|step| pb::Step { stopping: true, ..(**step).clone() }) else { return };
        if step.start_ms.is_none() {
            let exit = Some(pb::Exit { signal: SIGTERM, ..Default::default() });
            return job.steps_mut().put(self.ended(pb::Step { exit, ..step }));
        }
        job.steps_mut().put(step);
        self.events.push(Event::Step(Arc::new(job.clone()), number, StepChange::Stopping));
    }

    /// The caller stores the job.
    pub(super) fn stop_all_steps(&mut self, job: &mut Job) {
        let numbers: Vec<_> =
            job.running_steps().chain(job.waiting_steps()).map(|step| step.number).collect();
        numbers
            .into_iter()
            .filter(|&number| number != EXTERN_STEP)
            .for_each(|number| self.stop_step(job, number));
        self.stop_extern_if_last(job);
    }

    /// Ends the steps that need a failed node, and lets their job run on.
    pub(super) fn go_on_without(&mut self, mut job: Job, node: NodeId) {
        if !job.has_lost(node) {
            job.course_mut().lost_nodes.push(node.0);
        }
        let (site, all) = (self.state.site(), Free::all_of(&job));
        let there = job.running_steps().filter(|step| step.running_on.contains(&node.0));
        let stranded = job
            .waiting_steps()
            .filter(|step| step.spec.as_ref().is_some_and(|spec| place(site, &job, spec, &all).is_err()));
        let numbers: Vec<_> = there.chain(stranded).map(|step| step.number).collect();
        for number in numbers.into_iter().filter(|&number| number != EXTERN_STEP) {
            self.stop_step(&mut job, number);
        }
        self.settle_steps(job);
    }

    /// Gives up on the parts of steps that ran on a lost node. The caller stores the job.
    pub(super) fn lose_parts(&mut self, job: &mut Job, node: NodeId) {
        let there = job.running_steps().filter(|step| step.running_on.contains(&node.0));
        for number in there.map(|step| step.number).collect::<Vec<_>>() {
            self.finish_part(job, number, node, &pb::Exit { lost: true, ..Default::default() });
        }
    }

    pub(super) fn stop_steps(&mut self, actor: &Actor, stop: &pb::StopSteps) -> Vec<Refusal> {
        let label =
            |named: &pb::StepRef| format!("{}.{}", named.job.as_ref().map_or(0, |job| job.id), named.step);
        let refuse = |named| Some(self.stop_named(actor, named, stop.signal).err()?.about(label(named)));
        stop.steps.iter().filter_map(refuse).collect()
    }

    fn stop_named(&mut self, actor: &Actor, named: &pb::StepRef, signal: u32) -> Result<(), Refusal> {
        let job = self.state.job_of_step(named.job.as_ref())?.clone();
        if !actor.may_change(&job) {
            return Err(Refusal::new(Cause::Denied, format!("the job belongs to {}", job.owner.name)));
        }
        let step = named
            .step
            .parse()
            .ok()
            .filter(|&number| number != EXTERN_STEP)
            .and_then(|number| job.step(number));
        let step = step.ok_or_else(|| Refusal::new(Cause::InvalidJob, "the job has no such step"))?;
        if step.end_ms.is_some() {
            return Err(Refusal::new(Cause::AlreadyEnded, "the step has ended"));
        }
        let mut job = Job::clone(&job);
        match signal {
            0 => {
                self.stop_step(&mut job, step.number);
                self.put(job);
            }
            1..=MAX_SIGNAL => {
                job.push_signal(pb::Signal { number: signal, step: Some(step.number), ..Default::default() });
                self.put_controlled(job);
            }
            _ => return Err(Refusal::new(Cause::InvalidRequest, format!("there is no signal {signal}"))),
        }
        Ok(())
    }
}
