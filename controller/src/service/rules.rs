//! The site's rules at the door: its submit filter on writes, and what a reader may see.

use std::sync::Arc;

use berth_proto::{self as pb, change, content, write_request::Kind};
use berth_state::{Sight, State};
use berth_storage::Published;
use tonic::Status;

use super::Services;
use super::access::Speaker;
use crate::filter::Filter;

impl Services {
    pub(super) async fn sight(&self, speaker: &Speaker, state: &State) -> Result<Sight, Status> {
        if !state.may_hide_from(speaker.user.uid, speaker.node(state)?.is_some()) {
            self.check_known_owner(speaker, state)?;
            return Ok(Sight::default());
        }
        let caller = self.caller(speaker, state).await?;
        state.sight(&caller).map_err(|refusal| Status::permission_denied(refusal.detail))
    }

    pub(super) async fn require_administrator(
        &self,
        speaker: &Speaker,
        state: &State,
        to: &str,
    ) -> Result<(), Status> {
        let caller = self.caller(speaker, state).await?;
        state.check_administrator(&caller, to).map_err(|refusal| Status::permission_denied(refusal.detail))
    }

    /// What to propose in place of a write, and what the filter says to the user.
    pub(super) async fn filtered(
        &self,
        kind: Kind,
        user: &Arc<pb::User>,
        via_node: Option<u32>,
        at: &Arc<Published>,
    ) -> Result<(Kind, Vec<String>), Status> {
        let as_change = |kind| Kind::Change(pb::Change { kind: Some(kind) });
        let (result, notes) = match kind {
            Kind::Change(pb::Change { kind: Some(change::Kind::Refused(_)) }) => {
                return Err(Status::invalid_argument("only the controller makes refusals"));
            }
            Kind::Submit(submit) if Filter::applies(at) => {
                let judgement = self.filter.submission(at.clone(), user.clone(), submit).await;
                (judgement.result.map(Kind::Submit), judgement.notes)
            }
            Kind::Change(pb::Change { kind: Some(change::Kind::UpdateJobs(update)) })
                if Filter::applies(at) =>
            {
                let caller = pb::Caller { user: Some(pb::User::clone(user)), via_node };
                let judgement = self.filter.update(self.barrier().await?, caller, update).await;
                (judgement.result.map(|update| as_change(change::Kind::UpdateJobs(update))), judgement.notes)
            }
            other => (Ok(other), Vec::new()),
        };
        Ok((result.unwrap_or_else(|refusal| as_change(change::Kind::Refused(refusal))), notes))
    }

    /// A trial meets the filter as the submission would.
    pub(super) async fn filter_trial(
        &self,
        enqueue: &mut pb::Enqueue,
        user: Arc<pb::User>,
        at: &Arc<Published>,
    ) -> Result<(), Status> {
        if !Filter::applies(at) {
            return Ok(());
        }
        let [script, environment] = [&enqueue.script, &enqueue.environment].map(|content| match content {
            Some(pb::Content { kind: Some(content::Kind::Data(data)) }) => data.clone(),
            _ => Default::default(),
        });
        let submit = pb::Submit { request: enqueue.request.take(), script, environment };
        let judgement = self.filter.submission(at.clone(), user, submit).await;
        let refused = |refusal: pb::Refusal| {
            let words = berth_slurm::refusal::describe(&refusal);
            Status::permission_denied(berth_slurm::refusal::with_detail(&words, &judgement.notes.join(" ")))
        };
        enqueue.request = judgement.result.map_err(refused)?.request;
        Ok(())
    }
}
