//! The rows of each report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_slurm::fields::Value;
use berth_state::ROOT_ACCOUNT;
use nix::unistd::User;

use super::Request;
use super::sheet::{Cell, Row, Sheet};
use super::usage::Usage;

pub(super) type Report = fn(&Request, &Usage) -> Sheet;

const USUAL_GROUPING: [u64; 4] = [50, 250, 500, 1000];

fn text(text: &str) -> Cell {
    Cell::Plain(if text.is_empty() { Value::Absent } else { Value::Text(text.to_owned().into()) })
}

fn number(number: u64) -> Cell {
    Cell::Plain(Value::Number(number.try_into().unwrap_or(i64::MAX)))
}

/// A row for each resource.
fn rows_of(usage: &Usage, (indent, account): (usize, &str), login: &str, used: &[u64]) -> Vec<Row> {
    let user = Some(login).filter(|login| !login.is_empty()).and_then(|login| User::from_name(login).ok()?);
    let gecos = user.map(|user| user.gecos.to_string_lossy().into_owned()).unwrap_or_default();
    let row = |(tres, &seconds): (&String, &u64)| {
        Row::from([
            ("Account", Cell::Plain(Value::Indented(indent, account.to_owned().into()))),
            ("Login", text(login)),
            ("Proper", text(gecos.split(',').next().unwrap_or_default())),
            ("TresName", text(tres)),
            ("TresCount", number(usage.capacity.get(tres).copied().unwrap_or(0))),
            ("Used", Cell::Time { seconds, of: usage.reported(tres) }),
        ])
    };
    usage.tres.iter().zip(used).map(row).collect()
}

fn used_format(request: &Request, first: &str) -> String {
    format!("{first},{}", if request.tres.is_empty() { "Used,Energy" } else { "TresName,Used" })
}

pub(super) fn utilization(request: &Request, usage: &Usage) -> Sheet {
    let allocated = usage.sums(|_| [()]).remove(&()).unwrap_or_else(|| vec![0; usage.tres.len()]);
    let mut rows = rows_of(usage, (0, ROOT_ACCOUNT), "", &allocated);
    for ((row, tres), used) in rows.iter_mut().zip(&usage.tres).zip(allocated) {
        let of = usage.reported(tres);
        let times = [("Allocated", used), ("Idle", of.saturating_sub(used)), ("Reported", of)];
        row.extend(times.map(|(field, seconds)| (field, Cell::Time { seconds, of })));
    }
    let name = if request.tres.is_empty() { "" } else { "TresName," };
    let format = format!("Cluster,{name}Allocated,Down,PlannedDown,Idle,Planned,Reported");
    Sheet { says_length: false, ..Sheet::new("Cluster Utilization", format, rows) }
}

pub(super) fn accounts(request: &Request, usage: &Usage) -> Sheet {
    let path = |account| {
        let mut path: Vec<_> = usage.lineage(account).collect();
        path.reverse();
        let top = path.iter().position(|name| request.accounts.iter().any(|wanted| wanted == name));
        path.split_off(top.unwrap_or(0))
    };
    // In the order of these keys, an account comes before its users, and they before its accounts.
    let sums = usage.sums(|group| {
        let path = path(&group.account);
        let depths = (1..=path.len()).filter(|_| request.filter.uids.is_empty());
        let mut keys: Vec<_> = depths.map(|depth| (path[..depth].to_vec(), "")).collect();
        keys.push((path, group.user.as_str()));
        keys
    });
    let is_tree = request.has("Tree");
    let rows = sums.iter().flat_map(|((path, login), used)| {
        let indent = if is_tree { path.len() - usize::from(login.is_empty()) } else { 0 };
        rows_of(usage, (indent, path.last().unwrap_or(&ROOT_ACCOUNT)), login, used)
    });
    let first = format!("Cluster,Account{},Login,Proper", if is_tree { "%-20" } else { "" });
    Sheet::new("Cluster/Account/User Utilization", used_format(request, &first), rows.collect())
}

