//! Replays a workload through the production scheduler, and measures how long its jobs waited.

use berth_proto::{self as pb, command::Action, content, node_event};
use berth_state::{Job, State, Time};

use crate::Replay;

/// Keeps a job of a few seconds from dominating the mean slowdown.
const SHORTEST_RUN_S: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceJob {
    pub submit_s: u32,
    pub cpus: u32,
    /// All that the scheduler is told of the job's length.
    pub time_limit_s: u32,
    pub run_s: u32,
    pub user: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    pub jobs: u64,
    pub mean_wait_s: f64,
    pub max_wait_s: u64,
    /// Of `max(1, (wait + run) / max(10 s, run))`.
    pub mean_bounded_slowdown: f64,
    /// From the first submission to the last end.
    pub utilization: f64,
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("the site is not valid: {0}")]
    Site(String),
    #[error("the job submitted at {submit_s} s was refused: {cause}")]
    Refused { submit_s: u32, cause: String },
    #[error("{0} jobs could never start")]
    NeverStarted(u64),
}

fn own(action: Action) -> pb::Command {
    pb::Command { action: Some(action), ..Default::default() }
}

fn submission(number: u64, job: &TraceJob, now: Time) -> pb::Command {
    let resources = pb::Resources { tasks: job.cpus, ..Default::default() };
    let spec = pb::JobSpec {
        time_limit_s: job.time_limit_s,
        resources: Some(resources.into()),
        ..Default::default()
    };
    let enqueue = pb::Enqueue {
        request: Some(pb::JobRequest { spec: Some(spec), ..Default::default() }),
        script: Some(pb::Content { kind: Some(content::Kind::Data("#!/bin/sh".into())) }),
        ..Default::default()
    };
    let uid = job.user.saturating_add(1);
    let user = pb::User { uid, name: uid.to_string(), ..Default::default() };
    pb::Command {
        caller: Some(pb::Caller { user: Some(user), via_node: None }),
        request: Some(pb::RequestId { high: 0, low: number, issued_ms: now.0, key: None }),
        ..own(Action::Enqueue(enqueue))
    }
}

fn idle_cluster(site: pb::Site) -> Result<State, TraceError> {
    let (mut state, nodes) = (State::default(), (0..).take(site.nodes.len()));
    let configured = state.apply(&own(Action::Configure(pb::Configure { site: Some(site), creator_uid: 0 })));
    if let Some(refusal) = configured.reply.refusals.into_iter().next() {
        return Err(TraceError::Site(refusal.detail));
    }
    for node in nodes {
        state.apply(&own(Action::NodeEvent(pb::NodeEvent {
            node,
            kind: Some(node_event::Kind::Present("trace".into())),
        })));
    }
    Ok(state)
}

/// `jobs` must be in order of submission. `progress` hears how many have started.
pub fn replay_trace(
    site: pb::Site,
    jobs: &[TraceJob],
    mut progress: impl FnMut(u64),
) -> Result<Summary, TraceError> {
    let cpus: u64 = site.nodes.iter().map(|node| u64::from(node.cpus)).sum();
    // Ids count from one, in order of submission.
    let traced = |job: &Job| jobs.get(usize::try_from(job.id.0).ok()? - 1);
    let mut replay = Replay::new(idle_cluster(site)?, Time(0), |job| traced(job).map(|job| job.run_s));
    let mut arrivals = (0..).zip(jobs).peekable();
    let (mut summary, mut cpu_s, mut last_end_s) = (Summary::default(), 0, 0);
    while summary.jobs < jobs.len() as u64 {
        let arrival = arrivals.peek().map(|(_, job)| Time(0).plus_s(job.submit_s));
        let is_stuck =
            arrival.is_none() && replay.state().in_phase(berth_state::Phase::Active).next().is_none();
        let next = arrival.into_iter().chain(replay.next_event()).min().filter(|_| !is_stuck);
        replay.advance(next.ok_or(TraceError::NeverStarted(jobs.len() as u64 - summary.jobs))?);
        while let Some((number, job)) =
            arrivals.next_if(|(_, job)| Time(0).plus_s(job.submit_s) <= replay.now())
        {
            if let Some(refusal) =
                replay.apply(submission(number, job, replay.now())).refusals.into_iter().next()
            {
                return Err(TraceError::Refused { submit_s: job.submit_s, cause: refusal.detail });
            }
        }
        replay.schedule().map_err(|_| TraceError::NeverStarted(jobs.len() as u64 - summary.jobs))?;
        let now_s = replay.now().seconds().unsigned_abs();
        for job in replay.started.drain(..).filter_map(|job| traced(&job)) {
            let (wait_s, run_s) = (now_s - u64::from(job.submit_s), u64::from(job.run_s));
            summary.jobs += 1;
            summary.mean_wait_s += wait_s as f64;
            summary.max_wait_s = summary.max_wait_s.max(wait_s);
            summary.mean_bounded_slowdown +=
                ((wait_s + run_s) as f64 / run_s.max(SHORTEST_RUN_S) as f64).max(1.0);
            cpu_s += u128::from(run_s) * u128::from(job.cpus);
            last_end_s = last_end_s.max(now_s + run_s);
        }
        progress(summary.jobs);
    }
    let (count, span_s) =
        (jobs.len().max(1) as f64, last_end_s - jobs.first().map_or(0, |job| job.submit_s.into()));
    summary.mean_wait_s /= count;
    summary.mean_bounded_slowdown /= count;
    summary.utilization = cpu_s as f64 / (span_s.max(1) as f64 * cpus as f64);
    Ok(summary)
}
