//! What attempts were allocated over a period, added up, for `sreport`.
//!
//! Finished attempts come from the history's roll-up where that has what is asked, and else one by one.

use std::collections::BTreeMap;

use berth_proto as pb;
use berth_slurm::fields::{Context, JobRow, Value};
use berth_slurm::format::tres_parts;
use berth_slurm::text::quoted;
use berth_state::{Job, Matcher, NodeId, Site, Tres};
use berth_storage::{Item, Series, UsageQuery, Used};
use tonic::Status;

use super::accounting::Window;
use super::{Output, Source, Stop, unreadable};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    account: String,
    user: String,
    tres: String,
    size: u64,
}

type Column = for<'a> fn(&'a Group, Used) -> Value<'a>;

fn column(name: &str) -> Result<Column, Status> {
    let column: Column = match name {
        "account" => |group, _| Value::Text(group.account.as_str().into()),
        "user" => |group, _| Value::Text(group.user.as_str().into()),
        "tres" => |group, _| Value::Text(group.tres.as_str().into()),
        "size" => |group, _| Value::Number(group.size.try_into().unwrap_or(i64::MAX)),
        "attempts" => |_, used| Value::Number(used.attempts.cast_signed()),
        "seconds" => |_, used| Value::Elapsed(used.seconds),
        _ => return Err(Status::invalid_argument(format!("usage has no field {}", quoted(name)))),
    };
    Ok(column)
}

struct Totals<'a> {
    by_user: bool,
    by_size: bool,
    counts_attempts: bool,
    /// `None` is every resource.
    tres: Option<&'a [String]>,
    groups: BTreeMap<Group, Used>,
}

impl<'a> Totals<'a> {
    fn new(columns: &[String], table: &'a pb::AccountingTable) -> Result<Self, Status> {
        let tres = match &table.tests[..] {
            [] => None,
            [only] if only.field == "tres" => Some(&only.words[..]),
            _ => return Err(Status::invalid_argument("usage takes one test, of the field tres")),
        };
        let [by_user, by_size, counts_attempts] =
            ["user", "size", "attempts"].map(|name| columns.iter().any(|column| column == name));
        Ok(Self { by_user, by_size, counts_attempts, tres, groups: BTreeMap::new() })
    }

    fn wants(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        self.tres.is_none_or(|names| names.iter().any(|name| is_meant(name)))
    }

    fn add(&mut self, (account, user): (&str, &str), tres: &str, size: u64, used: Used) {
        if self.wants(|name| name == tres) {
            let (user, size) = (if self.by_user { user } else { "" }, if self.by_size { size } else { 0 });
            let group = Group { account: account.into(), user: user.into(), tres: tres.into(), size };
            let sum = self.groups.entry(group).or_default();
            sum.attempts += used.attempts;
            sum.seconds = sum.seconds.saturating_add(used.seconds);
        }
    }

    fn add_job(&mut self, context: &Context, job: &Job) {
        let Some((tres, billing, seconds)) = JobRow::new(context, job, None).allocation() else { return };
        for (name, size) in tres_parts(&tres, billing).into_iter().filter(|&(_, size)| size > 0) {
            let used = Used { attempts: 1, seconds: size.saturating_mul(seconds) };
            self.add((&job.spec.account, &job.owner.name), name, size, used);
        }
    }

