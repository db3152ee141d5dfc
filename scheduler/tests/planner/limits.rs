//! Where the plan meets limits and QOS.

use berth_proto::{self as pb, LimitKind};
use berth_state::Reason;
use berth_state::fixture::{Ask, ask, site};

use crate::live::{Lasting, Live};

fn limited_site(nodes: u32, cpus: u32) -> pb::Site {
    let policy = pb::SitePolicy {
        enforce_limits: true,
        preempt_type: pb::PreemptType::Qos.into(),
        preempt_mode: pb::PreemptMode::Requeue.into(),
        ..Default::default()
    };
    pb::Site { policy: Some(policy), ..site(nodes, cpus) }
}

#[test]
fn a_minimum_time_does_not_get_round_the_partitions_limit() {
    let mut site = limited_site(1, 1);
    site.partitions[0].max_time_s = 1800;
    let mut live = Live::new(site);
    let id = live.add(ask().minutes(u32::MAX).spec(|spec| spec.time_min_s = 60));
    assert_eq!((live.runs(id), live.job(id).spec.time_limit_s), (true, 1800));
}

#[test]
fn tasks_spread_no_further_than_a_node_limit_allows() {
    let mut live = Live::new(limited_site(4, 4));
    live.add(ask().nodes(2).cpus(3));
    live.limit(LimitKind::MaxTres, "node", 2);
    let [eight, twelve] = [8, 12].map(|tasks| live.add(ask().needs(|needs| needs.tasks = tasks)));
    assert_eq!(live.layout(eight), [(2, 4, 4), (3, 4, 4)]);
    assert_eq!(live.state.plain_reason(live.job(twelve)), Some(Reason::Limit("QOSMaxNodePerJobLimit")));
}

#[test]
fn a_reservation_counts_against_limits_until_a_higher_class_needs_them() {
    let mut live = Live::new(limited_site(2, 1));
    live.limit(LimitKind::MaxJobs, "", 2);
    let on_first =
        |nice| ask().needs(|needs| needs.required_nodes = vec!["n0".into()]).spec(|spec| spec.nice = nice);
    live.add(on_first(0));
    let waiting = live.add(on_first(5));
    let peer = live.add(ask().spec(|spec| spec.nice = 5));
    assert!(live.firm_in(waiting).is_some() && !live.runs(peer));
    let higher = live.add(ask());
    assert!(live.runs(higher) && live.firm_in(waiting).is_none());
}

#[test]
fn a_reservation_counts_against_a_limit_on_running_minutes() {
    let mut live = Live::new(limited_site(1, 4));
    live.limit(LimitKind::GrpTresRunMins, "cpu", 1000);
    let first = live.add(ask().minutes(10));
    let wide = live.add(ask().cpus(4).minutes(240));
    let [over, within] = [ask().cpus(3).minutes(10 + 1), ask().cpus(2).minutes(10)].map(|job| live.add(job));
    let too_many = live.add(ask().minutes(10).cpus(1).array(0, 1, 0));
    assert_eq!([over, within, too_many].map(|id| live.runs(id)), [false, true, false]);
    assert_eq!(live.firm_in(wide), Some(10));
    live.end(first);
    assert_eq!(live.firm_in(wide), Some(10));
}

#[test]
fn a_victim_of_a_higher_class_does_not_take_its_place_back() {
    let mut live = Live::new(limited_site(1, 2));
    let preempting = |name: &str| pb::Edits {
        preempts: Some(pb::NameChanges { add: vec![name.into()], ..Default::default() }),
        ..Default::default()
    };
    live.set_qos("other", pb::Edits::default());
    live.set_qos("weak", preempting("other"));
    live.set_qos("strong", preempting("normal"));
    let under = |qos: &str| -> Ask { ask().cpus(2).spec(|spec| (spec.qos, spec.nice) = (qos.into(), 10)) };
    let victims = [live.add(ask()), live.add(ask())];
    // Jobs of the same shape and class that find no victim do not speak for this one.
    live.submit(berth_state::fixture::ALICE, under("weak"));
    live.submit(berth_state::fixture::ALICE, under("weak"));
    let strong = live.add(under("strong").minutes(10));
    live.end(victims[0]);
    assert!(!live.runs(victims[0]));
    live.end(victims[1]);
    assert!(live.runs(strong));
}
