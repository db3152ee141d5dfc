//! Nodes that differ only in how their cores are laid out.

use berth_proto::{self as pb, command::Action};

use crate::fixture::{ALICE, Bench, ROOT, ask, site};
use crate::{NodeId, Restore, State};

/// n0 has one socket of eight cores, and n1 two of four.
fn mixed() -> pb::Site {
    let mut site = site(2, 8);
    (site.nodes[1].sockets, site.nodes[1].cores_per_socket) = (2, 4);
    site
}

#[test]
fn a_job_gets_the_node_with_the_sockets_or_cores_that_it_asks_for() {
    for (sockets, cores, node) in [(2, 0, 1), (0, 8, 0)] {
        let mut bench = Bench::new(mixed());
        let ask =
            ask().cpus(8).needs(|needs| (needs.sockets_per_node, needs.cores_per_socket) = (sockets, cores));
        let [first, second] = [(); 2].map(|()| bench.submit(ALICE, ask.clone().memory_mb(1)));
        assert_eq!((bench.start(first), bench.start(second)), (Some(first), None));
        assert_eq!(bench.job(first).batch_host(), Some(NodeId(node)));
    }
}

#[test]
fn version_1_keeps_its_classes_until_it_is_raised() {
    let classes = |state: &State| {
        let mut restore = Restore::default();
        state.records().for_each(|record| restore.add(record).unwrap());
        assert_eq!(restore.finish().unwrap().site(), state.site());
        state.site().classes().count()
    };
    let mut bench = Bench::new(mixed());
    bench.state = State::default();
    bench.decide(Action::Configure(pb::Configure { site: Some(mixed()), creator_uid: ROOT }));
    (0..2).for_each(|node| bench.node_event(node, pb::node_event::Kind::Present("first".into())));
    let ask = ask().cpus(8).memory_mb(1).needs(|needs| needs.cores_per_socket = 8);
    let [first, second] = [(); 2].map(|()| bench.submit(ALICE, ask.clone()));
    assert_eq!(classes(&bench.state), 1);
    let mut old = bench.clone();
    assert_eq!((old.start(first), old.start(second)), (Some(first), Some(second)));

    bench.decide(Action::RaiseVersion(2));
    assert_eq!(classes(&bench.state), 2);
    assert_eq!((bench.start(first), bench.start(second)), (Some(first), None));
}
