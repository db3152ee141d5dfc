//! `berth token`: bearer tokens for HTTP. The secret is made here, and only its digest leaves this process.

use std::fmt::Write;
use std::process::ExitCode;

use berth_client::Local;
use berth_proto::{self as pb, answer::Figures, query_request::Table, token_change::Kind};
use berth_slurm::format::write_json;
use berth_slurm::text::printable;
use berth_slurm::values::{format_date, parse_duration};
use berth_state::{SECRET_PREFIX, Time, TokenDigest};
use clap::{ArgGroup, Subcommand};
use jiff::tz::TimeZone;
use serde_json::json;

use crate::slurm::{Error, print, uid_of};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token, with which its holder can run jobs as you
    Create {
        /// What it is for
        #[arg(long, default_value = "", hide_default_value = true)]
        name: String,
        /// Minutes, H:M:S or D-H, up to 366 days
        #[arg(long, value_name = "TIME", default_value = "30-0", value_parser = parse_duration)]
        lifetime: u32,
        /// Let it see what you see, and change nothing
        #[arg(long)]
        read_only: bool,
    },
    /// List your tokens, without their secrets
    List {
        /// Every user's, for an administrator
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a token at once, on every controller
    #[command(group = ArgGroup::new("which").required(true))]
    Revoke {
        /// Its id, or the token itself
        #[arg(group = "which")]
        token: Option<String>,
        /// All of this user's
        #[arg(long, group = "which")]
        user: Option<String>,
    },
}

pub fn run(command: Command) -> Result<ExitCode, Error> {
    let cluster = Local::connect().map_err(Error::new)?;
    match command {
        Command::Create { name, lifetime, read_only } => {
            let new = pb::NewToken { name, lifetime_s: lifetime, read_only, ..Default::default() };
            print(create(&cluster, new)?)
        }
        Command::List { all, json } => {
            let table = Some(Table::Tokens(pb::TokensTable { all }));
            let answer = crate::explain::answer(&cluster, pb::QueryRequest { table, ..Default::default() });
            let Some(Figures::Tokens(pb::Tokens { tokens })) = answer.map_err(Error::new)?.figures else {
                return Err(Error::new("the controller sent no tokens"));
            };
            print(if json { to_json(&tokens) } else { to_table(&tokens) })
        }
        Command::Revoke { token, user } => {
            let kind = match token {
                Some(text) => Kind::Revoke(id_of(&text)?),
                None => Kind::RevokeAll(uid_of(&user.unwrap_or_default())?),
            };
            change(&cluster, kind).map(|()| ExitCode::SUCCESS)
        }
    }
}

/// Fills in the digest, and returns the secret.
pub fn create(cluster: &Local, new: pb::NewToken) -> Result<String, Error> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(Error::new)?;
    let (secret, digest) = TokenDigest::mint(random);
    change(cluster, Kind::Create(pb::NewToken { digest: digest.0.into(), ..new })).map(|()| secret)
}

fn change(cluster: &Local, kind: Kind) -> Result<(), Error> {
    let change = pb::Change { kind: Some(pb::change::Kind::Token(pb::TokenChange { kind: Some(kind) })) };
    let reply = cluster.write(pb::write_request::Kind::Change(change)).map_err(Error::new)?;
    reply.refusals.first().map_or(Ok(()), |refusal| Err(Error::new(&refusal.detail)))
}

fn id_of(text: &str) -> Result<u64, Error> {
    if text.starts_with(SECRET_PREFIX) {
        return Ok(TokenDigest::of(text).id());
    }
    u64::from_str_radix(text, 16).map_err(|_| Error::new("give a token, or an id from `berth token list`"))
}

fn user(token: &pb::Token) -> &str {
    token.owner.as_ref().map_or("", |owner| &owner.name)
}

fn to_json(tokens: &[pb::Token]) -> String {
    let describe = |token: &pb::Token| {
        json!({
            "id": format!("{:016x}", token.id),
            "user": user(token),
            "name": token.name,
            "read_only": token.read_only,
            "created": Time(token.created_ms).seconds(),
            "expires": Time(token.expires_ms).seconds(),
        })
    };
    let mut text = String::new();
    write_json(&mut text, &json!({ "tokens": Vec::from_iter(tokens.iter().map(describe)) }));
    text
}

fn to_table(tokens: &[pb::Token]) -> String {
    let zone = TimeZone::system();
    let mut text = format!("{:16}  {:12}  {:6}  {:19}  NAME", "ID", "USER", "ACCESS", "EXPIRES");
    for token in tokens {
        let (access, expires) =
            (if token.read_only { "read" } else { "write" }, format_date(token.expires_ms, &zone));
        let (user, name) = (printable(user(token)), printable(&token.name));
        let _ = write!(text, "\n{:016x}  {user:12}  {access:6}  {expires}  {name}", token.id);
    }
    text
}
