//! What the controllers say of their disks, so that a write that cannot be stored fails with that cause.

use std::sync::{Mutex, PoisonError};

use berth_proto as pb;

/// Whether one controller's disk is full. Unknown unless it votes, and answered its last probe.
#[derive(Default)]
pub(crate) struct Disk(Mutex<Option<bool>>);

impl Disk {
    pub fn note(&self, answer: Option<&pb::ControllerStatus>) {
        let voter = answer.filter(|own| !matches!(own.role(), pb::Role::Learner | pb::Role::Replica));
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = voter.map(|own| own.disk_is_full);
    }
}

/// The cause, if full disks leave no majority of those who answer able to store a write.
pub(crate) fn shortage<'a>(disks: impl Iterator<Item = (u64, &'a Disk)>) -> Option<String> {
    let (mut full, mut roomy) = (Vec::new(), 0);
    for (id, disk) in disks {
        match *disk.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(true) => full.push(id.to_string()),
            Some(false) => roomy += 1,
            None => {}
        }
    }
    match &full[..] {
        _ if full.is_empty() || roomy > full.len() => None,
        [one] => Some(format!("the disk of controller {one} is full")),
        many => Some(format!("the disks of controllers {} are full", many.join(", "))),
    }
}
