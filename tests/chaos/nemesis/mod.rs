//! Carries out faults on the hosts, and undoes them.

pub mod plan;

use std::thread::sleep;
use std::time::Duration;

use self::plan::{Fault, Round, Target};
use crate::harness::controller;
use crate::hosts::Hosts;

/// Lets the traffic meet a fault, or the lack of one, before the next.
const BREATH: Duration = Duration::from_millis(250);

/// Who had which role when a round began.
struct Roles {
    leader: String,
    controllers: Vec<String>,
    nodes: Vec<String>,
    logins: Vec<String>,
}

impl Roles {
    fn of(hosts: &Hosts) -> Self {
        let (leader, controllers) = (controller(hosts.cluster.leader()), hosts.controllers());
        Self { leader, controllers, nodes: hosts.nodes(), logins: hosts.logins() }
    }

    fn host(&self, target: Target) -> String {
        let pick = |hosts: &[String], number: u8| hosts[usize::from(number) % hosts.len()].clone();
        match target {
            Target::Leader => self.leader.clone(),
            Target::Follower(number) => {
                pick(&without(&self.controllers, std::slice::from_ref(&self.leader)), number)
            }
            Target::Node(number) => pick(&self.nodes, number),
            Target::Login(number) => pick(&self.logins, number),
        }
    }

    fn agents(&self) -> Vec<String> {
        [&self.nodes[..], &self.logins].concat()
    }

    fn all(&self) -> Vec<String> {
        [self.controllers.clone(), self.agents()].concat()
    }
}

fn without(hosts: &[String], unwanted: &[String]) -> Vec<String> {
    hosts.iter().filter(|host| !unwanted.contains(host)).cloned().collect()
}

pub fn play(hosts: &mut Hosts, round: &Round) {
    inflict(hosts, &round.faults);
    sleep(round.hold);
    hosts.heal();
}

/// The faults last until the hosts are healed. Returns the controller that led before them.
pub fn inflict(hosts: &mut Hosts, faults: &[Fault]) -> String {
    let roles = Roles::of(hosts);
    for &fault in faults {
        sleep(BREATH);
        hosts.note(format!("{fault:?}, while {} leads", roles.leader));
        strike(hosts, &roles, fault);
    }
    roles.leader
}

fn strike(hosts: &mut Hosts, roles: &Roles, fault: Fault) {
    let (host, only) = (|target| roles.host(target), |target| vec![roles.host(target)]);
    let rest = |target| without(&roles.all(), &only(target));
    match fault {
        Fault::Kill(target) => hosts.kill(&host(target)),
        Fault::Stop(target) => hosts.stop(&host(target)),
        Fault::Pause(target) => hosts.pause(&host(target)),
        Fault::Isolate(target) => hosts.separate(&only(target), &rest(target)),
        Fault::CutFromControllers(target) => {
            hosts.separate(&only(target), &without(&roles.controllers, &only(target)));
        }
        Fault::CutFromAgents(target) => hosts.separate(&only(target), &roles.agents()),
        Fault::CutBetween(one, other) => hosts.separate(&only(one), &only(other)),
        Fault::Split(number) => {
            let side = [Target::Leader, Target::Node(number), Target::Login(number)].map(host);
            hosts.separate(&side, &without(&roles.all(), &side));
        }
        Fault::Mute(target) => hosts.cut(&only(target), &rest(target)),
        Fault::Deafen(target) => hosts.cut(&rest(target), &only(target)),
        Fault::PowerCut(target) => hosts.cut_power(&only(target)),
        Fault::Blackout => hosts.cut_power(&roles.controllers),
        Fault::Replace(target) => hosts.replace(&host(target)),
        Fault::SlowDisk(target, delay) => hosts.shim(&host(target)).delay_syncs(delay),
        Fault::SlowDisks(delay) => {
            roles.controllers.iter().for_each(|each| hosts.shim(each).delay_syncs(delay))
        }
        Fault::FullDisk(target) => hosts.fill_disk(&host(target)),
        Fault::ControllerClock(hours) => {
            hosts.shim(&roles.controllers[0]).shift_clock(3600 * i64::from(hours))
        }
        Fault::AgentClock(target, hours) => hosts.shim(&host(target)).shift_clock(3600 * i64::from(hours)),
    }
}
