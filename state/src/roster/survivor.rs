//! The roster of a cluster that carries on from one controller, which may have missed its last changes.

use berth_proto as pb;

use super::Roster;

/// Beyond any that the survivor has missed.
const SKIPPED_CONTROLLERS: u64 = 100;
const SKIPPED_GRANTS: u64 = 1_000_000;

impl Roster {
    /// Dismisses every other controller, known or not, and forgets the tokens that may have been used.
    pub(crate) fn keep_only(&mut self, seat: pb::Seat) {
        self.last_controller = self.last_controller.max(seat.id) + SKIPPED_CONTROLLERS;
        self.last_grant += SKIPPED_GRANTS;
        self.seats = imbl::OrdMap::unit(seat.id, seat);
        self.invitations = self.invitations.clone().into_iter().filter(|(_, token)| token.reusable).collect();
    }
}
