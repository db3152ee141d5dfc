//! Seeded workloads and faults, with every pass checked against the naive planner.

use std::collections::BTreeMap;

use berth_proto::{self as pb, Backfill, LimitKind, SetbackCause, node_event};
use berth_state::fixture::{ALICE, Ask, ask, site};
use berth_state::{JobId, Phase, Restore, Time};
use fastrand::Rng;

use crate::live::{Lasting, Live};
use crate::naive::{MAX_CPUS_PER_USER, MAX_JOBS_PER_USER, Naive, class};

const NODES: u32 = 5;

/// Two partitions that overlap, on nodes that differ in memory and GPUs.
fn any_site(rng: &mut Rng) -> pb::Site {
    let mut site = site(NODES, 4);
    for node in &mut site.nodes {
        node.memory_mb = 2000 * rng.u64(2..4);
        node.gres.extend(rng.bool().then(|| pb::Gres { name: "gpu".into(), count: 2, ..Default::default() }));
    }
    let main = &site.partitions[0];
    let nodes = main.nodes[2..].to_vec();
    site.partitions.push(pb::PartitionDef {
        name: "other".into(),
        nodes,
        is_default: false,
        priority_tier: rng.u32(0..2),
        ..main.clone()
    });
    site.licenses.push(pb::License { name: "cad".into(), count: 3 });
    let settings = site.settings.as_mut().unwrap();
    (settings.prefer_short, settings.firm_reservations) = (rng.bool(), rng.u32(1..4));
    settings.set_backfill(if rng.bool() { Backfill::InOrder } else { Backfill::ShortestFirst });
    let multifactor =
        pb::Multifactor { age: 1000, fair_share: 5000, job_size: 100, max_age_s: 7200, ..Default::default() };
    site.policy = Some(pb::SitePolicy {
        enforce_limits: true,
        period_s: 300,
        half_life_s: 3600,
        multifactor: rng.bool().then_some(multifactor),
        ..Default::default()
    });
    site
}

fn any_ask(rng: &mut Rng, has_nice: bool) -> Ask {
    let job = ask()
        .nodes(rng.u32(0..4).max(1))
        .cpus(rng.u32(1..5))
        .memory_mb(1000 * rng.u64(1..5))
        .minutes(rng.u32(1..60));
    let job = if rng.u8(..8) == 0 { job.array(0, 3, rng.u32(0..3)) } else { job };
    let job = job.needs(|needs| {
        needs.exclusive = rng.u8(..8) == 0;
        needs.gres.extend((rng.u8(..5) == 0).then(|| pb::GresRequest {
            name: "gpu".into(),
            count: rng.u32(1..3),
            ..Default::default()
        }));
        needs
            .licenses
            .extend((rng.u8(..6) == 0).then(|| pb::License { name: "cad".into(), count: rng.u32(1..4) }));
    });
    job.spec(|spec| {
        spec.partitions = vec![if rng.u8(..3) == 0 { "other" } else { "main" }.into()];
        spec.nice = if has_nice { rng.i32(0..3) } else { 0 };
    })
}

struct Run {
    rng: Rng,
    live: Live,
    has_limits: bool,
    has_faults: bool,
    /// When each running attempt will end: at its time limit, or before.
    ends: BTreeMap<(JobId, u32), Time>,
    promised: BTreeMap<JobId, Time>,
    kept: u32,
}

impl Run {
    /// Returns the cause that a setback may now have, besides yielding.
    fn step(&mut self) -> Option<SetbackCause> {
        let (rng, live) = (&mut self.rng, &mut self.live);
        match rng.u8(..20) {
            0..9 => drop(live.try_submit(ALICE + rng.u32(0..4), any_ask(rng, self.has_faults))),
            9 if self.has_faults => {
                let kind = if rng.u8(..3) == 0 {
                    node_event::Kind::TimedOut(true)
                } else {
                    node_event::Kind::Present("first".into())
                };
                live.node_event(rng.u32(0..NODES), kind);
                return Some(SetbackCause::NodeLost);
            }
            10 if self.has_faults => {
                let from = rng.u32(0..60);
                live.reserve((from, from + 20), |wanted| {
                    (wanted.name, wanted.core_count) = (format!("r{}", rng.u32(..)), rng.u32(1..8))
                });
                return Some(SetbackCause::Administrator);
            }
            _ => {
                let next = self
                    .ends
                    .values()
                    .copied()
                    .chain(live.next_wake())
                    .fold(live.now.plus_s(rng.u32(0..600)), Time::min);
                live.now = live.now.max(next);
                live.pass_s(0);
                for ((id, attempt), _) in self.ends.extract_if(.., |_, end| *end <= next) {
                    if live
                        .state
                        .job(id)
                        .is_some_and(|job| job.phase() == Phase::Active && job.attempt == attempt)
                    {
                        live.finish(id, 0);
                    }
                }
            }
        }
        None
    }

