//! `sdiag`: what the controllers have counted, added up.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{Calls, Statistics, StatisticsTable};
use berth_slurm::format::Command;
use berth_slurm::getopt::Opt;
use berth_slurm::text::printable;
use jiff::Timestamp;
use nix::unistd::User;
use serde_json::{Value, json};

use super::listing::{Listing, print_json, unrecognized};
use super::syntax::Handling::{self, Clusters, Help, Own, Version};
use super::syntax::{Line, Syntax, Word};
use super::{Error, print};

const HELP: &str = "\
Usage: sdiag [OPTION...]
Shows what the controllers have done since they started, and for whom.

  -i, --sort-by-id         calls by name, and users by uid; by default the most frequent first
  -t, --sort-by-time       by total time
  -T, --sort-by-time2      by mean time
  -r, --reset              start counting afresh; for administrators
      --json               print JSON
  -M, --cluster=NAME       this cluster's name, or all
  -h, --help, --usage      print this help
  -V, --version            print the version";

const STARS: &str = "*******************************************************";

/// Higher goes first.
type Rank = fn(&Calls) -> u64;

#[derive(Clone, Copy)]
pub(super) enum Flag {
    All,
    Sort(Rank),
    Reset,
    Json,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::flag("all", Own(Flag::All)).short('a'),
    Opt::flag("sort-by-id", Own(Flag::Sort(|_| 0))).short('i'),
    Opt::flag("sort-by-time", Own(Flag::Sort(|calls| calls.total_us))).short('t'),
    Opt::flag("sort-by-time2", Own(Flag::Sort(mean_us))).short('T'),
    Opt::flag("reset", Own(Flag::Reset)).short('r'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::value("cluster", Clusters).short('M').also(&["clusters"]),
    Opt::flag("help", Help).short('h').also(&["usage"]),
    Opt::flag("version", Version).short('V'),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: "sdiag", help: HELP, options: OPTIONS, variables: &[("SLURM_CLUSTERS", "cluster")] };

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let mut listing = Listing::new(Command::Scontrol, "slurm_get_statistics: ")?;
    let (mut rank, mut reset): (Rank, _) = (|calls| calls.count, false);
    listing.query.clusters = line.clusters;
    for word in line.words {
        let flag = match word {
            Word::Option(flag, _) => flag,
            Word::Operand(word) => return Err(unrecognized(&word)),
        };
        match flag {
            Flag::All => reset = false,
            Flag::Sort(by) => rank = by,
            Flag::Reset => reset = true,
            Flag::Json => listing.json = true,
        }
    }
    (listing.query.table, listing.query.stale) = (Some(Table::Statistics(StatisticsTable { reset })), true);
    let mut parts = Vec::new();
    listing.fetch(|rows| {
        parts.extend(rows.statistics.map(|part| *part));
        Ok(())
    })?;
    if reset {
        return print("Reset scheduling statistics");
    }
    let report = Report::new(parts, rank);
    if listing.json { print_json(&report.json()) } else { print(report.text(&listing)) }
}

fn mean_us(calls: &Calls) -> u64 {
    calls.total_us / calls.count.max(1)
}

struct Report {
    controllers: usize,
    sum: Statistics,
    by_kind: Vec<Calls>,
    /// With the user's name for a kind.
    by_user: Vec<Calls>,
}

/// Many at once, since a large site has thousands of callers and a slow directory.
fn name_users(all: &mut [Calls]) {
    const AT_ONCE: usize = 64;
    let name = |calls: &mut Calls| {
        if let Ok(Some(user)) = User::from_uid(calls.uid.into()) {
            calls.kind = user.name;
        }
    };
    all.iter_mut().for_each(|calls| calls.kind = calls.uid.to_string());
    std::thread::scope(|scope| {
        for some in all.chunks_mut(all.len().div_ceil(AT_ONCE).max(1)) {
            // Without a thread, they go by number.
            std::thread::Builder::new().spawn_scoped(scope, || some.iter_mut().for_each(name)).ok();
        }
    });
}

impl Report {
    fn new(parts: Vec<Statistics>, rank: Rank) -> Self {
        let controllers = parts.len();
        let sum = parts.into_iter().reduce(add).unwrap_or_default();
        let by_kind = grouped(&sum.calls, |calls| (0, calls.kind.clone()), rank);
        let mut by_user = grouped(&sum.calls, |calls| (calls.uid, String::new()), rank);
        name_users(&mut by_user);
        Self { controllers, sum, by_kind, by_user }
    }

    fn json(&self) -> Value {
        let (sum, jobs, cycles) =
            (&self.sum, self.sum.jobs.unwrap_or_default(), self.sum.cycles.unwrap_or_default());
        let of_kind = |c: &Calls| json!({ "name": c.kind, "count": c.count, "mean_us": mean_us(c), "total_us": c.total_us });
        let of_user = |calls: &Calls| {
            let mut object = of_kind(calls);
            object["uid"] = calls.uid.into();
            object
        };
        json!({
            "since": sum.since_ms / 1000,
            "controllers": self.controllers,
            "calls_in_progress": sum.calls_in_progress,
            "orders_waiting": sum.orders_waiting,
            "history_rows_waiting": sum.rows_waiting,
            "jobs": {
                "submitted": jobs.submitted, "started": jobs.started, "backfilled": jobs.backfilled,
                "completed": jobs.completed, "cancelled": jobs.cancelled, "failed": jobs.failed,
                "pending": sum.pending, "running": sum.running,
            },
            "cycles": {
                "count": cycles.count, "last_us": cycles.last_us,
                "longest_us": cycles.longest_us, "total_us": cycles.total_us,
            },
            "calls": Value::from_iter(self.by_kind.iter().map(of_kind)),
            "users": Value::from_iter(self.by_user.iter().map(of_user)),
        })
    }

