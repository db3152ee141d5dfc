//! What is done to a running job short of ending it: signals, suspension, measurement and warnings.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, JobState, MailType, Refusal};

use super::{Event, Step};
use crate::access::Actor;
use crate::{Job, JobId, Phase, Time};

/// How many signals wait for a node that is out of touch. An older one is then lost.
const KEPT_SIGNALS: usize = 16;
pub(super) const MAX_SIGNAL: u32 = 64;
const TERM: u32 = 15;
const MAX_MESSAGE_BYTES: usize = 1024;

const MILESTONES: [(u32, MailType); 3] =
    [(50, MailType::TimeLimit50), (80, MailType::TimeLimit80), (90, MailType::TimeLimit90)];

impl Job {
    pub fn control(&self) -> Option<&pb::Control> {
        self.course.as_ref()?.control.as_ref()
    }

    pub(crate) fn course_mut(&mut self) -> &mut pb::Course {
        self.course.get_or_insert_default()
    }

    fn control_mut(&mut self) -> &mut pb::Control {
        self.course_mut().control.get_or_insert_default()
    }

    /// How long the attempt has been suspended, in all, by `now`.
    pub fn suspended_ms(&self, now: Time) -> u64 {
        let Some(course) = &self.course else { return 0 };
        course
            .suspended_ms
            .saturating_add(course.suspended_since_ms.map_or(0, |since| now.ms_since(Time(since))))
    }

    /// The time from which its limit counts: its start, put off by suspensions that are over.
    pub fn clock_start(&self) -> Option<Time> {
        Some(self.start?.plus_ms(self.course.as_ref().map_or(0, |course| course.suspended_ms)))
    }

    pub(super) fn end_suspension(&mut self, now: Time) {
        let total_ms = self.suspended_ms(now);
        if let Some(course) = self.course.as_mut().filter(|course| course.suspended_since_ms.is_some()) {
            (course.suspended_ms, course.suspended_since_ms) = (total_ms, None);
            self.control_mut().suspended = false;
        }
    }

    fn add_signal(&mut self, number: u32, reach: pb::Reach, is_warning: bool) {
        self.push_signal(pb::Signal { number, reach: reach.into(), is_warning, ..Default::default() });
    }

    pub(super) fn push_signal(&mut self, signal: pb::Signal) {
        let signals = &mut self.control_mut().signals;
        let serial = signals.last().map_or(1, |last| last.serial.saturating_add(1));
        signals.drain(..signals.len().saturating_sub(KEPT_SIGNALS - 1));
        signals.push(pb::Signal { serial, ..signal });
    }

    /// Gives notice of preemption: the job's own warning, or else TERM to its steps.
    pub(super) fn warn(&mut self) {
        let warned = std::mem::replace(&mut self.course_mut().warned, true);
        match self.spec.warning {
            Some(pb::Warning { signal, to_script: true, .. }) => {
                self.add_signal(signal, pb::Reach::Script, true)
            }
            Some(_) if warned => {}
            warning => {
                self.add_signal(warning.map_or(TERM, |warning| warning.signal), pb::Reach::Steps, true)
            }
        }
    }

    fn after_running(&self, seconds: u32) -> Option<Time> {
        let is_timed = self.state == JobState::Running && self.spec.time_limit_s != pb::UNLIMITED;
        Some(self.clock_start().filter(|_| is_timed)?.plus_s(seconds))
    }

    /// A script's warning is not here: its supervisor keeps that time, with or without a leader.
    fn warning_at(&self) -> Option<Time> {
        let warned = self.course.as_ref().is_some_and(|course| course.warned);
        let warning = self.spec.warning.filter(|warning| !warning.to_script && !warned)?;
        self.after_running(warning.due_s(self.spec.time_limit_s))
    }

    fn next_milestone(&self) -> Option<(Time, u32, MailType)> {
        let (mail, told) =
            (self.spec.mail.as_deref()?, self.course.as_ref().map_or(0, |course| course.mailed_percent));
        let (percent, kind) =
            MILESTONES.into_iter().find(|&(percent, kind)| percent > told && mail.wants(kind))?;
        let seconds = u64::from(self.spec.time_limit_s) * u64::from(percent) / 100;
        Some((self.after_running(seconds as u32)?, percent, kind))
    }

    /// When an active job next needs attention.
    pub(crate) fn active_timer(&self) -> Option<Time> {
        let eviction =
            self.eviction.as_ref().filter(|_| self.verdict.is_none()).map(|notice| Time(notice.stop_ms));
        [eviction, self.warning_at(), self.next_milestone().map(|(time, ..)| time)]
            .into_iter()
            .flatten()
            .min()
    }
}

