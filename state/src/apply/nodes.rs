//! Nodes coming, going and being drained, and what that does to their jobs.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, NodeAction, Refusal, node_event::Kind};

use super::lifecycle::node_failure;
use super::{Step, unknown_action};
use crate::access::Actor;
use crate::{Job, NodeId};

const MAX_REASON_BYTES: usize = 1024;

impl Step<'_> {
    pub(super) fn node_event(&mut self, event: &pb::NodeEvent) -> Result<(), Refusal> {
        let id = NodeId(event.node);
        let node =
            self.state.node(id).filter(|_| !self.state.site.is_retired(id)).ok_or_else(unknown_action)?;
        match event.kind.as_ref().ok_or_else(unknown_action)? {
            Kind::Present(incarnation) => {
                if *node.incarnation != **incarnation {
                    self.fail_jobs_on(id, true);
                }
                let returns = self.state.site.settings.return_to_service;
                self.state.change_node(id, |node| {
                    node.incarnation = incarnation.as_str().into();
                    node.responding = true;
                    node.down.take_if(|note| returns && note.user.is_empty());
                });
            }
            Kind::Silent(_) => {
                // An operator who has set the node down wants no wait for the node timeout.
                let is_down = node.down.is_some();
                self.state.change_node(id, |node| node.responding = false);
                if is_down {
                    self.fail_jobs_on(id, true);
                }
            }
            Kind::Fault(fault) if node.heeds(fault) => {
                let note = pb::NodeNote { clears_itself: true, ..pb::NodeNote::clone(&self.note(fault, "")) };
                self.state.change_node(id, |node| node.drain = (!fault.is_empty()).then(|| note.into()));
            }
            Kind::Fault(_) => {}
            Kind::TimedOut(_) => {
                let note = self.note("Not responding", "");
                self.state.change_node(id, |node| {
                    node.responding = false;
                    node.down.get_or_insert(note);
                });
                self.fail_jobs_on(id, true);
            }
        }
        Ok(())
    }

    /// Drains a node, until an operator has looked at it, for a fault that a job ran into.
    pub(super) fn drain_for(&mut self, id: NodeId, fault: &str) {
        let is_free = |node: &crate::Node| node.drain.as_ref().is_none_or(|note| note.clears_itself);
        if !fault.is_empty() && self.state.node(id).is_some_and(is_free) {
            let note = self.note(fault, "");
            self.state.change_node(id, |node| node.drain = Some(note));
        }
    }

    fn note(&self, reason: &str, user: &str) -> Arc<pb::NodeNote> {
        Arc::new(pb::NodeNote {
            reason: reason.into(),
            user: user.into(),
            time_ms: self.now().0,
            clears_itself: false,
        })
    }

    /// An attempt whose script ran on a lost node ends here. Any other is stopped where it runs.
    pub(super) fn fail_jobs_on(&mut self, node: NodeId, is_lost: bool) {
        let jobs: Vec<Job> = self.state.jobs_on(node).map(|job| Job::clone(job)).collect();
        for mut job in jobs {
            let verdict = job.verdict.unwrap_or_else(|| node_failure(&job));
            if is_lost {
                self.lose_parts(&mut job, node);
            }
            if is_lost && job.batch_host() == Some(node) {
                self.end(job, verdict);
            } else if job.verdict.is_none()
                && job.resources().extras().no_kill
                && job.batch_host() != Some(node)
            {
                self.go_on_without(job, node);
            } else if job.verdict.is_none() {
                self.stop(job, verdict);
            } else {
                self.settle_steps(job);
            }
        }
    }

    pub(super) fn update_nodes(&mut self, actor: &Actor, update: &pb::UpdateNodes) -> Result<(), Refusal> {
        let ids = self.state.site.resolve(&update.nodes)?;
        let action = NodeAction::try_from(update.action).map_err(|_| unknown_action())?;
        if action == NodeAction::Down || !ids.iter().all(|&id| actor.node == Some(id)) {
            actor.require_administrator("change a node")?;
        }
        let needs_reason = matches!(action, NodeAction::Drain | NodeAction::Down);
        if (needs_reason && update.reason.trim().is_empty()) || update.reason.len() > MAX_REASON_BYTES {
            let detail =
                format!("draining a node or setting it down needs a reason of 1 to {MAX_REASON_BYTES} bytes");
            return Err(Refusal::new(Cause::InvalidRequest, detail));
        }
        let note = self.note(&update.reason, &actor.user.name);
        for id in ids {
            self.state.change_node(id, |node| match action {
                NodeAction::Drain => node.drain = Some(note.clone()),
                NodeAction::Undrain => node.drain = None,
                NodeAction::Down => node.down = Some(note.clone()),
                NodeAction::Resume => (node.drain, node.down) = (None, None),
            });
            if action == NodeAction::Down {
                self.fail_jobs_on(id, self.state.node(id).is_some_and(|node| !node.responding));
            }
        }
        Ok(())
    }
}
