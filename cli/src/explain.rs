//! `berth why`, `berth free` and `berth plan`. A replica writes the sentences, and these print them.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;

use berth_client::{Error, Local};
use berth_proto::{self as pb, answer::Figures, question::Kind};
use berth_slurm::format::write_json;
use berth_slurm::values::parse_job_ref;
use berth_state::Time;
use clap::{ArgGroup, Args, Subcommand};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::libc;
use serde_json::{Value, json};

const USUAL_WIDTH: u32 = 80;

#[derive(Subcommand)]
pub enum Command {
    /// Say why a job waits or ended, or why a node's CPUs are idle
    #[command(group = ArgGroup::new("subject").required(true))]
    Why {
        /// A job, an array, or a task such as 17_3
        #[arg(group = "subject", value_parser = parse_job_ref)]
        job: Option<pb::JobRef>,
        /// Explain this node instead
        #[arg(long, group = "subject")]
        node: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what could start now and for how long, and which idle CPUs are stranded
    Free(Scope),
    /// Draw the coming hours
    Plan {
        #[command(flatten)]
        scope: Scope,
        /// How far to look [default: until the running and firm jobs end, up to 24]
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..=8784))]
        hours: Option<u32>,
        /// In characters [default: the terminal's, or 80]
        #[arg(long, value_parser = clap::value_parser!(u32).range(40..=400))]
        width: Option<u32>,
    },
}

#[derive(Args)]
pub struct Scope {
    /// Only this partition
    #[arg(long, short)]
    partition: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Returns the text to print.
fn output(command: Command) -> Result<String, Error> {
    let (kind, as_json) = match command {
        Command::Why { job, node, json } => {
            (job.map_or_else(|| Kind::Node(node.unwrap_or_default()), Kind::Job), json)
        }
        Command::Free(Scope { partition, json }) => {
            (Kind::Free(pb::FreeQuestion { partition: partition.unwrap_or_default() }), json)
        }
        Command::Plan { scope: Scope { partition, json }, hours, width } => {
            let width = width.or_else(terminal_width).unwrap_or(USUAL_WIDTH);
            let chart = pb::ChartQuestion {
                partition: partition.unwrap_or_default(),
                hours: hours.unwrap_or(0),
                width,
            };
            (Kind::Chart(chart), json)
        }
    };
    let answer = ask(kind)?;
    if !as_json {
        return Ok(answer.lines.join("\n"));
    }
    let mut text = String::new();
    write_json(&mut text, &to_json(&answer));
    Ok(text)
}

pub fn run<E: From<Error> + From<io::Error>>(command: Command) -> Result<(), E> {
    crate::end_quietly_on_closed_pipe();
    Ok(writeln!(io::stdout(), "{}", output(command)?)?)
}

/// Puts a question to the cluster, for an answer in this process's time zone.
pub fn ask(kind: Kind) -> Result<pb::Answer, Error> {
    let zone = TimeZone::system();
    let question = pb::Question {
        zone: zone.iana_name().unwrap_or_default().into(),
        utc_offset_s: zone.to_offset(Timestamp::now()).seconds(),
        kind: Some(kind),
    };
    let query = pb::QueryRequest {
        table: Some(pb::query_request::Table::Question(question.into())),
        ..Default::default()
    };
    answer(&Local::connect()?, query)
}

/// The answer to a query that has no rows.
pub fn answer(cluster: &Local, query: pb::QueryRequest) -> Result<pb::Answer, Error> {
    let mut answer = None;
    cluster.query(query, |rows| {
        answer = answer.take().or(rows.answer);
        ControlFlow::Continue(())
    })?;
    answer.map(|answer| *answer).ok_or_else(|| Error::Unreachable("the controller sent no answer".into()))
}

fn terminal_width() -> Option<u32> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`, and nothing if it fails.
    unsafe { libc::ioctl(io::stdout().as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) };
    Some(size.ws_col.into()).filter(|&columns| columns > 0)
}

fn by_cause(counts: &[pb::Count]) -> Value {
    counts.iter().map(|count| (count.cause.clone(), count.count)).collect()
}

fn cpus_json(cpus: &pb::CpuFigures) -> Value {
    json!({
        "total": cpus.total,
        "dedicated": cpus.dedicated,
        "active": cpus.active,
        "idle": cpus.total.saturating_sub(cpus.active),
        "usable": cpus.usable,
        "stranded": by_cause(&cpus.stranded),
    })
}

fn partition_json(partition: &pb::PartitionFigures) -> Value {
    let vacancy = |each: &pb::Vacancy| {
        json!({
            "time_limit_s": Some(each.time_limit_s).filter(|&limit| limit != pb::UNLIMITED),
            "cpus": each.cpus,
            "gpus": each.gpus,
            "nodes": each.nodes,
            "empty_nodes": each.whole_nodes,
            "largest": { "cpus": each.largest_cpus, "memory_mb": each.largest_memory_mb },
        })
    };
    let start_now = Value::from_iter(partition.vacancies.iter().map(vacancy));
    json!({ "name": partition.name, "cpus": partition.cpus.as_ref().map(cpus_json), "start_now": start_now })
}

fn chart_json(chart: &pb::Chart) -> Value {
    let band = |band: &pb::Band| json!({ "nodes": band.nodes, "taken_percent": band.taken });
    let start = |each: &pb::PlannedStart| {
        let start = Time(each.start_ms).seconds();
        json!({ "job": each.job, "start": start, "firm": each.firm, "cpus": each.cpus, "nodes": each.nodes })
    };
    json!({
        "from": Time(chart.from_ms).seconds(),
        "step_ms": chart.step_ms,
        "bands": Value::from_iter(chart.bands.iter().map(band)),
        "starts": Value::from_iter(chart.starts.iter().map(start)),
    })
}

fn to_json(answer: &pb::Answer) -> Value {
    let summary = answer.lines.join("\n");
    match &answer.figures {
        Some(Figures::Job(job)) => json!(berth_controller::Explanation::new(job, summary)),
        Some(Figures::Node(cpus)) => json!({ "summary": summary, "cpus": cpus_json(cpus) }),
        Some(Figures::Free(free)) => {
            json!({ "partitions": Value::from_iter(free.partitions.iter().map(partition_json)) })
        }
        Some(Figures::Chart(chart)) => chart_json(chart),
        _ => json!({ "summary": summary }),
    }
}
