//! The rows of a query as JSON objects. One list for each kind gives its usual fields and their schema.

use std::collections::BTreeSet;

use berth_proto::{self as pb, query_request::Table};
use berth_slurm::fields::Value;
use berth_slurm::fields::wire::Decoder;
use berth_slurm::format::{Command, Json, Style};
use berth_slurm::values::split_list;
use serde::Serialize;
use tonic::Status;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, Schema, SchemaType, Type};
use utoipa::{PartialSchema, ToSchema};

use Type::{Integer, Object, String as Text};

type Member = (&'static str, Type, &'static str);

macro_rules! row {
    ($name:ident, $members:expr) => {
        #[derive(Serialize)]
        pub struct $name(pub serde_json::Value);

        impl $name {
            pub const MEMBERS: &[Member] = $members;
        }

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                schema(Self::MEMBERS)
            }
        }

        impl ToSchema for $name {}
    };
}

row!(
    Job,
    &[
        ("id", Text, "17, or 17_3 or 17_[4-9] for tasks of an array"),
        ("array_id", Integer, "The array that it is part of"),
        ("name", Text, "As given"),
        ("user", Text, "Its owner"),
        ("uid", Integer, "Its owner's uid"),
        ("account", Text, "The account charged"),
        ("qos", Text, "Its quality of service"),
        ("partition", Text, "Where it runs, or all where it may"),
        ("state", Text, "Slurm's word, such as PENDING"),
        ("reason", Text, "Slurm's word for why it waits or failed"),
        ("priority", Integer, "Higher starts sooner"),
        ("submit", Integer, "Seconds since the epoch"),
        ("start", Integer, "Seconds since the epoch"),
        ("end", Integer, "Seconds since the epoch"),
        ("elapsed", Integer, "Seconds"),
        ("time_limit", Integer, "Seconds, or null for none"),
        ("cpus", Integer, "Given, or asked for"),
        ("node_count", Integer, "Given, or asked for"),
        ("node_list", Text, "A host list"),
        ("exit_code", Object, "The script's `code` and `signal`"),
        ("failure", Text, "What kept the script from running"),
        ("restarts", Integer, "How often it was requeued"),
        ("comment", Text, "As given"),
        ("work_dir", Text, "Its working directory"),
        ("stdout", Text, "The file for its output"),
    ]
);

row!(
    Node,
    &[
        ("node", Text, "Its name"),
        ("state", Text, "As sinfo prints it"),
        ("reason", Text, "Why it is down or drained"),
        ("partitions", Text, "Separated by commas"),
        ("cpus", Integer, "In all"),
        ("allocated_cpus", Integer, "Given to jobs"),
        ("memory_mb", Integer, "In all"),
        ("allocated_memory", Integer, "Megabytes given to jobs"),
        ("features", Text, "Separated by commas"),
        ("gres", Text, "Such as gpu:a100:2"),
        ("gres_used", Text, "Given to jobs"),
    ]
);

row!(
    Partition,
    &[
        ("partition", Text, "Its name"),
        ("partition_state", Text, "UP, DOWN, DRAIN or INACTIVE"),
        ("is_default", Text, "YES or NO"),
        ("node_list", Text, "A host list"),
        ("node_count", Integer, "In all"),
        ("total_cpus", Integer, "In all"),
        ("max_time", Integer, "Seconds, or null for no limit"),
        ("default_time", Integer, "Seconds"),
        ("tier", Integer, "The jobs of a higher tier go first"),
    ]
);

fn schema(members: &[Member]) -> RefOr<Schema> {
    let add = |object: ObjectBuilder, (name, kind, about): &Member| {
        let kinds = SchemaType::from_iter([kind.clone(), Type::Null]);
        object.property(*name, ObjectBuilder::new().schema_type(kinds).description(Some(*about)))
    };
    members.iter().fold(ObjectBuilder::new(), add).into()
}

/// A query for the fields that the caller lists, or else for the usual ones.
pub fn query(table: Table, usual: &[Member], fields: Option<&str>) -> Result<pb::QueryRequest, Status> {
    let columns: Vec<String> = match fields {
        Some(list) => BTreeSet::from_iter(split_list(list)).into_iter().map(String::from).collect(),
        None => usual.iter().map(|member| member.0.into()).collect(),
    };
    if columns.is_empty() {
        return Err(Status::invalid_argument("`fields` names no field"));
    }
    Ok(pb::QueryRequest { columns, table: Some(table), ..Default::default() })
}

pub fn objects(columns: &[String], chunks: &[pb::Rows]) -> Result<Vec<serde_json::Value>, Status> {
    let unreadable = |error: &dyn std::error::Error| Status::internal(error.to_string());
    let style = Style::plain(Command::Squeue);
    let (json, mut text, mut objects) = (Json::new(columns), String::new(), Vec::new());
    for chunk in chunks {
        let (mut decoder, mut row) = (Decoder::new(chunk), vec![Value::Absent; columns.len()]);
        while decoder.next_row(&mut row).map_err(|error| unreadable(&error))? {
            text.clear();
            json.write_row(&mut text, &style, &row);
            objects.push(serde_json::from_str(&text).map_err(|error| unreadable(&error))?);
        }
    }
    Ok(objects)
}

/// What an answer has besides its rows.
pub fn answer(chunks: &mut [pb::Rows]) -> pb::Answer {
    chunks.first_mut().and_then(|first| first.answer.take()).map(|answer| *answer).unwrap_or_default()
}
