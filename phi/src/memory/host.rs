//! Host memory: the C heap for small blocks, huge pages for large ones.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use memmap2::{MmapMut, MmapOptions};

use super::{ALIGNMENT, Allocation, Allocator, Counters, Stats};
use crate::scope::{Budget, Charge};
use crate::{Place, Result};

const HUGE_PAGE: usize = 2 << 20;

/// Allocates zeroed host memory.
#[derive(Default)]
pub struct HostAllocator {
    counters: Counters,
}

impl HostAllocator {
    /// The allocator of the CPU place.
    pub fn global() -> Arc<Self> {
        static GLOBAL: LazyLock<Arc<HostAllocator>> = LazyLock::new(Arc::default);
        GLOBAL.clone()
    }
}

/// The host's allocator, for blocks that are filled at once while a model loads.
///
/// Their pages are ordinary ones, mapped in one call. A virtual machine often has to fetch huge pages back from its
/// host, which takes three times as long, and weights are read in order, so they gain little from them.
pub struct ForWeights;

impl Allocator for ForWeights {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Allocation> {
        HostAllocator::global()
            .obtain(bytes, if bytes >= HUGE_PAGE { Backing::populated } else { Backing::heap })
    }

    fn stats(&self) -> Stats {
        HostAllocator::global().stats()
    }
}

impl Allocator for HostAllocator {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Allocation> {
        self.obtain(bytes, if bytes >= HUGE_PAGE { Backing::map } else { Backing::heap })
    }

    fn stats(&self) -> Stats {
        self.counters.read()
    }
}

impl HostAllocator {
    fn obtain(
        self: Arc<Self>,
        bytes: usize,
        source: fn(usize) -> Option<(NonNull<u8>, Backing)>,
    ) -> Result<Allocation> {
        let _charge = Budget::charge(bytes)?;
        let (start, backing) =
            source(bytes).ok_or_else(|| error!(ResourceExhausted, "cannot allocate {bytes} bytes on cpu"))?;
        self.counters.record_allocation(bytes);
        // SAFETY: the block is zeroed, nobody else has it, and `Block` frees it.
        Ok(unsafe {
            Allocation::new(start, bytes, Place::Cpu, true, Block { backing, bytes, home: self, _charge })
        })
    }
}

enum Backing {
    Heap(NonNull<u8>, Layout),
    Mapping { _pages: MmapMut },
}

impl Backing {
    fn heap(bytes: usize) -> Option<(NonNull<u8>, Self)> {
        // Aligned by hand: `calloc` is quicker than an aligned allocation, and knows when memory is zero.
        let layout = Layout::array::<u8>(bytes + ALIGNMENT).ok()?;
        // SAFETY: the layout is not empty.
        let base = NonNull::new(unsafe { std::alloc::alloc_zeroed(layout) })?;
        Some((align(base, ALIGNMENT), Self::Heap(base, layout)))
    }

    fn populated(bytes: usize) -> Option<(NonNull<u8>, Self)> {
        let mut pages = MmapOptions::new().len(bytes).populate().map_anon().ok()?;
        Some((NonNull::new(pages.as_mut_ptr())?, Self::Mapping { _pages: pages }))
    }

    fn map(bytes: usize) -> Option<(NonNull<u8>, Self)> {
        let mut pages = MmapMut::map_anon(bytes.checked_add(HUGE_PAGE)?).ok()?;
        let base = NonNull::new(pages.as_mut_ptr())?;
        let start = align(base, HUGE_PAGE);
        // Only advice, and only for whole huge pages, so that the slack never becomes resident.
        #[cfg(target_os = "linux")]
        let _ = pages.advise_range(memmap2::Advice::HugePage, start.addr().get() - base.addr().get(), bytes);
        Some((start, Self::Mapping { _pages: pages }))
    }
}

fn align(base: NonNull<u8>, alignment: usize) -> NonNull<u8> {
    // SAFETY: both callers allocated `alignment` bytes of slack.
    unsafe { base.add(base.addr().get().wrapping_neg() % alignment) }
}

struct Block {
    backing: Backing,
    bytes: usize,
    home: Arc<HostAllocator>,
    _charge: Option<Charge>,
}

// SAFETY: the pointer is used only to free the block, which any thread may do.
unsafe impl Send for Block {}
// SAFETY: a shared block offers no operations.
unsafe impl Sync for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        if let Backing::Heap(base, layout) = self.backing {
            // SAFETY: allocated with this layout in `Backing::heap`.
            unsafe { std::alloc::dealloc(base.as_ptr(), layout) }
        }
        self.home.counters.record_release(self.bytes);
    }
}
