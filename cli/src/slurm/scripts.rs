//! `sacct --batch-script`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{AccountingTable, JobFilter, JobRef};
use berth_slurm::fields::Value;
use berth_slurm::text::printable;
use tonic::Code;

use super::listing::Listing;
use super::{Error, find};

pub fn print(mut listing: Listing, filter: JobFilter, table: AccountingTable) -> Result<ExitCode, Error> {
    if filter.jobs.is_empty() {
        return Err(Error::note(
            "fatal: When requesting job scripts you must also request specific jobs with the '-j' option.",
        ));
    }
    if listing.json {
        return Err(Error::unsupported("json", "a script is printed as it is"));
    }
    // The tasks of an array have one script.
    let mut ids = BTreeSet::new();
    listing.query.filter = Some(filter);
    listing.visit(
        Table::Accounting(AccountingTable { without_steps: true, ..table }),
        &["origin_id"],
        |row| {
            if let [Value::Number(id)] = row {
                ids.insert(id.unsigned_abs());
            }
        },
    )?;
    for id in ids {
        let mut script = match find::script(JobRef { id, tasks: Vec::new() }, &listing.query.clusters) {
            Err(berth_client::Error::Refused(status)) if status.code() == Code::NotFound => Vec::new(),
            answer => answer.map_err(|error| Error::cluster("", error))?,
        };
        if script.is_empty() {
            script = "NONE\n".into();
        }
        let head = format!("Batch Script for {id}\n{:-<80}\n", "");
        io::stdout().write_all(&[head.into_bytes(), for_stdout(script), vec![b'\n']].concat())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// An operator may read anyone's script, which must not drive their terminal. Elsewhere it stays as it is.
pub fn for_stdout(script: Vec<u8>) -> Vec<u8> {
    if !io::stdout().is_terminal() {
        return script;
    }
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    String::from_utf8_lossy(&script).split('\n').map(line).collect::<Vec<_>>().join("\n").into()
}
