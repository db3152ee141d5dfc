//! Answers to queries: rows found through an index, sorted, and streamed with only the columns asked for.

mod accounting;
mod audit;
mod explain;
mod order;
mod output;
mod page;
mod policy;
mod privacy;
mod queue;
mod site;
mod upkeep;
mod usage;

use std::borrow::Cow;
use std::cell::LazyCell;
use std::ops::ControlFlow;
use std::sync::Arc;

use berth_proto as pb;
use berth_proto::query_request::Table as Kind;
use berth_scheduler::Outlook;
use berth_slurm::fields::{
    Context, Field, JOB_FIELDS, LICENSE_FIELDS, MANAGED_FIELDS, PRIORITY_FIELDS, RESERVATION_FIELDS, Ranking,
    SHARE_FIELDS, SITE_FIELDS, Table,
};
use berth_slurm::text::{quoted, suggest};
use berth_state::{Job, JobId, Sight, State, Time};
use berth_storage::{History, HistoryQuery, Published};
use tonic::Status;

use crate::forecast::Forecast;
use order::Key;
use output::{Output, Stop};
pub use page::MAX_PAGE_ROWS;
pub use privacy::conceal;

const MAX_COLUMNS: usize = 1000;
const MAX_SORT_KEYS: usize = 16;

/// Blocks. Calls `emit` at least once unless it fails, and stops as soon as `emit` breaks.
pub fn answer(
    request: &pb::QueryRequest,
    at: &Published,
    history: &History,
    sight: &Sight,
    forecast: &Forecast,
    now: Time,
    mut emit: impl FnMut(pb::Rows) -> ControlFlow<()>,
) -> Result<(), Status> {
    let mut out = Output::new(at.state.site().name(), &mut emit);
    let written = write(request, Source { at, history, sight }, forecast, now.max(at.state.time()), &mut out);
    match written.and_then(|()| out.flush()) {
        Ok(()) | Err(Stop::CallerLeft) => Ok(()),
        Err(Stop::Failed(status)) => Err(status),
    }
}

