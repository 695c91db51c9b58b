//! Blocks of memory, and the allocators that hand them out.

mod caching;
mod host;
mod recycler;

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use caching::CachingAllocator;
#[cfg(target_os = "linux")]
pub(crate) use caching::Loan;
pub use host::{ForWeights, HostAllocator};
pub use recycler::Recycler;

use crate::device::Usage;
use crate::{Place, Result};

/// The alignment of every block that an allocator returns: a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

/// A source of memory at one place.
pub trait Allocator: Send + Sync {
    /// A writable block of at least `bytes`, with initialised but arbitrary contents.
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Allocation>;
    /// What this allocator has handed out.
    fn stats(&self) -> Stats;
}

/// A block of memory. It is freed when it has been dropped and no stream has work left that uses it.
pub struct Allocation {
    start: NonNull<u8>,
    len: usize,
    place: Place,
    writable: bool,
    pub(crate) usage: Usage,
    #[cfg(target_os = "linux")]
    pub(crate) share: std::sync::OnceLock<crate::share::Share>,
    owner: Option<Box<dyn Any + Send + Sync>>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.owner.take().into_iter().for_each(|owner| self.usage.release_when_idle(owner));
    }
}

// SAFETY: this is only an address; `DenseTensor` decides who may read and write there.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Memory that `owner` keeps alive.
    ///
    /// # Safety
    /// `len` initialised bytes at `start` must stay valid until `owner` is dropped. Nothing else may write
    /// them meanwhile, nor read them if they are `writable`.
    pub unsafe fn new(
        start: NonNull<u8>,
        len: usize,
        place: Place,
        writable: bool,
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self {
            start,
            len,
            place,
            writable,
            usage: Usage::default(),
            #[cfg(target_os = "linux")]
            share: Default::default(),
            owner: Some(Box::new(owner)),
        }
    }

    /// Some bytes of an arena as a block of their own, which keeps the arena alive.
    ///
    /// Its holder may write it under the usual rule, as the sole holder. So a clone of a tensor in an arena
    /// can never write, and cannot read while another writes.
    ///
    /// # Safety
    /// Parts of one arena may overlap. Once a part has been made, no earlier part that overlaps it may be
    /// read or written again.
    pub unsafe fn part(arena: Arc<Self>, offset: usize, len: usize) -> Result<Self> {
        enforce_le!(offset.saturating_add(len), arena.len, OutOfRange, "a part ends outside its arena");
        let place = arena.place.clone();
        let writable = arena.writable;
        // SAFETY: the range is inside the arena, which the part owns. The caller rules out other users.
        Ok(unsafe { Self::new(arena.start.add(offset), len, place, writable, arena) })
    }

    /// The address of the first byte, at [`Self::place`].
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Where the memory is.
    pub fn place(&self) -> &Place {
        &self.place
    }

    pub(crate) fn owner<T: Any>(&self) -> Option<&T> {
        self.owner.as_ref()?.downcast_ref()
    }

    pub(crate) fn is_shared(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.share.get().is_some();
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// Whether its holder may write it.
    pub fn is_writable(&self) -> bool {
        self.writable
    }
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
pub(crate) struct Counters {
    allocated: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicUsize,
}

impl Counters {
    pub(crate) fn record_allocation(&self, bytes: usize) {
        self.peak.fetch_max(self.allocated.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        self.allocations.fetch_add(1, Relaxed);
    }

    pub(crate) fn record_release(&self, bytes: usize) {
        self.allocated.fetch_sub(bytes, Relaxed);
    }

    pub(crate) fn read(&self) -> Stats {
        let [allocated, peak, allocations] =
            [&self.allocated, &self.peak, &self.allocations].map(|n| n.load(Relaxed));
        Stats { allocated, peak, allocations, cached: 0 }
    }
}

/// Asks the C library to give the system the freed memory that it holds.
pub fn return_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_blocks_are_aligned_and_counted() {
        let host = Arc::new(HostAllocator::default());
        let blocks = [0, 100, 5 << 20].map(|bytes| host.clone().allocate(bytes).unwrap());
        assert!(blocks.iter().all(|block| block.start().addr().get().is_multiple_of(ALIGNMENT)));
        drop(blocks);
        assert_eq!(host.stats(), Stats { allocated: 0, peak: 100 + (5 << 20), allocations: 3, cached: 0 });
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for bytes in [1 << 60, usize::MAX] {
            let error = HostAllocator::global().allocate(bytes).err().unwrap();
            assert_eq!(error.kind(), crate::ErrorKind::ResourceExhausted);
        }
    }

    #[test]
    fn a_recycler_reuses_only_what_was_returned_and_fits() {
        let host = Arc::new(HostAllocator::default());
        let recycler = Arc::new(Recycler::new(host.clone(), 1));
        let first = recycler.clone().allocate(1 << 20).unwrap();
        let (address, second) = (first.start(), recycler.clone().allocate(1 << 20).unwrap());
        assert_ne!(second.start(), address);
        drop(first);
        assert_ne!(recycler.clone().allocate(100).unwrap().start(), address);
        assert_eq!(recycler.clone().allocate(900_000).unwrap().start(), address);
        drop((recycler, second));
        assert_eq!(host.stats().allocated, 0);
    }
}
