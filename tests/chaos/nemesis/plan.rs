//! Which faults come when. A plan follows from its seed and length alone, and names hosts by their roles.

use std::time::Duration;

use fastrand::Rng;

use self::Fault::*;
use self::Target::*;
use crate::hosts::Powers;

/// Long enough for a leader to be replaced, and for the old one to give up.
const USUAL_HOLD: Duration = Duration::from_millis(1500);

/// A number picks one of those in the role, round and round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Leader,
    Follower(u8),
    Node(u8),
    Login(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill(Target),
    /// By SIGTERM.
    Stop(Target),
    Pause(Target),
    Isolate(Target),
    CutFromControllers(Target),
    CutFromAgents(Target),
    CutBetween(Target, Target),
    /// The leader, a node and a login host on one side, and the rest on the other.
    Split(u8),
    /// All that it sends is lost, and it still hears the others.
    Mute(Target),
    Deafen(Target),
    PowerCut(Target),
    /// A power cut to every controller.
    Blackout,
    /// A new host joins the controllers, and this one leaves for good.
    Replace(Target),
    SlowDisk(Target, Duration),
    SlowDisks(Duration),
    FullDisk(Target),
    /// By so many hours. Always the same controller's, since only a minority of clocks may be wrong.
    ControllerClock(i8),
    AgentClock(Target, i8),
}

impl Fault {
    fn is_possible(self, powers: Powers) -> bool {
        match self {
            Isolate(_)
            | CutFromControllers(_)
            | CutFromAgents(_)
            | CutBetween(..)
            | Split(_)
            | Mute(_)
            | Deafen(_) => powers.network,
            PowerCut(Leader | Follower(_)) | Blackout | FullDisk(_) => powers.disks,
            _ => true,
        }
    }
}

/// Its faults come one after the other, last for `hold`, and are all undone.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub faults: Vec<Fault>,
    pub hold: Duration,
}

pub fn make(seed: u64, length: Duration, powers: Powers) -> Vec<Round> {
    let mut rng = Rng::with_seed(seed);
    let mut rounds = opening(&mut rng);
    while rounds.iter().map(|round| round.hold).sum::<Duration>() < length {
        rounds.push(any_round(&mut rng));
    }
    rounds.iter_mut().for_each(|round| round.faults.retain(|fault| fault.is_possible(powers)));
    rounds.retain(|round| !round.faults.is_empty());
    rounds
}

/// A fault of each family, so that the shortest run has them all.
fn opening(rng: &mut Rng) -> Vec<Round> {
    let (any, slow) = (rng.u8(..), Duration::from_millis(100));
    let round = |faults: &[Fault], ms| Round { faults: faults.into(), hold: Duration::from_millis(ms) };
    let mut rounds = vec![
        // It goes on deciding, and can commit nothing.
        round(&[AgentClock(Node(any), 5), CutFromControllers(Leader)], 1500),
        // It goes on being asked, and falls behind.
        round(&[ControllerClock(7), CutFromControllers(Follower(any))], 800),
        // Slow disks keep writes between their commit and their reply.
        round(&[SlowDisks(slow), Kill(Leader)], 300),
        round(&[SlowDisks(slow), Kill(Login(any))], 100),
        round(&[PowerCut(Node(any)), Blackout], 100),
        round(&[AgentClock(Login(any), -3), Mute(Leader)], 1200),
        round(&[FullDisk(Follower(any)), Pause(Leader)], 800),
        round(&[Split(any)], 1200),
        round(&[Replace(Leader)], 100),
    ];
    rng.shuffle(&mut rounds);
    rounds
}

fn any_round(rng: &mut Rng) -> Round {
    let (one, other, hours) = (rng.u8(..), rng.u8(..), rng.i8(-12..=12));
    let mut controller = || if rng.bool() { Leader } else { Follower(rng.u8(..)) };
    let (ailing, victim) = (controller(), controller());
    let agent = if rng.bool() { Node(other) } else { Login(other) };
    let host = if rng.u8(..4) == 0 { agent } else { victim };
    let delay = Duration::from_millis(rng.u64(10..400));
    let ailments = [
        SlowDisk(ailing, delay),
        SlowDisks(delay),
        FullDisk(ailing),
        ControllerClock(hours),
        AgentClock(agent, hours),
    ];
    let blows = [
        Kill(host),
        Stop(host),
        Pause(host),
        Isolate(host),
        CutFromControllers(victim),
        CutFromAgents(victim),
        CutBetween(Leader, Follower(one)),
        CutBetween(Leader, agent),
        Split(one),
        Mute(host),
        Deafen(host),
        PowerCut(victim),
        PowerCut(Node(one)),
        Blackout,
        Replace(victim),
    ];
    let blow = rng.choice(blows).unwrap();
    // A change of members is rightly refused while one of them cannot write.
    let ailment =
        rng.choice(ailments).filter(|ailment| !matches!((ailment, blow), (FullDisk(_), Replace(_))));
    let faults = ailment.filter(|_| rng.bool()).into_iter().chain([blow]).collect();
    // Now and then long enough for a node to count as silent, and for connections to be given up.
    let longest = if rng.u8(..12) == 0 { 12 * USUAL_HOLD } else { 2 * USUAL_HOLD };
    Round { faults, hold: longest.mul_f64(rng.f64()) }
}

#[test]
fn a_plan_follows_from_its_seed_and_keeps_within_its_powers() {
    let (length, all) = (Duration::from_secs(300), Powers { network: true, disks: true });
    assert_eq!(make(1, length, all), make(1, length, all));
    assert_ne!(make(1, length, all), make(2, length, all));
    let has = |powers, fault| make(1, length, powers).iter().any(|round| round.faults.contains(&fault));
    for fault in [Blackout, Mute(Leader)] {
        assert!(has(all, fault) && !has(Powers::NONE, fault));
    }
    assert!(has(Powers::NONE, Kill(Leader)));
}
