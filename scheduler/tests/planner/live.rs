//! A state with the scheduler running on it.

use std::ops::{Deref, DerefMut};

use berth_proto::{self as pb, change::Kind, command::Action};
use berth_scheduler::{Interrupted, Ledger, Seen, place_reservation, schedule};
use berth_state::fixture::{ALICE, Ask, Bench, ROOT};
use berth_state::{JobId, State, Time};

#[derive(Clone)]
pub struct Live {
    bench: Bench,
    seen: Seen,
}

impl Deref for Live {
    type Target = Bench;

    fn deref(&self) -> &Bench {
        &self.bench
    }
}

impl DerefMut for Live {
    fn deref_mut(&mut self) -> &mut Bench {
        &mut self.bench
    }
}

impl Ledger for Live {
    fn state(&self) -> &State {
        &self.bench.state
    }

    fn decide(&mut self, action: Action) -> Result<(), Interrupted> {
        assert_eq!(self.bench.decide(action.clone()).refusals, [], "{action:?}");
        Ok(())
    }
}

pub trait Lasting {
    fn minutes(self, minutes: u32) -> Self;
}

impl Lasting for Ask {
    fn minutes(self, minutes: u32) -> Self {
        self.spec(|spec| spec.time_limit_s = minutes.saturating_mul(60))
    }
}

impl Live {
    pub fn new(site: pb::Site) -> Self {
        Self { bench: Bench::new(site), seen: Seen::default() }
    }

    pub fn schedule(&mut self) {
        let (now, mut seen) = (self.now, std::mem::take(&mut self.seen));
        schedule(self, now, &mut seen).unwrap();
        self.seen = seen;
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.seen.wake().into_iter().chain(self.state.next_wake()).min()
    }

    #[track_caller]
    pub fn add_for(&mut self, uid: u32, ask: Ask) -> JobId {
        let id = self.submit(uid, ask);
        self.schedule();
        id
    }

    #[track_caller]
    pub fn add(&mut self, ask: Ask) -> JobId {
        self.add_for(ALICE, ask)
    }

    pub fn end(&mut self, id: JobId) {
        self.finish(id, 0);
        self.schedule();
    }

    pub fn wait_s(&mut self, seconds: u32) {
        self.pass_s(seconds);
        self.schedule();
    }

    /// The node, CPUs and tasks of each share. Empty while the job waits.
    pub fn layout(&self, id: JobId) -> Vec<(u32, u32, u32)> {
        self.job(id).shares.iter().map(|share| (share.node, share.cpus, share.tasks)).collect()
    }

    pub fn runs(&self, id: JobId) -> bool {
        self.job(id).state == pb::JobState::Running
    }

    /// Whole minutes from now to the job's firm start.
    pub fn firm_in(&self, id: JobId) -> Option<u64> {
        Some(Time(self.job(id).firm.as_ref()?.start_ms?).ms_since(self.now) / 60_000)
    }

    /// Adds a QOS, or changes `normal`.
    pub fn set_qos(&mut self, name: &str, edits: pb::Edits) {
        let manage = pb::Manage {
            verb: if name == "normal" { pb::Verb::Modify } else { pb::Verb::Add }.into(),
            entity: pb::Entity::Qos.into(),
            selection: Some(pb::Selection { qos: vec![name.into()], ..Default::default() }),
            edits: Some(edits),
            dry_run: false,
        };
        assert_eq!(self.change(ROOT, Kind::Manage(Box::new(manage))), []);
    }

    pub fn limit(&mut self, kind: pb::LimitKind, tres: &str, value: u64) {
        let limits = vec![pb::Limit { kind: kind.into(), tres: tres.into(), value: Some(value) }];
        self.set_qos("normal", pb::Edits { limits, ..Default::default() });
    }

    /// For Alice, from and until that many minutes from now.
    pub fn reserve(
        &mut self,
        minutes: (u32, u32),
        change: impl FnOnce(&mut pb::Reservation),
    ) -> Option<pb::Refusal> {
        let (start_ms, end_ms) = (self.now.plus_s(minutes.0 * 60).0, self.now.plus_s(minutes.1 * 60).0);
        let mut wanted = pb::Reservation {
            name: "course".into(),
            users: vec![format!("u{ALICE}")],
            start_ms,
            end_ms,
            ..Default::default()
        };
        change(&mut wanted);
        let mut request = pb::Reserve { reservation: Some(wanted), ..Default::default() };
        place_reservation(&self.state, self.now, &mut request);
        let refusal = self
            .request(ROOT, Action::Change(pb::Change { kind: Some(Kind::Reserve(request)) }))
            .refusals
            .pop();
        self.schedule();
        refusal
    }
}
