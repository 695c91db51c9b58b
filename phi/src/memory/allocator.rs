//! What all allocators have in common: their interface, their figures, and their last resort.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Allocation;
use super::pending::release_all;
use crate::Result;

/// The alignment of every block that an allocator returns: a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// A source of memory at one place.
pub trait Allocator: Send + Sync {
    /// A writable block of at least `bytes`, with initialised but arbitrary contents.
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Allocation>;
    /// What this allocator has handed out.
    fn stats(&self) -> Stats;
}

/// An allocator's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Bytes in use now.
    pub allocated: usize,
    /// The most bytes that were ever in use.
    pub peak: usize,
    /// The number of blocks handed out so far.
    pub allocations: usize,
    /// Bytes that are not in use, but kept for reuse.
    pub cached: usize,
}

/// Keeps [`Stats`] across threads.
#[derive(Default)]
pub(super) struct Counters {
    allocated: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicUsize,
}

impl Counters {
    pub fn record_allocation(&self, bytes: usize) {
        let allocated = self.allocated.fetch_add(bytes, Relaxed) + bytes;
        self.peak.fetch_max(allocated, Relaxed);
        self.allocations.fetch_add(1, Relaxed);
    }

    pub fn record_release(&self, bytes: usize) {
        self.allocated.fetch_sub(bytes, Relaxed);
    }

    pub fn read(&self) -> Stats {
        Stats {
            allocated: self.allocated.load(Relaxed),
            peak: self.peak.load(Relaxed),
            allocations: self.allocations.load(Relaxed),
            cached: 0,
        }
    }
}

/// Makes an attempt to get memory. If it fails, waits for the dropped blocks that streams still hold, and
/// makes another. Such blocks count against a memory limit until they are released.
pub(super) fn retry_after_release<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let outcome = attempt();
    if outcome.is_err() && release_all() {
        return attempt();
    }
    outcome
}
