//! What `scontrol update` makes of a job's specification and dependencies.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_proto::{self as pb, Cause, DependencyKind, JobState, Per, Refusal, ResourceField, UNLIMITED};

use crate::access::Actor;
use crate::{Job, Spec, State, TaskSet, Time};

/// Whether the update changes what only a pending job may change.
fn is_for_pending(update: &pb::UpdateJobs) -> bool {
    !update.partitions.is_empty()
        || !update.resource_fields.is_empty()
        || [&update.account, &update.qos, &update.reservation].iter().any(|text| text.is_some())
        || update.begin_ms.or(update.deadline_ms).is_some()
        || [&update.work_dir, &update.stdin, &update.stdout, &update.stderr].iter().any(|path| path.is_some())
        || update.nice.is_some()
        || update.priority.is_some()
        || update.time_min_s.is_some()
        || update.dependencies.is_some()
}

fn time_limit_s(old: u32, update: &pb::UpdateJobs) -> Result<u32, Refusal> {
    let limit = update.time_limit_s.unwrap_or(old);
    if update.time_limit_change_s == 0 {
        return Ok(limit);
    }
    let changed = u32::try_from(update.time_limit_change_s.saturating_add(limit.into())).ok();
    changed.filter(|changed| limit != UNLIMITED && (1..UNLIMITED).contains(changed)).ok_or_else(|| {
        Refusal::new(Cause::TimeLimit, "the job has no time limit to change, or would have no time left")
    })
}

fn resources(mut all: pb::Resources, update: &pb::UpdateJobs) -> pb::Resources {
    let new = update.resources.clone().unwrap_or_default();
    for field in update.resource_fields() {
        match field {
            ResourceField::Nodes => (all.min_nodes, all.max_nodes) = (new.min_nodes, new.max_nodes),
            ResourceField::Tasks => (all.tasks, all.tasks_per_gpu) = (new.tasks, 0),
            ResourceField::TasksPerNode => all.tasks_per_node = new.tasks_per_node,
            ResourceField::CpusPerTask => (all.cpus_per_task, all.cpus_per_gpu) = (new.cpus_per_task, 0),
            ResourceField::MinCpus => all.min_cpus = new.min_cpus,
            ResourceField::Exclusive => (all.exclusive, all.exclusive_user) = (new.exclusive, false),
            ResourceField::Memory => all.memory = new.memory,
            ResourceField::Features => all.features.clone_from(&new.features),
            ResourceField::Licenses => all.licenses.clone_from(&new.licenses),
            ResourceField::RequiredNodes => all.required_nodes.clone_from(&new.required_nodes),
            ResourceField::ExcludedNodes => all.excluded_nodes.clone_from(&new.excluded_nodes),
            ResourceField::Gres => {
                all.gres.retain(|gres| gres.per() != Per::Node);
                all.gres.extend(new.gres.iter().cloned());
                all.has_gpus_per_node = false;
            }
        }
    }
    if let Some(priority) = update.priority {
        all.edit_extras(|extras| extras.priority = priority);
    }
    all
}

fn process(old: &pb::Process, update: &pb::UpdateJobs) -> pb::Process {
    let path = |new: &Option<Vec<u8>>, old: &Vec<u8>| new.as_ref().unwrap_or(old).clone();
    pb::Process {
        work_dir: path(&update.work_dir, &old.work_dir),
        stdin: path(&update.stdin, &old.stdin),
        stdout: path(&update.stdout, &old.stdout),
        stderr: path(&update.stderr, &old.stderr),
        ..old.clone()
    }
}

fn mail(mut mail: Option<pb::Mail>, update: &pb::UpdateJobs) -> Option<pb::Mail> {
    if let Some(new) = &update.mail_types {
        mail.get_or_insert_default().types.clone_from(&new.types);
    }
    if let Some(to) = &update.mail_to {
        mail.get_or_insert_default().to.clone_from(to);
    }
    mail
}

