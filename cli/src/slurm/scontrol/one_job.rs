//! `scontrol write batch_script`, `wait_job` and `notify`.

use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;

use berth_proto::{self as pb, JobState, change::Kind};
use berth_slurm::text::printable;
use berth_slurm::values::{format_job_ref, parse_job_ref};

use super::{COMMAND, too_few, too_many, unabbreviate};
use crate::slurm::{Error, find, print, scripts};

const NOT_RETRIEVED: &str = "job script retrieval failed: ";

pub fn write(args: &[String]) -> Result<ExitCode, Error> {
    let (job, file) = match args {
        [what, ..] if unabbreviate(what, ["batch_script"]).is_none() => {
            return Err(Error::new(format!("write {what} is not supported: use write batch_script")));
        }
        [] | [_] => return Err(too_few("write")),
        [_, job, file @ ..] if file.len() < 2 => (parse_job_ref(job)?, file.first()),
        _ => return Err(too_many("write")),
    };
    let id = format_job_ref(&job);
    let script =
        find::script(job, &[]).map_err(|error| Error::cluster(NOT_RETRIEVED, error).without_command())?;
    if script.is_empty() {
        return Err(Error::bare(format!("{NOT_RETRIEVED}job {id} is not a batch job")));
    }
    let file = file.cloned().unwrap_or_else(|| format!("slurm-{id}.sh"));
    if file == "-" {
        io::stdout().write_all(&scripts::for_stdout(script))?;
        return Ok(ExitCode::SUCCESS);
    }
    fs::write(&file, script).map_err(|error| Error::new(format!("cannot write {file}: {error}")))?;
    print(format_args!("batch script for job {id} written to {}", printable(&file)))
}

/// A job gets only nodes that are ready, so there is nothing to wait for.
pub fn wait(args: &[String]) -> Result<ExitCode, Error> {
    let [id] = args else { return Err(if args.is_empty() { too_few } else { too_many }("wait_job")) };
    let (jobs, states) =
        (vec![parse_job_ref(id)?], vec![JobState::Running.into(), JobState::Suspended.into()]);
    if find::jobs(pb::JobFilter { jobs, states, ..Default::default() })?.is_empty() {
        return Err(Error::note(format!("Job {id} no longer running")));
    }
    Error::note(format!("Nodes are ready for job {id}")).report(COMMAND);
    Ok(ExitCode::SUCCESS)
}

pub fn notify(args: &[String]) -> Result<ExitCode, Error> {
    let Some((job, words @ [_, ..])) = args.split_first() else { return Err(too_few("notify")) };
    super::change::send(Kind::Notify(pb::Notify { job: Some(parse_job_ref(job)?), message: words.join(" ") }))
}
