//! A job's way from pending to ended, and back when it is requeued.

use std::sync::Arc;

use berth_proto::{self as pb, JobState, Refusal};

use super::{Event, Step};
use crate::refusal::stale;
use crate::{ArrayPart, Job, JobId, NodeId, Phase, State, TaskSet, Tasks, Time, step_state};

/// An attempt that is requeued on request after running this long has got somewhere.
const PROGRESS_MS: u64 = 60_000;
const MAX_BACK_OFF_S: u32 = 600;

/// The requeues in a row that got the job nowhere, this one included. Preemption is nobody's failure.
fn setbacks_after(job: &Job) -> u32 {
    let before = job.course.as_ref().map_or(0, |course| course.setbacks);
    let ran_ms = job.start.zip(job.end).map_or(0, |(start, end)| end.ms_since(start));
    match job.state {
        JobState::Preempted => before,
        JobState::Requeued if ran_ms >= PROGRESS_MS => 0,
        _ => before.saturating_add(1),
    }
}

impl State {
    pub(super) fn next_job_id(&mut self) -> JobId {
        self.last_job_id += 1;
        JobId(self.last_job_id)
    }

    /// Whether the job has been requeued in vain more often than the site allows.
    pub(crate) fn has_given_up_on(&self, job: &Job) -> bool {
        let most = self.site.node_settings.max_requeues;
        most != 0 && job.course.as_ref().is_some_and(|course| course.setbacks > most)
    }
}

