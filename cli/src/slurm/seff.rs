//! `seff`: how much of what it was given a job has used.

use std::convert::Infallible;
use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{AccountingTable, JobFilter};
use berth_slurm::fields::Value;
use berth_slurm::format::{Command, Record};
use berth_slurm::getopt::Opt;
use berth_slurm::values::{format_elapsed, parse_job_ref};

use super::Error;
use super::listing::{Listing, flush};
use super::syntax::{Handling, Line, Syntax, Word};

pub(super) static SYNTAX: Syntax<Infallible> = Syntax {
    command: "seff",
    help: "Usage: seff [-M CLUSTER] JOB\nShows how much of its CPUs and memory a job has used.",
    options: &[
        Opt::value("clusters", Handling::Clusters).short('M').also(&["cluster"]),
        Opt::flag("help", Handling::Help).short('h'),
        Opt::flag("version", Handling::Version).short('V'),
    ],
    variables: &[],
};

const HEAD: &str =
    "Job ID: {raw_id}\n{Array Job ID: ?array_id}{_?tasks?\n}Cluster: {cluster}\nUser/Group: {user}/{group}\n";
const FIGURES: [&str; 9] = [
    "state",
    "exit_code",
    "raw_id",
    "cpus",
    "node_count",
    "given_mb",
    "elapsed_seconds",
    "cpu_ms",
    "peak_kb",
];

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Infallible>) -> Result<ExitCode, Error> {
    let [Word::Operand(word)] = &line.words[..] else { return Err(Error::new("name one job: seff JOB")) };
    let job = parse_job_ref(&word.to_string_lossy())?;
    let (head, mut listing) = (Record::new(HEAD), Listing::new(Command::Sacct, "")?);
    listing.query.clusters = line.clusters;
    let (id, is_task) = (job.id, !job.tasks.is_empty());
    listing.query.columns = [head.fields(), FIGURES.map(String::from).into()].concat();
    listing.query.filter = Some(JobFilter { jobs: vec![job], ..JobFilter::default() });
    let table = AccountingTable { since_ms: Some(0), without_steps: true, ..Default::default() };
    listing.query.table = Some(Table::Accounting(table));
    let mut out = String::new();
    listing.fetch(|rows| {
        listing.each_row(&rows, |row| {
            let Some([Value::Text(state), Value::Exit { code, .. }, numbers @ ..]) =
                row.last_chunk::<{ FIGURES.len() }>()
            else {
                return Ok(());
            };
            let [raw_id, figures @ ..] = numbers
                .each_ref()
                .map(|value| if let Value::Number(number) = value { number.unsigned_abs() } else { 0 });
            // An array's id stands for the task that kept it.
            if is_task || raw_id == id {
                head.write(&mut out, &listing.style, row);
                out.push_str(&report(state, *code, figures));
            }
            Ok(())
        })
    })?;
    if out.is_empty() {
        return Err(Error::bare("Job not found.").with_code(2));
    }
    flush(&mut out).map(|()| ExitCode::SUCCESS)
}

fn report(state: &str, code: u32, [cpus, nodes, given_mb, elapsed_s, cpu_ms, peak_kb]: [u64; 6]) -> String {
    let is_live = matches!(state, "PENDING" | "RUNNING" | "SUSPENDED" | "COMPLETING");
    let mut lines =
        vec![if is_live { format!("State: {state}") } else { format!("State: {state} (exit code {code})") }];
    lines.push(match cpus {
        1 => "Cores: 1".into(),
        cpus => format!("Nodes: {nodes}\nCores per node: {}", cpus / nodes.max(1)),
    });
    if state == "PENDING" {
        return lines.join("\n") + "\nEfficiency not available for jobs in the PENDING state.\n";
    }
    let (core_s, given_kb) = (elapsed_s.saturating_mul(cpus), given_mb.saturating_mul(1024));
    lines.extend([
        format!("CPU Utilized: {}", format_elapsed(cpu_ms / 1000)),
        format!(
            "CPU Efficiency: {} of {} core-walltime",
            percent(cpu_ms, core_s.saturating_mul(1000)),
            format_elapsed(core_s)
        ),
        format!("Job Wall-clock time: {}", format_elapsed(elapsed_s)),
        format!("Memory Utilized: {}", size(peak_kb)),
        format!("Memory Efficiency: {} of {}", percent(peak_kb, given_kb), size(given_kb)),
    ]);
    lines.extend(
        is_live.then(|| format!("WARNING: Efficiency statistics may be misleading for {state} jobs.")),
    );
    lines.join("\n") + "\n"
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", if whole == 0 { 0.0 } else { part as f64 * 100.0 / whole as f64 })
}

fn size(kb: u64) -> String {
    let units = [(1 << 30, "TB"), (1 << 20, "GB")];
    let (unit, name) = units.into_iter().find(|&(unit, _)| kb >= unit).unwrap_or((1 << 10, "MB"));
    format!("{:.2} {name}", kb as f64 / unit as f64)
}
