//! Jobs that run, and why jobs ended.

use berth_proto::{self as pb, DependencyState, JobState, UNLIMITED};
use berth_slurm::values::state_name;
use berth_state::{Job, JobId, Time};

use super::job::Story;
use super::words::{count, span};
use super::{Explainer, cpus_of};

impl Explainer<'_> {
    pub(super) fn running(&self, job: &Job, story: &mut Story) {
        let (start, nodes) = (job.start.unwrap_or(self.now), self.nodes_in_brief(job.nodes()));
        if job.verdict.is_some() {
            story.say(format!("{} is stopping: it {}.", story.subject, self.fate(job)));
            return story.say(format!("It keeps {nodes} until its processes are gone."));
        }
        if job.state == JobState::Suspended {
            return story.say(format!(
                "{} is suspended, and keeps {nodes}. An operator can resume it.",
                story.subject
            ));
        }
        let (cpus, since) = (count(cpus_of(&job.shares), "CPU"), self.clock.when(start));
        story.say(format!("{} is running on {nodes}, with {cpus}. It started at {since}.", story.subject));
        story.say(match (&job.eviction, job.spec.time_limit_s) {
            (Some(notice), _) => format!(
                "It is being preempted by {}, and will be {} at {}.",
                self.jobs_named([JobId(notice.for_job)]),
                if notice.requeue { "requeued" } else { "cancelled" },
                self.clock.when(Time(notice.stop_ms)),
            ),
            (None, UNLIMITED) => "It has no time limit.".into(),
            (None, limit) => format!(
                "Its time limit is up at {}.",
                self.clock.when(job.clock_start().unwrap_or(start).plus_s(limit))
            ),
        });
    }

    pub(super) fn ended(&self, job: &Job, story: &mut Story) {
        let end = job.end.unwrap_or(self.now).min(self.now);
        story.say(format!("{} {}.", story.subject, self.fate(job)));
        story.say(match job.start {
            Some(start) => {
                let (ran, nodes) = (span(end.ms_since(start)), self.nodes_in_brief(job.nodes()));
                format!("It ran for {ran} on {nodes}, and ended at {}.", self.clock.when(end))
            }
            None => format!("It never started, and ended at {}.", self.clock.when(end)),
        });
        if job.attempt > 0 {
            story.say(format!("It had been requeued {}; sacct -D shows why.", count(job.attempt, "time")));
        }
    }

    /// Follows "it".
    fn fate(&self, job: &Job) -> String {
        let by = match job.verdict.and_then(|verdict| verdict.by_uid) {
            Some(uid) if uid == job.owner.uid => format!(" by its owner, {}", job.owner.name),
            Some(0) => " by root".into(),
            Some(uid) => format!(" by uid {uid}"),
            None if job.dependency_state() == DependencyState::Failed => {
                ", because a dependency could never be met".into()
            }
            None => String::new(),
        };
        let exit = job.exit.as_deref();
        match job.verdict.map_or(job.state, |verdict| verdict.state()) {
            JobState::Completed => "completed: its script exited with 0".into(),
            JobState::Failed => {
                format!("failed: {}", exit.map_or_else(|| "it left no exit status".into(), failure))
            }
            JobState::Cancelled => format!("was cancelled{by}"),
            JobState::Requeued => format!("was requeued{by}"),
            JobState::Timeout if exit.is_some_and(|exit| exit.timed_out) || job.verdict.is_none() => {
                format!("reached its time limit of {}", span(u64::from(job.spec.time_limit_s) * 1000))
            }
            JobState::Timeout => "ran out of time, or used up its account's or QOS's budget of it".into(),
            JobState::NodeFail if exit.is_some_and(|exit| exit.lost) => {
                "was lost: its node could not tell how it ended".into()
            }
            JobState::NodeFail if exit.is_some_and(|exit| exit.never_ran) => {
                format!(
                    "could not start, through its node's fault: {}",
                    exit.map_or("", |exit| &exit.failure)
                )
            }
            JobState::OutOfMemory => {
                let given_mb = job.shares.first().map_or(0, |share| share.memory_mb);
                format!("ran out of memory: it had {given_mb} MB on its first node. Ask for more with --mem")
            }
            JobState::NodeFail => "lost a node, which failed or was set down".into(),
            JobState::Preempted => {
                let by = job.eviction.as_ref().map(|notice| format!(" by job {}", notice.for_job));
                format!("was preempted{}", by.unwrap_or_default())
            }
            JobState::Deadline => {
                format!("could no longer end by its deadline, {}", self.clock.at(Time(job.spec.deadline_ms)))
            }
            other => format!("ended as {}", state_name(other)),
        }
    }
}

fn failure(exit: &pb::Exit) -> String {
    match exit {
        pb::Exit { failure, .. } if !failure.is_empty() => failure.clone(),
        pb::Exit { signal: signal @ 1.., .. } => format!("its script was killed by signal {signal}"),
        pb::Exit { code: 127, .. } => {
            "its script exited with 127, as a shell does when a command is not found".into()
        }
        pb::Exit { code, .. } => format!("its script exited with {code}"),
    }
}
