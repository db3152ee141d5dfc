//! Limits and their precedence, usage, rights and preemption.

use berth_proto::{self as pb, Cause, Entity, JobState, LimitKind, QosFlag, Verb, change::Kind};

use crate::fixture::{ALICE, Ask, BOB, Bench, ROOT, ask, job_ref, limit, site};
use crate::{JobId, PartitionId, Preemption, Tres};

fn names(list: &str) -> Vec<String> {
    list.split_terminator(',').map(Into::into).collect()
}

fn pick(accounts: &str, users: &str, qos: &str) -> pb::Selection {
    pb::Selection { accounts: names(accounts), users: names(users), qos: names(qos), ..Default::default() }
}

fn limits(limits: &[pb::Limit]) -> pb::Edits {
    pb::Edits { limits: limits.into(), ..Default::default() }
}

fn adding(list: &str) -> Option<pb::NameChanges> {
    Some(pb::NameChanges { add: names(list), ..Default::default() })
}

/// Alice and Bob in `lab` beneath `dept`. All may use the QOS `fast`, and the partition has the QOS `part`.
fn lab(change: impl FnOnce(&mut pb::Site)) -> Bench {
    let mut site = site(4, 8);
    site.policy = Some(pb::SitePolicy {
        enrolment: pb::Enrolment::WhereDefined.into(),
        enforce_limits: true,
        enforce_qos: true,
        period_s: 60,
        ..Default::default()
    });
    site.partitions[0].policy = Some(pb::PartitionPolicy { qos: "part".into(), ..Default::default() });
    change(&mut site);
    let mut bench = Bench::new(site);
    let beneath = pb::Edits { parent: Some("dept".into()), qos: adding("fast"), ..Default::default() };
    for (entity, selection, edits) in [
        (Entity::Qos, pick("", "", "fast,part"), limits(&[])),
        (Entity::Account, pick("dept,other", "", ""), limits(&[])),
        (Entity::Account, pick("lab", "", ""), beneath),
        (Entity::User, pick("lab", "u1001,u1002", ""), limits(&[])),
    ] {
        assert_eq!(bench.manage(ROOT, Verb::Add, entity, selection, edits), []);
    }
    bench
}

fn policy(site: &mut pb::Site) -> &mut pb::SitePolicy {
    site.policy.as_mut().unwrap()
}

#[track_caller]
fn set(bench: &mut Bench, entity: Entity, name: &str, edits: pb::Edits) {
    let selection = if entity == Entity::User { pick("", name, "") } else { pick(name, "", name) };
    assert_eq!(bench.manage(ROOT, Verb::Modify, entity, selection, edits), []);
}

/// Submits a job and starts it, or returns the word for why it waits.
fn run(bench: &mut Bench, uid: u32, ask: Ask) -> Result<JobId, &'static str> {
    let id = bench.submit(uid, ask);
    bench.start(id).ok_or_else(|| bench.state.plain_reason(bench.job(id)).unwrap().as_str())
}

fn fast() -> Ask {
    ask().spec(|spec| spec.qos = "fast".into())
}

fn usage_s(bench: &Bench, account: &str, user: &str) -> u64 {
    let shares = bench.state.policy().shares(bench.state.site(), bench.now);
    shares.iter().find(|view| view.def.account == account && view.def.user == user).unwrap().usage / 1000
}