/// The heaviest first, by the first resource.
fn ranked(usage: &Usage, by_account: bool, count: usize) -> Vec<Row> {
    let mut accounts = BTreeMap::<&str, BTreeSet<&str>>::new();
    for group in usage.groups.keys() {
        accounts.entry(&group.user).or_default().insert(&group.account);
    }
    let mut sums = Vec::from_iter(usage.sums(|group| [(&*group.user, by_account.then_some(&group.account))]));
    sums.sort_by_key(|(_, used)| Reverse(used.first().copied()));
    let rows = sums.iter().take(count).flat_map(|((login, account), used)| {
        let all = || accounts.get(login).into_iter().flatten().copied().collect::<Vec<_>>().join(", ");
        rows_of(usage, (0, &account.cloned().unwrap_or_else(all)), login, used)
    });
    rows.collect()
}

pub(super) fn users(request: &Request, usage: &Usage) -> Sheet {
    let format = used_format(request, "Cluster,Login,Proper,Account");
    Sheet::new("Cluster/User/Account Utilization", format, ranked(usage, true, usize::MAX))
}

pub(super) fn top(request: &Request, usage: &Usage) -> Sheet {
    let (count, format) =
        (request.top_count.unwrap_or(10), used_format(request, "Cluster,Login,Proper,Account"));
    Sheet::new(&format!("Top {count} Users"), format, ranked(usage, !request.has("Group"), count))
}

/// The line that an account's jobs count towards.
fn line_of<'a>(request: &Request, usage: &'a Usage, account: &'a str) -> &'a str {
    let lineage: Vec<_> = usage.lineage(account).collect();
    let named = lineage.iter().position(|name| request.accounts.iter().any(|wanted| wanted == name));
    let place = named.unwrap_or(lineage.len() - 1).saturating_sub(request.has("AcctAsParent").into());
    if request.has("FlatView") { account } else { lineage[place] }
}

/// Where each range of sizes begins, and its header.
fn ranges(request: &Request, sizes: BTreeSet<u64>, noun: &str) -> Vec<(u64, String)> {
    let bounds = match request.grouping.as_deref().unwrap_or(&USUAL_GROUPING) {
        [] => return sizes.into_iter().map(|size| (size, format!("{size} {noun}"))).collect(),
        bounds => Vec::from_iter(bounds.iter().copied().chain([0]).collect::<BTreeSet<_>>()),
    };
    let header = |i: usize, least| match bounds.get(i + 1) {
        Some(next) => format!("{least}-{} {noun}", next - 1),
        None => format!(">= {least} {noun}"),
    };
    bounds.iter().enumerate().map(|(i, &least)| (least, header(i, least))).collect()
}

pub(super) fn sizes(request: &Request, usage: &Usage) -> Sheet {
    let groups = || usage.groups.iter().filter(|(group, _)| Some(&group.tres) == usage.tres.first());
    let noun = if request.tres.is_empty() { "CPUs" } else { "TRES" };
    let ranges = ranges(request, groups().map(|(group, _)| group.size).collect(), noun);
    let counts_jobs = request.has("PrintJobCount");
    let mut lines = BTreeMap::<&str, Vec<u64>>::new();
    for (group, amount) in groups() {
        let line =
            lines.entry(line_of(request, usage, &group.account)).or_insert_with(|| vec![0; ranges.len()]);
        let cell = &mut line[ranges.partition_point(|&(least, _)| least <= group.size) - 1];
        *cell = cell.saturating_add(if counts_jobs { amount.attempts } else { amount.seconds });
    }
    let sum = |line: &Vec<u64>| line.iter().copied().fold(0, u64::saturating_add);
    let of = lines.values().map(sum).fold(0, u64::saturating_add);
    // A layout's headers last as long as the command does.
    let headers: Vec<&'static str> = ranges.into_iter().map(|(_, header)| &*header.leak()).collect();
    let rows = lines.iter().map(|(account, line)| {
        let cell = |&seconds| if counts_jobs { number(seconds) } else { Cell::Time { seconds, of } };
        let own = [("Account", text(account)), ("% of cluster", Cell::Share { part: sum(line), of })];
        headers.iter().copied().zip(line.iter().map(cell)).chain(own).collect()
    });
    let mut sheet = Sheet::new("Job Sizes", "Cluster,Account%9".into(), rows.collect());
    sheet.more_columns = headers.iter().map(|&header| (header, 13)).chain([("% of cluster", 12)]).collect();
    sheet.units = Some(match counts_jobs {
        true => "Units are in number of jobs ran".into(),
        false => format!("Time reported in {}", request.time.name()),
    });
    sheet
}
