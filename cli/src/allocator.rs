//! Memory comes from the C library, until a controller has grown large and moves to mimalloc.
//!
//! With a large state, mimalloc and its huge pages save a quarter of a controller's work. They would cost a
//! small controller 60 MB, and a command more time to set up than it could ever gain.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libmimalloc_sys as mi;
use nix::sys::resource::{UsageWho, getrusage};

const LARGE_KB: i64 = 256 << 10;
const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator { is_large: AtomicBool::new(false) };

struct Allocator {
    is_large: AtomicBool,
}

/// Comes before a controller's first thread. By default each thread gets a heap of its own, whose free room no
/// other can use.
pub fn share_heaps() {
    // SAFETY: it only sets a limit.
    unsafe { nix::libc::mallopt(nix::libc::M_ARENA_MAX, 2) };
}

pub async fn switch_once_large() {
    while getrusage(UsageWho::RUSAGE_SELF).is_ok_and(|usage| usage.max_rss() < LARGE_KB) {
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    switch();
}

unsafe extern "C" {
    /// What the loader would have called, but for `.cargo/config.toml`. Until then mimalloc returns no memory
    /// to the system.
    fn _mi_auto_process_init();
}

fn switch() {
    // SAFETY: it does its work once, however often it is called, and before any thread asks about a block.
    unsafe { _mi_auto_process_init() };
    ALLOCATOR.is_large.store(true, Ordering::Release);
}

impl Allocator {
    fn is_large(&self) -> bool {
        self.is_large.load(Ordering::Acquire)
    }

    fn is_from_mimalloc(&self, block: *mut u8) -> bool {
        // SAFETY: it only looks the address up.
        self.is_large() && unsafe { mi::mi_any_heap_contains(block.cast()) }
    }
}

// SAFETY: each call goes on, unchanged, to an allocator with the same contract, and a block always goes back
// to the one that made it.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe {
            match self.is_large() {
                true => mi::mi_malloc_aligned(layout.size(), layout.align()).cast(),
                false => System.alloc(layout),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe {
            match self.is_large() {
                true => mi::mi_zalloc_aligned(layout.size(), layout.align()).cast(),
                false => System.alloc_zeroed(layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        unsafe {
            match self.is_from_mimalloc(block) {
                true => mi::mi_realloc_aligned(block.cast(), size, layout.align()).cast(),
                false => System.realloc(block, layout, size),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe {
            match self.is_from_mimalloc(block) {
                true => mi::mi_free(block.cast()),
                false => System.dealloc(block, layout),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_from_before_the_switch_grow_and_are_freed_after_it() {
        let mut old = vec![7_u8; 100];
        switch();
        let mut new = vec![0_u8; 100];
        for (block, is_new) in [(&mut old, false), (&mut new, true)] {
            block.resize(10 << 20, 1);
            assert_eq!(ALLOCATOR.is_from_mimalloc(block.as_mut_ptr()), is_new);
        }
        assert_eq!([old[99], old[100], new[99], new[100]], [7, 1, 0, 1]);
    }
}