    fn check_plan(&self) {
        let (state, now) = (&self.live.state, self.live.now);
        let naive = Naive { state, now, has_limits: self.has_limits };
        naive.check_nothing_is_overused();
        for job in
            state.in_phase(Phase::Pending).filter(|job| state.is_in_line(job) && naive.is_within_limits(job))
        {
            let earliest = naive.earliest_start(job);
            assert_ne!(earliest, Some(now), "job {job} could start");
            let in_lane = state.firm_jobs().filter(|other| other.partitions() == job.partitions()).count();
            match &job.firm {
                Some(firm) => assert_eq!(firm.start_ms.map(Time), earliest, "job {job} could start earlier"),
                None => assert!(
                    earliest.is_none() || in_lane >= state.site().settings.firm_reservations as usize,
                    "job {job} has no reservation"
                ),
            }
        }
    }

    fn check_promises(&mut self, fault: Option<SetbackCause>) {
        let (state, now) = (&self.live.state, self.live.now);
        for (id, promised) in std::mem::take(&mut self.promised) {
            let job = self.live.job(id);
            let start = job.firm.as_ref().and_then(|firm| firm.start_ms).map(Time).or(job.start);
            // An array's reservation goes with the task that starts.
            let task_started =
                state.jobs().any(|task| task.origin() == job.origin() && task.start == Some(now));
            if start.is_some_and(|start| start <= promised) || (task_started && now <= promised) {
                self.kept += u32::from(task_started);
                continue;
            }
            let setback = job.setback.as_deref().filter(|setback| setback.time_ms == now.0);
            let setback = setback.unwrap_or_else(|| panic!("job {job} lost its firm start with no cause"));
            match setback.cause() {
                SetbackCause::Yielded => {
                    assert!(class(state, self.live.job(JobId(setback.job))) > class(state, job))
                }
                cause => assert_eq!(Some(cause), fault, "job {job}"),
            }
        }
        self.promised = state
            .firm_jobs()
            .map(|job| (job.id, Time(job.firm.as_ref().unwrap().start_ms.unwrap())))
            .collect();
    }
}

#[test]
fn every_pass_agrees_with_the_naive_planner_and_keeps_its_promises() {
    let seeds = std::env::var("BERTH_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let mut kept = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (live, has_limits, has_faults) = (Live::new(any_site(&mut rng)), rng.bool(), rng.bool());
        let mut run = Run {
            rng,
            live,
            has_limits,
            has_faults,
            ends: BTreeMap::new(),
            promised: BTreeMap::new(),
            kept: 0,
        };
        if has_limits {
            run.live.limit(LimitKind::MaxJobs, "", MAX_JOBS_PER_USER);
            run.live.limit(LimitKind::MaxTresPerUser, "cpu", MAX_CPUS_PER_USER);
        }
        for _ in 0..120 {
            let fault = run.step();
            run.live.schedule();
            for job in run.live.state.in_phase(Phase::Active) {
                let run_s = if run.rng.bool() {
                    job.spec.time_limit_s
                } else {
                    run.rng.u32(1..=job.spec.time_limit_s)
                };
                run.ends.entry((job.id, job.attempt)).or_insert(job.start.unwrap().plus_s(run_s));
            }
            run.check_plan();
            run.check_promises(fault);
        }
        let mut restore = Restore::default();
        run.live.state.records().for_each(|record| restore.add(record).unwrap());
        assert!(restore.finish().unwrap() == run.live.state, "a new leader would see another plan");
        kept += run.kept;
    }
    assert!(kept > 100, "only {kept} promises were put to the test");
}
