//! Starts processes that share the supervisor's memory until they `exec`, which copies no page table.
//!
//! Such a process may be killed at any instant, so it must not allocate, take a lock or panic. It changes
//! user by raw system calls, since libc's wrappers would do so for the supervisor's threads too.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr;

use berth_proto as pb;
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::{chdir, geteuid, setsid};

const STACK_BYTES: usize = 64 << 10;

/// Runs `body` in a new process, which exits with its value. The calling thread sleeps until then, or
/// until the process calls `exec`.
///
/// # Safety
/// `body` must keep the rules at the top of this file.
pub unsafe fn vfork<F: FnMut() -> i32>(mut body: F) -> nix::Result<()> {
    extern "C" fn enter<F: FnMut() -> i32>(body: *mut libc::c_void) -> i32 {
        // SAFETY: this is the closure below, whose owner sleeps meanwhile.
        unsafe { (*body.cast::<F>())() }
    }
    // In u128s for their alignment. Only the pages that are used are ever backed by memory.
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: stack and closure outlive the child's use of them, since the call returns only after that.
    Errno::result(unsafe { libc::clone(enter::<F>, top.cast(), flags, (&raw mut body).cast()) }).map(drop)
}

/// Leaves behind all that is the supervisor's: its session, blocked signals, descriptors, directory and,
/// under root, its rights. Standard input, output and error stay, and are `/dev/null`.
pub fn become_user(user: &pb::User) -> nix::Result<()> {
    setsid()?;
    // Before Linux 5.9 this fails, and `exec` closes them instead.
    // SAFETY: this process has its own table of descriptors, and uses none of these again.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    chdir(c"/")?;
    if geteuid().is_root() {
        // To the kernel this id means "leave as it is".
        if user.uid == u32::MAX || user.gid == u32::MAX {
            return Err(Errno::EINVAL);
        }
        // SAFETY: the calls read only the list of groups, whose length they are given.
        unsafe {
            Errno::result(libc::syscall(libc::SYS_setgroups, user.groups.len(), user.groups.as_ptr()))?;
            Errno::result(libc::syscall(libc::SYS_setresgid, user.gid, user.gid, user.gid))?;
            Errno::result(libc::syscall(libc::SYS_setresuid, user.uid, user.uid, user.uid))?;
        }
        // The user must not trace this process while its memory is root's. `exec` undoes this.
        nix::sys::prctl::set_dumpable(false)?;
    }
    SigSet::empty().thread_set_mask()
}

/// The descriptor is closed by `exec`, or when the process ends.
pub fn open(path: &CStr, flags: i32) -> nix::Result<RawFd> {
    // SAFETY: the path ends in a NUL.
    Errno::result(unsafe { libc::open(path.as_ptr(), flags | libc::O_CLOEXEC | libc::O_NOCTTY, 0o666) })
}

pub fn redirect(from: RawFd, to: RawFd) -> nix::Result<()> {
    // SAFETY: nothing in this process relies on what `to` was.
    Errno::result(unsafe { libc::dup2(from, to) }).map(drop)
}

/// Writes a message, as far as that is possible.
pub fn say(fd: RawFd, parts: &[&[u8]]) {
    for part in parts {
        // SAFETY: the call reads only `part`.
        unsafe { libc::write(fd, part.as_ptr().cast(), part.len()) };
    }
}

/// Strings as `exec` takes them: each ends in a NUL, and the list in a null pointer.
pub struct Strings<'a> {
    pointers: Vec<*const c_char>,
    strings: std::marker::PhantomData<&'a CStr>,
}

impl<'a> Strings<'a> {
    pub fn new(strings: impl IntoIterator<Item = &'a CStr>) -> Self {
        let mut pointers: Vec<_> = strings.into_iter().map(CStr::as_ptr).collect();
        pointers.extend([ptr::null(); 3]);
        Self { pointers, strings: std::marker::PhantomData }
    }

    /// Adds a string without allocating. There is room for two.
    pub fn push(&mut self, string: &'a CStr) {
        let mut free = self.pointers.iter_mut().filter(|pointer| pointer.is_null());
        if let (Some(place), Some(_end)) = (free.next(), free.next()) {
            *place = string.as_ptr();
        }
    }
}

/// The strings of a block in which each is followed by a NUL.
pub fn split(mut block: &[u8]) -> impl Iterator<Item = &CStr> {
    std::iter::from_fn(move || {
        let string = CStr::from_bytes_until_nul(block).ok()?;
        block = block.get(string.count_bytes() + 1..)?;
        Some(string)
    })
}

/// Returns only if it fails.
pub fn exec(program: &CStr, arguments: &Strings, environment: &Strings) -> Errno {
    // SAFETY: both lists end in a null pointer, and borrow strings that end in a NUL.
    unsafe { libc::execve(program.as_ptr(), arguments.pointers.as_ptr(), environment.pointers.as_ptr()) };
    Errno::last()
}