    fn text(&self, listing: &Listing) -> String {
        let (sum, jobs, cycles) =
            (&self.sum, self.sum.jobs.unwrap_or_default(), self.sum.cycles.unwrap_or_default());
        let now = listing.style.clock.now();
        let now_ms = now.timestamp().as_millisecond();
        let date = |ms| {
            let time = Timestamp::from_millisecond(ms)
                .unwrap_or_default()
                .to_zoned_datetime(now.time_zone().clone());
            format!("{} ({})", time.strftime("%a %b %d %H:%M:%S %Y"), ms / 1000)
        };
        let (last, longest, count) = (cycles.last_us, cycles.longest_us, cycles.count);
        let [mean, depth] = [cycles.total_us, cycles.total_depth].map(|total| total / count.max(1));
        let per_minute = count.saturating_mul(60_000) / now_ms.abs_diff(sum.since_ms).max(60_000);
        let line = |title: String, c: &Calls| {
            format!("\t{title} count:{:<6} ave_time:{:<6} total_time:{}\n", c.count, mean_us(c), c.total_us)
        };
        let of_user = |c: &Calls| line(format!("{:16}({:8})", printable(&c.kind), c.uid), c);
        [
            format!(
                "{STARS}\nsdiag output at {}\nData since      {}\n{STARS}",
                date(now_ms),
                date(sum.since_ms)
            ),
            format!(
                "Server thread count:  {}\nAgent queue size:     {}",
                sum.calls_in_progress, sum.orders_waiting
            ),
            format!(
                "DBD Agent queue size: {}\nControllers counted:  {}\n",
                sum.rows_waiting, self.controllers
            ),
            format!("Jobs submitted: {}\nJobs started:   {}", jobs.submitted, jobs.started),
            format!("Jobs completed: {}\nJobs canceled:  {}", jobs.completed, jobs.cancelled),
            format!("Jobs failed:    {}\n\nJob states ts:  {}", jobs.failed, date(sum.state_ms)),
            format!("Jobs pending:   {}\nJobs running:   {}\n", sum.pending, sum.running),
            format!(
                "Main schedule statistics (microseconds):\n\tLast cycle:   {last}\n\tMax cycle:    {longest}"
            ),
            format!("\tTotal cycles: {count}\n\tMean cycle:   {mean}\n\tMean depth cycle:  {depth}"),
            format!(
                "\tCycles per minute: {per_minute}\n\tLast queue length: {}\n\nBackfilling stats",
                sum.pending
            ),
            format!("\tTotal backfilled jobs (since last slurm start): {}", sum.ever_backfilled),
            format!("\tTotal backfilled jobs (since last stats cycle start): {}", jobs.backfilled),
            format!("\tTotal backfilled heterogeneous job components: 0\n\tTotal cycles: {count}"),
            format!(
                "\tLast cycle when: {}\n\tLast cycle: {last}\n\tMax cycle:  {longest}",
                date(cycles.last_ms)
            ),
            format!("\tMean cycle: {mean}\n\tDepth Mean: {depth}\n\tLast queue length: {}\n", sum.pending),
            "Remote Procedure Call statistics by message type".into(),
            self.by_kind.iter().map(|calls| line(format!("{:47}", calls.kind), calls)).collect(),
            "Remote Procedure Call statistics by user".into(),
            self.by_user.iter().map(of_user).collect(),
        ]
        .join("\n")
    }
}

/// Counts add up. What all controllers see alike comes from the one that saw it last.
fn add(mut sum: Statistics, mut part: Statistics) -> Statistics {
    if part.state_ms > sum.state_ms {
        (sum.state_ms, sum.pending, sum.running) = (part.state_ms, part.pending, part.running);
    }
    sum.since_ms = sum.since_ms.min(part.since_ms);
    sum.rows_waiting = sum.rows_waiting.max(part.rows_waiting);
    sum.calls_in_progress += part.calls_in_progress;
    sum.orders_waiting += part.orders_waiting;
    sum.ever_backfilled += part.ever_backfilled;
    sum.calls.append(&mut part.calls);
    *sum.jobs.get_or_insert_default() += part.jobs.unwrap_or_default();
    let (cycles, more) = (sum.cycles.get_or_insert_default(), part.cycles.unwrap_or_default());
    (cycles.last_ms, cycles.last_us) = (cycles.last_ms, cycles.last_us).max((more.last_ms, more.last_us));
    cycles.longest_us = cycles.longest_us.max(more.longest_us);
    cycles.count += more.count;
    cycles.total_us += more.total_us;
    cycles.total_depth += more.total_depth;
    sum
}

fn grouped(all: &[Calls], key: fn(&Calls) -> (u32, String), rank: Rank) -> Vec<Calls> {
    let mut groups = BTreeMap::<_, (u64, u64)>::new();
    for calls in all {
        let (count, total_us) = groups.entry(key(calls)).or_default();
        (*count, *total_us) = (*count + calls.count, total_us.saturating_add(calls.total_us));
    }
    let groups =
        groups.into_iter().map(|((uid, kind), (count, total_us))| Calls { kind, uid, count, total_us });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|calls| Reverse(rank(calls)));
    groups
}