impl Step<'_> {
    /// Stores a record, after working out whether it is eligible.
    pub(super) fn put(&mut self, mut job: Job) -> Arc<Job> {
        if let Some(watch) = &mut self.watch {
            watch.note_change(&job);
        }
        if job.state == JobState::Pending {
            let is_free = job.is_unbound() && Time(job.spec.begin_ms) <= self.now();
            job.eligible = is_free.then(|| job.eligible.unwrap_or(self.now()));
        }
        if job.phase() == Phase::Ended {
            job.recorded.get_or_insert(self.now());
        }
        if !job.is_eligible() {
            job.firm = None;
        }
        self.state.store(job)
    }

    /// Gives some of a record's tasks a record of their own, which the caller must store. The array's id
    /// stays with the last of its tasks.
    pub(super) fn single_out(&mut self, job: &Job, wanted: &TaskSet) -> Job {
        let mut own = job.clone();
        let Some(ArrayPart { id, tasks: Tasks::Many(tasks) }) = &job.array else { return own };
        let mut rest = tasks.clone();
        let taken = rest.take(wanted);
        if !rest.is_empty() {
            (own.id, own.firm) = (self.state.next_job_id(), None);
            self.state
                .store(Job { array: Some(ArrayPart { id: *id, tasks: Tasks::Many(rest) }), ..job.clone() });
        }
        let only = taken.first().filter(|_| taken.len() == 1);
        own.array = Some(ArrayPart { id: *id, tasks: only.map_or(Tasks::Many(taken), Tasks::One) });
        own
    }

    /// Asks a running attempt to stop. It keeps its resources until its node says that it has.
    pub(super) fn stop(&mut self, mut job: Job, verdict: pb::Verdict) {
        job.end_suspension(self.now());
        job.state = JobState::Completing;
        job.verdict = Some(verdict);
        self.stop_all_steps(&mut job);
        let job = self.put(job);
        self.events.push(Event::Stopping(job));
    }

    pub(super) fn finish(&mut self, finish: &pb::Finish) -> Result<(), Refusal> {
        let attempt = finish.attempt.unwrap_or_default();
        let job = self.state.attempt_on(NodeId(finish.node), attempt);
        let mut job = Job::clone(job.ok_or_else(|| stale("the node does not run that attempt"))?);
        let exit = finish.exit.clone().unwrap_or_default();
        if let Some(number) = attempt.step {
            self.finish_step(job, number, NodeId(finish.node), &exit);
            return Ok(());
        }
        let end = job.start.map_or(self.now(), |start| start.plus_ms(exit.run_ms).min(self.now()));
        let plain = |state: JobState| pb::Verdict { state: state.into(), requeue: false, by_uid: None };
        let verdict = job.verdict.unwrap_or_else(|| match &exit {
            pb::Exit { lost: true, .. } => node_failure(&job),
            // Even a job that must not run twice may have its first run elsewhere.
            pb::Exit { never_ran: true, .. } => {
                pb::Verdict { requeue: !job.is_allocation(), ..node_failure(&job) }
            }
            pb::Exit { timed_out: true, .. } => plain(JobState::Timeout),
            pb::Exit { oom_kills: 1.., .. } => plain(JobState::OutOfMemory),
            pb::Exit { code: 0, signal: 0, failure, .. } if failure.is_empty() => plain(JobState::Completed),
            _ if job.all_steps().any(|step| step_state(step) == JobState::OutOfMemory) => {
                plain(JobState::OutOfMemory)
            }
            _ => plain(JobState::Failed),
        });
        job.end = Some(if exit.lost { self.now() } else { end });
        self.drain_for(NodeId(finish.node), &exit.fault);
        job.exit = Some(Box::new(exit));
        self.end(job, verdict);
        Ok(())
    }

    /// Ends a job that never started, or an attempt as soon as its last step has gone.
    pub(super) fn end(&mut self, mut job: Job, verdict: pb::Verdict) {
        job.verdict = Some(verdict);
        self.stop_all_steps(&mut job);
        if job.running_steps().next().is_some() {
            (job.state, job.end) = (JobState::Completing, None);
            job.steps_mut().outlive_script = true;
            return drop(self.put(job));
        }
        job.state = verdict.state();
        let end = *job.end.get_or_insert(self.now());
        job.end_suspension(end);
        if verdict.requeue {
            let record = Arc::new(job.clone());
            self.mail(&record, &[pb::MailType::Requeue]);
            self.events.push(Event::Recorded(record));
            // It may have ended in the time that a recovery lost, so releasing it while it ran does not count.
            let is_in_doubt = job.start.is_some_and(|start| self.state.predates_recovery(start));
            if is_in_doubt && job.state == JobState::NodeFail {
                job.hold = pb::Hold::Admin;
            }
            let setbacks = setbacks_after(&job);
            return self.rerun(job, setbacks);
        }
        if let Some(array) = job.array.as_ref().and_then(|part| self.state.arrays.get_mut(&part.id)) {
            let outcomes =
                if job.state == JobState::Completed { &mut array.succeeded } else { &mut array.failed };
            outcomes.add(&job.task_set());
            array.worst_status = array.worst_status.max(job.wait_status());
        }
        let job = self.put(job);
        self.news.push_back(job.clone());
        self.mail_end(&job);
        self.events.push(Event::Recorded(job));
    }

    /// Makes a job whose attempt is on record pending again: at once after one setback, then after 2, 8, 32 s
    /// and so on, and in the end only when it is released.
    pub(super) fn rerun(&mut self, mut job: Job, setbacks: u32) {
        job.course = (setbacks > 0).then(|| Box::new(pb::Course { setbacks, ..Default::default() }));
        if self.state.has_given_up_on(&job) {
            job.hold = job.hold.max(pb::Hold::User);
        } else if setbacks > 1
            && job.state != JobState::Preempted
            && self.state.site.node_settings.max_requeues != 0
        {
            let pause_s = 4_u32.saturating_pow(setbacks - 2).saturating_mul(2).min(MAX_BACK_OFF_S);
            Arc::make_mut(&mut job.spec).begin_ms = self.now().plus_s(pause_s).0;
        }
        if let Some(array) = job.array.as_ref().and_then(|part| self.state.arrays.get_mut(&part.id)) {
            array.succeeded.take(&job.task_set());
            array.failed.take(&job.task_set());
            if array.failed.is_empty() {
                array.worst_status = 0;
            }
        }
        self.put(Job {
            state: JobState::Pending,
            attempt: job.attempt.saturating_add(1),
            submit: self.now(),
            eligible: None,
            start: None,
            end: None,
            recorded: None,
            eviction: None,
            shares: Box::default(),
            verdict: None,
            exit: None,
            steps: None,
            ..job
        });
    }

    pub(super) fn cancel(&mut self, job: Job, by_uid: Option<u32>) {
        let verdict = pb::Verdict { state: JobState::Cancelled.into(), requeue: false, by_uid };
        match job.phase() {
            Phase::Pending => self.end(job, verdict),
            // An attempt that is already stopping for good keeps its verdict.
            Phase::Active if job.verdict.is_none_or(|verdict| verdict.requeue) => self.stop(job, verdict),
            Phase::Active | Phase::Ended => {}
        }
    }
}

pub(super) fn node_failure(job: &Job) -> pb::Verdict {
    pb::Verdict { state: JobState::NodeFail.into(), requeue: job.spec.requeue(), by_uid: None }
}

impl State {
    /// The job, if this is its current attempt and `node` runs its script or a part of that step.
    pub fn attempt_on(&self, node: NodeId, attempt: pb::AttemptId) -> Option<&Arc<Job>> {
        self.job(JobId(attempt.job)).filter(|job| {
            let runs_part = |number| job.step(number).is_some_and(|step| step.running_on.contains(&node.0));
            job.attempt == attempt.attempt && attempt.step.map_or(job.script_node() == Some(node), runs_part)
        })
    }
}
