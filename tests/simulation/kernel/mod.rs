//! Hosts, threads, time and chance, all drawn from one seed.
//!
//! Threads are real, but only one runs at a time. It runs until it blocks, and then hands over to the
//! thread that is due first, which moves the clock there. So waiting is free, and the order of all events
//! follows from the seed. `calls` puts this beneath the standard library, so the daemons need not know.

mod calls;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_state::fixture::EPOCH;
use berth_storage::lock;
use fastrand::Rng;

pub const QUICK_SYNC_US: u64 = 4000;
const NEVER: u64 = u64::MAX;
/// Reading the clock takes time, so that no two readings are equal and no loop waits for ever.
const READING_NS: u64 = 1000;
const STACK_BYTES: usize = 16 << 20;

/// Nanoseconds since the seed began.
static NOW: AtomicU64 = AtomicU64::new(0);
static SCHEDULER: Mutex<Scheduler> =
    Mutex::new(Scheduler { slots: Vec::new(), born: 0, rng: Rng::with_seed(0), digest: 0 });

thread_local! {
    /// Unset in a thread that is not simulated.
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    /// The host of the next thread that this one starts, if it is not its own.
    static STARTING: Cell<Option<&'static Host>> = const { Cell::new(None) };
    static EXIT: Exit = const { Exit };
}

/// A machine. Its daemon is all the threads that descend from `run`.
#[derive(Default)]
pub struct Host {
    pub name: String,
    pub clock_error_ms: AtomicI64,
    /// The longest that a sync takes.
    pub sync_us: AtomicU64,
    pub disk_is_full: AtomicBool,
    paused_until: AtomicU64,
}

struct Thread {
    number: u64,
    host: &'static Host,
    has_turn: AtomicU32,
}

struct Slot {
    thread: &'static Thread,
    due: u64,
    /// What it waits on: an address, or a thread that it joins.
    key: Option<usize>,
    /// Its `pthread_t`, which is the key for joining it.
    handle: usize,
}

struct Scheduler {
    slots: Vec<Slot>,
    born: u64,
    rng: Rng,
    /// Of every switch between threads, and all that was passed to `mix`.
    digest: u64,
}

