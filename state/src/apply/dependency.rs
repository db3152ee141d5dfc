//! Dependencies. Once an item is met or has failed, it stays so.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, DependencyKind as Kind, DependencyState, JobState, Refusal};

use super::Step;
use crate::index::Watch;
use crate::select::MAX_PIECES;
use crate::{ArrayPart, Job, JobId, Phase, State, TaskSet, Tasks, Time};

/// Each one that is met costs a look at all the others.
const MAX_DEPENDENCIES: usize = 10_000;

/// How far a job, one task or a whole array has come.
#[derive(Clone, Copy)]
enum Progress {
    Pending,
    Started(Time),
    Ended { ok: bool, start: Time },
}

/// The tasks of an array that have succeeded, and those that have failed.
type Outcomes = [TaskSet; 2];

fn past_outcomes(past: &pb::PastJob) -> Outcomes {
    [&past.succeeded, &past.failed].map(|runs| TaskSet::from_runs(runs).unwrap_or_default())
}

fn progress_of(job: &Job) -> Progress {
    match (job.phase(), job.start.or(job.end)) {
        (Phase::Active, Some(start)) => Progress::Started(start),
        (Phase::Ended, Some(start)) => Progress::Ended { ok: job.state == JobState::Completed, start },
        _ => Progress::Pending,
    }
}

impl State {
    pub(super) fn admit_dependencies(
        &self,
        asked: Option<&pb::Dependencies>,
        past: &[pb::PastJob],
    ) -> Result<Option<Arc<pb::Dependencies>>, Refusal> {
        let Some(mut dependencies) = asked.filter(|asked| !asked.items.is_empty()).cloned() else {
            return Ok(None);
        };
        let refuse = |detail| Refusal::new(Cause::InvalidDependency, detail);
        if dependencies.items.len() > MAX_DEPENDENCIES {
            return Err(refuse(format!("a job may have {MAX_DEPENDENCIES} dependencies at most")));
        }
        for item in &mut dependencies.items {
            item.set_state(DependencyState::Unfulfilled);
            item.due_ms = 0;
            let pieces = |id| self.array(id).map(|array| array.tasks.pieces());
            let past_pieces =
                |id| self.past(id, past).map(|past| past_outcomes(past).iter().map(TaskSet::pieces).sum());
            if item.kind() == Kind::AfterCorr
                && pieces(JobId(item.job)).or_else(|| past_pieces(JobId(item.job))) > Some(MAX_PIECES)
            {
                return Err(refuse(format!(
                    "aftercorr takes an array of {MAX_PIECES} scattered tasks at most"
                )));
            }
            if item.kind() != Kind::Singleton && self.progress(JobId(item.job), item.task, past).is_none() {
                let task = item.task.map_or_else(String::new, |task| format!("_{task}"));
                let was_issued = (self.site.rules.first_job_id.max(1)..=self.last_job_id).contains(&item.job);
                let is_deleted = self.history_floor.is_some() && was_issued && !self.knows(JobId(item.job));
                return Err(refuse(match is_deleted && self.past(JobId(item.job), past).is_none() {
                    true => format!(
                        "job {}{task} has been deleted from the history by history_retention",
                        item.job
                    ),
                    false => format!("there is no job {}{task}", item.job),
                }));
            }
        }
        Ok(Some(Arc::new(dependencies)))
    }

    /// A job or array that has ended, as a dependency will need it once it has been forgotten.
    pub fn as_past_job(&self, id: JobId) -> Option<pb::PastJob> {
        let status = self.wait_status(id)?;
        let mut alone = Outcomes::default();
        alone[usize::from(status != 0)] = TaskSet::single(0);
        let [succeeded, failed] = self.outcomes(id, &[]).unwrap_or(alone).map(|tasks| tasks.runs().collect());
        Some(pb::PastJob { id: id.0, succeeded, failed, is_array: self.array(id).is_some() })
    }

