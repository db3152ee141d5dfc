//! `--test-only`: when and where a submission would start, in Slurm's words. Nothing is written.

use std::process::ExitCode;

use berth_proto::{self as pb, answer::Figures, content, question};
use berth_slurm::refusal;
use berth_slurm::values::format_date;
use jiff::tz::TimeZone;

use super::Error;
use crate::explain::ask;

const FAILED: &str = "allocation failure: ";

pub fn run(command: &str, submission: pb::Submit) -> Result<ExitCode, Error> {
    let [script, environment] = [submission.script, submission.environment]
        .map(|data| Some(pb::Content { kind: Some(content::Kind::Data(data)) }));
    let enqueue =
        Some(pb::Enqueue { request: submission.request, script, environment, ..Default::default() });
    let answer = ask(question::Kind::Trial(pb::Trial { enqueue, caller: None }.into()))
        .map_err(|error| Error::cluster(FAILED, error).without_command())?;
    let Some(Figures::Trial(pb::TrialFigures { reply: Some(reply), start_ms, cpus, nodes, partition })) =
        answer.figures
    else {
        return Err(Error::bare(format!("{FAILED}the controller answered another question")));
    };
    if let Some(refusal) = reply.refusals.first() {
        return Err(Error::bare(format!("{FAILED}{}", refusal::describe(refusal))));
    }
    let start = start_ms.map_or_else(|| "Unknown".into(), |ms| format_date(ms, &TimeZone::system()));
    let place = format!("using {cpus} processors on nodes {nodes} in partition {partition}");
    Error::note(format!("Job {} to start at {start} {place}", reply.job)).report(command);
    Ok(ExitCode::SUCCESS)
}
