//! `sbatch`: submits a batch script.
//!
//! Workflows run it thousands of times, so it looks up no user and loads no time zone unless asked to.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_client::Local;
use berth_proto::{self as pb, write_request};
use berth_slurm::options::{self, Options, SUBMISSION_FAILED, table};
use berth_slurm::script::{Header, Script};
use berth_slurm::{input, refusal};
use berth_state::MAX_CONTENT_BYTES;

use super::submission::{self, Usage, inform, resolve, split_command_line};
use super::{Error, print, warn};

const COMMAND: &str = "sbatch";
pub(super) const USAGE: Usage = Usage {
    synopsis: "sbatch [OPTION...] [SCRIPT [ARGUMENT...]]",
    about: "Submits SCRIPT, or standard input. Options may also be on #SBATCH lines before its first command.",
};
/// A generated script may hold thousands of ignored directives.
const MAX_WARNINGS: usize = 5;

pub fn main(args: Vec<OsString>) -> ExitCode {
    submission::finish(COMMAND, run(args))
}

fn run(args: Vec<OsString>) -> Result<ExitCode, Error> {
    let (flags, operands) = split_command_line(table::sbatch(), args)?;
    // A first look, before waiting for a script on stdin. It leaves out files, which may be pipes.
    let options = resolve(
        flags.iter().filter(|(given, _)| !matches!(given.opt.long, "exclude" | "nodefile" | "nodelist")),
    )?;
    if let Some(information) = options.information {
        return inform(information, table::sbatch(), &USAGE);
    }
    let (batch, mut header) = Batch::load(&options, operands)?;
    let environment: Vec<_> = env::vars_os().collect();
    let mut given = header.options;
    let after_directives = given.len();
    given.extend(options::from_environment(table::sbatch(), "SBATCH_", &environment));
    given.extend(flags);
    if options.wrap.is_none() && given.iter().all(|(given, _)| given.opt.long != "ignore-pbs") {
        let pbs = batch.script.pbs_header(&batch.name)?;
        given.splice(after_directives..after_directives, pbs.options);
        pbs.default_memory.add_to(&mut given);
        header.ignored.extend(pbs.ignored);
        header.umask = pbs.umask;
    }
    let mut options = resolve(&given)?;
    options.umask = header.umask;
    if let Some(information) = options.information {
        return inform(information, table::sbatch(), &USAGE);
    }
    if let Some(line) = header.foreign_line.filter(|_| !options.ignore_pbs) {
        let advice = "use #SBATCH, or pass --ignore-pbs";
        return Err(Error::new(format!(
            "{} line {line}: #BSUB lines are not supported: {advice}",
            batch.name
        )));
    }
    for ignored in header.ignored.iter().take(MAX_WARNINGS).filter(|_| !options.quiet) {
        warn(COMMAND, format_args!("{} {ignored}", batch.name));
    }
    submission::settle(COMMAND, &mut options, &given)?;
    let submission = batch.into_submission(&options, &environment)?;
    if options.test_only { super::test_only::run(COMMAND, submission) } else { submit(submission, &options) }
}

/// A script, and how it was named.
struct Batch {
    script: Script,
    /// For messages.
    name: String,
    job_name: String,
    path: Option<PathBuf>,
    arguments: Vec<OsString>,
}

impl Batch {
    fn load(options: &Options, operands: Vec<OsString>) -> Result<(Self, Header), Error> {
        let unnamed = |script, name: &str, job_name: &str| Self {
            script,
            name: name.into(),
            job_name: job_name.into(),
            path: None,
            arguments: Vec::new(),
        };
        let batch = match (&options.wrap, operands.split_first()) {
            (Some(_), Some(_)) => {
                return Err(Error::new("Script arguments not permitted with --wrap option"));
            }
            (Some(command), None) => {
                return Ok((unnamed(Script::wrap(command.as_bytes()), "--wrap", "wrap"), Header::default()));
            }
            (None, None) => {
                unnamed(read_script(Ok(io::stdin().lock()), "standard input")?, "standard input", COMMAND)
            }
            (None, Some((name, arguments))) => {
                let (path, name) = (find_script(Path::new(name)), name.to_string_lossy().into_owned());
                Self {
                    script: read_script(File::open(&path), &name)?,
                    job_name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                    name,
                    path: Some(path),
                    arguments: arguments.to_vec(),
                }
            }
        };
        let header = batch.script.header(&batch.name)?;
        Ok((batch, header))
    }

