//! `berth simulate`: tries a scheduling policy on a recorded workload.

mod swf;

use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use berth_proto::{self as pb, Backfill};
use berth_scheduler::{Summary, replay_trace};
use berth_slurm::config;
use berth_state::MAX_CPUS_PER_NODE;
use indicatif::{ProgressBar, ProgressStyle};

use crate::slurm::{Error, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace in Standard Workload Format, or - for standard input
    trace: PathBuf,
    #[arg(long, value_enum, default_value = "default")]
    policy: Policy,
    /// Take the scheduling and priority settings from this site's configuration
    #[arg(long, value_name = "FILE", conflicts_with = "policy")]
    config: Option<PathBuf>,
    /// The size of the machine [default: MaxProcs in the trace's header]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CPUS_PER_NODE)))]
    processors: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    /// First come, first served, with backfill behind one reservation
    Easy,
    /// As easy, but backfill takes the shortest job first
    Sjbf,
    /// The settings of a cluster with no configuration
    Default,
}

/// One pool of processors, as the format assumes.
fn site(arguments: &Arguments, processors: u32) -> Result<pb::Site, Error> {
    let mut site = config::single_node("machine", processors, processors.into());
    let settings = site.settings.get_or_insert_default();
    let backfill = match arguments.policy {
        Policy::Easy => Some(Backfill::InOrder),
        Policy::Sjbf => Some(Backfill::ShortestFirst),
        Policy::Default => None,
    };
    if let Some(backfill) = backfill {
        (settings.prefer_short, settings.backfill, settings.firm_reservations) = (false, backfill.into(), 1);
    }
    if let Some(path) = &arguments.config {
        let theirs = config::load(path).map_err(Error::new)?;
        let pb::Settings { prefer_short, backfill, firm_reservations, .. } =
            theirs.settings.unwrap_or_default();
        *settings = pb::Settings { prefer_short, backfill, firm_reservations, ..*settings };
        // A trace's users are in no account.
        site.policy =
            theirs.policy.map(|policy| pb::SitePolicy { enrolment: pb::Enrolment::Never.into(), ..policy });
    }
    Ok(site)
}

pub fn run(arguments: &Arguments) -> Result<ExitCode, Error> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::new(format!("{}: {cause}", arguments.trace.display()));
    let mut bytes = Vec::new();
    let read = if arguments.trace.as_os_str() == "-" {
        io::stdin().read_to_end(&mut bytes)
    } else {
        fs::File::open(&arguments.trace).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map_err(|error| failed(&error))?;
    if bytes.contains(&0) {
        return Err(failed(&"this is not plain text; if it is compressed, unpack it first"));
    }
    let text = String::from_utf8_lossy(&bytes);
    let processors = arguments.processors.or_else(|| swf::processors(&text));
    let processors = processors.ok_or_else(|| failed(&"its header has no MaxProcs, so give --processors"))?;
    let trace = swf::read(&text, processors).map_err(|error| failed(&error))?;
    if trace.jobs.is_empty() {
        return Err(failed(&format!("it has no job that could run on {processors} processors")));
    }

    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} jobs").map_err(Error::new)?;
    let bar = ProgressBar::new(trace.jobs.len() as u64).with_style(style);
    let summary =
        replay_trace(site(arguments, processors)?, &trace.jobs, |started| bar.set_position(started));
    bar.finish_and_clear();
    let Summary { jobs, mean_wait_s, max_wait_s, mean_bounded_slowdown, utilization } =
        summary.map_err(Error::new)?;
    if arguments.json {
        let json = serde_json::json!({
            "jobs": jobs,
            "mean_wait_s": mean_wait_s,
            "max_wait_s": max_wait_s,
            "mean_bounded_slowdown": mean_bounded_slowdown,
            "utilization": utilization,
        });
        return print(format!("{json}\n"));
    }
    print(format!(
        "Jobs                   {jobs} on {processors} processors ({} left out)\n\
         Mean wait              {:.2} h\n\
         Longest wait           {:.1} h\n\
         Mean bounded slowdown  {mean_bounded_slowdown:.1}\n\
         Utilisation            {:.1}%\n",
        trace.left_out,
        mean_wait_s / 3600.0,
        max_wait_s as f64 / 3600.0,
        utilization * 100.0,
    ))
}
