//! Small changes that would start a job now. Each is found by a quick search, and then tried for real.

use std::ops::RangeInclusive;
use std::sync::Arc;

use berth_proto::{self as pb, change, command::Action, content, memory::Kind};
use berth_slurm::values::format_memory;
use berth_state::{Job, JobId, Reason, Spec};

use super::Explainer;
use super::census::{View, overlooked};
use super::job::Story;
use super::trial::Sandbox;
use super::words::{DAY_S, time_limit};
use crate::search::{Promise, promises};

/// A suggested time limit must still fit once it has been read and typed.
const TIME_TO_ACT_S: u32 = 10;
const LONGEST_SUGGESTED_MINUTES: u32 = 3650 * (DAY_S / 60);
/// Less than this part of a job's CPUs is no small change.
const SMALLEST_PART: u64 = 4;
const SMALLEST_MEMORY_MB: u64 = 100;
const MAX_PARTITIONS_TRIED: usize = 3;

struct Candidate {
    spec: Spec,
    option: String,
    /// The same change, where `scontrol update` can make it.
    update: Option<(String, pb::UpdateJobs)>,
}

struct Finder<'a> {
    explainer: &'a Explainer<'a>,
    job: &'a Job,
    promises: Vec<Promise>,
}

impl Explainer<'_> {
    pub(super) fn suggest(&self, job: &Job, story: &mut Story) {
        if !job.is_eligible() || self.state.plain_reason(job) == Some(Reason::JobArrayTaskLimit) {
            return;
        }
        let finder = Finder { explainer: self, job, promises: promises(self.state) };
        // The scheduler has yet to see such a job, or may not let it pass another.
        if finder.has_room(finder.changed(|_| {})) {
            return;
        }
        let candidates = [finder.shorter(), finder.less_memory(), finder.fewer_cpus()];
        for candidate in candidates.into_iter().flatten().chain(finder.elsewhere()) {
            let Candidate { spec, option, update } = candidate;
            let option = if finder.starts_if_resubmitted(spec) { option } else { String::new() };
            let update = update.and_then(|(text, update)| finder.starts_if_updated(update).then_some(text));
            let command = update.as_ref().map(|text| format!("scontrol update JobId={} {text}", job.id));
            story.say(match (option.is_empty(), command) {
                (true, None) => continue,
                (true, Some(command)) => format!("It would start now after: {command}"),
                (false, None) => format!("With {option} it would start now."),
                (false, Some(command)) => format!("With {option} it would start now: {command}"),
            });
            story.figures.suggestions.push(pb::Suggestion { option, update: update.unwrap_or_default() });
        }
    }
}

