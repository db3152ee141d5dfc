//! What is committed, worked out from the disks alone, and the state that follows from it.
//!
//! It takes no controller's word for anything, so it can judge all that they say and do.

use std::collections::{BTreeMap, BTreeSet};

use berth_agent::Attempt;
use berth_proto::{self as pb, JobState, command::Action};
use berth_state::{Event, Job, NodeId, Phase, Restore, State, StepChange};
use berth_storage::types::Entry;
use berth_storage::{Head, Published};
use openraft::EntryPayload;

use crate::kernel;
use crate::network::Place;
use crate::trace::note;

pub struct Oracle {
    pub voters: BTreeSet<Place>,
    /// For each term, how far each disk has taken the entries of that term's leader.
    accepted: BTreeMap<u64, BTreeMap<Place, u64>>,
    /// By term and index: what that term's leader has put on some disk, and is not committed yet.
    pending: BTreeMap<(u64, u64), Entry>,
    /// The state after each committed entry.
    states: Vec<State>,
    term: u64,
    /// The job of each submission, all of which have different names.
    pub jobs: BTreeMap<String, u64>,
    replies: BTreeMap<(u64, u64), pb::Reply>,
    /// Attempts whose start on a node is committed.
    ordered: BTreeSet<(Attempt, NodeId)>,
    launched: BTreeSet<(Attempt, NodeId)>,
    pub history: Vec<pb::Job>,
}

impl Oracle {
    pub fn new(voters: usize) -> Self {
        let (accepted, pending, jobs, replies, ordered, launched, history) = Default::default();
        let states = vec![State::default()];
        Self {
            voters: (0..voters).collect(),
            accepted,
            pending,
            states,
            term: 0,
            jobs,
            replies,
            ordered,
            launched,
            history,
        }
    }

    pub fn index(&self) -> u64 {
        self.states.len() as u64 - 1
    }

    pub fn state(&self) -> &State {
        &self.states[self.index() as usize]
    }

    /// A disk has made `head` durable. An entry is committed, with all before it, once a majority has
    /// stored it during its own term.
    pub fn stored(&mut self, disk: Place, before: &Head, head: &Head, entries: &BTreeMap<u64, Entry>) {
        let is_in = |term| [before, head].iter().any(|head| head.vote.is_some_and(|vote| vote.0 == term));
        let Some((term, index)) = head.last.filter(|&(term, _)| is_in(term)) else { return };
        self.accepted.entry(term).or_default().insert(disk, index);
        for index in self.index() + 1..=index {
            let entry = entries.get(&index).expect("an entry was purged before it was committed");
            self.pending.insert((term, index), entry.clone());
        }
        while self.has_majority(term, self.index() + 1) {
            let entry = self.pending.remove(&(term, self.index() + 1)).unwrap();
            self.commit(entry);
        }
    }

    /// A leader counts by its next set of voters before any disk has that. It differs from the last by one
    /// step that the roster asks for, so the majorities of the two overlap, and either will do.
    fn has_majority(&self, term: u64, index: u64) -> bool {
        let has_it = |place: &&Place| self.accepted[&term].get(*place).is_some_and(|&last| last >= index);
        let is_enough = |voters: &BTreeSet<Place>| 2 * voters.iter().filter(has_it).count() > voters.len();
        let wanted: BTreeSet<_> = self.state().roster().seats().map(|seat| place_of(seat.id)).collect();
        let steps = self.voters.symmetric_difference(&wanted).filter(|_| !wanted.is_empty());
        is_enough(&self.voters)
            || steps.map(|&step| &self.voters ^ &BTreeSet::from([step])).any(|next| is_enough(&next))
    }

    fn commit(&mut self, entry: Entry) {
        let (id, mut state) = (entry.log_id, self.state().clone());
        let before = std::mem::replace(&mut self.term, id.leader_id.term);
        assert!(before <= self.term, "entry {id} is committed after one of term {before}");
        if before != 0 && before != self.term {
            note("the leader changes", id);
        }
        note("an entry is committed", id);
        match entry.payload {
            EntryPayload::Normal(batch) => {
                batch.decode().unwrap().iter().for_each(|command| self.apply(&mut state, command))
            }
            EntryPayload::Membership(members) => self.voters = members.voter_ids().map(place_of).collect(),
            EntryPayload::Blank => {}
        }
        assert!(state.time().ms_since(kernel::true_time()) < 1000, "one wrong clock has moved the cluster's");
        self.states.push(state);
    }