impl Step<'_> {
    pub(super) fn put_controlled(&mut self, job: Job) {
        let job = self.put(job);
        self.events.push(Event::Controlled(job));
    }

    /// Does what [`Job::active_timer`] was for.
    pub(super) fn attend(&mut self, mut job: Job) {
        if job.warning_at().is_some_and(|time| time <= self.now()) {
            job.warn();
            self.put_controlled(job);
        } else if let Some((_, percent, kind)) = job.next_milestone().filter(|&(time, ..)| time <= self.now())
        {
            job.course_mut().mailed_percent = percent;
            let job = self.put(job);
            self.mail(&job, &[kind]);
        } else {
            self.evict_when_due(job);
        }
    }

    pub(super) fn signal_jobs(
        &mut self,
        actor: &Actor,
        request: &pb::SignalJobs,
    ) -> Result<Vec<Refusal>, Refusal> {
        if !(1..=MAX_SIGNAL).contains(&request.number) {
            return Err(Refusal::new(
                Cause::InvalidRequest,
                format!("there is no signal {}", request.number),
            ));
        }
        let filter = request.filter.clone().unwrap_or_default();
        let (targets, mut refusals) = self.state.chosen(actor, &filter, "signal another user's jobs")?;
        let has_started = |job: &Job| job.phase() == Phase::Active;
        for named in filter.jobs.iter().filter(|_| filter.states.is_empty()) {
            let mut own = targets
                .iter()
                .filter(|(job, _)| [job.id, job.origin()].contains(&JobId(named.id)))
                .peekable();
            if own.peek().is_some() && !own.any(|(job, _)| has_started(job)) {
                refusals.push(Refusal::new(Cause::NotStarted, "the job has not started").about(named.id));
            }
        }
        for (job, _) in targets.iter().filter(|(job, _)| has_started(job)) {
            let mut job = Job::clone(job);
            job.add_signal(request.number, request.reach(), false);
            self.put_controlled(job);
        }
        Ok(refusals)
    }

    fn records_in(
        &self,
        actor: &Actor,
        named: &pb::JobRef,
        states: &[JobState],
    ) -> Result<Vec<Arc<Job>>, Refusal> {
        let records = self.state.resolve_unfinished(actor, named)?.into_iter().map(|(job, _)| job);
        Ok(records.filter(|job| states.contains(&job.state)).collect())
    }

    pub(super) fn suspend(&mut self, actor: &Actor, named: &pb::JobRef) -> Result<(), Refusal> {
        actor.require_operator("suspend a job")?;
        let running = self.records_in(actor, named, &[JobState::Running])?;
        for job in &running {
            let mut job = Job { state: JobState::Suspended, ..Job::clone(job) };
            job.course_mut().suspended_since_ms = Some(self.now().0);
            job.control_mut().suspended = true;
            self.put_controlled(job);
        }
        running.first().map(drop).ok_or_else(|| Refusal::new(Cause::NotStarted, "the job is not running"))
    }

    pub(super) fn resume(&mut self, actor: &Actor, named: &pb::JobRef) -> Result<(), Refusal> {
        actor.require_operator("resume a job")?;
        let suspended = self.records_in(actor, named, &[JobState::Suspended])?;
        for job in &suspended {
            let mut job = Job { state: JobState::Running, ..Job::clone(job) };
            job.end_suspension(self.now());
            self.put_controlled(job.clone());
            self.settle_steps(job);
        }
        suspended
            .first()
            .map(drop)
            .ok_or_else(|| Refusal::new(Cause::NotSuspended, "the job is not suspended"))
    }

    pub(super) fn notify(&mut self, actor: &Actor, named: &pb::JobRef, message: &str) -> Result<(), Refusal> {
        let started = self.records_in(actor, named, &[JobState::Running, JobState::Suspended])?;
        let invalid = |detail| Err(Refusal::new(Cause::InvalidRequest, detail));
        match &started[..] {
            [] => Err(Refusal::new(Cause::NotStarted, "the job is not running")),
            [job] if job.is_allocation() => invalid("only a batch job takes messages".into()),
            [job] if (1..=MAX_MESSAGE_BYTES).contains(&message.len()) => {
                let (mut job, reach) = (Job::clone(job), pb::Reach::Script.into());
                job.push_signal(pb::Signal { reach, message: message.into(), ..Default::default() });
                self.put_controlled(job);
                Ok(())
            }
            _ => invalid(format!("a message is for one job or task, and has 1 to {MAX_MESSAGE_BYTES} bytes")),
        }
    }

    pub(super) fn measure(&mut self, actor: &Actor, named: &pb::JobRef) -> Result<(), Refusal> {
        let started = self.records_in(actor, named, &[JobState::Running, JobState::Suspended])?;
        for job in &started {
            let mut job = Job::clone(job);
            job.control_mut().measure = job.control_mut().measure.wrapping_add(1);
            job.course_mut().usage.clear();
            self.put_controlled(job);
        }
        started.first().map(drop).ok_or_else(|| Refusal::new(Cause::NotStarted, "the job is not running"))
    }

    pub(super) fn record_measurement(&mut self, measurement: &pb::Measurement) -> Result<(), Refusal> {
        let attempt = measurement.attempt.unwrap_or_default();
        let job = self
            .state
            .job(JobId(attempt.job))
            .filter(|job| job.attempt == attempt.attempt && job.phase() == Phase::Active);
        let mut job = Job::clone(job.ok_or_else(|| Refusal::new(Cause::Stale, "that attempt is over"))?);
        if job.control().is_none_or(|control| control.measure != measurement.serial) {
            return Ok(());
        }
        let (all, mut live) =
            (&mut job.course_mut().usage, pb::LiveUsage { step: attempt.step, ..Default::default() });
        if let Some(at) = all.iter().position(|live| live.step == attempt.step) {
            live = all.remove(at);
        }
        let usage = live.usage.unwrap_or_default().joined(measurement.usage.unwrap_or_default());
        all.push(pb::LiveUsage { answers: live.answers.saturating_add(1), usage: Some(usage), ..live });
        self.put(job);
        Ok(())
    }
}
