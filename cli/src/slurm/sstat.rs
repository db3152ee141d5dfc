//! `sstat`: what the steps of running jobs have used so far, fresh from their nodes.

use std::ffi::OsString;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_proto::query_request::Table;
use berth_proto::{AccountingTable, Cause, JobFilter, JobRef, JobRefs, change};
use berth_slurm::fields::Value;
use berth_slurm::format::{Command, Json, Layout, sacct_layout};
use berth_slurm::getopt::Opt;
use berth_slurm::refusal;
use berth_slurm::values::{format_job_ref, parse_job_ref, parse_step_ref};

use super::listing::{Listing, flush, list, variable};
use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Refused, Version};
use super::syntax::{Line, Syntax, Word};
use super::{Error, check_clusters, print, send_change};

const COMMAND: &str = "sstat";
/// How long nodes get to answer.
const PATIENCE: Duration = Duration::from_secs(15);

const HELP: &str = "\
Usage: sstat [OPTION...] -j JOB[.STEP]
Shows what running steps have used so far.

  -j, --jobs=IDS           these steps; for a job, its first running step, or else its script
  -a, --allsteps           every running step of the jobs
  -o, --format=FIELDS      a list of NAME[%[-]WIDTH], as for sacct
  -e, --helpformat         list the usual fields
  -P, --parsable2          separate the fields with '|'
  -p, --parsable           and end each line with one
  -n, --noheader           no header
      --json               print JSON
      --noconvert          memory in kilobytes
  -M, --clusters=NAMES     this cluster's name, or all
  -h, --help, --usage      print this help
  -V, --version            print the version";

const DEFAULT_FORMAT: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,\
    AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq,\
    ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,\
    AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,\
    TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,\
    TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,\
    TRESUsageOutMinTask,TRESUsageOutTot";

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Jobs,
    AllSteps,
    Format,
    Parsable { ends_line: bool },
    NoHeader,
    Json,
    NoConvert,
    HelpFormat,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::value("jobs", Own(Flag::Jobs)).short('j'),
    Opt::flag("allsteps", Own(Flag::AllSteps)).short('a'),
    Opt::value("format", Own(Flag::Format)).short('o').also(&["fields"]),
    Opt::flag("parsable", Own(Flag::Parsable { ends_line: true })).short('p'),
    Opt::flag("parsable2", Own(Flag::Parsable { ends_line: false })).short('P'),
    Opt::flag("noheader", Own(Flag::NoHeader)).short('n'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::flag("noconvert", Own(Flag::NoConvert)),
    Opt::flag("helpformat", Own(Flag::HelpFormat)).short('e'),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("help", Help).short('h').also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::flag("pidformat", Refused("process ids stay on their nodes")).short('i'),
    Opt::flag("verbose", Harmless).short('v'),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: COMMAND, help: HELP, options: OPTIONS, variables: &[] };

