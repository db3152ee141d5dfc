//! `berth why --node`: why a node's idle CPUs are idle.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::{self as pb, answer::Figures};
use berth_state::{Claim, Fit, Job, NodeId, Time};

use super::census::{Cause, View, overlooked};
use super::idle::{Tally, Yardstick, home_of};
use super::words::{agree, count, memory};
use super::{Explainer, answer};
use crate::search::promises;

impl Explainer<'_> {
    pub fn node(&self, id: NodeId) -> pb::Answer {
        let (state, site, name) = (self.state, self.state.site(), self.state.site().node_name(id));
        let yardstick = home_of(site, id).and_then(|partition| Yardstick::new(state, partition));
        let Some((yardstick, view)) =
            yardstick.as_ref().and_then(|stick| Some((stick, stick.view(self.now)?)))
        else {
            let tally = Tally::out_of_reach(site, id);
            return answer(vec![format!("Node {name} is in no partition.")], Figures::Node(tally.figures()));
        };
        let mut tally = Tally::default();
        yardstick.count(&view, id, &mut tally);
        let (idle, active) = (tally.total.saturating_sub(tally.active), tally.active);
        let mut lines =
            vec![format!("Node {name} has {}: {active} active and {idle} idle.", count(tally.total, "CPU"))];
        let running: Vec<_> = state.jobs_on(id).map(|job| job.id).collect();
        let first_end = state.node(id).and_then(|node| node.claims.running.first()).map(|claim| claim.until);
        if let Some(end) = first_end {
            let first = agree(running.len() as u64, "which ends", "of which the first ends");
            let end = match end {
                Time::NEVER => "with no time limit".into(),
                end => format!("{first} by {}", self.clock.by(end)),
            };
            lines.push(format!("It runs {}, {end}.", self.jobs_named(running)));
        }
        lines.extend(tally.stranded.iter().map(|(&cause, &cpus)| {
            format!(
                "{} {} stranded: {}.",
                count(cpus, "CPU"),
                agree(cpus, "is", "are"),
                self.stranding(cause, id, &view)
            )
        }));
        if tally.usable > 0 {
            let (cpus, free) = (count(tally.usable, "CPU"), memory(view.free(id).memory_mb));
            lines.push(format!("{cpus} and {free} could be used now."));
        }
        if state.free_on(id).cpus > 0 {
            lines.extend(self.demand_for(id));
        }
        answer(lines, Figures::Node(tally.figures()))
    }

    fn stranding(&self, cause: Cause, id: NodeId, view: &View) -> String {
        let state = self.state;
        match cause {
            Cause::Unavailable if state.node(id).is_some_and(|node| node.takes_jobs()) => {
                "the node's partitions start no jobs".into()
            }
            Cause::Unavailable => format!("the node is {}", self.outage(id)),
            Cause::Reserved => self.reserved_for(view.promised(id)),
            Cause::Exclusive => match Vec::from_iter(view.exclusive_jobs(id)) {
                none if none.is_empty() => "jobs get whole cores or whole nodes, and use only part".into(),
                owners => format!("the node is dedicated to {}", self.jobs_named(owners)),
            },
            Cause::Memory => {
                let (free, total) =
                    (memory(view.unplanned(id).memory_mb), memory(state.site().capacity(id).memory_mb));
                format!("{free} of the node's {total} of memory is free")
            }
            _ => {
                let planned = || view.promised(id).filter(|claim| claim.job().is_some());
                let jobs = self.jobs_named(BTreeSet::from_iter(planned().filter_map(Claim::job)));
                match planned().map(|claim| claim.from).min().filter(|&from| from > self.now) {
                    Some(from) => {
                        format!("kept for {jobs} from {}, so only shorter jobs fit", self.clock.when(from))
                    }
                    None => format!("kept for {jobs}"),
                }
            }
        }
    }

    /// Why none of the waiting jobs takes the node. The shortest job of each line speaks for the others.
    fn demand_for(&self, id: NodeId) -> Vec<String> {
        let (state, site, promises) = (self.state, self.state.site(), promises(self.state));
        let is_near =
            |fit: &Fit| site.partition(fit.shape.partition).is_some_and(|partition| partition.contains(id));
        let why = |job: &Job, fit: &Fit| {
            if state.block(job, fit.shape.partition, &fit.least_tres).is_some() {
                return "held back by a limit";
            }
            let ignored = overlooked(state, &promises, job, fit);
            let view = View::new(state, self.now, job, fit, &ignored);
            match view.as_ref().map_or(Cause::Unsuitable, |view| view.cause(id)) {
                Cause::Fits
                    if view
                        .is_some_and(|view| view.search.missing_license(self.now, view.until).is_some()) =>
                {
                    "short of licences"
                }
                Cause::Unavailable | Cause::Unsuitable => "in need of another node",
                Cause::Reserved => "kept out by a reservation",
                Cause::Exclusive => "unable to share it",
                Cause::Cpu => "short of CPUs here",
                Cause::Memory => "short of memory here",
                Cause::Gpu => "short of GPUs here",
                Cause::Planned => "too long to run before the planned job",
                Cause::Fits => "in need of more than this node",
            }
        };
        let mut causes = BTreeMap::new();
        for job in state.firm_jobs() {
            causes
                .extend(self.fits_of(job).iter().find(|fit| is_near(fit)).map(|fit| (job.id, why(job, fit))));
        }
        for queue in state.queues().iter().filter(|queue| is_near(&queue.fit)) {
            for head in state.queues().heads(queue, false) {
                let Some(cause) = state.job(head.shortest.job).map(|job| why(job, &queue.fit)) else {
                    continue;
                };
                causes.extend(state.queues().tickets(queue, head.line).map(|ticket| (ticket.job, cause)));
            }
        }
        let mut counts = BTreeMap::<&str, u64>::new();
        for (job, cause) in causes {
            *counts.entry(cause).or_default() += state.job(job).map_or(0, |job| job.count());
        }
        let all: u64 = counts.values().sum();
        if all == 0 {
            return vec!["No job that is ready to start is waiting for it.".into()];
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, jobs)| std::cmp::Reverse(jobs));
        let width = all.to_string().len();
        let causes = counts.iter().map(|(cause, jobs)| format!("  {jobs:>width$} {cause}"));
        let heading = format!(
            "{} in its partitions {} it over:",
            count(all, "waiting job"),
            agree(all, "passes", "pass")
        );
        [heading].into_iter().chain(causes).collect()
    }
}
