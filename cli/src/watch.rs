//! `berth watch` and `berth wait`: following jobs without polling.

use std::ops::ControlFlow;
use std::process::ExitCode;

use berth_client::Local;
use berth_controller::JobEvent;
use berth_proto::{self as pb, answer::Figures, query_request::Table};
use berth_slurm::fields::Value;
use berth_slurm::fields::wire::Decoder;
use berth_slurm::format::write_json;
use berth_slurm::hostlist;
use berth_slurm::text::printable;
use berth_slurm::values::{format_date, format_job_ref, parse_job_ref, parse_job_states, state_name};
use berth_state::{Phase, UNFINISHED};
use clap::Args;
use jiff::tz::TimeZone;
use tonic::Code;

use crate::slurm::{Error, print, uid_of};

#[derive(Args)]
pub struct Watch {
    /// Only these jobs, arrays or tasks
    #[arg(value_name = "JOB", value_parser = parse_job_ref)]
    jobs: Vec<pb::JobRef>,
    /// Only these users' jobs
    #[arg(long, short, value_delimiter = ',')]
    user: Vec<String>,
    /// Only your own jobs
    #[arg(long)]
    me: bool,
    /// Only jobs of these partitions
    #[arg(long, short, value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs of these accounts
    #[arg(long, short = 'A', value_delimiter = ',')]
    account: Vec<String>,
    /// Only jobs with these names
    #[arg(long, short, value_delimiter = ',')]
    name: Vec<String>,
    /// Only changes to these states
    #[arg(long, short = 't')]
    states: Option<String>,
    /// Only jobs on these nodes
    #[arg(long, short = 'w')]
    nodelist: Option<String>,
    /// Go on from a position that --json or the API gave [default: now]
    #[arg(long, value_name = "POSITION")]
    after: Option<String>,
    /// Print a line of JSON for each change
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Wait {
    /// Jobs, arrays, or tasks such as 17_3
    #[arg(value_name = "JOB", required = true, value_parser = parse_job_ref)]
    jobs: Vec<pb::JobRef>,
}

impl Watch {
    fn filter(&self) -> Result<pb::JobFilter, Error> {
        let states = self.states.as_deref().map(parse_job_states).transpose()?;
        if states.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::new("no job is ever in the states given"));
        }
        let own = self.me.then(|| Ok(nix::unistd::geteuid().as_raw()));
        Ok(pb::JobFilter {
            jobs: self.jobs.clone(),
            uids: self.user.iter().map(|name| uid_of(name)).chain(own).collect::<Result<_, _>>()?,
            partitions: self.partition.clone(),
            accounts: self.account.clone(),
            names: self.name.clone(),
            states: states.into_iter().flatten().map(Into::into).collect(),
            nodes: self.nodelist.as_deref().map(hostlist::expand).transpose()?.unwrap_or_default(),
            ..Default::default()
        })
    }
}

/// Waits a few seconds for changes after a position. With none given, it only learns the latest.
fn changes(
    cluster: &Local,
    filter: &pb::JobFilter,
    after: String,
) -> Result<pb::Changes, berth_client::Error> {
    let table = Some(Table::Changes(pb::ChangesTable { after }));
    let query = pb::QueryRequest { filter: Some(filter.clone()), table, ..Default::default() };
    match crate::explain::answer(cluster, query)?.figures {
        Some(Figures::Changes(changes)) => Ok(changes),
        _ => Err(berth_client::Error::Unreachable("the controller sent no changes".into())),
    }
}

pub fn watch(arguments: Watch) -> Result<ExitCode, Error> {
    crate::end_quietly_on_closed_pipe();
    let (filter, zone) = (arguments.filter()?, TimeZone::system());
    let (cluster, mut position) =
        (Local::connect().map_err(Error::new)?, arguments.after.unwrap_or_default());
    loop {
        let news = changes(&cluster, &filter, position).map_err(Error::new)?;
        position = news.position;
        for change in news.changes {
            print(if arguments.json { to_json(change) } else { to_line(&change, &zone) })?;
        }
    }
}