/// A running step, with its line of output.
struct Row {
    step: String,
    is_measured: bool,
    line: String,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let mut listing = Listing::new(Command::Sacct, "")?;
    let (mut ids, mut fields, mut all_steps, mut parsable) = (Vec::new(), Vec::new(), false, None);
    check_clusters(&line.clusters)?;
    for word in line.words {
        match word {
            Word::Operand(word) => ids.extend(word.to_string_lossy().split(',').map(str::to_owned)),
            Word::Option(flag, given) => match flag {
                Flag::Jobs => ids.extend(list(&given)?),
                Flag::AllSteps => all_steps = true,
                Flag::Format => fields.extend(list(&given)?),
                Flag::Parsable { ends_line } => parsable = Some(ends_line),
                Flag::NoHeader => listing.no_header = true,
                Flag::Json => listing.json = true,
                Flag::NoConvert => listing.style.unconverted = true,
                Flag::HelpFormat => return print(DEFAULT_FORMAT.replace(',', "\n")),
            },
        }
    }
    let wanted = ids.iter().map(|id| parse_id(id)).collect::<Result<Vec<_>, _>>()?;
    if wanted.is_empty() {
        return Err(Error::new("You didn't give me any jobs to stat."));
    }
    let format = Some(fields.join(",")).filter(|format| !format.is_empty()).or(variable("SSTAT_FORMAT"));
    let mut layout = sacct_layout(format.as_deref().unwrap_or(DEFAULT_FORMAT))?;
    parsable.inspect(|&ends_line| layout.delimit("|", ends_line));
    let (mut out, mut code) = (String::new(), ExitCode::SUCCESS);
    let mut found = Vec::new();
    for (job, step) in wanted {
        match measure(&mut listing, &layout, &job, step.as_deref(), all_steps) {
            Ok(rows) if rows.is_empty() => {
                Error::new(format!("No steps running for job {}", format_job_ref(&job))).report(COMMAND);
            }
            Ok(rows) => found.extend(rows.into_iter().map(|row| row.line)),
            Err(error) if ids.len() == 1 => return Err(error),
            Err(error) => code = error.report(COMMAND),
        }
    }
    if listing.json {
        out = format!("{{\"steps\":[\n{}\n]}}\n", found.join(",\n"));
    } else {
        listing.write_ruled_head(&mut out, &layout, parsable);
        out.extend(found);
    }
    flush(&mut out).map(|()| code)
}

fn parse_id(text: &str) -> Result<(JobRef, Option<String>), Error> {
    let parsed = match parse_step_ref(text) {
        Some(step) => step.map(|step| (step.job.unwrap_or_default(), Some(step.step))),
        None => parse_job_ref(text).map(|job| (job, None)),
    };
    parsed.map_err(|_| Error::note(format!("fatal: Bad job/step specified: {text}")))
}

/// Asks the job's nodes, and waits until they have answered for the steps that are wanted.
fn measure(
    listing: &mut Listing,
    layout: &Layout,
    job: &JobRef,
    step: Option<&str>,
    all: bool,
) -> Result<Vec<Row>, Error> {
    let refusals = send_change(change::Kind::Measure(JobRefs { jobs: vec![job.clone()] }))
        .map_err(|error| Error::cluster("", error))?;
    if let Some(refusal) = refusals.first() {
        return if refusal.cause() == Cause::Denied {
            Err(Error::new(refusal::describe(refusal)))
        } else {
            Ok(Vec::new())
        };
    }
    listing.query.columns =
        [layout.fields("raw_id"), ["raw_id", "is_measured"].map(String::from).into()].concat();
    listing.query.filter = Some(JobFilter { jobs: vec![job.clone()], ..JobFilter::default() });
    listing.query.table =
        Some(Table::Accounting(AccountingTable { since_ms: Some(0), ..Default::default() }));
    let began = Instant::now();
    loop {
        let mut rows = running_steps(listing, layout)?;
        let first = rows
            .iter()
            .find(|row| row.step.parse::<u32>().is_ok())
            .map_or("batch".into(), |row| row.step.clone());
        rows.retain(|row| step.map_or(all || row.step == first, |step| row.step == step));
        if rows.iter().all(|row| row.is_measured) {
            return Ok(rows);
        }
        if began.elapsed() > PATIENCE {
            return Err(Error::new(format!("the nodes of job {} do not answer", format_job_ref(job))));
        }
        sleep((began.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(500)));
    }
}

fn running_steps(listing: &Listing, layout: &Layout) -> Result<Vec<Row>, Error> {
    let mut found = Vec::new();
    listing.fetch(|rows| {
        listing.each_row(&rows, |values| {
            if let [.., Value::Text(id), Value::Number(is_measured)] = values {
                let (step, mut line) = (id.rsplit('.').next().unwrap_or_default().into(), String::new());
                if listing.json {
                    Json::new(&layout.fields("raw_id")).write_row(&mut line, &listing.style, values);
                } else {
                    layout.write_row(&mut line, &listing.style, values);
                }
                found.push(Row { step, is_measured: *is_measured != 0, line });
            }
            Ok(())
        })
    })?;
    Ok(found)
}
