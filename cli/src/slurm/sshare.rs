//! `sshare`: the shares and usage of accounts and users.

use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::SharesTable;
use berth_proto::query_request::Table;
use berth_slurm::fields::SHARE_FIELDS;
use berth_slurm::format::{Command, named_layout};
use berth_slurm::getopt::{Item, Opt, Parser};
use nix::unistd::{User, getuid};

use super::listing::{Listing, list, unrecognized, warn_of_mistyped_accounts};
use super::{Error, finish, from_environment, print, print_version, uid_of};

const HELP: &str = "\
Usage: sshare [OPTION...]

  -A, --accounts=NAMES     only these accounts
  -a, --all                all users, not only you
  -u, --users=NAMES        these users
  -U, --Users              only users, without their accounts
  -l, --long               more columns
  -m, --partition          add the partition of each association
  -o, --format=FIELDS      NAME[%WIDTH],...; --helpformat lists the names
  -n, --noheader           print no header
      --json               print JSON
  -p, --parsable           separate fields by |, and end each line with one
  -P, --parsable2          the same, without the last |
  -M, --clusters=NAME      this cluster's name, or all
  -h, --help               print this help
  -V, --version            print the version";

const SHORT: &str = "RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG: &str =
    "RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins";

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Accounts,
    All,
    Users,
    OnlyUsers,
    Long,
    Partition,
    Format,
    HelpFormat,
    NoHeader,
    Json,
    Parsable { ends_line: bool },
    Clusters,
    Help,
    Version,
    Harmless,
}

pub(super) static OPTIONS: &[Opt<Flag>] = &[
    Opt::value("accounts", Flag::Accounts).short('A'),
    Opt::flag("all", Flag::All).short('a'),
    Opt::value("users", Flag::Users).short('u'),
    Opt::flag("Users", Flag::OnlyUsers).short('U'),
    Opt::flag("long", Flag::Long).short('l'),
    Opt::flag("partition", Flag::Partition).short('m'),
    Opt::value("format", Flag::Format).short('o'),
    Opt::flag("helpformat", Flag::HelpFormat).short('e'),
    Opt::flag("noheader", Flag::NoHeader).short('n'),
    Opt::flag("json", Flag::Json),
    Opt::flag("parsable", Flag::Parsable { ends_line: true }).short('p'),
    Opt::flag("parsable2", Flag::Parsable { ends_line: false }).short('P'),
    Opt::value("clusters", Flag::Clusters).short('M').also(&["cluster"]),
    Opt::flag("help", Flag::Help).short('h').also(&["usage"]),
    Opt::flag("version", Flag::Version).short('V'),
    Opt::flag("verbose", Flag::Harmless).short('v'),
];

pub fn main(args: Vec<OsString>) -> ExitCode {
    finish("sshare", run(args))
}

fn run(args: Vec<OsString>) -> Result<ExitCode, Error> {
    let mut listing = Listing::new(Command::Sacct, "Couldn't get shares from controller: ")?;
    let (mut table, mut format, mut parsable) = (SharesTable::default(), None, None);
    let (mut all, mut partition, mut figures) = (false, "", SHORT);
    for item in from_environment(OPTIONS, &[("SLURM_CLUSTERS", "clusters")]).chain(Parser::new(OPTIONS, args))
    {
        let given = match item? {
            Item::Option(given) => given,
            Item::Operand(word) => return Err(unrecognized(&word)),
        };
        match given.opt.id {
            Flag::Accounts => {
                table.accounts.extend(list(&given)?.iter().map(|name| name.to_ascii_lowercase()))
            }
            Flag::All => all = true,
            Flag::Users => table.users.extend(list(&given)?),
            Flag::OnlyUsers => table.only_users = true,
            Flag::Long => figures = LONG,
            Flag::Partition => partition = "Partition,",
            Flag::Format => format = Some(list(&given)?.join(",")),
            Flag::HelpFormat => {
                return print(SHARE_FIELDS.iter().map(|field| field.name).collect::<Vec<_>>().join("\n"));
            }
            Flag::NoHeader => listing.no_header = true,
            Flag::Json => listing.json = true,
            Flag::Parsable { ends_line } => parsable = Some(ends_line),
            Flag::Clusters => listing.query.clusters = list(&given)?,
            Flag::Help => return print(HELP),
            Flag::Version => return print_version(),
            Flag::Harmless => {}
        }
    }
    table.users = if all { Vec::new() } else { with_uids(table.users) };
    let layout =
        named_layout(SHARE_FIELDS, &format.unwrap_or_else(|| format!("Account,User,{partition}{figures}")))?;
    warn_of_mistyped_accounts("sshare", &table.accounts);
    listing.print_table(Table::Shares(table), layout, parsable)
}

/// The users named, or else the caller. A user with no association is listed by uid.
fn with_uids(mut names: Vec<String>) -> Vec<String> {
    if names.is_empty() {
        names.push(
            User::from_uid(getuid()).ok().flatten().map_or_else(|| getuid().to_string(), |user| user.name),
        );
    }
    let uids: Vec<_> = names.iter().filter_map(|name| Some(uid_of(name).ok()?.to_string())).collect();
    [names, uids].concat()
}
