//! An update, shown to `slurm_job_modify` as a description of only what is to change.

use std::collections::BTreeSet;

use berth_proto::{self as pb, Cause, Refusal, ResourceField};
use berth_state::{Job, JobId, Phase, State, check_references};

use super::failed;
use super::fields::Description;
use super::interpreter::Interpreter;

/// The filter sees each job named, and one task for all of an array that are alike. It must make the
/// same update of them all, since that is one command.
pub fn judge(
    interpreter: &Interpreter,
    state: &State,
    caller: &pb::Caller,
    update: pb::UpdateJobs,
) -> Result<pb::UpdateJobs, Refusal> {
    check_references(&update.jobs)?;
    // It might exist by the time that the update is applied.
    if update.jobs.is_empty() || update.jobs.iter().any(|named| JobId(named.id) > state.last_job_id()) {
        return Err(Refusal::new(Cause::InvalidJob, "the queue holds no such job"));
    }
    let (sight, uid) = (state.sight(caller)?, caller.user.as_ref().map_or(u32::MAX, |user| user.uid));
    let mut jobs = state.select(&pb::JobFilter { jobs: update.jobs.clone(), ..Default::default() });
    jobs.sort_by_key(|job| job.phase());
    let (mut seen, mut origins, mut agreed) = (BTreeSet::new(), BTreeSet::new(), None);
    // The state refuses to update the others.
    for job in jobs.into_iter().filter(|job| sight.job(job)) {
        // A job that has ended may be requeued before the update is applied.
        let is_first = origins.insert(job.origin());
        let is_new = seen.insert((job.origin(), job.state, std::sync::Arc::as_ptr(&job.spec)));
        if !is_new || (job.phase() == Phase::Ended && !is_first) {
            continue;
        }
        let before = changes(state, job, &update);
        let after = interpreter.modify(before.clone(), record(state, job), uid)?;
        let own = with_edits(update.clone(), before, after)?;
        if *agreed.get_or_insert_with(|| own.clone()) != own {
            return Err(Refusal::new(
                Cause::SiteRule,
                "the submit filter treats these jobs differently: update each alone",
            ));
        }
    }
    Ok(agreed.unwrap_or(update))
}

fn describe(state: &State, job: &Job, request: pb::JobRequest) -> Description {
    let mut description = Description::new(state, job.owner.clone(), request);
    description.id = Some(job.id.0);
    description
}

fn record(state: &State, job: &Job) -> Description {
    let mut record =
        describe(state, job, pb::JobRequest { spec: Some(job.spec.as_ref().into()), ..Default::default() });
    (record.state, record.nice) = (Some(job.state), Some(job.spec.nice));
    record
}

fn changes(state: &State, job: &Job, update: &pb::UpdateJobs) -> Description {
    let (cleared, update) = (cleared(update), update.clone());
    let time_limit_s = match update.time_limit_change_s {
        0 => update.time_limit_s.unwrap_or(0),
        change => {
            let sum = change.saturating_add(update.time_limit_s.unwrap_or(job.spec.time_limit_s).into());
            u32::try_from(sum.max(1)).unwrap_or(pb::UNLIMITED)
        }
    };
    let spec = pb::JobSpec {
        name: update.name.unwrap_or_default(),
        partitions: update.partitions,
        account: update.account.unwrap_or_default(),
        comment: update.comment.unwrap_or_default(),
        qos: update.qos.unwrap_or_default(),
        reservation: update.reservation.unwrap_or_default(),
        time_limit_s,
        time_min_s: update.time_min_s.unwrap_or(0),
        begin_ms: update.begin_ms.unwrap_or(0),
        deadline_ms: update.deadline_ms.unwrap_or(0),
        requeue: update.requeue,
        resources: update.resources.map(Into::into),
        wckey: update.wckey.unwrap_or_default(),
        mail: Some(
            pb::Mail { to: update.mail_to.unwrap_or_default(), ..update.mail_types.unwrap_or_default() }
                .into(),
        ),
        process: Some(
            pb::Process {
                work_dir: update.work_dir.unwrap_or_default(),
                stdin: update.stdin.unwrap_or_default(),
                stdout: update.stdout.unwrap_or_default(),
                stderr: update.stderr.unwrap_or_default(),
                ..Default::default()
            }
            .into(),
        ),
        ..Default::default()
    };
    let request = pb::JobRequest {
        spec: Some(spec),
        dependencies: update.dependencies,
        throttle: update.throttle.unwrap_or(0),
        ..Default::default()
    };
    let mut changes = describe(state, job, request);
    (changes.nice, changes.cleared) = (update.nice, cleared);
    changes
}