impl State {
    /// The job's specification after an update.
    pub(super) fn updated(&self, actor: &Actor, job: &Job, update: &pb::UpdateJobs) -> Result<Spec, Refusal> {
        let old = job.spec.as_ref();
        if job.state != JobState::Pending && is_for_pending(update) {
            return Err(Refusal::new(Cause::NotPending, "that cannot change once the job has started"));
        }
        if update.priority.is_some() {
            actor.require_operator("set a priority")?;
        }
        let time_limit_s = time_limit_s(old.time_limit_s, update)?;
        let spec = pb::JobSpec {
            name: update.name.as_ref().unwrap_or(&old.name).clone(),
            partitions: if update.partitions.is_empty() { &old.partitions } else { &update.partitions }
                .clone(),
            account: update.account.as_ref().unwrap_or(&old.account).clone(),
            qos: update.qos.as_ref().unwrap_or(&old.qos).clone(),
            comment: update.comment.as_ref().unwrap_or(&old.comment).clone(),
            time_limit_s,
            time_min_s: update.time_min_s.unwrap_or(old.time_min_s.min(time_limit_s)),
            begin_ms: update.begin_ms.unwrap_or(old.begin_ms),
            deadline_ms: update.deadline_ms.unwrap_or(old.deadline_ms),
            reservation: update.reservation.as_ref().unwrap_or(&old.reservation).clone(),
            nice: if update.priority.is_some() { 0 } else { update.nice.unwrap_or(old.nice) },
            requeue: update.requeue.or(old.requeue),
            resources: Some(resources(job.resources().clone(), update).into()),
            wckey: update.wckey.as_ref().unwrap_or(&old.wckey).clone(),
            process: old.process.as_ref().map(|old| process(old, update).into()),
            mail: mail(old.mail.as_deref().cloned(), update).map(Into::into),
            ..old.into()
        };
        // A job reads and writes as its owner, so whoever chooses its files acts with the owner's rights.
        if spec.process != old.process && actor.user.uid != job.owner.uid {
            actor.require_administrator("change the files of another user's job")?;
        }
        let spec = self.admit(&job.owner, spec)?;
        if job.state == JobState::Pending {
            self.admit_deadline(&spec)?;
        }
        if spec.time_limit_s > old.time_limit_s {
            actor.require_operator("raise a time limit")?;
        }
        if spec.nice < old.nice.min(0) {
            actor.require_operator("use a negative nice value")?;
        }
        Ok(spec)
    }

    pub(super) fn admit_deadline(&self, spec: &Spec) -> Result<(), Refusal> {
        if crate::job::too_late(spec).is_some_and(|time| time <= self.time.max(Time(spec.begin_ms))) {
            let detail = "the job's time limit does not fit before its deadline";
            return Err(Refusal::new(Cause::TimeLimit, detail));
        }
        Ok(())
    }

    /// Refuses dependencies by which one of `targets` would come to wait for itself.
    pub(super) fn refuse_cycle<'a>(
        &'a self,
        dependencies: &'a pb::Dependencies,
        targets: &[(Arc<Job>, Option<TaskSet>)],
    ) -> Result<(), Refusal> {
        let (mut open, mut asked, mut seen) = (vec![dependencies], BTreeSet::new(), BTreeSet::new());
        while let Some(list) = open.pop() {
            let waits = |item: &&pb::Dependency| {
                item.kind() != DependencyKind::Singleton && item.state() == pb::DependencyState::Unfulfilled
            };
            for item in list.items.iter().filter(waits).filter(|item| asked.insert((item.job, item.task))) {
                let task = item.task.map(TaskSet::single);
                let records = self.records_of(crate::JobId(item.job), task.as_ref());
                let holds = |tasks: &TaskSet| item.task.is_none_or(|task| tasks.contains(task));
                for job in
                    records.into_iter().filter_map(|id| self.job(id)).filter(|job| holds(&job.task_set()))
                {
                    let target = targets.binary_search_by_key(&job.id, |(target, _)| target.id).ok();
                    if target
                        .and_then(|at| targets.get(at))
                        .is_some_and(|(_, only)| only.as_ref().is_none_or(holds))
                    {
                        let detail = format!("job {} would wait for itself", job.origin());
                        return Err(Refusal::new(Cause::InvalidDependency, detail));
                    }
                    open.extend(job.dependencies.as_deref().filter(|_| seen.insert(job.id)));
                }
            }
        }
        Ok(())
    }
}
