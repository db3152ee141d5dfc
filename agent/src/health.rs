//! What is wrong with this node now: missing hardware, a process that will not die, or a failed check.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_proto as pb;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, spawn_blocking};

use crate::hooks::{self, Failure};
use crate::launcher::{Attempt, Notice};

pub struct Health {
    notices: UnboundedSender<Notice>,
    /// `None` until the leader has said what the node should have.
    shortfall: Option<String>,
    stuck: BTreeMap<Attempt, String>,
    check: pb::HealthCheck,
    /// `None` until the check has run.
    verdict: Option<String>,
    checker: JoinSet<()>,
    verdicts: UnboundedReceiver<String>,
}

impl Health {
    pub fn new(notices: UnboundedSender<Notice>) -> Self {
        Self {
            notices,
            shortfall: None,
            stuck: BTreeMap::new(),
            check: pb::HealthCheck::default(),
            verdict: Some(String::new()),
            checker: JoinSet::new(),
            verdicts: mpsc::unbounded_channel().1,
        }
    }

    pub fn set_up(&mut self, shortfall: Option<String>, check: pb::HealthCheck, environment: Vec<u8>) {
        self.shortfall = Some(shortfall.unwrap_or_default());
        if check != self.check {
            let (sender, verdicts) = mpsc::unbounded_channel();
            let is_on = !check.program.is_empty() && check.interval_s > 0;
            (self.checker, self.verdicts) = (JoinSet::new(), verdicts);
            self.verdict = (!is_on).then(String::new);
            if is_on {
                self.checker.spawn(keep_checking(check.clone(), environment, sender));
            }
            self.check = check;
        }
        self.report();
    }

    pub fn lacks_hardware(&self) -> Option<&String> {
        self.shortfall.as_ref().filter(|shortfall| !shortfall.is_empty())
    }

    /// `process` is empty if the attempt has none that will not die.
    pub fn set_stuck(&mut self, attempt: Attempt, process: &str) {
        let changed = match process {
            "" => self.stuck.remove(&attempt).is_some(),
            _ => self.stuck.insert(attempt, process.into()).is_none_or(|old| old != process),
        };
        if changed {
            self.report();
        }
    }

    /// Waits for the next result of the health check. Dropping the future loses nothing.
    pub async fn follow_check(&mut self) {
        let Some(verdict) = self.verdicts.recv().await else { return std::future::pending().await };
        self.verdict = Some(verdict);
        self.report();
    }

    /// Says that all is well only once all is known, so that restarting an agent resumes no sick node.
    fn report(&self) {
        let stuck = self.stuck.first_key_value().map(|(attempt, process)| {
            format!("Kill task failed: process {process} of job {} will not die", attempt.job)
        });
        let findings = [self.shortfall.clone(), Some(stuck.unwrap_or_default()), self.verdict.clone()];
        let fault = findings.iter().flatten().find(|finding| !finding.is_empty()).cloned();
        if let Some(fault) = fault.or(findings.iter().all(Option::is_some).then(String::new)) {
            self.notices.send(Notice::Fault(fault)).ok();
        }
    }
}

async fn keep_checking(check: pb::HealthCheck, environment: Vec<u8>, verdicts: UnboundedSender<String>) {
    loop {
        let (own, environment) = (check.clone(), environment.clone());
        let Ok(result) = spawn_blocking(move || run_check(&own, &environment)).await else { return };
        let complaint = result.inspect_err(|complaint| tracing::warn!("{complaint}")).err();
        verdicts.send(complaint.filter(|_| check.drains).unwrap_or_default()).ok();
        tokio::time::sleep(Duration::from_secs(check.interval_s.into())).await;
    }
}

fn run_check(check: &pb::HealthCheck, environment: &[u8]) -> Result<(), String> {
    let complain =
        |failure: Failure, words: String| format!("Health check {} {failure}{words}", check.program);
    let (mut command, mut output) = hooks::node_hook(&check.program, environment)
        .map_err(|error| complain(Failure::CannotRun(error), String::new()))?;
    hooks::run_within(&mut command, Duration::from_secs(check.time_limit_s.into()))
        .map_err(|failure| complain(failure, output.last_words()))
}
