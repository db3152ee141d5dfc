//! What goes wrong, and how each fault ends.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use berth_storage::lock;

use crate::kernel;
use crate::network::Place;
use crate::trace::note;
use crate::world::{IMPATIENT_S, World};

type Fault = fn(&mut Nemesis, Duration) -> Cure;

/// By the names under which they are counted.
pub const FAULTS: [(&str, Fault); 16] = [
    ("fault: a controller crashes", |it, _| it.kill(vec![it.any_controller()], true)),
    ("fault: a controller loses power", |it, _| it.kill(vec![it.any_controller()], false)),
    ("fault: all controllers lose power", |it, _| it.kill(it.world.installed(), false)),
    ("fault: a controller is stopped", |it, _| it.stop(it.any_controller())),
    ("fault: an agent crashes", |it, _| it.kill(vec![it.any_node()], true)),
    ("fault: a node reboots", |it, _| it.kill(vec![it.any_node()], false)),
    ("fault: a host is paused", |it, length| it.pause(it.any_host(), length)),
    ("fault: a host is cut off", |it, _| it.cut(it.around(it.any_host()))),
    ("fault: the network splits", |it, _| it.split()),
    ("fault: some paths are cut", |it, _| {
        it.cut(it.around(it.any_controller()).filter(|_| fastrand::bool()))
    }),
    ("fault: a host's streams break", |it, _| it.reset()),
    ("fault: frames are lost", |it, _| it.lose_frames()),
    ("fault: frames are delayed", |it, _| it.delay_frames()),
    ("fault: a disk is slow", |it, _| it.slow_disk()),
    ("fault: a disk is full", |it, _| it.fill_disk()),
    ("fault: a clock jumps", |it, _| it.set_clock()),
];

type Cure = Box<dyn FnOnce(&mut Nemesis)>;

pub struct Nemesis {
    world: &'static World,
    /// Each seed has only some kinds, so that no kind always drowns another.
    kinds: Vec<(&'static str, Fault)>,
    cures: Vec<(Duration, Cure)>,
    down: BTreeSet<Place>,
    /// The one controller whose clock may be wrong.
    bad_clock: Place,
}

fn nothing() -> Cure {
    Box::new(|_| ())
}

impl Nemesis {
    pub fn new(world: &'static World) -> Self {
        let mut kinds = FAULTS.to_vec();
        fastrand::shuffle(&mut kinds);
        kinds.truncate(fastrand::usize(2..=kinds.len()));
        let bad_clock = fastrand::usize(world.controllers.clone());
        Self { world, kinds, cures: Vec::new(), down: BTreeSet::new(), bad_clock }
    }

    pub fn strike(&mut self) {
        let (name, fault) = *fastrand::choice(&self.kinds).unwrap();
        let longest = self.world.storm / fastrand::choice([1, 1, 2, 10]).unwrap();
        let length = longest.mul_f64(fastrand::f64());
        note(name, format_args!("for {length:?}"));
        let cure = fault(self, length);
        self.cures.push((kernel::elapsed() + length, cure));
    }

    /// Takes the leader out for longer than any failover, and returns what that may cost a command.
    pub fn depose(&mut self) -> Duration {
        let leader = self.named(self.world.leader().expect("a cluster without faults has a leader"));
        let (length, is_silent) = (Duration::from_secs(2), fastrand::bool());
        let cure = match fastrand::u8(..3) {
            _ if !is_silent => self.kill(vec![leader], true),
            0 => self.kill(vec![leader], false),
            1 => self.cut(self.around(leader)),
            _ => self.pause(leader, length),
        };
        note("a failover is timed", if is_silent { "the leader goes silent" } else { "the leader crashes" });
        self.cures.push((kernel::elapsed() + length, cure));
        Duration::from_millis(if is_silent { 1500 } else { 1000 })
    }

    /// Silences the busiest node until the leader can have given up on it.
    pub fn lose_node(&mut self) {
        let load = |&place: &Place| lock(&self.world.nodes[place - self.world.compute.start]).spool.len();
        let node = self.named(self.world.compute.clone().max_by_key(load).unwrap());
        let cure = if fastrand::bool() { self.kill(vec![node], true) } else { self.cut(self.around(node)) };
        self.cures.push((kernel::elapsed() + Duration::from_secs((IMPATIENT_S + 2).into()), cure));
    }

    pub fn next_cure(&self) -> Option<Duration> {
        self.cures.iter().map(|(due, _)| *due).min()
    }

    /// Ends the faults whose time is up.
    pub fn relent(&mut self) {
        let due: Vec<_> = self.cures.extract_if(.., |(due, _)| *due <= kernel::elapsed()).collect();
        due.into_iter().for_each(|(_, cure)| cure(self));
    }

    fn named(&self, place: Place) -> Place {
        note("a victim is picked", &self.world.hosts[place].name);
        place
    }

