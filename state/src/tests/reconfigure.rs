//! A new configuration for a live state.

use berth_proto::{self as pb, Cause, change::Kind, command::Action};
use fastrand::Rng;

use crate::fixture::{ALICE, Bench, ROOT, ask, site};
use crate::{NodeId, State, as_configured};

/// The live site with other sizes, settings and partitions, and sometimes a node fewer or more.
pub fn any_site(rng: &mut Rng, state: &State) -> Kind {
    let other = site(rng.u32(2..5), [4, 4, 4, 2][rng.usize(..4)]);
    let mut new = pb::Site { nodes: other.nodes, ..as_configured(state.site().into()) };
    new.partitions.retain(|def| def.name != "spare");
    new.partitions.iter_mut().for_each(|def| def.nodes.clone_from(&other.partitions[0].nodes));
    if rng.bool() {
        let spare =
            pb::PartitionDef { name: "spare".into(), is_default: false, ..other.partitions[0].clone() };
        new.partitions.insert(0, spare);
    }
    let settings = new.settings.get_or_insert_default();
    (settings.kill_wait_s, settings.min_job_age_s) = (rng.u32(0..60), rng.u32(0..400));
    Kind::Reconfigure(new.into())
}

#[test]
fn what_agents_have_found_outlasts_a_new_configuration() {
    let mut first = site(2, 1);
    first.nodes[0].detect = Some(pb::Detect { cpus: true, memory: true, gpus: true });
    let mut bench = Bench::new(first.clone());
    let gpus = vec![pb::Gpu::default()];
    let found = pb::Inventory { cpus: 8, sockets: 1, cores: 4, memory_mb: 900, gpus, ..Default::default() };
    let nodes = (0..2).map(|node| pb::Registration { node, inventory: Some(found.clone()) }).collect();
    bench.decide(Action::Register(pb::Register { nodes }));
    let live = pb::Site::from(bench.state.site());
    assert_eq!((live.nodes[0].cpus, live.nodes[1].memory_mb), (8, 900));
    assert_eq!(as_configured(live.clone()).nodes, as_configured(first.clone()).nodes);

    first.nodes.reverse();
    assert_eq!(bench.change(ALICE, Kind::Reconfigure(first.clone().into())), [Cause::Denied]);
    assert_eq!(bench.change(ROOT, Kind::Reconfigure(first.clone().into())), []);
    assert_eq!(pb::Site::from(bench.state.site()), live);

    first.nodes[1].gres.push(pb::Gres { name: "fpga".into(), count: 1, ..Default::default() });
    assert_eq!(bench.change(ROOT, Kind::Reconfigure(first.into())), []);
    let kinds = bench.state.site().node(NodeId(0)).unwrap().gres.iter().map(|gres| &gres.name);
    assert_eq!(Vec::from_iter(kinds), ["gpu", "fpga"]);
}

#[test]
fn a_reserved_node_stays_and_a_removed_one_keeps_its_id() {
    let mut bench = Bench::new(site(3, 2));
    let shares = vec![pb::Share { node: 2, cpus: 2, ..Default::default() }];
    let (users, nodes) = (vec!["root".into()], vec!["n2".into()]);
    let reservation =
        pb::Reservation { name: "r".into(), end_ms: i64::MAX, users, nodes, shares, ..Default::default() };
    assert_eq!(
        bench.change(
            ROOT,
            Kind::Reserve(pb::Reserve { reservation: Some(reservation), ..Default::default() })
        ),
        []
    );
    let refusal = bench.state.try_site(&site(2, 2)).unwrap_err();
    assert!(refusal.detail.starts_with("node n2 would be removed, but r reserves it"));

    bench.change(ROOT, Kind::DeleteReservation("r".into()));
    let wide = bench.submit(ALICE, ask().nodes(3).array(1, 5, 0));
    assert_eq!(bench.state.try_site(&site(2, 2)), Ok(5));
    assert_eq!(bench.change(ROOT, Kind::Reconfigure(site(2, 2).into())), []);
    assert_eq!(bench.job(wide).hold, pb::Hold::Admin);
    let mut renamed = site(3, 2);
    (renamed.nodes[2].name, renamed.partitions[0].nodes[2]) = ("new".into(), "new".into());
    assert_eq!(bench.change(ROOT, Kind::Reconfigure(renamed.into())), []);
    let site = bench.state.site();
    assert_eq!(
        (site.node_id("new"), site.node_id("n2"), site.node_name(NodeId(2))),
        (Some(NodeId(3)), None, "n2")
    );
}

#[test]
fn an_arrays_tasks_still_share_their_specification_after_a_rebuild() {
    let mut bench = Bench::new(site(1, 4));
    let array = bench.submit(ALICE, ask().array(0, 9, 0));
    bench.start(array).and_then(|_| bench.start(array)).unwrap();
    let rebuilt = bench.state.rebuilt(Some).unwrap();
    let specs = Vec::from_iter(rebuilt.jobs().map(|job| std::sync::Arc::as_ptr(&job.spec)));
    assert_eq!(specs, [specs[0]; 3]);
}
