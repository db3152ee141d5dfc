//! Turns a submission into a command that carries only the bytes the state lacks.

use std::collections::{BTreeMap, VecDeque};

use berth_proto::{self as pb, content::Kind};
use berth_state::{Contents, Digest, environment};
use bytes::Bytes;

/// How many of a user's latest environments a new one is compared with.
const BASES_PER_USER: usize = 4;
/// Changes as short as this cost less than it does to store them at all, so no other base could do better.
const SLIGHT_BYTES: usize = 128;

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
    users: BTreeMap<u32, Bases>,
}

#[derive(Default)]
struct Bases {
    latest: VecDeque<Digest>,
    /// What changes that are not slight have taken since the last new base.
    spent_bytes: usize,
}

impl Bases {
    /// Once changes have cost as much as a new base would, it is time for one. Otherwise a job would carry
    /// the whole `PATH` for as long as its owner kept a module loaded.
    fn can_afford(&mut self, changes: &[u8], whole: &[u8]) -> bool {
        if changes.len() > SLIGHT_BYTES {
            self.spent_bytes += changes.len();
        }
        self.spent_bytes <= whole.len()
    }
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
        let bases = self.users.entry(uid).or_default();
        let near = |&base: &Digest| Some((base, environment::changes(&stored.get(uid, base)?, &wanted)?));
        let found = if stored.has(uid, digest) { None } else { bases.latest.iter().find_map(near) };
        let found = found.filter(|(_, changes)| bases.can_afford(changes, &wanted));
        let (base, environment, environment_changes) = match found {
            Some((base, changes)) => {
                (base, content(Kind::Digest(base.to_vec())), content(Kind::Data(changes.into())))
            }
            None => {
                bases.spent_bytes = 0;
                (digest, whole((digest, wanted)), None)
            }
        };
        bases.latest.retain(|&other| other != base);
        bases.latest.push_front(base);
        bases.latest.truncate(BASES_PER_USER);
        pb::Enqueue { request, script: whole(script), environment, environment_changes, past_jobs }
    }
}

#[cfg(test)]
mod tests {
    use berth_proto::command::Action;
    use berth_state::fixture::{ALICE, Bench, ask, site};

    use super::*;

    #[test]
    fn a_long_variable_that_has_changed_for_good_is_not_stored_for_every_job() {
        let (mut bench, mut compactor) = (Bench::new(site(1, 1)), Compactor::default());
        for number in 0..1000 {
            let path = if number == 0 { "a" } else { "b" }.repeat(1000);
            let environment = format!("BULK={}\0NUMBER={number}\0PATH={path}\0", "x".repeat(3000)).into();
            let submit = pb::Submit { request: Some(ask().0), script: "#!/bin/sh\n".into(), environment };
            let enqueue =
                compactor.compact(bench.state.contents(), ALICE, Submission::new(submit, Vec::new()));
            assert_eq!(bench.request(ALICE, Action::Enqueue(enqueue)).refusals, []);
        }
        assert!(bench.state.contents().total_bytes() < 25_000);
    }
}
