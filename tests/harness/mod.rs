//! Real clusters for tests and benchmarks, started with `berth up` and driven through the commands.
//!
//! A daemon is named as in `DIR/pid`: `controller-1`, `agent-n01`, `login` or `emulator`. Every failure
//! here is a panic, and a cluster is stopped and removed however its test ends, even by SIGKILL.

#![allow(dead_code, unused_imports, reason = "each binary that includes the harness uses only part of it")]

mod cluster;
mod command;
mod daemons;
mod http;
mod image;
mod shim;
mod site;

pub use self::cluster::{Cluster, SMALL_SITE, controller, repository};
pub use self::command::{BERTH, Run, berth, eventually, isolated, skip, terminal};
pub use self::http::{HOSTILE, Http, PAGES};
pub use self::image::Image;
pub use self::shim::Shim;
pub use self::site::Site;
