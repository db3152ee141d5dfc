//! A job that waits for room: what it lacks, who has it, and where room comes first.

use std::collections::BTreeSet;

use berth_proto::{self as pb, Per, UNLIMITED};
use berth_state::{
    Claim, Fit, GPU, Holder, Job, LicenseId, Line, NodeId, Phase, Sharing, Ticket, Time, Tres,
};

use super::census::{Cause, Census, View};
use super::job::Story;
use super::words::{agree, all_of, count, list, memory, span};
use super::{Explainer, nodes_of};

impl Explainer<'_> {
    /// Returns when the job first has room, and where and after what, as in " on n7, when job 4 ends".
    pub(super) fn waiting(
        &self,
        job: &Job,
        view: &View,
        census: &Census,
        story: &mut Story,
    ) -> Option<(Time, String)> {
        let (fit, cause) = (view.search.fit, view.main_cause(census));
        let license =
            view.search.missing_license(self.now, view.until).filter(|_| cause != Cause::Unavailable);
        // The nodes that it would get may count for more than it asks for.
        let shares = view.search.place_now(view.until);
        let as_placed = shares.map(|shares| Tres::of_shares(self.state.site(), &shares, job));
        if let Some(block) = as_placed.and_then(|tres| self.state.block(job, fit.shape.partition, &tres)) {
            self.limit(&block, story);
            return None;
        }
        let victims = self.victims_of(job);
        let (word, what) = match license {
            _ if !victims.is_empty() => ("preemption", "for the jobs that it preempts to leave".into()),
            Some(id) => ("license", format!("for licence {}", self.state.site().license_name(id))),
            None if cause == Cause::Fits => ("priority", "its turn".into()),
            None => (cause.word(), self.shortage(cause, job, view, census)),
        };
        story.waits(word, format!("waits {what}. {}", self.needs(job, fit)));
        license.into_iter().for_each(|id| self.license(id, fit, story));
        self.preemption(&victims, story);
        self.counts(job, view, census, story);
        if job.firm.is_none() && cause != Cause::Unavailable {
            self.queue_position(job, fit, story);
        }
        let (start, shares) = match &job.firm {
            Some(firm) => (firm.start_ms.map_or(Time::NEVER, Time), firm.shares.clone()),
            None => {
                view.search.earliest(job.least_time_s(), Time::NEVER).map(|slot| (slot.start, slot.shares))?
            }
        };
        Some((start, self.room(job, view, start, &shares, story)))
    }

    /// Follows "waits".
    fn shortage(&self, cause: Cause, job: &Job, view: &View, census: &Census) -> String {
        let wants_whole = view.search.fit.shape.sharing == Sharing::Nobody;
        match cause {
            Cause::Unavailable | Cause::Unsuitable => "for nodes that are out of service".into(),
            Cause::Reserved => {
                let nodes = census.get(&Cause::Reserved).into_iter().flatten();
                let claims = nodes.flat_map(|&node| view.promised(node));
                let is_maintenance = self.reservations_of(claims).iter().any(|due| due.maintenance);
                if is_maintenance { "for maintenance to be over" } else { "for nodes that are reserved" }
                    .into()
            }
            Cause::Exclusive | Cause::Cpu if wants_whole => "for whole nodes".into(),
            Cause::Exclusive => "for nodes that other jobs have to themselves".into(),
            Cause::Memory => "for memory".into(),
            Cause::Gpu => format!("for {}", gres_wanted(job)),
            Cause::Planned => "because it would delay a job that goes first".into(),
            Cause::Cpu | Cause::Fits => "for CPUs".into(),
        }
    }

    /// "It needs 1 CPU and 8 GB on one node of partition batch, for 2 h."
    fn needs(&self, job: &Job, fit: &Fit) -> String {
        let (site, shape) = (self.state.site(), &fit.shape);
        let shares = fit.place_on_idle(site).unwrap_or_default();
        let asked = shape.least_tres(site);
        let mut parts = vec![count(asked.cpus, "CPU")];
        let memory_mb =
            shares.iter().fold(0, |sum: u64, share| sum.saturating_add(share.memory_mb)).max(asked.memory_mb);
        parts.extend(site.settings.memory_is_consumable.then(|| memory(memory_mb)));
        parts.extend(job.resources().gres.iter().map(|gres| {
            let each = match gres.per() {
                Per::Node if shape.min_nodes > 1 => " a node",
                Per::Task => " a task",
                _ => "",
            };
            let name = [gres.r#type.as_str(), if gres.name == GPU { "GPU" } else { &gres.name }].join(" ");
            format!("{}{each}", count(gres.count, name.trim_start()))
        }));
        let whole = if shape.sharing == Sharing::Nobody { "whole " } else { "" };
        let nodes = match (shares.len().max(shape.min_nodes as usize), shape.max_nodes > shape.min_nodes) {
            _ if shape.required.len() == shape.max_nodes as usize => {
                self.nodes_in_brief(shape.required.iter().copied())
            }
            (1, false) => format!("one {whole}node"),
            (_, false) => format!("{} {whole}nodes", shape.min_nodes),
            (1, true) => format!("any {whole}nodes"),
            (nodes, true) if shape.wanted_nodes == shape.min_nodes => format!("{nodes} or more {whole}nodes"),
            (_, true) => format!("{} to {} {whole}nodes", shape.min_nodes, shape.max_nodes),
        };
        let features = &job.resources().features;
        let with = if features.is_empty() { String::new() } else { format!(" with {features}") };
        let time = match job.least_time_s() {
            UNLIMITED => "with no time limit".into(),
            seconds => format!("for {}", span(u64::from(seconds) * 1000)),
        };
        format!(
            "It needs {} on {nodes}{with} in partition {}, {time}.",
            all_of(&parts),
            self.partition_name(fit)
        )
    }

    /// A sentence for each cause.
    fn counts(&self, job: &Job, view: &View, census: &Census, story: &mut Story) {
        let (state, site, fit) = (self.state, self.state.site(), view.search.fit);
        let is_pinned = fit.shape.required.len() == fit.shape.max_nodes as usize;
        let is_relevant = |node: &NodeId| !is_pinned || fit.shape.required.binary_search(node).is_ok();
        for (&cause, nodes) in census.iter().rev() {
            let nodes: Vec<NodeId> = nodes.iter().copied().filter(is_relevant).collect();
            let (number, each) = (nodes.len() as u64, || nodes.iter().copied());
            let these = match nodes[..] {
                [] => continue,
                [only] => format!("Node {}", site.node_name(only)),
                _ => format!("{number} nodes"),
            };
            let (is, has) = (agree(number, "is", "are"), agree(number, "has", "have"));
            let idle: u64 = each().map(|node| u64::from(state.free_on(node).cpus)).sum();
            let idle_but = format!("{these} {has} {}, but", count(idle, "idle CPU"));
            let most = |of: &dyn Fn(NodeId) -> u64| each().map(of).max().unwrap_or(0);
            let only = agree(number, "only", "none has more than");
            let promised = || each().flat_map(|node| view.promised(node));
            let line = match cause {
                Cause::Fits if fit.shape.max_nodes == 1 => format!("{these} {has} room for it."),
                Cause::Fits => {
                    format!("{these} {has} room for it or for part of it, with {}.", count(idle, "idle CPU"))
                }
                Cause::Planned => {
                    let planned: BTreeSet<_> = promised().filter_map(Claim::job).collect();
                    story.blocked_by.extend(&planned);
                    let from = match promised()
                        .filter(|claim| claim.job().is_some())
                        .map(|claim| claim.from)
                        .min()
                    {
                        Some(from) if from > self.now => format!("from {}", self.clock.when(from)),
                        _ => "as it comes free".into(),
                    };
                    format!("{idle_but} that room is kept for {} {from}.", self.jobs_named(planned))
                }
                Cause::Gpu => format!("{idle_but} too few free {}.", gres_wanted(job)),
                Cause::Memory => {
                    format!(
                        "{idle_but} {only} {} of memory free.",
                        memory(most(&|node| view.unplanned(node).memory_mb))
                    )
                }
                Cause::Cpu => match most(&|node| view.unplanned(node).cpus.into()) {
                    0 => format!("{these} {has} no free CPU."),
                    cpus => format!("{these} {has} too few free CPUs: {only} {cpus}."),
                },
                Cause::Exclusive => {
                    let owners: BTreeSet<_> = each().flat_map(|node| view.exclusive_jobs(node)).collect();
                    match fit.shape.sharing {
                        Sharing::Nobody => format!("{these} {is} in use, wholly or in part."),
                        Sharing::User(_) => format!("{these} {is} in use by other users."),
                        Sharing::Anyone => format!("{these} {is} dedicated to {}.", self.jobs_named(owners)),
                    }
                }
                Cause::Reserved => format!("{these} {is} {}.", self.reserved_for(promised())),
                Cause::Unsuitable => format!("{these} could never run it."),
                Cause::Unavailable if number == 1 => format!("{these} is {}.", self.outage(nodes[0])),
                Cause::Unavailable => {
                    format!("{these} are out of service ({}).", self.nodes_in_brief(each()))
                }
            };
            story.say(line);
        }
    }

    fn reservations_of<'c>(&self, claims: impl Iterator<Item = &'c Claim>) -> Vec<&pb::Reservation> {
        let names = claims.filter_map(|claim| match &claim.holder {
            Holder::Reservation(name) => Some(&**name),
            Holder::Job { .. } => None,
        });
        BTreeSet::from_iter(names).into_iter().filter_map(|name| self.state.reservation(name)).collect()
    }

    /// "reserved for maintenance (fans) from 14:00 to 16:00".
    pub(super) fn reserved_for<'c>(&self, claims: impl Iterator<Item = &'c Claim>) -> String {
        let describe = |due: &pb::Reservation| {
            let (start, end) = (Time(due.start_ms), Time(due.end_ms));
            let name = self.reservation_name(&due.name);
            let what = if due.maintenance { format!("maintenance ({name})") } else { name.into() };
            let from =
                if start > self.now { format!(" from {}", self.clock.when(start)) } else { String::new() };
            let until = if end == Time::NEVER {
                ", with no end".into()
            } else {
                format!(" until {}", self.clock.at(end))
            };
            format!("for {what}{from}{until}")
        };
        let each: Vec<_> = self.reservations_of(claims).into_iter().map(describe).collect();
        format!("reserved {}", list(&each)).trim_end().into()
    }

    /// Why a node takes no jobs.
    pub(super) fn outage(&self, id: NodeId) -> String {
        let note = self.state.node(id).and_then(|node| {
            node.down
                .as_ref()
                .map(|note| ("down", note))
                .or(node.drain.as_ref().map(|note| ("drained", note)))
        });
        note.map_or_else(
            || "not responding".into(),
            |(what, note)| format!("{what} since {} ({})", self.clock.at(Time(note.time_ms)), note.reason),
        )
    }

    fn license(&self, id: LicenseId, fit: &Fit, story: &mut Story) {
        let (site, Some(claims)) = (self.state.site(), self.state.license_claims(id)) else { return };
        let wanted = fit.shape.licenses.iter().find(|need| need.0 == id).map_or(0, |need| need.1);
        let (all, used) = (site.license_count(id), self.state.licenses_in_use(id));
        let is_short = used.saturating_add(wanted) > all;
        let (holders, how) =
            if is_short { (&claims.running, "used by") } else { (&claims.promised, "kept for") };
        let holders: BTreeSet<_> = holders.iter().filter_map(Claim::job).collect();
        story.blocked_by.extend(&holders);
        let holders = self.jobs_named(holders);
        story.say(format!(
            "Licences: {wanted} wanted, {} of {all} free. They are {how} {holders}.",
            all.saturating_sub(used)
        ));
    }

    fn victims_of(&self, job: &Job) -> Vec<&Job> {
        let nodes = job.firm.iter().flat_map(|firm| nodes_of(&firm.shares));
        let is_victim =
            |other: &&Job| other.eviction.as_ref().is_some_and(|notice| notice.for_job == job.origin().0);
        let mut victims: Vec<&Job> =
            nodes.flat_map(|node| self.state.jobs_on(node)).map(|other| &**other).filter(is_victim).collect();
        victims.sort_unstable_by_key(|victim| victim.id);
        victims.dedup_by_key(|victim| victim.id);
        victims
    }

    fn preemption(&self, victims: &[&Job], story: &mut Story) {
        let stops = victims.iter().filter_map(|victim| Some(Time(victim.eviction.as_ref()?.stop_ms)));
        let Some(last) = stops.max() else { return };
        let (ids, number) = (victims.iter().map(|victim| victim.id), victims.len() as u64);
        let state = if last > self.now {
            format!("may run until {}", self.clock.when(last))
        } else {
            format!("{} being stopped", agree(number, "is", "are"))
        };
        story.say(format!("It preempts {}, which {state}.", self.jobs_named(ids.clone())));
        story.blocked_by.extend(ids);
    }

    fn queue_position(&self, job: &Job, fit: &Fit, story: &mut Story) {
        let (state, site, policy) = (self.state, self.state.site(), self.state.policy());
        let (queues, line) = (state.queues(), Line::of(policy, job));
        let rivals = || queues.iter().filter(|queue| queue.fit.shape.partition == fit.shape.partition);
        let own = rivals().find(|queue| queue.fit.shape == fit.shape);
        let Some(head) = own.and_then(|queue| queues.heads(queue, false).find(|head| head.line == line))
        else {
            return;
        };
        let rank = head.rank_of(site, policy, Ticket::of(site, policy, fit, job));
        let is_here = |other: &&std::sync::Arc<Job>| {
            other.firm.as_ref().is_some_and(|firm| firm.partition == self.partition_name(fit))
        };
        let mut ahead =
            Vec::from_iter(state.firm_jobs().filter(is_here).map(|other| (other.id, other.origin())));
        for queue in rivals() {
            for head in queues.heads(queue, false).take_while(|head| head.rank < rank) {
                let tickets = queues.tickets(queue, head.line);
                let better = tickets.take_while(|&ticket| head.rank_of(site, policy, ticket) < rank);
                ahead.extend(better.map(|ticket| (ticket.job, ticket.origin)));
            }
        }
        ahead.sort_unstable();
        ahead.dedup();
        // Only an array's record is worth looking up.
        let count_of =
            |(id, origin)| state.array(origin).and_then(|_| state.job(id)).map_or(1, |job| job.count());
        let ahead: u64 = ahead.into_iter().map(count_of).sum();
        if ahead > 0 {
            story.say(format!(
                "{} {} ahead of it in the partition.",
                count(ahead, "waiting job"),
                agree(ahead, "is", "are")
            ));
        }
    }

    /// Notes the jobs that leave these shares' nodes, or the job's licences, by `start`, and names the last.
    fn room(&self, job: &Job, view: &View, start: Time, shares: &[pb::Share], story: &mut Story) -> String {
        let (state, site) = (self.state, self.state.site());
        let is_taken = |share: &&pb::Share| !view.free(NodeId(share.node)).covers(site.claimed_by(share));
        let on_nodes = shares.iter().filter(is_taken).filter_map(|share| state.node(NodeId(share.node)));
        let of_licenses = job.licenses(site).filter_map(|(id, _)| state.license_claims(id));
        let claims = on_nodes.map(|node| &*node.claims).chain(of_licenses);
        let before: Vec<&Claim> = claims
            .flat_map(|claims| claims.running.iter().chain(&claims.promised))
            .filter(|claim| claim.until <= start.max(self.now))
            .filter(|claim| {
                claim.job().is_none_or(|id| view.search.viewer.ignored.binary_search(&id).is_err())
            })
            .collect();
        story.blocked_by.extend(before.iter().filter_map(|claim| claim.job()));
        let last = before.iter().max_by_key(|claim| (claim.until, std::cmp::Reverse(claim.job())));
        let after = last.map(|claim| match &claim.holder {
            Holder::Reservation(name) => format!(", when reservation {} ends", self.reservation_name(name)),
            Holder::Job { id, .. } => {
                let runs = state.job(*id).is_some_and(|other| other.phase() == Phase::Active);
                format!(", when {} {}", self.jobs_named([*id]), if runs { "ends" } else { "has run" })
            }
        });
        format!(" on {}{}", self.nodes_in_brief(nodes_of(shares)), after.unwrap_or_default())
    }
}

/// "GPUs", or the names of the other generic resources that a job asks for.
fn gres_wanted(job: &Job) -> String {
    let names = job.resources().gres.iter().map(|gres| if gres.name == GPU { "GPUs" } else { &gres.name });
    Vec::from_iter(BTreeSet::from_iter(names)).join(" or ")
}
