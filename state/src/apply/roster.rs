//! Changes to who belongs to the cluster.

use berth_proto::{self as pb, Refusal};

use super::Step;
use crate::access::Actor;

impl Step<'_> {
    pub(super) fn change_roster(&mut self, actor: &Actor, change: &pb::RosterChange) -> Result<(), Refusal> {
        actor.require_administrator("change the cluster's members")?;
        self.state.roster = self.state.roster.after(change, &self.state.site, self.now())?;
        Ok(())
    }

    pub(super) fn redeem(&mut self, redeem: &pb::Redeem) -> Result<(), Refusal> {
        self.state.roster.redeem(redeem, self.state.time)
    }
}
