//! The audit trail's records. Every change is recorded unless it is known to be a user's own business,
//! and of what it says, only that which is known to hold no secret.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use berth_proto::{self as pb, change::Kind, command::Action};
use prost::Message;

use super::Step;
use crate::{Job, JobId, NodeId, Site, State};

const JOBS_PER_RECORD: usize = 10_000;
const MAX_CHANGE_BYTES: usize = 256 << 10;
/// Anyone can have a request refused, so one that is must leave little behind.
const MAX_REFUSED_BYTES: usize = 4 << 10;
const MAX_REFUSED_JOBS: usize = 100;
const MAX_REFUSALS: usize = 5;
const MAX_REFUSAL_CHARS: usize = 300;

/// The jobs of others that the request being applied concerns.
pub(super) struct Watch {
    uid: u32,
    /// Each one's owner.
    jobs: BTreeMap<u64, u32>,
    changed_jobs: bool,
    /// As it was before the request.
    site: Arc<Site>,
}

impl Watch {
    fn name(&mut self, id: JobId, job: &Job) -> bool {
        let is_foreign = job.owner.uid != self.uid;
        if is_foreign {
            self.jobs.extend([id.0, job.origin().0].map(|id| (id, job.owner.uid)));
        }
        is_foreign
    }

    pub fn note_change(&mut self, job: &Job) {
        self.changed_jobs |= self.name(job.origin(), job);
    }
}

/// The jobs that a request names, or `None` if it is administrative.
fn named_jobs(action: &Action) -> Option<Vec<&pb::JobRef>> {
    let kind = match action {
        Action::Change(change) => change.kind.as_ref()?,
        Action::StartStep(start) => return Some(start.job.iter().collect()),
        _ => return None,
    };
    Some(match kind {
        Kind::Cancel(pb::JobFilter { jobs, .. })
        | Kind::Hold(pb::HoldJobs { jobs, .. })
        | Kind::UpdateJobs(pb::UpdateJobs { jobs, .. })
        | Kind::Release(pb::JobRefs { jobs })
        | Kind::Requeue(pb::JobRefs { jobs })
        | Kind::RequeueHeld(pb::JobRefs { jobs }) => jobs.iter().collect(),
        Kind::Signal(signal) => signal.filter.iter().flat_map(|filter| &filter.jobs).collect(),
        Kind::StopSteps(stop) => stop.steps.iter().flat_map(|step| &step.job).collect(),
        Kind::Notify(notify) => notify.job.iter().collect(),
        _ => return None,
    })
}

/// Whether a change only asked a question.
fn is_enquiry(kind: &Kind, reply: &pb::Reply) -> bool {
    match kind {
        Kind::Measure(_) | Kind::Refused(_) => true,
        Kind::Manage(manage) => manage.dry_run && reply.refusals.is_empty(),
        Kind::Load(load) => load.dry_run && reply.refusals.is_empty(),
        _ => false,
    }
}

/// The nodes that have changed, and the whole of each other part that has. A submit filter may hold a
/// password, so its digest stands for it.
fn site_changes(before: &Site, after: &Site) -> pb::Site {
    fn changed<T: PartialEq + Default>(old: T, new: T) -> T {
        if old == new { T::default() } else { new }
    }
    let (old, mut new) = (pb::Site::from(before), pb::Site::from(after));
    let mut old_nodes = old.nodes.iter();
    new.nodes.retain(|node| old_nodes.next() != Some(node));
    let mut rules = changed(old.rules, new.rules);
    if let Some(rules) = rules.as_mut().filter(|rules| !rules.submit_filter.is_empty()) {
        rules.submit_filter = format!("blake3:{}", blake3::hash(rules.submit_filter.as_bytes()));
    }
    pb::Site {
        nodes: new.nodes,
        rules,
        settings: changed(old.settings, new.settings),
        partitions: changed(old.partitions, new.partitions),
        policy: changed(old.policy, new.policy),
        licenses: changed(old.licenses, new.licenses),
        node_settings: changed(old.node_settings, new.node_settings),
        ..Default::default()
    }
}

/// What may be kept of a change. Of a kind that is not listed here, only its name is.
fn without_secrets(kind: &Kind, before: &Site, after: &Site) -> Option<Kind> {
    Some(match kind {
        Kind::Reconfigure(_) => Kind::Reconfigure(Box::new(site_changes(before, after))),
        Kind::Token(change) => {
            let mut change = change.clone();
            if let Some(pb::token_change::Kind::Create(token)) = &mut change.kind {
                token.digest.clear();
            }
            Kind::Token(change)
        }
        Kind::UpdateJobs(update) => {
            Kind::UpdateJobs(pb::UpdateJobs { past_jobs: Vec::new(), ..update.clone() })
        }
        Kind::Reserve(reserve) => {
            let wanted = |asked| pb::Reservation { shares: Vec::new(), ..asked };
            Kind::Reserve(pb::Reserve {
                reservation: reserve.reservation.clone().map(wanted),
                ..reserve.clone()
            })
        }
        Kind::Roster(change) => {
            let mut kind = change.kind.clone();
            if let Some(pb::roster_change::Kind::Invite(invite)) = &mut kind {
                invite.invitations.iter_mut().for_each(|invitation| invitation.digest.clear());
            }
            Kind::Roster(pb::RosterChange { founders: Vec::new(), kind })
        }
        Kind::Cancel(_)
        | Kind::Hold(_)
        | Kind::Release(_)
        | Kind::Requeue(_)
        | Kind::RequeueHeld(_)
        | Kind::Signal(_)
        | Kind::StopSteps(_)
        | Kind::Suspend(_)
        | Kind::Resume(_)
        | Kind::UpdateNodes(_)
        | Kind::UpdatePartition(_)
        | Kind::DeleteReservation(_)
        | Kind::Manage(_)
        | Kind::Load(_) => kind.clone(),
        _ => return None,
    })
}