#[test]
fn a_group_limit_counts_all_beneath_and_a_max_limit_is_handed_down() {
    let mut bench = lab(|_| ());
    set(
        &mut bench,
        Entity::Account,
        "dept",
        limits(&[limit(LimitKind::GrpTres, "cpu", 6), limit(LimitKind::MaxJobs, "", 1)]),
    );
    set(&mut bench, Entity::User, "u1002", limits(&[limit(LimitKind::MaxJobs, "", 5)]));
    let first = run(&mut bench, ALICE, ask().cpus(2)).unwrap();
    assert_eq!(run(&mut bench, ALICE, ask()), Err("AssocMaxJobsLimit"));
    let others = [run(&mut bench, BOB, ask()).unwrap(), run(&mut bench, BOB, ask()).unwrap()];
    assert_eq!(run(&mut bench, BOB, ask().cpus(3)), Err("AssocGrpCpuLimit"));

    let waiting = bench.state.last_job_id();
    let block =
        bench.state.block(bench.job(waiting), PartitionId(0), &Tres { cpus: 3, ..Tres::default() }).unwrap();
    assert_eq!(block.to_string(), "GrpTRES cpu of account dept is 6, with 4 used, and the job needs 3");
    let behind: Vec<_> = bench.state.jobs_behind(&block).iter().map(|job| job.id).collect();
    assert_eq!(behind, [first, others[0], others[1]]);
    bench.finish(first, 0);
    assert!(bench.start(waiting).is_some());
}

#[test]
fn the_partitions_qos_comes_before_the_jobs_and_that_before_the_association() {
    let mut bench = lab(|_| ());
    let most = |cpus| limits(&[limit(LimitKind::MaxTres, "cpu", cpus)]);
    set(&mut bench, Entity::User, "u1001", most(1));
    assert_eq!(run(&mut bench, ALICE, fast().cpus(2)), Err("AssocMaxCpuPerJobLimit"));
    set(&mut bench, Entity::Qos, "fast", most(2));
    assert!(run(&mut bench, ALICE, fast().cpus(2)).is_ok());
    assert_eq!(run(&mut bench, ALICE, fast().cpus(3)), Err("QOSMaxCpuPerJobLimit"));
    set(&mut bench, Entity::Qos, "part", most(3));
    assert!(run(&mut bench, ALICE, fast().cpus(3)).is_ok());
    let flags = |flag: QosFlag| pb::Edits { flags: adding(flag.as_str_name()), ..Default::default() };
    set(&mut bench, Entity::Qos, "fast", flags(QosFlag::OverPartQos));
    assert_eq!(run(&mut bench, ALICE, fast().cpus(3)), Err("QOSMaxCpuPerJobLimit"));
    set(&mut bench, Entity::Qos, "fast", flags(QosFlag::DenyOnLimit));
    assert_eq!(bench.try_submit(ALICE, fast().cpus(3)).unwrap_err().cause(), Cause::OverLimit);
}

#[test]
fn a_qos_limit_set_later_counts_the_jobs_that_already_run() {
    let mut bench = lab(|_| ());
    run(&mut bench, ALICE, fast()).unwrap();
    set(
        &mut bench,
        Entity::Qos,
        "fast",
        limits(&[limit(LimitKind::MaxJobs, "", 1), limit(LimitKind::MaxTresPerAccount, "cpu", 2)]),
    );
    assert_eq!(run(&mut bench, ALICE, fast()), Err("QOSMaxJobsPerUserLimit"));
    assert_eq!(run(&mut bench, BOB, fast().cpus(2)), Err("MaxCpuPerAccount"));
    assert!(run(&mut bench, BOB, fast()).is_ok() && run(&mut bench, ALICE, ask()).is_ok());
}

#[test]
fn limits_hold_only_where_they_are_enforced() {
    let mut bench = lab(|site| site.policy = None);
    set(&mut bench, Entity::User, "u1001", limits(&[limit(LimitKind::MaxJobs, "", 0)]));
    let id =
        run(&mut bench, ALICE, ask().spec(|spec| (spec.account, spec.qos) = ("none".into(), "none".into())));
    let spec = &bench.job(id.unwrap()).spec;
    assert_eq!((spec.account.as_str(), spec.qos.as_str()), ("lab", "normal"));
}

