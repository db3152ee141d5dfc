//! `scontrol create`, `update` and `delete` for advance reservations.

use std::process::ExitCode;

use berth_proto::change::Kind;
use berth_proto::query_request::Table;
use berth_proto::{Cause, Names, Reservation, Reserve, UNLIMITED};
use berth_slurm::fields::Value;
use berth_slurm::format::Command;
use berth_slurm::values::{
    ValueError, parse_begin, parse_node_range, parse_number, parse_time_limit, split_list,
};
use berth_slurm::{hostlist, refusal};
use berth_state::Time;
use nix::unistd::{Uid, User};

use super::change::{Setting, known, settings};
use crate::slurm::listing::Listing;
use crate::slurm::{Error, print, send_change, uid_of};

const KEYS: [&str; 12] = [
    "ReservationName",
    "Name",
    "StartTime",
    "EndTime",
    "Duration",
    "Users",
    "Accounts",
    "Nodes",
    "NodeCnt",
    "CoreCnt",
    "PartitionName",
    "Flags",
];

/// A start further back than this is taken for a mistake.
const MAX_BACKDATING_MS: i64 = 600_000;

/// Whether a word is `ReservationName`, or as much of it as Slurm needs.
pub fn is_entity(word: &str) -> bool {
    word.len() >= 3 && "reservationname".starts_with(&word.to_ascii_lowercase())
}

pub fn create(args: &[String]) -> Result<ExitCode, Error> {
    const FAILED: &str = "Error creating the reservation: ";
    let settings = about_reservation("create", args)?;
    let mut draft = Draft::default();
    draft.apply(&settings)?;
    let missing = |what| Error::new(format!("{what}.  No reservation created."));
    draft.start_ms.ok_or_else(|| missing("A start time must be given"))?;
    draft.end.as_ref().ok_or_else(|| missing("An end time or duration must be given"))?;
    let mut wanted = draft.finish(FAILED)?;
    let first = wanted.accounts.first().or(wanted.users.first());
    let first = first.ok_or_else(|| missing("Either Users and/or Accounts must be specified"))?;
    if wanted.nodes.is_empty() && wanted.node_count == 0 && wanted.core_count == 0 {
        return Err(missing("CoreCnt, Nodes, NodeCnt or PartitionName must be specified"));
    }
    if wanted.name.is_empty() {
        let names = fetch(FAILED, Table::Reservations(Names::default()), ["name"])?;
        let numbers = names.iter().filter_map(|[name]| name.rsplit_once('_')?.1.parse::<u32>().ok());
        wanted.name = format!("{first}_{}", u64::from(numbers.max().unwrap_or(0)) + 1);
    }
    let name = wanted.name.clone();
    send(FAILED, Kind::Reserve(Reserve { reservation: Some(wanted), ..Reserve::default() }))?;
    print(format_args!("Reservation created: {name}"))
}

pub fn update(settings: &[Setting]) -> Result<ExitCode, Error> {
    const FAILED: &str = "Error updating the reservation: ";
    let name =
        settings.iter().rfind(|(key, _)| is_entity(key)).and_then(|&(_, name)| name).unwrap_or_default();
    if settings.iter().all(|(key, _)| is_entity(key)) {
        return Err(Error::bare("No changes specified"));
    }
    let mut draft = Draft { wanted: existing(FAILED, name)?, ..Draft::default() };
    draft.apply(settings)?;
    let wanted = Reservation { name: name.to_owned(), ..draft.finish(FAILED)? };
    send(FAILED, Kind::Reserve(Reserve { reservation: Some(wanted), replace: true, ..Reserve::default() }))?;
    print("Reservation updated.")
}

pub fn delete(args: &[String]) -> Result<ExitCode, Error> {
    let [(_, Some(name))] = about_reservation("delete", args)?[..] else {
        return Err(Error::bare("delete takes one reservation, as in ReservationName=NAME"));
    };
    send(&format!("delete_reservation ReservationName={name}: "), Kind::DeleteReservation(name.to_owned()))?;
    Ok(ExitCode::SUCCESS)
}

fn about_reservation<'a>(keyword: &str, args: &'a [String]) -> Result<Vec<Setting<'a>>, Error> {
    let settings = Some(settings(args)).filter(|all| all.iter().any(|(key, _)| is_entity(key)));
    settings.ok_or_else(|| Error::new(format!("{keyword} is supported only for a reservation")))
}

fn send(failed: &str, change: Kind) -> Result<(), Error> {
    let refusals = send_change(change).map_err(|error| Error::cluster(failed, error).without_command())?;
    refusals.first().map_or(Ok(()), |why| Err(Error::bare(format!("{failed}{}", refusal::describe(why)))))
}

