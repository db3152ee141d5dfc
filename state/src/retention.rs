//! How far back the history goes. That is part of the state, so that every replica hides the same
//! attempts, whenever it gets round to deleting them.

use crate::{State, Time};

impl State {
    /// Attempts that ended before this are gone. It never moves back, whatever the setting does.
    pub fn history_floor(&self) -> Option<Time> {
        self.history_floor
    }

    pub(crate) fn raise_history_floor(&mut self) {
        let retention_s = self.site.settings.history_retention_s;
        if retention_s != 0 {
            let floor = Time(self.time.0.saturating_sub(i64::from(retention_s) * 1000));
            self.history_floor = self.history_floor.max(Some(floor));
        }
    }
}