#[test]
fn an_update_is_refused_whatever_a_submission_would_be() {
    let mut bench = lab(|site| policy(site).deny_on_limit = true);
    set(
        &mut bench,
        Entity::Qos,
        "fast",
        limits(&[limit(LimitKind::MaxSubmit, "", 3), limit(LimitKind::MaxWall, "", 30)]),
    );
    assert_eq!(bench.try_submit(ALICE, fast().array(0, 3, 0)).unwrap_err().cause(), Cause::OverLimit);
    let array = bench.submit(ALICE, fast().array(0, 2, 0));
    assert_eq!(bench.job(array).spec.time_limit_s, 1800, "MaxWall bounds the default");
    let id = bench.submit(ALICE, ask());
    let (before, jobs) = (bench.job(id).clone(), vec![job_ref(id, &[])]);
    let to = |qos: &str, time_limit_s| pb::UpdateJobs {
        qos: Some(qos.into()),
        time_limit_s,
        ..Default::default()
    };
    for (update, cause) in [
        (pb::UpdateJobs { account: Some("other".into()), ..Default::default() }, Cause::InvalidAccount),
        (to("part", None), Cause::InvalidQos),
        (to("fast", None), Cause::OverLimit),
        (to("fast", Some(60)), Cause::OverLimit),
    ] {
        assert_eq!(
            bench.change(ALICE, Kind::UpdateJobs(pb::UpdateJobs { jobs: jobs.clone(), ..update })),
            [cause]
        );
        assert_eq!(*bench.job(id), before);
    }
    bench.cancel(ALICE, job_ref(array, &[(0, 0)]));
    assert_eq!(bench.change(ALICE, Kind::UpdateJobs(pb::UpdateJobs { jobs, ..to("fast", Some(60)) })), []);
}

#[test]
fn a_guest_needs_no_account_but_cannot_borrow_one_or_escape_the_clusters_limits() {
    let mut bench = lab(|_| ());
    set(&mut bench, Entity::Cluster, "", limits(&[limit(LimitKind::MaxJobs, "", 1)]));
    assert!(run(&mut bench, 7, ask()).is_ok() && run(&mut bench, 8, ask()).is_ok());
    assert_eq!(
        run(&mut bench, 7, ask().spec(|spec| spec.account = "label".into())),
        Err("AssocMaxJobsLimit")
    );
    for (uid, account) in [(7, "lab"), (ALICE, "label")] {
        let refusal = bench.try_submit(uid, ask().spec(|spec| spec.account = account.into())).unwrap_err();
        assert_eq!(refusal.cause(), Cause::InvalidAccount);
    }
}

#[test]
fn usage_grows_while_a_job_runs_and_halves_each_half_life() {
    let mut bench = lab(|site| {
        policy(site).half_life_s = 1_000_000;
        let weight = |tres: &str, millionths| pb::TresWeight { tres: tres.into(), millionths, scale: 0 };
        site.partitions[0].policy.as_mut().unwrap().billing =
            vec![weight("cpu", 1_500_000), weight("mem", 1000)];
    });
    let id = run(&mut bench, ALICE, ask().cpus(2).memory_mb(2000)).unwrap();
    bench.pass_s(20);
    assert_eq!([usage_s(&bench, "lab", "u1001"), usage_s(&bench, "dept", "")], [99, 99]);
    bench.finish(id, 0);
    bench.pass_s(1_000_000);
    assert_eq!(usage_s(&bench, "lab", "u1001"), 49);

    set(&mut bench, Entity::Account, "lab", pb::Edits { parent: Some("other".into()), ..Default::default() });
    assert_eq!(["dept", "other", "root"].map(|account| usage_s(&bench, account, "")), [0, 49, 49]);
    set(&mut bench, Entity::Account, "other", pb::Edits { reset_usage: true, ..Default::default() });
    assert_eq!([usage_s(&bench, "lab", "u1001"), usage_s(&bench, "root", "")], [0, 0]);
}

