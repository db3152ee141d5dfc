//! Where jobs go, and what they get there.

use berth_proto::{self as pb, Cause, Per};
use berth_state::fixture::{ALICE, Ask, BOB, ask, site};

use crate::live::Live;

fn gpus(ask: Ask, kind: &str, count: u32, per: Per) -> Ask {
    ask.needs(|needs| {
        needs.gres.push(pb::GresRequest { name: "gpu".into(), r#type: kind.into(), count, per: per.into() })
    })
}

/// Two sockets of four CPUs, each with two GPUs of a type of its own.
fn gpu_site(nodes: u32) -> pb::Site {
    let mut site = site(nodes, 8);
    for node in &mut site.nodes {
        let gres = |kind: &str, socket| pb::Gres {
            name: "gpu".into(),
            r#type: kind.into(),
            count: 2,
            sockets: vec![socket],
            files: Vec::new(),
        };
        (node.sockets, node.cores_per_socket, node.gres) = (2, 4, vec![gres("old", 0), gres("new", 1)]);
    }
    site
}

#[test]
fn small_jobs_pack_and_tasks_stay_together_where_they_can() {
    let mut live = Live::new(site(3, 4));
    let ids = [
        ask().cpus(3),
        ask().cpus(2),
        ask(),
        ask().needs(|needs| needs.tasks = 3),
        ask().needs(|needs| needs.tasks = 3),
    ]
    .map(|job| live.add(job));
    let expected: [&[_]; 5] =
        [&[(0, 3, 1)], &[(1, 2, 1)], &[(0, 1, 1)], &[(2, 3, 3)], &[(1, 2, 2), (2, 1, 1)]];
    assert_eq!(ids.map(|id| live.layout(id)), expected);
}

#[test]
fn lighter_nodes_go_first_and_a_range_takes_what_is_free() {
    let mut site = site(4, 2);
    site.nodes[0].weight = 9;
    let mut live = Live::new(site);
    let first = live.add(ask().cpus(2));
    let range = live.add(ask().nodes(2).needs(|needs| needs.max_nodes = 4));
    assert_eq!(
        (live.layout(first), live.layout(range)),
        (vec![(1, 2, 1)], vec![(0, 1, 1), (2, 1, 1), (3, 1, 1)])
    );
}

#[test]
fn no_core_is_split_between_jobs() {
    let mut site = site(1, 8);
    (site.nodes[0].cores_per_socket, site.nodes[0].threads_per_core) = (4, 2);
    site.settings.as_mut().unwrap().whole_cores = true;
    let mut live = Live::new(site);
    let ids = [ask(), ask().cpus(2).needs(|needs| needs.threads_per_core = 1), ask().cpus(3)]
        .map(|job| live.add(job));
    let masks = ids.map(|id| live.job(id).shares.first().map(|share| share.cpu_mask.clone()));
    assert_eq!(masks, [Some(vec![0b11]), Some(vec![0b11_1100]), None]);
}

#[test]
fn gpus_are_typed_counted_and_near_their_cpus() {
    let mut live = Live::new(gpu_site(2));
    let typed = live.add(gpus(ask().cpus(2), "new", 1, Per::Node));
    let share = &live.job(typed).shares[0];
    assert_eq!((share.gpu_mask, &share.cpu_mask), (0b0100, &vec![0b11_0000]));

    let in_all = live.add(gpus(ask(), "", 6, Per::Job).needs(|needs| needs.cpus_per_gpu = 2));
    let taken: Vec<_> =
        live.job(in_all).shares.iter().map(|share| (share.gpu_mask.count_ones(), share.cpus)).collect();
    assert_eq!(taken, [(3, 6), (3, 6)]);
    let per_task = live.add(gpus(ask().needs(|needs| needs.tasks = 2), "", 1, Per::Task));
    assert!(!live.runs(per_task));
    live.end(typed);
    assert_eq!(live.layout(per_task), [(0, 1, 1), (1, 1, 1)]);

    let refusal = |live: &mut Live, job| live.try_submit(ALICE, job).unwrap_err().cause();
    assert_eq!(refusal(&mut live, gpus(ask(), "other", 1, Per::Node)), Cause::InvalidGres);
    assert_eq!(refusal(&mut live, gpus(ask(), "new", 3, Per::Node)), Cause::NoSuchResources);
}

#[test]
fn one_node_may_be_taken_for_its_cpus_and_another_for_its_gpus() {
    let mut live = Live::new(gpu_site(3));
    let on = |node: &str, ask: Ask| ask.needs(|needs| needs.required_nodes = vec![node.into()]);
    for job in [on("n0", ask().cpus(6)), on("n1", ask().cpus(6)), on("n2", gpus(ask(), "", 3, Per::Node))] {
        live.add(job);
    }
    let id = live.add(gpus(ask().nodes(2).needs(|needs| needs.tasks = 9), "", 2, Per::Job));
    assert_eq!(live.layout(id), [(0, 2, 2), (2, 7, 7)]);
}

#[test]
fn features_in_brackets_hold_for_all_nodes_alike() {
    let mut site = site(4, 1);
    site.nodes
        .iter_mut()
        .zip(["a", "b", "c", "b"])
        .for_each(|(node, rack)| node.features = vec![rack.into()]);
    let mut live = Live::new(site);
    let with = |features: &str| ask().nodes(2).needs(|needs| needs.features = features.into());
    let ids = [live.add(with("[a|b]")), live.add(with("a|c"))];
    assert_eq!(ids.map(|id| live.layout(id)), [[(1, 1, 1), (3, 1, 1)], [(0, 1, 1), (2, 1, 1)]]);
    assert_eq!(live.try_submit(ALICE, with("a&d")).unwrap_err().cause(), Cause::InvalidFeature);
}

#[test]
fn a_node_kept_for_one_user_takes_that_users_jobs_and_no_others() {
    let mut live = Live::new(site(1, 4));
    let first =
        live.add(ask().needs(|needs| needs.exclusive_user = true).spec(|spec| spec.time_limit_s = 7200));
    let ids = [live.add_for(BOB, ask()), live.add_for(BOB, ask()), live.add(ask())];
    assert_eq!(ids.map(|id| live.runs(id)), [false, false, true]);
    live.end(first);
    assert_eq!(ids.map(|id| live.runs(id)), [true; 3]);
}

#[test]
fn a_job_in_several_partitions_runs_in_whichever_has_room() {
    let mut site = site(2, 1);
    site.partitions.push(pb::PartitionDef {
        name: "other".into(),
        nodes: vec!["n1".into()],
        is_default: false,
        ..site.partitions[0].clone()
    });
    site.partitions[0].nodes.pop();
    let mut live = Live::new(site);
    let ids =
        [(); 3].map(|()| live.add(ask().spec(|spec| spec.partitions = vec!["main".into(), "other".into()])));
    live.end(ids[1]);
    assert_eq!(ids.map(|id| live.job(id).partitions().join(",")), ["main", "other", "other"]);
}
