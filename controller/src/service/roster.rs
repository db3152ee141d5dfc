//! Administrators' changes to who belongs to the cluster, and what only the leader can check of them: who
//! answers.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_client::{Pass, not_leader, removed};
use berth_proto::{self as pb, Cause, Refusal, change, roster_change::Kind, write_request};
use berth_state::{Roster, State};
use tokio::time::timeout;
use tonic::{Code, Status};

use super::Services;
use super::access::Speaker;
use crate::leader::Input;

/// How long a command waits for Raft's membership to follow the roster, before it is told to ask again.
const PATIENCE: Duration = Duration::from_secs(5);

/// Refuses the certificate of a host that has been removed.
pub fn check_pass(state: &State, pass: &Pass) -> Result<(), Status> {
    admits(state.roster(), pass).then_some(()).ok_or_else(|| removed(&pass.peer.host))
}

fn admits(roster: &Roster, pass: &Pass) -> bool {
    roster.admits(pass.peer.role.into(), &pass.peer.host, pass.grant)
}

fn refused(detail: String) -> Refusal {
    Refusal::new(Cause::InvalidRequest, detail)
}

fn list(ids: impl IntoIterator<Item = impl ToString>) -> String {
    ids.into_iter().map(|id| id.to_string()).collect::<Vec<_>>().join(", ")
}

fn change_in(request: &mut pb::WriteRequest) -> Option<&mut pb::RosterChange> {
    match &mut request.kind {
        Some(write_request::Kind::Change(pb::Change { kind: Some(change::Kind::Roster(change)) })) => {
            Some(change)
        }
        _ => None,
    }
}

impl Services {
    /// Commits a write of any kind.
    pub(super) async fn commit_any(
        &self,
        speaker: Speaker,
        mut request: pb::WriteRequest,
    ) -> Result<pb::Reply, Status> {
        let Some(change) = change_in(&mut request) else { return self.commit(speaker, request).await };
        change.founders = self.replica.roll().seats;
        let change = change.clone();
        let allowed = self.require_administrator(&speaker, &self.replica.published().state, "do this").await;
        match (allowed, speaker.pass.clone()) {
            (Ok(()), Some(pass)) => Box::pin(self.change_roster(speaker, pass, change, request)).await,
            (Err(status), _) if status.code() != Code::PermissionDenied => Err(status),
            // It is refused as any other write would be, which leaves a record.
            _ => self.commit(speaker, request).await,
        }
    }

    /// Replies only once Raft has followed suit. A retry finds its reply in the state, and waits for the rest.
    async fn change_roster(
        &self,
        speaker: Speaker,
        pass: Pass,
        change: pb::RosterChange,
        request: pb::WriteRequest,
    ) -> Result<pb::Reply, Status> {
        // Two removals must not each count on the other's controller.
        let _turn = self.roster_turn.lock().await;
        let state = self.barrier().await?.state.clone();
        let is_retry = request.id.is_some_and(|id| state.reply_to(speaker.user.uid, &id).is_some());
        if !is_retry && let Err(refusal) = self.check_change(&state, &change, &pass).await? {
            return Ok(refusal.into());
        }
        drop(state);
        let reply = self.commit(speaker, request).await?;
        match change.kind.filter(|_| reply.refusals.is_empty()) {
            Some(Kind::Transfer(id)) if self.replica.leader() != Some(id) => {
                self.replica.hand_over(Some(id), "an administrator asked it to").await;
                if self.replica.leader() != Some(id) {
                    return Err(Status::unavailable(format!("controller {id} has not taken over")));
                }
            }
            Some(Kind::Dismiss(_)) => {
                let roster = self.replica.published().state.roster().clone();
                let gone = self
                    .replica
                    .roll_where(|roll| !roll.seats.iter().any(|seat| roster.has_dismissed(seat.id)));
                timeout(PATIENCE, gone)
                    .await
                    .map_err(|_| Status::unavailable("the removal is still under way"))?;
            }
            _ => {}
        }
        Ok(reply)
    }

    /// A leader that is to be removed hands over here, and its successor takes the request.
    async fn check_change(
        &self,
        state: &State,
        change: &pb::RosterChange,
        pass: &Pass,
    ) -> Result<Result<(), Refusal>, Status> {
        let after = match state.roster().after(change, state.site(), self.replica.now()) {
            Ok(after) => after,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if !admits(&after, pass) {
            let host = &pass.peer.host;
            let detail = format!("that would shut out {host}, whose agent this is: run it on another host");
            return Ok(Err(refused(detail)));
        }
        let voters: BTreeSet<u64> =
            change.founders.iter().filter(|seat| seat.votes).map(|seat| seat.id).collect();
        let (leaving, staying): (BTreeSet<u64>, BTreeSet<u64>) =
            voters.iter().partition(|&&id| after.has_dismissed(id));
        match change.kind {
            Some(Kind::Transfer(id)) if !voters.contains(&id) => {
                Ok(Err(refused(format!("controller {id} has yet to catch up"))))
            }
            Some(Kind::Transfer(id)) if self.replica.answering(&[id].into()).await.is_empty() => {
                Ok(Err(refused(format!("controller {id} does not answer"))))
            }
            Some(Kind::Dismiss(_)) if !leaving.is_empty() => {
                let verdict = self.check_quorum(&leaving, &staying).await?;
                if verdict.is_ok() && state.version() < pb::NEWEST_VERSION {
                    self.stop_waiting_for(&leaving).await?;
                }
                Ok(verdict)
            }
            _ => Ok(Ok(())),
        }
    }

    async fn check_quorum(
        &self,
        leaving: &BTreeSet<u64>,
        staying: &BTreeSet<u64>,
    ) -> Result<Result<(), Refusal>, Status> {
        if leaving.len() > 1 {
            return Ok(Err(refused(format!(
                "voting controllers are removed one at a time, not {} together",
                list(leaving)
            ))));
        } else if staying.is_empty() {
            return Ok(Err(refused("the last voting controller cannot be removed".into())));
        }
        let answering = self.replica.answering(staying).await;
        if 2 * answering.len() <= staying.len() {
            return Ok(Err(refused(format!(
                "that would lose the quorum: the voters would be {}, and there is no answer from {}",
                list(staying),
                list(staying.difference(&answering))
            ))));
        }
        if leaving.contains(&self.replica.status().id) {
            self.replica.hand_over(None, "it is being removed").await;
            return Err(not_leader(self.replica.leader()));
        }
        Ok(Ok(()))
    }

    /// A dead controller holds back the upgrade that its own removal needs.
    async fn stop_waiting_for(&self, leaving: &BTreeSet<u64>) -> Result<(), Status> {
        if self.replica.answering(leaving).await.is_empty()
            && let Some(version) = self.replica.common_version_without(|id| leaving.contains(&id)).await
        {
            self.tenure()?.send(Input::ReplicasHave(version));
        }
        Ok(())
    }

    pub(super) async fn roster_view(&self, speaker: &Speaker, state: &State) -> Result<pb::Rows, Status> {
        self.require_administrator(speaker, state, "see or change the cluster's members").await?;
        let mut roster = state.roster().record().unwrap_or_default();
        roster.invitations.iter_mut().for_each(|invitation| invitation.digest.clear());
        let (roll, authority) = (Some(self.replica.roll()), self.identity.authority().into());
        let view = pb::RosterView { roster: Some(roster), roll, authority };
        Ok(pb::Rows { roster: Some(Box::new(view)), ..Default::default() })
    }
}
