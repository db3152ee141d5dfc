//! What happened in a seed: counted, and told as a story.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Mutex;

use berth_storage::lock;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use crate::kernel;

/// Begins each line of a seed's output that holds a count.
pub const COUNT: &str = "count: ";
pub const DIGEST: &str = "digest: ";

static COUNTS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());

pub fn note(what: &'static str, detail: impl Display) {
    *lock(&COUNTS).entry(what).or_default() += 1;
    kernel::mix(what.as_bytes());
    tracing::info!("{what}: {detail}");
}

/// The time and the host.
pub fn whereabouts() -> String {
    format!("{:10.6} {:12}", kernel::elapsed().as_secs_f64(), kernel::host().map_or("", |host| &host.name))
}

/// Prints the notes, and the daemons' own logs. Always, since what is logged may read the clock, and so move it.
pub fn tell() {
    let stamp: fn(&mut Writer) -> fmt::Result = |line| line.write_str(&whereabouts());
    let ours = Targets::new().with_targets([("berth", Level::DEBUG), (module_path!(), Level::INFO)]);
    let lines = tracing_subscriber::fmt::layer().with_timer(stamp).with_target(false);
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}

pub fn sum_up() {
    lock(&COUNTS).iter().for_each(|(what, count)| println!("{COUNT}{count} {what}"));
    println!("{DIGEST}{:016x}", kernel::digest());
}
