//! On random clusters, every suggestion starts its job when followed, and every count adds up.

use berth_proto::{self as pb, change, memory::Kind};
use berth_slurm::values::{parse_memory, parse_time_limit};
use berth_state::fixture::{ALICE, Ask, BOB, ROOT, ask, job_ref, site};
use berth_state::{JobId, NodeId, Phase};
use fastrand::Rng;

use crate::live::{Lasting, Live};

fn random_ask(rng: &mut Rng) -> Ask {
    let mut ask = ask().cpus(rng.u32(1..=6)).minutes(rng.u32(5..300));
    ask = match rng.u32(0..6) {
        0 => ask.nodes(rng.u32(2..=4)),
        1 => ask.cpus(1).needs(|needs| needs.tasks = rng.u32(2..24)),
        2 => ask.needs(|needs| needs.exclusive = true),
        3 => ask.needs(|needs| needs.exclusive_user = true),
        _ => ask,
    };
    if rng.bool() { ask.memory_mb(rng.u64(500..8000)) } else { ask }
}

fn random_cluster(seed: u64) -> Live {
    let (mut rng, mut site) = (Rng::with_seed(seed), site(6, 8));
    let nodes = site.partitions[0].nodes.split_off(5);
    site.partitions.push(pb::PartitionDef {
        name: "side".into(),
        nodes,
        is_default: false,
        ..site.partitions[0].clone()
    });
    site.settings.as_mut().unwrap().firm_reservations = rng.u32(1..=2);
    let mut live = Live::new(site);
    if rng.bool() {
        let from = rng.u32(0..200);
        live.reserve((from, from + 100), |wanted| wanted.core_count = rng.u32(4..12));
    }
    if rng.u32(0..4) == 0 {
        live.change(
            ROOT,
            change::Kind::UpdateNodes(pb::UpdateNodes {
                nodes: vec!["n0".into()],
                reason: "fan".into(),
                ..Default::default()
            }),
        );
    }
    for _ in 0..rng.u32(6..12) {
        live.add_for(if rng.bool() { ALICE } else { BOB }, random_ask(&mut rng));
        live.wait_s(rng.u32(0..25));
    }
    live
}

/// Cancels the job, and submits it again with the option.
fn resubmit(live: &mut Live, id: JobId, option: &str) -> JobId {
    let (uid, old) = (live.job(id).owner.uid, ask().spec(|spec| *spec = live.job(id).spec.as_ref().into()));
    let new = match option.split_once('=').unwrap() {
        ("--time", time) => old.minutes(parse_time_limit(time).unwrap() / 60),
        ("--mem", size) => old.needs(|needs| {
            needs.memory = Some(pb::Memory { kind: parse_memory(size).ok().map(Kind::PerNodeMb) })
        }),
        ("--cpus-per-task", count) => old.cpus(count.parse().unwrap()),
        ("--ntasks", count) => old.needs(|needs| needs.tasks = count.parse().unwrap()),
        ("--nodes", count) => old.nodes(count.parse().unwrap()),
        ("--partition", name) => old.spec(|spec| spec.partitions = vec![name.into()]),
        other => panic!("{other:?}"),
    };
    live.cancel(uid, job_ref(id, &[]));
    live.schedule();
    live.add_for(uid, new)
}

fn update(live: &mut Live, id: JobId, setting: &str) -> JobId {
    let mut update = pb::UpdateJobs { jobs: vec![job_ref(id, &[])], ..Default::default() };
    match setting.split_once('=').unwrap() {
        ("TimeLimit", time) => update.time_limit_s = parse_time_limit(time).ok(),
        ("Partition", name) => update.partitions = vec![name.into()],
        other => panic!("{other:?}"),
    }
    let uid = live.job(id).owner.uid;
    assert_eq!(live.change(uid, change::Kind::UpdateJobs(update)), []);
    live.schedule();
    id
}

#[test]
fn suggestions_start_their_jobs_and_counts_add_up() {
    let mut followed = std::collections::BTreeSet::new();
    for seed in 0..60 {
        let live = random_cluster(seed);
        for id in live.state.in_phase(Phase::Pending).map(|job| job.id) {
            let why = live.why(id);
            assert_eq!(why.figures.nodes.iter().map(|each| each.count).sum::<u64>(), 5, "seed {seed}");
            assert_ne!(why.figures.waits_for, "priority", "seed {seed}: a job with room waits\n{}", why.text);
            for pb::Suggestion { option, update: setting } in &why.figures.suggestions {
                let ways = [(option, resubmit as fn(&mut Live, JobId, &str) -> JobId), (setting, update)];
                for (change, follow) in ways.into_iter().filter(|(change, _)| !change.is_empty()) {
                    let mut copy = live.clone();
                    let changed = follow(&mut copy, id, change);
                    assert!(copy.runs(changed), "seed {seed}: {change}\n{}", why.text);
                    followed.insert(change.split('=').next().unwrap().to_owned());
                }
            }
        }
        let (cpus, _) = live.free();
        let stranded: u64 = cpus.stranded.iter().map(|each| each.count).sum();
        assert_eq!(cpus.active + cpus.usable + stranded, 40, "seed {seed}");
        let dedicated = (0..5).map(|node| u64::from(live.state.node(NodeId(node)).unwrap().used.cpus));
        assert_eq!(cpus.dedicated, dedicated.sum::<u64>(), "seed {seed}");
    }
    assert_eq!(followed.len(), 8, "some kind of suggestion was never made: {followed:?}");
}

#[test]
fn what_is_offered_as_free_can_be_had() {
    for seed in 0..60 {
        let live = random_cluster(seed);
        for vacancy in live.free().1 {
            let largest = ask().cpus(vacancy.largest_cpus).memory_mb(vacancy.largest_memory_mb);
            let mut copy = live.clone();
            let job = copy.add_for(ROOT, largest.spec(|spec| spec.time_limit_s = vacancy.time_limit_s));
            assert!(copy.runs(job), "seed {seed}: {vacancy:?}");
        }
    }
}