impl Scheduler {
    fn mix(&mut self, word: u64) {
        self.digest = (self.digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    /// When a thread that becomes runnable now gets to run. This is what varies the order of events.
    fn soon(&mut self) -> u64 {
        let longest = if self.rng.u8(..) == 0 { 20_000_000 } else { 200_000 };
        NOW.load(Relaxed) + self.rng.u64(..longest)
    }

    fn admit(&mut self, host: &'static Host) -> &'static Thread {
        self.born += 1;
        let thread = Box::leak(Box::new(Thread { number: self.born, host, has_turn: 0.into() }));
        let due = self.soon();
        self.slots.push(Slot { thread, due, key: None, handle: 0 });
        thread
    }

    fn slot(&mut self, thread: &Thread) -> &mut Slot {
        self.slots.iter_mut().find(|slot| slot.thread.number == thread.number).expect("the thread lives")
    }

    fn wake(&mut self, key: usize, most: usize) -> usize {
        let mut woken = 0;
        while woken < most
            && let Some(at) = self.slots.iter().position(|slot| slot.key == Some(key))
        {
            (self.slots[at].key, self.slots[at].due) = (None, self.soon().min(self.slots[at].due));
            woken += 1;
        }
        woken
    }
}

/// Gives the turn to the thread that is due first.
fn hand_over(mut scheduler: MutexGuard<Scheduler>) {
    let due = |slot: &Slot| slot.due.max(slot.thread.host.paused_until.load(Relaxed));
    let first = scheduler.slots.iter().min_by_key(|slot| (due(slot), slot.due));
    // The thread that directs the seed only ever sleeps, so some thread is always due.
    let (next, due) = first.map(|slot| (slot.thread, due(slot))).expect("a thread lives");
    let now = NOW.fetch_max(due, Relaxed).max(due);
    scheduler.mix(now ^ next.number << 48);
    drop(scheduler);
    next.has_turn.store(1, Release);
    if CURRENT.get().is_none_or(|me| me.number != next.number) {
        calls::really_wake(&next.has_turn);
    }
}

impl Thread {
    fn await_turn(&self) {
        while self.has_turn.swap(0, Acquire) == 0 {
            calls::really_wait(&self.has_turn);
        }
    }

    /// The first thing that a new thread does.
    fn begin(&'static self) {
        self.await_turn();
        CURRENT.set(Some(self));
        EXIT.with(|_| ());
    }

    /// Lets others run until `key` is woken or `due` comes. True if it was woken.
    fn block(&self, key: Option<usize>, due: u64) -> bool {
        let mut scheduler = lock(&SCHEDULER);
        let slot = scheduler.slot(self);
        (slot.key, slot.due) = (key, due);
        hand_over(scheduler);
        self.await_turn();
        lock(&SCHEDULER).slot(self).key.take().is_none()
    }
}

/// A thread's first local, and so the last to be dropped: the others' destructors still have the turn.
struct Exit;

impl Drop for Exit {
    fn drop(&mut self) {
        let Some(me) = CURRENT.take() else { return };
        let mut scheduler = lock(&SCHEDULER);
        let handle = scheduler.slot(me).handle;
        scheduler.slots.retain(|slot| slot.thread.number != me.number);
        scheduler.wake(handle, 1);
        hand_over(scheduler);
    }
}

impl Host {
    pub fn new(name: String) -> &'static Self {
        Box::leak(Box::new(Self { name, sync_us: QUICK_SYNC_US.into(), ..Self::default() }))
    }

    /// Starts the host's daemon.
    pub fn run<F: Future<Output = ()>>(&'static self, daemon: impl FnOnce() -> F + Send + 'static) {
        let main = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            runtime.block_on(daemon());
        };
        STARTING.set(Some(self));
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(main).unwrap();
    }

    /// As SIGKILL does: its threads never run again, and nothing of theirs is dropped.
    pub fn kill(&self) {
        self.paused_until.store(0, Relaxed);
        lock(&SCHEDULER).slots.retain(|slot| !std::ptr::eq(slot.thread.host, self));
    }

    /// As SIGSTOP does.
    pub fn pause(&self, length: Duration) {
        self.paused_until.fetch_max(after(length), Relaxed);
    }

    /// Waits as for a sync of this host's disk.
    pub fn sync(&self) {
        let longest = self.sync_us.load(Relaxed);
        sleep(Duration::from_micros(fastrand::u64(longest / 2..=longest)));
    }
}

/// Makes this thread the first simulated one.
pub fn boot(seed: u64) {
    calls::never_preempt();
    let mut scheduler = lock(&SCHEDULER);
    scheduler.rng.seed(seed);
    let thread = scheduler.admit(Host::new("world".into()));
    hand_over(scheduler);
    thread.begin();
    // Later threads seed theirs from the clock.
    fastrand::seed(lock(&SCHEDULER).rng.u64(..));
}

fn current() -> &'static Thread {
    CURRENT.get().expect("the thread is simulated")
}

fn after(length: Duration) -> u64 {
    NOW.load(Relaxed).saturating_add(length.as_nanos().try_into().unwrap_or(NEVER))
}

pub fn host() -> Option<&'static Host> {
    CURRENT.get().map(|thread| thread.host)
}

pub fn sleep(length: Duration) {
    current().block(None, after(length));
}

/// Since the seed began. Unlike the daemons' clocks, reading it changes nothing.
pub fn elapsed() -> Duration {
    Duration::from_nanos(NOW.load(Relaxed))
}

/// What a right clock shows.
pub fn true_time() -> berth_state::Time {
    EPOCH.plus_ms(elapsed().as_millis() as u64)
}

pub fn mix(bytes: &[u8]) {
    let mut scheduler = lock(&SCHEDULER);
    for word in bytes.chunks(8) {
        scheduler.mix(word.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
}

pub fn digest() -> u64 {
    lock(&SCHEDULER).digest
}
