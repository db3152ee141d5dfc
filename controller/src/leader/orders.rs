//! What a node must be told so that it runs what the state says it runs.

use std::collections::BTreeSet;

use berth_proto::{self as pb, order::Kind};
use berth_state::{Event, Job, NodeId, State, StepChange, environment};
use prost::Message;

/// A job, an attempt and perhaps a step, in a form that sorts.
pub type Attempt = (u64, u32, Option<u32>);

pub fn key(attempt: &pb::AttemptId) -> Attempt {
    (attempt.job, attempt.attempt, attempt.step)
}

fn order((job, attempt, step): Attempt, kind: Kind) -> pb::Order {
    pb::Order { attempt: Some(pb::AttemptId { job, attempt, step }), kind: Some(kind) }
}

pub fn acknowledge(attempt: Attempt) -> pb::Order {
    order(attempt, Kind::Acknowledge(true))
}

pub fn setup(state: &State, node: NodeId) -> pb::Order {
    let site = state.site();
    let (cluster_name, settings) = (site.name().to_owned(), Some(site.node_settings.clone()));
    let setup = pb::Setup { cluster_name, node: site.node(node).cloned(), settings };
    pb::Order { attempt: None, kind: Some(Kind::Setup(setup)) }
}

/// What every launch says of its job.
fn describe(state: &State, job: &Job) -> pb::Launch {
    let site = state.site();
    pb::Launch {
        job: Some((&Job { steps: None, ..job.clone() }).into()),
        node_names: job.nodes().map(|node| site.node_name(node).to_owned()).collect(),
        node_threads: (job.nodes().filter(|_| job.resources().threads_per_core != 0))
            .map(|node| site.node(node).map_or(1, berth_state::threads_per_cpu_core))
            .collect(),
        cluster_name: site.name().to_owned(),
        kill_wait_s: site.settings.kill_wait_s,
        array: job.array.as_ref().and_then(|part| state.array(part.id)).map(|array| array.summary()),
        ..pb::Launch::default()
    }
}

fn encoded(launch: &pb::Launch) -> Kind {
    Kind::Launch(launch.encode_to_vec().into())
}

fn launch_step(state: &State, job: &Job, step: &pb::Step) -> Kind {
    let mut launch = pb::Launch { step: Some(step.clone()), ..describe(state, job) };
    launch
        .job
        .iter_mut()
        .flat_map(|job| &mut job.course)
        .for_each(|course| course.control = job.control_of(step));
    // The allocation's secret is for its first node alone.
    launch.job.iter_mut().flat_map(|job| &mut job.spec).for_each(|spec| spec.client = None);
    encoded(&launch)
}

fn of_step(job: &Job, number: u32) -> Attempt {
    (job.id.0, job.attempt, Some(number))
}

fn launch(state: &State, job: &Job) -> Kind {
    let content = |digest| state.contents().get(job.owner.uid, digest).unwrap_or_default();
    let (base, changes) = (content(job.content.environment), content(job.content.environment_changes));
    encoded(&pb::Launch {
        script: content(job.content.script),
        environment: if changes.is_empty() { base } else { environment::merge(&base, &changes).into() },
        ..describe(state, job)
    })
}

/// The nodes that an event concerns.
pub fn addressees(event: &Event) -> Vec<NodeId> {
    match event {
        Event::Started(job)
        | Event::Stopping(job)
        | Event::TimeLimitChanged(job)
        | Event::Controlled(job) => job.script_node().into_iter().collect(),
        Event::Step(job, number, _) => {
            job.step(*number).iter().flat_map(|step| &step.running_on).copied().map(NodeId).collect()
        }
        Event::Recorded(_) | Event::Mail(..) => Vec::new(),
    }
}

