//! Looks jobs up, for a command that must see them before it changes them.

use std::ops::ControlFlow;

use berth_client::Local;
use berth_proto::{JobFilter, JobRef, QueryRequest, QueueTable, query_request::Table};
use berth_slurm::fields::Value;
use berth_slurm::format::Command;
use berth_slurm::values::parse_job_ref;
use berth_state::UNFINISHED;

use super::Error;
use super::listing::Listing;

const COLUMNS: [&str; 9] =
    ["origin_id", "tasks", "name", "partition", "account", "qos", "uid", "priority", "nice"];

/// A job, a task, or the tasks of an array that wait together.
pub struct Found {
    pub id: JobRef,
    pub name: String,
    pub partition: String,
    account: String,
    qos: String,
    pub uid: u32,
    pub priority: i64,
    pub nice: i64,
}

impl Found {
    pub fn shares_queue_with(&self, other: &Self) -> bool {
        (&self.partition, &self.account, &self.qos) == (&other.partition, &other.account, &other.qos)
    }

    fn of(row: &[Value]) -> Result<Self, Error> {
        let number = |at| if let Some(&Value::Number(number)) = row.get(at) { number } else { 0 };
        let text = |at| match row.get(at) {
            Some(Value::Text(text)) => text.to_string(),
            Some(Value::Number(number)) => number.to_string(),
            _ => String::new(),
        };
        let id = match text(1).split('%').next().unwrap_or_default() {
            "" => text(0),
            tasks => format!("{}_[{tasks}]", text(0)),
        };
        Ok(Self {
            id: parse_job_ref(&id)?,
            name: text(2),
            partition: text(3),
            account: text(4),
            qos: text(5),
            uid: u32::try_from(number(6)).unwrap_or(u32::MAX),
            priority: number(7),
            nice: number(8),
        })
    }
}

/// Unless the filter names states, only jobs that have not ended.
pub fn jobs(mut filter: JobFilter) -> Result<Vec<Found>, Error> {
    if filter.states.is_empty() {
        filter.states = UNFINISHED.map(Into::into).into();
    }
    let (mut listing, mut found) = (Listing::new(Command::Squeue, "slurm_load_jobs error: ")?, Vec::new());
    let query = &mut listing.query;
    (query.filter, query.columns) = (Some(filter), COLUMNS.map(String::from).into());
    (query.table, query.task_list_bytes) = (Some(Table::Queue(QueueTable::default())), 0);
    listing.fetch(|rows| listing.each_row(&rows, |row| Found::of(row).map(|job| found.push(job))))?;
    Ok(found)
}

/// A job's script, which is kept for as long as the queue holds the job. Empty for an allocation.
pub fn script(job: JobRef, clusters: &[String]) -> Result<Vec<u8>, berth_client::Error> {
    let query =
        QueryRequest { table: Some(Table::Script(job)), clusters: clusters.into(), ..Default::default() };
    let mut script = Vec::new();
    Local::connect()?.query(query, |rows| {
        script.extend_from_slice(&rows.script);
        ControlFlow::Continue(())
    })?;
    Ok(script)
}
