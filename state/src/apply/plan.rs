//! The scheduler's decisions: starts, firm reservations and preemptions.

use std::sync::Arc;

use berth_proto::{self as pb, JobState, Refusal};

use super::{Event, Step};
use crate::refusal::stale;
use crate::{Job, JobId, NodeId, Partition, State, TaskSet, Time, Tres};

impl State {
    fn job_named(&self, id: u64) -> Result<Arc<Job>, Refusal> {
        self.job(JobId(id)).cloned().ok_or_else(|| stale("there is no such job"))
    }

    /// What a start and a firm reservation both must pass.
    fn check_placement(
        &self,
        job: &Job,
        partition: &str,
        shares: &[pb::Share],
    ) -> Result<&Partition, Refusal> {
        let partition = self
            .site
            .partition_named(partition)
            .filter(|p| p.starts_jobs() && job.partitions().contains(&p.def.name));
        let partition = partition.ok_or_else(|| stale("the job cannot start in that partition"))?;
        let is_sound = |share: &pb::Share| share.cpus > 0 && partition.contains(NodeId(share.node));
        if !job.is_eligible() || self.is_throttled(job) {
            Err(stale("the job is not ready to start"))
        } else if shares.is_empty()
            || !shares.is_sorted_by(|a, b| a.node < b.node)
            || !shares.iter().all(is_sound)
        {
            Err(stale("the nodes are not the partition's"))
        } else if let Some(block) = self.block(job, partition.id, &Tres::of_shares(&self.site, shares, job)) {
            Err(stale(&block.to_string()))
        } else {
            Ok(partition)
        }
    }

    fn check_start(&self, job: &Job, start: &pb::Start) -> Result<(), Refusal> {
        let partition = self.check_placement(job, &start.partition, &start.shares)?;
        if job.spec.time_min_s != 0 {
            let granted = job.with_time_limit(if start.time_limit_s == 0 {
                job.spec.time_limit_s
            } else {
                start.time_limit_s
            });
            let least = self.limit_in(&granted, partition);
            least.map_or(Ok(()), |block| Err(stale(&block.to_string())))?;
        }
        let fits = |share: &pb::Share| self.free_on(NodeId(share.node)).covers(self.site.claimed_by(share));
        let has_license = |(id, count): (_, u32)| {
            count <= self.site.license_count(id).saturating_sub(self.licenses_in_use(id))
        };
        if !start.shares.iter().all(fits) || !job.licenses(&self.site).all(has_license) {
            return Err(stale("the resources are not free"));
        }
        match self.reservation_obstacle(job) {
            Some(_) => Err(stale("the job's reservation is not active")),
            None => Ok(()),
        }
    }
}

impl Step<'_> {
    /// The record for the job that goes next: of an array, its first task.
    fn first_task(&mut self, record: &Job) -> Job {
        let record = Job { firm: None, setback: None, ..record.clone() };
        match &record.array {
            Some(part) => self.single_out(&record, &TaskSet::single(part.tasks.first())),
            None => record,
        }
    }

    pub(super) fn start(&mut self, start: &pb::Start) -> Result<(), Refusal> {
        let record = self.state.job_named(start.job)?;
        self.state.check_start(&record, start)?;
        let mut job = self.first_task(&record);
        // A job that has started runs in the first of its partitions.
        if let Some(at @ 1..) = job.spec.partitions.iter().position(|name| *name == start.partition) {
            Arc::make_mut(&mut job.spec).partitions[..=at].rotate_right(1);
        }
        if (1..job.spec.time_limit_s).contains(&start.time_limit_s) {
            Arc::make_mut(&mut job.spec).time_limit_s = start.time_limit_s;
        }
        job.state = JobState::Running;
        job.start = Some(self.now());
        job.shares = start.shares.as_slice().into();
        let tasks_per_socket = job.resources().extras().tasks_per_socket;
        for share in &mut job.shares {
            let id = NodeId(share.node);
            if let Some((node, def)) = self.state.node(id).zip(self.state.site.node(id)) {
                node.claims.masks.assign(def, share, tasks_per_socket);
            }
        }
        let job = self.put(job);
        self.news.push_back(job.clone());
        self.mail_start(&job);
        self.events.push(Event::Started(job.clone()));
        self.start_extern(&job);
        Ok(())
    }

    pub(super) fn plan(&mut self, plan: &pb::Plan) -> Result<(), Refusal> {
        let record = self.state.job_named(plan.job)?;
        if let Some(firm) = &plan.firm {
            self.state.check_placement(&record, &firm.partition, &firm.shares)?;
        }
        // With a throttle, only an array's first record is ever in line.
        let is_limited = record
            .array
            .as_ref()
            .and_then(|part| self.state.array(part.id))
            .is_some_and(|array| array.throttle != 0);
        let job = if plan.single_out && !is_limited { self.first_task(&record) } else { Job::clone(&record) };
        let setback = plan.setback.map(Box::new).or(record.setback.clone());
        self.put(Job { firm: plan.firm.clone().map(Arc::new), setback, ..job });
        Ok(())
    }

    pub(super) fn preempt(&mut self, preempt: &pb::Preempt) -> Result<(), Refusal> {
        let (state, site) = (&*self.state, self.state.site());
        let (victim, by) = (state.job_named(preempt.victim)?, state.job_named(preempt.for_job)?);
        let sides = |job: &Job| -> Vec<_> {
            let partitions = job.partitions().iter().filter_map(|name| site.partition_named(name));
            partitions.map(|partition| (state.policy.claimant(job), partition.id)).collect()
        };
        let weak = sides(&victim).pop().filter(|_| {
            victim.phase() == crate::Phase::Active && victim.verdict.is_none() && victim.eviction.is_none()
        });
        let terms = sides(&by).into_iter().find_map(|strong| state.policy.preemption(site, strong, weak?));
        let terms = terms
            .filter(|_| by.is_eligible())
            .ok_or_else(|| stale("that job cannot be preempted for this one"))?;
        let stop_ms = self.now().plus_s(terms.grace_s).0;
        let eviction = pb::Eviction {
            for_job: by.origin().0,
            stop_ms,
            notice_ms: self.now().0,
            requeue: terms.requeue && victim.spec.requeue(),
        };
        let mut victim = Job { eviction: Some(Box::new(eviction)), ..Job::clone(&victim) };
        if terms.grace_s == 0 {
            self.evict_when_due(victim);
        } else {
            victim.warn();
            self.put_controlled(victim);
        }
        Ok(())
    }

    pub(super) fn evict_when_due(&mut self, job: Job) {
        match job.eviction.as_deref().copied().filter(|eviction| Time(eviction.stop_ms) <= self.now()) {
            Some(pb::Eviction { requeue, .. }) => {
                self.stop(job, pb::Verdict { state: JobState::Preempted.into(), requeue, by_uid: None });
            }
            None => drop(self.put(job)),
        }
    }
}