fn to_json(change: pb::JobChange) -> String {
    let mut text = String::new();
    write_json(&mut text, &serde_json::json!(JobEvent::from(change)));
    text
}

fn to_line(change: &pb::JobChange, zone: &TimeZone) -> String {
    let pb::JobChange { id, user, name, exit_code, signal, .. } = change;
    let detail = match Phase::of(change.state()) {
        Phase::Ended if (exit_code, signal) != (&0, &0) => format!("  (exit {exit_code}:{signal})"),
        Phase::Pending | Phase::Active if change.held => "  (held)".into(),
        Phase::Pending if change.restarts > 0 => "  (requeued)".into(),
        Phase::Active => format!("  ({})", change.node_list),
        _ => String::new(),
    };
    let (time, state) = (format_date(change.time_ms, zone), state_name(change.state()));
    printable(&format!("{time}  {id:>10}  {state:10}  {user:8}  {name}{detail}")).into_owned()
}

/// Exits with the highest status of all, as `sbatch --wait` does for an array.
pub fn wait(Wait { jobs }: Wait) -> Result<ExitCode, Error> {
    let cluster = Local::connect().map_err(Error::new)?;
    // So that a mistyped id is not found out only after the jobs before it have ended.
    for job in jobs.iter().skip(1) {
        status_now(&cluster, job)?;
    }
    let mut worst = 0;
    for job in &jobs {
        let status = if job.tasks.is_empty() {
            cluster.wait(job.id).map_err(Error::new)?
        } else {
            wait_for_tasks(&cluster, job)?
        };
        let outcome = if status == 0 { "succeeded".into() } else { format!("failed with status {status}") };
        print(format_args!("{} {outcome}", format_job_ref(job)))?;
        worst = worst.max(status);
    }
    Ok(ExitCode::from(u8::try_from(worst).unwrap_or(u8::MAX)))
}

fn wait_for_tasks(cluster: &Local, tasks: &pb::JobRef) -> Result<u32, Error> {
    let filter = pb::JobFilter { jobs: vec![tasks.clone()], ..Default::default() };
    loop {
        let mut news = changes(cluster, &filter, String::new()).map_err(Error::new)?;
        if let Some(status) = status_now(cluster, tasks)? {
            return Ok(status);
        }
        while news.changes.iter().all(|change| Phase::of(change.state()) != Phase::Ended) {
            news = match changes(cluster, &filter, news.position) {
                Err(berth_client::Error::Refused(status)) if status.code() == Code::OutOfRange => break,
                news => news.map_err(Error::new)?,
            };
        }
    }
}

/// The highest status, once all that `job` names has ended.
fn status_now(cluster: &Local, job: &pb::JobRef) -> Result<Option<u32>, Error> {
    let query = pb::QueryRequest {
        filter: Some(pb::JobFilter { jobs: vec![job.clone()], ..Default::default() }),
        columns: vec!["state".into(), "exit_code".into()],
        table: Some(Table::Queue(pb::QueueTable { with_history: true, ..Default::default() })),
        ..Default::default()
    };
    let mut statuses = Vec::new();
    let listed = cluster.query(query, |rows| {
        let (mut decoder, mut row) = (Decoder::new(&rows), [Value::Absent, Value::Absent]);
        while let (Ok(true), [Value::Text(state), Value::Exit { code, .. }]) =
            (decoder.next_row(&mut row), &row)
        {
            let has_ended = UNFINISHED.into_iter().all(|unfinished| state_name(unfinished) != state);
            statuses.push(
                has_ended
                    .then(|| if state == state_name(pb::JobState::Completed) { 0 } else { 1.max(*code) }),
            );
        }
        ControlFlow::Continue(())
    });
    listed.map_err(Error::new)?;
    if statuses.is_empty() {
        return Err(Error::new(format!("there is no job {}", format_job_ref(job))));
    }
    Ok(statuses.into_iter().try_fold(0, |worst, status| Some(status?.max(worst))))
}
