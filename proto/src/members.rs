//! Names and addresses of a cluster's members, which the state, the daemons and the commands all spell alike.

use crate::{HostRole, Roll};

const CONTROLLER_PREFIX: &str = "controller-";

/// The host that a controller's certificate names. Ids are never reused, though machines and addresses are.
pub fn controller_name(id: u64) -> String {
    format!("{CONTROLLER_PREFIX}{id}")
}

pub fn controller_id(name: &str) -> Option<u64> {
    name.strip_prefix(CONTROLLER_PREFIX)?.parse().ok()
}

/// The host of `HOST:PORT`, without the brackets of an IPv6 address.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

impl HostRole {
    pub const ALL: [Self; 4] = [Self::Controller, Self::Replica, Self::Compute, Self::Login];

    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Login => "login",
            Self::Controller => "controller",
            Self::Replica => "replica",
        }
    }

    /// Whether it holds a copy of the log.
    pub fn has_seat(self) -> bool {
        matches!(self, Self::Controller | Self::Replica)
    }
}

impl Roll {
    /// Later rolls have higher versions.
    pub fn version(&self) -> (u64, u64) {
        (self.term, self.index)
    }

    pub fn has(&self, id: u64) -> bool {
        self.seats.iter().any(|seat| seat.id == id)
    }
}
