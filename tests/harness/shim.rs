//! Wrong clocks, slow disks, slow directories and changed users for chosen processes, through the library in `shim.c`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::cluster::Cluster;
use super::command::Run;

/// The clock and the disk of one host. Both start out right, and can be changed while its processes run.
pub struct Shim {
    library: PathBuf,
    control: PathBuf,
}

impl Shim {
    pub fn new(cluster: &Cluster, host: &str) -> Self {
        let library = cluster.work_dir().join("shim.so");
        if !library.exists() {
            let source = cluster.write("shim.c", include_str!("shim.c"));
            Command::new("cc")
                .args(["-shared", "-fPIC", "-o"])
                .args([&library, &source])
                .arg("-ldl")
                .succeeds();
        }
        let control = cluster.work_dir().join(format!("{host}.shim"));
        fs::write(&control, [0; 32]).unwrap();
        Self { library, control }
    }

    /// For `Command::envs`: puts a process, and those that inherit its environment, on this host.
    pub fn environment(&self) -> [(&'static str, PathBuf); 2] {
        [("LD_PRELOAD", self.library.clone()), ("SHIM_CONTROL", self.control.clone())]
    }

    /// Sets how far the date is ahead of the true one.
    pub fn shift_clock(&self, seconds: i64) {
        self.set(0, seconds);
    }

    /// Sets what is added to each `fsync` and `fdatasync`.
    pub fn delay_syncs(&self, delay: Duration) {
        self.set(1, delay.as_millis() as i64);
    }

    /// Gives every uid to somebody else.
    pub fn rename_users(&self) {
        self.set(2, 1);
    }

    /// Sets what is added to each look-up of a user or a group.
    pub fn delay_look_ups(&self, delay: Duration) {
        self.set(3, delay.as_millis() as i64);
    }

    fn set(&self, field: u64, value: i64) {
        let control = File::options().write(true).open(&self.control).unwrap();
        control.write_all_at(&value.to_ne_bytes(), 8 * field).unwrap();
    }
}
