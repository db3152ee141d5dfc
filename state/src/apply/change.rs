//! What users and operators do to jobs that exist.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_proto::{self as pb, Cause, Hold, JobState, Refusal, change::Kind};

use super::admit::admit_copies;
use super::{Event, Step, unknown_action};
use crate::access::Actor;
use crate::select::MAX_PIECES;
use crate::{Job, JobId, Matcher, Phase, Spec, State, TaskSet, UNFINISHED, check_references};

/// A record, and those of its tasks that were named if not all were.
type Target = (Arc<Job>, Option<TaskSet>);

impl State {
    fn targets(&self, filter: &pb::JobFilter) -> Vec<Target> {
        let matcher = Matcher::new(self, filter);
        self.select(filter).into_iter().map(|job| (job.clone(), matcher.tasks(job))).collect()
    }

    fn whose(&self, job: &Job) -> String {
        let is_private = self.site.rules.private_data().any(|kind| kind == pb::Private::Jobs);
        format!("the job belongs to {}", if is_private { "another user" } else { &job.owner.name })
    }

    /// The records that a reference names, if the actor may change them.
    fn resolve(&self, actor: &Actor, named: &pb::JobRef) -> Result<Vec<Target>, Refusal> {
        let targets = self.targets(&pb::JobFilter { jobs: vec![named.clone()], ..Default::default() });
        let is_shredded = |(job, tasks): &Target| {
            tasks.as_ref().is_some_and(|tasks| {
                tasks.len() < job.count() && job.task_set().run_count() as u64 > MAX_PIECES
            })
        };
        match targets.first() {
            None => Err(Refusal::new(Cause::InvalidJob, "the queue holds no such job")),
            Some((job, _)) if !actor.may_change(job) => Err(Refusal::new(Cause::Denied, self.whose(job))),
            Some(_) if targets.iter().any(is_shredded) => {
                Err(Refusal::new(Cause::OverCapacity, "the array is in too many pieces to name part of it"))
            }
            Some(_) => Ok(targets),
        }
    }

    /// Only for its owner and operators. Empty for an allocation.
    pub fn script_of(&self, caller: &pb::Caller, named: &pb::JobRef) -> Result<bytes::Bytes, Refusal> {
        check_references(std::slice::from_ref(named))?;
        let actor = self.actor(caller)?;
        let targets = self.resolve(&actor, named)?;
        let job = targets.first().map(|(job, _)| job).filter(|job| actor.may_change_jobs_of(job.owner.uid));
        job.and_then(|job| self.contents.get(job.owner.uid, job.content.script)).ok_or_else(|| {
            Refusal::new(Cause::Denied, "only its owner or an operator may read a job's script")
        })
    }

    pub(super) fn resolve_unfinished(
        &self,
        actor: &Actor,
        named: &pb::JobRef,
    ) -> Result<Vec<Target>, Refusal> {
        let mut targets = self.resolve(actor, named)?;
        targets.retain(|(job, _)| job.phase() != Phase::Ended);
        if targets.is_empty() {
            Err(Refusal::new(Cause::AlreadyEnded, "the job has ended"))
        } else {
            Ok(targets)
        }
    }

    /// The unfinished records of a filter that the actor may change, and why named ones are not among them.
    pub(super) fn chosen(
        &self,
        actor: &Actor,
        filter: &pb::JobFilter,
        to: &str,
    ) -> Result<(Vec<Target>, Vec<Refusal>), Refusal> {
        if *filter == pb::JobFilter::default() {
            return Err(Refusal::new(Cause::InvalidRequest, "no job is named"));
        }
        check_references(&filter.jobs)?;
        self.site.resolve(&filter.nodes)?;
        let is_coordinator = !actor.coordinates.is_empty();
        if !is_coordinator
            && filter.jobs.is_empty()
            && filter.uids.iter().any(|&uid| !actor.may_change_jobs_of(uid))
        {
            actor.require_operator(to)?;
        }
        let refusals = for_each(&filter.jobs, |named| self.resolve_unfinished(actor, named).map(drop));
        if let Some(refusal) = refusals.iter().find(|refusal| refusal.cause() == Cause::OverCapacity) {
            return Err(refusal.clone());
        }
        let mut filter = filter.clone();
        if filter.states.is_empty() {
            filter.states = UNFINISHED.map(Into::into).into();
        }
        if filter.uids.is_empty() && !actor.is_operator && !is_coordinator {
            filter.uids.push(actor.user.uid);
        }
        let mut targets = self.targets(&filter);
        targets.retain(|(job, _)| job.phase() != Phase::Ended && actor.may_change(job));
        Ok((targets, refusals))
    }
}

