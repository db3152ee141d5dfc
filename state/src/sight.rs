//! What one reader may see of a site that keeps some of its data private.

use std::collections::BTreeSet;

use berth_proto::{self as pb, Private};

use crate::{Job, NodeId, State};

/// The default sees everything.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    hidden: Vec<Private>,
    /// None for a compute node that speaks only for itself.
    uid: Option<u32>,
    name: String,
    /// The compute node that speaks for itself, and its name.
    node: Option<(NodeId, String)>,
    /// The accounts that the reader coordinates, with all those beneath them.
    coordinates: BTreeSet<String>,
    /// The accounts that the reader is in, with all those above them.
    accounts: BTreeSet<String>,
}

impl State {
    /// False if that user sees everything whatever their name, so that nobody need ask the directory.
    pub fn may_hide_from(&self, uid: u32, is_via_node: bool) -> bool {
        !self.site.rules.private_data.is_empty() && (is_via_node || !self.is_administrator(uid))
    }

    /// Through a compute node, a user is neither an operator nor a coordinator. Its root sees the node and
    /// the jobs that it is given, and counts as a user only with a job there.
    pub fn sight(&self, caller: &pb::Caller) -> Result<Sight, pb::Refusal> {
        let actor = self.actor(caller)?;
        if actor.is_operator || !self.may_hide_from(actor.user.uid, actor.via.is_some()) {
            return Ok(Sight::default());
        }
        let hidden = self.site.rules.private_data().collect();
        let node = actor.node.map(|node| (node, self.site.node_name(node).to_owned()));
        if node.is_some() && !actor.may_own_jobs {
            return Ok(Sight { hidden, node, ..Sight::default() });
        }
        Ok(Sight {
            hidden,
            node,
            uid: Some(actor.user.uid),
            name: actor.user.name.clone(),
            coordinates: actor.coordinates.into_iter().collect(),
            accounts: self.policy.accounts_over(&actor.user.name),
        })
    }
}

impl Sight {
    pub fn hides(&self, kind: Private) -> bool {
        self.hidden.contains(&kind)
    }

    /// The one user whose jobs the reader sees, if there is but one.
    pub fn only_owner(&self) -> Option<u32> {
        self.lone_user().filter(|_| self.hides(Private::Jobs) && self.node.is_none())
    }

    /// The reader, if they have a part in no jobs but their own.
    pub fn lone_user(&self) -> Option<u32> {
        self.uid.filter(|_| self.coordinates.is_empty())
    }

    /// Whether the reader is a compute node, and `names` names it alone.
    pub fn is_own_node(&self, names: &[String]) -> bool {
        self.node.as_ref().is_some_and(|(_, own)| names == std::slice::from_ref(own))
    }

    pub fn job(&self, job: &Job) -> bool {
        let is_here = || self.node.as_ref().is_some_and(|(own, _)| job.nodes().any(|node| node == *own));
        !self.hides(Private::Jobs) || self.has_part_in(job.owner.uid, &job.spec.account) || is_here()
    }

    /// Whether such a job is the reader's own, or of an account that they coordinate.
    pub fn has_part_in(&self, uid: u32, account: &str) -> bool {
        Some(uid) == self.uid || self.coordinates.contains(account)
    }

    pub fn reservation(&self, def: &pb::Reservation) -> bool {
        let is_user = def.users.is_empty() || def.users.contains(&self.name);
        let is_in = def.accounts.is_empty() || def.accounts.iter().any(|name| self.accounts.contains(name));
        !self.hides(Private::Reservations) || is_user && is_in
    }

    pub fn account(&self, name: &str) -> bool {
        !self.hides(Private::Accounts) || self.coordinates.contains(name)
    }

    pub fn user(&self, name: &str) -> bool {
        !self.hides(Private::Users) || name == self.name
    }

    pub fn association(&self, def: &pb::Association) -> bool {
        self.concerns(def) || !self.hides(Private::Users) && !self.hides(Private::Accounts)
    }

    /// The usage of an association or, with id zero, of the guest whose uid is its name.
    pub fn usage(&self, def: &pb::Association) -> bool {
        if def.id == 0 {
            let is_own = self.uid.is_some_and(|uid| def.user == uid.to_string());
            return is_own || !self.hides(Private::Usage) && self.association(def);
        }
        self.concerns(def) || !self.hides(Private::Usage) && self.association(def)
    }

    fn concerns(&self, def: &pb::Association) -> bool {
        let is_own =
            if def.user.is_empty() { self.accounts.contains(&def.account) } else { def.user == self.name };
        is_own || self.coordinates.contains(&def.account)
    }
}
