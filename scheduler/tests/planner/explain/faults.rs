//! Processors look free, a job waits, and the explanation says why in numbers.

use berth_proto::{self as pb, Entity, LimitKind, Verb, change::Kind};
use berth_state::fixture::{ALICE, Ask, BOB, ROOT, ask, job_ref, limit, site};
use berth_state::{JobId, NodeId, Time};

use super::pairs;
use crate::live::{Lasting, Live};

const DAY: u32 = 24 * 60;

fn on(node: u32, ask: Ask) -> Ask {
    ask.needs(|needs| needs.required_nodes = vec![format!("n{node}")])
}

fn whole(ask: Ask) -> Ask {
    ask.needs(|needs| needs.exclusive = true)
}

fn tasks(count: u32) -> Ask {
    ask().needs(|needs| needs.tasks = count)
}

fn in_qos(name: &str, ask: Ask) -> Ask {
    ask.spec(|spec| spec.qos = name.into())
}

/// With a QOS `high`, and limits enforced.
fn with_qos(mut site: pb::Site, edits: pb::Edits) -> Live {
    let policy = site.policy.get_or_insert_default();
    policy.enforce_limits = true;
    policy.multifactor = Some(pb::Multifactor { qos: 1000, ..Default::default() });
    let mut live = Live::new(site);
    let (selection, priority) = (
        pb::Selection { qos: vec!["high".into()], ..Default::default() },
        Some(pb::Clearable { value: Some(100) }),
    );
    assert_eq!(live.manage(ROOT, Verb::Add, Entity::Qos, selection, pb::Edits { priority, ..edits }), []);
    live
}

/// 77 of 88 processors are busy, 7 on each of 11 nodes, and 20 jobs wait.
fn eleven_idle(busy: Ask) -> (Live, Vec<JobId>) {
    let mut live = with_qos(site(11, 8), pb::Edits::default());
    let running = (0..11).map(|node| live.add(on(node, busy.clone().cpus(7).minutes(60 + node)))).collect();
    for _ in 0..20 {
        live.add(ask().cpus(8).minutes(120));
    }
    (live, running)
}

#[test]
fn an_urgent_job_takes_an_idle_cpu_ahead_of_older_jobs() {
    let (mut live, _) = eleven_idle(ask());
    let (cpus, _) = live.free();
    assert_eq!((cpus.active, cpus.usable, pairs(&cpus.stranded)), (77, 10, vec![("planned", 1)]));
    let urgent = live.add_for(BOB, in_qos("high", ask().minutes(600)));
    live.why(urgent).says("is running on");
}

#[test]
fn idle_cpus_without_memory_are_stranded() {
    let (mut live, running) = eleven_idle(ask().memory_mb(7500));
    let urgent = live.add_for(BOB, in_qos("high", ask().memory_mb(4096).minutes(30)));
    let why = live.why(urgent);
    why.waits_for("memory", &[("memory", 11)]).is_blocked_by(&running[..1]);
    assert_eq!(
        why.text,
        "Job 32 waits for memory. It needs 1 CPU and 4 GB on one node in partition main, for 30 min.\n\
         11 nodes have 11 idle CPUs, but none has more than 500 MB of memory free.\n\
         It will start by 09:01 (in 1 h) on n0, when job 1 ends. That time is firm.\n\
         With --mem=500M it would start now."
    );
    let (cpus, _) = live.free();
    assert_eq!((cpus.usable, pairs(&cpus.stranded)), (0, vec![("memory", 11)]));
    let node = live.explain(|explainer| explainer.node(NodeId(3))).lines.join("\n");
    assert!(node.contains("1 CPU is stranded: 500 MB of the node's 7.8 GB of memory is free"), "{node}");
    assert!(node.contains("20 short of CPUs here\n   1 short of memory here"), "{node}");
}

#[test]
fn idle_cpus_of_dedicated_nodes_are_stranded() {
    let (mut live, _) = eleven_idle(whole(ask()));
    let urgent = live.add_for(BOB, in_qos("high", ask()));
    live.why(urgent)
        .waits_for("exclusive", &[("exclusive", 11)])
        .says("11 nodes are dedicated to jobs 1, 2, 3 and 8 more");
    let (cpus, vacancies) = live.free();
    assert_eq!((cpus.dedicated, cpus.active, pairs(&cpus.stranded)), (88, 77, vec![("exclusive", 11)]));
    assert_eq!(vacancies, []);
}

