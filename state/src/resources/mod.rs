//! What nodes have, what jobs need of them, and where the two meet.

mod amount;
pub mod features;
mod fit;
mod layout;
mod masks;
mod shape;

pub use amount::{Amount, GRES_KINDS};
pub use fit::{Fit, Lack, Room, largest};
pub(crate) use masks::Masks;
pub(crate) use shape::licenses;
pub use shape::{Shape, Sharing};

/// The one generic resource whose devices are told apart.
pub const GPU: &str = "gpu";
