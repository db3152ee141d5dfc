//! The one place where a record changes, and with it everything that is derived from records.

use std::sync::Arc;

use crate::index::update_watchers;
use crate::{Job, JobId, Phase, State, Time, warmed};

/// A finished job stays at least this long, so that a dependency that found it unfinished when the
/// controller looked still finds it when the submission is applied.
const SHORTEST_JOB_AGE_S: u32 = 2;

impl State {
    /// Adds or replaces a record.
    pub(crate) fn store(&mut self, job: Job) -> Arc<Job> {
        let job = Arc::new(job);
        self.swap(job.id, Some(job.clone()));
        job
    }

    pub(crate) fn forget(&mut self, id: JobId) {
        self.swap(id, None);
    }

    fn swap(&mut self, id: JobId, new: Option<Arc<Job>>) {
        let array = new.as_ref().or(self.job(id)).and_then(|job| job.array.as_ref()).map(|part| part.id);
        self.offered(id, array).for_each(|job| self.queues.remove(&self.site, &self.policy, &job));
        let old = self.file(id, new.clone());
        self.index.update(&self.site, old.as_deref(), new.as_deref());
        self.update_references(old.as_deref(), new.as_deref());
        self.offered(id, array).for_each(|job| self.queues.insert(&self.site, &self.policy, &job));
    }

    /// All of a change but the queues, the index and the contents' references, which a restored state
    /// builds in bulk. Returns the record that was there.
    pub(crate) fn file(&mut self, id: JobId, new: Option<Arc<Job>>) -> Option<Arc<Job>> {
        let replaced = match &new {
            Some(job) => self.jobs.insert(id, job.clone()),
            None => self.jobs.remove(&id),
        };
        self.tally.update(replaced.as_deref(), new.as_ref());
        let (old, new) = (replaced.as_deref(), new.as_deref());
        update_watchers(&mut self.watchers, old, new);
        self.update_timer(old, new);
        self.update_load(old, new);
        self.policy.update(&self.site, old, new);
        self.update_array(old, new);
        let unfinished =
            |job: Option<&Job>| job.filter(|job| job.phase() != Phase::Ended).map_or(0, Job::count);
        self.unfinished = self.unfinished + unfinished(new) - unfinished(old);
        replaced
    }

    /// The record in the queues that a change to record `id` may move.
    fn offered(&self, id: JobId, array: Option<JobId>) -> impl Iterator<Item = Arc<Job>> + use<> {
        let throttled = array.and_then(|array| self.array(array)).filter(|array| array.throttle != 0);
        let id = throttled.map_or(Some(id), |array| array.throttle_head());
        id.and_then(|id| self.job(id))
            .filter(|job| job.is_eligible() && job.firm.is_none())
            .cloned()
            .into_iter()
    }

    /// Whether the job has a firm reservation, or is offered to the queues.
    pub fn is_in_line(&self, job: &Job) -> bool {
        job.firm.is_some()
            || (job.array.is_none() && job.is_eligible())
            || self
                .offered(job.id, job.array.as_ref().map(|part| part.id))
                .any(|offered| offered.id == job.id)
    }

    /// After a recalculation of priorities.
    pub(crate) fn reprioritize(&mut self) {
        self.queues.reprioritize(&self.site, &self.policy);
    }

    /// Whether the record itself belongs in the queues.
    fn is_offered(&self, job: &Job) -> bool {
        job.firm.is_none() && self.is_in_line(job)
    }

    /// Comes before a change to the policy or the site that concerns the job, as `queue_again` comes after.
    pub(crate) fn unqueue(&mut self, job: &Job) {
        if self.is_offered(job) {
            self.queues.remove(&self.site, &self.policy, job);
        }
    }

    pub(crate) fn queue_again(&mut self, job: &Job) {
        if self.is_offered(job) {
            self.queues.insert(&self.site, &self.policy, job);
        }
    }

    /// After a change that concerns every job.
    pub(crate) fn rebuild_queues(&mut self) {
        let mut queues = self.queues.emptied();
        let offered = warmed(self.jobs().map(Arc::as_ref), Job::warm).filter(|job| self.is_offered(job));
        queues.refill(&self.site, &self.policy, offered);
        self.queues = queues;
    }

    pub(crate) fn set_throttle(&mut self, id: JobId, throttle: u32) {
        let Some(array) = self.arrays.get_mut(&id) else { return };
        array.throttle = throttle;
        let head = array.throttle_head();
        for job in array.eligible_records().filter_map(|id| self.jobs.get(&id)) {
            if job.firm.is_none() && (throttle == 0 || head == Some(job.id)) {
                self.queues.insert(&self.site, &self.policy, job);
            } else {
                self.queues.remove(&self.site, &self.policy, job);
            }
        }
    }

    fn update_timer(&mut self, old: Option<&Job>, new: Option<&Job>) {
        let age_s = self.site.settings.min_job_age_s.max(SHORTEST_JOB_AGE_S);
        let timer = |job: &Job| {
            let time = match job.phase() {
                // On a whole second, so that one tick serves all the jobs that ended within it.
                Phase::Ended => Some(Time(job.recorded?.seconds() * 1000).plus_s(age_s).plus_s(1)),
                Phase::Active => job.active_timer(),
                Phase::Pending => {
                    let begin =
                        (job.is_unbound() && job.eligible.is_none()).then_some(Time(job.spec.begin_ms));
                    let delays =
                        job.dependencies.iter().flat_map(|all| &all.items).filter(|item| item.due_ms != 0);
                    begin
                        .into_iter()
                        .chain(delays.map(|item| Time(item.due_ms)))
                        .chain(crate::job::too_late(&job.spec))
                        .min()
                }
            };
            Some((time?, job.id))
        };
        if let Some(timer) = old.and_then(timer) {
            self.timers.remove(&timer);
        }
        self.timers.extend(new.and_then(timer));
    }

    fn update_load(&mut self, old: Option<&Job>, new: Option<&Job>) {
        for (job, is_coming) in [(old, false), (new, true)] {
            let Some(job) = job else { continue };
            self.toggle_claims(job, is_coming);
            if job.firm.is_some() {
                if is_coming {
                    self.firm.insert(job.id)
                } else {
                    self.firm.remove(&job.id)
                };
            }
        }
    }

    /// A job's content never changes, so only its coming and going count.
    fn update_references(&mut self, old: Option<&Job>, new: Option<&Job>) {
        match (old, new) {
            (None, Some(job)) => {
                job.content.digests().map(|digest| self.contents.retain(job.owner.uid, digest))
            }
            (Some(job), None) => {
                job.content.digests().map(|digest| self.contents.release(job.owner.uid, digest))
            }
            _ => return,
        };
    }

    fn update_array(&mut self, old: Option<&Job>, new: Option<&Job>) {
        let id = new.or(old).and_then(|job| job.array.as_ref()).map(|part| part.id);
        let Some((id, array)) = id.and_then(|id| Some((id, self.arrays.get_mut(&id)?))) else { return };
        if let Some((job, part)) = old.and_then(|job| Some((job, job.array.as_ref()?))) {
            array.leave(job, &part.tasks);
        }
        if let Some((job, part)) = new.and_then(|job| Some((job, job.array.as_ref()?))) {
            array.enter(job, &part.tasks);
        }
        if array.is_empty() {
            self.arrays.remove(&id);
        }
    }
}