    fn past<'a>(&self, id: JobId, past: &'a [pb::PastJob]) -> Option<&'a pb::PastJob> {
        past.binary_search_by_key(&id.0, |past| past.id)
            .ok()
            .and_then(|at| past.get(at))
            .filter(|_| !self.knows(id))
    }

    fn outcomes(&self, id: JobId, past: &[pb::PastJob]) -> Option<Outcomes> {
        let live = self.array(id).map(|array| [array.succeeded.clone(), array.failed.clone()]);
        live.or_else(|| self.past(id, past).filter(|past| past.is_array).map(past_outcomes))
    }

    /// `None` if there is no such job or task.
    fn progress(&self, id: JobId, task: Option<u32>, past: &[pb::PastJob]) -> Option<Progress> {
        // What has left live state started too long ago for a delay to be worth counting from.
        let ended = |ok| Progress::Ended { ok, start: Time(0) };
        let Some(task) = task else {
            return match (self.array(id), self.job(id)) {
                (Some(array), _) if array.has_ended() => Some(ended(array.failed.is_empty())),
                (Some(array), _) if array.has_started() => Some(Progress::Started(self.time)),
                (Some(_), _) => Some(Progress::Pending),
                (None, Some(job)) => Some(progress_of(job)),
                (None, None) => self.past(id, past).map(|past| ended(past.failed.is_empty())),
            };
        };
        let records =
            self.array(id).map(|array| array.records_near(&TaskSet::single(task))).unwrap_or_default();
        let record =
            records.into_iter().filter_map(|id| self.job(id)).find(|job| job.task_set().contains(task));
        record.map(|job| progress_of(job)).or_else(|| {
            let [succeeded, failed] = self.outcomes(id, past)?;
            (succeeded.contains(task) || failed.contains(task)).then(|| ended(succeeded.contains(task)))
        })
    }

    /// Unfinished jobs of the same owner and name: the running, then the pending by ascending id.
    fn namesakes<'a>(&'a self, job: &'a Job, phase: Phase) -> impl Iterator<Item = &'a Arc<Job>> {
        let found = self.index.namesakes(job, phase).filter_map(|id| self.job(id));
        found.filter(|other| other.owner.uid == job.owner.uid && other.spec.name == job.spec.name)
    }

    /// An item's state now, and when a delay that has begun will be over.
    fn judge(&self, job: &Job, item: &pb::Dependency, past: &[pb::PastJob]) -> (DependencyState, Time) {
        let met_if = |ok| (if ok { DependencyState::Met } else { DependencyState::Failed }, Time(0));
        let (target, waiting) = (JobId(item.job), (DependencyState::Unfulfilled, Time(0)));
        let after =
            |due: Time| if due <= self.time { met_if(true) } else { (DependencyState::Unfulfilled, due) };
        if item.due_ms != 0 {
            return after(Time(item.due_ms));
        }
        if item.kind() == Kind::Singleton {
            let is_first = self.namesakes(job, Phase::Pending).next().is_none_or(|first| first.id >= job.id);
            return if is_first && self.namesakes(job, Phase::Active).next().is_none() {
                met_if(true)
            } else {
                waiting
            };
        }
        // A record is split before it is judged, so that all its tasks' counterparts fared alike.
        if let (Kind::AfterCorr, None, Some(part)) = (item.kind(), item.task, &job.array)
            && let Some([succeeded, failed]) = self.outcomes(target, past)
            && let task = part.tasks.first()
            && (succeeded.contains(task) || failed.contains(task))
        {
            return met_if(succeeded.contains(task));
        }
        match (item.kind(), self.progress(target, item.task, past).unwrap_or(Progress::Pending)) {
            (Kind::After, Progress::Started(start) | Progress::Ended { start, .. }) => {
                after(start.plus_s(item.delay_s))
            }
            (Kind::AfterOk | Kind::AfterCorr, Progress::Ended { ok, .. }) => met_if(ok),
            (Kind::AfterNotOk, Progress::Ended { ok, .. }) => met_if(!ok),
            (_, Progress::Ended { .. }) => met_if(true),
            _ => waiting,
        }
    }

    fn watching(&self, target: JobId, first: Watch, last: Watch) -> impl Iterator<Item = JobId> {
        self.watchers
            .range((target, first, JobId(0))..=(target, last, JobId(u64::MAX)))
            .map(|watcher| watcher.2)
    }
}

