//! A compute node beneath its agent: supervisors and a spool, which outlive the agent but not a reboot.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::{Duration, Instant};

use berth_agent::{Action, Attempt, Held, Launcher, time_limit_at};
use berth_proto as pb;
use berth_state::NodeId;
use berth_storage::lock;

use crate::kernel;
use crate::trace::note;
use crate::world::{CPUS, World};

const SIGTERM: u32 = 15;

#[derive(Default)]
pub struct Node {
    pub boots: u32,
    pub spool: BTreeMap<Attempt, Run>,
    /// How each script that was reported really ended.
    pub results: BTreeMap<Attempt, pb::Exit>,
}

pub struct Run {
    /// Its job's CPUs on this node.
    cpus: u32,
    start: Instant,
    natural_end: Instant,
    limit: Option<Instant>,
    killed: Option<Instant>,
    code: u32,
    /// The current agent knows that it has ended.
    is_told: bool,
}

impl Run {
    fn end(&self) -> Instant {
        self.limit.into_iter().chain(self.killed).fold(self.natural_end, Instant::min)
    }

    fn exit(&self) -> pb::Exit {
        let (end, run_ms) = (self.end(), (self.end() - self.start).as_millis() as u64);
        if end == self.natural_end {
            return pb::Exit { code: self.code, run_ms, ..Default::default() };
        }
        pb::Exit { signal: SIGTERM, run_ms, timed_out: Some(end) == self.limit, ..Default::default() }
    }
}

impl Node {
    pub fn reboot(&mut self) {
        self.boots += 1;
        self.spool.clear();
    }

    /// What a new agent finds.
    pub fn adopt(&mut self) -> Held {
        let now = Instant::now();
        self.spool.values_mut().for_each(|run| run.is_told = false);
        let ended: Vec<_> =
            self.spool.iter().filter(|(_, run)| run.end() <= now).map(|(&id, _)| id).collect();
        let mut held: Held = self.spool.keys().map(|&attempt| (attempt, None)).collect();
        held.keys().for_each(|attempt| note("an attempt is adopted", format_args!("{attempt:?}")));
        held.extend(ended.into_iter().map(|attempt| (attempt, Some(self.tell(attempt)))));
        held
    }

    fn tell(&mut self, attempt: Attempt) -> pb::Exit {
        let run = self.spool.get_mut(&attempt).unwrap();
        run.is_told = true;
        self.results.entry(attempt).or_insert(run.exit()).clone()
    }

    fn start(&mut self, id: NodeId, attempt: Attempt, launch: pb::Launch, longest_ms: u64) {
        let (job, start) = (launch.job.expect("a launch has its job"), Instant::now());
        let spec = job.spec.unwrap_or_default();
        if attempt.step.is_none() {
            note("a script is launched", format_args!("{attempt:?}"));
            assert!(launch.script.ends_with(spec.name.as_bytes()), "{attempt:?} has another job's script");
        } else {
            note("a step is launched", format_args!("{attempt:?}"));
        }
        let run = Run {
            cpus: job.shares.iter().find(|share| share.node == id.0).expect("the job is on this node").cpus,
            start,
            natural_end: start + Duration::from_millis(fastrand::u64(..longest_ms)),
            limit: time_limit_at(start, spec.time_limit_s).filter(|_| attempt.step.is_none()),
            killed: None,
            code: fastrand::u32(..200).saturating_sub(160),
            is_told: false,
        };
        self.spool.insert(attempt, run);
        let running = self.spool.iter().filter(|(_, run)| run.end() > start);
        let jobs: BTreeSet<_> = running.map(|(part, run)| (part.job, part.number, run.cpus)).collect();
        assert!(jobs.iter().map(|job| job.2).sum::<u32>() <= CPUS, "{id:?} is oversubscribed by {jobs:?}");
    }
}

pub struct Supervisors {
    pub world: &'static World,
    pub id: NodeId,
}

impl Launcher for Supervisors {
    fn act(&mut self, attempt: Attempt, action: Action) {
        let (mut node, now) = (lock(&self.world.nodes[self.id.index()]), Instant::now());
        match (action, node.spool.get_mut(&attempt).filter(|run| run.end() > now)) {
            (Action::Start(launch), _) => {
                lock(&self.world.oracle).check_launch(attempt, self.id);
                // Some outlast the node timeout, if their limit lets them.
                let may_linger = self.world.is_long && kernel::elapsed() < self.world.storm / 4;
                let lengths_ms = [50, 500, if may_linger { 12_000 } else { 1500 }];
                node.start(self.id, attempt, *launch, fastrand::choice(lengths_ms).unwrap());
            }
            (Action::Forget, _) => {
                let is_awaited =
                    lock(&self.world.oracle).state().attempt_on(self.id, attempt.into()).is_some();
                assert!(!is_awaited, "the result of {attempt:?} is acknowledged before its commit");
                node.spool.remove(&attempt);
            }
            (Action::Stop(stop), Some(run)) => {
                if stop.verdict.is_none() {
                    note("a stray attempt is stopped", format_args!("{attempt:?}"));
                }
                run.killed.get_or_insert(now + Duration::from_millis(fastrand::u64(..300)));
            }
            (Action::SetTimeLimit(seconds), Some(run)) => {
                run.limit = time_limit_at(run.start, seconds).map(|limit| limit.max(now));
            }
            (Action::Stop(_) | Action::SetTimeLimit(_), None) | (Action::Control(_), _) => {}
        }
    }

    async fn ended(&mut self) -> (Attempt, pb::Exit) {
        let node = &self.world.nodes[self.id.index()];
        let next =
            lock(node).spool.iter().filter(|(_, run)| !run.is_told).map(|(&id, run)| (run.end(), id)).min();
        let Some((end, attempt)) = next else { return pending().await };
        tokio::time::sleep_until(end.into()).await;
        (attempt, lock(node).tell(attempt))
    }
}
