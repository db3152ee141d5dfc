//! What `sbatch`, `srun` and `salloc` share: reading their options, and what they send of their own process.

use std::env;
use std::ffi::OsString;
use std::fmt::Write;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_proto as pb;
use berth_slurm::getopt::{Item, Parser};
use berth_slurm::input;
use berth_slurm::options::{Effect, Given, Information, JobOption, OptionError, Options, Source};
use berth_slurm::values::parse_umask;
use berth_state::MAX_CONTENT_BYTES;
use nix::sys::stat::{Mode, umask};

use super::{Error, print, print_version};

pub struct Usage {
    pub synopsis: &'static str,
    pub about: &'static str,
}

/// Ends a command, with the exit code that the user has chosen for its errors.
pub fn finish(command: &str, result: Result<ExitCode, Error>) -> ExitCode {
    let chosen = || env::var("SLURM_EXIT_ERROR").ok()?.parse().ok().filter(|&code| code > 0);
    let with_code = |error: Error| {
        let code = chosen().unwrap_or(error.code);
        error.with_code(code)
    };
    super::finish(command, result.map_err(with_code))
}

impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Self::new(&error).with_code(error.exit_code)
    }
}

pub type Sourced = (Given, Source);

/// The options, and then the script or command and its arguments.
pub fn split_command_line(
    table: impl Iterator<Item = &'static JobOption> + Clone,
    args: Vec<OsString>,
) -> Result<(Vec<Sourced>, Vec<OsString>), Error> {
    let mut parser = Parser::new(table, args);
    let mut flags = Vec::new();
    while let Some(item) = parser.next() {
        match item.map_err(|error| Error::from(error).with_code(OptionError::USAGE))? {
            Item::Option(given) => flags.push((given, Source::CommandLine)),
            Item::Operand(script) => return Ok((flags, [vec![script], parser.rest()].concat())),
        }
    }
    Ok((flags, Vec::new()))
}

pub fn resolve<'a>(given: impl IntoIterator<Item = &'a Sourced>) -> Result<Options, OptionError> {
    let mut options = Options::default();
    given.into_iter().try_for_each(|(given, source)| options.apply(given, source))?;
    Ok(options)
}

/// Checks the options against each other, and lists them under `--verbose`.
pub fn settle(command: &str, options: &mut Options, given: &[Sourced]) -> Result<(), Error> {
    for (given, source) in given.iter().filter(|_| options.verbose) {
        let value = given.value.as_ref().map(|_| format!("={}", given.text())).unwrap_or_default();
        Error::note(format!("{source}--{}{value}", given.opt.long)).report(command);
    }
    if let Some(warning) = options.settle()?.filter(|_| !options.quiet) {
        Error::note(warning).report(command);
    }
    let names = options.clusters.as_ref().map(|names| names.split(',').map(str::to_owned).collect());
    options.clusters = names.map(super::require_this_cluster).transpose()?;
    Ok(())
}

/// The directories, host and umask.
pub fn process(options: &Options) -> Result<pb::Process, Error> {
    let here = env::current_dir().map_err(|error| Error::new(format!("getcwd failed: {error}")))?;
    let work_dir =
        if options.chdir.as_os_str().is_empty() { here.clone() } else { here.join(&options.chdir) };
    Ok(pb::Process {
        work_dir: work_dir.into_os_string().into_vec(),
        submit_dir: here.into_os_string().into_vec(),
        submit_host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        umask: options.umask.map_or_else(job_umask, Ok)?,
        ..pb::Process::default()
    })
}

/// The variables to pass on.
pub fn environment(options: &Options, own: &[(OsString, OsString)]) -> Result<Vec<u8>, Error> {
    let file = options.export_file.as_deref().map(read_export_file).transpose()?;
    let mut environment = options.export.environment(own, file.as_deref());
    if options.wants_login {
        environment.extend(format!("{}=1\0", berth_slurm::env::GET_USER_ENV).as_bytes());
    }
    let environment = berth_slurm::limits::add_own(&environment, options.propagate.as_deref());
    if environment.len() > MAX_CONTENT_BYTES {
        let (size, mib) = (environment.len(), MAX_CONTENT_BYTES >> 20);
        return Err(Error::new(format!(
            "the job's environment takes {size} bytes, and the limit is {mib} MiB"
        )));
    }
    Ok(environment)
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
        // It can only be read by replacing it.
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        return Ok(mask.bits());
    };
    parse_umask(&text.to_string_lossy()).map_err(|error| Error::new(format!("SLURM_UMASK: {error}")))
}

pub fn inform(
    information: Information,
    table: impl Iterator<Item = &'static JobOption> + Clone,
    usage: &Usage,
) -> Result<ExitCode, Error> {
    match information {
        Information::Version => print_version(),
        Information::Usage => {
            let options: Vec<_> = implemented(table).map(|opt| format!("[{}]", opt.synopsis())).collect();
            print(format!("Usage: {}\n{}", usage.synopsis, options.join(" ")))
        }
        Information::Help => print(help(table, usage)),
    }
}

fn implemented(table: impl Iterator<Item = &'static JobOption>) -> impl Iterator<Item = &'static JobOption> {
    table.filter(|opt| matches!(opt.id.effect, Effect::Sets(_)))
}

pub fn help(table: impl Iterator<Item = &'static JobOption> + Clone, usage: &Usage) -> String {
    let mut text = format!("Usage: {}\n{}\n\n", usage.synopsis, usage.about);
    for opt in implemented(table.clone()) {
        let short = opt.short.map(|letter| format!("-{letter},")).unwrap_or_default();
        let _ = writeln!(text, "  {short:3} {:29} {}", opt.synopsis(), opt.id.about);
    }
    let harmless = table.filter(|opt| matches!(opt.id.effect, Effect::Harmless));
    let harmless = harmless.map(|opt| format!("--{}", opt.long)).collect::<Vec<_>>().join(", ");
    format!("{text}\nAccepted, with no effect: {harmless}.\nSlurm's other options are refused by name.")
}
