//! A planner that tries everything and indexes nothing, for jobs of one task a node. It reads only the
//! records, and shares no logic with the real one.

use berth_proto::{self as pb, memory};
use berth_state::{Job, NodeId, Phase, State, Time};

/// CPUs, memory, GPUs.
type Load = [u64; 3];

pub const MAX_JOBS_PER_USER: u64 = 3;
pub const MAX_CPUS_PER_USER: u64 = 10;

struct Booking<'a> {
    shares: &'a [pb::Share],
    licenses: u32,
    from: Time,
    until: Time,
}

fn load(share: &pb::Share) -> Load {
    [share.cpus.into(), share.memory_mb, share.gres.first().copied().unwrap_or(0).into()]
}

fn licenses(job: &Job) -> u32 {
    job.resources().licenses.iter().map(|license| license.count).sum()
}

/// What a firm reservation yields by.
pub fn class(state: &State, job: &Job) -> (u32, i32) {
    (state.site().partition_named(&job.partitions()[0]).unwrap().def.priority_tier, -job.spec.nice)
}

pub struct Naive<'a> {
    pub state: &'a State,
    pub now: Time,
    pub has_limits: bool,
}

impl Naive<'_> {
    fn end(&self, start: Time, job: &Job) -> Time {
        start.plus_s(job.spec.time_limit_s + self.state.site().wind_down_s())
    }

    /// All that runs, and the reservations that bind `viewer`.
    fn bookings(&self, viewer: Option<&Job>) -> Vec<Booking<'_>> {
        let binds = |job: &Job| {
            viewer.is_some_and(|own| own.id != job.id && class(self.state, job) >= class(self.state, own))
        };
        let jobs = self.state.jobs().filter_map(|job| {
            let (shares, from) = match &job.firm {
                Some(firm) if binds(job) => (&firm.shares[..], Time(firm.start_ms?)),
                _ if job.phase() == Phase::Active => (&job.shares[..], job.start?),
                _ => return None,
            };
            Some(Booking { shares, licenses: licenses(job), from, until: self.end(from, job) })
        });
        let advance = self.state.reservations().filter(|_| viewer.is_some()).map(|reservation| Booking {
            shares: &reservation.shares,
            licenses: 0,
            from: Time(reservation.start_ms),
            until: Time(reservation.end_ms).plus_s(self.state.site().wind_down_s()),
        });
        jobs.chain(advance).collect()
    }

    fn capacity(&self, node: NodeId) -> Load {
        let def = self.state.site().node(node).unwrap();
        [def.cpus.into(), def.memory_mb, def.gres.first().map_or(0, |gres| gres.count)]
    }

    fn fits(&self, bookings: &[Booking], node: NodeId, at: Time, extra: Load) -> bool {
        let active = bookings.iter().filter(|booking| booking.from <= at && at < booking.until);
        let shares: Vec<_> =
            active.flat_map(|booking| booking.shares).filter(|share| share.node == node.0).collect();
        (0..3).all(|i| {
            extra[i] + shares.iter().map(|share| load(share)[i]).sum::<u64>() <= self.capacity(node)[i]
                || (extra[i] == 0 && extra != [0; 3])
        })
    }

    fn licenses_fit(&self, bookings: &[Booking], at: Time, extra: u32) -> bool {
        let active = bookings.iter().filter(|booking| booking.from <= at && at < booking.until);
        extra + active.map(|booking| booking.licenses).sum::<u32>()
            <= self.state.site().licenses().map(|(_, all)| all.count).sum()
    }

    fn need(&self, job: &Job, node: NodeId) -> Load {
        let asked = job.resources();
        let Some(memory::Kind::PerNodeMb(memory_mb)) = asked.memory.unwrap().kind else {
            panic!("every job names its memory")
        };
        let [cpus, _, gpus] = self.capacity(node);
        let own_gpus = asked.gres.first().map_or(0, |gres| gres.count.into());
        let own_cpus = u64::from(asked.cpus_per_task);
        if asked.exclusive {
            [cpus.max(own_cpus), memory_mb, own_gpus.min(gpus + 1)]
        } else {
            [own_cpus, memory_mb, own_gpus]
        }
    }

    fn can_start_at(&self, bookings: &[Booking], job: &Job, start: Time) -> bool {
        let later = bookings
            .iter()
            .map(|booking| booking.from)
            .filter(|&from| start < from && from < self.end(start, job));
        let moments: Vec<Time> = later.chain([start]).collect();
        let has_room = |&&node: &&NodeId| {
            self.state.node(node).unwrap().takes_jobs()
                && moments.iter().all(|&at| self.fits(bookings, node, at, self.need(job, node)))
        };
        let nodes = &self.state.site().partition_named(&job.partitions()[0]).unwrap().nodes;
        nodes.iter().filter(has_room).count() >= job.resources().min_nodes as usize
            && (licenses(job) == 0
                || moments.iter().all(|&at| self.licenses_fit(bookings, at, licenses(job))))
    }

    pub fn earliest_start(&self, job: &Job) -> Option<Time> {
        let bookings = self.bookings(Some(job));
        let ends = bookings.iter().map(|booking| booking.until).filter(|&until| until > self.now);
        ends.chain([self.now]).filter(|&start| self.can_start_at(&bookings, job, start)).min()
    }

    /// The jobs and CPUs that count against a user's limits, leaving out one job's reservation.
    fn usage(&self, uid: u32, without: Option<&Job>) -> (u64, u64) {
        let own = self
            .state
            .jobs()
            .filter(|job| job.owner.uid == uid && without.is_none_or(|other| other.id != job.id));
        let held = own.filter_map(|job| {
            job.firm
                .as_ref()
                .map(|firm| &firm.shares[..])
                .or((job.phase() == Phase::Active).then_some(&job.shares))
        });
        held.fold((0, 0), |(jobs, cpus), shares| {
            (jobs + 1, cpus + shares.iter().map(|share| u64::from(share.cpus)).sum::<u64>())
        })
    }

    pub fn is_within_limits(&self, job: &Job) -> bool {
        let (jobs, cpus) = self.usage(job.owner.uid, Some(job));
        let wanted = self.need(job, NodeId(0))[0] * u64::from(job.resources().min_nodes);
        !self.has_limits || (jobs < MAX_JOBS_PER_USER && cpus + wanted <= MAX_CPUS_PER_USER)
    }

    pub fn check_nothing_is_overused(&self) {
        let bookings = self.bookings(None);
        assert!(self.licenses_fit(&bookings, self.now, 0));
        for (node, _) in self.state.nodes() {
            assert!(self.fits(&bookings, node, self.now, [0; 3]), "node {node:?} is oversubscribed");
            let (mut cpus, mut gpus) = (0, 0);
            for share in
                bookings.iter().flat_map(|booking| booking.shares).filter(|share| share.node == node.0)
            {
                let mask = share.cpu_mask[0];
                assert_eq!((mask & cpus, share.gpu_mask & gpus), (0, 0), "a CPU or GPU has two jobs");
                assert_eq!(
                    [mask.count_ones(), share.gpu_mask.count_ones()].map(u64::from),
                    [load(share)[0], load(share)[2]]
                );
                (cpus, gpus) = (cpus | mask, gpus | share.gpu_mask);
            }
        }
        for job in self.state.jobs().filter(|_| self.has_limits) {
            let (jobs, cpus) = self.usage(job.owner.uid, None);
            assert!(jobs <= MAX_JOBS_PER_USER && cpus <= MAX_CPUS_PER_USER, "a limit is exceeded");
        }
    }
}