fn write(
    request: &pb::QueryRequest,
    source: Source,
    forecast: &Forecast,
    now: Time,
    out: &mut Output,
) -> Result<(), Stop> {
    let state = &source.at.state;
    check(request, state)?;
    request.table.iter().try_for_each(|table| privacy::check(table, source.sight))?;
    let estimates = LazyCell::new(|| forecast.for_listing(source.at, now));
    let outlook = Prospects { outlook: Outlook::new(state), estimate: &|job| estimates.start_of(job) };
    let mut context = Context::new(state, now, &outlook, request.task_list_bytes);
    if let Some(Kind::Accounting(table)) = &request.table {
        context.span = (table.truncate || table.as_usage).then(|| accounting::span(table, now));
    }
    let everything = pb::JobFilter::default();
    let filter = request.filter.as_ref().unwrap_or(&everything);
    check_names(source, &filter.partitions, &filter.nodes, out)?;
    let (jobs, site) = (|| Plan::new(JOB_FIELDS, request), || Plan::new(SITE_FIELDS, request));
    match request.table.as_ref().ok_or_else(|| Status::invalid_argument("the query names no table"))? {
        Kind::Question(question) => {
            out.answer(explain::answer(question, source, forecast, now)?);
            Ok(())
        }
        Kind::Queue(table) => queue::write(&context, source, filter, table, &jobs()?, out),
        Kind::Page(table) => page::write(&context, source, filter, table, &jobs()?, out),
        Kind::Accounting(table) if table.as_usage => {
            usage::write(&context, source, filter, table, &request.columns, out)
        }
        Kind::Accounting(table) => accounting::write(&context, source, filter, table, &jobs()?, out),
        Kind::NodeGroups(table) => {
            check_names(source, &table.partitions, &[], out)?;
            // A node that asks about itself learns of no partition but its own.
            let empty_partitions = table.empty_partitions && !source.sight.hides(pb::Private::Partitions);
            let table = &pb::NodeGroupsTable { empty_partitions, ..pb::NodeGroupsTable::clone(table) };
            site::write_groups(state, now, table, &site()?, out)
        }
        Kind::Nodes(names) => site::write_nodes(state, now, &names.names, &site()?, out),
        Kind::Partitions(names) => site::write_partitions(state, now, &names.names, &site()?, out),
        Kind::Managed(table) => {
            policy::write_managed(state, source.sight, table, &Plan::new(MANAGED_FIELDS, request)?, out)
        }
        Kind::Shares(table) => {
            policy::write_shares(state, source.sight, now, table, &Plan::new(SHARE_FIELDS, request)?, out)
        }
        Kind::Priorities(_) => {
            policy::write_priorities(source, filter, &Plan::new(PRIORITY_FIELDS, request)?, out)
        }
        Kind::Reservations(names) => site::write_reservations(
            state,
            source.sight,
            now,
            &names.names,
            &Plan::new(RESERVATION_FIELDS, request)?,
            out,
        ),
        Kind::Licenses(names) => {
            site::write_licenses(state, &names.names, &Plan::new(LICENSE_FIELDS, request)?, out)
        }
        Kind::Statistics(_) | Kind::Tokens(_) | Kind::Changes(_) | Kind::Roster(_) | Kind::Digest(_) => {
            Err(Status::invalid_argument("the table has no rows").into())
        }
        Kind::Audit(table) => audit::write(source, table, out),
        Kind::Script(_) => Err(Status::invalid_argument("a script is not a table").into()),
        Kind::Dump(_) => {
            let lines = berth_slurm::policy::format_dump(state.site().name(), state.policy());
            out.answer(pb::Answer { lines, figures: None });
            Ok(())
        }
        Kind::Configuration(table) => upkeep::write_configuration(state, table, out),
        Kind::Backup(_) => upkeep::write_backup(source, out),
        Kind::Settings(_) => site::write_settings(state, now, &site()?, out),
    }
}

pub fn check(request: &pb::QueryRequest, state: &State) -> Result<(), Status> {
    if !state.is_configured() {
        return Err(Status::unavailable("the cluster has not been given its configuration yet"));
    }
    if request.columns.len() > MAX_COLUMNS || request.order.len() > MAX_SORT_KEYS {
        let limits = format!("a query may have {MAX_COLUMNS} columns and {MAX_SORT_KEYS} sort keys");
        return Err(Status::invalid_argument(limits));
    }
    let named = request.filter.as_ref().map_or(&[][..], |filter| &filter.jobs);
    berth_state::check_references(named).map_err(|refusal| Status::invalid_argument(refusal.detail))?;
    let here = state.site().name();
    let is_here = |name: &&String| [here, "all"].iter().any(|known| name.eq_ignore_ascii_case(known));
    match request.clusters.iter().find(|name| !is_here(name)) {
        Some(name) => {
            Err(Status::invalid_argument(format!("No cluster {} known: this is {here}", quoted(name))))
        }
        None => Ok(()),
    }
}

/// As in Slurm, a filter with an unknown node is refused, while an unknown partition has nothing in it.
fn check_names(
    source: Source,
    partitions: &[String],
    nodes: &[String],
    out: &mut Output,
) -> Result<(), Status> {
    let site = source.at.state.site();
    let unknown = partitions.iter().find(|name| site.partition_named(name).is_none());
    if let Some(name) = unknown.filter(|_| !source.sight.hides(pb::Private::Partitions)) {
        let suggestion = suggest(name, site.partitions().iter().map(|partition| partition.def.name.as_str()));
        out.warn(format!("there is no partition {}{suggestion}", quoted(name)));
    }
    match nodes.iter().find(|name| site.past_node_id(name).is_none()) {
        Some(name) => Err(Status::invalid_argument(format!("Invalid node name {name}"))),
        None => Ok(()),
    }
}

