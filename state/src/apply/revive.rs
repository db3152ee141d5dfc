//! Makes a state that may have missed the cluster's last writes safe to carry on from.

use std::collections::VecDeque;

use berth_proto::{self as pb, Hold, record::Kind};

use super::{Event, Step};
use crate::{CorruptRecord, Job, JobId, NodeId, Phase, State, TaskSet, Time};

/// At least this many ids are left out after the last that the state knows, for those that it has missed.
pub const SKIPPED_JOB_IDS: u64 = 10_000_000;
/// Keeps each reference short enough for a command line.
const RUNS_PER_REFERENCE: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Revival {
    /// A new cluster, made by this user: its nodes run nothing.
    Restored { creator_uid: u32 },
    /// The same cluster, whose nodes may still run their jobs, with only this controller.
    Recovered(pb::Seat),
}

#[derive(Debug, Default)]
pub struct Revived {
    /// Names the unfinished records that had no hold before, and no others.
    pub held: Vec<pb::JobRef>,
    pub events: Vec<Event>,
}

impl State {
    /// The lowest id that a job can get once the state is revived.
    pub fn least_revived_job_id(&self) -> JobId {
        JobId(self.last_job_id + SKIPPED_JOB_IDS + 1)
    }

    /// Holds every unfinished job, since any may have run in the time that was lost. A running job takes
    /// its hold only if it is requeued. No new job gets an id below `first_job_id`.
    pub fn revive(
        &mut self,
        revival: Revival,
        first_job_id: Option<JobId>,
    ) -> Result<Revived, CorruptRecord> {
        self.raise_version(pb::NEWEST_VERSION);
        self.last_job_id = self.least_revived_job_id().max(first_job_id.unwrap_or_default()).0 - 1;
        // Any may have been revoked in the time that was lost.
        self.tokens = Default::default();
        let unfinished: Vec<_> = self.jobs().filter(|job| job.phase() != Phase::Ended).cloned().collect();
        let were_free = unfinished.iter().filter(|job| job.hold == Hold::None);
        let mut held: Vec<_> = were_free.flat_map(|job| self.references_to(job)).collect();
        let nodes: Vec<NodeId> = self.nodes().map(|(id, _)| id).collect();
        // A node may have attempts from the lost time, and must be rid of them before it gets a job.
        nodes.iter().for_each(|&id| self.change_node(id, |node| node.responding = false));
        let mut step = Step { state: self, events: Vec::new(), news: VecDeque::new(), watch: None };
        for job in &unfinished {
            step.put(Job { hold: Hold::Admin, ..Job::clone(job) });
        }
        if let Revival::Restored { .. } = revival {
            nodes.into_iter().for_each(|node| step.fail_jobs_on(node, true));
            step.spread_news();
        }
        let events = step.events;
        self.tally.take_changed();
        match revival {
            Revival::Recovered(seat) => {
                self.recovered = Some(self.time);
                self.roster.keep_only(seat);
            }
            Revival::Restored { creator_uid } => {
                self.creator_uid = creator_uid;
                *self = self.rebuilt(in_new_cluster)?;
            }
        }
        held.retain(|named| self.job(JobId(named.id)).is_some_and(|job| job.phase() != Phase::Ended));
        Ok(Revived { held, events })
    }

    /// Names this record alone. For the one that keeps an array's id, that id would name the whole array.
    fn references_to(&self, job: &Job) -> Vec<pb::JobRef> {
        let named = |tasks: &[pb::Run]| pb::JobRef { id: job.id.0, tasks: tasks.to_vec() };
        let Some(array) = self.array(job.id) else { return vec![named(&[])] };
        // Its span, less the other records: a request may name only so many tasks of a range with a step.
        let own = job.task_set();
        let span = own.first().zip(own.last()).map(|(first, last)| pb::Run { first, last, step: 1 });
        let mut tasks = TaskSet::from_runs(span.as_slice()).unwrap_or_default();
        for other in array.records().filter(|&id| id != job.id).filter_map(|id| self.job(id)) {
            tasks.take(&other.task_set());
        }
        tasks.runs().collect::<Vec<_>>().chunks(RUNS_PER_REFERENCE).map(named).collect()
    }

    /// Whether a part of a job that started then may have run and been forgotten by its node since.
    pub fn predates_recovery(&self, start: Time) -> bool {
        self.recovered.is_some_and(|recovered| start <= recovered)
    }
}

/// What a new cluster takes over. Every kind is named, so that a new one cannot pass unconsidered: nothing
/// that grants access to the old cluster may.
fn in_new_cluster(record: Kind) -> Option<Kind> {
    match record {
        Kind::Node(node) => Some(Kind::Node(pb::NodeRecord { incarnation: String::new(), ..node })),
        Kind::Request(_) | Kind::Token(_) | Kind::Key(_) | Kind::Roster(_) => None,
        Kind::Counters(_)
        | Kind::Site(_)
        | Kind::Policy(_)
        | Kind::Content(_)
        | Kind::Reservation(_)
        | Kind::Array(_)
        | Kind::Job(_) => Some(record),
    }
}
