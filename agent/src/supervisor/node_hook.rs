//! A node's prolog or epilog, run by a supervisor that must stay free to answer its agent.

use std::process::Child;
use std::time::{Duration, Instant};

use nix::sys::prctl::set_child_subreaper;

use crate::hooks::{self, Failure, Output};

pub struct NodeHook {
    /// Begins the reason for a drain.
    title: String,
    process: Result<(Child, Output), Option<Failure>>,
    began: Instant,
    limit: Duration,
}

impl NodeHook {
    /// While it runs the supervisor adopts no orphan: a daemon that a hook starts is no part of the job.
    pub fn start(title: String, program: &str, environment: &[u8], limit_s: u32) -> Self {
        set_child_subreaper(false).ok();
        let process = hooks::node_hook(program, environment)
            .and_then(|(mut command, output)| Ok((command.spawn()?, output)))
            .map_err(|error| Some(Failure::CannotRun(error)));
        let limit = if process.is_ok() { Duration::from_secs(limit_s.into()) } else { Duration::ZERO };
        Self { title: format!("{title}: {program}"), process, began: Instant::now(), limit }
    }

    pub fn deadline(&self) -> Instant {
        self.began + self.limit
    }

    /// Whether it was killed and not waited for, since it may never die.
    pub fn is_abandoned(&mut self) -> bool {
        self.process.as_mut().is_ok_and(|(child, _)| matches!(child.try_wait(), Ok(None)))
    }

    /// Once it has ended, returns what went wrong with it, or an empty text.
    pub fn advance(&mut self) -> Option<String> {
        let is_late = self.deadline() <= Instant::now();
        let (result, words) = match &mut self.process {
            Err(failure) => (Err(failure.take()?), String::new()),
            Ok((child, output)) => match child.try_wait().transpose() {
                Some(status) => (Failure::check(status), output.last_words()),
                None if is_late => {
                    hooks::kill(child.id());
                    (Err(Failure::TimedOut(self.limit)), output.last_words())
                }
                None => return None,
            },
        };
        set_child_subreaper(true).ok();
        Some(result.err().map(|failure| format!("{} {failure}{words}", self.title)).unwrap_or_default())
    }
}

impl Drop for NodeHook {
    fn drop(&mut self) {
        if self.is_abandoned()
            && let Ok((child, _)) = &self.process
        {
            hooks::kill(child.id());
        }
    }
}