#[test]
fn a_spent_budget_stops_jobs_unless_they_start_only_within_it() {
    let budget = || limits(&[limit(LimitKind::GrpTresMins, "cpu", 10)]);
    let minutes = |count: u32| ask().cpus(2).spec(|spec| spec.time_limit_s = count * 60);
    let mut bench = lab(|_| ());
    set(&mut bench, Entity::Account, "lab", budget());
    let id = run(&mut bench, ALICE, minutes(60)).unwrap();
    assert!(bench.state.next_wake().is_some());
    bench.pass_s(300);
    bench.finish(id, 0);
    assert_eq!(bench.job(id).state, JobState::Timeout);
    assert_eq!(run(&mut bench, BOB, minutes(1)), Err("AssocGrpCPUMinutesLimit"));

    let mut bench = lab(|site| policy(site).safe = true);
    set(&mut bench, Entity::Account, "lab", budget());
    run(&mut bench, ALICE, minutes(3)).unwrap();
    assert_eq!(run(&mut bench, BOB, minutes(3)), Err("AssocGrpCPUMinutesLimit"));
    assert!(run(&mut bench, BOB, minutes(2)).is_ok());
}

#[test]
fn a_coordinator_manages_what_is_in_the_account_and_no_more() {
    let mut bench = lab(|_| ());
    let most = |jobs| limits(&[limit(LimitKind::MaxJobs, "", jobs)]);
    let job = job_ref(bench.submit(BOB, ask()), &[]);
    set(&mut bench, Entity::Account, "lab", most(5));
    assert_eq!(
        bench.manage(ALICE, Verb::Modify, Entity::User, pick("", "u1002", ""), most(1)),
        [Cause::Denied]
    );
    assert_eq!(bench.manage(ROOT, Verb::Add, Entity::Coordinator, pick("lab", "u1001", ""), limits(&[])), []);
    let promotion = pb::Edits { level: Some(pb::AdminLevel::Operator.into()), ..Default::default() };
    for (verb, entity, selection, edits, is_allowed) in [
        (Verb::Modify, Entity::User, pick("", "u1002", ""), most(1), true),
        (Verb::Add, Entity::User, pick("lab", "carol", ""), most(1), true),
        (Verb::Delete, Entity::User, pick("", "carol", ""), most(1), true),
        (Verb::Modify, Entity::User, pick("", "u1001", ""), most(6), false),
        (
            Verb::Modify,
            Entity::User,
            pick("", "u1001", ""),
            pb::Edits { qos: adding("part"), ..most(1) },
            false,
        ),
        (Verb::Modify, Entity::User, pick("", "u1001", ""), promotion.clone(), false),
        (Verb::Modify, Entity::Account, pick("lab", "", ""), most(1), false),
        (Verb::Add, Entity::User, pick("other", "u1001", ""), most(1), false),
        (Verb::Add, Entity::Qos, pick("", "", "mine"), most(1), false),
    ] {
        let causes = bench.manage(ALICE, verb, entity, selection.clone(), edits);
        assert_eq!(causes, if is_allowed { vec![] } else { vec![Cause::Denied] }, "{verb:?} {selection:?}");
    }
    assert_eq!(bench.cancel(ALICE, job), []);

    set(&mut bench, Entity::User, "u1002", promotion);
    assert_eq!(bench.manage(BOB, Verb::Add, Entity::Qos, pick("", "", "new"), most(1)), []);
    let drain = pb::UpdateNodes { nodes: names("n0"), action: 0, reason: "test".into() };
    assert_eq!(bench.change(BOB, Kind::UpdateNodes(drain)), [Cause::Denied]);
}

