//! Nodes that speak the real protocol and start no processes, for capacity tests.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::pending;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use berth_client::{Channel, Controllers, Identity};
use berth_proto as pb;
use tokio::task::JoinSet;

use crate::books::Held;
use crate::error::Error;
use crate::launcher::{Action, Attempt, Launcher, time_limit_at};
use crate::link::{Link, Route, until};

/// Stands in for `sleep infinity`.
const LONGEST_RUN: Duration = Duration::from_secs(u32::MAX as u64);

/// Nodes boot in turn, since their handshakes share this machine with the controllers' heartbeats.
const BOOT_INTERVAL: Duration = Duration::from_millis(1);

/// Plays one node for each identity, each on its own connection, until `shutdown`.
pub async fn emulate(
    nodes: Vec<Identity>,
    members: BTreeMap<u64, String>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    crate::raise_open_file_limit();
    let mut links = JoinSet::new();
    if let Some(first) = nodes.first() {
        let search = Controllers::new(first.clone(), members)?;
        let following = search.clone();
        links.spawn(async move { match following.tend().await {} });
        // Emulated jobs end with this process, so each run of it is a new boot of every node.
        let boot = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        for (turn, identity) in (0..).zip(nodes) {
            let route = OwnConnection { search: search.clone(), identity, last: None };
            let link = Link::new(route, Sleeper::default(), format!("emulated-{boot}"), Held::new());
            links.spawn(async move {
                tokio::time::sleep(BOOT_INTERVAL * turn).await;
                link.run().await;
            });
        }
    }
    shutdown.await;
    Ok(())
}

/// All nodes share one search for the leader, so that none holds connections to the followers.
struct OwnConnection {
    search: Controllers,
    identity: Identity,
    last: Option<(u64, Channel)>,
}

impl Route for OwnConnection {
    async fn leader(&mut self) -> (u64, Channel) {
        let (leader, _) = Controllers::leader(&self.search).await;
        if let Some(last) = self.last.as_ref().filter(|(id, _)| *id == leader) {
            return last.clone();
        }
        let address = self.search.addresses().remove(&leader).unwrap_or_default();
        match self.identity.channel_to_voter(leader, &address) {
            Ok(channel) => self.last.insert((leader, channel)).clone(),
            Err(error) => {
                tracing::error!("node {} cannot connect: {error}", self.identity.peer().host);
                pending().await
            }
        }
    }

    fn suspect(&self, controller: u64) {
        self.search.suspect(controller);
    }
}

struct Run {
    start: Instant,
    /// When the script would end if left alone.
    natural_end: Instant,
    end: Instant,
    stopped: bool,
}

#[derive(Default)]
struct Sleeper {
    runs: HashMap<Attempt, Run>,
    ends: BTreeSet<(Instant, Attempt)>,
}

impl Sleeper {
    fn change(&mut self, attempt: Attempt, change: impl FnOnce(&mut Run)) {
        let Some(run) = self.runs.get_mut(&attempt).filter(|run| !run.stopped) else { return };
        self.ends.remove(&(run.end, attempt));
        change(run);
        self.ends.insert((run.end, attempt));
    }
}

impl Launcher for Sleeper {
    fn act(&mut self, attempt: Attempt, action: Action) {
        let now = Instant::now();
        match action {
            Action::Start(launch) => {
                let end = now + first_sleep(&launch.script).unwrap_or_default();
                self.runs.insert(attempt, Run { start: now, natural_end: end, end, stopped: false });
                let limit = launch.job.and_then(|job| job.spec).map_or(0, |spec| spec.time_limit_s);
                self.act(attempt, Action::SetTimeLimit(limit));
            }
            Action::SetTimeLimit(limit) => self.change(attempt, |run| {
                let limit = time_limit_at(run.start, limit).unwrap_or(run.natural_end);
                run.end = run.natural_end.min(limit.max(now));
            }),
            Action::Stop(_) => self.change(attempt, |run| (run.end, run.stopped) = (run.end.min(now), true)),
            Action::Control(_) | Action::Forget => {}
        }
    }

    async fn ended(&mut self) -> (Attempt, pb::Exit) {
        loop {
            let next = self.ends.first().map(|&(end, _)| end);
            if next.is_none_or(|end| end > Instant::now()) {
                until(next).await;
            }
            let Some((_, attempt)) = self.ends.pop_first() else { continue };
            let Some(run) = self.runs.remove(&attempt) else { continue };
            let cut_short = run.end < run.natural_end;
            let exit = pb::Exit {
                signal: if cut_short { libc::SIGTERM as u32 } else { 0 },
                run_ms: (run.end - run.start).as_millis() as u64,
                timed_out: cut_short && !run.stopped,
                ..Default::default()
            };
            return (attempt, exit);
        }
    }
}

/// The length of the first `sleep N` outside a comment.
fn first_sleep(script: &[u8]) -> Option<Duration> {
    let script = String::from_utf8_lossy(script);
    script.lines().filter(|line| !line.trim_start().starts_with('#')).find_map(|line| {
        let words =
            line.split(|c: char| c.is_whitespace() || ";&|()'\"".contains(c)).filter(|w| !w.is_empty());
        let mut pairs = words.clone().zip(words.skip(1));
        pairs.find_map(|(name, time)| sleep_time(time).filter(|_| name.rsplit('/').next() == Some("sleep")))
    })
}

fn sleep_time(text: &str) -> Option<Duration> {
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("", 1.0)];
    let (number, unit) = units.iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    let seconds = number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * unit;
    Some(Duration::from_secs_f64(seconds.min(LONGEST_RUN.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_lasts_as_long_as_its_first_sleep() {
        for (script, ms) in [
            ("#!/bin/sh\n# sleep 9\necho sleep well; /bin/sleep 1.5; sleep 7", Some(1500)),
            ("(sleep 2m)&", Some(120_000)),
            ("sleep infinity", Some(LONGEST_RUN.as_millis())),
            ("sleep -1; sleep nan; nosleep 3; sleep $N; sleep", None),
        ] {
            assert_eq!(first_sleep(script.as_bytes()).map(|time| time.as_millis()), ms, "{script}");
        }
    }

    #[tokio::test]
    async fn a_stopped_job_ends_by_term() {
        let mut sleeper = Sleeper::default();
        let attempt = Attempt { job: 1, number: 0, step: None };
        let launch = pb::Launch { script: "sleep 1d".into(), ..Default::default() };
        sleeper.act(attempt, Action::Start(launch.into()));
        sleeper.act(attempt, Action::Stop(pb::Stop::default()));
        let (ended, exit) = sleeper.ended().await;
        assert_eq!((ended, exit.signal, exit.timed_out), (attempt, 15, false));
    }
}
