//! Changes to the policy, by time and by command.

use berth_proto::{self as pb, Cause, JobState, PartitionField, Refusal};

use super::Step;
use crate::access::Actor;
use crate::{Job, Phase, Site};

fn copy_field(field: PartitionField, from: &pb::PartitionDef, to: &mut pb::PartitionDef) {
    let (new, policy) = (from.policy.clone().unwrap_or_default(), to.policy.get_or_insert_default());
    match field {
        PartitionField::State => to.state = from.state,
        PartitionField::Default => to.is_default = from.is_default,
        PartitionField::DefaultTime => to.default_time_s = from.default_time_s,
        PartitionField::MaxTime => to.max_time_s = from.max_time_s,
        PartitionField::Tier => to.priority_tier = from.priority_tier,
        PartitionField::JobFactor => policy.job_factor = new.job_factor,
        PartitionField::MinNodes => policy.min_nodes = new.min_nodes,
        PartitionField::MaxNodes => policy.max_nodes = new.max_nodes,
        PartitionField::AllowAccounts => policy.allow_accounts = new.allow_accounts,
        PartitionField::DenyAccounts => policy.deny_accounts = new.deny_accounts,
        PartitionField::AllowQos => policy.allow_qos = new.allow_qos,
        PartitionField::DenyQos => policy.deny_qos = new.deny_qos,
        PartitionField::AllowGroups => policy.allow_groups = new.allow_groups,
        PartitionField::RootOnly => policy.root_only = new.root_only,
        PartitionField::Qos => policy.qos = new.qos,
        PartitionField::Billing => policy.billing = new.billing,
        PartitionField::PreemptMode => policy.preempt_mode = new.preempt_mode,
        PartitionField::GraceTime => policy.grace_s = new.grace_s,
    }
}

impl Step<'_> {
    pub(super) fn update_partition(
        &mut self,
        actor: &Actor,
        update: &pb::UpdatePartition,
    ) -> Result<(), Refusal> {
        actor.require_administrator("change a partition")?;
        let values = update.values.clone().unwrap_or_default();
        let name = &values.name;
        let is_meant = |def: &pb::PartitionDef| def.name == *name || name == "ALL";
        let mut site = pb::Site::from(self.state.site());
        if !site.partitions.iter().any(is_meant) || name == "ALL" && values.is_default {
            return Err(Refusal::new(Cause::InvalidPartition, format!("there is no partition {name}")));
        }
        let qos = values.policy.as_ref().map_or("", |policy| &policy.qos);
        if !qos.is_empty() && !self.state.policy.registry().qos.iter().any(|known| known.name == qos) {
            return Err(Refusal::new(Cause::InvalidQos, format!("there is no QOS {qos}")));
        }
        let fields: std::collections::BTreeSet<_> = update.fields().collect();
        for def in &mut site.partitions {
            if !is_meant(def) {
                def.is_default &= !values.is_default;
                continue;
            }
            fields.iter().for_each(|&field| copy_field(field, &values, def));
            if fields.contains(&PartitionField::DefaultTime) && def.default_time_s > Some(def.max_time_s) {
                let detail = format!("the default time of partition {} would be above its maximum", def.name);
                return Err(Refusal::new(Cause::TimeLimit, detail));
            }
            def.default_time_s = def.default_time_s.min(Some(def.max_time_s));
        }
        self.state.change_partitions(Site::new(site)?);
        Ok(())
    }

    pub(super) fn recalculate_if_due(&mut self) {
        let state = &mut *self.state;
        if state.policy.next_recalculation(&state.site).is_none_or(|due| due > state.time) {
            return;
        }
        state.policy.recalculate(&state.site);
        state.queues.news.note_shift();
        if state.site.policy.multifactor.is_some() {
            state.reprioritize();
        }
        if state.policy.stops_jobs(&state.site) {
            let is_over = |job: &Job| job.verdict.is_none() && state.policy.has_overspent(&state.site, job);
            let over: Vec<_> =
                state.in_phase(Phase::Active).filter(|job| is_over(job)).map(|job| Job::clone(job)).collect();
            for job in over {
                self.stop(job, pb::Verdict { state: JobState::Timeout.into(), ..Default::default() });
            }
        }
    }
}
