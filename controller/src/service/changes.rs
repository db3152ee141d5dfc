//! The changes of jobs after a position, for `berth watch` and the API's events.
//!
//! A watcher asks again and again, and each answer waits for news. So every piece of a stream passes the
//! barrier and the checks on its reader, and any replica can give the next.

use std::sync::Arc;
use std::time::Duration;

use berth_proto as pb;
use berth_slurm::hostlist;
use berth_slurm::text::quoted;
use berth_slurm::values::format_job_ref;
use berth_state::{Job, Matcher, Sight, State, TaskSet, Time};
use berth_storage::{Changed, Position, Published};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;

use super::access::Speaker;
use super::{Services, blocking};

/// An answer comes after this long even with no news, which shows that the replica is alive.
const QUIET: Duration = Duration::from_secs(4);
/// On a busy cluster, changes gather for this long between two looks at them.
const GATHER: Duration = Duration::from_millis(50);
const MAX_CHANGES: usize = 1000;

impl Services {
    /// `at` has passed the barrier.
    pub(super) async fn changes(
        &self,
        speaker: &Speaker,
        query: &pb::QueryRequest,
        after: &str,
        mut at: Arc<Published>,
    ) -> Result<pb::Changes, Status> {
        let filter = Arc::new(query.filter.clone().unwrap_or_default());
        crate::query::check(query, &at.state)?;
        if let Some(name) = filter.nodes.iter().find(|name| at.state.site().node_id(name).is_none()) {
            return Err(Status::invalid_argument(format!("there is no node {}", quoted(name))));
        }
        if after.is_empty() {
            return Ok(pb::Changes {
                changes: Vec::new(),
                position: Position::after_entry(at.index).to_string(),
            });
        }
        let foreign =
            || Status::invalid_argument(format!("{} is no position in this cluster's log", quoted(after)));
        let mut position =
            after.parse().ok().filter(|own: &Position| own.index <= at.index).ok_or_else(foreign)?;
        let (deadline, mut published) = (Instant::now() + QUIET, self.replica.changes());
        loop {
            // Again, so that no change after a token's revocation reaches its holder.
            speaker.check_may_read(&at.state)?;
            let (sight, index) = (self.sight(speaker, &at.state).await?, at.index);
            let entries = self.replica.storage().machine.publications().feed().since(position, index);
            let entries = entries.ok_or_else(|| too_old(position))?;
            let filter = filter.clone();
            let changes;
            (changes, position) =
                blocking(move || Ok(select(&entries, position, &at, &filter, &sight))).await?;
            let news = async {
                sleep(GATHER).await;
                published.wait_for(|&latest| latest > index).await.is_ok()
            };
            if !changes.is_empty() || !timeout_at(deadline, news).await.unwrap_or(false) {
                return Ok(pb::Changes { changes, position: position.to_string() });
            }
            at = self.replica.published();
        }
    }
}

fn too_old(position: Position) -> Status {
    Status::out_of_range(format!(
        "position {position} is too old, so changes have been missed: list the jobs, and go on from now"
    ))
}

/// The next changes that the filter names and the reader may see, and how far the search went.
fn select(
    entries: &[Arc<Changed>],
    after: Position,
    at: &Published,
    filter: &pb::JobFilter,
    sight: &Sight,
) -> (Vec<pb::JobChange>, Position) {
    let (matcher, mut changes) = (Matcher::new(&at.state, filter), Vec::new());
    for entry in entries {
        for (position, job) in entry.after(after).filter(|(_, job)| matcher.matches(job) && sight.job(job)) {
            changes.push(describe(&at.state, job, matcher.tasks(job), position, entry.time));
            if changes.len() == MAX_CHANGES {
                return (changes, position);
            }
        }
    }
    (changes, Position::after_entry(at.index))
}

fn describe(
    state: &State,
    job: &Job,
    named: Option<TaskSet>,
    position: Position,
    time: Time,
) -> pb::JobChange {
    let tasks = job.array.as_ref().map(|_| named.unwrap_or_else(|| job.task_set()).runs().collect());
    let mut nodes: Vec<&str> = job.nodes().map(|node| state.site().node_name(node)).collect();
    hostlist::sort(&mut nodes);
    pb::JobChange {
        position: position.to_string(),
        time_ms: time.0,
        id: format_job_ref(&pb::JobRef { id: job.origin().0, tasks: tasks.unwrap_or_default() }),
        name: job.spec.name.clone(),
        user: job.owner.name.clone(),
        account: job.spec.account.clone(),
        partition: job.partitions().join(","),
        state: job.state.into(),
        held: job.hold != pb::Hold::None,
        restarts: job.attempt,
        node_list: hostlist::compress(nodes),
        exit_code: job.exit.as_ref().map_or(0, |exit| exit.code),
        signal: job.exit.as_ref().map_or(0, |exit| exit.signal),
    }
}
