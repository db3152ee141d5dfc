//! Policy for the seeded sequences: a site that enforces it, and changes to it.

use berth_proto::{self as pb, LimitKind, PartitionField, change::Kind};
use fastrand::Rng;

use crate::fixture::limit;

pub fn with_policy(rng: &mut Rng, mut site: pb::Site) -> pb::Site {
    let weights =
        pb::Multifactor { age: 100, fair_share: 1000, qos: 500, max_age_s: 600, ..Default::default() };
    site.policy = rng.bool().then(|| pb::SitePolicy {
        enrolment: rng.i32(0..2),
        enforce_limits: true,
        safe: rng.bool(),
        multifactor: rng.bool().then_some(weights),
        period_s: 60,
        half_life_s: 600,
        ..Default::default()
    });
    site
}

pub fn any_policy_change(rng: &mut Rng) -> Kind {
    let mut one = |names: &[&str]| vec![names[rng.usize(..names.len())].to_owned()];
    let (parent, qos) = (one(&["root", "a", "b"]).pop(), one(&["normal", "q"]));
    let selection = pb::Selection {
        accounts: one(&["a", "b"]),
        users: one(&["u1001", "u1002"]),
        qos,
        ..Default::default()
    };
    if rng.u8(..8) == 0 {
        let billing = vec![pb::TresWeight { tres: "mem".into(), millionths: rng.i64(..2000), scale: 0 }];
        let policy = pb::PartitionPolicy { billing, qos: selection.qos[0].clone(), ..Default::default() };
        let values = pb::PartitionDef { name: "main".into(), policy: Some(policy), ..Default::default() };
        let fields = vec![PartitionField::Billing.into(), PartitionField::Qos.into()];
        return Kind::UpdatePartition(Box::new(pb::UpdatePartition { values: Some(values), fields }));
    }
    let (kind, tres, value) = [
        (LimitKind::MaxJobs, "", 2),
        (LimitKind::GrpTres, "cpu", 6),
        (LimitKind::GrpTresMins, "billing", 2000),
        (LimitKind::GrpTresRunMins, "cpu", 400),
        (LimitKind::MaxSubmit, "", 20),
    ][rng.usize(..5)];
    let edits = pb::Edits {
        limits: vec![pb::Limit { value: rng.bool().then_some(value), ..limit(kind, tres, 0) }],
        parent: parent.filter(|_| rng.bool()),
        usage_factor_millionths: Some(rng.u32(..3_000_000)),
        reset_usage: rng.u8(..6) == 0,
        ..Default::default()
    };
    let (verb, entity) = (rng.i32(0..5) / 2, rng.i32(0..5));
    let selection = if entity == 0 { pb::Selection { users: Vec::new(), ..selection } } else { selection };
    Kind::Manage(Box::new(pb::Manage {
        verb,
        entity,
        selection: Some(selection),
        edits: Some(edits),
        dry_run: false,
    }))
}
