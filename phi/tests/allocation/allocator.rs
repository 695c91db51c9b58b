//! The global allocator of these tests. It watches each thread on its own, so the tests can run in parallel.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The size from which a block counts as large. The tests' inputs make anything that grows with them larger.
///
/// It is just above the tables that `rustfft` makes for the short transforms that these tests lead to.
pub const LARGE: usize = 4400;

/// What a thread has asked for.
#[derive(Clone, Copy)]
pub struct Usage {
    /// The bytes of all blocks, freed or not.
    pub total_bytes: usize,
    /// The most bytes of large blocks that were alive at once.
    pub peak_large_bytes: usize,
    /// The number of requests for large blocks.
    pub large_requests: usize,
    live_large_bytes: usize,
    /// The number of large blocks that are granted before all others are refused.
    allowance: usize,
}

impl Usage {
    const fn new(allowance: usize) -> Self {
        Self { total_bytes: 0, peak_large_bytes: 0, large_requests: 0, live_large_bytes: 0, allowance }
    }

    /// Records a request, and says whether to grant it.
    fn request(&mut self, bytes: usize) -> bool {
        self.total_bytes += bytes;
        if bytes < LARGE {
            return true;
        }
        self.large_requests += 1;
        if self.large_requests > self.allowance {
            return false;
        }
        self.live_large_bytes += bytes;
        self.peak_large_bytes = self.peak_large_bytes.max(self.live_large_bytes);
        true
    }
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage::new(usize::MAX)) };
}

/// Runs `work`, granting it only its first `allowance` large blocks.
pub fn with_allowance<T>(allowance: usize, work: impl FnOnce() -> T) -> T {
    USAGE.set(Usage::new(allowance));
    let result = work();
    USAGE.set(Usage { allowance: usize::MAX, ..USAGE.get() });
    result
}

/// What `work` asks for.
pub fn measure(work: impl FnOnce()) -> Usage {
    with_allowance(usize::MAX, work);
    USAGE.get()
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: every block comes from the system's allocator, and goes back to it.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut usage = USAGE.get();
        let is_granted = usage.request(layout.size());
        USAGE.set(usage);
        if !is_granted {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= LARGE {
            let usage = USAGE.get();
            // The block may be older than the count.
            USAGE.set(Usage {
                live_large_bytes: usage.live_large_bytes.saturating_sub(layout.size()),
                ..usage
            });
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}
