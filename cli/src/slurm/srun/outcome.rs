//! How a step's tasks have ended: what `srun` says of that, and what it exits with.

use std::collections::BTreeMap;
use std::ffi::CStr;

use berth_proto as pb;
use berth_slurm::values::format_indexes;
use nix::libc;

#[derive(Default)]
pub struct Outcome {
    highest: u32,
    /// Set when `srun` ends the step for a cause of its own, whose status then stands.
    decided: Option<u32>,
    /// The ranks that have failed since the last report, by node and cause.
    unreported: BTreeMap<(String, String), Vec<u32>>,
}

impl Outcome {
    /// Returns whether the task failed.
    pub fn record(&mut self, node: &str, task: &pb::TaskEnded) -> bool {
        let exit = task.exit.clone().unwrap_or_default();
        self.raise(exit.shell_status());
        let failed = exit.shell_status() != 0;
        if failed {
            self.unreported.entry((node.into(), describe(&exit))).or_default().push(task.rank);
        }
        failed
    }

    pub fn raise(&mut self, status: u32) {
        self.highest = self.highest.max(status);
    }

    pub fn decide(&mut self, status: u32) {
        self.decided.get_or_insert(status);
    }

    pub fn status(&self) -> u32 {
        self.decided.unwrap_or(self.highest)
    }

    /// A line, in Slurm's words, for each group of tasks that has failed alike.
    pub fn report(&mut self) -> Vec<String> {
        let line = |((node, how), mut ranks): ((String, String), Vec<u32>)| {
            ranks.sort_unstable();
            let noun = if ranks.len() == 1 { "task" } else { "tasks" };
            format!("error: {node}: {noun} {}: {how}", format_indexes(ranks))
        };
        std::mem::take(&mut self.unreported).into_iter().map(line).collect()
    }
}

fn describe(exit: &pb::Exit) -> String {
    let signal = match *exit {
        pb::Exit { oom_kills: 1.., .. } => return "Out Of Memory".into(),
        pb::Exit { signal: 0, code, .. } => return format!("Exited with exit code {code}"),
        pb::Exit { signal, .. } => signal,
    };
    // SAFETY: the call returns a string for any number, which stays until this thread calls it again.
    unsafe { CStr::from_ptr(libc::strsignal(signal as i32)) }.to_string_lossy().into_owned()
}
