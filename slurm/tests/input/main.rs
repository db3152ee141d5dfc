//! The parsers of Slurm's input language: known values, and seeded properties.

mod config;
mod features;
mod formats;
mod fuzz;
mod hostlist;
mod import;
mod options;
mod policy;
mod script;
mod slurm_conf;
mod values;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded() -> Config {
    Config { cases: 200, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}

#[track_caller]
fn assert_says(error: impl ToString, parts: &[&str]) {
    let message = error.to_string();
    assert!(!message.contains('\n'), "not one line: {message}");
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