/// A request's columns and order, found in a table of fields.
struct Plan<T: Table> {
    columns: Vec<&'static Field<T>>,
    order: Vec<Key<T>>,
}

impl<T: Table> Plan<T> {
    fn new(fields: &'static [Field<T>], request: &pb::QueryRequest) -> Result<Self, Status> {
        let find = |name: &String| {
            let field = fields.iter().find(|field| field.name == name);
            field.ok_or_else(|| Status::invalid_argument(format!("there is no field {}", quoted(name))))
        };
        let key = |key: &pb::SortKey| {
            find(&key.field).map(|field| Key { get: field.key, descending: key.descending })
        };
        Ok(Self {
            columns: request.columns.iter().map(find).collect::<Result<_, _>>()?,
            order: request.order.iter().map(key).collect::<Result<_, _>>()?,
        })
    }
}

/// Live state, and the history as of the same entry of the log. Jobs are found only through this,
/// which leaves out those that the reader may not see.
#[derive(Clone, Copy)]
struct Source<'a> {
    at: &'a Published,
    history: &'a History,
    sight: &'a Sight,
}

/// Fails unless there is such a job, and the reader may see it. Blocks.
pub fn check_visible(id: JobId, at: &Published, history: &History, sight: &Sight) -> Result<(), Status> {
    let source = Source { at, history, sight };
    let jobs = vec![pb::JobRef { id: id.0, tasks: Vec::new() }];
    let mut is_seen = source.knows(id);
    if !is_seen {
        source.scan(&HistoryQuery::of_jobs(&jobs), |_| {
            is_seen = true;
            Ok(())
        })?;
    }
    is_seen.then_some(()).ok_or_else(|| Status::not_found(format!("there is no job {id}")))
}

impl<'a> Source<'a> {
    fn select(self, filter: &pb::JobFilter) -> Vec<&'a Arc<Job>> {
        let mut jobs = match self.sight.only_owner().filter(|_| filter.uids.is_empty()) {
            Some(uid) => self.at.state.select(&pb::JobFilter { uids: vec![uid], ..filter.clone() }),
            None => self.at.state.select(filter),
        };
        jobs.retain(|job| self.sight.job(job));
        jobs
    }

    fn knows(self, id: JobId) -> bool {
        let jobs = || vec![pb::JobRef { id: id.0, tasks: Vec::new() }];
        let is_seen = || !self.select(&pb::JobFilter { jobs: jobs(), ..Default::default() }).is_empty();
        self.at.state.knows(id) && (!self.sight.hides(pb::Private::Jobs) || is_seen())
    }

    fn scan(
        self,
        query: &HistoryQuery,
        mut visit: impl FnMut(Job) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let mut result = Ok(());
        let own = self.sight.only_owner().map(|uid| HistoryQuery { uids: vec![uid], ..query.clone() });
        let query = own.as_ref().filter(|_| query.uids.is_empty()).unwrap_or(query);
        let scanned = self.history.scan(self.at, query, |row| {
            result = Job::try_from(row)
                .map_err(|error| unreadable(&error))
                .and_then(|job| if self.sight.job(&job) { visit(job) } else { Ok(()) });
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        scanned.map_err(|error| unreadable(&error)).and(result)
    }
}

fn unreadable(cause: &dyn std::fmt::Display) -> Status {
    Status::internal(format!("cannot read the history: {cause}"))
}

struct Prospects<'a> {
    outlook: Outlook<'a>,
    estimate: &'a dyn Fn(&Job) -> Option<Time>,
}

impl Ranking for Prospects<'_> {
    fn reason(&self, job: &Job) -> Cow<'static, str> {
        self.outlook.reason_text(job)
    }

    fn estimated_start(&self, job: &Job) -> Option<Time> {
        (self.estimate)(job)
    }

    fn priority(&self, job: &Job) -> u32 {
        self.outlook.priority(job)
    }
}
