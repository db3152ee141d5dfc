//! `sshare`: the shares and usage of accounts and users.

use std::ffi::OsString;
use std::process::ExitCode;

use berth_proto::SharesTable;
use berth_proto::query_request::Table;
use berth_slurm::fields::SHARE_FIELDS;
use berth_slurm::format::{Command, named_layout};
use berth_slurm::getopt::Opt;
use nix::unistd::{User, getuid};

use super::listing::{Listing, list, unrecognized, warn_of_mistyped_accounts};
use super::syntax::Handling::{self, Clusters, Harmless, Help, Own, Version};
use super::syntax::{Line, Syntax, Word};
use super::{Error, print, uid_of};

const HELP: &str = "\
Usage: sshare [OPTION...]
Lists the shares and the usage of accounts and users.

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
}

static OPTIONS: &[Opt<Handling<Flag>>] = &[
    Opt::value("accounts", Own(Flag::Accounts)).short('A'),
    Opt::flag("all", Own(Flag::All)).short('a'),
    Opt::value("users", Own(Flag::Users)).short('u'),
    Opt::flag("Users", Own(Flag::OnlyUsers)).short('U'),
    Opt::flag("long", Own(Flag::Long)).short('l'),
    Opt::flag("partition", Own(Flag::Partition)).short('m'),
    Opt::value("format", Own(Flag::Format)).short('o'),
    Opt::flag("helpformat", Own(Flag::HelpFormat)).short('e'),
    Opt::flag("noheader", Own(Flag::NoHeader)).short('n'),
    Opt::flag("json", Own(Flag::Json)),
    Opt::flag("parsable", Own(Flag::Parsable { ends_line: true })).short('p'),
    Opt::flag("parsable2", Own(Flag::Parsable { ends_line: false })).short('P'),
    Opt::value("clusters", Clusters).short('M').also(&["cluster"]),
    Opt::flag("help", Help).short('h').also(&["usage"]),
    Opt::flag("version", Version).short('V'),
    Opt::flag("verbose", Harmless).short('v'),
];

pub(super) static SYNTAX: Syntax<Flag> =
    Syntax { command: "sshare", help: HELP, options: OPTIONS, variables: &[("SLURM_CLUSTERS", "clusters")] };

pub fn main(args: Vec<OsString>) -> ExitCode {
    SYNTAX.run(args, run)
}

fn run(line: Line<Flag>) -> Result<ExitCode, Error> {
    let mut listing = Listing::new(Command::Sacct, "Couldn't get shares from controller: ")?;
    let (mut table, mut format, mut parsable) = (SharesTable::default(), None, None);
    let (mut all, mut partition, mut figures) = (false, "", SHORT);
    listing.query.clusters = line.clusters;
    for word in line.words {
        let (flag, given) = match word {
            Word::Option(flag, given) => (flag, given),
            Word::Operand(word) => return Err(unrecognized(&word)),
        };
        match flag {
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
