//! `sacctmgr add`, `modify` and `delete`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use berth_client::Local;
use berth_proto::{self as pb, Cause, Entity, Verb, change, write_request};
use berth_slurm::policy::{edit, is_edit};
use berth_slurm::refusal;
use berth_slurm::text::printable;
use nix::poll::{PollFd, PollFlags, poll};

use super::words::{select, split};
use super::{COMMAND, Options};
use crate::slurm::{Error, print, uid_of, warn};

pub const NO_DATABASE: &str = "Problem talking to the database: ";
const ANSWER_MS: u16 = 30_000;

/// By full name, as the caller gave them.
type Settings<'a> = BTreeMap<&'static str, &'a str>;

pub fn run(verb: Verb, entity: Entity, words: &[String], options: &Options) -> Result<ExitCode, Error> {
    let (manage, settings) = parse(verb, entity, words)?;
    let asks = !options.immediate;
    let done = send(change::Kind::Manage(pb::Manage { dry_run: asks, ..manage.clone() }.into()))?;
    if done.names.is_empty() && done.associations.is_empty() {
        let nothing = match (verb, entity) {
            (Verb::Add, Entity::Cluster) => {
                format!(" This cluster {} already exists.  Not adding.", done.cluster)
            }
            (Verb::Add, _) => " Nothing new added.".into(),
            (Verb::Modify, _) => " Nothing modified".into(),
            (Verb::Delete, _) => " Nothing deleted".into(),
        };
        return Err(Error::bare(nothing).on_stdout());
    }
    if asks || !options.quiet {
        print(
            describe(verb, entity, &done, &settings)
                .iter()
                .map(|line| printable(line))
                .collect::<Vec<_>>()
                .join("\n"),
        )?;
    }
    if (verb, entity) == (Verb::Add, Entity::User) {
        for name in done.names.iter().filter(|name| uid_of(name).is_err()) {
            warn(COMMAND, format_args!("there is no uid for user '{name}'"));
        }
    }
    if asks && !is_confirmed()? {
        return print(" Changes Discarded");
    }
    if asks {
        send(change::Kind::Manage(manage.into()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn parse(verb: Verb, entity: Entity, words: &[String]) -> Result<(pb::Manage, Settings<'_>), Error> {
    let (mut selection, mut edits, mut settings) =
        (pb::Selection::default(), pb::Edits::default(), Settings::new());
    let mut is_setting = false;
    for word in words {
        let (key, value) = split(word);
        if word.eq_ignore_ascii_case("where") || word.eq_ignore_ascii_case("set") {
            is_setting = verb == Verb::Modify && word.eq_ignore_ascii_case("set");
        } else if is_setting || verb == Verb::Add && key.len() > 1 && is_edit(entity, key) {
            let name = edit(&mut edits, entity, if key.is_empty() { word } else { key }, value);
            settings.insert(
                name.map_err(|error| Error::bare(format!(" Unknown option: {word} ({error})")))?,
                value,
            );
        } else {
            select(&mut selection, entity, word, false)?;
        }
    }
    let is_unnamed = pb::Selection { clusters: Vec::new(), ..selection.clone() } == pb::Selection::default();
    if is_unnamed && entity != Entity::Cluster && (verb != Verb::Modify || selection.clusters.is_empty()) {
        return Err(Error::new("name what is to be added, modified or deleted"));
    }
    if verb == Verb::Modify && settings.is_empty() {
        return Err(Error::bare(" You didn't give me anything to set"));
    }
    let (verb, entity) = (verb.into(), entity.into());
    Ok((
        pb::Manage { verb, entity, selection: Some(selection), edits: Some(edits), dry_run: false },
        settings,
    ))
}

pub fn send(kind: change::Kind) -> Result<pb::Managed, Error> {
    let change = pb::Change { kind: Some(kind) };
    let reply = Local::connect().and_then(|cluster| cluster.write(write_request::Kind::Change(change)));
    let reply = reply.map_err(|error| Error::cluster(NO_DATABASE, error))?;
    match reply.refusals.first() {
        Some(refusal) if refusal.cause() == Cause::Denied => Err(Error::new(refusal::describe(refusal))),
        Some(refusal) => Err(Error::new(&refusal.detail)),
        None => Ok(*reply.managed.unwrap_or_default()),
    }
}

/// With nobody to answer, the command fails: a script that lacks `-i` must not seem to have worked.
pub fn is_confirmed() -> Result<bool, Error> {
    io::stdout().write_all(b"Would you like to commit changes? (You have 30 seconds to decide)\n(N/y): ")?;
    io::stdout().flush()?;
    let (stdin, mut answer) = (io::stdin(), String::new());
    let is_ready = poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], ANSWER_MS) == Ok(1);
    if !is_ready || stdin.read_line(&mut answer).unwrap_or(0) == 0 {
        print("")?;
        return Err(Error::new("no answer came, so nothing has changed (-i commits without asking)"));
    }
    Ok(answer.trim_start().starts_with(['y', 'Y']))
}

/// The lines that say what a change does, under Slurm's headings.
fn describe(verb: Verb, entity: Entity, done: &pb::Managed, settings: &Settings) -> Vec<String> {
    let (of_names, of_associations) = match (verb, entity) {
        (Verb::Add, Entity::Account) => ("Adding Account(s)", "Associations"),
        (Verb::Add, Entity::Qos) => ("Adding QOS(s)", ""),
        (Verb::Add, Entity::Coordinator) => ("", "Adding Coordinator User(s)"),
        (Verb::Add, _) => ("Adding User(s)", "Associations ="),
        (Verb::Modify, Entity::Account) => ("Modified accounts...", "Modified account associations..."),
        (Verb::Modify, Entity::User) => ("Modified users...", "Modified user associations..."),
        (Verb::Modify, _) => ("Modified qos...", "Modified cluster defaults for associations..."),
        (Verb::Delete, Entity::Account) => ("Deleting accounts...", "Deleting account associations..."),
        (Verb::Delete, Entity::User) => ("Deleting users...", "Deleting user associations..."),
        (Verb::Delete, _) => ("Deleting QOS(s)...", "Removed Coordinators (sub accounts not listed)..."),
    };
    let association = |def: &pb::Association| {
        let (pb::Association { account, user, parent, .. }, cluster) = (def, &done.cluster);
        let partition =
            if def.partition.is_empty() { String::new() } else { format!(" P = {:<10}", def.partition) };
        match (verb, user.is_empty()) {
            _ if entity == Entity::Coordinator => format!("U = {user:<9} A = {account:<10}"),
            (Verb::Add, true) => format!("A = {account:<10} C = {cluster:<10}"),
            (Verb::Add, false) => format!("U = {user:<9} A = {account:<10} C = {cluster:<10}{partition}"),
            (_, true) if parent.is_empty() => format!("C = {cluster:<10} A = {account}"),
            (_, true) => format!("C = {cluster:<10} A = {account} of {parent}"),
            (Verb::Modify, false) => format!("C = {cluster:<10} A = {account:<20} U = {user:<9}{partition}"),
            (Verb::Delete, false) => format!("C = {cluster:<10} A = {account:<10} U = {user:<9}{partition}"),
        }
    };
    let settings =
        settings.iter().filter(|_| verb == Verb::Add).map(|(name, value)| format!("{name:<13} = {value}"));
    let parts = [
        (of_names, done.names.clone()),
        (of_associations, done.associations.iter().map(association).collect()),
        (if entity == Entity::User { "Non Default Settings" } else { "Settings" }, settings.collect()),
    ];
    let parts = parts.into_iter().filter(|(_, lines)| !lines.is_empty());
    parts
        .flat_map(|(heading, lines)| {
            [format!(" {heading}")].into_iter().chain(lines.into_iter().map(|line| format!("  {line}")))
        })
        .collect()
}
