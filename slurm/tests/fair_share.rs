//! One tree of accounts and one set of jobs, against what Slurm 22.05.8 made of the same.
//!
//! `recorded/` holds the site, Slurm's `sshare -a -n -P` without its indentation, and its `sprio -l -h`.

use berth_proto::{self as pb, Entity, Verb, command::Action};
use berth_slurm::fields::{Field, PRIORITY_FIELDS, PriorityRow, SHARE_FIELDS, ShareRow, Table};
use berth_slurm::format::{Clock, Command, Layout, SPRIO, Style, Units, named_layout};
use berth_slurm::{config, policy};
use berth_state::JobId;
use berth_state::fixture::{Ask, Bench, ROOT, ask, caller};

/// Each is a name, the account that a user joins, and settings.
const ADDED: &[(Entity, &str, &str, &str)] = &[
    (Entity::Qos, "high", "", "Priority=100 UsageFactor=2"),
    (Entity::Qos, "low", "", "Priority=10"),
    (Entity::Account, "physics", "", "Fairshare=30 QOS+=high,low"),
    (Entity::Account, "chem", "", "Fairshare=10"),
    (Entity::Account, "bio", "", "Fairshare=10"),
    (Entity::Account, "optics", "", "Parent=physics Fairshare=2 GrpTRES=cpu=40,mem=10G"),
    (Entity::Account, "lasers", "", "Parent=physics Fairshare=parent"),
    (Entity::User, "daemon", "physics", "Fairshare=3"),
    (Entity::User, "bin", "optics", ""),
    (Entity::User, "sys", "optics", ""),
    (Entity::User, "backup", "optics", "Fairshare=4"),
    (Entity::User, "games", "chem", "Fairshare=5 Priority=10 QOS=low,high DefaultQOS=low"),
    (Entity::User, "man", "chem", ""),
    (Entity::User, "proxy", "chem", ""),
    (Entity::User, "lp", "bio", ""),
    (Entity::User, "lp", "chem", ""),
    (Entity::User, "mail", "lasers", "Fairshare=2"),
    (Entity::User, "news", "bio", "Fairshare=parent"),
    (Entity::User, "uucp", "bio", ""),
];

/// User, account, QOS, CPUs, GB, and the seconds that the job ran. A limit held back the second.
const JOBS: [(&str, &str, &str, u32, u64, u32); 9] = [
    ("daemon", "", "", 8, 4, 20),
    ("bin", "", "", 2, 16, 0),
    ("sys", "", "", 2, 1, 10),
    ("games", "", "high", 10, 2, 15),
    ("man", "", "", 4, 2, 12),
    ("lp", "", "", 6, 2, 25),
    ("lp", "chem", "", 1, 1, 8),
    ("mail", "", "", 3, 3, 18),
    ("news", "", "", 2, 2, 6),
];

fn submit(bench: &mut Bench, user: &str, ask: Ask) -> JobId {
    let mut caller = caller(1000 + user.bytes().map(u32::from).sum::<u32>());
    caller.user.as_mut().unwrap().name = user.into();
    let command = bench.command(caller, Action::Enqueue(ask.enqueue()));
    let reply = bench.apply(command);
    assert_eq!(reply.refusals, []);
    JobId(reply.job)
}

fn cluster_with_usage() -> Bench {
    let mut bench = Bench::new(
        config::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recorded/fair-share.conf")).unwrap(),
    );
    for &(entity, name, account, settings) in ADDED {
        let mut edits = pb::Edits::default();
        for (key, value) in settings.split_whitespace().filter_map(|word| word.split_once('=')) {
            policy::edit(&mut edits, entity, key, value).unwrap();
        }
        let accounts = vec![if entity == Entity::User { account } else { name }.into()];
        let selection = pb::Selection {
            accounts,
            users: vec![name.into()],
            qos: vec![name.into()],
            ..Default::default()
        };
        assert_eq!(bench.manage(ROOT, Verb::Add, entity, selection, edits), []);
    }
    for (user, account, qos, cpus, gb, seconds) in JOBS {
        let job = ask()
            .cpus(cpus)
            .memory_mb(gb << 10)
            .spec(|spec| (spec.account, spec.qos) = (account.into(), qos.into()));
        let id = submit(&mut bench, user, job);
        assert_eq!(bench.start(id).is_some(), seconds != 0);
        if seconds != 0 {
            bench.pass_s(seconds);
            bench.finish(id, 0);
        }
    }
    bench.pass_s(60);
    bench
}

fn line<'a, T: Table>(fields: &[Field<T>], layout: &Layout, row: &'a T::Row<'a>) -> String {
    let value = |name| (fields.iter().find(|field| field.name == name).unwrap().get)(row);
    let values: Vec<_> = layout.columns.iter().map(|column| value(column.field)).collect();
    let style = Style {
        unconverted: false,
        command: Command::Sprio,
        units: Units::default(),
        clock: Clock::new("").unwrap(),
    };
    let mut out = String::new();
    layout.write_row(&mut out, &style, &values);
    out
}

#[test]
fn shares_are_slurms() {
    let state = cluster_with_usage().state;
    let format = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
    let mut layout = named_layout(SHARE_FIELDS, format).unwrap();
    layout.delimit("|", false);
    let (views, recorded) =
        (state.policy().shares(state.site(), state.time()), include_str!("recorded/sshare.out"));
    assert_eq!(views.len(), recorded.lines().count());
    for (view, slurms) in views.iter().zip(recorded.lines()) {
        let ours = line(SHARE_FIELDS, &layout, &ShareRow { cluster: "", view, indent: 0 });
        for (column, (own, slurm)) in format.split(',').zip(ours.trim_end().split('|').zip(slurms.split('|')))
        {
            // There the jobs ran side by side, so their usage had decayed for a little less long.
            let is_near = || (own.parse::<f64>().unwrap() - slurm.parse::<f64>().unwrap()).abs() < 1e-4;
            assert!(
                own == slurm || column == "EffectvUsage" && is_near(),
                "{column} in {ours} is not as in {slurms}"
            );
        }
    }
}

#[test]
fn priorities_are_slurms() {
    let mut bench = cluster_with_usage();
    let closed = || ask().spec(|spec| spec.partitions = vec!["closed".into()]);
    for user in ["daemon", "bin", "sys", "games", "man", "lp", "mail", "news", "uucp", "backup"] {
        submit(&mut bench, user, closed());
    }
    let wide = closed().nodes(2).memory_mb(8 << 10).needs(|needs| needs.tasks = 16);
    submit(&mut bench, "lp", wide.spec(|spec| spec.account = "chem".into()));
    submit(&mut bench, "daemon", closed().spec(|spec| (spec.qos, spec.nice) = ("high".into(), 50)));

    let layout =
        SPRIO.letters("%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T").unwrap();
    let state = &bench.state;
    let rows = state
        .jobs()
        .filter_map(|job| PriorityRow::new(state, job, state.site().partition_named(&job.partitions()[0])?));
    let ours: String = rows.map(|row| line(PRIORITY_FIELDS, &layout, &row)).collect();
    assert_eq!(ours, include_str!("recorded/sprio.out"));
}
