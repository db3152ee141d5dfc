//! Black-box tests: real daemons, real jobs, and the commands that users type.

#[path = "../harness/mod.rs"]
mod harness;

mod changes;
mod disks;
mod input;
mod power_cut;
