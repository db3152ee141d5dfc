//! The leader's decisions for one term, as a synchronous state machine.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use berth_proto::{self as pb, command::Action, node_event};
use berth_scheduler::{Interrupted, Ledger, Seen, place_reservation, schedule};
use berth_state::{Event, NodeId, State, Time};

use super::batch::Batch;
use super::liveness::{Finding, Liveness};
use super::mail::Letter;
use super::orders::{self, Attempt};
use super::submission::{Compactor, Submission};
use super::versions::OldAgents;

/// One stream from a node. Whatever arrives on a stream that a newer one has replaced is ignored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub node: NodeId,
    pub serial: u64,
}

pub enum Write {
    Submit(Box<Submission>),
    Change(Box<pb::Change>),
    StartStep(Box<pb::StartStep>),
}

pub enum Input<R, S> {
    Write {
        caller: pb::Caller,
        id: pb::RequestId,
        write: Box<Write>,
        reply_to: R,
    },
    Hello {
        link: Link,
        hello: pb::Hello,
        orders_to: S,
    },
    /// With no reports, a heartbeat.
    Reports {
        link: Link,
        reports: Vec<pb::Report>,
    },
    /// What is wrong with the node. Empty is nothing.
    Fault(Link, String),
    Measurement(Link, pb::Measurement),
    Closed(Link),
    /// A command of the leader's own, for a caller that is no user.
    Decide(Box<Action>, R),
    /// Every replica has this cluster version.
    ReplicasHave(u32),
}

#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub cluster: Time,
    /// Monotonic, from the start of the term.
    pub steady_ms: u64,
    pub has_quorum: bool,
}

struct Session<S> {
    serial: u64,
    /// Dropping this hangs up.
    orders_to: S,
    incarnation: String,
    /// Attempts that the cluster has given up on. The node gets no job until they have stopped.
    strays: BTreeSet<Attempt>,
    inventory: Option<pb::Inventory>,
}

pub struct Leader<R, S> {
    /// The state at the end of the log, `batch` included.
    state: State,
    clock: Clock,
    batch: Batch<R, S>,
    /// Orders that will leave with `batch`.
    outbox: BTreeMap<NodeId, Vec<pb::Order>>,
    sessions: BTreeMap<NodeId, Session<S>>,
    /// From the greetings in `batch`.
    inventories: Vec<pb::Registration>,
    old_agents: OldAgents,
    liveness: Liveness,
    compactor: Compactor,
    seen: Seen,
    /// The last pass ran out of room in its batch, or there has been none.
    is_cut_short: bool,
}

impl<R, S: Clone> Leader<R, S> {
    /// `state` must be the state at the end of the log.
    pub fn new(state: State, founding: &pb::Configure, clock: Clock) -> Self {
        let mut leader = Self {
            state,
            clock,
            batch: Batch::default(),
            outbox: BTreeMap::new(),
            sessions: BTreeMap::new(),
            inventories: Vec::new(),
            old_agents: OldAgents::default(),
            liveness: Liveness::default(),
            compactor: Compactor::default(),
            seen: Seen::default(),
            is_cut_short: true,
        };
        if !leader.state.is_configured() {
            leader.decide(Action::RaiseVersion(pb::NEWEST_VERSION));
            leader.decide(Action::Configure(founding.clone()));
        }
        leader
    }

    pub fn set_clock(&mut self, clock: Clock) {
        self.clock = clock;
    }

    pub fn is_full(&self) -> bool {
        self.batch.is_full()
    }

    /// Whether nothing waits for the next flush.
    pub fn is_idle(&self) -> bool {
        self.batch.is_empty() && self.outbox.is_empty()
    }

    /// How many writes wait for it.
    pub fn writers(&self) -> usize {
        self.batch.replies.len()
    }

    /// How long the leader may sleep if no input comes.
    pub fn idle_ms(&self) -> u64 {
        let sweep = self.liveness.next_sweep_ms().saturating_sub(self.clock.steady_ms);
        let wake = self.state.next_wake().into_iter().chain(self.seen.wake()).min();
        let timer = wake.map_or(u64::MAX, |time| time.ms_since(self.now()));
        if self.is_cut_short { 0 } else { sweep.min(timer) }
    }