#[test]
fn a_change_that_would_break_the_registry_changes_nothing() {
    let mut bench = lab(|_| ());
    run(&mut bench, ALICE, fast()).unwrap();
    let none = pb::Edits::default;
    set(&mut bench, Entity::Qos, "fast", pb::Edits { preempts: adding("normal"), ..none() });
    let before = bench.state.policy().clone();
    for (verb, entity, selection, edits) in [
        (
            Verb::Modify,
            Entity::Account,
            pick("dept", "", ""),
            pb::Edits { parent: Some("lab".into()), ..none() },
        ),
        (Verb::Modify, Entity::Qos, pick("", "", "normal"), pb::Edits { preempts: adding("fast"), ..none() }),
        (
            Verb::Modify,
            Entity::User,
            pick("", "u1001", ""),
            pb::Edits { default_qos: Some("part".into()), ..none() },
        ),
        (
            Verb::Modify,
            Entity::User,
            pick("", "u1001", ""),
            pb::Edits { default_account: Some("other".into()), ..none() },
        ),
        (Verb::Add, Entity::Account, pick("fine,a|b", "", ""), none()),
        (Verb::Delete, Entity::Account, pick("dept", "", ""), none()),
        (Verb::Delete, Entity::Account, pick("root", "", ""), none()),
        (Verb::Delete, Entity::Qos, pick("", "", "fast"), none()),
    ] {
        assert_ne!(bench.manage(ROOT, verb, entity, selection.clone(), edits), [], "{verb:?} {selection:?}");
        assert!(*bench.state.policy() == before);
    }
}

#[test]
fn a_partition_is_closed_by_group_account_qos_and_size() {
    let closed = |change: fn(&mut pb::PartitionPolicy), enforces| {
        let mut bench = lab(|site| {
            change(site.partitions[0].policy.as_mut().unwrap());
            site.settings.as_mut().unwrap().enforce_partition_limits = enforces;
        });
        let id = bench.try_submit(ALICE, fast().nodes(2)).map_err(|refusal| refusal.cause())?;
        Ok(bench.state.plain_reason(bench.job(id)).map_or("", |reason| reason.as_str()))
    };
    fn group(gid: u32) -> Vec<pb::Group> {
        vec![pb::Group { name: "staff".into(), gid }]
    }
    assert_eq!(closed(|policy| policy.allow_groups = group(BOB), false), Err(Cause::GroupDenied));
    assert_eq!(closed(|policy| policy.allow_groups = group(ALICE), true), Ok(""));
    assert_eq!(closed(|policy| policy.allow_accounts = names("other"), true), Err(Cause::InvalidAccount));
    assert_eq!(closed(|policy| policy.deny_qos = names("fast"), false), Ok("QOSNotAllowed"));
    assert_eq!(closed(|policy| policy.max_nodes = Some(1), true), Err(Cause::NodeCount));
    assert_eq!(closed(|policy| policy.min_nodes = 3, false), Ok("PartitionNodeLimit"));
}

#[test]
fn preemption_goes_by_tier_or_by_qos_and_the_victim_says_how() {
    let may = |kind: pb::PreemptType| {
        let mut bench = lab(|site| {
            policy(site).set_preempt_type(kind);
            policy(site).set_preempt_mode(pb::PreemptMode::Requeue);
            let top = pb::PartitionDef {
                name: "top".into(),
                priority_tier: 2,
                is_default: false,
                ..site.partitions[0].clone()
            };
            site.partitions.push(top);
        });
        let cancel = Some(pb::PreemptMode::Cancel.into());
        set(&mut bench, Entity::Qos, "fast", pb::Edits { preempts: adding("normal"), ..Default::default() });
        set(
            &mut bench,
            Entity::Qos,
            "normal",
            pb::Edits { preempt_mode: cancel, grace_s: Some(9), ..Default::default() },
        );
        let ids = [bench.submit(ALICE, fast()), bench.submit(ALICE, ask())];
        let (site, policy) = (bench.state.site(), bench.state.policy());
        let [fast, normal] = ids.map(|id| policy.claimant(bench.job(id)));
        let (low_fast, top_normal) = ((fast, PartitionId(0)), (normal, PartitionId(1)));
        [policy.preemption(site, low_fast, top_normal), policy.preemption(site, top_normal, low_fast)]
    };
    assert_eq!(may(pb::PreemptType::None), [None, None]);
    assert_eq!(may(pb::PreemptType::Partition), [None, Some(Preemption { requeue: true, grace_s: 0 })]);
    assert_eq!(may(pb::PreemptType::Qos), [Some(Preemption { requeue: false, grace_s: 9 }), None]);
}
