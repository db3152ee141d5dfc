//! The chaos suite, which docs/chaos.md describes.
//!
//! ```text
//! nemesis ──faults──> hosts <──commands── traffic ──> record ──> checkers ──> report
//! ```

mod checkers;
#[path = "../harness/mod.rs"]
mod harness;
mod hosts;
mod nemesis;
mod record;
mod report;
mod scenarios;
mod soak;
mod traffic;
mod trial;

use std::env;
use std::str::FromStr;
use std::time::Duration;

use crate::harness::skip;
use crate::hosts::{Hosts, Powers, Site};

fn setting<T: FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} cannot be {text:?}"));
    env::var(name).map_or(default, parse)
}

#[test]
fn promises_hold_under_seeded_faults() {
    let (seed, seconds) = (setting("CHAOS_SEED", 1), setting("CHAOS_SECONDS", 0));
    let allowed = setting::<u8>("CHAOS_LOOPBACK", 0) == 0;
    let hosts = Hosts::start(&Site::new(Powers { network: allowed, disks: allowed }));
    let powers = hosts.powers();
    if !powers.network {
        skip("partitions, and ran on loopback", "network namespaces need root and `ip`");
    }
    if !powers.disks {
        skip("full disks and power cuts of controllers", "they need root, mkfs.ext4 and a loop device");
    }
    let plan = nemesis::plan::make(seed, Duration::from_secs(seconds), powers);
    println!("CHAOS_SEED={seed} CHAOS_SECONDS={seconds}: {} rounds", plan.len());
    trial::run(hosts, seed, trial::STEADY, |hosts, _| {
        plan.iter().for_each(|round| nemesis::play(hosts, round))
    });
}
