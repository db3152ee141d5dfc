//! Why a job waits, or why it ended. The variants are Slurm's own words.

use berth_proto::{DependencyState, Hold, JobState};

use crate::{Block, Job, Partition, State, Tres};

macro_rules! reasons {
    ($($word:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($word,)*
            /// A limit of an association or a QOS, for which Slurm has over a hundred words.
            Limit(&'static str),
            ReservedForMaintenance,
        }

        impl Reason {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$word => stringify!($word),)*
                    Self::Limit(word) => word,
                    Self::ReservedForMaintenance => "ReqNodeNotAvail, Reserved for maintenance",
                }
            }
        }
    };
}

reasons! {
    None, Priority, Resources, ReqNodeNotAvail, JobHeldUser, JobHeldAdmin, Dependency, DependencyNeverSatisfied,
    BeginTime, JobArrayTaskLimit, PartitionDown, PartitionInactive, PartitionTimeLimit, NonZeroExitCode,
    JobLaunchFailure, TimeLimit, NodeDown, OutOfMemory, JobHoldMaxRequeue,
    InvalidAccount, InvalidQOS, AccountNotAllowed, QOSNotAllowed, PartitionNodeLimit,
    Licenses, Reservation, ReservationDeleted, DeadLine,
}

impl State {
    /// The job's reason, or `None` if it waits for its turn or for resources: those the scheduler tells apart.
    pub fn plain_reason(&self, job: &Job) -> Option<Reason> {
        self.plain_reason_given(job, |partition| self.least_tres(job, partition))
    }

    /// The same, for a caller that knows what the job asks of each partition.
    pub fn plain_reason_given(&self, job: &Job, asks: impl Fn(&Partition) -> Option<Tres>) -> Option<Reason> {
        Some(match job.state {
            JobState::Pending => return self.obstacle(job, asks),
            JobState::Failed => match &job.exit {
                Some(exit) if exit.signal != 0 || !exit.failure.is_empty() => Reason::JobLaunchFailure,
                _ => Reason::NonZeroExitCode,
            },
            JobState::Timeout => Reason::TimeLimit,
            JobState::OutOfMemory => Reason::OutOfMemory,
            JobState::Deadline => Reason::DeadLine,
            JobState::NodeFail => Reason::NodeDown,
            _ => Reason::None,
        })
    }

    fn obstacle(&self, job: &Job, asks: impl Fn(&Partition) -> Option<Tres>) -> Option<Reason> {
        match (job.hold, job.dependency_state()) {
            (Hold::User, _) if self.has_given_up_on(job) => return Some(Reason::JobHoldMaxRequeue),
            (Hold::User, _) => return Some(Reason::JobHeldUser),
            (Hold::Admin, _) => return Some(Reason::JobHeldAdmin),
            (_, DependencyState::Unfulfilled) => return Some(Reason::Dependency),
            (_, DependencyState::Failed) => return Some(Reason::DependencyNeverSatisfied),
            _ if job.eligible.is_none() => return Some(Reason::BeginTime),
            _ => {}
        }
        if self.is_throttled(job) {
            return Some(Reason::JobArrayTaskLimit);
        }
        if let Some(reason) = self.reservation_obstacle(job) {
            return Some(reason);
        }
        let is_queued = job.firm.is_none() && !self.queues.is_shut_out(job.id) && self.is_in_line(job);
        let mut reason = None;
        for partition in job.partitions().iter().filter_map(|name| self.site.partition_named(name)) {
            reason = Some(match partition.def.state() {
                berth_proto::PartitionState::Down => Reason::PartitionDown,
                berth_proto::PartitionState::Inactive => Reason::PartitionInactive,
                // Listings ask this of every job. One in a queue has passed all the checks of it alone.
                _ if is_queued && !self.policy.has_limits() => return None,
                _ if is_queued => {
                    let (claimant, tres) = (self.policy.claimant(job), asks(partition)?);
                    self.policy.start_block(&self.site, claimant, partition.id, &tres, None)?.reason
                }
                _ => self.block(job, partition.id, &asks(partition)?)?.reason,
            });
        }
        reason
    }

    /// The limit, or the lack of access, that keeps a pending job from starting in a partition.
    pub fn limit_in(&self, job: &Job, partition: &Partition) -> Option<Block> {
        self.block(job, partition.id, &self.least_tres(job, partition)?)
    }

    pub(crate) fn is_throttled(&self, job: &Job) -> bool {
        job.array.as_ref().and_then(|part| self.array(part.id)).is_some_and(|array| array.is_throttled())
    }
}