/// Does something to each named job in turn, and collects the refusals.
fn for_each(jobs: &[pb::JobRef], mut act: impl FnMut(&pb::JobRef) -> Result<(), Refusal>) -> Vec<Refusal> {
    let label = |named: &pb::JobRef| match named.tasks[..] {
        [pb::Run { first, last, .. }] if first == last => format!("{}_{first}", named.id),
        _ => named.id.to_string(),
    };
    if let Err(refusal) = check_references(jobs) {
        return vec![refusal];
    }
    let mut done = BTreeSet::new();
    let is_new = |named: &&pb::JobRef| !named.tasks.is_empty() || done.insert(named.id);
    jobs.iter().filter(is_new).filter_map(|named| Some(act(named).err()?.about(label(named)))).collect()
}

impl Step<'_> {
    pub(super) fn change(&mut self, actor: &Actor, change: &pb::Change) -> Result<pb::Reply, Refusal> {
        let mut managed = None;
        let refusals = match change.kind.as_ref().ok_or_else(unknown_action)? {
            Kind::Cancel(filter) => self.cancel_jobs(actor, filter)?,
            Kind::Hold(hold) => {
                let kind = if actor.is_operator && !hold.as_user { Hold::Admin } else { Hold::User };
                for_each(&hold.jobs, |named| self.set_hold(actor, named, kind))
            }
            Kind::Release(release) => {
                for_each(&release.jobs, |named| self.set_hold(actor, named, Hold::None))
            }
            Kind::Requeue(requeue) => for_each(&requeue.jobs, |named| self.requeue(actor, named, Hold::None)),
            Kind::RequeueHeld(held) => for_each(&held.jobs, |named| self.requeue(actor, named, Hold::User)),
            Kind::UpdateJobs(update) => for_each(&update.jobs, |named| self.update(actor, named, update)),
            Kind::StopSteps(stop) => self.stop_steps(actor, stop),
            Kind::Signal(request) => self.signal_jobs(actor, request)?,
            Kind::Suspend(jobs) => for_each(&jobs.jobs, |named| self.suspend(actor, named)),
            Kind::Resume(jobs) => for_each(&jobs.jobs, |named| self.resume(actor, named)),
            Kind::Measure(jobs) => for_each(&jobs.jobs, |named| self.measure(actor, named)),
            Kind::Notify(notify) => {
                for_each(notify.job.as_slice(), |named| self.notify(actor, named, &notify.message))
            }
            Kind::Reserve(request) => self.reserve(actor, request).map(|()| Vec::new())?,
            Kind::DeleteReservation(name) => self.delete_reservation(actor, name).map(|()| Vec::new())?,
            Kind::UpdateNodes(update) => self.update_nodes(actor, update).map(|()| Vec::new())?,
            Kind::UpdatePartition(update) => self.update_partition(actor, update).map(|()| Vec::new())?,
            Kind::Reconfigure(site) => return self.reconfigure(actor, site),
            Kind::Token(change) => self.state.change_tokens(actor, change).map(|()| Vec::new())?,
            Kind::Refused(refusal) => return Err(refusal.clone()),
            Kind::Roster(change) => self.change_roster(actor, change).map(|()| Vec::new())?,
            Kind::Load(load) => {
                managed = Some(Box::new(self.state.load(actor, load)?));
                Vec::new()
            }
            Kind::Manage(manage) => {
                managed = Some(Box::new(self.state.manage(actor, manage)?));
                Vec::new()
            }
        };
        Ok(pb::Reply { refusals, managed, ..Default::default() })
    }

    fn take(&mut self, (job, tasks): &Target) -> Job {
        tasks.as_ref().map_or_else(|| Job::clone(job), |tasks| self.single_out(job, tasks))
    }

    fn cancel_jobs(&mut self, actor: &Actor, filter: &pb::JobFilter) -> Result<Vec<Refusal>, Refusal> {
        let (targets, refusals) = self.state.chosen(actor, filter, "cancel another user's jobs")?;
        for target in targets {
            let job = self.take(&target);
            self.cancel(job, Some(actor.user.uid));
        }
        Ok(refusals)
    }

    /// A hold on a running job takes effect if the job is requeued.
    fn set_hold(&mut self, actor: &Actor, named: &pb::JobRef, hold: Hold) -> Result<(), Refusal> {
        let targets = self.state.resolve_unfinished(actor, named)?;
        if targets.iter().any(|(job, _)| job.hold == Hold::Admin) {
            actor.require_operator("change an operator's hold")?;
        }
        for target in targets.iter().filter(|(job, _)| job.hold != hold) {
            let mut job = self.take(target);
            job.course.take_if(|_| job.state == JobState::Pending && hold == Hold::None);
            // As in Slurm, an operator's hold and release give the job an ordinary priority again.
            if hold == Hold::None && actor.is_operator && job.fixed_priority().is_some() {
                let asked = Arc::make_mut(&mut job.spec).resources.get_or_insert_default();
                asked.edit_extras(|extras| extras.priority = 0);
            }
            self.put(Job { hold, ..job });
        }
        Ok(())
    }

    fn requeue(&mut self, actor: &Actor, named: &pb::JobRef, hold: Hold) -> Result<(), Refusal> {
        let mut targets = self.state.resolve(actor, named)?;
        targets.retain(|(job, _)| job.start.is_some());
        if targets.is_empty() {
            return Err(Refusal::new(Cause::NotStarted, "the job has not started"));
        }
        if targets.iter().any(|(job, _)| !job.spec.requeue()) {
            return Err(Refusal::new(Cause::NotRequeueable, "the job was submitted not to be requeued"));
        }
        let requeued =
            pb::Verdict { state: JobState::Requeued.into(), requeue: true, by_uid: Some(actor.user.uid) };
        for (job, _) in targets {
            let job = Job { hold: job.hold.max(hold), ..Job::clone(&job) };
            match (job.phase(), job.verdict) {
                (Phase::Ended, _) => self.rerun(job, 0),
                // A script that requeues itself when it is told to stop must not undo a cancellation.
                (_, Some(_)) => drop(self.put(job)),
                (_, None) => self.stop(job, requeued),
            }
        }
        Ok(())
    }

    fn update(&mut self, actor: &Actor, named: &pb::JobRef, update: &pb::UpdateJobs) -> Result<(), Refusal> {
        let targets = self.state.resolve_unfinished(actor, named)?;
        if update.throttle.is_some() && self.state.array(JobId(named.id)).is_none() {
            return Err(Refusal::new(Cause::InvalidArray, "only an array has a throttle"));
        }
        let dependencies = self.state.admit_dependencies(update.dependencies.as_ref(), &update.past_jobs)?;
        dependencies.iter().try_for_each(|list| self.state.refuse_cycle(list, &targets))?;
        // Of an array, the tasks that can take the update do. If none can, nothing changes.
        let (mut accepted, mut refusal) = (Vec::new(), None);
        // Tasks that shared a specification go on sharing it.
        let mut last: Option<(Arc<Job>, Arc<Spec>)> = None;
        let count = targets.iter().map(|(job, _)| job.count()).sum();
        for target in targets {
            let job = &target.0;
            let same = last
                .as_ref()
                .filter(|(other, _)| Arc::ptr_eq(&other.spec, &job.spec) && other.state == job.state);
            let fresh = || {
                let spec = self.state.updated(actor, job, update)?;
                admit_copies(&spec, dependencies.as_deref(), count)?;
                Ok::<_, Refusal>(spec.into_shared())
            };
            match same.map_or_else(fresh, |(_, spec)| Ok(spec.clone())) {
                Ok(spec) => {
                    last = Some((job.clone(), spec.clone()));
                    accepted.push((target, spec));
                }
                Err(why) if why.cause() == Cause::NotPending => refusal = Some(why),
                Err(why) => return Err(why),
            }
        }
        if let Some(refusal) = refusal.filter(|_| accepted.is_empty()) {
            return Err(refusal);
        }
        if let Some(((job, _), spec)) = accepted.iter().find(|((job, _), _)| job.phase() == Phase::Pending) {
            let count =
                accepted.iter().map(|((job, tasks), _)| tasks.as_ref().map_or(job.count(), TaskSet::len));
            self.state.policy.admit_count(&self.state.site, &job.owner, spec, count.sum(), Some(job))?;
        }
        let waits_anew = update.dependencies.is_some();
        for (target, spec) in accepted.into_iter().filter(|((job, _), spec)| waits_anew || job.spec != *spec)
        {
            let (old, mut job) = (target.0.clone(), self.take(&target));
            if waits_anew {
                job.dependencies.clone_from(&dependencies);
            }
            // A firm reservation is for what the job asked for then.
            let is_within = spec.partitions == old.spec.partitions
                && (&spec.resources, &spec.reservation) == (&old.spec.resources, &old.spec.reservation)
                && crate::job::least_time_s(&spec) <= old.least_time_s();
            let job = self.put(Job { spec, firm: job.firm.clone().filter(|_| is_within), ..job });
            if job.phase() == Phase::Active
                && job.verdict.is_none()
                && job.spec.time_limit_s != old.spec.time_limit_s
            {
                self.events.push(Event::TimeLimitChanged(job.clone()));
            }
            if job.spec.name != old.spec.name {
                self.wake_singleton(&old);
                self.wake_singleton(&job);
            }
            if waits_anew {
                self.first_review(&job, &update.past_jobs);
            }
        }
        if let Some(throttle) = update.throttle {
            self.state.set_throttle(JobId(named.id), throttle);
        }
        Ok(())
    }
}
