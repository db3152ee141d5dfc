//! The launcher that runs real jobs, on supervisors that wait for the next one.
//!
//! A supervisor costs several times what a short job does. So they are started one at a time, and a burst
//! of jobs goes to whichever is free first, new or not. One is free as soon as its result is in
//! [`Results`], since its next claim overwrites the last.

mod assignment;
mod results;
mod tether;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fmt::Display;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use berth_proto as pb;
use berth_proto::instruction::Kind;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use self::results::Results;
use self::tether::{News, Tether};
use crate::books::Held;
use crate::contain::Warden;
use crate::error::Error;
use crate::frame;
use crate::health::Health;
use crate::launcher::{Action, Attempt, Launcher, Notice, failure, node_fault};
use crate::link::until;
use crate::processes::Mark;
use crate::spool::{Slot, Spool};

/// `srun` outside a job takes two supervisors at once: one for its job and one for its step.
const SPARES: usize = 2;
/// Idle supervisors retire after this long, all but the spares.
const RETIREMENT: Duration = Duration::from_secs(10);
/// Once the last idle supervisor is taken, another is started after this pause, out of the job's way.
const SPARE_DELAY: Duration = Duration::from_millis(50);

/// What every job on this node is told or given.
pub struct Host {
    pub node: String,
    pub socket: PathBuf,
    /// The limits on open files that the agent was started with.
    pub open_files: Option<(u64, u64)>,
    pub warden: Warden,
}

#[derive(Clone, Copy, PartialEq)]
enum Duty {
    None,
    Runs(Attempt),
    /// Its slot has the only copy on disk of a result that is not yet acknowledged.
    Keeps,
}

struct Supervisor {
    slot: Slot,
    /// `None` once it is retiring.
    instructions: Option<UnboundedSender<Vec<u8>>>,
    /// An earlier agent started it, perhaps of another version, so it gets no further job.
    adopted: bool,
    duty: Duty,
    gone: bool,
}

pub struct Pool {
    spool: Spool,
    host: Host,
    results: Results,
    supervisors: HashMap<Mark, Supervisor>,
    holders: HashMap<Attempt, Mark>,
    /// With the time since when, longest first.
    idle: VecDeque<(Mark, Instant)>,
    /// The supervisor that has not said its first word yet.
    starting: Option<Mark>,
    spare_due: Option<Instant>,
    waiting: VecDeque<(Attempt, Box<pb::Launch>)>,
    ended: VecDeque<(Attempt, pb::Exit)>,
    /// What is not, or no longer, ready for its job's steps, which wait.
    barring: BTreeSet<Attempt>,
    /// What waits for its job's steps to leave the node.
    clearing: BTreeSet<Attempt>,
    news: UnboundedReceiver<News>,
    newsroom: UnboundedSender<News>,
    health: Health,
    notices: UnboundedSender<Notice>,
}

impl Pool {
    /// Takes over the spool's supervisors, and returns the attempts that the node holds.
    pub async fn adopt(
        spool: Spool,
        host: Host,
        notices: UnboundedSender<Notice>,
    ) -> Result<(Self, Held), Error> {
        let (newsroom, news) = mpsc::unbounded_channel();
        let results = Results::open(spool.results_path())?;
        let mut held: Held =
            results.kept().iter().map(|(&attempt, exit)| (attempt, Some(exit.clone()))).collect();
        let mut pool = Self {
            spool,
            host,
            results,
            supervisors: HashMap::new(),
            holders: HashMap::new(),
            idle: VecDeque::new(),
            starting: None,
            spare_due: Some(Instant::now()),
            waiting: VecDeque::new(),
            ended: VecDeque::new(),
            barring: BTreeSet::new(),
            clearing: BTreeSet::new(),
            news,
            newsroom,
            health: Health::new(notices.clone()),
            notices,
        };
        for slot in pool.spool.slots()? {
            let (tether, claim) = Tether::adopt(slot).await?;
            let from = pool.enlist(tether, true);
            match claim.attempt.map(Attempt::from).filter(|attempt| !held.contains_key(attempt)) {
                Some(attempt) => {
                    held.insert(attempt, None);
                    pool.entrust(from, attempt);
                    pool.hear(News { from, claim, gone: false });
                }
                None => pool.retire(from),
            }
        }
        held.extend(pool.ended.drain(..).map(|(attempt, exit)| (attempt, Some(exit))));
        Ok((pool, held))
    }

    fn enlist(&mut self, tether: Tether, adopted: bool) -> Mark {
        let (sender, receiver) = mpsc::unbounded_channel();
        let (slot, instructions) = (tether.slot.clone(), Some(sender));
        let mark = slot.mark();
        self.supervisors
            .insert(mark, Supervisor { slot, instructions, adopted, duty: Duty::None, gone: false });
        tokio::spawn(tether.tend(receiver, self.newsroom.clone()));
        mark
    }

