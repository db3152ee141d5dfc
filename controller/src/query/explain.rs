//! Questions: why a job waits, what is free, what is planned, and when a submission would start.

use std::collections::BTreeMap;

use berth_proto::{self as pb, question::Kind};
use berth_scheduler::Explainer;
use berth_slurm::text::{quoted, suggest};
use berth_slurm::values::format_job_ref;
use berth_state::{Job, Matcher, Partition, Site, Time};
use berth_storage::HistoryQuery;
use jiff::tz::{Offset, TimeZone};
use tonic::Status;

use super::{Source, privacy, queue};
use crate::forecast::Forecast;

pub fn answer(
    question: &pb::Question,
    source: Source,
    forecast: &Forecast,
    now: Time,
) -> Result<pb::Answer, Status> {
    let (state, site) = (&source.at.state, source.at.state.site());
    let offset = Offset::from_seconds(question.utc_offset_s)
        .map_err(|_| Status::invalid_argument("the time zone's offset is out of range"))?;
    let zone = TimeZone::get(&question.zone).unwrap_or_else(|_| TimeZone::fixed(offset));
    let estimate = |job: &Job| forecast.exact(source.at, now).start_of(job);
    let explainer = Explainer::new(state, now, zone, &estimate).seen_by(source.sight.clone());
    match question
        .kind
        .as_ref()
        .ok_or_else(|| Status::invalid_argument("the question is of an unknown kind"))?
    {
        Kind::Job(named) => job(&explainer, source, named),
        Kind::Node(name) => match site.node_id(name) {
            Some(node) => Ok(explainer.node(node)),
            None => Err(unknown("node", name, site.nodes().map(|(_, node)| node.name.as_str()))),
        },
        Kind::Free(free) => Ok(match partition(site, &free.partition)? {
            Some(only) => explainer.free(&[only]),
            None => explainer.free(&Vec::from_iter(site.partitions())),
        }),
        Kind::Map(map) => Ok(explainer.map(partition(site, &map.partition)?)),
        Kind::Chart(chart) => {
            Ok(explainer.chart(partition(site, &chart.partition)?, chart.hours, chart.width))
        }
        Kind::Trial(trial) => {
            let mut answer = explainer.trial(trial);
            if let Some(pb::answer::Figures::Trial(figures)) = &mut answer.figures {
                privacy::conceal_trial(figures, site, source.sight);
            }
            Ok(answer)
        }
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Status {
    Status::not_found(format!("there is no {what} {}{}", quoted(name), suggest(name, known)))
}

/// `None` for an empty name.
fn partition<'a>(site: &'a Site, name: &str) -> Result<Option<&'a Partition>, Status> {
    match site.partition_named(name) {
        None if !name.is_empty() => {
            Err(unknown("partition", name, site.partitions().iter().map(|p| p.def.name.as_str())))
        }
        found => Ok(found),
    }
}

fn job(explainer: &Explainer, source: Source, named: &pb::JobRef) -> Result<pb::Answer, Status> {
    let (state, filter) =
        (&source.at.state, pb::JobFilter { jobs: vec![named.clone()], ..Default::default() });
    let (live, matcher) = (source.select(&filter), Matcher::new(state, &filter));
    // Attempts come oldest first, so the last one stays.
    let mut past = BTreeMap::new();
    if queue::may_have_past(state, &filter, live.len()) {
        source.scan(&HistoryQuery::of_jobs(std::slice::from_ref(named)), |job| {
            if state.job(job.id).is_none() && matcher.matches(&job) {
                past.insert(job.id, job);
            }
            Ok(())
        })?;
    }
    let records: Vec<&Job> = live.iter().map(|&job| &**job).chain(past.values()).collect();
    explainer
        .job(named, &records)
        .ok_or_else(|| Status::not_found(format!("there is no job {}", format_job_ref(named))))
}
