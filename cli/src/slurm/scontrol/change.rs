//! The `scontrol` commands that change jobs and nodes.

use std::process::ExitCode;

use berth_proto::{self as pb, Cause, NodeAction, change::Kind};
use berth_slurm::hostlist;
use berth_slurm::refusal::{self, with_detail};
use berth_slurm::text::suggest;
use berth_slurm::values::{MAX_NICE, parse_job_refs};

use super::{COMMAND, too_few, unabbreviate};
use crate::slurm::{Error, find, send_change};

pub fn hold(args: &[String], as_user: bool) -> Result<ExitCode, Error> {
    send(Kind::Hold(pb::HoldJobs {
        jobs: jobs_or_named(if as_user { "uhold" } else { "hold" }, args)?,
        as_user,
    }))
}

pub fn release(args: &[String]) -> Result<ExitCode, Error> {
    send(Kind::Release(pb::JobRefs { jobs: jobs_or_named("release", args)? }))
}

pub fn requeue(args: &[String]) -> Result<ExitCode, Error> {
    send(Kind::Requeue(pb::JobRefs { jobs: jobs("requeue", args)? }))
}

pub fn suspend(args: &[String]) -> Result<ExitCode, Error> {
    send(Kind::Suspend(pb::JobRefs { jobs: jobs("suspend", args)? }))
}

pub fn resume(args: &[String]) -> Result<ExitCode, Error> {
    send(Kind::Resume(pb::JobRefs { jobs: jobs("resume", args)? }))
}

pub fn requeue_held(args: &[String]) -> Result<ExitCode, Error> {
    send(Kind::RequeueHeld(pb::JobRefs { jobs: jobs("requeuehold", args)? }))
}

