//! Estimated starts, assuming that every job runs to its time limit and that no more are submitted.
//!
//! The near future comes from the scheduler itself, replayed for as many events as is quick: for a small
//! queue, that is all of them. The rest of the queue is poured, in priority order, into pools of nodes.

mod pools;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use berth_proto::{DependencyKind, DependencyState, Hold};
use berth_state::{Claimant, Job, JobId, Line, Phase, Rank, State, Time, warmed};

use self::pools::{Demand, Gate, Pools};
use crate::Replay;

const REPLAY_WORK: usize = 50_000;
const REPLAY_DECISIONS: u64 = 600;

/// An array's id and a record's first task, or a job's id and zero: what stays the same when it starts.
type Key = (JobId, u32);

fn key(job: &Job) -> Key {
    (job.origin(), job.array.as_ref().map_or(0, |part| part.tasks.first()))
}

#[derive(Default)]
pub struct Estimates {
    /// Sorted.
    starts: Vec<(Key, Time)>,
}

impl Estimates {
    pub fn new(state: &State, now: Time) -> Self {
        let mut replay = Replay::to_limits(state.clone(), now);
        replay.decisions_left = REPLAY_DECISIONS;
        replay.run_until(Time::NEVER, REPLAY_WORK);
        let mut starts: Vec<_> =
            replay.started.iter().filter_map(|job| Some((key(job), job.start?))).collect();
        starts.extend(Tail::new(replay.state(), replay.now()).run());
        starts.sort_unstable();
        starts.dedup_by_key(|start| start.0);
        Self { starts }
    }

    /// `None` for a job that is held, or that waits for something with no time.
    pub fn start_of(&self, job: &Job) -> Option<Time> {
        let at = self.starts.binary_search_by_key(&key(job), |start| start.0).ok()?;
        Some(self.starts[at].1).filter(|&start| start != Time::NEVER)
    }
}

/// All that the model needs of a record.
struct Work {
    id: JobId,
    key: Key,
    time_limit_s: u32,
    count: u64,
    throttle: Option<u64>,
}

impl Work {
    fn of(state: &State, job: &Job) -> Self {
        let array = job.array.as_ref().and_then(|part| state.array(part.id));
        let throttle = array.map(|array| array.throttle.into()).filter(|&throttle| throttle != 0);
        Self { id: job.id, key: key(job), time_limit_s: job.spec.time_limit_s, count: job.count(), throttle }
    }
}

/// The part of the queue that the replay did not reach.
struct Tail<'a> {
    state: &'a State,
    now: Time,
    pools: Pools,
    /// Keeps each claimant to as many jobs at once as its limits allow.
    gates: BTreeMap<Claimant, Gate>,
    starts: Vec<(Key, Time)>,
    /// When each job or array starts and ends, for those that others depend on.
    spans: HashMap<JobId, (Time, Time)>,
}

impl<'a> Tail<'a> {
    fn new(state: &'a State, now: Time) -> Self {
        let mut tail = Self {
            state,
            now,
            pools: Pools::new(state, now),
            gates: BTreeMap::new(),
            starts: Vec::new(),
            spans: HashMap::new(),
        };
        for job in state.in_phase(Phase::Active) {
            let end = job.freed_at(state.site());
            tail.gates.entry(state.policy().claimant(job)).or_default().occupy(end);
            tail.note_span([job.id, job.origin()], job.start.unwrap_or(now), end);
        }
        tail
    }

    fn note_span(&mut self, ids: [JobId; 2], start: Time, end: Time) {
        for id in ids.into_iter().filter(|&id| self.state.is_awaited(id)) {
            self.spans
                .entry(id)
                .and_modify(|span| *span = (span.0.max(start), span.1.max(end)))
                .or_insert((start, end));
        }
    }

    fn run(mut self) -> Vec<(Key, Time)> {
        let (state, site, policy) = (self.state, self.state.site(), self.state.policy());
        for job in state.firm_jobs() {
            self.add_alone(job, job.firm.as_ref().and_then(|firm| firm.start_ms).map_or(Time::NEVER, Time));
        }
        let (mut demands, mut lines, mut queued) = (Vec::new(), Vec::new(), Vec::new());
        for queue in state.queues().iter() {
            let Some(demand) = self.pools.demand(state, self.now, &queue.fit) else { continue };
            for head in state.queues().heads(queue, false) {
                let most = policy.concurrency(
                    site,
                    head.line.claimant,
                    queue.fit.shape.partition,
                    &queue.fit.least_tres,
                );
                let ranks =
                    state.queues().tickets(queue, head.line).map(|ticket| head.rank_of(site, policy, ticket));
                queued.extend(ranks.map(|rank| (rank, lines.len())));
                lines.push((demands.len(), head.line.claimant, most));
            }
            demands.push(demand);
        }
        queued.sort_unstable_by_key(|entry| entry.0);
        // Looking up each job would cost more than all the rest, so one walk finds those that their tickets
        // do not describe.
        let (mut special, mut waiting) = (HashMap::new(), Vec::new());
        let all = warmed(state.jobs(), |job| job.warm());
        for job in all.filter(|job| job.phase() == Phase::Pending && job.hold == Hold::None) {
            let has_one_shape = job.spec.partitions.len() == 1 && job.resources().features.is_empty();
            if !state.is_in_line(job) {
                waiting.push(job);
            } else if job.array.is_some() || job.spec.time_min_s != 0 || !has_one_shape {
                special.insert(job.id, Some(Work::of(state, job)));
            }
        }
        for (Rank { ticket, .. }, line) in queued {
            let (demand, claimant, most) = lines[line];
            let plain = Work {
                id: ticket.job,
                key: (ticket.origin, 0),
                time_limit_s: ticket.least_time_s,
                count: 1,
                throttle: None,
            };
            // A job that has several shapes is counted under the first.
            if let Some(work) = special.get_mut(&ticket.job).map_or(Some(plain), Option::take) {
                self.add(work, &mut demands[demand], claimant, most, self.now);
            }
        }
        waiting.sort_unstable_by_key(|job| key(job));
        waiting.into_iter().for_each(|job| self.add_alone(job, self.not_before(job)));
        self.starts
    }

