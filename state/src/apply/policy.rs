//! Changes to the policy, by time and by command.

use berth_proto::{self as pb, JobState};

use super::Step;
use crate::Job;

impl Step<'_> {
    pub(super) fn recalculate_if_due(&mut self) {
        let state = &mut *self.state;
        if state.policy.next_recalculation(&state.site).is_none_or(|due| due > state.time) {
            return;
        }
        state.policy.recalculate(&state.site);
        if state.site.policy.multifactor.is_some() {
            state.reprioritize();
        }
        if state.policy.stops_jobs(&state.site) {
            let is_over = |job: &Job| job.verdict.is_none() && state.policy.has_overspent(&state.site, job);
            let over: Vec<_> = state
                .in_phase(crate::Phase::Active)
                .filter(|job| is_over(job))
                .map(|job| Job::clone(job))
                .collect();
            for job in over {
                self.stop(job, pb::Verdict { state: JobState::Timeout.into(), ..Default::default() });
            }
        }
    }
}
