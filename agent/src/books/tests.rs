//! Seeded histories in which leaders repeat and reorder themselves, streams break and agents restart.

use std::collections::BTreeSet;

use super::*;

const NODE: &str = "boot/spool";
const HEARTBEAT: Duration = Duration::from_millis(400);

fn orders(term: u64, orders: impl IntoIterator<Item = (Attempt, Kind)>) -> pb::Orders {
    let order =
        |(attempt, kind): (Attempt, Kind)| pb::Order { attempt: Some(attempt.into()), kind: Some(kind) };
    let orders = orders.into_iter().map(order).collect();
    pb::Orders { term, incarnation: NODE.into(), heartbeat_ms: HEARTBEAT.as_millis() as u32, orders }
}

/// The books, between a model of the launcher with its spool and a model of the cluster.
struct World {
    books: Books,
    now: Instant,
    spool: Held,
    started: BTreeSet<Attempt>,
    /// How each attempt truly ended.
    results: BTreeMap<Attempt, pb::Exit>,
    /// Once the cluster has decided to stop an attempt, no later stream orders its launch.
    stopped: BTreeSet<Attempt>,
    committed: BTreeMap<Attempt, pb::Exit>,
    /// What the current stream has carried, if there is one.
    reported: Option<BTreeMap<Attempt, pb::Exit>>,
    unlaunchable: BTreeSet<Attempt>,
    term: u64,
}

impl World {
    fn new() -> Self {
        Self {
            books: Books::new(NODE.into(), Held::new()),
            now: Instant::now(),
            spool: Held::new(),
            started: BTreeSet::new(),
            results: BTreeMap::new(),
            stopped: BTreeSet::new(),
            committed: BTreeMap::new(),
            reported: None,
            unlaunchable: BTreeSet::new(),
            term: 1,
        }
    }

    fn feed(&mut self, event: Event) {
        for effect in self.books.handle(event, self.now) {
            match effect {
                Effect::Send(message) => self.receive(message),
                Effect::Act(attempt, action) => self.act(attempt, action),
                Effect::HangUp(_) => self.reported = None,
                Effect::SetUp(_) => unreachable!("no leader here sets a node up"),
            }
        }
    }

    fn receive(&mut self, message: pb::NodeMessage) {
        if let Some(hello) = message.hello {
            assert!(self.spool.keys().all(|&attempt| hello.attempts.contains(&attempt.into())));
            self.reported = Some(BTreeMap::new());
            self.unlaunchable.extend(&self.stopped);
        }
        let reported = self.reported.as_mut().expect("a message needs a stream");
        for report in message.reports {
            let (attempt, exit) = (Attempt::from(report.attempt.unwrap()), report.exit.unwrap());
            assert_ne!(self.spool.get(&attempt), Some(&None), "reported while running");
            assert!(reported.insert(attempt, exit).is_none(), "reported twice on one stream");
        }
    }

    fn act(&mut self, attempt: Attempt, action: Action) {
        match action {
            Action::Start(_) => {
                assert!(self.started.insert(attempt), "started twice");
                assert!(self.reported.as_ref().is_some_and(|reported| !reported.contains_key(&attempt)));
                self.spool.insert(attempt, None);
            }
            Action::Stop(_) | Action::SetTimeLimit(_) | Action::Control(_) => {
                assert_eq!(self.spool.get(&attempt), Some(&None))
            }
            Action::Forget => {
                assert!(self.committed.contains_key(&attempt), "forgotten before it was committed");
                assert_ne!(self.spool.remove(&attempt), Some(None), "forgotten while running");
            }
        }
    }

    fn end(&mut self, attempt: Attempt, code: u32) {
        if self.spool.get(&attempt) == Some(&None) {
            let exit = pb::Exit { code, ..Default::default() };
            self.spool.insert(attempt, Some(exit.clone()));
            self.results.insert(attempt, exit.clone());
            self.feed(Event::Ended(attempt, exit));
        }
    }

    fn acknowledge(&mut self, attempt: Attempt) {
        if let Some(exit) = self.reported.as_mut().and_then(|reported| reported.remove(&attempt)) {
            self.committed.entry(attempt).or_insert(exit);
            self.order(attempt, Kind::Acknowledge(true));
        }
    }