/// `update_nodes` for `UpdateNodes(..)`. prost gives a variant's name only through `Debug`.
fn name_of(kind: &Kind) -> String {
    let mut start = [0; 64];
    // This fails once the buffer is full, which spares formatting the rest.
    write!(&mut start[..], "{kind:?}").ok();
    let mut name = String::new();
    for letter in start.into_iter().take_while(u8::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase().into());
    }
    name
}

fn shortened(refusal: &pb::Refusal) -> pb::Refusal {
    let cut = |text: &str| text.chars().take(MAX_REFUSAL_CHARS).collect();
    pb::Refusal { detail: cut(&refusal.detail), subject: cut(&refusal.subject), ..*refusal }
}

impl State {
    /// Begins to watch a request, unless it is a submission or the cluster keeps no trail yet: replicas of
    /// version 1 would derive no record from it.
    pub(super) fn watch(&self, uid: u32, action: &Action) -> Option<Watch> {
        if matches!(action, Action::Enqueue(_)) || self.version() < 2 {
            return None;
        }
        let mut watch = Watch { uid, jobs: BTreeMap::new(), changed_jobs: false, site: self.site.clone() };
        for id in named_jobs(action).into_iter().flatten().map(|named| JobId(named.id)) {
            let of_array = || self.job(self.array(id)?.records().next()?);
            self.job(id).or_else(of_array).map(|job| watch.name(id, job));
        }
        Some(watch)
    }

    /// The digest of the token that `command` would be the first to use.
    pub(super) fn unused_token<'a>(&self, command: &'a pb::Command) -> Option<&'a [u8]> {
        let (None, Some(Action::Redeem(redeem))) = (&command.caller, &command.action) else { return None };
        self.roster.invitation(&redeem.digest).ok()?.key.is_empty().then_some(&redeem.digest[..])
    }

    /// The record of a host's joining, if that token has now been used. No user did it.
    pub(super) fn audit_join(&self, digest: &[u8]) -> Option<Vec<pb::AuditRecord>> {
        let used = self.roster.invitation(digest).ok().filter(|used| !used.key.is_empty())?;
        let invitations = vec![pb::Invitation { digest: Vec::new(), key: Vec::new(), ..used.clone() }];
        let kind = Some(pb::roster_change::Kind::Invite(pb::Invite { invitations }));
        let change = pb::Change { kind: Some(Kind::Roster(pb::RosterChange { founders: Vec::new(), kind })) };
        Some(vec![pb::AuditRecord {
            time_ms: self.time.0,
            uid: u32::MAX,
            user: used.hosts.concat(),
            action: "join".into(),
            change: change.encode_to_vec(),
            ..Default::default()
        }])
    }
}

impl Step<'_> {
    /// Ends the watch over a request, and returns its records.
    pub(super) fn audit(&mut self, command: &pb::Command, reply: &pb::Reply) -> Option<Vec<pb::AuditRecord>> {
        let (watch, caller, action) =
            (self.watch.take()?, command.caller.as_ref()?, command.action.as_ref()?);
        let is_denied = reply.refusals.iter().any(|refusal| refusal.cause() == pb::Cause::Denied);
        if named_jobs(action).is_some() && watch.jobs.is_empty() && !is_denied {
            return None;
        }
        let (name, change) = match action {
            Action::Change(pb::Change { kind: Some(kind) }) if !is_enquiry(kind, reply) => {
                (name_of(kind), pb::Change { kind: without_secrets(kind, &watch.site, &self.state.site) })
            }
            Action::StartStep(_) => ("start_step".into(), pb::Change::default()),
            _ => return None,
        };
        let had_effect = reply.refusals.is_empty() || watch.changed_jobs;
        let fits = change.encoded_len() <= if had_effect { MAX_CHANGE_BYTES } else { MAX_REFUSED_BYTES };
        let record = pb::AuditRecord {
            time_ms: self.now().0,
            uid: watch.uid,
            user: caller.user.as_ref()?.name.clone(),
            node: caller
                .via_node
                .map(|node| self.state.site.node_name(NodeId(node)).into())
                .unwrap_or_default(),
            action: name,
            change: if fits { change.encode_to_vec() } else { Vec::new() },
            refusals: reply.refusals.iter().take(MAX_REFUSALS).map(shortened).collect(),
            refusal_count: reply.refusals.len() as u64,
            changed_jobs: watch.changed_jobs,
            ..Default::default()
        };
        if watch.jobs.is_empty() {
            return Some(vec![record]);
        }
        let with_jobs = |jobs: &[(u64, u32)]| pb::AuditRecord {
            jobs: jobs.iter().map(|&(id, _)| id).collect(),
            owners: Vec::from_iter(jobs.iter().map(|&(_, uid)| uid).collect::<BTreeSet<_>>()),
            ..record.clone()
        };
        let jobs = watch.jobs.into_iter().take(if had_effect { usize::MAX } else { MAX_REFUSED_JOBS });
        Some(Vec::from_iter(jobs).chunks(JOBS_PER_RECORD).map(with_jobs).collect())
    }
}
