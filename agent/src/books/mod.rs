//! What a node holds, and what it owes the leader: events and time in, effects out.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use berth_proto as pb;
use berth_proto::order::Kind;
use prost::Message;

use crate::launcher::{Action, Attempt, Notice};

/// How long a leader may take to answer a heartbeat. It grows with each sign that the cluster is merely
/// slow, which new greetings would only make worse.
const PATIENCE: Duration = Duration::from_secs(1);
/// A greeting always gets this long: it may wait behind those of every other node.
const MAX_PATIENCE: Duration = Duration::from_secs(16);
const MIN_HEARTBEAT: Duration = Duration::from_millis(10);

/// Each attempt on the node, with its result once it has ended.
pub type Held = BTreeMap<Attempt, Option<pb::Exit>>;

#[derive(Debug)]
pub enum Event {
    /// A new stream to the leader replaces any other.
    Connected,
    Disconnected,
    Orders(pb::Orders),
    Ended(Attempt, pb::Exit),
    Notice(Notice),
    /// [`Books::deadline`] has passed.
    Timer,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(pb::NodeMessage),
    Act(Attempt, Action),
    SetUp(Box<pb::Setup>),
    /// Drop the stream, and look for the leader again.
    HangUp(Complaint),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Complaint {
    #[error("it has gone quiet")]
    Quiet,
    #[error("its term, {0}, is over")]
    OldTerm(u64),
    #[error("its orders are for another incarnation of this node")]
    OtherIncarnation,
}

struct Stream {
    /// Unknown until the leader has answered the greeting.
    heartbeat: Option<Duration>,
    /// When the last greeting or heartbeat was sent.
    asked: Instant,
    answered: bool,
}

pub struct Books {
    incarnation: String,
    pub inventory: Option<pb::Inventory>,
    /// `None` until it is known whether anything is wrong with the node.
    fault: Option<String>,
    held: Held,
    /// The highest that any leader has shown.
    term: u64,
    stream: Option<Stream>,
    patience: Duration,
}

impl Books {
    pub fn new(incarnation: String, held: Held) -> Self {
        Self { incarnation, inventory: None, fault: None, held, term: 0, stream: None, patience: PATIENCE }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let stream = self.stream.as_ref()?;
        let wait = match stream.heartbeat {
            None => MAX_PATIENCE,
            Some(heartbeat) if stream.answered => heartbeat,
            Some(_) => self.patience,
        };
        Some(stream.asked + wait)
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Effect> {
        match event {
            Event::Connected => self.greet(now),
            Event::Disconnected => {
                self.stream = None;
                Vec::new()
            }
            Event::Orders(orders) => self.obey(orders, now),
            Event::Ended(attempt, exit) => match self.held.get(&attempt) {
                Some(None) => self.conclude(attempt, exit).into_iter().collect(),
                _ => Vec::new(),
            },
            Event::Notice(notice) => {
                self.pass_on(notice).filter(|_| self.stream.is_some()).into_iter().collect()
            }
            Event::Timer if self.deadline().is_some_and(|deadline| deadline <= now) => self.beat(now),
            Event::Timer => Vec::new(),
        }
    }

    fn heartbeat(&self) -> pb::NodeMessage {
        pb::NodeMessage { fault: self.fault.clone(), ..Default::default() }
    }

    fn pass_on(&mut self, notice: Notice) -> Option<Effect> {
        let measurement = match notice {
            Notice::Fault(fault) if self.fault.as_ref() == Some(&fault) => return None,
            Notice::Fault(fault) => {
                self.fault = Some(fault);
                None
            }
            Notice::Measurement(measurement) => Some(measurement),
        };
        Some(Effect::Send(pb::NodeMessage { measurement, ..self.heartbeat() }))
    }

    fn greet(&mut self, now: Instant) -> Vec<Effect> {
        self.stream = Some(Stream { heartbeat: None, asked: now, answered: false });
        let attempts = self.held.keys().map(|&attempt| attempt.into()).collect();
        let hello = pb::Hello {
            incarnation: self.incarnation.clone(),
            attempts,
            inventory: self.inventory.clone(),
            version: pb::NEWEST_VERSION,
        };
        let mut effects = vec![Effect::Send(pb::NodeMessage { hello: Some(hello), ..Default::default() })];
        let ended = self.held.iter().filter_map(|(&attempt, exit)| Some(report(attempt, exit.clone()?)));
        let reports: Vec<_> = ended.collect();
        if !reports.is_empty() {
            effects.push(Effect::Send(pb::NodeMessage { reports, ..Default::default() }));
        }
        effects
    }

    fn beat(&mut self, now: Instant) -> Vec<Effect> {
        match &mut self.stream {
            Some(stream) if stream.answered => {
                (stream.asked, stream.answered) = (now, false);
                vec![Effect::Send(self.heartbeat())]
            }
            _ => {
                self.patience = (self.patience * 2).min(MAX_PATIENCE);
                self.hang_up(Complaint::Quiet)
            }
        }
    }

    fn hang_up(&mut self, complaint: Complaint) -> Vec<Effect> {
        self.stream = None;
        vec![Effect::HangUp(complaint)]
    }

    fn obey(&mut self, orders: pb::Orders, now: Instant) -> Vec<Effect> {
        let Some(stream) = &mut self.stream else { return Vec::new() };
        if orders.term < self.term {
            return self.hang_up(Complaint::OldTerm(orders.term));
        }
        if orders.incarnation != self.incarnation {
            return self.hang_up(Complaint::OtherIncarnation);
        }
        if !stream.answered {
            let delay = now.saturating_duration_since(stream.asked);
            self.patience = (self.patience * 7 / 8).max(delay * 4).clamp(PATIENCE, MAX_PATIENCE);
        }
        self.term = orders.term;
        stream.answered = true;
        stream.heartbeat = Some(Duration::from_millis(orders.heartbeat_ms.into()).max(MIN_HEARTBEAT));
        orders
            .orders
            .into_iter()
            .filter_map(|order| match order.kind? {
                Kind::Setup(setup) => Some(Effect::SetUp(setup.into())),
                kind => self.carry_out(order.attempt?.into(), kind),
            })
            .collect()
    }

    fn carry_out(&mut self, attempt: Attempt, order: Kind) -> Option<Effect> {
        let action = match (order, self.held.entry(attempt)) {
            (Kind::Launch(launch), Entry::Vacant(entry)) => {
                entry.insert(None);
                // One that cannot be read fails as incomplete.
                Action::Start(Box::new(pb::Launch::decode(launch).unwrap_or_default()))
            }
            // Holding the empty result also keeps a late order from starting the attempt.
            (Kind::Stop(_), Entry::Vacant(_)) => return self.conclude(attempt, pb::Exit::default()),
            (Kind::Stop(stop), Entry::Occupied(entry)) if entry.get().is_none() => Action::Stop(stop),
            (Kind::TimeLimitS(limit), Entry::Occupied(entry)) if entry.get().is_none() => {
                Action::SetTimeLimit(limit)
            }
            (Kind::Control(control), Entry::Occupied(entry)) if entry.get().is_none() => {
                Action::Control(control)
            }
            (Kind::Acknowledge(_), Entry::Occupied(entry)) if entry.get().is_some() => {
                entry.remove();
                Action::Forget
            }
            _ => return None,
        };
        Some(Effect::Act(attempt, action))
    }

    fn conclude(&mut self, attempt: Attempt, exit: pb::Exit) -> Option<Effect> {
        self.held.insert(attempt, Some(exit.clone()));
        let message = pb::NodeMessage { reports: vec![report(attempt, exit)], ..Default::default() };
        self.stream.is_some().then_some(Effect::Send(message))
    }
}

fn report(attempt: Attempt, exit: pb::Exit) -> pb::Report {
    pb::Report { attempt: Some(attempt.into()), exit: Some(exit) }
}
