//! A submission in JSON, read with the parsers of `sbatch`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use berth_proto as pb;
use berth_slurm::env::GET_USER_ENV;
use berth_slurm::getopt::{Item, Parser};
use berth_slurm::options::{Given, Options, Source, table};
use berth_slurm::script::Script;
use berth_slurm::text::quoted;
use nix::unistd::User;
use serde::{Deserialize, Serialize};
use tonic::Status;
use utoipa::ToSchema;

use super::capped;

/// What the script goes by in messages, and the job unless it is given a name.
const SCRIPT: &str = "script";
const UMASK: u32 = 0o022;
/// A few bytes of an option can take milliseconds to expand.
const MAX_OPTIONS: usize = 200;
const MAX_HOST_LISTS: usize = 8;
/// Bounds what parsing them builds, which can be an option for each byte.
const MAX_DIRECTIVE_KIB: usize = 64;
const MAX_WARNINGS: usize = 5;

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"script": "#!/bin/sh\nhostname\n", "options": ["--time=5", "--job-name=hello"]}))]
pub struct Submission {
    /// The text of a batch script, whose `#SBATCH` lines count. Leave it out with `--wrap`.
    script: Option<String>,
    /// The words that would follow `sbatch`.
    #[serde(default, deserialize_with = "capped::list")]
    options: Vec<String>,
    /// For the script.
    #[serde(default, deserialize_with = "capped::list")]
    arguments: Vec<String>,
    /// Set on top of the user's login environment.
    #[serde(default, deserialize_with = "capped::object")]
    environment: BTreeMap<String, String>,
    /// The absolute path from which `sbatch` would be run. By default, the user's home.
    work_dir: Option<String>,
}

type Sourced = (Given, Source);

fn invalid(cause: impl ToString) -> Status {
    Status::invalid_argument(cause.to_string())
}

/// Refuses what would act on this process rather than on the job. Above all, no file is opened here.
fn check(given: &[Sourced]) -> Result<(), Status> {
    let is_host_list = |given: &Given| matches!(given.opt.long, "nodelist" | "exclude");
    if given.len() > MAX_OPTIONS
        || given.iter().filter(|(given, _)| is_host_list(given)).count() > MAX_HOST_LISTS
    {
        return Err(invalid(format!(
            "a job may have {MAX_OPTIONS} options, and {MAX_HOST_LISTS} host lists, at most"
        )));
    }
    for (given, source) in given {
        let why = match given.opt.long {
            "nodefile" | "export-file" => "the controller reads no files",
            _ if is_host_list(given) && given.bytes().contains(&b'/') => "the controller reads no files",
            "propagate" => "there is no process whose limits could be passed on",
            "wait" => "follow /api/v1/events",
            "test-only" | "help" | "usage" | "version" => "it would submit nothing",
            _ => continue,
        };
        return Err(invalid(format!("{source}this --{} is not for the API: {why}", given.opt.long)));
    }
    Ok(())
}

fn flags(words: Vec<String>) -> Result<Vec<Sourced>, Status> {
    let items = Parser::new(table::sbatch(), words.into_iter().map(OsString::from).collect());
    let flag = |item| match item {
        Item::Option(given) => Ok((given, Source::CommandLine)),
        Item::Operand(word) => Err(invalid(format!("{} is not an option", quoted(&word.to_string_lossy())))),
    };
    // One too many is enough for `check` to refuse.
    items.take(MAX_OPTIONS + 1).map(|item| flag(item.map_err(invalid)?)).collect()
}

fn script_of(text: &str) -> Result<Script, Status> {
    let is_directive =
        |line: &&str| ["#SBATCH", "#PBS"].iter().any(|mark| line.trim_start().starts_with(mark));
    if text.lines().filter(is_directive).map(str::len).sum::<usize>() > MAX_DIRECTIVE_KIB << 10 {
        return Err(invalid(format!(
            "a script's #SBATCH and #PBS lines may take {MAX_DIRECTIVE_KIB} KiB at most"
        )));
    }
    Script::new(text.into()).map_err(invalid)
}

