//! What a host remembers of who the controllers are, in a file beside its certificate.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use berth_proto as pb;
use prost::Message;

use crate::identity::IdentityError;
use crate::private::write_private;

const FILE: &str = "controllers.pb";

/// Nothing if the file is missing or damaged: the settings then say where to begin.
pub fn recall_roll(dir: &Path) -> Option<pb::Roll> {
    pb::Roll::decode(&*fs::read(dir.join(FILE)).ok()?).ok()
}

/// The listed controllers, less those that this host knows to be gone, and with those that it knows have come.
pub fn recall_controllers(dir: &Path, listed: &BTreeMap<u64, String>) -> BTreeMap<u64, String> {
    let seats = first_seats(listed, &recall_roll(dir).unwrap_or_default());
    seats.into_iter().map(|seat| (seat.id, seat.address)).collect()
}

pub fn remember_roll(dir: &Path, roll: &pb::Roll) -> Result<(), IdentityError> {
    write_private(dir, FILE, roll.encode_to_vec())
}

/// The roll says who the controllers are, and a host's own settings, where they have the id, how it reaches them.
pub(crate) fn seats(listed: &BTreeMap<u64, String>, roll: &pb::Roll) -> Vec<pb::Seat> {
    let reach = |seat: &pb::Seat| listed.get(&seat.id).unwrap_or(&seat.address).clone();
    roll.seats.iter().map(|seat| pb::Seat { address: reach(seat), ..*seat }).collect()
}

/// Whom to ask until a controller has answered. A listed id above all that are remembered may have been
/// removed, or may be one that the memory is too old for.
pub(crate) fn first_seats(listed: &BTreeMap<u64, String>, remembered: &pb::Roll) -> Vec<pb::Seat> {
    let highest = remembered.seats.iter().map(|seat| seat.id).max();
    let newer = listed.iter().filter(|&(&id, _)| Some(id) > highest);
    let newer = newer.map(|(&id, address)| pb::Seat { id, address: address.clone(), votes: true });
    seats(listed, remembered).into_iter().chain(newer).collect()
}
