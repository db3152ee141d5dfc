//! A new configuration for a live cluster: refused if it would strand what runs, and else applied whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_proto::{self as pb, Cause, Hold, Refusal};

use super::Step;
use crate::access::Actor;
use crate::{Fit, Job, JobId, NodeId, Phase, Shape, Site, State};

/// What a configuration would do.
struct Effects {
    site: Site,
    edited: Vec<Job>,
    /// Finished jobs of partitions that go. The history keeps them.
    forgotten: Vec<JobId>,
    held: u64,
}

/// Remembers which shapes an idle site could run.
struct Trial<'a> {
    site: &'a Site,
    runs: BTreeMap<Shape, bool>,
}

impl Trial<'_> {
    fn could_run(&mut self, job: &Job) -> bool {
        let site = self.site;
        let runs = |shape: &Shape| Fit::new(site, shape.clone()).place_on_idle(site).is_some();
        job.shapes(site).into_iter().any(|shape| *self.runs.entry(shape).or_insert_with_key(runs))
    }
}

fn refuse<T>(detail: String) -> Result<T, Refusal> {
    Err(Refusal::new(Cause::InvalidRequest, detail))
}

impl State {
    /// How many pending jobs a configuration would hold, unless it would be refused.
    pub fn try_site(&self, wanted: &pb::Site) -> Result<u64, Refusal> {
        self.effects_of(wanted).map(|effects| effects.held)
    }

    fn effects_of(&self, wanted: &pb::Site) -> Result<Effects, Refusal> {
        let site = self.site.changed_to(wanted)?;
        self.check_running(&site)?;
        self.check_reservations(&site)?;
        self.check_partition_qos(&site)?;
        let (mut edited, mut forgotten, mut held) = (Vec::new(), Vec::new(), 0);
        let [mut before, mut after] = [&*self.site, &site].map(|site| Trial { site, runs: BTreeMap::new() });
        for job in self.jobs() {
            if job.partitions().iter().all(|name| site.partition_named(name).is_none()) {
                if job.phase() == Phase::Ended {
                    forgotten.push(job.id);
                    continue;
                }
                return refuse(format!(
                    "partition {} would be removed, but job {job} is in it: drain the partition, and move or \
                     cancel its jobs",
                    job.partitions().join(",")
                ));
            }
            let mut new = self.adapted(job, &site);
            let is_stranded = job.phase() == Phase::Pending
                && job.hold != Hold::Admin
                && !after.could_run(new.as_ref().unwrap_or(job))
                && before.could_run(job);
            if is_stranded {
                new.get_or_insert_with(|| Job::clone(job)).hold = Hold::Admin;
                held += job.count();
            }
            edited.extend(new);
        }
        Ok(Effects { site, edited, forgotten, held })
    }

    /// The job without the partitions, excluded nodes and firm start that it loses, if it loses any.
    fn adapted(&self, job: &Job, site: &Site) -> Option<Job> {
        let mut new = None;
        let has_partition = |name: &String| site.partition_named(name).is_some();
        let has_node = |name: &String| site.node_id(name).is_some();
        if !job.spec.partitions.iter().all(has_partition)
            || !job.resources().excluded_nodes.iter().all(has_node)
        {
            let spec = Arc::make_mut(&mut new.insert(job.clone()).spec);
            spec.partitions.retain(has_partition);
            spec.resources.iter_mut().for_each(|asked| asked.excluded_nodes.retain(has_node));
        }
        let stands = |firm: &pb::Firm| {
            let partition = site.partition_named(&firm.partition);
            firm.shares.iter().all(|share| {
                partition.is_some_and(|partition| partition.contains(NodeId(share.node)))
                    && self.site.harm_to(share, site).is_none()
            })
        };
        if job.firm.as_deref().is_some_and(|firm| !stands(firm)) {
            let setback = pb::Setback { time_ms: self.time.0, ..Default::default() };
            let new = new.get_or_insert_with(|| job.clone());
            (new.firm, new.setback) = (None, Some(setback.into()));
        }
        new
    }

    fn check_running(&self, site: &Site) -> Result<(), Refusal> {
        for (id, node) in self.nodes() {
            let in_all = node.used.to_share(id, 0);
            let memory_mb = if site.settings.memory_is_consumable { in_all.memory_mb } else { 0 };
            let harm = self.site.harm_to(&pb::Share { memory_mb, ..in_all }, site);
            if let Some((harm, job)) = harm.zip(self.jobs_on(id).next()) {
                let name = self.site.node_name(id);
                return refuse(format!("node {name} would {harm}, but job {job} runs on it: drain it first"));
            }
        }
        for (id, pb::License { name, .. }) in self.site.licenses() {
            let (used, left) =
                (self.licenses_in_use(id), site.license_id(name).map(|id| site.license_count(id)));
            if used > left.unwrap_or(0) {
                return refuse(format!(
                    "running jobs hold {used} of licence {name}, more than would be left"
                ));
            }
        }
        Ok(())
    }

    fn check_reservations(&self, site: &Site) -> Result<(), Refusal> {
        for pb::Reservation { name, partition, shares, .. } in self.reservations() {
            let advice = "change or delete the reservation first";
            if !partition.is_empty() && site.partition_named(partition).is_none() {
                return refuse(format!(
                    "partition {partition} would be removed, but {name} reserves in it: {advice}"
                ));
            }
            if let Some((share, harm)) =
                shares.iter().find_map(|share| Some((share, self.site.harm_to(share, site)?)))
            {
                let node = self.site.node_name(NodeId(share.node));
                return refuse(format!("node {node} would {harm}, but {name} reserves it: {advice}"));
            }
        }
        Ok(())
    }

    /// A new cluster has no QOS yet for its partitions to name, so only a change is checked.
    fn check_partition_qos(&self, site: &Site) -> Result<(), Refusal> {
        let qos_in =
            |site: &Site, name: &str| Some(site.partition_named(name)?.def.policy.as_ref()?.qos.clone());
        for name in site.partitions().iter().map(|partition| &partition.def.name) {
            let Some(qos) = qos_in(site, name).filter(|qos| !qos.is_empty()) else { continue };
            let is_known = self.policy.registry().qos.iter().any(|known| known.name == qos);
            if !is_known && qos_in(&self.site, name).as_ref() != Some(&qos) {
                return refuse(format!("partition {name} names the QOS {qos}, which does not exist"));
            }
        }
        Ok(())
    }
}

impl Step<'_> {
    pub(super) fn reconfigure(&mut self, actor: &Actor, wanted: &pb::Site) -> Result<pb::Reply, Refusal> {
        actor.require_administrator("change the configuration")?;
        let Effects { site, edited, forgotten, held } = self.state.effects_of(wanted)?;
        forgotten.into_iter().for_each(|id| self.state.forget(id));
        edited.into_iter().for_each(|job| drop(self.put(job)));
        // Nearly all that is derived depends on the site, so it is all worked out anew, as from a snapshot.
        let rebuilt = self.state.rebuilt(|record| match record {
            pb::record::Kind::Site(_) => Some(pb::record::Kind::Site((&site).into())),
            pb::record::Kind::Node(node) if site.is_retired(NodeId(node.id)) => None,
            other => Some(other),
        });
        let tally = self.state.tally.clone();
        *self.state = rebuilt.map_err(|error| Refusal::new(Cause::InvalidRequest, error.to_string()))?;
        self.state.tally = tally;
        self.state.last_job_id = self.state.last_job_id.max(site.rules.first_job_id.saturating_sub(1));
        Ok(pb::Reply { held, ..Default::default() })
    }
}