/// The script's own options, weakest first, and then `flags`. Also gives its umask, and warnings.
fn with_directives(script: &Script, flags: Vec<Sourced>) -> Result<(Vec<Sourced>, u32, Vec<String>), Status> {
    let mut header = script.header(SCRIPT).map_err(invalid)?;
    if header.options.iter().chain(&flags).all(|(given, _)| given.opt.long != "ignore-pbs") {
        if let Some(line) = header.foreign_line {
            return Err(invalid(format!("{SCRIPT} line {line}: #BSUB lines are not supported")));
        }
        let pbs = script.pbs_header(SCRIPT).map_err(invalid)?;
        header.options.extend(pbs.options);
        header.ignored.extend(pbs.ignored);
        (header.default_memory, header.umask) = (pbs.default_memory, pbs.umask);
    }
    header.options.extend(flags);
    header.default_memory.add_to(&mut header.options);
    let warnings = header.ignored.iter().take(MAX_WARNINGS).map(|ignored| format!("{SCRIPT} {ignored}"));
    Ok((header.options, header.umask.unwrap_or(UMASK), warnings.collect()))
}

/// Blocks.
fn submit_dir(named: Option<String>, uid: u32) -> Result<PathBuf, Status> {
    let home = || Some(User::from_uid(uid.into()).ok()??.dir);
    let dir = named.map(PathBuf::from).or_else(home).filter(|dir| dir.is_absolute());
    dir.ok_or_else(|| invalid("`work_dir` must be an absolute path"))
}

impl Submission {
    fn check_text(&self) -> Result<(), Status> {
        let variables = self.environment.iter().flat_map(|(name, value)| [name, value]);
        let mut texts = self.options.iter().chain(&self.arguments).chain(&self.work_dir).chain(variables);
        if texts.any(|text| text.contains('\0')) {
            return Err(invalid("only the script may hold a NUL"));
        }
        match self.environment.keys().find(|name| name.is_empty() || name.contains('=')) {
            Some(name) => Err(invalid(format!("{} is not the name of a variable", quoted(name)))),
            None => Ok(()),
        }
    }

    /// What `sbatch` would send, and its warnings. Blocks.
    pub fn resolve(self, uid: u32, cluster: &str) -> Result<(pb::Submit, Vec<String>), Status> {
        self.check_text()?;
        let text = self.script.as_deref().map(|text| text.trim_start_matches('\u{feff}'));
        let script = text.map(script_of).transpose()?;
        let (given, umask, mut notes) = match &script {
            Some(script) => with_directives(script, flags(self.options)?)?,
            None => (flags(self.options)?, UMASK, Vec::new()),
        };
        check(&given)?;
        let mut options = Options::default();
        given.iter().try_for_each(|(given, source)| options.apply(given, source)).map_err(invalid)?;
        notes.extend(options.settle().map_err(invalid)?);
        let is_here = |name: &str| [cluster, "all"].iter().any(|known| name.eq_ignore_ascii_case(known));
        if let Some(names) = options.clusters.as_ref().filter(|names| !names.split(',').all(is_here)) {
            return Err(invalid(format!("No cluster {} known: this is {cluster}", quoted(names))));
        }
        let (script, name) = match (script, &options.wrap) {
            (Some(script), None) => (script, SCRIPT),
            (None, Some(command)) if self.arguments.is_empty() => (Script::wrap(command.as_bytes()), "wrap"),
            _ => return Err(invalid("give either `script`, or the option --wrap and no `arguments`")),
        };
        let here = submit_dir(self.work_dir, uid)?;
        let work_dir =
            if options.chdir.as_os_str().is_empty() { here.clone() } else { here.join(&options.chdir) };
        let process = pb::Process {
            work_dir: work_dir.into_os_string().into_vec(),
            submit_dir: here.into_os_string().into_vec(),
            arguments: self.arguments.into_iter().map(String::into_bytes).collect(),
            umask,
            ..Default::default()
        };
        let variables = self.environment.into_iter().chain([(GET_USER_ENV.into(), "1".into())]);
        let variables: Vec<_> = variables.map(|(name, value)| (name.into(), value.into())).collect();
        let environment = options.export.environment(&variables, None).into();
        let request = Some(options.request(name, process));
        Ok((pb::Submit { request, script: script.into_bytes().into(), environment }, notes))
    }
}
