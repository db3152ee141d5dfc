//! The launcher that runs real jobs, on supervisors that wait for the next one.
//!
//! A supervisor holds one attempt, from its launch until its result is acknowledged. So its slot in the
//! spool needs room for one claim, which the next overwrites.

mod assignment;
mod tether;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use berth_proto as pb;
use berth_proto::instruction::Kind;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use self::tether::{News, Tether};
use crate::books::Held;
use crate::error::Error;
use crate::frame;
use crate::launcher::{Action, Attempt, Launcher, failure};
use crate::link::until;
use crate::processes::Mark;
use crate::spool::{Slot, Spool};

/// Idle supervisors retire after this long, all but one.
const RETIREMENT: Duration = Duration::from_secs(10);
/// Once the last idle supervisor is taken, another is started after this pause, out of the job's way.
const SPARE_DELAY: Duration = Duration::from_millis(50);

/// What every job on this node is told or given.
pub struct Host {
    pub node: String,
    pub socket: PathBuf,
    /// The limits on open files that the agent was started with.
    pub open_files: Option<(u64, u64)>,
}

struct Supervisor {
    slot: Slot,
    /// `None` once it is retiring or gone.
    instructions: Option<UnboundedSender<Vec<u8>>>,
    /// An earlier agent started it, perhaps of another version, so it gets no further job.
    adopted: bool,
    holds: Option<Attempt>,
    running: bool,
    gone: bool,
}

pub struct Pool {
    spool: Spool,
    host: Host,
    supervisors: HashMap<Mark, Supervisor>,
    holders: HashMap<Attempt, Mark>,
    /// With the time since when, longest first.
    idle: VecDeque<(Mark, Instant)>,
    spare_due: Option<Instant>,
    /// Attempts that no supervisor took.
    failed: VecDeque<(Attempt, pb::Exit)>,
    news: UnboundedReceiver<News>,
    newsroom: UnboundedSender<News>,
}

impl Pool {
    /// Takes over the spool's supervisors, and returns the attempts that they hold.
    pub async fn adopt(spool: Spool, host: Host) -> Result<(Self, Held), Error> {
        let (newsroom, news) = mpsc::unbounded_channel();
        let mut pool = Self {
            spool,
            host,
            supervisors: HashMap::new(),
            holders: HashMap::new(),
            idle: VecDeque::new(),
            spare_due: Some(Instant::now()),
            failed: VecDeque::new(),
            news,
            newsroom,
        };
        let mut held = Held::new();
        for slot in pool.spool.slots()? {
            let (tether, claim) = Tether::adopt(slot).await?;
            let mark = pool.enlist(tether, true);
            match claim.attempt.map(Attempt::from) {
                Some(attempt) => {
                    pool.entrust(mark, attempt, claim.exit.is_none());
                    held.insert(attempt, claim.exit);
                }
                None => pool.retire(mark),
            }
        }
        Ok((pool, held))
    }

    fn enlist(&mut self, tether: Tether, adopted: bool) -> Mark {
        let (sender, receiver) = mpsc::unbounded_channel();
        let (slot, instructions) = (tether.slot.clone(), Some(sender));
        let mark = slot.mark();
        let supervisor = Supervisor { slot, instructions, adopted, holds: None, running: false, gone: false };
        self.supervisors.insert(mark, supervisor);
        tokio::spawn(tether.tend(receiver, self.newsroom.clone()));
        mark
    }

    fn spawn(&mut self) -> Result<Mark, Error> {
        Ok(self.enlist(Tether::spawn(&self.spool, &self.host)?, false))
    }

    fn entrust(&mut self, mark: Mark, attempt: Attempt, running: bool) {
        self.holders.insert(attempt, mark);
        if let Some(supervisor) = self.supervisors.get_mut(&mark) {
            (supervisor.holds, supervisor.running) = (Some(attempt), running);
        }
    }

    fn retire(&mut self, mark: Mark) {
        if let Some(supervisor) = self.supervisors.get_mut(&mark) {
            supervisor.instructions = None;
        }
    }

