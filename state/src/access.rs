//! Who may do what. Rights depend on the state, so they are checked where commands are applied.

use berth_proto::{self as pb, AdminLevel, Cause, Refusal};

use crate::{Job, NodeId, State};

/// A caller whose rights have been worked out.
pub(crate) struct Actor<'a> {
    pub user: &'a pb::User,
    /// True of an administrator too.
    pub is_operator: bool,
    pub is_administrator: bool,
    /// The accounts that the user coordinates, with all those beneath them.
    pub coordinates: Vec<String>,
    /// The compute node that is speaking for itself.
    pub node: Option<NodeId>,
    /// The compute node that the request came through.
    pub via: Option<NodeId>,
    /// False for a node that speaks only for itself.
    pub may_own_jobs: bool,
}

impl Actor<'_> {
    pub fn may_change_jobs_of(&self, uid: u32) -> bool {
        self.is_operator || (self.may_own_jobs && self.user.uid == uid)
    }

    pub fn may_change(&self, job: &Job) -> bool {
        self.may_change_jobs_of(job.owner.uid) || self.coordinates.contains(&job.spec.account)
    }

    pub fn require_administrator(&self, to: &str) -> Result<(), Refusal> {
        let refuse = || Refusal::new(Cause::Denied, format!("only an administrator may {to}"));
        self.is_administrator.then_some(()).ok_or_else(refuse)
    }

    pub fn require_operator(&self, to: &str) -> Result<(), Refusal> {
        if self.is_operator {
            Ok(())
        } else {
            Err(Refusal::new(Cause::Denied, format!("only an operator may {to}")))
        }
    }
}

impl State {
    pub(crate) fn is_administrator(&self, uid: u32) -> bool {
        uid == 0 || uid == self.creator_uid
    }

    /// A compute node speaks for itself, and for the users who have a job on it.
    pub fn check_speaker(&self, node: NodeId, uid: u32) -> Result<(), Refusal> {
        if self.is_administrator(uid) || self.jobs_on(node).any(|job| job.owner.uid == uid) {
            return Ok(());
        }
        let detail = format!("uid {uid} has no job on {}: use a login host", self.site.node_name(node));
        Err(Refusal::new(Cause::Denied, detail))
    }

    pub fn check_administrator(&self, caller: &pb::Caller, to: &str) -> Result<(), Refusal> {
        self.actor(caller)?.require_administrator(to)
    }

    pub fn check_operator(&self, caller: &pb::Caller, to: &str) -> Result<(), Refusal> {
        self.actor(caller)?.require_operator(to)
    }

    pub(crate) fn actor<'a>(&self, caller: &'a pb::Caller) -> Result<Actor<'a>, Refusal> {
        let user =
            caller.user.as_ref().ok_or_else(|| Refusal::new(Cause::Denied, "the request names no user"))?;
        let is_administrator = self.is_administrator(user.uid);
        let Some(node) = caller.via_node.map(NodeId) else {
            let level =
                if is_administrator { AdminLevel::Administrator } else { self.policy.level_of(&user.name) };
            return Ok(Actor {
                user,
                is_operator: level >= AdminLevel::Operator,
                is_administrator: level == AdminLevel::Administrator,
                coordinates: self.policy.coordinated_by(&user.name),
                node: None,
                via: None,
                may_own_jobs: true,
            });
        };
        self.check_speaker(node, user.uid)?;
        // The node's word for the group is taken only where the directory or the job bears it out.
        let has_group = |job: &Job| job.owner.gid == user.gid || user.groups.contains(&user.gid);
        let may_own_jobs = self.jobs_on(node).any(|job| job.owner.uid == user.uid && has_group(job));
        Ok(Actor {
            user,
            is_operator: false,
            is_administrator: false,
            coordinates: Vec::new(),
            node: is_administrator.then_some(node),
            via: Some(node),
            may_own_jobs,
        })
    }
}
