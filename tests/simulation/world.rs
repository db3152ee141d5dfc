//! The cluster of one seed: its site, its hosts, and the production daemons on them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_agent::Link;
use berth_client::{Authority, Controllers, Identity, Peer, Role, remember_roll};
use berth_proto as pb;
use berth_raft::{Replica, ReplicaOptions};
use berth_state::{NodeId, fixture};
use berth_storage::{Storage, lock};
use tokio::sync::Notify;

use crate::disk::{self, Disk};
use crate::kernel::Host;
use crate::network::{Network, Place, address};
use crate::node::{Node, Supervisors};
use crate::operator;
use crate::oracle::Oracle;
use crate::users::{self, Memory};

pub const CPUS: u32 = 4;
const NODES: usize = 3;
const LOGIN_HOSTS: usize = 2;
/// Longer than any seed.
const PATIENT_S: u32 = 300;
pub const IMPATIENT_S: u32 = 5;

type Addresses = BTreeMap<u64, String>;

pub struct World {
    pub controllers: Range<Place>,
    /// The last of them, in a seed in which it is to replace another.
    spare: Option<Place>,
    /// The controllers that have been set up, each with the addresses in its settings.
    installed: Mutex<BTreeMap<Place, Addresses>>,
    pub compute: Range<Place>,
    pub login: Range<Place>,
    pub hosts: Vec<&'static Host>,
    pub network: Network,
    pub disks: Vec<Mutex<Disk>>,
    pub nodes: Vec<Mutex<Node>>,
    pub oracle: Mutex<Oracle>,
    pub memory: Mutex<Memory>,
    pub site: pb::Site,
    /// Long enough for nodes to time out. Most seeds are short, and so cheap.
    pub is_long: bool,
    /// For how long faults begin. Each may last about as long again.
    pub storm: Duration,
    /// Has the users act now.
    pub rush: Notify,
    /// Tells the users to finish.
    pub is_closing: AtomicBool,
    pub users_left: AtomicUsize,
    daemons: Mutex<BTreeMap<Place, Daemon>>,
    snapshot_entries: u64,
    pub identity: Identity,
    dir: PathBuf,
}

/// A running controller. The replica is leaked, as all that a killed process had.
#[derive(Default)]
struct Daemon {
    replica: Option<&'static Replica>,
    shutdown: Arc<Notify>,
}

fn any_site(node_timeout_s: u32) -> pb::Site {
    let mut site = fixture::site(NODES as u32, CPUS);
    let settings = site.settings.get_or_insert_default();
    settings.node_timeout_s = node_timeout_s;
    settings.min_job_age_s = fastrand::choice([1, PATIENT_S]).unwrap();
    let main = site.partitions[0].clone();
    site.partitions.push(pb::PartitionDef {
        name: "urgent".into(),
        is_default: false,
        priority_tier: 2,
        ..main
    });
    let policy = site.policy.get_or_insert_default();
    policy.set_preempt_type(pb::PreemptType::Partition);
    policy.set_preempt_mode(fastrand::choice([pb::PreemptMode::Requeue, pb::PreemptMode::Cancel]).unwrap());
    site
}