    fn any_controller(&self) -> Place {
        let leader = self.world.leader().filter(|_| fastrand::bool());
        self.named(leader.unwrap_or_else(|| fastrand::choice(self.world.installed()).unwrap()))
    }

    fn any_node(&self) -> Place {
        self.named(fastrand::usize(self.world.compute.clone()))
    }

    fn any_host(&self) -> Place {
        match fastrand::u8(..6) {
            0..3 => self.any_controller(),
            3..5 => self.any_node(),
            _ => self.named(fastrand::usize(self.world.login.clone())),
        }
    }

    /// The paths to and from a host.
    fn around(&self, place: Place) -> impl Iterator<Item = (Place, Place)> + use<> {
        (0..self.world.hosts.len()).flat_map(move |other| [(place, other), (other, place)])
    }

    fn restart(&mut self, place: Place) {
        note("a daemon restarts", &self.world.hosts[place].name);
        self.down.remove(&place);
        self.world.network.hang_up(place);
        // A controller rightly refuses to open on a full disk.
        self.world.hosts[place].disk_is_full.store(false, Relaxed);
        self.world.start(place);
    }

    /// A crash closes the daemon's connections at once. A host without power only goes silent.
    fn kill(&mut self, mut places: Vec<Place>, has_power: bool) -> Cure {
        places.retain(|&place| self.down.insert(place));
        for &place in &places {
            self.world.kill(place, has_power);
            if has_power {
                self.world.network.hang_up(place);
            }
        }
        let silent: Vec<_> =
            places.iter().filter(|_| !has_power).flat_map(|&place| self.around(place)).collect();
        let mend = self.cut(silent.into_iter());
        Box::new(move |it| {
            places.into_iter().for_each(|place| it.restart(place));
            mend(it);
        })
    }

    /// One that has not stopped when the time is up is killed.
    fn stop(&mut self, place: Place) -> Cure {
        if !self.down.insert(place) {
            return nothing();
        }
        self.world.ask_to_stop(place);
        Box::new(move |it| {
            it.world.kill(place, true);
            it.restart(place);
        })
    }

    fn pause(&self, place: Place, length: Duration) -> Cure {
        self.world.hosts[place].pause(length);
        nothing()
    }

    fn cut(&self, paths: impl Iterator<Item = (Place, Place)>) -> Cure {
        let paths: Vec<_> = paths.collect();
        paths.iter().for_each(|&(from, to)| self.world.network.cut(from, to, 1));
        // Stalled streams either carry on, or turn out to have timed out.
        let resumes = fastrand::bool();
        Box::new(move |it| {
            note("paths are mended", format_args!("{paths:?}"));
            for (from, to) in paths {
                it.world.network.cut(from, to, -1);
                if !resumes {
                    it.world.network.reset(from, to);
                }
            }
        })
    }

    fn split(&self) -> Cure {
        let sides: Vec<bool> = self.world.hosts.iter().map(|_| fastrand::bool()).collect();
        let all = (0..sides.len()).flat_map(|from| (0..sides.len()).map(move |to| (from, to)));
        self.cut(all.filter(|&(from, to)| sides[from] != sides[to]))
    }

    fn reset(&self) -> Cure {
        self.around(self.any_host()).for_each(|(from, to)| self.world.network.reset(from, to));
        nothing()
    }

    fn lose_frames(&self) -> Cure {
        self.world.network.losses_per_thousand.store(fastrand::u32(5..80), Relaxed);
        Box::new(|it| it.world.network.losses_per_thousand.store(0, Relaxed))
    }

    fn delay_frames(&self) -> Cure {
        self.world.network.longest_delay_ms.store(fastrand::choice([10, 100, 500]).unwrap(), Relaxed);
        Box::new(|it| it.world.network.longest_delay_ms.store(0, Relaxed))
    }

    fn slow_disk(&self) -> Cure {
        let host = self.world.hosts[self.any_controller()];
        host.sync_us.store(fastrand::u64(20_000..600_000), Relaxed);
        Box::new(|_| host.sync_us.store(kernel::QUICK_SYNC_US, Relaxed))
    }

    fn fill_disk(&self) -> Cure {
        let place = self.any_controller();
        let (host, is_open) =
            (self.world.hosts[place], self.world.replicas().iter().any(|open| open.0 == place));
        host.disk_is_full.store(is_open, Relaxed);
        Box::new(|_| host.disk_is_full.store(false, Relaxed))
    }

    /// It stays wrong.
    fn set_clock(&self) -> Cure {
        let place = if fastrand::bool() { self.bad_clock } else { fastrand::usize(self.world.login.clone()) };
        let error_ms = fastrand::choice([3000, 200_000, 7_200_000]).unwrap() * fastrand::i64(-1..=1);
        self.world.hosts[self.named(place)].clock_error_ms.store(error_ms, Relaxed);
        nothing()
    }
}