impl Step<'_> {
    /// Judges a new job's dependencies.
    pub(super) fn first_review(&mut self, job: &Job, past: &[pb::PastJob]) {
        let Some(dependencies) = &job.dependencies else { return };
        let mut records = vec![job.id];
        for item in
            dependencies.items.iter().filter(|item| item.kind() == Kind::AfterCorr && item.task.is_none())
        {
            for tasks in self.state.outcomes(JobId(item.job), past).iter().flatten() {
                let parts: Vec<_> = records.iter().filter_map(|&id| self.split(id, tasks)).collect();
                records.extend(parts);
                records.sort_unstable();
                records.dedup();
            }
        }
        records.into_iter().for_each(|id| self.review(id, past, |_| true));
    }

    /// Gives those of a record's tasks that are among `tasks` a record of their own, and returns its id.
    fn split(&mut self, id: JobId, tasks: &TaskSet) -> Option<JobId> {
        let job = self.state.job(id)?.clone();
        let Some(ArrayPart { tasks: Tasks::Many(own), .. }) = &job.array else { return None };
        let common = Some(own.intersection(tasks)).filter(|common| !common.is_empty())?;
        let part = self.single_out(&job, &common);
        Some(self.put(part).id)
    }

    fn review(&mut self, id: JobId, past: &[pb::PastJob], concerns: impl Fn(&pb::Dependency) -> bool) {
        let Some(old) = self.state.job(id).filter(|job| job.state == JobState::Pending) else { return };
        let Some(mut dependencies) = old.dependencies.as_deref().cloned() else { return };
        let mut changed = false;
        let open =
            |item: &&mut pb::Dependency| item.state() == DependencyState::Unfulfilled && concerns(item);
        for item in dependencies.items.iter_mut().filter(open) {
            let (state, due) = self.state.judge(old, item, past);
            changed |= state != DependencyState::Unfulfilled || due.0 != item.due_ms;
            item.set_state(state);
            item.due_ms = due.0;
        }
        if !changed {
            return;
        }
        let mut job = Job { dependencies: Some(Arc::new(dependencies)), ..Job::clone(old) };
        if job.dependency_state() == DependencyState::Failed
            && old.dependency_state() != DependencyState::Failed
        {
            self.mail(&Arc::new(job.clone()), &[pb::MailType::InvalidDepend]);
        }
        match job.dependency_state() {
            DependencyState::Failed if job.spec.kill_on_invalid_dependency => return self.cancel(job, None),
            DependencyState::Met => job.dependencies = None,
            _ => {}
        }
        self.put(job);
    }

    /// Meets the dependencies whose delays are over.
    pub(super) fn review_delays(&mut self, id: JobId) {
        self.review(id, &[], |item| item.due_ms != 0);
    }

    /// Lets the next singleton with this job's owner and name see whether its turn has come.
    pub(super) fn wake_singleton(&mut self, job: &Job) {
        let next = self.state.namesakes(job, Phase::Pending).next().map(|next| next.id);
        if let Some(id) = next {
            self.review(id, &[], |item| item.kind() == Kind::Singleton);
        }
    }

    pub(super) fn spread_news(&mut self) {
        while let Some(job) = self.news.pop_front() {
            if !self.state.watchers.is_empty() {
                self.tell_watchers(&job);
            }
            if job.phase() == Phase::Ended {
                self.wake_singleton(&job);
            }
        }
    }

    fn tell_watchers(&mut self, job: &Job) {
        let (state, origin) = (&*self.state, job.origin());
        let mut waiters: Vec<JobId> = Vec::new();
        if job.array.is_none() || job.id != origin {
            waiters.extend(state.watching(job.id, Watch::Whole, Watch::Whole));
        }
        if let Some(array) = state.array(origin) {
            let tasks = job.task_set();
            // The whole array has news only when its last task starts, or ends.
            let just_started = array.has_started() && (job.phase() == Phase::Active || job.start.is_none());
            if just_started || array.has_ended() {
                waiters.extend(state.watching(origin, Watch::Whole, Watch::Whole));
            }
            for run in tasks.runs() {
                waiters.extend(state.watching(origin, Watch::Task(run.first), Watch::Task(run.last)));
            }
            if job.phase() == Phase::Ended {
                // One command can end several records, and a waiter is split by all of them before it is judged.
                let alone = self.news.is_empty();
                let ended =
                    if alone { vec![tasks] } else { vec![array.succeeded.clone(), array.failed.clone()] };
                let groups: Vec<JobId> = state.watching(origin, Watch::EveryTask, Watch::EveryTask).collect();
                for id in groups {
                    waiters.extend(ended.iter().filter_map(|tasks| self.split(id, tasks)));
                }
            }
        }
        for id in waiters {
            self.review(id, &[], |item| [job.id.0, origin.0].contains(&item.job));
        }
    }
}
