//! Changes to QOS.

use std::collections::BTreeSet;

use berth_proto::{self as pb, QosFlag, Refusal};

use super::{Edit, Holder, Wanted, change_names, invalid, set, set_limits};
use crate::DEFAULT_QOS;

pub(super) fn edit_qos(qos: &mut pb::Qos, edits: &pb::Edits) {
    set(&mut qos.description, &edits.description);
    set(&mut qos.priority, &edits.priority.map(|priority| priority.value()));
    set(&mut qos.preempt_mode, &edits.preempt_mode);
    set(&mut qos.grace_s, &edits.grace_s);
    set(&mut qos.usage_factor_millionths, &edits.usage_factor_millionths);
    set_limits(&mut qos.limits, &edits.limits);
    edits.preempts.iter().for_each(|changes| change_names(&mut qos.preempts, changes));
    if let Some(changes) = &edits.flags {
        let mut names = qos.flags().map(|flag| flag.as_str_name().to_owned()).collect();
        change_names(&mut names, changes);
        qos.flags = names.iter().filter_map(|name| QosFlag::from_str_name(name)).map(Into::into).collect();
    }
}

pub(super) fn new_qos(registry: &mut pb::Registry, name: &str) -> pb::Qos {
    registry.last_qos_id = registry.last_qos_id.saturating_add(1);
    pb::Qos {
        id: registry.last_qos_id,
        name: name.into(),
        description: name.into(),
        usage_factor_millionths: 1_000_000,
        ..Default::default()
    }
}

impl Edit<'_> {
    pub(super) fn add_qos(&mut self) -> Result<(), Refusal> {
        let (old, mut seen) = (self.old, BTreeSet::new());
        for name in
            self.selection.qos.iter().filter(|&name| !old.qos_named.contains_key(name) && seen.insert(name))
        {
            let mut qos = new_qos(&mut self.registry, name);
            edit_qos(&mut qos, self.edits);
            self.registry.qos.push(qos);
            self.done.names.push(name.clone());
            super::check::check_qos_count(&self.registry)?;
        }
        Ok(())
    }

    pub(super) fn modify_qos(&mut self) -> Result<(), Refusal> {
        let wanted = Wanted::new(&self.selection.qos);
        for qos in self.registry.qos.iter_mut().filter(|qos| wanted.has(&qos.name)) {
            edit_qos(qos, self.edits);
            self.reset.extend(self.edits.reset_usage.then_some(Holder::Qos(qos.id)));
            self.done.names.push(qos.name.clone());
        }
        Ok(())
    }

    pub(super) fn delete_qos(&mut self) -> Result<(), Refusal> {
        let wanted = Wanted::new(&self.selection.qos);
        let gone: Vec<_> =
            self.registry.qos.extract_if(.., |qos| wanted.has(&qos.name)).map(|qos| qos.name).collect();
        for name in &gone {
            let is_of_partition = self.old.partitions.iter().any(|partition| partition.def.qos == *name);
            let is_default = self.registry.associations.iter().any(|def| def.default_qos == *name);
            if name == DEFAULT_QOS || is_default || is_of_partition {
                return Err(invalid(format!(
                    "QOS {name} is a default, or a partition's, and cannot be deleted"
                )));
            }
        }
        let lists = self.registry.associations.iter_mut().filter_map(|def| def.qos.as_mut());
        let lists = lists.flat_map(|changes| [&mut changes.add, &mut changes.remove]);
        for list in lists.chain(self.registry.qos.iter_mut().map(|qos| &mut qos.preempts)) {
            list.retain(|name| !wanted.has(name));
        }
        self.done.names = gone;
        Ok(())
    }
}
