//! Times passes over large queues, with fair share and limits on: `cargo bench --bench pass [small|large|unlike]`.

use std::time::{Duration, Instant};

use berth_proto::{self as pb, LimitKind, change::Kind, command::Action};
use berth_scheduler::{Estimates, Replay};
use berth_state::fixture::{ALICE, Ask, Bench, ROOT, ask, site};
use berth_state::{Job, Phase};
use fastrand::Rng;

const USERS: u32 = 500;
const CPUS_PER_NODE: u32 = 64;
const FINISHES: usize = 1000;

struct Case {
    name: &'static str,
    nodes: u32,
    pending: usize,
    /// Every job has a shape of its own, in place of one of a hundred.
    is_unlike: bool,
}

/// Most jobs take part of a node, and a few take up to 64 whole ones.
fn any_job(rng: &mut Rng, own_shape: Option<usize>) -> Ask {
    let shape = rng.u32(0..100).min(rng.u32(0..100));
    let job = match shape {
        0..80 => ask().cpus([1, 2, 4, 6, 8, 12, 16, 24, 32, 48][shape as usize % 10]),
        _ => ask()
            .nodes([1, 2, 2, 4, 8, 16, 32, 64][rng.usize(..8).min(shape as usize - 80)])
            .cpus(CPUS_PER_NODE),
    };
    let cpus = u64::from(job.0.spec.as_ref().unwrap().resources.as_ref().unwrap().cpus_per_task);
    let memory_mb = cpus * (2000 + 300 * u64::from(shape / 10 % 8)).min(4000)
        - own_shape.map_or(0, |number| number as u64 % 2000);
    let spare = own_shape.map_or(0, |number| number as u32 / 2000);
    job.memory_mb(memory_mb)
        .needs(|needs| needs.cpus_per_gpu = spare)
        .spec(|spec| spec.time_limit_s = 60 * rng.u32(10..4000))
}

fn manage(
    bench: &mut Bench,
    verb: pb::Verb,
    entity: pb::Entity,
    selection: pb::Selection,
    limits: Vec<pb::Limit>,
) {
    let edits = Some(pb::Edits { limits, ..Default::default() });
    let manage = pb::Manage {
        verb: verb.into(),
        entity: entity.into(),
        selection: Some(selection),
        edits,
        dry_run: false,
    };
    assert_eq!(bench.change(ROOT, Kind::Manage(Box::new(manage))), []);
}

/// 25 accounts of 20 users, each user limited in jobs and each account in CPUs.
fn cluster(nodes: u32) -> Bench {
    let mut site = site(nodes, CPUS_PER_NODE);
    site.nodes.iter_mut().for_each(|node| node.memory_mb = 256_000);
    let multifactor = pb::Multifactor {
        age: 1000,
        fair_share: 10_000,
        job_size: 500,
        max_age_s: 7 * 86_400,
        ..Default::default()
    };
    site.policy = Some(pb::SitePolicy {
        enforce_limits: true,
        period_s: 300,
        half_life_s: 7 * 86_400,
        multifactor: Some(multifactor),
        ..Default::default()
    });
    let mut bench = Bench::new(site);
    let limit = |kind: LimitKind, tres: &str, value: u32| {
        vec![pb::Limit { kind: kind.into(), tres: tres.into(), value: Some(value.into()) }]
    };
    for account in 0..25 {
        let selection = pb::Selection { accounts: vec![format!("a{account}")], ..Default::default() };
        let users =
            (0..USERS).filter(|user| user % 25 == account).map(|user| format!("u{}", ALICE + user)).collect();
        manage(
            &mut bench,
            pb::Verb::Add,
            pb::Entity::Account,
            selection.clone(),
            limit(LimitKind::GrpTres, "cpu", nodes * CPUS_PER_NODE / 12),
        );
        manage(
            &mut bench,
            pb::Verb::Add,
            pb::Entity::User,
            pb::Selection { users, ..selection },
            limit(LimitKind::MaxJobs, "", nodes / 25),
        );
    }
    bench
}

fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let began = Instant::now();
    let result = work();
    (ms(began.elapsed()), result)
}

fn quantile(mut times: Vec<f64>, part: f64) -> f64 {
    times.sort_by(f64::total_cmp);
    times[((times.len() - 1) as f64 * part) as usize]
}

fn measure(case: &Case) {
    let (mut rng, mut bench) = (Rng::with_seed(1), cluster(case.nodes));
    // Six jobs a node run, as on the site that this is modelled on.
    for _ in 0..6 * case.nodes {
        let job = ask().cpus(rng.u32(4..=17)).spec(|spec| spec.time_limit_s = 60 * rng.u32(600..4000));
        let id = bench.submit(ALICE + rng.u32(0..USERS), job.memory_mb(rng.u64(8..=40) * 1000));
        bench.start(id);
    }
    for number in 0..case.pending {
        bench.now = bench.now.plus_ms(3_600_000 / case.pending as u64);
        bench.submit(ALICE + rng.u32(0..USERS), any_job(&mut rng, case.is_unlike.then_some(number)));
    }
    bench.pass_s(300);
    let (state, now) = (bench.state.clone(), bench.now);
    drop(bench);
    let endless: fn(&Job) -> Option<u32> = |_| None;
    let mut live = Replay::new(state, now, endless);
    let (first, _) = timed(|| live.schedule().unwrap());
    let filled = live.started.len();

    let full_pass = |_| {
        let mut fresh = Replay::new(live.state().clone(), now, endless);
        timed(|| fresh.schedule().unwrap()).0
    };
    let full = quantile((0..5).map(full_pass).collect(), 0.5);
    let (_, estimates) = timed(|| Estimates::new(live.state(), now));
    let estimating = quantile((0..3).map(|_| timed(|| Estimates::new(live.state(), now)).0).collect(), 0.5);
    let state = live.state();
    let (pending, running) = (state.in_phase(Phase::Pending).count(), state.in_phase(Phase::Active).count());
    let estimated = state.in_phase(Phase::Pending).filter(|job| estimates.start_of(job).is_some()).count();
    println!(
        "{}: {} nodes, {running} running, {pending} pending in {} shapes",
        case.name,
        case.nodes,
        state.queues().iter().len()
    );
    println!("  first pass, starting {filled} jobs: {first:.2} ms");
    println!("  full pass: {full:.2} ms; with estimates for {estimated} jobs: {:.0} ms", full + estimating);

    let mut finishing: Vec<_> = state.in_phase(Phase::Active).cloned().collect();
    rng.shuffle(&mut finishing);
    live.started.clear();
    let replace = |job: &std::sync::Arc<Job>| {
        let finish = pb::Finish { node: job.shares[0].node, attempt: Some(job.attempt_id()), exit: None };
        live.apply(pb::Command { action: Some(Action::Finish(finish)), ..Default::default() });
        timed(|| live.schedule().unwrap()).0
    };
    let times: Vec<f64> =
        finishing.iter().take(if case.is_unlike { FINISHES / 10 } else { FINISHES }).map(replace).collect();
    let (median, p99) = (quantile(times.clone(), 0.5), quantile(times.clone(), 0.99));
    println!(
        "  after one job ends: median {median:.3} ms, 99th percentile {p99:.3} ms ({} ends, {} starts)",
        times.len(),
        live.started.len()
    );
}

fn main() {
    let named: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let cases = [
        Case { name: "small", nodes: 1000, pending: 40_000, is_unlike: false },
        Case { name: "large", nodes: 10_000, pending: 1_000_000, is_unlike: false },
        Case { name: "unlike", nodes: 1000, pending: 40_000, is_unlike: true },
    ];
    cases
        .iter()
        .filter(|case| named.is_empty() || named.iter().any(|name| name == case.name))
        .for_each(measure);
}
