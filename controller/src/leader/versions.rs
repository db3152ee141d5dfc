//! Holds back from replicas and agents whatever they are too old for.

use std::collections::BTreeMap;

use berth_proto::{self as pb, Cause, FIRST_VERSION, NEWEST_VERSION, Refusal, Versioned, command::Action};
use berth_state::{NodeId, State};
use prost::Message;

/// The connected agents that are older than this release, with their versions.
#[derive(Default)]
pub struct OldAgents(BTreeMap<NodeId, u32>);

impl OldAgents {
    pub fn greet(&mut self, node: NodeId, hello: &pb::Hello) {
        match hello.version.max(FIRST_VERSION) {
            version if version < NEWEST_VERSION => self.0.insert(node, version),
            _ => self.0.remove(&node),
        };
    }

    pub fn lose(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    /// The command as it may be logged. What a node reports cannot be refused, so it is cut down to what
    /// an older leader would have heard.
    pub fn admit(&self, state: &State, command: pb::Command) -> Result<pb::Command, Refusal> {
        let version = state.version();
        match command.action {
            Some(Action::RaiseVersion(_)) => return Ok(command),
            Some(Action::Finish(_) | Action::Register(_) | Action::Measurement(_)) => {
                return Ok(command.pared_to(version));
            }
            _ => {}
        }
        let refuse = |need: &pb::Need, why: String| {
            let detail =
                format!("the request uses {}, which needs version {}: {why}", need.name, need.version);
            Err(Refusal::new(Cause::InvalidRequest, detail))
        };
        if let Some(need) = command.beyond(version).first() {
            return refuse(need, format!("the cluster is at {version} until every controller is upgraded"));
        }
        if command.caller.is_some()
            && let Some((&node, &oldest)) = self.0.iter().min_by_key(|&(_, version)| version)
            && let Some(need) = command.beyond(oldest).iter().find(|need| need.for_nodes)
        {
            return refuse(
                need,
                format!("the agent of {} has yet to be upgraded", state.site().node_name(node)),
            );
        }
        Ok(command)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How a launch ends instead, if the node's agent would ignore part of it. That agent was away when
    /// the request was admitted.
    pub fn failure(&self, state: &State, node: NodeId, order: &pb::Order) -> Option<pb::Exit> {
        let (&version, Some(pb::order::Kind::Launch(launch))) = (self.0.get(&node)?, &order.kind) else {
            return None;
        };
        let launch = pb::Launch::decode(launch.clone()).ok()?;
        let mut needs = state.site().node_settings.beyond(version);
        needs.extend(launch.job.and_then(|job| job.spec).iter().flat_map(|spec| spec.beyond(version)));
        needs.extend(launch.step.and_then(|step| step.spec).iter().flat_map(|spec| spec.beyond(version)));
        let fault = format!("The agent is too old for {}: upgrade it", needs.first()?.name);
        Some(pb::Exit { code: 1, never_ran: true, failure: fault.clone(), fault, ..pb::Exit::default() })
    }
}
