//! What the kernel says a process has used.

use std::fs;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// A field of `/proc/PID/status`, such as `VmRSS`.
pub fn memory_mb(pid: Pid, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

pub fn cpu_time(pid: Pid) -> Duration {
    clock_getcpuclockid(pid).unwrap().now().unwrap().into()
}
