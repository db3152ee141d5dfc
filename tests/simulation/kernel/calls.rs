//! The C library's functions through which a daemon meets time, chance and other threads.
//!
//! The linker prefers these to the library's own. For a thread that is not simulated, each passes the call
//! on. Every pointer is as valid as the function's manual page demands of its caller.

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::time::Duration;

use berth_state::fixture::EPOCH;
use berth_storage::lock;
use nix::errno::Errno;
use nix::libc::{self, pthread_attr_t, pthread_t, timespec};

use super::{CURRENT, NEVER, NOW, READING_NS, SCHEDULER, STARTING, Thread, sleep};

/// What the monotonic clock shows when the seed begins.
const UPTIME: Duration = Duration::from_secs(1_000_000);

/// The library's own function of this name and type.
macro_rules! real {
    ($name:ident: $signature:ty) => {{
        static FOUND: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
        if FOUND.load(Relaxed).is_null() {
            FOUND.store(
                libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()),
                Relaxed,
            );
        }
        std::mem::transmute::<*mut c_void, $signature>(FOUND.load(Relaxed))
    }};
}

/// Defines functions whose bodies serve the simulated thread that is named between the bars.
macro_rules! replace {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty = |$me:pat_param| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "most bodies follow the caller's pointers, but not all")]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            match CURRENT.get() {
                // SAFETY: the caller keeps to the manual page.
                Some($me) => unsafe { $body },
                // SAFETY: the same, and the type is that of the manual page.
                None => unsafe { real!($name: unsafe extern "C" fn($($kind),*) -> $result)($($argument),*) },
            }
        }
    )*};
}

type Main = extern "C" fn(*mut c_void) -> *mut c_void;

replace! {
    fn clock_gettime(clock: c_int, time: *mut timespec) -> c_int = |me| {
        time.write(read_clock(me, clock));
        0
    };
    fn nanosleep(length: *const timespec, left: *mut timespec) -> c_int = |_| {
        sleep(duration(&*length));
        0
    };
    fn clock_nanosleep(clock: c_int, flags: c_int, length: *const timespec, left: *mut timespec) -> c_int = |_| {
        assert_eq!(flags, 0, "only a relative sleep is simulated");
        nanosleep(length, left)
    };
    fn getrandom(bytes: *mut u8, count: usize, flags: c_uint) -> isize = |_| {
        lock(&SCHEDULER).rng.fill(std::slice::from_raw_parts_mut(bytes, count));
        count as isize
    };

    fn pthread_create(id: *mut pthread_t, how: *const pthread_attr_t, main: Main, with: *mut c_void) -> c_int = |me| {
        let thread = lock(&SCHEDULER).admit(STARTING.take().unwrap_or(me.host));
        let start = Box::into_raw(Box::new(Start { thread, main, with }));
        let create = real!(pthread_create:
            unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Main, *mut c_void) -> c_int);
        assert_eq!(create(id, how, begin, start.cast()), 0, "cannot start a thread");
        lock(&SCHEDULER).slot(thread).handle = *id as usize;
        0
    };
    fn pthread_join(id: pthread_t, result: *mut *mut c_void) -> c_int = |me| {
        while lock(&SCHEDULER).slots.iter().any(|slot| slot.handle == id as usize) {
            me.block(Some(id as usize), NEVER);
        }
        real!(pthread_join: unsafe extern "C" fn(pthread_t, *mut *mut c_void) -> c_int)(id, result)
    };

    // Snapshots are real files, whose syncs only take time.
    fn fsync(file: c_int) -> c_int = |me| {
        me.host.sync();
        0
    };
    fn fdatasync(file: c_int) -> c_int = |_| fsync(file);
    fn posix_fallocate(file: c_int, offset: libc::off_t, bytes: libc::off_t) -> c_int = |_| 0;
    // A daemon that was killed still has its descriptors, and so would keep its locks.
    fn flock(file: c_int, operation: c_int) -> c_int = |_| 0;
    fn statvfs(path: *const c_char, disk: *mut libc::statvfs) -> c_int = |me| {
        let free = if me.host.disk_is_full.load(Relaxed) { 0 } else { 1 << 28 };
        disk.write_bytes(0, 1);
        ((*disk).f_frsize, (*disk).f_blocks, (*disk).f_bavail) = (4096, 1 << 28, free);
        0
    };

    // The directory knows nobody, whatever this machine's does.
    fn getpwuid_r(uid: c_uint, user: *mut c_void, room: *mut c_char, size: usize, found: *mut *mut c_void) -> c_int = |_| {
        found.write(null_mut());
        0
    };
    fn getgrgid_r(gid: c_uint, group: *mut c_void, room: *mut c_char, size: usize, found: *mut *mut c_void) -> c_int = |_| {
        found.write(null_mut());
        0
    };
}

