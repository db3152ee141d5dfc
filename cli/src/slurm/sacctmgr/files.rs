//! `sacctmgr dump` and `load`.

use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

use berth_client::Local;
use berth_proto::{self as pb, change, query_request::Table};
use berth_slurm::input;
use berth_slurm::policy::{abbreviates, parse_dump, parse_usage};
use berth_slurm::text::quoted;

use super::Options;
use super::change::{NO_DATABASE, is_confirmed, send};
use super::words::split;
use crate::slurm::{Error, print};

/// A file travels as one command of the log.
const MAX_FILE_BYTES: usize = 8 << 20;

/// The values of these keys. A bare word is the first's.
fn named<'a, const N: usize>(words: &'a [String], keys: [&str; N]) -> Result<[Option<&'a str>; N], Error> {
    let mut values = [None; N];
    for word in words {
        let (key, value) = split(word);
        if word.eq_ignore_ascii_case("clean") {
            return Err(Error::new("clean is not supported: delete what is to go, then load the file"));
        }
        match keys.iter().zip(&mut values).find(|(name, _)| key.is_empty() || abbreviates(key, name)) {
            Some((_, slot @ None)) => *slot = Some(value),
            _ => return Err(Error::bare(format!(" Unknown option: {word} (see sacctmgr --help)"))),
        }
    }
    Ok(values)
}

pub fn dump(words: &[String]) -> Result<ExitCode, Error> {
    let [cluster, file] = named(words, ["Cluster", "File"])?;
    let cluster = cluster.ok_or_else(|| Error::bare(" We need a cluster to dump."))?;
    let table = Some(Table::Dump(pb::DumpTable {}));
    let query = pb::QueryRequest { table, clusters: vec![cluster.into()], ..Default::default() };
    let mut text = String::new();
    let gather = |rows: pb::Rows| {
        text.extend(rows.answer.into_iter().flat_map(|answer| answer.lines).map(|line| line + "\n"));
        ControlFlow::Continue(())
    };
    Local::connect()
        .and_then(|local| local.query(query, gather))
        .map_err(|error| Error::cluster(NO_DATABASE, error))?;
    let file = file.map_or_else(|| format!("./{cluster}.cfg"), String::from);
    std::fs::write(&file, text)
        .map_err(|error| Error::new(format!("cannot write {}: {error}", quoted(&file))))?;
    Ok(ExitCode::SUCCESS)
}

fn read<T, E: std::fmt::Display>(file: &str, parse: fn(&str) -> Result<T, E>) -> Result<T, Error> {
    let text = input::read_text(Path::new(file), MAX_FILE_BYTES)
        .map_err(|error| Error::new(format!("cannot read {}: {error}", quoted(file))))?;
    parse(&text).map_err(|error| Error::new(format!("{file} {error}")))
}

pub fn load(words: &[String], options: &Options) -> Result<ExitCode, Error> {
    let [file, usage, cluster] = named(words, ["File", "Usage", "Cluster"])?;
    let mut load = file.map(|file| read(file, parse_dump)).transpose()?.unwrap_or_default();
    load.usage = usage.map(|file| read(file, parse_usage)).transpose()?.unwrap_or_default();
    load.cluster = cluster.map_or(load.cluster, String::from);
    if load.items.is_empty() && load.usage.is_empty() {
        return Err(Error::new("there is nothing to load: give File= or Usage= a file that is not empty"));
    }
    let asks = !options.immediate;
    let done = send(change::Kind::Load(pb::Load { dry_run: asks, ..load.clone() }))?;
    if asks || !options.quiet {
        let (lines, new, usage) = (load.items.len(), done.associations.len(), load.usage.len());
        print(format_args!(
            "For cluster {}\n Lines: {lines}, new associations: {new}, rows of usage: {usage}",
            done.cluster
        ))?;
    }
    if asks && !is_confirmed()? {
        return print(" Changes Discarded");
    }
    if asks {
        send(change::Kind::Load(load))?;
    }
    Ok(ExitCode::SUCCESS)
}