    /// For a job that is in no queue.
    fn add_alone(&mut self, job: &Job, not_before: Time) {
        let (state, site, policy) = (self.state, self.state.site(), self.state.policy());
        let shapes = job.shapes(site).into_iter().map(|shape| state.queues().fit(site, shape));
        let fit = shapes.max_by_key(|fit| {
            (Line::of(policy, job).class(site, policy, fit.shape.partition), Reverse(fit.shape.partition))
        });
        let fit = fit.filter(|fit| {
            not_before != Time::NEVER
                && policy.job_block(site, job, fit.shape.partition, &fit.least_tres).is_none()
        });
        let Some((mut demand, fit)) =
            fit.and_then(|fit| Some((self.pools.demand(state, self.now, &fit)?, fit)))
        else {
            return;
        };
        let claimant = policy.claimant(job);
        self.add(
            Work::of(state, job),
            &mut demand,
            claimant,
            policy.concurrency(site, claimant, fit.shape.partition, &fit.least_tres),
            not_before,
        );
    }

    fn add(
        &mut self,
        work: Work,
        demand: &mut Demand,
        claimant: Claimant,
        most: Option<u64>,
        not_before: Time,
    ) {
        let site = self.state.site();
        let length_ms = site.freed_at(Time(0), work.time_limit_s).ms_since(Time(0));
        let mut gate = most.map(|most| (self.gates.entry(claimant).or_default(), most));
        let allowed = gate.as_mut().map_or(not_before, |(gate, most)| gate.opens(*most).max(not_before));
        if allowed == Time::NEVER {
            return;
        }
        let start = self.pools.pour(demand, 1, allowed, length_ms);
        // The other tasks of an array go in as one block: as wide as they can run, and as long as that takes.
        let rest = work.count - 1;
        let width = [most, work.throttle].into_iter().flatten().fold(rest.min(demand.most_at_once), u64::min);
        let mut end = start.plus_ms(length_ms);
        if width > 0 {
            let length_ms = length_ms.saturating_mul(rest.div_ceil(width));
            end = self.pools.pour(demand, width, start, length_ms).plus_ms(length_ms);
        }
        gate.into_iter().for_each(|(gate, _)| gate.occupy(end));
        self.starts.push((work.key, start));
        self.note_span([work.id, work.key.0], start, end);
    }

    /// When a job's begin time, dependencies and throttle will let it start.
    fn not_before(&self, job: &Job) -> Time {
        let met_at = |item: &berth_proto::Dependency| match (
            item.state(),
            item.kind(),
            self.spans.get(&JobId(item.job)),
        ) {
            (DependencyState::Met, ..) => self.now,
            _ if item.due_ms != 0 => Time(item.due_ms),
            (DependencyState::Unfulfilled, DependencyKind::After, Some(span)) => span.0.plus_s(item.delay_s),
            (DependencyState::Unfulfilled, DependencyKind::AfterNotOk | DependencyKind::Singleton, _) => {
                Time::NEVER
            }
            (DependencyState::Unfulfilled, _, Some(span)) => span.1,
            _ => Time::NEVER,
        };
        let dependencies = job.dependencies.as_ref().and_then(|all| {
            let times = all.items.iter().map(met_at);
            if all.any { times.min() } else { times.max() }
        });
        let array = job
            .array
            .as_ref()
            .and_then(|part| self.state.array(part.id))
            .filter(|array| array.is_throttled());
        let running = array.into_iter().flat_map(|array| array.singles()).filter_map(|id| self.state.job(id));
        let running = running.filter(|task| task.phase() == Phase::Active);
        let throttle = running.map(|task| task.freed_at(self.state.site())).min();
        [dependencies, throttle].into_iter().flatten().fold(self.now.max(Time(job.spec.begin_ms)), Time::max)
    }
}