    pub fn handle(&mut self, input: Input<R, S>) {
        match input {
            Input::Write { caller, id, write, reply_to } => {
                let reply = self.write(caller, id, *write);
                self.batch.replies.push((reply_to, reply));
            }
            Input::Decide(action, reply_to) => {
                let reply = self.decide(*action);
                self.batch.replies.push((reply_to, reply));
            }
            Input::Hello { link, hello, orders_to } => self.greet(link, hello, orders_to),
            Input::Reports { link, reports } if self.is_current(link) => self.hear(link.node, reports),
            Input::Closed(link) if self.is_current(link) => self.lose(link.node),
            Input::Fault(link, fault) if self.is_current(link) => {
                if self.state.node(link.node).is_some_and(|node| node.heeds(&fault)) {
                    self.node_event(link.node, node_event::Kind::Fault(fault));
                }
            }
            Input::Measurement(link, measurement) if self.is_current(link) => {
                if self.state.attempt_on(link.node, measurement.attempt.unwrap_or_default()).is_some() {
                    self.decide(Action::Measurement(measurement));
                }
            }
            Input::ReplicasHave(version) if version > self.state.version() => {
                tracing::info!("every controller has cluster version {version}, so the cluster moves to it");
                self.decide(Action::RaiseVersion(version));
            }
            Input::ReplicasHave(_) => {}
            Input::Reports { .. } | Input::Fault(..) | Input::Measurement(..) | Input::Closed(_) => {}
        }
    }

    /// Does what time and the inputs so far call for, and closes the batch.
    pub fn flush(&mut self) -> Option<Batch<R, S>> {
        self.register();
        if self.clock.steady_ms >= self.liveness.next_sweep_ms() {
            self.sweep();
        }
        if self.has_timers_due() || self.seen.wake().is_some_and(|time| time <= self.now()) {
            self.tick();
        }
        let (now, mut seen) = (self.now(), mem::take(&mut self.seen));
        self.is_cut_short = schedule(self, now, &mut seen).is_err() && !self.batch.has_room_for_starts();
        self.seen = seen;
        if !self.old_agents.is_empty() {
            self.withhold_from_old_agents();
        }
        for (node, orders) in mem::take(&mut self.outbox) {
            self.batch
                .orders
                .extend(self.sessions.get(&node).map(|session| (session.orders_to.clone(), orders)));
        }
        if self.batch.is_empty() {
            return None;
        }
        // Its commit proves that this replica still led, and that all before it is committed too.
        if self.batch.commands.is_empty() {
            self.tick();
        }
        Some(mem::take(&mut self.batch))
    }

    /// Ends, in place of launching them, the attempts that their agents are too old for.
    fn withhold_from_old_agents(&mut self) {
        let mut ends = Vec::new();
        for (&node, orders) in &mut self.outbox {
            orders.retain(|order| {
                let Some(exit) = self.old_agents.failure(&self.state, node, order) else { return true };
                ends.push(pb::Finish { node: node.0, attempt: order.attempt, exit: Some(exit) });
                false
            });
        }
        self.is_cut_short |= !ends.is_empty();
        ends.into_iter().for_each(|end| drop(self.decide(Action::Finish(end))));
    }

    /// Enters what the newly greeted nodes have found of themselves, and tells each what it is to be.
    fn register(&mut self) {
        let mut nodes = mem::take(&mut self.inventories);
        let greeted: Vec<_> = nodes.iter().map(|each| NodeId(each.node)).collect();
        nodes.retain(|each| {
            each.inventory.as_ref().is_some_and(|found| self.state.is_news(NodeId(each.node), found))
        });
        if !nodes.is_empty() {
            self.decide(Action::Register(pb::Register { nodes }));
        }
        for node in greeted {
            self.outbox.entry(node).or_default().insert(0, orders::setup(&self.state, node));
        }
    }