    fn start(&mut self, attempt: Attempt, launch: pb::Launch) -> Result<(), pb::Exit> {
        let assignment = assignment::prepare(attempt, launch, &self.host).map_err(failure)?;
        let mark = match self.idle.pop_back() {
            Some((mark, _)) => mark,
            None => {
                self.spawn().map_err(|error| failure(format_args!("cannot start a supervisor: {error}")))?
            }
        };
        if self.idle.is_empty() {
            self.spare_due.get_or_insert_with(|| Instant::now() + SPARE_DELAY);
        }
        self.entrust(mark, attempt, true);
        self.instruct(attempt, Kind::Assignment(assignment));
        Ok(())
    }

    fn instruct(&self, attempt: Attempt, kind: Kind) {
        let holder = self.holders.get(&attempt).and_then(|mark| self.supervisors.get(mark));
        if let Some(instructions) = holder.and_then(|supervisor| supervisor.instructions.as_ref()) {
            // If the supervisor has died, that news is on its way.
            instructions.send(frame::encode(&pb::Instruction { kind: Some(kind) })).ok();
        }
    }

    fn forget(&mut self, attempt: Attempt) {
        let Some(mark) = self.holders.remove(&attempt) else { return };
        let Some(supervisor) = self.supervisors.get_mut(&mark) else { return };
        supervisor.holds = None;
        if supervisor.gone {
            self.discard(mark);
        } else if supervisor.adopted {
            self.retire(mark);
        } else {
            self.idle.push_back((mark, Instant::now()));
        }
    }

    fn discard(&mut self, mark: Mark) {
        self.idle.retain(|&(idle, _)| idle != mark);
        if let Some(supervisor) = self.supervisors.remove(&mark) {
            supervisor.slot.remove();
        }
    }

    fn hear(&mut self, News { from, claim, gone }: News) -> Option<(Attempt, pb::Exit)> {
        let supervisor = self.supervisors.get_mut(&from)?;
        supervisor.gone = gone;
        let Some(attempt) = supervisor.holds else {
            if gone {
                self.discard(from);
            }
            return None;
        };
        let result = claim.exit.filter(|_| claim.attempt == Some(attempt.into()));
        let lost = || pb::Exit { lost: true, ..Default::default() };
        let exit = result.or_else(|| gone.then(lost))?;
        std::mem::take(&mut supervisor.running).then_some((attempt, exit))
    }

    fn retirement_due(&self) -> Option<Instant> {
        self.idle.front().filter(|_| self.idle.len() > 1).map(|&(_, since)| since + RETIREMENT)
    }

    fn keep_a_spare(&mut self) {
        self.spare_due = None;
        if self.idle.is_empty() {
            match self.spawn() {
                Ok(mark) => self.idle.push_back((mark, Instant::now())),
                Err(error) => tracing::warn!("cannot start a supervisor: {error}"),
            }
        }
    }
}

impl Launcher for Pool {
    fn act(&mut self, attempt: Attempt, action: Action) {
        match action {
            Action::Start(launch) => {
                if let Err(exit) = self.start(attempt, *launch) {
                    tracing::warn!("job {} cannot start: {}", attempt.job, exit.failure);
                    self.failed.push_back((attempt, exit));
                }
            }
            Action::Stop(stop) => self.instruct(attempt, Kind::Stop(stop)),
            Action::SetTimeLimit(limit) => self.instruct(attempt, Kind::TimeLimitS(limit)),
            Action::Forget => self.forget(attempt),
        }
    }

    async fn ended(&mut self) -> (Attempt, pb::Exit) {
        loop {
            if let Some(ended) = self.failed.pop_front() {
                return ended;
            }
            let retirement_due = self.retirement_due();
            tokio::select! {
                Some(news) = self.news.recv() => {
                    if let Some(ended) = self.hear(news) {
                        return ended;
                    }
                }
                () = until(self.spare_due) => self.keep_a_spare(),
                () = until(retirement_due) => {
                    if let Some((mark, _)) = self.idle.pop_front() {
                        self.retire(mark);
                    }
                }
            }
        }
    }
}