    fn add_item(&mut self, site: &Site, item: &Item, used: Used) {
        let mut one = Tres::default();
        match item.series {
            Series::Cpus | Series::Sizes => one.cpus = 1,
            Series::Memory => one.memory_mb = 1,
            Series::Nodes => one.nodes = 1,
            Series::Licenses => one.add_license(&item.subject.license, 1),
            Series::Gres => {
                let (node, place) = item.gres();
                let gres = site.node(NodeId(node)).and_then(|node| node.gres.get(place));
                gres.into_iter().for_each(|gres| one.add_gres(&gres.name, &gres.r#type, 1));
            }
        }
        for (name, _) in tres_parts(&one, one.cpus).into_iter().filter(|&(_, size)| size > 0) {
            self.add((&item.subject.account, &item.subject.user), name, item.detail, used);
        }
    }

    /// The series of the roll-up that hold the answer, if any do.
    fn series(&self, site: &Site, picks_users: bool) -> Option<Vec<Series>> {
        if self.by_size || self.counts_attempts {
            let is_held = !picks_users && !self.by_user && !self.wants(|name| name != "cpu");
            return is_held.then(|| vec![Series::Sizes]);
        }
        // Without weights, billing is CPUs. With them it is rounded for each attempt.
        let mut policies = site.partitions().iter().filter_map(|partition| partition.def.policy.as_ref());
        if self.wants(|name| name == "billing") && policies.any(|policy| !policy.billing.is_empty()) {
            return None;
        }
        let all = [
            (Series::Cpus, self.wants(|name| name == "cpu" || name == "billing")),
            (Series::Memory, self.wants(|name| name == "mem")),
            (Series::Nodes, self.wants(|name| name == "node")),
            (Series::Gres, self.wants(|name| name.starts_with("gres/"))),
            (Series::Licenses, self.wants(|name| name.starts_with("license/"))),
        ];
        Some(all.into_iter().filter_map(|(series, is_wanted)| is_wanted.then_some(series)).collect())
    }
}

fn allows<T: PartialEq>(values: &[T], value: &T) -> bool {
    values.is_empty() || values.contains(value)
}

pub fn write(
    context: &Context,
    source: Source,
    filter: &pb::JobFilter,
    table: &pb::AccountingTable,
    columns: &[String],
    out: &mut Output,
) -> Result<(), Stop> {
    let getters: Vec<_> = columns.iter().map(|name| column(name)).collect::<Result<_, _>>()?;
    let (mut totals, site, sight) = (Totals::new(columns, table)?, context.state.site(), source.sight);
    let filter = pb::JobFilter { states: Vec::new(), ..filter.clone() };
    let window = Window::new(table, context.now, !filter.jobs.is_empty());
    let is_only_own = sight.hides(pb::Private::Usage) || sight.hides(pb::Private::Jobs);
    let admits = |uid, gid, account: &str| {
        allows(&table.gids, &gid) && (!is_only_own || sight.has_part_in(uid, account))
    };
    let counts = |job: &Job| window.holds(job) && admits(job.owner.uid, job.owner.gid, &job.spec.account);

    let unfinished = berth_state::UNFINISHED.map(i32::from).into();
    let live = source.select(&pb::JobFilter { states: unfinished, ..filter.clone() });
    live.into_iter().filter(|job| counts(job)).for_each(|job| totals.add_job(context, job));

    let others = pb::JobFilter { uids: Vec::new(), partitions: Vec::new(), ..filter.clone() };
    let picks_users = is_only_own || !filter.uids.is_empty() || !table.gids.is_empty();
    let series = totals.series(site, picks_users).filter(|_| !table.by_state && others == Default::default());
    let query = series.map(|series| UsageQuery { since: window.since, until: window.until, series });
    let sums = query.map(|query| source.history.usage(source.at, &query)).transpose();
    if let Some(sums) = sums.map_err(|error| unreadable(&error))?.flatten() {
        for (item, used) in sums.into_items() {
            let subject = &item.subject;
            let is_named =
                allows(&filter.uids, &subject.uid) && allows(&filter.partitions, &subject.partition);
            if is_named && admits(subject.uid, subject.gid, &subject.account) {
                totals.add_item(site, &item, used);
            }
        }
    } else {
        let (mut query, wanted) = (window.query(&filter), Matcher::new(context.state, &filter));
        if let Some(uid) = sight.lone_user().filter(|_| is_only_own) {
            query.uids = vec![uid];
        }
        source.scan(&query, |job| {
            if wanted.matches(&job) && counts(&job) {
                totals.add_job(context, &job);
            }
            Ok(())
        })?;
    }
    totals.groups.iter().try_for_each(|(group, &used)| out.values(getters.iter().map(|get| get(group, used))))
}
