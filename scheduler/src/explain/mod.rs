//! Why a job waits, what is free and what is planned, in sentences and in figures.
//!
//! ```text
//! census    what each node lacks for one job
//! waiting   a job that waits for room: the cause, the jobs in its way and its start
//! bound     a job that a hold, a dependency, a time or a limit keeps back
//! started   a job that runs, or has ended
//! trial     changes and submissions, tried with the real pass on a copy of the state
//! idle      whether idle CPUs can be used, for `free`, `node` and `map`
//! chart     the coming hours, for `drawing`
//! ```
//!
//! Every judgement of fit is the planner's own, so an explanation cannot disagree with a decision.

mod bound;
mod census;
mod chart;
mod drawing;
mod free;
mod idle;
mod job;
mod map;
mod node;
mod started;
mod suggest;
mod trial;
mod waiting;
pub mod words;

use berth_proto::{self as pb, answer::Figures};
use berth_slurm::hostlist;
use berth_slurm::text::printable;
use berth_state::{Job, JobId, NodeId, Sight, State, Time};
use jiff::tz::TimeZone;

use self::words::{Clock, list};

/// Longer lists of nodes are cut short in sentences.
const MAX_NODE_LIST_BYTES: usize = 60;

/// Answers questions about one state, for a reader in one time zone.
pub struct Explainer<'a> {
    state: &'a State,
    now: Time,
    clock: Clock,
    sight: Sight,
    estimate: &'a dyn Fn(&Job) -> Option<Time>,
}

impl<'a> Explainer<'a> {
    /// `estimate` is asked only about jobs with no firm reservation, so it may put off its work until then.
    pub fn new(
        state: &'a State,
        now: Time,
        zone: TimeZone,
        estimate: &'a dyn Fn(&Job) -> Option<Time>,
    ) -> Self {
        let now = now.max(state.time());
        Self { state, now, clock: Clock { now, zone }, sight: Sight::default(), estimate }
    }

    /// Jobs and reservations that the reader may not see are then counted, but not named.
    pub fn seen_by(self, sight: Sight) -> Self {
        Self { sight, ..self }
    }

    fn sees(&self, id: JobId) -> bool {
        self.state.job(id).map_or(!self.sight.hides(pb::Private::Jobs), |job| self.sight.job(job))
    }

    fn reservation_name<'n>(&self, name: &'n str) -> &'n str {
        if self.state.reservation(name).is_some_and(|def| !self.sight.reservation(def)) {
            "(private)"
        } else {
            name
        }
    }

    fn node_list(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        hostlist::compress(nodes.into_iter().map(|id| self.state.site().node_name(id)))
    }

    /// The nodes by name, or by their number if their names would fill the line.
    fn nodes_in_brief(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let nodes = Vec::from_iter(nodes);
        let names = self.node_list(nodes.iter().copied());
        if names.len() > MAX_NODE_LIST_BYTES && nodes.len() > 1 {
            format!("{} nodes", nodes.len())
        } else {
            names
        }
    }

    /// "job 7", or "jobs 7, 8_1 and 9".
    fn jobs_named(&self, ids: impl IntoIterator<Item = JobId>) -> String {
        let name = |id| self.state.job(id).map_or_else(|| id.to_string(), |job| job.to_string());
        let (seen, hidden): (Vec<_>, Vec<_>) = ids.into_iter().partition(|&id| self.sees(id));
        let names: Vec<_> = seen.into_iter().map(name).collect();
        let named = format!("{} {}", if names.len() == 1 { "job" } else { "jobs" }, list(&names));
        match (names.len(), hidden.len() as u64) {
            (_, 0) => named,
            (0, hidden) => words::count(hidden, "private job"),
            (_, hidden) => format!("{named}, and {}", words::count(hidden, "private job")),
        }
    }
}

fn nodes_of(shares: &[pb::Share]) -> impl Iterator<Item = NodeId> {
    shares.iter().map(|share| NodeId(share.node))
}

fn cpus_of(shares: &[pb::Share]) -> u64 {
    shares.iter().map(|share| u64::from(share.cpus)).sum()
}

/// Lines hold names and notes that users wrote, so all of them are escaped here.
fn answer(lines: Vec<String>, figures: Figures) -> pb::Answer {
    pb::Answer {
        lines: lines.iter().map(|line| printable(line).into_owned()).collect(),
        figures: Some(figures),
    }
}
