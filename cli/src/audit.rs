//! `berth audit`: who changed what, when, and with what outcome.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;

use berth_client::Local;
use berth_proto as pb;
use berth_slurm::format::write_json;
use berth_slurm::refusal;
use berth_slurm::text::printable;
use berth_slurm::values::{Direction, ValueError, format_date, parse_date};
use berth_state::Time;
use clap::Args;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor};
use serde_json::{Value, json};

use crate::slurm::{Error, uid_of};

/// A line names this many of a record's jobs. JSON has them all.
const JOBS_SHOWN: usize = 10;

#[derive(Args)]
pub struct Arguments {
    /// From this time, such as 2031-01-20, 16:00 or now-2days
    #[arg(long, value_name = "TIME", value_parser = past_date)]
    since: Option<i64>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = past_date)]
    until: Option<i64>,
    /// Only what these users did
    #[arg(long, short, value_delimiter = ',')]
    user: Vec<String>,
    /// Only what was done to these users' jobs
    #[arg(long, value_name = "USER", value_delimiter = ',')]
    owner: Vec<String>,
    /// Only what was done to these jobs or arrays
    #[arg(long, short, value_name = "ID", value_delimiter = ',')]
    job: Vec<u64>,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

fn past_date(text: &str) -> Result<i64, ValueError> {
    parse_date(text, &ZonedDateTime::now(), Direction::Past)
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Error> {
    crate::end_quietly_on_closed_pipe();
    let uids = |names: &[String]| names.iter().map(|name| uid_of(name)).collect::<Result<_, _>>();
    let table = pb::AuditTable {
        since_ms: arguments.since,
        until_ms: arguments.until,
        uids: uids(&arguments.user)?,
        owners: uids(&arguments.owner)?,
        jobs: arguments.job,
    };
    let query =
        pb::QueryRequest { table: Some(pb::query_request::Table::Audit(table)), ..Default::default() };
    let schema = DescriptorPool::decode(pb::DESCRIPTORS).map_err(Error::new)?;
    let change =
        schema.get_message_by_name("berth.Change").ok_or_else(|| Error::new("no schema of changes"))?;
    let (mut out, mut written, zone) = (BufWriter::new(io::stdout().lock()), Ok(()), TimeZone::system());
    let print = |rows: pb::Rows| {
        written = rows.audit.iter().try_for_each(|record| {
            let details = details(&change, record);
            let line =
                if arguments.json { to_json(record, details) } else { to_line(record, &details, &zone) };
            writeln!(out, "{line}")
        });
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    Local::connect().and_then(|cluster| cluster.query(query, print)).map_err(Error::new)?;
    written.and_then(|()| out.flush())?;
    Ok(ExitCode::SUCCESS)
}

/// What the request said, or null if that was not kept.
fn details(schema: &MessageDescriptor, record: &pb::AuditRecord) -> Value {
    let change = DynamicMessage::decode(schema.clone(), &record.change[..]).ok();
    change
        .and_then(|change| change.fields().next().map(|(field, value)| plain(&field, value)))
        .unwrap_or_default()
}

/// The fields that are set, by their names in the schema. So a new kind of change needs no code here.
fn plain(field: &FieldDescriptor, value: &prost_reflect::Value) -> Value {
    use prost_reflect::Value::*;
    match value {
        Bool(flag) => json!(flag),
        I32(number) => json!(number),
        I64(number) => json!(number),
        U32(number) => json!(number),
        U64(number) => json!(number),
        F32(number) => json!(number),
        F64(number) => json!(number),
        String(text) => json!(text),
        Bytes(bytes) => json!(std::string::String::from_utf8_lossy(bytes)),
        EnumNumber(number) => word(field, *number).map_or(json!(number), Value::from),
        List(items) => items.iter().map(|item| plain(field, item)).collect(),
        Map(items) => items
            .iter()
            .map(|(key, item)| json!([plain(field, &key.clone().into()), plain(field, item)]))
            .collect(),
        Message(message) => {
            // An enum's first value is not sent, and yet may be the point of the change: "drain", "add".
            let is_word = |field: &FieldDescriptor| {
                field.kind().as_enum().is_some() && !field.is_list() && !field.supports_presence()
            };
            let schema = prost_reflect::ReflectMessage::descriptor(message);
            let shown = schema.fields().filter(|field| message.has_field(field) || is_word(field));
            shown.map(|field| (field.name().to_owned(), plain(&field, &message.get_field(&field)))).collect()
        }
    }
}

/// `drain` for `NODE_ACTION_DRAIN` of `NodeAction`.
fn word(field: &FieldDescriptor, number: i32) -> Option<String> {
    let kind = field.kind();
    let (kind, value) = kind.as_enum().and_then(|kind| Some((kind, kind.get_value(number)?)))?;
    let prefix_words = kind.name().matches(char::is_uppercase).count();
    Some(value.name().splitn(prefix_words + 1, '_').last()?.to_ascii_lowercase())
}

fn outcome(record: &pb::AuditRecord) -> &'static str {
    match (record.refusal_count, record.changed_jobs) {
        (0, _) => "done",
        (_, true) => "partly",
        (_, false) => "refused",
    }
}

fn causes(record: &pb::AuditRecord) -> impl Iterator<Item = String> {
    record.refusals.iter().map(|refused| match refused.subject.as_str() {
        "" => refusal::describe(refused),
        subject => format!("{subject}: {}", refusal::describe(refused)),
    })
}

fn to_json(record: &pb::AuditRecord, details: Value) -> String {
    let value = json!({
        "time": Time(record.time_ms).seconds(),
        "user": record.user,
        "uid": record.uid,
        "node": Some(&record.node).filter(|node| !node.is_empty()),
        "action": record.action,
        "details": details,
        "jobs": record.jobs,
        "owners": record.owners,
        "outcome": outcome(record),
        "refusals": Vec::from_iter(causes(record)),
        "refusal_count": record.refusal_count,
    });
    let mut text = String::new();
    write_json(&mut text, &value);
    text
}

fn to_line(record: &pb::AuditRecord, details: &Value, zone: &TimeZone) -> String {
    let who =
        if record.node.is_empty() { record.user.clone() } else { format!("{}@{}", record.user, record.node) };
    let mut line =
        format!("{}  {who:<10} {:<7} {}", format_date(record.time_ms, zone), outcome(record), record.action);
    if !details.is_null() {
        line += &format!(" {details}");
    }
    if !record.jobs.is_empty() {
        let shown: Vec<_> = record.jobs.iter().take(JOBS_SHOWN).map(u64::to_string).collect();
        line += &format!("  jobs {}", shown.join(","));
        if record.jobs.len() > JOBS_SHOWN {
            line += &format!(" and {} more", record.jobs.len() - JOBS_SHOWN);
        }
    }
    line.extend(causes(record).map(|cause| format!("  [{cause}]")));
    printable(&line).into_owned()
}