/// Lowers the jobs' nice values until they lead their owner's other jobs, in the order named.
pub fn top(args: &[String]) -> Result<ExitCode, Error> {
    let pending = pb::JobFilter { states: vec![pb::JobState::Pending.into()], ..Default::default() };
    for job in jobs("top", args)?.into_iter().rev() {
        let own = find::jobs(pb::JobFilter { jobs: vec![job.clone()], ..pending.clone() })?;
        let own = own.first().filter(|own| own.priority > 0).ok_or_else(|| {
            Error::bare(format!(
                "{} for job {} (it is held, or not pending)",
                refusal::text(Cause::NotPending),
                job.id
            ))
        })?;
        let mut peers = find::jobs(pb::JobFilter { uids: vec![own.uid], ..pending.clone() })?;
        peers.retain(|peer| peer.id != own.id && peer.shares_queue_with(own));
        let Some(lead) =
            peers.iter().map(|peer| peer.priority - own.priority).filter(|&lead| lead >= 0).max()
        else {
            continue;
        };
        let nice = i32::try_from(own.nice - lead - 1).unwrap_or(i32::MIN).max(-MAX_NICE);
        let code = send(Kind::UpdateJobs(pb::UpdateJobs {
            jobs: vec![job],
            nice: Some(nice),
            ..Default::default()
        }))?;
        if code != ExitCode::SUCCESS {
            return Ok(code);
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn update(args: &[String]) -> Result<ExitCode, Error> {
    if args.is_empty() {
        return Err(Error::bare("too few arguments for update keyword"));
    }
    let settings = settings(args);
    let names = |entities: [&str; 2]| {
        settings.iter().any(|(key, _)| entities.iter().any(|e| e.eq_ignore_ascii_case(key)))
    };
    if names(["JobId", "Job"]) {
        update_jobs(super::job::update(&settings)?)
    } else if settings.iter().any(|(key, _)| super::reservation::is_entity(key)) {
        super::reservation::update(&settings)
    } else if names(["NodeName", "Node"]) {
        send(Kind::UpdateNodes(node_update(&settings)?))
    } else if names(["PartitionName", "Partition"]) {
        send(Kind::UpdatePartition(Box::new(super::partition::update(&settings)?)))
    } else {
        Err(Error::bare(
            "No valid entity in update command (give JobId=, NodeName=, PartitionName= or ReservationName=)",
        ))
    }
}

/// A priority of zero is a hold.
fn update_jobs(mut update: pb::UpdateJobs) -> Result<ExitCode, Error> {
    if update.priority.take_if(|priority| *priority == 0).is_some() {
        let jobs = update.jobs.clone();
        let is_all = update == pb::UpdateJobs { jobs: jobs.clone(), ..Default::default() };
        let code = send(Kind::Hold(pb::HoldJobs { jobs, as_user: false }))?;
        if is_all || code != ExitCode::SUCCESS {
            return Ok(code);
        }
    }
    send(Kind::UpdateJobs(update))
}

pub(super) fn send(change: Kind) -> Result<ExitCode, Error> {
    const FAILED: &str = "slurm_update error: ";
    let mut code = ExitCode::SUCCESS;
    let about_nodes = matches!(change, Kind::UpdateNodes(_));
    for refusal in send_change(change).map_err(|error| Error::cluster(FAILED, error).without_command())? {
        let line = if about_nodes || refusal.subject.is_empty() {
            format!("{FAILED}{}", refusal::describe(&refusal))
        } else {
            with_detail(
                &format!("{} for job {}", refusal::text(refusal.cause()), refusal.subject),
                &refusal.detail,
            )
        };
        code = Error::bare(line).report(COMMAND);
    }
    Ok(code)
}

/// The same as [`jobs`], or the unfinished jobs of `JobName=NAME`.
fn jobs_or_named(keyword: &str, args: &[String]) -> Result<Vec<pb::JobRef>, Error> {
    let is_name = |key: &str| ["JobName", "Name"].iter().any(|name| name.eq_ignore_ascii_case(key));
    let [only] = args else { return jobs(keyword, args) };
    let Some((_, name)) = only.split_once('=').filter(|(key, _)| is_name(key)) else {
        return jobs(keyword, args);
    };
    let found = find::jobs(pb::JobFilter { names: vec![name.into()], ..Default::default() })?;
    Ok(found.into_iter().map(|job| job.id).collect())
}

fn jobs(keyword: &str, args: &[String]) -> Result<Vec<pb::JobRef>, Error> {
    if args.is_empty() {
        return Err(too_few(keyword));
    }
    let lists = args.iter().map(|arg| match arg.split_once('=') {
        Some((key, list)) if unabbreviate(key, ["JobId"]).is_some() => job_list(list),
        _ => job_list(arg),
    });
    Ok(lists.collect::<Result<Vec<_>, _>>()?.concat())
}

pub(super) fn job_list(list: &str) -> Result<Vec<pb::JobRef>, Error> {
    parse_job_refs(list).map_err(|error| {
        Error::bare(format!("{} for job {list} ({error})", refusal::text(Cause::InvalidJob)))
    })
}

pub(super) type Setting<'a> = (&'a str, Option<&'a str>);

/// `Key=value` words. The entity may also be two words, as in `update job 17`.
pub(super) fn settings(args: &[String]) -> Vec<Setting<'_>> {
    let (entity, rest) = match args {
        [key, value, rest @ ..] if !key.contains('=') && !value.contains('=') => {
            (Some((key.as_str(), Some(value.as_str()))), rest)
        }
        _ => (None, args),
    };
    let pairs = rest
        .iter()
        .map(|arg| arg.split_once('=').map_or((arg.as_str(), None), |(key, value)| (key, Some(value))));
    entity.into_iter().chain(pairs).collect()
}

/// The key's full name and its value. Only `Nice` may have none.
pub(super) fn known<'a>(
    (key, value): Setting<'a>,
    keys: &[&'static str],
) -> Result<(&'static str, &'a str), Error> {
    let keys = || keys.iter().copied();
    let exact = keys().find(|known| known.eq_ignore_ascii_case(key));
    // Slurm has many more keys, which a shorter abbreviation could stand for.
    match (
        exact.or_else(|| {
            unabbreviate(key, keys()).filter(|_| key.len() > 3 && !key.eq_ignore_ascii_case("Time"))
        }),
        value,
    ) {
        (Some(name), Some(value)) => Ok((name, value)),
        (Some("Nice"), None) => Ok(("Nice", "")),
        (Some(name), None) => Err(Error::bare(format!("Invalid input: {key} (write {name}=VALUE)"))),
        (None, Some(_)) if key.ends_with(['+', '-']) => {
            Err(Error::new(format!("{key}= is not supported: give the new value")))
        }
        (None, _) => Err(Error::bare(format!(
            "Update of this parameter is not supported: {key}={}{}",
            value.unwrap_or_default(),
            suggest(key, keys())
        ))),
    }
}

fn node_update(settings: &[Setting]) -> Result<pb::UpdateNodes, Error> {
    let (mut update, mut action) = (pb::UpdateNodes::default(), None);
    for &setting in settings {
        match known(setting, &["NodeName", "Node", "Reason", "State"])? {
            ("Reason", reason) => update.reason = reason.trim_matches('"').into(),
            ("State", state) => action = Some(node_action(state)?),
            (_, list) => update.nodes.extend(hostlist::expand(list)?),
        }
    }
    let action = action.ok_or_else(|| Error::bare("No changes specified (a node's update needs State=)"))?;
    if update.nodes.is_empty() {
        return Err(Error::bare(format!(
            "slurm_update error: {} (it is empty)",
            refusal::text(Cause::InvalidNode)
        )));
    }
    if matches!(action, NodeAction::Drain | NodeAction::Down) && update.reason.trim().is_empty() {
        return Err(Error::bare("You must specify a reason when DOWNING or DRAINING a node. Request denied"));
    }
    Ok(pb::UpdateNodes { action: action.into(), ..update })
}

fn node_action(state: &str) -> Result<NodeAction, Error> {
    match unabbreviate(state, ["DOWN", "DRAINED", "IDLE", "RESUME", "UNDRAIN"]) {
        Some("DOWN") => Ok(NodeAction::Down),
        Some("DRAINED") => Ok(NodeAction::Drain),
        Some("IDLE" | "RESUME") => Ok(NodeAction::Resume),
        Some(_) => Ok(NodeAction::Undrain),
        None => Err(Error::bare(format!(
            "Invalid input: State={state} (valid states are DOWN, DRAIN, RESUME and UNDRAIN)"
        ))),
    }
}