struct Start {
    thread: &'static Thread,
    main: Main,
    with: *mut c_void,
}

extern "C" fn begin(start: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` made this box for this thread alone.
    let Start { thread, main, with } = *unsafe { Box::from_raw(start.cast()) };
    thread.begin();
    main(with)
}

fn duration(time: &timespec) -> Duration {
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn read_clock(me: &Thread, clock: c_int) -> timespec {
    let origin = match clock {
        libc::CLOCK_REALTIME => {
            Duration::from_millis((EPOCH.0 + me.host.clock_error_ms.load(Relaxed)) as u64)
        }
        _ => UPTIME,
    };
    let time = origin + Duration::from_nanos(NOW.fetch_add(READING_NS, Relaxed));
    timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

/// Every lock, condition variable and channel of the standard library waits through this. On Linux, a
/// variadic function gets its integers as any other does.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: the caller keeps to the manual page of that system call.
    unsafe {
        match (CURRENT.get(), number) {
            (Some(_), libc::SYS_getrandom) => getrandom(a as *mut u8, b, c as c_uint) as c_long,
            (Some(me), libc::SYS_futex) => {
                futex(me, &*(a as *const AtomicU32), b as c_int, c as u32, d as *const timespec)
            }
            _ => real_syscall()(number, a, b, c, d, e, f),
        }
    }
}

fn real_syscall() -> unsafe extern "C" fn(c_long, ...) -> c_long {
    // SAFETY: that is its type.
    unsafe { real!(syscall: unsafe extern "C" fn(c_long, ...) -> c_long) }
}

/// # Safety
///
/// For a wait, `deadline` is null or valid.
unsafe fn futex(
    me: &Thread,
    word: &AtomicU32,
    operation: c_int,
    value: u32,
    deadline: *const timespec,
) -> c_long {
    let key = word.as_ptr() as usize;
    let failure = match operation & !libc::FUTEX_PRIVATE_FLAG {
        libc::FUTEX_WAKE => return lock(&SCHEDULER).wake(key, value as usize) as c_long,
        libc::FUTEX_WAIT_BITSET if word.load(Relaxed) != value => Errno::EAGAIN,
        libc::FUTEX_WAIT_BITSET => {
            // SAFETY: as above.
            let deadline = unsafe { deadline.as_ref() }.map(|time| duration(time).saturating_sub(UPTIME));
            if me.block(Some(key), deadline.and_then(|at| at.as_nanos().try_into().ok()).unwrap_or(NEVER)) {
                return 0;
            }
            Errno::ETIMEDOUT
        }
        other => panic!("the futex operation {other} is not simulated"),
    };
    failure.set();
    -1
}

fn real_futex(word: &AtomicU32, operation: c_int, value: u32) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word outlives the call, and there is no timeout.
    unsafe { real_syscall()(libc::SYS_futex, word.as_ptr(), operation, value, null::<timespec>()) };
}

/// Returns at once unless the word is zero.
pub(super) fn really_wait(word: &AtomicU32) {
    real_futex(word, libc::FUTEX_WAIT, 0);
}

pub(super) fn really_wake(word: &AtomicU32) {
    real_futex(word, libc::FUTEX_WAKE, 1);
}

/// Otherwise a thread that is handed the turn would displace the one that is about to wait, which costs a
/// second switch. Later threads inherit this. It matters only for speed, so it may fail.
pub(super) fn never_preempt() {
    // SAFETY: all zeroes are valid parameters, and they outlive the call.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}