    fn into_submission(
        self,
        options: &Options,
        environment: &[(OsString, OsString)],
    ) -> Result<pb::Submit, Error> {
        let here = submission::process(options)?;
        let absolute =
            |path| Path::new(OsStr::from_bytes(&here.submit_dir)).join(path).into_os_string().into_vec();
        let arguments = self.arguments.into_iter().map(OsString::into_vec).collect();
        let process = pb::Process { command: self.path.map(absolute).unwrap_or_default(), arguments, ..here };
        let environment = submission::environment(options, environment)?;
        let request = Some(options.request(&self.job_name, process));
        Ok(pb::Submit { request, script: self.script.into_bytes().into(), environment: environment.into() })
    }
}

/// As in Slurm, a bare name that is not in this directory is looked for on the PATH.
fn find_script(name: &Path) -> PathBuf {
    if name.as_os_str().as_bytes().contains(&b'/') || name.exists() {
        return name.into();
    }
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .map(|dir| dir.join(name))
        .find(|file| file.is_file())
        .unwrap_or_else(|| name.into())
}

fn read_script(source: io::Result<impl io::Read>, name: &str) -> Result<Script, Error> {
    let bytes = source.and_then(|source| input::read(source, MAX_CONTENT_BYTES));
    let bytes = bytes.map_err(|error| Error::new(format!("Unable to open file {name} ({error})")))?;
    Script::new(bytes).map_err(|error| Error::new(format!("{error} ({name})")))
}

fn submit(submission: pb::Submit, options: &Options) -> Result<ExitCode, Error> {
    let spec = submission.request.as_ref().and_then(|request| request.spec.as_ref());
    let (name, partitions) =
        spec.map(|spec| (spec.name.clone(), spec.partitions.join(","))).unwrap_or_default();
    let failed = |error| match error {
        berth_client::Error::OutcomeUnknown(cause) => Error::new(format!(
            "Batch job submission outcome unknown ({cause}): the job may be queued, so look for it with \
             squeue --me --states=all --name={name:?}, or later with sacct, before you submit it again"
        )),
        error => Error::cluster(SUBMISSION_FAILED, error),
    };
    let cluster = Local::connect().map_err(failed)?;
    let reply = cluster.write(write_request::Kind::Submit(submission)).map_err(failed)?;
    if let Some(refusal) = reply.refusals.first() {
        let why = match refusal.cause() {
            // Of Slurm's two lines for this, tools look for the first.
            pb::Cause::InvalidPartition if !partitions.is_empty() => {
                refusal::with_detail(&format!("invalid partition specified: {partitions}"), &refusal.detail)
            }
            _ => refusal::describe(refusal),
        };
        return Err(Error::new(format!("{SUBMISSION_FAILED}{why}")));
    }
    let job = reply.job;
    let unreported = |_| Error::new(format!("job {job} was submitted, but its id could not be written"));
    if !options.quiet {
        let (lead, joint) =
            if options.parsable { ("", ";") } else { ("Submitted batch job ", " on cluster ") };
        let cluster = options.clusters.as_ref().map(|name| format!("{joint}{name}")).unwrap_or_default();
        print(format_args!("{lead}{job}{cluster}")).map_err(unreported)?;
    }
    if !options.wait {
        return Ok(ExitCode::SUCCESS);
    }
    let status =
        cluster.wait(job).map_err(|error| Error::cluster(&format!("Cannot wait for job {job}: "), error))?;
    Ok(ExitCode::from(u8::try_from(status).unwrap_or(u8::MAX)))
}
