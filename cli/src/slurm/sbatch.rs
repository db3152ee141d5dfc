//! `sbatch`: submits a batch script.
//!
//! Workflows run it thousands of times, so it looks up no user and loads no time zone unless asked to.

use std::env;
use std::ffi::OsString;
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_client::Local;
use berth_proto::{self as pb, write_request};
use berth_slurm::getopt::{Item, Parser};
use berth_slurm::options::{
    self, Effect, Given, Information, OptionError, Options, SUBMISSION_FAILED, Source, table,
};
use berth_slurm::script::{Header, Script};
use berth_slurm::{input, refusal};
use berth_state::MAX_CONTENT_BYTES;
use nix::sys::stat::{Mode, umask};

use super::{Error, finish, print, print_version, warn};

const COMMAND: &str = "sbatch";
const USAGE: &str = "Usage: sbatch [OPTION...] [SCRIPT [ARGUMENT...]]";
/// A generated script may hold thousands of ignored directives.
const MAX_WARNINGS: usize = 5;

pub fn main(args: Vec<OsString>) -> ExitCode {
    let exit_code = |error: Error| match env::var("SLURM_EXIT_ERROR").ok().and_then(|code| code.parse().ok())
    {
        Some(code @ 1..) => error.with_code(code),
        _ => error,
    };
    finish(COMMAND, run(args).map_err(exit_code))
}

impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Self::new(&error).with_code(error.exit_code)
    }
}

fn run(args: Vec<OsString>) -> Result<ExitCode, Error> {
    let (flags, operands) = split_command_line(args)?;
    // A first look, before waiting for a script on stdin. It leaves out files, which may be pipes.
    let options = resolve(
        flags.iter().filter(|(given, _)| !matches!(given.opt.long, "exclude" | "nodefile" | "nodelist")),
    )?;
    if let Some(information) = options.information {
        return inform(information);
    }
    let (batch, header) = Batch::load(&options, operands)?;
    let environment: Vec<_> = env::vars_os().collect();
    let mut given = header.options;
    given.extend(options::from_environment(table::sbatch(), "SBATCH_", &environment));
    given.extend(flags);
    let mut options = resolve(&given)?;
    if let Some(information) = options.information {
        return inform(information);
    }
    if let Some(line) = header.foreign_line.filter(|_| !options.ignore_pbs) {
        let advice = "use #SBATCH, or pass --ignore-pbs";
        return Err(Error::new(format!(
            "{} line {line}: #PBS and #BSUB lines are not supported: {advice}",
            batch.name
        )));
    }
    for (given, source) in given.iter().filter(|_| options.verbose) {
        let value = given.value.as_ref().map(|_| format!("={}", given.text())).unwrap_or_default();
        Error::note(format!("{source}--{}{value}", given.opt.long)).report(COMMAND);
    }
    for ignored in header.ignored.iter().take(MAX_WARNINGS).filter(|_| !options.quiet) {
        warn(COMMAND, format_args!("{} {ignored}", batch.name));
    }
    if let Some(warning) = options.settle()?.filter(|_| !options.quiet) {
        Error::note(warning).report(COMMAND);
    }
    let submission = batch.into_submission(&options, &environment)?;
    if options.test_only { super::test_only::run(COMMAND, submission) } else { submit(submission, &options) }
}

type Sourced = (Given, Source);

/// The options, and then the script's name and its arguments.
fn split_command_line(args: Vec<OsString>) -> Result<(Vec<Sourced>, Vec<OsString>), Error> {
    let mut parser = Parser::new(table::sbatch(), args);
    let mut flags = Vec::new();
    while let Some(item) = parser.next() {
        match item.map_err(|error| Error::from(error).with_code(OptionError::USAGE))? {
            Item::Option(given) => flags.push((given, Source::CommandLine)),
            Item::Operand(script) => return Ok((flags, [vec![script], parser.rest()].concat())),
        }
    }
    Ok((flags, Vec::new()))
}

