//! A device's memory. Drivers are slow to allocate and may stall every stream to free, so blocks are kept.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Allocation, Allocator, Counters, Stats};
use crate::Result;
use crate::device::{Device, release_finished};

const GRANULE: usize = 512;

/// Keeps freed blocks by size. A block comes back only when no stream has work left on it.
pub struct CachingAllocator {
    device: &'static Device,
    counters: Counters,
    spare: Mutex<BTreeMap<usize, Vec<Address>>>,
}

#[derive(Clone, Copy)]
struct Address(NonNull<u8>);

// SAFETY: it is never dereferenced here, and any thread may free it.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl CachingAllocator {
    pub(crate) fn new(device: &'static Device) -> Self {
        Self { device, counters: Counters::default(), spare: Mutex::default() }
    }

    fn spare(&self) -> MutexGuard<'_, BTreeMap<usize, Vec<Address>>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the driver back every block that is not in use, after waiting for those that streams hold.
    pub fn empty_cache(&self) -> Result<()> {
        release_finished(true);
        self.free_spare()
    }

    fn free_spare(&self) -> Result<()> {
        let spare = std::mem::take(&mut *self.spare());
        let blocks =
            spare.into_iter().flat_map(|(size, blocks)| blocks.into_iter().map(move |block| (block, size)));
        let free = |(block, size): (Address, _)| {
            // SAFETY: it came from the driver with this size, and its last user has finished.
            self.device.call(|driver, index| unsafe { driver.free(index, block.0, size) })
        };
        blocks.map(free).fold(Ok(()), Result::and)
    }

    fn obtain(&self, size: usize) -> Result<Address> {
        release_finished(false);
        if let Some(block) = self.spare().get_mut(&size).and_then(Vec::pop) {
            return Ok(block);
        }
        // Changing shapes would otherwise fill the device with sizes that never come again.
        if self.stats().cached > self.stats().peak {
            self.free_spare()?;
        }
        let fresh = || self.device.call(|driver, index| driver.allocate(index, size)).map(Address);
        fresh().or_else(|_| self.empty_cache().and_then(|()| fresh()))
    }
}

impl Allocator for CachingAllocator {
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Allocation> {
        // Eight sizes per doubling: at most an eighth is wasted, and similar requests share blocks.
        let step = (1_usize << bytes.max(1).ilog2() >> 3).max(GRANULE);
        let size = bytes.max(1).checked_next_multiple_of(step).unwrap_or(bytes);
        let (address, place) = (self.obtain(size)?, self.device.place().clone());
        self.counters.record_allocation(size);
        // SAFETY: the loan holds the block, and nobody else does until it ends.
        Ok(unsafe { Allocation::new(address.0, bytes, place, true, Loan { address, size, home: self }) })
    }

    fn stats(&self) -> Stats {
        Stats {
            cached: self.spare().iter().map(|(size, blocks)| size * blocks.len()).sum(),
            ..self.counters.read()
        }
    }
}

struct Loan {
    address: Address,
    size: usize,
    home: Arc<CachingAllocator>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.home.counters.record_release(self.size);
        self.home.spare().entry(self.size).or_default().push(self.address);
    }
}