/// A table's rows as plain text, with times in seconds since the epoch.
fn fetch<const N: usize>(
    failed: &'static str,
    table: Table,
    columns: [&str; N],
) -> Result<Vec<[String; N]>, Error> {
    let mut listing = Listing::new(Command::Scontrol, failed)?;
    (listing.query.table, listing.query.columns) = (Some(table), columns.map(String::from).into());
    let mut found = Vec::new();
    listing.fetch(|rows| {
        listing.each_row(&rows, |row| {
            found.push(std::array::from_fn(|at| match row.get(at) {
                Some(Value::Text(text)) => text.to_string(),
                Some(Value::Number(number) | Value::Time(number)) => number.to_string(),
                _ => String::new(),
            }));
            Ok(())
        })
    })?;
    Ok(found)
}

/// What was asked of the reservation with this name.
fn existing(failed: &'static str, name: &str) -> Result<Reservation, Error> {
    let columns = [
        "start",
        "end",
        "users",
        "accounts",
        "partition",
        "flags",
        "asked_nodes",
        "asked_node_count",
        "asked_core_count",
    ];
    let found = fetch(failed, Table::Reservations(Names { names: vec![name.to_owned()] }), columns)?.pop();
    let [start, end, users, accounts, partition, flags, nodes, node_count, core_count] =
        found.ok_or_else(|| {
            let words = refusal::text(Cause::InvalidReservation);
            Error::bare(format!("{failed}{words} (there is no reservation {name})"))
        })?;
    let ms =
        |seconds: &str| seconds.parse().map_or(Time::NEVER.0, |seconds: i64| seconds.saturating_mul(1000));
    let list = |text: &str| split_list(text).map(String::from).collect();
    Ok(Reservation {
        start_ms: ms(&start),
        end_ms: ms(&end),
        users: list(&users),
        accounts: list(&accounts),
        partition,
        maintenance: split_list(&flags).any(|flag| flag == "MAINT"),
        ignore_jobs: split_list(&flags).any(|flag| flag == "IGNORE_JOBS"),
        nodes: hostlist::expand(&nodes)?,
        node_count: parse_number(&node_count, 0..=u32::MAX)?,
        core_count: parse_number(&core_count, 0..=u32::MAX)?,
        ..Reservation::default()
    })
}

enum End {
    At(i64),
    /// Seconds after the start.
    After(u32),
    /// Seconds later than before.
    Moved(i64),
}

/// A reservation, and what has been said of it that depends on other keys.
#[derive(Default)]
struct Draft {
    wanted: Reservation,
    start_ms: Option<i64>,
    end: Option<End>,
    nodes: Option<Vec<String>>,
    node_count: Option<u32>,
    core_count: Option<u32>,
}

impl Draft {
    fn apply(&mut self, settings: &[Setting]) -> Result<(), Error> {
        for &(key, value) in settings {
            let (bare, sign) =
                key.strip_suffix(['+', '-']).map_or((key, ""), |bare| key.split_at(bare.len()));
            let (key, value) = match (is_entity(bare), value) {
                (true, None) => continue,
                (true, _) => known(("Name", value), &KEYS)?,
                (false, _) => known((bare, value), &KEYS)?,
            };
            let value = if key == "Users" { user_names(value)? } else { value.to_owned() };
            self.set(key, sign, &value)
                .map_err(|error| Error::new(format!("Invalid {key} value ({error})")))?;
        }
        Ok(())
    }

    fn set(&mut self, key: &str, sign: &str, value: &str) -> Result<(), ValueError> {
        let whole_seconds = || parse_begin(value).map(|ms| Time(ms).seconds() * 1000);
        let wanted = &mut self.wanted;
        match (key, sign) {
            ("Users", _) => edit(&mut wanted.users, sign, value)?,
            ("Accounts", _) => edit(&mut wanted.accounts, sign, &value.to_ascii_lowercase())?,
            ("Flags", _) => split_list(value).try_for_each(|flag| set_flag(wanted, sign, flag))?,
            ("Duration", "") => self.end = Some(End::After(duration_s(value)?)),
            ("Duration", _) => self.end = Some(End::Moved(super::job::time_change_s(sign, value)?)),
            (_, "+" | "-") => return Err(ValueError::new(sign, "supported here", "give the new value")),
            ("StartTime", _) if whole_seconds()? < parse_begin("now")? - MAX_BACKDATING_MS => {
                return Err(ValueError::new(value, "a start", "it is in the past"));
            }
            ("StartTime", _) => self.start_ms = Some(whole_seconds()?),
            ("EndTime", _) => self.end = Some(End::At(whole_seconds()?)),
            ("Nodes", _) => self.nodes = Some(hostlist::expand(value)?),
            ("NodeCnt", _) if value.contains('-') => {
                return Err(ValueError::new(value, "a count", "give one number"));
            }
            ("NodeCnt", _) => self.node_count = Some(parse_node_range(value)?.0),
            ("CoreCnt", _) => self.core_count = Some(parse_number(value, 1..=u32::MAX)?),
            ("PartitionName", _) => wanted.partition = value.to_owned(),
            _ => wanted.name = value.to_owned(),
        }
        Ok(())
    }

