//! What listings say of a job's prospects.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use berth_proto::Hold;
use berth_state::{Job, JobId, Rank, Reason, State};

/// Where Slurm's basic priority starts counting down.
const TOP_PRIORITY: i64 = 0xffff_0000;

pub struct Outlook<'a> {
    state: &'a State,
    /// The first job in line in each partition. Only a listing that shows a reason pays for it.
    first_in_line: OnceLock<Vec<JobId>>,
}

impl<'a> Outlook<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, first_in_line: OnceLock::new() }
    }

    pub fn reason(&self, job: &Job) -> Reason {
        if let Some(reason) = self.state.plain_reason(job) {
            return reason;
        }
        let mut required =
            job.resources().required_nodes.iter().filter_map(|name| self.state.site().node_id(name));
        if required.any(|id| self.state.node(id).is_some_and(|node| !node.takes_jobs())) {
            Reason::ReqNodeNotAvail
        } else if self.first_in_line.get_or_init(|| first_in_line(self.state)).contains(&job.id) {
            Reason::Resources
        } else {
            Reason::Priority
        }
    }

    /// Higher goes first. A held job has none.
    pub fn priority(&self, job: &Job) -> u32 {
        if job.hold != Hold::None {
            return 0;
        }
        let age_rank = i64::try_from(job.origin().0 % (1 << 31)).unwrap_or(0);
        u32::try_from((TOP_PRIORITY - age_rank - i64::from(job.spec.nice)).max(1)).unwrap_or(u32::MAX)
    }
}

fn first_in_line(state: &State) -> Vec<JobId> {
    let mut first = BTreeMap::new();
    for (shape, rank) in state.queues().heads() {
        first.entry(shape.partition).and_modify(|best: &mut Rank| *best = rank.min(*best)).or_insert(rank);
    }
    first.into_values().map(|rank| rank.job).collect()
}