impl Finder<'_> {
    fn changed(&self, change: impl FnOnce(&mut Spec)) -> Spec {
        let mut spec = Spec::clone(&self.job.spec);
        change(&mut spec);
        spec
    }

    /// Whether the job has room and is within its limits now, if it asks for this instead.
    fn has_room(&self, spec: Spec) -> bool {
        let (state, site, now) = (self.explainer.state, self.explainer.state.site(), self.explainer.now);
        let job = Job { spec: Arc::new(spec), ..self.job.clone() };
        job.shapes(site).into_iter().any(|shape| {
            let fit = state.queues().fit(site, shape);
            let ignored = overlooked(state, &self.promises, &job, &fit);
            let places = |view: View| {
                let until = view.search.until(now.plus_s(TIME_TO_ACT_S), job.least_time_s());
                view.search.place_now(until).is_some()
            };
            site.partition(fit.shape.partition).is_some_and(|partition| partition.starts_jobs())
                && state.block(&job, fit.shape.partition, &fit.least_tres).is_none()
                && View::new(state, now, &job, &fit, &ignored).is_some_and(places)
        })
    }

    /// The largest value that gives the job room, and the specification with it.
    fn largest(&self, range: RangeInclusive<u64>, set: impl Fn(&mut Spec, u64)) -> Option<(u64, Spec)> {
        let with = |value| self.changed(|spec| set(spec, value));
        let (mut least, mut most) = range.into_inner();
        (least <= most && self.has_room(with(least))).then_some(())?;
        while least < most {
            let middle = least + (most - least).div_ceil(2);
            if self.has_room(with(middle)) { least = middle } else { most = middle - 1 }
        }
        Some((least, with(least)))
    }

    fn shorter(&self) -> Option<Candidate> {
        let most = (self.job.least_time_s().saturating_sub(1) / 60).min(LONGEST_SUGGESTED_MINUTES);
        let (_, spec) = self.largest(1..=most.into(), |spec, minutes| {
            spec.time_limit_s = narrow(minutes * 60);
            spec.time_min_s = spec.time_min_s.min(spec.time_limit_s);
        })?;
        let (text, time_limit_s) = (time_limit(spec.time_limit_s), Some(spec.time_limit_s));
        let update = (format!("TimeLimit={text}"), pb::UpdateJobs { time_limit_s, ..Default::default() });
        // A job that has a minimum time must be given a new one too.
        let minimum =
            if self.job.spec.time_min_s == 0 { String::new() } else { format!(" --time-min={text}") };
        Some(Candidate { spec, option: format!("--time={text}{minimum}"), update: Some(update) })
    }

    fn less_memory(&self) -> Option<Candidate> {
        let site = self.explainer.state.site();
        let (option, kind, mb): (_, fn(u64) -> Kind, _) =
            match self.job.resources().memory.and_then(|memory| memory.kind) {
                Some(Kind::PerCpuMb(mb @ 1..)) => ("mem-per-cpu", Kind::PerCpuMb, mb),
                Some(Kind::PerGpuMb(mb @ 1..)) => ("mem-per-gpu", Kind::PerGpuMb, mb),
                Some(Kind::PerNodeMb(mb @ 1..)) => ("mem", Kind::PerNodeMb, mb),
                _ => {
                    let shares = self.explainer.fits_of(self.job).first()?.place_on_idle(site)?;
                    ("mem", Kind::PerNodeMb, shares.iter().map(|share| share.memory_mb).max()?)
                }
            };
        let (mb, spec) = self.largest(SMALLEST_MEMORY_MB..=mb.checked_sub(1)?, |spec, mb| {
            spec.resources.get_or_insert_default().memory = Some(pb::Memory { kind: Some(kind(mb)) });
        })?;
        Some(Candidate { spec, option: format!("--{option}={}", format_memory(mb)), update: None })
    }

    /// Fewer CPUs a task, or else fewer tasks, or else fewer nodes.
    fn fewer_cpus(&self) -> Option<Candidate> {
        let asked = self.job.resources();
        let fewer = |option: &str, now: u32, least: u32, set: fn(&mut pb::Resources, u32)| {
            let range =
                u64::from(now).div_ceil(SMALLEST_PART).max(least.max(1).into())..=now.checked_sub(1)?.into();
            let (count, spec) = self
                .largest(range, |spec, count| set(spec.resources.get_or_insert_default(), narrow(count)))?;
            Some(Candidate { spec, option: format!("--{option}={count}"), update: None })
        };
        let named = narrow(asked.required_nodes.len() as u64);
        fewer("cpus-per-task", asked.cpus_per_task, 1, |asked, count| asked.cpus_per_task = count)
            .or_else(|| {
                fewer("ntasks", asked.tasks, asked.min_nodes.max(named), |asked, count| asked.tasks = count)
            })
            .or_else(|| {
                fewer("nodes", asked.min_nodes, named, |asked, count| {
                    (asked.min_nodes, asked.max_nodes) = (count, count)
                })
            })
    }

    fn elsewhere(&self) -> impl Iterator<Item = Candidate> {
        let names = self.explainer.state.site().partitions().iter().map(|partition| &partition.def.name);
        let candidates = names.filter(|name| !self.job.partitions().contains(name)).map(|name| Candidate {
            spec: self.changed(|spec| spec.partitions = vec![name.clone()]),
            option: format!("--partition={name}"),
            update: Some((
                format!("Partition={name}"),
                pb::UpdateJobs { partitions: vec![name.clone()], ..Default::default() },
            )),
        });
        candidates.filter(|candidate| self.has_room(candidate.spec.clone())).take(MAX_PARTITIONS_TRIED)
    }

    fn sandbox(&self) -> Sandbox {
        let owner = pb::Caller { user: Some(pb::User::clone(&self.job.owner)), via_node: None };
        Sandbox::new(self.explainer.state, self.explainer.now, owner)
    }

    fn starts_if_updated(&self, update: pb::UpdateJobs) -> bool {
        let (mut sandbox, jobs) = (self.sandbox(), vec![pb::JobRef { id: self.job.id.0, tasks: Vec::new() }]);
        let kind = Some(change::Kind::UpdateJobs(pb::UpdateJobs { jobs, ..update }));
        sandbox.request(Action::Change(pb::Change { kind })).refusals.is_empty()
            && sandbox.started(self.job.origin()).is_some()
    }

    fn starts_if_resubmitted(&self, spec: Spec) -> bool {
        let tasks =
            self.job.array.iter().flat_map(|part| part.tasks.to_set().runs().collect::<Vec<_>>()).collect();
        let jobs = vec![pb::JobRef { id: self.job.origin().0, tasks }];
        let mut sandbox = self.sandbox();
        let kind = Some(change::Kind::Cancel(pb::JobFilter { jobs, ..Default::default() }));
        sandbox.request(Action::Change(pb::Change { kind }));
        let script = Some(pb::Content { kind: Some(content::Kind::Data("#!".into())) });
        let request = Some(pb::JobRequest { spec: Some((&spec).into()), ..Default::default() });
        let reply = sandbox.request(Action::Enqueue(pb::Enqueue { request, script, ..Default::default() }));
        reply.refusals.is_empty() && sandbox.started(JobId(reply.job)).is_some()
    }
}

fn narrow(value: u64) -> u32 {
    u32::try_from(value).unwrap_or(u32::MAX)
}