    fn apply(&mut self, state: &mut State, command: &pb::Command) {
        let applied = state.apply(command);
        if let Some(Action::Enqueue(enqueue)) = command.action.as_ref().filter(|_| applied.reply.job != 0) {
            let name =
                enqueue.request.iter().flat_map(|request| &request.spec).map(|spec| &*spec.name).collect();
            let first = *self.jobs.entry(name).or_insert(applied.reply.job);
            assert_eq!(first, applied.reply.job, "one submission has made two jobs");
        }
        match command.request {
            // Such a request is not applied, so its next try may be.
            Some(_) if is_too_old(&applied.reply) => {}
            Some(id) => drop(self.replies.entry((id.high, id.low)).or_insert(applied.reply)),
            None => assert_eq!(applied.reply.refusals, [], "the leader's own {command:?} is refused"),
        }
        for event in &applied.events {
            self.follow(state, event);
        }
    }

    fn follow(&mut self, state: &State, event: &Event) {
        match event {
            Event::Started(job) => {
                let is_first = self.ordered.insert((job.attempt_id().into(), job.batch_host().unwrap()));
                assert!(is_first, "attempt {} of job {} is started twice", job.attempt, job.id);
                job.nodes().for_each(|node| check_load(state, node));
            }
            Event::Step(job, number, StepChange::Started) => {
                let part = Attempt { step: Some(*number), ..job.attempt_id().into() };
                let nodes = job.step(*number).into_iter().flat_map(|step| &step.running_on);
                self.ordered.extend(nodes.map(|&node| (part, NodeId(node))));
            }
            Event::Recorded(job) => {
                note(ending(job), format_args!("job {}, attempt {}", job.id, job.attempt));
                self.history.push(job.as_ref().into());
            }
            _ => {}
        }
    }

    pub fn reply(&self, id: pb::RequestId) -> Option<&pb::Reply> {
        self.replies.get(&(id.high, id.low))
    }

    pub fn check_launch(&mut self, attempt: Attempt, node: NodeId) {
        assert!(self.ordered.contains(&(attempt, node)), "{attempt:?} is launched before its commit");
        assert!(self.launched.insert((attempt, node)), "{attempt:?} is launched twice");
    }

    pub fn check_replica(&self, at: &Published) {
        let state = self.states.get(at.index as usize).expect("a replica has applied an uncommitted entry");
        assert!(*state == at.state, "a replica's state at entry {} differs from the log's", at.index);
    }

    pub fn check_snapshot(&self) {
        let mut restore = Restore::default();
        self.state().records().for_each(|record| restore.add(record).unwrap());
        assert!(restore.finish().unwrap() == *self.state(), "a restored snapshot differs from live state");
    }
}

fn place_of(id: u64) -> Place {
    id as Place - 1
}

pub fn is_too_old(reply: &pb::Reply) -> bool {
    reply.refusals.iter().any(|refusal| refusal.cause() == pb::Cause::OutcomeUnknown)
}

/// From the jobs themselves, and not from the state's own sums.
fn check_load(state: &State, node: NodeId) {
    let active = state.jobs().filter(|job| job.phase() == Phase::Active);
    let (mut cpus, mut memory_mb) = (0, 0);
    for share in active.flat_map(|job| &job.shares).filter(|share| share.node == node.0) {
        assert_eq!(cpus & share.cpu_mask[0], 0, "two jobs have one CPU of {node:?}");
        (cpus, memory_mb) = (cpus | share.cpu_mask[0], memory_mb + share.memory_mb);
    }
    let whole = state.site().capacity(node);
    assert!(cpus >> whole.cpus == 0 && memory_mb <= whole.memory_mb, "{node:?} is oversubscribed");
}

fn ending(job: &Job) -> &'static str {
    match job.state {
        JobState::Completed => "an attempt completes",
        JobState::Failed => "an attempt fails",
        JobState::Cancelled => "an attempt is cancelled",
        JobState::Timeout => "an attempt runs out of time",
        JobState::NodeFail => "an attempt is lost with its node",
        JobState::Requeued => "an attempt is requeued",
        JobState::Preempted => "an attempt is preempted",
        other => panic!("job {} has ended as {other:?}", job.id),
    }
}
