//! Jobs that would not start even on an idle cluster: holds, dependencies, begin times, throttles and limits.

use berth_proto::{self as pb, DependencyKind, DependencyState};
use berth_slurm::values::state_name;
use berth_state::{Block, Fit, Job, JobId, Phase, Reason, Time};

use super::Explainer;
use super::job::Story;
use super::words::{agree, count, list, span};

impl Explainer<'_> {
    /// False, with nothing said, if the job waits only for room.
    pub(super) fn bound(&self, job: &Job, fit: &Fit, story: &mut Story) -> bool {
        let Some(reason) = self.state.plain_reason(job) else { return false };
        let (id, reservation) = (job.origin(), &job.spec.reservation);
        let block = self.state.block(job, fit.shape.partition, &fit.least_tres);
        match (reason, block) {
            (Reason::JobHeldUser, _) => {
                story.waits("hold", format!("is held. To release it: scontrol release {id}"))
            }
            (Reason::JobHoldMaxRequeue, _) => {
                let times = count(job.attempt, "time");
                story.waits("hold", format!("is held, after being requeued {times}; sacct -D shows why. To release it: scontrol release {id}"))
            }
            (Reason::JobHeldAdmin, _) => {
                story.waits("hold", "is held by an operator, and only one can release it.")
            }
            (Reason::Dependency | Reason::DependencyNeverSatisfied, _) => self.dependencies(job, story),
            (Reason::BeginTime, _) => {
                story.waits(
                    "begin",
                    format!("may not begin before {}.", self.clock.when(Time(job.spec.begin_ms))),
                );
            }
            (Reason::JobArrayTaskLimit, _) => self.throttle(job, story),
            (Reason::Reservation, _) => {
                let start = self.state.reservation(reservation).map_or(self.now, |own| Time(own.start_ms));
                let start = self.clock.when(start);
                story.waits(
                    "reservation",
                    format!("waits for reservation {reservation} to begin, at {start}."),
                );
            }
            (Reason::ReservationDeleted, _) => {
                story.waits("reservation", format!("cannot start: its reservation, {reservation}, is gone."));
            }
            (Reason::PartitionDown | Reason::PartitionInactive, _) | (_, None) => {
                let partition = self.partition_name(fit);
                story.waits(
                    "partition",
                    format!("waits for partition {partition}, which starts no jobs now."),
                );
            }
            (_, Some(block)) => self.limit(&block, story),
        }
        true
    }

    pub(super) fn limit(&self, block: &Block, story: &mut Story) {
        let (name, whose, &Block { used, wanted, allowed, .. }) = (block.limit(), block.whose(), block);
        story.figures.limit =
            (!name.is_empty()).then_some(pb::LimitFigures { name, whose, used, wanted, allowed });
        if !block.is_passing() {
            story.waits("limit", format!("cannot start as it is: {block}."));
            return story.say("It waits until the job or the rule is changed.");
        }
        story.waits("limit", format!("waits for a limit: {block}."));
        let behind: Vec<_> = self.state.jobs_behind(block).iter().map(|job| job.id).collect();
        if !behind.is_empty() {
            story.say(format!("The limit is taken up by {}.", self.jobs_named(behind.iter().copied())));
        }
        story.blocked_by.extend(behind);
    }

    fn throttle(&self, job: &Job, story: &mut Story) {
        let Some(array) = self.state.array(job.origin()) else { return };
        let runs = |id: &JobId| self.state.job(*id).is_some_and(|task| task.phase() == Phase::Active);
        let running: Vec<_> = array.singles().filter(runs).collect();
        let (most, names) = (count(array.throttle, "task"), self.jobs_named(running.iter().copied()));
        let verb = agree(running.len() as u64, "is", "are");
        story.waits(
            "throttle",
            format!("waits its turn: the array may run {most} at once, and {names} {verb} running."),
        );
        story.blocked_by.extend(running);
    }

    fn dependencies(&self, job: &Job, story: &mut Story) {
        let Some(dependencies) = &job.dependencies else { return };
        let state = job.dependency_state();
        let mut clauses = Vec::new();
        for item in dependencies.items.iter().filter(|item| item.state() == state) {
            if item.kind() == DependencyKind::Singleton {
                let earlier = self.namesakes(job);
                clauses
                    .push(format!("{}, of the same name, to end", self.jobs_named(earlier.iter().copied())));
                story.blocked_by.extend(earlier);
            } else {
                clauses.push(self.dependency(item));
                story.blocked_by.insert(JobId(item.job));
            }
        }
        if state == DependencyState::Failed {
            story.waits("dependency", format!("can never start: it needed {}.", list(&clauses)));
            return story.say(format!("To remove it: scancel {}", job.origin()));
        }
        let one_of = if dependencies.any && clauses.len() > 1 { " any one of these:" } else { "" };
        story.waits("dependency", format!("waits for{one_of} {}.", list(&clauses)));
    }

    /// "job 7 (running) to succeed".
    fn dependency(&self, item: &pb::Dependency) -> String {
        let task = item.task.map(|task| format!("_{task}")).unwrap_or_default();
        let other =
            self.state.job(JobId(item.job)).filter(|other| other.array.is_none() && self.sight.job(other));
        let state =
            other.map(|other| format!(" ({})", state_name(other.state).to_lowercase())).unwrap_or_default();
        let what = match item.kind() {
            DependencyKind::After if item.delay_s == 0 => "to start".into(),
            DependencyKind::After => {
                format!("to have started {} before", span(u64::from(item.delay_s) * 1000))
            }
            DependencyKind::AfterOk => "to succeed".into(),
            DependencyKind::AfterNotOk => "to fail".into(),
            DependencyKind::AfterCorr => "to succeed in the task of the same index".into(),
            DependencyKind::AfterAny | DependencyKind::Singleton => "to end".into(),
        };
        format!("job {}{task}{state} {what}", item.job)
    }

    /// The owner's unfinished jobs of the same name that run, or were submitted earlier.
    fn namesakes(&self, job: &Job) -> Vec<JobId> {
        let filter = pb::JobFilter {
            uids: vec![job.owner.uid],
            names: vec![job.spec.name.clone()],
            ..Default::default()
        };
        let is_ahead = |other: &&std::sync::Arc<Job>| match other.phase() {
            Phase::Pending => other.origin() < job.origin(),
            phase => phase == Phase::Active,
        };
        self.state.select(&filter).into_iter().filter(is_ahead).map(|other| other.id).collect()
    }
}