#[test]
fn idle_cpus_that_a_wide_job_is_promised_are_stranded_but_for_short_jobs() {
    let mut live = Live::new(site(11, 8));
    for node in 0..11 {
        live.add(on(node, ask().cpus(7).minutes(60)));
    }
    let wide = live.add(tasks(88));
    let small = live.add_for(BOB, ask().minutes(120));
    let why = live.why(small);
    why.waits_for("planned", &[("planned", 11)])
        .says("kept for job 12 from 09:00")
        .says("With --time=0:59:00");
    assert!(why.figures.blocked_by.contains(&wide.0) && !why.figures.firm);
    let (cpus, vacancies) = live.free();
    assert_eq!((cpus.usable, pairs(&cpus.stranded)), (0, vec![("planned", 11)]));
    assert_eq!(Vec::from_iter(vacancies.iter().map(|each| (each.cpus, each.time_limit_s))), [(11, 3600)]);
}

#[test]
fn nodes_with_memory_and_no_cpu_never_look_idle() {
    let mut machines = site(5, 16);
    machines.nodes.iter_mut().for_each(|node| node.memory_mb = 160 << 10);
    let mut live = Live::new(machines);
    let busy = |node| on(node, ask().cpus(16).memory_mb(u64::from(13 + 2 * node) << 10).minutes(90 - node));
    let running: Vec<_> = (0..5).map(|node| live.add(busy(node))).collect();
    let waiting: Vec<_> = (0..14).map(|_| live.add(ask().memory_mb(2000))).collect();
    for &job in &waiting {
        let why = live.why(job);
        why.waits_for("cpu", &[("cpu", 5)]).says("5 nodes have no free CPU").says("on n4, when job 5 ends");
        assert_eq!(why.is_blocked_by(&running[4..]).figures.firm, job == waiting[0]);
        assert_eq!(Time(why.figures.expected_start_ms.unwrap()).ms_since(live.now) / 60_000, 86);
    }
    let (cpus, vacancies) = live.free();
    assert_eq!((cpus.active, cpus.usable, vacancies.len()), (80, 0, 0));
}

#[test]
fn a_wide_job_has_a_firm_start_months_ahead_that_small_jobs_never_move() {
    let mut live = Live::new(site(314, 12));
    for node in 0..297 {
        live.add(whole(tasks(if node < 30 { 11 } else { 10 }).nodes(1).minutes((60 + node / 10) * DAY)));
    }
    let (cpus, _) = live.free();
    assert_eq!((cpus.dedicated, cpus.active, cpus.usable), (3564, 3000, 204));
    assert_eq!(pairs(&cpus.stranded), [("exclusive", 564)]);

    let wide = live.add_for(BOB, whole(tasks(1501).minutes(DAY)));
    let why = live.why(wide);
    why.waits_for("exclusive", &[("exclusive", 297), ("fits", 17)])
        .says("126 or more whole nodes")
        .says("(in 70 days)");
    for round in 0..30 {
        live.add(ask().cpus(12).minutes((5 + 4 * round) * DAY));
        live.wait_s(3600);
        let later = live.why(wide).figures;
        assert_eq!((later.firm, later.expected_start_ms), (true, why.figures.expected_start_ms));
    }
    let refusal = live.reserve((0, DAY), |wanted| wanted.core_count = 1501).unwrap();
    let from = u32::try_from(Time(refusal.time_ms.unwrap()).ms_since(live.now).div_ceil(60_000)).unwrap();
    assert_eq!(live.reserve((from, from + DAY), |wanted| wanted.core_count = 1501), None);
}

#[test]
fn four_waits_beside_idle_cpus_have_four_causes_and_each_ends_with_its_cause() {
    let one_job = pb::Edits { limits: vec![limit(LimitKind::MaxJobs, "", 1)], ..Default::default() };
    let cases = [
        (vec![ask().memory_mb(8000)], "memory", "Node n0 has 7 idle CPUs, but only 0 MB of memory free"),
        (vec![whole(ask())], "exclusive", "Node n0 is dedicated to job 1"),
        (vec![in_qos("high", ask())], "limit", "is 1, with 1 used, and the job needs 1"),
        (vec![ask(), in_qos("high", ask().cpus(8))], "planned", "kept for job 2"),
    ];
    for (before, cause, words) in cases {
        let mut live =
            with_qos(site(1, 8), if cause == "limit" { one_job.clone() } else { pb::Edits::default() });
        let culprit = before.into_iter().map(|ask| live.add(ask)).last().unwrap();
        let job = live.add(in_qos("high", ask().minutes(120)));
        let why = live.why(job);
        why.waits_for(cause, &[(if cause == "limit" { "fits" } else { cause }, 1)]).says(words);
        assert!(why.figures.blocked_by.contains(&culprit.0), "{}", why.text);
        live.cancel(ALICE, job_ref(culprit, &[]));
        if live.job(culprit).start.is_some() {
            live.finish(culprit, 0);
        }
        live.schedule();
        assert!(live.runs(job), "{cause}");
    }
}