fn resolve<'a>(given: impl IntoIterator<Item = &'a Sourced>) -> Result<Options, OptionError> {
    let mut options = Options::default();
    given.into_iter().try_for_each(|(given, source)| options.apply(given, source))?;
    Ok(options)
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
        let here = env::current_dir().map_err(|error| Error::new(format!("getcwd failed: {error}")))?;
        let absolute = |path: &Path| if path.as_os_str().is_empty() { here.clone() } else { here.join(path) };
        let bytes = |path: PathBuf| path.into_os_string().into_vec();
        let process = pb::Process {
            work_dir: bytes(absolute(&options.chdir)),
            command: self.path.map(|path| bytes(absolute(&path))).unwrap_or_default(),
            submit_host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            arguments: self.arguments.into_iter().map(OsString::into_vec).collect(),
            umask: job_umask()?,
            submit_dir: bytes(here),
            ..pb::Process::default()
        };
        let file = options.export_file.as_deref().map(read_export_file).transpose()?;
        let environment = options.export.environment(environment, file.as_deref());
        if environment.len() > MAX_CONTENT_BYTES {
            let (size, mib) = (environment.len(), MAX_CONTENT_BYTES >> 20);
            return Err(Error::new(format!(
                "the job's environment takes {size} bytes, and the limit is {mib} MiB"
            )));
        }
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

fn read_export_file(name: &Path) -> Result<Vec<u8>, Error> {
    let descriptor = name.to_str().and_then(|text| text.parse::<u32>().ok()).filter(|&number| number > 2);
    let path = descriptor.map_or_else(|| name.into(), |number| PathBuf::from(format!("/dev/fd/{number}")));
    File::open(path).and_then(|file| input::read(file, MAX_CONTENT_BYTES)).map_err(|error| {
        Error::new(format!("Invalid --export-file specification ({}: {error})", name.display()))
    })
}

fn job_umask() -> Result<u32, Error> {
    let Some(text) = env::var_os("SLURM_UMASK") else {
        // It can only be read by replacing it, and this process makes no files.
        return Ok(umask(Mode::S_IRWXG | Mode::S_IRWXO).bits());
    };
    let mask = u32::from_str_radix(&text.to_string_lossy(), 8).ok().filter(|&mask| mask <= 0o777);
    mask.ok_or_else(|| Error::new(format!("SLURM_UMASK is {text:?}, not an octal number up to 777")))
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
        print(format_args!("{}{job}", if options.parsable { "" } else { "Submitted batch job " }))
            .map_err(unreported)?;
    }
    if !options.wait {
        return Ok(ExitCode::SUCCESS);
    }
    let status =
        cluster.wait(job).map_err(|error| Error::cluster(&format!("Cannot wait for job {job}: "), error))?;
    Ok(ExitCode::from(u8::try_from(status).unwrap_or(u8::MAX)))
}

fn inform(information: Information) -> Result<ExitCode, Error> {
    let implemented = || table::sbatch().filter(|opt| matches!(opt.id.effect, Effect::Sets(_)));
    let mut text = format!("{USAGE}\n");
    match information {
        Information::Version => return print_version(),
        Information::Usage => {
            text += &implemented().map(|opt| format!("[{}]", opt.synopsis())).collect::<Vec<_>>().join(" ")
        }
        Information::Help => {
            text += "Submits SCRIPT, or standard input. Options may also be on #SBATCH lines before its first command.\n\n";
            for opt in implemented() {
                let short = opt.short.map(|letter| format!("-{letter},")).unwrap_or_default();
                let _ = writeln!(text, "  {short:3} {:29} {}", opt.synopsis(), opt.id.about);
            }
            let harmless = table::sbatch().filter(|opt| matches!(opt.id.effect, Effect::Harmless));
            let harmless: Vec<_> = harmless.map(|opt| format!("--{}", opt.long)).collect();
            let _ = write!(
                text,
                "\nAccepted, with no effect: {}.\nSlurm's other options are refused by name.",
                harmless.join(", ")
            );
        }
    }
    print(text)
}