impl World {
    /// Snapshot files go in `dir`.
    pub fn new(seed: u64, dir: PathBuf) -> &'static Self {
        let voters = if fastrand::u8(..12) == 0 { 5 } else { 3 };
        let spare = (seed % 4 == 2).then_some(voters);
        let controllers = 0..voters + usize::from(spare.is_some());
        let compute = controllers.end..controllers.end + NODES;
        let login = compute.end..compute.end + LOGIN_HOSTS;
        let founders: Addresses = (0..voters).map(|place| (place as u64 + 1, address(place))).collect();
        let names = (1..=controllers.end as u64)
            .map(pb::controller_name)
            .chain((0..NODES).map(|id| format!("n{id}")));
        let names = names.chain((0..LOGIN_HOSTS).map(|id| format!("login{id}")));
        let is_long = seed % 16 == 15;
        let anyone = Peer { role: Role::Login, host: "anyone".into() };
        let authority = Authority::create().unwrap();
        let world = Box::leak(Box::new(Self {
            hosts: names.map(Host::new).collect(),
            network: Network::new(login.end),
            spare,
            installed: Mutex::new((0..voters).map(|place| (place, founders.clone())).collect()),
            compute,
            login,
            disks: controllers.clone().map(|_| Mutex::default()).collect(),
            controllers,
            nodes: (0..NODES).map(|_| Mutex::default()).collect(),
            oracle: Oracle::new(voters).into(),
            memory: Mutex::default(),
            site: any_site(if is_long { IMPATIENT_S } else { PATIENT_S }),
            storm: Duration::from_secs(if is_long { 8 } else { 2 }),
            is_long,
            rush: Notify::new(),
            is_closing: false.into(),
            users_left: (LOGIN_HOSTS * users::PER_HOST + usize::from(spare.is_some())).into(),
            daemons: Mutex::default(),
            snapshot_entries: fastrand::choice([4, 12, 1000]).unwrap(),
            identity: authority.issue(&anyone).unwrap(),
            dir,
        }));
        if spare.is_some() {
            (0..voters).for_each(|place| authority.save(&world.home(place)).unwrap());
        }
        world
    }

    /// Where a controller keeps its keys.
    fn home(&self, place: Place) -> PathBuf {
        self.dir.join(format!("{}-keys", self.hosts[place].name))
    }

    pub fn installed(&self) -> Vec<Place> {
        lock(&self.installed).keys().copied().collect()
    }

    /// Sets up a controller that has joined, and starts it.
    pub fn install(&'static self, place: Place, roll: &pb::Roll) {
        remember_roll(&self.home(place), roll).unwrap();
        lock(&self.disks[place]).prepare_to_join();
        let addresses = roll.seats.iter().map(|seat| (seat.id, seat.address.clone())).collect();
        lock(&self.installed).insert(place, addresses);
        self.start(place);
    }

    fn addresses(&self, place: Place) -> Addresses {
        lock(&self.installed)[&place].clone()
    }

    fn identity(&'static self, place: Place, role: Role) -> Identity {
        let peer = Peer { role, host: self.hosts[place].name.clone() };
        self.identity.over(self.network.wire(place, peer.clone()), peer)
    }

    fn access(&'static self, place: Place, role: Role) -> Controllers {
        Controllers::new(self.identity(place, role), self.addresses(0)).unwrap()
    }

    pub fn start_all(&'static self) {
        (0..self.hosts.len()).filter(|&place| Some(place) != self.spare).for_each(|place| self.start(place));
    }

    pub fn start(&'static self, place: Place) {
        let host = self.hosts[place];
        if self.controllers.contains(&place) {
            let shutdown = lock(&self.daemons).entry(place).or_default().shutdown.clone();
            host.run(move || self.controller(place, shutdown));
        } else if self.compute.contains(&place) {
            host.run(move || self.agent(place));
        } else {
            host.run(move || self.login_host(place));
        }
    }

    async fn controller(&'static self, place: Place, shutdown: Arc<Notify>) {
        let identity = self.identity(place, Role::Controller).at_home(&self.home(place));
        let options = ReplicaOptions {
            id: place as u64 + 1,
            dir: self.dir.join(&self.hosts[place].name),
            members: self.addresses(place),
            identity: identity.clone(),
            snapshot_entries: Some(self.snapshot_entries),
        };
        let open =
            move |options| Storage::open_on(options, |_, _, space| Ok(disk::mount(self, place, space)));
        let replica = Replica::open_with(options, open).await.expect("the controller opens its data");
        lock(&self.daemons).entry(place).or_default().replica = Some(Box::leak(Box::new(replica.clone())));
        let listen = |routes| self.network.listen(place, routes);
        let served =
            berth_controller::serve(replica, identity, self.site.clone(), None, listen, shutdown.notified());
        served.await.expect("the controller runs until it is stopped");
        self.network.hang_up(place);
        lock(&self.daemons).remove(&place);
    }

    async fn agent(&'static self, place: Place) {
        let id = NodeId((place - self.compute.start) as u32);
        let node = &self.nodes[id.index()];
        let incarnation = format!("boot {}", lock(node).boots);
        let held = lock(node).adopt();
        let controllers = self.access(place, Role::Compute);
        let link = Link::new(controllers.clone(), Supervisors { world: self, id }, incarnation, held);
        tokio::join!(link.run(), controllers.tend());
    }

    async fn login_host(&'static self, place: Place) {
        let controllers = self.access(place, Role::Login);
        let operator = async {
            if let Some(spare) = self.spare.filter(|_| place == self.login.start) {
                operator::replace(self, &controllers, spare).await;
                self.users_left.fetch_sub(1, Relaxed);
            }
        };
        tokio::join!(users::run(self, place, controllers.clone()), operator, controllers.tend());
    }

    /// As SIGTERM does.
    pub fn ask_to_stop(&self, controller: Place) {
        lock(&self.daemons).get(&controller).inspect(|daemon| daemon.shutdown.notify_one());
    }

    /// Ends a host's daemon, without a word to the network.
    pub fn kill(&self, place: Place, has_power: bool) {
        self.hosts[place].kill();
        if self.controllers.contains(&place) {
            lock(&self.daemons).remove(&place);
            lock(&self.disks[place]).interrupt(self, place, has_power);
        } else if !has_power {
            lock(&self.nodes[place - self.compute.start]).reboot();
        }
    }

    /// Those that are open.
    pub fn replicas(&self) -> Vec<(Place, &'static Replica)> {
        lock(&self.daemons).iter().filter_map(|(&place, daemon)| Some((place, daemon.replica?))).collect()
    }

    pub fn leader(&self) -> Option<Place> {
        let terms = self
            .replicas()
            .into_iter()
            .filter_map(|(place, replica)| Some(((*replica.leadership().borrow())?, place)));
        terms.max().map(|(_, place)| place)
    }
}
