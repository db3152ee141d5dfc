//! Suspension, warnings, mail and automatic drains, under simulated time.

use berth_proto::{self as pb, JobState, MailType, change::Kind, node_event};

use crate::fixture::{ALICE, Bench, ROOT, ask, job_ref, site};
use crate::{Event, NodeId};

#[test]
fn a_suspension_puts_off_the_warning_and_the_mail_which_each_come_once() {
    let mut bench = Bench::new(site(1, 2));
    let job = ask().spec(|spec| {
        spec.time_limit_s = 1000;
        spec.warning = Some(pb::Warning { signal: 10, before_s: 150, to_script: false });
        let types = [MailType::TimeLimit50, MailType::TimeLimit90].map(Into::into).into();
        spec.mail = Some(pb::Mail { types, to: String::new() }.into());
    });
    let id = bench.submit(ALICE, job);
    bench.start(id);
    let told = |bench: &Bench| {
        let mail = bench.events.iter().filter(|event| matches!(event, Event::Mail(..))).count();
        (mail, bench.job(id).control().map_or(0, |control| control.signals.len()))
    };
    let jobs = pb::JobRefs { jobs: vec![job_ref(id, &[])] };
    bench.pass_s(499);
    assert_eq!(bench.change(ROOT, Kind::Suspend(jobs.clone())), []);
    bench.pass_s(5000);
    assert_eq!((bench.job(id).state, told(&bench)), (JobState::Suspended, (0, 0)));
    assert_eq!(bench.change(ROOT, Kind::Resume(jobs)), []);
    for (seconds, expected) in [(1, (1, 0)), (349, (1, 0)), (1, (1, 1)), (50, (2, 1)), (99, (2, 1))] {
        bench.pass_s(seconds);
        assert_eq!(told(&bench), expected);
    }
}

#[test]
fn only_a_drain_that_a_nodes_word_began_is_ended_by_one() {
    let mut bench = Bench::new(site(1, 2));
    let hear = |bench: &mut Bench, fault: &str| {
        bench.node_event(0, node_event::Kind::Fault(fault.into()));
        bench.state.node(NodeId(0)).unwrap().drain.as_ref().map(|note| note.reason.clone())
    };
    assert_eq!(hear(&mut bench, "stuck").unwrap(), "stuck");
    assert_eq!(hear(&mut bench, ""), None);
    hear(&mut bench, "stuck");
    let drain = pb::UpdateNodes { nodes: vec!["n0".into()], reason: "mine".into(), ..Default::default() };
    bench.change(ROOT, Kind::UpdateNodes(drain));
    assert_eq!([hear(&mut bench, "sick"), hear(&mut bench, "")].map(Option::unwrap), ["mine", "mine"]);
}
