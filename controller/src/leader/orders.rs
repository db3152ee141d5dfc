//! What a node must be told so that it runs what the state says it runs.

use std::collections::BTreeSet;

use berth_proto::{self as pb, order::Kind};
use berth_state::{Event, Job, NodeId, State, environment};

/// A job and attempt, in a form that sorts.
pub type Attempt = (u64, u32);

pub fn key(attempt: &pb::AttemptId) -> Attempt {
    (attempt.job, attempt.attempt)
}

fn order((job, attempt): Attempt, kind: Kind) -> pb::Order {
    pb::Order { attempt: Some(pb::AttemptId { job, attempt }), kind: Some(kind) }
}

pub fn acknowledge(attempt: Attempt) -> pb::Order {
    order(attempt, Kind::Acknowledge(true))
}

fn launch(state: &State, job: &Job) -> Kind {
    let content = |digest| state.contents().get(job.owner.uid, digest).unwrap_or_default();
    let (base, changes) = (content(job.content.environment), content(job.content.environment_changes));
    let site = state.site();
    Kind::Launch(pb::Launch {
        job: Some(job.into()),
        node_names: job.nodes().map(|node| site.node_name(node).to_owned()).collect(),
        script: content(job.content.script),
        environment: if changes.is_empty() { base } else { environment::merge(&base, &changes).into() },
        cluster_name: site.name().to_owned(),
        kill_wait_s: site.settings.kill_wait_s,
        array: job.array.as_ref().and_then(|part| state.array(part.id)).map(|array| array.summary()),
    })
}

/// The node that an event concerns, if any.
pub fn addressee(event: &Event) -> Option<NodeId> {
    match event {
        Event::Started(job) | Event::Stopping(job) | Event::TimeLimitChanged(job) => job.batch_host(),
        Event::Recorded(_) => None,
    }
}

pub fn for_event(state: &State, event: &Event) -> Option<pb::Order> {
    let (job, kind) = match event {
        Event::Started(job) => (job, launch(state, job)),
        Event::Stopping(job) => (job, Kind::Stop(pb::Stop { verdict: job.verdict })),
        Event::TimeLimitChanged(job) => (job, Kind::TimeLimitS(job.spec.time_limit_s)),
        Event::Recorded(_) => return None,
    };
    Some(order(key(&job.attempt_id()), kind))
}

/// The orders for a node that holds `held`, and those of its attempts that the cluster has given up on.
pub fn reconcile(
    state: &State,
    node: NodeId,
    mut held: BTreeSet<Attempt>,
) -> (Vec<pb::Order>, BTreeSet<Attempt>) {
    let mut orders = Vec::new();
    for job in state.jobs_on(node).filter(|job| job.batch_host() == Some(node)) {
        let attempt = key(&job.attempt_id());
        let kind = match (held.remove(&attempt), job.verdict) {
            (_, verdict @ Some(_)) => Kind::Stop(pb::Stop { verdict }),
            (true, None) => Kind::TimeLimitS(job.spec.time_limit_s),
            (false, None) => launch(state, job),
        };
        orders.push(order(attempt, kind));
    }
    orders.extend(held.iter().map(|&stray| order(stray, Kind::Stop(pb::Stop::default()))));
    (orders, held)
}
