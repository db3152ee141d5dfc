//! What one reader may see of a site that keeps some of its data private.

use std::collections::BTreeSet;

use berth_proto::{self as pb, Private};

use crate::{Job, State};

/// The default sees everything.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    hidden: Vec<Private>,
    uid: u32,
    name: String,
    /// The accounts that the reader coordinates, with all those beneath them.
    coordinates: BTreeSet<String>,
    /// The accounts that the reader is in, with all those above them.
    accounts: BTreeSet<String>,
}

impl State {
    /// False if that user sees everything whatever their name, so that nobody need ask the directory.
    pub fn may_hide_from(&self, uid: u32) -> bool {
        !self.site.rules.private_data.is_empty() && !self.is_administrator(uid)
    }

    /// Through a compute node, a user is neither an operator nor a coordinator.
    pub fn sight(&self, caller: &pb::Caller) -> Result<Sight, pb::Refusal> {
        let actor = self.actor(caller)?;
        if actor.is_operator || !self.may_hide_from(actor.user.uid) {
            return Ok(Sight::default());
        }
        Ok(Sight {
            hidden: self.site.rules.private_data().collect(),
            uid: actor.user.uid,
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
        self.lone_user().filter(|_| self.hides(Private::Jobs))
    }

    /// The reader, if they have a part in no jobs but their own.
    pub fn lone_user(&self) -> Option<u32> {
        self.coordinates.is_empty().then_some(self.uid)
    }

    pub fn job(&self, job: &Job) -> bool {
        !self.hides(Private::Jobs) || self.has_part_in(job.owner.uid, &job.spec.account)
    }

    /// Whether such a job is the reader's own, or of an account that they coordinate.
    pub fn has_part_in(&self, uid: u32, account: &str) -> bool {
        uid == self.uid || self.coordinates.contains(account)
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
            return def.user == self.uid.to_string() || !self.hides(Private::Usage) && self.association(def);
        }
        self.concerns(def) || !self.hides(Private::Usage) && self.association(def)
    }

    fn concerns(&self, def: &pb::Association) -> bool {
        let is_own =
            if def.user.is_empty() { self.accounts.contains(&def.account) } else { def.user == self.name };
        is_own || self.coordinates.contains(&def.account)
    }
}
