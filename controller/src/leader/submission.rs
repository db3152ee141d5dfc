//! Turns a submission into a command that carries only the bytes the state lacks.

use std::collections::{BTreeMap, VecDeque};

use berth_proto::{self as pb, content::Kind};
use berth_state::{Contents, Digest, environment};
use bytes::Bytes;

/// How many of a user's latest environments a new one is compared with.
const BASES_PER_USER: usize = 4;

/// A submission after the work that need not wait for the leader's loop.
pub struct Submission {
    request: Option<pb::JobRequest>,
    script: (Digest, Bytes),
    environment: (Digest, Bytes),
    past_jobs: Vec<pb::PastJob>,
}

impl Submission {
    pub fn new(submit: pb::Submit, past_jobs: Vec<pb::PastJob>) -> Self {
        let hashed = |data: Bytes| (Digest::of(&data), data);
        let environment = hashed(environment::normalize(&submit.environment).into());
        Self { request: submit.request, script: hashed(submit.script), environment, past_jobs }
    }
}

#[derive(Default)]
pub struct Compactor {
    bases: BTreeMap<u32, VecDeque<Digest>>,
}

fn content(kind: Kind) -> Option<pb::Content> {
    Some(pb::Content { kind: Some(kind) })
}

impl Compactor {
    pub fn compact(&mut self, stored: &Contents, uid: u32, submission: Submission) -> pb::Enqueue {
        let Submission { request, script, environment: (digest, wanted), past_jobs } = submission;
        let whole = |(digest, data): (Digest, Bytes)| {
            content(if stored.has(uid, digest) { Kind::Digest(digest.to_vec()) } else { Kind::Data(data) })
        };
        let bases = self.bases.entry(uid).or_default();
        let near = |&base: &Digest| Some((base, environment::changes(&stored.get(uid, base)?, &wanted)?));
        let found = if stored.has(uid, digest) { None } else { bases.iter().find_map(near) };
        let (base, environment, environment_changes) = match found {
            Some((base, changes)) => {
                (base, content(Kind::Digest(base.to_vec())), content(Kind::Data(changes.into())))
            }
            None => (digest, whole((digest, wanted)), None),
        };
        bases.retain(|&other| other != base);
        bases.push_front(base);
        bases.truncate(BASES_PER_USER);
        pb::Enqueue { request, script: whole(script), environment, environment_changes, past_jobs }
    }
}