    fn apply(&mut self, command: pb::Command) -> pb::Reply {
        let command = match self.old_agents.admit(&self.state, command) {
            Ok(command) => pb::Command { time_ms: self.now().0, ..command },
            Err(refusal) => return refusal.into(),
        };
        let applied = self.state.apply(&command);
        for event in &applied.events {
            self.batch.count(event);
            if let Event::Mail(job, kind) = event {
                self.batch.mail.extend(Letter::about(&self.state, job, *kind));
            }
            for (node, order) in orders::for_parts(event) {
                self.outbox.entry(node).or_default().push(order);
            }
            let mut order = None;
            // A node that is away gets its orders when it says hello.
            for node in orders::addressees(event).into_iter().filter(|node| self.sessions.contains_key(node))
            {
                let order = order.get_or_insert_with(|| orders::for_event(&self.state, event));
                self.outbox.entry(node).or_default().extend(order.clone());
            }
        }
        let reply = applied.reply.clone();
        self.batch.push(command, applied);
        reply
    }

    fn decide(&mut self, action: Action) -> pb::Reply {
        self.apply(pb::Command { action: Some(action), ..pb::Command::default() })
    }

    fn tick(&mut self) {
        self.decide(Action::Tick(pb::Tick {}));
    }

    fn now(&self) -> Time {
        self.clock.cluster.max(self.state.time())
    }

    fn has_timers_due(&self) -> bool {
        self.state.next_wake().is_some_and(|time| time <= self.now())
    }

    fn write(&mut self, caller: pb::Caller, id: pb::RequestId, write: Write) -> pb::Reply {
        let uid = caller.user.as_ref().map_or(u32::MAX, |user| user.uid);
        if let Some(reply) = self.state.reply_to(uid, &id) {
            return reply;
        }
        // Timers run before a command does, and could free the content that it is about to name.
        while self.has_timers_due() {
            self.tick();
        }
        let action = match write {
            Write::Submit(submission) => {
                Action::Enqueue(self.compactor.compact(self.state.contents(), uid, *submission))
            }
            Write::StartStep(start) => Action::StartStep(*start),
            Write::Change(mut change) => {
                if let Some(pb::change::Kind::Reserve(request)) = &mut change.kind {
                    place_reservation(&self.state, self.now(), request);
                }
                Action::Change(*change)
            }
        };
        let changes_site =
            matches!(&action, Action::Change(pb::Change { kind: Some(pb::change::Kind::Reconfigure(_)) }));
        let reply = self.apply(pb::Command {
            time_ms: 0,
            caller: Some(caller),
            request: Some(id),
            action: Some(action),
        });
        if changes_site && reply.refusals.is_empty() {
            self.follow_site();
        }
        reply
    }

    /// Hangs up on retired nodes, and has the others registered and set up again.
    fn follow_site(&mut self) {
        let retired = self.sessions.keys().filter(|&&node| self.state.site().is_retired(node));
        retired.copied().collect::<Vec<_>>().into_iter().for_each(|node| self.lose(node));
        let real = self.sessions.iter().filter(|(_, session)| session.inventory.is_some());
        self.inventories = real
            .map(|(node, session)| pb::Registration { node: node.0, inventory: session.inventory.clone() })
            .collect();
        self.seen = Seen::default();
    }

    fn is_current(&self, link: Link) -> bool {
        self.sessions.get(&link.node).is_some_and(|session| session.serial == link.serial)
    }

    fn node_event(&mut self, node: NodeId, kind: node_event::Kind) {
        tracing::info!(node = self.state.site().node_name(node), event = ?kind, "a node has changed");
        self.decide(Action::NodeEvent(pb::NodeEvent { node: node.0, kind: Some(kind) }));
    }

    fn greet(&mut self, link: Link, hello: pb::Hello, orders_to: S) {
        let Link { node, serial } = link;
        if self.state.site().is_retired(node) {
            return;
        }
        self.sessions.remove(&node);
        self.old_agents.greet(node, &hello);
        self.liveness.heard(node);
        // The jobs of an earlier incarnation end first, so that none of them is ordered again.
        let is_new = self.state.node(node).is_some_and(|known| *known.incarnation != hello.incarnation);
        if is_new {
            self.node_event(node, node_event::Kind::Present(hello.incarnation.clone()));
        }
        let (orders, strays) =
            orders::reconcile(&self.state, node, hello.attempts.iter().map(orders::key).collect());
        // It began in the time that a recovery lost, and was given jobs then.
        if is_new && !strays.is_empty() {
            self.node_event(node, node_event::Kind::Silent(true));
        }
        let (doubtful, orders): (Vec<_>, _) =
            orders.into_iter().partition(|order| orders::may_have_run(&self.state, order));
        self.outbox.insert(node, orders);
        for pb::Order { attempt, .. } in doubtful {
            let exit = Some(pb::Exit { lost: true, ..pb::Exit::default() });
            self.decide(Action::Finish(pb::Finish { node: node.0, attempt, exit }));
        }
        if hello.inventory.is_some() {
            self.inventories.push(pb::Registration { node: node.0, inventory: hello.inventory.clone() });
        }
        let pb::Hello { incarnation, inventory, .. } = hello;
        self.sessions.insert(node, Session { serial, orders_to, incarnation, strays, inventory });
        self.welcome_back(node);
    }