/// Every text that the update sets, in case it sets it to nothing.
fn cleared(update: &pb::UpdateJobs) -> Vec<&'static str> {
    let sets = |field| update.resource_fields().any(|own| own == field);
    let texts = [
        ("name", update.name.is_some()),
        ("account", update.account.is_some()),
        ("comment", update.comment.is_some()),
        ("qos", update.qos.is_some()),
        ("wckey", update.wckey.is_some()),
        ("reservation", update.reservation.is_some()),
        ("dependency", update.dependencies.is_some()),
        ("array_inx", update.throttle.is_some()),
        ("mail_user", update.mail_to.is_some()),
        ("features", sets(ResourceField::Features)),
        ("licenses", sets(ResourceField::Licenses)),
        ("req_nodes", sets(ResourceField::RequiredNodes)),
        ("exc_nodes", sets(ResourceField::ExcludedNodes)),
        ("gres", sets(ResourceField::Gres)),
        ("tres_per_node", sets(ResourceField::Gres)),
    ];
    texts.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name).collect()
}

/// Carries over what the filter changed. A field that it cleared is left out of the update.
fn with_edits(
    mut update: pb::UpdateJobs,
    mut old: Description,
    new: Description,
) -> Result<pb::UpdateJobs, Refusal> {
    fn carry<T: Clone + Default + PartialEq>(to: &mut Option<T>, old: &mut T, new: &T) {
        if old != new {
            *to = Some(new.clone()).filter(|new| *new != T::default());
            old.clone_from(new);
        }
    }
    let (was, is) = (&mut old.spec, &new.spec);
    if was.time_limit_s != is.time_limit_s {
        update.time_limit_change_s = 0;
    }
    carry(&mut update.name, &mut was.name, &is.name);
    carry(&mut update.account, &mut was.account, &is.account);
    carry(&mut update.comment, &mut was.comment, &is.comment);
    carry(&mut update.wckey, &mut was.wckey, &is.wckey);
    carry(&mut update.qos, &mut was.qos, &is.qos);
    carry(&mut update.reservation, &mut was.reservation, &is.reservation);
    carry(&mut update.time_limit_s, &mut was.time_limit_s, &is.time_limit_s);
    carry(&mut update.time_min_s, &mut was.time_min_s, &is.time_min_s);
    carry(&mut update.begin_ms, &mut was.begin_ms, &is.begin_ms);
    carry(&mut update.deadline_ms, &mut was.deadline_ms, &is.deadline_ms);
    (update.partitions, was.partitions) = (is.partitions.clone(), is.partitions.clone());
    (update.requeue, was.requeue, update.nice, old.nice) = (is.requeue, is.requeue, new.nice, new.nice);
    update.dependencies.clone_from(&new.request.dependencies);
    old.request.dependencies.clone_from(&new.request.dependencies);
    carry_resources(&mut update, &mut old.resources, &new.resources);
    // A text that the filter took out of the update is gone from it. One that the user emptied is not.
    let still = cleared(&update);
    old.cleared.retain(|name| new.cleared.contains(name) || still.contains(name));
    if old == new {
        Ok(update)
    } else {
        Err(failed("it set a field that a filter cannot change in an update"))
    }
}

fn carry_resources(update: &mut pb::UpdateJobs, old: &mut pb::Resources, new: &pb::Resources) {
    let blank = pb::Resources::default();
    macro_rules! carry {
        ($field:ident: $($member:ident),+) => {
            if ($(&old.$member),+) != ($(&new.$member),+) {
                let field = i32::from(ResourceField::$field);
                update.resource_fields.retain(|&own| own != field);
                update.resource_fields.extend((($(&new.$member),+) != ($(&blank.$member),+)).then_some(field));
                $(old.$member.clone_from(&new.$member);)+
                update.resources = Some(new.clone());
            }
        };
    }
    carry!(Nodes: min_nodes, max_nodes);
    carry!(Tasks: tasks);
    carry!(TasksPerNode: tasks_per_node);
    carry!(CpusPerTask: cpus_per_task);
    carry!(MinCpus: min_cpus);
    carry!(Exclusive: exclusive, exclusive_user);
    carry!(Memory: memory);
    carry!(Features: features);
    carry!(Gres: gres);
    carry!(Licenses: licenses);
    carry!(RequiredNodes: required_nodes);
    carry!(ExcludedNodes: excluded_nodes);
}
