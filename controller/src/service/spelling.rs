//! Suggestions for a submission that is refused over a mistyped name.

use berth_proto::{self as pb, Cause, write_request};
use berth_slurm::text::suggest;

use super::Services;
use super::access::Speaker;

/// The partitions and the account that a submission names.
#[derive(Default)]
pub struct Names(Vec<String>, String);

impl Names {
    pub fn of(write: &pb::WriteRequest) -> Self {
        let Some(write_request::Kind::Submit(submit)) = &write.kind else { return Self::default() };
        let spec = submit.request.as_ref().and_then(|request| request.spec.as_ref());
        spec.map(|spec| Self(spec.partitions.clone(), spec.account.clone())).unwrap_or_default()
    }
}

impl Services {
    /// Only the user's own accounts are suggested, and nothing that is private is named.
    pub(super) async fn add_suggestion(&self, refusal: &mut pb::Refusal, names: &Names, speaker: &Speaker) {
        let (state, Names(partitions, account)) = (&self.replica.published().state, names);
        let Ok(sight) = self.sight(speaker, state).await else { return refusal.detail.clear() };
        crate::query::conceal(refusal, state.site(), &sight);
        if refusal.cause() == Cause::InvalidPartition
            && !sight.hides(pb::Private::Partitions)
            && let Some(name) = partitions.iter().find(|name| state.site().partition_named(name).is_none())
        {
            refusal.detail += &suggest(name, state.site().partitions().iter().map(|p| p.def.name.as_str()));
        }
        if refusal.cause() == Cause::InvalidAccount
            && let Ok(user) = self.directory.user(speaker.user).await
        {
            let own = state.policy().associations().filter(|view| view.def.user == user.name);
            let own: Vec<&str> = own.map(|view| view.def.account.as_str()).collect();
            if !own.iter().any(|name| name.eq_ignore_ascii_case(account)) {
                refusal.detail += &suggest(account, own);
            }
        }
    }
}