    fn grow(&mut self) {
        if self.starting.is_none() {
            match Tether::spawn(&self.spool, &self.host) {
                Ok(tether) => self.starting = Some(self.enlist(tether, false)),
                Err(error) => self.cannot_grow(error),
            }
        }
    }

    /// One job fails for each try, so that none waits for ever.
    fn cannot_grow(&mut self, cause: impl Display) {
        let exit = node_fault(format_args!("node {} cannot start a supervisor: {cause}", self.host.node));
        tracing::warn!("{}", exit.failure);
        self.ended.extend(self.waiting.pop_front().map(|(attempt, _)| (attempt, exit)));
    }

    /// Hands waiting attempts to idle supervisors.
    fn dispatch(&mut self) {
        self.clear_steps();
        while let Some(&(mark, _)) = self.idle.back()
            && let Some((attempt, launch)) = self.next_in_line().and_then(|place| self.waiting.remove(place))
        {
            let control = launch.job.as_ref().and_then(|job| job.course.as_ref()?.control.clone());
            // The node's word of its shortfall, which drains it, has crossed this order.
            let shortfall =
                self.health.lacks_hardware().map(|cause| pb::Exit { never_ran: true, ..failure(cause) });
            match shortfall
                .map_or_else(|| assignment::prepare(attempt, *launch, &self.host).map_err(failure), Err)
            {
                Ok(assignment) => {
                    self.idle.pop_back();
                    if assignment.hooks.as_ref().is_some_and(|hooks| !hooks.prolog.is_empty()) {
                        self.barring.insert(attempt);
                    }
                    self.entrust(mark, attempt);
                    self.instruct(attempt, Kind::Assignment(assignment));
                    control.into_iter().for_each(|control| self.instruct(attempt, Kind::Control(control)));
                }
                Err(exit) => self.ended.push_back((attempt, exit)),
            }
            if self.idle.is_empty() {
                self.spare_due.get_or_insert_with(|| Instant::now() + SPARE_DELAY);
            }
        }
        while self.next_in_line().is_some() && self.starting.is_none() {
            self.grow();
        }
    }

    /// The cluster stops a job's steps only when it hears of the script's end, which comes after the epilog.
    fn clear_steps(&mut self) {
        for holder in self.clearing.clone() {
            let is_its_step =
                |other: &Attempt| *other != holder && Attempt { step: holder.step, ..*other } == holder;
            let running = |supervisor: &Supervisor| {
                if let Duty::Runs(attempt) = supervisor.duty { Some(attempt) } else { None }
            };
            let steps: Vec<_> = self.supervisors.values().filter_map(running).filter(is_its_step).collect();
            let verdict = Some(pb::Verdict { state: pb::JobState::Cancelled.into(), ..Default::default() });
            steps.iter().for_each(|&step| self.instruct(step, Kind::Stop(pb::Stop { verdict })));
            if steps.is_empty() {
                self.clearing.remove(&holder);
                self.instruct(holder, Kind::StepsAreGone(true));
            }
        }
    }

    fn next_in_line(&self) -> Option<usize> {
        let is_held = |part: Attempt| {
            [None, Some(pb::EXTERN_STEP)].iter().any(|&step| self.barring.contains(&Attempt { step, ..part }))
        };
        self.waiting.iter().position(|&(attempt, _)| !is_held(attempt))
    }

    fn entrust(&mut self, mark: Mark, attempt: Attempt) {
        self.holders.insert(attempt, mark);
        self.supervisors.entry(mark).and_modify(|supervisor| supervisor.duty = Duty::Runs(attempt));
    }

    fn instruct(&self, attempt: Attempt, kind: Kind) {
        let holder = self.holders.get(&attempt).and_then(|mark| self.supervisors.get(mark));
        if let Some(instructions) = holder.and_then(|supervisor| supervisor.instructions.as_ref()) {
            // If the supervisor has died, that news is on its way.
            instructions.send(frame::encode(&pb::Instruction { kind: Some(kind) })).ok();
        }
    }

