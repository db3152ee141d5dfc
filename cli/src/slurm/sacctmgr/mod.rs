//! `sacctmgr`: accounts, users, associations, coordinators and QOS.

mod change;
mod files;
mod show;
mod words;

use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::{Entity, Verb};
use berth_slurm::getopt::Opt;
use berth_slurm::policy::find_named;
use berth_slurm::text::quoted;

use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Version};
use super::syntax::{Line, Syntax, Word};
use super::{Error, check_clusters, print, print_version};

const COMMAND: &str = "sacctmgr";
const READ_ONLY: &str = "Can't run this command in readonly mode.";

const HELP: &str = "\
Usage: sacctmgr [OPTION...] COMMAND
Shows and changes accounts, users, QOS and their limits.

  add account NAMES [Parent=NAME] [Description=TEXT] [Organization=TEXT] [SETTING...]
  add user NAMES Account=NAMES [Partition=NAMES] [DefaultAccount=NAME] [AdminLevel=LEVEL] [SETTING...]
  add qos NAMES [SETTING...]
  add coordinator Account=NAMES Names=USERS
  modify account|user|qos|cluster [where] CONDITION... set SETTING...
  delete account|user|qos|coordinator [where] CONDITION...
  show account|user|association|qos|coordinator|cluster [where] [CONDITION...]
       [format=FIELD[%WIDTH],...] [withassoc] [withcoord] [withsubaccounts] [tree]
  dump CLUSTER [File=FILE]
  load [File=]FILE [Usage=FILE] [Cluster=NAME]

Conditions   NAMES, Name=, Account=, User=, Partition=, QOS=, Cluster=
Settings     Priority, RawUsage=0, GrpJobs, GrpSubmitJobs, GrpTRES, GrpTRESMins, GrpTRESRunMins,
             GrpWall, MaxTRES, MaxTRESMins, MaxTRESPerNode, MaxWall; -1 removes a limit
  not a QOS  Fairshare, DefaultQOS, QOS (also += and -=), MaxJobs, MaxSubmitJobs
  a QOS      Flags, Preempt, PreemptMode, GraceTime, UsageFactor, MinTRES, and MaxJobs,
             MaxSubmitJobs and MaxTRES, each followed by PerUser or PerAccount

  -i, --immediate          commit without asking
  -n, --noheader           print no header
      --json               print JSON
  -p, --parsable           separate fields by |, and end each line with one
  -P, --parsable2          the same, without the last |
  -s, --associations       as withassoc
  -Q, --quiet              do not say what has changed
  -r, --readonly           refuse changes
  -M, --clusters=NAMES     this cluster's name, or all
  -h, --help               print this help
  -V, --version            print the version";

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Immediate,
    NoHeader,
    Json,
    Parsable { ends_line: bool },
    Associations,
    Quiet,
    ReadOnly,
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::flag("immediate", Own(Flag::Immediate)).short('i'),
    Opt::flag("noheader", Own(Flag::NoHeader)).short('n'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::flag("parsable", Own(Flag::Parsable { ends_line: true })).short('p'),
    Opt::flag("parsable2", Own(Flag::Parsable { ends_line: false })).short('P'),
    Opt::flag("associations", Own(Flag::Associations)).short('s'),
    Opt::flag("quiet", Own(Flag::Quiet)).short('Q'),
    Opt::flag("readonly", Own(Flag::ReadOnly)).short('r'),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("help", Help).short('h').also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::flag("verbose", Harmless).short('v'),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: COMMAND, help: HELP, options: OPTIONS, variables: &[] };

/// `None` only lists.
const VERBS: [(&str, Option<Verb>); 4] = [
    ("add,create", Some(Verb::Add)),
    ("modify,update", Some(Verb::Modify)),
    ("delete,remove", Some(Verb::Delete)),
    ("show,list", None),
];

const ENTITIES: [(&str, Entity); 6] = [
    ("accounts,acct", Entity::Account),
    ("associations", Entity::Association),
    ("users", Entity::User),
    ("qos", Entity::Qos),
    ("clusters", Entity::Cluster),
    ("coordinators", Entity::Coordinator),
];

#[derive(Default)]
struct Options {
    immediate: bool,
    no_header: bool,
    json: bool,
    parsable: Option<bool>,
    with_associations: bool,
    quiet: bool,
    read_only: bool,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    check_clusters(&line.clusters)?;
    let (mut options, mut words) = (Options::default(), Vec::new());
    for word in line.words {
        match word {
            Word::Operand(word) => words.push(word.to_string_lossy().into_owned()),
            Word::Option(flag, _) => match flag {
                Flag::Immediate => options.immediate = true,
                Flag::NoHeader => options.no_header = true,
                Flag::Json => options.json = true,
                Flag::Parsable { ends_line } => options.parsable = Some(ends_line),
                Flag::Associations => options.with_associations = true,
                Flag::Quiet => options.quiet = true,
                Flag::ReadOnly => options.read_only = true,
            },
        }
    }
    match words.split_first() {
        Some((verb, rest)) if verb.eq_ignore_ascii_case("dump") => return files::dump(rest),
        Some((verb, _)) if verb.eq_ignore_ascii_case("load") && options.read_only => {
            return Err(Error::new(READ_ONLY));
        }
        Some((verb, rest)) if verb.eq_ignore_ascii_case("load") => return files::load(rest, &options),
        _ => {}
    }
    let [verb, entity, rest @ ..] = &words[..] else {
        return match words.first().map(String::as_str) {
            Some("help") => print(HELP),
            Some("version") => print_version(),
            _ => Err(Error::new("give a command and an entity, as in: sacctmgr show account")),
        };
    };
    let unsupported = |word, known| Error::new(format!("{} is not supported: use {known}", quoted(word)));
    let verb = find_named(verb, VERBS.into_iter())
        .ok_or_else(|| unsupported(verb, "add, modify, delete, show, dump or load"))?;
    let entity = find_named(entity, ENTITIES.into_iter())
        .ok_or_else(|| unsupported(entity, "account, association, cluster, coordinator, qos or user"))?;
    match verb {
        None => show::run(entity, rest, &options),
        Some(_) if options.read_only => Err(Error::new(READ_ONLY)),
        Some(verb) => change::run(verb, entity, rest, &options),
    }
}
