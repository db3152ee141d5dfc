//! `apply`: one command in, a reply and events out.

mod admit;
mod audit;
mod change;
mod control;
mod dependency;
mod hardware;
mod lifecycle;
mod mail;
mod nodes;
mod plan;
mod policy;
mod reconfigure;
mod reservations;
mod revive;
mod roster;
mod steps;
mod update;

use std::collections::VecDeque;
use std::sync::Arc;

use berth_proto::{self as pb, Cause, Refusal, command::Action};

pub use admit::MAX_CONTENT_BYTES;
pub use revive::{Revival, Revived, SKIPPED_JOB_IDS};
pub use steps::StepChange;

use crate::requests::Requests;
use crate::{Job, Node, Phase, Site, State, Time};

/// Bounds the work that one command does on behalf of timers. What is left is still due.
const TIMERS_PER_COMMAND: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Applied {
    pub reply: pb::Reply,
    pub events: Vec<Event>,
    /// For the history.
    pub audit: Vec<pb::AuditRecord>,
    /// The records that are new, or whose state or hold has changed, each as it was just after.
    pub changed: Vec<Arc<Job>>,
}

/// Each event holds the record as it was just after.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Started(Arc<Job>),
    Stopping(Arc<Job>),
    TimeLimitChanged(Arc<Job>),
    /// Something has happened to the step with this number.
    Step(Arc<Job>, u32, StepChange),
    /// Its nodes have something new to do to it.
    Controlled(Arc<Job>),
    Mail(Arc<Job>, pb::MailType),
    /// An attempt has finished, and belongs in the history.
    Recorded(Arc<Job>),
}

/// One command being applied. Every action refuses before it changes anything.
struct Step<'a> {
    state: &'a mut State,
    events: Vec<Event>,
    /// Jobs that have started or ended, whose dependents have yet to hear. A list rather than recursion,
    /// since chains of dependencies can be any length.
    news: VecDeque<Arc<Job>>,
    /// Set while a request that may belong in the audit trail is applied.
    watch: Option<audit::Watch>,
}

impl State {
    pub fn apply(&mut self, command: &pb::Command) -> Applied {
        self.time = self.time.max(Time(command.time_ms));
        self.policy.set_time(self.time);
        self.requests.forget_old(self.time);
        self.expire_reservations();
        self.raise_history_floor();
        let mut step = Step { state: self, events: Vec::new(), news: VecDeque::new(), watch: None };
        step.run_timers();
        step.recalculate_if_due();
        let joining = step.state.unused_token(command);
        let reply = match &command.caller {
            Some(caller) => step.request(caller, command),
            None => step.decision(command).map_or_else(Into::into, |()| pb::Reply::default()),
        };
        let joined = joining.and_then(|digest| step.state.audit_join(digest));
        let audit = joined.or_else(|| step.audit(command, &reply)).unwrap_or_default();
        step.spread_news();
        if !matches!(command.action, Some(Action::Enqueue(_) | Action::Finish(_) | Action::Tick(_))) {
            step.state.queues.news.note_shift();
        }
        Applied { reply, events: step.events, audit, changed: step.state.tally.take_changed() }
    }

    pub(crate) fn install(&mut self, site: Site) {
        self.nodes = (0..site.node_count()).map(|_| Node::default()).collect();
        self.licenses = site.licenses().map(|_| Arc::default()).collect();
        self.set_site(site);
    }

    fn set_site(&mut self, site: Site) {
        self.site = Arc::new(site.at_version(self.version()));
    }

    fn raise_version(&mut self, version: u32) {
        self.version = self.version.max(version);
        if self.is_configured() {
            let classes = self.site.class_nodes().len();
            self.set_site(Site::clone(&self.site));
            if self.site.class_nodes().len() != classes {
                self.rebuild_queues();
            }
        }
    }
}

fn unknown_action() -> Refusal {
    Refusal::new(Cause::InvalidRequest, "the command is not one that its sender may give")
}