    fn hear(&mut self, News { from, claim, gone }: News) {
        let Some(supervisor) = self.supervisors.get_mut(&from) else { return };
        supervisor.gone = gone;
        match supervisor.duty {
            Duty::None if self.starting.take_if(|starting| *starting == from).is_some() => {
                if gone {
                    self.cannot_grow("it ended at once");
                }
                self.free(from);
            }
            Duty::None if gone => self.free(from),
            Duty::None | Duty::Keeps => {}
            Duty::Runs(attempt) => {
                if claim.bars_steps {
                    self.barring.insert(attempt);
                } else if claim.attempt == Some(attempt.into()) && claim.exit.is_none() {
                    self.barring.remove(&attempt);
                }
                self.clearing.extend(claim.awaits_steps.then_some(attempt));
                self.health.set_stuck(attempt, if gone { "" } else { &claim.stuck });
                claim.measurement.map(|measurement| self.notices.send(Notice::Measurement(measurement)));
                let result = claim.exit.filter(|_| claim.attempt == Some(attempt.into()));
                let lost = || pb::Exit { lost: true, ..Default::default() };
                let Some(exit) = result.or_else(|| gone.then(lost)) else { return };
                supervisor.duty = Duty::Keeps;
                match self.results.keep(attempt, &exit) {
                    Ok(()) => self.release(attempt),
                    Err(error) => tracing::warn!("{error}"),
                }
                self.ended.push_back((attempt, exit));
            }
        }
    }

    fn release(&mut self, attempt: Attempt) {
        if let Some(mark) = self.holders.remove(&attempt) {
            self.free(mark);
        }
    }

    fn free(&mut self, mark: Mark) {
        let Some(supervisor) = self.supervisors.get_mut(&mark) else { return };
        supervisor.duty = Duty::None;
        if supervisor.gone {
            supervisor.slot.remove();
            self.supervisors.remove(&mark);
            self.idle.retain(|&(idle, _)| idle != mark);
        } else if supervisor.adopted {
            self.retire(mark);
        } else {
            self.idle.push_back((mark, Instant::now()));
        }
    }

    fn retire(&mut self, mark: Mark) {
        self.supervisors.entry(mark).and_modify(|supervisor| supervisor.instructions = None);
    }

    fn retirement_due(&self) -> Option<Instant> {
        self.idle.front().filter(|_| self.idle.len() > SPARES).map(|&(_, since)| since + RETIREMENT)
    }

    fn place_in_line(&self, attempt: Attempt) -> Option<usize> {
        self.waiting.iter().position(|&(waiting, _)| waiting == attempt)
    }
}

impl Launcher for Pool {
    fn set_up(&mut self, pb::Setup { cluster_name, node, settings }: pb::Setup) {
        let settings = settings.unwrap_or_default();
        let check = settings.health_check.clone().unwrap_or_default();
        self.host.warden.set_up(node.unwrap_or_default(), settings);
        let environment = assignment::node_variables(&cluster_name, &self.host).over(b"");
        self.health.set_up(self.host.warden.shortfall(), check, environment);
    }

    fn act(&mut self, attempt: Attempt, action: Action) {
        match action {
            Action::Start(launch) => self.waiting.push_back((attempt, launch)),
            Action::Stop(stop) => {
                match self.place_in_line(attempt).and_then(|place| self.waiting.remove(place)) {
                    Some(_) => self.ended.push_back((attempt, pb::Exit::default())),
                    None => self.instruct(attempt, Kind::Stop(stop)),
                }
            }
            Action::SetTimeLimit(limit) => {
                let launch = self.place_in_line(attempt).and_then(|place| self.waiting.get_mut(place));
                match launch.and_then(|(_, launch)| launch.job.as_mut()?.spec.as_mut()) {
                    Some(spec) => spec.time_limit_s = limit,
                    None => self.instruct(attempt, Kind::TimeLimitS(limit)),
                }
            }
            Action::Control(control) => {
                let launch = self.place_in_line(attempt).and_then(|place| self.waiting.get_mut(place));
                match launch.and_then(|(_, launch)| launch.job.as_mut()) {
                    Some(job) => job.course.get_or_insert_default().control = Some(control),
                    None => self.instruct(attempt, Kind::Control(control)),
                }
            }
            Action::Forget => {
                self.barring.remove(&attempt);
                self.release(attempt);
                if let Err(error) = self.results.forget(attempt) {
                    tracing::warn!("{error}");
                }
            }
        }
        self.dispatch();
    }

    async fn ended(&mut self) -> (Attempt, pb::Exit) {
        loop {
            if let Some(ended) = self.ended.pop_front() {
                return ended;
            }
            let retirement_due = self.retirement_due();
            tokio::select! {
                Some(news) = self.news.recv() => {
                    self.hear(news);
                    self.dispatch();
                }
                () = self.health.follow_check() => {}
                () = until(self.spare_due) => {
                    self.spare_due = None;
                    if self.idle.is_empty() {
                        self.grow();
                    }
                }
                () = until(retirement_due) => {
                    if let Some((mark, _)) = self.idle.pop_front() {
                        self.retire(mark);
                    }
                }
            }
        }
    }
}
