//! What is said of jobs that wait for something other than room, that run, and that have ended.

use berth_proto::{self as pb, DependencyKind, command::Action, node_event};
use berth_state::fixture::{ALICE, BOB, ask, job_ref, site};

use crate::live::{Lasting, Live};

#[test]
fn holds_dependencies_and_begin_times_are_named() {
    let mut live = Live::new(site(2, 8));
    let first = live.add(ask());
    let after = live.add(ask().after(DependencyKind::AfterOk, first));
    let why = live.why(after);
    why.waits_for("dependency", &[("fits", 2)])
        .says("waits for job 1 (running) to succeed")
        .is_blocked_by(&[first]);
    assert!(why.figures.expected_start_ms.is_some() && !why.figures.firm);
    live.finish(first, 3);
    live.why(first).says("failed: its script exited with 3");
    live.why(after).says("can never start: it needed job 1 (failed) to succeed");

    let mut held = ask();
    held.0.hold = true;
    let held = live.add(held);
    assert_eq!(live.why(held).says("scontrol release 3").figures.expected_start_ms, None);
    let begin = live.now.plus_s(86_400);
    let later = live.add(ask().spec(|spec| spec.begin_ms = begin.0));
    assert_eq!(
        live.why(later).says("before Sat 16 Jan 08:00 (in 1 day)").figures.expected_start_ms,
        Some(begin.0)
    );
    live.cancel(ALICE, job_ref(later, &[]));
    live.why(later).says("cancelled by its owner").says("never started");
}

#[test]
fn an_array_is_summed_up_and_each_task_has_its_own_story() {
    let mut live = Live::new(site(2, 8));
    let array = live.add(ask().array(1, 100, 2));
    let task = |live: &Live, index| live.why_named(job_ref(array, &[(index, index)]));
    let why = live.why(array);
    why.says("Array 1 has 100 tasks: 98 waiting and 2 running")
        .says("2 tasks at once, and jobs 1_1 and 1_2 are running");
    assert_eq!(why.figures.reason, "JobArrayTaskLimit");
    task(&live, 2).says("Job 1_2 is running");
    assert_eq!(task(&live, 50).says("Job 1_50 waits").says("1_3 is next").figures.expected_start_ms, None);
}

#[test]
fn licences_gpus_and_other_partitions_are_accounted_for() {
    let mut site = site(3, 8);
    site.licenses = vec![pb::License { name: "matlab".into(), count: 3 }];
    site.nodes[0].gres = vec![pb::Gres { name: "gpu".into(), count: 2, ..Default::default() }];
    let spare = pb::PartitionDef {
        name: "spare".into(),
        nodes: vec!["n2".into()],
        is_default: false,
        ..site.partitions[0].clone()
    };
    site.partitions[0].nodes.pop();
    site.partitions.push(spare);
    let mut live = Live::new(site);

    let licensed =
        || ask().needs(|needs| needs.licenses = vec![pb::License { name: "matlab".into(), count: 2 }]);
    let (user, waiter) = (live.add(licensed()), live.add(licensed()));
    live.why(waiter)
        .waits_for("license", &[("fits", 2)])
        .says("2 wanted, 1 of 3 free")
        .is_blocked_by(&[user]);
    let gpus = || {
        ask().needs(|needs| {
            needs.gres = vec![pb::GresRequest { name: "gpu".into(), count: 2, ..Default::default() }]
        })
    };
    let (user, waiter) = (live.add(gpus()), live.add(gpus()));
    assert!(
        live.why(waiter)
            .waits_for("gpu", &[("unsuitable", 1), ("gpu", 1)])
            .figures
            .blocked_by
            .contains(&user.0)
    );
    live.add(ask().cpus(7));
    let large = live.add(ask().cpus(8));
    live.why(large)
        .says("With --partition=spare it would start now: scontrol update JobId=6 Partition=spare");
}

#[test]
fn a_firm_start_that_moves_says_why() {
    let mut live = Live::new(site(2, 8));
    let [_, _, waiter] =
        [60, 120, 60].map(|minutes| live.add(ask().cpus(8).minutes(minutes).spec(|spec| spec.nice = 5)));
    live.node_event(0, node_event::Kind::Silent(true));
    live.schedule();
    live.why(waiter)
        .says("by 10:01")
        .says("Its firm start moved later at 08:00, because n0 stopped responding");
    live.add_for(BOB, ask().cpus(8));
    live.why(waiter).says("It lost its firm start at 08:00, because job 4 went first");
}

#[test]
fn a_job_that_could_not_be_run_says_what_stopped_it() {
    let mut live = Live::new(site(1, 8));
    let exits = [
        (
            pb::Exit { failure: "cannot open /x/out:\nNo such file".into(), ..Default::default() },
            "/x/out:\\nNo such file",
        ),
        (pb::Exit { timed_out: true, ..Default::default() }, "reached its time limit of 1 h"),
        (pb::Exit { signal: 11, ..Default::default() }, "killed by signal 11"),
    ];
    for (exit, words) in exits {
        let job = live.add(ask());
        let attempt = Some(live.job(job).attempt_id());
        live.decide(Action::Finish(pb::Finish { node: 0, attempt, exit: Some(exit) }));
        live.why(job).says(words);
    }
}

#[test]
fn the_plan_fits_its_width_at_any_size() {
    let draw = |live: &Live, width| live.explain(|explainer| explainer.chart(None, 0, width)).lines;
    let mut live = Live::new(site(4, 8));
    live.add(ask().cpus(8).nodes(2).minutes(59));
    live.add(ask().cpus(2).minutes(30));
    live.add(ask().cpus(8).nodes(4).minutes(30));
    live.add(ask().cpus(8).minutes(120));
    let lines = draw(&live, 46);
    assert_eq!(lines[3], " n0   #1##################=3========~4~~~~~~~~", "{}", lines.join("\n"));

    let mut live = Live::new(site(4000, 8));
    live.add(ask().cpus(8).nodes(3000));
    live.add(ask().cpus(8).nodes(2000));
    let lines = draw(&live, 80);
    assert!(lines.len() < 40 && lines.iter().all(|line| line.len() <= 80), "{}", lines.join("\n"));
}