impl Step<'_> {
    fn now(&self) -> Time {
        self.state.time
    }

    fn run_timers(&mut self) {
        for _ in 0..TIMERS_PER_COMMAND {
            let due = self.state.timers.get_min().filter(|&&(time, _)| time <= self.now());
            let Some(job) = due.and_then(|&(_, id)| self.state.job(id)) else { return };
            let is_too_late = crate::job::too_late(&job.spec).is_some_and(|time| time <= self.now());
            match job.phase() {
                Phase::Ended => self.state.forget(job.id),
                Phase::Active => self.attend(Job::clone(job)),
                Phase::Pending if is_too_late => {
                    self.end(
                        Job::clone(job),
                        pb::Verdict { state: pb::JobState::Deadline.into(), ..Default::default() },
                    );
                }
                Phase::Pending if job.dependencies.is_some() => self.review_delays(job.id),
                Phase::Pending => drop(self.put(Job::clone(job))),
            }
            self.spread_news();
            if is_too_late {
                self.state.queues.news.note_shift();
            }
        }
    }

    /// A user's request, applied at most once.
    fn request(&mut self, caller: &pb::Caller, command: &pb::Command) -> pb::Reply {
        let (Some(user), Some(id)) = (&caller.user, &command.request) else { return unknown_action().into() };
        if let Some(reply) = self.state.reply_to(user.uid, id) {
            return reply;
        }
        if !Requests::is_recent(id, self.now()) {
            return Refusal::new(Cause::OutcomeUnknown, "the request is too old to tell if it was applied")
                .into();
        }
        self.watch = command.action.as_ref().and_then(|action| self.state.watch(user.uid, action));
        let outcome = self.state.actor(caller).and_then(|actor| match &command.action {
            Some(Action::Enqueue(enqueue)) => {
                self.enqueue(&actor, enqueue).map(|id| pb::Reply { job: id.0, ..Default::default() })
            }
            Some(Action::Change(change)) => self.change(&actor, change),
            Some(Action::StartStep(start)) => self.start_step(&actor, start),
            _ => Err(unknown_action()),
        });
        let reply = outcome.unwrap_or_else(Into::into);
        self.state.keys.remember(user.uid, id, self.state.time, &reply);
        self.state.requests.remember(user.uid, id, self.state.time, reply.clone());
        reply
    }

    /// One of the leader's own commands.
    fn decision(&mut self, command: &pb::Command) -> Result<(), Refusal> {
        match &command.action {
            Some(Action::Configure(configure)) => self.configure(configure),
            Some(Action::Start(start)) => self.start(start),
            Some(Action::Plan(plan)) => self.plan(plan),
            Some(Action::Preempt(preempt)) => self.preempt(preempt),
            Some(Action::Finish(finish)) => self.finish(finish),
            Some(Action::NodeEvent(event)) => self.node_event(event),
            Some(Action::Register(register)) => self.register(register),
            Some(Action::Measurement(measurement)) => self.record_measurement(measurement),
            Some(Action::RaiseVersion(version)) => {
                self.state.raise_version(*version);
                Ok(())
            }
            Some(Action::Redeem(redeem)) => self.redeem(redeem),
            Some(Action::Tick(_)) => Ok(()),
            Some(Action::Enqueue(_) | Action::Change(_) | Action::StartStep(_)) | None => {
                Err(unknown_action())
            }
        }
    }

    fn configure(&mut self, configure: &pb::Configure) -> Result<(), Refusal> {
        if self.state.is_configured() {
            return Err(Refusal::new(Cause::Stale, "the cluster has its site already"));
        }
        self.state.install(Site::new(configure.site.clone().unwrap_or_default())?);
        self.state.creator_uid = configure.creator_uid;
        self.state.last_job_id = self.state.site.rules.first_job_id.saturating_sub(1);
        self.state.found_policy();
        Ok(())
    }
}