pub fn for_event(state: &State, event: &Event) -> Option<pb::Order> {
    let (job, kind) = match event {
        Event::Started(job) => (job, launch(state, job)),
        Event::Stopping(job) => (job, Kind::Stop(pb::Stop { verdict: job.verdict })),
        Event::TimeLimitChanged(job) => (job, Kind::TimeLimitS(job.spec.time_limit_s)),
        Event::Step(job, number, change) => {
            let kind = match *change {
                StepChange::Started => launch_step(state, job, job.step(*number)?),
                StepChange::Stopping => Kind::Stop(stop_step(job)),
            };
            return Some(order(of_step(job, *number), kind));
        }
        Event::Controlled(job) => (job, Kind::Control(job.control()?.clone())),
        Event::Recorded(_) | Event::Mail(..) => return None,
    };
    Some(order(key(&job.attempt_id()), kind))
}

/// Passes a change of a job's control on to the parts of its steps.
pub fn for_parts(event: &Event) -> Vec<(NodeId, pb::Order)> {
    let Event::Controlled(job) = event else { return Vec::new() };
    let steps = job.running_steps().filter_map(|step| Some((step, control_step(job, step)?)));
    steps
        .flat_map(|(step, order)| step.running_on.iter().map(move |&node| (NodeId(node), order.clone())))
        .collect()
}

fn control_step(job: &Job, step: &pb::Step) -> Option<pb::Order> {
    Some(order(of_step(job, step.number), Kind::Control(job.control_of(step)?)))
}

/// A step that is stopped on its own, or whose script has ended, is simply cancelled.
fn stop_step(job: &Job) -> pb::Stop {
    let cancelled = pb::Verdict { state: pb::JobState::Cancelled.into(), ..pb::Verdict::default() };
    pb::Stop { verdict: job.verdict.or(Some(cancelled)) }
}

/// The orders for a node that holds `held`, and those of its attempts that the cluster has given up on.
pub fn reconcile(
    state: &State,
    node: NodeId,
    mut held: BTreeSet<Attempt>,
) -> (Vec<pb::Order>, BTreeSet<Attempt>) {
    let mut orders = Vec::new();
    for job in state.jobs_on(node).filter(|job| job.script_node() == Some(node)) {
        let attempt = key(&job.attempt_id());
        let kind = match (held.remove(&attempt), job.verdict) {
            (_, verdict @ Some(_)) => Kind::Stop(pb::Stop { verdict }),
            (true, None) => Kind::TimeLimitS(job.spec.time_limit_s),
            (false, None) => launch(state, job),
        };
        orders.push(order(attempt, kind));
        orders.extend(job.control().map(|control| order(attempt, Kind::Control(control.clone()))));
    }
    for job in state.jobs_on(node) {
        let mut steps: Vec<_> =
            job.running_steps().filter(|step| step.running_on.contains(&node.0)).collect();
        // The others wait for its prolog only if they come after it.
        steps.sort_by_key(|step| step.number != pb::EXTERN_STEP);
        for step in steps {
            let part = of_step(job, step.number);
            match (held.remove(&part), step.stopping) {
                (_, true) => orders.push(order(part, Kind::Stop(stop_step(job)))),
                (false, false) => orders.push(order(part, launch_step(state, job, step))),
                (true, false) => orders.extend(control_step(job, step)),
            }
        }
    }
    orders.extend(held.iter().map(|&stray| order(stray, Kind::Stop(pb::Stop::default()))));
    (orders, held)
}

/// Whether the job may yet start an attempt with this number. A node has one only from the time that a
/// recovery lost.
pub fn is_yet_to_start(state: &State, attempt: pb::AttemptId) -> bool {
    state.job(berth_state::JobId(attempt.job)).is_some_and(|job| {
        job.attempt < attempt.attempt
            || (job.attempt == attempt.attempt && job.state == pb::JobState::Pending)
    })
}

/// Whether the order launches what started before a recovery. The write that ended it may have been lost.
pub fn may_have_run(state: &State, order: &pb::Order) -> bool {
    let (Some(attempt), Some(Kind::Launch(_))) = (order.attempt, &order.kind) else { return false };
    let start = state.job(berth_state::JobId(attempt.job)).and_then(|job| match attempt.step {
        Some(number) => job.step(number)?.start_ms.map(berth_state::Time),
        None => job.start,
    });
    start.is_some_and(|start| state.predates_recovery(start))
}