    fn order(&mut self, attempt: Attempt, kind: Kind) {
        self.feed(Event::Orders(orders(self.term, [(attempt, kind)])));
    }

    fn step(&mut self, random: &mut fastrand::Rng, step: u64) {
        let attempt = Attempt { job: step / 40 + random.u64(..3), number: random.u32(..2), step: None };
        let wanted = !self.committed.contains_key(&attempt) && !self.unlaunchable.contains(&attempt);
        match random.u32(..20) {
            0..5 if wanted => self.order(attempt, Kind::Launch(Default::default())),
            5 => {
                self.stopped.insert(attempt);
                self.order(attempt, Kind::Stop(pb::Stop::default()));
            }
            6 => self.order(attempt, Kind::TimeLimitS(60)),
            7..10 => self.end(attempt, random.u32(1..256)),
            10..13 => self.acknowledge(attempt),
            13 | 14 => {
                self.term += random.u64(..2);
                self.feed(Event::Connected);
            }
            15 => {
                self.reported = None;
                self.feed(Event::Disconnected);
            }
            16 => (self.books, self.reported) = (Books::new(NODE.into(), self.spool.clone()), None),
            _ => {
                self.now += Duration::from_millis(random.u64(..700));
                self.feed(Event::Timer);
            }
        }
    }
}

#[test]
fn an_attempt_starts_at_most_once_and_its_true_result_is_committed() {
    for seed in 0..300 {
        println!("seed {seed}");
        let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        (0..600).for_each(|step| world.step(&mut random, step));

        world.feed(Event::Connected);
        for attempt in world.books.held.keys().copied().collect::<Vec<_>>() {
            world.end(attempt, 1);
            world.acknowledge(attempt);
        }
        assert!(world.books.held.is_empty() && world.spool.is_empty());
        assert!(!world.started.is_empty());
        for attempt in &world.started {
            assert_eq!(world.committed.get(attempt), Some(&world.results[attempt]));
        }
    }
}

#[test]
fn a_deposed_leader_and_another_incarnations_orders_are_refused() {
    let (mut books, now) = (Books::new(NODE.into(), Held::new()), Instant::now());
    let launch =
        |term| orders(term, [(Attempt { job: 1, number: 0, step: None }, Kind::Launch(Default::default()))]);
    books.handle(Event::Connected, now);
    books.handle(Event::Orders(orders(5, [])), now);
    books.handle(Event::Connected, now);
    assert_eq!(books.handle(Event::Orders(launch(4)), now), [Effect::HangUp(Complaint::OldTerm(4))]);
    books.handle(Event::Connected, now);
    let foreign = pb::Orders { incarnation: "older".into(), ..launch(5) };
    assert_eq!(books.handle(Event::Orders(foreign), now), [Effect::HangUp(Complaint::OtherIncarnation)]);
    assert!(books.held.is_empty());
}

#[test]
fn a_quiet_leader_is_left_and_a_slow_one_gets_longer() {
    let (mut books, start) = (Books::new(NODE.into(), Held::new()), Instant::now());
    books.handle(Event::Connected, start);
    books.handle(Event::Orders(orders(1, [])), start);
    assert_eq!(books.handle(Event::Timer, start + HEARTBEAT / 2), []);
    assert_eq!(books.handle(Event::Timer, start + HEARTBEAT), [Effect::Send(pb::NodeMessage::default())]);

    let given_up = start + HEARTBEAT + PATIENCE;
    assert_eq!(books.deadline(), Some(given_up));
    assert_eq!(books.handle(Event::Timer, given_up), [Effect::HangUp(Complaint::Quiet)]);
    assert_eq!(books.deadline(), None);
    books.handle(Event::Connected, given_up);
    assert_eq!(books.deadline(), Some(given_up + MAX_PATIENCE));

    let welcomed = given_up + 2 * PATIENCE;
    books.handle(Event::Orders(orders(2, [])), welcomed);
    books.handle(Event::Timer, welcomed);
    assert_eq!(books.deadline(), Some(welcomed + 8 * PATIENCE));
}
