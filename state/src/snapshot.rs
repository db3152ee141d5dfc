//! The state as a stream of records, and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_proto::{self as pb, record::Kind};

use crate::content::{self, Contents};
use crate::index::Index;
use crate::spec::shared_user;
use crate::{
    Array, ArrayPart, Digest, Job, JobContent, JobId, NodeId, Policy, Site, Spec, State, TaskSet, Tasks,
    Time, warmed,
};

#[derive(Debug, thiserror::Error)]
#[error("a stored record is damaged, or from a newer release: {0}")]
pub struct CorruptRecord(&'static str);

fn runs(tasks: &TaskSet) -> Vec<pb::Run> {
    tasks.runs().collect()
}

fn task_set(runs: &[pb::Run]) -> Result<TaskSet, CorruptRecord> {
    TaskSet::from_runs(runs).ok_or(CorruptRecord("array indexes out of order"))
}

impl State {
    pub fn records(&self) -> impl Iterator<Item = pb::Record> {
        let counters = pb::Counters {
            time_ms: self.time.0,
            last_job_id: self.last_job_id,
            creator_uid: self.creator_uid,
            version: self.version,
            recovered_ms: self.recovered.map(|time| time.0),
            history_floor_ms: self.history_floor.map(|floor| floor.0),
        };
        let nodes = self.nodes().map(|(id, node)| pb::NodeRecord {
            id: id.0,
            incarnation: node.incarnation.to_string(),
            responding: node.responding,
            down: node.down.as_deref().cloned(),
            drain: node.drain.as_deref().cloned(),
            powers: node.powers,
        });
        let arrays = self.arrays.iter().map(|(id, array)| pb::ArrayRecord {
            id: id.0,
            tasks: runs(&array.tasks),
            throttle: array.throttle,
            succeeded: runs(&array.succeeded),
            failed: runs(&array.failed),
            worst_status: array.worst_status,
            has_begun: array.has_begun,
        });
        std::iter::once(Kind::Counters(counters))
            .chain(self.is_configured().then(|| Kind::Site(self.site().into())))
            .chain(self.is_configured().then(|| Kind::Policy(self.policy.record())))
            .chain(nodes.map(Kind::Node))
            .chain(self.contents.iter().map(|(uid, data)| Kind::Content(pb::ContentRecord { uid, data })))
            .chain(self.reservations().cloned().map(Kind::Reservation))
            .chain(arrays.map(Kind::Array))
            .chain(warmed(self.jobs(), |job| job.warm()).map(|job| Kind::Job(job.as_ref().into())))
            .chain(self.requests.records().map(Kind::Request))
            .chain(self.tokens.records().map(Kind::Token))
            .chain(self.keys.records().map(Kind::Key))
            .chain(self.roster.record().map(Kind::Roster))
            .map(|kind| pb::Record { kind: Some(kind) })
    }
}

impl State {
    /// The state that these records would give, as `edit` changes or drops them.
    pub(crate) fn rebuilt(&self, edit: impl Fn(Kind) -> Option<Kind>) -> Result<Self, CorruptRecord> {
        // The news goes on counting, so that no scheduler takes the new state for one that it has seen.
        let state = Self { queues: self.queues.emptied(), ..Self::default() };
        let mut restore = Restore { state, ..Restore::default() };
        for kind in self.records().filter_map(|record| edit(record.kind?)) {
            restore.add(pb::Record { kind: Some(kind) })?;
        }
        restore.finish()
    }
}

/// Rebuilds a state from its records, in the order that [`State::records`] gave them.
#[derive(Default)]
pub struct Restore {
    state: State,
    has_counters: bool,
    /// Of the last record of each array, for the next to share.
    specs: BTreeMap<JobId, Arc<Spec>>,
    contents: Vec<(content::Key, Arc<[u8]>)>,
}

impl Restore {
    pub fn add(&mut self, record: pb::Record) -> Result<(), CorruptRecord> {
        let state = &mut self.state;
        match record.kind.ok_or(CorruptRecord("an unknown kind of record"))? {
            Kind::Counters(counters) => {
                state.time = Time(counters.time_ms);
                state.policy.set_time(state.time);
                state.last_job_id = counters.last_job_id;
                state.creator_uid = counters.creator_uid;
                state.version = counters.version;
                state.recovered = counters.recovered_ms.map(Time);
                state.history_floor = counters.history_floor_ms.map(Time);
                self.has_counters = true;
            }
            Kind::Site(site) => state.install(Site::new(site).map_err(|_| CorruptRecord("an invalid site"))?),
            Kind::Policy(record) => {
                let policy = Policy::restore(record, &state.site, state.time);
                state.policy = policy.ok_or(CorruptRecord("an invalid policy"))?;
            }
            Kind::Node(record) => state.change_node(NodeId(record.id), |node| {
                node.incarnation = record.incarnation.into();
                node.responding = record.responding;
                node.down = record.down.map(Arc::new);
                node.drain = record.drain.map(Arc::new);
                node.powers = record.powers;
            }),
            Kind::Content(pb::ContentRecord { uid, data }) => {
                self.contents.push(((uid, Digest::of(&data)), data[..].into()));
            }
            Kind::Roster(record) => state.roster = crate::Roster::restore(record),
            Kind::Reservation(reservation) => state.add_reservation(reservation),
            Kind::Array(record) => {
                let mut array = Array::new(task_set(&record.tasks)?, record.throttle);
                array.succeeded = task_set(&record.succeeded)?;
                array.failed = task_set(&record.failed)?;
                array.worst_status = record.worst_status;
                array.has_begun = record.has_begun;
                state.arrays.insert(JobId(record.id), array);
            }
            Kind::Job(job) => self.add_job(job.try_into()?)?,
            Kind::Token(token) => state.tokens.insert(token),
            Kind::Key(record) => state.keys.insert(record),
            Kind::Request(request) => {
                let (id, reply) = (request.id.unwrap_or_default(), request.reply.unwrap_or_default());
                state.requests.remember(request.uid, &id, Time(request.applied_ms), reply);
            }
        }
        Ok(())
    }

    fn add_job(&mut self, mut job: Job) -> Result<(), CorruptRecord> {
        let state = &mut self.state;
        if job.array.as_ref().is_some_and(|part| state.array(part.id).is_none()) {
            return Err(CorruptRecord("a task without its array"));
        }
        job.owner = shared_user(job.owner);
        job.spec = match self.specs.get(&job.origin()) {
            Some(last) if *last == job.spec => last.clone(),
            _ => Arc::unwrap_or_clone(job.spec).into_shared(),
        };
        self.specs.extend(job.array.as_ref().map(|part| (part.id, job.spec.clone())));
        state.file(job.id, Some(job.into()));
        state.tally.take_changed();
        Ok(())
    }

    pub fn finish(self) -> Result<State, CorruptRecord> {
        let Self { mut state, has_counters, contents, .. } = self;
        let (site, all) = (state.site.clone(), state.jobs.clone());
        let jobs = || warmed(all.values().map(Arc::as_ref), Job::warm);
        let (mut index, mut stored) = (Index::default(), None);
        // Beside each other, since a controller that restarts waits for all three.
        std::thread::scope(|scope| {
            scope.spawn(|| index = Index::of(&site, jobs()));
            scope.spawn(|| {
                let references = |job: &Job| job.content.digests().map(|digest| (job.owner.uid, digest));
                stored = Contents::of(contents, jobs().flat_map(references));
            });
            state.rebuild_queues();
        });
        state.index = index;
        state.contents = stored.ok_or(CorruptRecord("a job without its script or environment"))?;
        has_counters.then_some(state).ok_or(CorruptRecord("no counters"))
    }
}

impl From<&Job> for pb::Job {
    fn from(job: &Job) -> Self {
        let (task, tasks) = match job.array.as_ref().map(|part| &part.tasks) {
            Some(Tasks::One(task)) => (Some(*task), Vec::new()),
            Some(Tasks::Many(tasks)) => (None, runs(tasks)),
            None => (None, Vec::new()),
        };
        Self {
            id: job.id.0,
            owner: Some(job.owner.as_ref().clone()),
            spec: Some(job.spec.as_ref().into()),
            state: job.state.into(),
            hold: job.hold.into(),
            dependencies: job.dependencies.as_deref().cloned(),
            array_id: job.array.as_ref().map_or(0, |part| part.id.0),
            task,
            tasks,
            attempt: job.attempt,
            submit_ms: job.submit.0,
            eligible_ms: job.eligible.map(|time| time.0),
            start_ms: job.start.map(|time| time.0),
            end_ms: job.end.map(|time| time.0),
            recorded_ms: job.recorded.map(|time| time.0),
            firm: job.firm.as_deref().cloned(),
            setback: job.setback.as_deref().copied(),
            eviction: job.eviction.as_deref().copied(),
            course: job.course.as_deref().cloned(),
            shares: job.shares.to_vec(),
            verdict: job.verdict,
            exit: job.exit.as_deref().cloned(),
            steps: job.steps.as_ref().map(|steps| steps.record()),
            script: job.content.script.to_vec(),
            environment: job.content.environment.to_vec(),
            environment_changes: job.content.environment_changes.to_vec(),
        }
    }
}

impl TryFrom<pb::Job> for Job {
    type Error = CorruptRecord;

    fn try_from(job: pb::Job) -> Result<Self, CorruptRecord> {
        let digest = |bytes: &[u8]| Digest::parse(bytes).ok_or(CorruptRecord("a digest of the wrong length"));
        let array = match (job.array_id, job.task) {
            (0, _) => None,
            (id, Some(task)) => Some(ArrayPart { id: JobId(id), tasks: Tasks::One(task) }),
            (id, None) => Some(ArrayPart { id: JobId(id), tasks: Tasks::Many(task_set(&job.tasks)?) }),
        };
        Ok(Self {
            id: JobId(job.id),
            owner: Arc::new(job.owner.ok_or(CorruptRecord("a job without an owner"))?),
            spec: Spec::from(job.spec.ok_or(CorruptRecord("a job without a specification"))?).into(),
            state: job.state.try_into().map_err(|_| CorruptRecord("an unknown job state"))?,
            hold: job.hold.try_into().map_err(|_| CorruptRecord("an unknown kind of hold"))?,
            dependencies: job.dependencies.map(Arc::new),
            array,
            attempt: job.attempt,
            submit: Time(job.submit_ms),
            eligible: job.eligible_ms.map(Time),
            start: job.start_ms.map(Time),
            end: job.end_ms.map(Time),
            recorded: job.recorded_ms.map(Time),
            firm: job.firm.map(Arc::new),
            setback: job.setback.map(Box::new),
            eviction: job.eviction.map(Box::new),
            course: job.course.map(Box::new),
            shares: job.shares.into(),
            verdict: job.verdict,
            exit: job.exit.map(Box::new),
            steps: job.steps.map(|steps| Arc::new(crate::Steps::restore(steps))),
            content: JobContent {
                script: digest(&job.script)?,
                environment: digest(&job.environment)?,
                environment_changes: digest(&job.environment_changes)?,
            },
        })
    }
}