#[test]
fn a_named_node_that_is_busy_drained_or_due_for_maintenance_gives_three_reasons() {
    let mut live = Live::new(site(4, 8));
    live.add(on(1, ask().cpus(8)));
    let drain =
        pb::UpdateNodes { nodes: vec!["n2".into()], reason: "fan\x1b[2J".into(), ..Default::default() };
    live.change(ROOT, Kind::UpdateNodes(drain));
    let maintenance =
        |wanted: &mut pb::Reservation| (wanted.nodes, wanted.maintenance) = (vec!["n3".into()], true);
    assert_eq!(live.reserve((120, 240), maintenance), None);

    let [busy, drained, due] =
        [1, 2, 3].map(|node| live.add(on(node, ask().minutes(180)))).map(|job| live.why(job));
    busy.waits_for("cpu", &[("unavailable", 1), ("unsuitable", 2), ("cpu", 1)])
        .says("Node n1 has no free CPU");
    drained.says("Node n2 is drained since 08:00 (fan\\u{1b}[2J)").says("no start time");
    due.says("waits for maintenance to be over").says("With --time=1:59:00 it would start now");
    assert_eq!(
        [busy, drained, due].map(|why| why.figures.reason),
        ["Resources", "ReqNodeNotAvail, UnavailableNodes:n2", "ReqNodeNotAvail, Reserved for maintenance"]
    );
    let [too_long, longest] = [120, 119].map(|minutes| live.add(on(3, ask().minutes(minutes))));
    assert_eq!((live.runs(too_long), live.runs(longest)), (false, true));
}

#[test]
fn an_urgent_job_preempts_one_victim_or_none_if_a_limit_blocks_it() {
    let mut site = site(4, 8);
    let (preempt_type, preempt_mode) = (pb::PreemptType::Qos.into(), pb::PreemptMode::Requeue.into());
    site.policy = Some(pb::SitePolicy { preempt_type, preempt_mode, ..Default::default() });
    let preempts = Some(pb::NameChanges { add: vec!["normal".into()], ..Default::default() });
    let mut live = with_qos(
        site,
        pb::Edits { preempts, limits: vec![limit(LimitKind::MaxJobs, "", 1)], ..Default::default() },
    );
    for _ in 0..40 {
        live.add(ask());
    }
    let victims = |live: &Live| {
        Vec::from_iter(live.state.jobs().filter(|job| job.eviction.is_some()).map(|job| job.id))
    };

    let urgent = live.add_for(BOB, in_qos("high", ask()));
    let [victim] = victims(&live)[..] else { panic!("{:?}", victims(&live)) };
    live.why(urgent)
        .waits_for("preemption", &[("cpu", 4)])
        .says(&format!("It preempts job {victim}, which is being stopped"));
    live.why(victim).says(&format!("was preempted by job {urgent}"));
    live.end(victim);
    assert!(live.runs(urgent));
    live.why(victim).says("requeued 1 time");

    let second = live.add_for(BOB, in_qos("high", ask()));
    live.why(second).waits_for("limit", &[("cpu", 4)]).is_blocked_by(&[urgent]);
    assert_eq!(victims(&live), []);
}

#[test]
fn fair_share_orders_jobs_and_never_idles_a_machine() {
    let mut site = site(4, 8);
    let multifactor = Some(pb::Multifactor { fair_share: 10_000, ..Default::default() });
    let enrolment = pb::Enrolment::WhereDefined.into();
    site.policy = Some(pb::SitePolicy { multifactor, enrolment, period_s: 60, ..Default::default() });
    let mut live = Live::new(site);
    let everything = || tasks(32).minutes(40 * DAY);
    let month = live.add(everything());
    live.wait_s(30 * DAY * 60);
    live.end(month);
    let again = live.add(everything());
    assert!(live.runs(again));

    live.add_for(BOB, everything());
    let (hers, his) = (live.add(everything()), live.add_for(BOB, everything()));
    live.wait_s(120);
    live.why(his).says("1 waiting job is ahead of it");
    live.why(hers).says("2 waiting jobs are ahead of it");
}