    fn finish(self, failed: &'static str) -> Result<Reservation, Error> {
        let Self { mut wanted, start_ms, end, nodes, node_count, core_count } = self;
        let start_ms = start_ms.unwrap_or(wanted.start_ms);
        // Unless its end is given, a reservation that is moved keeps its length.
        let moved = |ms: i64| match wanted.end_ms {
            end if Time(end) == Time::NEVER => end,
            end => end.saturating_add(start_ms.saturating_sub(wanted.start_ms)).saturating_add(ms),
        };
        let end_ms = match end.unwrap_or(End::Moved(0)) {
            End::At(ms) => ms,
            End::After(UNLIMITED) => Time::NEVER.0,
            End::After(seconds) => Time(start_ms).plus_s(seconds).0,
            End::Moved(seconds) => moved(seconds * 1000),
        };
        match (node_count, core_count) {
            (Some(_), Some(_)) => return Err(Error::new("give NodeCnt or CoreCnt, not both")),
            (Some(count), None) => {
                (wanted.nodes, wanted.node_count, wanted.core_count) = (Vec::new(), count, 0)
            }
            (None, Some(count)) => (wanted.node_count, wanted.core_count) = (0, count),
            (None, None) if nodes.is_some() => wanted.node_count = 0,
            (None, None) => {}
        }
        wanted.nodes = nodes.unwrap_or(wanted.nodes);
        let is_unsized = wanted.nodes.is_empty() && wanted.node_count == 0 && wanted.core_count == 0;
        if matches!(&wanted.nodes[..], [only] if only.eq_ignore_ascii_case("ALL"))
            || (is_unsized && !wanted.partition.is_empty())
        {
            wanted.nodes = all_nodes(failed, &wanted.partition)?;
        }
        Ok(Reservation { start_ms, end_ms, ..wanted })
    }
}

/// Those of a partition, or with no name of the cluster.
fn all_nodes(failed: &'static str, partition: &str) -> Result<Vec<String>, Error> {
    let table = match partition {
        "" => Table::Nodes(Names::default()),
        name => Table::Partitions(Names { names: vec![name.to_owned()] }),
    };
    let lists = fetch(failed, table, ["node_list"])?.into_iter().map(|[list]| hostlist::expand(&list));
    Ok(lists.collect::<Result<Vec<_>, _>>()?.concat())
}

/// Unlike a time limit of zero, a duration of zero is no way to say for ever.
fn duration_s(text: &str) -> Result<u32, ValueError> {
    match parse_time_limit(text)? {
        UNLIMITED if text.starts_with(|c: char| c.is_ascii_digit()) => {
            Err(ValueError::new(text, "a duration", "use a time above zero, or UNLIMITED"))
        }
        seconds => Ok(seconds),
    }
}

/// The list with each user checked, and by name. Entries that exclude a user are left for [`edit`] to refuse.
fn user_names(list: &str) -> Result<String, Error> {
    let name = |user: &str| match user.starts_with('-') {
        true => Ok(user.to_owned()),
        false => Ok(User::from_uid(Uid::from_raw(uid_of(user)?))
            .ok()
            .flatten()
            .map_or(user.to_owned(), |user| user.name)),
    };
    Ok(split_list(list).map(name).collect::<Result<Vec<_>, Error>>()?.join(","))
}

fn edit(names: &mut Vec<String>, sign: &str, list: &str) -> Result<(), ValueError> {
    if let Some(denied) = split_list(list).find(|name| name.starts_with('-')) {
        return Err(ValueError::new(denied, "supported", "name those who may use the reservation"));
    }
    let given: std::collections::HashSet<_> = split_list(list).collect();
    names.retain(|name| !sign.is_empty() && !given.contains(name.as_str()));
    names.extend(split_list(list).filter(|_| sign != "-").map(String::from));
    Ok(())
}

/// As in Slurm, `Flags=` adds to a reservation's flags, and only a minus takes one away.
fn set_flag(wanted: &mut Reservation, sign: &str, flag: &str) -> Result<(), ValueError> {
    let is_set = sign != "-" && !flag.starts_with('-');
    match flag.trim_start_matches(['+', '-']).to_ascii_uppercase().as_str() {
        "MAINT" | "MAINTENANCE" => wanted.maintenance = is_set,
        "IGNORE_JOBS" => wanted.ignore_jobs = is_set,
        _ => return Err(ValueError::new(flag, "supported", "the flags are MAINT and IGNORE_JOBS")),
    }
    Ok(())
}
