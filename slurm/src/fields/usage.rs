//! What jobs and steps have used, and what their nodes do not hold them to.

use berth_proto::{self as pb, CpuConfinement};
use berth_state::Phase;

use super::{Group, JobRow, Value};
use crate::values::format_duration_padded;

impl<'a> JobRow<'a> {
    fn live_usage(&self) -> Option<&'a pb::LiveUsage> {
        let number = self.step.map(|step| step.number);
        self.job.course.as_ref()?.usage.iter().find(|live| live.step == number)
    }

    /// Of a step: in all if it has ended, or else when it was last measured.
    fn step_usage(&self) -> Option<pb::Usage> {
        let (ended, live) =
            (self.outcome().and_then(|exit| exit.usage), self.live_usage().and_then(|live| live.usage));
        if self.is_running() { live } else { ended }
    }

    fn is_running(&self) -> bool {
        self.step.map_or(self.job.phase() == Phase::Active && self.job.exit.is_none(), |step| {
            step.end_ms.is_none()
        })
    }

    /// Whether all of a running step's nodes have answered the last request for its usage.
    pub(super) fn is_measured(&self) -> Value<'a> {
        let nodes = self.step.map_or(1, |step| step.running_on.len());
        let answers = self.live_usage().map_or(0, |live| live.answers as usize);
        if self.is_running() { Value::number(answers >= nodes) } else { Value::Absent }
    }

    /// Summed over the job's steps.
    pub(super) fn job_total(&self, get: fn(pb::Usage) -> u64) -> u64 {
        self.steps().filter_map(|row| row.step_usage()).map(get).fold(0, u64::saturating_add)
    }

    pub(super) fn job_peak_kb(&self) -> u64 {
        self.steps().filter_map(|row| row.step_usage()).map(|used| used.peak_kb).max().unwrap_or(0)
    }

    pub(super) fn step_time(&self, get: fn(pb::Usage) -> u64) -> Value<'a> {
        Value::CpuTime(self.step_usage().map_or(0, get))
    }

    /// `get` is given the step's usage and its number of tasks.
    pub(super) fn used(&self, get: fn(pb::Usage, u64) -> Value<'a>) -> Value<'a> {
        self.step_usage().map_or(Value::Absent, |used| get(used, self.step_tasks().max(1)))
    }

    pub(super) fn suspended_s(&self) -> u64 {
        self.job.suspended_ms(self.job.end.unwrap_or(self.context.now)) / 1000
    }
}

pub(super) fn cpu_ms(used: pb::Usage) -> u64 {
    used.user_ms.saturating_add(used.system_ms)
}

/// A task has at least as much as its largest process, and the largest task at least the mean.
pub(super) fn largest_task_kb(used: pb::Usage, tasks: u64) -> u64 {
    used.largest_kb.max(used.peak_kb / tasks)
}

pub(super) fn tres_usage<'a>(ms: u64, kb: u64) -> Value<'a> {
    let seconds = u32::try_from(ms / 1000).unwrap_or(u32::MAX - 1);
    Value::text(format!("cpu={},mem={kb}K", format_duration_padded(seconds)))
}

impl<'a> Group<'a> {
    /// The means of confinement that pass a test of whether the site asks for one, and the node's agent can do it.
    pub(super) fn confinement(&self, test: fn(bool, bool) -> bool) -> Value<'a> {
        let settings = &self.state.site().node_settings;
        let Some(powers) = self.nodes.first().and_then(|&id| self.state.node(id)?.powers) else {
            return Value::Absent;
        };
        let all = [
            ("cpus", settings.cpus() == CpuConfinement::Cpuset, powers.cpus),
            ("memory", settings.confine_memory, powers.memory),
            ("devices", settings.confine_devices, powers.devices),
            ("cgroup", true, powers.track),
            ("private_tmp", true, powers.mounts || settings.private_tmp.is_empty()),
        ];
        let passing = all.into_iter().filter(|&(_, is_asked, can)| test(is_asked, can));
        Value::filled(passing.map(|(name, ..)| name).collect::<Vec<_>>().join(","))
    }
}