    fn hear(&mut self, node: NodeId, reports: Vec<pb::Report>) {
        self.liveness.heard(node);
        let mut may_be_mistaken = false;
        for pb::Report { attempt, exit } in reports {
            let Some(attempt) = attempt else { continue };
            may_be_mistaken |= orders::is_yet_to_start(&self.state, attempt);
            if self.state.attempt_on(node, attempt).is_some() {
                self.decide(Action::Finish(pb::Finish { node: node.0, attempt: Some(attempt), exit }));
            }
            self.outbox.entry(node).or_default().push(orders::acknowledge(orders::key(&attempt)));
            self.sessions.get_mut(&node).map(|session| session.strays.remove(&orders::key(&attempt)));
        }
        if may_be_mistaken { self.acknowledge_and_hang_up(node) } else { self.welcome_back(node) }
    }

    /// Only the node's next hello proves that it has forgotten a result, which it would otherwise report
    /// for a new attempt with the same number.
    fn acknowledge_and_hang_up(&mut self, node: NodeId) {
        let mut orders = self.outbox.remove(&node).unwrap_or_default();
        orders.retain(|order| matches!(order.kind, Some(pb::order::Kind::Acknowledge(_))));
        self.batch.orders.extend(self.sessions.get(&node).map(|session| (session.orders_to.clone(), orders)));
        self.lose(node);
    }

    fn is_responding(&self, node: NodeId) -> bool {
        self.state.node(node).is_some_and(|node| node.responding)
    }

    fn welcome_back(&mut self, node: NodeId) {
        let session =
            self.sessions.get(&node).filter(|session| session.strays.is_empty() && !self.is_responding(node));
        if let Some(incarnation) = session.map(|session| session.incarnation.clone()) {
            self.node_event(node, node_event::Kind::Present(incarnation));
        }
    }

    /// Hangs up, so that the node must say hello and be reconciled before it is given anything.
    fn lose(&mut self, node: NodeId) {
        self.sessions.remove(&node);
        self.old_agents.lose(node);
        if self.is_responding(node) {
            self.node_event(node, node_event::Kind::Silent(true));
        }
    }

    fn sweep(&mut self) {
        for finding in self.liveness.sweep(&self.state, self.clock.steady_ms, self.clock.has_quorum) {
            match finding {
                Finding::Silent(node) => self.lose(node),
                Finding::TimedOut(node) => {
                    self.sessions.remove(&node);
                    self.node_event(node, node_event::Kind::TimedOut(true));
                }
            }
        }
    }
}

impl<R, S: Clone> Ledger for Leader<R, S> {
    fn state(&self) -> &State {
        &self.state
    }

    fn decide(&mut self, action: Action) -> Result<(), Interrupted> {
        if let Action::Start(start) = &action {
            let is_passed = |job: &berth_state::Job| {
                job.firm.as_ref().is_some_and(|firm| firm.partition == start.partition)
            };
            let has_own = self.state.job(berth_state::JobId(start.job)).is_some_and(|job| job.firm.is_some());
            self.batch.jobs.backfilled +=
                u64::from(!has_own && self.state.firm_jobs().any(|job| is_passed(job)));
        }
        let reply = Leader::decide(self, action);
        if let Some(refusal) = reply.refusals.first() {
            tracing::error!(cause = refusal.detail, "the state refused the scheduler's decision");
        }
        if reply.refusals.is_empty() && self.batch.has_room_for_starts() { Ok(()) } else { Err(Interrupted) }
    }
}
